"""The optimiser's two backward passes, with the best action as the reducer, and the policy.

A table holds the chance of falling short of each target or, for the CVaR, the mean shortfall. With
rewards rounded up it bounds every policy from below. With rewards rounded down, it bounds from
above the policy that takes the action of the first cell at or above its exact target.

Either pass can put a price on that risk. An action then also counts with its regret, which is the
mean that it loses against the mean-optimal one.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from returnci.core.allowances import allowance
from returnci.law.backward import BATCH, DOWN, UP, CellTable, GridStep, Shifted, backward_pass
from returnci.model.tracking import TrackingPolicy
from returnci.numerics import graph, rounding, segments
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.optimizer.optimization import Priced, Risks, StateRows, deciding, moves, phases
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


@dataclass(frozen=True, eq=False)
class ActionValues:
    """At each cell of one step, the mean of the next step's table over each row's outcomes."""

    part: StateRows
    width: int
    later: Shifted
    screened: bool  # whether it pays to rule rows out by `samples`
    charge: Floats | None = None  # by row of the model, added at every cell

    @staticmethod
    def of(grid: SearchGrid, step: GridStep, charge: Floats | None = None) -> "ActionValues":
        t, width, stage = step.t, grid.widths[step.t], grid.bounds.task.stage(step.t)
        part = stage.part(grid.states[t])
        source, table = stage.source[part.outcomes], step.later
        if stage.mix is None:
            source = np.searchsorted(grid.states[t + 1], source)
        else:
            first = float(table.left.min())
            count = int(table.left.max() - first) + table.values.shape[1]
            step = replace(step, later=table.mixed(stage.mix[:, grid.states[t + 1]], first, count))
        screened = part.many_rows and not grid.exact and width > 4 * _SPACING
        screened = screened and len(part.rows) * width <= _HELD * _SPACING
        count, reward = width + _SPACING * screened, stage.reward[part.outcomes]
        later = step.read(grid.left[t][part.owner], count, reward, source)
        return ActionValues(part, width, later, screened, charge)

    def cells(self, begin: int, end: int) -> Floats:
        """By row and cell."""
        means = self.later.means(self.part, begin, end - begin)
        if self.charge is not None:
            means += self.charge[self.part.rows, None]
        return means

    @property
    def at_once(self) -> int:
        """How many cells it is best to ask for."""
        outcomes, rows = len(self.part.outcomes), len(self.part.rows)
        return max(1, min(_GATHERED // min(outcomes, BATCH), _HELD // rows))

    def pieces(self) -> Iterator[Floats]:
        for begin in range(0, self.width, self.at_once):
            yield self.cells(begin, min(begin + self.at_once, self.width))

    def samples(self) -> Floats:
        """At every _SPACING-th cell, from the first to one past the last."""
        later = replace(self.later, stride=self.later.stride * _SPACING)
        sparse = replace(self, width=(self.width - 1) // _SPACING + 2, later=later)
        return np.hstack(list(sparse.pieces()))

    def only(self, kept: Mask) -> "ActionValues":
        part, places = self.part.only(kept)
        return replace(self, part=part, later=self.later.only(places))


def unbeatable(grid: SearchGrid, slack: float = 0.0, price: float = math.inf) -> Risks:
    """From below. A row that seems to gain under `slack` may be bounded roughly, at some width."""

    def best_action(step: GridStep) -> CellTable:
        charge = grid.bounds.least_regrets(step.t) / price if price < math.inf else None
        each = ActionValues.of(grid, step, charge)
        return _table(grid, step.t, _least(grid, step.t, each, slack), UP)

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
        terms = [ActionValues.of(grid, step)]
        if price < math.inf:
            charge = bounds.regrets(step.t) / price
            terms.append(ActionValues.of(grid, replace(step, later=lost), charge))
        values, rule = _decided(grid, step.t, terms, coarsening)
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


def _decided(
    grid: SearchGrid, t: int, terms: list[ActionValues], coarsening: Coarsening
) -> tuple[Floats, DecisionRule]:
    """The actions of one step with the least sum of terms, and each term by state and cell."""
    if terms[0].screened:  # Keep the usual rows, and those that would be chosen at some sample.
        part, samples = terms[0].part, reduce(np.add, (each.samples() for each in terms))
        usual, kept = _usual(grid, t, part), np.zeros(len(part.rows), dtype=bool)
        kept[usual] = kept[_choose(grid, t, part, samples, coarsening.slack)] = True
        terms = [each.only(kept) for each in terms]
    part, width = terms[0].part, terms[0].width
    block = int(min(width, max(1, min(coarsening.block / grid.units[t], _HELD / len(part.rows)))))
    # The first and the last cell stand for all targets beyond them, so each is a block of its own.
    edges = np.union1d(np.arange(1, width, block), [0, width - 1, width])
    values, pieces = np.empty((len(terms), len(part.states), width)), []
    for first in range(0, len(edges) - 1, blocks := 2 + terms[0].at_once // block):
        cuts = edges[first : first + blocks + 1]
        begin, end, sizes = int(cuts[0]), int(cuts[-1]), np.diff(cuts)
        means = [each.cells(begin, end) for each in terms]
        total = reduce(np.add, means)
        if block > 1:
            total = np.add.reduceat(total, cuts[:-1] - begin, axis=1) / sizes
        pieces.append(_choose(grid, t, part, total, coarsening.slack))
        places = np.repeat(pieces[-1] * (end - begin), sizes, axis=1) + np.arange(end - begin)
        for own, each in zip(values, means, strict=True):
            own[:, begin:end] = each.take(places)
    chosen = np.hstack(pieces)
    state, place = np.nonzero(np.diff(chosen, append=-1))
    last = np.where(place == len(edges) - 2, np.inf, grid.left[t][state] + edges[place + 1] - 1)
    return values, DecisionRule(part.states[state], last, part.rows[chosen[state, place]])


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


def _least(grid: SearchGrid, t: int, means: ActionValues, slack: float) -> Floats:
    """By state and cell, at most the least value of its rows.

    A row that no sample shows to matter is not computed. It counts at its sample to the left, which
    is a bound since the true value rises with the target.
    """
    part, others = means.part, None
    if means.screened:
        samples = means.samples()
        best = segments.spread_out(part.least(samples)[:, 1:] - slack, part.first_row)
        kept = np.asarray((samples[:, :-1] < best).any(axis=1))
        kept[_usual(grid, t, part)] = True
        samples[kept] = np.inf
        others = allowance("optimize: rows that are ruled out", part.least(samples), None)
        means = means.only(kept)
    values = np.hstack([means.part.least(piece) for piece in means.pieces()])
    if others is not None:
        np.minimum(values, np.repeat(others, _SPACING, axis=1)[:, : means.width], out=values)
    return values


def _usual(grid: SearchGrid, t: int, part: StateRows) -> Ints:
    return np.searchsorted(part.rows, grid.bounds.usual[t, part.states])


def _choose(grid: SearchGrid, t: int, part: StateRows, means: Floats, slack: float) -> Ints:
    """By state and column, the usual row unless another is better by more than the slack."""
    usual, first = _usual(grid, t, part), part.first_row
    tie = rounding.outward(part.least(means), 1, grid.bounds.error / grid.bounds.steps) + slack
    state, place = np.nonzero(means[usual] > tie)
    chosen = np.repeat(usual[:, None], means.shape[1], axis=1)
    rows = np.minimum(first[:-1, None] + np.arange(np.diff(first).max()), first[1:, None] - 1)
    chosen[state, place] = first[state] + means[rows[state], place[:, None]].argmin(axis=1)
    return chosen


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
        low = -stage.most_arriving(outcomes, blur - least[run] - paid)
        high = stage.most_arriving(outcomes, most[run] + paid + blur)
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
    edges = sum(moves(each, usual[grid.steps :, :-1]) for each in phases(bounds.task.mdp))
    reached = graph.reachable_from(edges, reached)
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
