"""What a count of misses among independent runs shows about the probability of a miss.

If k of n runs lie beyond x, that probability lies between the k-th and the (k + 1)-th least of n
uniform draws, and those have Beta laws. This gives the bounds of Clopper and Pearson.
"""

import math

import numpy as np
import scipy

from returnci.numerics.segments import Floats, Ints

# Validity: the doubt is cut by this share, which is far more than the error of scipy's inverse.
_SLACK = 1e-9
# The band's share of the doubt for its middle, and the growth of the counts at which it bounds
# each tail. Only width rests on them.
_MIDDLE, _GROWTH = 0.5, 1.3
# `runs_needed` looks no further than this many misses, so many at a time. Only advice rests on it.
_MOST_MISSES, _BLOCK = 10**12, 4096


def most(misses: Ints | int, runs: Ints | int, doubt: float) -> Floats:
    """The upper bound on the probability of a miss. It fails with probability at most `doubt`."""
    rest = np.maximum(runs - misses, 1)
    bound = scipy.special.betainccinv(misses + 1, rest, doubt * (1 - _SLACK))
    return np.where(misses < runs, np.minimum(np.nextafter(bound, 2), 1), 1.0)


def least(misses: Ints | int, runs: int, doubt: float) -> Floats:
    """The lower bound, on the same terms."""
    bound = scipy.special.betaincinv(np.maximum(misses, 1), runs - misses + 1, doubt * (1 - _SLACK))
    return np.where(misses > 0, np.nextafter(bound, 0), 0.0)


def runs_needed(misses: int, runs: int, delta: float, doubt: float) -> int | None:
    """The fewest runs that certify if they miss at the same rate, with the misses rounded up."""
    if misses == 0:
        return math.ceil(math.log(doubt * (1 - _SLACK)) / math.log1p(-delta))
    if misses >= delta * runs:
        return None

    def risk(count: Ints) -> Floats:
        """The chance of so few misses at a rate of delta, in the most runs that have so many."""
        return scipy.special.betaincc(
            count + 1, np.floor(count * float(runs) / misses) - count, delta
        )

    # Whole runs make the risk uneven, so bisection only finds the block in which to look.
    low, high = 0, _MOST_MISSES
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if risk(np.array(middle)) < doubt else (middle, high)
    counts = np.arange(max(1, high - _BLOCK), high + 1)
    if not (passing := risk(counts) < doubt).any():
        return None
    count = int(counts[passing.argmax()])
    low, high = max(count, (count - 1) * runs // misses), count * runs // misses
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if most(count, middle, doubt) <= delta else (middle, high)
    return high


def band(runs: int, doubt: float) -> Floats:
    """For each count from 0 to `runs`, an upper bound on the probability beyond any x with that
    count. One less its mirror image is the lower bound. Both hold at every x at once, except with
    probability `doubt`.

    Massart's bound ("The tight constant in the Dvoretzky-Kiefer-Wolfowitz inequality") serves the
    middle, and exact bounds at a few counts serve the tails.
    """
    counts = np.arange(runs + 1)
    reach = math.sqrt(math.log(2 / (_MIDDLE * doubt)) / (2 * runs)) * (1 + _SLACK)
    upper = np.minimum(counts / runs + reach, 1)
    half = max(runs / 2, 1)
    near = np.geomspace(1, half, 1 + math.ceil(math.log(half, _GROWTH))).astype(np.intp)
    chosen = np.unique(np.r_[near - 1, runs - near])
    each = (1 - _MIDDLE) * doubt / (2 * len(chosen))
    upper[chosen] = np.minimum(upper[chosen], most(chosen, runs, each))
    return np.minimum.accumulate(upper[::-1])[::-1]
