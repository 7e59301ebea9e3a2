"""Probabilities that were written in percent, with no sign to say so."""

import numpy as np

from returnci.formats.table import Table
from returnci.numerics.segments import Floats, Ints


def chances(table: Table, *by: str) -> tuple[Floats, tuple[str, ...]]:
    """The column `probability`, and notes. Rows alike in the columns `by` are one distribution."""
    numbers = table.numbers("probability")
    if numbers.max() <= 1:
        return numbers, ()
    keys = np.column_stack([table.cells(name).codes for name in by if name in table.columns])
    group = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return as_fractions(numbers, group, table.path.name if table.path else "the table")


def as_fractions(chances: Floats, group: Ints, name: str) -> tuple[Floats, tuple[str, ...]]:
    """The entries of a `group` make one distribution. `name` is that of the table.

    A hundred models stacked in one table also sum to 100, but have no entry above 1. Every sum is
    checked afterwards, so the margins here only decide which error a wrong table gets.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.bincount(group, chances)
        sums = sums[sums != 0]
        if chances.max() > 1.001 and np.count_nonzero(np.abs(sums - 100) < 5) > len(sums) / 2:
            note = f"The probabilities in {name} sum to 100, and were read as percentages."
            return chances / 100, (note,)
    return chances, ()
