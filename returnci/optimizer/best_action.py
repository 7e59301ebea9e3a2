"""The reducer of the pass by levels that takes the best action, and the rows that it takes.

Outcomes that cost nothing stay within a level, whose states are taken in stages, each after those
that it leads to. A stage with a loop is iterated, from above or from below.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.model.costs import Rows
from returnci.numerics import graph, segments
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.numerics.work import OverBudget, Work

_TIE = 1e-13  # Rows this near the best count as equal. It is paid for, so only width rests on it.
_LEAST = 1e-200  # Validity: added on a loop, so that going round it is worse than any way out.
_CALL_COST = 4_000  # Speed only.
_NONE = np.zeros(0, dtype=np.intp)  # No change.


@dataclass(frozen=True, eq=False)
class FreeStages:
    stage: Ints  # by state
    looping: Mask  # by stage

    @staticmethod
    def of(rows: Rows, most: float) -> "FreeStages | None":
        source, target = rows.free()
        part = rows.components()
        source, target = part[source], part[target]
        inside, count = source == target, int(part.max()) + 1
        stage = graph.stages(count, source[~inside], target[~inside], most)
        if stage is None:
            return None
        return FreeStages(
            stage[part], np.bincount(stage[source[inside]], minlength=stage.max() + 1) > 0
        )


@dataclass(frozen=True, eq=False)
class _LevelStage:
    states: slice
    matrix: sparse.csr_array  # each state's first row, then the second of those with two, and so on
    action_values: Floats  # of those rows
    slots: list[Floats]  # the parts of `action_values`
    charge: Floats  # of those rows
    looping: bool


class BestAction:
    """The reducer. Where a stage loops, its values err upward for `way` 1 and downward for -1.

    Upward, they bound the chance under the rows that `RowTracker` gives, with a run that loops
    for ever counted as a miss. Downward, they bound that under any policy, with it counted as none.

    The values may also be mean shortfalls. A gain's is at most its aim, which `rises` by 1 a level.
    A cost's has no bound, so its `ceiling` is only where the iteration of a loop begins.
    """

    block, ceiling, rises = 1, 1.0, False

    def __init__(self, rows: Rows, stages: FreeStages, way: int, enough: float) -> None:
        """A loop is iterated until no value moves by more than `enough`."""
        size, stage = rows.size, stages.stage
        self._way, self._enough = way, enough
        count = np.bincount(rows.state, minlength=size)
        order = _by(stage, count.max() - count)  # the state at each place
        self.place = place = np.append(graph.inverse(order), size)
        self._by_state = np.argsort(rows.state, kind="stable")
        self._first_row = segments.boundaries(count)
        slot = graph.inverse(self._by_state) - self._first_row[rows.state]
        listed = self._by_state[segments.select(order, self._first_row)[0]]
        listed = listed[_by(stage[rows.state[listed]], slot[listed])]
        self.spot = graph.inverse(listed)  # of each row, in `action_values`
        table, width, self.reach = rows.taken(listed), size + 1, int(rows.cost.max())
        columns = (self.reach - table.cost) * width + place[table.next_state]
        step_error = dot_error(2.0 * np.diff(rows.first).max()) + _TIE
        self.action_values, self._charge = np.zeros((2, len(listed)))
        self._stages = []
        row_cuts = segments.boundaries(np.bincount(stage[rows.state])).tolist()
        state_cuts = segments.boundaries(np.bincount(stage)).tolist()
        for (begin, end), states, looping in zip(
            pairwise(row_cuts), pairwise(state_cuts), stages.looping.tolist(), strict=True
        ):
            entries = slice(table.first[begin], table.first[end])
            raised = allowance("optimize: rounding on a free loop", 2 * looping * step_error)
            chances = table.probability[entries] * (1 + way * raised)
            first = table.first[begin : end + 1] - table.first[begin]
            matrix = segments.as_matrix(chances, columns[entries], first, (self.reach + 1) * width)
            action_values = self.action_values[begin:end]
            slots = np.split(action_values, np.cumsum(np.bincount(slot[listed[begin:end]]))[:-1])
            parts = action_values, slots, self._charge[begin:end]
            self._stages.append(_LevelStage(slice(*states), matrix, *parts, looping))
        self._cost = 2.0 * len(columns) + 6 * len(listed) + _CALL_COST * (3 * len(self._stages) + 8)
        self.error = 2 * len(self._stages) * step_error  # A run meets each stage at most once.

    def charge(self, amounts: Floats) -> None:
        """From now on, each row counts with so much more."""
        self._charge[self.spot] = amounts

    def confine(self, states: Ints, rows: Ints) -> None:
        """From now on, these states take these rows."""
        self._charge[self.spot[self.rows_of(states)[0]]] = np.inf
        self._charge[self.spot[rows]] = 0

    def fill(self, window: Floats, levels: Floats, work: Work) -> None:
        level = levels[0]
        if self.rises:
            level[-1] = self.ceiling = self.ceiling + 1
        self.action_values[:] = self._charge
        for stage in self._stages:
            if stage.looping:
                self._iterate(stage, window, level[stage.states], work)
            else:
                graph.pull(stage.matrix, window, stage.action_values)
                _least(stage.slots, level[stage.states])
        work.spend(self._cost)

    def _iterate(self, stage: _LevelStage, window: Floats, values: Floats, work: Work) -> None:
        """Every iterate is a bound, so stopping early costs only width."""
        values.fill(self.ceiling if self._way > 0 else 0.0)
        idling = allowance("optimize: idling is no way out", _LEAST) * (self._way > 0)
        while True:
            before = values.copy()
            np.add(stage.charge, idling, out=stage.action_values)
            graph.pull(stage.matrix, window, stage.action_values)
            _least(stage.slots, values)
            np.minimum(values, self.ceiling, out=values)
            work.spend(4 * stage.matrix.nnz + 6 * _CALL_COST)
            if np.abs(values - before).max() <= self._enough or work.left < 0:
                break
        if not self.rises and values.max() == self.ceiling > 1:
            raise OverBudget("a loop's value was cut to what is no bound.")

    def rows_of(self, states: Ints) -> tuple[Ints, Ints]:
        entries, first = segments.select(states, self._first_row)
        return self._by_state[entries], first


class RowTracker:
    """Follows which row some states take as the levels rise: the usual one wherever it ties."""

    def __init__(self, best: BestAction, states: Ints, usual: Ints) -> None:
        self._best, self._states, self._places = best, states, best.place[states]
        self._usual, self._usual_spot = usual, best.spot[usual]
        self._taken, self._unusual = usual.copy(), np.zeros(len(usual), dtype=bool)

    def changes(self, level: Floats) -> tuple[Ints, Ints]:
        """Which of the states take another row than at the level below, and their rows."""
        values, spot, limit = self._best.action_values, self._best.spot, level.take(self._places)
        limit *= 1 + _TIE
        unusual = values.take(self._usual_spot) > limit
        if not (unusual.any() or self._unusual.any()):
            return _NONE, _NONE
        unusual &= limit < self._best.ceiling
        back, away = np.flatnonzero(self._unusual & ~unusual), np.flatnonzero(unusual)
        away = away[values.take(spot.take(self._taken.take(away))) > limit.take(away)]
        self._taken[back], self._unusual = self._usual[back], unusual
        if len(away):
            rows, first = self._best.rows_of(self._states[away])
            self._taken[away] = rows[segments.argmaxima(-values[spot[rows]], first)]
        changed = np.append(back, away)
        return changed, self._taken[changed]


def _least(slots: list[Floats], out: Floats) -> None:
    begin = 2 if len(slots) > 1 and len(slots[1]) == len(out) else 1
    np.minimum(slots[0], slots[begin - 1], out=out)
    for slot in slots[begin:]:
        part = out[: len(slot)]
        np.minimum(part, slot, out=part)


def _by(major: Ints, minor: Ints) -> Ints:
    """A stable order. Small keys are sorted by radix."""
    keys = major * (int(minor.max()) + 1) + minor
    return np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
