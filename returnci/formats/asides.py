"""Rows that are no data: empty ones, repeats of the header, units and comments.

A row is skipped only if it could not be read as data, and is evidently not a slip in the data.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from returnci.formats.cells import Cells
from returnci.numerics.segments import Mask

CURRENCIES = (
    *("usd", "eur", "gbp", "chf", "jpy", "cny", "cad", "aud", "nzd", "inr", "sek", "nok", "dkk"),
    *("pln", "czk", "huf", "brl", "mxn", "zar", "krw", "sgd", "hkd", "kr", "zł", "kč"),
)
_UNITS = frozenset(
    (
        *CURRENCIES,
        *("euro", "euros", "dollar", "dollars", "pounds", "cents", "qaly", "qalys", "percent"),
        *("unit", "units", "points", "pts", "utils", "number", "numeric", "float", "text"),
        *("s", "ms", "sec", "seconds", "minutes", "h", "hours", "days", "weeks", "months", "years"),
        *("kg", "g", "m", "km", "mm", "kwh", "mwh", "k", "thousands", "millions", "keur", "kusd"),
        *("in", "per", "step", "run", "year", "cycle"),
    )
)
_MISSING = re.compile(r"(?i)\W*(n/?a|nan|inf|null|none|missing|error|failed|tbd|\?)\W*")
# A spreadsheet shows a failed formula as #DIV/0! or #N/A, and a narrow column as ####.
_FAILURE = re.compile(r"#(#+|N/?[A-Z]|[^\sa-z]+[!?]|ERROR|GETTING_DATA)")
_COMMENT = re.compile(r"(?i)#|//|```$|(notes?|comments?|sources?|remarks?|quelle|hinweis)\s*:")
# Fewer words than this may be a label whose row was left unfinished. It decides what is refused.
_SENTENCE = 3


def is_comment(cell: str) -> bool:
    return bool(_COMMENT.match(cell.strip())) and not _FAILURE.fullmatch(cell.strip())


def is_unit(cell: str) -> bool:
    words = re.findall(r"[^\W_]+", cell.lower())
    signed = any(sign == "%" or unicodedata.category(sign) == "Sc" for sign in cell)
    return bool(words or signed) and set(words) <= _UNITS


def filler(header: Sequence[str], columns: Sequence[Cells]) -> Mask:
    """The empty rows and the repeats of the header. In one column, an empty cell is no such row."""
    empty = np.full(len(columns[0]), len(columns) > 1)
    repeat = np.ones(len(columns[0]), dtype=bool)
    for name, column in zip(header, columns, strict=True):
        if empty.any():
            empty &= column.blank
        if repeat.any():
            repeat &= column.equal(name)
    return empty | repeat


def remarks(
    columns: Sequence[Cells], numeric: Sequence[Cells], labels: Mapping[str, Cells]
) -> Mask:
    """The comments, and a row of units under the header. The last two are among `columns`."""
    found = _comments(columns, numeric, labels)
    top = int(found.argmin())
    if numeric and not found[top] and _holds_units(columns, numeric, top):
        found[top] = True
    return found


def _is_dash(cell: str) -> bool:
    return cell in ("-", "\N{EN DASH}", "\N{EM DASH}")


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _comments(
    columns: Sequence[Cells], numeric: Sequence[Cells], labels: Mapping[str, Cells]
) -> Mask:
    first, rest = columns[0], columns[1:]
    found = np.zeros(len(first), dtype=bool)
    pool = first.pool.astype(np.dtypes.StringDType())
    marked = np.strings.startswith(pool, "#") | np.strings.startswith(pool, "//")
    alone = np.ones(len(first), dtype=bool)
    for column in rest:
        if alone.any():
            alone &= column.blank
    if not rest:  # Any of these may open a comment.
        alone = ((np.strings.find(pool, ":") >= 0) | (pool == "```"))[first.codes]
    # A row with its numbers is data, even if its first cell is a name such as #1.
    unfilled = marked[first.codes]
    for column in numeric:
        if column is not first and unfilled.any():
            unfilled &= ~column.where(_has_digit)
    if not numeric:
        unfilled &= alone
    for row in np.flatnonzero(alone | unfilled).tolist():
        cell = first[row]
        if rest and (re.fullmatch(r"#\w+", cell) or _is_label(cell, first, labels)):
            break  # The row is unfinished, and the reader of the table will refuse it.
        prose = bool(labels) and alone[row] and len(cell.split()) >= _SENTENCE
        found[row] = is_comment(cell) or prose
    return found


def _is_label(cell: str, first: Cells, labels: Mapping[str, Cells]) -> bool:
    return any(cell in column for column in labels.values() if column is not first)


def _holds_units(columns: Sequence[Cells], numeric: Sequence[Cells], row: int) -> bool:
    whole = [column[row].strip() for column in columns]
    if any(map(_has_digit, whole)):
        return False
    cells = [column[row].strip() for column in numeric]
    if any(map(_MISSING.fullmatch, cells)) or any(map(_FAILURE.fullmatch, cells)):
        return False
    # A dash says "no unit". Beside the name of a state or a run, it is a missing number.
    nameless = all(not cell or _is_dash(cell) or is_unit(cell) for cell in whole)
    if len(columns) > 1 and nameless and any(map(_is_dash, cells)):
        return True
    return any(is_unit(cell) or re.fullmatch(r"\[.+\]|\(.+\)", cell) for cell in cells)
