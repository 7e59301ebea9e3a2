"""An engine for the time to a target, and for any return that only flows, and always one way.

Divide each state's rates by its income, and the return is the time at which the run ends. Its tail
is start . exp(x A) . 1, with A the generator among the live states. Squaring gives that on a whole
grid, however stiff the chain, and with no inversion.
"""

import math
from collections import deque

import numpy as np

from returnci.core.allowances import allowance
from returnci.law.envelope import Envelope
from returnci.law.flow import series
from returnci.law.motion import MOST_DENSE, Motion
from returnci.law.tail import Aim, Found
from returnci.model.rates import RateChain
from returnci.numerics.segments import EPS
from returnci.numerics.work import STEP_COST, Work

_FAINT = 1e-150  # Validity: smaller entries, which would slow a product, are dropped and paid for.
# Speed and width only: log2 of the points of the first grid and of the finest, the share of the
# level at which the first one ends, and the most steps in a grid.
_BITS, _MOST_BITS, _BEYOND, _MOST_STEPS = 11, 18, 0.05, 1e12


def suits(chain: RateChain) -> bool:
    """For a run with no horizon and no discount."""
    regime = chain.last
    income = regime.income[~regime.finished]
    plain = len(chain.regimes) == 1 and not regime.paid.any() and 0 < len(income) <= MOST_DENSE
    return plain and bool(income.min() > 0 or income.max() < 0) and bool(regime.exit.any())


class Passage:
    blind = True

    def __init__(self, chain: RateChain, trapped: float) -> None:
        regime, live = chain.last, ~chain.last.finished
        self._motion = Motion([regime], live, np.zeros(len(regime.rate), dtype=bool))
        self._income, self._start, self._trapped = regime.income[live], chain.start[live], trapped
        self._begun = False

    def price(self, sign: int, aim: Aim) -> float:
        if self._begun and math.isnan(aim.x):
            return math.inf
        return 40 * STEP_COST + self._motion.size**3 / 2

    def refine(self, sign: int, aim: Aim, work: Work) -> Found:
        motion, income, way = self._motion, np.abs(self._income), int(np.sign(self._income[0]))
        tick, span, bits = 1 / float((motion.exit[0] / income).max()), math.inf, _BITS
        if self._begun:
            span = 1.5 * abs(aim.x) + aim.width / 16
            bits = int(np.clip(math.log2(span / aim.resolution) + 3, _BITS, _MOST_BITS))
            tick = min(tick, span / 2**bits)
        self._begun = True
        step = motion.free.T.toarray() * (tick / income[:, None])
        np.fill_diagonal(
            step, np.maximum(step.diagonal() + 1 - motion.exit[0] * (tick / income), 0)
        )
        matrix, rest = series(step, 1.0)
        powers, steps = deque([matrix / math.e], maxlen=bits), 1.0
        while 2 * steps * tick < span and steps < _MOST_STEPS:
            going = self._start @ powers[-1] @ powers[-1].sum(axis=1)
            if math.isinf(span) and going < self._trapped + _BEYOND * aim.level:
                break
            powers[-1][powers[-1] < _FAINT] = 0
            powers.append(powers[-1] @ powers[-1])
            steps *= 2
        work.spend(self.price(sign, Aim(0, 0, 0, 0, 0)))
        # The short powers act on the end and the long ones on the start, so that no table is large.
        spacing, early, late = (
            2 * steps / 2 ** len(powers),
            self._start[None],
            np.ones((len(step), 1)),
        )
        for _ in range(len(powers) // 2):
            late = np.hstack([late, powers.popleft() @ late])
        for power in powers:
            early = np.vstack([early, early @ power])
        tail = (early @ late).ravel()
        counts = spacing * np.arange(len(tail))
        slack = allowance("passage: rounding", 5 * motion.error(dense=True) * (counts + bits))
        lost = allowance("passage: what the steps leave out", 2 * (rest + 1e-140) * (counts + 1))
        x, grown = counts * tick, np.exp(np.minimum(slack, 100))
        found = Envelope.of(x * (1 + EPS), (tail + lost) * grown, x * (1 - EPS), tail / grown)
        return {way: found, -way: found.mirrored()}
