"""The engine for rewards of one sign with no discount and no horizon: level by level.

The total only grows in size, so the step does not matter, and the work can stop at the quantile.
On a lattice one flow gives the law. Off it, one rounds the rewards down and another up.
Only `_Rounded` matters to validity.
"""

import math
from functools import cached_property, reduce
from operator import and_

import numpy as np

from returnci.core.results import Range
from returnci.law import flow
from returnci.law.atoms import Atoms
from returnci.law.engine import Aim, Found
from returnci.model.chain import Chain
from returnci.numerics import graph, lattice, segments
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.numerics.work import STEP_COST, Work

# Speed, memory and width only.
_SETUP_COST = 50  # operations an outcome
_FEWEST_LEVELS, _FIRST_WORK = 8, 3e7  # The first round is allowed at least so much.
_COARSE = 1_000  # units in the greatest reward
_GROWTH = 2  # Each later one is allowed this many times the work so far.
_MOST_LEVELS = 20_000_000
_PAST, _FURTHER = 0.98, 30  # How far past a quantile to stop, and how much further if asked again.
_NEGLIGIBLE = 1e-240  # With no more than this ahead, the law is complete.
_MOST_ERROR = 0.01  # Validity: with less, products of errors are covered by the margin in EPS.


def suits(chain: Chain, gamma: float, horizon: float) -> bool:
    one_sign = (chain.reward.min() < 0) != (chain.reward.max() > 0)
    return gamma == 1 and math.isinf(horizon) and bool(one_sign)


def coarse(chain: Chain) -> bool:
    """Whether the rewards lie on a lattice, and none is many units."""
    amounts = np.abs(chain.reward[chain.reward != 0])
    unit = lattice.unit_of(amounts)
    return unit is not None and bool(amounts.max() <= _COARSE * unit)


class _Rounded:
    """The flow of a chain whose rewards are counted in a unit, rounded one way."""

    def __init__(self, chain: Chain, unit: float, way: int, work: Work) -> None:
        amounts = np.abs(chain.reward)
        cost = lattice.counted(amounts, unit, way)
        self._scale = lattice.Scale.of(amounts[amounts > 0], cost[amounts > 0])
        self._negative = chain.reward.min() < 0
        live = ~chain.finished
        if math.isinf(self._scale.high):
            live = graph.leading_to(chain.matrix, segments.maxima(cost > 0, chain.first))
        self.flow = _flow(chain, cost, live, work) if live.any() else None

    def atoms(self) -> Atoms | None:
        if self.flow is None:
            return None
        mass, error = self.flow.masses(), self.flow.error
        if not (error < _MOST_ERROR and abs(mass.sum() - 1) <= error):
            return None
        totals = np.append(np.flatnonzero(mass[:-1]), len(mass) - 1)
        low, high = self._scale.ends(totals)
        high[-1] = np.inf
        if self._negative:
            low, high = 0.0 - high, 0.0 - low
        return Atoms(low, high, mass[totals], error)


def _flow(chain: Chain, cost: Ints, live: Mask, work: Work) -> flow.Flow | None:
    """The states that are not live become one, the end."""
    sizes = np.diff(chain.first)
    place = np.where(live, np.cumsum(live) - 1, np.count_nonzero(live))
    kept, first = np.repeat(live, sizes), segments.boundaries(np.append(sizes[live], 0))
    moves = flow.Moves(first, chain.probability[kept], cost[kept], place[chain.next_state[kept]])
    if (found := flow.ordered(moves, work)) is None:
        return None
    start = np.bincount(place, chain.start, moves.size).astype(float)
    return flow.Flow(found[0], start[found[1]])


def whole(chain: Chain, possible: Range, allowed: float) -> Atoms | None:
    """The law of a bounded total on a lattice, if it takes no more operations than are allowed."""
    unit, work = lattice.unit_of(np.abs(chain.reward[chain.reward != 0])), Work(allowed)
    count = max(-possible.low, possible.high) / unit + 2 if unit else math.inf
    if unit is None or count * flow.level_cost(chain.size, len(chain.reward)) > allowed:
        return None
    rounded = _Rounded(chain, unit, 0, work)
    if rounded.flow is None or not rounded.flow.advance(count, _NEGLIGIBLE, work):
        return None
    if (law := rounded.atoms()) is None:
        return None
    low, high = (np.clip(end, possible.low, possible.high) for end in (law.low, law.high))
    return Atoms(low, high, law.mass, law.error)


class Levels:
    blind = True

    def __init__(self, chain: Chain) -> None:
        self._chain, self._sign = chain, -1 if chain.reward.min() < 0 else 1
        self._each = flow.level_cost(chain.size, len(chain.reward))
        self._setup = 20 * STEP_COST + _SETUP_COST * len(chain.reward)
        self._unit, self._flows = math.nan, list[_Rounded]()  # of the last round
        self._spent = 0.0  # on them
        self._answered: set[tuple[int, float]] = set()  # by them: signs with levels, or with points
        self._failed = 0.0  # the work with which the loops that pay nothing were not opened
        self._exhausted = 0.0  # No unit as fine as this has more to give.

    @cached_property
    def _paid(self) -> tuple[Floats, Floats]:
        paying = self._chain.reward != 0
        return np.abs(self._chain.reward[paying]), self._chain.probability[paying]

    @cached_property
    def _lattice(self) -> float | None:
        return lattice.unit_of(self._paid[0])

    def _unit_for(self, sign: int, aim: Aim) -> float | None:
        """The lattice's, unless a far coarser one will do."""
        if math.isnan(aim.x):
            return self._lattice
        total, (amounts, chances) = self._sign * sign * aim.x, self._paid
        if not (0 < total < math.inf and 0 < aim.resolution < math.inf):
            return self._lattice
        usual = np.average(np.minimum(amounts, total), weights=chances)
        unit = 2.0 ** math.floor(math.log2(max(aim.resolution * usual / total, 1e-290)))
        if self._unit <= 2 * unit:
            unit = self._unit / 4 if (sign, aim.level) in self._answered else self._unit
        exact = self._lattice
        return exact if exact and (unit < 8 * exact or self._unit == exact) else unit

    def _levels_for(self, sign: int, aim: Aim, unit: float) -> float:
        total = self._sign * sign * aim.x
        return total / unit + 2 if 0 < total < math.inf else 0.0

    def price(self, sign: int, aim: Aim) -> float:
        unit = self._unit_for(sign, aim)
        if unit is None or unit <= self._exhausted:
            return math.inf
        if math.isnan(aim.x) and unit == self._unit and (sign, aim.level) in self._answered:
            return math.inf
        if (levels := self._levels_for(sign, aim, unit)) > _MOST_LEVELS:
            return math.inf
        if unit == self._unit:
            return max(_FIRST_WORK, _GROWTH * self._spent)
        count = 1 if unit == self._lattice else 2
        first = count * (self._setup + max(levels, _FEWEST_LEVELS) * self._each)
        return max(first, _FIRST_WORK, 2 * _GROWTH * self._failed)

    def refine(self, sign: int, aim: Aim, work: Work) -> Found | None:
        allowed, unit = self.price(sign, aim), self._unit_for(sign, aim)
        assert unit is not None
        own = Work(allowed)
        if unit != self._unit:
            self._begin(unit, own)
        flows = [each.flow for each in self._flows if each.flow]
        levels, again = self._levels_for(sign, aim, unit), (sign, aim.level) in self._answered
        left = _PAST * aim.level if sign == self._sign else 1 - min(aim.level / _PAST, 0.999)
        if math.isnan(aim.x) and not self._spent:  # The far quantile will be asked for as well.
            left = min(left, _PAST * aim.level)
        reached = []
        for turn, each in enumerate(flows):
            share = Work(given := max(own.left, allowed / 2) / (len(flows) - turn))
            # A second question, such as CVaR, needs more of the tail than the quantile did.
            wanted = min(left, each.ahead() / _FURTHER) if again else left
            reached.append(
                each.advance(max(levels, each.levels + 1), min(wanted, 1 - 1e-12), share)
            )
            own.spend(given - share.left)
        if flows and all(reached):
            self._answered.add((sign, aim.level))
        self._spent += allowed - own.left
        work.spend(allowed - own.left)
        return self._found(flows)

    def _begin(self, unit: float, work: Work) -> None:
        ways, allowed = (0,) if unit == self._lattice else (-1, 1), work.left
        self._flows = [_Rounded(self._chain, unit, way, work) for way in ways]
        self._unit, self._spent, self._answered = unit, 0.0, set()
        if work.left < 0:
            self._unit, self._flows, self._failed = math.nan, [], allowed
        elif self._flows[-1].flow is None:
            self._exhausted = math.inf
        work.spend(len(ways) * self._setup / 2)

    def _found(self, flows: list[flow.Flow]) -> Found | None:
        laws = [law for each in self._flows if (law := each.atoms())]
        full = any(each.levels >= min(each.most_levels, _MOST_LEVELS) for each in flows)
        if full or len(laws) < len(flows):
            self._exhausted = max(self._exhausted, self._unit)
        if not laws:
            return None
        if self._unit == self._lattice and flows[0].masses()[-1] <= _NEGLIGIBLE:
            self._exhausted = math.inf
            return laws[0]
        return {sign: reduce(and_, (law.envelope(sign) for law in laws)) for sign in (-1, 1)}
