"""The one reader of tables: it finds the header, names the columns and skips what is no row.

A container, such as a CSV file or a workbook, only offers rows of cells. The header is the first
row that it offers which names every required column.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from returnci.core.errors import EntryError, InputError, listing, quote
from returnci.core.settings import to_float
from returnci.formats import asides, numerals
from returnci.formats.header import ALIASES, find_header, positions, stated_column, without
from returnci.formats.source import FAILED, UNCALCULATED, Cells, Frame, Readable, Sheet, Source
from returnci.model.expressions import Valuation
from returnci.model.labels import Label, encode, label, plain
from returnci.numerics.segments import Floats, Ints, Mask

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", ""), False),
}
_NUMERIC = ("probability", "rate", "reward", "return", "value", "weight", "exposure")
_LABELS = ("state", "action", "next_state")
# The mark that keeps a spreadsheet from running a label of ours as a formula.
_GUARD = re.compile(r"^'(?='*[-=+@\t\r])")
_RECALCULATE = "the formula has no calculated value. Recalculate it in a spreadsheet, and save it."


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of cells as a person typed them, to be read as labels, numbers or flags."""

    source: Source
    columns: Mapping[str, Cells]
    lines: Ints  # each row's place
    counting: str  # what the container's own user calls such a place, or "" for a list in a config
    # What the file calls each of `columns`.
    headers: Mapping[str, str] = field(default_factory=dict)
    # With its header, each column that plays no part and is in neither `ignore` nor `where`.
    unread: Sequence[tuple[str, Cells]] = ()
    # False where the separator leaves open whether the decimal mark is a point or a comma.
    decimal_point: bool = True
    remarks: tuple[str, ...] = ()
    summaries: tuple[int, ...] = ()  # the lines that were skipped as such

    @property
    def notes(self) -> tuple[str, ...]:
        file, notes = self.source.name, self.remarks
        if self.others():
            notes += (f"Not read in {file}: column {listing(self.others())}.",)
        if self.summaries:
            skipped = f"Skipped in {file} as a total, a mean or another summary"
            notes += (f"{skipped}: {self.counting} {listing(self.summaries)}.",)
        return notes

    def noting(self, note: str) -> "Table":
        return replace(self, remarks=(*self.remarks, note))

    def others(self, names: str | re.Pattern[str] = ".+") -> dict[str, Cells]:
        """The unread columns whose `plain` names match."""
        return {name: cells for name, cells in self.unread if re.fullmatch(names, plain(name))}

    def fault(self, row: int, column: str | None, problem: str) -> InputError:
        """The error that names the place of a cell or, with no column, of a row."""
        line = int(self.lines[row])
        if not self.counting:
            named = f"{column.split(': ', 1)[-1]} {problem}" if column else problem
            return InputError(named, *self.source.key, line)
        place = f"{self.source}, {self.counting} {line}"
        if column is not None:
            shown = self.source.chosen.get(column, column.split(": ", 1)[-1])
            return InputError(f"{place}, column {shown}: {problem}")
        unread = f" (Not read: column {listing(self.others())}.)" if self.others() else ""
        return InputError(f"{place}: {problem}{unread}")

    @contextmanager
    def locating(self, column: str | None = None) -> Iterator[None]:
        """Name the place of an entry, from its position among the rows."""
        try:
            yield
        except EntryError as error:
            raise self.fault(error.index, column, error.problem) from None

    def refuse(self, wrong: Mask, column: str | None, explain: str | Callable[[int], str]) -> None:
        with self.locating(column):
            EntryError.check(wrong, explain)

    def refuse_cell(self, wrong: Mask, column: str, problem: str) -> None:
        """As `refuse`, with the cell quoted before the problem."""
        self.refuse(wrong, column, lambda row: f"{quote(self.columns[column][row])} {problem}")

    def take(self, rows: Ints | Mask) -> "Table":
        """These rows alone, which still know their lines."""
        if rows.dtype == bool and rows.all():  # This only saves time.
            return self
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        unread = [(name, cells.take(rows)) for name, cells in self.unread]
        return replace(self, columns=columns, lines=self.lines[rows], unread=unread)

    def without_summaries(self, rows: Collection[int]) -> "Table":
        skipped = tuple(sorted({*self.summaries, *self.lines[list(rows)].tolist()}))
        return replace(self.take(~np.isin(self.lines, skipped)), summaries=skipped)

    def zeroed(self, test: Callable[[Any], Any], *names: str) -> "Table":
        """With 0 for the cells of these columns that pass the test."""
        found = {name: self.columns[name].zeroed(test) for name in names}
        return replace(self, columns={**self.columns, **found})

    def filled(self, name: str, other: str, rows: Mask) -> "Table":
        """In these rows, an empty cell of the column takes that of the other."""
        cells, spare = self.columns[name], self.columns[other]
        if not (rows := rows & cells.blank).any():
            return self
        codes = np.where(rows, spare.codes.astype(np.intp) + len(cells.pool), cells.codes)
        both = Cells(np.append(cells.pool.astype(object), spare.pool.astype(object)), codes)
        return replace(self, columns={**self.columns, name: both.take(np.arange(len(codes)))})

    def cells(self, name: str) -> Cells:
        """A column, unless one of its formulas gave no value."""
        if (cells := self.columns[name]).floats is None:
            self.refuse(cells.equal(FAILED), name, "the formula failed. Correct it.")
            self.refuse(cells.equal(UNCALCULATED), name, _RECALCULATE)
        return cells

    def _names(self, name: str) -> list[Any]:
        """The pool of a column of labels."""
        cells = self.cells(name)
        problem = "the cell is empty. Fill it in, or delete the row if it is a summary."
        self.refuse(cells.blank, name, problem)
        names = cells.pool.tolist()
        return names if isinstance(self.source.path, Frame) else list(map(unguarded, names))

    def labels(self, name: str) -> Sequence[Any]:
        return np.fromiter(self._names(name), object)[self.columns[name].codes].tolist()

    def encoded(self, *names: str) -> tuple[list[Label], list[Ints]]:
        """The labels in these columns of a file, and each column as positions in that list.

        The positions have 32 bits: widen them before multiplying.
        """
        labels, codes = encode(*map(self._names, names))
        pairs = zip(codes, names, strict=True)
        return labels, [code.astype(np.int32)[self.columns[name].codes] for code, name in pairs]

    def flags(self, name: str) -> Mask:
        def read(cell: Any) -> bool:
            if (flag := _flag(cell)) is None:
                raise ValueError("is neither true nor false. Write true or false.")
            return flag

        with self.locating(name):
            return self.cells(name).converted(read, bool)

    def numbers(self, name: str) -> Floats:
        with self.locating(name):
            if self.decimal_point and self.counting:
                self._numerals.check_thousands(self.columns[name], sample=name == "return")
            return self._numerals.read(self.cells(name))

    def steps(self, name: str = "step") -> Floats:
        """As `numbers`, with NaN for a cell that is none, which only some readers refuse."""
        try:
            return self.numbers(name)
        except InputError:
            cells = self.columns[name]
            return np.array(list(map(to_float, cells.pool)))[cells.codes]

    @cached_property
    def _numerals(self) -> numerals.Numerals:
        shown = [c.written for n, c in self.columns.items() if _is_numeric(n) or n == "earned"]
        return numerals.Numerals(shown, self.decimal_point, self.source.valuation)


def unguarded(cell: Any) -> Any:
    return _GUARD.sub("", cell) if str(cell).startswith("'") else cell


def _is_numeric(name: str) -> bool:
    return name.partition(":")[0] in _NUMERIC


def _flag(cell: Any) -> bool | None:
    return _FLAGS.get(str(label(cell)).lower())


def _by_kind(table: Table, every: Sequence[Cells]) -> asides.Columns:
    amounts = [cells for name, cells in table.columns.items() if _is_numeric(name)]
    labels = {name: table.columns[name] for name in _LABELS if name in table.columns}
    return asides.Columns(every, amounts, labels, table.source.valuation or Valuation())


def read_table(
    source: Readable,
    required: Sequence[str],
    optional: Sequence[str] = (),
    extra: Sequence[str] = (),
    aliases: Mapping[str, str] = ALIASES,
) -> Table:
    """The named columns, whatever the case and punctuation of their headers.

    A header that nearly spells an absent `optional` column is refused. An `extra` column is read
    under its own name if it is there, and no near miss is looked for.
    """
    source, wanted = Source.of(source), (*required, *optional, *extra)
    aliases = {name: part for name, part in aliases.items() if part in wanted}

    def read() -> Table:
        table = under(source, *find_header(source, required, optional, extra, aliases))
        return _without_summaries(table) if "state" in required else table

    return remembered(source, source.key, read)


def remembered(source: Source, key: Any, read: Callable[[], Table]) -> Table:
    """A table that several scenarios or draws share is read once."""
    known = getattr(source.valuation, "tables", None)
    if known is None:
        return read()
    known[key] = known.get(key) or read()
    return replace(known[key], source=source)


def _without_summaries(table: Table) -> Table:
    columns = _by_kind(table, [*table.columns.values(), *(cells for _, cells in table.unread)])
    rows, ends, labels = columns.summaries(), table.columns.get("terminated"), columns.labels
    for row in sorted(rows):
        # A row that ends the run needs no next state, so this one may be an outcome.
        empty = [name for name in labels if not labels[name][row].strip()]
        if ends and _flag(ends[row]) and empty == ["next_state"]:
            problem = "may be a state or a summary. Fill in its next state, or delete the row."
            raise table.fault(row, "state", f"{quote(labels['state'][row])} {problem}")
    return table.without_summaries(rows)


def under(source: Source, sheet: Sheet, places: Mapping[str, int]) -> Table:
    """The rows under a header, but for empty ones, repeats of it, units and comments."""
    for name in source.ignore:
        if not positions(sheet.header, name):
            stated_column(source, sheet, name, "model", "ignore")
    columns, lines = sheet.body(used := set(places.values()))
    free = without(sheet.header, *source.ignore, *source.where)
    table = Table(
        source,
        {name: columns[at] for name, at in places.items()},
        lines,
        sheet.counting,
        headers={name: sheet.header[at].strip() for name, at in places.items()},
        unread=[(free[at], columns[at]) for at in free if at not in used],
        decimal_point=sheet.separator == ",",
        remarks=sheet.notes,
    )
    kept = ~asides.filler(sheet.header, columns)
    filled = [c for name, c in zip(sheet.header, columns, strict=True) if name or not c.blank.all()]
    if (remarks := _by_kind(table, filled).remarks(kept)).any():
        at = f"{sheet.counting} {listing(lines[remarks].tolist())}"
        table = table.noting(f"Skipped in {source.name} as units or a comment: {at}.")
    if not (count := np.count_nonzero(kept := kept & ~remarks)):
        raise InputError(f"{sheet.place(source)}: there are no rows under the header. Add some.")
    for name, value in source.where.items():
        cells = columns[stated_column(source, sheet, name, "model", "where")]
        left = replace(table, columns={name: cells}, unread=()).take(kept).cells(name)
        if not (kept := kept & cells.where(partial(_is, value))).any():
            problem = f"no row of {source} is left with {quote(value)} in column {quote(name)}"
            raise InputError(f"{problem}. Use one of {listing(left.pool)}.", "model", "where")
    if source.where:
        table = table.noting(
            f"`where` keeps {kept.sum():,} of the {count:,} rows of {source.name}."
        )
    return table.take(kept)


def _is(value: Any, cell: str) -> bool:
    """Whether a cell holds the value, which as a number or a flag has several spellings."""
    if isinstance(value, bool):
        return _flag(cell) is value
    if isinstance(value, float):
        return asides.roughly(cell) == value
    return label(unguarded(cell)) == label(value)


def percent_notes(chances: Floats, group: Ints, name: str) -> tuple[str, ...]:
    """A note if the entries of each `group`, which make one distribution, are percentages.

    A hundred models stacked in one table also sum to 100, but have no entry above 1. Every sum is
    checked afterwards, so the margins here only decide which error a wrong table gets.
    """
    sums = np.bincount(group, chances)
    if chances.max() > 1.001 and (np.abs(sums - 100) < 5).sum() > np.count_nonzero(sums) / 2:
        return (f"The probabilities in {name} sum to 100, and were read as percentages.",)
    return ()
