"""An engine for the time to a target, and for any return that only flows, and always one way.

Divide each state's rates by its income, and the return is the time at which the run ends. Let a
clock tick at the fastest of those rates. The chance s(k) of outlasting k ticks is a power of one
matrix, and the tail is the mean of s over a Poisson number of ticks. Since s falls, its values on a
grid bound that mean. Squaring reaches far along the grid, however stiff the chain.
"""

import math
from collections import deque
from collections.abc import Callable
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
# the second number beyond `_spread`; and scipy's distribution function errs by less than the third.
_FAINT, _OUTSIDE, _POISSON_ERROR = 1e-150, 1e-17, 1e-8
# Speed and width only: the products between two squarings; the least and the most powers that fill
# in the grid; the points of a first round, twice, and of any; and the operations of a call.
_STRIDES, _BITS, _MOST_BITS, _FIRST_POINTS, _MOST_POINTS, _CALL_COST = 16, 5, 13, 24, 2_048, 10_000
_MOST_TICKS = 1e12


def suits(chain: RateChain) -> bool:
    """For a run with no horizon and no discount."""
    regime = chain.last
    income = regime.income[~regime.finished]
    plain = len(chain.regimes) == 1 and not regime.paid.any() and regime.exit.any()
    return bool(plain and (income.min() > 0 or income.max() < 0))


def _spread(mean: Any) -> Any:
    return 9 * np.sqrt(mean) + 30


class Passage:
    blind = True

    def __init__(self, chain: RateChain, trapped: float, mean: Callable[[], float]) -> None:
        """The mean only tells whether a chain that is too large to square is worth following."""
        regime, live = chain.last, ~chain.last.finished
        size, place, income = int(live.sum()), np.cumsum(live) - 1, regime.income[live]
        exits = regime.exit[live] / np.abs(income)
        self._tick, self._way = 1 / float(exits.max()), int(np.sign(income[0]))
        inside, every = live[regime.target], np.arange(size)
        source, target = place[regime.source[inside]], place[regime.target[inside]]
        moves = np.append(regime.rate[inside] / np.abs(income)[source], exits.max() - exits)
        cells = np.append(source, every), np.append(target, every)
        self._step = sparse.csr_array((moves * self._tick, cells), shape=(size, size))
        self._start, self._trapped, self._small = chain.start[live], trapped, size <= MOST_DENSE
        crowd = size if self._small else np.bincount(target).max()
        self._error = 5 * dot_error(float(np.diff(regime.first).max() + crowd))
        self._each = _CALL_COST + 2 * self._step.nnz + size
        self._usual = 0.0 if self._small else 2 * abs(mean()) / self._tick
        self._ticks, self._going, self._spacing = np.zeros(1), np.ones(1), math.inf  # the grid of s
        self._opened: set[int] = set()

    def price(self, sign: int, aim: Aim) -> float:
        if math.isnan(aim.x):  # A first round is cheaper than the transform, or gives up at once.
            return math.inf if sign in self._opened else 0.0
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
            found = self._envelope(np.linspace(0, last := self._ticks[-1], _FIRST_POINTS))
            near = found.quantile(level)
            low, high = np.clip(np.array([near.low, near.high]) / self._tick, 0, last)
            found &= self._envelope(np.linspace(low, high, _FIRST_POINTS))
        else:
            span, spacing = self._needs(aim)
            bits = int(np.clip(math.log2(4 * span / spacing / _STRIDES), _BITS, _MOST_BITS))
            if not self._covers(span, spacing) and not self._follow(1.5 * span, -1.0, bits, work):
                return None
            step, centre = aim.resolution / self._tick / 2, abs(aim.x) / self._tick
            near = centre + step * (np.arange(_MOST_POINTS // 2) - _MOST_POINTS // 4)
            x = np.append(np.linspace(0, span, _MOST_POINTS // 2), near)
            found = self._envelope(x[(x >= 0) & (x <= span)])
            work.spend(3e7)
        return {self._way: found, -self._way: found.mirrored()}

    def _follow(self, span: float, enough: float, bits: int, work: Work) -> bool:
        """Make the grid, up to a span or until s is below `enough`. False if that is too dear."""
        matrix, here, stride = self._step, self._start, 1
        ticks, found, powers = [0.0], [here if self._small else here.sum()], deque[Any](maxlen=bits)
        while ticks[-1] < min(span + _spread(span), _MOST_TICKS):
            if self._small and len(ticks) % _STRIDES == 0:
                if sparse.issparse(matrix) and matrix.nnz > len(here) ** 2 / 40 - 100:
                    matrix = matrix.toarray()
                entries = matrix.data if sparse.issparse(matrix) else matrix
                entries[entries < _FAINT] = 0
                powers.append(matrix)
                matrix, stride = matrix @ matrix, 2 * stride
                work.spend(len(here) ** 3 / 10)
            work.spend(self._each)
            if max(self._usual - ticks[-1], 0) * self._each > work.left:
                return False
            here = here @ matrix
            ticks.append(ticks[-1] + stride)
            found.append(here if self._small else here.sum())
            if math.isinf(span) and here.sum() < enough:
                span = ticks[-1]
        # The shorter powers act on the end of a run, and fill in the grid.
        late, self._spacing = np.ones((len(here), 1)), stride / 2 ** len(powers)
        for power in powers:
            late = np.hstack([late, power @ late])
        every = np.add.outer(ticks, self._spacing * np.arange(late.shape[1]))
        self._ticks, first = np.unique(every, return_index=True)
        going = np.array(found) @ late if self._small else np.array(found)
        self._going = np.minimum.accumulate(going.ravel()[first])
        return True

    def _envelope(self, x: Floats) -> Envelope:
        """At these mean numbers of ticks."""
        ticks, spread = self._ticks, _spread(x)
        first = np.maximum(np.searchsorted(ticks, x - spread, "right") - 1, 0)
        width = int((np.searchsorted(ticks, x + spread) - first).max()) + 1
        window = np.minimum(first[:, None] + np.arange(width + 1), len(ticks) - 1)
        counts, going = ticks[window], self._going[window]
        within, falls = scipy.special.pdtr(counts, x[:, None]), -np.diff(going, append=0.0)
        short = within[:, :-1]  # the chance of fewer ticks than the next on the grid
        if self._spacing > 1:
            short = allowance(
                "passage: the ticks between",
                scipy.special.pdtr(counts[:, 1:] - 1, x[:, None]),
                short,
            )
        low, high = (falls * within).sum(axis=1), (falls[:, :-1] * short).sum(axis=1) + going[:, -1]
        slack = allowance(
            "passage: rounding", self._error * (counts[:, -1] + width) + _POISSON_ERROR
        )
        high += allowance("passage: what is left out", 2 * _OUTSIDE)
        x, grown = x * self._tick, np.exp(np.minimum(slack, 100))
        return Envelope.of(x * (1 + EPS), high * grown, x * (1 - EPS), low / grown)
