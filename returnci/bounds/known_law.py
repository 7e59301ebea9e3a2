"""A subject whose law is known: a finite model, or a linear-Gaussian system."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from returnci.bounds.distribution import Distribution
from returnci.bounds.radii import FADED
from returnci.bounds.subject import Subject, Summary
from returnci.bounds.tails import LawTails, Tails
from returnci.core.errors import NotApplicable
from returnci.core.results import Check, FeatureSpread, Range
from returnci.core.settings import Question
from returnci.law.cdf import CdfBounds
from returnci.law.transform import Law, Trap
from returnci.numerics.discount import fading_steps
from returnci.simulation import sampling

ROUNDING = "Floating-point rounding is padded for, not formally verified."
NEEDS_LAW = "a model whose law is known"
_GRID = "it is that of a continuous system, and all the runs would share the error of its grid."


class KnownLaw(Subject, ABC):
    # Whether the law is that of a grid, which stands for the system that is simulated.
    gridded: ClassVar[bool] = False
    has_causes: ClassVar[bool] = False  # whether `causes` can give any

    @property
    @abstractmethod
    def law(self) -> Law: ...

    def at(self, horizon: float) -> Self:
        """The same run up to another horizon."""
        return replace(self, horizon=horizon)  # type: ignore[type-var]

    def last_step_shown(self, question: Question) -> int:
        """Where a figure against time ends. With no horizon and no discount, a subclass says."""
        return int(self.horizon) if self.horizon < np.inf else fading_steps(self.gamma, FADED)

    @property
    @abstractmethod
    def step_cost(self) -> float:
        """About how many operations an interval takes for each step of the horizon."""

    def lasts_within(self, question: Question, steps: float) -> bool:
        """Whether `last_step_shown` is at most so many steps."""
        return self.last_step_shown(question) <= steps

    @property
    def large(self) -> bool:
        """Whether the model has so many states that nothing is done for it beyond the answer."""
        return False

    @property
    def finishes(self) -> bool:
        """Whether every simulated run is known to stop earning in the end."""
        return False

    @property
    def range(self) -> Range:
        return self.law.range

    def mean_and_std(self, question: Question) -> tuple[float, float]:
        return self.law.mean, self.law.std

    def summary(self, question: Question, methods: Collection[str]) -> Summary:
        return Summary(mean=self.law.mean, std=self.law.std)

    def remarks(self, question: Question, methods: Collection[str]) -> list[str]:
        return [self.trap.note] if self.trap else []

    def cdf(self, question: Question) -> CdfBounds:
        """What is known of the law so far. `sharp` goes on from where `chernoff` stopped."""
        return self.shared(_cdf, question)

    @property
    def trap(self) -> Trap | None:
        """Where some runs earn for ever, if this kind of subject can bound the others."""
        return None

    @property
    def no_sum(self) -> str:
        """Why this return cannot be added to another, if it cannot."""
        if not self.trap:
            return _GRID if self.gridded else ""
        return (
            f"with probability {self.trap.chance.high:.3g} a run goes on earning for ever. Set a "
            "finite horizon or a gamma below 1, or list the states that end a run under `terminal`."
        )

    def distribution(self, question: Question) -> Distribution:
        return replace(
            super().distribution(question),
            assumptions=(*self.assumptions, ROUNDING),
            _moments=partial(self.mean_and_std, question),
            _law=lambda: self.law,
            _no_sum=self.no_sum,
        )

    def tails(self, question: Question) -> Tails:
        return LawTails(self.about, (*self.assumptions, ROUNDING), self.cdf(question))

    def rough_ends(self, question: Question) -> Range:
        """Ends that take no pass over the run, to fall back on."""
        return self.range

    def check(self, question: Question, methods: Collection[str]) -> Check:
        """Simulated runs, against which to see the intervals of these methods."""
        if self.trap:
            return Check(notes=("Not simulated: some runs never end.",))
        try:
            return self.checked(question, methods)
        except NotApplicable as error:
            if error.key != ("horizon",):
                raise
            return Check(notes=(f"Not simulated: {error}",))

    def checked(self, question: Question, methods: Collection[str]) -> Check:
        """Those runs. If they are too long, it raises an error with the key `horizon`."""
        rng = np.random.default_rng(question.seed)
        return Check(self.simulate(question.trajectories, rng), "the model")

    def own_stream(self, question: Question) -> np.random.Generator:
        """Random numbers for `sample`, so that the check by simulation sees other runs."""
        if isinstance(question.seed, np.random.Generator):
            return question.seed
        return np.random.default_rng(question.seed).spawn(1)[0]

    def check_limits(self, question: Question) -> None:
        """Refuse too many simulated steps before any work. Runs that finish early are allowed."""
        if sampling.too_many(self.gamma, self.horizon, question.trajectories) and not self.finishes:
            self.check(question, ())

    def feature_spread(self) -> FeatureSpread | None:
        return None


def _cdf(subject: KnownLaw, question: Question) -> CdfBounds:
    return CdfBounds(subject.law, question.alpha, question.tolerance, question.budget)
