"""Cells that hold expressions: which they are, and what they come to in each case."""

import re
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from returnci.core.errors import InputError, at_key, quote
from returnci.formats.numerals import NEEDS_NAMES, is_formula
from returnci.formats.source import term
from returnci.formats.table import Table
from returnci.model.amounts import Amounts
from returnci.model.expressions import Amount, Valuation, parse
from returnci.numerics.segments import Floats

REST = "rest"
# The rounding of a short sum of probabilities. Validity rests on it: a smaller rest counts as none.
_NO_REST = 1e-15
_THOUSANDS = re.compile(r"(?<![\w.])[1-9]\d{0,2}\.\d{3}(?![\w.])")


def _amount(cell: Any, valuation: Valuation, random: bool) -> Amount:
    if not isinstance(cell, str):
        return Amount(cell)
    try:
        found = parse(cell.strip())
        return found.amount(valuation) if random else Amount(found.value(valuation))
    except InputError as error:
        raise InputError(f"{quote(cell)} {error}") from None


def by_state(
    given: Mapping[Any, Any], valuation: Valuation, *key: str, random: bool = True
) -> Amounts:
    """The values of a config's mapping, in order. Each is a number or the text of an expression."""
    found, what = [], "weight" if "columns" in key else "value"
    for name, cell in given.items():
        if isinstance(cell, str) and not valuation.named and parse(cell).names:
            problem = f"the {what} of {quote(name)} must be a finite number, not {quote(cell)}."
            raise InputError(problem + NEEDS_NAMES, *key)
        with at_key(*key, str(name)):
            found.append(_amount(cell, valuation, random))
    return Amounts.of(found)


def amounts(table: Table, name: str, random: bool = True) -> Amounts:
    """A column, or the weighted sum that the user chose. A model's cells may be expressions."""
    valuation = table.source.valuation or Valuation()
    if isinstance(weights := table.source.columns.get(name), Mapping):
        factors = by_state(weights, valuation, "model", "columns", name, random=False).shift
        terms = [amounts(table, term(name, each), random) for each in weights]
        with table.locating():
            return reduce(Amounts.plus, map(Amounts.times, terms, factors.T[:, :, None]))
    cells, is_one = table.cells(name), partial(is_formula, valuation=table.source.valuation)
    places = np.unique(cells.codes[cells.worded(is_one)])
    if len(places) == 0:
        return Amounts.sure(table.numbers(name)[None])
    found = []
    for place in places:
        cell = cells.pool[place]
        try:
            if not table.decimal_point and (number := _THOUSANDS.search(cell)):
                problem = f"has {number[0]}, which could be a thousand times as much. Add a 0."
                raise InputError(f"{quote(cell)} {problem}")
            found.append(_amount(cell, valuation, random))
        except InputError as error:
            raise table.fault(int((cells.codes == place).argmax()), name, str(error)) from None
    which = np.full(len(cells.pool), -1)
    which[places] = np.arange(len(found))
    plain = Amounts.sure(table.zeroed(is_one, name).numbers(name)[None])
    return Amounts.of(found).take(which[cells.codes]).plus(plain)


def values(table: Table, name: str) -> Floats:
    """Shape (cases, rows), or one row if no cell varies. No cell may hold a distribution."""
    return amounts(table, name, random=False).shift


def left_by(others: Floats) -> Floats:
    """What `rest` comes to beside probabilities with these sums. The model refuses one above 1."""
    return np.where(others < 1 - _NO_REST, 1 - others, 0)


def is_rest(cell: Any) -> bool:
    return isinstance(cell, str) and cell.strip().lower() == REST
