"""Value iteration outward from the goals, for large models in which they lie far away.

A goal is a state whose value is known: it is finished, or can collect the greatest reward for ever.
A plain sweep carries what is known one step further. Here the states are dealt into m blocks by
their distance from a goal, modulo m, and each block sees the new values of the one before it, so a
pass of the same cost carries it m steps. This only gives a start: no error bound rests on it.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from returnci.numerics import graph, segments
from returnci.numerics.segments import EPS, Floats, Ints, Mask

# Speed only. A block needs this many entries to hide the cost of a call.
_BLOCK_ENTRIES = 50_000
_BLOCKS = range(4, 65)
_LEAST_DEPTH = 48
_MOST_PASSES = 200  # Further than this many passes from a goal, a leap is quicker.


@dataclass(frozen=True, eq=False)
class Block:
    states: slice
    matrix: sparse.csr_array  # all the states' first rows, then their second rows, and so on
    reward: Floats


@dataclass(frozen=True, eq=False)
class Layers:
    """The states are renumbered: the goals first, then block after block."""

    position: Ints  # (states,): the new number of each
    goal_reward: Floats
    least_reward: float  # that can be had at every step
    depth: int
    blocks: list[Block]

    def values(self, gamma: float, enough: float) -> Floats:
        """Rise from a floor until a pass changes little enough, for at most `depth` passes."""
        values = np.full(len(self.position), self.least_reward / (1 - gamma))
        values[: len(self.goal_reward)] = self.goal_reward / (1 - gamma)
        values *= gamma  # They are kept discounted, ready for the next product.
        for _ in range(self.depth):
            before = values.copy()
            for block in self.blocks:
                worth, here = block.matrix @ values, values[block.states]
                worth += block.reward
                np.multiply(worth.reshape(-1, len(here)).max(axis=0), gamma, out=here)
            before -= values
            if -before.min() <= max(enough, 4 * EPS * max(values.max(), -values.min())):
                break
        return values.take(self.position) / gamma


def layers_of(
    matrix: sparse.csr_array, reward: Floats, first: Ints, slots: Ints, finished: Mask
) -> Layers | None:
    """None if they would not pay. Row k of `slots` holds each state's k-th row, or its last."""
    size, count = len(finished), min(matrix.nnz // _BLOCK_ENTRIES, _BLOCKS[-1])
    if count not in _BLOCKS:
        return None
    stays = np.diff(matrix.indptr) == 1
    stays &= matrix.indices[matrix.indptr[:-1]] == segments.owners(first)
    goals = finished | segments.maxima(stays & (reward == reward.max()), first)
    edges = segments.as_matrix(matrix.data, matrix.indices, matrix.indptr[first], size)
    if graph.shallow(edges, goals):
        return None
    distance = graph.steps_to(edges, goals)
    distance = np.where(np.isfinite(distance), distance, 1).astype(np.intp)
    if not _LEAST_DEPTH <= (depth := int(distance.max())) <= _MOST_PASSES * count:
        return None
    block = np.where(goals, 0, 1 + (distance - 1) % count).astype(np.int8)
    order = np.argsort(block, kind="stable")
    position = np.empty(size, dtype=matrix.indices.dtype)
    position[order] = np.arange(size)
    blocks = []
    for begin, end in pairwise(np.cumsum(np.bincount(block)).tolist()):
        rows = slots[:, order[begin:end]].ravel()
        part = matrix[rows]
        part = segments.as_matrix(part.data, position[part.indices], part.indptr, size)
        blocks.append(Block(slice(begin, end), part, reward[rows]))
    best = segments.maxima(reward, first)
    return Layers(position, np.where(finished, 0.0, best)[goals], float(best.min()), depth, blocks)
