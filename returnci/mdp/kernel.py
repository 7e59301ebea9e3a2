"""Products with a matrix of probabilities: plain, of moments, of maxima, in logs, and tilted.

The last two report their cost in operations. One operation is a multiply-add of a sparse product.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from returnci.mdp import segments
from returnci.mdp.segments import Floats

# Dense products do this many multiply-adds in one operation, and an exp or a log takes this many.
_DENSE_SPEED = 16
EXP_COST = 8
_TINY = 4_096
_CANCELLED = 1e-4
_BLOCK = 1 << 22
# Under one shared scale, terms below e^-500 are raised to that. Beside a sum above e^-440, which
# is checked, the difference is far below rounding.
_FLOOR, _SAFE = 500.0, 440.0


class Identity:
    """The kernel that moves nothing."""

    cost = 0.0
    terms = 0

    def pull_moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return mean, variance

    def pull_maximum(self, values: Floats) -> Floats:
        return values

    def push(self, mass: Floats) -> Floats:
        return mass

    def pull_logs(self, logs: Floats) -> tuple[Floats, float]:
        return logs, 0.0

    def push_tilted(self, mass: Floats, here: Floats, there: Floats) -> tuple[Floats, float]:
        return mass, 0.0


class Kernel:
    """Moves from the rows of a matrix to its columns. No row is empty; an entry may repeat."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix = matrix
        cells = matrix.shape[0] * matrix.shape[1]
        dense = cells <= max(_TINY, _DENSE_SPEED * matrix.nnz / 2)
        self._product: Any = matrix.toarray() if dense else matrix
        self._transposed = self._product.T
        self._one_a_row = matrix.nnz == matrix.shape[0]
        self.cost = float(cells / _DENSE_SPEED if dense else matrix.nnz)  # of one column

    @cached_property
    def terms(self) -> int:
        """The most terms in any sum, in either direction."""
        matrix = self._matrix
        return int(max(np.diff(matrix.indptr).max(), np.bincount(matrix.indices).max()))

    @cached_property
    def _log_weights(self) -> Floats:
        return np.log(self._matrix.data)

    @cached_property
    def _full(self) -> bool:
        return isinstance(self._product, np.ndarray) and bool(self._product.all())

    def pull_moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of each row's mixture."""
        matrix, centre = self._matrix, mean[np.abs(mean).argmin()]
        offset = mean - centre
        first, second = (self._product @ np.column_stack([offset, offset * offset + variance])).T
        mixed = second - first * first
        if (mixed >= _CANCELLED * second).all():
            return centre + first, mixed
        # The difference of squares lost its digits, so centre each row by itself.
        anchor = mean[matrix.indices[matrix.indptr[:-1]]]
        offset = mean[matrix.indices] - segments.spread_out(anchor, matrix.indptr)
        first = segments.sums(matrix.data * offset, matrix.indptr)
        offset -= segments.spread_out(first, matrix.indptr)
        mixed = segments.sums(matrix.data * offset * offset, matrix.indptr)
        return anchor + first, mixed + self._product @ variance

    def pull_maximum(self, values: Floats) -> Floats:
        """The greatest value that each row can reach."""
        if self._full:
            return np.full(self._matrix.shape[0], values.max())
        return segments.maxima(values.take(self._matrix.indices), self._matrix.indptr)

    def push(self, mass: Floats) -> Floats:
        return self._transposed @ mass

    def pull_logs(self, logs: Floats) -> tuple[Floats, float]:
        """log(matrix @ exp(logs)), for any spread of the logs."""
        matrix, count = self._matrix, logs.shape[1]
        if self._one_a_row:
            return logs[matrix.indices] + self._log_weights[:, None], 2.0 * matrix.nnz * count
        top = logs.max(axis=0)
        scaled = logs - top
        np.maximum(scaled, -_FLOOR, out=scaled)
        result = self._product @ np.exp(scaled, out=scaled)
        cost = (self.cost + EXP_COST * sum(matrix.shape)) * count
        if result.min() > np.exp(-_SAFE):
            np.log(result, out=result)
            result += top
            return result, cost
        unsafe = result.min(axis=0) <= np.exp(-_SAFE)
        result[:, ~unsafe] = np.log(result[:, ~unsafe]) + top[~unsafe]
        columns, width = np.flatnonzero(unsafe), max(1, _BLOCK // matrix.nnz)
        for begin in range(0, len(columns), width):
            block = columns[begin : begin + width]
            result[:, block] = self._row_by_row(logs[:, block])
        return result, cost + 3 * EXP_COST * matrix.nnz * len(columns)

    def _row_by_row(self, logs: Floats) -> Floats:
        first = self._matrix.indptr
        terms = logs[self._matrix.indices] + self._log_weights[:, None]
        peak = segments.maxima(terms, first)
        terms -= segments.spread_out(peak, first)
        return peak + np.log(segments.sums(np.exp(np.maximum(terms, -_FLOOR)), first))

    def push_tilted(self, mass: Floats, here: Floats, there: Floats) -> tuple[Floats, float]:
        """Push with the weights matrix[i, j] exp(there[j] - here[i]), whose rows sum to 1.

        `mass` is overwritten.
        """
        matrix, count, top = self._matrix, mass.shape[1], there.max()
        if top - here.min() < _SAFE:
            mass *= np.exp(top - here)[:, None]
            mass = self._transposed @ mass
            mass *= np.exp(there - top)[:, None]
            return mass, self.cost * count + (count + EXP_COST) * sum(matrix.shape)
        logs = there[matrix.indices] - segments.spread_out(here, matrix.indptr)
        weights = np.exp(logs + self._log_weights)
        tilted = sparse.csc_array((weights, matrix.indices, matrix.indptr), matrix.shape[::-1])
        return tilted @ mass, (count + 3 * EXP_COST) * matrix.nnz
