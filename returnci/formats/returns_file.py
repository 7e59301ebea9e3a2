"""The returns of finished runs: from a table, or from the files of Stable-Baselines3.

A row is left out only if its own cells show that it is no run. One that merely looks like a
summary of the others is refused.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from returnci.core import limits
from returnci.core.errors import InputError, listing, quote, suggestion
from returnci.core.findings import Finding
from returnci.core.settings import Truncation
from returnci.formats import array_files, files, runs
from returnci.formats.asides import Naming, naming
from returnci.formats.header import header_names, positions, sheets_of
from returnci.formats.source import MODEL, Cells, Frame, Readable, Source
from returnci.formats.table import Table, read_table
from returnci.model.labels import plain
from returnci.numerics.segments import Floats, Mask
from returnci.samples.listed import Recorded

MONITOR_COLUMNS = frozenset({"r", "l", "t"})
_MONITOR_NOTE = (
    "Read as a Stable-Baselines3 monitor: the return is `r`, undiscounted. It must come from an "
    "evaluation of one fixed policy, not from training, and a `VecMonitor` that stops mid-run "
    "leaves out its longest runs."
)
_MONITOR_OPENING = re.compile(rb'#\{"t_start": [^\n]*\}\r?\nr,l,t\r?\n')
_COMMENT = re.compile(rb'#\{"t_start": [^\n]*\n?')
_TASK = re.compile(rb'#\{"t_start": [^\n]*"env_id": "([^"]*)"')
_LENGTH, _TORN_OFF = re.compile(r"\s*\+?\d[\d,.'\s]*"), re.compile(r"\.0*$|0\d")
# A lone column whose first number shows that the point marks decimals, and not thousands.
_DECIMALS = re.compile(rb"return\r?\n(?=-?\d+\.(\d\d?|\d{4,})\r?\n)")
_NO_RUN = re.compile(rb"\n(?:[^-\d]|0\d)")  # a line that is empty, worded or torn off
_TORN = "the row is torn or cut short, as when two processes write one file. Evaluate again."
_SAME_MONITORS = (
    "Two monitors list the same returns in the same order, so one run may be counted many times. "
    "Give each copy of the environment a seed of its own, and each file once."
)
# So many different returns come in one order twice by chance less than once in a billion.
_VARIED = 13

# The numbers below decide only what is refused. With fewer runs than `_FEWEST`, a row equals their
# sum or mean too often by chance. Summaries are looked for in `_EDGE` rows at each end.
_FEWEST, _EDGE = 8, 16
_DIGIT, _LETTER = re.compile(r"\d+"), re.compile(r"[^\W\d]")
_AVERAGED = re.compile(r"mean|avg|average|median|smoothed|moving|running|rolling|ema")
_EARNED = re.compile(r"rew|rewards?|ret|returns?|scores?|r")
_OF_A_STEP = re.compile(r"reward|action|obs|observation|nextstate")
_RUN = re.compile(rf"{runs.EPISODE.pattern}|{runs.SEED.pattern}|(run|trial)(id)?")
_CLOCK = re.compile(r"(global|trainerglobal)?step|.*totaltimesteps|epoch|iteration")
_FAILURE = re.compile(r".*(error|fail|status|code|crash).*")


def read_returns(path: Readable, truncation: Truncation | None = None) -> Recorded:
    def read(part: Path | Frame) -> Recorded:
        if table := _as_printed(own := replace(source, path=part)):
            return _recorded(table, False, truncation)
        return _recorded(*_of_runs(_table(own)), truncation)

    source = Source.of(path, *MODEL)
    if isinstance(source.path, Frame):
        return read(source.path)
    folder = files.monitor_files(source.path)
    texts = {part: _openings(part, source.growing) for part in folder or [source.path]}
    tasks = {task for text in texts.values() for task in _TASK.findall(text)} - {b"None"}
    if len(tasks) > 1 and (folder or not source.where):
        names = listing(sorted(task.decode(errors="replace") for task in tasks))
        raise InputError(f"{source} holds runs of several environments: {names}. Give one.", *MODEL)
    # A worker that finished no episode leaves only its opening.
    parts = [part for part in texts if not _MONITOR_OPENING.fullmatch(texts[part])] or list(texts)
    found = (
        _joined({part.name: read(part) for part in parts}, len(texts)) if folder else read(*parts)
    )
    return _side_by_side(found, b"".join(texts[part] for part in parts))


def _openings(path: Path, growing: bool) -> bytes:
    """The comments with which monitors open, or the whole file if it is one with no runs."""
    text = files.read_bytes(path, *MODEL)
    text = files.whole_lines(text) if growing else text
    return text if _MONITOR_OPENING.fullmatch(text) else b"".join(_COMMENT.findall(text))


def _joined(parts: dict[str, Recorded], workers: int) -> Recorded:
    read = parts.values()
    cut = [np.zeros(len(each.returns), bool) if each.cut is None else each.cut for each in read]
    notes = dict.fromkeys(note for each in read for note in each.notes)
    clocks = [each.clock for each in read if each.clock is not None]
    return Recorded(
        np.concatenate([each.returns for each in read]),
        (f"The runs are those of {listing(parts)}.", *notes),
        np.concatenate(cut),
        np.concatenate(clocks) if len(clocks) == len(read) else None,
        at_once=workers if all(each.at_once for each in read) else None,
    )


def unended(source: Source) -> bool:
    """Whether a growing file has a last line that is left unread."""
    if not (source.growing and isinstance(source.path, Path) and source.path.is_file()):
        return False
    data = files.read_bytes(source.path, *MODEL)
    found = files.format_of(data) is None and bool(data[len(files.whole_lines(data)) :].strip())
    if found and "count" in source.columns:
        raise InputError(
            f"the last line of {source} has no line end, so its count may be half written. End "
            "the line.",
            *MODEL,
        )
    return found


def read_groups(source: Source, column: str, truncation: Truncation | None) -> dict[str, Recorded]:
    """The runs with each value in this column."""
    table = _table(Source.of(source, *MODEL))
    names = [name for name, _ in table.unread]
    if len(found := positions(names, column)) != 1:
        remedy = "Keep one." if found else suggestion(column, names) if names else "Add one."
        problem = f"{'two columns' if found else 'no spare column'} {quote(column)} to group by"
        raise InputError(f"{source} has {problem}. {remedy}")
    unread = list(table.unread)
    header, cells = unread.pop(found[0])
    table = replace(table, columns={**table.columns, "group": cells}, unread=unread)
    table, counted = _of_runs(table)
    groups = runs.grouped(table, header)
    if not counted:  # A sum or a mean of all the runs would not look like one of its group's.
        _check_the_rest(table, table.numbers("return"))
    return {name: _recorded(rows, counted, truncation) for name, rows in groups.items()}


def _side_by_side(found: Recorded, data: bytes) -> Recorded:
    """Merge monitors that ran at the same time, so that a drift which they share shows.

    Each keeps its own order. They are merged at random, for by the clock the last runs to finish
    would be the short ones, which is no drift.
    """
    opened = np.array(re.findall(rb'#\{"t_start": (\d+\.?\d*)', data), dtype=float)
    if found.clock is None or len(opened) < 2:
        return found
    last = np.append(np.diff(found.clock) < 0, True)
    lists = np.split(found.returns, np.flatnonzero(last)[:-1] + 1)
    varied = [each.tobytes() for each in lists if len(np.unique(each)) >= _VARIED]
    if len(set(varied)) < len(varied):
        return replace(found, notes=(*found.notes, Finding("repeated_runs", _SAME_MONITORS)))
    if len(lists) != len(opened) or opened.max() >= (opened + found.clock[last]).min():
        return found
    rng = np.random.default_rng(0)
    order = np.concatenate([np.sort(rng.random(len(each))) for each in lists]).argsort()
    cut = None if found.cut is None else found.cut[order]
    clock = np.arange(len(order), dtype=float)
    return replace(found, returns=found.returns[order], cut=cut, clock=clock, seeds=None)


def _of_runs(table: Table) -> tuple[Table, bool]:
    """Without the rows that are no runs, and whether a column shows each to be one."""
    _check_single_runs(table)
    if not (counted := _all_counted(table)):
        table = table.without_summaries(_named_for_an_id(table))
    if {"l", "t"} <= table.columns.keys():
        _check_whole_rows(table)
    table = _without_other_metrics(table)
    if not counted:
        table = table.without_summaries(_named_at_an_end(table, table.numbers("return")))
    return table, counted


def _recorded(table: Table, counted: bool, truncation: Truncation | None) -> Recorded:
    returns, monitor = table.numbers("return"), {"l", "t"} <= table.columns.keys()
    too_large = f"the number is larger than {limits.REWARD:g} in size. Rescale the returns."
    table.refuse(np.abs(returns) > limits.REWARD, "return", too_large)
    runs.refuse_pooled(table)
    cut, notes = _cut(table, truncation)
    notes += (*[_MONITOR_NOTE] * monitor, *runs.repeated(table, returns), *runs.of_a_gate(table))
    at_once = None if table.source.growing and runs.side_by_side(table, monitor) else 1
    if "count" in table.columns:
        return _expanded(table, Recorded(returns, notes, cut, None, runs.seeds(table), at_once))
    # R's `count` writes a column `n`, which elsewhere numbers the runs.
    tallied = len(table.unread) == 1 and len(table.unread[0][1].pool) < len(returns)
    names = re.compile(f"n|{runs.COUNT.pattern}") if tallied else runs.COUNT
    runs.refuse_counts(table, names, "name it in `model.columns.count`")
    notes += () if counted else _check_the_rest(table, returns)
    clock = table.steps("t") if monitor else None
    return Recorded(returns, notes, cut, clock, runs.seeds(table), at_once)


def _table(source: Source) -> Table:
    required = ("return", "count") if "count" in source.columns else ("return",)
    extra = (*runs.FLAGS, *(("l", "t") if source.columns.get("return") == "r" else ()))
    try:
        return read_table(source, required, ("truncated",), extra, aliases={})
    except InputError:
        headers = (header_names(source, sheet) for sheet in sheets_of(source))
        if not any(names >= MONITOR_COLUMNS and "return" not in names for names in headers):
            raise
    return _table(replace(source, columns={**source.columns, "return": "r"}))


def _as_printed(source: Source) -> Table | None:
    """As `_table` and three times as fast, for a monitor or a lone column that nobody edited."""
    if isinstance(source.path, Frame) or source.growing or set(source.stated) - {"columns"}:
        return None
    data = files.read_bytes(source.path, *MODEL)
    top = _MONITOR_OPENING.match(data) or _DECIMALS.match(data)
    if not top or top.end() == len(data) or _NO_RUN.search(data, top.end() - 1):
        return None
    lines = top[0].decode(errors="replace").split("\n")[:-1]
    headers = dict(zip(("return", "l", "t"), lines[-1].strip().split(","), strict=False))
    if source.columns not in ({}, chosen := {"return": headers["return"]}):
        return None
    kinds = [(part, np.uint64 if part == "l" else float) for part in headers]
    try:
        rows = np.loadtxt(io.BytesIO(data), kinds, None, ",", skiprows=len(lines), ndmin=1)
    except ValueError:
        return None
    at = np.arange(len(rows), dtype=np.int32)
    columns = {part: Cells(rows[part], at, ()) for part in headers}
    table = Table(replace(source, columns=chosen), columns, at + len(lines) + 1, "line", headers)
    return table if np.isfinite(rows["return"]).all() else None


def _check_single_runs(table: Table) -> None:
    """A mean of runs spreads less than they do. A return at each step counts long runs more."""
    header = table.headers["return"]
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", header)]
    if any(map(_AVERAGED.fullmatch, words)) and (
        len(words) == 1 or any(map(_EARNED.fullmatch, words))
    ):
        raise InputError(
            f"{table.source}: column {quote(header)} holds averages of many runs, which spread "
            "less than single runs do. Give each run's own return, as a monitor.csv or an "
            "evaluations.npz has it. If each row is one run, rename the column.",
            *("model", "columns", "return"),
        )
    if (episodes := table.others(runs.EPISODE)) and table.others(_OF_A_STEP):
        episode = runs.codes(next(iter(episodes.values())))
        again = np.append(False, episode[1:] == episode[:-1]) & ~table.columns["return"].blank
        if again.mean() > 1 / 3:
            table.refuse(
                again,
                None,
                "this row has the same `episode` as the one before, so the rows look like steps "
                "and not runs. Keep one row for each run, or read the steps with `kind: log`.",
            )


def _cut(table: Table, truncation: Truncation | None) -> tuple[Mask, tuple[str, ...]]:
    """The runs that a flag shows to be unfinished, and the table's notes."""
    flag, ended, cut, notes = runs.stops(table)
    if truncation == "cut" and ended is None and cut is None:
        problem = f"{table.source} does not mark the runs that were cut. Add a `truncated` column."
        raise InputError(problem, "model", "truncation")
    cut = np.zeros(len(table.lines), dtype=bool) if cut is None else cut
    if ended is not None:
        cut = cut | (~ended & ~table.columns[flag].blank)
    if truncation is None:
        problem = (
            f"this run was stopped before it ended, as {cut.sum():,} were. Set `model.truncation` "
            "to `end` if the time limit is part of the task, or to `cut` if they would go on."
        )
        table.refuse(cut, None, problem)
    if truncation == "end" and cut.any():
        notes += (f"{cut.sum():,} runs that stop at a time limit count as finished.",)
    return cut & (truncation == "cut"), notes


def _expanded(table: Table, found: Recorded) -> Recorded:
    """Each row as often as its `count` says. Such a table shows no order, so it is sorted."""
    count = table.numbers("count")
    whole = "is not a number of runs. Give a whole number; a weighted run is not a sample."
    table.refuse_cell((count < 0) | (count % 1 != 0), "count", whole)
    if not 0 < (total := count.sum()) <= limits.COUNTED_RUNS:
        problem = f"the counts add up to {total:,.0f}. Give from 1 to {limits.COUNTED_RUNS:,} runs."
        raise InputError(problem, "model", "columns", "count")
    if (count == 1).all():
        return found
    order = np.argsort(found.returns)
    rows = np.repeat(order, count[order].astype(np.intp))
    cut = None if found.cut is None else found.cut[rows]
    return replace(found, returns=found.returns[rows], cut=cut, seeds=None)


def _has_digit(cells: Cells) -> Mask:
    return cells.where(_DIGIT.search) if cells.floats is None else np.ones(len(cells), dtype=bool)


def _without_other_metrics(table: Table) -> Table:
    """An experiment tracker exports a row whenever any metric is logged.

    Any other empty return is refused later: it may be that of a run that crashed.
    """
    if not table.others() or not (empty := table.columns["return"].blank).any() or empty.all():
        return table
    clocks, ids = table.others(_CLOCK), table.others(_RUN)
    other = np.zeros(len(empty), dtype=bool)
    for name, cells in table.others().items():
        metric = name not in clocks | ids and not _FAILURE.fullmatch(plain(name))
        if metric and (clocks or cells.blank[~empty].all()):
            other |= _has_digit(cells)
    for cells in ids.values():  # A row that names a run must not be all that there is of it.
        other &= cells.blank | np.isin(runs.codes(cells), runs.codes(cells)[~empty])
    if not (skipped := empty & other).any():
        return table
    note = f"{skipped.sum():,} rows were left out, as they log something else and no return."
    return table.take(~skipped).noting(note)


def _namings(cells: Cells) -> Floats:
    """How plainly each row names a statistic. A name on many rows running is a kind of run."""
    if not _LETTER.search("".join(cells.pool)):
        return np.zeros(len(cells))
    shapes = Cells.of(_DIGIT.sub("0", cell) for cell in cells.pool)
    shape = shapes.codes[cells.codes]
    named = np.array(list(map(naming, shapes.pool)), dtype=float)
    twins = shape[1:][shape[1:] == shape[:-1]]
    named[twins[np.bincount(shape)[twins] > 5]] = Naming.NONE
    return named[shape] * (np.count_nonzero(named[shape]) <= len(cells) / 2)


def _named_for_an_id(table: Table) -> list[int]:
    """The rows that have the name of a statistic where the others have a run's number."""
    found = np.zeros(len(table.lines), dtype=bool)
    for _, cells in table.unread:
        named = _namings(cells)
        if Naming.CLEAR not in named or _has_digit(cells)[named == 0].mean() <= 0.75:
            continue
        ids = cells.take(_has_digit(cells) & (named == 0))
        found |= named >= (Naming.CLEAR if _LETTER.search("".join(ids.pool)) else Naming.POSSIBLE)
        shares = cells.where(lambda cell: cell.strip().endswith("%"))  # between `min` and `max`
        if shares.sum() < _EDGE and (shares[1:] & (named[:-1] > 0)).any():
            found |= shares
    return np.flatnonzero(found).tolist()


def _without_ids(table: Table) -> Iterator[tuple[Cells, Mask]]:
    """The columns that have a number in nearly every row, with the rows that have none."""
    for _, cells in table.unread:
        if 0 < (lacking := ~_has_digit(cells)).sum() <= min(_EDGE, len(cells) / 4):
            yield cells, lacking


def _all_counted(table: Table) -> bool:
    """Whether a column counts the rows one by one, which shows each to be a run."""
    numbers = (cells.floats[cells.codes] for _, cells in table.unread if cells.floats is not None)
    return any((np.diff(each) == 1).all() for each in numbers)


def _named_at_an_end(table: Table, returns: Floats) -> list[int]:
    """Labelled rows at an end of the file, if one of them is the sum or the mean of the runs."""
    named, worded = np.zeros(len(returns)), np.zeros(len(returns), dtype=bool)
    for _, cells in table.unread:
        alone = (np.bincount(cells.codes) == 1)[cells.codes] & ~_has_digit(cells)
        named = np.maximum(named, _namings(cells) * alone)
    for cells, lacking in _without_ids(table):
        worded |= lacking & ~cells.blank
    odd = worded | (named > 0)
    odd = np.logical_and.accumulate(odd) | np.logical_and.accumulate(odd[::-1])[::-1]
    if not odd.any() or np.count_nonzero(~odd) < _FEWEST:
        return []
    rows, rest = np.flatnonzero(odd).tolist(), returns[~odd]
    sure = [row for row in rows if _rounds(returns[row], rest.sum(), rest.mean())]
    sure = [row for row in sure if named[row] == Naming.CLEAR or returns[row] not in rest]
    usual = (rest.min(), rest.max(), np.median(rest), rest.std(), rest.std(ddof=1), len(rest))
    sure += [row for row in rows if named[row] and worded[row] and _rounds(returns[row], *usual)]
    for row in rows:
        if (sure or table.summaries) and not (row in sure or named[row]):
            raise _doubt(table, row, "it stands with the summary rows")
        if not sure and (named[row] == Naming.CLEAR or _rounds(returns[row], *usual)):
            raise _doubt(table, row, "its label is not that of a run")
    return rows if sure else []


def _check_the_rest(table: Table, returns: Floats) -> tuple[str, ...]:
    """Refuse any other row that its value shows to be a sum or a mean. It is never left out."""
    size, gaps = len(returns), (np.flatnonzero(np.diff(table.lines) > 1) + 1).tolist()
    # A row that may be a summary, the runs that it would be about, and whether it is set apart.
    trials = [(size - 1, slice(-1), False), (0, slice(1, None), False)]
    trials += [(size - back, slice(-rows), False) for rows in (2, 3) for back in (rows, rows - 1)]
    apart = [lacking for _, lacking in _without_ids(table)]
    apart += [_namings(cells) == Naming.CLEAR for _, cells in table.unread]
    firsts = [int(rows.argmax()) for rows in apart if rows.any()]
    if 0 < len(gaps) < size / 4:
        short = [gap for gap, end in pairwise([*gaps, size]) if end - gap <= _EDGE]
        firsts += short[:1] + short[-1:]
        trials += [(0, slice(gaps[0], None), True)] * (gaps[0] <= _EDGE)
    trials += [(row, slice(row), True) for row in firsts]
    notes: tuple[str, ...] = ()
    for row, among, set_apart in trials:
        if len(rest := returns[among]) < _FEWEST or (value := returns[row]) in rest:
            continue
        spread, unit, far = np.ptp(rest), _last_digit(value), abs(value - rest.mean())
        if _rounds(value, rest.sum()):
            # With heavy tails in small whole numbers, one run may well equal the rest together.
            if set_apart or (spread and far > spread * (2 if far > 1000 * unit else 10)):
                raise _doubt(table, row, "it is the sum of other rows")
            if not spread:
                place = f"{table.counting} {table.lines[row]}"
                notes = (f"The return on {place} equals the sum of the rest, and counts as a run.",)
        elif _rounds(value, rest.mean()) and (set_apart or unit < 2e-6 * rest.std()):
            raise _doubt(table, row, "it is the mean of other rows")
    return notes


def _last_digit(value: float) -> float:
    return 10.0 ** -len(np.format_float_positional(value).partition(".")[2])


def _rounds(value: float, *statistics: float) -> bool:
    """Whether the value may be one of these, rounded, or added up in another order."""
    slack = _last_digit(value) / 2 + 1e-12 * abs(value)
    return any(abs(value - each) <= slack for each in statistics)


def _doubt(table: Table, row: int, cause: str) -> InputError:
    cell = quote(str(table.columns["return"][row]))
    remedy = "Delete the row if it is one, and otherwise number every run in an `episode` column."
    return table.fault(row, "return", f"{cell} may be a summary and not a run: {cause}. {remedy}")


def _check_whole_rows(table: Table) -> None:
    """A monitor writes a return, a length and a time. No return begins as the end of one does."""
    whole, returns = table.columns["l"].where(_LENGTH.fullmatch), table.columns["return"]
    rest = ((returns.pool >= ".") & (returns.pool < "1"))[returns.codes]  # This only saves time.
    rest[rest] = returns.take(rest).where(_TORN_OFF.match)
    timeless = table.columns["t"].worded(lambda cell: not cell.strip())
    table.refuse(~whole | rest | (timeless & ~timeless.all()), None, _TORN)


def read_checkpoint(path: Path, checkpoint: int | None) -> tuple[Recorded, str]:
    """From the evaluations.npz of `EvalCallback`, with a title. Each row is another policy."""
    results, steps = (array_files.read_array(path, n) for n in ("results", "timesteps"))
    if results.ndim != 2 or results.size == 0 or steps.shape != results.shape[:1]:
        raise InputError(
            f"{path}: `results` has the shape {results.shape}, and `timesteps` {steps.shape}. "
            "Give a row of returns for each timestep, as EvalCallback writes them."
        )
    rows = np.arange(len(steps)) if checkpoint is None else np.flatnonzero(steps == checkpoint)
    if len(rows) == 0:
        problem = f"{path.name} has no such timestep. Use one of {listing(steps[::-1].tolist())}."
        raise InputError(problem, "model", "checkpoint")
    returns, step = results[rows[-1]].astype(float), steps[rows[-1]]
    if (wrong := ~(np.abs(returns) <= limits.REWARD)).any():
        raise InputError(
            f"{path}: run {wrong.argmax() + 1:,} at timestep {step:,} returned "
            f"{returns[wrong][0]}. Fix the environment, and evaluate again."
        )
    note = (
        f"Only {'the last' if checkpoint is None else 'one'} of the {len(steps):,} checkpoints was "
        "read; `model.checkpoint` names another by its timestep. One that was picked for these "
        "very returns, as best_model.zip is, needs fresh runs."
    )
    found = Recorded(returns, (note,) * (len(steps) > 1))
    return found, f"{path.name} at timestep {step:,}"
