"""The transform of a long run of a small chain, by squaring the matrix of one step.

For any h and c, with xi = r - c + gamma h(s') - h(s),

    R = c (1 + gamma + ...) + h(S_0) - gamma^T h(S_T) + sum of gamma^t xi_t.

The discount is held fixed over each block of steps, whose matrix is then a power. With the values
as h, xi has a mean near 0 at every state, so what this changes is a martingale but for a small
drift, and Freedman's inequality bounds it. At gamma = 1 it changes nothing.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from returnci.core.results import Range
from returnci.law.transform import Accuracy, Complexes, StandIn
from returnci.model.chain import Chain
from returnci.numerics.discount import STEPS_ERROR, discounted_steps, fading_steps
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats, owners, spread_out
from returnci.numerics.work import STEP_COST, Work

_LARGEST = 1e100  # Validity: real entries are raised to its inverse, which then covers underflow.
# Speed, memory and width only.
MOST_STATES, _MOST_BLOCKS, _CHUNK, _BATCH = 200, 200_000, 64, 1 << 18
_LENIENCE = 5  # Steps are cheap to add and blocks are not, so the shift may be this much larger.


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive blocks of 2^doublings steps each."""

    doublings: int
    discounts: Floats


class PoweredTransform:
    """Of first[S_0] + last[S_T] + the sum of each step's held discount times its `earned`."""

    def __init__(
        self, chain: Chain, earned: Floats, first: Floats, last: Floats, chunks: list[Chunk]
    ) -> None:
        self.chain, self.earned, self.chunks = chain, earned, chunks
        self.first, self.last = np.where(chain.start > 0, first, first[chain.start > 0].min()), last
        cell, count = owners(chain.first) * chain.size + chain.next_state, len(earned)
        self._gather = sparse.csr_array(
            (chain.probability, (cell, np.arange(count))), shape=(chain.size**2, count)
        )
        self._steps = sum(2.0**c.doublings * len(c.discounts) for c in chunks)
        length = sum(2.0**c.doublings * float(c.discounts.sum()) for c in chunks)
        self._size = float(np.abs(earned).max() * length + np.abs(first).max() + np.abs(last).max())
        self.columns = max(1, _BATCH // (_CHUNK * max(count, chain.size**2)))

    def chunk_cost(self, chunk: Chunk) -> float:
        """Of one real argument."""
        size = self.chain.size
        product = 100 + 2 * size**2 + size**3 / 8
        return len(chunk.discounts) * ((chunk.doublings + 1) * product + 12 * len(self.earned))

    def cost(self, tilts: int) -> float:
        return 4 * STEP_COST * len(self.chunks) + tilts * sum(map(self.chunk_cost, self.chunks))

    def rounding(self, sizes: Floats) -> Floats:
        """At arguments of these sizes, the error as a share of the transform at their real part."""
        each = 2 * dot_error(self.chain.size) + 2 * dot_error(self.chain.most_outcomes)
        error = 2 * ((self._steps + 2) * each + 8 * EPS * (sizes * self._size + 700))
        error[~(error < 0.1)] = np.inf  # Past this, first order is not enough.
        return error

    def product(self, z: NDArray[Any], chunk: Chunk) -> NDArray[Any]:
        """The chunk's matrix at each argument. A real one is no smaller than the exact one."""
        size, real = self.chain.size, not np.iscomplexobj(z)

        def raised(matrices: NDArray[Any]) -> NDArray[Any]:
            return np.maximum(matrices, 1 / _LARGEST, out=matrices) if real else matrices

        factors = np.exp(np.outer(self.earned, np.outer(chunk.discounts, z)))
        blocks = np.ascontiguousarray((self._gather @ factors).T).reshape(-1, len(z), size, size)
        blocks = raised(blocks)
        for _ in range(chunk.doublings):
            blocks = raised(blocks @ blocks)
        while len(blocks) > 1:
            even = len(blocks) // 2 * 2
            blocks = np.concatenate([raised(blocks[0:even:2] @ blocks[1:even:2]), blocks[even:]])
        return np.asarray(blocks[0])

    def _backward(self, tilts: Floats) -> tuple[Floats, list[Floats]]:
        """Upper bounds on the cumulants but for rounding, and the vectors between the chunks."""
        with np.errstate(all="ignore"):
            ends = [np.outer(tilts, end - end.max()) for end in (self.first, self.last)]
            vectors = [np.maximum(np.exp(ends[1]), 1 / _LARGEST)]
            for chunk in reversed(self.chunks):
                pulled = (self.product(tilts, chunk) @ vectors[-1][:, :, None])[:, :, 0]
                vectors.append(np.maximum(pulled, 1 / _LARGEST))
            total = (self.chain.start * np.exp(ends[0]) * vectors[-1]).sum(axis=1)
            usable = (np.max(vectors, axis=(0, 2)) < _LARGEST) & (total > 1 / _LARGEST)
            logs = np.log(total) + tilts * (self.first.max() + self.last.max())
        return np.where(usable, logs, np.inf), vectors[::-1]

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        work.spend(self.cost(len(tilts)))
        blocks = np.array_split(tilts, math.ceil(len(tilts) / self.columns))
        return np.concatenate([self._backward(each)[0] for each in blocks]), self.rounding(tilts)

    def tilted(self, tilt: float, work: Work) -> "Powered | None":
        if self.cost(32) > work.left:
            return None
        work.spend(self.cost(1))
        (cumulant,), vectors = self._backward(np.array([tilt]))
        if math.isinf(cumulant):
            return None
        scale = math.exp(tilt * (self.first.max() + self.last.max()) - cumulant)
        return Powered(self, tilt, float(cumulant), scale, [each[0] for each in vectors[1:]])


@dataclass(frozen=True, eq=False)
class Powered:
    transform: PoweredTransform
    tilt: float
    cumulant: float
    scale: float
    after: list[Floats]  # by chunk, a bound on the size of what follows it

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        transform, done = self.transform, 0
        z = self.tilt + 1j * spacing * np.array(orders, dtype=float)
        values, errors = np.zeros(len(z), dtype=complex), transform.rounding(np.abs(z))
        while done < len(z) and work.left > 0:
            alive = np.arange(done, min(done + transform.columns, len(z)))
            done += len(alive)
            first, last = (
                np.exp(self.tilt * (end - end.max()) + 1j * np.outer(z[alive].imag, end))
                for end in (transform.first, transform.last)
            )
            mass = transform.chain.start * first
            for chunk, after in zip(transform.chunks, self.after, strict=True):
                work.spend(4 * STEP_COST + 3 * len(alive) * transform.chunk_cost(chunk))
                mass = (mass[:, None] @ transform.product(z[alive], chunk))[:, 0]
                size = self.scale * (np.abs(mass) @ after)
                dead = size <= negligible
                errors[alive[dead]] += 2 * size[dead]
                alive, mass, last = alive[~dead], mass[~dead], last[~dead]
                if len(alive) == 0:
                    break
            values[alive] = self.scale * (mass * last).sum(axis=1)
        return values[:done], errors[:done]


def stand_in(
    chain: Chain, sign: int, gamma: float, horizon: float, accuracy: Accuracy
) -> StandIn | None:
    """None if the blocks would be too many. At gamma = 1 the horizon must be finite."""
    reward, planning = sign * chain.reward, min(gamma, 1 - 1 / (horizon + 1))
    system = np.eye(chain.size) - planning * chain.matrix.toarray()
    values = np.linalg.lstsq(system, chain.expect(reward), rcond=0.0)[0]
    level = float(chain.start @ values)
    centre, h = (1 - planning) * level, values - level
    earned = (reward - centre) + (gamma * h[chain.next_state] - spread_out(h, chain.first))
    largest, summing = float(np.abs(earned).max()), 2 * dot_error(chain.most_outcomes)
    drift = float(np.abs(chain.expect(earned)).max()) + summing * largest
    # A mean square is no less than the variance. Scaling keeps the squares from underflowing.
    std = largest * math.sqrt(chain.expect((earned / (largest or 1)) ** 2).max() + summing)
    if not 0 < std < math.inf:
        return None
    risk = max(accuracy.mass, 1e-240)
    log, allowed = math.log(2 / risk), _LENIENCE * accuracy.shift
    norm = max(allowed / (std * math.sqrt(2 * log)), 1e-30)
    while True:
        if (blocks := _blocks(gamma, horizon, norm)) is None:
            return None
        starts, lengths = blocks
        squares, total, most = _departure(gamma, horizon, starts, lengths)
        held = std * math.sqrt(2 * log * squares) + (largest + drift) * most * log * 2 / 3
        held = (held + drift * total) * (1 + 1e-9)
        if held <= allowed:
            break
        norm *= 0.7
    fade, length = (
        (0.0 if horizon == math.inf else gamma**horizon),
        discounted_steps(gamma, horizon),
    )
    last, span = -fade * h, float(np.abs(h).max())
    if starts[-1] + lengths[-1] < horizon:
        last, held = np.zeros(chain.size), held + fade * span
    held += STEPS_ERROR * ((chain.largest_reward + abs(centre) + 2 * span) * length + span)
    chunks = _chunks(lengths, gamma ** (starts + (lengths - 1) / 2))
    shift = Range(centre * length - held, centre * length + held)
    transform = PoweredTransform(chain, earned, h, last, chunks)
    return StandIn(transform, shift, math.inf, risk if total else 0.0)


def _blocks(gamma: float, horizon: float, norm: float) -> tuple[Floats, Floats] | None:
    """Their starts and lengths, for discounts that depart from the true ones by about this norm."""
    counts, time, length, end = [], 0, 1, horizon
    if gamma < 1:
        rate = -math.log(gamma)
        end = min(horizon, fading_steps(gamma, norm * math.sqrt(2 * rate) / 3))
        # The cheapest lengths grow as gamma^(-2t/3).
        while time + length <= end:
            until = min(end, 1.5 * math.log(1.5 * length / (norm * math.sqrt(8 / rate))) / rate)
            counts.append((length, max(0, int(until - time) // length)))
            time, length = time + length * counts[-1][1], 2 * length
    rest = int(end) - time
    counts += [(1 << k, 1) for k in reversed(range(rest.bit_length())) if rest >> k & 1]
    if sum(count for _, count in counts) > _MOST_BLOCKS or end >= 2**52:
        return None
    lengths = np.repeat(*np.array(counts).T).astype(float)
    return np.cumsum(lengths) - lengths, lengths


def _departure(
    gamma: float, horizon: float, starts: Floats, lengths: Floats
) -> tuple[float, float, float]:
    """Bounds on the sum of squares, the sum and the largest of |gamma^t - the held discount|."""
    slope = -math.log(gamma) * gamma**starts  # The discount falls no faster within the block.
    squares = float(slope**2 @ (lengths * (lengths**2 - 1))) / 12
    total, most = float(slope @ (lengths * (lengths - 1))) / 2, float((slope * (lengths - 1)).max())
    if (end := starts[-1] + lengths[-1]) == horizon:
        return squares, total, most / 2
    fade = gamma**end  # After the last block, the discount is held at 0.
    squares += fade**2 / ((1 - gamma) * (1 + gamma))
    return squares, total + fade / (1 - gamma), max(most / 2, fade)


def _chunks(lengths: Floats, discounts: Floats) -> list[Chunk]:
    """The first are short, since most frequencies die out at once."""
    chunks: list[Chunk] = []
    begin = 0
    while begin < len(lengths):
        same = lengths[begin : begin + min(_CHUNK, 1 + begin)] == lengths[begin]
        count = len(same) if same.all() else int(same.argmin())
        chunks.append(Chunk(int(math.log2(lengths[begin])), discounts[begin : begin + count]))
        begin += count
    return chunks
