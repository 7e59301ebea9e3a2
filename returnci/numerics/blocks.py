"""Solving (I - gamma P) x = b one strongly connected component after another. Speed only.

A stretch of states that are on no cycle, but for their own loops, is one triangular solve. The
other components are solved together where none leads to another.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from returnci.numerics import ordering, segments
from returnci.numerics.segments import Floats, Ints, Mask

Solver = Callable[[Floats], Floats]

# Speed only: the order is not used if one component has this share of the states, or if its stages
# have fewer states than this on average.
_DOMINANT, _STAGE_STATES = 0.9, 200


@dataclass(frozen=True, eq=False)
class Blocks:
    order: Ints  # no state leads to a later block
    matrix: sparse.csr_array  # in that order
    first: list[int]  # of each block
    cyclic: list[bool]

    def solver(
        self, gamma: float, finished: Mask, inner: Callable[[sparse.csr_array], Solver]
    ) -> Solver:
        """`inner` makes a solver for the system of a block with cycles."""
        whole, order = self.matrix, self.order
        weights = whole.data * segments.spread_out(gamma * ~finished[order], whole.indptr)
        rows = segments.owners(whole.indptr)
        own = np.flatnonzero(whole.indices == rows)
        leaving = 1 - np.bincount(rows[own], weights[own], len(order))
        leaving[leaving <= 0] = np.inf  # Singular in floating point: the caller sees no progress.
        weights[own] = 0
        weights /= leaving[rows]
        moves = sparse.csr_array((weights, whole.indices, whole.indptr), whole.shape)
        steps = []
        for (begin, end), cyclic in zip(pairwise(self.first), self.cyclic, strict=True):
            band = moves if end - begin == len(order) else moves[begin:end]
            within = (
                inner(sparse.eye_array(end - begin, format="csr") - band[:, begin:end])
                if cyclic
                else None
            )
            steps.append((slice(begin, end), band, within))

        def solve(target: Floats) -> Floats:
            ordered, solution = target[order] / leaving, np.zeros(len(order))
            for here, band, within in steps:
                if within is None:
                    solution[here] = ordered[here]
                    ordering.pull(band, solution, solution[here])
                elif (known := ordered[here] + band @ solution).any():
                    solution[here] = within(known)
            ordered[order] = solution
            return ordered

        return solve


_known: dict[int, Blocks | None] = {}


def at_hand(matrix: sparse.csr_array) -> bool:
    return _known.get(id(matrix)) is not None


def blocks_of(matrix: sparse.csr_array) -> Blocks | None:
    """None if they would not pay. They are kept for as long as the matrix is."""
    if id(matrix) not in _known:
        _known[id(matrix)] = _blocks(matrix)
        weakref.finalize(matrix, _known.pop, id(matrix))
    return _known[id(matrix)]


def _blocks(matrix: sparse.csr_array) -> Blocks | None:
    size, part = matrix.shape[0], ordering.components(matrix)
    sizes = np.bincount(part)
    if len(sizes) == size:
        order, first, cyclic = ordering.inverse(part), [0, size], [False]
    elif sizes.max() > _DOMINANT * size:
        return None
    else:
        source, target = segments.spread_out(part, matrix.indptr), part[matrix.indices]
        between = source != target
        stage = ordering.stages(len(sizes), source[between], target[between], size / 8)
        if stage is None:
            return None
        order = np.lexsort((part, sizes[part] > 1, stage[part]))
        kind = np.where(sizes > 1, stage, -1)[part[order]]
        first = segments.runs(kind[1:] != kind[:-1]).tolist()
        cyclic = (kind[first[:-1]] >= 0).tolist()
        if sum(cyclic) * _STAGE_STATES > size:
            return None
    rows = matrix[order]
    columns = ordering.inverse(order)[rows.indices]
    return Blocks(order, segments.as_matrix(rows.data, columns, rows.indptr, size), first, cyclic)
