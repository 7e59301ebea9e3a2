"""Theorem 2, with Corollaries 1 and 2: Freedman's bound, from K and sigma."""

from returnci.bounds.martingale import Martingale, martingale_interval
from returnci.bounds.method import Method
from returnci.bounds.problem import Problem
from returnci.bounds.radii import freedman_radius
from returnci.core.question import Question
from returnci.core.results import Interval

BASIS = (
    "Theorem 2: no innovation exceeds K and none has a standard deviation above sigma; "
    "both are computed over the reachable states."
)


def radius(martingale: Martingale, alpha: float) -> float:
    return freedman_radius(martingale.bound, martingale.total_std, alpha)


def freedman(problem: Problem, question: Question) -> Interval:
    return martingale_interval(problem, question, "freedman", BASIS, radius)


METHODS = [Method("freedman", freedman, Problem, "a finite model", "red", theorem=2)]
