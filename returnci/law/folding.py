"""An engine for a law whose rare runs lie far from its bulk, on either side.

A tilt weighs far returns so heavily that a series must span them. With no tilt they can be left to
wrap around, since they only add to the chance of an interval: P(x <= R <= y) is at most the mean of
a periodic function above the interval's indicator, whatever the period. That carries a bound on the
tail from y to x. Each round so carries the last one's bounds inward, with a shorter period.
Vaaler's polynomials lie above and below the sawtooth of which such indicators are made.
"""

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from returnci.core.allowances import allowance
from returnci.law.envelope import Envelope
from returnci.law.tail import Aim, Found, Tail, chernoff_envelope
from returnci.law.transform import Accuracy, Complexes, Law, Surrogate
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import OverBudget, Work

# Speed and width only: the first and the greatest count of frequencies, the points of the grid for
# each and what one costs, and the share of the tolerance that a round may lose at first.
_FEWEST, _MOST, _POINTS, _POINT_COST, _LOSS = 1_024, 1 << 18, 4, 500, 0.2
_CHEAP = 6e7  # The same: a round may always take so many operations.
_REACHES = np.geomspace(1 / 4096, 0.49, 40)  # The same: where to carry from, in periods.


class Folding:
    blind = False

    def __init__(self, law: Law, tails: Mapping[int, Tail], tolerance: float) -> None:
        self._law, self._tails, self._tolerance = law, tails, tolerance
        self._count, self._loss, self._rounds = _FEWEST, _LOSS, 0
        self._period, self._level = math.inf, math.inf  # those of the last round
        self._each = 0.0  # and the operations of a frequency, as last seen

    def price(self, sign: int, aim: Aim) -> float:
        each = self._each or min(tail.tilt_cost for tail in self._tails.values())
        return math.inf if self._count > _MOST else 1e7 + self._count * each

    def refine(self, sign: int, aim: Aim, work: Work) -> Found | None:
        with suppress(OverBudget):
            if found := self._round(sign, aim, work):
                return {sign: found, -sign: found.mirrored()}
        self._count = 2 * _MOST  # There is no more to give.
        return None

    def _round(self, sign: int, aim: Aim, work: Work) -> Envelope | None:
        law, wanted = self._law, self._loss * aim.level * min(self._tolerance, aim.precision)
        if wanted < self._level / 2:  # Chernoff's ends are the first bounds to be carried.
            for side, tail in self._tails.items():
                tail.learn(chernoff_envelope(law, side, wanted / 4, law.guide.std / 100, work))
            self._level = wanted
        known = self._tails[sign].envelope & self._tails[-sign].envelope.mirrored()
        period = self._next_period(known, aim, wanted)
        count = int(np.clip(2 * period / aim.resolution, _FEWEST, self._count))
        accuracy = Accuracy(max(aim.resolution, period / count) / 32, wanted / 8)
        surrogate = law.surrogate(sign, accuracy, work)
        if not (math.isfinite(period) and (line := surrogate.transform.tilted(0.0, work))):
            return None
        scale, before = math.exp(line.cumulant), work.left
        values, errors = line.characteristic(2 * math.pi / period, range(count), wanted / 8, work)
        if len(values) <= 1:
            return None
        self._each = (before - work.left) / len(values) + _POINTS * _POINT_COST
        self._count = max(self._count, min(int(_CHEAP / self._each), _MOST // 16))
        return _carried(known, surrogate, aim.x, period, scale * values, scale * errors, work)

    def _next_period(self, known: Envelope, aim: Aim, wanted: float) -> float:
        """The shortest at which little is lost, to far returns and to the doubt where it starts."""
        periods = 32 * aim.resolution * 1.5 ** np.arange(120)
        high, low = known.high[-1], known.low[0]  # Some runs may never end.
        far = known.tail(aim.x + periods / 2, strict=True)[1] - high
        far += low - known.tail(aim.x - periods / 2, strict=True)[0]
        loss = np.zeros(len(periods))
        for side in (-1, 1):
            least, most = known.tail(aim.x + side * np.outer(periods, _REACHES), strict=True)
            loss += (most - least + np.outer(far, _REACHES)).min(axis=1)
        self._rounds += 1
        # Each round keeps what the earlier ones lost, and loses more only if it must to gain much.
        choices = [float(periods[np.argmax(loss <= loss.min() + k * wanted)]) for k in (1, 3, 6)]
        needed = max(self._period / 8, self._count * aim.resolution)
        period = next((each for each in choices if each <= needed), choices[0])
        if (
            period / self._count < aim.resolution / 4
            and self._period / self._count < aim.resolution
        ):
            # Enough frequencies have not helped, so the rounds begin again and lose less.
            self._loss /= 4
            period = float(periods[np.argmax(loss <= loss.min() + wanted / 4)])
        elif period > self._period / 3:
            self._count *= 4
        self._period = period
        return period * (1 + 0.1 * math.sin(self._count + self._rounds))  # to miss a far atom


def _carried(
    known: Envelope,
    surrogate: Surrogate,
    near: float,
    period: float,
    values: Complexes,
    errors: Floats,
    work: Work,
) -> Envelope:
    """The bounds within half a period of a point, from those that are known there."""
    count, shift = len(values), surrogate.shift
    points = 1 << (_POINTS * count - 1).bit_length()
    work.spend(points * _POINT_COST)
    origin, reach, share = near - period / 2, abs(near) + period, np.arange(points) / points
    k, x = np.arange(count), origin + period * share
    terms, t = values * np.exp(-2j * np.pi * k * (origin / period)), k[1:] / count
    sawtooth = np.append(0, ((1 - t) / np.tan(np.pi * t) + 1 / np.pi) / count)
    fejer = np.append(0.5, 1 - t) / count
    # The folded distribution function, up to a constant, and how far the polynomial may be from it.
    folded = values[0].real * share - np.fft.fft(sawtooth * terms, points).imag
    doubt = allowance("folding: the edges of an interval", np.fft.fft(fejer * terms, points).real)
    rounding = 64 * EPS * (64 + k * (reach / period)) * (np.abs(values) + errors)
    errors = allowance("folding: the errors of the transform", errors + rounding, rounding)
    doubt = doubt + (np.abs(sawtooth) + fejer + (k == 0)) @ errors
    slack = 16 * EPS * (reach + max(-shift.low, shift.high))
    below, above = x + shift.low - slack, x + shift.high + slack
    lost = allowance("folding: unfinished runs", surrogate.unfinished)
    high = known.tail(below, strict=True)[1] + folded + doubt
    high = np.minimum.accumulate((high + 8 * EPS * np.abs(high))[::-1])[::-1] - folded + doubt
    low = known.tail(above, strict=False)[0] + folded - doubt
    low = np.maximum.accumulate(low - 8 * EPS * np.abs(low)) - folded - doubt
    return Envelope.of(above, high + lost, below, low - lost)
