"""What only the figures need: the distribution function, and intervals at earlier horizons."""

import math
from dataclasses import replace

import numpy as np

from returnci.bounds.known_law import KnownLaw
from returnci.bounds.problem import Problem
from returnci.core.results import Fan, Outline, Range
from returnci.core.settings import Question
from returnci.model import occupancy
from returnci.numerics.work import OPERATIONS
from returnci.pipeline import methods
from returnci.pipeline.methods import Answer

_POINTS, _HORIZONS = 400, 10  # Figures only: points of the outline, and horizons of the fan.
_SHARE, _TOLERANCE = 0.25, 0.02  # Figures only: each one's share of the budget, and its tolerance.
_FADED = 4.0  # Figures only: in continuous time, the fan ends at a discount of exp(-_FADED).
_GOING_ON = 0.01  # Figures only: the fan ends when this share of a tail is all that still runs.


def outline(problem: KnownLaw, question: Question) -> Outline:
    """Over the bulk of the law and the ends that were asked for."""
    rough = Question(0.1, "lower", _TOLERANCE / 10, _SHARE * question.budget)
    rough = replace(rough, confidence=question.confidence)
    cdf = problem.cdf(rough)
    bulk = problem.cdf(question).quantiles(question.side)
    ends = [bulk.lower.low, bulk.upper.high, problem.law.mean]
    low, high = min(filter(math.isfinite, ends)), max(filter(math.isfinite, ends))
    margin = max(0.2 * (high - low), 1e-3 * abs(high) if high - low < 1e-9 * abs(high) else 0) or 1
    points = np.linspace(low - margin, high + margin, _POINTS)
    cdf.adopt(problem.cdf(question))
    least, most = cdf.outline(points)
    if problem.setting(question).draws:  # Those are about the draws, and the tails pay for that.
        return Outline(points, *problem.tails(rough).envelope(-1).tail(-points, strict=True))
    known = problem.cdf(question).beyond(-1, points)
    return Outline(points, np.maximum(least, known[0]), np.minimum(most, known[1]))


def _all_ended(problem: KnownLaw, question: Question, most: int) -> float:
    """The step by which hardly a run goes on, or infinity if that is not within `most`."""
    allowance = _GOING_ON * question.alpha / max(1, problem.setting(question).copies)
    latest = 1
    for part in getattr(problem, "parts", [problem]):
        if not (isinstance(part, Problem) and part.schedule.stationary and part.chain.finishes):
            return math.inf
        time, chance = occupancy.still_running(part.chain, allowance, most)
        if chance > allowance:
            return math.inf
        latest = max(latest, time)
    return latest


def _steps(problem: KnownLaw, question: Question) -> list[float]:
    """The horizons to show."""
    last, finite = problem.last_step_shown(question), math.isfinite(problem.horizon)
    steps = _SHARE * question.budget * OPERATIONS / problem.step_cost
    ended = _all_ended(problem, question, int(min(last, steps)))
    if ended < last:
        last, finite = int(ended), False
    # A sum of runs changes smoothly with the horizon, so fewer points draw it.
    most = _HORIZONS if problem.setting(question).copies == 1 else _HORIZONS // 2
    count = int(np.clip(2 * steps / last, 2, most))
    horizons = np.unique(np.ceil(last * (np.arange(1, count + 1) / count) ** 1.5).astype(int))
    if finite:
        horizons = horizons[:-1]
    horizons = np.unique(np.ceil(horizons * min(1.0, steps / max(1, horizons.sum()))).astype(int))
    return [*horizons.tolist(), *([problem.horizon] if finite else [])]


def _times(problem: KnownLaw, question: Question) -> list[float]:
    """The same in continuous time. With no horizon, only a discount sets a scale."""
    last, cost = problem.horizon, problem.step_cost * problem.last_step_shown(question)
    if math.isinf(last) and problem.gamma < 1:
        last = _FADED / -math.log(problem.gamma)
    count = int(min(_SHARE * question.budget * OPERATIONS / cost, _HORIZONS // 2))
    return (last * (np.arange(1, count + 1) / count) ** 1.5).tolist() * (last < math.inf)


def fan(problem: KnownLaw, question: Question, found: Answer) -> Fan | None:
    """Intervals against the horizon: the best method's and Theorem 2's, as the budget allows."""
    intervals, best, table = found.intervals, found.best, methods.offered(problem)
    if not (shown := (_times if problem.titles.continuous else _steps)(problem, question)):
        return None
    names = [name for name in intervals if name in ("freedman", best.method)]
    rough = replace(
        question,
        tolerance=max(question.tolerance, _TOLERANCE),
        budget=_SHARE * question.budget / _HORIZONS,
    )
    means, ends = [0.0], {name: [Range(0, 0)] for name in names}
    for horizon in shown:
        own = horizon == problem.horizon
        earlier = problem if own else problem.at(horizon)
        means.append(earlier.law.mean)
        for name in names:
            interval = intervals[name] if own else table[name].bound(earlier, rough)
            ends[name].append(Range(interval.low, interval.high))
    return Fan([0, *shown], means, ends)
