"""The worst-case tail of sign * R over the confidence sets, on a grid of returns.

U_t(s, y) bounds the chance that the discounted rewards from step t on exceed y:

    U_t(s, y) = sup of the sum of p U_(t+1)(s', y - gamma^t r).

Rewards are rounded up to the grid. Each U_t is kept on a window of y, and is taken as 1 to its left
and as its last value to its right, so a poor window costs width and never the guarantee.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from returnci.core import progress
from returnci.core.results import Range
from returnci.numerics.segments import Floats, Ints
from returnci.numerics.work import STEP_COST
from returnci.samples.evidence import Evidence

# The most numbers in the table of one step.
_CELLS = 8e6


@dataclass(frozen=True, eq=False)
class Grid:
    """At step t, y runs from left[t] to right[t] in multiples of `unit`."""

    sign: int
    unit: float
    left: Ints
    right: Ints
    rest: float  # the most that can be earned after the last step, in units

    def load(self, evidence: Evidence, operations: float) -> float:
        """The work or the memory that the grid needs, as a share of what is allowed."""
        sets, widths = evidence.sets, (self.right - self.left + 1).astype(float)
        column = sets.boxes.cost + 4 * (len(sets.count) + len(sets.members))
        work = column * widths.sum() + 4 * STEP_COST * len(widths)
        return float(max(work / operations, widths.max() * len(sets.count) / _CELLS))


def grid(evidence: Evidence, sign: int, steps: int, unit: float, sought: Range) -> Grid:
    """A grid on which to look for an end of sign * R within `sought`."""
    sets, times = evidence.sets, np.arange(steps)
    (least, most), ending = (
        [_units(sign * end, evidence.gamma, times, unit) for end in (span.low, span.high)[::sign]]
        for span in (sets.going, sets.ending)
    )
    rest = evidence.gamma**steps * evidence.greatest(sign, evidence.horizon - steps) / unit
    rest = rest if math.isinf(rest) else math.ceil(rest + 1e-12 * abs(rest) * (evidence.gamma < 1))
    low, high = (np.full(steps + 1, 0 if math.isinf(rest) else rest) for _ in range(2))
    if evidence.can_end:
        low[-1], high[-1] = min(low[-1], 0), max(high[-1], 0)
    for t in reversed(range(steps)):
        low[t], high[t] = least[t] + low[t + 1], most[t] + high[t + 1]
        if evidence.can_end:
            low[t], high[t] = min(low[t], ending[0][t], 0), max(high[t], ending[1][t], 0)
    first, last = np.clip([sought.low / unit - 1, sought.high / unit + 1], low[0], high[0])
    left = np.maximum(low, int(first) - np.append(0, np.cumsum(most)))
    right = np.minimum(high, int(last) - np.append(0, np.cumsum(least)))
    return Grid(sign, unit, np.minimum(left, high), np.maximum(right, np.minimum(left, high)), rest)


def tail_end(evidence: Evidence, grid: Grid, alpha: float) -> float:
    """The least y on the grid that sign * R exceeds with probability at most alpha, or inf."""
    sets, steps = evidence.sets, len(grid.left) - 1

    def shifted(t: int, reward: Floats, target: Ints, table: Floats) -> Floats:
        width, known = int(grid.right[t] - grid.left[t]) + 1, table.shape[1]
        padded = np.empty((len(table), known + 2 * width))
        padded[:, :width], padded[:, width:-width], padded[:, -width:] = 1, table, table[:, -1:]
        paid, ends = _units(reward, evidence.gamma, t, grid.unit), target == sets.size
        begin = np.clip(grid.left[t] - grid.left[t + 1] - paid, -width, known) + width
        values = sliding_window_view(padded, width, axis=1)[target, begin]
        # The end of the run needs no window.
        values[ends] = np.arange(grid.left[t], grid.right[t] + 1) < paid[ends, None]
        return values

    y = np.arange(grid.left[-1], grid.right[-1] + 1)
    tail = np.tile((y < grid.rest).astype(float), (sets.size, 1))
    with progress.task("worst-case tail", steps) as advance:
        for t in reversed(range(steps)):
            by_entry = sets.greatest(np.vstack([tail, y < 0]), grid.sign, partial(shifted, t))
            tail, y = sets.largest(by_entry), np.arange(grid.left[t], grid.right[t] + 1)
            advance(1)
    rounding = (steps + 1) * (sets.boxes.rounding + evidence.start.box.rounding)
    within = evidence.start.largest(tail) <= alpha * (1 - rounding)
    return float(y[within.argmax()] * grid.unit) if within.any() else math.inf


def _units(reward: Floats | float, gamma: float, t: Ints | int, unit: float) -> Ints:
    """Discounted rewards, rounded up to the grid. At gamma = 1 the unit is a power of 2."""
    scaled = reward * np.power(gamma, t) / unit
    return np.ceil(scaled + 1e-15 * (gamma < 1) * np.abs(scaled)).astype(np.int64)
