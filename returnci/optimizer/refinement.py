"""Rounds of both passes, each on a finer grid and for fewer returns, until their results meet."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from returnci.core.results import Range
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.work import OPERATIONS, Work
from returnci.optimizer import passes
from returnci.optimizer.optimization import Bracket, Optimization, Priced, Risks
from returnci.optimizer.passes import Coarsening
from returnci.optimizer.value_bounds import ValueBounds, bounds_of, induction
from returnci.optimizer.windows import SearchGrid, grid_of, units_for

# Speed, width and the size of the policy only: every round's two results hold.
_WORK = 2 * OPERATIONS  # for `budget: 1`
_EXACT_SHARE = 0.15  # of the work that is left, for which a lattice is solved at once
_MOST_ROUNDS, _PATIENCE, _IDLE_SHRINK = 40, 4, 3
_PILOT, _PILOT_SHARE = 0.08, 0.2  # the first grid's drift in widths, and its share of the work
_COARSEST = 0.5  # the most drift of any grid, as a share of the range of the return
_MOST_SHRINK, _MOST_GROWTH, _AIM = 10, 32, 0.8
_BLOCK, _SLACK, _FINER = 0.15, 0.04, 2
_PRICED_WORK = 4 * OPERATIONS  # of all the priced passes on one grid
_PRICED_PASSES, _REGRET = 4, 0.1  # the fewest that it must allow, and their slack in tolerances


def search(task: Optimization, known: float) -> Bracket:
    """`known` is a score that some policy is already proved to achieve."""
    each = _Search(bounds_of(task), known)
    starved = not each.refine() and each.gap > each.allowed
    drift = _AIM * task.tolerance * task.width
    if each.drift:  # A tiny chance of a miss takes a finer grid than a mean does.
        drift = max(each.drift, drift / _FINER * task.for_mean)

    def pricer(task: Optimization, sought: Range, coarser: float) -> GridPricer | None:
        bounds = each.bounds if task is each.task else replace(each.bounds, task=task)
        work = _PRICED_WORK * task.budget
        grid = planned(bounds, sought, coarser * drift, work / _PRICED_PASSES, 8 * coarser * drift)
        return GridPricer(grid, each.care, Work(work)) if grid else None

    ends = each.guaranteed, max(each.unbeatable, each.guaranteed)
    lattice = each.bounds.lattice is not None
    return Bracket(*ends, each.policy(), each.exact, starved, lattice, pricer)


class _Search:
    def __init__(self, bounds: ValueBounds, known: float) -> None:
        self.bounds, self.task, self.known, self.guaranteed = bounds, bounds.task, known, known
        self.unbeatable, self.sought = bounds.at_first(known)
        # A policy whose aim lies below all that is sought has a floor, or a CVaR, that does too.
        self.unsought = -1.0 if self.task.criterion == "miss" else self.sought.low
        self.left, self.care = _WORK * self.task.budget, 1.0
        # The best policy so far, and the drift of its grid.
        self.policy: Callable[[], TrackingPolicy | None] = lambda: None
        self.drift = 0.0

    @property
    def gap(self) -> float:
        return self.unbeatable - self.guaranteed

    @property
    def allowed(self) -> float:
        return self.task.allowed_gap(self.guaranteed, self.unbeatable)

    @property
    def exact(self) -> bool:
        return self.gap <= self.task.noise(self.guaranteed)

    def refine(self) -> bool:
        """False if the work ran out."""
        task, finest, idle = self.task, math.inf, 0
        # A short run is cheap to follow closely.
        drift = task.width * max(_PILOT * min(1, self.bounds.steps / 16), _AIM * task.tolerance)
        coarsest = _COARSEST * float((self.bounds.most - self.bounds.worst)[0].max())
        for round_ in range(_MOST_ROUNDS):
            met = self.gap <= self.allowed
            if self.exact or (met and self.bounds.lattice is None):
                break
            plan = partial(planned, self.bounds, self.sought, drift, coarsest=coarsest)
            grid = (None if round_ else plan(_PILOT_SHARE * self.left)) or plan(self.left)
            if grid is None or not (grid.exact or (grid.drift <= 0.8 * finest and not met)):
                return False  # Once the tolerance is met, only an exact round is worth more work.
            before = self.gap
            self._round(grid)
            fine = grid.exact or grid.drift <= task.tolerance * task.width
            idle = idle + 1 if fine and not self.gap < 0.75 * before else 0
            # A run that was not followed to its end may yet settle which return is the floor.
            open_ = task.endless and (self.gap > self.allowed or task.criterion == "floor")
            if self.exact or idle >= _PATIENCE or (grid.exact and not open_):
                break
            if fine and task.endless and (grid.exact or idle or math.isinf(self.gap)):
                steps = min(2 * self.bounds.steps + 8, task.most_steps)
                if steps <= self.bounds.steps:
                    return False
                self.bounds, finest = induction(task, steps, self.bounds.rest), math.inf
                continue
            # The gap to the baseline says little about the gap between the passes.
            apart = self.gap if self.drift or task.criterion == "miss" else max(self.gap, drift)
            shrink = max(apart / self.allowed / _AIM, 1.5)
            finest = grid.drift
            drift = finest / min(shrink, _IDLE_SHRINK if idle else _MOST_SHRINK)
        return True

    def _round(self, grid: SearchGrid) -> None:
        task, self.left = self.task, self.left - grid.cost
        slack = task.tolerance / (2 * self.bounds.steps) * self._level()
        lower = passes.unbeatable(grid, slack / 8 if task.criterion == "miss" else slack)
        scores, before = task.scores(lower), self.unbeatable
        self.unbeatable = min(self.unbeatable, max(float(scores.max()), self.unsought))
        if self.gap > 0:
            self._improve(grid, lower)
        # If the grid is too fine to account for the gap, the coarsening may.
        fine = grid.drift < max(self.allowed, self.gap / 4)
        if task.criterion == "miss":
            fine = grid.drift < task.tolerance * task.width and before - self.unbeatable < self.gap
        open_ = not grid.exact and self.allowed < self.gap < math.inf
        if fine and open_ and grid.cost / 2 <= self.left:
            self.care, self.left = 4 * self.care, self.left - grid.cost / 2
            self._improve(grid, lower)
        low, high = self.sought.low, self.sought.high
        if task.criterion == "cvar" and len(aims := lower.aims[scores >= self.guaranteed]):
            self.sought = Range(float(aims[0] - grid.units[0]), float(aims[-1]))
        elif task.criterion == "floor" and math.isinf(self.unbeatable):
            self.sought = Range(low, high + 4 * (high - low + 2 * grid.drift))
        elif task.criterion == "floor":
            self.sought = Range(max(low, self.guaranteed), self.unbeatable)

    def _improve(self, grid: SearchGrid, lower: Risks) -> None:
        found = passes.achieved(grid, self._coarsening(grid, lower))
        scores = self.task.scores(found.proved)
        score = float(scores.max())
        if score > max(self.guaranteed, self.known + self.task.noise(score)):
            self.guaranteed, self.drift = score, grid.drift
            self.policy = partial(found.policy, int(scores.argmax()))

    def _coarsening(self, grid: SearchGrid, lower: Risks) -> Coarsening:
        task, level = self.task, self.task.delta
        if grid.exact:
            # Of a floor, whatever the best policy leaves of delta may be spent.
            within = lower.risks[lower.risks <= level] if task.criterion == "floor" else np.zeros(0)
            spare = level * (1 - 8 * self.bounds.error) - max(within, default=level)
            return Coarsening(slack=max(0.0, spare) / (grid.steps + 1) / (4 if task.endless else 1))
        slack = _SLACK * min(grid.drift / task.width, 2 * task.tolerance) * self._level()
        return Coarsening(_BLOCK * grid.drift / self.care, slack / self.care)

    def _level(self) -> float:
        chance = min(max(-self.unbeatable, -self.guaranteed / 1000), 1 + self.unbeatable)
        return self.task.usual_risk(chance)


def planned(
    bounds: ValueBounds, sought: Range, drift: float, left: float, coarsest: float
) -> SearchGrid | None:
    """The lattice if it is cheap. Otherwise this grid, or a coarser one that fits the work left."""
    exact = None if bounds.lattice is None else grid_of(bounds, sought, None)
    if exact and exact.cost <= _EXACT_SHARE * left:
        return exact
    before = math.inf
    for _ in range(_MOST_ROUNDS):
        grid = grid_of(bounds, sought, units_for(bounds, drift))
        if exact and exact.cost <= min(2 * grid.cost, left):
            return exact
        if grid.cost <= left:
            return grid
        if left <= 0 or drift >= coarsest or grid.cost > 0.97 * before:
            break
        drift, before = min(drift * min(_MOST_GROWTH, 1.1 * grid.cost / left), coarsest), grid.cost
    return None


class GridPricer:
    by_step = True

    def __init__(self, grid: SearchGrid, care: float, work: Work) -> None:
        self._grid, self._block, self._work = grid, _BLOCK * grid.drift / care, work
        self.exact, self.best_mean, task = grid.exact, grid.bounds.best_mean, grid.bounds.task
        self._regret = _REGRET * task.tolerance * task.width / grid.steps

    def priced(self, price: float, wary: bool = False) -> Priced | None:
        if not self._work.affords(self._grid.cost):
            return None
        coarsening = Coarsening(self._block, self._regret / price)
        return passes.achieved(self._grid, coarsening, price, wary)

    def unbeatable(self, price: float) -> Risks | None:
        if not np.isfinite(self._grid.bounds.mean).all():
            return None
        return passes.unbeatable(self._grid, self._regret / price, price)
