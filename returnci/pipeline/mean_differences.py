"""Two models' means, case by case: their difference, who is better, and at what cost.

A case is a draw of the parameters and a scenario, and arrays are shaped (draws, scenarios). A model
that lacks either has length 1 along that axis, and so meets every case of the other.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from returnci.bounds.subject import Subject
from returnci.core.allowances import allowance
from returnci.core.compared import Difference, Plane
from returnci.core.results import Range
from returnci.core.settings import Question
from returnci.numerics.segments import Floats, Mask
from returnci.samples import order
from returnci.samples.sampled_tails import CONFIDENCE, lower_limit, upper_limit

# Validity: far more than the relative rounding of a mean, or of a sum of weights.
_ROUNDING = 1e-9
_PRICES = 201  # Looks only: the points of an acceptability curve.


@dataclass(frozen=True, eq=False)
class Means:
    """The exact mean of each case is within `errors` of `values`."""

    values: Floats
    errors: Floats
    scenarios: Floats  # their weights
    draws: int = 0

    @classmethod
    def of(cls, subject: Subject, question: Question) -> Self:
        if (cases := getattr(subject, "by_case", None)) is not None:
            shape = max(cases.draws, 1), -1
            values, spread = cases.means.reshape(shape), np.sqrt(cases.variances).reshape(shape)
            weights, draws, error = cases.weights.reshape(shape).sum(axis=0), cases.draws, 0.0
        else:
            found, weights, draws = subject.summary(question, ()), np.ones(1), 0
            values, spread = np.array([[found.mean]]), np.array([[found.std]])
            solved = found.error_bound if math.isinf(subject.horizon) else None
            error = math.inf if found.estimates else solved or 0.0
        size = np.nan_to_num(np.abs(values), posinf=0) + np.nan_to_num(spread, posinf=0)
        return cls(values, _ROUNDING * size + error, weights, draws)

    def plus(self, other: "Means", factor: float = 1.0) -> "Means":
        with np.errstate(invalid="ignore"):
            values = self.values + factor * other.values
        errors = allowance("means: rounding", self.errors + abs(factor) * other.errors)
        # Equal to the last digit is a tie, unless the two are only estimates.
        errors = np.where((values == 0) & np.isfinite(errors), 0, errors)
        scenarios = max(self.scenarios, other.scenarios, key=len)
        return Means(values, errors, scenarios, max(self.draws, other.draws))

    @cached_property
    def weights(self) -> Floats:
        return np.broadcast_to(self.scenarios / len(self.values), self.values.shape)

    def average(self, values: Floats | Mask | None = None) -> float:
        counted = self.weights > 0
        values = self.values if values is None else values
        with np.errstate(invalid="ignore"):
            return float(self.weights[counted] @ values[counted])

    def greatest(self, sign: int) -> Floats:
        """The most that sign times each mean can be."""
        with np.errstate(invalid="ignore"):
            most = sign * self.values + self.errors
        return np.where(np.isnan(most), np.inf, most)

    def _drawn(self, values: Any, question: Question) -> Any:
        """Independent cases: each draw, with a scenario that is drawn for it."""
        rng = np.random.default_rng(question.seed)
        chosen = rng.choice(len(self.scenarios), self.draws, p=self.scenarios)
        return values[np.arange(self.draws), chosen]

    def central(self, question: Question) -> Difference:
        """Each tail has delta / 2, whichever side the question asks of one run."""
        question = replace(question, side="both")
        return Difference(self.average(), 0.0 - self._top(-1, question), self._top(1, question))

    def _top(self, sign: int, question: Question) -> float:
        """What sign times the mean exceeds with no more than a tail's probability."""
        most = self.greatest(sign)
        if self.draws:
            rank = order.rank(self.draws, question, question.confidence)
            return float(np.sort(self._drawn(most, question))[-rank]) if rank else math.inf
        falling = np.argsort(-most[0])
        beyond = np.cumsum(self.scenarios[falling]) * (1 + _ROUNDING)
        return float(most[0, falling[np.searchsorted(beyond, question.alpha)]])

    def chance(self, sign: int, question: Question) -> Range:
        """That sign times the mean is above 0. With draws, both bounds hold at the confidence."""
        cases = self.greatest(-sign) < 0, self.greatest(sign) > 0  # surely, and possibly
        if not self.draws:
            return Range(*(1.0 if each.all() else min(self.average(each), 1.0) for each in cases))
        sure, possible = (int(self._drawn(each, question).sum()) for each in cases)
        doubt = 1 - (question.confidence or CONFIDENCE)
        doubt /= allowance("means: both ends of the chance to be better", 2, unpaid=1)
        low, high = lower_limit(sure, self.draws, doubt), upper_limit(possible, self.draws, doubt)
        return Range(float(low), float(high))


def plane(
    columns: Mapping[str, Means], weights: Mapping[str, float], good: int
) -> tuple[Plane | None, float | None]:
    """With the ratio, if the reward is an effect at one price less a cost. `good` is a gain's sign.

    Columns of one weight are added up, as when a strategy has a further cost of its own.
    """
    prices = sorted({good * weight for weight in weights.values() if weight})
    if len(prices) != 2 or not prices[0] < 0 < prices[1]:
        return None, None
    names = [[name for name in weights if good * weights[name] == each] for each in prices[::-1]]
    effect, cost = (reduce(Means.plus, [columns[name] for name in each]) for each in names)
    gain, spent = (
        each.average() if abs(each.average()) > each.average(each.errors) else 0.0
        for each in (effect, cost)
    )
    if not math.isfinite(
        sum(each.average(each.errors) + each.average() for each in (effect, cost))
    ):
        return None, None
    price, ratio = prices[1] / -prices[0], spent / gain if gain else None
    tried = np.linspace(0, 2 * np.clip(ratio or 0, price, 5 * price), _PRICES)
    shares = [effect.average(each * effect.values > cost.values) for each in tried]
    titles = " + ".join(names[0]), " + ".join(names[1])
    cases = effect.values.ravel(), cost.values.ravel()
    return Plane(titles, (gain, spent), cases, price, tried, np.array(shares)), ratio
