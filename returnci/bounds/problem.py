"""What every method is given: a return to bound, and the confidence asked for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

from returnci.core.errors import NotApplicable
from returnci.core.results import About, Interval, Range
from returnci.core.settings import Side
from returnci.law import extremes
from returnci.law.chainlaw import ChainLaw
from returnci.law.distribution import Distribution
from returnci.law.transform import Law
from returnci.model import moments
from returnci.model.chain import Chain
from returnci.model.moments import Moments
from returnci.numerics import evaluation
from returnci.numerics.evaluation import Values
from returnci.simulation.sampling import ChainProcess, Process
from returnci.systems.features.features import Features
from returnci.systems.grid.controlled import Controlled

T = TypeVar("T")
Structure = Controlled | Features
_LARGE = 20_000
# Work that does not depend on the horizon. It is filed under all that it does depend on, and not
# kept in a `Problem`, from which `replace` would carry it over to another chain or discount.
_LASTING: WeakKeyDictionary[Chain, dict[Any, Any]] = WeakKeyDictionary()

AS_GIVEN = "The transition probabilities, rewards and start are exactly those of the model."


@dataclass(frozen=True)
class Question:
    delta: float
    side: Side = "both"
    tolerance: float = 0.01
    budget: float = 1.0

    @property
    def alpha(self) -> float:
        """The probability that each bounded tail may have."""
        return self.delta / 2 if self.side == "both" else self.delta


class Subject(ABC):
    """A return whose law is known, with the work on it that the methods share."""

    gamma: float
    horizon: float
    about: About
    assumptions: tuple[str, ...]

    @property
    @abstractmethod
    def law(self) -> Law: ...

    @abstractmethod
    def at(self, horizon: float) -> Self:
        """The same run up to another horizon."""

    @property
    def range(self) -> Range:
        return self.law.range

    @cached_property
    def _shared(self) -> dict[Any, Any]:
        return {}

    def shared(self, work: Callable[[Self, Question], T], question: Question) -> T:
        """Do work that several methods need only once."""
        if (work, question) not in self._shared:
            self._shared[work, question] = work(self, question)
        return self._shared[work, question]

    def distribution(self, question: Question) -> Distribution:
        """What is known of the law so far. `sharp` goes on from where `chernoff` stopped."""
        return self.shared(_distribution, question)

    def interval(
        self,
        method: str,
        question: Question,
        ends: Range,
        assumptions: tuple[str, ...],
        **extras: Any,
    ) -> Interval:
        if not (question.side == "both" and self.plainly_possible(ends)):
            ends, extras["_possible"] = clipped(ends, self.range, question.side), self.range
        assumptions = self.assumptions + assumptions
        return Interval(ends.low, ends.high, method, self.about, assumptions, **extras)

    def rough_ends(self, question: Question) -> Range:
        """Ends that take no pass over the run, to fall back on."""
        return self.range

    def plainly_possible(self, ends: Range) -> bool:
        """Whether it is cheap to see that these ends lie within the range."""
        return False


def clipped(ends: Range, possible: Range, side: Side) -> Range:
    """Clip a method's ends to what is possible, and open the side that was not asked for."""
    return Range(
        ends.low if side != "upper" and ends.low > possible.low else possible.low,
        ends.high if side != "lower" and ends.high < possible.high else possible.high,
    )


def _distribution(subject: Subject, question: Question) -> Distribution:
    return Distribution(subject.law, question.alpha, question.tolerance, question.budget)


@dataclass(frozen=True, eq=False)
class Problem(Subject):
    """The return of a chain."""

    chain: Chain
    gamma: float
    horizon: float
    about: About = "model"
    assumptions: tuple[str, ...] = (AS_GIVEN,)
    structure: Structure | None = None

    def __post_init__(self) -> None:
        if math.isinf(self.horizon):
            _ = self.equation  # Refuses a return that diverges.

    @cached_property
    def equation(self) -> evaluation.Bellman:
        return evaluation.bellman(self.chain, self.gamma)

    @cached_property
    def values(self) -> Values | None:
        """The infinite-horizon values, if they exist. At an infinite horizon they always do."""
        try:
            return self.lasting(_values)
        except NotApplicable:
            if math.isinf(self.horizon):
                raise
            return None

    @cached_property
    def moments(self) -> Moments:
        if math.isinf(self.horizon) and self.values is not None:
            return moments.infinite_moments(self.chain, self.gamma, self.values.values)
        return moments.finite_moments(self.chain, self.gamma, int(self.horizon))

    @cached_property
    def law(self) -> ChainLaw:
        least, greatest = (
            extremes.greatest_return(self.chain, sign, self.gamma, self.horizon) for sign in (-1, 1)
        )
        return ChainLaw(
            self.chain, self.gamma, self.horizon, lambda: self.moments, 0.0 - least, greatest
        )

    def at(self, horizon: float) -> Self:
        return replace(self, horizon=horizon)

    def plainly_possible(self, ends: Range) -> bool:
        """One run past each end shows it, and saves two passes over a large chain at each step."""
        chain, horizon = self.chain, self.horizon
        if len(chain.reward) < _LARGE or horizon == math.inf:
            return False
        if self.values is None:
            return False
        low, high = (
            extremes.attained(chain, sign, self.gamma, int(horizon), self.values.values)
            for sign in (-1, 1)
        )
        return -low < ends.low and ends.high < high

    def lasting(self, work: Callable[..., T], *arguments: Any) -> T:
        """Do work that is the same at every horizon only once."""
        known = _LASTING.setdefault(self.chain, {})
        key = work, self.gamma, self.structure, arguments
        if key not in known:
            known[key] = work(self, *arguments)
        return known[key]

    def process(self) -> Process:
        """What to simulate: the system itself, where the chain only stands in for one."""
        structure = self.structure
        return structure if isinstance(structure, Controlled) else ChainProcess(self.chain)


def _values(problem: Problem) -> Values:
    found = problem.equation.solve(evaluation.tolerance_for(problem.chain.largest_reward))
    return found if found.error_bound <= evaluation.TOLERANCE else problem.equation.polish(found)
