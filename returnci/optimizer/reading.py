"""What the tables of step 0 prove, for each goal. Greater is better, so a chance is negated."""

import math

import numpy as np

from returnci.core.results import Range
from returnci.numerics import rounding
from returnci.numerics.segments import EPS, Floats
from returnci.optimizer.game import Game
from returnci.optimizer.plan import Plan


def plain_bound(game: Game) -> float:
    """What no policy can beat, before any pass."""
    task, starts = game.task, game.task.start > 0
    most = float(game.most[0, starts].max())
    if task.criterion == "miss":
        return -1.0 if task.target > most else 0.0
    return min(most, _best_mean(game)) if task.criterion == "cvar" else most


def _best_mean(game: Game) -> float:
    starts = game.task.start > 0
    chances, means = game.task.start[starts], game.mean[0, starts]
    return float(chances @ means + game.error * (chances @ np.abs(means)))


def first_sought(game: Game, known: float, unbeatable: float) -> Range:
    """Returns that hold the aim of any policy that achieves more than `known`."""
    task, starts = game.task, game.task.start > 0
    if task.criterion == "miss":
        return Range(task.target, task.target)
    most, low = float(game.most[0, starts].max()), known
    if math.isinf(low):
        low = max(float(game.worst[0, starts].min()), min(most, 0.0) - 100 * task.width)
    if task.criterion == "floor":
        return Range(low, max(low, unbeatable) if math.isfinite(most) else low + 2 * task.width)
    # The mean of a policy is at least delta times its CVaR plus the rest times its floor.
    reach = (_best_mean(game) - low) / (1 - task.delta)
    return Range(low, max(low, min(most, low + reach + 1e-9 * (abs(low) + abs(reach)))))


def _blur(plan: Plan) -> float:
    """How far from its lattice a return may be."""
    lattice = plan.game.lattice
    return lattice.error if plan.exact and lattice is not None else 0.0


def _needs(plan: Plan) -> Floats:
    return (plan.first + np.arange(plan.count)) * plan.units[0]


def _target_cell(plan: Plan, way: int) -> int:
    """The place of a need whose misses hold all of the target's (`way` -1), or only such (1)."""
    target = plan.game.task.target
    if plan.exact:
        return int(np.searchsorted(_needs(plan), target - way * _blur(plan)))
    return int(plan.cells(np.array([target]), 0, -way)[0] - plan.first)


def _shortfall_error(plan: Plan, values: Floats) -> Floats:
    """A mean shortfall is also a difference of needs, and of a need and a mean."""
    game = plan.game
    ends = zip(plan.left, plan.widths, plan.units, strict=True)
    size = max((np.abs(left).max() + width) * unit for left, width, unit in ends)
    size += float(np.abs(_needs(plan)).max())
    return game.error * (np.abs(values) + size) + _blur(plan) * game.task.delta


def achievement(plan: Plan, upper: Floats) -> tuple[float, float]:
    """What the policy of a pass is proved to achieve, and the cell at which it must aim."""
    game, needs = plan.game, _needs(plan)
    task = game.task
    if task.criterion == "cvar":
        scores = needs - (upper + _shortfall_error(plan, upper)) / task.delta
        return float(scores.max()), plan.first + int(scores.argmax())
    if task.criterion == "floor":
        return floor(plan, upper, task.delta)
    place = _target_cell(plan, -1)
    return -min(1.0, float(_padded(plan, upper, 1)[place])), plan.first + place


def _padded(plan: Plan, chances: Floats, way: int) -> Floats:
    return rounding.outward(chances, way, plan.game.error) + way * plan.game.underflow


def floor(plan: Plan, upper: Floats, delta: float) -> tuple[float, float]:
    """The greatest need that is missed with probability at most delta, and its cell."""
    within = np.flatnonzero(_padded(plan, upper, 1) <= delta)
    if len(within) == 0:
        return -math.inf, 0.0
    return float(_needs(plan)[within[-1]]) - _blur(plan), plan.first + int(within[-1])


def no_floor_above(plan: Plan, lower: Floats, delta: float) -> float:
    """Every floor is below the first need that all policies miss too often."""
    past = np.flatnonzero(_padded(plan, lower, -1) > delta)
    if len(past) == 0:
        return math.inf
    return (plan.first + int(past[0]) - plan.exact) * float(plan.units[0]) + _blur(plan)


def bound(plan: Plan, lower: Floats, known: float) -> tuple[float, Range]:
    """What no policy can beat, and the returns that are still to be sought."""
    game, needs = plan.game, _needs(plan)
    task, whole = game.task, Range(float(needs[0]), float(needs[-1]))
    if task.criterion == "cvar":
        # Off a lattice, a policy's floor can lie anywhere in a cell.
        cell = 0.0 if plan.exact else float(plan.units[0])
        scores = needs + cell - (lower - _shortfall_error(plan, lower)) / task.delta
        open_ = needs[scores >= known]
        if len(open_) == 0:
            return known, whole
        return float(scores.max()), Range(float(open_[0]), float(open_[-1]) + cell)
    if task.criterion == "floor":
        return no_floor_above(plan, lower, task.delta), whole
    return -max(0.0, float(_padded(plan, lower, -1)[_target_cell(plan, 1)])), whole


def rounding_gap(plan: Plan, value: float) -> float:
    """A difference that only the padding for rounding accounts for. Only wording rests on it."""
    task = plan.game.task
    size = abs(value) if math.isfinite(value) else 0.0
    if task.criterion == "cvar":
        return 4 * float(_shortfall_error(plan, np.array([size]))[0]) / task.delta
    if task.criterion == "miss":
        return 8 * plan.game.error * size + 4 * plan.game.underflow
    return 4 * _blur(plan) + 16 * EPS * size
