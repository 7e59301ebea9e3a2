"""The engine for rewards of one sign with no discount and no horizon: level by level.

The total only grows in size, so the step does not matter, and the work can stop at the quantile.
With whole costs c, the chance F_k(s) that what is still to be paid from s exceeds k units is

    F_k(s) = reduce, over the outcomes (c, s') of s, of F_(k - c)(s').

This is the backward pass with the target as its only clock, and `LevelPass` takes a reducer as that
does: a policy's `Expectation`, or the optimiser's best action. Other values for a run that has
ended give the chance of at most k units, or of exactly k. None of them needs a subtraction.

On a lattice one pass gives a tail. Off it, one rounds the rewards down and another up.
`Levels` chooses the unit and when to stop, which affects only width and time.
"""

import math
from functools import cached_property, reduce
from operator import and_
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.core.results import Range
from returnci.law.envelope import Atoms, Envelope
from returnci.law.tail import Aim, Found
from returnci.model.chain import Chain
from returnci.numerics import elimination, graph, lattice, segments
from returnci.numerics.elimination import Transitions
from returnci.numerics.rounding import UNDERFLOW, Size, dot_error
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.numerics.work import STEP_COST, Work

_MOST_ERROR = 0.01  # Validity: with less, products of errors are covered by their doubling.
# Speed, memory and width only.
MOST_VALUES, _LEVELS_BACK = 1 << 25, 64  # So many values, or else levels, are kept.
_BLOCK_ENTRIES, _ROOM = 30_000, 1 << 16
_BY_SUBTRACTION = 1e-4  # Down to this, the chance of a small total is 1 less that of a large one.
_SETUP_COST = 50  # operations an outcome
_FEWEST_LEVELS, _FIRST_WORK = 8, 3e7  # The first round is allowed at least so much.
_COARSE = 1_000  # units in the greatest reward
_GROWTH = 2  # Each later one is allowed this many times the work so far.
_MOST_LEVELS = 20_000_000
_PAST, _FURTHER = 0.98, 30  # How far past a quantile to stop, and how much further if asked again.
_NEGLIGIBLE = 1e-240  # If a greater total is no likelier than this, the law is complete.


class Event(NamedTuple):
    """F_k of a run that has ended. Below level 0, it is that of every run."""

    below: float | Floats  # or else by level, up to level -1, and place
    at: float
    above: float


EXCEEDS, WITHIN, EQUALS = Event(1.0, 0.0, 0.0), Event(0.0, 1.0, 1.0), Event(0.0, 1.0, 0.0)


class LevelReducer(Protocol):
    """It keeps each state at a place of its choice, and the end of the run at the last."""

    place: Ints
    reach: int  # the greatest cost
    block: int  # the levels that it fills at once
    error: float  # relative, that a level adds, doubled

    def fill(self, window: Floats, levels: Floats, work: Work) -> None:
        """`window` is flat, and holds the `reach` levels before and then `levels` themselves."""


Reducer = TypeVar("Reducer", bound=LevelReducer)


class LevelPass(Generic[Reducer]):
    """It goes on from where it stopped."""

    def __init__(self, reducer: Reducer, start: Floats, event: Event) -> None:
        self.reducer, self._event = reducer, event
        states, reach, block = np.flatnonzero(start), reducer.reach, reducer.block
        self._places, self._start = reducer.place[states], start[states]
        self._room = block * -(-max(reach, _ROOM // len(start), 1) // block)
        self._values = np.empty((reach + self._room, len(start)))
        self._values[:reach] = event.below
        self._at = self.levels = 0
        self._chances: list[Floats] = [np.zeros(0)]
        self.last = float(np.max(event.below))  # the last of the chances
        self.most_levels = _MOST_ERROR / reducer.error - block  # that rounding allows

    def advance(self, work: Work) -> Floats:
        """The values of the next block, by level and place."""
        reach, block = self.reducer.reach, self.reducer.block
        if self._at == self._room:
            self._values[:reach], self._at = self._values[self._room :], 0
        window = self._values[self._at :]
        levels = window[reach : reach + block]
        levels.fill(0.0)
        levels[:, -1] = self._event.above
        if self.levels == 0:
            levels[0, -1] = self._event.at
        self.reducer.fill(window.ravel(), levels, work)
        self._chances.append(levels.take(self._places, axis=1).dot(self._start))
        self._at, self.levels = self._at + block, self.levels + block
        self.last = float(self._chances[-1][-1])
        return levels

    @property
    def chances(self) -> Floats:
        """By level, those from the start."""
        self._chances = [np.concatenate(self._chances)]
        return self._chances[0]

    @property
    def error(self) -> float:
        """Relative, of the chances so far."""
        return (self.levels + 1) * self.reducer.error + dot_error(2.0 * len(self._start))

    def bound(self, chances: Size, way: int) -> Size:
        """Above (`way` 1) or below (-1) some of the chances."""
        return padded("levels: rounding of the chances", chances, way, self.error, UNDERFLOW)


def _level_cost(states: int, outcomes: int) -> float:
    """In operations, with those of the level's place in the two envelopes."""
    return 1.5 * outcomes + 3.0 * states + 150


class Expectation:
    """The reducer of a fixed policy. Each state comes after those that it reaches for free, so
    one product in place, a triangular solve, fills a whole block of levels."""

    def __init__(self, moves: Transitions, place: Ints) -> None:
        size, count, greatest = moves.size, len(moves.amount), int(moves.amount.max())
        self.place, self.reach = place, min(greatest, max(_LEVELS_BACK, MOST_VALUES // size))
        # A greater cost is cut to `reach`, and so no level from there on may be read.
        cut = self.reach if greatest > self.reach else _MOST_LEVELS
        self.readable = allowance("levels: costs that were cut", cut, unpaid=_MOST_LEVELS)
        # Within a level a run meets each state at most once.
        self.error = (2 * count + 4 * size) * EPS
        self.error += allowance("levels: loops that pay nothing", moves.error)
        # Small levels go several at a time, to hide the cost of a call.
        self.block = block = max(1, _BLOCK_ENTRIES // (count + size))
        self._cost = STEP_COST / 4 + block * _level_cost(size, count)
        shift = np.arange(block)[:, None]
        columns = np.maximum(self.reach - moves.amount, 0) * size + moves.next_state + shift * size
        first = np.append(moves.first[:-1] + shift * count, block * count)
        chances, width = np.tile(moves.probability, block), (self.reach + block) * size
        self._matrix = segments.as_matrix(chances, columns.ravel(), first, width)

    def fill(self, window: Floats, levels: Floats, work: Work) -> None:
        graph.substitute(self._matrix, window, levels.ravel())
        work.spend(self._cost)


def _ordered(moves: Transitions, work: Work) -> tuple[Transitions, Ints] | None:
    """Moves with the same law in which free outcomes lead back or end, and each state's place.

    A run ends in the last state, which has no outcome. All others lead to a cost.
    """
    size = moves.size
    kept = np.flatnonzero((moves.amount == 0) & (moves.next_state < size - 1))
    cuts = np.searchsorted(kept, moves.first)
    free = segments.as_matrix(moves.probability[kept], moves.next_state[kept], cuts, size)
    if (free.indices < segments.owners(free.indptr)).all():
        return moves, np.arange(size)
    if graph.has_cycle(free, part := graph.components(free)):
        opened = elimination.without_free_loops(moves, moves.amount == 0, work)
        return None if opened is None else _ordered(opened, work)
    order = graph.inverse(part)
    order = np.append(order[order != size - 1], size - 1)
    (entries, first), place = segments.select(order, moves.first), graph.inverse(order)
    chance, cost = moves.probability.take(entries), moves.amount.take(entries)
    after = place.take(moves.next_state.take(entries))
    return Transitions(first, chance, cost, after, moves.error), place


def _expectation(
    chain: Chain, cost: Ints, live: Mask, work: Work
) -> tuple[Expectation, Floats] | None:
    """With the start. The states that are not live become one, the end.

    The others are reversed, since a model mostly lists a state before those that it leads to.
    """
    sizes, count = np.diff(chain.first), np.count_nonzero(live)
    number = np.where(live, count - np.cumsum(live), count)
    kept, first = np.repeat(live, sizes), segments.boundaries(np.append(sizes[live][::-1], 0))
    outcomes = chain.probability[kept][::-1], cost[kept][::-1], number[chain.next_state[kept][::-1]]
    if (found := _ordered(Transitions(first, *outcomes), work)) is None:
        return None
    return Expectation(*found), np.bincount(number, chain.start, count + 1).astype(float)


def coarse(chain: Chain) -> bool:
    """Whether the rewards lie on a lattice, and none is many units."""
    amounts = np.abs(chain.reward[chain.reward != 0])
    unit = lattice.unit_of(amounts)
    return unit is not None and bool(amounts.max() <= _COARSE * unit)


class _Rounded:
    """The passes on a chain whose rewards are counted in a unit, rounded one way."""

    def __init__(self, chain: Chain, unit: float, way: int, work: Work) -> None:
        amounts = np.abs(chain.reward)
        cost = lattice.counted(amounts, unit, way)
        self._scale = lattice.UnitBounds.of(amounts[amounts > 0], cost[amounts > 0])
        self._sign = -1 if chain.reward.min() < 0 else 1
        live = ~chain.finished
        if math.isinf(self._scale.high):
            live = graph.leading_to(chain.matrix, segments.maxima(cost > 0, chain.first))
        self.posed = _expectation(chain, cost, live, work) if live.any() else None
        self._passes: dict[Event, LevelPass[Expectation]] = {}
        self.full = False  # whether a pass has gone as far as it can

    def of(self, event: Event) -> LevelPass[Expectation]:
        assert self.posed is not None
        if event not in self._passes:
            self._passes[event] = LevelPass(*self.posed, event)
        return self._passes[event]

    def advance(self, event: Event, levels: float, chance: float | None, work: Work) -> bool:
        """Until there are so many levels, and the chance is passed. False if it fell short."""
        assert self.posed is not None
        each, falling = self.of(event), event == EXCEEDS
        while not (falling and each.last == 0):
            passed = chance is None or (each.last <= chance if falling else each.last >= chance)
            if each.levels >= levels and passed:
                break
            self.full = each.levels >= min(each.most_levels, self.posed[0].readable)
            if self.full or work.left < 0:
                return False
            each.advance(work)
        return True

    def _read(self, event: Event) -> Floats:
        assert self.posed is not None
        return self.of(event).chances[: self.posed[0].readable]

    def envelopes(self, event: Event) -> dict[int, Envelope]:
        """Both tails of the return, from the pass for EXCEEDS or for WITHIN."""
        each, chances = self.of(event), self._read(event)
        low, high = self._scale.ends(np.arange(len(chances) + 1))
        # More than k units is at least the low end of k + 1, and no more is at most the high of k.
        least, most, sign = low[1:], high[:-1], self._sign
        if event == WITHIN:
            least, most, sign = 0.0 - most, 0.0 - least, -sign
        own = Envelope.of(most, each.bound(chances, 1), least, each.bound(chances, -1))
        return {sign: own, -sign: own.mirrored()}

    def complete(self, work: Work) -> Atoms | None:
        """The whole law, if the pass for EXCEEDS has left next to nothing."""
        (past,) = np.nonzero((rest := self._read(EXCEEDS)) <= _NEGLIGIBLE)
        return self.atoms(int(past[0]) + 1, float(rest[past[0]]), work) if len(past) else None

    def atoms(self, count: int, rest: float, work: Work) -> Atoms | None:
        """The whole law, given the chance of so many units or more, as a pass has found it."""
        self.advance(EQUALS, count, None, work)
        if len(mass := self._read(EQUALS)[:count]) < count:
            return None
        mass = np.append(mass, rest)
        low, high = self._scale.ends(totals := np.flatnonzero(mass))
        high[totals == count] += allowance("levels: the runs that go on", np.inf)
        if self._sign < 0:
            low, high = 0.0 - high, 0.0 - low
        return Atoms(low, high, mass[totals], self.of(EQUALS).error)


def whole(chain: Chain, possible: Range, allowed: float) -> Atoms | None:
    """The law of a bounded total on a lattice, if it takes no more operations than are allowed."""
    unit, work = lattice.unit_of(np.abs(chain.reward[chain.reward != 0])), Work(allowed)
    count = max(-possible.low, possible.high) / unit + 2 if unit else math.inf
    if unit is None or count * _level_cost(chain.size, len(chain.reward)) > allowed:
        return None
    rounded = _Rounded(chain, unit, 0, work)
    if rounded.posed is None or (law := rounded.atoms(int(count), 0.0, work)) is None:
        return None
    low, high = (np.clip(end, possible.low, possible.high) for end in (law.low, law.high))
    return Atoms(low, high, law.mass, law.error)


class Levels:
    blind = True

    def __init__(self, chain: Chain) -> None:
        self._chain, self._sign = chain, -1 if chain.reward.min() < 0 else 1
        self._each = _level_cost(chain.size, len(chain.reward))
        self._setup = 20 * STEP_COST + _SETUP_COST * len(chain.reward)
        self._unit, self._roundings = math.nan, list[_Rounded]()  # of the last round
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
        roundings = [each for each in self._roundings if each.posed]
        levels, again = self._levels_for(sign, aim, unit), (sign, aim.level) in self._answered
        event, chance = EXCEEDS, _PAST * aim.level
        if sign != self._sign:
            chance = min(aim.level / _PAST, 0.999)
            if again or aim.level < _BY_SUBTRACTION:
                event = WITHIN
            elif math.isnan(aim.x) and not self._spent:  # The far quantile will be asked for too.
                chance = min(1 - chance, _PAST * aim.level)
            else:
                chance = 1 - chance
        reached = []
        for turn, each in enumerate(roundings):
            share = Work(given := max(own.left, allowed / 2) / (len(roundings) - turn))
            # A second question, such as CVaR, needs more of the tail than the quantile did.
            known = each.of(event)
            wanted = min(chance, known.last / _FURTHER) if again and event == EXCEEDS else chance
            reached.append(each.advance(event, max(levels, known.levels + 1), wanted, share))
            own.spend(given - share.left)
        if roundings and all(reached):
            self._answered.add((sign, aim.level))
        found = self._found(roundings, event, own)
        self._spent += allowed - own.left
        work.spend(allowed - own.left)
        return found

    def _begin(self, unit: float, work: Work) -> None:
        ways, allowed = (0,) if unit == self._lattice else (-1, 1), work.left
        self._roundings = [_Rounded(self._chain, unit, way, work) for way in ways]
        self._unit, self._spent, self._answered = unit, 0.0, set()
        if work.left < 0:
            self._unit, self._roundings, self._failed = math.nan, [], allowed
        elif self._roundings[-1].posed is None:
            self._exhausted = math.inf
        work.spend(len(ways) * self._setup / 2)

    def _found(self, roundings: list[_Rounded], event: Event, work: Work) -> Found | None:
        if not roundings:
            return None
        if any(each.full for each in roundings):
            self._exhausted = max(self._exhausted, self._unit)
        found = [each.envelopes(event) for each in roundings]
        exact = self._unit == self._lattice and event == EXCEEDS
        if exact and (law := roundings[0].complete(work)):
            self._exhausted = math.inf
            return law
        return {sign: reduce(and_, (each[sign] for each in found)) for sign in (-1, 1)}
