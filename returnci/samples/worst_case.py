"""Two bounds on the tail of sign * R that hold for every law in the confidence sets.

The chance that the rest of the return exceeds a target falls with the target. So the backward pass
bounds it from above, with rewards rounded up and the worst law as its reducer.

M_t(s) = sup of the sum of p exp(u gamma^t r) M_(t+1)(s') bounds the transform of the rest of the
return, so (log M_0 - log alpha) / u is an end for every rate u > 0. That is Chernoff's bound.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from returnci.core import progress
from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.law.backward import UP, CellGrid, CellTable, GridStep, backward_pass
from returnci.law.sums import signed
from returnci.numerics import segments
from returnci.numerics.segments import EPS, Floats, Ints
from returnci.numerics.work import STEP_COST
from returnci.samples.confidence_sets import UncertainChain
from returnci.samples.sampled_tails import complement

# Each round tries rates this many octaves from the best so far. The first starts from 1 / span.
# Every rate is valid, so only width rests on them.
_ROUNDS = ((1, 3, 5, 7, 10, 14), (-1.2, -0.6, 0.6, 1.2), (-0.3, 0.3))
_SCALING_ERROR = 4 * EPS  # Validity: twice the error of the operations that discount a reward.
_MOST_HALVINGS = 30  # Width only.
# From values by row to those by state. By default it is the mean under the chain's policy.
Acting = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False, kw_only=True)
class TailGrid(CellGrid):
    """At step t, every state keeps the cells from left[t] to right[t]."""

    left: Floats
    right: Floats
    rest: float  # what counts as earned after the last step, in its cells

    @property
    def unit(self) -> float:
        return float(self.units[0])

    def width(self, t: int) -> int:
        return int(self.right[t] - self.left[t]) + 1


def tail_grid(
    chain: UncertainChain,
    sign: int,
    steps: int,
    unit: float,
    sought: Range,
    *,
    shrinking: bool = False,
) -> TailGrid:
    """It keeps only the targets that can arise from `sought`, and that are not yet settled.

    At gamma = 1 the unit must be a power of 2. With `shrinking`, cells fade as the discount does.
    """
    gamma, times = chain.gamma, np.arange(steps + 1)
    halvings = np.rint(shrinking * min(1, -math.log2(gamma)) * times).clip(max=_MOST_HALVINGS)
    error = _SCALING_ERROR if gamma < 1 else 0.0
    cells = CellGrid(discounts=np.power(gamma, times), units=unit / 2**halvings, error=error)
    size = 2 ** (halvings[-1] - halvings)  # of each step's cell, in those of the last

    def by_step(rewards: Range) -> Floats:
        ends = signed(rewards, sign)
        return cells.shift(np.array([[ends.low], [ends.high]]), times[:-1], UP) * size[1:]

    rest = float(cells.cells(np.array(_rest(chain, sign, steps)), steps, UP))
    least, most = by_step(chain.sets.going)
    # What can still be earned from each step on. Outside it, the chance is 1 or 0.
    later = 0 if math.isinf(rest) else rest
    ending = by_step(chain.sets.ending) if chain.can_end else None
    low = -_most_to_earn(-least, -later, None if ending is None else -ending[0])
    high = _most_to_earn(most, later, None if ending is None else ending[1])
    # What can still be the target at each step.
    ends = np.array([sought.low / unit - 1, sought.high / unit + 1]) * size[0]
    first, last = np.trunc(np.clip(ends, low[0], high[0]))
    left = np.clip(first - np.append(0, np.cumsum(most)), low, high)
    right = np.maximum(left, np.minimum(high, last - np.append(0, np.cumsum(least))))
    return TailGrid(**vars(cells), left=left // size, right=np.ceil(right / size), rest=rest)


def _most_to_earn(going: Floats, rest: float, ending: Floats | None) -> Floats:
    """From each step on, with these rewards by step. If a run can end, it may have done so."""
    whole = np.cumsum(np.append(going, rest)[::-1])[::-1]
    if ending is None:
        return whole
    gain = np.append(np.maximum(ending, 0), 0) - whole  # from ending at each step
    return whole + np.maximum(np.maximum.accumulate(gain[::-1])[::-1], 0)


def _rest(chain: UncertainChain, sign: int, steps: int) -> float:
    """The most that is earned after these steps, discounted to step 0."""
    most = chain.gamma**steps * chain.greatest(sign, chain.horizon - steps)
    return allowance("worst case: the steps that are not followed", most)


@dataclass(frozen=True, eq=False)
class WorstTail:
    """`chance[i]` bounds P(sign R > (first + i) unit) under every law in the sets."""

    unit: float
    first: float
    chance: Floats
    greatest: float  # of sign R

    def beyond(self, levels: Floats) -> Floats:
        """The most probability that sign * R exceeds each level."""
        count = len(self.chance)
        near = np.clip(levels, (self.first - 2) * self.unit, (self.first + count) * self.unit)
        # Validity: `//` gives the floor of the exact quotient, where that of `/` may be one more.
        place = np.clip(near // self.unit - self.first, -1, count - 1).astype(np.intp)
        return np.select([levels >= self.greatest, place < 0], [0.0, 1.0], self.chance[place])


def band(most: Callable[[int, Floats], Floats], sign: int, points: Floats) -> tuple[Floats, Floats]:
    """Bounds on the probability beyond each point, from the most that sign * R exceeds a level."""
    short_of = most(-sign, np.nextafter(-sign * points, -np.inf))
    return complement(short_of), most(sign, sign * points)


def worst_tail(
    chain: UncertainChain, sign: int, grid: TailGrid, act: Acting | None = None
) -> WorstTail:
    sets, start = chain.sets, chain.start
    act = act or sets.mixed

    def table(t: int, values: Floats) -> CellTable:
        """Row `size` is for an ended run, and is 0 from cell 0 on. Later rows are for groups."""
        left = np.full(len(values), grid.left[t])
        left[sets.size] = 0
        below = allowance("worst case: left of a window", np.ones(len(values)), values[:, 0])
        above = allowance("worst case: right of a window", values[:, -1], np.zeros(len(values)))
        return CellTable(values, left, below, above)

    def with_ending(t: int, values: Floats) -> CellTable:
        return table(t, np.vstack([values, np.zeros(values.shape[1])]))

    def worst_law(step: GridStep) -> CellTable:
        t, width = step.t, grid.width(step.t)

        def payoff(reward: Floats, row: Ints, values: Floats) -> Floats:
            grouped = replace(step, later=table(t + 1, values))
            return grouped.read(grid.left[t], width, reward, row).values(width)

        by_row = sets.boxes.largest(sets.greatest(step.later.values, sign, payoff))
        return with_ending(t, act(by_row))

    targets = grid.left[-1] + np.arange(grid.width(-1))
    last = with_ending(grid.steps, np.tile(targets < grid.rest, (sets.size, 1)))
    tail = backward_pass(grid, last, UP, worst_law, "worst-case tail").values[:-1]
    rounding = (grid.steps + 1) * (sets.rounding + start.box.rounding)
    chance = start.largest(tail) / (1 - allowance("worst case: rounding of the tail", rounding))
    greatest = chain.greatest(sign, chain.horizon)
    return WorstTail(grid.unit, grid.left[0], np.minimum(chance, 1), greatest)


def tail_end(
    chain: UncertainChain, sign: int, grid: TailGrid, alpha: float, act: Acting | None = None
) -> float:
    """The least y on the grid that sign * R exceeds with probability at most alpha, or inf."""
    within = worst_tail(chain, sign, grid, act).chance <= alpha
    return float((grid.left[0] + within.argmax()) * grid.unit) if within.any() else math.inf


def chernoff_cost(chain: UncertainChain, steps: int) -> float:
    """The operations that `chernoff_end` takes."""
    column = chain.sets.boxes.cost + 10 * len(chain.sets.rewards) + len(chain.sets.members)
    return steps * sum(4 * STEP_COST + column * len(octaves) for octaves in _ROUNDS)


def chernoff_end(chain: UncertainChain, sign: int, steps: int, alpha: float, span: float) -> float:
    """A number that sign * R exceeds with probability at most alpha."""
    rest = _rest(chain, sign, steps)
    rate, best = 1 / span, math.inf
    with progress.task("worst-case Chernoff", steps * len(_ROUNDS)) as advance:
        for octaves in _ROUNDS if math.isfinite(rest) else ():
            rates = rate * np.exp2(octaves)
            logs = _log_transform(chain, sign, steps, rates, rest, advance)
            ends = (logs - math.log(alpha)) / rates
            if ends.min() < best:
                rate, best = rates[ends.argmin()], float(ends.min())
    return best


def _log_transform(
    chain: UncertainChain,
    sign: int,
    steps: int,
    rates: Floats,
    rest: float,
    advance: progress.Advance,
) -> Floats:
    def exponent(t: int, reward: Floats, target: Ints, table: Floats) -> Floats:
        return np.outer(reward, rates * chain.gamma**t) + table[target]

    sets, error = chain.sets, np.zeros(len(rates))
    logs, impossible = np.tile(rates * rest, (sets.size, 1)), np.flatnonzero(~sets.possible)
    for t in reversed(range(steps)):
        terms = sets.greatest(np.vstack([logs, 0 * rates]), sign, partial(exponent, t), logs=True)
        # Validity: 8 EPS covers the operations on an exponent, from its product to the log.
        error += 8 * EPS * np.abs(terms).max(axis=0) + sets.rounding
        terms[impossible] = -np.inf
        top = segments.maxima(terms, sets.first_entry)
        terms -= segments.spread_out(top, sets.first_entry)
        logs = top + np.log(sets.largest(_exp(terms)))
        advance(1)
    top = logs[chain.start.possible(sets.size)].max(axis=0)
    mean = chain.start.largest(_exp(np.minimum(logs - top, 0)))
    error = 2 * error + chain.start.box.rounding
    return top + np.log(mean) + allowance("worst case: rounding of the transform", error)


def _exp(x: Floats) -> Floats:
    """Rounded up where it would underflow. Any floor above -708 is valid."""
    return np.exp(np.maximum(x, -600))
