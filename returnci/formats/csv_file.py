"""The one reader of CSV files, as spreadsheets and people save them.

The header is the first line that, split on some separator, names every required column.
"""

import csv
import io
import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any

from returnci.core.errors import InputError, listing, quote
from returnci.formats.files import read_text
from returnci.formats.numerals import Cells
from returnci.formats.summary_rows import without_summaries

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_BLOCK = 256
_LABELS = ("state", "action", "next_state", "episode")
_ALIASES = {
    "idstatefrom": "state",
    "idaction": "action",
    "idstateto": "next_state",
    "nextstate": "next_state",
    "prob": "probability",
    "done": "terminated",
}


def read_csv(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str],
    section: str | None,
    key: str = "path",
) -> Cells:
    """The named columns. `section` and `key` say where the config gave the path, if it did."""
    lines = io.StringIO(read_text(path, *((section, key) if section else ())))
    separator, header_line, header = _find_header(path, lines, required)
    names = [_name(cell) for cell in header]
    where = f"{path}, line {header_line}"
    wanted = [*required, *optional]
    ignored = [
        cell for cell, name in zip(header, names, strict=True) if name and name not in wanted
    ]
    _check_header(where, names, wanted, ignored)

    width, body = len(header), lines.tell()
    columns = _regular_columns(_reader(lines, separator), header)
    line_of: Sequence[int]
    if columns is None:
        lines.seek(body)
        cells, line_of = _cells(path, _reader(lines, separator), header, header_line)
        columns = [cells[index::width] for index in range(width)]
    else:
        line_of = range(header_line + 1, header_line + 1 + len(columns[0]))
    if not line_of:
        raise InputError(f"{where}: there are no rows under the header. Add some.")

    def fault(row: int, column: str | None, problem: str) -> InputError:
        if column is not None:
            return InputError(f"{path}, line {line_of[row]}, column {column}: {problem}")
        unread = f" (Not read: column {listing(ignored)}.)" if ignored else ""
        return InputError(f"{path}, line {line_of[row]}: {problem}{unread}")

    table = Cells(
        {name: columns[names.index(name)] for name in wanted if name in names},
        fault,
        decimal_point=separator == ",",
        notes=(f"Not read in {path.name}: column {listing(ignored)}.",) if ignored else (),
        file=path.name,
        lines=line_of,
        unread=[column for column, name in zip(columns, names, strict=True) if name not in wanted],
    )
    return without_summaries(table) if "state" in required else table


def _reader(lines: io.StringIO, separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _regular_columns(reader: Any, header: list[str]) -> list[list[str]] | None:
    """All the columns, without a look at each row; None unless every line is one full row."""
    columns: list[list[str]] = [[] for _ in header]
    # Labels repeat. Keeping one copy of each spares memory, and every later pass over them.
    repeats = [_name(cell) in _LABELS for cell in header]
    known: dict[str, str] = {}
    try:
        while rows := list(islice(reader, _BLOCK)):
            if set(map(len, rows)) != {len(header)} or header in rows:
                return None
            for column, shared, cells in zip(
                columns, repeats, zip(*rows, strict=True), strict=True
            ):
                column += map(known.setdefault, cells, cells) if shared else cells
    except csv.Error:
        return None
    filled = all(map(str.strip, columns[0]))
    return columns if filled and reader.line_num == len(columns[0]) else None


def _cells(
    path: Path, reader: Any, header: list[str], header_line: int
) -> tuple[list[str], list[int]]:
    """The cells, and the line on which each row begins."""
    cells: list[str] = []
    line_of, read, width = [], header_line, len(header)
    try:
        for row in reader:
            line, read = read + 1, header_line + reader.line_num
            # Under a single column, "" is a missing value, and skipping it would hide that.
            if (not "".join(row).strip() and (width > 1 or row != [""])) or row == header:
                continue
            line_of.append(line)
            cells += row if len(row) == width else _fitted(row, width, f"{path}, line {line}")
    except csv.Error as error:
        raise InputError(f"{path}, line {read + 1}: {error}. Check the quotation marks.") from None
    return cells, line_of


def _name(cell: str) -> str:
    name = re.sub(r"[\W_]+", "", cell.lower())
    return _ALIASES.get(name, name)


def _find_header(
    path: Path, lines: io.StringIO, required: Sequence[str]
) -> tuple[str, int, list[str]]:
    nearest: tuple[int, Collection[str]] = (1, required)
    for number, line in enumerate(islice(lines, _TITLE_LINES), start=1):
        for separator in _SEPARATORS:
            reader = csv.reader(
                [line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True
            )
            header = next(reader, [])
            names = set(map(_name, header))
            missing = [name for name in required if name not in names]
            if not missing:
                return separator, number, header
            if len(missing) < len(nearest[1]):
                nearest = (number, missing)
    raise InputError(
        f"{path}, line {nearest[0]}: the header has no column {listing(nearest[1])}. Name the "
        f"columns {', '.join(required)}, separated by commas, semicolons or tabs."
    )


def _check_header(where: str, names: list[str], wanted: list[str], ignored: list[str]) -> None:
    for name in wanted:
        if names.count(name) > 1:
            raise InputError(f"{where}: there are two columns for {name}. Keep one.")
    absent = [name for name in wanted if name not in names]
    for cell in ignored:
        if meant := get_close_matches(_name(cell), absent, n=1, cutoff=0.75):
            raise InputError(
                f"{where}: column {quote(cell)} looks like {meant[0]}. "
                "Rename it to that, or to something else if it should be ignored."
            )


def _fitted(row: list[str], width: int, where: str) -> list[str]:
    """Spreadsheets drop or add empty cells at the end of a row."""
    if "".join(row[width:]).strip():
        raise InputError(
            f"{where}: the row has {len(row)} cells and the header {width}. "
            "Put quotes around a value that holds the separator, such as a decimal comma."
        )
    return (row + [""] * width)[:width]
