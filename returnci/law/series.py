"""Bounds on a tail from finitely many values of the transform.

P(X >= x) = E[exp(t y) g(y)], with y = X - x and g(y) = exp(-t y) for y >= 0, else 0. Graham and
Vaaler's band-limited functions lie above and below g. Made periodic they are trigonometric
polynomials, whose means are sums of values of M. Any tilt t, period P and count N give valid
bounds, about P / N apart. docs/sharp.md has the derivation.
"""

import math

import numpy as np

from returnci.law.cumulants import Cumulants
from returnci.law.envelope import Envelope
from returnci.law.transform import Complexes, StandIn, Tilted
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import Work

# Speed and width only. The grid is this much finer than P / N, within a limit on its points.
_OVERSAMPLING, _LEAST_OVERSAMPLING, _POINTS = 16, 4, 1 << 16
_POINT_COST = 600


def coefficients(rate: float, count: int) -> tuple[Complexes, Complexes]:
    """Those of the polynomials below and above g, for k < count. `rate` is t P / N."""
    f = np.arange(count) / count
    v = -1 / np.expm1(-rate - 2j * np.pi * (f - np.rint(f)))
    above = (1 - f) * v + rate * (v[0] - v) / (2j * np.pi)
    return above - (1 - f), above


class Series:
    """The values of M at one tilt and period. More are added as they are needed."""

    def __init__(self, tilted: Tilted, tilt: float, period: float, negligible: float) -> None:
        self._tilted, self._negligible = tilted, negligible
        self.tilt, self.period = tilt, period
        self._values: Complexes = np.zeros(0, dtype=complex)
        self._errors: Floats = np.zeros(0)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def resolution(self) -> float:
        return self.period / max(1, len(self))

    def extend(self, count: int, work: Work) -> bool:
        """Go up to this many frequencies, or as far as the work allows. Say if any were added."""
        count = min(count, int(work.left / (2 * _LEAST_OVERSAMPLING * _POINT_COST)))
        values, errors = self._tilted.characteristic(
            2 * math.pi / self.period, range(len(self), count), self._negligible, work
        )
        self._values = np.append(self._values, values)
        self._errors = np.append(self._errors, errors)
        return len(values) > 0

    def envelope(self, near: float, stand_in: StandIn, table: Cumulants, work: Work) -> Envelope:
        """The bounds within half a period of a point."""
        count, tilt, period = len(self), self.tilt, self.period
        fineness = min(_OVERSAMPLING, max(_LEAST_OVERSAMPLING, _POINTS // count))
        points = 1 << (fineness * count - 1).bit_length()
        work.spend(points * _POINT_COST)
        origin, reach = near - period / 2, abs(near) + period
        x = origin + period * (np.arange(points) / points)

        frequency = np.arange(count) * (2 * math.pi / period)
        weight = np.where(frequency > 0, 2, 1) / count
        terms = weight * self._values * np.exp(-1j * frequency * origin)
        below, above = coefficients(tilt * period / count, count)
        size = abs(self._tilted.cumulant) + tilt * reach
        rounding = 16 * EPS * (count + 64 + size + frequency * reach) * (np.abs(above) + 1)
        under, over = (weight @ (np.abs(c) * self._errors + rounding) for c in (below, above))

        log_scale = self._tilted.cumulant - tilt * x
        useful = np.abs(log_scale) < 690
        x, scale = x[useful], np.exp(log_scale[useful])
        low, high = (np.fft.fft(c * terms, points).real[useful] for c in (below, above))
        with np.errstate(over="ignore"):
            low = scale * (low - under) - table.wrap_around(x, tilt, period)
            high = scale * (high + over)
        return stand_in.envelope(x, low, high, slack=8 * EPS * reach)
