"""The transform of a return in continuous time, up to a time.

M(z) = start . exp(T K(z)) . 1, where K(z) has each jump's rate times the transform of its reward,
and z times the income less the exit rate on its diagonal. Regimes make a product, and so do the
pieces over which a discount is held: see law/held.py.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnci.core import progress
from returnci.core.allowances import allowance
from returnci.law import reward_transforms
from returnci.law.flow import Array, Flow
from returnci.law.motion import Motion, Pieces, Timeline
from returnci.law.transform import Complexes
from returnci.model.rewards import RandomRewards
from returnci.numerics.segments import EPS, Floats, Ints
from returnci.numerics.work import OverBudget, Work

# Speed and width only: the most frequencies taken at once, and the part of what is negligible at
# which one is dropped.
_COLUMNS, _DROPS = 512, 100


@dataclass(frozen=True, eq=False)
class TimedTransform:
    """Of h(S_0) + last(S_T) + what the pieces earn, where h(s') - h(s) is added to each jump and
    `decay` h(s) is taken from each income. The arrays are by the states of the whole chain."""

    timeline: Timeline
    pieces: Pieces
    rewards: RandomRewards
    sign: int
    start: Floats
    potential: Floats  # h
    decay: float
    last: Floats
    counted: Floats  # 1 for the states in which a run is counted at the end, else 0
    tiny: float  # the chance of each draw that may be left out

    def cost(self, tilts: int) -> float:
        return self._costs[0] + tilts * self._costs[1]

    @cached_property
    def _costs(self) -> tuple[float, float, int]:
        return self.timeline.cost(self.pieces)

    @cached_property
    def _discounts(self) -> Floats:
        """Each piece's mean."""
        fall = self.decay * self.pieces.length
        mean = -np.expm1(-fall) / fall if self.decay else 1.0
        return mean * np.exp(-self.decay * self.pieces.begin)

    def earned(self, motion: Motion) -> tuple[RandomRewards, Ints, Floats, Floats]:
        """The rewards of its weighted jumps, their rows and fixed additions, and the incomes."""
        regime, h = motion.regime, self.potential
        rows, row = np.unique(regime.paid[motion.jumps], return_inverse=True)
        added = h[regime.target[motion.jumps]] - h[regime.source[motion.jumps]]
        income = (regime.income - self.decay * h)[self.timeline.states]
        return self.rewards.take(rows), row, added, income

    def _factors(
        self, table: RandomRewards, tilts: Floats, spacings: Floats, orders: range, work: Work
    ) -> tuple[Array, Floats]:
        """The rewards' transforms and their errors, by tilt, order and reward."""
        if len(table) == 0:
            return np.zeros((len(tilts), len(orders), 0)), np.zeros((len(tilts), len(orders), 0))
        logs, values, errors = reward_transforms.transform(
            table, tilts, spacings, orders, self.tiny, work
        )
        return np.moveaxis(np.exp(logs)[..., None] * values, 0, 2), np.moveaxis(errors, 0, 2)

    def real_factors(
        self, table: RandomRewards, tilts: Floats, work: Work
    ) -> tuple[Floats, Floats]:
        """At tilts of any shape, with one more axis for the rewards."""
        found = self._factors(table, tilts.ravel(), np.zeros(tilts.size), range(1), work)
        return found[0].real.reshape(*tilts.shape, -1), found[1].reshape(*tilts.shape, -1)

    def flow(
        self, tilts: Floats, spacing: float, orders: range | None, negligible: float, work: Work
    ) -> Flow:
        """Upper columns at these tilts or, given `orders`, a pair for one tilt and those too."""
        paired, states = orders is not None, self.timeline.states
        z: Array = tilts[0] + 1j * spacing * np.array([0, 0, *orders]) if orders else tilts
        z = np.repeat(tilts, 2) if paired and not orders else z
        flow, signed = Flow(self.start[states], len(z), paired, work), self.sign * z
        h, largest = self.potential, float(np.abs(self.potential).max())
        if largest:
            starts = self.start[states] > 0
            flow.times(np.outer(signed, np.where(starts, h[states], h[states][starts][0])))
        for batch in self.timeline.batches(self.pieces, flow):
            (table, row, added, income), held = self.earned(batch.motion), self._discounts[batch.at]
            table, scaled = table.times(self.sign), np.outer(held, signed[flow.alive])[..., None]
            with np.errstate(all="ignore"):
                if orders:
                    own = self._factors(table, held * tilts[0], held * spacing, orders, work)
                    real = self.real_factors(table, np.outer(held, z.real[:2]), work)
                    factors, errors = (
                        np.hstack(x)[:, flow.alive] for x in zip(real, own, strict=True)
                    )
                else:
                    factors, errors = self.real_factors(table, np.outer(held, z[flow.alive]), work)
                factors = factors[..., row] * (np.exp(scaled * added) if largest else 1)
                rounding = allowance("timed: rounding of the potential", 16 * EPS * largest)
                errors = errors[..., row] + rounding * np.abs(scaled)
            flow.slack += (
                rounding * self.decay * float(batch.length @ np.abs(scaled).max(axis=(1, 2)))
            )
            flow.through(batch, factors, errors, scaled * income, negligible)
            if negligible and len(flow):
                flow.drop(negligible)
        if self.last.any() and len(flow):
            flow.times(np.outer(signed[flow.alive], self.last[states]))
        return flow

    def total(self, flow: Flow) -> tuple[Array, Floats]:
        return flow.total(self.counted[self.timeline.states])

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        """The value is itself an upper bound, but for the slack.

        The tilt 0 alone gives the chance of the runs that are not cut, whose error holds both ways.
        """
        paired = tilts.tolist() == [0.0]
        flow = self.flow(tilts, 0.0, range(0) if paired else None, 0.0, work)
        (sums, scales), values = self.total(flow), np.full(len(tilts) + paired, np.inf)
        values[flow.alive] = np.log(sums) + scales
        gap = values[0] - values[1] if paired and len(flow) else 0.0
        values = values[: len(tilts)]
        return values, gap + 2 * flow.slack + 4 * EPS * (np.abs(values) + 700)

    def tilted(self, tilt: float, work: Work) -> "TiltedTimed | None":
        if self.cost(8) > work.left:
            return None
        cumulant = float(np.add(*self.cumulants(np.array([tilt]), work))[0])
        columns = int(np.clip(self._costs[2], 8, _COLUMNS))
        return TiltedTimed(self, tilt, cumulant, columns) if math.isfinite(cumulant) else None


@dataclass(frozen=True, eq=False)
class TiltedTimed:
    transform: TimedTransform
    tilt: float
    cumulant: float
    columns: int

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        # No true value is larger than 1, so 0 is within 1 of it.
        values, errors, done = np.zeros(len(orders), dtype=complex), np.ones(len(orders)), 0
        each = self.transform.cost(1) - self.transform.cost(0)
        columns = int(np.clip(work.left / each / 8, 8, self.columns))  # The last batch may be lost.
        for _ in progress.counted("frequencies", math.ceil(len(orders) / columns)):
            own = orders[done : done + columns]
            try:
                flow = self.transform.flow(
                    np.array([self.tilt]), spacing, own, negligible / _DROPS, work
                )
            except OverBudget:
                break
            sums, scales = self.transform.total(flow)
            if len(sums) and flow.slack < 0.01 and scales[0] - self.cumulant < 700:
                sums = sums * math.exp(scales[0] - self.cumulant)
                slack = 3 * flow.slack + 8 * EPS * (abs(scales[0]) + abs(self.cumulant))
                gap = allowance("timed: the gap between the real columns", (sums[0] - sums[1]).real)
                values[done + flow.alive[2:] - 2] = sums[2:]
                errors[done : done + len(own)] = 1.1 * gap + slack * sums[0].real
            done += len(own)
        return values[:done], errors[:done]
