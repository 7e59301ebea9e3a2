"""The return of a linear-Gaussian system, and Theorem 3 for it."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from returnci.bounds import radii
from returnci.bounds.chernoff import chernoff
from returnci.bounds.problem import Question, Subject, clipped
from returnci.bounds.sharp import sharp
from returnci.core.errors import NotApplicable
from returnci.core.results import About, Interval, Range, Statistics
from returnci.systems.gaussian.closed_loop import ClosedLoop, Forms
from returnci.systems.gaussian.gaussianlaw import GaussianLaw


@dataclass(frozen=True, eq=False)
class GaussianProblem(Subject):
    loop: ClosedLoop
    gamma: float
    horizon: float
    about: About = "model"
    assumptions: tuple[str, ...] = (
        "The dynamics are exactly linear, and the noise is Gaussian and independent across steps.",
    )

    @cached_property
    def law(self) -> GaussianLaw:
        loop, gamma, horizon = self.loop, self.gamma, self.horizon
        forms = loop.infinite(gamma) if math.isinf(horizon) else loop.finite(gamma, int(horizon))
        return GaussianLaw(loop, gamma, horizon, forms)

    @cached_property
    def stationary(self) -> Forms | None:
        """Those of the infinite-horizon return, if it exists."""
        with suppress(NotApplicable):
            return (self if math.isinf(self.horizon) else self.at(math.inf)).law.forms
        return None

    @property
    def value(self) -> float | None:
        start = self.loop.start
        return None if self.stationary is None else float(start @ self.stationary.mean @ start)

    @property
    def statistics(self) -> Statistics:
        """With a linear reward the innovation is normal, so nu is its standard deviation."""
        nu = None
        if self.loop.linear and self.stationary is not None:
            nu = 2 * float(np.linalg.norm(self.loop.noise.T @ self.stationary.mean[-1]))
        return Statistics(sigma=nu, nu=nu, h=radii.h(self.gamma, self.horizon))

    def rough_ends(self, question: Question) -> Range:
        """Cantelli's inequality."""
        half = self.law.std / math.sqrt(question.alpha) + self.law.padding
        return clipped(Range(self.law.mean - half, self.law.mean + half), self.range, question.side)

    def at(self, horizon: float) -> Self:
        return replace(self, horizon=horizon)


def subgaussian(problem: GaussianProblem, question: Question) -> Interval:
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


METHODS: dict[str, Callable[[GaussianProblem, Question], Interval]] = {
    "azuma": _unbounded,
    "freedman": _unbounded,
    "subgaussian": subgaussian,
    "chernoff": chernoff,
    "sharp": sharp,
}
