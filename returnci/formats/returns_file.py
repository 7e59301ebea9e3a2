"""A list of returns from a CSV file, less the rows that only summarise it.

Any number could be a return, so a summary shows only by its label, its place and its value.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from returnci.core import limits
from returnci.core.errors import InputError, quote
from returnci.formats import containers, files, monitor_file
from returnci.formats.cells import Cells
from returnci.formats.header import plain
from returnci.formats.source import Readable, Source
from returnci.formats.summary_signs import (
    EDGE,
    Naming,
    matches,
    moments,
    naming,
    positions,
    precision,
    shape,
)
from returnci.formats.table import Table, read_table
from returnci.numerics.segments import Floats

# A right reading rests on each number in this file: they decide which rows count as runs. None is
# derived; each is set so that a run is seldom taken for a summary.
# With fewer runs than this, a row equals one of their statistics too often by chance.
_FEWEST = 8
# A name on two rows running, and on more rows than this in all, is that of a kind of run.
_TWINS = 5
# A column holds the runs' ids if more than this share of its table have a digit.
_NUMBERED = 0.75
# A row that is the mean to within this share of the standard deviation is not so by chance.
_EXACT = 1e-6
_LONG = 100_000  # Speed only: the bytes from which a bare list takes a short cut.
_NUMERALS = b"0123456789.eE+-\n"
_OF_A_STEP = frozenset({"reward", "action", "obs", "observation", "nextstate"})
_DIGITS = re.compile(r"\d+")
_LETTER = re.compile(r"[^\W\d]")


def read_returns(path: Readable) -> tuple[Floats, tuple[str, ...]]:
    """The returns, and notes on the file."""
    source = Source.of(path)
    as_written = source.columns in ({}, {"return": "r"}) and source.sheet is None
    if as_written and isinstance(source.path, Path) and monitor_file.is_untouched(source.path):
        quick = monitor_file.quick_returns(source.path)
        if quick is not None:
            return quick, (monitor_file.NOTE,)
    table = _bare(source) or _table(source)
    _check_not_steps(table)
    table = table.without_summaries(_named(table))
    returns = table.numbers("return")
    too_large = f"the number is larger than {limits.REWARD:g} in size. Rescale the returns."
    table.refuse(np.abs(returns) > limits.REWARD, "return", too_large)
    for find in (_set_apart, _adjoining):
        if rows := find(table, returns):
            table, returns = table.without_summaries(rows), np.delete(returns, list(rows))
    notes = table.notes
    if "truncated" in table.columns and table.flags("truncated").any():
        notes += ("Some runs were truncated, so the interval is for a run under the same limit.",)
    if {table.headers["return"], *table.ignored} >= monitor_file.COLUMNS:
        notes = (*(note for note in notes if not note.startswith("Not read")), monitor_file.NOTE)
    return returns, notes


def _check_not_steps(table: Table) -> None:
    """A return beside every step would count each run as often as it is long."""
    names = list(map(plain, table.ignored))
    if "episode" not in names or _OF_A_STEP.isdisjoint(names):
        return
    # The columns that have no header, such as a saved index, are taken to come first.
    episode = np.array(list(table.unread[names.index("episode") - len(names)]))
    if (again := np.append(False, episode[1:] == episode[:-1])).mean() > 1 / 3:
        table.refuse(
            again,
            None,
            "this row has the same `episode` as the one before, so the rows look like steps and "
            "not runs. Keep one row for each run, or read the steps with `kind: log`.",
        )


def _bare(source: Source) -> Table | None:
    """A long file of nothing but its header and a number a line, which needs no search for more."""
    path, header = source.path, source.columns.get("return", "return")
    if not isinstance(path, Path) or source.sheet or set(source.columns) - {"return"}:
        return None
    data = files.read_bytes(path, "model", "path")
    top, _, body = data.replace(b"\r\n", b"\n").removesuffix(b"\n").partition(b"\n")
    if len(body) < _LONG or top != str(header).encode() or body.translate(None, _NUMERALS):
        return None
    cells = np.array(body.decode().split("\n"), dtype=object)
    if b"\n\n" in body or not (cells[0] and cells[-1]):
        return None
    rows = np.arange(len(cells))
    return Table({"return": Cells(cells, rows)}, rows + 2, source, headers={"return": str(header)})


def _table(source: Source) -> Table:
    key = ("model", "path")
    try:
        return read_table(source, ("return",), ("truncated",), aliases={}, key=key)
    except InputError:
        headers = containers.headers(source, key)
        if source.columns or not any(
            h >= monitor_file.COLUMNS and "return" not in h for h in headers
        ):
            raise
    return _table(replace(source, columns={"return": "r"}))


def _namings(column: Sequence[str]) -> dict[int, Naming]:
    """The rows that name a statistic, and not a kind of run."""
    text = "".join(column)
    if text.isdecimal() or not _LETTER.search(text):
        return {}
    shapes = shape("\r".join(column)).split("\r")  # Reading the file left no such character.
    named = {each: found for each in set(shapes) if (found := naming(each))}
    rows = [row for row, each in enumerate(shapes) if each in named]
    if not rows or len(rows) > len(column) / 2:
        return {}
    counts = Counter(shapes)
    twins = {shapes[row] for row in rows if row > 0 and shapes[row - 1] == shapes[row]}
    kinds = {kind for kind in twins if counts[kind] > _TWINS}
    return {row: named[shapes[row]] for row in rows if shapes[row] not in kinds}


def _named(table: Table) -> set[int]:
    """The rows that have the name of a statistic in place of a run's number."""
    found: set[int] = set()
    for column in table.unread:
        named = _namings(column)
        if Naming.CLEAR not in named.values():
            continue
        ids = [cell for row, cell in enumerate(column) if row not in named]
        numbered = list(filter(_DIGITS.search, ids))
        if len(numbered) > _NUMBERED * len(ids):
            least = Naming.CLEAR if _LETTER.search("".join(numbered)) else Naming.POSSIBLE
            found.update(row for row in named if named[row] >= least)
            # Like `25%` between `min` and `max`.
            shares = [row for row, cell in enumerate(column) if cell.strip().endswith("%")]
            if len(shares) < EDGE and any(row - 1 in named for row in shares):
                found.update(shares)
    return found


def _doubt(table: Table, row: int, cause: str) -> InputError:
    return table.fault(
        row,
        "return",
        f"{quote(table.columns['return'][row])} may be a summary and not a run: {cause}. Delete "
        "the row if it is one, and otherwise write it like the other runs.",
    )


def _equals(table: Table, returns: Floats, row: int, statistics: Floats) -> bool:
    return matches(table.columns["return"][row], returns[row], statistics)


def _odd_labels(table: Table) -> tuple[dict[int, Naming], set[int]]:
    """The rows that may name a statistic, and those near an end that lack the runs' kind of id."""
    rows = len(table.lines)
    ends = {*range(rows)[:EDGE], *range(rows)[-EDGE:]}
    named: dict[int, Naming] = {}
    nameless: set[int] = set()
    for column in table.unread:
        named |= _namings(column)
        odd = {row for row in ends if not _DIGITS.search(column[row])}
        few = 0 < len(odd) < len(ends) / 2
        if few and sum(not _DIGITS.search(cell) for cell in column) == len(odd):
            nameless |= odd
    return named, nameless


def _blocks(table: Table) -> list[range]:
    """The short groups of rows that empty lines set apart from a long one."""
    edges = [0, *(np.flatnonzero(np.diff(table.lines) > 1) + 1).tolist(), len(table.lines)]
    blocks = list(map(range, edges, edges[1:]))
    longest = max(map(len, blocks))
    return [block for block in blocks if len(block) <= min(EDGE, longest // 3)]


def _set_apart(table: Table, returns: Floats) -> set[int]:
    """The rows that stand out by their label or place, and equal a statistic of the others."""
    named, nameless = _odd_labels(table)
    odd = sorted({*named, *nameless, *(row for block in _blocks(table) for row in block)})
    if not odd or len(returns) - len(odd) < _FEWEST:
        return set()
    runs = np.delete(returns, odd)
    rare, common, seen = moments(runs), positions(runs), np.isin(returns, runs)
    found: set[int] = set()
    start = 0
    for group in np.split(odd, np.flatnonzero(np.diff(odd) > 1) + 1):
        rows, above, start = group.tolist(), returns[start : group[0]], group[-1] + 1
        # A subtotal is about the rows since the last one.
        local = moments(above)[:2] if 1 < len(above) < len(runs) else np.zeros(0)
        sure = {
            row
            for row in rows
            if _equals(table, returns, row, np.append(rare[:2], local))
            and (named.get(row) is Naming.CLEAR or not seen[row])
        }
        if rows[0] > 0 and start < len(returns):
            found |= sure & {*named, *nameless} if len(rows) > 1 else sure
            continue
        sure |= {row for row in rows if not seen[row] and _equals(table, returns, row, rare)}
        sure |= {row for row in rows if np.ptp(runs) and returns[row] in rare[:2][rare[:2] != 0]}
        fits = {row for row in rows if _equals(table, returns, row, np.append(rare, common))}
        found |= _at_an_end(table, rows, named, nameless, sure, fits)
    return found


def _at_an_end(
    table: Table,
    rows: list[int],
    named: dict[int, Naming],
    nameless: Collection[int],
    sure: set[int],
    fits: set[int],
) -> set[int]:
    """The summaries in a group. Those that `fits` equal a statistic, as runs also might."""
    sure = sure | {row for row in fits if named.get(row) is Naming.CLEAR}
    sure |= {row for row in fits if row in named and row in nameless}
    skipped = bool(table.summaries) and all(row in named or row in nameless for row in rows)
    if sure or skipped:
        for row in rows:
            if row not in sure | fits and row not in named and (sure or row in nameless):
                raise _doubt(table, row, "it stands with the summary rows")
        return {row for row in rows if sure or row in fits or row in nameless}
    for row in rows:
        if row in nameless and (row in fits or row in named):
            raise _doubt(table, row, "it lacks a run's id, and looks like a statistic of the rest")
        if row in named and _is_heading(table, row, row in fits):
            raise _doubt(table, row, "its label is the name of a statistic")
    return set()


def _is_heading(table: Table, row: int, fits: bool) -> bool:
    """Whether the row's one label is a statistic's name that no other row has."""
    filled = [column for column in table.unread if column[row].strip()]
    if len(filled) != 1 or Counter(filled[0])[filled[0][row]] > 1:
        return False
    return fits or naming(filled[0][row]) is Naming.CLEAR


def _adjoining(table: Table, returns: Floats) -> set[int]:
    """Rows at an end that only their values give away: a total far from every run, or a mean
    that is right to many digits."""
    count = len(returns)
    for size in range(1, min(EDGE, count - _FEWEST) + 1):
        for rows, runs in (
            (range(count - size, count), returns[:-size]),
            (range(size), returns[size:]),
        ):
            total = runs.sum()
            if not any(_gives_away(table, returns, row, runs, total) for row in rows):
                continue
            statistics = np.append(moments(runs), positions(runs))
            for row in rows:
                if not _equals(table, returns, row, statistics):
                    raise _doubt(table, row, "it stands with the sum or mean of the other rows")
            return set(rows)
    return set()


def _gives_away(table: Table, returns: Floats, row: int, runs: Floats, total: float) -> bool:
    value = returns[row]
    within = precision(table.columns["return"][row], value)
    if abs(value - total) <= within:
        return bool(abs(value - runs.mean()) > 2 * np.ptp(runs) + within)
    if abs(value - total / len(runs)) <= within:
        return bool(within < _EXACT * runs.std() and value not in runs)
    return False
