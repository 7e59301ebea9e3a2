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
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from returnci.core import progress
from returnci.core.allowances import allowance
from returnci.law.transform import Approximate, Complexes, Line, in_batches
from returnci.model.chain import Step
from returnci.numerics.kernel import EXP_COST
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, FLOOR, Floats, Ints
from returnci.numerics.work import STEP_COST, Work

_LOG_ERROR = 4_000 * EPS  # Validity (R3): ten roundings, of EPS / 2 each, of logs as large as 745.
_SAFE = math.exp(60 - FLOOR)  # Validity: beside this, a term raised to exp(-FLOOR) is below 1e-26.
# Speed, memory and width only.
_BLOCK, _TABLE = 1 << 16, 1 << 15  # the numbers that are stepped, and the factors made, at once
_FEWEST, _OPENING = 8, 12  # frequencies that are worth a pass, and steps that may skip states
_WIDE, _WIDE_BLOCK = 32, 1 << 21  # More frequencies share a pass's exponentials, if memory allows.
_MOST_STORED, _PLAIN_COST = 1 << 28, STEP_COST / 5


class Factors(NamedTuple):
    """What some steps multiply each channel by, with a column for each tilt or frequency."""

    each: Iterator[NDArray[Any]]  # a fresh array for each step, or for all as one; none above 1
    peak: Any  # the log of what was taken out of them, in all the steps
    error: Any = 0.0  # relative, in all the steps, beyond what R1 to R6 pay for


@dataclass(frozen=True, eq=False)
class Phase:
    """Consecutive steps with one kernel, in which a run earns sign * reward - centre.

    A channel's factor is exp(z discount earned). A subclass may give it another.
    """

    step: Step
    discounts: Floats
    sign: int
    centre: float
    longest: ClassVar[int] = 32  # Speed and memory only: the steps in a stretch.

    def earned(self, reward: Floats) -> Floats:
        return self.sign * reward - self.centre

    @property
    def gains(self) -> float:
        """Its part of G in R1: a bound on the sum of a run's positive terms."""
        return max(0.0, float(self.earned(self.step.reward).max())) * float(self.discounts.sum())

    @property
    def cost(self) -> float:
        """The operations for one step's factors at one tilt."""
        return EXP_COST * len(self.step.distinct[0])

    @property
    def width(self) -> int:
        """About the numbers that are held at once for one column."""
        return len(self.step.reward)

    @cached_property
    def column_costs(self) -> tuple[float, float]:
        """The operations of a step for one tilt, and for one frequency."""
        products, channels = self.step.cost, len(self.step.reward)
        turning = 6 * len(self.step.distinct[0])
        return products + self.cost + 4 * channels, 2 * products + turning + 6 * channels

    def logs(self, discount: float, tilts: Floats, work: Work) -> Floats:
        """Those of one step's factors, by channel and tilt."""
        return np.outer(self.earned(self.step.reward), discount * tilts)

    def factors(self, discounts: Floats, tilts: Floats, work: Work) -> Factors:
        earned = self.earned(self.step.listed[0])
        exponent = np.outer(earned - earned.max(), tilts)
        each = _by_channel(self.step, discounts, len(tilts), lambda d: np.exp(d * exponent))
        return Factors(each, discounts.sum() * earned.max() * tilts)

    def rotations(
        self, discounts: Floats, tilt: float, spacing: float, orders: range, sized: bool, work: Work
    ) -> Factors:
        """Those at these frequencies. Unless `sized`, each is divided by that at the tilt."""
        earned = self.earned(self.step.listed[0])[:, None]
        size = tilt * (earned - earned.max()) if sized else 0.0

        def powers(discount: Floats) -> Complexes:
            """The factors of equally spaced frequencies are powers of one rotation."""
            angle = 1j * spacing * earned * discount
            table = np.repeat(np.exp(angle), len(orders), axis=2)
            table[:, :, :1] = np.exp(size * discount + orders[0] * angle)
            return np.multiply.accumulate(table, axis=2, out=table)

        each = _by_channel(self.step, discounts, len(orders), powers)
        return Factors(each, discounts.sum() * earned.max() * tilt)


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
        self.start, phases = (start, phases) if blocks else _opened(start, *phases)
        self.phases = phases = [phase for phase in phases if len(phase.discounts)]
        steps = [len(phase.discounts) for phase in phases]
        self.steps, self._width = sum(steps), max(phase.width for phase in phases)
        self._terms = max(phase.step.terms for phase in phases)
        self._gains = sum(phase.gains for phase in phases)
        self._tilt_cost, self._frequency_cost = np.dot(steps, [x.column_costs for x in phases])

    def cost(self, tilts: int) -> float:
        return float(self.steps * _PLAIN_COST + tilts * self._tilt_cost)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        blocks = np.array_split(tilts, math.ceil(len(tilts) / max(4, 32 * _BLOCK // self._width)))
        found = [self._backward(block, work, None) for block in blocks]
        values, inexact = (np.concatenate(each, -1) for each in zip(*found, strict=True))
        return values, self.rounding(tilts, values, inexact)

    def tilted(self, tilt: float, work: Work) -> Line | None:
        fixed = 2 * self.steps * _PLAIN_COST
        too_large = self.steps * self._states > _MOST_STORED
        if too_large or self.cost(1) + fixed + _FEWEST * self._frequency_cost > work.left:
            return None
        stretches: list[Stretch] = []
        found, inexact = self._backward(np.array([tilt]), work, stretches)
        most = max(_FEWEST, _BLOCK // self._width, min(_WIDE, _WIDE_BLOCK // self._width))
        forward = _Forward(self, tilt, found, stretches[::-1], inexact.item())

        def phi(spacing: float, orders: range, negligible: float, work: Work) -> Approximate:
            values = partial(forward.values, spacing, negligible, work)
            return in_batches(
                values, orders, lambda: min(most, (work.left - fixed) / self._frequency_cost)
            )

        return Line(found if self.shape else found.item(), phi)

    def magnitude(self, tilts: Floats, cumulants: Floats) -> Floats:
        """R1: a bound on the tilted means of tilt * sum |gamma^t r| and of |log m_t(S_t)|."""
        return 3 * tilts * self._gains + np.abs(cumulants)

    def rounding(self, tilts: Floats, cumulants: Floats, inexact: Any = 0.0) -> Floats:
        """The relative error of M, which is the absolute error of its log."""
        sums = 2 * dot_error(self._terms)  # R2: the two kernels of a step
        logs = allowance("recursion: rounding of logs", _LOG_ERROR)  # R3
        exponents = 8 * EPS * self.magnitude(tilts, cumulants)  # R4
        each = sums + logs + allowance("recursion: rounding of exponents", exponents, 0 * tilts)
        steps = allowance("recursion: rounding at every step", self.steps + 1, unpaid=1)
        error = steps * each + 2 * dot_error(len(self.start))  # R5: steps and start
        error = error + allowance("recursion: inexact factors", inexact)
        first_order = allowance("recursion: an error past first order", 0.1, unpaid=np.inf)
        return np.where(error < first_order, error, np.inf)

    def _backward(
        self, tilts: Floats, work: Work, kept: list[Stretch] | None
    ) -> tuple[Floats, Floats]:
        """log M, and the error of the factors."""
        logs, time, longest = np.zeros((self._states, len(tilts))), self.steps, self.steps
        inexact = np.zeros(len(tilts))
        with progress.task("transform", self.steps) as advance:
            for phase in reversed(self.phases):
                left, cost = len(phase.discounts), phase.step.cost
                each = _PLAIN_COST + len(tilts) * phase.column_costs[0]
                # A dear step is worth more checks.
                parts = 3 if cost < STEP_COST / 5 else 7 if cost < STEP_COST else 24
                while left:
                    # Frequencies are dropped between stretches, and most die in the first steps.
                    checked = left if kept is None else 2 + time // parts
                    count = min(left, longest, phase.longest, checked)
                    discounts = phase.discounts[left - count : left]
                    factors = phase.factors(discounts[::-1], tilts, work)
                    before, safe = _pull_shared(phase.step, factors, logs)
                    work.spend(STEP_COST + count * each)
                    shared = bool(safe.all())
                    longest = min(2 * longest, phase.longest) if shared else max(1, count // 4)
                    if not shared and count > 1:
                        continue
                    if not shared:
                        own = phase.logs(discounts[0], tilts, work)[:, ~safe]
                        paid = phase.step.arrive.pull_logs(logs[:, ~safe]) + own
                        before[:, ~safe] = phase.step.leave.pull_logs(paid)
                        work.spend(2 * STEP_COST + phase.step.careful_cost * np.sum(~safe))
                    if kept is not None:
                        kept.append(Stretch(phase, discounts, before[:, 0], logs[:, 0], shared))
                    logs, left, time = before, left - count, time - count
                    inexact += factors.error
                    advance(count)
        logs = self.started(logs)
        top = logs.max(axis=-2)
        return top + np.log(np.exp(logs - top[..., None, :]).sum(axis=-2)), inexact

    def started(self, logs: Floats) -> Floats:
        """Columns of log m, each plus the log of the start, by block."""
        starts, found = self.start > 0, np.full_like(logs, -np.inf)
        found[starts] = logs[starts] + np.log(self.start[starts])[:, None]
        return self.by_block(found)

    def by_block(self, by_state: NDArray[Any]) -> NDArray[Any]:
        return by_state.reshape(*self.shape, len(by_state) // math.prod(self.shape), -1)


def _opened(start: Floats, first: Phase, *later: Phase) -> tuple[Floats, list[Phase]]:
    """The same run, in which a large chain's first steps skip the states that it cannot be in."""
    step, early = first.step, list[Phase]()
    states: Ints = np.flatnonzero(start)
    for time in range(min(_OPENING, len(first.discounts)) if step.cost >= STEP_COST else 0):
        rest = replace(first, discounts=first.discounts[time:])
        if len(states) == len(start):
            return start[start > 0], [*early, rest, *later]
        leave, channels = step.leave.from_rows(states)
        arrive, states = step.arrive.from_rows(channels)
        few = Step(leave, step.reward[channels], arrive)
        early.append(replace(rest, step=few, discounts=rest.discounts[:1]))
    return start, [first, *later]


def _pull_shared(step: Step, factors: Factors, logs: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """log m before these steps, and for each tilt whether that can be trusted."""
    top = logs.max(axis=0)
    values = np.exp(np.maximum(logs - top, -FLOOR))
    for factor in factors.each:
        factor *= step.arrive.pull(values)
        values = step.leave.pull(factor)
    safe = values.min(axis=0) > allowance("recursion: underflow", _SAFE, unpaid=-1.0)
    return np.log(np.maximum(values, _SAFE)) + (top + factors.peak), safe


def _by_channel(
    step: Step, discounts: Floats, width: int, make: Callable[[Floats], NDArray[Any]]
) -> Iterator[NDArray[Any]]:
    """Each step's factors, from a function of a stack of discounts and the listed rewards."""
    size, places = max(1, _TABLE // (len(step.reward) * width)), step.listed[1]
    for begin in range(0, len(discounts), size):
        table = make(discounts[begin : begin + size, None, None])
        yield from table if places is None else table.take(places, axis=1)


@dataclass(frozen=True, eq=False)
class _Forward:
    """The forward pass at one tilt."""

    chain: ChainTransform
    tilt: float
    cumulant: Floats  # one, or a column with one for each block
    stretches: list[Stretch]
    inexact: float  # the error of the factors in the backward pass

    def values(self, spacing: float, negligible: float, work: Work, orders: range) -> Approximate:
        chain, tilt = self.chain, np.array(self.tilt)
        weights = np.exp(chain.started(self.stretches[0].before[:, None])[..., 0] - self.cumulant)
        mass = np.repeat(weights.reshape(-1, 1) + 0j, len(orders), axis=1)
        dropped, inexact = np.zeros((*chain.shape, len(orders))), np.full(len(orders), self.inexact)
        for stretch in self.stretches:
            if not (alive := orders[: mass.shape[1]]):
                break
            phase, discounts = stretch.phase, stretch.discounts
            each = 2 * _PLAIN_COST + len(alive) * phase.column_costs[1]
            work.spend(2 * STEP_COST + len(discounts) * each)
            factors = phase.rotations(discounts, self.tilt, spacing, alive, stretch.shared, work)
            inexact[: len(alive)] += factors.error
            # Complex columns are viewed as real pairs for the products.
            mass = self._push(stretch, mass.view(float), factors, work).view(complex)
            mass = mass[:, : _alive(chain.by_block(mass), negligible, dropped)]
            mass = np.ascontiguousarray(mass)
        values = np.zeros(dropped.shape, dtype=complex)
        values[..., : mass.shape[1]] = chain.by_block(mass).sum(axis=-2)
        # R6: order k turns by k times these angles, and takes k products at each step.
        angles = spacing * chain.magnitude(tilt, self.cumulant) / self.tilt
        turns = allowance("recursion: rounding of angles", angles)
        turns += allowance("recursion: rounding of rotations", chain.steps)
        errors = chain.rounding(tilt, self.cumulant, inexact) + 8 * EPS * np.array(orders) * turns
        errors *= allowance("recursion: a backward and a forward pass", 2, unpaid=1)
        return values, errors + allowance("recursion: dropped frequencies", dropped)

    def _push(self, stretch: Stretch, mass: Floats, factors: Factors, work: Work) -> Floats:
        phase, step = stretch.phase, stretch.phase.step
        if not stretch.shared:
            work.spend(8 * STEP_COST + 2 * step.careful_cost)
            paid = step.arrive.pull_logs(stretch.after[:, None])[:, 0]
            unpaid = paid + phase.logs(stretch.discounts[0], np.array([self.tilt]), work)[:, 0]
            mass = step.leave.push_tilted(mass, stretch.before, unpaid)
            mass = (mass.view(complex) * next(factors.each)).view(float)
            return step.arrive.push_tilted(mass, paid, stretch.after)
        top = stretch.after.max()
        mass *= np.exp(top + factors.peak - stretch.before)[:, None]
        for factor in factors.each:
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
