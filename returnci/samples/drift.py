"""Whether runs, taken in their order, look like independent draws from one law.

Independent runs are as likely to come in one order as in any other, whatever their ties. Each
test bounds a chance over those orders, and the tests share `LEVEL` by a union bound.
"""

import math

import numpy as np
import scipy

from returnci.bounds.subject import Sample, Subject
from returnci.core.errors import NotApplicable
from returnci.core.findings import Finding, among
from returnci.core.settings import Question
from returnci.numerics.segments import Floats, Ints

# The most that the chance of a finding can be on independent runs. With the other tests of
# independence, which are far stricter, it stays below 1 in 1,000.
LEVEL = 9e-4
# Shares of LEVEL. Validity needs only that they sum to at most 1.
_LAST, _FIRST, _HALVES = 0.5, 0.2, 0.3
# Validity rests on this: a sum of fair signs has at most so many times the normal tail (Bentkus
# and Dzindzalieva, "A tight Gaussian bound for weighted sums of Rademacher random variables").
_SIGNS = 3.18
# From one size of group to the next. It affects only the power.
_GROWTH = 1.4
# Fewer runs than this cannot reach the level.
_FEWEST = 8
_SORTED = (
    "The returns are in order of size, so they are taken to have been sorted after the runs. The "
    "guarantee assumes that this is not the order in which they ran."
)


def of(subject: Subject, question: Question) -> tuple[str, ...]:
    """What the runs of a real system show against the assumptions, whichever method is used.

    Runs that are drawn from a model are independent by construction.
    """
    if subject.about != "environment":
        return ()
    try:
        sample = subject.sample(question)
    except NotApplicable:
        return ()
    return in_sample(sample)


def in_sample(sample: Sample, shares: int = 1) -> tuple[str, ...]:
    """With one of the level's `shares`. A known cause says more than its symptom."""
    ends = sample.least, sample.greatest
    return among(sample.notes) or notes(*ends, ordered=sample.timed, level=LEVEL / shares)


def notes(
    least: Floats, greatest: Floats, *, ordered: bool = False, level: float = LEVEL
) -> tuple[str, ...]:
    """A finding if the order of the runs is too unlikely. The arguments bound each return.

    Returns that only rise or only fall cannot be told from a sorted file, and are taken for one
    unless they are known to be `ordered` as they ran.
    """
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
    if chance > math.log(level):
        return ()
    if not ordered and is_sorted(returns):
        return (_SORTED,)
    group, rest = np.split(returns if end == "first" else returns[::-1], [size])
    mean, others = float(group.mean()), float(rest.mean())
    sentence = (
        f"The runs are not alike, so they say nothing sure of the next one. The {end} {size:,} are "
        f"spread differently from the other {runs - size:,} (mean return {mean:,.6g} against "
        f"{others:,.6g}). Use runs of one fixed policy on a system that carries nothing from run "
        "to run."
    )
    return (Finding("drift", sentence, runs=runs, end=end, size=size, mean=mean, others=others),)


def is_sorted(returns: Floats) -> bool:
    """Whether they only rise or only fall, but for rounding."""
    steps, rounding = np.diff(returns), 1e-12 * np.abs(returns).max()
    return bool((steps >= -rounding).all() or (steps <= rounding).all())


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
