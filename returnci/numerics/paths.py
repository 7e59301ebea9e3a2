"""Longest paths to the finished states, in one pass, where the graph's structure allows it."""

import numpy as np
from scipy import sparse

from returnci.numerics import graph, ordering, segments
from returnci.numerics.segments import Floats, Mask

_WHOLE = 2.0**50  # Validity: sums of a few whole numbers below this are exact.


def longest(matrix: sparse.csr_array, gain: Floats, finished: Mask, exact: bool) -> Floats | None:
    """`gain` is by entry, and every state leads to a finished one. inf where a loop gains.

    None if a loop has an edge that loses while other edges gain, which needs Bellman-Ford.
    """
    if gain.max() <= 0:
        return 0.0 - _shortest(matrix, -gain, finished)
    part = ordering.components(matrix)
    source, target = segments.spread_out(part, matrix.indptr), part.take(matrix.indices)
    inside, count = source == target, int(part.max()) + 1
    if (inside & (gain < 0)).any():
        return None
    gaining = np.bincount(source[inside & (gain > 0)], minlength=count) > 0
    unbounded = graph.leading_to(matrix, gaining[part])
    if (unbounded | finished).all():
        return np.where(unbounded, np.inf, 0.0)
    if (gain == np.rint(gain)).all() and np.abs(gain).max() * count < _WHOLE:
        # Take from each edge's gain the fall in a height that no gain exceeds, and none is left.
        height = np.where(finished, 0.0, gain.max() * (part + 1.0))
        fall = segments.spread_out(height, matrix.indptr) - height.take(matrix.indices)
        shortest = _shortest(matrix, np.maximum(fall - gain, 0), finished)
        return np.where(unbounded, np.inf, height - shortest)
    # What remains of each component is worth the same in all its states.
    best = np.full(count, -np.inf)
    best[part[finished]], best[part[unbounded]] = 0.0, np.inf
    kept = np.flatnonzero(~inside & (best[source] == -np.inf))
    source, target, gain = source[kept], target[kept], gain[kept]
    stage = ordering.stages(count, source, target, np.inf)
    assert stage is not None
    stage = stage[source].astype(np.min_scalar_type(stage.max()))
    order = np.argsort(stage, kind="stable")
    for edges in np.split(order, np.cumsum(np.bincount(stage))[:-1]):
        after, gained = best[target[edges]], gain[edges]
        total = gained + after
        if not exact:  # A gain too small to change the sum is not dropped.
            total = np.where((total == after) & (gained > 0), np.nextafter(total, np.inf), total)
        np.maximum.at(best, source[edges], total)
    return best[part]


def _shortest(matrix: sparse.csr_array, length: Floats, finished: Mask) -> Floats:
    from scipy.sparse.csgraph import dijkstra

    # A stored 0 is an edge, and repeated entries are edges side by side.
    edges = sparse.csr_array((length, matrix.indices, matrix.indptr), matrix.shape)
    return dijkstra(edges.T.tocsr(), indices=np.flatnonzero(finished), min_only=True)
