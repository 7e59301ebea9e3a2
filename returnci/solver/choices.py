"""What an optimiser needs of a model: for each state, rows of successors and mean rewards."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from returnci.model.mdp import MDP, check_stationary
from returnci.numerics import graph, kernel, segments
from returnci.numerics.evaluation import Bellman, rounding
from returnci.numerics.segments import EPS, Floats, Ints, Mask

_FEW_ACTIONS = 8  # Speed only: with this few, a pass over each action beats a reduction by state.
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
    """Value iteration outward from the goals, for large models in which they lie far away.

    A goal is a state whose value is known: it is finished, or can collect the greatest reward for
    ever. A plain sweep carries what is known one step further. Here the states are dealt into m
    blocks by their distance from a goal, modulo m, and each block sees the new values of the one
    before it, so a pass of the same cost carries it m steps. This only gives a start: no error
    bound rests on it. The states are renumbered: the goals first, then block after block.
    """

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


def layers_of(choices: "Choices", slots: Ints) -> Layers | None:
    """None if they would not pay. Row k of `slots` holds each state's k-th row, or its last."""
    matrix, reward, first = choices.matrix, choices.reward, choices.first
    size, count = len(first) - 1, min(matrix.nnz // _BLOCK_ENTRIES, _BLOCKS[-1])
    if count not in _BLOCKS:
        return None
    stays = np.diff(matrix.indptr) == 1
    stays &= matrix.indices[matrix.indptr[:-1]] == segments.owners(first)
    goals = choices.finished | segments.maxima(stays & (reward == reward.max()), first)
    if graph.shallow(edges := choices.edges(), goals):
        return None
    distance = graph.steps_to(edges, goals)
    distance = np.where(np.isfinite(distance), distance, 1).astype(np.intp)
    if not _LEAST_DEPTH <= (depth := int(distance.max())) <= _MOST_PASSES * count:
        return None
    block = np.where(goals, 0, 1 + (distance - 1) % count).astype(np.int8)
    order = np.argsort(block, kind="stable")
    position, blocks = graph.inverse(order).astype(matrix.indices.dtype), []
    for begin, end in pairwise(np.cumsum(np.bincount(block)).tolist()):
        rows = slots[:, order[begin:end]].ravel()
        part = matrix[rows]
        part = segments.as_matrix(part.data, position[part.indices], part.indptr, size)
        blocks.append(Block(slice(begin, end), part, reward[rows]))
    best = segments.maxima(reward, first)
    at_goals = np.where(choices.finished, 0.0, best)[goals]
    return Layers(position, at_goals, float(best.min()), depth, blocks)


@dataclass(frozen=True, eq=False)
class Choices:
    first: Ints  # (states + 1,): where each state's rows begin
    matrix: sparse.csr_array  # (rows, states), stochastic
    reward: Floats  # (rows,): the mean reward, to be maximised
    reward_size: Floats  # (rows,): the largest reward in size
    finished: Mask  # (states,): those known to be worth 0

    @cached_property
    def terms(self) -> int:
        return int(np.diff(self.matrix.indptr).max())

    @cached_property
    def reward_scale(self) -> float:
        """The rewards that cannot be avoided set the scale, not penalties on bad actions."""
        scale = self.reward_size[self.greedy(self.reward)[1]].max()
        return float(scale or self.reward_size.max())

    @cached_property
    def operator(self) -> kernel.Sparse | kernel.Dense:
        return kernel.operator_of(self.matrix)

    @cached_property
    def _slots(self) -> Ints | None:
        """Row k holds each state's k-th row, or its last if it has fewer."""
        most = int(np.diff(self.first).max())
        if most > _FEW_ACTIONS:
            return None
        return np.minimum(self.first[:-1] + np.arange(most)[:, None], self.first[1:] - 1)

    @cached_property
    def layers(self) -> Layers | None:
        return None if self._slots is None else layers_of(self, self._slots)

    def edges(self, rows: Mask | None = None) -> sparse.csr_array:
        return graph.by_state(self.matrix, self.first, rows)

    @cached_property
    def ended(self) -> Mask:
        """The end, and any trap that pays nothing: many models mark the end that way."""
        eventful = self.finished | (segments.maxima(self.reward_size, self.first) > 0)
        return self.finished | ~graph.leading_to(self.edges(), eventful)

    def worth(self, values: Floats, gamma: float) -> Floats:
        """The Q-value of every row."""
        return self.operator.backup(self.reward, gamma * values)

    def greedy(self, worth: Floats, slack: float = 0.0) -> tuple[Floats, Ints]:
        """Each state's greatest Q-value, and its first row within `slack` of that."""
        if self._slots is None:
            best = segments.maxima(worth, self.first)
            good = worth >= segments.spread_out(best - slack, self.first)
            return best, segments.first_true(good, self.first)
        table = worth.take(self._slots)
        best = table.max(axis=0)
        passed_over = table[:-1] < best - slack
        for k in range(1, len(passed_over)):
            passed_over[k] &= passed_over[k - 1]
        return best, self.first[:-1] + passed_over.sum(axis=0, dtype=np.int8)

    def noise(self, rows: Ints, values: Floats) -> float:
        return rounding(self.terms, float(self.reward_size[rows].max()), values)

    def follow(self, rows: Ints, gamma: float, finished: Mask) -> Bellman:
        """The equation of the policy that takes these rows."""
        size = float(self.reward_size[rows].max())
        return Bellman(self.matrix[rows], self.reward[rows], gamma, finished, size)


@dataclass(frozen=True, eq=False)
class Optimum:
    rows: Ints  # (states,)
    values: Floats  # (states,): NaN where there is no finite optimum
    error_bound: float
    optimal: Mask  # (rows,): those that cannot be told from the best


_known: WeakKeyDictionary[MDP, dict[float, Choices]] = WeakKeyDictionary()


def choices_of(mdp: MDP, sign: float) -> Choices:
    """They do not depend on gamma, so they are kept for as long as the model is."""
    check_stationary(mdp, "a stationary optimum")
    known = _known.setdefault(mdp, {})
    if sign not in known:
        known[sign] = _choices(mdp, sign)
    return known[sign]


def _choices(mdp: MDP, sign: float) -> Choices:
    """If a run can end, the end is one more state, after the model's own."""
    size = len(mdp.states)
    first, rows = mdp.first_row, mdp.first_outcome
    probability, reward, successor = mdp.probability, mdp.reward, mdp.next_state
    finished = mdp.terminal
    if mdp.terminated.any():
        first, rows = np.append(first, first[-1] + 1), np.append(rows, rows[-1] + 1)
        probability, reward = np.append(probability, 1.0), np.append(reward, 0.0)
        successor, finished = np.append(mdp.successor, size), np.append(finished, True)
    mean, largest = _row_rewards(probability, reward, rows)
    matrix = segments.as_matrix(probability, successor, rows, len(finished))
    return Choices(first, matrix, sign * mean, largest, finished)


def _row_rewards(probability: Floats, reward: Floats, rows: Ints) -> tuple[Floats, Floats]:
    """Each row's mean reward and largest in size. A fixed reward is its own exact mean."""
    varies = reward[1:] != reward[:-1]
    varies[rows[1:-1] - 1] = False
    if varies.any():
        return segments.sums(probability * reward, rows), segments.maxima(np.abs(reward), rows)
    fixed = reward[rows[:-1]]
    return fixed, np.abs(fixed)
