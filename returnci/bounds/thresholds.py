"""Bounds on the probability that the return falls beyond a given number."""

from collections.abc import Sequence
from dataclasses import replace

from returnci.bounds.freedman import freedman
from returnci.bounds.problem import Problem, Question
from returnci.bounds.sharp import check_delta, shortfall
from returnci.errors import listing
from returnci.results import Range, Threshold


def thresholds(
    problem: Problem, question: Question, points: Sequence[float]
) -> tuple[tuple[Threshold, ...], list[str]]:
    """Bounds on P(R < x) for each x, and a note on those that are looser than the tolerance."""
    found, loose = [], []
    for x in points:
        chance, met = problem.distribution(question).probability(-1, x)
        found.append(Threshold(x, chance.low, chance.high))
        loose += [] if met else [x]
    if not loose:
        return tuple(found), []
    note = f"The bounds on P(R < x) hold, but did not reach the tolerance at {listing(loose)}."
    return tuple(found), [f"{note} {shortfall(problem, question)}"]


def miss_probability(problem: Problem, question: Question, limit: float) -> tuple[Range, list[str]]:
    """Bounds on the chance of passing a limit on the question's one side.

    They are refined until delta lies outside them. If it does not, a note says why.
    """
    check_delta(question.delta)
    sign, delta = -1 if question.side == "lower" else 1, question.delta
    chance, _ = problem.distribution(question).probability(sign, limit, against=delta)
    if not chance.low <= delta < chance.high:
        return chance, []
    paper = freedman(problem, question)
    if paper.low >= limit if sign < 0 else paper.high <= limit:
        return replace(chance, high=delta), []
    return chance, [f"The bounds lie on both sides of delta. {shortfall(problem, question)}"]
