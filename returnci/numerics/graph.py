"""Which states lead to which. An entry (i, j) of a matrix is an edge from i to j."""

import numpy as np
from scipy import sparse

from returnci.numerics.segments import Floats, Mask

_SHALLOW = 24  # Speed only: the steps that are tried before a full search.


def leading_to(matrix: sparse.csr_array, targets: Mask) -> Mask:
    """The states with a path to a target, the targets included.

    Most chains are shallow, and a few products cost less than setting up a search.
    """
    found, complete = _nearby(matrix, targets)
    return found if complete else np.isfinite(steps_to(matrix, found))


def shallow(matrix: sparse.csr_array, targets: Mask) -> bool:
    """Whether every state with a path to a target has a short one."""
    return _nearby(matrix, targets)[1]


def _nearby(matrix: sparse.csr_array, targets: Mask) -> tuple[Mask, bool]:
    """The states with a short path to a target, and whether they are all that have a path."""
    found = targets
    for _ in range(_SHALLOW):
        if found.all() or not found.any():
            return found, True
        grown = found | (matrix @ found.astype(float) > 0)
        if (grown == found).all():
            return found, True
        found = grown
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
