"""Columns of cells as a person typed them, read as labels, numbers or flags."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from returnci.core.errors import InputError, listing, quote
from returnci.core.settings import to_float
from returnci.formats.summary_signs import Naming, naming
from returnci.model.labels import label
from returnci.numerics.segments import Floats, Mask

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", ""), False),
}
_NUMERIC = ("probability", "reward", "return", "value", "weight")
# Such a number may be a decimal, or a thousand times as much.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# Thousands set apart by one mark, then perhaps decimals after another.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\s])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_DECIMAL = re.compile(r"[-+]?(0\.\d+|\d+\.(\d{1,2}|\d{4,}))")
_BELOW_1000 = re.compile(r"[-+]?\d{1,3}")
_MILLIONS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3}){2,}")


def _signed(cell: Any) -> str:
    """The text of a number, with a plain minus for a typeset one or an accountant's brackets."""
    text = str(cell).strip().replace("\N{MINUS SIGN}", "-")
    return f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text


def _ungrouped(text: str) -> str:
    grouped = _GROUPED.fullmatch(text)
    return text.replace(grouped[1], "") if grouped and not _AMBIGUOUS.fullmatch(text) else text


def _either(text: str) -> str:
    plain = text.replace(text[-4], "")
    return f"could be a decimal or a thousand times as much. Write {text}0 or {plain}."


def _looks_grouped(texts: set[str], dotted: set[str], sample: bool) -> bool:
    """Whether a column is written as whole numbers with a point after the thousands would be.

    A program that writes decimals gives all of them three places, or drops the trailing zeros.
    """
    whole = texts - dotted
    if any(map(_MILLIONS.fullmatch, whole)):
        return True
    if not whole or not all(map(_BELOW_1000.fullmatch, whole)):
        return False
    if any(text.endswith("0") for text in dotted):
        return True
    # A sample in the hundreds and the ones, with nothing between, more likely straddles 1,000.
    hundreds = min(abs(int(text)) for text in whole) >= 100
    return sample and hundreds and len(dotted) >= 10 and all(abs(float(t)) < 10 for t in dotted)


@dataclass(frozen=True, eq=False)
class Cells:
    """`fault(row, column, problem)` makes the error that names the place of a cell or a row."""

    columns: Mapping[str, Sequence[Any]]
    fault: Callable[[int, str | None, str], InputError]
    # False where the separator leaves open whether the decimal mark is a point or a comma.
    decimal_point: bool = True
    notes: tuple[str, ...] = ()
    # Only for a file: its name, each row's line, the other columns, and the lines skipped.
    file: str = ""
    lines: Sequence[int] = ()
    unread: Sequence[Sequence[str]] = ()
    summaries: tuple[int, ...] = ()

    def without_summaries(self, rows: Collection[int]) -> "Cells":
        if not rows:
            return self
        keep = np.ones(len(self.lines), dtype=bool)
        keep[list(rows)] = False
        kept, mask = np.flatnonzero(keep), keep.tolist()
        skipped = tuple(sorted({*self.summaries, *(self.lines[row] for row in rows)}))
        opening = f"Skipped in {self.file} as a total, a mean or another summary: line"
        notes = [note for note in self.notes if not note.startswith(opening)]
        return replace(
            self,
            columns={name: list(compress(cells, mask)) for name, cells in self.columns.items()},
            fault=lambda row, column, problem: self.fault(int(kept[row]), column, problem),
            notes=(*notes, f"{opening} {listing(skipped)}."),
            lines=list(compress(self.lines, mask)),
            unread=[list(compress(cells, mask)) for cells in self.unread],
            summaries=skipped,
        )

    def labels(self, name: str) -> Sequence[Any]:
        column = self.columns[name]
        for cell in dict.fromkeys(column):
            if cell is None or not str(cell).strip():
                problem = "the cell is empty. Fill it in, or delete the row if it is a summary."
                raise self.fault(column.index(cell), name, problem)
        return column

    def flags(self, name: str) -> Mask:
        def read(cell: Any) -> bool:
            if (flag := _FLAGS.get(str(label(cell)).lower())) is None:
                raise ValueError("is neither true nor false. Write true or false.")
            return flag

        return np.array(self._convert(name, read), dtype=bool)

    def numbers(self, name: str) -> Floats:
        if self.decimal_point:
            if self.file:
                self._check_points(name)
            try:
                numbers = np.array(self.columns[name], dtype=float)
                if np.isfinite(numbers).all():
                    return numbers
            except (ValueError, TypeError, OverflowError):
                pass  # Read cell by cell below, which also finds the place.
        return np.array(self._convert(name, self._number), dtype=float)

    def _check_points(self, name: str) -> None:
        """Refuse a column in which a point may mark the thousands."""
        column = self.columns[name]
        # These two exits only save time.
        if any(map(_DECIMAL.fullmatch, column[:100])) or "." not in "".join(column):
            return
        texts = set(map(_signed, set(column)))
        dotted = {text for text in texts if _AMBIGUOUS.fullmatch(text) and "." in text}
        if not dotted or "." in self._decimal_marks:
            return
        if "," in self._decimal_marks or _looks_grouped(texts, dotted, name == "return"):
            row = next(row for row, cell in enumerate(column) if _signed(cell) in dotted)
            problem = (
                f"{quote(column[row])} {_either(_signed(column[row]))} The other numbers suggest "
                "a thousands mark: save them without one, or all with the same decimal places."
            )
            raise self.fault(row, name, problem)

    def _convert(self, name: str, read: Callable[[Any], Any]) -> list[Any]:
        column = self.columns[name]
        meaning = dict.fromkeys(column)
        for cell in meaning:
            try:
                meaning[cell] = read(cell)
            except ValueError as error:
                raise self.fault(column.index(cell), name, f"{quote(cell)} {error}") from None
        return list(map(meaning.__getitem__, column))

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that some number in the file shows to be decimal."""
        cells = map(_signed, {cell for name in _NUMERIC for cell in self.columns.get(name, ())})
        evidence = "".join(_ungrouped(cell) for cell in cells if not _AMBIGUOUS.fullmatch(cell))
        return {mark for mark in ".," if mark in evidence}

    def _number(self, cell: Any) -> float:
        text = _signed(cell)
        if _AMBIGUOUS.fullmatch(text):
            mark = text[-4]
            if not (self.decimal_point and mark == ".") and self._decimal_marks != {mark}:
                raise ValueError(_either(text))
        number = to_float(_ungrouped(text.removesuffix("%")).replace(",", "."))
        if not math.isfinite(number):
            if self.file and naming(text) is Naming.CLEAR:
                raise ValueError("names a summary. Delete it, and the figure that goes with it.")
            raise ValueError("is not a finite number. Write one such as 0.25, 1/4 or 2.5e-1.")
        return number / 100 if text.endswith("%") else number
