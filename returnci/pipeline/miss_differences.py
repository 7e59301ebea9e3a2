"""How much likelier a miss is in one model than in another."""

import math
from bisect import bisect_left
from dataclasses import replace

import numpy as np
import scipy

from returnci.bounds.subject import Sample, Subject
from returnci.bounds.tails import Tails
from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable
from returnci.core.results import Range
from returnci.core.settings import Question
from returnci.law.support import FAINT
from returnci.numerics.rounding import sum_up
from returnci.numerics.segments import Floats
from returnci.pipeline.certify import Gate
from returnci.samples.pairing import Matched
from returnci.samples.sampled_tails import strict
from returnci.systems.copies import Copies

# Speed and width only: the steps that one budget simulates for repeats, and at most; the fewest
# repeats that are worth making, and the most; and the points of the grid for a bound.
_STEPS, _MOST_STEPS, _FEWEST, _MOST, _POINTS = 1e7, 2e8, 8, 256, 2**20
_BETS = 0.99 * 0.5 ** np.arange(7)  # Validity needs only that they lie between 0 and 1.
_ROUNDING = 1e-9  # Validity: far more than the rounding of a simulated return, beside the largest.


def by_subtraction(new: Tails, old: Tails, gate: Gate, refine: bool) -> tuple[Range, ...]:
    """NEW's chance, OLD's, and their difference. Each may be refined until the verdict is plain."""
    first, second = (each.against(gate.sign, gate.limit, 0.5).bounds for each in (new, old))
    if refine and first.low - second.high <= gate.margin < first.high - second.low:
        level = (second.low + second.high) / 2 + gate.margin
        first = new.against(gate.sign, gate.limit, level).bounds
        level = (first.low + first.high) / 2 - gate.margin
        second = old.against(gate.sign, gate.limit, level).bounds
    below, above = sum_up(second.high, -first.low), sum_up(first.high, -second.low)
    return first, second, Range(0.0 - float(below), float(above))


def by_draw(
    new: Subject, old: Subject, question: Question, gate: Gate, doubt: float
) -> Range | None:
    """Both are simulated in each draw, so what the draw does to both cancels. None if they cannot.

    Subtracting their own bounds would pay for the error of drawing twice over.
    """
    if not (isinstance(new, Copies) and isinstance(old, Copies)):
        return None
    if _fades(new) and gate.limit == 0:
        return None
    draws = min(new.valuation.draws, old.valuation.draws)
    steps = draws * max(new.steps_of_a_sum(question), old.steps_of_a_sum(question))
    if not 0 < steps <= _MOST_STEPS * question.budget:
        return None
    repeats = int(min(_STEPS * question.budget / steps, _MOST))
    repeats = repeats if repeats >= _FEWEST else 1
    one, other = (replace(question, seed=x) for x in np.random.default_rng(question.seed).spawn(2))
    try:
        both = Matched(_runs(new, repeats, one), _runs(old, repeats, other), True)
    except NotApplicable:
        return None
    if repeats == 1:
        return both.miss_difference(gate.sign, gate.limit, doubt)
    (sure, may), (also_sure, also_may) = (
        [each.reshape(draws, -1).mean(axis=1) for each in runs.missed(gate.sign, gate.limit)]
        for runs in (both.new, both.old)
    )
    high = upper_mean(may - also_sure, doubt)
    return Range(min(-upper_mean(also_may - sure, doubt), high), high)


def _fades(subject: Subject) -> bool:
    """Whether a reward may come too late to be simulated, and be all that takes a run past 0."""
    fades = bool(subject.gamma**subject.horizon < FAINT)
    return allowance("misses: the rest of an endless run", fades, unpaid=False)


def _runs(subject: Copies, repeats: int, question: Question) -> Sample:
    """So many for each draw in turn, each in a scenario that is drawn for it."""
    draws = subject.valuation.draws
    weights = subject.valuation.weights.reshape(draws, -1).sum(axis=0)
    scenarios = question.seed.choice(len(weights), draws * repeats, p=weights)
    returns = subject.sums_in(
        np.repeat(np.arange(draws), repeats) * len(weights) + scenarios, question
    )
    whole = subject.gamma == 1 and bool((returns % 1 == 0).all())
    exact = whole | ((returns == 0) & (not _fades(subject)))
    pad = np.where(exact, 0, _ROUNDING * np.abs(returns).max())
    return Sample(returns - pad, returns + pad, subject.about, ())


def upper_mean(values: Floats, doubt: float) -> float:
    """Of independent values from -1 to 1. It fails with probability at most `doubt`.

    If their mean is at least m, each factor of a bettor's wealth has a mean of at most 1.
    """
    bets = allowance("misses: the stake of each bet", len(_BETS), unpaid=1)

    def rejected(point: int) -> bool:
        mean = point / _POINTS
        wealth = np.log1p(_BETS[:, None] * (mean - values) / (1 - mean)).sum(axis=1)
        return bool(scipy.special.logsumexp(wealth) >= math.log(bets / strict(doubt)))

    return bisect_left(range(-_POINTS, _POINTS), True, key=rejected) / _POINTS - 1
