"""Rounds of both passes, each on a finer grid and for fewer returns, until their results meet."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.numerics.segments import Floats
from returnci.numerics.work import OPERATIONS, Work
from returnci.optimizer import passes, windows
from returnci.optimizer.optimization import Bracket, Optimization, Priced, Stop, allowed_gap
from returnci.optimizer.passes import Coarsening, DecisionRule
from returnci.optimizer.value_bounds import ValueBounds, bounds_of, induction
from returnci.optimizer.windows import SearchGrid, grid_of, units_for

# Speed, width and the size of the policy only: every round's two results hold.
_WORK = 2 * OPERATIONS  # for `budget: 1`
_EXACT_SHARE = 0.15  # of the work that is left, for which a lattice is solved at once
_MOST_ROUNDS, _PATIENCE, _IDLE_SHRINK = 40, 4, 3
_PILOT, _COARSEST, _MOST_SHRINK, _AIM = 6, 16, 10, 0.8
_BLOCK, _SLACK, _FINER = 0.15, 0.04, 2
_PRICED_WORK = 4 * OPERATIONS  # of all the priced passes on one grid
_PRICED_PASSES, _REGRET = 4, 0.1  # the fewest that it must allow, and their slack in tolerances


def search(task: Optimization, known: float) -> Bracket:
    """`known` is what some policy is already proved to achieve, in the terms of `Bracket`."""
    return _Search(bounds_of(task), known).run()


class _Search:
    def __init__(self, bounds: ValueBounds, known: float) -> None:
        self.bounds, self.task = bounds, bounds.task
        self.guaranteed, self.unbeatable = known, windows.plain_bound(bounds)
        self.sought = windows.first_sought(bounds, known, self.unbeatable)
        # A policy whose floor lies below all that is sought has a CVaR that does too.
        self.unsought = self.sought.low if self.task.criterion == "cvar" else -math.inf
        self.best: tuple[SearchGrid, list[DecisionRule], float] | None = None
        self.left, self.care = _WORK * self.task.budget, 1.0
        self.pilot = self._first_drift()

    def run(self) -> Bracket:
        stop = self._refine()
        policy = None if self.best is None else passes.policy_of(*self.best)
        grid = self.best and self.best[0]
        drift = _AIM * self.task.tolerance * self.task.width
        if grid and not grid.exact:  # A tiny chance of a miss takes a finer grid than a mean does.
            drift = max(grid.drift, drift / _FINER * self.task.for_mean)
        ends = self.guaranteed, max(self.unbeatable, self.guaranteed)
        pricer = partial(GridPricer.of, self.bounds, drift, self.care)
        return Bracket(*ends, policy, stop, self.bounds.lattice is not None, pricer)

    @property
    def gap(self) -> float:
        return self.unbeatable - self.guaranteed

    @property
    def allowed(self) -> float:
        return allowed_gap(self.task, self.guaranteed, self.unbeatable)

    def _refine(self) -> Stop:
        drift, finest, idle = self.pilot, math.inf, 0
        for _ in range(_MOST_ROUNDS):
            if self.gap <= 0:
                return "exact"
            grid = self._plan(drift)
            if grid is None or (not grid.exact and grid.drift > 0.8 * finest):
                return "met" if self.gap <= self.allowed else "budget"
            before = self.gap
            self._round(grid)
            if grid.exact and self.gap <= windows.rounding_gap(grid, self.guaranteed):
                return "exact"
            if self.gap <= self.allowed and not self._lattice_is_near(grid):
                return "met"
            excess = self._excess(grid)
            fine = grid.exact or grid.drift <= self.task.tolerance * self.task.width
            idle = idle + 1 if fine and not self.gap < 0.75 * before else 0
            if idle >= _PATIENCE or (grid.exact and not self.task.endless):
                break
            if fine and self.task.endless and (grid.exact or idle or math.isinf(self.gap)):
                if not self._follow_longer():
                    return "met" if self.gap <= self.allowed else "budget"
                finest = math.inf
                continue
            if idle and self.task.criterion == "miss":
                self.care *= 4
            finest = grid.drift
            drift = finest / min(max(excess / _AIM, 1.5), _IDLE_SHRINK if idle else _MOST_SHRINK)
        return "met" if self.gap <= self.allowed else "stalled"

    def _excess(self, grid: SearchGrid) -> float:
        """How many times too coarse this grid was."""
        if math.isinf(self.gap):
            return _MOST_SHRINK
        if self.task.criterion == "miss" or self.best is not None:
            return self.gap / self.allowed
        # The gap to the baseline says little about the gap between the passes.
        return max(self.gap, grid.drift) / self.allowed

    def _first_drift(self) -> float:
        """A share of the widest window that there would be with nothing rounded."""
        bounds, task, widest = self.bounds, self.task, self._widest()
        # A short run is cheap to follow closely.
        last = _AIM * task.tolerance * task.width
        rough = max(widest / _PILOT * min(1, bounds.steps / 16), last)
        near = min(rough, _MOST_SHRINK * last)
        costs = [grid_of(bounds, self.sought, units_for(bounds, x)).cost for x in (rough, near)]
        return near if costs[1] <= 2 * costs[0] else rough

    def _widest(self) -> float:
        bounds, sought = self.bounds, self.sought
        unit = 1e-9 * (abs(sought.low) + abs(sought.high) + self.task.width)
        grid = grid_of(bounds, sought, np.full(bounds.steps + 1, unit))
        return max(grid.count, *grid.widths) * unit

    def _plan(self, drift: float) -> SearchGrid | None:
        return _planned(self.bounds, self.sought, drift, self.left, _COARSEST * self.pilot)

    def _lattice_is_near(self, grid: SearchGrid) -> bool:
        """Whether one more round would be exact and cheap, now that less is sought."""
        if self.bounds.lattice is None or self.gap <= 0:
            return False
        if grid.exact:
            return self.task.endless and self.task.criterion == "floor"
        following = self._plan(grid.drift)
        return following is not None and following.exact

    def _follow_longer(self) -> bool:
        steps = min(2 * self.bounds.steps + 8, self.task.most_steps)
        if steps <= self.bounds.steps:
            return False
        self.bounds = induction(self.task, steps, self.bounds.rest)
        return True

    def _round(self, grid: SearchGrid) -> None:
        task, self.left = self.task, self.left - grid.cost
        slack = task.tolerance / (2 * self.bounds.steps) * self._level()
        slack /= 8 if task.criterion == "miss" else 1
        lower = passes.unbeatable(grid, slack)
        bound, sought = windows.bound(grid, lower, self.guaranteed)
        self.unbeatable = min(self.unbeatable, max(bound, self.unsought))
        if self.gap > 0:
            self._improve(grid, lower)
        fine = task.criterion != "miss" and not grid.exact and grid.drift < self.allowed
        if fine and self.allowed < self.gap < math.inf and grid.cost / 2 <= self.left:
            # The grid is fine enough, so it may be the coarsening that keeps the two apart.
            self.care, self.left = 4 * self.care, self.left - grid.cost / 2
            self._improve(grid, lower)
        if task.criterion == "cvar":
            self.sought = windows.bound(grid, lower, self.guaranteed)[1]
        elif task.criterion == "floor" and math.isinf(self.unbeatable):
            self.sought = Range(self.sought.low, sought.high + 4 * (sought.high - sought.low))
        elif task.criterion == "floor":
            self.sought = Range(max(self.sought.low, self.guaranteed), self.unbeatable)

    def _improve(self, grid: SearchGrid, lower: Floats) -> None:
        upper, rules = passes.achieved(grid, self._coarsening(grid, lower))
        value, aim = windows.achievement(grid, upper)
        if value > self.guaranteed + windows.rounding_gap(grid, value):
            self.guaranteed, self.best = value, (grid, rules, aim)

    def _coarsening(self, grid: SearchGrid, lower: Floats) -> Coarsening:
        task, level = self.task, self.task.delta
        if grid.exact:
            # Of a floor, whatever the best policy leaves of delta may be spent.
            within = lower[lower <= level] if task.criterion == "floor" else np.zeros(0)
            spare = level * (1 - 4 * self.bounds.error) - max(within, default=level)
            return Coarsening(slack=max(0.0, spare) / (grid.steps + 1) / (4 if task.endless else 1))
        slack = _SLACK * min(grid.drift / task.width, 2 * task.tolerance) * self._level()
        return Coarsening(_BLOCK * grid.drift / self.care, slack / self.care)

    def _level(self) -> float:
        chance = min(max(-self.unbeatable, -self.guaranteed / 1000), 1 + self.unbeatable)
        return self.task.usual_risk(chance)


def _planned(
    bounds: ValueBounds, sought: Range, drift: float, left: float, coarsest: float
) -> SearchGrid | None:
    """The lattice if it is cheap. Otherwise this grid, or a coarser one that fits the work left."""
    exact = None
    if bounds.lattice is not None:
        exact = grid_of(bounds, sought, None)
        if exact.cost <= _EXACT_SHARE * left:
            return exact
    for _ in range(_MOST_ROUNDS):
        grid = grid_of(bounds, sought, units_for(bounds, drift))
        if exact is not None and exact.cost <= min(2 * grid.cost, left):
            return exact
        if grid.cost <= left:
            return grid
        if left <= 0 or drift > coarsest:
            break
        drift *= min(4.0, 1.1 * grid.cost / left)
    return None


@dataclass(eq=False)
class GridPricer:
    grid: SearchGrid
    block: float
    work: Work
    exact: bool
    by_step = True

    @staticmethod
    def of(
        bounds: ValueBounds,
        drift: float,
        care: float,
        task: Optimization,
        sought: Range,
        coarser: float,
    ) -> "GridPricer | None":
        work, drift = Work(_PRICED_WORK * task.budget), coarser * drift
        bounds = bounds if task is bounds.task else replace(bounds, task=task)
        grid = _planned(bounds, sought, drift, work.left / _PRICED_PASSES, 2 * drift)
        return GridPricer(grid, _BLOCK * grid.drift / care, work, grid.exact) if grid else None

    def _slack(self, price: float) -> float:
        task = self.grid.bounds.task
        return _REGRET * task.tolerance * task.width / (price * self.grid.steps)

    def priced(self, price: float, care: float = 1.0, wary: bool = False) -> Priced | None:
        grid, bounds = self.grid, self.grid.bounds
        if not self.work.affords(grid.cost):
            return None
        coarsening = Coarsening(self.block / care, self._slack(price))
        upper, regrets, rules = passes.priced(grid, coarsening, price, wary)
        means = bounds.task.start @ bounds.values[0] - regrets
        return Priced(
            *windows.proved(grid, upper),
            means,
            lambda place: passes.policy_of(grid, rules, grid.first + place),
        )

    def best_mean(self, price: float) -> float:
        """A policy's regret plus the price times its chance of a miss is at least the table's."""
        grid, most = self.grid, windows.best_mean(self.grid.bounds)
        if price == 0 or not np.isfinite(grid.bounds.mean).all():
            return most
        least = windows.least_miss(grid, passes.unbeatable(grid, self._slack(price), price))
        missed = allowance("optimize: the misses that a limit allows", grid.bounds.task.delta)
        return most - price * max(least - missed, 0.0)
