"""What every method is given: a return to bound, and the confidence asked for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from returnci.errors import NotApplicable
from returnci.law.chainlaw import ChainLaw
from returnci.law.distribution import Distribution
from returnci.mdp import evaluation, extremes, moments
from returnci.mdp.chain import Chain
from returnci.mdp.evaluation import Values
from returnci.mdp.moments import Moments
from returnci.results import About, Interval, Range
from returnci.settings import Side

T = TypeVar("T")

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


@dataclass(frozen=True, eq=False)
class Problem:
    """The return of a chain, with the facts about it that the methods share."""

    chain: Chain
    gamma: float
    horizon: float
    about: About = "model"
    assumptions: tuple[str, ...] = (AS_GIVEN,)
    _shared: dict[Any, Any] = field(default_factory=dict, init=False)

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
            found = self.equation.solve(evaluation.tolerance_for(self.chain.largest_reward))
            accurate = found.error_bound <= evaluation.TOLERANCE
            return found if accurate else self.equation.polish(found)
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
        return ChainLaw(self.chain, self.gamma, self.horizon, self.moments, 0.0 - least, greatest)

    @property
    def range(self) -> Range:
        return self.law.range

    def distribution(self, question: Question) -> Distribution:
        """What is known of the law so far. `sharp` goes on from where `chernoff` stopped."""
        return self.shared(_distribution, question)

    def at(self, horizon: float) -> "Problem":
        """The same run up to another horizon. The values are not solved for again."""
        other = replace(self, horizon=horizon)
        vars(other)["values"] = self.values
        return other

    def shared(self, work: Callable[["Problem", Question], T], question: Question) -> T:
        """Do work that several methods need only once."""
        if (work, question) not in self._shared:
            self._shared[work, question] = work(self, question)
        return self._shared[work, question]

    def interval(
        self,
        method: str,
        question: Question,
        ends: Range,
        assumptions: tuple[str, ...],
        **extras: Any,
    ) -> Interval:
        """Clip a method's ends to what is possible, and open the side that was not asked for."""
        possible = self.range
        low = ends.low if question.side != "upper" and ends.low > possible.low else possible.low
        high = (
            ends.high if question.side != "lower" and ends.high < possible.high else possible.high
        )
        return Interval(low, high, method, self.about, self.assumptions + assumptions, **extras)


def _distribution(problem: Problem, question: Question) -> Distribution:
    return Distribution(problem.law, question.alpha, question.tolerance, question.budget)
