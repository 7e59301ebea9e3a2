"""A law that takes few values, each known up to rounding."""

import math
from dataclasses import dataclass

import numpy as np

from returnci.core.results import Range
from returnci.law.envelope import Envelope
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats

_UNDERFLOW = 1e-250  # Validity: each product loses under 1e-307, and there are far fewer than 1e57.
_TILTS = np.geomspace(1e-2, 1e5, 1_000)  # Width only: those tried, times the span of the atoms.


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
        beyond = np.append(0, np.cumsum(self.mass[by_high])[:-1]) * (1 + self.error) + _UNDERFLOW
        reached = np.cumsum(self.mass[by_low]) * (1 - self.error) - _UNDERFLOW
        return Envelope.of(high[by_high], beyond, low[by_low], reached)

    def chernoff(self, sign: int, alpha: float) -> float:
        """Chernoff's end for sign times the return. Every atom must be finite."""
        high = self.high if sign > 0 else -self.low
        top, span = float(high.max()), float(np.ptp(high))
        best = top
        for tilt in _TILTS / span if span > 0 else ():
            mean = _UNDERFLOW + (1 + self.error) * float(self.mass @ np.exp(tilt * (high - top)))
            logs = math.log(mean), -math.log(alpha)
            rounding = dot_error(len(high) + 8.0) * (1 + abs(logs[0]) + logs[1]) / tilt
            best = min(best, top + sum(logs) / tilt + rounding + 8 * EPS * (abs(top) + span))
        return float(best)

    def mass_within(self, place: Range) -> float:
        return float(self.mass[(place.low <= self.low) & (self.high <= place.high)].sum())
