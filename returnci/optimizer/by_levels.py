"""The best floor, CVaR or chance of a miss, where rewards have one sign and lie on a lattice.

With no discount and no horizon the target only falls, so the step leaves the state, and one pass up
the levels stops at the answer. A best policy looks at the state and the return so far.

It is the pass of law/levels.py, with the best action as its reducer. A miss is a cost that exceeds
a level, or a gain that stays within it. Its risk is its chance or, for the CVaR, its mean size.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from returnci.core.allowances import padded
from returnci.core.errors import InputError
from returnci.core.results import Range
from returnci.law.levels import EXCEEDS, MOST_VALUES, WITHIN, Event, LevelPass
from returnci.model.costs import Rows
from returnci.model.mdp import MDP
from returnci.model.tracking import TrackingPolicy
from returnci.numerics import graph, lattice, segments
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.numerics.work import OPERATIONS, Work
from returnci.optimizer.best_action import BestAction, FreeStages
from returnci.optimizer.optimization import Optimization, Priced, moves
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


@dataclass(frozen=True, eq=False)
class LevelOptimum:
    """Returns are to be maximised. For a miss, the two numbers are chances."""

    guaranteed: float
    unbeatable: float
    policy: TrackingPolicy


class _RisksByLevel(NamedTuple):
    """By level, bounds on the least risk of a miss, and the changes of row behind `high`."""

    low: Floats
    high: Floats
    changes: Changes


class LevelSearch:
    """`sign` times the rewards is to be maximised. `usual` has the rows to take in a tie.

    A run that goes on for ever and pays nothing has ended, unless `must_end`: then it is a miss.
    """

    def __init__(self, mdp: MDP, sign: float, usual: Ints, must_end: bool, unit: float) -> None:
        self._mdp, self._usual, self._unit = mdp, usual.copy(), unit
        amounts = np.abs(mdp.reward)
        cost = lattice.counted(amounts, unit, 0)
        self._scale = lattice.UnitBounds.of(amounts[amounts > 0], cost[amounts > 0])
        self._costs = bool((sign * mdp.reward).min() < 0)
        self._all = Rows.of(mdp, cost)
        self._resting = np.zeros(0, dtype=np.intp)  # rows that keep a run safe by paying nothing
        live = ~mdp.terminal
        if not must_end:
            paying = segments.maxima(cost > 0, mdp.first_outcome[mdp.first_row])
            live = graph.leading_to(moves(mdp), np.append(paying, False))[:-1]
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
    def _choosing(self) -> Ints:
        return np.flatnonzero(np.bincount(self._rows.state) > 1)

    @cached_property
    def means(self) -> _Means | None:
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

    def floor(self, delta: float, work: Work) -> LevelOptimum | None:
        """None if the work runs out first."""
        sign = -1 if self._costs else 1
        found = self._solve(lambda _, bound: (bound <= delta) == self._costs, delta, work)
        if found is None:
            return None
        sure, possible = (int(((x <= delta) == self._costs).argmax()) for x in found[1::-1])
        low, high = self._scale.ends(np.array([sure, possible]))
        ends = (high[0], low[1]) if self._costs else (low[0], high[1])
        policy = self._policy(found.changes, sure - (not self._costs))
        return LevelOptimum(sign * float(ends[0]) + 0.0, sign * float(ends[1]) + 0.0, policy)

    def miss(self, target: float, delta: float, work: Work) -> LevelOptimum | None:
        """The least chance of a return below the target. `delta` only sets the accuracy."""
        if (levels := self.levels_of(target)) is None:
            return None
        found = self._solve(lambda level, _: level >= max(levels), delta, work)
        if found is None:
            return None
        (sure, possible), outside = levels, float(self._costs)
        most, least = np.append(found.high, outside)[sure], np.append(found.low, outside)[possible]
        return LevelOptimum(min(float(most), 1.0), float(least), self._policy(found.changes, sure))

    def levels_of(self, target: float) -> tuple[int, int] | None:
        """The last that is surely, and possibly, within a cost; or possibly, and surely, short."""
        limit = -target if self._costs else target
        if not limit / self._unit < _MOST_LEVELS:
            return None
        low, high = self._scale.ends(np.arange(int(max(limit, 0) / self._unit) + 3))
        counts = (high <= limit, low <= limit) if self._costs else (low < limit, high < limit)
        return int(np.count_nonzero(counts[0])) - 1, int(np.count_nonzero(counts[1])) - 1

    def cvar(self, delta: float, work: Work) -> LevelOptimum | None:
        """The best of the aims less their mean shortfalls over delta."""
        least = math.inf

        def done(level: int, shortfall: float) -> bool:
            """A cost's CVaR is at least its level. A gain's shortfall is convex, and 0 at 0."""
            nonlocal least
            least = min(least, level + shortfall / delta)
            return level >= least if self._costs else shortfall >= delta * (level + 1)

        if self._costs and self._rows.size and self.means is None:
            return None
        if (found := self._solve(done, delta, work, shortfall=True)) is None:
            return None
        aims, risks = self.in_returns(found.high, 1, delta)
        achieved = aims - risks / delta
        aims, risks = self.in_returns(found.low, -1, delta)
        unbeatable = max(float((aims - risks / delta).max()), aims[-1] if self._costs else 0.0)
        policy = self._policy(found.changes, int(achieved.argmax()))
        return LevelOptimum(float(achieved.max()), float(unbeatable), policy)

    def in_returns(self, risks: Floats, way: int, delta: float | None) -> tuple[Floats, Floats]:
        """The levels' aims and risks, toward a worse (`way` 1) or a better (-1) result.

        With the `delta` of a CVaR, the risks are mean shortfalls.
        """
        dear = (way > 0) == self._costs
        aims = self._scale.ends(np.arange(len(risks)) + (not self._costs))[dear]
        if delta is not None:
            risks = risks * (self._scale.high if dear else self._scale.low)
            error = 4 * EPS * delta * aims * (risks > 0)
            risks = padded("optimize: rounding of a CVaR by levels", risks, way, 4 * EPS, error)
        return (0.0 - aims if self._costs else aims), risks

    def _solve(
        self, done: Done, delta: float, work: Work, shortfall: bool = False
    ) -> _RisksByLevel | None:
        if self._rows.size == 0 and self._costs:  # Every run can rest at once, and so never misses.
            levels = next(level for level in count() if done(level, 0.0)) + 1
            return _RisksByLevel(np.zeros(levels), np.zeros(levels), [])
        if (upper := self._pass(1, delta, shortfall)) is None:
            return None
        # The rounded sums of one pass bound the risk from both sides, unless it iterates or starts
        # from inexact means.
        both = not (self._looping or (shortfall and self._costs))
        changes = self._chosen(upper, (1, -1) if both else (1,), done, work)
        lower = upper if both else self._pass(-1, delta, shortfall)
        if changes is None or lower is None or not (both or _reached(lower, (-1,), done, work)):
            return None
        low, high = lower.bound(lower.chances, -1), upper.bound(upper.chances, 1)
        return _RisksByLevel(np.maximum(low, 0.0), high, changes)

    def _pass(
        self, way: int, delta: float, shortfall: bool, price: float = math.inf
    ) -> LevelPass[BestAction] | None:
        """For the least risk plus regret over the price, from above (`way` 1) or below (-1)."""
        rows, stages = self._rows, self._stages
        kept: Ints = np.arange(len(rows.state))
        place: Ints = np.arange(rows.size + 1)
        if way < 0 and self._looping:
            rows, kept, place = self._collapsed()
            stages = FreeStages.of(rows, _MOST_STAGES)
        if stages is None:
            return None
        best, event = BestAction(rows, stages, way, _ENOUGH * delta), WITHIN
        if self._costs:
            event = EXCEEDS
        elif shortfall:
            best.ceiling, best.rises = 0.0, True
        if (price < math.inf or (shortfall and self._costs)) and (means := self.means):
            regrets = means.regrets[kept]
            best.charge(np.where(regrets < np.inf, regrets.clip(max=1e300) / price, np.inf))
            if shortfall and self._costs:  # Below level 0, it is the mean cost less the level.
                values = np.zeros(rows.size + 1)
                values[best.place[place[:-1]]] = (means.values[:-1] + way * means.error).clip(min=0)
                event = Event(values + np.arange(best.reach, 0, -1)[:, None], 0.0, 0.0)
                best.ceiling = 2 * (values.max() + best.reach)
        return LevelPass(best, np.bincount(place, self._start).astype(float), event)

    def _chosen(
        self,
        each: LevelPass[BestAction],
        ways: tuple[int, ...],
        done: Done,
        work: Work,
        follower: LevelPass[BestAction] | None = None,
    ) -> Changes | None:
        """Go up the levels, and note the rows that are taken. The follower takes the same."""
        usual = np.searchsorted(self._kept, self._usual[self._states[self._choosing]])
        tracker, changes = each.reducer.tracker(self._choosing, usual), []
        if follower:
            follower.reducer.confine(self._choosing, usual)

        def record(level: Floats) -> None:
            changed, rows = tracker.changes(level, each.reducer.ceiling)
            changes.append((changed, rows))
            work.spend(len(changed) * max(work.left, 0) / _MOST_CHANGES)
            if follower:
                if len(changed):
                    follower.reducer.confine(self._choosing[changed], rows)
                follower.advance(work)

        return changes if _reached(each, ways, done, work, record) else None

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

    def pricer(self, task: Optimization, sought: Range, _: float) -> "LevelPricer | None":
        levels = self.levels_of(sought.low if self._costs else sought.high)
        if levels is None or self._stages is None or self.means is None:
            return None
        return LevelPricer(self, self.means, task, max(levels), work_for(task))

    def _policy(self, changes: Changes, top: int) -> TrackingPolicy:
        """That of a run that starts at level `top`. Below level 0 it takes the usual rows."""
        mdp, changes = self._mdp, changes[: top + 1]
        nothing = np.zeros(0, dtype=np.intp)
        level = np.repeat(np.arange(len(changes)), [len(each[0]) for each in changes])
        row = self._kept[np.concatenate([nothing, *(each[1] for each in changes)])]
        row, level = np.append(row, self._resting), np.append(level, 0 * self._resting)
        edges = moves(mdp, np.append(row, self._usual))
        met = graph.reachable_from(edges, np.append(mdp.start > 0, False))[mdp.row_state[row]]
        several = np.diff(mdp.first_row) > 1
        usual = self._usual[several if several.any() else ~mdp.terminal]
        row, level = np.append(usual, row[met]), np.append(np.full(len(usual), -np.inf), level[met])
        order = np.argsort(mdp.row_state[row], kind="stable")
        row, level, state = row[order], level[order], mdp.row_state[row[order]]
        # A row holds from its level up to the state's next. Thresholds lie between two returns.
        if mdp.reward.min() < 0:
            earned = -(top - level + 0.5) * self._unit
        else:
            following = np.where(
                np.append(state[1:] == state[:-1], False), np.roll(level, -1), np.inf
            )
            earned = (top - following + 0.5) * self._unit
        order = np.lexsort((earned, state))
        return TrackingPolicy(
            mdp, state[order], 0 * state, earned[order], mdp.row_action[row[order]]
        )


@dataclass(eq=False)
class LevelPricer:
    """One pass chooses the rows at a price, and another follows it for their risk alone."""

    search: LevelSearch
    means: _Means
    task: Optimization
    top: int  # the last level that is needed
    work: Work
    exact, by_step = True, False

    def _done(self, level: int, _: float) -> bool:
        return level >= self.top

    def priced(self, price: float, care: float = 1.0, wary: bool = False) -> Priced | None:
        search, delta, shortfall = self.search, self.task.delta, self.task.criterion == "cvar"
        price = price if shortfall else price / search._unit
        each, risk = (search._pass(1, delta, shortfall, x) for x in (price, math.inf))
        assert each is not None
        assert risk is not None
        if (changes := search._chosen(each, (), self._done, self.work, risk)) is None:
            return None
        regrets, best = price * (each.chances - risk.chances), search._start @ self.means.values
        return Priced(
            *search.in_returns(risk.bound(risk.chances, 1), 1, delta if shortfall else None),
            search._unit * ((-best if search._costs else best) - regrets),
            lambda level: search._policy(changes, level),
        )

    def best_mean(self, price: float) -> float:
        search, delta, regret = self.search, self.task.delta, 0.0
        price, levels = price / search._unit, search.levels_of(self.task.target)
        each = search._pass(-1, delta, False, price) if price else None
        if each and levels and levels[1] >= 0 and _reached(each, (), self._done, self.work):
            regret = price * max(each.bound(float(each.chances[levels[1]]), -1) - delta, 0.0)
        # The means are inexact at the start, and again in the regrets.
        best, regret = float(search._start @ self.means.values), regret - 2 * self.means.error
        scale = search._scale
        return -scale.low * (best + regret) if search._costs else scale.high * (best - regret)


def work_for(task: Optimization) -> Work:
    return Work(_WORK * task.budget * max(1.0, len(task.mdp.reward) / _ORDINARY))


def suits(mdp: MDP) -> bool:
    """Whether the model is the same at every step, with rewards of one sign."""
    return mdp.stationary and (mdp.reward.min() < 0) != (mdp.reward.max() > 0)


def search_of(mdp: MDP, sign: float, usual: Ints, must_end: bool) -> LevelSearch | None:
    """Of a model that `suits`. None if its rewards lie on no lattice."""
    unit = lattice.unit_of(np.abs(mdp.reward[mdp.reward != 0]))
    return None if unit is None else LevelSearch(mdp, sign, usual, must_end, unit)


def _reached(
    each: LevelPass[BestAction],
    ways: tuple[int, ...],
    done: Done,
    work: Work,
    record: Callable[[Floats], None] = lambda _: None,
) -> bool:
    """Go on until the bounds on these sides of a level's risk are `done`, if the work allows."""
    while work.left > 0 and each.levels < min(_MOST_LEVELS, each.most_levels):
        record(each.advance(work)[0])
        level, risk = each.levels - 1, each.last
        if done(level, risk) and all(done(level, each.bound(risk, way)) for way in ways):
            return work.left > -math.inf
    return False
