"""The one place where `sharp` chooses an engine. The choice affects only width and time.

Each round goes to the engine for which the work already spent and the price of its next round are
least together. So an engine that does not suit a law costs about as much as the one that does.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from returnci.law import levels
from returnci.law.binning import Binning
from returnci.law.chainlaw import ChainLaw
from returnci.law.envelope import Atoms
from returnci.law.tail import Aim, Engine, Found, Tail
from returnci.law.transform import Law
from returnci.model.chain import Chain
from returnci.numerics import threads
from returnci.numerics.work import OPERATIONS, Work

# Speed and width only, all of them.
_EACH_TAIL, _OTHERS, _ATOMS = 0.4, 0.6, 0.2  # shares of the budget; the atoms' is part of _OTHERS
_ORDINARY = 50_000  # The budget grows in proportion to the outcomes of a larger chain.
_GLANCE, _OPENING = 1e7, 1e8  # operations: the first two tries at the atoms
_SMALL = 40  # outcomes: a smaller chain always gets the first, whose atoms explain its ends
_OUTCOME_PRICE = 2_000  # about what the transform takes for each outcome of a chain, at the least
_CHEAP = 3e7  # While the transform has taken fewer operations, no other engine is priced.
_LARGE = 20_000  # outcomes
_FINEST = 1e-14  # of the least reward: only the atoms can tell returns so near apart
_PROGRESS = 0.85  # A round is idle if it leaves more than this share of the gap.
_PATIENCE, _TRIFLE = 3, 0.02  # After so many idle rounds, only this share of the budget is risked.


class Listing:
    """Lists the atoms in tries of growing length, so that a cheap bound can come first."""

    blind = True

    def __init__(self, law: Law, alpha: float, tries: Sequence[float]) -> None:
        self._law, self._tries = law, list(tries)
        self._negligible = min(1e-18, 1e-9 * alpha)

    def price(self, sign: int, aim: Aim) -> float:
        return self._tries[0] if self._tries else math.inf

    def refine(self, sign: int, aim: Aim, work: Work) -> Atoms | None:
        allowed = self._tries.pop(0)
        own = Work(allowed)
        atoms = self._law.atoms(self._negligible, own)
        work.spend(allowed - own.left)
        if atoms is not None or own.left >= 0:  # With work to spare, the atoms were too many.
            self._tries = []
        return atoms


def engines(law: Law, tolerance: float, whole: float) -> list[Engine]:
    """Those that suit this law, besides the atoms and the transform."""
    if not isinstance(law, ChainLaw):
        return []
    found: list[Engine] = [Binning(law, tolerance, _OTHERS * whole)]
    chain = _of_one_sign(law)
    return [*found, levels.Levels(chain)] if chain else found


def _of_one_sign(law: Law) -> Chain | None:
    """The chain on which the levels can work, if there is one."""
    chain = law.timeless if isinstance(law, ChainLaw) else None
    return chain if chain and (chain.reward.min() < 0) != (chain.reward.max() > 0) else None


def _by_levels_at_once(law: Law) -> Chain | None:
    """That chain, if the levels are exact and likely to cost less than a glance at the atoms."""
    chain = _of_one_sign(law) if law.outcomes >= _SMALL else None
    if not chain or chain.pays_only_into(chain.finished):  # The glance lists that in one pass.
        return None
    return chain if levels.coarse(chain) else None


def operations(law: Law, budget: float) -> float:
    return budget * OPERATIONS * max(1.0, law.outcomes / _ORDINARY)


class Selector:
    """Holds what the engines have found, in `tails` and `atoms`."""

    def __init__(
        self, law: Law, alpha: float, tolerance: float, budget: float, list_atoms: bool
    ) -> None:
        self._law, self._alpha, self._tolerance = law, alpha, tolerance
        self._whole = whole = operations(law, budget)
        self.each_tail = _EACH_TAIL * whole
        self.tails = {s: Tail(law, s, tolerance, Work(self.each_tail)) for s in (-1, 1)}
        self._work = Work(_OTHERS * whole)
        self.atoms: Atoms | None = None
        early = () if _by_levels_at_once(law) else (_GLANCE,)
        tries = [*(t for t in (*early, _OPENING) if 4 * t < _ATOMS * whole), _ATOMS * whole]
        self._listing = Listing(law, alpha, tries if list_atoms else [])
        self._glanced = not (list_atoms and early)
        self.refill(1.0)

    @cached_property
    def _engines(self) -> list[Engine]:
        law, tolerance = self._law, self._tolerance
        own = law.engines(self.tails, tolerance)
        return [self._listing, *own, *engines(law, tolerance, self._whole)]

    @cached_property
    def _least_reward(self) -> float:
        if not isinstance(self._law, ChainLaw):
            return 0.0
        sizes = (np.abs(chain.reward) for chain in self._law.schedule.distinct)
        return min(float(each[each > 0].min(initial=math.inf)) for each in sizes)

    def restart(self) -> None:
        """Forget how the engines fared with the last question."""
        self._spent: defaultdict[tuple[Engine | Tail, int], float] = defaultdict(float)
        self._idle: Counter[tuple[Engine | Tail, int]] = Counter()
        self._last: dict[int, tuple[Engine | Tail, float]] = {}
        self._stopped: set[int] = set()  # the tails whose transform can do no more
        self._unaffordable = False
        self.stalled = False  # whether an engine was given up because its rounds were idle

    def refill(self, share: float) -> None:
        """Give a new question this share of a budget, whatever earlier ones have spent."""
        for tail in self.tails.values():
            tail.work.left, tail.starved = share * _EACH_TAIL * self._whole, False
        self._work.left = share * _OTHERS * self._whole
        self._given = self._left()
        self.restart()

    def _left(self) -> float:
        return self._work.left + sum(tail.work.left for tail in self.tails.values())

    @property
    def starved(self) -> bool:
        """Whether an engine stopped for want of budget, so that more would help."""
        return self._unaffordable or any(tail.starved for tail in self.tails.values())

    @cached_property
    def whole_law(self) -> Atoms | None:
        """That of a large chain with a bounded total, if the levels give it cheaply."""
        law = self._law
        if law.outcomes < _ORDINARY or not (chain := _by_levels_at_once(law)):
            return None
        atoms = levels.whole(chain, law.range, _OUTCOME_PRICE * law.outcomes)
        self._learn(atoms)
        return atoms

    def glance(self) -> None:
        """List the atoms if that is all but free."""
        if not self._glanced:
            self._glanced = True
            self._run(self._listing, 1, Aim.blind(self._alpha))

    def open(self, levels: Mapping[int, float]) -> bool:
        """Do a round that is cheaper than starting on the transform. False if there is none."""
        most = min(max(_OPENING, _OUTCOME_PRICE * self._law.outcomes), self._work.left)
        offers = [
            (engine.price(sign, Aim.blind(level)), engine, sign)
            for engine in self._engines
            for sign, level in levels.items()
            if engine.blind
        ]
        price, engine, sign = min(offers, key=lambda offer: offer[0])
        if price <= most:
            self._run(engine, sign, Aim.blind(levels[sign]))
        return price <= most

    def list_atoms(self) -> None:
        """List the atoms if that is cheap."""
        self.glance()
        while self._listing.price(1, aim := Aim.blind(self._alpha)) <= _OPENING:
            self._run(self._listing, 1, aim)

    def refine(self, sign: int, aim: Aim) -> bool:
        """Do one more round on a tail. False if no engine can."""
        return bool(self.refine_each({sign: aim}))

    def refine_each(self, aims: Mapping[int, Aim]) -> set[int]:
        """Do one more round on each of these tails. Gives those for which an engine could."""
        chosen = {}
        for sign, aim in aims.items():
            if sign in self._last:
                last, gap = self._last.pop(sign)
                idle = aim.gap >= _PROGRESS * gap
                self._idle[last, sign] = self._idle[last, sign] + 1 if idle else 0
            if (engine := self._choose(sign, aim)) is not None:
                chosen[sign], self._last[sign] = engine, (engine, aim.gap)
        if all(isinstance(engine, Tail) for engine in chosen.values()):
            self.side_by_side(lambda sign: self._run(chosen[sign], sign, aims[sign]), list(chosen))
        else:  # Another engine may serve both tails, so the second waits for what it finds.
            sign, *waiting = sorted(chosen, key=lambda sign: isinstance(chosen[sign], Tail))
            self._run(chosen[sign], sign, aims[sign])
            for other in waiting:
                del self._last[other]
        return set(chosen)

    @property
    def large(self) -> bool:
        """Whether the products are long enough for a second core to pay."""
        return self._law.outcomes >= _LARGE

    def side_by_side(self, job: Callable[[int], object], signs: Sequence[int]) -> None:
        """Do a job for each tail. They share no state, so the cores change no result."""
        if self.large and len(signs) > 1:
            _ = self._law.guide  # Both need it, and only one should work it out.
            threads.together([partial(job, sign) for sign in signs])
        else:
            for sign in signs:
                job(sign)

    def _choose(self, sign: int, aim: Aim) -> Engine | Tail | None:
        tail, ranks = self.tails[sign], {}
        prices: dict[Engine | Tail, float] = {}
        hopeless = aim.resolution < _FINEST * self._least_reward
        if sign not in self._stopped and not hopeless:
            prices[tail] = tail.price(aim)
            if (self._spent[tail, sign] + prices[tail]) * 2 ** self._idle[tail, sign] < _CHEAP:
                return tail
        prices |= {engine: engine.price(sign, aim) for engine in self._engines}
        if hopeless:
            prices = {self._listing: prices[self._listing]}
        unaffordable = False
        for engine, price in prices.items():
            idle = self._idle[engine, sign]
            if math.isinf(price):
                continue
            if idle >= _PATIENCE and price > _TRIFLE * self._whole:
                self.stalled = True
            elif engine is not tail and price > self._work.left:
                unaffordable = True
            else:
                ranks[engine] = (self._spent[engine, sign] + price) * 2**idle
        wanting = tail.starved or (tail in ranks and tail.work.left < self._work.left / 4)
        if wanting and not hopeless and ranks.keys() <= {tail} and self._lend(sign):
            return tail
        self._unaffordable |= unaffordable and not ranks
        return min(ranks, key=lambda engine: ranks[engine], default=None)

    def _lend(self, sign: int) -> bool:
        """Give a tail's transform what the other engines have no use for, if that is much."""
        tail, spare = self.tails[sign], self._work.left
        if spare <= max(tail.work.left, 0):
            return False
        tail.work.left, self._work.left, tail.starved = tail.work.left + spare, 0.0, False
        self._stopped.discard(sign)
        return True

    def _run(self, engine: Engine | Tail, sign: int, aim: Aim) -> None:
        work = engine.work if isinstance(engine, Tail) else self._work
        before = work.left
        if not isinstance(engine, Tail):
            self._learn(engine.refine(sign, aim, work))
        elif not engine.refine(aim):
            self._stopped.add(sign)
        self._spent[engine, sign] += before - work.left

    @property
    def spent(self) -> float:
        """The operations since `refill`."""
        return self._given - self._left()

    def _learn(self, found: Found | None) -> None:
        if isinstance(found, Atoms):
            self.atoms, found = found, {sign: found.envelope(sign) for sign in self.tails}
        for sign, envelope in (found or {}).items():
            self.tails[sign].learn(envelope)
