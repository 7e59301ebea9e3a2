"""Which states lead to which. An entry (i, j) of a matrix is an edge from i to j."""

import numpy as np
from scipy import sparse

from returnci.mdp.segments import Floats, Mask

_SHALLOW = 24


def leading_to(matrix: sparse.csr_array, targets: Mask) -> Mask:
    """The states with a path to a target, the targets included.

    Most chains are shallow, and a few products cost less than setting up a search.
    """
    found = targets
    for _ in range(_SHALLOW):
        if found.all() or not found.any():
            return found
        grown = found | (matrix @ found.astype(float) > 0)
        if (grown == found).all():
            return found
        found = grown
    return np.isfinite(steps_to(matrix, found))


def reachable_from(matrix: sparse.csr_array, sources: Mask) -> Mask:
    return leading_to(matrix.T, sources)


def steps_to(matrix: sparse.csr_array, targets: Mask) -> Floats:
    """The length of each state's shortest path to a target; inf if it has none."""
    from scipy.sparse.csgraph import dijkstra

    if not targets.any():
        return np.full(len(targets), np.inf)
    reverse = sparse.csr_array(matrix.T, copy=True)
    return dijkstra(reverse, indices=np.flatnonzero(targets), unweighted=True, min_only=True)
