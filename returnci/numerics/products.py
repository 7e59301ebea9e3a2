"""The map from values to reward + gamma P values, in the form that is fastest for P.

A large sparse P is cut into bands of rows, one a thread. Each row is summed by one thread in its
stored order, so the result does not depend on their number. A dense P keeps equal rows once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from returnci.numerics import threads
from returnci.numerics.segments import Floats, Ints

Backup = Callable[[Floats], Floats]

_DENSE_SHARE = 1 / 3  # Speed only: with this share of entries stored, a dense product is faster.
_BAND_ENTRIES = 2_500_000  # Speed only: with fewer entries, a thread costs more than it gains.


@dataclass(frozen=True, eq=False)
class Sparse:
    matrix: sparse.csr_array

    def backup(self, reward: Floats, values: Floats) -> Floats:
        """reward + P values."""
        cuts = _cuts(len(reward), self.matrix.nnz)
        return _backup([(cut, self._band(cut)) for cut in cuts], reward, values)

    def following(self, rows: Ints, reward: Floats, gamma: float) -> Backup:
        """The map of these rows, whose rewards are given."""

        def band(cut: slice) -> tuple[slice, sparse.csr_array]:
            matrix = self.matrix[rows[cut]]
            matrix.data *= gamma
            return cut, matrix

        entries = self.matrix.nnz * len(rows) // self.matrix.shape[0]
        bands = threads.each(band, _cuts(len(rows), entries))
        return lambda values: _backup(bands, reward, values)

    def _band(self, cut: slice) -> sparse.csr_array:
        """A view. Both slicing and scipy's constructor would copy the entries."""
        whole = self.matrix
        if cut.stop - cut.start == whole.shape[0]:
            return whole
        first = whole.indptr[cut.start : cut.stop + 1]
        band = sparse.csr_array((cut.stop - cut.start, whole.shape[1]))
        band.data, band.indices = (a[first[0] : first[-1]] for a in (whole.data, whole.indices))
        band.indptr = first - first[0]
        return band


def _cuts(rows: int, entries: int) -> list[slice]:
    count = max(1, min(entries // _BAND_ENTRIES, rows, threads.available()))
    return [slice(*ends) for ends in pairwise(rows * k // count for k in range(count + 1))]


def _backup(bands: list[tuple[slice, sparse.csr_array]], reward: Floats, values: Floats) -> Floats:
    if len(bands) == 1:
        result = bands[0][1] @ values
        result += reward
        return result
    result = np.empty(len(reward))
    threads.each(lambda band: np.add(band[1] @ values, reward[band[0]], result[band[0]]), bands)
    return result


@dataclass(frozen=True, eq=False)
class Dense:
    distinct: Floats  # (distinct rows, states)
    which: Ints  # (rows,)

    def backup(self, reward: Floats, values: Floats) -> Floats:
        return self.pull(values) + reward

    def pull(self, values: Floats) -> Floats:
        return self.distinct.dot(values).take(self.which, axis=0)

    def push(self, mass: Floats) -> Floats:
        """The product with the transpose. No term meets more additions than in the plain one."""
        return self.distinct.T.dot(self._merging @ mass)

    @cached_property
    def _merging(self) -> sparse.csr_array:
        rows = np.arange(len(self.which))
        return sparse.csr_array((np.ones(len(rows)), (self.which, rows)))

    def following(self, rows: Ints, reward: Floats, gamma: float) -> Backup:
        which = self.which[rows]
        used = np.bincount(which) > 0
        matrix, which = self.distinct[np.flatnonzero(used)], (np.cumsum(used) - 1)[which]
        matrix *= gamma
        return lambda values: matrix.dot(values).take(which) + reward


def operator_of(matrix: sparse.csr_array) -> Sparse | Dense:
    height, width = matrix.shape
    if matrix.nnz < _DENSE_SHARE * height * width:
        return Sparse(matrix)
    return without_repeats(_as_dense(matrix))


def without_repeats(full: Floats) -> Dense:
    height, width = full.shape
    # Equal rows have equal fingerprints. A row that only shares a fingerprint stands for itself.
    prints = np.einsum("ij,j->i", full, np.sin(np.arange(1.0, width + 1)))
    _, first, group = np.unique(prints, return_index=True, return_inverse=True)
    if len(first) == height:
        return Dense(full, np.arange(height))
    like = first[group]
    copies = np.flatnonzero(like != np.arange(height))
    unequal = copies[(full[copies] != full[like[copies]]).any(axis=1)]
    like[unequal] = unequal
    kept, which = np.unique(like, return_inverse=True)
    return Dense(full[kept], which)


def _as_dense(matrix: sparse.csr_array) -> Floats:
    """A view, if every entry is stored in order."""
    height, width = matrix.shape
    if (np.diff(matrix.indptr) == width).all():
        columns = np.arange(width, dtype=matrix.indices.dtype)
        if (matrix.indices.reshape(height, width) == columns).all():
            return matrix.data.reshape(height, width)
    return matrix.toarray()
