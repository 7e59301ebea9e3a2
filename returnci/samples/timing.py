"""Whether something in a log happens at certain steps more than the logged state can explain.

These tests only decide how a log is read. No interval's level rests on them.
"""

import math

import numpy as np
import scipy

from returnci.numerics.segments import Floats, Ints, Mask
from returnci.samples.log import Log, pieces

# A pattern that a Markov log shows less often than this is not put down to chance.
SURE = 1e-6
# Codes below this may be doubled within 32 bits, which a right reading rests on.
_SMALL = 2**29


def joint(*columns: Ints | None) -> Ints:
    """One code for each combination of values. None is a column that the log lacks."""
    first, *rest = (column for column in columns if column is not None)
    for column in rest:
        base = int(column.max(initial=0)) + 1
        size = (int(first.max(initial=0)) + 1) * base
        if size > min(len(first), _SMALL):
            first = np.unique(first.astype(np.intp) * base + column, return_inverse=True)[1]
            continue
        # The same codes with no sort, and in half the memory.
        both = np.multiply(first, base, dtype=np.int32, casting="unsafe")
        both += column
        rank = np.cumsum(tally(both) > 0) - 1
        for rows in pieces(len(both)):
            both[rows] = rank[both[rows]]
        first = both
    return first


def tally(kind: Ints, marked: Mask | None = None) -> Ints:
    """The rows of each kind, or the marked ones. numpy's `bincount` would copy all the codes."""
    counts = np.zeros(int(kind.max(initial=0)) + 1, dtype=np.intp)
    for rows in pieces(len(kind)):
        np.add.at(counts, kind[rows] if marked is None else kind[rows][marked[rows]], 1)
    return counts


def kinds(log: Log) -> tuple[Ints, Ints]:
    """Each row's state and action, and its whole transition."""
    choice = joint(log.state, log.action)
    return choice, joint(choice, log.next_state)


def chance_all_marked(kind: Ints, marked: Mask, chosen: Mask) -> float:
    """The chance that the chosen rows are all marked, if marks fall at random within a kind."""
    rows, marks, picks = (tally(kind, among) for among in (None, marked, marked & chosen))

    def log_orders(among: Floats | Ints) -> float:
        return float(
            (scipy.special.gammaln(among + 1) - scipy.special.gammaln(among - picks + 1)).sum()
        )

    return math.exp(log_orders(marks) - log_orders(rows))


def crowded_steps(kind: Ints, marked: Mask, step: Ints) -> Ints:
    """The steps with far more marks than their kinds of row have overall, by a Poisson tail."""
    rate, seen = tally(kind, marked) / np.maximum(tally(kind), 1), tally(step, marked)
    expected = np.zeros(len(seen))
    for rows in pieces(len(step)):
        np.add.at(expected, step[rows], rate[kind[rows]])
    at = np.flatnonzero(seen > expected)
    exponent = seen[at] * np.log(seen[at] / expected[at]) - seen[at] + expected[at]
    return at[(exponent > math.log(len(seen) / SURE)) & (seen[at] > 2)]
