"""Products with a matrix of probabilities: plain, of moments, of maxima, in logs, and tilted.

Costs are in operations. One operation is a multiply-add of a sparse product.

`Sparse` and `Dense` map values to reward + gamma P values. A large sparse P is cut into bands of
rows, one a thread. Each row is summed by one thread in its stored order, so the result does not
depend on their number. A dense P keeps equal rows once.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from returnci.numerics import segments, threads
from returnci.numerics.segments import Floats, Ints
from returnci.numerics.work import Work

_DENSE_SPEED = 16  # Speed only: the multiply-adds of a dense product in one operation.
EXP_COST = 8  # Speed only: the operations in an exp or a log.
_TINY, _BLOCK = 4_096, 1 << 22  # Speed and memory only.
# Speed only: the fewest columns in a band, the most bands, and the numbers that need none.
_BAND, _MOST_BANDS, _CACHED = 1 << 14, 16, 1 << 18
_SHORT_ROW, _THREAD_ROWS = 64, 200_000  # Speed only.
_SHARED_CELLS, _SHARED = 50_000, 0.8  # Speed only.
_CELL_COST, _COUNT_COST, _SORT_COST = 6, 40, 150  # Speed only: in moving a table of masses.
_CANCELLED = 1e-4  # Digits only: a variance below this share of the mean square is found again.
# Validity: a run that can happen keeps at least the first. Below the second, a product may vanish.
_LEAST, _SMALLEST_NORMAL = math.ulp(0.0), sys.float_info.min
Backup = Callable[[Floats], Floats]

_DENSE_SHARE = 1 / 3  # Speed only: with this share of entries stored, a dense product is faster.
_BAND_ENTRIES = 2_500_000  # Speed only: with fewer entries, a thread costs more than it gains.


class Masses(NamedTuple):
    """The entries of a table of probabilities. One may repeat."""

    row: Ints
    column: Ints
    mass: Floats
    terms: int = 0  # the most additions behind one


class Identity:
    """The kernel that moves nothing."""

    cost = careful_cost = 0.0
    terms = 0

    def from_rows(self, rows: Ints) -> tuple["Identity", Ints]:
        return self, rows

    def pull_moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return mean, variance

    def pull_maximum(self, values: Floats) -> Floats:
        return values

    def push(self, mass: Floats) -> Floats:
        return mass

    def push_masses(self, masses: Masses, width: int, most: int, work: Work) -> Masses | None:
        return masses

    def pull(self, values: Floats) -> Floats:
        return values

    def pull_logs(self, logs: Floats) -> Floats:
        return logs

    def push_tilted(self, mass: Floats, here: Floats, there: Floats) -> Floats:
        return mass


class Kernel:
    """Moves from the rows of a matrix to its columns. No row is empty; an entry may repeat."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix = matrix
        cells = matrix.shape[0] * matrix.shape[1]
        dense = cells <= max(_TINY, _DENSE_SPEED * matrix.nnz / 2)
        self._product: Any = matrix.toarray() if dense else matrix
        self._transposed = self._product.T
        self._large = not dense and min(matrix.shape) > 2 * _BAND
        self.cost = float(cells / _DENSE_SPEED if dense else matrix.nnz)  # of one column
        self.careful_cost = 3.0 * EXP_COST * matrix.nnz  # the same in logs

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

    def from_rows(self, rows: Ints) -> tuple["Kernel", Ints]:
        """The kernel from these rows, and its columns: those that they reach, or all if many."""
        part, width = self._matrix[rows], self._matrix.shape[1]
        if len(reached := np.unique(part.indices)) > width / 4:
            return Kernel(part), np.arange(width)
        return Kernel(part[:, reached]), reached

    def pull_moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of each row's mixture."""
        matrix, centre = self._matrix, mean[np.abs(mean).argmin()]
        offset = mean - centre
        first, second = self.pull(offset), self.pull(offset * offset + variance)
        mixed = second - first * first
        if not np.count_nonzero(mixed < _CANCELLED * second):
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
        if self._large and self._padded:
            return np.concatenate(threads.each(partial(_greatest, values), self._padded))
        return segments.maxima(values.take(self._matrix.indices), self._matrix.indptr)

    @cached_property
    def _padded(self) -> list[Ints]:
        """For each thread's rows, their first columns, their second and so on.

        A short row repeats its last. There are none if the rows are long or very uneven.
        """
        first, columns = self._matrix.indptr, self._matrix.indices
        longest, rows = int(np.diff(first).max()), len(first) - 1
        if longest > min(_SHORT_ROW, 2 * len(columns) / rows):
            return []
        padded = np.empty((longest, rows), dtype=np.intp)
        for place in range(longest):
            padded[place] = columns[np.minimum(first[:-1] + place, first[1:] - 1)]
        return np.array_split(padded, min(threads.available(), 1 + rows // _THREAD_ROWS), axis=1)

    def push(self, mass: Floats) -> Floats:
        if self._shared is not None:
            return self._shared.push(mass)
        return (self._banded.T if self._outgrows_cache(mass) else self._transposed).dot(mass)

    def push_masses(self, masses: Masses, width: int, most: int, work: Work) -> Masses | None:
        """`push` for a table of so many columns, entry by entry unless it is full enough.

        None if that takes more than `most` entries, or than the work left. What can happen keeps a
        positive mass, even if that underflows.
        """
        cells = max(self._matrix.shape) * width
        outcomes = int(self._lengths.take(masses.row).sum())
        each = _COUNT_COST if cells <= segments.COUNTED * outcomes else _SORT_COST
        whole = _CELL_COST * cells + self.cost * width if cells <= most else math.inf
        singly = each * outcomes if outcomes <= most else math.inf
        if min(cells, outcomes) > most or not work.affords(min(whole, singly)):
            return None
        push = self._push_singly if singly < whole else self._push_whole
        places, mass, terms = push(masses, width)
        row = places // width
        return Masses(row, places - row * width, np.maximum(mass, _LEAST), masses.terms + terms)

    def _push_singly(self, masses: Masses, width: int) -> tuple[Ints, Floats, int]:
        entries, first = segments.select(masses.row, self._matrix.indptr)
        row = self._matrix.indices[entries].astype(np.intp)
        mass = segments.spread_out(masses.mass, first) * self._matrix.data[entries]
        return segments.totals(row * width + segments.spread_out(masses.column, first), mass)

    def _push_whole(self, masses: Masses, width: int) -> tuple[Ints, Floats, int]:
        places = masses.row.astype(np.intp, copy=False) * width + masses.column
        flat = np.bincount(places, masses.mass, self._matrix.shape[0] * width)
        table = flat.astype(float, copy=False).reshape(-1, width)
        terms, pushed = len(places) + 1 - int(np.count_nonzero(table)), self.push(table)
        may_vanish = masses.mass.min() * self._least < _SMALLEST_NORMAL
        kept = np.flatnonzero((self.push(np.sign(table)) if may_vanish else pushed) > 0)
        return kept, pushed.take(kept), terms

    @cached_property
    def _lengths(self) -> Ints:
        return np.diff(self._matrix.indptr)

    @cached_property
    def _least(self) -> float:
        return float(self._matrix.data.min())

    def pull(self, values: Floats) -> Floats:
        if self._shared is not None:
            return self._shared.pull(values)
        return (self._banded if self._outgrows_cache(values) else self._product).dot(values)

    @cached_property
    def _shared(self) -> "Dense | None":
        """A large dense matrix with its equal rows kept once, if many are equal."""
        if not isinstance(self._product, np.ndarray) or self._product.size < _SHARED_CELLS:
            return None
        found = without_repeats(self._product)
        return found if len(found.distinct) < _SHARED * len(found.which) else None

    def _outgrows_cache(self, vectors: Floats) -> bool:
        return self._large and vectors.size >= _CACHED and self._scattered

    @cached_property
    def _scattered(self) -> bool:
        """Whether most entries lie far from the one before, so that bands would help."""
        return bool(np.median(np.abs(np.diff(self._matrix.indices[-_CACHED:]))) > _BAND / 2)

    @cached_property
    def _banded(self) -> sparse.coo_array:
        """The entries by bands of columns, so that a product jumps about in one band at a time."""
        entries = self._matrix.tocoo()
        band = max(_BAND, entries.shape[1] // _MOST_BANDS)
        order = np.argsort((entries.col // band).astype(np.uint8), kind="stable")
        places = entries.row[order], entries.col[order]
        return sparse.coo_array((entries.data[order], places), entries.shape)

    def pull_logs(self, logs: Floats) -> Floats:
        """log(matrix @ exp(logs)), with a scale for each row."""
        first, columns, results = self._matrix.indptr, self._matrix.indices, []
        width = max(1, _BLOCK // len(columns))
        for begin in range(0, logs.shape[1], width):
            terms = logs[:, begin : begin + width][columns] + self._log_weights[:, None]
            results.append(segments.log_sums(terms, first))
        return np.hstack(results)

    def push_tilted(self, mass: Floats, here: Floats, there: Floats) -> Floats:
        """Push with the weights matrix[i, j] exp(there[j] - here[i]), whose rows sum to 1."""
        matrix = self._matrix
        logs = there[matrix.indices] - segments.spread_out(here, matrix.indptr)
        weights = np.exp(logs + self._log_weights)
        return sparse.csc_array((weights, matrix.indices, matrix.indptr), matrix.shape[::-1]) @ mass


def _greatest(values: Floats, padded: Ints) -> Floats:
    best, other = values.take(padded[0]), np.empty(padded.shape[1])
    for columns in padded[1:]:
        # No column is out of range. This mode only spares `take` a buffer.
        np.maximum(best, values.take(columns, out=other, mode="wrap"), out=best)
    return best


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
