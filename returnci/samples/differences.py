"""Exact confidence bounds on the difference of two probabilities, from paired or separate runs.

A p-value is maximised over the second probability, within a confidence interval for it (Berger
and Boos, "P Values Maximized Over a Confidence Set for the Nuisance Parameter").
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from returnci.core.allowances import allowance
from returnci.numerics.bisection import edge
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.samples.sampled_tails import binomial_cdf, lower_limit, strict, upper_limit

# Only width and speed rest on these: the share of the doubt for the second probability's interval,
# and the points of the grids over that probability, over its count and over the first probability.
_NUISANCE, _CELLS, _KNOTS, _TRIED = 0.02, 256, 160, 400
_POISSON = 16  # Width only: in so many times the runs, a binomial count is nearly Poisson.


@dataclass(frozen=True)
class Events:
    """How often each of two events happened, and in how many runs.

    If `paired`, the runs are the same ones, and no run has both events.
    """

    first: int
    second: int
    first_runs: int
    second_runs: int
    paired: bool

    def swapped(self) -> "Events":
        return Events(self.second, self.first, self.second_runs, self.first_runs, self.paired)

    def score(self, doubt: float, first: Ints | int, second: Ints | int) -> Floats:
        """An approximate upper bound at these counts, which only puts the outcomes in order.

        Each limit rises with its count, so this rises with the first and falls with the second.
        Events that exclude each other spread their difference about as Poisson counts do.
        """
        n, m, rare = self.first_runs, self.second_runs, _POISSON if self.paired else 1
        above = rare * upper_limit(first, rare * n, doubt) - first / n
        below = second / m - rare * lower_limit(second, rare * m, doubt)
        return np.asarray(first / n - second / m + np.hypot(above, below))


def upper_difference(seen: Events, doubt: float) -> float:
    """The first probability less the second is at most this, except with probability `doubt`.

    Among pairs, `rates` are chances of the first event given that the second did not happen. The
    chance of so low a score falls as that rate rises, and rises with the second probability.
    """
    runs, aside = seen.second_runs, _NUISANCE * doubt
    level = strict(doubt - allowance("differences: the interval for the nuisance", aside))
    least, most = (
        float(limit(seen.second, runs, aside / 2)) for limit in (lower_limit, upper_limit)
    )
    edges = np.linspace(least, most, _CELLS + 1)
    # Within a cell, the p-value is greatest at its top and the difference at its bottom.
    tops = edges[1:]
    bottoms = allowance("differences: the width of a cell", edges[:-1], unpaid=tops)
    rates = _rates(seen, least, most, aside)
    knots = _knots(runs, least, most)
    # Each count of the second event stands at the next knot, where the score is no higher.
    blocks = np.diff(_cdf(knots, runs, tops[:, None]), prepend=0.0)
    trials = seen.first_runs - knots * seen.paired
    low_scores = _cdf(_most_firsts(seen, knots, trials, doubt)[:, None], trials[:, None], rates)
    rejected = blocks @ low_scores <= level
    rate = np.where(rejected.any(axis=1), rates[rejected.argmax(axis=1)], 1.0)
    # A cell that is rejected even at a rate of 0 is out altogether.
    return float(np.max(rate * (1 - bottoms * seen.paired) - bottoms, where=rate > 0, initial=-1))


def _rates(seen: Events, least: float, most: float, aside: float) -> Floats:
    """Those worth trying. Any would be valid."""
    gap = seen.first / seen.first_runs - seen.second / seen.second_runs
    top = float(upper_limit(seen.first, seen.first_runs, aside)) + most - least
    ends = np.array([gap + least, top])
    if seen.paired:
        ends /= np.maximum(1 - np.array([least, most]), 1 / seen.first_runs)
    low, high = np.clip(ends, 0, 1)
    return np.append(np.linspace(low, high, _TRIED), np.geomspace(high, 1, _TRIED // 10))


def _knots(runs: int, least: float, most: float) -> Ints:
    """Events that span those which the second event may well have, and then the greatest."""
    below, above = (4 * math.sqrt(runs * p * (1 - p)) + 8 for p in (least, most))
    spread = np.linspace(runs * least - below, runs * most + above, _KNOTS)
    return np.unique(np.append(np.clip(spread, 0, runs).astype(np.intp), runs))


def _most_firsts(seen: Events, seconds: Ints, trials: Ints, doubt: float) -> Ints:
    """With each count of the second event, the most of the first that score no higher, or -1."""
    own = seen.score(doubt, seen.first, seen.second)

    def fits(firsts: Ints) -> Mask:
        return seen.score(doubt, np.maximum(firsts, 0), seconds) <= own

    return edge(fits, np.full(len(seconds), -1), trials + 1, whole=True)


def _cdf(count: Any, trials: Any, chance: Any) -> Floats:
    inside = binomial_cdf(np.maximum(count, 0), np.maximum(trials, count + 1), chance)
    return np.where(count < 0, 0.0, np.where(count < trials, inside, 1.0))
