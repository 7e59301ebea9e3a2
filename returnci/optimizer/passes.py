"""The optimiser's two backward passes, with the best action as the reducer, and the policy.

A table holds the chance of falling short of each target or, for the CVaR, the mean shortfall. With
rewards rounded up it bounds every policy from below. With rewards rounded down, it bounds from
above the policy that takes the action of the first cell at or above its exact target.

Either pass can put a price on that risk. An action then also counts with its regret, which is the
mean that it loses against the mean-optimal one.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from returnci.core.allowances import allowance
from returnci.law.backward import BATCH, DOWN, UP, CellTable, GridStep, backward_pass
from returnci.model.tracking import TrackingPolicy
from returnci.numerics import graph, rounding, segments
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.optimizer.optimization import Priced, Risks, deciding
from returnci.optimizer.windows import MARGIN, SearchGrid

# Speed and memory only: the cells that are gathered at once and that all rows may hold at once,
# and the cells between the samples by which rows are ruled out.
_GATHERED, _HELD, _SPACING = 2**17, 2**23, 12
_WARY = 2.0**10  # Only the mean rests on it: a wary step has so many times the price.
_EXACT_POWER = 22  # Looks only: the greatest power of ten that is a float.

Listed = tuple[Ints, Ints, Floats, Ints]  # the steps, states, `earned` and model's rows of a file


class Coarsening(NamedTuple):
    """What is given up for a small policy. The pass pays for it, so no validity rests on it."""

    block: float = 0.0  # a stretch of targets that share one action
    slack: float = 0.0  # how much worse than the best an action may be


class DecisionRule(NamedTuple):
    """The actions of one step. An entry has the targets above the one before, up to cell `last`.

    A state's first entry goes on to the left, and its last, whose `last` is inf, to the right.
    """

    state: Ints
    last: Floats
    row: Ints


class ActionValues:
    """By row and cell of one step, the mean of each of some tables of the next step.

    `charge`, by row of the model, is added to the last.
    """

    def __init__(self, grid: SearchGrid, steps: list[GridStep], charge: Floats | None) -> None:
        self._grid, self._t, self._steps, self._charge = grid, steps[0].t, steps, charge
        self._stage, self._width = grid.bounds.task.stage(self._t), grid.widths[self._t]
        self._part = part = self._stage.part(grid.states[self._t])
        if self._stage.mix is not None:
            mix = self._stage.mix[:, grid.states[self._t + 1]]
            self._steps = [replace(each, later=_mixed(each.later, mix)) for each in steps]
        # Whether it pays to rule rows out by samples.
        sampled = 4 * _SPACING < self._width <= _HELD * _SPACING / len(part.rows)
        self._screened = sampled and part.many_rows and not grid.exact

    @property
    def _usual(self) -> Ints:
        return np.searchsorted(self._part.rows, self._grid.bounds.usual[self._t, self._part.states])

    def _pieces(self, edges: Ints, spacing: int = 1) -> Iterator[tuple[Ints, list[Floats]]]:
        """Some of the edges at a time, and the means between them. Cells are so far apart."""
        grid, t, stage, part = self._grid, self._t, self._stage, self._part
        source, reward = stage.source[part.outcomes], stage.reward[part.outcomes]
        source = np.searchsorted(grid.states[t + 1], source) if stage.mix is None else source
        left, count = grid.left[t][part.owner], int(edges[-1])
        reads = [each.read(left, count, reward, source, spacing) for each in self._steps]
        cells = min(_GATHERED // min(len(reward), BATCH), _HELD // len(part.rows))
        for first in range(0, len(edges) - 1, blocks := 2 + cells * (len(edges) - 1) // count):
            cuts = edges[first : first + blocks + 1]
            means = [each.means(part, int(cuts[0]), int(cuts[-1] - cuts[0])) for each in reads]
            if self._charge is not None:
                means[-1] += self._charge[part.rows, None]
            yield cuts, means

    def _samples(self) -> Floats:
        """The sum of the terms at every _SPACING-th cell, from the first to one past the last."""
        pieces = self._pieces(np.arange((self._width - 1) // _SPACING + 3), _SPACING)
        return np.hstack([reduce(np.add, means) for _, means in pieces])

    def _keep(self, rows: Ints) -> None:
        """Only these rows, and the usual ones, count from now on."""
        part, rows = self._part, np.union1d(rows, self._usual)
        first_row = np.searchsorted(rows, part.first_row)
        self._part = self._stage.some(part.states, part.rows[rows], first_row)

    def least(self, slack: float) -> Floats:
        """By state and cell, at most the least value of its rows.

        A row that no sample shows to matter is not computed. It counts at its sample to the left,
        which is a bound since the true value rises with the target.
        """
        part, width, others = self._part, self._width, None
        if self._screened:
            samples = self._samples()
            best = segments.spread_out(part.least(samples)[:, 1:] - slack, part.first_row)
            kept = np.flatnonzero((samples[:, :-1] < best).any(axis=1))
            samples[kept] = samples[self._usual] = np.inf
            others = allowance("optimize: rows that are ruled out", part.least(samples), None)
            self._keep(kept)
        pieces = self._pieces(np.arange(width + 1))
        values = np.hstack([self._part.least(means) for _, (means,) in pieces])
        if others is not None:
            np.minimum(values, np.repeat(others, _SPACING, axis=1)[:, :width], out=values)
        return values

    def decided(self, coarsening: Coarsening) -> tuple[Floats, DecisionRule]:
        """Each term by state and cell, under the actions with the least sum of terms."""
        if self._screened:
            self._keep(self._chosen(self._samples(), coarsening.slack))
        part, width, unit = self._part, self._width, self._grid.units[self._t]
        block = int(min(width, max(1, min(coarsening.block / unit, _HELD / len(part.rows)))))
        # The first and the last cell stand for all targets beyond them, so each is a block.
        edges = np.union1d(np.arange(1, width, block), [0, width - 1, width])
        values, pieces = np.empty((len(self._steps), len(part.states), width)), []
        for cuts, means in self._pieces(edges):
            total, count, sizes = reduce(np.add, means), cuts[-1] - cuts[0], np.diff(cuts)
            if block > 1:
                total = np.add.reduceat(total, cuts[:-1] - cuts[0], axis=1) / sizes
            pieces.append(self._chosen(total, coarsening.slack))
            places = np.repeat(pieces[-1] * count, sizes, axis=1) + np.arange(count)
            for own, each in zip(values, means, strict=True):
                own[:, cuts[0] : cuts[-1]] = each.take(places)
        chosen, ends = np.hstack(pieces), np.append(edges[1:-1] - 1, np.inf)
        state, place = np.nonzero(np.diff(chosen, append=-1))
        last = self._grid.left[self._t][state] + ends[place]
        return values, DecisionRule(part.states[state], last, part.rows[chosen[state, place]])

    def _chosen(self, means: Floats, slack: float) -> Ints:
        """By state and column, the usual row unless another is better by more than the slack."""
        usual, first, bounds = self._usual, self._part.first_row, self._grid.bounds
        tie = rounding.outward(self._part.least(means), 1, bounds.error / bounds.steps) + slack
        state, place = np.nonzero(means[usual] > tie)
        chosen = np.repeat(usual[:, None], means.shape[1], axis=1)
        rows = np.minimum(first[:-1, None] + np.arange(np.diff(first).max()), first[1:, None] - 1)
        chosen[state, place] = first[state] + means[rows[state], place[:, None]].argmin(axis=1)
        return chosen


def _mixed(table: CellTable, mix: Floats) -> CellTable:
    first = float(table.left.min())
    return table.mixed(mix, first, int(table.left.max() - first) + table.values.shape[1])


def unbeatable(grid: SearchGrid, slack: float = 0.0, price: float = math.inf) -> Risks:
    """From below. A row that seems to gain under `slack` may be bounded roughly, at some width."""

    def best_action(step: GridStep) -> CellTable:
        charge = grid.bounds.least_regrets(step.t) / price if price < math.inf else None
        return _table(grid, step.t, ActionValues(grid, [step], charge).least(slack), UP)

    return _passed(grid, UP, best_action, "Bounding all policies")


def achieved(
    grid: SearchGrid, coarsening: Coarsening, price: float = math.inf, wary: bool = False
) -> Priced:
    """The policies with the least risk plus regret over the price. With no price, no mean is found.

    If `wary`, the regret only settles ties at the first step. The risks are then estimates, since a
    cell does not answer for smaller targets, at which a policy may well risk more.
    """
    bounds, rules = grid.bounds, list[DecisionRule]()
    lost = _extended(grid.left[-1], np.zeros((len(grid.states[-1]), 1)))

    def chosen_action(step: GridStep) -> CellTable:
        nonlocal lost, price
        if wary and step.t == 0:
            lost, price = _extended(lost.left, lost.values / _WARY), price * _WARY
        steps, charge = [step], None
        if price < math.inf:
            steps, charge = [step, replace(step, later=lost)], bounds.regrets(step.t) / price
        values, rule = ActionValues(grid, steps, charge).decided(coarsening)
        rules.append(rule)
        lost = _extended(grid.left[step.t], values[-1])
        return _table(grid, step.t, values[0] if wary else _steadied(grid, step.t, values[0]), DOWN)

    proved, means = _passed(grid, DOWN, chosen_action, "Choosing actions"), np.zeros(0)
    if price < math.inf:
        means = bounds.task.start @ bounds.values[0] - price * _at_start(grid, lost)
    return Priced(proved, means, lambda place: _policy(grid, rules[::-1], grid.first + place))


def _extended(left: Floats, values: Floats) -> CellTable:
    return CellTable(values, left, values[:, 0], values[:, -1])


def _at_start(grid: SearchGrid, table: CellTable) -> Floats:
    start = grid.bounds.task.start[None, grid.states[0]]
    return table.mixed(start, grid.first, grid.count).values[0]


def _passed(
    grid: SearchGrid, way: int, reducer: Callable[[GridStep], CellTable], title: str
) -> Risks:
    last = _table(grid, grid.steps, _final(grid, way), way)
    return grid.risks(_at_start(grid, backward_pass(grid, last, way, reducer, title)), way)


def _final(grid: SearchGrid, way: int) -> Floats:
    """After the last step, the rest counts at its best (`way` 1) or at the usual policy's worst."""
    bounds, t = grid.bounds, grid.steps
    here, unit, last = grid.states[t], grid.units[t], t == bounds.steps
    targets = grid.left[t][:, None] + np.arange(grid.widths[t])
    rest = grid.cells((bounds.most if way > 0 else bounds.worst)[t, here], t, way)[:, None]
    if bounds.task.criterion == "cvar":
        values = np.maximum(targets - rest, 0) * unit
        if way < 0 and last and bounds.rest.losses is not None:
            at_most = np.maximum(targets, 0) * unit + bounds.rest.losses[here, None]
            values = np.minimum(values, at_most)
        return values
    values = (targets > rest).astype(float)
    if way > 0 and last and bounds.rest.gains_only:  # Markov's inequality
        share = bounds.mean[t, here, None] / (np.maximum(targets, 1) * unit)
        values = np.maximum(values, (targets > 0) * (1 - share))
    return values


def _table(grid: SearchGrid, t: int, values: Floats, way: int) -> CellTable:
    """These values, with the bounds that hold outside their windows."""
    left, unit, first, last = grid.left[t], float(grid.units[t]), values[:, 0], values[:, -1]
    below = first if way == DOWN else np.zeros(len(values))
    below = allowance("optimize: left of a window", below, first * (way == UP))
    if grid.bounds.task.criterion != "cvar":
        above = np.ones(len(values)) if way == DOWN else last
        return CellTable(values, left, below, allowance("optimize: right of a window", above, last))
    # A mean shortfall is at least the target less the mean.
    least = (left + values.shape[1]) * unit - grid.bounds.mean[t, grid.states[t]]
    above = last + unit if way == DOWN else least
    return CellTable(values, left, below, above, np.full(len(values), unit))


def _steadied(grid: SearchGrid, t: int, values: Floats) -> Floats:
    """A cell answers for all smaller targets too, and a shortfall may rise no faster than they do.

    The best actions would give such a table anyway, but those that were chosen need not.
    """
    values = allowance("optimize: smaller targets", np.maximum.accumulate(values, axis=1), values)
    if grid.bounds.task.criterion != "cvar":
        return values
    ramp = grid.units[t] * np.arange(values.shape[1])
    raised = np.maximum.accumulate((values - ramp)[:, ::-1], axis=1)[:, ::-1] + ramp
    return allowance("optimize: the slope of a shortfall", raised, values)


def _policy(grid: SearchGrid, rules: list[DecisionRule], aim: float) -> TrackingPolicy:
    """The policy that sets out to earn `aim` cells of step 0."""
    mdp, listed = grid.bounds.task.mdp, list(_within_reach(grid, rules, aim))
    unlisted = np.setdiff1d(np.arange(len(mdp.states)), np.concatenate([x[1] for x in listed]))
    listed.append(_usual_rows(grid, 0, unlisted))
    step, state, earned, row = (np.concatenate(column) for column in zip(*listed, strict=True))
    kept = np.flatnonzero(np.append(deciding(mdp), False)[state])
    kept = kept[np.lexsort((earned[kept], step[kept], state[kept]))]
    kept = kept[_new(state[kept], step[kept], earned[kept], row[kept])]
    state, step = state[kept], step[kept]
    # A state's earliest rows also hold before their step.
    step = np.where(step == step[np.searchsorted(state, state)], 0, step)
    return TrackingPolicy.taking(mdp, row[kept], step, earned[kept]).with_stand_ins()


def _usual_rows(grid: SearchGrid, t: int, state: Ints) -> Listed:
    return np.full(len(state), t), state, np.full(len(state), -np.inf), grid.bounds.usual[t, state]


def _within_reach(grid: SearchGrid, rules: list[DecisionRule], aim: float) -> Iterator[Listed]:
    """Follow the least and the greatest return so far that the policy can have in each state."""
    task = grid.bounds.task
    low, high = np.where(task.start > 0, 0.0, np.inf), np.where(task.start > 0, 0.0, -np.inf)
    for t, each in enumerate(rules):
        # On a lattice, half a unit keeps a threshold away from every possible return.
        cells = aim * (grid.units[0] / grid.units[t]) - each.last - 0.5 * grid.exact
        least = cells * grid.units[t]
        opens = np.append(True, each.state[1:] != each.state[:-1])
        most = np.where(opens, np.inf, np.roll(least, 1))
        met = np.flatnonzero((least <= high[each.state]) & (low[each.state] < most))
        least, most = np.maximum(least, low[each.state]), np.minimum(most, high[each.state])
        state, row = each.state[met], each.row[met]
        yield np.full(len(met), t), state, _thresholds(grid, t, state, cells[met]), row
        stage = task.stage(t)
        outcomes, first = segments.select(row, stage.first)
        run, paid = met[segments.owners(first)], stage.reward[outcomes] * task.gamma**t
        blur = grid.units[t] / 64 + 1e-9 * (np.abs(paid) + np.abs(least[run]) + np.abs(most[run]))
        low, high = stage.arriving(outcomes, least[run] + paid - blur, most[run] + paid + blur)
    yield from _afterwards(grid, low < np.inf)


def _thresholds(grid: SearchGrid, t: int, state: Ints, cells: Floats) -> Floats:
    """The `earned` of these entries. A cost's rises with the target, so it opens the next one."""
    earned = _shortened(grid, cells * grid.units[t])
    changed = state[1:] != state[:-1]
    if grid.bounds.task.sign > 0:
        return np.where(np.append(changed, True), -np.inf, earned)
    # A cost of 0 belongs to the entry before. At other thresholds, the margin allows for either.
    earned = np.where(earned == 0, allowance("optimize: a cost of 0", math.ulp(0)), -earned)
    return np.where(np.append(True, changed), -np.inf, np.roll(earned, 1))


def _shortened(grid: SearchGrid, earned: Floats) -> Floats:
    """With few decimals. All steps round alike, and by at most half the margin.

    Off a lattice they go up, so that a run which has passed a threshold has no more than the
    target of its cell. Every run starts on the threshold 0, which stays.
    """
    decimals = max(0, math.ceil(-math.log10(grid.units[-1] * MARGIN / 3)))
    if decimals > _EXACT_POWER:
        return earned
    if grid.exact:
        return np.round(earned, decimals)
    raised = np.maximum((np.rint(earned * 10.0**decimals) + 1) / 10.0**decimals, earned)
    raised = allowance("optimize: a shortened threshold", raised, np.round(earned, decimals))
    return np.where(earned == 0, 0.0, raised)


def _afterwards(grid: SearchGrid, reached: Mask) -> Iterator[Listed]:
    """The usual policy, from the last step of the pass on, wherever it leads from these states."""
    bounds, usual = grid.bounds, grid.bounds.usual
    reached = graph.reachable_from(bounds.task.mdp.moves(usual[grid.steps :, :-1]), reached)
    for t in range(grid.steps, int(min(bounds.steps + 1, bounds.task.horizon))):
        changed = (usual[t] != usual[t - 1]) | (t == grid.steps)
        yield _usual_rows(grid, t, np.flatnonzero(reached & changed))


def _new(state: Ints, step: Ints, earned: Floats, row: Ints) -> Mask:
    """Of sorted rows, those of a state and step that differ from the state's rows before."""
    first = segments.runs((np.diff(state) != 0) | (np.diff(step) != 0))
    sizes = np.diff(first)
    earlier = np.maximum(np.arange(len(state)) - segments.spread_out(sizes, first), 0)
    differs = (state != state[earlier]) | (earned != earned[earlier]) | (row != row[earlier])
    new = segments.maxima(differs, first) | np.append(True, sizes[1:] != sizes[:-1])
    return segments.spread_out(new, first)
