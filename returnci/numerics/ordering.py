"""The order of a graph's strongly connected components, and products that follow an order."""

import numpy as np
from scipy import sparse
from scipy.sparse import _sparsetools

from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints


def components(matrix: sparse.csr_array) -> Ints:
    """Each state's component, numbered so that no edge leads to a higher number."""
    from scipy.sparse.csgraph import connected_components

    # The search does not end if an entry is repeated.
    edges = sparse.csr_array(
        (np.ones(matrix.nnz), matrix.indices.copy(), matrix.indptr.copy()), matrix.shape
    )
    edges.sum_duplicates()
    part = connected_components(edges, connection="strong")[1]
    # The search numbers components as it completes them, but scipy does not promise that.
    if (part.take(edges.indices) > segments.spread_out(part, edges.indptr)).any():
        raise RuntimeError("scipy no longer numbers strong components in topological order")
    return part


def sorted_by(part: Ints) -> Ints:
    """The states in the order of their components."""
    if len(part) and part.max() == len(part) - 1:
        return inverse(part)
    return np.argsort(part, kind="stable")


def inverse(order: Ints) -> Ints:
    """The place of each entry of a permutation."""
    place = np.empty_like(order)
    place[order] = np.arange(len(order), dtype=order.dtype)
    return place


def stages(size: int, source: Ints, target: Ints, most: float) -> Ints | None:
    """For a graph with no cycle, the length of the longest path from each node.

    None if one is longer than `most`. Each stage costs a few calls, and each edge is seen once.
    """
    into = sparse.csr_array((np.ones(len(source), np.intp), (target, source)), (size, size))
    waiting = np.bincount(source, minlength=size)
    stage, latest = np.zeros(size, dtype=np.intp), np.empty(size, dtype=np.intp)
    ready, depth = np.flatnonzero(waiting == 0), 0
    while len(ready):
        if depth > most:
            return None
        stage[ready] = depth
        entries, _ = segments.select(ready, into.indptr)
        before = into.indices[entries]
        np.subtract.at(waiting, before, into.data[entries])
        before = before[waiting[before] == 0]
        latest[before] = place = np.arange(len(before))  # Of equal nodes, this keeps one.
        ready, depth = before[latest[before] == place], depth + 1
    return stage


# These two call scipy's own loops for a sparse product, which add to an array in place, in order.
# Where the output overlaps the input, later entries see the new values: a triangular solve at the
# price of one product, with no factorisation. Callers check the result, by a residual or by mass.


def pull(matrix: sparse.csr_array, values: Floats, out: Floats) -> None:
    """For each row in turn, out[i] += matrix[i] @ values."""
    _sparsetools.csr_matvec(*matrix.shape, matrix.indptr, matrix.indices, matrix.data, values, out)


def push(matrix: sparse.csr_array, mass: Floats) -> None:
    """For each row in turn, mass += mass[i] * matrix[i]."""
    rows, width = matrix.shape
    if len(mass) < max(rows, width):  # The loop itself checks no index.
        raise IndexError("the matrix reaches past the array")
    _sparsetools.csc_matvec(width, rows, matrix.indptr, matrix.indices, matrix.data, mass, mass)
