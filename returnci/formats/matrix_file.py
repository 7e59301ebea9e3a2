"""A Markov chain from a square table whose header names the states."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any, Literal

import numpy as np

from returnci.core.errors import EntryError, InputError, listing, quote
from returnci.formats import formulas
from returnci.formats.asides import DASHES, Naming, naming, roughly
from returnci.formats.formulas import REST
from returnci.formats.header import refuse_second_sheet, sheets_of, stated_column, without
from returnci.formats.numerals import is_formula
from returnci.formats.source import MODEL, TITLE_LINES, Cells, Sheet, Source, term
from returnci.formats.table import Table, percent_notes, under, unguarded
from returnci.model.amounts import Amounts, built, check_cells
from returnci.model.expressions import Valuation
from returnci.model.labels import Label, label, lookalikes, named, plain
from returnci.model.outcomes import SumError
from returnci.model.probability import misses_one
from returnci.numerics.segments import Floats, Mask
from returnci.systems.finite.model import Model

Timing = Literal["start", "end", "half"]
# The share of a step's reward that is that of the state left. These define `timing`.
_LEFT: dict[Timing, float] = {"start": 1.0, "end": 0.0, "half": 0.5}
# What heemod, TreeAge and this package write for the rest of the row.
_REST = ("C", "#", REST, REST.title(), REST.upper())
_NO_NUMBER = {"", *DASHES, *_REST}
_NEGATIVE = re.compile(r"^\s*[-\N{MINUS SIGN}]|^\s*\([\d.,]+\)\s*$|\d-\s*$")
_DIGITS = re.compile(r"\+?\d*(?:[.,](\d*))?(?:[eE]([-+]?\d{1,2}))?\s*(%?)")
# A row that misses 1 by more is refused, however few its digits: 0.7 and 0.2 are a slip.
_ROUNDING_AT_MOST = 0.02
_FLOAT_ROUNDING = 1e-12  # of a sum. It decides only what is refused.
_BY_ROWS = " If it is the columns that sum to 1, transpose the matrix."
_SAME = "Name the same states in the header row and the first column"


def read_matrix(
    source: Source,
    rewards: str | Mapping[Label, Any] | None,
    timing: Timing,
    gamma: float,
    terminal: Sequence[Label],
    start: Any,
) -> Model:
    """`rewards` is None if the columns of `source` say which pays."""
    key = ("model", "columns", "reward") if rewards is None else ("model", "rewards")
    if isinstance(rewards, str):
        source = replace(source, columns={"reward": rewards})
    valuation = source.valuation or Valuation()
    source = replace(source, key=MODEL, valuation=valuation)
    read = {} if valuation.tables is None else valuation.tables
    table, headers = read[MODEL] = read.get(MODEL) or square_table(source, key)
    table = replace(table, source=source)
    rows = list(map(label, table.labels("state")))
    repeated = np.array([rows.index(state) != at for at, state in enumerate(rows)])
    table.refuse_cell(repeated, "state", "has a row already. Keep one.")
    known = {*rows, *terminal}
    columns = [state for state in headers if state in known]
    further = [headers[state] for state in headers if state not in known]
    notes = _starting_rows(table, rows, columns, further, start)
    table, chances, drawn = _chances(table, [headers[state] for state in columns], further)

    states = list(dict.fromkeys((*rows, *columns)))
    if isinstance(rewards, Mapping):
        paying, paid = list(rewards), formulas.by_state(rewards, valuation, *key)
    else:
        paying, paid = rows, formulas.amounts(table, "reward")
    largest = paid.shift[np.abs(paid.shift).argmax(axis=0), np.arange(len(paying))]
    largest = np.where(paid.law < 0, largest, np.nan)
    _check_rewards(dict(zip(paying, largest, strict=True)), states, terminal, timing, key)
    if unpaid := [state for state in states if state not in paying and state not in terminal]:
        notes += (f"State {listing(unpaid)} has no reward listed, so it pays 0.",)
    # A row of zeros keeps one entry, so that it is refused for its sum.
    origin, target = np.nonzero(chances.any(axis=0) | drawn | (np.arange(len(columns)) == 0))
    leaving, entering = (_of_states(paid, paying, each) for each in (rows, columns))
    # A terminal state is paid on entry, so nothing of it goes unearned.
    going = np.array([state not in terminal for state in rows])[origin]
    left = leaving.take(origin).times(_LEFT[timing] * going)
    entered = entering.take(target).times((1 - _LEFT[timing]) * gamma * going)
    unused = set(columns) - {*rows, *named(columns, np.unique(target))}
    try:
        mdp, cases = built(
            (named(rows, origin), None, named(columns, target)),
            chances[:, origin, target],
            left.plus(entered),
            valuation,
            lambda at: [
                table.columns[term("probability", headers[s])][origin[at]] for s in columns
            ],
            drawn[origin, target],
            terminal=[state for state in terminal if state not in unused],
            start=start,
        )
    except EntryError as error:
        problem = error.problem.replace(", action 0", "") + _BY_ROWS * isinstance(error, SumError)
        raise table.fault(int(origin[error.index]), None, problem) from None
    notes = (*table.notes, *notes, *lookalikes(mdp.states, "states"))
    return Model(mdp, source.name, notes=notes, cases=cases)


def _of_states(paid: Amounts, paying: Sequence[Label], states: Sequence[Label]) -> Amounts:
    """A state that is not among the `paying` ones has 0."""
    if not paying:
        return Amounts.sure(np.zeros((1, len(states))))
    place = {state: at for at, state in enumerate(paying)}
    found = np.array([place.get(state, -1) for state in states])
    return paid.take(found).times(found >= 0)


def _check_rewards(
    paying: Mapping[Label, float],
    states: Sequence[Label],
    terminal: Sequence[Label],
    timing: Timing,
    key: tuple[str, ...],
) -> None:
    for state, amount in paying.items():
        if state not in states:
            problem = f"state {quote(state)} is not in the matrix. Use one of {listing(states)}."
            raise InputError(problem, *key)
        if np.isnan(amount) and timing == "half" and state not in terminal:
            raise InputError(
                f"state {quote(state)} has a random reward, and `timing: half` would pay it in two "
                "halves, each drawn afresh, which hides some of its spread. Use `start` or `end`.",
                *("model", "timing"),
            )
        if amount and state in terminal and timing != "end":
            reward = "a random reward" if np.isnan(amount) else f"the reward {amount:g}"
            raise InputError(
                f"terminal state {quote(state)} has {reward}, but a run ends before "
                "it spends a step there. To pay it once, set `timing: end`, which pays "
                "every state on entry, or give it a row that leads to a new terminal state. To pay "
                "it for ever, take it out of `terminal` and give it a row that leads to itself.",
                *key,
            )


def _starting_rows(
    table: Table, rows: list[Label], columns: list[Label], further: list[str], start: Any
) -> tuple[str, ...]:
    """A row with no column is a state in which runs can only begin, or else a misspelling."""
    absent = np.array([state not in columns for state in rows])
    if not absent.any():
        return ()
    begins = {rows[0]} if start is None else set(rows)
    if isinstance(start, Mapping | str | int):
        begins = set(map(label, start if isinstance(start, Mapping) else [start]))
    # An index that counts the rows from 0, beside states that count from 1, names no state.
    index = rows == list(range(len(columns)))
    also = f" (the header has {listing(further)}, with no row)" if further else ""
    table.refuse_cell(
        absent & np.array([index or not columns or state not in begins for state in rows]),
        "state",
        f"has a row but no column{also}. {_SAME}, or name it in `start` if runs begin there.",
    )
    names = listing(named(rows, np.flatnonzero(absent)))
    return (f"State {names} has a row but no column, so a run spends only its first step there.",)


def _chances(table: Table, headers: list[str], further: list[str]) -> tuple[Table, Floats, Mask]:
    """The table with more notes, and the probabilities, with no "rest" and no rounding left.

    Their shape is (cases, rows, columns), with one case if they are the same in all. The mask
    marks those that depend on draws.
    """
    valuation = table.source.valuation or Valuation()
    name, cells = table.source.name, [table.columns[term("probability", h)] for h in headers]
    rest = np.column_stack([each.where(is_rest) for each in cells])
    table.refuse(rest.sum(axis=1) > 1, None, "two cells stand for the rest of the row. Keep one.")
    if "C" in valuation.named:
        problem = "C may be the parameter or the rest of the row. Rename the parameter."
        table.refuse(np.any([c.where(lambda x: x.strip() == "C") for c in cells], 0), None, problem)
    numeric = table.zeroed(is_blank, *(n for n in table.columns if n.startswith("probability")))
    open_ended = rest.sum(axis=1) > 0
    found = [formulas.values(numeric, term("probability", each)) for each in headers]
    check_cells(max(map(len, found)), rest.size)
    given = np.stack(np.broadcast_arrays(*found), axis=-1)
    worked = np.any([c.where(partial(is_formula, valuation=valuation)) for c in cells], axis=0)
    # Only a row that is written in full can show that the numbers are percentages.
    full = np.where((open_ended | worked)[:, None], 0, given[0])
    notes = percent_notes(full.ravel(), np.indices(full.shape)[0].ravel(), name)
    whole = 100 if notes else 1
    if notes:  # Beside the rest, no sum would show that these were divided once too often.
        signed = np.any([each.where(lambda cell: "%" in cell) for each in cells], axis=0)
        problem = "other rows are percentages, and this may not be. Give each of those a % sign."
        table.refuse(open_ended & (worked | signed), None, problem)
    _refuse_rowless(numeric, given.sum(axis=2), whole, open_ended, further)
    chances = given / whole
    others = chances.sum(axis=2)

    def no_rest(row: int) -> str:
        case = int((others[:, row] > 1 + _FLOAT_ROUNDING).argmax())
        where = valuation.where(case, [each[row] for each in cells])
        return (
            f"the other probabilities sum to {others[case, row]:.8g}{where}, which leaves no rest. "
            "Correct them, or if they are percentages, write each with a % sign."
        )

    table.refuse(open_ended & (others > 1 + _FLOAT_ROUNDING).any(axis=0), None, no_rest)
    chances += rest * formulas.left_by(others)[..., None]

    total = chances[0].sum(axis=1)
    # The model itself rescales the rows that are right to four decimals.
    missing = misses_one(total, np.count_nonzero(chances[0], axis=1)) & ~worked
    for row in np.flatnonzero(missing).tolist():
        allowed = rounding([each[row] for each in cells], 1 / whole)
        missing[row] = abs(total[row] - 1) <= min(allowed, _ROUNDING_AT_MOST) + _FLOAT_ROUNDING
    if missing.any():
        chances[:, missing] /= total[missing, None]
        notes += (
            f"In {name}, rounding to the printed digits leaves a sum up to "
            f"{np.abs(total - 1)[missing].max():.2g} from 1 ({table.counting} "
            f"{listing(table.lines[missing].tolist())}). Each such row was divided by its sum, and "
            "the result holds for the matrix so rescaled.",
        )
    if further:
        notes += (f"Not read in {name}: column {listing(further)}.",)
    drawn = np.column_stack([each.where(valuation.is_drawn) for each in cells])
    drawn |= rest & drawn.any(axis=1, keepdims=True)
    return replace(table, remarks=table.remarks + notes), chances, drawn


def is_rest(cell: str) -> bool:
    return cell.strip() in _REST


def is_blank(cell: str) -> bool:
    """Whether a cell has no number, and stands for 0 or for the rest of the row."""
    return cell.strip() in _NO_NUMBER


def is_amount(source: Source, cell: str) -> bool:
    return not is_blank(cell) and _is_chance(source, cell)


def rounding(row: Sequence[str], unit: float) -> float:
    """How far rounding can have moved a row's sum. A fraction, a dash and a bare 0 are exact.

    Spreadsheets drop trailing zeros, so every cell counts as having the digits of the longest.
    """
    printed = [cell.strip() for cell in row if cell.strip() not in ("", "0")]
    last_places = [
        10.0 ** (int(found[2] or 0) - len(found[1] or "")) * (0.01 if found[3] else unit)
        for found in map(_DIGITS.fullmatch, printed)
        if found
    ]
    return len(last_places) * min(last_places, default=0) / 2


def _refuse_rowless(
    table: Table, sums: Floats, whole: int, open_ended: Mask, further: Sequence[str]
) -> None:
    """A column with no row may be a state, if it holds some of what the rows lack in any case."""
    for header in (each for each in further if plain(each) not in ("total", "sum", "check")):
        try:
            more = sums + formulas.values(table, term("probability", header))
        except InputError:
            continue
        one = 100 if np.median(np.abs(more - 100)) < 0.5 else whole  # as with 1 and 99
        # Beside "the rest" any small number would fit, so the column must fit in every row.
        fits = np.where(open_ended, more.max(axis=1, keepdims=True) <= 1.001 * one, sums > 0)
        table.refuse(
            np.max(fits & (np.abs(more - one) < np.abs(sums - one) - 1e-14 * one), axis=0),
            None,
            f"state {quote(header)} has a column but no row. {_SAME}, or list it under "
            "`terminal` if it ends the run, or in `model.ignore` if it is no state.",
        )


@dataclass(frozen=True, eq=False)
class _Layout:
    """A row as the header, and how many of the rows under it bear that out."""

    count: int
    sheet: Sheet
    # The columns that name the rows' states equally well. With none, the rows have no labels.
    labels: tuple[int, ...]


def _state(cell: str) -> Label:
    return label(unguarded(cell))


def _folded(cell: str) -> Label:
    return _state(cell.lower())


def _number(cell: str) -> float:
    """Roughly, to find a matrix by. It is NaN for a cell that is no probability."""
    return 0.0 if is_blank(cell) else roughly(cell.strip().removesuffix("%"))


def _is_chance(source: Source, cell: str) -> bool:
    return not np.isnan(_number(cell)) or bool(
        source.valuation and source.valuation.mentioned(cell)
    )


def _free(source: Source, sheet: Sheet) -> dict[int, str]:
    """The cells of a header, but for those to which the config gave a part."""
    return without(sheet.header, *source.chosen.values(), *source.where, *source.ignore)


def _by_separator(sheets: Sequence[Sheet]) -> Iterator[list[Sheet]]:
    """The first rows that are not empty, once for each way to split them into cells."""
    if sheets[0].line < 0:  # A table with named columns offers its header alone.
        top = zip(*(column[:TITLE_LINES] for column in sheets[0].body(())[0]), strict=True)
        sheets = [*sheets, *(replace(sheets[0], header=list(row)) for row in top)]
    filled = [sheet for sheet in sheets if any(map(str.strip, sheet.header))]
    for separator in dict.fromkeys(sheet.separator for sheet in filled):
        yield [sheet for sheet in filled if sheet.separator == separator]


def _labelled(source: Source, rows: Sequence[Sheet]) -> Iterator[_Layout]:
    """Each row as the header, with the columns under it that hold most of its names."""
    folded = [list(map(_folded, row.header)) for row in rows]
    columns = list(zip_longest(*folded))
    for at, sheet in enumerate(rows[:1] if rows[0].line < 0 else rows):
        free = _free(source, sheet)
        place = {folded[at][column]: column for column, cell in free.items() if cell}
        counts: dict[int, int] = {}
        for column, cell in free.items():
            numeral = bool(cell) and not np.isnan(_number(cell))
            found = {place[name] for name in columns[column][at + 1 :] if name in place}
            # Under a number, zeros and ones are probabilities, unless this column is the corner's.
            if not numeral or not (counts or column in found):
                counts[column] = len(found - {column})
        if most := max(counts.values(), default=0):
            best = [each for each in counts if counts[each] == most]
            # Labels stand to the left of the states if they can, and a named column beats an index.
            left = min({place[n] for n in columns[best[0]][at + 1 :] if n in place} - {best[0]})
            best = [each for each in best if each < left] or best
            best = [each for each in best if free[each]] or best
            distinct = {columns[each][at + 1 :]: each for each in best[::-1]}
            yield _Layout(most, sheet, tuple(sorted(distinct.values())))


def _unlabelled(source: Source, rows: Sequence[Sheet]) -> Iterator[_Layout]:
    """The first wide row, if it has a row of numbers under it for each of its names."""
    widths = [sum(map(bool, row.header)) for row in rows]
    top = next(at for at, width in enumerate(widths) if width >= max(widths) - (max(widths) > 2))
    states = [at for at, cell in _free(source, rows[top]).items() if cell]
    count = sum(
        all(_is_chance(source, row.header[at]) for at in states if at < len(row.header))
        for row in rows[top + 1 :]
    )
    if count == len(states) > 1 or len(states) > count > TITLE_LINES // 2:
        yield _Layout(count, rows[top], ())


def _layout(source: Source, sheets: Sequence[Sheet]) -> _Layout | None:
    groups = list(_by_separator(sheets))
    found = [each for rows in groups for each in _labelled(source, rows)]
    best = max(found, key=lambda each: (each.count, len(set(each.sheet.header))), default=None)
    for bare in (each for rows in groups for each in _unlabelled(source, rows)):
        if best is None or best.count == 1 or bare.sheet.line < best.sheet.line:
            return bare
    return best


def square_header(source: Source, sheets: Sequence[Sheet]) -> Sheet | None:
    """The header of a matrix, if most of the names in a row are those of rows under it."""
    found = _layout(source, sheets)
    if found is None or not found.labels or found.count < 2:
        return None
    names = sum(map(bool, found.sheet.header)) - 1
    return found.sheet if 2 * found.count >= min(names, TITLE_LINES // 2) else None


def has_layout(source: Source, sheets: Sequence[Sheet]) -> bool:
    return _layout(source, sheets) is not None


def is_generator(source: Source) -> bool:
    """Whether a square table has a negative number on its diagonal, and no positive one there."""
    try:
        table, headers = square_table(Source.of(source, *MODEL), MODEL)
        rows = list(map(label, table.labels("state")))
    except InputError:
        return False
    own = [(at, term("probability", headers[s])) for at, s in enumerate(rows) if s in headers]
    diagonal = [table.columns[name][at] for at, name in own]
    negative = [not is_blank(cell) and bool(_NEGATIVE.search(cell)) for cell in diagonal]
    pairs = zip(diagonal, negative, strict=True)
    return any(negative) and not any(_number(cell) > 0 for cell, minus in pairs if not minus)


def resembles_matrix(sheets: Sequence[Sheet]) -> bool:
    """Whether a table is about square, and most rows begin with numbers that sum to 1 or 100.

    This only picks the reader, whose errors then say what is wrong with the matrix.
    """
    for rows in _by_separator(sheets):
        width, whole = max(len(row.header) for row in rows), 0
        for row in rows:
            sums = np.nancumsum(np.clip(list(map(_number, row.header)), -1e3, 1e3))
            near = (np.abs(sums - 1) < 0.15) | (np.abs(sums - 100) < 15)
            whole += near.any() or not set(row.header).isdisjoint(_REST)
        if width > 1 and 1 < whole <= width + 1 and 2 * whole >= len(rows):
            return True
    return False


def square_table(source: Source, key: tuple[str, ...]) -> tuple[Table, dict[Label, str]]:
    """The table, and the header of each column that may be a state, by that state."""
    sheets = list(sheets_of(source))
    # Where no row names another, the one with the most words is the header.
    worded = max(sheets, key=lambda sheet: np.isnan(list(map(_number, sheet.header))).sum())
    layout = _layout(source, sheets) or _Layout(0, worded, (0,))
    sheet = layout.sheet
    if not any(sheet.header[1:]):
        raise InputError(f"{source}: there is no matrix. {_SAME}.{sheet.hint}")
    places = {p: stated_column(source, sheet, n, *key) for p, n in source.chosen.items()}
    free = _free(source, sheet)
    if layout.labels:
        first = places["state"] = layout.labels[0]
        if len(layout.labels) > 1:
            raise InputError(
                f"{sheet.place(source)}: the columns {listing(free[at] for at in layout.labels)} "
                "could each name the rows' states. List all but one in `model.ignore`."
            )
        free.pop(first, None)
    names = [cell for cell in free.values() if cell]
    if twice := [state for state, count in Counter(map(_state, names)).items() if count > 1]:
        raise InputError(f"{sheet.place(source)}: {quote(twice[0])} is there twice. Keep one.")
    places |= {term("probability", cell): at for at, cell in free.items() if cell}
    table = under(source, sheet, places)
    if not layout.labels:
        table = _in_the_header_order(table, names, sheet.place(source))
    elif layout.count < 2 and table.columns["state"].where(lambda x: _number(x) % 1 > 0).any():
        raise InputError(
            f"{sheet.place(source)}: the rows have no names, and are not one for each column. "
            f"{_SAME}, or list the columns that are no states in `model.ignore`."
        )
    rows = list(map(label, table.labels("state")))
    headers = _matched(names, set(rows))
    states = {_state(headers[state]) for state in rows if state in headers}
    refuse_second_sheet(source, sheet, lambda row: set(map(_state, row)) >= states > set())
    totals = [
        at
        for at, state in enumerate(rows)
        if naming(str(state)) is Naming.CLEAR
        and (state not in headers or _sums_the_rows(table, rows, headers, state))
    ]
    return table.without_summaries(totals), headers


def _sums_the_rows(
    table: Table, rows: list[Label], headers: dict[Label, str], total: Label
) -> bool:
    """Whether it has 1, or 100, beside rows that are whole without it. A state could not."""
    cells = {s: table.columns[term("probability", headers[s])] for s in rows if s in headers}
    others = np.array([state != total for state in rows])
    numbers = {state: np.array(list(map(_number, cells[state])))[others] for state in cells}
    own, rest = numbers.pop(total), np.asarray(sum(numbers.values()))
    return bool(numbers) and any(np.allclose([own, rest], w, _ROUNDING_AT_MOST) for w in (1, 100))


def _in_the_header_order(table: Table, names: list[str], place: str) -> Table:
    """Rows with no labels are taken in the order of the columns, if there is one for each."""
    counting = [list(map(str, range(first, first + len(names)))) for first in (0, 1)]
    unnamed = all(column.blank.all() or list(column) in counting for _, column in table.unread)
    if len(table.lines) != len(names) or not unnamed:
        raise InputError(
            f"{place}: the rows are not named for the states {listing(names)}. {_SAME}, or give "
            "one row for each, in that order and with no name."
        )
    note = "The matrix has no row labels, so its rows were taken in the order of its columns."
    return replace(table, columns={**table.columns, "state": Cells.of(names)}).noting(note)


def _matched(names: list[str], rows: set[Label]) -> dict[Label, str]:
    """Each header by its state, which is spelt as the rows have it if only the case differs."""
    exact = set(map(_state, names))
    alike: dict[Label, list[Label]] = {}
    for state in rows - exact:
        alike.setdefault(_folded(str(state)), []).append(state)
    loose = Counter(_folded(name) for name in names if _state(name) not in rows)
    headers = {}
    for name in names:
        spellings = alike.get(_folded(name), [])
        one = _state(name) not in rows and len(spellings) == loose[_folded(name)] == 1
        headers[spellings[0] if one else _state(name)] = name
    return headers
