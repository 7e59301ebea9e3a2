"""A model whose rewards are whole costs, and the loops in it that cost nothing."""

import math
from dataclasses import dataclass, replace

import numpy as np

from returnci.model.mdp import MDP
from returnci.numerics import graph, segments
from returnci.numerics.segments import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Rows:
    """Every state has a row. One more state, numbered `size`, is the end of the run."""

    size: int
    state: Ints  # (rows,)
    first: Ints  # (rows + 1,)
    probability: Floats  # (outcomes,), and so are the next two
    cost: Ints
    next_state: Ints

    @staticmethod
    def of(mdp: MDP, cost: Ints) -> "Rows":
        outcomes = mdp.probability, cost, mdp.successor
        return Rows(len(mdp.states), mdp.row_state, mdp.first_outcome, *outcomes)

    def taken(self, rows: Ints) -> "Rows":
        entries, first = segments.select(rows, self.first)
        probability, cost = self.probability.take(entries), self.cost.take(entries)
        after = self.next_state.take(entries)
        return Rows(self.size, self.state[rows], first, probability, cost, after)

    def renamed(self, place: Ints) -> "Rows":
        """`place` gives each state's new number, and that of the end last."""
        return replace(
            self, size=int(place[-1]), state=place[self.state], next_state=place[self.next_state]
        )

    def free(self) -> tuple[Ints, Ints]:
        """The two ends of each outcome that costs nothing and does not end the run."""
        kept = np.flatnonzero((self.cost == 0) & (self.next_state < self.size))
        return segments.spread_out(self.state, self.first)[kept], self.next_state[kept]

    def components(self) -> Ints:
        """Of the outcomes that cost nothing."""
        return graph.components(graph.of_edges(*self.free(), self.size))

    def idle(self, most: float = math.inf) -> tuple[Mask, Ints]:
        """The rows with which a run can go on for ever at no cost, and their end components.

        If that takes more than `most` searches, no row is given.
        """
        kept = ~segments.maxima((self.cost > 0) | (self.next_state == self.size), self.first)
        while True:
            part = np.append(self.taken(np.flatnonzero(kept)).components(), -1)
            leaves = part[self.next_state] != segments.spread_out(part[self.state], self.first)
            leaving = kept & segments.maxima(leaves, self.first)
            if not leaving.any() or (most := most - 1) <= 0:
                return kept & ~leaving.any(), part[:-1]
            kept = kept & ~leaving
