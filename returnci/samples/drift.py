"""Whether runs, taken in their order, look like independent draws from one law.

Independent runs are as likely to come in one order as in any other, whatever their ties. Each
test bounds a chance over those orders, and the tests share `LEVEL` by a union bound.
"""

import math

import numpy as np
import scipy

from returnci.numerics.segments import Floats, Ints

# The most that the chance of a warning can be on independent runs.
LEVEL = 0.01
# Shares of LEVEL. Validity needs only that they sum to at most 1.
_LAST, _FIRST, _HALVES = 0.5, 0.2, 0.3
# Validity rests on this: a sum of fair signs has at most so many times the normal tail (Bentkus
# and Dzindzalieva, "A tight Gaussian bound for weighted sums of Rademacher random variables").
_SIGNS = 3.18
# From one size of group to the next. It affects only the power.
_GROWTH = 1.4
# Fewer runs than this cannot reach the level.
_FEWEST = 8


def warnings(least: Floats, greatest: Floats) -> tuple[str, ...]:
    """A warning if the order of the runs is too unlikely. The arguments bound each return."""
    returns = _comparable(least, greatest)
    runs = len(returns)
    if runs < _FEWEST:
        return ()
    _, code, counts = np.unique(returns, return_inverse=True, return_counts=True)
    (late, last), (early, first) = _opening(code[::-1], counts), _opening(code, counts)
    chance, end, size = min(
        (late - math.log(_LAST), "last", last),
        (early - math.log(_FIRST), "first", first),
        (_halves(code, counts) - math.log(_HALVES), "last", runs // 2),
    )
    if chance > math.log(LEVEL):
        return ()
    ordered = returns if end == "first" else returns[::-1]
    steps = np.diff(code)
    if (steps >= 0).all() or (steps <= 0).all():
        way = "rise" if code[-1] > code[0] else "fall"
        return (
            f"Warning: the returns only {way} from the first run to the last. If they were sorted, "
            "that does no harm. If this is the order in which they ran, the runs are not alike "
            "and the guarantee does not hold for the next one.",
        )
    return (
        f"Warning: the runs do not look alike, so the guarantee may not hold for the next one. The "
        f"{end} {size:,} are spread differently from the other {runs - size:,} (mean return "
        f"{ordered[:size].mean():,.6g} against {ordered[size:].mean():,.6g}). Use runs of one "
        "fixed policy on a system that carries nothing from run to run.",
    )


def _comparable(least: Floats, greatest: Floats) -> Floats:
    """The returns of the runs that were cut no sooner than most.

    A logger that stops cuts its last runs, which shows nothing about the system. The choice is
    blind to the order, so the tests stay valid.
    """
    returns = np.where(np.isfinite(least), least, greatest)
    known = np.isfinite(returns)
    returns, doubt = returns[known], greatest[known] - least[known]
    if len(returns) == 0:
        return returns
    rounding = 1e-6 * np.abs(returns).max()
    return returns[doubt <= np.median(doubt) + rounding]


def _halves(code: Ints, counts: Ints) -> float:
    """The log chance of so large a shift in rank from the first half to the second.

    Swapping a run with its partner in the other half flips the sign of their difference.
    """
    rank, half = (np.cumsum(counts) - counts / 2)[code], len(code) // 2
    gain = rank[-half:] - rank[:half]
    if not gain.any():
        return 0.0
    return math.log(2 * _SIGNS) + float(
        scipy.special.log_ndtr(-abs(gain.sum()) / np.linalg.norm(gain))
    )


def _opening(code: Ints, counts: Ints) -> tuple[float, int]:
    """The log chance that some opening group holds so many extreme returns, and its size."""
    runs = len(code)
    sizes = np.unique(np.geomspace(2, runs // 2, round(math.log(runs, _GROWTH))).astype(np.intp))
    chances = []
    for codes, tally in ((code, counts), (len(counts) - 1 - code, counts[::-1])):
        at_most = np.cumsum(tally)
        cuts = np.unique(np.searchsorted(at_most, sizes))
        band = np.searchsorted(cuts, codes[: sizes[-1]])
        added = [np.bincount(part, minlength=len(cuts) + 1) for part in np.split(band, sizes[:-1])]
        held = np.cumsum(added, axis=0).cumsum(axis=1)[:, :-1]
        chances.append(_log_tail(held, sizes[:, None], at_most[cuts], runs))
    table = np.hstack(chances)
    return float(table.min()) + math.log(table.size), int(sizes[table.min(axis=1).argmin()])


def _log_tail(held: Ints, drawn: Ints, marked: Ints, runs: int) -> Floats:
    """Bounds the log chance that `drawn` runs, taken at random, hold `held` or more of `marked`.

    The ratio of one hypergeometric term to the last only falls, so a geometric series bounds them.
    """

    def ways(n: Ints | int, k: Ints) -> Floats:
        return np.asarray(-np.log1p(n) - scipy.special.betaln(n - k + 1, k + 1))

    term = ways(marked, held) + ways(runs - marked, drawn - held) - ways(runs, drawn)
    ratio = (marked - held) / (held + 1) * (drawn - held) / (runs - marked - drawn + held + 1)
    return np.where(ratio < 1, term - np.log1p(-np.where(ratio < 1, ratio, 0)), 0.0)
