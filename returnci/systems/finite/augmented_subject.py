"""The subject for a finite model under a policy that looks at the return so far."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np

from returnci.bounds.known_law import ROUNDING, KnownLaw
from returnci.bounds.subject import Method, Sample, Summary
from returnci.bounds.tails import LawTails, Tails
from returnci.core.errors import NotApplicable
from returnci.core.results import About, Causes, Columns, Interval, Range, Titles
from returnci.core.settings import Question
from returnci.law.augmented_chain import AugmentedChain
from returnci.law.augmented_law import NO_TRANSFORM, AugmentedLaw, CellBounds
from returnci.model.mdp import MDP
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.discount import discounted_steps
from returnci.numerics.segments import Floats, Ints
from returnci.numerics.work import STEP_COST, OverBudget
from returnci.simulation import sampling
from returnci.simulation.processes import TrackingProcess
from returnci.simulation.sampling import Runs, sample_paths
from returnci.systems.finite.causes import counted_causes

_PASSES, _OUTCOME_COST = 500, 2_000  # Speed only: a step's fixed cost and that of an outcome.
_ESTIMATES = (
    "The return takes too many values to list under this policy, so the mean and the standard "
    "deviation are estimates, and the possible range is an outer bound. No guarantee rests on the "
    "estimates."
)


@dataclass(frozen=True, eq=False)
class CellTails(LawTails):
    distribution: CellBounds

    def overshoot(self, sign: int, x: Floats, chance: Floats) -> Floats:
        """By Cauchy and Schwarz."""
        spread = self.distribution.law.chain.root_mean_square
        return spread * np.sqrt(chance) + chance * np.maximum(-x, 0)

    def refine(self, sign: int, level: float, resolution: float, gap: float) -> bool:
        return self.distribution.tighten(sign, level, resolution, gap)

    def mean_of_top(self, sign: int, mass: float, tolerance: float) -> tuple[Range, bool] | None:
        cells = self.distribution
        return None if cells.atoms else cells.mean_of_top(sign, mass, tolerance)

    @property
    def spread(self) -> float:
        return 4 * self.distribution.moments[1]


@dataclass(frozen=True, eq=False, kw_only=True)
class AugmentedSubject(KnownLaw):
    policy: TrackingPolicy
    gamma: float
    horizon: float
    about: About
    assumptions: tuple[str, ...]
    titles: Titles
    notes: tuple[str, ...] = ()
    simulates = True
    no_sum = (
        "a sum needs the transform of a run's return, and a policy that looks at the return so far "
        "has none. Use a policy with no `earned` column."
    )
    has_causes = True

    @property
    def mdp(self) -> MDP:
        return self.policy.mdp

    @cached_property
    def law(self) -> AugmentedLaw:
        return AugmentedLaw(AugmentedChain(self.policy, self.gamma, self.horizon))

    def cdf(self, question: Question) -> CellBounds:
        return self.shared(_cdf, question)

    def mean_and_std(self, question: Question) -> tuple[float, float]:
        return self.cdf(question).moments

    def tails(self, question: Question) -> Tails:
        return CellTails(self.about, (*self.assumptions, ROUNDING), self.cdf(question))

    def last_step_shown(self, question: Question) -> int:
        if math.isfinite(self.horizon) or self.gamma < 1:
            return super().last_step_shown(question)
        return max(1, self.law.usual_steps)

    @property
    def step_cost(self) -> float:
        return _PASSES * STEP_COST + _OUTCOME_COST * len(self.mdp.reward)

    def summary(self, question: Question, methods: Collection[str]) -> Summary:
        distribution = self.cdf(question)
        (mean, std), listed = distribution.moments, distribution.atoms is not None
        return Summary(mean=mean, std=std, estimates=() if listed else (_ESTIMATES,))

    def tables(
        self, question: Question, intervals: Mapping[str, Interval]
    ) -> tuple[dict[str, Columns], list[str]]:
        return {"policy": self.policy.columns()}, []

    def simulate(self, trajectories: int, rng: np.random.Generator) -> Floats:
        process = TrackingProcess(self.law.chain)
        return sampling.sample(process, self.gamma, self.horizon, trajectories, rng)[0]

    def paths(self, trajectories: int, rng: np.random.Generator) -> Runs:
        def choose(step: int, state: Ints, earned: Floats, rng: np.random.Generator) -> Ints:
            return self.policy.acting(state, step, earned, rng)

        return sample_paths(self.mdp, choose, self.gamma, self.horizon, trajectories, rng)

    def causes(self, question: Question, sign: int, level: float) -> Causes | None:
        try:
            steps = max(1, self.last_step_shown(question))
        except OverBudget:
            return None
        return counted_causes(self.law.chain, steps, question, sign, level)

    @property
    def finishes(self) -> bool:
        return TrackingProcess(self.law.chain).finishes

    def sample(self, question: Question) -> Sample:
        chain = self.law.chain
        returns = self.simulate(question.trajectories, self.own_stream(question))
        length = discounted_steps(self.gamma, min(self.horizon, chain.longest)) + 1
        pad = 2 * chain.sum_error * chain.largest_reward * length
        return Sample(returns - pad, returns + pad, self.about, self.assumptions, self.range)


def _cdf(subject: AugmentedSubject, question: Question) -> CellBounds:
    return CellBounds(subject.law, question.alpha, question.tolerance, question.budget)


def _needs_a_chain(subject: AugmentedSubject, question: Question) -> NoReturn:
    raise NotApplicable(NO_TRANSFORM)


METHODS = [
    Method(
        name, _needs_a_chain, AugmentedSubject, "a policy that does not look at the return so far"
    )
    for name in ("azuma", "freedman", "subgaussian")
]
