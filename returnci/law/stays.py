"""The transform of a run in continuous time that ends, with no discount, by linear solves.

It is that of the chain of the jumps, with a factor 1 / (1 - z c / q) for each stay in a state of
income c and exit rate q. How stiff the chain is plays no part in the cost.
"""

import math
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.law import reward_transforms
from returnci.law.solves import SolvedTransform, System
from returnci.law.transform import Complexes
from returnci.model.chain import Chain
from returnci.model.rates import Regime
from returnci.model.rewards import RandomRewards
from returnci.numerics import graph, segments
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats, Ints
from returnci.numerics.work import Work

# Speed and width only. Iteration is tried if a band would take so many operations for each entry,
# and a sparse order if it would take fewer than the second number in all.
_WIDE, _MOST_FILL, _MOST_SWEEPS, _RESIDUAL = 3_000, 2e10, 100, 1e-11
_SWEEP_COST, _FACTOR_COST = 12, 60  # The same: operations for an entry of a matrix, or a factor.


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


class Equations(System):
    """Solved the cheaper way: by factors in an order that keeps them sparse, or by iteration.

    Either is checked by its residual.
    """

    _sweeps, _operations = 0, math.inf

    def _order(self, within: sparse.csr_array) -> Ints:
        order, size = super()._order(within), within.shape[0]
        place = graph.inverse(order)
        band = np.abs(place[within.indices] - segments.spread_out(place, within.indptr)).max(
            initial=0
        )
        matrix = sparse.csc_array(sparse.eye_array(size) - within)
        if size * float(band) ** 2 > _WIDE * matrix.nnz:
            steps: list[int] = []
            _, failed = scipy.sparse.linalg.bicgstab(
                matrix,
                np.ones(size),
                rtol=_RESIDUAL,
                maxiter=_MOST_SWEEPS,
                callback=lambda _: steps.append(1),
            )
            if not failed:
                self._sweeps = 3 * len(steps) + 10
                self._operations = _SWEEP_COST * len(steps) * matrix.nnz
                return order
        if size * float(band) ** 2 < _MOST_FILL and band > 2:
            with suppress(RuntimeError):
                found = scipy.sparse.linalg.splu(matrix, "COLAMD", diag_pivot_thresh=0.0)
                products = np.diff(found.L.indptr) @ np.bincount(found.U.indices).astype(float)
                self._operations = _FACTOR_COST * found.nnz + 2 * products
                return graph.inverse(found.perm_c)
        return order

    def _fill(self, front: Floats) -> float:
        return self._operations if self._operations < math.inf else super()._fill(front)

    def _solved(self, matrix: sparse.csc_array, right: NDArray[Any]) -> NDArray[Any]:
        if not self._sweeps:
            return super()._solved(matrix, right)
        with np.errstate(all="ignore"):
            # From 0, a right-hand side with few entries can make the method break down.
            terms = {"x0": np.ones_like(right), "rtol": _RESIDUAL, "maxiter": self._sweeps}
            return scipy.sparse.linalg.bicgstab(matrix, right, **terms)[0]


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
        self.system = Equations(chain, regime.trapped)
        self.rounding = dot_error(chain.most_outcomes)


class StayTransform(SolvedTransform):
    def __init__(self, stays: Stays, rewards: RandomRewards, sign: int, tiny: float) -> None:
        pairs, code = np.unique(stays.system.reward.astype(np.intp), return_inverse=True)
        rows, self._paid = np.unique(stays.paid[pairs], return_inverse=True)
        self._rewards, self._stay = rewards.take(rows).times(sign), sign * stays.stay[pairs]
        self._tiny, self._rounding = tiny, allowance("stays: rounding", 4 * stays.rounding)
        # No reward is left for the base class to turn, since `rotations` bounds all the rounding.
        super().__init__(stays.system, np.zeros(len(code)), np.full(stays.system.size, np.inf))
        self.distinct, self.code = self._stay, code

    @cached_property
    def _means(self) -> Floats:
        typical = self._stay + np.nan_to_num(self._rewards.mean, posinf=0, neginf=0)[self._paid]
        return SolvedTransform(self.system, typical[self.code], self._greatest)._means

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
