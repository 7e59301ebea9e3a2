"""A square table whose header names the states: where its header, labels and numbers are."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from returnci.core.errors import InputError, listing, quote
from returnci.formats import formulas
from returnci.formats.asides import DASHES, Naming, naming, roughly
from returnci.formats.header import refuse_second_sheet, sheets_of, stated_column, without
from returnci.formats.numerals import signed
from returnci.formats.source import MODEL, TITLE_LINES, Cells, Sheet, Source, term
from returnci.formats.table import Table, remembered, under, unguarded
from returnci.model.labels import Label, encode, label, repeats
from returnci.numerics.segments import Floats

# What heemod, TreeAge and this package write for the rest of the row.
_REST = ("C", "#", "rest", "Rest", "REST")
_NO_NUMBER = {"", *DASHES, *_REST}
_DIGITS = re.compile(r"[-+\N{MINUS SIGN}]?\d*(?:[.,](\d*))?(?:[eE]([-+]?\d{1,2}))?\s*(%?)")
# A sum that misses by a greater share is refused, however few its digits: 0.7 and 0.2 are a slip.
ROUNDING_AT_MOST = 0.02
SAME = "Name the same states in the header row and the first column"


class Square(NamedTuple):
    table: Table
    rows: list[Label]
    columns: dict[Label, str]  # the part in `table` of each state that has a row or is terminal
    further: dict[str, str]  # the part of each other column, by its header

    def where(self, test: Callable[[str], Any]) -> Any:
        """A mask of shape (rows, columns)."""
        return np.column_stack([self.table.columns[c].where(test) for c in self.columns.values()])

    def typed(self, row: int) -> list[str]:
        return [self.table.columns[part][row].strip() for part in self.columns.values()]

    def values(self, *parts: str) -> list[Floats]:
        """Of these columns, with 0 for a cell that `is_blank`."""
        numeric = self.table.zeroed(is_blank, *self.columns.values(), *self.further.values())
        return [formulas.values(numeric, part) for part in parts]

    def rounding(self, row: int, unit: float) -> float:
        """How far rounding can have moved a row's sum. A fraction, a dash and a bare 0 are exact.

        Spreadsheets drop trailing zeros, so every cell counts as having the digits of the longest.
        """
        printed = (cell for cell in self.typed(row) if cell != "0" and not is_blank(cell))
        last_places = [
            10.0 ** (int(found[2] or 0) - len(found[1] or "")) * (0.01 if found[3] else unit)
            for found in filter(None, map(_DIGITS.fullmatch, printed))
        ]
        return len(last_places) * min(last_places, default=0) / 2


def is_rest(cell: str) -> bool:
    return cell.strip() in _REST


def is_blank(cell: str) -> bool:
    """Whether a cell has no number, and stands for 0 or for the rest of the row."""
    return cell.strip() in _NO_NUMBER


def is_entry(source: Source, cell: str) -> bool:
    named = source.valuation and source.valuation.mentioned(cell)
    return bool(named) or not np.isnan(_number(cell))


def _number(cell: str) -> float:
    """Roughly, to find a matrix by. It is NaN for a cell that is no probability."""
    return 0.0 if is_blank(cell) else roughly(cell.strip().removesuffix("%"))


def _state(cell: str) -> Label:
    return label(unguarded(cell))


def _folded(cell: Any) -> Label:
    return _state(str(cell).lower())


def read_square(source: Source, rewards: Any, terminal: Sequence[Label]) -> Square:
    """`rewards` may name a further column, unless the `columns` of `source` do."""
    key = ("model", "columns", "reward") if source.columns else ("model", "rewards")
    chosen = {"reward": rewards} if isinstance(rewards, str) else source.columns
    source = replace(source, columns=chosen, key=MODEL)
    table = remembered(source, "square", lambda: _table(source, key))
    rows = list(map(label, table.labels("state")))
    table.refuse_cell(repeats(encode(rows)[1][0]), "state", "has a row already. Keep one.")
    parts, known = _matched(table), {*rows, *terminal}
    columns = {state: parts[state] for state in parts if state in known}
    further = {table.headers[parts[state]]: parts[state] for state in parts if state not in known}
    if further:
        table = table.noting(f"Not read in {source.name}: column {listing(further)}.")
    return Square(table, rows, columns, further)


class _Layout(NamedTuple):
    """A row as the header, and how many of the rows under it bear that out."""

    support: int
    sheet: Sheet
    # The columns that name the rows' states equally well. With none, the rows have no labels.
    labels: tuple[int, ...]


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
        free, ranks = _free(source, sheet), dict[int, tuple[int, bool, bool]]()
        place = {folded[at][column]: column for column, cell in free.items() if cell}
        for column, cell in free.items():
            found = {place[name] for name in columns[column][at + 1 :] if name in place}
            # Under a number, zeros and ones are probabilities, unless this column is the corner's.
            if not cell or np.isnan(_number(cell)) or not (ranks or column in found):
                # Labels stand to the left of the states if they can. A name beats an index.
                left = column <= min(found, default=0)
                ranks[column] = len(found - {column}), left, bool(cell)
        if ranks and (best := max(ranks.values()))[0]:
            distinct = {columns[c][at + 1 :]: c for c in reversed(ranks) if ranks[c] == best}
            yield _Layout(best[0], sheet, tuple(sorted(distinct.values())))


def _unlabelled(source: Source, rows: Sequence[Sheet]) -> Iterator[_Layout]:
    """The first wide row, if it has a row of numbers under it for each of its names."""
    widths = [sum(map(bool, row.header)) for row in rows]
    top = next(at for at, width in enumerate(widths) if width >= max(widths) - (max(widths) > 2))
    states = [at for at, cell in _free(source, rows[top]).items() if cell]
    count = sum(
        all(is_entry(source, row.header[at]) for at in states if at < len(row.header))
        for row in rows[top + 1 :]
    )
    if count == len(states) > 1 or len(states) > count > TITLE_LINES // 2:
        yield _Layout(count, rows[top], ())


def layout_of(source: Source, sheets: Sequence[Sheet]) -> _Layout | None:
    groups = list(_by_separator(sheets))
    found = [each for rows in groups for each in _labelled(source, rows)]
    best = max(found, key=lambda each: (each.support, len(set(each.sheet.header))), default=None)
    for bare in (each for rows in groups for each in _unlabelled(source, rows)):
        if best is None or best.support == 1 or bare.sheet.line < best.sheet.line:
            return bare
    return best


def _table(source: Source, key: tuple[str, ...]) -> Table:
    sheets = list(sheets_of(source))
    # Where no row names another, the one with the most words is the header.
    worded = max(sheets, key=lambda sheet: np.isnan(list(map(_number, sheet.header))).sum())
    support, sheet, labels = layout_of(source, sheets) or (0, worded, (0,))
    place, free = sheet.place(source), _free(source, sheet)
    if not any(sheet.header[1:]):
        raise InputError(f"{source}: there is no matrix. {SAME}.{sheet.hint}")
    if len(labels) > 1:
        problem = f"the columns {listing(map(free.get, labels))} could each name the rows' states"
        raise InputError(f"{place}: {problem}. List all but one in `model.ignore`.")
    names = {at: cell for at, cell in free.items() if cell and at not in labels}
    if twice := [s for s, count in Counter(map(_state, names.values())).items() if count > 1]:
        raise InputError(f"{place}: {quote(twice[0])} is there twice. Keep one.")
    places = {p: stated_column(source, sheet, n, *key) for p, n in source.chosen.items()}
    places |= {term("probability", names[at]): at for at in names}
    table = under(source, sheet, places | ({"state": labels[0]} if labels else {}))
    if not labels:
        table = _in_the_header_order(table, list(names.values()), place)
    elif support < 2 and table.columns["state"].where(lambda x: _number(x) % 1 > 0).any():
        raise InputError(
            f"{place}: the rows have no names, and are not one for each column. {SAME}, or list "
            "the columns that are no states in `model.ignore`."
        )
    rows, parts = list(map(label, table.labels("state"))), _matched(table)
    cells = {state: table.columns[parts[state]] for state in rows if state in parts}
    states = set(map(_folded, cells))
    refuse_second_sheet(source, sheet, lambda row: set(map(_folded, row)) >= states > set())
    named = (at for at, state in enumerate(rows) if naming(str(state)) is Naming.CLEAR)
    return table.without_summaries([at for at in named if _is_total(cells, rows[at], at)])


def _is_total(cells: dict[Label, Cells], name: Label, row: int) -> bool:
    """Its column, if any, must have 1 or 100 beside rows that are whole without it."""
    if name not in cells:
        return True
    numbers = {state: np.delete(list(map(_number, cells[state])), row) for state in cells}
    own, rest = numbers.pop(name), np.asarray(sum(numbers.values()))
    return bool(numbers) and any(np.allclose([own, rest], w, ROUNDING_AT_MOST) for w in (1, 100))


def _in_the_header_order(table: Table, names: list[str], place: str) -> Table:
    """Rows with no labels are taken in the order of the columns, if there is one for each."""
    counting = [list(map(str, range(first, first + len(names)))) for first in (0, 1)]
    unnamed = all(column.blank.all() or column[:] in counting for _, column in table.unread)
    if len(table.lines) != len(names) or not unnamed:
        raise InputError(
            f"{place}: the rows are not named for the states {listing(names)}. {SAME}, or give "
            "one row for each, in that order and with no name."
        )
    note = "The matrix has no row labels, so its rows were taken in the order of its columns."
    return replace(table, columns={**table.columns, "state": Cells.of(names)}).noting(note)


def _matched(table: Table) -> dict[Label, str]:
    """Each column's part by its state, spelt as the rows have it if only the case differs."""
    parts = {_state(name): p for p, name in table.headers.items() if p.startswith("probability")}
    rows = set(map(label, table.labels("state")))
    unmatched = Counter(map(_folded, rows ^ parts.keys()))
    spelt = {_folded(state): state for state in rows - parts.keys()}
    pairs = {s for s in parts.keys() - rows if unmatched[_folded(s)] == 2}
    return {spelt.get(_folded(s), s) if s in pairs else s: parts[s] for s in parts}


def header_line(source: Source, sheets: Sequence[Sheet]) -> int | None:
    """That of a matrix, if most of the names in a row are those of rows under it."""
    support, sheet, labels = layout_of(source, sheets) or (0, sheets[0], ())
    needed = min(sum(map(bool, sheet.header)) - 1, TITLE_LINES // 2) / 2
    return sheet.line if labels and support >= max(2, needed) else None


def is_generator(source: Source) -> bool:
    """Whether a square table has a negative number on its diagonal, and no positive one there."""
    try:
        table, rows, columns, _ = read_square(source, None, ())
    except InputError:
        return False
    own = [table.columns[columns[s]][at] for at, s in enumerate(rows) if s in columns]
    own = [signed(cell) for cell in own if not is_blank(cell)]
    return any(cell.startswith("-") for cell in own) and not any(_number(cell) > 0 for cell in own)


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
