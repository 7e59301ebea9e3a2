"""The transform of a chain's return over a fixed number of steps.

    m_T(s) = 1,    m_t(s) = sum over outcomes of p exp(tilt gamma^t r) m_(t+1)(s')

runs backward and is kept in logs, so that nothing overflows or underflows. Under the weights
p exp(tilt gamma^t r) m_(t+1)(s') / m_t(s), which sum to 1, what remains of M(tilt + i w) is a
characteristic function. That runs forward, where its total size can only shrink: a frequency that
has died out is dropped, and its size is kept as an error.

Most steps are taken in stretches: several at a time, out of logs and under one scale for all
states. Every factor is then at most 1, so underflow is far below rounding if no result is tiny. A
step that fails that check is done again with a scale for each row. R1 to R6 name the steps of the
error bound, which docs/derivations/sharp.md derives under "Rounding".

A rare, huge jump upward would dominate the transform at every useful tilt, so the runs that take
one can be left out. Their whole probability is added to the upper bound on the tail. It is added to
the lower bound too, less a Chernoff bound on those of them that end low all the same.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core import progress
from returnci.core.allowances import allowance
from returnci.law.transform import Accuracy, Complexes, Surrogate
from returnci.model.chain import Chain, Step
from returnci.model.moments import innovations
from returnci.model.schedule import Span
from returnci.numerics import segments
from returnci.numerics.discount import fading_steps
from returnci.numerics.kernel import EXP_COST
from returnci.numerics.rounding import UNDERFLOW, dot_error
from returnci.numerics.segments import EPS, FLOOR, Floats, Mask
from returnci.numerics.work import STEP_COST, Work

_LOG_ERROR = 4_000 * EPS  # Validity (R3): ten roundings, of EPS / 2 each, of logs as large as 745.
_SAFE = math.exp(60 - FLOOR)  # Validity: beside this, a term raised to exp(-FLOOR) is below 1e-26.
# Speed, memory and width only.
_BLOCK, _TABLE = 1 << 16, 1 << 15  # the numbers that are stepped, and the factors made, at once
_FEWEST, _LONGEST = 8, 32  # frequencies that are worth a pass, and steps in a stretch
_WIDE, _WIDE_BLOCK = 32, 1 << 21  # More frequencies share a pass's exponentials, if memory allows.
_OPENING = 12  # steps
_MOST_STORED, _PLAIN_COST = 1 << 28, STEP_COST / 5


@dataclass(frozen=True, eq=False)
class Phase:
    """Consecutive steps with one kernel, in which a run earns sign * reward - centre."""

    step: Step
    discounts: Floats
    sign: int
    centre: float

    def earned(self, reward: Floats) -> Floats:
        return self.sign * reward - self.centre


@dataclass(frozen=True, eq=False)
class Stretch:
    """Some steps of a phase, with log m before and after them."""

    phase: Phase
    discounts: Floats
    before: Floats
    after: Floats
    shared: bool  # whether one scale serves all states; if not, there is one step


class ChainTransform:
    """With `blocks`, the states are those of so many chains of one size, each with its own start.

    Every result then has a row for each of them.
    """

    def __init__(self, start: Floats, phases: Sequence[Phase], blocks: int = 0) -> None:
        self._states, self.shape = len(start), (blocks,) if blocks else ()
        phases = [phase for phase in phases if len(phase.discounts)]
        self.start, self.phases = (start, phases) if blocks else _opened(start, phases)
        self.steps = sum(len(phase.discounts) for phase in self.phases)
        self.channels = max(len(phase.step.reward) for phase in self.phases)
        self._terms = max(phase.step.terms for phase in self.phases)
        self._products = max(phase.step.cost for phase in self.phases)
        self._distinct = max(len(phase.step.distinct[0]) for phase in self.phases)
        # G of R1: a bound on the sum of a run's positive terms.
        self._gains = sum(
            max(0.0, float(phase.earned(phase.step.reward).max())) * float(phase.discounts.sum())
            for phase in self.phases
        )

    def cost(self, tilts: int) -> float:
        column = self._products + EXP_COST * self._distinct + 4 * self.channels
        return self.steps * (_PLAIN_COST + tilts * column)

    def forward_cost(self, frequencies: int) -> float:
        column = 2 * self._products + 6 * self._distinct + 6 * self.channels
        return self.steps * (2 * _PLAIN_COST + frequencies * column)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        blocks = np.array_split(tilts, math.ceil(len(tilts) / max(4, 32 * _BLOCK // self.channels)))
        values = np.concatenate([self._backward(block, work, None) for block in blocks], -1)
        return values, self.rounding(tilts, values)

    def tilted(self, tilt: float, work: Work) -> "TiltedChain | None":
        too_large = self.steps * self._states > _MOST_STORED
        if too_large or self.cost(1) + self.forward_cost(_FEWEST) > work.left:
            return None
        stretches: list[Stretch] = []
        found = self._backward(np.array([tilt]), work, stretches)
        return TiltedChain(self, tilt, found if self.shape else found.item(), stretches[::-1])

    def magnitude(self, tilts: Floats, cumulants: Floats) -> Floats:
        """R1: a bound on the tilted means of tilt * sum |gamma^t r| and of |log m_t(S_t)|."""
        return 3 * tilts * self._gains + np.abs(cumulants)

    def rounding(self, tilts: Floats, cumulants: Floats) -> Floats:
        """The relative error of M, which is the absolute error of its log."""
        sums = 2 * dot_error(self._terms)  # R2: the two kernels of a step
        logs = allowance("recursion: rounding of logs", _LOG_ERROR)  # R3
        exponents = 8 * EPS * self.magnitude(tilts, cumulants)  # R4
        each = sums + logs + allowance("recursion: rounding of exponents", exponents, 0 * tilts)
        steps = allowance("recursion: rounding at every step", self.steps + 1, unpaid=1)
        error = steps * each + 2 * dot_error(len(self.start))  # R5: steps and start
        first_order = allowance("recursion: an error past first order", 0.1, unpaid=np.inf)
        return np.where(error < first_order, error, np.inf)

    def _backward(self, tilts: Floats, work: Work, kept: list[Stretch] | None) -> Floats:
        logs, time, longest = np.zeros((self._states, len(tilts))), self.steps, _LONGEST
        # A dear step is worth more checks.
        parts = 3 if self._products < STEP_COST / 5 else 7 if self._products < STEP_COST else 24
        with progress.task("transform", self.steps) as advance:
            for phase in reversed(self.phases):
                left = len(phase.discounts)
                while left:
                    # Frequencies are dropped between stretches, and most die in the first steps.
                    count = min(left, longest, _LONGEST if kept is None else 2 + time // parts)
                    discounts = phase.discounts[left - count : left]
                    before, safe = _pull_shared(phase, discounts, tilts, logs)
                    work.spend(STEP_COST + count * self.cost(len(tilts)) / self.steps)
                    shared = bool(safe.all())
                    longest = min(2 * longest, _LONGEST) if shared else max(1, count // 4)
                    if not shared and count > 1:
                        continue
                    if not shared:
                        before[:, ~safe] = _pull(phase, discounts, tilts[~safe], logs[:, ~safe])
                        work.spend(2 * STEP_COST + phase.step.careful_cost * np.sum(~safe))
                    if kept is not None:
                        kept.append(Stretch(phase, discounts, before[:, 0], logs[:, 0], shared))
                    logs, left, time = before, left - count, time - count
                    advance(count)
        logs = self.started(logs)
        top = logs.max(axis=-2)
        return top + np.log(np.exp(logs - top[..., None, :]).sum(axis=-2))

    def started(self, logs: Floats) -> Floats:
        """Columns of log m, each plus the log of the start, by block."""
        starts, found = self.start > 0, np.full_like(logs, -np.inf)
        found[starts] = logs[starts] + np.log(self.start[starts])[:, None]
        return self.by_block(found)

    def by_block(self, by_state: NDArray[Any]) -> NDArray[Any]:
        return by_state.reshape(*self.shape, -1, by_state.shape[1])


def _opened(start: Floats, phases: list[Phase]) -> tuple[Floats, list[Phase]]:
    """The same run, in which a large chain's first steps skip the states that it cannot be in."""
    first, *later = phases
    most = min(_OPENING, len(first.discounts) - 1)
    steps = first.step.opening(start, most) if first.step.cost >= STEP_COST else []
    if not steps:
        return start, phases
    early = [
        replace(first, step=step, discounts=first.discounts[time : time + 1])
        for time, step in enumerate(steps)
    ]
    rest = replace(first, discounts=first.discounts[len(steps) :])
    return start[start > 0], [*early, rest, *later]


def _pull_shared(
    phase: Phase, discounts: Floats, tilts: Floats, logs: Floats
) -> tuple[Floats, NDArray[np.bool_]]:
    """log m before these steps, and for each tilt whether that can be trusted."""
    step, earned, top = phase.step, phase.earned(phase.step.listed[0]), logs.max(axis=0)
    exponent = np.outer(earned - earned.max(), tilts)
    values = np.exp(np.maximum(logs - top, -FLOOR))
    for factor in _by_channel(step, discounts[::-1], len(tilts), lambda d: np.exp(d * exponent)):
        factor *= step.arrive.pull(values)
        values = step.leave.pull(factor)
    safe = values.min(axis=0) > allowance("recursion: underflow", _SAFE, unpaid=-1.0)
    return np.log(np.maximum(values, _SAFE)) + (top + discounts.sum() * earned.max() * tilts), safe


def _pull(phase: Phase, discounts: Floats, tilts: Floats, logs: Floats) -> Floats:
    step = phase.step
    paid = step.arrive.pull_logs(logs) + np.outer(phase.earned(step.reward), discounts[0] * tilts)
    return step.leave.pull_logs(paid)


def _by_channel(
    step: Step, discounts: Floats, width: int, make: Callable[[Floats], NDArray[Any]]
) -> Iterator[NDArray[Any]]:
    """Each step's factors, from a function of a stack of discounts and the listed rewards."""
    size, places = max(1, _TABLE // (len(step.reward) * width)), step.listed[1]
    for begin in range(0, len(discounts), size):
        table = make(discounts[begin : begin + size, None, None])
        yield from table if places is None else table.take(places, axis=1)


@dataclass(frozen=True, eq=False)
class TiltedChain:
    chain: ChainTransform
    tilt: float
    cumulant: Any  # a number, or a column with one for each block
    stretches: list[Stretch]

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        chain = self.chain
        dropped = np.zeros((*chain.shape, len(orders)))
        values = dropped + 0j
        fixed, done = chain.forward_cost(0), 0
        most = max(_FEWEST, _BLOCK // chain.channels, min(_WIDE, _WIDE_BLOCK // chain.channels))
        with progress.task("frequencies", len(orders)) as advance:
            while done < len(orders):
                affordable = int((work.left - fixed) / (chain.forward_cost(1) - fixed))
                count = min(len(orders) - done, affordable, most)
                if count < 1:
                    break
                block = ..., slice(done, done + count)
                self._forward(
                    spacing, orders[done], negligible, values[block], dropped[block], work
                )
                done += count
                advance(count)
        tilt, cumulant = np.array(self.tilt), np.array(self.cumulant)
        order = np.array(orders[:done], dtype=float)
        # R6: order k turns by k times these angles, and takes k products at each step.
        angles = spacing * chain.magnitude(tilt, cumulant) / self.tilt
        turns = allowance("recursion: rounding of angles", angles)
        turns += allowance("recursion: rounding of rotations", chain.steps)
        errors = chain.rounding(tilt, cumulant) + 8 * EPS * order * turns
        errors *= allowance("recursion: a backward and a forward pass", 2, unpaid=1)
        errors = errors + allowance("recursion: dropped frequencies", dropped[..., :done])
        return values[..., :done], errors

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
        chain = self.chain
        weights = np.exp(chain.started(self.stretches[0].before[:, None])[..., 0] - self.cumulant)
        # Complex columns, viewed as real pairs for the products.
        mass = np.repeat(weights.reshape(-1, 1) + 0j, values.shape[-1], axis=1).view(float)
        for stretch in self.stretches:
            share = len(stretch.discounts) / chain.steps
            work.spend(2 * STEP_COST + share * chain.forward_cost(mass.shape[1] // 2))
            work.spend(0 if stretch.shared else 8 * STEP_COST + 2 * stretch.phase.step.careful_cost)
            mass = self._push(stretch, mass, spacing, first)
            if not (alive := _alive(chain.by_block(mass.view(complex)), negligible, dropped)):
                return
            mass = np.ascontiguousarray(mass[:, : 2 * alive])
        values[..., : mass.shape[1] // 2] = chain.by_block(mass.view(complex)).sum(axis=-2)

    def _push(self, stretch: Stretch, mass: Floats, spacing: float, first: int) -> Floats:
        phase, discounts, count = stretch.phase, stretch.discounts, mass.shape[1] // 2
        step, earned = phase.step, phase.earned(phase.step.listed[0])[:, None]
        size = self.tilt * (earned - earned.max()) if stretch.shared else 0.0

        def powers(discount: Floats) -> Complexes:
            """The factors of equally spaced frequencies are powers of one rotation."""
            angle = 1j * spacing * earned * discount
            table = np.repeat(np.exp(angle), count, axis=2)
            table[:, :, :1] = np.exp(size * discount + first * angle)
            return np.multiply.accumulate(table, axis=2, out=table)

        factors = _by_channel(step, discounts, count, powers)
        if not stretch.shared:
            paid = step.arrive.pull_logs(stretch.after[:, None])[:, 0]
            unpaid = paid + phase.earned(step.reward) * (discounts[0] * self.tilt)
            mass = step.leave.push_tilted(mass, stretch.before, unpaid)
            mass = (mass.view(complex) * next(factors)).view(float)
            return step.arrive.push_tilted(mass, paid, stretch.after)
        top = stretch.after.max()
        mass *= np.exp(top + discounts.sum() * earned.max() * self.tilt - stretch.before)[:, None]
        for factor in factors:
            factor *= step.leave.push(mass).view(complex)
            mass = step.arrive.push(factor.view(float))
        mass *= np.exp(stretch.after - top)[:, None]
        return mass


def _alive(mass: Complexes, negligible: float, dropped: Floats) -> int:
    """How many frequencies to keep. The highest are dropped, as far down as all are negligible."""
    if np.abs(mass[..., -1]).sum(axis=-1).max() > negligible:
        return mass.shape[-1]
    size = np.abs(mass).sum(axis=-2)
    alive = int(np.nonzero(size > negligible)[-1].max(initial=-1)) + 1
    dropped[..., alive : size.shape[-1]] = size[..., alive:]
    return alive


@dataclass(frozen=True, eq=False)
class Jumps:
    outcomes: Mapping[Chain, Mask]
    until: int  # the step by which discounting has made them ordinary
    expected: float  # a bound on how many a run takes, and so on the chance of one


def rare_jumps(
    spans: Sequence[Span], sign: int, gamma: float, means: Floats, accuracy: Accuracy, work: Work
) -> Jumps | None:
    """The outcomes that raise sign times the mean most, while they are rare enough together."""
    chains, steps = list(dict.fromkeys(span.chain for span in spans)), spans[-1].stop
    jump = np.concatenate([_gains(chain, sign, gamma, means) for chain in chains])
    candidates = np.flatnonzero(jump > accuracy.far)
    if len(candidates) == 0:
        return None
    candidates = candidates[np.argsort(-jump[candidates], kind="stable")]
    if gamma < 1:
        steps = min(steps, fading_steps(gamma, accuracy.far, jump[candidates[0]]))
    here, visits = chains[0].start, {chain: np.zeros(chain.size) for chain in chains}
    for chain, begin, stop in spans:
        forward = chain.matrix.T
        for _ in range(begin, min(stop, steps)):
            visits[chain] += allowance("jumps: the union over steps", here, unpaid=here / steps)
            here = forward @ here
    largest = max(len(chain.reward) for chain in chains)
    work.spend(steps * (STEP_COST / 2 + largest))
    taken = np.concatenate(
        [segments.spread_out(visits[chain], chain.first) * chain.probability for chain in chains]
    )[candidates]
    rounding = allowance("jumps: rounding of the union", 2 * (steps + 2) * dot_error(len(jump)))
    union = allowance("jumps: the union over outcomes", np.cumsum(taken), unpaid=taken)
    expected = union * (1 + rounding) + UNDERFLOW
    count = int(np.searchsorted(expected, accuracy.rare))
    if count == 0:
        return None
    outcomes = np.zeros(len(jump), dtype=bool)
    outcomes[candidates[:count]] = True
    by_chain = np.split(
        outcomes, np.cumsum([len(chain.reward) for chain in chains[:-1]], dtype=int)
    )
    return Jumps(dict(zip(chains, by_chain, strict=True)), steps, float(expected[count - 1]))


def _gains(chain: Chain, sign: int, gamma: float, means: Floats) -> Floats:
    jump = sign * innovations(chain, gamma, means)[1]
    # Each state keeps its lowest outcome, so that no row is left empty.
    jump[segments.argmaxima(-jump, chain.first)] = 0
    return jump


def _thinned(chain: Chain, kept: Mask) -> Chain:
    return replace(
        chain,
        first=segments.boundaries(segments.sums(kept.astype(np.intp), chain.first)),
        probability=chain.probability[kept],
        reward=chain.reward[kept],
        next_state=chain.next_state[kept],
    )


def without_jumps(
    jumps: Jumps,
    spans: Sequence[Span],
    original: Sequence[Phase],
    whole: Surrogate,
    accuracy: Accuracy,
    work: Work,
) -> Surrogate:
    """`original` holds the phase of each span, of which `whole` is the transform."""
    start, phases = spans[0].chain.start, []
    thinned = {chain: _thinned(chain, ~cut) for chain, cut in jumps.outcomes.items()}
    for span, phase in zip(spans, original, strict=True):
        early = max(0, jumps.until - span.begin)
        phases += [
            replace(phase, step=thinned[span.chain].step, discounts=phase.discounts[:early]),
            replace(phase, discounts=phase.discounts[early:]),
        ]

    # E[exp(-t X); a jump is taken] is a difference of two transforms. At t = 0 it is the chance.
    tilts = np.append(0, np.geomspace(2.0**-10, 8, 14) / accuracy.far)
    (every, every_error), (rest, rest_error) = (
        ChainTransform(
            start, [replace(p, sign=-p.sign, centre=-p.centre) for p in parts]
        ).cumulants(tilts, work)
        for parts in (original, phases)
    )
    error = allowance("jumps: the error of their chance", rest_error[0])
    least = -math.expm1(min(0.0, rest[0] + error))
    most = allowance("jumps: their chance", min(jumps.expected, -math.expm1(rest[0] - error)))
    top = every + allowance("jumps: the error of the whole transform", every_error)
    bottom = rest - allowance("jumps: the error of the thinned transform", rest_error)
    with np.errstate(divide="ignore"):
        logs = top + np.log(-np.expm1(np.minimum(bottom - top, -EPS)))

    def above(x: Floats) -> Floats:
        exponent = np.zeros(len(x))
        for tilt, log in zip(tilts.tolist(), logs.tolist(), strict=True):
            rounding = 8 * EPS * (abs(log) + tilt * np.abs(x))
            exponent = np.minimum(exponent, log + tilt * x + rounding)
        low = allowance("jumps: the runs that end low", np.exp(exponent) * (1 + 1e-12), 0 * x)
        return np.maximum(least - low, surely[np.searchsorted(floors, x, "right")])

    floors, surely = _first_jumps(jumps, spans, original, thinned)
    return replace(whole, transform=ChainTransform(start, phases), cut=most, cut_above=above)


def _first_jumps(
    jumps: Jumps, spans: Sequence[Span], phases: Sequence[Phase], thinned: Mapping[Chain, Chain]
) -> tuple[Floats, Floats]:
    """Rising floors, and for each the chance of a first jump after which X is at least that.

    It subtracts nothing, so it also serves where jumps are as rare as the transform's rounding.
    """
    here, floors, chances = spans[0].chain.start, [], []
    losses = sum(min(0.0, p.earned(p.step.reward).min()) * p.discounts.sum() for p in phases)
    losses = allowance("jumps: the losses of the other steps", losses)
    for (chain, begin, _), phase in zip(spans, phases, strict=True):
        cut, visits, forward = jumps.outcomes[chain], np.zeros(chain.size), thinned[chain].matrix.T
        discounts = phase.discounts[: max(0, jumps.until - begin)]
        for _ in discounts:
            visits += here
            here = allowance("jumps: only the first counts", forward @ here, unpaid=here)
        paid = np.maximum(phase.earned(chain.reward[cut]), 0)
        floors.append(paid * allowance("jumps: the latest discount", discounts.min(initial=1), 1))
        chances.append((segments.spread_out(visits, chain.first) * chain.probability)[cut])
    gains, chance = np.concatenate(floors), np.concatenate(chances)
    order, terms = np.argsort(gains), sum(len(chain.reward) for chain in thinned)
    rounding = allowance("jumps: rounding of a floor", 2 * (spans[-1].stop + 2) * dot_error(terms))
    surely = np.append(np.cumsum(chance[order][::-1])[::-1], 0) * (1 - rounding) - 1e-250
    return gains[order] * (1 - rounding) + losses * (1 + rounding), np.maximum(surely, 0)
