"""Columns of cells as a person typed them, read as labels, numbers or flags."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from returnci.errors import InputError, quote
from returnci.mdp.labels import label
from returnci.mdp.segments import Floats, Mask
from returnci.settings import to_float

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", ""), False),
}
_NUMERIC = ("probability", "reward", "return", "value")
# Such a number may be a decimal, or a thousand times as much.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# Thousands set apart by one mark, then perhaps decimals after another.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\s])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")


def _signed(cell: Any) -> str:
    """The text of a number, with a plain minus for a typeset one or an accountant's brackets."""
    text = str(cell).strip().replace("\N{MINUS SIGN}", "-")
    return f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text


def _ungrouped(text: str) -> str:
    grouped = _GROUPED.fullmatch(text)
    return text.replace(grouped[1], "") if grouped and not _AMBIGUOUS.fullmatch(text) else text


@dataclass(frozen=True, eq=False)
class Cells:
    """`fault(row, column, problem)` makes the error that names the place of a cell or a row."""

    columns: Mapping[str, Sequence[Any]]
    fault: Callable[[int, str | None, str], InputError]
    # False where the separator leaves open whether the decimal mark is a point or a comma.
    decimal_point: bool = True
    notes: tuple[str, ...] = ()

    def labels(self, name: str) -> Sequence[Any]:
        column = self.columns[name]
        for cell in dict.fromkeys(column):
            if cell is None or not str(cell).strip():
                raise self.fault(column.index(cell), name, "the cell is empty. Fill it in.")
        return column

    def flags(self, name: str) -> Mask:
        def read(cell: Any) -> bool:
            if (flag := _FLAGS.get(str(label(cell)).lower())) is None:
                raise ValueError("is neither true nor false. Write true or false.")
            return flag

        return np.array(self._convert(name, read), dtype=bool)

    def numbers(self, name: str) -> Floats:
        if self.decimal_point:
            try:
                numbers = np.array(self.columns[name], dtype=float)
                if np.isfinite(numbers).all():
                    return numbers
            except (ValueError, TypeError, OverflowError):
                pass  # Read cell by cell below, which also finds the place.
        return np.array(self._convert(name, self._number), dtype=float)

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
                raise ValueError(
                    f"could be a decimal or a thousand times as much. Write {text}0 or "
                    f"{text.replace(mark, '')}."
                )
        number = to_float(_ungrouped(text.removesuffix("%")).replace(",", "."))
        if not math.isfinite(number):
            raise ValueError("is not a finite number. Write one such as 0.25, 1/4 or 2.5e-1.")
        return number / 100 if text.endswith("%") else number
