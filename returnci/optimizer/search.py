"""Rounds of both passes, each on a finer grid and narrower windows, until their results meet."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from returnci.core.results import Range
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.segments import Floats
from returnci.numerics.work import OPERATIONS
from returnci.optimizer import passes, reading, rows
from returnci.optimizer.game import Game, Task, game_of
from returnci.optimizer.passes import Runs, Thrift
from returnci.optimizer.plan import SHORTFALL, Edges, Plan, plan_of, units_for

Stop = Literal["exact", "met", "budget", "stalled"]
# Speed, width and the size of the policy only: every round's two results hold.
_WORK = 2 * OPERATIONS  # for `budget: 1`
_EXACT_SHARE = 0.15  # of the work that is left, for which a lattice is solved at once
_MOST_ROUNDS, _PATIENCE, _IDLE_SHRINK = 40, 4, 3
_PILOT, _COARSEST, _MOST_SHRINK, _AIM = 6, 16, 10, 0.8
_BLOCK, _SLACK, _NEGLIGIBLE = 0.15, 0.04, 1e-6


@dataclass(frozen=True, eq=False)
class Found:
    """Greater is better in both numbers, so a chance of a miss is negated."""

    guaranteed: float
    unbeatable: float
    policy: TrackingPolicy | None  # None if the policy to beat was not beaten
    stop: Stop

    def raised_to(self, proved: float, task: Task) -> "Found":
        """With another proof of what the policy achieves."""
        guaranteed = min(max(self.guaranteed, proved), self.unbeatable)
        near = self.unbeatable - guaranteed <= allowed_gap(task, guaranteed, self.unbeatable)
        return replace(self, guaranteed=guaranteed, stop="met" if near else self.stop)


def allowed_gap(task: Task, guaranteed: float, unbeatable: float) -> float:
    """The gap at which to stop. For a miss, delta must not lie within it either."""
    if task.criterion != "miss":
        return task.tolerance * task.width
    least, most = -unbeatable, -guaranteed
    allowed = max(task.tolerance * min(most, 1 - least), _NEGLIGIBLE * task.delta)
    return min(allowed, (most - least) / 2) if least <= task.delta < most else allowed


def search(task: Task, known: float) -> Found:
    """`known` is what some policy is already proved to achieve, in the terms of `Found`."""
    return _Search(game_of(task), known).run()


class _Search:
    def __init__(self, game: Game, known: float) -> None:
        self.game, self.task, self.edges = game, game.task, Edges.of(game)
        self.guaranteed, self.unbeatable = known, reading.plain_bound(game)
        self.sought = reading.first_sought(game, known, self.unbeatable)
        # A policy whose floor lies below all that is sought has a CVaR that does too.
        self.unsought = self.sought.low if self.task.criterion == "cvar" else -math.inf
        self.best: tuple[Plan, list[Runs], float] | None = None
        self.left, self.care = _WORK * self.task.budget, 1.0
        self.pilot = self._first_drift()

    def run(self) -> Found:
        stop = self._refine()
        policy = None if self.best is None else rows.policy_of(*self.best)
        return Found(self.guaranteed, max(self.unbeatable, self.guaranteed), policy, stop)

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
            plan = self._plan(drift)
            if plan is None or (not plan.exact and plan.drifts[0] > 0.8 * finest):
                return "met" if self.gap <= self.allowed else "budget"
            before = self.gap
            self._round(plan)
            if plan.exact and self.gap <= reading.rounding_gap(plan, self.guaranteed):
                return "exact"
            if self.gap <= self.allowed and not self._lattice_is_near(plan):
                return "met"
            excess = self._excess(plan)
            fine = plan.exact or plan.drifts[0] <= self.task.tolerance * self.task.width
            idle = idle + 1 if fine and not self.gap < 0.75 * before else 0
            if idle >= _PATIENCE or (plan.exact and not self.task.endless):
                break
            if fine and self.task.endless and (plan.exact or idle or math.isinf(self.gap)):
                if not self._follow_longer():
                    return "met" if self.gap <= self.allowed else "budget"
                finest = math.inf
                continue
            if idle and self.task.criterion == "miss":
                self.care *= 4
            finest = float(plan.drifts[0])
            drift = finest / min(_shrink(excess / _AIM), _IDLE_SHRINK if idle else math.inf)
        return "met" if self.gap <= self.allowed else "stalled"

    def _excess(self, plan: Plan) -> float:
        """How many times too coarse this plan was."""
        if math.isinf(self.gap):
            return _MOST_SHRINK
        if self.task.criterion == "miss" or self.best is not None:
            return self.gap / self.allowed
        # The gap to the baseline says little about the gap between the passes.
        return max(self.gap, float(plan.drifts[0])) / self.allowed

    def _first_drift(self) -> float:
        """A share of the widest window that there would be with nothing rounded."""
        game, task, widest = self.game, self.task, self._widest()
        # A short run is cheap to follow closely.
        last = _AIM * task.tolerance * task.width
        rough = max(widest / _PILOT * min(1, game.steps / 16), last)
        near = min(rough, _MOST_SHRINK * last)
        costs = [
            plan_of(game, self.edges, self.sought, units_for(game, x)).cost for x in (rough, near)
        ]
        return near if costs[1] <= 2 * costs[0] else rough

    def _widest(self) -> float:
        game, sought = self.game, self.sought
        unit = 1e-9 * (abs(sought.low) + abs(sought.high) + self.task.width)
        plan = plan_of(game, self.edges, sought, np.full(game.steps + 1, unit), exact=True)
        return max(plan.count, *plan.widths) * unit

    def _plan(self, drift: float) -> Plan | None:
        """The lattice if it is cheap. Otherwise this grid, or a coarser one that fits the work."""
        game, exact = self.game, None
        if game.lattice is not None:
            units = np.full(game.steps + 1, game.lattice.unit)
            exact = plan_of(game, Edges.of(game), self.sought, units, exact=True)
            if exact.cost <= _EXACT_SHARE * self.left:
                return exact
        for _ in range(_MOST_ROUNDS):
            plan = plan_of(game, self.edges, self.sought, units_for(game, drift))
            if exact is not None and exact.cost <= min(2 * plan.cost, self.left):
                return exact
            if plan.cost <= self.left:
                return plan
            if self.left <= 0 or drift > _COARSEST * self.pilot:
                break
            drift *= min(4.0, 1.1 * plan.cost / self.left)
        return None

    def _lattice_is_near(self, plan: Plan) -> bool:
        """Whether one more round would be exact and cheap, now that less is sought."""
        if self.game.lattice is None or self.gap <= 0:
            return False
        if plan.exact:
            return self.task.endless and self.task.criterion == "floor"
        following = self._plan(float(plan.drifts[0]))
        return following is not None and following.exact

    def _follow_longer(self) -> bool:
        steps = min(2 * self.game.steps + 8, self.task.most_steps)
        if steps <= self.game.steps:
            return False
        self.game = game_of(self.task, steps)
        self.edges = Edges.of(self.game)
        return True

    def _round(self, plan: Plan) -> None:
        self.left -= plan.cost
        task, lower = self.task, passes.unbeatable(plan, None if plan.exact else self.edges)
        bound, sought = reading.bound(plan, lower, self.guaranteed)
        self.unbeatable = min(self.unbeatable, max(bound, self.unsought))
        if task.criterion == "miss":
            self.edges = replace(self.edges, safe=self.edges.lost * self._level() / 8)
        if self.gap > 0:
            self._improve(plan, lower)
        fine = task.criterion != "miss" and not plan.exact and plan.drifts[0] < self.allowed
        if fine and self.allowed < self.gap < math.inf and plan.cost / 2 <= self.left:
            # The grid is fine enough, so it may be thrift that keeps the two apart.
            self.care, self.left = 4 * self.care, self.left - plan.cost / 2
            self._improve(plan, lower)
        if task.criterion == "cvar":
            self.sought = reading.bound(plan, lower, self.guaranteed)[1]
        elif task.criterion == "floor" and math.isinf(self.unbeatable):
            self.edges = Edges.of(self.game)
            self.sought = Range(self.sought.low, sought.high + 4 * (sought.high - sought.low))
        elif task.criterion == "floor":
            self.sought = Range(max(self.sought.low, self.guaranteed), self.unbeatable)

    def _improve(self, plan: Plan, lower: Floats) -> None:
        edges = None if plan.exact else self.edges
        upper, runs = passes.achieved(plan, self._thrift(plan, lower), edges)
        value, aim = reading.achievement(plan, upper)
        if value > self.guaranteed + reading.rounding_gap(plan, value):
            self.guaranteed, self.best = value, (plan, runs, aim)

    def _thrift(self, plan: Plan, lower: Floats) -> Thrift:
        task, level = self.task, self.task.delta
        if plan.exact:
            # Of a floor, whatever the best policy leaves of delta may be spent.
            within = lower[lower <= level] if task.criterion == "floor" else np.zeros(0)
            spare = level * (1 - 4 * self.game.error) - max(within, default=level)
            return Thrift(slack=max(0.0, spare) / (plan.steps + 1) / (4 if task.endless else 1))
        level = self._level() * (task.width * SHORTFALL if task.criterion == "cvar" else 1.0)
        drift = float(plan.drifts[0])
        slack = _SLACK * min(drift / task.width, 2 * task.tolerance) * level
        return Thrift(_BLOCK * drift / self.care, slack / self.care)

    def _level(self) -> float:
        """About the probability that matters."""
        if self.task.criterion != "miss":
            return self.task.delta
        return min(max(-self.unbeatable, -self.guaranteed / 1000), 1 + self.unbeatable)


def _shrink(wanted: float) -> float:
    """By how much to refine now, so that a last round is not preceded by one almost as dear."""
    if wanted <= _MOST_SHRINK * 1.5:
        return max(wanted, 1.5)
    return min(_MOST_SHRINK, wanted / _MOST_SHRINK * 1.5)
