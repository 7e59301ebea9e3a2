"""What is known of a law: step functions above and below a tail, or all of its atoms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.numerics.rounding import UNDERFLOW, dot_error
from returnci.numerics.segments import EPS, Floats, Mask

_LEAST = math.ulp(0.0)  # Validity: more than a product loses to underflow.
_TILTS = np.geomspace(1e-2, 1e5, 1_000)  # Width only: those tried, times the span of the atoms.
# Speed and width only: so few steps are never thinned, and so many are kept across each gap.
_FEW_STEPS, _STEPS_A_GAP = 2_000, 6


@dataclass(frozen=True, eq=False)
class Envelope:
    """P(R > at_high[j]) <= high[j], and P(R >= at_low[j]) >= low[j].

    The points ascend and the bounds fall. `high` starts at -inf with 1, and `low` ends at inf
    with 0, so that every question has an answer.
    """

    at_high: Floats
    high: Floats
    at_low: Floats
    low: Floats

    @staticmethod
    def of(at_high: Floats, high: Floats, at_low: Floats, low: Floats) -> "Envelope":
        """From bounds in any order. Those that others imply are dropped."""
        at_high, high = _falling(np.append(-np.inf, at_high), np.append(1.0, high))
        at_low, low = _falling(np.append(-np.inf, -at_low), np.append(0.0, -low))
        return Envelope(at_high, high, -at_low[::-1], -low[::-1])

    @staticmethod
    def within(possible: Range) -> "Envelope":
        return Envelope.of(
            np.array([possible.high]), np.zeros(1), np.array([possible.low]), np.ones(1)
        )

    def __and__(self, other: "Envelope") -> "Envelope":
        above = np.append(self.at_high, other.at_high), np.append(self.high, other.high)
        below = np.append(self.at_low, other.at_low), np.append(self.low, other.low)
        return Envelope.of(*above, *below)

    def on_lattice(self, unit: float) -> "Envelope":
        """Use that the return is a multiple of this power of two."""
        at_high, at_low = np.floor(self.at_high / unit) * unit, np.ceil(self.at_low / unit) * unit
        return Envelope.of(at_high, self.high, at_low, self.low)

    def with_atom(self, atom: "Atoms", sign: int, way: int) -> "Envelope":
        """With one atom of sign times the return added (way 1) or taken out (-1)."""
        if (mass := way * float(atom.mass[0])) == 0:
            return self
        low, high = (atom.low, atom.high) if sign > 0 else (-atom.high, -atom.low)
        at_high, at_low = np.append(self.at_high, high), np.append(self.at_low, low)
        most = np.append(self.high, self.tail(high, strict=True)[1])
        least = np.append(self.low, self.tail(low, strict=False)[0])
        above, reached = (
            (at_high < high, at_low <= low) if way > 0 else (at_high < low, at_low <= high)
        )
        rounding = allowance("envelope: rounding of an atom", 2 * EPS)
        most, least = most + (mass + rounding) * above, least + (mass - rounding) * reached
        return Envelope.of(at_high, most, at_low, least)

    @cached_property
    def thinned(self) -> "Envelope":
        """Without the steps that are far closer together than the two bounds are."""
        if len(self.high) + len(self.low) <= _FEW_STEPS:
            return self
        upper = np.append(_apart(self.at_high, self.quantiles(self.high)[0]), True)
        lower = np.append(True, _apart(self.at_low, self.quantiles(self.low)[1]))
        return Envelope.of(
            self.at_high[upper], self.high[upper], self.at_low[lower], self.low[lower]
        )

    def quantile(self, alpha: float) -> Range:
        """The least x with P(R > x) <= alpha lies in this range."""
        inner, outer = self.at_low[self.low > alpha], self.at_high[self.high <= alpha]
        return Range(float(inner.max(initial=-np.inf)), float(outer.min(initial=np.inf)))

    def quantiles(self, alphas: Floats) -> tuple[Floats, Floats]:
        """The ends of `quantile` at many levels."""
        inner = np.append(-np.inf, self.at_low)[np.searchsorted(-self.low, -alphas)]
        return inner, np.append(self.at_high, np.inf)[np.searchsorted(-self.high, -alphas)]

    def tail(self, x: Floats, *, strict: bool) -> tuple[Floats, Floats]:
        """Bounds on P(R > x) if strict, and on P(R >= x) if not."""
        before = np.searchsorted(self.at_high, x, "right" if strict else "left") - 1
        after = np.searchsorted(self.at_low, x, "right" if strict else "left")
        return self.low[after], self.high[before]

    def mirrored(self) -> "Envelope":
        """What this says of -R."""
        below, above = complement(self.low, self.high)
        return Envelope.of(-self.at_low, above, -self.at_high, below)

    def mean_of_top(self, mass: float, overshoot: Callable[[Floats, Floats], Floats]) -> Range:
        """CVaR: the mean of the quantile function over the highest `mass` of the law.

        `overshoot(x, p)` bounds E max(R - x, 0), given P(R > x) <= p. It is needed only if the
        upper bound never reaches 0.
        """
        low, high = -math.inf, math.inf
        if self.low[0] >= mass:
            # From the last point with this mass beyond it, to the last with any.
            kept = slice(np.flatnonzero(self.low >= mass)[-1], np.count_nonzero(self.low))
            points, chances = self.at_low[kept], self.low[kept]
            if np.isinf(points[0]) or np.isinf(points[-1]):
                low = float(points[0] if np.isinf(points[0]) else points[-1])
            else:
                low = _mean_beyond(points, float(chances[1:] @ np.diff(points)), mass, -1)
        points, chances = self.at_high[self.high < mass], self.high[self.high < mass]
        if len(points) and np.isfinite(points[0]):
            points, chances = points[np.isfinite(points)], chances[np.isfinite(points)]
            # Stop at the step where the integral of the upper bound, and all beyond it, is least.
            rest = overshoot(points, chances) if chances[-1] else np.where(chances, math.inf, 0.0)
            areas = np.append(0.0, np.cumsum(chances[:-1] * np.diff(points)))
            areas = areas + allowance("cvar: beyond the last step", rest)
            high = _mean_beyond(points, float(areas.min()), mass, 1)
        return Range(low, high)


def _mean_beyond(points: Floats, area: float, mass: float, way: int) -> float:
    """The first point plus the area under the tail from there, over the mass. `way` 1 rounds up."""
    first, excess = float(points[0]), area / mass
    rounding = dot_error(len(points)) * excess + 2 * EPS * abs(first) * (excess > 0)
    underflow = allowance("cvar: areas that underflow", (len(points) - 1) * _LEAST * (1 + 1 / mass))
    return first + max(excess + way * (allowance("cvar: rounding", rounding) + underflow), 0.0)


def complement(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """From bounds on the chance of an event, those on the chance that it fails."""
    below = allowance("envelope: rounding of a complement, below", EPS) * (high > 0)
    above = allowance("envelope: rounding of a complement, above", EPS) * (low < 1)
    return 1 - high - below, 1 - low + above


def _apart(at: Floats, opposite: Floats) -> Mask:
    """Whether each two neighbours are in different cells, each a share of the gap across."""
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(at - opposite), posinf=0.0)
        cells = np.fmin(_STEPS_A_GAP * np.diff(at) / np.minimum(gaps[1:], gaps[:-1]), 2.0)
    return np.diff(np.floor(np.cumsum(cells)), prepend=0.0) > 0


def _falling(at: Floats, bound: Floats) -> tuple[Floats, Floats]:
    """The points at which the bound is lower than at all points before."""
    order = np.argsort(at, kind="stable")
    least = np.fmin.accumulate(bound[order])
    kept = np.append(True, least[1:] < least[:-1])
    return at[order][kept], least[kept]


@dataclass(frozen=True, eq=False)
class Atoms:
    """With probability `mass[i]`, up to a relative `error`, the return is in [low[i], high[i]]."""

    low: Floats
    high: Floats
    mass: Floats
    error: float

    @staticmethod
    def one(place: Range) -> "Atoms":
        return Atoms(np.array([place.low]), np.array([place.high]), np.ones(1), 0.0)

    def envelope(self, sign: int) -> Envelope:
        low, high = (self.low, self.high) if sign > 0 else (-self.high, -self.low)
        by_high, by_low = np.argsort(-high), np.argsort(-low)
        error = allowance("atoms: the error of the mass", self.error)
        underflow = allowance("atoms: underflow of the mass", UNDERFLOW)
        beyond = np.append(0, np.cumsum(self.mass[by_high])[:-1]) * (1 + error) + underflow
        reached = np.cumsum(self.mass[by_low]) * (1 - error) - underflow
        return Envelope.of(high[by_high], beyond, low[by_low], reached)

    def chernoff(self, sign: int, alpha: float) -> float:
        """Chernoff's end for sign times the return. Every atom must be finite."""
        high = self.high if sign > 0 else -self.low
        top, span = float(high.max()), float(np.ptp(high))
        best = top
        for tilt in _TILTS / span if span > 0 else ():
            mean = UNDERFLOW + (1 + self.error) * float(self.mass @ np.exp(tilt * (high - top)))
            logs = math.log(mean), -math.log(alpha)
            rounding = dot_error(len(high) + 8.0) * (1 + abs(logs[0]) + logs[1]) / tilt
            rounding += 8 * EPS * (abs(top) + span)
            end = top + sum(logs) / tilt + allowance("atoms: rounding of Chernoff's end", rounding)
            best = min(best, end)
        return float(best)

    def mass_within(self, place: Range) -> float:
        return float(self.mass[(place.low <= self.low) & (self.high <= place.high)].sum())
