"""Rows of cells from a CSV file, as spreadsheets and people save them."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from returnci.core.errors import InputError
from returnci.formats.files import read_text

# The lines in which the header may stand. A file with a longer title is refused, not misread.
_TITLE_LINES = 50
# The characters that are split at a time. Only speed rests on it.
_BLOCK = 32_768


@dataclass(frozen=True)
class Sheet:
    """A row that may be the header, and the cells under it, which are read only on demand."""

    header: list[str]
    line: int
    path: Path
    text: str
    start: int
    separator: str

    @property
    def decimal_point(self) -> bool:
        return self.separator == ","

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row under the header, after the line on which it begins."""
        reader, line = self._reader(io.StringIO(self.text[self.start :])), self.line + 1
        try:
            for row in reader:
                yield line, row
                line = self.line + reader.line_num + 1
        except csv.Error as error:
            problem = f"{error}. Check the quotation marks."
            raise InputError(f"{self.path}, line {line}: {problem}") from None

    def columns(self, repeats: Sequence[bool]) -> list[list[str]] | None:
        """All the columns, without a look at each row; None unless every line is one full row.

        A column that `repeats` keeps one copy of each cell, which spares memory and later passes.
        """
        columns: list[list[str]] = [[] for _ in self.header]
        known: dict[str, str] = {}
        start = self.start
        while start < len(self.text):
            end = self.text.find("\n", start + _BLOCK) + 1 or len(self.text)
            if (block := self._split(self.text[start:end].removesuffix("\n"))) is None:
                return None
            for column, shared, cells in zip(columns, repeats, block, strict=True):
                column += map(known.setdefault, cells, cells) if shared else cells
            start = end
        return columns

    def _split(self, block: str) -> list[list[str]] | None:
        width, lines, mark = len(self.header), block.count("\n") + 1, self.separator
        if '"' in block or " " in block or len(block) > csv.field_size_limit():
            try:
                rows = list(self._reader(block.split("\n")))
            except csv.Error:
                return None
            if len(rows) != lines or set(map(len, rows)) != {width}:
                return None
            cells = list(chain.from_iterable(rows))
            return [cells[index::width] for index in range(width)]
        # The end of each line becomes a cell of its own, whose place shows the row's width.
        cells = f"{block}{mark}\n".replace("\n", f"{mark}\n{mark}", lines - 1).split(mark)
        if cells[width :: width + 1] != ["\n"] * lines:
            return None
        return [cells[index :: width + 1] for index in range(width)]

    def _reader(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)


def sheets(path: Path, *key: str) -> Iterator[Sheet]:
    """The ways to read the file: each of its first lines as the header, with each separator."""
    text, start = read_text(path, *key), 0
    for number in range(1, _TITLE_LINES + 1):
        end = text.find("\n", start) + 1 or len(text)
        line, start = text[start:end][: csv.field_size_limit()], end
        for separator in ",;\t|":
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            yield Sheet(header, number, path, text, start, separator)
