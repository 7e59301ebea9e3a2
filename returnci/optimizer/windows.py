"""The grid of one round, with a window of targets for each step and state, and what it proves.

Greater is better, so a chance of a miss is negated.
"""

import math
from dataclasses import dataclass

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.core.results import Range
from returnci.law.backward import CellGrid
from returnci.numerics import rounding
from returnci.numerics.segments import Floats, Ints
from returnci.numerics.work import STEP_COST
from returnci.optimizer.value_bounds import ValueBounds

# Validity: with no cell past the first number, the error of adding a reward to the return so far,
# or of a threshold of the policy, is far below the second, in cells.
_LAST_CELL, MARGIN = 2.0**38, 2.0**-9
# Speed, width and memory only.
_REST_SHARE, _MOST_HALVINGS, _MOST_CELLS, _SCREENED = 0.1, 12, 2**25, 0.4
_OUTCOME_COST, _ROW_COST, _STATE_COST, _PRODUCT_COST, _SETUP_COST = 1.2, 3.0, 12.0, 0.08, 60.0


@dataclass(frozen=True, eq=False, kw_only=True)
class SearchGrid(CellGrid):
    """At step t, state `states[t][i]` has `widths[t]` cells from `left[t][i]` on."""

    bounds: ValueBounds
    states: list[Ints]
    left: list[Floats]
    widths: list[int]
    first: float  # the cells of step 0 that are sought
    count: int
    drift: float  # about the most by which the two passes can differ
    cost: float  # in operations, of both passes; inf if the grid cannot be held


def units_for(bounds: ValueBounds, drift: float) -> Floats:
    """Cells that add up to about `drift`, up to the step after which little is left to earn.

    Cells in proportion to gamma^(t/2) cost least. They are halved, so that grids share points.
    """
    left = np.maximum(bounds.most - bounds.worst, 0).max(axis=1)
    faded = np.flatnonzero(left[1:] <= _REST_SHARE * drift) + 1
    steps = int(faded[0]) if len(faded) else bounds.steps
    rate = min(1.0, -math.log2(bounds.task.gamma) / 2)
    shares = 0.5 ** np.minimum(np.floor(rate * np.arange(steps + 1)), _MOST_HALVINGS)
    return shares * (max(drift - left[steps], drift / 2) / shares.sum())


def grid_of(bounds: ValueBounds, sought: Range, units: Floats | None) -> SearchGrid:
    """Keep the targets that can arise from those sought, and that are neither safe nor lost.

    With no `units`, the grid is the lattice of the returns, on which nothing is rounded.
    """
    task, exact = bounds.task, units is None
    if units is None:
        assert bounds.lattice is not None
        units, drifts = np.full(bounds.steps + 1, bounds.lattice.unit), np.zeros(bounds.steps + 1)
    else:
        rest = (bounds.most - bounds.worst)[len(units) - 1].max()
        drifts = np.cumsum(units[::-1])[::-1] + (rest if math.isfinite(rest) else 0.0)
    first = math.floor((sought.low - drifts[0]) / units[0]) - 1
    count = math.ceil((sought.high + drifts[0]) / units[0]) + 2 - first
    low = np.where(task.start > 0, first * units[0], np.inf)
    high = np.where(task.start > 0, (first + count) * units[0], -np.inf)
    states: list[Ints] = []
    left, widths = [], []
    cost, held, mixing = 0.0, count * np.count_nonzero(task.start), 0
    furthest = float(max(abs(first), abs(first + count)))
    for t, unit in enumerate(units.tolist()):
        here = np.flatnonzero(low < np.inf)
        margin = drifts[t] + unit
        safe, lost = bounds.worst[t, here] - margin, bounds.most[t, here] + margin
        begin, end = (np.clip(targets[here], safe, lost) for targets in (low, high))
        # A run outside a window acts as at its end. So later windows must also reach their edges
        # for such runs, or these would not be left to the usual policy.
        low, high = np.minimum(low[here], begin), np.maximum(high[here], end)
        begin, end = np.floor(begin / unit), np.ceil(end / unit)
        width = int((end - begin).max()) + 1
        states.append(states[-1] if t and np.array_equal(states[-1], here) else here)
        left.append(begin)
        widths.append(width)
        common = float(begin.max() - begin.min()) + width
        cost += len(here) * (_STATE_COST * width + _PRODUCT_COST * mixing * common)
        held = max(held, len(here) * width, (mixing + len(here)) * common if mixing else 0)
        furthest = max(furthest, -begin.min(), begin.max() + width)
        furthest = max(furthest, (abs(first) + count) * units[0] / unit)
        if t < len(units) - 1:
            stage = task.stage(t)
            part, mixing = stage.part(here), 0 if stage.mix is None else len(stage.mix)
            paid, blur = stage.reward[part.outcomes] * task.gamma**t, 0.0 if exact else unit
            low = -stage.most_arriving(part.outcomes, paid - low[part.owner]) - blur
            high = stage.most_arriving(part.outcomes, high[part.owner] - paid) + blur
            share = _SCREENED if part.many_rows and not exact else 1.0
            cost += share * width * (_OUTCOME_COST * len(paid) + _ROW_COST * len(part.rows))
            cost += 12 * STEP_COST + _SETUP_COST * len(paid)
    if held > _MOST_CELLS * max(1, task.budget) ** 0.5 or furthest > _LAST_CELL:
        cost = math.inf
    return SearchGrid(
        discounts=np.power(task.gamma, np.arange(len(units), dtype=float)),
        units=units,
        error=rounding.sum_error(len(units) + 3.0),
        margin=MARGIN,
        exact=exact,
        bounds=bounds,
        states=states,
        left=left,
        widths=widths,
        first=first,
        count=count,
        drift=float(drifts[0]),
        cost=2 * cost,
    )


def plain_bound(bounds: ValueBounds) -> float:
    """What no policy can beat, before any pass."""
    task, starts = bounds.task, bounds.task.start > 0
    most = float(bounds.most[0, starts].max())
    if task.criterion == "miss":
        return -1.0 if task.target > most else 0.0
    return min(most, best_mean(bounds)) if task.criterion == "cvar" else most


def best_mean(bounds: ValueBounds) -> float:
    """At least the mean of any policy."""
    starts = bounds.task.start > 0
    chances, means = bounds.task.start[starts], bounds.mean[0, starts]
    error = allowance("optimize: rounding of a mean over the starts", bounds.error)
    return float(chances @ means + error * (chances @ np.abs(means)))


def first_sought(bounds: ValueBounds, known: float, unbeatable: float) -> Range:
    """Returns that hold the aim of any policy that achieves more than `known`."""
    task, starts = bounds.task, bounds.task.start > 0
    if task.criterion == "miss":
        return Range(task.target, task.target)
    most, low = float(bounds.most[0, starts].max()), known
    if math.isinf(low):
        low = max(float(bounds.worst[0, starts].min()), min(most, 0.0) - 100 * task.width)
    if task.criterion == "floor":
        return Range(low, max(low, unbeatable) if math.isfinite(most) else low + 2 * task.width)
    # The mean of a policy is at least delta times its CVaR plus the rest times its floor.
    reach = (best_mean(bounds) - low) / (1 - task.delta)
    return Range(low, max(low, min(most, low + reach + 1e-9 * (abs(low) + abs(reach)))))


def _blur(grid: SearchGrid) -> float:
    """How far from its lattice a return may be."""
    lattice = grid.bounds.lattice
    return lattice.error if grid.exact and lattice is not None else 0.0


def _targets(grid: SearchGrid) -> Floats:
    return (grid.first + np.arange(grid.count)) * grid.units[0]


def least_miss(grid: SearchGrid, lower: Floats) -> float:
    """From the table of a target whose misses are all misses of the limit."""
    target = grid.bounds.task.target
    if grid.exact:
        place = int(np.searchsorted(_targets(grid), target - _blur(grid)))
    else:
        place = int(grid.cells(np.array([target]), 0, -1)[0] - grid.first)
    return max(0.0, float(_padded(grid, lower, -1)[place]))


def _shortfall_error(grid: SearchGrid, values: Floats) -> Floats:
    """A mean shortfall is also a difference of targets, and of a target and a mean."""
    bounds = grid.bounds
    ends = zip(grid.left, grid.widths, grid.units, strict=True)
    size = max((np.abs(left).max() + width) * unit for left, width, unit in ends)
    size += float(np.abs(_targets(grid)).max())
    error = allowance(
        "optimize: rounding of a mean shortfall", bounds.error * (np.abs(values) + size), 0 * values
    )
    return error + _blur(grid) * bounds.task.delta


def proved(grid: SearchGrid, upper: Floats) -> tuple[Floats, Floats]:
    """For the policies of a pass, the returns at which they aim and bounds on their risks."""
    if grid.bounds.task.criterion == "cvar":
        return _targets(grid), upper + _shortfall_error(grid, upper)
    return _targets(grid) - _blur(grid), _padded(grid, upper, 1)


def achievement(grid: SearchGrid, upper: Floats) -> tuple[float, float]:
    """What the policy of a pass is proved to achieve, and the cell at which it must aim."""
    scores = grid.bounds.task.scores(*proved(grid, upper))
    return float(scores.max()), grid.first + int(scores.argmax())


def _padded(grid: SearchGrid, chances: Floats, way: int) -> Floats:
    return padded(
        "optimize: rounding of chances", chances, way, grid.bounds.error, grid.bounds.underflow
    )


def no_floor_above(grid: SearchGrid, lower: Floats, delta: float) -> float:
    """Every floor is below the first target that all policies miss too often."""
    past = np.flatnonzero(_padded(grid, lower, -1) > delta)
    if len(past) == 0:
        return math.inf
    back = allowance("optimize: a floor anywhere in its cell", int(grid.exact), 1)
    return (grid.first + int(past[0]) - back) * float(grid.units[0]) + _blur(grid)


def bound(grid: SearchGrid, lower: Floats, known: float) -> tuple[float, Range]:
    """What no policy can beat, and the returns that are still to be sought."""
    bounds, targets = grid.bounds, _targets(grid)
    task, whole = bounds.task, Range(float(targets[0]), float(targets[-1]))
    if task.criterion == "cvar":
        # Off a lattice, a policy's floor can lie anywhere in a cell.
        cell = 0.0 if grid.exact else float(grid.units[0])
        highest = targets + allowance("optimize: a CVaR's floor anywhere in its cell", cell)
        scores = highest - (lower - _shortfall_error(grid, lower)) / task.delta
        open_ = targets[scores >= known]
        if len(open_) == 0:
            return known, whole
        return float(scores.max()), Range(float(open_[0]), float(open_[-1]) + cell)
    if task.criterion == "floor":
        return no_floor_above(grid, lower, task.delta), whole
    return -least_miss(grid, lower), whole


def rounding_gap(grid: SearchGrid, value: float) -> float:
    """A difference that only the padding for rounding accounts for. Only wording rests on it."""
    task = grid.bounds.task
    size = abs(value) if math.isfinite(value) else 0.0
    if task.criterion == "cvar":
        return 4 * float(_shortfall_error(grid, np.array([size]))[0]) / task.delta
    if task.criterion == "miss":
        return 8 * grid.bounds.error * size + 4 * grid.bounds.underflow
    return 4 * _blur(grid) + 2 * rounding.dot_error(4.0) * size
