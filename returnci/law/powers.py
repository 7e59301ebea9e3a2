"""The transform of a long run of a small chain, by squaring the matrix of one step.

For any h and c, with xi = r - c + gamma h(s') - h(s),

    R = c (1 + gamma + ...) + h(S_0) - gamma^T h(S_T) + sum of gamma^t xi_t.

The discount is held fixed over each block of steps, whose matrix is then a power. With the values
as h, xi has a mean near 0 at every state, so what this changes is a martingale but for a small
drift, and Freedman's inequality bounds it. At gamma = 1 it changes nothing. Only the longest
phase of a schedule is taken in blocks, which are then steps of the recursion like any other.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.law.recursion import ChainTransform, Factors, Phase
from returnci.law.transform import Accuracy, Surrogate
from returnci.model.chain import Chain, Step
from returnci.model.schedule import Schedule
from returnci.numerics.discount import STEPS_ERROR, discounted_steps, fading_steps
from returnci.numerics.kernel import Identity, Kernel
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import Floats, Mask, as_matrix, owners, spread_out
from returnci.numerics.work import Work

_LARGEST = 1e100  # Validity: real entries are raised to its inverse, which then covers underflow.
# Speed, memory and width only. The last is the numbers that a phase may hold for one column.
MOST_STATES, _MOST_BLOCKS, _PHASE = 200, 200_000, 1 << 14
_LENIENCE = 5  # Steps are cheap to add and blocks are not, so the shift may be this much larger.


@dataclass(frozen=True, eq=False)
class PoweredPhase(Phase):
    """Each step is a block of 2^doublings, and each channel an entry of that block's matrix.

    The blocks of a stretch are multiplied together, and then taken as one.
    """

    chain: Chain  # whose rewards are xi
    gather: sparse.csr_array  # the probabilities, by entry and outcome
    doublings: int
    longest = 128

    @property
    def gains(self) -> float:
        """Both signs count, so that R4 and R6 pay for the exponents within the blocks."""
        return 2.0**self.doublings * self.chain.largest_reward * float(self.discounts.sum())

    @cached_property
    def column_costs(self) -> tuple[float, float]:
        product = 100 + 2 * self.chain.size**2 + self.chain.size**3 / 8
        real = (self.doublings + 1) * product + 12 * len(self.chain.reward)
        return real, 3 * real

    @property
    def width(self) -> int:
        return min(len(self.discounts), 16) * max(self.gather.shape)

    def logs(self, discount: float, tilts: Floats, work: Work) -> Floats:
        return np.log(self._real(np.array([discount]), tilts)[0]).reshape(len(tilts), -1).T

    def factors(self, discounts: Floats, tilts: Floats, work: Work) -> Factors:
        real, failed = self._real(discounts[::-1], tilts)
        error = np.where(failed, np.inf, self._error(discounts))
        return _by_entry(real, real.sum(axis=2).max(axis=1), error)

    def rotations(
        self, discounts: Floats, tilt: float, spacing: float, orders: range, sized: bool, work: Work
    ) -> Factors:
        turned = self._product(discounts, tilt + 1j * spacing * np.array(orders))
        if not sized:
            turned /= self._real(discounts, np.array([tilt]))[0]
        scale = np.abs(turned).sum(axis=2).max(initial=1 / _LARGEST) if sized else 1.0
        return _by_entry(turned, scale, self._error(discounts))

    def _error(self, discounts: Floats) -> float:
        each = 4 * dot_error(self.chain.size) + 4 * dot_error(self.chain.most_outcomes)
        return allowance("powers: rounding", len(discounts) * 2.0**self.doublings * each)

    def _real(self, discounts: Floats, tilts: Floats) -> tuple[Floats, Mask]:
        """The product, and the tilts at which it overflows."""
        real = self._product(discounts, tilts)
        real[failed := ~(real.max(axis=(1, 2)) < _LARGEST)] = 1.0
        return real, failed

    def _product(self, discounts: Floats, z: NDArray[Any]) -> NDArray[Any]:
        """The matrix of these blocks, by argument. A real one is no smaller than the exact one."""

        def raised(found: NDArray[Any]) -> NDArray[Any]:
            return found if np.iscomplexobj(z) else np.maximum(found, 1 / _LARGEST, out=found)

        shape = len(discounts), len(z), self.chain.size, self.chain.size
        with np.errstate(all="ignore"):
            weights = np.exp(np.outer(self.chain.reward, np.outer(discounts, z)))
            blocks = raised(np.ascontiguousarray((self.gather @ weights).T).reshape(shape))
            for _ in range(self.doublings):
                blocks = raised(blocks @ blocks)
            while even := len(blocks) // 2 * 2:
                blocks = np.concatenate([raised(blocks[:even:2] @ blocks[1::2]), blocks[even:]])
        return np.asarray(blocks[0])


def _by_entry(matrices: NDArray[Any], scale: Any, error: Any) -> Factors:
    """With their greatest row sum as the scale, no values grow."""
    flat = np.multiply(matrices.reshape(len(matrices), -1).T, 1 / scale, order="C")
    return Factors(iter([flat]), np.log(scale), error)


def _in_blocks(chain: Chain, lengths: Floats, discounts: Floats) -> list[Phase]:
    size, entry, outcome = chain.size, np.arange(chain.size**2), np.arange(len(chain.reward))
    leave = as_matrix(np.ones(size**2), entry, np.arange(size + 1) * size, size**2)
    arrive = as_matrix(np.ones(size**2), entry % size, np.arange(size**2 + 1), size)
    step = Step(Kernel(leave), np.zeros(size**2), Kernel(arrive))
    places = owners(chain.first) * size + chain.next_state, outcome
    gather = sparse.csr_array((chain.probability, places), (size**2, len(outcome)))
    full = np.arange(len(lengths)) % max(1, _PHASE // max(gather.shape)) == 0
    begins = np.flatnonzero(full | (np.diff(lengths, prepend=0) != 0))
    return [
        PoweredPhase(step, held, 1, 0.0, chain, gather, int(math.log2(length)))
        for length, held in zip(lengths[begins], np.split(discounts, begins[1:]), strict=True)
    ]


def surrogate(
    schedule: Schedule, sign: int, gamma: float, horizon: float, accuracy: Accuracy
) -> Surrogate | None:
    """None if the blocks would be too many. At gamma = 1 the horizon must be finite."""
    spans: list[tuple[Chain, int, float]] = list(schedule.head(horizon))
    if math.isinf(horizon):
        spans.append((schedule.last, schedule.begins[-1], horizon))
    chain, begin, stop = longest = max(spans, key=lambda span: span[2] - span[1])
    planning = min(gamma, 1 - 1 / (horizon + 1))
    system = np.eye(chain.size) - planning * chain.matrix.toarray()
    values = np.linalg.lstsq(system, chain.expect(sign * chain.reward), rcond=0.0)[0]
    level = float(schedule.start @ values)
    centre, h = (1 - planning) * level, values - level
    moved = gamma * h[chain.next_state] - spread_out(h, chain.first)
    xi = replace(chain, reward=sign * chain.reward - centre + moved)
    risk = max(accuracy.mass, 1e-240)
    # Counted from its own first step, the longest phase errs by no less than it does from step 0.
    if (found := _held(xi, gamma, stop - begin, _LENIENCE * accuracy.shift, risk)) is None:
        return None
    lengths, middles, error = found
    potential, phases = Step(Identity(), h, Identity()), []
    for span in spans:
        if span is longest:
            phases.append(Phase(potential, np.array([gamma**begin]), 1, 0.0))
            phases += _in_blocks(xi, lengths, gamma ** (begin + middles))
            phases.append(Phase(potential, np.array([gamma**stop]), -1, 0.0))
        else:
            phases.append(Phase(span[0].step, gamma ** np.arange(*span[1:], 1.0), sign, centre))
    length, size = discounted_steps(gamma, schedule.steps(horizon)), float(np.abs(h).max())
    rounding = STEPS_ERROR * ((schedule.largest_reward + abs(centre) + 2 * size) * length + size)
    rounding = allowance("powers: rounding of the shift", rounding)
    shift = Range(centre * length - (error + rounding), centre * length + (error + rounding))
    risk = allowance("powers: the risk of the held discount", risk if error else 0.0)
    return Surrogate(ChainTransform(schedule.start, phases), shift, math.inf, risk)


def _held(
    chain: Chain, gamma: float, steps: float, allowed: float, risk: float
) -> tuple[Floats, Floats, float] | None:
    """Blocks whose held discounts change the return by at most `allowed`, but for the risk.

    Gives their lengths, the steps whose discounts they hold, and the bound on the change.
    """
    earned, largest = chain.reward, chain.largest_reward
    summing = 2 * dot_error(chain.most_outcomes)
    drift = float(np.abs(chain.expect(earned)).max()) + summing * largest
    # A mean square is no less than the variance. Scaling keeps the squares from underflowing.
    std = largest * math.sqrt(chain.expect((earned / (largest or 1)) ** 2).max() + summing)
    if not 0 < std < math.inf:
        return None
    log = math.log(2 / risk)
    norm = max(allowed / (std * math.sqrt(2 * log)), 1e-30)
    while (lengths := _blocks(gamma, steps, norm)) is not None:
        starts = np.cumsum(lengths) - lengths
        squares, total, most = _departure(gamma, steps, starts, lengths)
        freedman = std * math.sqrt(2 * log * squares) + (largest + drift) * most * log * 2 / 3
        error = (allowance("powers: the held discount", freedman) + drift * total) * (1 + 1e-9)
        if error <= allowed:
            # The chain must still be moved to the end of its phase, with the discount held at 0.
            idle = _binary(int(steps - lengths.sum())) if math.isfinite(steps) else []
            middles = np.append(starts + (lengths - 1) / 2, np.full(len(idle), np.inf))
            return np.append(lengths, idle), middles, error
        norm *= 0.7
    return None


def _blocks(gamma: float, horizon: float, norm: float) -> Floats | None:
    """Their lengths, for discounts that depart from the true ones by about this norm."""
    counts, time, length, end = [], 0, 1, horizon
    if gamma < 1:
        rate = -math.log(gamma)
        end = min(horizon, fading_steps(gamma, norm * math.sqrt(2 * rate) / 3))
        # The cheapest lengths grow as gamma^(-2t/3).
        while time + length <= end:
            until = min(end, 1.5 * math.log(1.5 * length / (norm * math.sqrt(8 / rate))) / rate)
            counts.append((length, max(0, int(until - time) // length)))
            time, length = time + length * counts[-1][1], 2 * length
    counts += [(length, 1) for length in _binary(int(end) - time)]
    if sum(count for _, count in counts) > _MOST_BLOCKS or end >= 2**52:
        return None
    return np.repeat(*np.array(counts).T).astype(float)


def _binary(steps: int) -> list[int]:
    """The powers of two that add up to so many, from the largest down."""
    return [1 << k for k in reversed(range(steps.bit_length())) if steps >> k & 1]


def _departure(
    gamma: float, horizon: float, starts: Floats, lengths: Floats
) -> tuple[float, float, float]:
    """Bounds on the sum of squares, the sum and the largest of |gamma^t - the held discount|."""
    # The discount falls no faster within the block than at its start.
    slope = allowance("powers: the discount within a block", -math.log(gamma)) * gamma**starts
    squares = float(slope**2 @ (lengths * (lengths**2 - 1))) / 12
    total, most = float(slope @ (lengths * (lengths - 1))) / 2, float((slope * (lengths - 1)).max())
    if (end := starts[-1] + lengths[-1]) == horizon:
        return squares, total, most / 2
    fade = allowance("powers: the discount after the last block", gamma**end)  # It is held at 0.
    squares += fade**2 / ((1 - gamma) * (1 + gamma))
    return squares, total + fade / (1 - gamma), max(most / 2, fade)
