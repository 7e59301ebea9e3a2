"""The grid of one round, with a window of targets for each step and state, and what it proves."""

import math
from dataclasses import dataclass

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.core.results import Range
from returnci.law.backward import UP, CellGrid, shrinking
from returnci.numerics import rounding
from returnci.numerics.segments import Floats, Ints
from returnci.numerics.work import STEP_COST
from returnci.optimizer.optimization import Risks
from returnci.optimizer.value_bounds import ValueBounds

# Validity: with no cell past the first number, the error of adding a reward to the return so far,
# or of a threshold of the policy, is far below the second, in cells.
_LAST_CELL, MARGIN = 2.0**38, 2.0**-9
# Speed, width and memory only.
_REST_SHARE, _MOST_CELLS, _SCREENED = 0.1, 2**25, 0.4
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

    def risks(self, table: Floats, way: int) -> Risks:
        """What the first step of a pass proves: from above if it rounded DOWN, and else below."""
        bounds, unit, cells = self.bounds, self.units[0], self.first + np.arange(self.count)
        aims = cells * unit
        if self.exact and bounds.lattice is not None:
            aims += way * bounds.lattice.error
        elif way == UP:
            highest = np.nextafter((cells + 1) * unit, -np.inf)
            aims = allowance("optimize: an aim anywhere in its cell", highest, aims)
        if way == UP:  # The least risk rises with the aim.
            table = np.maximum.accumulate(table)
        if way == UP and bounds.task.criterion == "floor":
            aims[-1] = np.inf
        if bounds.task.criterion != "cvar":
            error = bounds.error, bounds.underflow
            return Risks(aims, padded("optimize: rounding of chances", table, -way, *error))
        # A mean shortfall is also a difference of targets, and of a target and a mean.
        ends = zip(self.left, self.widths, self.units, strict=True)
        size = max((np.abs(left).max() + width) * each for left, width, each in ends)
        error = bounds.error, bounds.error * (size + np.abs(aims).max())
        return Risks(aims, padded("optimize: rounding of a mean shortfall", table, -way, *error))


def units_for(bounds: ValueBounds, drift: float) -> Floats:
    """Cells that add up to about `drift`, up to the step after which little is left to earn."""
    left = np.maximum(bounds.most - bounds.worst, 0).max(axis=1)
    faded = np.flatnonzero(left[1:] <= _REST_SHARE * drift) + 1
    steps = int(faded[0]) if len(faded) else bounds.steps
    shares = shrinking(bounds.task.gamma, steps)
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
            ends = low[part.owner] - paid - blur, high[part.owner] - paid + blur
            low, high = stage.arriving(part.outcomes, *ends)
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
