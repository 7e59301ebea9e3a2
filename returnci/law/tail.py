"""One upper tail, refined where a question needs it, and what `sharp` asks of an engine.

`Tail` keeps what all engines have found, and is itself the engine that inverts the transform. Its
choices affect only tightness. The last two functions bound a tail beyond its envelope's last step.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.law.envelope import Atoms, Envelope
from returnci.law.inversion import Cumulants, Series
from returnci.law.transform import Accuracy, Law, Surrogate
from returnci.numerics.segments import Floats
from returnci.numerics.work import OverBudget, Work, too_long

# The whole law, or by sign an envelope on the upper tail of sign times the return.
Found = Atoms | Mapping[int, Envelope]
# Speed and width only: any tilt, period and count of frequencies give valid bounds.
_FEWEST, _FIRST_MOST, _MOST_FREQUENCIES = 32, 512, 1 << 19
_MOST_GROWTH = 8
_LEAST_SHARE = 1e-13
_RECUT = 1 / 8  # the share of the level that cut jumps may have, once a round has not helped
FLAT = 0.2  # of the usual share of the level: a heavy tail falls slowly, so errors move x far
_FEWER_CUTS = 5  # how often a heavy tail is cut further out, in one round
_LONG = 6  # A period this many times the width is a sign of rare, huge jumps.
DEPTH = 1e-6  # Width only: `chernoff_envelope` is to be tight down to this share of its level.
_LEVELS = 1.5 ** -np.arange(120)  # Width only: its levels, as shares of the first.
# Validity: margins on a computed standard deviation, as a factor, and on a computed mean, as a
# share of its size. Both moments are good to many more digits, or else the model is refused.
_STD_MARGIN, _MEAN_MARGIN = 2.0, 1e-6


@dataclass(frozen=True)
class Aim:
    """Tighten the bounds on an upper tail near `x`, where its probability is about `level`."""

    x: float
    level: float
    resolution: float  # the distance wanted between the two step functions
    width: float  # about that of the bulk of the law
    gap: float  # what remains, in the caller's own terms: it should halve with the resolution
    precision: float = 1.0  # the relative error in the probability that can be borne
    bulk: Range | None = None  # likely to hold x and the bulk of the law

    @staticmethod
    def blind(level: float) -> "Aim":
        """At the quantile of this level, before anything is known of the law."""
        return Aim(math.nan, level, math.nan, math.nan, math.inf)


class Engine(Protocol):
    """Whatever it finds holds, however badly it was aimed."""

    @property
    def blind(self) -> bool:
        """Whether it needs only the level of an aim, and so can go before the transform."""

    def price(self, sign: int, aim: Aim) -> float:
        """About the operations of its next round, and inf if it has no more to give."""

    def refine(self, sign: int, aim: Aim, work: Work) -> Found | None:
        """Do that round, and charge `work` for it."""


class Tail:
    """The upper tail of sign times the return."""

    def __init__(self, law: Law, sign: int, tolerance: float, work: Work) -> None:
        self._law, self._sign, self.work = law, sign, work
        ends = sorted([sign * law.range.low, sign * law.range.high])
        self._possible = Range(*ends)
        self.envelope = Envelope.within(self._possible)
        if law.atom:
            self.learn(self.envelope)
        self._share = min(tolerance, 0.03)  # of the level, that each source of error may take
        self._first_share = self._share
        self._state: tuple[Accuracy, Surrogate, Cumulants] | None = None
        self._series: Series | None = None
        self._last: Aim | None = None
        self._round = 0.0  # the operations of the last round's frequencies
        self._cut_short = False  # whether the budget stopped them
        self.starved = False  # whether it has stopped for want of budget

    def relax(self) -> None:
        """Forget how strict earlier questions had to be, so that a hard one spoils no other."""
        self._share, self._last = self._first_share, None

    def learn(self, envelope: Envelope) -> None:
        unit = self._law.unit
        self.envelope &= envelope if unit is None else envelope.on_lattice(unit)
        if (atom := self._law.atom) and atom.mass[0] > 0:  # The rest of the tail falls too.
            rest = self.envelope.with_atom(atom, self._sign, -1)
            self.envelope &= rest.with_atom(atom, self._sign, 1)

    def chernoff(self, alpha: float) -> float:
        """Add the best Chernoff end at this level. Raises OverBudget if runs are too long."""
        if not (self._law.guide.std > 0 and self._possible.low < self._possible.high):
            return self._possible.high
        accuracy = Accuracy(self._share * self._law.guide.std / 20, self._share * alpha / 10)
        if self._heavy:  # Its transform is that of the runs that are left, so it pays to cut many.
            accuracy = replace(accuracy, far=self._law.guide.std, rare=alpha)
        return self._prepare(accuracy, self._made(accuracy), alpha, self._law.guide.std)

    def _made(self, accuracy: Accuracy) -> Surrogate:
        try:
            return self._law.surrogate(self._sign, accuracy, self.work)
        except OverBudget:
            self.starved = True
            raise

    def _prepare(self, accuracy: Accuracy, surrogate: Surrogate, alpha: float, std: float) -> float:
        level = surrogate.level(alpha)
        if endless := level <= 0:  # A trap takes the whole level, so the end is infinite.
            level = alpha / 10
        guess = math.sqrt(2 * max(0.5, -math.log(level))) / max(std, 1e-180)
        table = Cumulants(surrogate, self._possible.high - surrogate.shift.low, guess, self.work)
        self._state, self._series = (accuracy, surrogate, table), None
        end = self._learn_end(surrogate, table.best_end(level), level)
        return math.inf if endless else end

    def learn_chernoff(self, x: float) -> None:
        """Add Chernoff's bound just below x, from the tilts at hand."""
        if self._state is not None:
            _, surrogate, table = self._state
            level = 1.001 * math.exp(table.log_bound(x - surrogate.shift.high)) + 1e-250
            if level < 1:
                self._learn_end(surrogate, table.end(level), level)

    def _learn_end(self, surrogate: Surrogate, end: float, level: float) -> float:
        if not end < surrogate.cap * (1 - 1e-9):
            return math.inf
        envelope = surrogate.envelope(np.array([end]), np.zeros(1), np.array([level]))
        self.learn(envelope)
        return float(envelope.at_high[-1])

    def likely_quantile(self, alpha: float) -> Range:
        """What is known, narrowed by Cantelli's inequality on the unchecked moments."""
        known, mean = self.envelope.quantile(alpha), self._sign * self._law.guide.mean
        odds = math.sqrt(alpha / (1 - alpha))
        low, high = mean - self._law.guide.std * odds, mean + self._law.guide.std / odds
        return Range(*(min(max(end, known.low), known.high) for end in (low, high)))

    def guess_quantile(self, alpha: float) -> float:
        likely = self.likely_quantile(alpha)
        if self._last is None and self._state is not None:
            _, surrogate, table = self._state
            rough = table.end(min(7 * alpha, math.sqrt(alpha))) + surrogate.shift.low
            return min(max(rough, likely.low), likely.high)
        return (likely.low + likely.high) / 2

    def guess_level(self, x: float) -> float:
        """About P(R >= x)."""
        low, high = self.envelope.tail(np.array([x]), strict=False)
        return max(float(low[0]), float(high[0]) / 8, 1e-200)

    def resolution_at(self, x: float) -> float | None:
        """That of the last round, if it was aimed at x."""
        aimed = self._last is not None and self._last.x == x
        return self._series.resolution if aimed and self._series else None

    @property
    def tilt_cost(self) -> float:
        """About the operations of one more real argument of the transform."""
        if self._state is None:
            return math.inf
        return self._state[1].transform.cost(2) - self._state[1].transform.cost(1)

    def price(self, aim: Aim) -> float:
        """About the operations of the next round."""
        if self._state is None:
            return math.inf
        if self._series is None:
            return self._state[1].transform.cost(2 * _FEWEST)
        growth = self._series.resolution / max(aim.resolution, 1e-300)
        return self._round * min(max(growth, 2), _MOST_GROWTH)

    def refine(self, aim: Aim) -> bool:
        """Do one more round. False if the budget, or the limit on frequencies, allows no other."""
        if self._state is None or self._share < _LEAST_SHARE:
            return False
        before, last, resolution = self._series, self._last, aim.resolution
        share = min(self._share, aim.precision / 4)
        if self._heavy and self._last is None:
            share = self._share = min(share, self._first_share * FLAT)
        if before and last and not self._cut_short and (last.x == aim.x or last.level == aim.level):
            # If more frequencies did not help, another source of error may be in the way.
            share /= 10 if aim.gap > 0.85 * last.gap else 1
            resolution = min(resolution, before.resolution / (1.5 + (aim.gap > last.gap / 2)))
        stricter, self._share = share < self._share, share
        try:
            self._rebuild(aim, stalled=stricter)
        except OverBudget:
            return False
        _, surrogate, table = self._state
        x, level = aim.x - surrogate.shift.low, max(surrogate.level(aim.level), aim.level / 50)
        leak = self._share * level
        tilt, period = table.plan(x, level, leak, _FEWEST * resolution)
        if not 0 < period < math.inf:
            return False
        series = self._series
        if series is None or stricter or not _suits(series, table, x, level, leak, period):
            if (tilted := surrogate.transform.tilted(tilt, self.work)) is None:
                self.starved = True
                return False
            negligible = math.exp(min(0, math.log(leak) - tilted.cumulant + tilt * x)) / 10
            series = self._series = Series(tilted, tilt, period, negligible)
        most = min(max(_FIRST_MOST, _MOST_GROWTH * len(before or ())), _MOST_FREQUENCIES)
        count = math.ceil(min(series.period / max(resolution, 1e-300), most))
        self._last, left = aim, self.work.left
        added = count <= len(series) or series.extend(count, self.work)
        self._cut_short = len(series) < count
        if not added:
            self.starved = True
            return False
        self.learn(series.envelope(x, surrogate, table, self.work))
        self._round = left - self.work.left
        return len(series) < _MOST_FREQUENCIES

    def _rebuild(self, aim: Aim, stalled: bool) -> None:
        """Take a closer surrogate, if this one's own error or its rare jumps are in the way."""
        assert self._state is not None
        had, surrogate, table = self._state
        blurred = surrogate.shift.high - surrogate.shift.low > aim.resolution / 4
        coarse = (blurred and had.shift > aim.resolution / 4) or (
            surrogate.unfinished > self._share * aim.level
        )
        periods = table.periods(aim.x - surrogate.shift.low, aim.level, self._share * aim.level)
        long = periods.min() > _LONG * aim.width
        far = 2 * aim.width if long and aim.width < had.far / 4 else had.far
        capped = aim.x > surrogate.cap / 1.1
        # If many jumps are cut, some may end below x. If few are, rounding swamps the tail.
        rare = aim.level * (_RECUT if stalled else 0.9)
        recut = stalled and far < math.inf and not rare / 2 <= had.rare <= 2 * rare
        unsure = self._unsure(surrogate, aim)
        if coarse or capped or far < had.far or surrogate.cut >= aim.level or recut or unsure:
            if surrogate.transform.cost(64) > self.work.left:
                self.starved = True
                return
            shift = min(had.shift, aim.resolution / 32)
            mass = min(had.mass, self._share * aim.level / 20)
            cap = 1.2 * aim.bulk.high if aim.bulk and far < math.inf else math.inf
            accuracy = Accuracy(shift, mass, far, surrogate.cut / 2 if unsure else rare, cap)
            closer = self._made(accuracy)
            for _ in range(_FEWER_CUTS):
                if not self._unsure(closer, aim):
                    break
                closer = self._made(replace(accuracy, rare=closer.cut / 2))
            accuracy = replace(accuracy, rare=rare)
            if _alike(surrogate, closer):
                self._state = accuracy, surrogate, table
            else:
                self._prepare(accuracy, closer, aim.level, min(self._law.guide.std, aim.width / 3))

    def _unsure(self, surrogate: Surrogate, aim: Aim) -> bool:
        """Whether too many of the runs that are cut for a heavy tail may end below x.

        Such a tail can be cut anywhere, so fewer cuts cost only a longer period.
        """
        x = np.array([aim.x + aim.resolution - surrogate.shift.low])
        doubt = surrogate.cut - float(surrogate.cut_above(x)[0])
        return doubt > max(self._share, aim.resolution / aim.width) * aim.level / 2 and self._heavy

    @cached_property
    def _heavy(self) -> bool:
        return self._law.capped(self._sign, 0.0, False)[1] > 0


def _alike(old: Surrogate, new: Surrogate) -> bool:
    """Whether the new surrogate gains too little to be worth the tilts and frequencies at hand."""
    blurs = [each.shift.high - each.shift.low for each in (old, new)]
    same = (old.cut, old.cap) == (new.cut, new.cap) and old.unfinished <= new.unfinished
    return same and blurs[0] <= blurs[1]


def _suits(
    series: Series, table: Cumulants, x: float, level: float, leak: float, shortest: float
) -> bool:
    """Whether a series that exists is nearly as good at x as a new one would be."""
    needed = table.periods(x, 3 * level, 3 * leak)[table.tilts == series.tilt]
    return bool(needed.min() <= series.period <= 2 * shortest)


def chernoff_envelope(law: Law, sign: int, level: float, shift: float, work: Work) -> Envelope:
    """Chernoff's ends from this level down. Raises OverBudget if a pass is too dear."""
    surrogate = law.surrogate(sign, Accuracy(shift, DEPTH * level), work)
    if surrogate.transform.cost(17) > work.left:
        raise too_long("more")
    top = law.range.high if sign > 0 else -law.range.low
    guess = math.sqrt(-2 * math.log(level / 10)) / max(law.guide.std, 1e-180)
    table = Cumulants(surrogate, top - surrogate.shift.low, guess, work)
    table.best_end(level)
    levels = level * _LEVELS
    ends = np.array([table.end(each) for each in levels.tolist()])
    known = np.isfinite(ends)
    return surrogate.envelope(ends[known], np.zeros(known.sum()), levels[known])


def overshoot(law: Law, sign: int, x: Floats, chance: Floats) -> Floats:
    """A bound on E max(sign R - x, 0), given P(sign R > x) <= chance, by Cauchy and Schwarz.

    It is for a return with no greatest value, some of whose runs no transform has followed.
    """
    if math.isinf(law.std):
        return np.full(len(x), math.inf)
    spread = _STD_MARGIN * law.std + _MEAN_MARGIN * abs(law.mean)
    beyond = allowance("cvar: a mean beyond the last step", np.maximum(sign * law.mean - x, 0))
    return allowance("cvar: the spread of the far tail", spread * np.sqrt(chance)) + chance * beyond
