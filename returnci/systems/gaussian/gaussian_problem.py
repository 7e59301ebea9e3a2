"""A linear-Gaussian system under a linear policy as a subject, and Theorem 3 for it.

Theorems 1 and 2 do not apply, since the noise is unbounded.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from returnci.bounds import radii, theorems
from returnci.bounds.known_law import KnownLaw
from returnci.bounds.subject import Summary, clipped
from returnci.core import limits
from returnci.core.allowances import allowance
from returnci.core.errors import InputError, NotApplicable
from returnci.core.results import About, Check, Columns, Interval, Range, Statistics, Titles
from returnci.core.settings import Question
from returnci.numerics.discount import fading_steps
from returnci.numerics.segments import Floats
from returnci.simulation import sampling
from returnci.solver.rules import Terms
from returnci.systems.gaussian import closed_loop, riccati
from returnci.systems.gaussian.closed_loop import ClosedLoop, Forms, GaussianProcess, LinearSystem
from returnci.systems.gaussian.riccati import GaussianLaw

# A simulated run ends where its discounted rewards have shrunk by this much, and is not simulated
# if its state could grow by more than e to this power. No interval rests on either.
_SETTLED, _MOST_GROWTH = 1e-12, 600
_PASSES = 6  # Speed only: about the passes of an interval.
_NEGLIGIBLE = 1e-12  # Only the choice of policy: steps that weigh less than this do not count.


@dataclass(frozen=True, eq=False)
class GaussianProblem(KnownLaw):
    loop: ClosedLoop
    gamma: float
    horizon: float
    # One for `loop`, and one for each of its later loops. Each maps (s, 1) to the action.
    gains: Sequence[Floats] = ()
    titles: Titles = field(default_factory=Titles)
    notes: tuple[str, ...] = ()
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
        if self.loop.later:
            return None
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
        padding = allowance("gaussian: padding of Cantelli's ends", self.law.padding)
        half = self.law.std / math.sqrt(question.alpha) + padding
        return clipped(Range(self.law.mean - half, self.law.mean + half), self.range, question.side)

    def summary(self, question: Question, methods: Collection[str]) -> Summary:
        error = self.stationary.mean_error if self.stationary else None
        return Summary(self.value, error, self.law.mean, self.law.std, self.statistics)

    def remarks(self, question: Question, methods: Collection[str]) -> list[str]:
        if self.loop.later or (radius := self.loop.spectral_radius) <= 1:
            return []
        gone = "" if self.stationary else ", and no infinite-horizon value exists"
        return [f"The closed loop is unstable, with spectral radius {radius:.6g}{gone}."]

    def tables(
        self, question: Question, intervals: Mapping[str, Interval]
    ) -> tuple[dict[str, Columns], list[str]]:
        if not self.gains or len(self.gains[0]) == 0:
            return {}, []
        *slopes, constant = np.vstack(self.gains).T.tolist()
        begins = [0, *range(self.loop.changes, self.loop.changes + len(self.loop.later))]
        steps = np.repeat(begins, len(self.gains[0])).tolist()
        policy: Columns = {"step": steps} if self.loop.later else {}
        policy |= {f"gain_{i}": column for i, column in enumerate(slopes)}
        return {"policy": {**policy, "constant": constant}}, []

    def last_step_shown(self, question: Question) -> int:
        return self._steps_until(radii.FADED)

    def _steps_until(self, share: float) -> int:
        """The horizon; with none, the step at which the rewards have shrunk to this share."""
        if math.isfinite(self.horizon):
            return int(self.horizon)
        return fading_steps(self.loop.decay(self.gamma), share)

    @property
    def step_cost(self) -> float:
        return _PASSES * riccati.step_cost(self.loop)

    def check(self, question: Question, methods: Collection[str]) -> Check:
        steps, statistics = self._steps_until(_SETTLED), self.statistics
        growth = 2 * steps * math.log(max(1.0, self.loop.spectral_radius))
        if steps > limits.HORIZON or growth > _MOST_GROWTH:
            return Check(notes=("Not simulated: a run takes too long to settle its return.",))
        process = GaussianProcess(self.loop, (self.stationary or self.law.forms).mean)
        times = radii.snapshots(self.last_step_shown(question))
        rng = np.random.default_rng(question.seed)
        returns, trace = sampling.sample(
            process, self.gamma, steps, question.trajectories, rng, times.tolist()
        )
        traced = times, trace.returns, trace.states, self.gamma, statistics, question.alpha
        return Check(returns, "the system", None if statistics.nu is None else radii.paths(*traced))


def regulate(system: LinearSystem, terms: Terms) -> GaussianProblem:
    (size, inputs), rule, horizon = system.control.shape, terms.rule, terms.horizon or math.inf
    if rule.optimal and inputs == 0:
        gains, title = [np.zeros((0, size + 1))], "no control"
    elif rule.optimal:
        gains, title = _optimal(system, terms, rule.planning_horizon(horizon))
    elif rule.kind == "linear" and inputs:
        gain = closed_loop.shaped(rule.given, (inputs, size), "policy", "gain")
        gains, title = [np.pad(gain, ((0, 0), (0, 1)))], rule.title
    else:
        remedy = "Use `optimal` or `{kind: linear, gain: ...}`." if inputs else "Add `control`."
        raise InputError(f"this policy does not fit the linear system. {remedy}", "policy")
    titles = Titles(
        f"linear-Gaussian system, {size} dimension{'s' if size > 1 else ''}",
        title,
        f"start {', '.join(f'{x:.15g}' for x in system.start[:4])}{', ...' if size > 4 else ''}",
    )
    loop, *later = map(system.closed, gains)
    if later:
        loop = replace(loop, later=tuple(later), changes=int(horizon) - len(later))
    return GaussianProblem(loop, terms.gamma, horizon, gains, titles=titles)


def _optimal(system: LinearSystem, terms: Terms, horizon: float) -> tuple[list[Floats], str]:
    """The gains and their title. The stationary gain is preferred where it does as well."""
    gamma, sign = terms.gamma, 1 if terms.objective == "maximize" else -1
    finite = math.isfinite(terms.horizon or math.inf)
    stationary = f"best stabilising {'infinite-horizon ' if finite else ''}(LQR) policy"
    if math.isinf(horizon):
        return [system.optimal(gamma, sign)], stationary
    gains = system.optimal_by_step(gamma, sign, int(horizon))
    with suppress(InputError):  # There may be no stationary optimum.
        gain = system.optimal(gamma, sign)
        decay = min(system.closed(gain).decay(gamma), 1.0)
        if decay ** (horizon - len(gains)) <= _NEGLIGIBLE and np.allclose(gain, gains[0], atol=0):
            return [gain], stationary
    return gains, "best (LQR) policy for the horizon"


def normal(problem: GaussianProblem, question: Question) -> Interval:
    """V(S_T) is unbounded, so the ends use each step's own weights, whose centre is the mean."""
    if not problem.loop.linear:
        raise NotApplicable(
            "with a quadratic reward the innovation's variance grows with the state, so no nu "
            "bounds it. Use sharp or chernoff."
        )
    law, nu, value = problem.law, problem.statistics.nu, problem.value
    padding = allowance("gaussian: padding of Theorem 3", law.padding)
    half = radii.azuma_radius(law.std, question.alpha) + padding
    root = radii.root_h(problem.gamma, problem.horizon)
    radius = half if nu is None else radii.azuma_radius(nu * root, question.alpha)
    distance = math.inf if value is None else abs(law.mean - value)
    return problem.interval(
        "subgaussian",
        question,
        Range(law.mean - half, law.mean + half),
        ("Theorem 3: the reward is linear, so each innovation is exactly normal.",),
        radius=radius + padding,
        radius_around_value=half + allowance("gaussian: the distance to the value", distance),
    )


def _unbounded(problem: GaussianProblem, question: Question) -> Interval:
    raise NotApplicable("Gaussian noise is unbounded, so K is infinite.")


METHODS = [
    replace(theorems.METHODS[0], bound=_unbounded, subject=GaussianProblem),
    replace(theorems.METHODS[1], bound=_unbounded, subject=GaussianProblem),
    replace(theorems.METHODS[2], bound=normal, subject=GaussianProblem),
]
