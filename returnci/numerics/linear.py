"""Ways to solve (I - gamma P) x = b approximately, cheapest first.

None of them wins everywhere: sweeps suit chains that mix fast, the order of the components suits
chains with few cycles, sparse LU suits grids and fills in on random graphs, and Krylov methods suit
what is left. The caller checks the true residual.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from returnci.numerics import blocks
from returnci.numerics.blocks import Solver
from returnci.numerics.segments import EPS, Floats, Mask

# Speed only: the caller checks every solution by its residual.
_DENSE_STATES = 256
_SWEEPS = 16
_LARGE = 3_000_000  # entries
_KRYLOV_STEPS = 200
_NARROW = 1_000  # the mean bandwidth up to which LU, which costs about its cube, is tried


def solvers(matrix: sparse.csr_array, gamma: float, finished: Mask) -> Iterator[Solver]:
    """Solvers for a right-hand side, and a solution, that are 0 on the finished states."""
    size = len(finished)
    dense = size <= _DENSE_STATES or matrix.nnz > size * size / 16
    if size > _DENSE_STATES:
        if not blocks.at_hand(matrix):
            yield partial(_sweep, matrix, gamma, finished)
        if not dense and (found := blocks.blocks_of(matrix)):
            yield found.solver(gamma, finished, _of_block)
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
