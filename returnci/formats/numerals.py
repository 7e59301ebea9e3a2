"""Numbers as people type them: with either decimal mark, thousands marks, percent or currency."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from returnci.core.errors import EntryError, quote
from returnci.formats.asides import CURRENCIES, Naming, naming, roughly
from returnci.formats.source import Cells
from returnci.model.expressions import NAME, Valuation
from returnci.numerics.segments import Floats

# Such a number may be a decimal, or a thousand times as much.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# Thousands set apart by one mark, then perhaps decimals after another.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\s])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_DECIMAL = re.compile(r"[-+]?(0\.\d+|\d+\.(\d{1,2}|\d{4,}))")
_BELOW_1000 = re.compile(r"[-+]?\d{1,3}")
_MILLIONS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3}){2,}")
_CURRENCY = re.compile(
    rf"(?i)(?:us|r|a|c|ca|au|nz|hk)?\$|[£¥\u20a0-\u20bf]|(?<![a-z])(?:{'|'.join(CURRENCIES)})\b"
)
_PLAIN = re.compile(r"[-+]?[0-9.,]*")
# Typeset signs, and the full-width forms of East Asian keyboards.
_TYPESET = {ord("\N{MINUS SIGN}"): "-", ord("\N{RIGHT SINGLE QUOTATION MARK}"): "'"}
_TYPESET |= {ord(plain) + 0xFEE0: plain for plain in "0123456789+-.,%()/"}
# Arithmetic that more likely is a date, a margin of error or an accountant's negative number.
_NO_SUM = re.compile(r"\d{1,4}([-/])\d\d?(\1\d{1,4})?|\d+/\d+/\d+|.*\+/?-.*|\([^-+*^()]*\)")
_END = r"([-+]?[\d.]+(?:[eE][-+]?\d+|/\d+)?)%?"
_SPAN = re.compile(rf"\(?{_END}\s*-\s*{_END}\)?")
_OPERATION = re.compile(r"^=|[*^]|\w\(|[\d.)%]\s*[-+/]\s*[\d.(]")
_NO_VALUE = re.compile(r"(?i)[-+]?(n/?a|nan|inf|infinity)|#.*")
NEEDS_NAMES = " An expression needs its names under `parameters`."


def is_formula(cell: Any, valuation: Valuation | None) -> bool:
    """Whether a cell is meant as an expression. If not, it is a number or a mistake in one."""
    if valuation is None or not isinstance(cell, str) or _PLAIN.fullmatch(cell):
        return False
    if valuation.mentioned(cell):
        return True
    text = cell.strip()
    if math.isfinite(roughly(_ungrouped(signed(text).removesuffix("%")))) or resembles_data(text):
        return False
    meant = _OPERATION.search(text) or (valuation.named and NAME.search(text))
    return bool(meant) and not _NO_VALUE.fullmatch(text)


def resembles_data(text: str) -> bool:
    """Whether text such as 2024-01-05 or 10 - 20 would be misread as arithmetic."""
    text = text.translate(_TYPESET)
    if (span := _SPAN.fullmatch(text)) and roughly(span[1]) < roughly(span[2]):
        return True
    return bool(_NO_SUM.fullmatch(text)) and not NAME.search(text)


def signed(cell: Any) -> str:
    """The text of a number, with no currency, and a plain minus for a typeset one or brackets."""
    text = str(cell).strip()
    if _PLAIN.fullmatch(text):
        return text
    text = text.translate(_TYPESET)
    sign = _CURRENCY.search(text)
    if sign and not (
        re.search(r"\d", text[: sign.start()]) and re.search(r"\d", text[sign.end() :])
    ):
        text = (text[: sign.start()].rstrip() + text[sign.end() :].lstrip()).strip()
        if text == "-":  # The accounting format shows 0 so.
            return "0"
    if text.endswith("-") and text[0].isdigit():  # Accounting programs write the sign last.
        return f"-{text[:-1]}"
    return f"-{text[1:-1].strip()}" if text.startswith("(") and text.endswith(")") else text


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
    # These sizes decide between refusing such a sample and reading its points as decimal.
    hundreds = min(abs(int(text)) for text in whole) >= 100
    return sample and hundreds and len(dotted) >= 10 and all(abs(float(t)) < 10 for t in dotted)


@dataclass(frozen=True, eq=False)
class Numerals:
    """How one table writes numbers. Its errors are those of an entry."""

    columns: Sequence[Sequence[Any]]  # the cells of its columns of numbers
    decimal_point: bool  # False where its separator leaves the decimal mark open
    valuation: Valuation | None = None

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that its numbers show."""
        distinct = set().union(*self.columns)
        cells = (signed(cell) for cell in distinct if not is_formula(cell, self.valuation))
        evidence = "".join(_ungrouped(cell) for cell in cells if not _AMBIGUOUS.fullmatch(cell))
        return {mark for mark in ".," if mark in evidence}

    def check_thousands(self, cells: Cells, sample: bool) -> None:
        """Refuse a column in which a point may mark the thousands."""
        column = cells.written
        if any(map(_DECIMAL.fullmatch, column[:100])) or "." not in "".join(column):
            return  # This only saves time.
        texts = set(map(signed, set(column)))
        dotted = {text for text in texts if _AMBIGUOUS.fullmatch(text) and "." in text}
        if not dotted or "." in self._marks:
            return
        if "," in self._marks or _looks_grouped(texts, dotted, sample):
            cell = next(cell for cell in column if signed(cell) in dotted)
            EntryError.check(
                cells.equal(cell),
                f"{quote(cell)} {_either(signed(cell))} The other numbers suggest a thousands "
                "mark: save them without one, or all with the same decimal places.",
            )

    def read(self, cells: Cells) -> Floats:
        if self.decimal_point and cells.floats is not None:  # Most files need no more than this.
            return cells.floats[cells.codes]
        currencies: list[str] = []
        return cells.converted(lambda cell: self._number(str(cell), currencies), float)

    def _number(self, cell: str, currencies: list[str]) -> float:
        text, sign = signed(cell), None if _PLAIN.fullmatch(cell) else _CURRENCY.search(cell)
        if sign:
            currencies.append(sign[0])
            if sign[0].lower() != currencies[0].lower():
                raise ValueError(f"follows amounts in {currencies[0]}. Use one currency.")
        # Money seldom has three decimals, so there only the other numbers can tell.
        if _AMBIGUOUS.fullmatch(text) and (sign or "," in text or not self.decimal_point):
            if len(self._marks) != 1:
                raise ValueError(_either(text))
            text = text if text[-4] in self._marks else text.replace(text[-4], "")
        number = roughly(_ungrouped(text.removesuffix("%")))
        if not math.isfinite(number):
            if naming(text) is Naming.CLEAR:
                raise ValueError("names a summary. Delete it, and the figure that goes with it.")
            also = NEEDS_NAMES if self.valuation and NAME.search(text) else ""
            raise ValueError(
                f"is not a finite number. Write one such as 0.25, 1/4 or 2.5e-1.{also}"
            )
        return number / 100 if text.endswith("%") else number
