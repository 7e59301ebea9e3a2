"""Bounds on a tail from finitely many values of the transform M.

A tilt is a real argument t of M, and C(t) = log M(t). Every t > 0 gives Chernoff's bound,
P(X >= x) <= exp(C(t) - t x).

P(X >= x) = E[exp(t y) g(y)], with y = X - x and g(y) = exp(-t y) for y >= 0, else 0. Graham and
Vaaler's band-limited functions lie above and below g. Made periodic they are trigonometric
polynomials, whose means are sums of values of M. Any tilt t, period P and count N give valid
bounds, about P / N apart. docs/derivations/sharp.md has the derivation.
"""

import math
from collections.abc import Callable

import numpy as np

from returnci.core.allowances import allowance
from returnci.law.envelope import Envelope
from returnci.law.transform import Complexes, Line, Surrogate
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import Work

# Speed and width only: every tilt gives a valid bound.
_STRIDES = (4, 32, 256, 256, 256)  # how far each pass may extend the table; large tilts are slow
_FEWEST, _MOST = 10, 40  # tilts in a pass
_DEAREST = 8  # how many times its usual cost a pass may take
# Where a tilt takes more operations than this, the first pass is these multiples of the guess. The
# outer ones wait until more than Chernoff's end is asked for, if a second pass costs little more.
_DEAR, _INNER, _OUTER = 1e6, np.array([0.76, 0.91, 1.09, 1.3]), np.array([0.62, 1.9, 2.6])
_MOST_TILT = 1e190
_HEADROOM = math.log(10)  # how far a series' scale may pass the bound at x, or the level
# Speed and width only. The grid is this much finer than P / N, within a limit on its points.
_OVERSAMPLING, _LEAST_OVERSAMPLING, _POINTS = 16, 4, 1 << 16
_POINT_COST = 600


class Cumulants:
    """A table of upper bounds on C, grown toward the tilts that a question needs."""

    def __init__(self, surrogate: Surrogate, top: float, guess: float, work: Work) -> None:
        """The first pass, around the tilt `guess`, is always made. Nothing above `top` matters."""
        self._transform = surrogate.transform
        self._greatest, self._top, self._work = surrogate.greatest, top, work
        self.tilts: Floats = np.zeros(0)
        self.values: Floats = np.zeros(0)
        self._put_off: Floats = np.zeros(0)
        # Tilts are nearly free until they cost as much as the steps themselves.
        self._fixed = self._transform.cost(0)
        self._each = self._transform.cost(1) - self._fixed
        self._count = int(np.clip(2 * self._fixed / self._each, _FEWEST, _MOST))
        # Widely spread values make a pass dearer than its estimate, so a large one is tried first.
        self._seen = self._each  # what a tilt took in the last pass
        if self._fixed + _DEAREST * self._count * self._each > work.left:
            self._add(guess * np.array([0.6, 1.05]))
        count = self._affordable(self._count)
        if count >= len(_INNER) + len(_OUTER) and self._each > _DEAR:
            waiting = self._each > self._fixed
            self._add(guess * (_INNER if waiting else np.append(_INNER, _OUTER)))
            self._put_off = guess * _OUTER if waiting else np.zeros(0)
        elif count > 1 or len(self.tilts) == 0:
            reach = min(max(1.5, count / 4.8), 5)
            self._add(guess * np.geomspace(0.7 / reach, reach, max(count, 2)))

    def _affordable(self, count: int) -> int:
        """At most this many tilts, within half the work that is left."""
        return int(np.clip((self._work.left / 2 - self._fixed) / self._seen, 0, count))

    def _add(self, tilts: Floats) -> None:
        tilts, before = np.minimum(tilts, _MOST_TILT), self._work.left
        values, errors = self._transform.cumulants(tilts, self._work)
        self._seen = max(self._each, (before - self._work.left - self._fixed) / len(tilts))
        self.tilts, order = np.unique(np.append(self.tilts, tilts), return_index=True)
        values = values + allowance("chernoff: the error of the transform", errors)
        self.values = np.append(self.values, values)[order]

    def _catch_up(self) -> None:
        if len(tilts := self._put_off):
            self._put_off = tilts[:0]
            self._add(tilts)

    def _least(self, score: Callable[[], Floats], fine: float, margin: float = 1.0) -> int:
        """The position of the tilt with the least score, once its neighbours are near enough.

        The table goes on for `margin` times that tilt, unless larger ones can tell nothing new.
        """
        if margin > 1 or int(score().argmin()) in (0, len(self.tilts) - 1):
            self._catch_up()
        for stride in _STRIDES:
            tilts, best = self.tilts, int(score().argmin())
            count = self._count
            if best == 0:
                more = tilts[0] * np.geomspace(1 / 2, 2.0**-12, count)
            elif tilts[best] * margin >= tilts[-1] and not self._saturated():
                more = tilts[-1] * np.geomspace(1.25, stride, count)
            elif best == len(tilts) - 1:
                break
            else:
                low, high = tilts[best - 1], tilts[best + 1]
                count = min(count, 2 * math.ceil(math.log(high / low) / math.log(fine) / 2))
                if count <= 2:
                    break
                more = np.geomspace(low, high, count + 2)[1:-1]
            if (affordable := self._affordable(count)) < min(count, 4):
                break
            self._add(np.geomspace(more[0], more[-1], affordable))
        return int(score().argmin())

    def _saturated(self) -> bool:
        """Whether the largest tilts see only the top of the range, or give no bound."""
        if not np.isfinite(self.values[-1]) or self.tilts[-1] == _MOST_TILT:
            return True
        slope = (self.values[-1] - self.values[-2]) / (self.tilts[-1] - self.tilts[-2])
        return bool(self.tilts[-1] * (self._top - slope) < 0.01)

    def _ends(self, level: float) -> Floats:
        size = np.abs(self.values) - math.log(level)
        rounding = allowance("chernoff: rounding", 8 * EPS * size)
        return (self.values - math.log(level) + rounding) / self.tilts

    def end(self, level: float) -> float:
        """An x with P(X >= x) <= level, from the tilts already in the table."""
        self._catch_up()
        return float(self._ends(level).min())

    def best_end(self, level: float) -> float:
        self._least(lambda: self._ends(level), fine=1.2)
        return float(self._ends(level).min())

    def log_bound(self, x: float) -> float:
        """The log of Chernoff's bound at x, to guide a search."""
        self._catch_up()
        return min(0.0, float((self.values - self.tilts * x).min()))

    def periods(self, x: float, level: float, leak: float) -> Floats:
        """For each tilt, the shortest period whose wrap-around at x is below `leak`.

        It is infinite where the tilt would weigh other returns far above those near x.
        """
        tilts, cost = self.tilts, -math.log(leak)
        exponent = self.values - tilts * x
        gaps = tilts - tilts[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            beyond = np.where(gaps > 0, (exponent + cost) / gaps, np.inf).min(axis=1)
        period = np.maximum(cost / tilts, np.minimum(beyond, 1.1 * (self._greatest - x)))
        allowed = exponent <= _HEADROOM + max(self.log_bound(x), math.log(level))
        return np.where(allowed, period, np.inf)

    def plan(self, x: float, level: float, leak: float, shortest: float) -> tuple[float, float]:
        """A tilt and a period for a series that is to be tight near x."""

        def score() -> Floats:
            return np.maximum(self.periods(x, level, leak), shortest)

        best = self._least(score, fine=1.45, margin=2.5)
        return float(self.tilts[best]), float(score()[best])

    def wrap_around(self, x: Floats, tilt: float, period: float) -> Floats:
        """A bound on what the copies of g, a period apart, add to P(X > x)."""
        decay = (self.tilts - tilt) * period
        usable = (decay > 1e-3) & np.isfinite(self.values)
        tilts, decay = self.tilts[usable], decay[usable]
        logs = self.values[usable] - decay - np.log(-np.expm1(-decay))
        reach = period + np.abs(x).max(initial=0)
        logs += 16 * EPS * (np.abs(self.values[usable]) + tilts * reach)
        least = np.full(len(x), np.inf)
        if len(x) and len(tilts):
            # The best tilt changes slowly with x, so a few serve for all.
            probes = np.linspace(x[0], x[-1], 7)[:, None]
            for best in np.unique((logs - tilts * probes).argmin(axis=1)).tolist():
                np.minimum(least, logs[best] - tilts[best] * x, out=least)
        out_of_reach = x + period * (1 - 1e-9) > self._greatest + 8 * EPS * np.abs(x)
        above = np.where(out_of_reach, 0.0, np.exp(least))
        above = allowance("series: the copies from above", above, np.zeros(len(x)))
        below = allowance("series: the copies from below", 1 / np.expm1(tilt * period))
        return (above + below) * (1 + allowance("series: rounding of the copies", 1e-9))


def coefficients(rate: float, count: int) -> tuple[Complexes, Complexes]:
    """Those of the polynomials below and above g, for k < count. `rate` is t P / N."""
    f = np.arange(count) / count
    v = -1 / np.expm1(-rate - 2j * np.pi * (f - np.rint(f)))
    above = (1 - f) * v + rate * (v[0] - v) / (2j * np.pi)
    return above - (1 - f), above


class Series:
    """The values of M at one tilt and period. More are added as they are needed."""

    def __init__(self, tilted: Line, tilt: float, period: float, negligible: float) -> None:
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

    def envelope(self, near: float, surrogate: Surrogate, table: Cumulants, work: Work) -> Envelope:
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
        rounding = allowance("series: rounding of the FFT", rounding)
        errors = allowance("series: the errors of the transform", self._errors)
        under, over = (weight @ (np.abs(c) * errors + rounding) for c in (below, above))

        log_scale = self._tilted.cumulant - tilt * x
        useful = np.abs(log_scale) < 690
        x, scale = x[useful], np.exp(log_scale[useful])
        low, high = (np.fft.fft(c * terms, points).real[useful] for c in (below, above))
        with np.errstate(over="ignore"):
            copies = allowance("series: the wrap-around", table.wrap_around(x, tilt, period))
            low = scale * (low - under) - copies
            high = scale * (high + over)
        slack = allowance("series: rounding of the grid", 8 * EPS * reach)
        return surrogate.envelope(x, low, high, slack)
