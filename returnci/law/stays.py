"""The equations for the transform of a run in continuous time that ends, with no discount.

They are those of the chain of the jumps, with a factor 1 / (1 - z c / q) for each stay in a state
of income c and exit rate q. How stiff the chain is plays no part in the cost.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import sparse

from returnci.law.solves import System
from returnci.model.chain import Chain
from returnci.model.rates import Regime
from returnci.numerics import graph, segments
from returnci.numerics.segments import Floats, Ints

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


class Stays(System):
    """By outcome, `stay` is the mean income before its jump, and `paid` the row of its reward.

    It is solved the cheaper way: by factors in an order that keeps them sparse, or by iteration.
    Either is checked by its residual.
    """

    _sweeps, _operations = 0, math.inf

    def __init__(self, regime: Regime, start: Floats) -> None:
        stay = regime.income[regime.source] / regime.exit[regime.source]
        numbers = np.where((stay != 0) | (regime.paid > 0), np.arange(1.0, len(stay) + 1), 0)
        super().__init__(jump_chain(regime, start, numbers, regime.income), regime.trapped)
        jump = self.reward.astype(np.intp)
        self.stay, self.paid = np.append(0, stay)[jump], np.append(0, regime.paid)[jump]

    def _order(self, within: sparse.csr_array) -> Ints:
        order, size = super()._order(within), within.shape[0]
        place = graph.inverse(order)
        distances = np.abs(place[within.indices] - segments.spread_out(place, within.indptr))
        band, matrix = float(distances.max(initial=0)), (sparse.eye_array(size) - within).tocsc()
        if size * band**2 > _WIDE * matrix.nnz:
            steps: list[object] = []
            terms = {"rtol": _RESIDUAL, "maxiter": _MOST_SWEEPS, "callback": steps.append}
            if scipy.sparse.linalg.bicgstab(matrix, np.ones(size), **terms)[1] == 0:
                self._sweeps = 3 * len(steps) + 10
                self._operations = _SWEEP_COST * len(steps) * matrix.nnz
                return order
        if size * band**2 < _MOST_FILL and band > 2:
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
