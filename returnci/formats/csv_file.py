"""Columns of cells from CSV text, as spreadsheets and people save it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from returnci.core import progress
from returnci.core.errors import InputError
from returnci.formats.asides import is_comment
from returnci.formats.cells import Cells, Gathering
from returnci.formats.source import TITLE_LINES, Sheet, Source
from returnci.numerics.segments import Ints

# The characters that are split at a time. Only speed rests on it.
_BLOCK = 65_536
# The most characters and lines in a header. A larger one is not found, so the file is refused.
_HEADER_SIZE, _HEADER_LINES = 1_000_000, 100
_DECIMAL_COMMA = re.compile(r"[^\w,]*\d[\d.'\s]*,\d+([eE][-+]?\d+)?[^\d,.]*")


@contextmanager
def _long_cells() -> Iterator[None]:
    """The module's limit on a cell is shared by the whole program, so it is put back."""
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _reader(lines: Iterable[str], separator: str, strict: bool = True) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


class _Lines(Iterator[str]):
    """The lines of a text from the character `at`, which then tells how far they were read."""

    def __init__(self, text: str, at: int) -> None:
        self.text, self.at = text, at

    def __next__(self) -> str:
        start = self.at
        if start >= len(self.text):
            raise StopIteration
        self.at = self.text.find("\n", start) + 1 or len(self.text)
        return self.text[start : self.at]


@dataclass(frozen=True, eq=False)
class _Body:
    """The text under a header, which begins at the character `start` and the line `line`."""

    source: Source
    text: str
    start: int
    line: int
    separator: str
    width: int

    def read(self) -> tuple[list[Cells], Ints]:
        text, start, line = self.text, self.start, self.line
        columns = [Gathering() for _ in range(self.width)]
        lines = bytearray()
        title = f"Reading {self.source.name}"
        with _long_cells(), progress.task(title, len(text) - start) as advance:
            while start < len(text):
                end = text.find("\n", start + _BLOCK) + 1 or len(text)
                numbers: Any
                if (block := self._split(text[start:end].removesuffix("\n"))) is not None:
                    numbers = np.arange(line, line + len(block[0]))
                else:
                    block, numbers, end = self._by_row(start, end, line)
                for column, cells in zip(columns, block, strict=True):
                    column.add(cells)
                lines += np.array(numbers, dtype=np.int32).tobytes()
                advance(end - start)
                start, line = end, line + text.count("\n", start, end)
        found = [column.cells() for column in columns]
        if self.width == 1:
            self._refuse_numbered(found[0])
        return found, np.frombuffer(lines, np.int32)

    def _split(self, block: str) -> Sequence[Sequence[str]] | None:
        """The columns, without a look at each row; None unless every line is one full row."""
        width, lines, mark = self.width, block.count("\n") + 1, self.separator
        if width == 1 and not all(map(str.strip, block.split("\n"))):
            return None
        if '"' in block or " " in block:
            try:
                rows = list(_reader(block.split("\n"), mark))
            except csv.Error:
                return None
            whole = len(rows) == lines and set(map(len, rows)) == {width}
            return list(zip(*rows, strict=True)) if whole else None
        # The end of each line becomes a cell of its own, whose place shows the row's width.
        cells = f"{block}{mark}\n".replace("\n", f"{mark}\n{mark}", lines - 1).split(mark)
        if cells[width :: width + 1] != ["\n"] * lines:
            return None
        return [cells[index :: width + 1] for index in range(width)]

    def _by_row(self, start: int, end: int, first: int) -> tuple[list[list[str]], list[int], int]:
        """The columns and lines of the rows that begin before `end`, and where they end."""
        lines = _Lines(self.text, start)
        reader, cells, numbers = _reader(lines, self.separator), list[str](), []
        while lines.at < end:
            line, begin = first + reader.line_num, lines.at
            try:
                row = next(reader)
            except csv.Error as error:
                problem = f"{error}. Check the quotation marks."
                raise InputError(f"{self.source}, line {line}: {problem}") from None
            # Under a single column, "" is a missing value, and skipping it would hide that.
            if "".join(row).strip() or (row == [""] and '"' in self.text[begin : lines.at]):
                cells += row if len(row) == self.width else self._fitted(row, line)
                numbers.append(line)
        return [cells[index :: self.width] for index in range(self.width)], numbers, lines.at

    def _fitted(self, row: list[str], line: int) -> list[str]:
        """Spreadsheets drop or add empty cells at the end of a row."""
        empty = [""] * self.width
        if not "".join(row[self.width :]).strip():
            return (row + empty)[: self.width]
        whole = self.separator.join(row)
        if is_comment(row[0]) and (self.width == 1 or " " in row[0]):
            return [whole, *empty[1:]]
        if self.width == 1 and _DECIMAL_COMMA.fullmatch(whole):
            return [whole]
        raise InputError(
            f"{self.source}, line {line}: the row has {len(row)} cells and the header "
            f"{self.width}. Put quotes around a value that holds the separator, such as a decimal "
            "comma."
        )

    def _refuse_numbered(self, column: Cells) -> None:
        """`1,95` above `2,102` is more likely two numbered rows than two decimals."""
        parts = [cell.partition(",") for cell in column[:TITLE_LINES]]
        before = [int(whole) for whole, comma, _ in parts if comma and whole.isdecimal()]
        counts = len(before) == len(parts) > 1 and (np.diff(before) == 1).all()
        if counts and before[0] <= 1 and not self.text.startswith('"', self.start):
            raise InputError(
                f"{self.source}, line {self.line}: the row has 2 cells and the header 1. Name "
                "both columns or, if these are decimal commas, put quotes around each number."
            )


def sheets(source: Source, text: str, notes: tuple[str, ...]) -> Iterator[Sheet]:
    """The ways to read the text: each of its first lines as the header, with each separator."""
    start = 0
    for number in range(1, TITLE_LINES + 1):
        top = text[start : start + _HEADER_SIZE]
        for separator in ",;\t|":
            lines = _Lines(top, 0)
            reader = _reader(islice(lines, _HEADER_LINES), separator, strict=False)
            with _long_cells():
                header: list[str] = next(reader, [])
            under = start + lines.at, number + reader.line_num
            body = _Body(source, text, *under, separator, len(header))
            yield Sheet(header, number, body.read, separator, notes)
        if not (start := text.find("\n", start) + 1):
            return
