"""Ways to solve (I - gamma P) x = b approximately, cheapest first.

None of them wins everywhere: sweeps suit chains that mix fast, the order of the components suits
chains with few cycles, sparse LU suits grids and fills in on random graphs, and Krylov methods suit
what is left. The caller checks the true residual.
"""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from returnci.numerics import graph, segments
from returnci.numerics.segments import EPS, Floats, Ints, Mask

# Speed only: the caller checks every solution by its residual.
_DENSE_STATES = 256
_SWEEPS = 16
_LARGE = 3_000_000  # entries
_KRYLOV_STEPS = 200
_NARROW = 1_000  # the mean bandwidth up to which LU, which costs about its cube, is tried
Solver = Callable[[Floats], Floats]

# Speed only: the order is not used if one component has this share of the states, or if its stages
# have fewer states than this on average.
_DOMINANT, _STAGE_STATES = 0.9, 200
_FEW_CYCLIC = 8  # Speed only: so few components with cycles are not worth sorting into stages.


def solvers(matrix: sparse.csr_array, gamma: float, finished: Mask) -> Iterator[Solver]:
    """Solvers for a right-hand side, and a solution, that are 0 on the finished states."""
    size = len(finished)
    dense = size <= _DENSE_STATES or matrix.nnz > size * size / 16
    if size > _DENSE_STATES:
        # With no discount and short rows, runs are mostly too long for a few sweeps to settle.
        slow = gamma == 1 and matrix.nnz < graph.SHORT_ROW * size
        ordered = slow or at_hand(matrix) or (matrix.nnz <= _LARGE and graph.onward(matrix))
        if not (ordered and blocks_of(matrix)):
            yield partial(_sweep, matrix, gamma, finished)
        if not dense and (found := blocks_of(matrix)):
            yield found.plain_solver(gamma, finished)
    live = sparse.diags_array(np.where(finished, 0.0, 1.0))
    if dense:
        system = np.eye(size) - gamma * matrix.toarray() * np.outer(~finished, ~finished)
        yield partial(_dense, system)
        return
    system = sparse.csr_array(sparse.eye_array(size) - gamma * (live @ matrix @ live))
    if _mean_bandwidth(system) > _NARROW:
        yield partial(_krylov, system)
    yield _factorised(system)


def _of_block(system: sparse.csr_array) -> Solver:
    wide = system.shape[0] > _NARROW and _mean_bandwidth(system) > _NARROW
    return partial(_krylov, system) if wide else _factorised(system)


def _sweep(matrix: sparse.csr_array, gamma: float, finished: Mask, target: Floats) -> Floats:
    """A large product waits on memory, and single precision has the digits that sweeps gain."""
    if matrix.nnz > _LARGE and matrix.dtype == float:
        halved = sparse.csr_array(
            (matrix.data.astype("f4"), matrix.indices, matrix.indptr), matrix.shape
        )
        scale = np.abs(target).max()
        return scale * _sweep(halved, gamma, finished, (target / scale).astype("f4")).astype(float)
    solution, discount = target, np.where(finished, 0.0, gamma).astype(target.dtype)
    for _ in range(_SWEEPS):
        solution = matrix @ solution
        solution *= discount
        solution += target
    return solution


def _dense(system: Floats, target: Floats) -> Floats:
    try:
        return np.asarray(np.linalg.solve(system, target), dtype=float)
    except np.linalg.LinAlgError:  # Singular in floating point: the caller sees no progress.
        return np.zeros_like(target)


def _krylov(system: sparse.csr_array, target: Floats) -> Floats:
    from scipy.sparse.linalg import bicgstab, lgmres

    scale = np.abs(target).max()
    # Dividing by the diagonal evens out states that are left at very different rates.
    even = sparse.diags_array(1 / np.maximum(system.diagonal(), EPS))
    problem = {"A": system, "b": target / scale, "M": even, "rtol": 1e-8}
    with np.errstate(all="ignore"):
        solution, failed = bicgstab(**problem, maxiter=_KRYLOV_STEPS)
        if failed:
            solution, _ = lgmres(**problem, maxiter=_KRYLOV_STEPS // 10)
    return solution * scale


def _factorised(system: sparse.csr_array) -> Solver:
    from scipy.sparse.linalg import splu

    try:
        return splu(system.tocsc()).solve
    except RuntimeError:  # Singular in floating point, as above.
        return np.zeros_like


def _mean_bandwidth(system: sparse.csr_array) -> float:
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    rank = np.argsort(reverse_cuthill_mckee(system))
    row, column = system.tocoo().coords
    return float(np.abs(rank[row] - rank[column]).mean())


@dataclass(frozen=True, eq=False)
class Blocks:
    """The strongly connected components, to be solved one after another.

    A stretch of states that are on no cycle, but for their own loops, is one triangular solve. The
    other components are solved together where none leads to another.
    """

    order: Ints  # no state leads to a later block
    matrix: sparse.csr_array  # in that order
    first: list[int]  # of each block
    cyclic: list[bool]
    _last: dict[tuple[float, bytes], Solver] = field(default_factory=dict)

    def plain_solver(self, gamma: float, finished: Mask) -> Solver:
        """The last one is kept: the length, the mean and the variance of a run may all use it."""
        if (key := (gamma, finished.tobytes())) not in self._last:
            self._last.clear()
            self._last[key] = self.solver(gamma, finished, _of_block)
        return self._last[key]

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
                    graph.substitute(band, solution, solution[here])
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
    size, part = matrix.shape[0], graph.components(matrix)
    sizes = np.bincount(part)
    if len(sizes) == size:
        order, first, cyclic = graph.inverse(part), [0, size], [False]
    elif sizes.max() > _DOMINANT * size:
        return None
    else:
        stage: Ints | None = np.arange(len(sizes))
        if np.count_nonzero(sizes > 1) > _FEW_CYCLIC:
            source, target = segments.spread_out(part, matrix.indptr), part[matrix.indices]
            between = source != target
            stage = graph.stages(len(sizes), source[between], target[between], size / 8)
        if stage is None:
            return None
        order = np.lexsort((part, sizes[part] > 1, stage[part]))
        kind = np.where(sizes > 1, stage, -1)[part[order]]
        first = segments.runs(kind[1:] != kind[:-1]).tolist()
        cyclic = (kind[first[:-1]] >= 0).tolist()
        if sum(cyclic) * _STAGE_STATES > size:
            return None
    rows = matrix[order]
    columns = graph.inverse(order)[rows.indices]
    return Blocks(order, segments.as_matrix(rows.data, columns, rows.indptr, size), first, cyclic)
