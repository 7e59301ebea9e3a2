"""Quantiles and CVaR of any `Tails`, read off its envelopes. docs/risk.md has the derivation.

All is written for the upper tail of sign times the return, whose probability is called `mass`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from returnci.bounds.tails import Tails
from returnci.core.results import Range
from returnci.law.distribution import check_order
from returnci.numerics.segments import EPS

# Speed and width only: these steer the search, and every envelope holds.
_BULK = 0.05  # The tolerance is a share of the distance to this quantile on the other side.
_AIM = 0.5  # the share of the tolerance that each bound is refined to
_PADDING = 1e-9  # A gap this small beside the bounds themselves is padding.
_MOST_ROUNDS, _BAND, _MOST_BANDS = 24, 8.0, 12


@dataclass(frozen=True)
class Bounded:
    bounds: Range
    met: bool  # whether they are within the tolerance
    starved: bool  # whether they are not, for want of budget


def tail_of(level: float) -> tuple[int, float]:
    """The sign and the mass of the tail that a level cuts off. 0.995 leaves 0.005, as written."""
    return (-1, level) if level <= 0.5 else (1, float(1 - Decimal(repr(level))))


def quantile(tails: Tails, level: float, tolerance: float) -> Bounded:
    """The least x with P(R <= x) >= level."""
    sign, mass = tail_of(level)

    def read() -> Range:
        # The margin covers a level as a decimal or as a float. It also covers the lower tail, where
        # an atom that brings the probability to exactly the level belongs to the tail.
        envelope, margin = tails.envelope(sign), EPS * level
        return Range(envelope.quantile(mass + margin).low, envelope.quantile(mass - margin).high)

    return _refined(tails, sign, tolerance, read, lambda _: [mass])


def cvar(tails: Tails, sign: int, mass: float, tolerance: float) -> Bounded:
    """The mean of the lowest (sign -1) or the highest (sign 1) `mass` of the law."""
    if direct := tails.mean_of_top(sign, mass, tolerance):
        top, met = direct
        check_order(top)
        bounds = top if sign > 0 else Range(0.0 - top.high, 0.0 - top.low)
        return Bounded(bounds, met, not met and tails.starved)
    beyond = partial(tails.overshoot, sign)

    def read() -> Range:
        return tails.envelope(sign).mean_of_top(mass, beyond)

    def loosest(gap: float) -> list[float]:
        """The deepest level with most of the gap beyond it, and then those that lead to it."""
        envelope, levels = tails.envelope(sign), [mass]
        for _ in range(_MOST_BANDS if gap < math.inf else 1):
            deeper = envelope.mean_of_top(levels[0] / _BAND, beyond)
            if (deeper.high - deeper.low) * levels[0] / _BAND < gap * mass / 2:
                break
            levels.insert(0, levels[0] / _BAND)
        return levels

    return _refined(tails, sign, tolerance, read, loosest)


def _refined(
    tails: Tails,
    sign: int,
    tolerance: float,
    read: Callable[[], Range],
    levels: Callable[[float], list[float]],
) -> Bounded:
    """Refine until the gap is a share of the distance from the far side of the law's bulk."""
    stuck: set[tuple[int, float]] = set()
    for round_ in range(_MOST_ROUNDS + 1):
        found = read()
        check_order(found)
        near, far = (tails.envelope(s).quantile(_BULK) for s in (sign, -sign))
        inner = max(max(found.low, near.low) + far.low, 0.0)
        outer = min(max(found.high, near.high) + far.high, max(4 * inner, tails.spread))
        gap, padding = found.high - found.low, _PADDING * min(abs(found.low), abs(found.high))
        if gap <= max(_AIM * tolerance * inner, padding) < math.inf or round_ == _MOST_ROUNDS:
            break
        wanted, steps = _AIM * tolerance * max(inner, outer / 2), []
        for side, bulk in ((-sign, far), (sign, near)):
            if bulk.high - bulk.low > outer / 4 and bulk.high > (
                found.low if side == sign else -math.inf
            ):
                steps.append((side, _BULK, outer / 16, bulk.high - bulk.low))
        chosen = levels(gap)
        for level in chosen:
            steps.append((sign, level, wanted * math.sqrt(chosen[-1] / level) / 1.6, gap))
        for side, level, resolution, left in steps:
            if (side, level) not in stuck:
                if not (0 < resolution < math.inf and tails.refine(side, level, resolution, left)):
                    stuck.add((side, level))
                break
        else:
            break
    met = gap <= max(tolerance * inner, padding) < math.inf
    bounds = found if sign > 0 else Range(0.0 - found.high, 0.0 - found.low)
    return Bounded(bounds, met, not met and tails.starved)
