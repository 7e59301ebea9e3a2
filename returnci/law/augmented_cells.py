"""A bound on the mean payoff of an augmented chain: the backward pass, with the policy's mean.

A cell stands for every run whose return so far lies in it. The policy's action changes with that
return, so the mean payoff need not be monotone. Hence rewards are rounded both ways, and a cell
that holds several bands of the policy takes the greatest of their means. Outside its window a table
is bounded by all that can still be earned.

Cells count sign times the return so far. But for a constant, that is the target of a run that must
keep sign R within a limit.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.law import backward
from returnci.law.augmented_chain import AugmentedChain
from returnci.law.backward import BOTH_WAYS, CellGrid, CellTable, GridStep, RowLaws
from returnci.law.listing import RunList
from returnci.law.particles import Particles
from returnci.numerics import segments
from returnci.numerics.rounding import UNDERFLOW, dot_error, outward
from returnci.numerics.segments import Floats, Ints
from returnci.numerics.work import STEP_COST

# Validity: a unit is a power of two, and at least this share of any reward or return so far that is
# in a window. So edges are exact, and an addition errs by less than the margin, in cells.
_FINEST, _MARGIN = 2.0**-30, 2.0**-16
# Speed and width only.
_STEP_COST, _OUTCOME_COST, _CELL_COST, _TABLE_COST = 40 * STEP_COST, 200, 2, 15
_MOST_CELLS, _SPARE = 2e7, 2
_BLOCKS, _LEAST_BLOCK, _GREATEST_BLOCK = 8, 16, 512


class TailPayoff(NamedTuple):
    """`way` times 1[sign R > sign x] or, with `excess`, `way` times max(sign R - sign x, 0)."""

    sign: int
    x: float
    way: int
    excess: bool = False

    @property
    def side(self) -> int:
        """Whether it rises (1) or falls (-1) with the return."""
        return self.sign * self.way

    def at(self, returns: Floats) -> Floats:
        past = self.sign * (returns - self.x)
        return self.way * (np.maximum(past, 0) if self.excess else (past > 0).astype(float))


class _Window(NamedTuple):
    """Each state keeps so many blocks of cells, from its `left` on. The end of the run is last."""

    states: Ints
    left: Floats
    blocks: int
    size: int


@dataclass(frozen=True, eq=False)
class CellPass:
    """It takes over from the listed runs, and counts its steps from theirs.

    `resolution` is about the sum of the units over a run, and so the blur in the return.
    """

    chain: AugmentedChain
    runs: RunList
    particles: Particles
    payoff: TailPayoff
    resolution: float

    @cached_property
    def _spans(self) -> list[tuple[Ints, Floats, Floats]]:
        """By step and state, the returns so far that are likely and whose payoff is still open."""
        chain, (sign, x, _, excess), spans = self.chain, self.payoff, []
        for t, likely in enumerate(self.particles.windows, self.runs.step):
            states = np.append(likely.states, chain.end)
            least, most = (chain.rest(t, way)[states] for way in (-1, 1))
            lowest = x - most if sign > 0 or not excess else np.full(len(states), -np.inf)
            highest = x - least if sign < 0 or not excess else np.full(len(states), np.inf)
            ends = np.array([[likely.low - self.resolution], [likely.high + self.resolution]])
            ends = ends.clip(lowest, highest)
            ends[:, -1] = x  # From there on, the bounds outside an ended run's window are exact.
            low, high = ends.clip(-self._finest / _FINEST, self._finest / _FINEST)
            spans.append((states, low, high))
            if (most - least).max() <= self.resolution / 4:
                break
        return spans

    @cached_property
    def _finest(self) -> float:
        reach = max((max(-each.low, each.high) for each in self.particles.windows), default=0.0)
        size = reach + self.resolution + self.chain.largest_reward
        return 2.0 ** math.ceil(math.log2(max(size, 1e-100) * _FINEST))

    @cached_property
    def _units(self) -> Floats:
        """Their sum over a likely run is about the resolution."""
        shares = backward.shrinking(self.chain.gamma, len(self._spans) - 1)
        alive = np.array([window.mass for window in self.particles.windows[: len(shares) - 1]])
        steps = np.maximum(np.sqrt(alive / alive[0]), 1e-3) @ shares[:-1]
        first = 2.0 ** round(math.log2(max(self.resolution / steps, self._finest)))
        return np.maximum(first * shares, self._finest)

    @cached_property
    def _windows(self) -> list[_Window]:
        """None at all, if what can still be earned is within the resolution from the start."""
        windows = []
        for t, (states, low, high) in enumerate(self._spans if len(self._spans) > 1 else []):
            low, high = (low, high) if self.payoff.sign > 0 else (-high, -low)
            left = np.floor(low / self._units[t]) - _SPARE
            width = int((high / self._units[t] - left).max()) + _SPARE + 1
            blocks = math.ceil(width / min(max(width / _BLOCKS, _LEAST_BLOCK), _GREATEST_BLOCK))
            windows.append(_Window(states, left, blocks, math.ceil(width / blocks)))
        return windows

    @property
    def cost(self) -> float:
        """About how many operations `bound` takes. Infinite if it would take too much memory."""
        blocks = np.array([(len(each.states) - 1.0) * each.blocks for each in self._windows])
        cells = blocks * [each.size for each in self._windows]
        if cells.max(initial=0) > _MOST_CELLS:
            return math.inf
        each = self.particles.branching * (_OUTCOME_COST * blocks + _CELL_COST * cells)
        return float(each[:-1].sum() + _TABLE_COST * cells.sum() + _STEP_COST * max(len(cells), 1))

    @property
    def exhausted(self) -> bool:
        """Whether a finer pass would be the same."""
        unit = self.chain.unit or 0.0
        return bool(self._windows) and self._units[0] <= max(self._finest, unit / 4)

    def bound(self) -> float:
        """At least the mean payoff."""
        chain, runs, payoff, steps = self.chain, self.runs, self.payoff, len(self._windows) - 1
        edge = runs.earned[int(payoff.side > 0)]
        values = self._at_most(edge, runs.state, runs.step)
        if self._windows:
            grid = CellGrid(
                discounts=np.power(chain.gamma, runs.step + np.arange(steps, dtype=float)),
                units=self._units,
                error=chain.sum_error if chain.gamma < 1 else 0.0,
                margin=0.0 if chain.unit else _MARGIN,
            )
            last, title = self._table(steps, None), "cells of the return so far"
            table = backward.backward_pass(grid, last, BOTH_WAYS, self._policy_mean, title)
            values = np.minimum(values, self._of_the_runs(table))
        least, greatest, mass = runs.settled
        total = runs.mass @ values + mass @ payoff.at(greatest if payoff.side > 0 else least)
        error = runs.error + max(steps, 0) * chain.step_error
        error += dot_error(float(len(mass) + len(values)))
        return float(padded("augmented: rounding of a mean payoff", total, 1, 2 * error, UNDERFLOW))

    def _of_the_runs(self, table: CellTable) -> Floats:
        """The table's bound for each listed run that lies within two cells."""
        runs, row = self.runs, np.searchsorted(self._windows[0].states, self.runs.state)
        low, high = self._mirrored(np.floor(runs.earned / self._units[0]))
        both = [table.shifted(row, cell, 1).values(1)[:, 0] for cell in (low, high)]
        return np.where(np.abs(high - low) <= 1, np.maximum(*both), np.inf)

    def _mirrored(self, cells: Floats) -> Floats:
        """From cells of the return so far to those of sign times it, or back."""
        return cells if self.payoff.sign > 0 else -1 - cells

    def _edges(self, t: int, first: Floats, count: int) -> Floats:
        """The least return so far of so many cells, from each of these on."""
        edges: Floats = self._mirrored(first[:, None] + np.arange(count)) * self._units[t]
        return edges

    def _crude(self, t: int, state: Ints, edges: Floats) -> Floats:
        """The bound from all that can still be earned, for the cells with these edges."""
        side = self.payoff.side
        edges = edges + allowance("augmented: the far edge of a cell", self._units[t] * (side > 0))
        return self._at_most(edges, state[:, None], self.runs.step + t)

    def _at_most(self, earned: Floats, state: Ints, step: int) -> Floats:
        """Where no sure bound holds, an excess still grows by no more than the mean of the rest."""
        chain, payoff = self.chain, self.payoff
        found = payoff.at(chain.total(earned, state, step, payoff.side))
        if not (payoff.excess and np.isposinf(found).any()):
            return found
        so_far = payoff.at(outward(earned, payoff.side, 2 * chain.sum_error))
        return np.where(np.isposinf(found), so_far + chain.root_mean_square, found)

    def _table(self, t: int, going: Floats | None) -> CellTable:
        """With these values for the runs that go on, or else with crude ones."""
        chain, (states, left, blocks, size) = self.chain, self._windows[t]
        (_, _, way, excess), width, unit = self.payoff, blocks * size, self._units[t]
        known = 0 if going is None else len(going)
        values = self._crude(t, states[known:], self._edges(t, left[known:], width))
        values = values if going is None else np.vstack([going, values])
        if chain.resting is not None:  # A run that waits for ever keeps what it has earned.
            at = np.flatnonzero(chain.resting.ever_idle[states[:-1]])
            low, step = self._edges(t, left[at], width), self.runs.step + t
            idle = chain.at_rest(states[at].repeat(width), step, low.ravel(), low.ravel() + unit)
            kept = self.payoff.at(low + unit * (self.payoff.side > 0))
            values[at] = np.where(idle.reshape(low.shape), kept, values[at])
        # The crude bound is monotone, so it holds outward on one side of the window.
        outside = unit * self._mirrored(left[:, None] + [-1, width])
        below, above = self._crude(t, states, outside).T
        below = below if way > 0 else np.zeros(len(states))
        if not excess:
            return CellTable(values, left, below, np.ones(len(states)) if way > 0 else above)
        slope = outward(way * unit, 1, 2 * chain.sum_error) * ((way > 0) | (above < 0))
        return CellTable(values, left, below, above, slope)

    def _policy_mean(self, step: GridStep) -> CellTable:
        t, bands = step.t, self.chain.policy.bands
        states, left, blocks, size = self._windows[t]
        time, unit = self.runs.step + t, self._units[t]
        state = states[:-1].repeat(blocks)
        begin = (left[:-1, None] + size * np.arange(blocks)).ravel()
        low = unit * np.minimum(self._mirrored(begin), self._mirrored(begin + size - 1))
        opening = bands.find(state, time, low)
        last = bands.find(state, time, low + size * unit, below=True)
        # A piece is a block under one of the bands that it meets. The policy may have none there.
        gaps, acting = np.flatnonzero(opening < 0), np.flatnonzero(last >= 0)
        opening[gaps] = np.searchsorted(bands.key.real, bands.key.real[last[gaps]])
        first = segments.boundaries((last + 1 - opening)[acting])
        block = acting[segments.owners(first)]
        band = opening[block] + np.arange(len(block)) - segments.spread_out(first[:-1], first)
        values = np.empty((len(state), size))
        if len(acting):
            pieces = self._means(step, band, begin[block], size)
            values[acting] = pieces[first[:-1]]
            at, by_block = segments.select(shared := np.flatnonzero(np.diff(first) > 1), first)
            edges = self._edges(t, begin[block[at]], size)
            following = bands.least.take(band[at] + 1, mode="clip")
            following[by_block[1:] - 1] = np.inf
            reach = allowance("augmented: a band that begins within a cell", unit, unit / 1024)
            held = (edges + reach > bands.least[band[at], None]) & (edges < following[:, None])
            values[acting[shared]] = segments.maxima(np.where(held, pieces[at], -np.inf), by_block)
        if len(gaps):  # Where the policy is silent, it may do anything.
            edges = self._edges(t, begin[gaps], size)
            silent = edges < np.where(last[gaps] < 0, np.inf, bands.least[opening[gaps]])[:, None]
            crude = allowance("augmented: cells with no action", self._crude(t, state[gaps], edges))
            values[gaps] = np.where(silent, crude, values[gaps])
        return self._table(t, values.reshape(len(states) - 1, -1))

    def _means(self, step: GridStep, band: Ints, begin: Floats, size: int) -> Floats:
        """For so many cells from each `begin` on, the mean over the outcomes of its band."""
        chain, moves = self.chain, self.chain.moves(band, self.runs.step + step.t)
        after = np.where(chain.finished[moves.after], chain.end, moves.after)
        row = np.searchsorted(self._windows[step.t + 1].states, after)
        first = segments.spread_out(begin, moves.first)
        later = step.read(first, size, -self.payoff.sign * moves.reward, row)
        return later.means(RowLaws(moves.first, moves.chance), 0, size)
