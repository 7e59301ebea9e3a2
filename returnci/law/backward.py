"""The backward pass on a grid of (state, target), where a target is a return still to be earned.

V_t(s, z) is the mean payoff of a run that is in state s at step t with the target z, such as its
chance of falling short. Rewards and targets are discounted to step 0, and

    V_t(s, z) = reduce, over the outcomes (r, s') of s, of V_(t+1)(s', z - gamma^t r).

The reducer may be any that rises with its terms: a policy's mean, the mean under the best action,
or the mean under the worst law of a confidence set. Targets lie on a grid, so rewards are rounded.
If V is monotone in z, one direction of rounding bounds it from above and the other from below. If
it is not, rewards are rounded both ways, and the greatest value between the two counts.

A table keeps a window of targets, and outside it a bound that always holds. So a poor window costs
width and never validity.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from returnci.core import progress
from returnci.core.allowances import allowance
from returnci.law.support import discounted_outward
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints

UP, DOWN, BOTH_WAYS = 1, -1, 0  # The directions in which rewards are rounded.
BATCH = 256  # Speed only: the outcomes that are gathered at once.
_MOST_HALVINGS = 12  # Speed and width only.


def shrinking(gamma: float, steps: int) -> Floats:
    """By step, shares of the first unit. They fall about as gamma^(t/2), which costs least."""
    halvings = np.floor(min(1.0, -math.log2(gamma) / 2) * np.arange(steps + 1))
    return np.exp2(-halvings.clip(max=_MOST_HALVINGS))


@dataclass(frozen=True, eq=False, kw_only=True)
class CellGrid:
    """Cell k of step t is the target k * units[t]. A unit is that of the next step, or double."""

    discounts: Floats  # of each step's reward
    units: Floats
    error: float  # relative, of a discounted reward
    margin: float = 0.0  # in cells, for the error of adding a reward to the return so far
    exact: bool = False  # whether rewards lie on the grid, but for an error that the caller pays

    @property
    def steps(self) -> int:
        return len(self.units) - 1

    def cells(self, amounts: Floats, t: int | Ints, way: int) -> Floats:
        """In the cells of step t, rounded UP or DOWN. Nothing stays nothing."""
        scaled = amounts / self.units[t]
        if self.exact:
            return np.rint(scaled)
        size = np.minimum(np.abs(scaled), 1e300)  # An infinite amount stays so.
        error = allowance("backward pass: rounding of a discounted reward", self.error * size)
        error += allowance(
            "backward pass: rounding of the return so far", self.margin * (amounts != 0)
        )
        return way * np.ceil(way * scaled + error)

    def shift(self, reward: Floats, t: int | Ints, way: int) -> Floats:
        """The cells of step t + 1 by which a reward of step t lowers the target."""
        return self.cells(discounted_outward(reward, self.discounts[t], way), t + 1, way)


@dataclass(frozen=True, eq=False)
class RowLaws:
    """The probabilities of some rows' outcomes, in segments."""

    first: Ints
    probability: Floats

    @cached_property
    def batches(self) -> list[tuple[Ints, Ints, Floats]]:
        """Rows with equally many outcomes: their places, their outcomes' and the probabilities."""
        counts = np.diff(self.first)
        found: list[tuple[Ints, Ints, Floats]] = []
        for count in np.unique(counts).tolist():
            alike = np.flatnonzero(counts == count)
            size = max(1, max(BATCH, len(self.probability) // BATCH) // count)
            for rows in np.split(alike, np.arange(size, len(alike), size)):
                outcomes = self.first[rows, None] + np.arange(count)
                found.append((rows, outcomes, self.probability[outcomes][:, None, :]))
        return found


@dataclass(frozen=True, eq=False)
class Shifted:
    """A table as some outcomes see it. Cell k of each is `flat[place + k * stride] + beyond`."""

    flat: Floats
    place: Ints
    beyond: Floats
    stride: int

    def values(self, count: int) -> Floats:
        """By outcome, the first so many cells."""
        flat, place = self._contiguous
        found = _windows(flat, count)[place]
        return found + self.beyond[:, None] if self.beyond.any() else found

    def means(self, laws: RowLaws, begin: int, count: int) -> Floats:
        """By row, the mean over its outcomes of so many cells from `begin` on."""
        flat, place = self._contiguous
        view, found = _windows(flat[begin:], count), np.empty((len(laws.first) - 1, count))
        for rows, outcomes, chances in laws.batches:
            if outcomes.shape[1] == 1:
                found[rows] = view[place[outcomes[:, 0]]]
            else:
                found[rows] = (chances @ view[place[outcomes]])[:, 0]
        if self.beyond.any():
            found += segments.sums(laws.probability * self.beyond, laws.first)[:, None]
        return found

    @cached_property
    def _contiguous(self) -> tuple[Floats, Ints]:
        """`flat` and `place`, rearranged so that each outcome's cells are neighbours."""
        if (stride := self.stride) == 1:
            return self.flat, self.place
        length = -(-len(self.flat) // stride)
        whole = np.append(self.flat, np.zeros(length * stride - len(self.flat)))
        place = self.place % stride * length + self.place // stride
        return whole.reshape(length, stride).T.ravel(), place


def _windows(flat: Floats, count: int) -> Floats:
    """Row i holds `count` entries from entry i on. numpy's function for this is slow to call."""
    return np.ndarray((len(flat) - count + 1, count), float, flat, strides=2 * flat.strides)


@dataclass(frozen=True, eq=False)
class CellTable:
    """A function of the target for some states, by cell. Row i begins at cell `left[i]`.

    To the left of its window a row is `below`. To the right it starts at `above`, and changes by
    `slope` with each cell.
    """

    values: Floats
    left: Floats  # whole numbers
    below: Floats
    above: Floats
    slope: Floats | None = None

    def shifted(self, row: Ints, cell: Floats, span: int, stride: int = 1) -> Shifted:
        """For reading these rows over `span` cells, from `cell` on."""
        known = self.values.shape[1]
        begin = cell - self.left[row]
        near = np.minimum(np.maximum(begin, -span), known).astype(np.intp)
        before, after = max(0, -int(near.min())), max(0, int(near.max()) + span - known)
        wide, beyond = np.empty((len(self.values), before + known + after)), np.zeros(len(row))
        wide[:, :before] = self.below[:, None]
        wide[:, before : before + known] = self.values
        wide[:, before + known :] = self.above[:, None]
        if self.slope is not None:
            slope = allowance(
                "backward pass: a payoff goes on rising past its window", self.slope, 0 * self.slope
            )
            wide[:, before + known :] += slope[:, None] * np.arange(after)
            beyond = slope[row] * np.maximum(begin - known, 0)
        return Shifted(wide.ravel(), row * wide.shape[1] + before + near, beyond, stride)

    def mixed(self, weights: Floats, first: float, count: int) -> "CellTable":
        """Mixtures of the rows. Outside the `count` cells from `first` on, they are extended as
        the rows are, which is right if those cells hold every window."""
        rows = np.arange(len(self.values))
        values = weights @ self.shifted(rows, np.full(len(rows), first), count).values(count)
        above, slope = self.above, self.slope
        if slope is not None:
            above = above + slope * (first + count - self.left - self.values.shape[1])
            slope = weights @ slope
        left = np.full(len(weights), first)
        return CellTable(values, left, weights @ self.below, weights @ above, slope)


@dataclass(frozen=True, eq=False)
class GridStep:
    """What a reducer is given: step t, and the table of step t + 1."""

    grid: CellGrid
    t: int
    later: CellTable
    way: int

    def read(
        self, first: Floats | float, count: int, reward: Floats, row: Ints, spacing: int = 1
    ) -> Shifted:
        """Where each outcome takes `count` cells of this step, so far apart, from `first` on.

        An outcome pays `reward` and leads to a `row` of the later table.
        """
        grid, t = self.grid, self.t
        stride = round(grid.units[t] / grid.units[t + 1])
        shift, apart = grid.shift(reward, t, self.way or UP), stride * spacing
        begin, span = first * stride - shift, (count - 1) * apart + 1
        if self.way != BOTH_WAYS:
            return self.later.shifted(row, begin, span, apart)
        # A cell now stands for every target up to the next, and so reaches so many more cells.
        more = (shift - grid.shift(reward, t, DOWN)).astype(np.intp)
        more += allowance("backward pass: both halves of a cell", stride - 1, 0)
        found = self.later.shifted(row, begin, span + more.max(), apart)
        greatest = np.empty((more.max() + 1, len(found.flat)))  # of each cell and the next j
        greatest[0], greatest[1:, -1] = found.flat, np.inf
        for j in range(more.max()):
            np.maximum(greatest[j, :-1], greatest[j, 1:], out=greatest[j + 1, :-1])
        return replace(found, flat=greatest.ravel(), place=found.place + more * len(found.flat))


def backward_pass(
    grid: CellGrid, last: CellTable, way: int, reducer: Callable[[GridStep], CellTable], title: str
) -> CellTable:
    """The table of step 0, from that after the last step. `title` names it in a progress bar.

    The reducer gives each step's table, and pays for the rounding of its own sums.
    """
    table = last
    for done in progress.counted(title, grid.steps):
        table = reducer(GridStep(grid, grid.steps - 1 - done, table, way))
    return table
