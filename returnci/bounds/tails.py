"""Bounds on the probability that a return lies beyond a number.

Those of a scaled return and of a mixture are made from those of their parts. Each part so keeps the
engines that suit it, and what is learned of it serves every combination.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from returnci.core.allowances import padded
from returnci.core.errors import NotApplicable
from returnci.core.results import About, Range
from returnci.core.settings import Question
from returnci.law.cdf import Bounded, CdfBounds
from returnci.law.envelope import Envelope
from returnci.law.mixtures import MixtureLaw, averaged, mapped, rounded
from returnci.law.tail import DEPTH, Aim, Engine, Found, Tail, chernoff_envelope, overshoot
from returnci.numerics.rounding import affine_up, dot_error
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import OverBudget, Work

NO_QUANTILES = "`quantiles` cannot be bounded from this kind of input. Remove it."
_SHALLOW = 1 / 16  # Speed only: above this share of alpha, the interval's own work serves.
_LEAST = math.ulp(0.0)  # Validity: more than a quotient loses to underflow.
# Speed and width only: the level that marks a part's bulk, the parts' rounds for one of a mixture,
# those in a row that may gain nothing, and the share of a level that is not worth a round.
_BULK, _ROUNDS, _MOST_IDLE, _TRIFLE = 0.05, 16, 4, 1e-9
_ALSO = 0.3  # The same: a part with this share of the greatest doubt is refined in the same round.
_ROUND_COST = 3e7  # The same: about the operations of one part's round.
_STOPS = 500  # The same: the points at which the integral for a mixture's CVaR may stop.


@dataclass(frozen=True, eq=False)
class Tails(ABC):
    """Both tails, refined as they are asked. Sign -1 is for P(R < x), and sign 1 for P(R > x)."""

    about: About
    assumptions: tuple[str, ...]
    _last: dict[int, tuple[list[Envelope], Envelope]] = field(default_factory=dict, init=False)
    # By sign and mass, the bounds on a CVaR that heavy tails have been found to give.
    tops: dict[tuple[int, float], Range] = field(default_factory=dict, init=False)

    @abstractmethod
    def probabilities(self, sign: int, points: Sequence[float]) -> list[Bounded]:
        """Each is refined to the tolerance, and all share one budget."""

    def against(self, sign: int, x: float, level: float) -> Bounded:
        """Where that is possible, refined further until `level` lies outside the bounds."""
        return self.probabilities(sign, [x])[0]

    @abstractmethod
    def shortfall(self, starved: bool) -> str:
        """Why some bounds are no closer, and what would help."""

    def envelope(self, sign: int) -> Envelope:
        """All that is known of sign times the return. Quantiles need only this method."""
        raise NotApplicable(NO_QUANTILES, "quantiles")

    def as_part(self, sign: int) -> Envelope:
        """The envelope that a combination is made of. Steps are thinned only once, at a law."""
        return self.envelope(sign)

    def _derived(
        self, sign: int, sources: list[Envelope], make: Callable[[], Envelope]
    ) -> Envelope:
        """An envelope that is made of others, and made anew only when one of them has changed."""
        if sign not in self._last or self._last[sign][0] != sources:
            self._last[sign] = sources, make()
        return self._last[sign][1]

    def overshoot(self, sign: int, x: Floats, chance: Floats) -> Floats:
        """A bound on E max(sign R - x, 0), given that P(sign R > x) <= chance."""
        return np.full(len(x), math.inf)

    def mean_of_top(self, sign: int, mass: float, tolerance: float) -> tuple[Range, bool] | None:
        """A CVaR of sign times the return, and whether it is near enough, if found directly."""
        return None

    def capped(self, sign: int, cap: float, collapse: bool) -> tuple["Tails", float]:
        """As `Law.capped`. They get the work that these have been allowed.

        The excess is also infinite where runs that earn for ever make the mean so.
        """
        return self, 0.0

    def refine(self, sign: int, level: float, resolution: float, gap: float) -> bool:
        """Bring the envelopes nearer where the tail is `level`. False if no more can be done."""
        return False

    @property
    def sources(self) -> Sequence["Tails"]:
        """Those that these are made of, and that do the work of `refine`."""
        return ()

    def allow(self, share: float) -> None:
        """Give `refine` this share of a budget afresh."""
        for each in self.sources:
            each.allow(share)

    @property
    def spent(self) -> float:
        """How much of that the two tails have used, together."""
        return max((each.spent for each in self.sources), default=0.0)

    @property
    def starved(self) -> bool:
        """Whether `refine` has stopped for want of budget."""
        return any(each.starved for each in self.sources)

    @property
    def spread(self) -> float:
        """About the width of the law's bulk, to guide a search."""
        return max((each.spread for each in self.sources), default=math.inf)


@dataclass(frozen=True, eq=False)
class LawTails(Tails):
    distribution: CdfBounds
    # By sign, the level down to which Chernoff's ends are known.
    _depth: dict[int, float] = field(default_factory=dict, init=False)

    def probabilities(self, sign: int, points: Sequence[float]) -> list[Bounded]:
        return self.distribution.probabilities(sign, points)

    def against(self, sign: int, x: float, level: float) -> Bounded:
        bounds, met = self.distribution.probability(sign, x, against=level)
        return Bounded(bounds, met, self.distribution.out_of_work)

    def shortfall(self, starved: bool) -> str:
        return self.distribution.shortfall(starved)

    def envelope(self, sign: int) -> Envelope:
        own, other = (self.distribution.tail(s).envelope for s in (sign, -sign))
        return self._derived(sign, [own, other], lambda: own & other.mirrored())

    def as_part(self, sign: int) -> Envelope:
        return self.envelope(sign).thinned

    def overshoot(self, sign: int, x: Floats, chance: Floats) -> Floats:
        """On the side away from a trap, the runs beyond x are those of a law that stops at it."""
        law = self.distribution.law
        if law.trap and sign != law.trap.sign:
            law = law.without_trap
        # To cap the other side only raises sign R, and may give it a variance.
        return overshoot(law.capped(-sign, 0.0, False)[0], sign, x, chance)

    def capped(self, sign: int, cap: float, collapse: bool) -> tuple[Tails, float]:
        law = self.distribution.law
        if law.trap and sign == law.trap.sign:
            return self, math.inf
        law, excess = law.capped(sign, cap, collapse)
        if not 0 < excess < math.inf:
            return self, excess
        return LawTails(self.about, self.assumptions, self.distribution.alike(law)), excess

    def refine(self, sign: int, level: float, resolution: float, gap: float) -> bool:
        distribution, resolution = self.distribution, min(resolution, gap / 2)
        shallow = level >= self._depth.get(sign, _SHALLOW * distribution.alpha)
        if shallow or distribution.atoms is not None:
            return distribution.tighten(sign, level, resolution, gap)
        tail, shift = distribution.tail(sign), min(resolution, self.spread / 100) / 8
        try:
            tail.learn(chernoff_envelope(distribution.law, sign, level, shift, tail.work))
        except OverBudget:
            tail.starved = True
            return False  # A later question, with work to spend, tries again.
        self._depth[sign] = 100 * DEPTH * level
        return True

    def allow(self, share: float) -> None:
        self.distribution.allow(share)

    @property
    def spent(self) -> float:
        return self.distribution.spent

    @property
    def starved(self) -> bool:
        return self.distribution.out_of_work

    @property
    def spread(self) -> float:
        return 4 * self.distribution.law.guide.std


@dataclass(frozen=True, eq=False)
class AffineTails(Tails):
    """Those of factor * R + offset, for a factor that is not 0."""

    part: Tails
    factor: float
    offset: float

    def _own(self, sign: int) -> int:
        """The part's tail that becomes this one."""
        return sign if self.factor > 0 else -sign

    def _origins(self, x: float) -> tuple[float, float]:
        """Two numbers around the return that becomes x. They are equal if a float holds it."""
        exact = (Fraction(x) - Fraction(self.offset)) / Fraction(self.factor)
        if (near := float(exact)) == exact:
            return near, near
        # This also covers a point that was typed as a decimal, and meant to be an atom.
        error = 2 * EPS * (abs(x) + abs(self.offset)) / abs(self.factor) + _LEAST
        low, high = (padded("scale: a rounded point", near, s, absolute=error) for s in (-1, 1))
        return low, high

    def probabilities(self, sign: int, points: Sequence[float]) -> list[Bounded]:
        own = self._own(sign)
        found = self.part.probabilities(own, [y for x in points for y in self._origins(x)[::own]])
        return [
            Bounded(
                Range(far.bounds.low, near.bounds.high),
                near.met and far.met and near.bounds.low <= far.bounds.high,
                near.starved or far.starved,
            )
            for near, far in zip(found[::2], found[1::2], strict=True)
        ]

    def envelope(self, sign: int) -> Envelope:
        own = self.part.as_part(self._own(sign))
        return self._derived(sign, [own], lambda: self._mapped(sign, own))

    def _mapped(self, sign: int, own: Envelope) -> Envelope:
        scale = abs(self.factor)
        at_high = affine_up(own.at_high, scale, sign * self.offset)
        at_low = 0.0 - affine_up(-own.at_low, scale, -sign * self.offset)
        return Envelope.of(at_high, own.high, at_low, own.low)

    def overshoot(self, sign: int, x: Floats, chance: Floats) -> Floats:
        """From a point a little below the one that becomes x."""
        scale, own = abs(self.factor), self._own(sign)
        below = (x - sign * self.offset) / scale
        below -= 2 * EPS * np.abs(below) + _LEAST
        chance = self.part.envelope(own).tail(below, strict=True)[1]
        return affine_up(self.part.overshoot(own, below, chance), scale, 0.0)

    def mean_of_top(self, sign: int, mass: float, tolerance: float) -> tuple[Range, bool] | None:
        if (found := self.part.mean_of_top(self._own(sign), mass, tolerance)) is None:
            return None
        return mapped(found[0], abs(self.factor), sign * self.offset), found[1]

    def capped(self, sign: int, cap: float, collapse: bool) -> tuple[Tails, float]:
        part, excess = self.part.capped(self._own(sign), cap / abs(self.factor), collapse)
        return replace(self, part=part), abs(self.factor) * excess

    def refine(self, sign: int, level: float, resolution: float, gap: float) -> bool:
        scale = abs(self.factor)
        return self.part.refine(self._own(sign), level, resolution / scale, gap / scale)

    def shortfall(self, starved: bool) -> str:
        return self.part.shortfall(starved)

    @property
    def sources(self) -> Sequence[Tails]:
        return [self.part]

    @property
    def spread(self) -> float:
        return abs(self.factor) * self.part.spread


@dataclass(frozen=True, eq=False)
class MixedTails(Tails):
    """A mixture's tail is the weighted mean of its parts' tails, and so are the bounds on it."""

    weights: Floats
    parts: Sequence[Tails]
    std: float  # of the mixture, to guide the search
    _idle: Counter[tuple[int, int, int]] = field(default_factory=Counter, init=False)

    def probabilities(self, sign: int, points: Sequence[float]) -> list[Bounded]:
        found = [part.probabilities(sign, points) for part in self.parts]
        bounds = np.array([[(p.bounds.low, p.bounds.high) for p in each] for each in found])
        low = averaged(self.weights, bounds[..., 0], -1)
        high = np.minimum(averaged(self.weights, bounds[..., 1], 1), 1.0)
        return [
            Bounded(Range(*ends), all(p.met for p in each), any(p.starved for p in each))
            for ends, *each in zip(np.column_stack([low, high]).tolist(), *found, strict=True)
        ]

    def envelope(self, sign: int) -> Envelope:
        parts = [part.as_part(sign) for part in self.parts]
        return self._derived(sign, parts, lambda: self._averaged(parts))

    def _averaged(self, parts: Sequence[Envelope]) -> Envelope:
        """Each envelope is a sum of its steps, so the work grows only as their number does."""
        # A step of the upper one counts short of the next point, and the last one everywhere.
        ends = [np.append(each.at_high[1:], np.inf) for each in parts]
        at_high, high = self._stacked(ends, [each.high for each in parts], 1)
        at_low, low = self._stacked([x.at_low for x in parts], [x.low for x in parts], -1)
        finite = at_high[:-1] < np.inf
        return Envelope.of(at_high[:-1][finite], high[1:][finite], at_low, low)

    def _stacked(
        self, points: Sequence[Floats], chances: Sequence[Floats], sign: int
    ) -> tuple[Floats, Floats]:
        """All points in order, and the weighted steps from each on, rounded up (1) or down (-1)."""
        order = np.argsort(at := np.hstack(points), kind="stable")
        steps = np.hstack([-np.diff(each, append=0.0) for each in chances])[order]
        weights = np.repeat(self.weights, [len(each) for each in chances])[order]
        some = np.cumsum(steps[::-1])[::-1] > 0
        return at[order], rounded(np.cumsum((weights * steps)[::-1])[::-1], some, len(at), sign)

    def overshoot(self, sign: int, x: Floats, chance: Floats) -> Floats:
        """Only at some of the points, which are as many as the steps of all the parts."""
        found, tried = np.full(len(x), np.inf), slice(None, None, -1 - len(x) // _STOPS)
        x = x[tried]
        excess = np.zeros((len(self.parts), len(x)))
        for row, part in zip(excess, self.parts, strict=True):
            own = part.envelope(sign).tail(x, strict=True)[1]
            row[own > 0] = part.overshoot(sign, x[own > 0], own[own > 0])
        found[tried] = self.weights @ excess * (1 + dot_error(len(self.parts)))
        return found

    def capped(self, sign: int, cap: float, collapse: bool) -> tuple[Tails, float]:
        parts, excess = zip(*(each.capped(sign, cap, collapse) for each in self.parts), strict=True)
        return replace(self, parts=parts), float(self.weights @ excess)

    def refine(self, sign: int, level: float, resolution: float, gap: float) -> bool:
        """Give rounds to the parts that leave most in doubt there, until the gap has halved."""
        worked = False
        for _ in range(_ROUNDS):
            known = self.envelope(sign).quantile(level)
            if worked and known.high - known.low < max(gap / 2, resolution):
                break
            if not self._one_round(sign, level, known, resolution):
                break
            worked = True
        return worked

    def _one_round(self, sign: int, level: float, known: Range, resolution: float) -> bool:
        offers = []
        for index, (weight, part) in enumerate(zip(self.weights.tolist(), self.parts, strict=True)):
            for doubt, side, aim in _needs(part, sign, known, level / weight, len(self.parts)):
                idle, gap = self._idle[index, side, _near(aim)], _gap(part, side, aim)
                if weight * doubt > _TRIFLE * level and idle < _MOST_IDLE and gap > resolution / 2:
                    offers.append((weight * doubt, index, side, aim, gap, idle))
        if not offers:
            return False
        least = _ALSO * max(offers)[0]
        best = {offer[1]: offer for offer in sorted(offers) if offer[0] >= least}
        for _, index, side, aim, gap, idle in best.values():
            part = self.parts[index]
            if _gap(part, side, aim) < 0.9 * gap:  # It shares its law with one that had its round.
                continue
            able = part.refine(side, aim, resolution, gap)
            gained = _gap(part, side, aim) < 0.9 * gap
            idle = 0 if gained else idle + 1
            self._idle[index, side, _near(aim)] = idle if able else _MOST_IDLE
        return True

    def shortfall(self, starved: bool) -> str:
        return max(self.parts, key=lambda p: (p.starved, _gap(p, 1, _BULK))).shortfall(starved)

    @property
    def sources(self) -> Sequence[Tails]:
        return self.parts

    def allow(self, share: float) -> None:
        self._idle.clear()
        super().allow(share)

    @property
    def spread(self) -> float:
        return 4 * self.std if self.std < math.inf else super().spread


@dataclass(frozen=True, eq=False)
class ByParts(MixtureLaw):
    """A mixture that is also an engine of `sharp`, which averages the bounds on its parts."""

    question: Question
    _done: set[tuple[int, float]] = field(default_factory=set, init=False)  # the aims given up
    blind = False

    def engines(self, tails: Mapping[int, Tail], tolerance: float) -> list[Engine]:
        return [self]

    @cached_property
    def _bounds(self) -> list[CdfBounds]:
        asked = self.question
        return [CdfBounds(x, asked.alpha, asked.tolerance, asked.budget) for x in self.parts]

    @cached_property
    def _tails(self) -> MixedTails:
        parts = [LawTails("model", (), each) for each in self._bounds]
        return MixedTails("model", (), self.weights, parts, self.std)

    def price(self, sign: int, aim: Aim) -> float:
        return math.inf if (sign, aim.x) in self._done else _ROUND_COST * len(self.parts)

    def refine(self, sign: int, aim: Aim, work: Work) -> Found:
        tails = self._tails
        tails.allow(1.0)
        known = tails.envelope(sign).quantile(aim.level)
        gap = min(known.high - known.low, aim.width)
        if not tails.refine(sign, aim.level, aim.resolution, gap):
            self._done.add((sign, aim.x))
        work.spend(sum(max(each.operations, _ROUND_COST) for each in self._bounds))
        return {side: tails.envelope(side) for side in (-1, 1)}


def _near(level: float) -> int:
    """The same for levels so close that a round which was idle at one would be at the other."""
    return round(10 * math.log(level + _LEAST))


def _gap(part: Tails, sign: int, level: float) -> float:
    known = part.envelope(sign).quantile(level)
    return known.high - known.low if known.high > known.low else 0.0


def _needs(
    part: Tails, sign: int, known: Range, level: float, parts: int
) -> list[tuple[float, int, float]]:
    """How uncertain a part's tail is within `known`, with the side and the level to refine it at.

    `level` is the most that this tail can be there, and so many `parts` share it.
    """
    if unknown := [s for s in (sign, -sign) if _gap(part, s, _BULK) > part.spread / 2]:
        return [(1.0, side, _BULK) for side in unknown]
    if math.isinf(known.high - known.low):
        deep = min(level / parts / 4, _BULK)
        return [(1.0, sign, deep)] if math.isinf(_gap(part, sign, deep)) else []
    x = known.low + (known.high - known.low) * np.array([0.25, 0.5, 0.75])
    low, high = part.envelope(sign).tail(x, strict=True)
    return [
        (most - least, sign, min(max(least, most / 8), level, 0.5))
        if least + most <= 1
        else (most - least, -sign, min(max(1 - most, (1 - least) / 8), 0.5))
        for least, most in zip(low.tolist(), high.tolist(), strict=True)
    ]
