"""Quantiles and CVaR of any `Tails`, read off its envelopes.

docs/derivations/distributions.md has the derivation.
All is written for the upper tail of sign times the return, whose probability is called `mass`.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial

import numpy as np

from returnci.bounds.tails import Tails
from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.law.cdf import Bounded, check_order
from returnci.law.envelope import Envelope
from returnci.law.sums import signed
from returnci.numerics.rounding import sum_up
from returnci.numerics.segments import EPS, Floats, Mask

# Speed and width only: these steer the search, and every envelope holds.
_BULK = 0.05  # The tolerance is a share of the distance to this quantile on the other side.
_AIM = 0.5  # the share of the tolerance that each bound is refined to
_PADDING = 1e-9  # A gap this small beside the bounds themselves is padding.
_MOST_ROUNDS, _MOST_IDLE = 24, 5  # rounds in all, and rounds at one level that gain nothing
_DEPTHS = 0.7 ** np.arange(100)  # the levels at which a CVaR is refined, as shares of its mass
# For a heavy tail: the caps as multiples of the law's width, the tolerance for that width, and the
# share of the tolerance for each capped law.
_CAPS, _ROUGH, _EACH_SIDE = np.array([1.5, 6.0, 24.0]), 0.2, 0.9


def tail_of(level: float) -> tuple[int, float]:
    """The sign and the mass of the tail that a level cuts off. 0.995 leaves 0.005, as written."""
    return (-1, level) if level <= 0.5 else (1, float(1 - Decimal(repr(level))))


def quantile(tails: Tails, level: float, tolerance: float, *, refine: bool = True) -> Bounded:
    """The least x with P(R <= x) >= level."""
    sign, mass = tail_of(level)

    def read(envelope: Envelope) -> Range:
        # The margin covers a level as a decimal or as a float. It also covers the lower tail, where
        # an atom that brings the probability to exactly the level belongs to the tail.
        margin = allowance("quantile: an atom at the level", EPS * level)
        return Range(envelope.quantile(mass + margin).low, envelope.quantile(mass - margin).high)

    return _refined(tails, sign, tolerance, read, np.array([mass] if refine else []))


def cvar(tails: Tails, sign: int, mass: float, tolerance: float, *, refine: bool = True) -> Bounded:
    """The mean of the lowest (sign -1) or the highest (sign 1) `mass` of the law."""
    if direct := tails.mean_of_top(sign, mass, tolerance):
        top, met = direct
        check_order(top)
        return Bounded(signed(top, sign), met, not met and tails.starved)
    if (excess := tails.capped(sign, 0.0, False)[1]) == math.inf:
        return Bounded(Range(sign * excess, sign * excess), True, False)

    def read(envelope: Envelope) -> Range:
        found = envelope.mean_of_top(mass, partial(tails.overshoot, sign))
        known = tails.tops.get((sign, mass), found)
        return Range(max(found.low, known.low), min(found.high, known.high))

    def bounded(levels: Floats) -> Bounded:
        return _refined(tails, sign, tolerance, read, levels)

    if not (excess and refine):
        return bounded(mass * _DEPTHS if refine else np.zeros(0))
    rough = _refined(tails, sign, _ROUGH, lambda known: known.quantile(mass), np.array([mass]))
    width = signed(rough.bounds, sign).high + tails.envelope(-sign).quantile(_BULK).high
    starved = rough.starved
    for cap in _CAPS * max(width, 0.0) if width < math.inf else ():
        if starved or bounded(np.zeros(0)).met:
            break
        found, starved = _by_capping(tails, sign, mass, tolerance, cap)
        known = read(tails.envelope(sign))
        tails.tops[sign, mass] = Range(max(found.low, known.low), min(found.high, known.high))
    best = bounded(np.zeros(0))
    return replace(best, starved=starved and not best.met)


def _by_capping(
    tails: Tails, sign: int, mass: float, tolerance: float, cap: float
) -> tuple[Range, bool]:
    """Bounds on the CVaR of sign times a heavy-tailed return, and whether the work ran out.

    Capping the rewards lowers it by at most their mean excess over `mass`. Giving each larger draw
    the mean of such draws cannot raise it, by Jensen's inequality.
    """
    light, excess = tails.capped(sign, cap, False)
    found = cvar(light, sign, mass, _EACH_SIDE * tolerance)
    own, more = signed(found.bounds, sign), allowance("cvar: the mean excess", excess / mass)
    high, low, starved = float(sum_up(own.high, more)), own.low, found.starved
    if more > own.high - own.low:
        found = cvar(tails.capped(sign, cap, True)[0], sign, mass, _EACH_SIDE * tolerance)
        low = max(low, signed(found.bounds, sign).low)
    return Range(low, high), starved or found.starved


def _refined(
    tails: Tails, sign: int, tolerance: float, read: Callable[[Envelope], Range], levels: Floats
) -> Bounded:
    """Refine at these levels until the gap is a share of the distance across the law's bulk."""
    idle: Counter[tuple[int, float]] = Counter()
    last, before = None, math.inf
    for round_ in range(_MOST_ROUNDS + 1):
        envelope = tails.envelope(sign)
        found = read(envelope)
        check_order(found)
        if math.isinf(found.low) and found.low == found.high:  # Runs that earn for ever set it.
            return Bounded(Range(sign * found.low, sign * found.low), True, False)
        near, far = envelope.quantile(_BULK), tails.envelope(-sign).quantile(_BULK)
        inner = max(max(found.low, near.low) + far.low, 0.0)
        if math.inf in (near.high, far.high):  # Runs that earn for ever may be part of the bulk.
            inner = min(inner, tails.spread)
        outer = min(max(found.high, near.high) + far.high, max(4 * inner, tails.spread))
        gap, padding = found.high - found.low, _PADDING * min(abs(found.low), abs(found.high))
        close = gap <= max(_AIM * tolerance * inner, padding) < math.inf
        if close or round_ == _MOST_ROUNDS or len(levels) == 0:
            break
        if last is not None and not gap < 0.9 * before:
            idle[last] += 1
        # The width comes first, where so little is known of it that the aim would be wrong.
        sides = [(-sign, far), (sign, near)] if near.high > found.low else [(-sign, far)]
        steps = [
            (side, _BULK, outer / 16, bulk.high - bulk.low)
            for side, bulk in sides
            if bulk.high - bulk.low > outer / 4 and idle[side, _BULK] < _MOST_IDLE
        ]
        usable = np.array([idle[sign, level] < _MOST_IDLE for level in levels.tolist()])
        if (loosest := _loosest(envelope, levels, usable, gap)) is not None:
            level, left = loosest
            wanted = _AIM * tolerance * max(inner, outer / 2) * max(1, levels[0] / level / 4)
            steps.append((sign, level, min(wanted / 1.6, left / 2), left))
        if not steps:
            break
        side, level, resolution, left = steps[0]
        last, before = (side, level), gap
        if not (0 < resolution < math.inf and tails.refine(side, level, resolution, left)):
            idle[last] = _MOST_IDLE
    met = gap <= max(tolerance * inner, padding) < math.inf
    return Bounded(signed(found, sign), met, not met and tails.starved)


def _loosest(
    envelope: Envelope, levels: Floats, usable: Mask, gap: float
) -> tuple[float, float] | None:
    """The level with half of the gap beyond it, and how far apart the envelopes are there."""
    inner, outer = envelope.quantiles(levels)
    apart = outer - inner
    if len(levels) == 1 or math.isinf(apart[0]):
        return (float(levels[0]), float(apart[0])) if usable[0] else None
    known = np.isfinite(apart)
    parts = np.where(known, apart, 0.0) * -np.gradient(levels) / levels[0]
    if not known.all():  # The rest of the gap lies beyond the last step.
        parts[known.argmin()] = min(max(gap - parts.sum(), 0.0), 1e300)
    running = np.cumsum(parts * usable)
    if not running[-1] > parts.sum() / 4:
        return None
    index = int(np.searchsorted(running, running[-1] / 2))
    return float(levels[index]), float(apart[index])
