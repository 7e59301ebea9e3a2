"""An engine for the time to a target, and for any return that only flows, and always one way.

Divide each state's rates by its income, and the return is the time at which the run ends. Let a
clock tick at the fastest of those rates. The chance s(k) of outlasting k ticks is a power of one
matrix, and the tail is the mean of s over a Poisson number of ticks. Since s falls, its values on a
grid bound that mean. Squaring reaches far along the grid, however stiff the chain.
"""

import math
from collections import deque
from typing import Any

import numpy as np
import scipy
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.law.envelope import Envelope
from returnci.law.motion import MOST_DENSE
from returnci.law.tail import Aim, Found
from returnci.model.rates import RateChain
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import Work

# Validity. Smaller entries, which would slow a product, are dropped; a Poisson law has less than
# the second number beyond `_spread`; and its computed chances err by less than the third.
_FAINT, _OUTSIDE, _POISSON_ERROR = 1e-150, 1e-17, 1e-8
# Speed and width only: the least and the most powers that fill in the grid; the points of a first
# round, and of any; and the operations of a call.
_BITS, _MOST_BITS, _FIRST_POINTS, _MOST_POINTS, _CALL_COST = 5, 13, 64, 2_048, 10_000
# The same: the states of a matrix that is dense from the start, the ticks whose chances are summed,
# the most in all, and the share of the work after which a slow chain is given up.
_FEW_STATES, _FEW_TICKS, _MOST_TICKS, _TRIAL = 100, 2_000, 1e12, 0.05
_FIRST = np.r_[np.linspace(0, 0.9, 6), np.linspace(0.985, 1.015, 10)]  # The same: times a guess.
_LOOK, _SETTLED = 16, 1e-4  # The same: ticks between looks for a settled chain, and its error.


def suits(chain: RateChain) -> bool:
    """For a run with no horizon and no discount."""
    regime = chain.last
    income = regime.income[~regime.finished]
    plain = len(chain.regimes) == 1 and not regime.paid.any() and regime.exit.any()
    return bool(plain and (income.min() > 0 or income.max() < 0))


def _spread(mean: Any) -> Any:
    return 9 * mean**0.5 + 30


def _counted(counts: Floats, mean: Floats) -> tuple[Floats, Floats]:
    """A lower bound on P(N <= count) and an upper one on P(N < count), but for rounding.

    A normal tail lies between the two ("Improved Inequalities for the Poisson and Binomial
    Distribution and Upper Tail Quantile Functions"). Where one tick matters, they are summed.
    """
    mean, first = mean + 1e-280, counts[:, :1]
    if counts.max() > _FEW_TICKS:
        excess = counts - mean
        divergence = scipy.special.xlog1py(counts, excess / mean) - excess
        return (scipy.special.ndtr(np.sign(excess) * np.sqrt(2 * np.abs(divergence))),) * 2
    place = (counts - first).astype(np.intp)
    every = first.astype(np.intp) + np.arange(place.max() + 1)
    factorials = scipy.special.gammaln(np.arange(every.max() + 1) + 1)
    sums = np.cumsum(np.exp(every * np.log(mean) - mean - factorials[every]), axis=1)
    fewer = np.take_along_axis(sums, np.maximum(place - 1, 0), axis=1)
    return np.take_along_axis(sums, place, axis=1), fewer * (place > 0)


class Passage:
    blind = True

    def __init__(self, chain: RateChain, trapped: float) -> None:
        regime, live = chain.last, ~chain.last.finished
        size, place, income = int(live.sum()), np.cumsum(live) - 1, regime.income[live]
        exits = regime.exit[live] / np.abs(income)
        self._tick, self._way = 1 / float(exits.max()), int(np.sign(income[0]))
        inside, every = live[regime.target], np.arange(size)
        source, target = place[regime.source[inside]], place[regime.target[inside]]
        moves = np.append(regime.rate[inside] / np.abs(income)[source], exits.max() - exits)
        cells = np.append(target, every), np.append(source, every)
        self._step: Any = sparse.csr_array((moves * self._tick, cells), (size, size))
        self._step = self._step.toarray() if size <= _FEW_STATES else self._step
        self._start, self._trapped, self._small = chain.start[live], trapped, size <= MOST_DENSE
        crowd = size if self._small else np.bincount(target).max()
        self._error = 5 * dot_error(float(np.diff(regime.first).max() + crowd))
        self._strides = size / 2 + 16  # so many products with a vector cost about two squarings
        self._each = _CALL_COST + 2 * len(moves) + size
        self._ticks, self._going, self._spacing = np.zeros(1), np.ones(1), math.inf  # the grid of s
        self._drift = 0.0  # the relative error that each tick of the grid adds, beyond rounding
        self._opened: set[int] = set()

    def price(self, sign: int, aim: Aim) -> float:
        if math.isnan(aim.x):  # A first round is cheaper than the transform, or gives up at once.
            return math.inf if sign in self._opened else float(sign != self._way)
        span, spacing = self._needs(aim)
        if self._covers(span, spacing):
            return 3e7
        return 3e7 + (len(self._start) ** 3 if self._small else 2 * span * self._each)

    def _needs(self, aim: Aim) -> tuple[float, float]:
        """In ticks, how far the grid must reach and how fine it must be."""
        span = (1.25 * abs(aim.x) + aim.width / 16) / self._tick
        return span, max(1.0, aim.resolution / self._tick / 4)

    def _covers(self, span: float, spacing: float) -> bool:
        return bool(self._ticks[-1] >= span + _spread(span) and self._spacing <= spacing)

    def refine(self, sign: int, aim: Aim, work: Work) -> Found | None:
        if math.isnan(aim.x):
            level = aim.level if sign == self._way else 1 - aim.level
            self._opened.add(sign)
            enough = min(level, self._trapped + aim.level) * 0.9 + self._trapped * 0.1
            if self._going[-1] >= enough and not self._follow(math.inf, enough, _BITS, work):
                return None
            # Where ticks are many, the quantile is near the tick at which s passes the level.
            guess, last = self._ticks[np.argmax(self._going < level)], self._ticks[-1]
            found = self._envelope(np.append(guess * _FIRST, last))
            for _ in range(2):
                known = found.quantile(level)
                low, high = np.clip(np.array([known.low, known.high]) / self._tick, 0, last)
                if high - low > guess / 100:
                    found &= self._envelope(np.linspace(low, high, _FIRST_POINTS))
        else:
            span, spacing = self._needs(aim)
            bits = int(np.clip(math.log2(4 * span / spacing / self._strides), _BITS, _MOST_BITS))
            if not self._covers(span, spacing) and not self._follow(1.5 * span, -1.0, bits, work):
                return None
            step, centre = aim.resolution / self._tick / 2, abs(aim.x) / self._tick
            near = centre + step * (np.arange(_MOST_POINTS // 2) - _MOST_POINTS // 4)
            x: Floats = np.r_[np.linspace(0, span, _MOST_POINTS // 2), near]
            found = self._envelope(x[(x >= 0) & (x <= span)])
            work.spend(3e7)
        return {self._way: found, -self._way: found.mirrored()}

    def _follow(self, span: float, enough: float, bits: int, work: Work) -> bool:
        """Make the grid, up to a span or until s is below `enough`. False if that is too dear."""
        matrix, here, stride, allowed = self._step, self._start, 1, max(work.left, 1.0)
        ticks, found, powers = [0.0], [here if self._small else here.sum()], deque[Any](maxlen=bits)
        size, going = len(here), 1.0
        while ticks[-1] < (end := min(span + _spread(span), _MOST_TICKS)):
            if math.isinf(span):  # A guess, from how fast s has fallen so far.
                end = ticks[-1] * math.log(enough) / math.log(min(going, 1 - EPS))
            if self._small and ticks[-1] >= 2 * stride and end - ticks[-1] > stride * self._strides:
                if sparse.issparse(matrix) and 25 * matrix.nnz > size**2:
                    matrix = matrix.toarray()
                entries = matrix.data if sparse.issparse(matrix) else matrix
                entries[entries < _FAINT] = 0
                powers.append(matrix)
                matrix, stride = matrix @ matrix, 2 * stride
                work.spend(size**3 / 10)
            work.spend(self._each)
            before, here = here, matrix @ here
            ticks.append(ticks[-1] + stride)
            found.append(here if self._small else here.sum())
            if math.isinf(span) and (going := float(here.sum())) < enough:
                span = ticks[-1]
            look = not self._small and len(ticks) % _LOOK == 0
            if look and self._settled(before, here, found, span, enough):
                return True
            trial = not self._small and work.left < (1 - _TRIAL) * allowed
            if trial and (end - ticks[-1]) * self._each > work.left:
                return False
        # The shorter powers act on the end of a run, and fill in the grid.
        late, self._spacing = np.ones((1, len(here))), stride / 2 ** len(powers)
        for power in powers:
            late = np.vstack([late, late @ power])
        every = np.add.outer(ticks, self._spacing * np.arange(len(late)))
        self._ticks, first = np.unique(every, return_index=True)
        values = np.array(found) @ late.T if self._small else np.array(found)
        self._going = np.minimum.accumulate(values.ravel()[first])
        return True

    def _settled(
        self, before: Floats, here: Floats, found: list[Any], span: float, enough: float
    ) -> bool:
        """Finish the grid at once, if a tick shrinks every state's chance by nearly one factor.

        No entry of the matrix is negative, so later ticks keep within the same two factors.
        """
        with np.errstate(all="ignore"):
            ratios = here / before
        least, most, now = float(np.nanmin(ratios)), float(np.nanmax(ratios)), len(found) - 1
        if not 0 < least <= most < 1:
            return False
        if math.isinf(span):
            span = now + math.log(enough / found[-1]) / math.log(most)
        end, doubt = span + _spread(span), most / least - 1
        if end * (doubt + self._error) > _SETTLED or end <= now:
            return False
        self._drift = allowance("passage: the factors of a settled chain", doubt)
        self._spacing = 1 + (end - now) // _FEW_TICKS // 8
        later = np.arange(1, (end - now) / self._spacing + 2) // 1 * self._spacing
        self._ticks = np.r_[np.arange(now + 1), now + later]
        self._going = np.minimum.accumulate(np.r_[found, found[-1] * most**later])
        return True

    def _envelope(self, x: Floats) -> Envelope:
        """At these mean numbers of ticks."""
        ticks, spread = self._ticks, _spread(x)
        first = np.maximum(np.searchsorted(ticks, x - spread, "right") - 1, 0)
        width = int((np.searchsorted(ticks, x + spread) - first).max()) + 1
        window = np.minimum(first[:, None] + np.arange(width + 1), len(ticks) - 1)
        counts, going = ticks[window], self._going[window]
        (within, fewer), falls = _counted(counts, x[:, None]), -np.diff(going, append=0.0)
        short = allowance("passage: the ticks between", fewer[:, 1:], unpaid=within[:, :-1])
        low, high = (falls * within).sum(axis=1), (falls[:, :-1] * short).sum(axis=1) + going[:, -1]
        rounding = (self._error + self._drift + 200 * EPS) * (counts[:, -1] + width)
        slack = allowance("passage: rounding", rounding + _POISSON_ERROR)
        high += allowance("passage: what is left out", 2 * _OUTSIDE)
        x, grown = x * self._tick, np.exp(np.minimum(slack, 100))
        return Envelope.of(x * (1 + EPS), high * grown, x * (1 - EPS), low / grown)
