"""Bounds on the probability that the return falls beyond a given number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from returnci.bounds import continuous
from returnci.bounds.chernoff import ROUNDING
from returnci.bounds.problem import Question, Subject
from returnci.bounds.sharp import check_delta, fallbacks, shortfall
from returnci.errors import listing
from returnci.results import About, Interval, Range, Threshold


@dataclass(frozen=True)
class Chance:
    bounds: Range
    about: About
    assumptions: tuple[str, ...]
    notes: tuple[str, ...] = ()


def thresholds(
    problem: Subject, question: Question, points: Sequence[float]
) -> tuple[tuple[Threshold, ...], list[str]]:
    """Bounds on P(R < x) for each x, and a note on those that are looser than the tolerance."""
    found, loose, share = [], [], 1 / max(1, len(points))
    for x in points:
        if continuous.applies(problem):
            chance = continuous.probability(problem, question, -1, x, share)
            found.append(Threshold(x, chance.low, chance.high, "model"))
            continue
        chance, met = problem.distribution(question).probability(-1, x, share=share)
        found.append(Threshold(x, chance.low, chance.high, problem.about))
        loose += [] if met else [x]
    if not loose:
        return tuple(found), []
    note = f"The bounds on P(R < x) hold, but did not reach the tolerance at {listing(loose)}."
    return tuple(found), [f"{note} {shortfall(problem, question)}"]


def miss_probability(problem: Subject, question: Question, limit: float) -> Chance:
    """Bounds on the chance of passing a limit on the question's one side.

    They are refined until delta lies outside them. If it does not, a note says why.
    """
    check_delta(question.delta)
    sign, delta = -1 if question.side == "lower" else 1, question.delta
    if continuous.applies(problem):
        bounds = continuous.probability(problem, question, sign, limit)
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
    return replace(chance, notes=(f"The bounds lie on both sides of delta. {why}",))
