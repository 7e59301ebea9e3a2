"""Bounds on the probability that the return falls beyond a given number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from returnci.bounds import ties
from returnci.bounds.chernoff import ROUNDING
from returnci.bounds.problem import Question, Subject
from returnci.bounds.sharp import check_delta, fallbacks, out_of_budget, shortfall
from returnci.core.errors import listing
from returnci.core.results import About, Interval, Range, Threshold
from returnci.systems.grid import continuous


@dataclass(frozen=True)
class Chance:
    bounds: Range
    about: About
    assumptions: tuple[str, ...]
    notes: tuple[str, ...] = ()


def thresholds(
    problem: Subject, question: Question, points: Sequence[float]
) -> tuple[tuple[Threshold, ...], list[str]]:
    """Bounds on P(R < x) for each x, and notes on those that are looser than the tolerance."""
    if not points:
        return (), []
    if continuous.applies(problem):
        bounds, short = continuous.probabilities(problem, question, -1, points)
        about: About = "model"
        causes = [(short, out_of_budget(question))]
    else:
        chances = problem.distribution(question).probabilities(-1, points)
        bounds, about = [chance.bounds for chance in chances], problem.about
        loose = [(x, each.starved) for x, each in zip(points, chances, strict=True) if not each.met]
        causes = [
            ([x for x, cause in loose if cause == starved], shortfall(problem, question, starved))
            for starved in (True, False)
        ]
    found = (Threshold(x, b.low, b.high, about) for x, b in zip(points, bounds, strict=True))
    return tuple(found), [
        f"The bounds on P(R < x) hold, but did not reach the tolerance at {listing(where)}. {why}"
        for where, why in causes
        if where
    ]


def miss_probability(problem: Subject, question: Question, limit: float) -> Chance:
    """Bounds on the chance of passing a limit on the question's one side.

    They are refined until delta lies outside them. If it does not, a note says why.
    """
    check_delta(question.delta)
    sign, delta = -1 if question.side == "lower" else 1, question.delta
    if continuous.applies(problem):
        bounds = continuous.probabilities(problem, question, sign, [limit])[0][0]
        chance = Chance(bounds, "model", continuous.ASSUMPTIONS)
    else:
        bounds, _ = problem.distribution(question).probability(sign, limit, against=delta)
        chance = Chance(bounds, problem.about, (*problem.assumptions, ROUNDING))
    if not bounds.low <= delta < bounds.high:
        return chance
    if continuous.applies(problem):
        intervals: list[Interval | Range] = [continuous.continuous(problem, question)]
        why = "A smaller `tolerance` narrows them."
    else:
        intervals, why = fallbacks(problem, question), shortfall(problem, question)
    if any(each.low >= limit if sign < 0 else each.high <= limit for each in intervals):
        return replace(chance, bounds=replace(bounds, high=delta))
    if tie := ties.at_a_limit(bounds, delta):
        why = tie if ties.equal(bounds, delta) else f"{tie} {why}"
    return replace(chance, notes=(f"The bounds lie on both sides of delta. {why}",))
