"""A run that has the same few returns in every scenario or draw, as one batch of transforms.

docs/derivations/scenarios.md has the derivation.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.law import support
from returnci.law.chainlaw import ChainLaw
from returnci.law.mixtures import Scaled
from returnci.law.transform import Complexes, Surrogate, Transform
from returnci.numerics import segments
from returnci.numerics.discount import discounted_steps
from returnci.numerics.rounding import UNDERFLOW, dot_error
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import STEP_COST, Work

# Speed and memory only: a case's most returns, and a step's most outcomes and the cost of one.
_MOST_ATOMS, _MOST_OUTCOMES, _LIST_COST = 128, 2_000_000, 100


@dataclass(frozen=True, eq=False)
class FewValues:
    """Returns that take the same few values in every case. The transform is a matrix product."""

    values: Floats  # ascending, or descending
    chances: Floats  # (cases, values)
    error: float  # of each chance, relative to it
    blur: float  # of each value

    @staticmethod
    def of(law: ChainLaw, work: Work, weights: Floats | None = None) -> "FewValues | None":
        """Follow each pair of a state and a return so far, unless they become too many.

        Given the cases' `weights`, it is their mixture as one case, which may have more values.
        """
        schedule, gamma = law.schedule, law.gamma
        state: Any = np.flatnonzero(schedule.start)
        code: Any = np.zeros(len(state), np.intp)
        mass, values = schedule.start[state], np.zeros(1)
        steps, error, most = 0, 0.0, _MOST_ATOMS * (1 if weights is None else law.blocks)
        while steps < schedule.steps(law.horizon) and not schedule.finished[state].all():
            chain = schedule.term(steps, law.horizon)
            outcomes = np.diff(chain.first)[state].sum()
            if outcomes > _MOST_OUTCOMES or not work.affords(
                _LIST_COST * outcomes + 80 * STEP_COST
            ):
                return None
            outcome, first = segments.select(state, chain.first)
            before = segments.owners(first)
            earned = values[code[before]] + gamma**steps * chain.reward[outcome]
            values, code = np.unique(earned, return_inverse=True)
            if len(values) > most:
                return None
            pairs = chain.next_state[outcome].astype(np.intp) * len(values) + code
            pairs, mass, joined = segments.totals(pairs, mass[before] * chain.probability[outcome])
            state, code = pairs // len(values), pairs % len(values)
            steps, error = steps + 1, error + dot_error(joined)
        case, shape = state // (schedule.size // law.blocks), (law.blocks, len(values))
        if weights is not None:
            mass, case, shape = mass * weights[case], 0 * case, (1, len(values))
        chances = np.bincount(case * len(values) + code, mass, math.prod(shape)).astype(float)
        error += 2 * dot_error(int(np.bincount(case).max()) + len(values))
        blur = support.summation_error(schedule, gamma, steps) * discounted_steps(gamma, steps)
        blur = allowance("batch: rounding of a listed return", blur * schedule.largest_reward)
        return FewValues(values, chances.reshape(shape), error, blur)

    def surrogate(self, sign: int) -> Surrogate:
        own = replace(self, values=sign * self.values)
        return Surrogate(own, Range(-self.blur, self.blur), float(own.values.max()))

    def cost(self, tilts: int) -> float:
        return 3 * STEP_COST + tilts * len(self.chances) * (4 + len(self.values) / 4)

    def rounding(self, sizes: Any) -> Any:
        """The relative error of a term at arguments of this size. A log is below 750 in size."""
        exponents = allowance("batch: rounding of a listed term", sizes * np.abs(self.values).max())
        return self.error + 8 * EPS * (exponents + 100)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        work.spend(self.cost(4 * len(tilts)))
        top = self.values.max()
        sums = self.chances @ np.exp(np.outer(self.values - top, tilts)) + UNDERFLOW
        return np.log(sums) + top * tilts, self.rounding(tilts)

    def tilted(self, tilt: float, work: Work) -> "TiltedValues":
        work.spend(self.cost(8))
        top = self.values.max()
        terms = self.chances * np.exp(tilt * (self.values - top))
        sums = terms.sum(axis=1, keepdims=True) + UNDERFLOW
        return TiltedValues(np.log(sums) + top * tilt, replace(self, chances=terms / sums), tilt)


@dataclass(frozen=True, eq=False)
class TiltedValues:
    cumulant: Any
    law: FewValues  # under the tilt
    tilt: float

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        work.spend(self.law.cost(len(orders)))
        frequencies = spacing * np.arange(orders.start, orders.stop)
        turns = np.exp(1j * np.outer(self.law.values, frequencies))
        values = (self.law.chances @ turns.view(float)).view(complex)
        return values, 2 * self.law.rounding(self.tilt + frequencies)


def exposed(transform: Transform, exposure: float) -> Transform:
    """That of the return times an exposure."""
    if isinstance(transform, FewValues):  # Its errors cover the rounding of these products.
        return replace(transform, values=exposure * transform.values)
    return transform if exposure == 1 else Scaled(transform, exposure)
