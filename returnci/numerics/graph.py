"""Which states lead to which. An entry (i, j) of a matrix is an edge from i to j."""

import numpy as np
from scipy import sparse

from returnci.numerics import segments
from returnci.numerics.segments import Floats, Mask

_SHALLOW = 24  # Speed only: the steps that are tried before a full search.
_LARGE = 5_000  # Speed only: with more entries, they are tried only while they find many states.


def leading_to(matrix: sparse.csr_array, targets: Mask) -> Mask:
    """The states with a path to a target, the targets included.

    Most chains are shallow, and a few products cost less than setting up a search.
    """
    found, complete = _nearby(matrix, targets, impatient=matrix.nnz > _LARGE)
    return found if complete else _searched(matrix, found)


def _searched(matrix: sparse.csr_array, targets: Mask) -> Mask:
    """Breadth first, backward from one more state, to which every target leads."""
    from scipy.sparse.csgraph import breadth_first_order

    size, reverse = len(targets), matrix.T.tocsr()
    columns = np.append(reverse.indices, np.flatnonzero(targets).astype(reverse.indices.dtype))
    first = np.append(reverse.indptr, len(columns))
    edges = segments.as_matrix(np.ones(len(columns)), columns, first, size + 1)
    found = np.zeros(size + 1, dtype=bool)
    found[breadth_first_order(edges, size, return_predecessors=False)] = True
    return found[:size]


def shallow(matrix: sparse.csr_array, targets: Mask) -> bool:
    """Whether every state with a path to a target has a short one."""
    return _nearby(matrix, targets, impatient=False)[1]


def _nearby(matrix: sparse.csr_array, targets: Mask, impatient: bool) -> tuple[Mask, bool]:
    """The states with a short path to a target, and whether they are all that have a path."""
    found, count = targets, np.count_nonzero(targets)
    for step in range(_SHALLOW):
        if count in (0, len(found)):
            return found, True
        found = found | (matrix @ found.astype(float) > 0)
        before, count = count, np.count_nonzero(found)
        if count == before:
            return found, True
        if impatient and step > 0 and count - before < min(before, len(found) - count) / 2:
            break
    return found, False


def reachable_from(matrix: sparse.csr_array, sources: Mask) -> Mask:
    return leading_to(matrix.T, sources)


def steps_to(matrix: sparse.csr_array, targets: Mask) -> Floats:
    """The length of each state's shortest path to a target; inf if it has none."""
    from scipy.sparse.csgraph import dijkstra

    if not targets.any():
        return np.full(len(targets), np.inf)
    reverse = sparse.csr_array(matrix.T, copy=True)
    return dijkstra(reverse, indices=np.flatnonzero(targets), unweighted=True, min_only=True)
