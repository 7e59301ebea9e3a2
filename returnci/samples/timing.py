"""Whether something in a log happens at certain steps more than the logged state can explain.

These tests only decide how a log is read. No interval's level rests on them.
"""

import math

import numpy as np
from scipy.special import gammaln

from returnci.numerics.segments import Floats, Ints, Mask
from returnci.samples.log import Log

# A pattern that a Markov log shows less often than this is not put down to chance.
SURE = 1e-6


def joint(*columns: Ints | None) -> Ints:
    """One code for each combination of values. None is a column that the log lacks."""
    first, *rest = (column for column in columns if column is not None)
    for column in rest:
        first = np.unique(first * (column.max(initial=0) + 1) + column, return_inverse=True)[1]
    return first


def kinds(log: Log) -> tuple[Ints, Ints]:
    """Each row's state and action, and its whole transition."""
    choice = joint(log.state, log.action)
    return choice, joint(choice, log.next_state)


def chance_all_marked(kind: Ints, marked: Mask, chosen: Mask) -> float:
    """The chance that the chosen rows are all marked, if marks fall at random within a kind."""
    rows, marks, picks = (np.bincount(kind, weights) for weights in (None, marked, marked & chosen))

    def log_orders(among: Floats | Ints) -> float:
        return float((gammaln(among + 1) - gammaln(among - picks + 1)).sum())

    return math.exp(log_orders(marks) - log_orders(rows))


def crowded_steps(kind: Ints, marked: Mask, step: Ints) -> Ints:
    """The steps with far more marks than their kinds of row have overall, by a Poisson tail."""
    rate = np.bincount(kind, marked) / np.maximum(np.bincount(kind), 1)
    seen, expected = np.bincount(step, marked), np.bincount(step, rate[kind])
    at = np.flatnonzero(seen > expected)
    exponent = seen[at] * np.log(seen[at] / expected[at]) - seen[at] + expected[at]
    return at[(exponent > math.log(len(seen) / SURE)) & (seen[at] > 2)]
