"""Which states lead to which, the order of the strongly connected components, and longest paths.

An entry (i, j) of a matrix is an edge from i to j.
"""

from functools import cache
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse import _sparsetools

from returnci.core.allowances import allowance
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints, Mask

_SHALLOW = 24  # Speed only: the steps that are tried before a full search.
_LARGE = 5_000  # Speed only: with more entries, they are tried only while they find many states.
# Speed only: with so many entries, and fewer than so many a row, a graph is taken to be deep.
_HUGE, SHORT_ROW = 300_000, 3
_MANY = 200  # Speed only: with more entries, paths are found from the structure of the graph.
_WHOLE = 2.0**50  # Validity: sums of a few whole numbers below this are exact.


def of_edges(source: Ints, target: Ints, size: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(source)), (source, target)), (size, size))


def by_state(matrix: sparse.csr_array, first: Ints, rows: Mask | None = None) -> sparse.csr_array:
    """From state to state, by these rows or else by any. `first` groups the rows by state."""
    if rows is not None and not rows.all():
        matrix, first = matrix[np.flatnonzero(rows)], np.append(0, np.cumsum(rows))[first]
    return segments.as_matrix(matrix.data, matrix.indices, matrix.indptr[first], matrix.shape[1])


def leading_to(matrix: sparse.csr_array, targets: Mask) -> Mask:
    """The states with a path to a target, the targets included.

    Most chains are shallow, and a few products cost less than setting up a search.
    """
    deep = _HUGE < matrix.nnz < SHORT_ROW * len(targets) and targets.any() and not targets.all()
    found, complete = (targets, False) if deep else _nearby(matrix, targets, matrix.nnz > _LARGE)
    if not complete:
        order, found = _searched(matrix, found)[0], np.zeros(len(found), dtype=bool)
        found[order[1:]] = True
    return found


def _searched(matrix: sparse.csr_array, targets: Mask) -> tuple[Ints, Ints]:
    """Breadth first, backward from one more state, to which every target leads.

    Gives the states in the order found, and for each the one from which it was found.
    """
    from scipy.sparse.csgraph import breadth_first_order

    size, reverse = len(targets), matrix.T.tocsr()
    columns = np.append(reverse.indices, np.flatnonzero(targets).astype(reverse.indices.dtype))
    first = np.append(reverse.indptr, len(columns))
    return breadth_first_order(
        segments.as_matrix(np.ones(len(columns)), columns, first, size + 1), size
    )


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
    order, parent = _searched(matrix, targets)
    count, place = len(order) - 1, np.empty_like(parent)
    place[order] = np.arange(count + 1)
    tree = segments.as_matrix(
        np.ones(count), place[parent[order[1:]]], np.arange(count + 1), count + 1
    )
    steps, found = np.append(-1.0, np.ones(count)), np.full(len(targets), np.inf)
    substitute(tree, steps, steps[1:])
    found[order[1:]] = steps[1:]
    return found


def onward(matrix: sparse.csr_array) -> bool:
    """Whether no edge leads to an earlier state, as in a model that is listed step by step."""
    return bool((matrix.indices >= segments.owners(matrix.indptr)).all())


def components(matrix: sparse.csr_array) -> Ints:
    """Each state's component, numbered so that no edge leads to a higher number."""
    if matrix.nnz > _LARGE and onward(matrix):
        return np.arange(matrix.shape[0], dtype=np.int32)[::-1].copy()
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


def has_cycle(matrix: sparse.csr_array, part: Ints | None = None) -> bool:
    """`part` holds its `components`, if they are known."""
    part = components(matrix) if part is None else part
    return bool((part.take(matrix.indices) == segments.spread_out(part, matrix.indptr)).any())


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


def pull(matrix: sparse.csr_array, values: Floats, out: Floats) -> None:
    """For each row in turn, out[i] += matrix[i] @ values, by scipy's own loop."""
    _sparsetools.csr_matvec(*matrix.shape, matrix.indptr, matrix.indices, matrix.data, values, out)


def substitute(matrix: sparse.csr_array, values: Floats, out: Floats) -> None:
    """`pull` into a part of `values`, so that later rows see the new ones.

    That is a triangular solve at the price of one product, with no factorisation.
    """
    _check_in_place()
    if len(values) < matrix.shape[1] or len(out) < matrix.shape[0]:  # The loop checks no index.
        raise IndexError("the matrix reaches past the array")
    pull(matrix, values, out)


@cache
def _check_in_place() -> None:
    values = np.ones(3)
    pull(sparse.csr_array(np.eye(2, 3)), values, values[1:])
    if values[-1] != 3:
        raise RuntimeError("scipy no longer forms a sparse product in place, row by row")


def longest(
    matrix: sparse.csr_array, gain: Floats, finished: Mask, *, exact: bool, finishes: bool
) -> Floats:
    """The longest path to a finished state. `gain` is by entry. inf where a loop gains.

    `exact` says that floats add the gains with no rounding, and `finishes` that every state leads
    to a finished one.
    """
    if finishes and len(gain) > _MANY:
        found = _by_layers(matrix, gain, finished, exact)
        found = _in_one_pass(matrix, gain, finished, exact) if found is None else found
        if found is not None:
            return found
    return _bellman_ford(matrix, gain, finished, exact)


def _gained(gain: Floats, after: Floats, exact: bool) -> Floats:
    """Their sum. A gain too small to change it still counts."""
    total = gain + after
    if not exact:
        lost = (total == after) & (gain > 0) & np.isfinite(after)
        raised = np.nextafter(total[lost], np.inf)
        total[lost] = allowance("paths: a gain below rounding", raised, unpaid=total[lost])
    return total


def _bellman_ford(matrix: sparse.csr_array, gain: Floats, finished: Mask, exact: bool) -> Floats:
    best, parent = np.where(finished, 0.0, -np.inf), np.arange(len(finished))
    first, following = matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp)
    rounds = 0
    while True:
        total = _gained(gain, best[following], exact)
        choice = segments.argmaxima(total, first)
        better = total[choice] > best
        if not better.any():
            return best
        best[better], parent[better] = total[choice[better]], following[choice[better]]
        rounds += 1
        if rounds & (rounds - 1) == 0:  # Parents that run into a cycle show that it gains.
            best[np.isfinite(best) & ~finished[_far_ancestor(parent)]] = np.inf


def _far_ancestor(parent: Ints) -> Ints:
    """Where following the parents ends, or a state on the cycle that it runs into."""
    for _ in range(len(parent).bit_length()):
        parent = parent[parent]
    return parent


def _by_layers(
    matrix: sparse.csr_array, gain: Floats, finished: Mask, exact: bool
) -> Floats | None:
    """None unless the states fall into long stretches, each of which leads only past itself."""
    size, first = len(finished), matrix.indptr
    if len(gain) < _LARGE:
        return None
    nearest = np.where(finished, size, np.minimum.reduceat(matrix.indices, first[:-1]))
    nearest, cuts = np.minimum.accumulate(nearest[::-1])[::-1].copy(), [size]
    while cuts[-1] > 0:
        cuts.append(int(nearest.searchsorted(nearest.dtype.type(cuts[-1]))))
        if cuts[-1] >= cuts[-2] or len(cuts) * _MANY > len(gain):
            return None
    best = np.zeros(size)
    for end, begin in pairwise(cuts):
        edges = slice(first[begin], first[end])
        total = _gained(gain[edges], best.take(matrix.indices[edges]), exact)
        most = segments.maxima(total, first[begin : end + 1] - first[begin])
        best[begin:end] = np.where(finished[begin:end], 0.0, most)
    return best


def _in_one_pass(
    matrix: sparse.csr_array, gain: Floats, finished: Mask, exact: bool
) -> Floats | None:
    """Every state leads to a finished one. None if a loop has an edge that loses as others gain."""
    if gain.max() <= 0:
        return 0.0 - _shortest(matrix, -gain, finished)
    part = components(matrix)
    source, target = segments.spread_out(part, matrix.indptr), part.take(matrix.indices)
    inside, count = source == target, int(part.max()) + 1
    if (inside & (gain < 0)).any():
        return None
    gaining = np.bincount(source[inside & (gain > 0)], minlength=count) > 0
    unbounded = leading_to(matrix, gaining[part])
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
    stage = stages(count, source, target, np.inf)
    assert stage is not None
    stage = stage[source].astype(np.min_scalar_type(stage.max()))
    order = np.argsort(stage, kind="stable")
    for edges in np.split(order, np.cumsum(np.bincount(stage))[:-1]):
        np.maximum.at(best, source[edges], _gained(gain[edges], best[target[edges]], exact))
    return best[part]


def _shortest(matrix: sparse.csr_array, length: Floats, finished: Mask) -> Floats:
    from scipy.sparse.csgraph import dijkstra

    # A stored 0 is an edge, and repeated entries are edges side by side. The indices are made
    # 32-bit, since scipy 1.13 refuses any others.
    edges = segments.as_matrix(length, matrix.indices, matrix.indptr, matrix.shape[1])
    return dijkstra(edges.T.tocsr(), indices=np.flatnonzero(finished), min_only=True)
