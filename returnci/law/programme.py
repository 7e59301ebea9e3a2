"""Dynamic programming on (state, return still needed).

U_t(s, y) is the chance that the rewards from step t on, discounted to step 0, exceed y:

    U_t(s, y) = combine, over the outcomes (r, s') of s, of U_(t+1)(s', y - gamma^t r).

The caller's `combine` may be any that rises with its terms: a mean, a worst case, a best action.
U falls with y. So it is bounded from above if rewards are rounded up to a grid (direction 1), and
from below if they are rounded down (-1). Each U_t is kept on a window of y and is bounded trivially
outside it, so a poor window costs width and never validity.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from returnci.core import progress
from returnci.core.results import Range
from returnci.numerics import rounding
from returnci.numerics.segments import EPS, Floats, Ints

# From each outcome's reward and row in a table of U_(t+1), and that table, to its row of terms.
Shift = Callable[[Floats, Ints, Floats], Floats]
# Validity: twice the error of the four operations that discount a reward or rescale a need.
_SCALING_ERROR = 4 * EPS
_REST_ERROR = 1e-12  # Validity needs only that it is no less.


@dataclass(frozen=True, eq=False)
class Grid:
    """At step t, y runs from left[t] to right[t] units. At gamma = 1 the unit is a power of 2."""

    gamma: float
    unit: float
    direction: int
    left: Ints
    right: Ints
    rest: float  # what counts as earned after the last step, in units

    def needs(self, t: int) -> Ints:
        return np.arange(self.left[t], self.right[t] + 1)

    def shifted(self, t: int, end: int, reward: Floats, target: Ints, table: Floats) -> Floats:
        """The `Shift` of step t. Row `end` of the table is for a run that has ended."""
        needs, known = self.needs(t), table.shape[1]
        width, ends = len(needs), target == end
        paid = in_units(reward, self.gamma, t, self.unit, self.direction)
        begin = np.clip(self.left[t] - self.left[t + 1] - paid, -width, known) + width
        values = sliding_window_view(self.widened(table, width), width, axis=1)[target, begin]
        values[ends] = needs < paid[ends, None]  # The end of the run needs no window.
        return values

    def widened(self, table: Floats, margin: int) -> Floats:
        """The table with so many columns of its trivial bound on each side."""
        wide = np.empty((len(table), table.shape[1] + 2 * margin))
        wide[:, :margin] = 1 if self.direction > 0 else table[:, :1]
        wide[:, margin:-margin] = table
        wide[:, -margin:] = table[:, -1:] if self.direction > 0 else 0
        return wide


@dataclass(frozen=True, eq=False)
class RescaledGrid(Grid):
    """y is discounted to step t only, and the need that a step leaves is (y - r) / gamma.

    The unit must be a power of 2, and every step must have the same window, which holds -1 and 0.
    """

    _places: dict[bytes, Ints] = field(default_factory=dict, init=False)  # Steps share them.

    def shifted(self, t: int, end: int, reward: Floats, target: Ints, table: Floats) -> Floats:
        if (key := reward.tobytes() + target.tobytes()) not in self._places:
            y, paid = self.needs(t), (reward / self.unit)[:, None]
            if self.gamma == 1:
                after = y - _rounded(paid, self.direction)
            else:
                error = self.direction * _SCALING_ERROR * (np.abs(y) + np.abs(paid))
                after = _rounded((y - paid - error) / self.gamma, -self.direction)
            cell = np.clip(after - y[0] + 1, 0, len(y) + 1).astype(np.intp)
            self._places[key] = target[:, None] * (len(y) + 2) + cell
        return self.widened(table, 1).take(self._places[key])


def in_units(reward: Floats | float, gamma: float, t: Ints | int, unit: float, way: int) -> Ints:
    """gamma^t reward / unit, rounded up (`way` 1) or down (-1)."""
    scaled = reward * np.power(gamma, t) / unit
    if gamma < 1:
        scaled = rounding.outward(scaled, way, _SCALING_ERROR)
    return _rounded(scaled, way).astype(np.int64)


def windowed(
    gamma: float,
    unit: float,
    direction: int,
    steps: int,
    *,
    going: Range,
    ending: Range | None,
    later: float,
    sought: Range,
) -> Grid:
    """A grid that keeps only the needs that can arise from `sought` and are not yet settled.

    `going` and `ending` hold the rewards of a step that does not end the run and of one that does,
    if any can. `later` is what counts as earned after the last step, discounted to that step.
    """
    by_step = partial(in_units, gamma=gamma, t=np.arange(steps), unit=unit, way=direction)
    least, most = by_step(going.low), by_step(going.high)
    rest = gamma**steps * later / unit
    if math.isfinite(rest):
        error = _REST_ERROR if gamma < 1 else 0.0
        rest = direction * math.ceil(direction * rounding.outward(rest, direction, error))
    # What can still be earned from each step on. Outside it, U is 1 or 0.
    low, high = (np.full(steps + 1, 0 if math.isinf(rest) else rest) for _ in range(2))
    if ending is not None:
        least_last, most_last = by_step(ending.low), by_step(ending.high)
        low[-1], high[-1] = min(low[-1], 0), max(high[-1], 0)
    for t in reversed(range(steps)):
        low[t], high[t] = least[t] + low[t + 1], most[t] + high[t + 1]
        if ending is not None:
            low[t], high[t] = min(low[t], least_last[t], 0), max(high[t], most_last[t], 0)
    if direction < 0:
        low -= 1  # The bound to the left of the window repeats its first column, which is then 1.
    # What can still be needed at each step.
    first, last = np.clip([sought.low / unit - 1, sought.high / unit + 1], low[0], high[0])
    left = np.minimum(np.maximum(low, int(first) - np.append(0, np.cumsum(most))), high)
    right = np.minimum(high, int(last) - np.append(0, np.cumsum(least)))
    return Grid(gamma, unit, direction, left, np.maximum(right, left), rest)


def backward(
    grid: Grid, states: int, combine: Callable[[Floats, Shift], Floats], title: str
) -> Floats:
    """U_0, with a row for each state and a column for each of `grid.needs(0)`.

    `combine` gets U_(t+1), with one more row for a run that has ended, and step t's `Shift`. It
    returns U_t, and pays for its own rounding. `title` names the work in a progress bar.
    """
    steps = len(grid.left) - 1
    table = np.tile((grid.needs(steps) < grid.rest).astype(float), (states, 1))
    with progress.task(title, steps) as advance:
        for t in reversed(range(steps)):
            following = np.vstack([table, grid.needs(t + 1) < 0])
            table = combine(following, partial(grid.shifted, t, states))
            advance(1)
    return table


def _rounded(x: Floats, direction: int) -> Floats:
    return np.ceil(x) if direction > 0 else np.floor(x)
