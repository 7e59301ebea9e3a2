"""The law of a chain's return on a grid, for laws that are too lumpy or heavy-tailed to invert.

U_t(s, y) is the chance that the rewards from step t on, discounted to step 0, exceed y units. Each
discounted reward is rounded to one of its two neighbours on the grid, at random and with no bias.
So the errors mostly cancel, where rounding one way would add them up, and Chernoff's bound on their
sum is paid for. Two tables bound U from above and from below. They differ only in what they assume
outside a window of y and after the last step, so a poor window costs width and never validity.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from returnci.core import progress
from returnci.law.envelope import Envelope
from returnci.model.chain import Chain
from returnci.numerics.discount import STEPS_ERROR, discounted_steps
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats, Ints

FARTHEST = 2.0**50  # Validity: no window reaches half as far, so a larger reward leaves it too.
_UNDERFLOW = 1e-250  # Validity: each product loses under 1e-307, and there are far fewer than 1e57.
_FADED = 1e-200  # Validity: a discount that underflows, times 1e100 over 1e6 steps, is less.
_TILTS = np.array([0.4, 0.65, 1, 1.5, 2.5, 4])  # Width only: multiples of the likeliest tilt.


@dataclass(frozen=True, eq=False)
class Bins:
    """For sign times the return. Validity needs only `later`, and a unit that is a power of 2."""

    sign: int
    unit: float
    left: int  # the window, in units
    cells: int
    steps: int
    later: tuple[Floats, Floats]  # by state, bounds on what follows, discounted to step 0
    centre: float  # taken out of every reward, so that the commonest needs no rounding
    drift: float  # The window moves by about this much of each discounted reward.
    risk: float  # the chance, on each side, that the rounding errors add up to more than is paid
    tilt: float  # about the best for Chernoff's bound on them

    @property
    def window(self) -> tuple[int, int]:
        return self.left, self.left + self.cells - 1


def envelopes(chain: Chain, gamma: float, bins: Bins) -> tuple[dict[int, Envelope], Floats]:
    """Both tails, and the distance between the two tables over the window."""
    step = chain.step
    earned, code = bins.sign * step.distinct[0] - bins.centre, step.distinct[1]
    discounts = gamma ** np.arange(bins.steps, dtype=float)
    moves = np.rint(discounts * (bins.drift / bins.unit))
    # Late in the run little can still be earned, so the window starts small and grows.
    least, most = (end[:, None] for end in bins.later)
    ends = np.clip([least.min() / bins.unit - 2, most.max() / bins.unit + 1], *bins.window)
    needs = np.arange(math.floor(ends[0]), math.ceil(ends[1]) + 1)
    # The lower table counts what follows in whole units, so that exceeding y is reaching y + 1.
    table = np.stack([(needs + 1) * bins.unit <= least, needs * bins.unit < most], 1).astype(float)
    first, last = int(needs[0]), int(needs[-1])
    tilts = bins.tilt * np.append(-_TILTS, _TILTS)
    growth, rounded = np.ones((chain.size, len(tilts))), False
    with np.errstate(over="ignore", invalid="ignore"):
        for back in progress.counted("grid", bins.steps):
            t = bins.steps - 1 - back
            scaled = earned * (discounts[t] / bins.unit)
            whole = np.floor(scaled)
            part = scaled - whole
            paid = np.clip(whole - moves[t], -FARTHEST, FARTHEST).astype(np.int64)[code]
            arrived = step.arrive.pull(table.reshape(chain.size, -1)).reshape(len(code), 2, -1)
            before, (lowest, highest) = first, bins.window
            first = min(max(first + int(paid.min()), lowest), highest)
            last = min(max(last + int(paid.max()) + 1, lowest), highest)
            if t == 0:
                first, last = lowest, highest
            both = _shifted(arrived, first - before - paid - 1, last - first + 2)
            if part.any():
                rounded, up = True, part[code, None, None]
                table = up * both[:, :, :-1]
                table += (1 - up) * both[:, :, 1:]
            else:
                table = both[:, :, 1:]
            table = step.leave.pull(table.reshape(len(code), -1))
            error = _rounding_transform(part[:, None], tilts)[code]
            growth = step.leave.pull(error * step.arrive.pull(growth))
        growth = chain.start @ growth
    low, high = (chain.start @ table.reshape(chain.size, -1)).reshape(2, -1)
    needs = np.arange(first, last + 1)

    relative = 2 * (bins.steps + 1) * (dot_error(step.terms + 4) + dot_error(chain.size))
    risk, (below, above) = 0.0, (0.0, 0.0)
    if rounded:
        logs = np.log(np.where(growth < np.inf, growth, np.inf)) - math.log(bins.risk)
        logs += relative + 8 * EPS * bins.steps * (1 + np.abs(tilts))
        risk, reach = bins.risk, (1 + 1e-9) * logs / np.abs(tilts)
        below, above = np.minimum(reach.reshape(2, -1).min(axis=1), bins.steps) * bins.unit
    length = discounted_steps(gamma, bins.steps)
    x = (needs + moves.sum()) * bins.unit + bins.centre * length
    sizes = (np.abs(earned).max() + abs(bins.centre)) * length + np.abs(x).max()
    slack = 2 * STEPS_ERROR * (sizes + bins.steps * bins.unit) + _FADED
    distance = high - low
    high = high * (1 + relative) + risk + _UNDERFLOW
    low = low * (1 - relative) - risk - _UNDERFLOW
    # The grid's return is the true one plus the errors, which lie between -below and above.
    at_high, at_low = x + below + slack, x + bins.unit - above - slack
    own = Envelope.of(at_high, high, at_low, low)
    return {bins.sign: own, -bins.sign: own.mirrored()}, distance


def _rounding_transform(part: Floats, tilts: Floats) -> Floats:
    """E exp(tilt * error), for a reward that lies this part of a unit above the grid."""
    return np.exp(-part * tilts) * (1 - part + part * np.exp(tilts))


def _shifted(table: Floats, begin: Ints, count: int) -> Floats:
    """So many cells of each row, from its place in `begin` on.

    Index 0 of the middle axis is the lower bound. Outside the window, each uses that U falls.
    """
    rows, _, cells = table.shape
    begin = np.clip(begin, -count, cells)
    before, after = max(0, -int(begin.min())), max(0, int(begin.max()) + count - cells)
    wide = np.empty((rows, 2, before + cells + after))
    wide[:, 0, :before], wide[:, 1, :before] = table[:, 0, :1], 1.0
    wide[:, :, before : before + cells] = table
    wide[:, 0, before + cells :], wide[:, 1, before + cells :] = 0.0, table[:, 1, -1:]
    return sliding_window_view(wide, count, axis=2)[np.arange(rows), :, begin + before]
