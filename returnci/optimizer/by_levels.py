"""The best floor, CVaR or chance of a miss, where rewards have one sign and lie on a lattice.

With no discount and no horizon the target only falls, so the step leaves the state, and one pass up
the levels stops at the answer. A best policy looks at the state and the return so far.

It is the pass of law/levels.py, with the best action as its reducer. A miss is a cost that exceeds
a level, or a gain that stays within it. Its risk is its chance or, for the CVaR, its mean size.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from returnci.core.allowances import padded
from returnci.core.errors import InputError
from returnci.core.results import Range
from returnci.law.levels import EXCEEDS, MOST_VALUES, WITHIN, Event, LevelPass
from returnci.model.costs import Rows
from returnci.model.tracking import TrackingPolicy
from returnci.numerics import graph, lattice, segments
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.numerics.work import OPERATIONS, OverBudget, Work
from returnci.optimizer.best_action import BestAction, FreeStages, RowTracker
from returnci.optimizer.optimization import Bracket, Optimization, Priced, Risks, deciding
from returnci.optimizer.value_bounds import value_error
from returnci.solver import solving

# Validity: with no more levels, the error of a sum of rewards is far below half a unit.
_MOST_LEVELS = 5_000_000
_MOST_STAGES, _MOST_CHANGES = 20_000, 20_000_000  # Speed and memory only.
_ENOUGH = 1e-10  # Width only: of delta, the change at which the iteration of a loop stops.
_WORK, _ORDINARY = 2 * OPERATIONS, 50_000  # Speed only: for `budget: 1`, up to so many outcomes.

Done = Callable[[int, float], bool]  # from a level and a bound on its risk
Changes = list[tuple[Ints, Ints]]  # by level, as `RowTracker` gives them


class _Means(NamedTuple):
    """Those of the usual policy, which are the best, in units and with no sign."""

    values: Floats  # by live state, and last for the end
    error: float
    regrets: Floats  # by row: how much worse the mean is for taking it. It may be inf.


class LevelSearch:
    """`usual` has the rows to take in a tie. The search is also its own `Pricer`.

    A run that goes on for ever and pays nothing has ended, unless `must_end`: then it is a miss.
    """

    exact, by_step = True, False

    def __init__(self, task: Optimization, usual: Ints, must_end: bool, unit: float) -> None:
        self._task, self._mdp, self._usual, self._unit = task, task.mdp, usual, unit
        mdp, self._work, self._top = task.mdp, _work_for(task), 0
        amounts = np.abs(mdp.reward)
        cost = lattice.counted(amounts, unit, 0)
        self._scale = lattice.UnitBounds.of(amounts[amounts > 0], cost[amounts > 0])
        self._costs = bool((task.sign * mdp.reward).min() < 0)
        self._all = Rows.of(mdp, cost)
        self._resting = np.zeros(0, dtype=np.intp)  # rows that keep a run safe by paying nothing
        live = ~mdp.terminal
        if not must_end:
            paying = segments.maxima(cost > 0, mdp.first_outcome[mdp.first_row])
            live = graph.leading_to(mdp.moves(), np.append(paying, False))[:-1]
        self._keep(live)
        if self._costs and not must_end and self._looping:
            idle = self._kept[self._rows.idle()[0]]
            states, first = np.unique(mdp.row_state[idle], return_index=True)
            self._resting, live[states] = idle[first], False
            self._keep(live)

    def _keep(self, live: Mask) -> None:
        """The other states become the end."""
        self._kept = np.flatnonzero(live[self._mdp.row_state])
        place = np.where(np.append(live, False), np.cumsum(np.append(live, False)) - 1, live.sum())
        self._rows, self._states = self._all.taken(self._kept).renamed(place), np.flatnonzero(live)
        self._start = np.bincount(place[:-1], self._mdp.start, place[-1] + 1).astype(float)
        fits = live.any() and self._rows.cost.max() * self._rows.size <= MOST_VALUES
        self._stages = FreeStages.of(self._rows, _MOST_STAGES) if fits else None

    @property
    def _looping(self) -> bool:
        return self._stages is not None and bool(self._stages.looping.any())

    @cached_property
    def _means(self) -> _Means | None:
        """None if the best mean is not finite. From now on, the usual rows are those behind it."""
        mdp, way = self._mdp, -1 if self._costs else 1
        resting = np.bincount(self._resting, minlength=len(mdp.row_action)) > 0
        ends = mdp.terminated | segments.spread_out(resting, mdp.first_outcome)
        counted = replace(mdp, reward=self._all.cost.astype(float), terminated=ends)
        try:
            solved = solving.optimise(counted, 1.0, "minimize" if self._costs else "maximize")
        except InputError:
            return None
        self._usual, rows = solved.rows, self._rows
        values = np.append(solved.values[self._states], 0.0)
        worth = segments.sums(rows.probability * (rows.cost + values[rows.next_state]), rows.first)
        regrets = np.nan_to_num(way * (values[rows.state] - worth), nan=np.inf).clip(min=0)
        regrets[np.searchsorted(self._kept, self._usual[self._states])] = 0
        values = np.nan_to_num(values)  # No row of finite regret leads to such a state.
        return _Means(values, value_error(solved, values), regrets)

    def bracket(self, known: float) -> Bracket | None:
        """`known` is a score that the baseline achieves. None if the work runs out first."""
        task = self._task
        try:
            upper, lower, changes = self._solve(self._enough())
        except OverBudget:
            return None
        scores, best, policy = task.scores(self._risks(upper, 1)), known, None
        if (score := float(scores.max())) > known + task.noise(score):
            best, policy = score, self._policy(changes, self._levels(len(upper))[scores.argmax()])
        unbeatable = max(best, float(task.scores(self._risks(lower, -1)).max()))
        exact = unbeatable - best <= task.noise(best)
        return Bracket(best, unbeatable, policy, exact, lattice=True, pricer=self._pricer)

    def _enough(self) -> Done:
        """Whether no higher level can have a better score."""
        criterion, delta, least = self._task.criterion, self._task.delta, math.inf
        top = self._past(self._task.target)

        def done(level: int, risk: float) -> bool:
            nonlocal least
            if criterion != "cvar":
                return level >= top if criterion == "miss" else (risk <= delta) == self._costs
            # A cost's CVaR is at least its level. A gain's shortfall is convex, and 0 at 0.
            least = min(least, level + risk / delta)
            return level >= least if self._costs else risk >= delta * (level + 1)

        if criterion == "miss" and top > _MOST_LEVELS:
            raise OverBudget("the limit is past the last level.")
        return done

    def _past(self, aim: float) -> int:
        """A level whose total is past this aim."""
        return round(min(max(-aim if self._costs else aim, 0) / self._unit, _MOST_LEVELS)) + 1

    def _levels(self, count: int) -> Ints:
        """So many, by ascending aim. A gain has one more, below level 0, which is never missed."""
        return np.arange(count)[::-1] if self._costs else np.arange(-1, count)

    def _risks(self, by_level: Floats, way: int) -> Risks:
        """In returns, from above (`way` 1) or below (-1)."""
        dear, levels = (way > 0) == self._costs, self._levels(len(by_level))
        aims = self._scale.ends(levels + (not self._costs))[dear]
        risks = np.append(by_level.clip(min=0), 0.0)[levels]
        if way < 0 and self._costs:  # The last level stands for all greater costs.
            risks[0] = 0
        if self._task.criterion == "cvar":
            risks *= self._scale.high if dear else self._scale.low
            error = 4 * EPS * self._task.delta * aims * (risks > 0)
            risks = padded("optimize: rounding of a CVaR by levels", risks, way, 4 * EPS, error)
        return Risks(0.0 - aims if self._costs else aims, risks)

    def _solve(self, done: Done) -> tuple[Floats, Floats, Changes]:
        """By level, the risks from above and from below, and the rows behind the first."""
        if self._rows.size == 0 and self._costs:  # Every run can rest at once, and so never misses.
            levels = next(level for level in count() if done(level, 0.0)) + 1
            return np.zeros(levels), np.zeros(levels), []
        # The rounded sums of one pass bound the risk from both sides, unless it iterates or starts
        # from inexact means.
        both = not (self._looping or (self._task.criterion == "cvar" and self._costs))
        upper = lower = self._pass(1)
        changes = self._chosen(upper, self._climb(upper, (1, -1) if both else (1,), done))
        if not both:
            deque(self._climb(lower := self._pass(-1), (-1,), done), maxlen=0)
        return upper.bound(upper.chances, 1), lower.bound(lower.chances, -1), changes

    def _pass(self, way: int, price: float = math.inf) -> LevelPass[BestAction]:
        """For the least risk plus regret over the price, from above (`way` 1) or below (-1)."""
        rows, stages, cvar = self._rows, self._stages, self._task.criterion == "cvar"
        kept: Ints = np.arange(len(rows.state))
        place: Ints = np.arange(rows.size + 1)
        if way < 0 and self._looping:
            rows, kept, place = self._collapsed()
            stages = FreeStages.of(rows, _MOST_STAGES)
        if stages is None or (cvar and self._costs and self._means is None):
            raise OverBudget("the levels do not suit this model.")
        best = BestAction(rows, stages, way, _ENOUGH * self._task.delta)
        event = EXCEEDS if self._costs else WITHIN
        if cvar and not self._costs:
            best.ceiling, best.rises = 0.0, True
        if (price < math.inf or (cvar and self._costs)) and (means := self._means):
            regrets = means.regrets[kept]
            best.charge(np.where(regrets < np.inf, regrets.clip(max=1e300) / price, np.inf))
            if cvar and self._costs:  # Below level 0, it is the mean cost less the level.
                values = np.zeros(rows.size + 1)
                values[best.place[place[:-1]]] = (means.values[:-1] + way * means.error).clip(min=0)
                event = Event(values + np.arange(best.reach, 0, -1)[:, None], 0.0, 0.0)
                best.ceiling = 2 * (values.max() + best.reach)
        return LevelPass(best, np.bincount(place, self._start).astype(float), event)

    def _climb(
        self, each: LevelPass[BestAction], ways: tuple[int, ...], done: Done
    ) -> Iterator[Floats]:
        """Each level's values, until the bounds on these sides of its risk are `done`."""
        while self._work.left > 0 and each.levels < min(_MOST_LEVELS, each.most_levels):
            yield each.advance(self._work)[0]
            level, risk = each.levels - 1, each.last
            if done(level, risk) and all(done(level, each.bound(risk, way)) for way in ways):
                return
        raise OverBudget("the levels would take too long.")

    def _chosen(
        self,
        each: LevelPass[BestAction],
        levels: Iterator[Floats],
        follower: LevelPass[BestAction] | None = None,
    ) -> Changes:
        """Note the rows that the pass takes at these levels. The follower takes the same."""
        states, work = np.flatnonzero(np.bincount(self._rows.state) > 1), self._work
        usual = np.searchsorted(self._kept, self._usual[self._states[states]])
        tracker, changes = RowTracker(each.reducer, states, usual), []
        if follower:
            follower.reducer.confine(states, usual)
        for level in levels:
            changed, rows = tracker.changes(level)
            changes.append((changed, rows))
            work.spend(len(changed) * max(work.left, 0) / _MOST_CHANGES)
            if follower:
                if len(changed):
                    follower.reducer.confine(states[changed], rows)
                follower.advance(work)
        return changes

    def _collapsed(self) -> tuple[Rows, Ints, Ints]:
        """Staying for ever at no cost is a miss here, so each end component is one state that must
        be left. No policy does better in the model than the best one does in this.

        It also gives the rows that are kept, and each state's new number.
        """
        rows = self._rows
        idle, part = rows.idle()
        place = np.append(part, part.max() + 1)
        # One that cannot be left keeps its rows, at a cost, so that it always misses.
        closed = np.bincount(part[rows.state], ~idle)[part[rows.state]] == 0
        rows = replace(rows, cost=rows.cost + segments.spread_out(closed, rows.first))
        kept = np.flatnonzero(~idle | closed)
        return rows.taken(kept).renamed(place), kept, place

    def _pricer(self, task: Optimization, sought: Range, _: float) -> "LevelSearch | None":
        top = self._past(sought.low if self._costs else sought.high)
        if top > _MOST_LEVELS or self._stages is None or self._means is None:
            return None
        other = copy(self)
        other._task, other._work, other._top = task, _work_for(task), top
        return other

    def _to_the_top(self, each: LevelPass[BestAction]) -> Iterator[Floats]:
        return self._climb(each, (), lambda level, _: level >= self._top)

    @property
    def _worth(self) -> float:
        """The most that one unit adds to the return."""
        return -self._scale.low if self._costs else self._scale.high

    @property
    def best_mean(self) -> float:
        """The means are inexact at the start, and again in the regrets."""
        assert self._means is not None
        error = 2 * self._means.error * abs(self._worth)
        return self._worth * float(self._start @ self._means.values) + error

    def priced(self, price: float, wary: bool = False) -> Priced | None:
        """One pass chooses the rows at a price, and another follows it for their risk alone."""
        assert self._means is not None
        price /= 1.0 if self._task.criterion == "cvar" else self._unit
        with suppress(OverBudget):
            each, risk = self._pass(1, price), self._pass(1)
            changes = self._chosen(each, self._to_the_top(each), risk)
            levels = self._levels(len(changes))
            regrets = price * np.append(each.chances - risk.chances, 0.0)[levels]
            return Priced(
                self._risks(risk.bound(risk.chances, 1), 1),
                self._worth * (self._start @ self._means.values) - self._unit * regrets,
                lambda place: self._policy(changes, levels[place]),
            )
        return None

    def unbeatable(self, price: float) -> Risks | None:
        with suppress(OverBudget):
            deque(self._to_the_top(each := self._pass(-1, price / abs(self._worth))), maxlen=0)
            return self._risks(each.bound(each.chances, -1), -1)
        return None

    def _policy(self, changes: Changes, top: int) -> TrackingPolicy:
        """That of a run that starts at level `top`. Below level 0 it takes the usual rows."""
        mdp, changes = self._mdp, changes[: top + 1]
        nothing = np.zeros(0, dtype=np.intp)
        level = np.repeat(np.arange(len(changes)), [len(each[0]) for each in changes])
        row = self._kept[np.concatenate([nothing, *(each[1] for each in changes)])]
        row, level = np.append(row, self._resting), np.append(level, 0 * self._resting)
        edges = mdp.moves(np.append(row, self._usual))
        met = graph.reachable_from(edges, np.append(mdp.start > 0, False))[mdp.row_state[row]]
        usual = self._usual[deciding(mdp)]
        row, level = np.append(usual, row[met]), np.append(np.full(len(usual), -np.inf), level[met])
        order = np.argsort(mdp.row_state[row], kind="stable")
        row, level, state = row[order], level[order], mdp.row_state[row[order]]
        # A row holds from its level up to the state's next. Thresholds lie between two returns.
        if mdp.reward.min() < 0:
            earned = -(top - level + 0.5) * self._unit
        else:
            last = np.append(state[1:] != state[:-1], True)
            earned = (top - np.where(last, np.inf, np.roll(level, -1)) + 0.5) * self._unit
        return TrackingPolicy.taking(mdp, row, 0, earned)


def _work_for(task: Optimization) -> Work:
    return Work(_WORK * task.budget * max(1.0, len(task.mdp.reward) / _ORDINARY))


def suits(task: Optimization) -> bool:
    """Whether the step does not matter, and the rewards have one sign."""
    mdp, timeless = task.mdp, task.endless and task.mdp.stationary
    return timeless and not task.rounded and (mdp.reward.min() < 0) != (mdp.reward.max() > 0)


def search(task: Optimization, known: float, usual: Ints, must_end: bool) -> Bracket | None:
    """Of a task that `suits`. None if its rewards lie on no lattice, or the work runs out."""
    unit = lattice.unit_of(np.abs(task.mdp.reward[task.mdp.reward != 0]))
    return None if unit is None else LevelSearch(task, usual, must_end, unit).bracket(known)
