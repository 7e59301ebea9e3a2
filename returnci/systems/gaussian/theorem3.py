"""Theorem 3 for a linear-Gaussian system, to which Theorems 1 and 2 do not apply."""

import math
from dataclasses import replace

from returnci.bounds import azuma, freedman, radii, subgaussian
from returnci.core.errors import NotApplicable
from returnci.core.question import Question
from returnci.core.results import Interval, Range
from returnci.systems.gaussian.gaussian_problem import GaussianProblem


def normal(problem: GaussianProblem, question: Question) -> Interval:
    """V(S_T) is unbounded, so the ends use each step's own weights, whose centre is the mean."""
    if not problem.loop.linear:
        raise NotApplicable(
            "with a quadratic reward the innovation's variance grows with the state, so no nu "
            "bounds it. Use sharp or chernoff."
        )
    law, nu, value = problem.law, problem.statistics.nu, problem.value
    half = radii.azuma_radius(law.std, question.alpha) + law.padding
    root = radii.root_h(problem.gamma, problem.horizon)
    radius = half if nu is None else radii.azuma_radius(nu * root, question.alpha)
    return problem.interval(
        "subgaussian",
        question,
        Range(law.mean - half, law.mean + half),
        ("Theorem 3: the reward is linear, so each innovation is exactly normal.",),
        radius=radius + law.padding,
        radius_around_value=math.inf if value is None else half + abs(law.mean - value),
    )


def _unbounded(problem: GaussianProblem, question: Question) -> Interval:
    raise NotApplicable("Gaussian noise is unbounded, so K is infinite.")


METHODS = [
    replace(azuma.METHODS[0], bound=_unbounded, subject=GaussianProblem),
    replace(freedman.METHODS[0], bound=_unbounded, subject=GaussianProblem),
    replace(subgaussian.METHODS[0], bound=normal, subject=GaussianProblem),
]
