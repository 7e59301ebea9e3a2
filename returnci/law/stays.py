"""The transform of a run in continuous time that ends, with no discount, by linear solves.

It is that of the chain of the jumps, with a factor 1 / (1 - z c / q) for each stay in a state of
income c and exit rate q. How stiff the chain is plays no part in the cost.
"""

from typing import Any

import numpy as np

from returnci.core.allowances import allowance
from returnci.law import reward_transforms
from returnci.law.solves import SolvedTransform, System
from returnci.law.transform import Complexes
from returnci.model.chain import Chain
from returnci.model.rates import Regime
from returnci.model.rewards import RandomRewards
from returnci.numerics import segments
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import Work


def jump_chain(regime: Regime, start: Floats, reward: Any, resting: Any) -> Chain:
    """`reward` is by jump. A state with no jump gets a loop, which pays its `resting`."""
    idle = np.flatnonzero(regime.exit == 0)
    at, chance = regime.first[idle], regime.rate / regime.exit[regime.source]
    return Chain(
        segments.boundaries(np.maximum(np.diff(regime.first), 1)),
        np.insert(chance, at, 1.0),
        np.insert(reward, at, resting[idle]),
        np.insert(regime.target, at, idle),
        start,
        np.arange(regime.size),
    )


class Stays:
    """A regime's system, whose rewards number the pairs of a mean stay and a jump's reward."""

    def __init__(self, regime: Regime, start: Floats) -> None:
        stay = regime.income[regime.source] / regime.exit[regime.source]
        means, place = np.unique(stay, return_inverse=True)
        rows = int(regime.paid.max()) + 1
        pairs, pair = np.unique(place * rows + regime.paid, return_inverse=True)
        self.stay, self.paid = np.append(0.0, means[pairs // rows]), np.append(0, pairs % rows)
        numbers = np.where((stay != 0) | (regime.paid > 0), pair + 1.0, 0.0)
        chain = jump_chain(regime, start, numbers, regime.income)
        self.system, self.rounding = System(chain, regime.trapped), dot_error(chain.most_outcomes)


class StayTransform(SolvedTransform):
    def __init__(self, stays: Stays, rewards: RandomRewards, sign: int, tiny: float) -> None:
        pairs, code = np.unique(stays.system.reward.astype(np.intp), return_inverse=True)
        rows, self._paid = np.unique(stays.paid[pairs], return_inverse=True)
        self._rewards, self._stay = rewards.take(rows).times(sign), sign * stays.stay[pairs]
        self._tiny, self._rounding = tiny, allowance("stays: rounding", 4 * stays.rounding)
        # These only set a scale, and bound the rounding of an angle a second time.
        typical = self._stay + np.nan_to_num(self._rewards.mean, posinf=0, neginf=0)[self._paid]
        super().__init__(stays.system, typical[code], np.full(stays.system.size, np.inf))
        self.distinct, self.code = self._stay, code

    def _paying(self, tilt: float, spacing: float, orders: range, work: Work) -> list[Any]:
        arguments = np.array([tilt]), np.array([spacing]), orders, self._tiny, work
        return [each[:, 0] for each in reward_transforms.transform(self._rewards, *arguments)]

    def exponents(self, tilt: float, gain: Floats) -> tuple[Floats, Floats]:
        logs, _, errors = self._paying(tilt, 0.0, range(1), Work(np.inf))
        room = 1 - tilt * self._stay
        logs = np.where(room > 0, logs[self._paid] - np.log(room), np.inf)
        errors = errors[self._paid, 0] + self._rounding * (1 + 1 / room) + 4 * EPS * np.abs(logs)
        return logs[self.code] + tilt * gain, errors[self.code] + 4 * EPS * tilt * np.abs(gain)

    def rotations(
        self, tilt: float, spacing: float, orders: range, work: Work
    ) -> tuple[Complexes, Any]:
        _, values, errors = self._paying(tilt, spacing, orders, work)
        room = 1 - tilt * self._stay
        turned = 1 - 1j * np.outer(self._stay / room, spacing * np.array(orders))
        return values[self._paid] / turned, errors.max(axis=0) + self._rounding * (
            2 + 1 / room.min()
        )
