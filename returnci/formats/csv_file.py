"""Columns of cells from CSV text, as spreadsheets and people save it."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np

from returnci.core import progress
from returnci.core.errors import InputError, quote
from returnci.formats.asides import is_comment
from returnci.formats.source import TITLE_LINES, Cells, Gathering, Sheet, Source
from returnci.numerics.segments import Ints

_BLOCK = 65_536  # The characters that are split at a time. Only speed rests on it.
_DECIMAL_COMMA = re.compile(r"[^\w,]*\d[\d.'\s]*,\d+([eE][-+]?\d+)?[^\d,.]*")
_THOUSANDS = re.compile(r"[^\w,]*[1-9]\d{0,2},\d{3}(\.\d+)?[^\w,]*")
_ANY_COMMA = re.compile(r"[^\w,]*\d+,\d+(\.\d+)?[^\w,]*")
_QUOTE_IT = "Put quotes around a value that holds the separator, such as 1,843.5 or 0,5."


def sheets(source: Source, data: bytes, encoding: str, notes: tuple[str, ...]) -> Iterator[Sheet]:
    """The ways to read the text: each of its first lines as the header, with each separator."""
    top = list(islice(io.TextIOWrapper(io.BytesIO(data), encoding), 2 * TITLE_LINES)) or [""]
    for at, line in enumerate(top[:TITLE_LINES]):
        for separator in ",;\t|":
            with _reader(top[at:], separator, strict=False) as reader:
                header = next(reader)
            above = at + reader.line_num
            if line.startswith('"') and _has_row_names(header, top[above:], separator):
                header = ["", *header]
            body = _Body(source, data, encoding, above, separator, header)
            yield Sheet(header, at + 1, body.read, separator, notes)


@contextmanager
def _reader(lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[Any]:
    """The module's limit on a cell is shared by the whole program, so it is put back."""
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    finally:
        csv.field_size_limit(before)


def _has_row_names(header: list[str], lines: list[str], separator: str) -> bool:
    """R's write.table gives each row a name, in quotes, and the header no cell for it."""
    lines = list(filter(str.strip, lines))
    if not all(line.startswith('"') for line in lines):
        return False
    with _reader(lines, separator, strict=False) as reader:
        rows = list(reader)
    names = {row[0] for row in rows if len(row) == len(header) + 1 and row[-1]}
    # Among several columns, other text might be a first value, and the extra cell half a number.
    proven = len(header) == 1 or all(name.isdecimal() or name in header for name in names)
    return proven and len(names) == len(rows) > 0


@dataclass(frozen=True, eq=False)
class _Body:
    """The text after the first `above` lines, which end with the header."""

    source: Source
    data: bytes
    encoding: str
    above: int
    separator: str
    header: list[str]
    # The lines that have more cells than the header, though only empty ones.
    long: list[int] = field(default_factory=list)

    def read(self, used: Collection[int]) -> tuple[list[Cells], Ints]:
        text, line = io.TextIOWrapper(io.BytesIO(self.data), self.encoding), self.above + 1
        for _ in range(self.above):
            text.readline()
        gathered, numbers = [Gathering() for _ in self.header], bytearray()
        with progress.task(f"Reading {self.source.name}", len(self.data)) as advance:
            while block := text.read(_BLOCK) + text.readline():
                cells, lines, line = self._split(block, line) or self._parsed(block, text, line)
                for at, column in enumerate(gathered):
                    column.add(cells[at :: len(gathered) + 1])
                numbers += np.array(lines, dtype=np.int32).tobytes()
                advance(len(block))
        columns, lines = [column.cells() for column in gathered], np.frombuffer(numbers, np.int32)
        if len(columns) > 1 and self.separator == ",":
            self._refuse_split_numbers(columns, lines, used)
        return columns, lines

    def _fault(self, line: int, problem: str, remedy: str = _QUOTE_IT) -> InputError:
        return InputError(f"{self.source}, line {line}: {problem}. {remedy}")

    def _split(self, block: str, first: int) -> tuple[list[str], Any, int] | None:
        """As `_parsed` and twice as fast, if every line is one full row, unquoted and unpadded."""
        mark, width = self.separator, len(self.header)
        count, marked = block.count("\n"), mark + block.replace("\n", f"{mark}\n{mark}")
        padded = " " in block and f"{mark} " in marked  # The first test only saves time.
        if '"' in block or padded or not block.endswith("\n"):
            return None
        cells = marked[1:-1].split(mark)
        if cells[width :: width + 1] != ["\n"] * count:
            return None
        if width == 1 and not all(map(str.strip, cells[::2])):
            return None
        return cells, np.arange(first, first + count), first + count

    def _parsed(self, block: str, rest: Iterable[str], first: int) -> tuple[list[str], Any, int]:
        """The cells, with a line end after each row's; the rows' lines; and the next line.

        The last row may go on in `rest`.
        """
        raw, cells, lines = io.StringIO(block).readlines(), list[str](), list[int]()
        width = len(self.header)
        with _reader(chain(raw, rest), self.separator) as reader:
            while (at := reader.line_num) < len(raw):
                try:
                    row = next(reader)
                except csv.Error as error:
                    if not raw[at].startswith("#{"):  # A comment in JSON has quotes of its own.
                        problem = str(error), "Check the quotation marks."
                        raise self._fault(first + at, *problem) from None
                    row = [raw[at]]
                # Under a single column, "" is a missing value, and skipping it would hide that.
                if any(map(str.strip, row)) or (row == [""] and '"' in raw[at]):
                    cells += row if len(row) == width else self._fitted(row, first + at, raw[at])
                    cells.append("\n")
                    lines.append(first + at)
        if width == 1 and first == self.above + 1 and _is_numbered(raw[:TITLE_LINES]):
            remedy = "Name both columns or, if these are decimal commas, put quotes around each."
            raise self._fault(first, "the row has 2 cells and the header 1", remedy)
        return cells, lines, first + reader.line_num

    def _fitted(self, row: list[str], line: int, raw: str) -> list[str]:
        """Spreadsheets drop or add empty cells at the end of a row."""
        width, whole = len(self.header), self.separator.join(row)
        if not "".join(row[width:]).strip():
            if len(row) > width:
                self.long.append(line)
            return (row + [""] * width)[:width]
        comment = is_comment(row[0]) and (width == 1 or " " in row[0])
        if comment or (width == 1 and raw[0] != '"' and _DECIMAL_COMMA.fullmatch(whole)):
            return [whole] + [""] * (width - 1)
        raise self._fault(line, f"the row has {len(row)} cells and the header {width}")

    def _refuse_split_numbers(
        self, columns: list[Cells], lines: Ints, used: Collection[int]
    ) -> None:
        """A comma in a number pushes a row's last value into a column that nobody reads.

        The sign is that the row is too long, or that the value stands under no name.
        """
        for at, (left, right) in enumerate(pairwise(columns)):
            if at in used and not self.header[at + 1].strip():
                for row in np.flatnonzero(~right.blank).tolist():
                    if _THOUSANDS.fullmatch(f"{left[row]},{right[row]}"):
                        raise self._fault(lines[row], f"{quote(right[row])} stands under no name")
        # If every row is too long, as some programs write them, only the commas can be a sign.
        every = len(self.long) == len(lines)
        split = _THOUSANDS if every else _ANY_COMMA

        def pushed(row: int) -> bool:
            cells = [column[row].strip() for column in columns]
            last = max((at for at, cell in enumerate(cells) if cell), default=0)
            return last not in used and any(map(split.fullmatch, map(",".join, pairwise(cells))))

        rows = np.searchsorted(lines, self.long).tolist()
        if rows and (all if every else any)(map(pushed, rows)):
            line = lines[next(filter(pushed, rows))]
            raise self._fault(line, "the row has more cells than the header")


def _is_numbered(lines: Sequence[str]) -> bool:
    """`1,95` above `2,102` is more likely two numbered rows than two decimals."""
    found = [re.match(r"\s*(\d+),\s*[^\s,]", line) for line in lines if line.strip()]
    before = [int(each[1]) for each in found if each]
    return len(before) == len(found) > 1 and before[0] <= 1 and set(np.diff(before)) == {1}
