"""The one reader of tables: it finds the header, names the columns and skips what is no row.

A container, such as a CSV file, only offers rows of cells. The header is the first row that it
offers which names every required column.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from returnci.core.errors import InputError, Key, listing, quote
from returnci.formats import csv_file, numerals
from returnci.formats.csv_file import Sheet
from returnci.formats.summary_rows import Rows, summary_rows
from returnci.model.labels import Label, encode, label
from returnci.numerics.segments import Floats, Ints, Mask

# The names in the tables of outcomes that some solvers of MDPs exchange.
ID_ALIASES = {"idstatefrom": "state", "idaction": "action", "idstateto": "next_state"}
_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", ""), False),
}
_NUMERIC = ("probability", "reward", "return", "value", "weight")
_REPEATING = ("state", "action", "next_state", "episode", "terminated", "truncated", "done")


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of cells as a person typed them, to be read as labels, numbers or flags."""

    columns: Mapping[str, Sequence[Any]]
    # Each row's line in the file at `path` or, with no file, its place under `key` in the config.
    lines: Ints
    path: Path | None = None
    key: Key = ()
    # What the file calls each of `columns`.
    headers: Mapping[str, str] = field(default_factory=dict)
    # The other columns, and the headers of those that have one.
    unread: Sequence[Sequence[str]] = ()
    ignored: Sequence[str] = ()
    # False where the separator leaves open whether the decimal mark is a point or a comma.
    decimal_point: bool = True
    notes: tuple[str, ...] = ()
    # The lines that were skipped as summaries.
    summaries: tuple[int, ...] = ()

    def fault(self, row: int, column: str | None, problem: str) -> InputError:
        """The error that names the place of a cell or, with no column, of a row."""
        line = int(self.lines[row])
        if self.path is None:
            return InputError(f"{column} {problem}" if column else problem, *self.key, line)
        if column is not None:
            return InputError(f"{self.path}, line {line}, column {column}: {problem}")
        unread = f" (Not read: column {listing(self.ignored)}.)" if self.ignored else ""
        return InputError(f"{self.path}, line {line}: {problem}{unread}")

    def refuse(self, wrong: Mask, column: str | None, explain: str | Callable[[int], str]) -> None:
        """Raise for the first row that is wrong. `explain` may depend on the row."""
        if wrong.any():
            row = int(wrong.argmax())
            raise self.fault(row, column, explain if isinstance(explain, str) else explain(row))

    def refuse_cell(self, wrong: Mask, column: str, problem: str) -> None:
        """As `refuse`, with the cell quoted before the problem."""
        self.refuse(wrong, column, lambda row: f"{quote(self.columns[column][row])} {problem}")

    def take(self, rows: Ints) -> "Table":
        """These rows alone, which still know their lines."""

        def taken(cells: Sequence[Any]) -> list[Any]:
            return list(np.fromiter(cells, object, len(cells))[rows])

        columns = {name: taken(cells) for name, cells in self.columns.items()}
        unread = list(map(taken, self.unread))
        return replace(self, columns=columns, lines=self.lines[rows], unread=unread)

    def without_summaries(self, rows: Collection[int]) -> "Table":
        if not rows or self.path is None:
            return self
        skipped = tuple(sorted({*self.summaries, *self.lines[list(rows)].tolist()}))
        opening = f"Skipped in {self.path.name} as a total, a mean or another summary: line"
        notes = [note for note in self.notes if not note.startswith(opening)]
        rest = self.take(np.delete(np.arange(len(self.lines)), list(rows)))
        return replace(rest, notes=(*notes, f"{opening} {listing(skipped)}."), summaries=skipped)

    def labels(self, name: str) -> Sequence[Any]:
        column = self.columns[name]
        for cell in dict.fromkeys(column):
            if cell is None or not str(cell).strip():
                problem = "the cell is empty. Fill it in, or delete the row if it is a summary."
                raise self.fault(column.index(cell), name, problem)
        return column

    def encoded(self, *names: str) -> tuple[list[Label], list[Ints]]:
        """The labels in these columns of a file, and each column as positions in that list."""
        labels, codes = encode(*(self.columns[name] for name in names))
        if "" in labels:
            for name in names:
                self.labels(name)  # This refuses the first empty cell.
        return labels, codes

    def flags(self, name: str) -> Mask:
        def read(cell: Any) -> bool:
            if (flag := _FLAGS.get(str(label(cell)).lower())) is None:
                raise ValueError("is neither true nor false. Write true or false.")
            return flag

        return self._convert(name, read, bool)

    def numbers(self, name: str) -> Floats:
        column, in_file = self.columns[name], self.path is not None
        if self.decimal_point:
            if in_file and (found := numerals.thousands(column, self._marks, name == "return")):
                raise self.fault(found[0], name, found[1])
            try:
                numbers = np.array(column, dtype=float)
                if np.isfinite(numbers).all():
                    return numbers
            except (ValueError, TypeError, OverflowError):
                pass  # Read cell by cell below, which also finds the place.
        return self._convert(
            name, lambda cell: numerals.read(cell, self.decimal_point, self._marks, in_file), float
        )

    def _convert(self, name: str, read: Callable[[Any], Any], kind: type) -> Any:
        column = self.columns[name]
        meaning = dict.fromkeys(column)
        for cell in meaning:
            try:
                meaning[cell] = read(cell)
            except ValueError as error:
                raise self.fault(column.index(cell), name, f"{quote(cell)} {error}") from None
        return np.fromiter(map(meaning.__getitem__, column), kind, len(column))

    @cached_property
    def _marks(self) -> numerals.Marks:
        return numerals.Marks([self.columns[name] for name in _NUMERIC if name in self.columns])


def read_table(
    source: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    aliases: Mapping[str, str],
    extra: Sequence[str] = (),
    key: tuple[str, ...] = (),
) -> Table:
    """The named columns, whatever the case and punctuation of their headers.

    A header that nearly spells an absent `optional` column is refused. An `extra` column is read
    under its own name if it is there, and no near miss is looked for. `aliases` leads from other
    headers, in lower case and without punctuation, to the names. `key` is where the config gave
    the path, if it did.
    """
    wanted = list(dict.fromkeys((*required, *optional, *extra)))
    # This mapping alone decides which of the file's columns plays which part.
    parts = {**aliases, **{_plain(name): name for name in wanted}}
    sheet, names = _find_header(source, csv_file.sheets(source, *key), required, parts)
    where = f"{source}, line {sheet.line}"
    for name in wanted:
        if names.count(name) > 1:
            raise InputError(f"{where}: there are two columns for {name}. Keep one.")
    named = list(zip(names, sheet.header, strict=True))
    ignored = [cell for name, cell in named if name and name not in wanted]
    absent = set(optional) - {*names, *map(aliases.get, names)}
    for cell in ignored:
        # The cutoff is how alike a misspelling must be. A column less alike gets only a note.
        if meant := get_close_matches(_plain(cell), absent, n=1, cutoff=0.75):
            raise InputError(
                f"{where}: column {quote(cell)} looks like {meant[0]}. "
                "Rename it to that, or to something else if it should be ignored."
            )
    columns, lines = _body(source, sheet, names)
    if len(lines) == 0:
        raise InputError(f"{where}: there are no rows under the header. Add some.")
    table = Table(
        {name: columns[names.index(name)] for name in wanted if name in names},
        lines,
        source,
        headers={name: cell.strip() for name, cell in named if name in wanted},
        unread=[column for column, name in zip(columns, names, strict=True) if name not in wanted],
        ignored=ignored,
        decimal_point=sheet.decimal_point,
        notes=(f"Not read in {source.name}: column {listing(ignored)}.",) if ignored else (),
    )
    if "state" not in required:
        return table
    return table.without_summaries(summary_rows(Rows(table.columns, table.unread, lines)))


def _plain(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.lower())


def _find_header(
    path: Path, sheets: Iterable[Sheet], required: Sequence[str], parts: Mapping[str, str]
) -> tuple[Sheet, list[str]]:
    """The first sheet whose header names every required column, and its columns' names."""
    line, fewest = 1, required
    for sheet in sheets:
        names = [parts.get(name, name) for name in map(_plain, sheet.header)]
        missing = [name for name in required if name not in names]
        if not missing:
            return sheet, names
        if len(missing) < len(fewest):
            line, fewest = sheet.line, missing
    raise InputError(
        f"{path}, line {line}: the header has no column {listing(fewest)}. Name the "
        f"columns {', '.join(required)}, separated by commas, semicolons or tabs."
    )


def _body(path: Path, sheet: Sheet, names: list[str]) -> tuple[list[list[str]], Ints]:
    """The columns and each row's line, without empty rows and repeats of the header."""
    header, width = sheet.header, len(sheet.header)
    columns = sheet.columns([name in _REPEATING for name in names])
    if columns and all(map(str.strip, columns[0])) and header[0] not in columns[0]:
        return columns, sheet.line + 1 + np.arange(len(columns[0]))
    cells, lines = [], []
    for line, row in sheet.rows():
        # Under a single column, "" is a missing value, and skipping it would hide that.
        if (not "".join(row).strip() and (width > 1 or row != [""])) or row == header:
            continue
        # Spreadsheets drop or add empty cells at the end of a row.
        if len(row) > width and "".join(row[width:]).strip():
            raise InputError(
                f"{path}, line {line}: the row has {len(row)} cells and the header {width}. "
                "Put quotes around a value that holds the separator, such as a decimal comma."
            )
        lines.append(line)
        cells += row if len(row) == width else (row + [""] * width)[:width]
    return [cells[index::width] for index in range(width)], np.array(lines, dtype=np.intp)
