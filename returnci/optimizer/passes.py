"""The two backward passes of the programme on (state, return still needed).

A table holds the chance of falling short of each need or, for the CVaR, the mean shortfall. With
rewards rounded up it bounds every policy from below. With rewards rounded down, it bounds from
above the policy that takes the action of the first cell at or above its exact need.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from returnci.core import progress
from returnci.numerics import rounding, segments
from returnci.numerics.segments import Floats, Ints
from returnci.optimizer.plan import Edges, Plan
from returnci.optimizer.stage import Part, Table
from returnci.optimizer.worth import HELD, SPACING, Worth, worth_of


@dataclass(frozen=True)
class Thrift:
    """What is given up for a small policy. The pass pays for it, so no validity rests on it."""

    block: float = 0.0  # a stretch of needs that share one action
    slack: float = 0.0  # how much worse than the best an action may be


@dataclass(frozen=True, eq=False)
class Runs:
    """The actions of one step. A run has the needs above the run before, up to its `last` cell.

    A state's first run goes on to the left, and its last, whose `last` is inf, to the right.
    """

    state: Ints
    last: Floats
    row: Ints


def unbeatable(plan: Plan, edges: Edges | None = None) -> Floats:
    """At each cell that is sought, a value that no policy can get below."""
    table = _table(plan, plan.steps, _final(plan, 1), 1)
    for t in _backward(plan, "Bounding all policies"):
        values = _least(plan, t, worth_of(plan, t, table, 1), 0.0 if edges is None else edges.safe)
        table = _table(plan, t, values, 1)
        if edges is not None and plan.game.task.criterion != "cvar":
            lost = np.count_nonzero(values >= 1 - edges.lost, axis=1)
            edges.lower_high(plan, t, lost, 0.0)
    return _at_start(plan, table)


def achieved(plan: Plan, thrift: Thrift, edges: Edges | None = None) -> tuple[Floats, list[Runs]]:
    """At each cell that is sought, a value that these runs of actions, by step, stay within."""
    runs = []
    table = _table(plan, plan.steps, _final(plan, -1), -1)
    for t in _backward(plan, "Choosing actions"):
        each = _promising(plan, t, worth_of(plan, t, table, -1), thrift.slack)
        part, width, usual = each.part, each.width, _usual(plan, t, each.part)
        block = int(min(width, max(1, min(thrift.block / plan.units[t], HELD / len(part.rows)))))
        values, pieces, outer = np.empty((len(part.states), width)), [], []
        for columns, worth in each.pieces(block):
            pieces.append(_choose(plan, part, worth, usual, block, thrift.slack))
            values[:, columns] = _taken(worth, pieces[-1], block)
            outer.append(worth[:, [0, -1]])
        # The first and the last cell stand for all needs beyond them, so they choose alone.
        worth = np.column_stack([outer[0][:, 0], outer[-1][:, 1]])
        alone = _choose(plan, part, worth, usual, 1, thrift.slack)
        values[:, [0, -1]] = _taken(worth, alone, 1)
        chosen = np.hstack([alone[:, :1], *pieces, alone[:, 1:]])
        last = np.minimum(np.arange(block - 1, width + block - 1, block), width - 2)
        last, kept = np.unique([0, *np.maximum(last, 0), width - 1], return_index=True)
        chosen = chosen[:, kept]
        runs.append(_runs(part, chosen, plan.left[t], last))
        table = _table(plan, t, _steadied(plan, t, values), -1)
        if edges is not None:
            plain = np.cumprod(chosen == usual[:, None], axis=1).sum(axis=1)
            _narrow(plan, t, table.values, np.append(0, last + 1)[plain], thrift.block, edges)
    return _at_start(plan, table), runs[::-1]


def _backward(plan: Plan, title: str) -> Iterator[int]:
    return (plan.steps - 1 - done for done in progress.counted(title, plan.steps))


def _final(plan: Plan, way: int) -> Floats:
    """After the last step, the rest counts at its best (`way` 1) or at the usual policy's worst."""
    game, t = plan.game, plan.steps
    here, unit, last = plan.states[t], plan.units[t], t == game.steps
    needs = plan.left[t][:, None] + np.arange(plan.widths[t])
    rest = plan.cells((game.most if way > 0 else game.worst)[t, here], t, way)[:, None]
    if game.task.criterion == "cvar":
        values = np.maximum(needs - rest, 0) * unit
        if way < 0 and last and game.rest.losses is not None:
            values = np.minimum(values, np.maximum(needs, 0) * unit + game.rest.losses[here, None])
        return values
    values = (needs > rest).astype(float)
    if way > 0 and last and game.rest.gains_only:  # Markov's inequality
        share = game.mean[t, here, None] / (np.maximum(needs, 1) * unit)
        values = np.maximum(values, (needs > 0) * (1 - share))
    return values


def _table(plan: Plan, t: int, values: Floats, way: int) -> Table:
    """These values, with the bounds that hold outside their windows."""
    left, unit = plan.left[t], float(plan.units[t])
    below = values[:, 0] if way < 0 else np.zeros(len(values))
    if plan.game.task.criterion != "cvar":
        above = np.ones(len(values)) if way < 0 else values[:, -1]
        return Table(values, left, below, above, 0.0)
    if way < 0:
        return Table(values, left, below, values[:, -1] + unit, unit)
    # A mean shortfall is at least the need less the mean.
    above = (left + values.shape[1]) * unit - plan.game.mean[t, plan.states[t]]
    return Table(values, left, below, above, unit)


def _steadied(plan: Plan, t: int, values: Floats) -> Floats:
    """A cell answers for all smaller needs too, and a shortfall may rise no faster than the need.

    The best actions would give such a table anyway, but those that were chosen need not.
    """
    np.maximum.accumulate(values, axis=1, out=values)
    if plan.game.task.criterion != "cvar":
        return values
    ramp = plan.units[t] * np.arange(values.shape[1])
    return np.maximum.accumulate((values - ramp)[:, ::-1], axis=1)[:, ::-1] + ramp


def _least(plan: Plan, t: int, worth: Worth, slack: float) -> Floats:
    """By state and cell, at most the least worth of its rows.

    A row that no sample shows to matter is not computed. It counts at its sample to the left, which
    is a bound since the true worth rises with the need.
    """
    part, others = worth.part, None
    if worth.screened:
        samples = worth.samples()
        near = samples[:, :-1] < _by_row(part, part.least(samples))[:, 1:] - slack
        kept = np.asarray(near.any(axis=1))
        kept[_usual(plan, t, part)] = True
        samples[kept] = np.inf
        others, worth = part.least(samples), worth.only(kept)
    values = np.empty((len(part.states), worth.width))
    for columns, piece in worth.pieces():
        values[:, columns] = worth.part.least(piece)
    if others is not None:
        np.minimum(values, np.repeat(others, SPACING, axis=1)[:, : worth.width], out=values)
    return values


def _promising(plan: Plan, t: int, worth: Worth, slack: float) -> Worth:
    """With the usual rows, and those that would be chosen at some sample."""
    if not worth.screened:
        return worth
    usual, kept = _usual(plan, t, worth.part), np.zeros(len(worth.part.rows), dtype=bool)
    kept[usual] = kept[_choose(plan, worth.part, worth.samples(), usual, 1, slack)] = True
    return worth.only(kept)


def _by_row(part: Part, by_state: Floats) -> Floats:
    return segments.spread_out(by_state, part.first_row)


def _usual(plan: Plan, t: int, part: Part) -> Ints:
    return np.searchsorted(part.rows, plan.game.usual[t, part.states])


def _choose(plan: Plan, part: Part, worth: Floats, usual: Ints, block: int, slack: float) -> Ints:
    """By state and block, the usual row unless another is better by more than the slack."""
    if block > 1:
        worth = np.add.reduceat(worth, np.arange(0, worth.shape[1], block), axis=1)
    least, own = part.least(worth), worth[usual]
    tie = rounding.outward(least, 1, plan.game.error / plan.game.steps) + block * slack
    state, place = np.nonzero(own > tie)
    chosen = np.repeat(usual[:, None], worth.shape[1], axis=1)
    rows = part.slots.T[state]
    chosen[state, place] = part.first_row[state] + worth[rows, place[:, None]].argmin(axis=1)
    return chosen


def _taken(worth: Floats, chosen: Ints, block: int) -> Floats:
    """Each state's value at each cell, where its blocks take these rows."""
    count = worth.shape[1]
    whole = count // block
    blocks = worth[:, : whole * block].reshape(len(worth), whole, block)
    taken = blocks[chosen[:, :whole], np.arange(whole)].reshape(len(chosen), -1)
    if whole * block == count:
        return taken
    return np.hstack([taken, worth[chosen[:, -1], whole * block :]])


def _runs(part: Part, chosen: Ints, left: Floats, last: Ints) -> Runs:
    """Column j of `chosen` holds up to column `last[j]` of the window."""
    ends = np.ones(chosen.shape, dtype=bool)
    ends[:, :-1] = chosen[:, 1:] != chosen[:, :-1]
    state, place = np.nonzero(ends)
    cell = np.where(place == len(last) - 1, np.inf, left[state] + last[place])
    return Runs(part.states[state], cell, part.rows[chosen[state, place]])


def _narrow(plan: Plan, t: int, values: Floats, plain: Ints, block: float, edges: Edges) -> None:
    """`plain` counts each state's cells up to the first that leaves the usual policy."""
    edges.raise_low(plan, t, np.minimum(plain, np.count_nonzero(values <= edges.safe, axis=1)))
    if plan.game.task.criterion == "cvar":
        line = values[:, -1:] + edges.lost - plan.units[t] * np.arange(values.shape[1])[::-1]
        lost = np.count_nonzero(values <= line, axis=1) - 1
        edges.lower_high(plan, t, lost, block + plan.drifts[t])


def _at_start(plan: Plan, table: Table) -> Floats:
    start = plan.game.task.start[plan.states[0]]
    return table.mixed(start[None], plan.first, plan.count).values[0]
