"""At gamma = 1, the actions that look optimal only because they put off the end for ever.

Waiting for nothing satisfies the Bellman equation, but a run that always waits never collects the
value. Such an action is no tie, and where the value is a loss it beats every policy that ends.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnci.numerics import graph, segments
from returnci.numerics.segments import Ints, Mask
from returnci.solver import undiscounted
from returnci.solver.choices import Choices, Optimum

_SEARCH_COST, _MOST_WORK = 20_000, 2e7  # Speed only: a search's fixed cost, and the most to spend.


@dataclass(frozen=True, eq=False)
class Endless:
    choices: Choices
    optimum: Optimum  # of `choices`

    @cached_property
    def _ended(self) -> Mask:
        return undiscounted.ended_states(self.choices)

    @cached_property
    def _state(self) -> Ints:
        """Of each row."""
        return segments.owners(self.choices.first)

    @cached_property
    def _searches(self) -> int:
        return max(8, int(_MOST_WORK / (_SEARCH_COST + self.choices.matrix.nnz)))

    @cached_property
    def _going(self) -> Mask:
        """The optimal rows of the states in which the run has not ended."""
        return self.optimum.optimal & ~self._ended[self._state]

    def _on_loops(self, rows: Mask) -> Mask:
        """Those of these rows that a run can repeat for ever: their end components.

        If the work runs out, none is given.
        """
        from scipy.sparse.csgraph import connected_components

        matrix = self.choices.matrix
        if not rows.any():
            return rows
        own = segments.spread_out(self._state, matrix.indptr)
        for _ in range(self._searches):
            edges = undiscounted.edges(self.choices, rows)
            edges.sum_duplicates()
            _, part = connected_components(edges, connection="strong")
            leaves = np.logical_or.reduceat(part[matrix.indices] != part[own], matrix.indptr[:-1])
            if not (rows & leaves).any():
                return rows
            rows = rows & ~leaves
        return np.zeros_like(rows)

    @cached_property
    def _has_ties(self) -> bool:
        """The chosen policy ends the run, so a loop needs a second optimal action somewhere."""
        return bool(np.bincount(self._state[self._going]).max(initial=0) > 1)

    def never_ending(self, states: Ints) -> Mask:
        """The optimal rows of these states with which no optimal policy ends the run.

        Those are the rows from whose successors every way to the end comes back through the state.
        Past the limit on work, only the rows that stay where they are can be told.
        """
        if not self._has_ties:
            return np.zeros(len(self._state), dtype=bool)
        matrix, optimal = self.choices.matrix, self.optimum.optimal
        own, starts = segments.spread_out(self._state, matrix.indptr), matrix.indptr[:-1]
        distance = graph.steps_to(undiscounted.edges(self.choices, optimal), self._ended)
        moves = matrix.indices != own
        onward = moves & (distance[matrix.indices] <= distance[own])
        doubtful = self._going & ~np.logical_or.reduceat(onward, starts)
        doubtful &= np.isin(self._state, states)
        found = doubtful & ~np.logical_or.reduceat(moves, starts)
        for state in np.unique(self._state[doubtful & ~found])[: self._searches]:
            here = self._state == state
            elsewhere = undiscounted.edges(self.choices, optimal & ~here)
            around = graph.leading_to(elsewhere, self._ended)
            found |= doubtful & here & (matrix @ around.astype(float) == 0)
        return found

    def rival(self, starts: Mask) -> int | None:
        """A row, within a run's reach, of a loop that may be no worse than ending the run."""
        if not self._has_ties or not (looping := self._on_loops(self._going)).any():
            return None
        choices, optimum = self.choices, self.optimum
        everywhere = undiscounted.edges(choices, np.ones(len(self._state), dtype=bool))
        looping = looping & graph.reachable_from(everywhere, starts)[self._state]
        value = optimum.values[self._state]
        free = self._on_loops(looping & (choices.reward_size == 0))
        # A loop that pays nothing is worth 0. One whose rewards cancel need have no total at all.
        for rows in (free & (value <= optimum.error_bound), looping & (choices.reward_size > 0)):
            if rows.any():
                return int(np.flatnonzero(rows)[value[rows].argmin()])
        return None
