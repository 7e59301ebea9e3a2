"""The law of a sum of whole costs, found by pushing probability from each level to the next.

A node is a state at a level, the cost so far. An outcome leads to a node of a higher level, or if
it costs nothing to a later node of the same one. So one pass in order gives the chance of every
node, with no subtraction, and what has not arrived at the end lies in the nodes still ahead.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from returnci.numerics import elimination, ordering, segments
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.numerics.work import STEP_COST, Work

# Speed and memory only.
_MOST_NODES, _LEVELS_AHEAD = 1 << 25, 64  # So many nodes, or else levels, are kept ahead.
_BLOCK_ENTRIES, _ROOM = 30_000, 1 << 16
_ROUND_COST, _MOST_ENTRIES = 60, 8_000_000  # of taking states off loops
_BY_SUBTRACTION = 1e-7  # Down to this, 1 less what has arrived tells when to stop.
_FAINT = 1e-150  # Validity: a product of two larger chances does not underflow.


@dataclass(frozen=True, eq=False)
class Moves:
    """Outcomes by state. A run ends in the last, which has none; all others lead to a cost."""

    first: Ints
    probability: Floats
    cost: Ints
    next_state: Ints
    error: float = 0.0  # relative, in the law of the next cost and the state that follows it

    @property
    def size(self) -> int:
        return len(self.first) - 1

    def free(self) -> sparse.csr_array:
        """The graph of the outcomes that cost nothing."""
        kept = np.flatnonzero(self.cost == 0)
        first = np.searchsorted(kept, self.first)
        return segments.as_matrix(self.probability[kept], self.next_state[kept], first, self.size)


def ordered(moves: Moves, work: Work) -> tuple[Moves, Ints] | None:
    """Moves with the same law in which no free outcome leads back, and the state at each place."""
    free, size = moves.free(), moves.size
    if (free.indices > segments.owners(free.indptr)).all():
        return moves, np.arange(size)
    part = ordering.components(free)
    if _on_loops(free, part).any():
        opened = _without_loops(moves, work)
        return None if opened is None else ordered(opened, work)
    order = ordering.inverse(part)[::-1]
    order = np.append(order[order != size - 1], size - 1)
    entries, first = segments.select(order, moves.first)
    next_state = ordering.inverse(order).take(moves.next_state.take(entries))
    chance, cost = moves.probability.take(entries), moves.cost.take(entries)
    return Moves(first, chance, cost, next_state, moves.error), order


def _on_loops(free: sparse.csr_array, part: Ints) -> Mask:
    return part.take(free.indices) == segments.spread_out(part, free.indptr)


def _without_loops(moves: Moves, work: Work) -> Moves | None:
    """Eliminate states from the free loops, as numerics/elimination.py does. None if too dear.

    The law of the next cost is a ratio of sums of products with one factor from each state (the
    matrix-tree theorem). So an error e in the chances of m states changes it by 2 m e.
    """
    size, rng = moves.size, np.random.default_rng(0)
    paid = moves.cost > 0
    events, event = np.unique(
        np.column_stack([moves.cost, moves.next_state])[paid], axis=0, return_inverse=True
    )
    column = moves.next_state.astype(np.intp)
    column[paid] = size + event.ravel()
    shape = size, size + len(events)
    table = sparse.csr_array((moves.probability, (segments.owners(moves.first), column)), shape)
    terms, error = int(np.diff(moves.first).max()), 0.0
    while True:
        work.spend(40 * STEP_COST + _ROUND_COST * table.nnz)
        if work.left < 0 or table.nnz > _MOST_ENTRIES or table.data.min() < _FAINT:
            return None
        state, column, chance = segments.owners(table.indptr), table.indices, table.data
        part = np.append(ordering.components(table[:, :size]), np.full(len(events), -1))
        inside, staying = part[column] == part[state], column == state
        if not inside.any():
            break
        terms = max(terms, int(np.diff(table.indptr).max()))
        error += 2 * len(np.unique(state[inside])) * (2 * terms + 4) * EPS
        # A state's own loop cancels: the chance of leaving is the sum of the ways to leave.
        leaving = np.bincount(state, np.where(staying, 0.0, chance), size)
        chance = np.where(np.isin(state, state[staying]), chance / leaving[state], chance)
        inside &= ~staying
        loops = _table(chance, state, column, inside, (size, size))
        skipped = (
            inside
            & np.append(elimination.unconnected(loops, rng), np.zeros(len(events), bool))[column]
        )
        if np.diff(table.indptr)[column[skipped]].sum() > 4 * _MOST_ENTRIES:
            return None
        rest = _table(chance, state, column, ~staying & ~skipped, shape)
        table = rest + _table(chance, state, column, skipped, (size, size)) @ rest
    cost = np.append(np.zeros(size, dtype=np.int64), events[:, 0])[table.indices]
    next_state = np.append(np.arange(size), events[:, 1])[table.indices]
    return Moves(table.indptr, table.data, cost, next_state, error)


def _table(
    chance: Floats, row: Ints, column: Ints, kept: Mask, shape: tuple[int, int]
) -> sparse.csr_array:
    return sparse.csr_array((chance[kept], (row[kept], column[kept])), shape)


def level_cost(states: int, outcomes: int) -> float:
    """In operations, with those of the level's place in the two envelopes."""
    return 1.5 * outcomes + 3.0 * states + 150


class Flow:
    """It goes on from where it stopped. The moves are `ordered`."""

    def __init__(self, moves: Moves, start: Floats) -> None:
        size, count = moves.size, len(moves.cost)
        self._size, self._cost = size, level_cost(size, count)
        self._reach = reach = min(int(moves.cost.max()), max(_LEVELS_AHEAD, _MOST_NODES // size))
        # A greater cost is cut to `reach`, and so no level from there on may be read.
        self.most_levels = reach if moves.cost.max() > reach else np.inf
        # Within a level a run meets each state once, and with it the sums into and out of it.
        self._error = (2 * count + 4 * size) * EPS + moves.error
        # Small levels go several at a time, to hide the cost of a call.
        self._block = block = max(1, _BLOCK_ENTRIES // (count + size))
        shift = np.arange(block)[:, None]
        columns = np.minimum(moves.cost, reach) * size + moves.next_state + shift * size
        first = np.append(moves.first[:-1] + shift * count, block * count)
        chances = np.tile(moves.probability, block)
        self._matrix = segments.as_matrix(chances, columns.ravel(), first, (block + reach) * size)
        self._room = block * -(-max(reach, _ROOM // size) // block)
        self._nodes = np.zeros((self._room + reach) * size)
        self._nodes[:size] = start
        self._at = 0  # the next level's place in `_nodes`
        self._masses: list[Floats] = [np.zeros(0)]
        self.levels, self.arrived = 0, 0.0

    @property
    def error(self) -> float:
        """Relative, of every sum of masses."""
        return (self.levels + 1) * self._error

    def masses(self) -> Floats:
        """The chance of each total so far, and last that of a greater one or of none."""
        self._masses = [np.concatenate(self._masses)]
        known = int(min(self.levels, self.most_levels))
        return np.append(self._masses[0][:known], self._masses[0][known:].sum() + self.ahead())

    def ahead(self) -> float:
        return float(self._nodes[self._at * self._size :][: self._reach * self._size].sum())

    def advance(self, levels: float, left: float, work: Work) -> bool:
        """Until there are so many levels, and at most `left` is ahead. False if it fell short."""
        size, block, rest, checked = self._size, self._block, 1.0, 0
        while self.levels < self.most_levels:
            if 1 - self.arrived > _BY_SUBTRACTION:
                rest = 1 - self.arrived
            elif self.levels >= checked:
                rest, checked = self.ahead(), self.levels + self._reach // 4
            if rest == 0 or (self.levels >= levels and rest <= left):
                return True
            if work.left < 0:
                return False
            if self._at == self._room:
                self._nodes[: self._reach * size] = self._nodes[self._room * size :]
                self._nodes[self._reach * size :] = 0
                self._at = 0
            nodes = self._nodes[self._at * size :]
            ordering.push(self._matrix, nodes)
            self._masses.append(nodes[size - 1 : block * size : size].copy())
            self.arrived += float(self._masses[-1].sum())
            self._at, self.levels = self._at + block, self.levels + block
            work.spend(STEP_COST / 4 + block * self._cost)
        return False
