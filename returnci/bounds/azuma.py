"""Theorem 1, with Corollaries 1 and 2: the Azuma-Hoeffding bound, from K alone."""

from returnci.bounds.martingale import Martingale, martingale_interval
from returnci.bounds.method import Method
from returnci.bounds.problem import Problem
from returnci.bounds.radii import azuma_radius
from returnci.core.question import Question
from returnci.core.results import Interval

BASIS = "Theorem 1: no innovation exceeds K, which is computed over the reachable states."


def radius(martingale: Martingale, alpha: float) -> float:
    return azuma_radius(martingale.total_bound, alpha)


def azuma(problem: Problem, question: Question) -> Interval:
    return martingale_interval(problem, question, "azuma", BASIS, radius)


METHODS = [Method("azuma", azuma, Problem, "a finite model", "green", theorem=1)]
