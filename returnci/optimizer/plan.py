"""The grid of one round: a cell for each step, and a window of needs for each step and state.

Outside its window a table takes a bound that always holds, so windows cost width, never validity.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnci.core.results import Range
from returnci.numerics import rounding
from returnci.numerics.segments import Floats, Ints
from returnci.numerics.work import STEP_COST
from returnci.optimizer.game import Game

# Validity: with no cell past the first number, the error of adding a reward to the return so far,
# or of a threshold of the policy, is far below the second, in cells.
_LAST_CELL, MARGIN = 2.0**38, 2.0**-9
# Speed, width and memory only.
SHORTFALL = 0.1  # A mean shortfall is about its chance times this share of the width.
_REST_SHARE, _MOST_HALVINGS, _MOST_CELLS, _SCREENED = 0.1, 12, 2**25, 0.4
_OUTCOME_COST, _ROW_COST, _STATE_COST, _PRODUCT_COST, _SETUP_COST = 1.2, 3.0, 12.0, 0.08, 60.0


@dataclass(frozen=True, eq=False)
class Edges:
    """By step and state, the needs below which the usual policy is safe and above which all is
    lost, to within a share of the tolerance. A pass moves them inward."""

    low: Floats
    high: Floats
    safe: float  # a value of a table that counts as nothing
    lost: float  # and a distance from the worst that does

    @staticmethod
    def of(game: Game) -> "Edges":
        task, faint = game.task, game.task.tolerance / (2 * game.steps)
        safe, lost = faint * task.delta, faint
        if task.criterion == "cvar":
            safe, lost = safe * task.width * SHORTFALL, lost * task.width
        return Edges(game.safe.copy(), game.most.copy(), safe, lost)

    def raise_low(self, plan: "Plan", t: int, safe: Ints) -> None:
        """The first so many cells of each window are safe."""
        here, low = plan.states[t], (plan.left[t] + safe - 1) * plan.units[t]
        low = np.maximum(self.low[t, here], np.where(safe > 0, low, -np.inf))
        self.low[t, here] = np.minimum(low, self.high[t, here])

    def lower_high(self, plan: "Plan", t: int, lost: Ints, margin: float) -> None:
        """The last so many cells of each window are lost."""
        here, high = plan.states[t], (plan.left[t] + plan.widths[t] - lost) * plan.units[t] + margin
        high = np.minimum(self.high[t, here], np.where(lost > 0, high, np.inf))
        self.high[t, here] = np.maximum(high, self.low[t, here])


@dataclass(frozen=True, eq=False)
class Plan:
    """At step t, state `states[t][i]` has `widths[t]` cells from `left[t][i]` on.

    Cell k stands for a need of k * units[t]. On a lattice nothing is rounded, and it is `exact`.
    """

    game: Game
    exact: bool
    units: Floats
    states: list[Ints]
    left: list[Floats]
    widths: list[int]
    first: float  # the cells of step 0 that are sought
    count: int
    cost: float  # in operations, of both passes; inf if the grid cannot be held

    @property
    def steps(self) -> int:
        return len(self.units) - 1

    @cached_property
    def drifts(self) -> Floats:
        return _drifts(self.game, self.units, self.exact)

    def cells(self, amounts: Floats, t: int, way: int) -> Floats:
        """In the cells of step t, rounded up (`way` 1) or down (-1). Nothing stays nothing."""
        scaled = amounts / self.units[t]
        if self.exact:
            return np.rint(scaled)
        error = np.abs(scaled) * rounding.sum_error(self.steps + 4.0) + MARGIN * (amounts != 0)
        return way * np.ceil(way * scaled + np.minimum(error, 1e300))


def units_for(game: Game, drift: float) -> Floats:
    """Cells that add up to about `drift`, up to the step after which little is left to earn.

    Cells in proportion to gamma^(t/2) cost least. They are halved, so that grids share points.
    """
    left = np.maximum(game.most - game.worst, 0).max(axis=1)
    faded = np.flatnonzero(left[1:] <= _REST_SHARE * drift) + 1
    steps = int(faded[0]) if len(faded) else game.steps
    rate = min(1.0, -math.log2(game.task.gamma) / 2)
    shares = 0.5 ** np.minimum(np.floor(rate * np.arange(steps + 1)), _MOST_HALVINGS)
    return shares * (max(drift - left[steps], drift / 2) / shares.sum())


def _drifts(game: Game, units: Floats, exact: bool) -> Floats:
    """By step, about the most by which the two passes can differ."""
    if exact:
        return np.zeros(len(units))
    left = (game.most - game.worst)[len(units) - 1].max()
    return np.cumsum(units[::-1])[::-1] + (left if math.isfinite(left) else 0.0)


def plan_of(game: Game, edges: Edges, sought: Range, units: Floats, *, exact: bool = False) -> Plan:
    """Keep the needs that lie within the edges and can arise from those that are sought."""
    task, drifts = game.task, _drifts(game, units, exact)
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
        safe, lost = edges.low[t, here] - margin, edges.high[t, here] + margin
        begin, end = (np.clip(needs[here], safe, lost) for needs in (low, high))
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
            low = -stage.most_arriving(part.outcomes, paid - low[part.owner]) - blur
            high = stage.most_arriving(part.outcomes, high[part.owner] - paid) + blur
            share = _SCREENED if part.many_rows and not exact else 1.0
            cost += share * width * (_OUTCOME_COST * len(paid) + _ROW_COST * len(part.rows))
            cost += 12 * STEP_COST + _SETUP_COST * len(paid)
    if held > _MOST_CELLS * max(1, task.budget) ** 0.5 or furthest > _LAST_CELL:
        cost = math.inf
    return Plan(game, exact, units, states, left, widths, first, count, 2 * cost)
