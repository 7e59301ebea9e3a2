"""The transform of a chain's return over a fixed number of steps.

    m_T(s) = 1,    m_t(s) = sum over outcomes of p exp(tilt gamma^t r) m_(t+1)(s')

runs backward, in logs, so that nothing overflows or underflows. Under the weights
p exp(tilt gamma^t r) m_(t+1)(s') / m_t(s), which sum to 1, what remains of M(tilt + i w) is a
characteristic function. That runs forward, where its total size can only shrink: a frequency that
has died out is dropped, and its size is kept as an error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from returnci.law.transform import Complexes
from returnci.law.work import STEP_COST, Work
from returnci.mdp.factoring import Step
from returnci.mdp.kernel import EXP_COST
from returnci.mdp.segments import EPS, Floats

_BLOCK = 1 << 18  # complex numbers in the array that is stepped
_FEWEST = 8  # frequencies that are worth a pass
_MOST_STORED = 1 << 27
_CHECK_EVERY = 4


@dataclass(frozen=True, eq=False)
class Phase:
    """Consecutive steps with one kernel, in which X earns sign * reward - centre."""

    step: Step
    discounts: Floats
    sign: int
    centre: float

    def earned(self, reward: Floats) -> Floats:
        return self.sign * reward - self.centre


class ChainTransform:
    def __init__(self, start: Floats, phases: Sequence[Phase]) -> None:
        self.start = start
        self.phases = [phase for phase in phases if len(phase.discounts)]
        self.steps = sum(len(phase.discounts) for phase in self.phases)
        self.channels = max(len(phase.step.reward) for phase in self.phases)
        self.products = max(phase.step.cost for phase in self.phases)
        self._terms = max(phase.step.terms for phase in self.phases)
        # A bound on the sum of a run's positive terms.
        self._gains = sum(
            max(0.0, float(phase.earned(phase.step.reward).max())) * float(phase.discounts.sum())
            for phase in self.phases
        )

    def cost(self, tilts: int) -> float:
        column = self.products + EXP_COST * (self.channels + len(self.start))
        return self.steps * (STEP_COST + tilts * column)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        blocks = np.array_split(tilts, math.ceil(len(tilts) / max(4, 8 * _BLOCK // self.channels)))
        values = np.concatenate([self._backward(block, work, None) for block in blocks])
        return values, self.rounding(tilts, values)

    def tilted(self, tilt: float, work: Work) -> "TiltedChain | None":
        stored = self.steps * (self.channels + len(self.start))
        if stored > _MOST_STORED or self.cost(1) + self.forward_cost(_FEWEST) > work.left:
            return None
        logs: list[tuple[Floats, Floats]] = []
        (cumulant,) = self._backward(np.array([tilt]), work, logs)
        return TiltedChain(self, tilt, float(cumulant), logs[::-1])

    def forward_cost(self, frequencies: int) -> float:
        column = 2 * self.products + 12 * self.channels + 2 * len(self.start)
        return self.steps * (2 * STEP_COST + frequencies * column)

    def magnitude(self, tilts: Floats, cumulants: Floats) -> Floats:
        """A bound on the tilted mean of tilt * sum |gamma^t r|, and on that of |log m_t(S_t)|.

        The tilted mean of X is at least log M / tilt, which limits the negative terms too.
        """
        return 3 * tilts * self._gains + np.abs(cumulants)

    def rounding(self, tilts: Floats, cumulants: Floats) -> Floats:
        """The relative error of M. The 4,000 is for the logs of scales and of probabilities."""
        each = 2 * self._terms + 4_000 + 8 * self.magnitude(tilts, cumulants)
        error = EPS * ((self.steps + 1) * each + 2 * len(self.start))
        return np.where(error < 0.1, error, np.inf)

    def _backward(
        self, tilts: Floats, work: Work, kept: list[tuple[Floats, Floats]] | None
    ) -> Floats:
        logs = np.zeros((len(self.start), len(tilts)))
        for phase in reversed(self.phases):
            step, exponent = phase.step, np.outer(phase.earned(phase.step.reward), tilts)
            for discount in phase.discounts[::-1].tolist():
                paid, first = step.arrive.pull_logs(logs)
                logs, second = step.leave.pull_logs(paid + discount * exponent)
                work.spend(STEP_COST + first + second)
                if kept is not None:
                    kept.append((logs[:, 0], paid[:, 0]))
        starts = self.start > 0
        logs = logs[starts] + np.log(self.start[starts])[:, None]
        top = logs.max(axis=0)
        return top + np.log(np.exp(logs - top).sum(axis=0))


class TiltedChain:
    def __init__(
        self, chain: ChainTransform, tilt: float, cumulant: float, logs: list[tuple[Floats, Floats]]
    ) -> None:
        """`logs` holds, for each step, log m by state and by channel once its reward is paid."""
        self._chain, self._tilt, self.cumulant = chain, tilt, cumulant
        self._logs = logs
        self._after = [*(states for states, _ in logs[1:]), np.zeros(len(chain.start))]

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        chain = self._chain
        values, dropped = np.zeros(len(orders), dtype=complex), np.zeros(len(orders))
        fixed, done = chain.forward_cost(0), 0
        while done < len(orders):
            affordable = int((work.left - fixed) / (chain.forward_cost(1) - fixed))
            count = min(len(orders) - done, affordable, max(_FEWEST, _BLOCK // chain.channels))
            if count < 1:
                break
            block = slice(done, done + count)
            self._forward(spacing, orders[done], negligible, values[block], dropped[block], work)
            done += count
        point = np.array(self._tilt), np.array(self.cumulant)
        order = np.array(orders[:done], dtype=float)
        # The angles are rounded, and so is each power of a rotation.
        angles = spacing * float(chain.magnitude(*point)) / self._tilt
        errors = chain.rounding(*point) + 8 * EPS * order * (angles + chain.steps)
        return values[:done], 2 * errors + dropped[:done]

    def _forward(
        self,
        spacing: float,
        first: int,
        negligible: float,
        values: Complexes,
        dropped: Floats,
        work: Work,
    ) -> None:
        """Fill `values`, or else `dropped`, for the orders from `first` on."""
        start = self._chain.start
        weights = np.zeros(len(start))
        weights[start > 0] = np.exp(
            np.log(start[start > 0]) + self._logs[0][0][start > 0] - self.cumulant
        )
        # Complex columns, viewed as real pairs for the products.
        mass = np.repeat(weights[:, None] + 0j, len(values), axis=1).view(float)
        t = 0
        for phase in self._chain.phases:
            step, (rewards, code) = phase.step, phase.step.distinct
            exponent = phase.earned(step.reward) * self._tilt
            angle = 1j * spacing * phase.earned(rewards)
            for discount in phase.discounts.tolist():
                here, paid = self._logs[t]
                mass, leaving = step.leave.push_tilted(mass, here, paid + discount * exponent)
                rotated = mass.view(complex)
                rotated *= _powers(discount * angle, first, rotated.shape[1]).take(code, axis=0)
                mass, arriving = step.arrive.push_tilted(mass, paid, self._after[t])
                work.spend(2 * STEP_COST + leaving + arriving + 10 * rotated.size)
                t += 1
                if t % _CHECK_EVERY == 0:
                    mass = _without_dead(mass, negligible, dropped)
                    if mass.size == 0:
                        return
        values[: mass.shape[1] // 2] = mass.view(complex).sum(axis=0)


def _powers(exponent: Complexes, first: int, count: int) -> Complexes:
    """exp(k exponent) for k = first, first + 1, ..., as powers of one exponential."""
    powers = np.empty((len(exponent), count), dtype=complex)
    powers[:] = np.exp(exponent)[:, None]
    powers[:, 0] = np.exp(first * exponent) if first else 1
    return np.multiply.accumulate(powers, axis=1, out=powers)


def _without_dead(mass: Floats, negligible: float, dropped: Floats) -> Floats:
    """Drop the highest frequencies, as far down as all are negligible."""
    if np.abs(mass[:, -2:]).sum() > negligible:
        return mass
    parts = np.abs(mass).sum(axis=0)
    size = parts[0::2] + parts[1::2]
    alive = int(np.flatnonzero(size > negligible).max(initial=-1)) + 1
    dropped[alive : len(size)] = size[alive:]
    return np.ascontiguousarray(mass[:, : 2 * alive])
