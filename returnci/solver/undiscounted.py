"""Policy iteration at gamma = 1: the best of the policies that end the run with probability 1.

It starts from such a policy. Each round first tries the policy that looking ahead suggests, and
keeps it if the values rise: this saves evaluations, and finds small gains that a long run repeats.
Failing that, it changes an action only for a gain larger than the error in the values. If that ever
closes a loop, the loop earns a positive mean reward, and the return diverges.

What gain is left enters the error bound, once for each step that a run of the chosen policy lasts.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnci.core.errors import InputError, NotApplicable
from returnci.model.costs import Rows
from returnci.numerics import graph, segments
from returnci.numerics.evaluation import TOLERANCE, Bellman, Values
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.solver.choices import Choices, Optimum

_LOOK_AHEAD, _CHECK_EVERY = 256, 4  # Speed only: sweeps between two evaluations, and two checks.
# Speed only: on a large model the sweeps cost about as much as an evaluation, and no more.
_SWEPT_ENTRIES, _FEWEST_SWEEPS = 3_000_000, 48
_SLICES = 6  # Speed only: so many rows of each state are compared as slices.
_FAINT = 100  # Wording only: a reward below so many times the error of the values may be on a loop.
_SEARCH_COST, _MOST_WORK = 20_000, 2e7  # Speed only: a search's fixed cost, and the most to spend.


class NoOptimum(InputError):
    """From the start, no stationary policy that ends the run is the best."""


def optimise(choices: Choices, starts: Mask) -> Optimum:
    ended = choices.ended
    allowed, distance = _sure_to_end(choices, ended)
    excluded = np.isinf(distance)
    if (excluded & starts).any():
        remedy = " If some states end a run, list them under `terminal`."
        raise _no_optimum("no policy is sure to end the run", remedy)
    rows = _heading_for_the_end(choices, allowed, distance)
    equation, result = _evaluated(choices, rows, ended | excluded)
    record = -np.inf  # Each trial that is kept must beat the last, so rounding cannot cycle.
    while True:
        trial = _looking_ahead(choices, allowed, rows, result.values, equation.finished)
        if (trial != rows).any():
            with suppress(NotApplicable):  # The trial's runs may be too long to evaluate.
                tried, new = _evaluated(choices, trial, equation.finished)
                rise = (new.values - result.values).max() - new.error_bound - result.error_bound
                if rise > 0 and new.values.sum() > record:
                    rows, equation, result, record = trial, tried, new, new.values.sum()
                    continue
        worth = np.where(allowed, choices.worth(result.values, 1.0), -np.inf)
        margin = 2 * (result.error_bound + choices.noise(rows, result.values))
        best, greedy = choices.greedy(worth)
        gain = np.where(equation.finished, 0.0, best) - np.where(excluded, 0.0, worth[rows])
        if gain.max() <= margin:
            floor = segments.spread_out(np.where(excluded, np.inf, best - margin), choices.first)
            error = result.error_bound + float(gain.max()) * equation.duration
            return Optimum(rows, np.where(excluded, np.nan, result.values), error, worth >= floor)
        rows = np.where(gain > margin, greedy, rows)
        looping = ~graph.leading_to(choices.matrix[rows], equation.finished)
        if looping.any():
            excluded |= graph.leading_to(choices.edges(allowed), looping)
        if (excluded & starts).any():
            raise _no_optimum("a run can keep gaining in a loop")
        equation, result = _evaluated(choices, rows, ended | excluded)


def _no_optimum(cause: str, remedy: str = "") -> NoOptimum:
    return NoOptimum(
        f"at gamma = 1 there is no stationary optimum: {cause}, so with no step limit the return "
        f"diverges. Use a gamma below 1, or a horizon and `policy: finite_horizon`.{remedy}",
        "gamma",
    )


def _evaluated(choices: Choices, rows: Ints, finished: Mask) -> tuple[Bellman, Values]:
    equation = choices.follow(rows, 1.0, finished)
    return equation, equation.solve(tolerance=0.0)


def _looking_ahead(
    choices: Choices, allowed: Mask, rows: Ints, values: Floats, finished: Mask
) -> Ints:
    """The greedy rows after some value iteration, where they gain and can still end the run."""
    noise, reward = choices.noise(rows, values), np.where(allowed, choices.reward, -np.inf)
    affordable = max(_FEWEST_SWEEPS, _SWEPT_ENTRIES // choices.matrix.nnz)
    worth = choices.operator.backup(reward, values)
    best, greedy = choices.greedy(worth)
    if (best - values)[~finished].max(initial=0) > noise:
        sweeps = min(len(rows), affordable, _LOOK_AHEAD) - 1
        values = _iterated(choices, reward, values, finished, sweeps, noise)
        best, greedy = choices.greedy(worth := choices.operator.backup(reward, values))
    if not (gains := ~finished & (best > worth[rows] + noise)).any():
        return rows
    trial = np.where(gains, greedy, rows)
    return np.where(graph.leading_to(choices.matrix[trial], finished), trial, rows)


def _iterated(
    choices: Choices, reward: Floats, values: Floats, finished: Mask, sweeps: int, noise: float
) -> Floats:
    """Value iteration, until a sweep gains only noise.

    The live states are sorted by their number of rows. Their first rows come first, then their
    second, and so on, so that the best is found among a few slices, for less than the product
    costs. All the rows of the states that have many come last.
    """
    count = np.minimum(np.diff(choices.first) * ~finished, _SLICES + 1).astype(np.int8)
    order = np.argsort(-count, kind="stable")
    *having, many = (np.count_nonzero(count > k) for k in range(_SLICES + 1))
    last, first = segments.select(order[:many], choices.first)
    rows = np.concatenate([*(choices.first[order[:n]] + k for k, n in enumerate(having)), last])
    part, place = choices.matrix[rows], graph.inverse(order)
    matrix = segments.as_matrix(part.data, place.take(part.indices), part.indptr, len(order))
    reward, values, worth = reward[rows], values[order], np.empty(len(rows))
    best, *others, rest = np.split(worth, np.cumsum(having))
    for sweep in range(sweeps):
        worth[:] = reward
        graph.pull(matrix, values, worth)
        for other in filter(len, [*others, segments.maxima(rest, first)]):
            np.maximum(best[: len(other)], other, out=best[: len(other)])
        if sweep % _CHECK_EVERY == 0 and (best - values[: len(best)]).max() <= noise:
            break
        values[: len(best)] = best
    return values[place]


def _sure_to_end(choices: Choices, ended: Mask) -> tuple[Mask, Floats]:
    """The rows after which the run can still be ended for sure, and the distances they give."""
    allowed = np.ones(len(choices.reward), dtype=bool)
    while True:
        distance = graph.steps_to(choices.edges(allowed), ended)
        risky = allowed & (choices.matrix @ np.isinf(distance).astype(float) > 0)
        if not risky.any():
            return allowed, distance
        allowed &= ~risky


def _heading_for_the_end(choices: Choices, allowed: Mask, distance: Floats) -> Ints:
    """Of the rows that can get nearer the end, the one that gets nearest on average."""
    matrix = choices.matrix
    nearest = -segments.maxima(-distance[matrix.indices], matrix.indptr)
    closer = allowed & (nearest < segments.spread_out(distance, choices.first))
    return choices.greedy(np.where(closer, -(matrix @ distance), -np.inf), 1e-9)[1]


@dataclass(frozen=True, eq=False)
class Endless:
    """The actions that look optimal only because they put off the end for ever.

    Waiting for nothing satisfies the Bellman equation, but a run that always waits never collects
    the value. Such an action is no tie, and where the value is a loss it beats every policy that
    ends.
    """

    choices: Choices
    optimum: Optimum  # of `choices`
    starts: Mask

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
        return self.optimum.optimal & ~self.choices.ended[self._state]

    def _on_loops(self, rows: Mask) -> Mask:
        """Those of these rows that a run can repeat for ever: their end components.

        If the work runs out, none is given.
        """
        matrix = self.choices.matrix
        barred = segments.spread_out(~rows, matrix.indptr).view(np.int8)
        outcomes = matrix.indptr, matrix.data, barred, matrix.indices
        table = Rows(len(self.choices.ended), self._state, *outcomes)
        return table.idle(self._searches)[0] if rows.any() else rows

    @cached_property
    def _may_loop(self) -> bool:
        """The chosen policy ends the run, so a loop needs a second optimal action somewhere.

        Where no rewards can cancel, it also needs a cycle of rows that pay next to nothing.
        """
        reward, going = self.choices.reward, self._going
        if np.bincount(self._state[going]).max(initial=0) <= 1:
            return False
        if reward[going].min() < 0 < reward[going].max():
            return True
        faint = _FAINT * max(
            self.optimum.error_bound, float(np.abs(reward[going]).max()) * TOLERANCE
        )
        return graph.has_cycle(self.choices.edges(going & (np.abs(reward) <= faint)))

    def never_ending(self, states: Ints) -> Mask:
        """The optimal rows of these states with which no optimal policy ends the run.

        Those are the rows from whose successors every way to the end comes back through the state.
        Past the limit on work, only the rows that stay where they are can be told.
        """
        if not self._may_loop:
            return np.zeros(len(self._state), dtype=bool)
        matrix, optimal = self.choices.matrix, self.optimum.optimal
        own, starts = segments.spread_out(self._state, matrix.indptr), matrix.indptr[:-1]
        distance = graph.steps_to(self.choices.edges(optimal), self.choices.ended)
        moves = matrix.indices != own
        onward = moves & (distance[matrix.indices] <= distance[own])
        doubtful = self._going & ~np.logical_or.reduceat(onward, starts)
        doubtful &= np.isin(self._state, states)
        found = doubtful & ~np.logical_or.reduceat(moves, starts)
        for state in np.unique(self._state[doubtful & ~found])[: self._searches]:
            here = self._state == state
            around = graph.leading_to(self.choices.edges(optimal & ~here), self.choices.ended)
            found |= doubtful & here & (matrix @ around.astype(float) == 0)
        return found

    def rival(self) -> int | None:
        """A row, within a run's reach, of a loop that may be no worse than ending the run."""
        if not self._may_loop or not (looping := self._on_loops(self._going)).any():
            return None
        choices, optimum = self.choices, self.optimum
        looping = looping & graph.reachable_from(choices.edges(), self.starts)[self._state]
        value = optimum.values[self._state]
        free = self._on_loops(looping & (choices.reward_size == 0))
        # A loop that pays nothing is worth 0. One whose rewards cancel need have no total at all.
        for rows in (free & (value <= optimum.error_bound), looping & (choices.reward_size > 0)):
            if rows.any():
                return int(np.flatnonzero(rows)[value[rows].argmin()])
        return None
