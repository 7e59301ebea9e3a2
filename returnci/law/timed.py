"""The transform of a return in continuous time, up to a time.

M(z) = start . exp(T K(z)) . 1, where K(z) has each jump's rate times the transform of its reward,
and z times the income less the exit rate on its diagonal. Regimes make a product, and so do the
pieces over which a discount is held: see law/held.py.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from returnci.core import progress
from returnci.core.allowances import allowance
from returnci.law.flow import Array, Flow
from returnci.law.motion import Motion, Timeline
from returnci.law.reward_transforms import transform
from returnci.law.transform import Complexes, Line
from returnci.model.rates import RateChain
from returnci.numerics.segments import EPS, Floats, Mask
from returnci.numerics.work import OverBudget, Work

# Speed and width only: the most frequencies taken at once, and the part of what is negligible at
# which one is dropped.
_COLUMNS, _DROPS = 512, 100


@dataclass(frozen=True, eq=False)
class TimedTransform:
    """Of h(S_0) + last(S_T) + what the pieces earn, where h(s') - h(s) is added to each jump and
    `decay` h(s) is taken from each income. The arrays are by the states of the whole chain."""

    chain: RateChain
    timeline: Timeline
    decay: float
    potential: Floats  # h, whose differences floats hold exactly
    last: Floats
    counted: Mask  # the states in which a run is counted at the end
    tiny: float  # the chance of each draw that may be left out
    sign: int = 1

    def cost(self, tilts: int) -> float:
        return self.timeline.cost[0] + tilts * self.timeline.cost[1]

    @cached_property
    def _discounts(self) -> Floats:
        """Each piece's mean."""
        fall = self.decay * np.diff(self.timeline.edges)
        mean = -np.expm1(-fall) / fall if self.decay else 1.0
        return mean * np.exp(-self.decay * self.timeline.edges[:-1])

    def income(self, motion: Motion) -> Floats:
        return (motion.regime.income - self.decay * self.potential)[self.timeline.kept]

    def factors(
        self, motion: Motion, sign: int, tilts: Floats, spacings: Any, orders: range, work: Work
    ) -> list[Array]:
        """The rewards' transforms and their errors, by piece, column and weighted jump.

        `tilts` has a row for each piece, and there is a column for each of its tilts and orders.
        """
        regime, jumps, h = motion.regime, motion.jumps, self.potential
        added = h[regime.target[jumps]] - h[regime.source[jumps]]
        pairs, row = np.unique(regime.paid[jumps] + 1j * added, return_inverse=True)
        table = self.chain.rewards.take(pairs.real.astype(np.intp))
        table = replace(table, shift=table.shift + pairs.imag).times(sign)
        at = tilts.ravel(), (spacings + 0 * tilts).ravel(), orders, self.tiny, work
        logs, values, errors = transform(table, *at)
        with np.errstate(all="ignore"):
            whole = np.exp(logs)[..., None] * (values if orders[-1] else values.real)
        shape = len(table), len(tilts), tilts.shape[1] * len(orders)
        return [np.moveaxis(each.reshape(shape), 0, 2)[..., row] for each in (whole, errors)]

    def _flow(
        self, tilts: Floats, paired: bool, spacing: float, orders: range, small: float, work: Work
    ) -> tuple[Flow, Array, Floats]:
        """A real column for each tilt, then a complex one at the first for each order. Also their
        totals and the logs of their scales. A complex one is dropped once it is `small`."""
        z = np.append(tilts, tilts[0] + 1j * spacing * np.array(orders)) if orders else tilts
        signed, kept, start = self.sign * z, self.timeline.kept, self.chain.start
        flow, h = Flow(start[kept], len(z), paired, work), self.potential
        if h.any():
            flow.times(np.outer(signed, np.where(start > 0, h, h[start.argmax()])[kept]))
        for batch in self.timeline.batches(flow):
            held = self._discounts[batch.at, None]
            at = partial(self.factors, batch.motion, self.sign)
            found = at(held * tilts, 0.0, range(1), work)
            if orders:
                turned = at(held * tilts[0], held * spacing, orders, work)
                found = [np.hstack(both) for both in zip(found, turned, strict=True)]
            gain = (held * signed[flow.alive])[..., None] * self.income(batch.motion)
            flow.through(batch, found[0][:, flow.alive], found[1][:, flow.alive], gain, small)
        if self.last.any() and len(flow):
            flow.times(np.outer(signed[flow.alive], self.last[kept]))
        return flow, *flow.total(self.counted[kept])

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        """The value is itself an upper bound, but for the slack.

        The tilt 0 alone gives the chance of the runs that are not cut, whose error holds both ways.
        """
        paired = tilts.tolist() == [0.0]
        flow, sums, scales = self._flow(tilts.repeat(1 + paired), paired, 0.0, range(0), 0.0, work)
        values = np.full(len(tilts) + paired, np.inf)
        values[flow.alive] = np.log(sums) + scales
        gap = values[0] - values[1] if paired and len(flow) else 0.0
        values = values[: len(tilts)]
        return values, gap + 2 * flow.slack + 4 * EPS * (np.abs(values) + 700)

    def tilted(self, tilt: float, work: Work) -> Line | None:
        if self.cost(8) > work.left:
            return None
        cumulant = float(np.add(*self.cumulants(np.array([tilt]), work))[0])
        line = Line(cumulant, partial(self._characteristic, np.full(2, tilt), cumulant))
        return line if math.isfinite(cumulant) else None

    def _characteristic(
        self, pair: Floats, cumulant: float, spacing: float, orders: range, small: float, work: Work
    ) -> tuple[Complexes, Floats]:
        # No true value is larger than 1, so 0 is within 1 of it.
        values, errors, done = np.zeros(len(orders), dtype=complex), np.ones(len(orders)), 0
        _, each, room = self.timeline.cost  # The last batch may be lost, so none takes all work.
        columns = int(np.clip(min(work.left / each / 8, room), 8, _COLUMNS))
        with suppress(OverBudget):
            for _ in progress.counted("frequencies", math.ceil(len(orders) / columns)):
                own = orders[done : done + columns]
                flow, sums, scales = self._flow(pair, True, spacing, own, small / _DROPS, work)
                if len(sums) and flow.slack < 0.01 and scales[0] - cumulant < 700:
                    sums = sums * math.exp(scales[0] - cumulant)
                    slack = 3 * flow.slack + 8 * EPS * (abs(scales[0]) + abs(cumulant))
                    gap = allowance("timed: the gap between the real columns", sums[0] - sums[1])
                    values[done + flow.alive[2:] - 2] = sums[2:]
                    errors[done : done + len(own)] = (1.1 * gap + slack * sums[0]).real
                done += len(own)
        return values[:done], errors[:done]
