"""The transform of a sum of runs that share a case, which is a scenario or a draw.

    M(z) = sum over cases i of w_i * product over groups of M_i(e z)^n

A group is n runs of one kind with exposure e. Its transform is a *batch*: every result has a row
for each case. docs/derivations/scenarios.md has the derivation.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from returnci.core import progress
from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.law import support
from returnci.law.chainlaw import ChainLaw
from returnci.law.mixtures import Scaled
from returnci.law.sums import characteristics
from returnci.law.transform import Complexes, Surrogate, Tilted, Transform
from returnci.numerics import segments
from returnci.numerics.discount import discounted_steps
from returnci.numerics.rounding import UNDERFLOW, dot_error
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import STEP_COST, Work

T = TypeVar("T")
Approximate = tuple[Any, Any]  # values, and their errors
_USELESS = 1e3  # Width only: a value with a greater error than this bounds nothing.
_TRIFLE = 1e-7  # Speed and width only: a power's error below this needs no closer bound.
# Speed and memory only: a case's most returns, and a step's most outcomes and the cost of one; the
# values worked on at once; and the groups with one count that are raised together, if it is small.
_MOST_ATOMS, _MOST_OUTCOMES, _LIST_COST = 128, 2_000_000, 100
_BLOCK, _TOGETHER, _SMALL = 1 << 16, 50, 64
_CASE_COST, _PLENTY = 50, 1e15  # Speed only: operations for a case's value, and work with no limit.


@dataclass(frozen=True, eq=False)
class FewValues:
    """Returns that take the same few values in every case. The transform is a matrix product."""

    values: Floats  # ascending, or descending
    chances: Floats  # (cases, values)
    error: float  # of each chance, relative to it
    blur: float  # of each value

    @staticmethod
    def of(law: ChainLaw, work: Work, weights: Floats | None = None) -> "FewValues | None":
        """Follow each pair of a state and a return so far, unless they become too many.

        Given the cases' `weights`, it is their mixture as one case, which may have more values.
        """
        schedule, gamma = law.schedule, law.gamma
        state: Any = np.flatnonzero(schedule.start)
        code: Any = np.zeros(len(state), np.intp)
        mass, values = schedule.start[state], np.zeros(1)
        steps, error, most = 0, 0.0, _MOST_ATOMS * (1 if weights is None else law.blocks)
        while steps < schedule.steps(law.horizon) and not schedule.finished[state].all():
            chain = schedule.term(steps, law.horizon)
            outcomes = np.diff(chain.first)[state].sum()
            if outcomes > _MOST_OUTCOMES or not work.affords(
                _LIST_COST * outcomes + 80 * STEP_COST
            ):
                return None
            outcome, first = segments.select(state, chain.first)
            before = segments.owners(first)
            earned = values[code[before]] + gamma**steps * chain.reward[outcome]
            values, code = np.unique(earned, return_inverse=True)
            if len(values) > most:
                return None
            pairs = chain.next_state[outcome].astype(np.intp) * len(values) + code
            pairs, mass, joined = segments.totals(pairs, mass[before] * chain.probability[outcome])
            state, code = pairs // len(values), pairs % len(values)
            steps, error = steps + 1, error + dot_error(joined)
        case, shape = state // (schedule.size // law.blocks), (law.blocks, len(values))
        if weights is not None:
            mass, case, shape = mass * weights[case], 0 * case, (1, len(values))
        chances = np.bincount(case * len(values) + code, mass, math.prod(shape)).astype(float)
        error += 2 * dot_error(int(np.bincount(case).max()) + len(values))
        blur = support.summation_error(schedule, gamma, steps) * discounted_steps(gamma, steps)
        blur = allowance("batch: rounding of a listed return", blur * schedule.largest_reward)
        return FewValues(values, chances.reshape(shape), error, blur)

    def surrogate(self, sign: int) -> Surrogate:
        own = replace(self, values=sign * self.values)
        return Surrogate(own, Range(-self.blur, self.blur), float(own.values.max()))

    def cost(self, tilts: int) -> float:
        return 3 * STEP_COST + tilts * len(self.chances) * (4 + len(self.values) / 4)

    def rounding(self, sizes: Any) -> Any:
        """The relative error of a term at arguments of this size. A log is below 750 in size."""
        exponents = allowance("batch: rounding of a listed term", sizes * np.abs(self.values).max())
        return self.error + 8 * EPS * (exponents + 100)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        work.spend(self.cost(4 * len(tilts)))
        top = self.values.max()
        sums = self.chances @ np.exp(np.outer(self.values - top, tilts)) + UNDERFLOW
        return np.log(sums) + top * tilts, self.rounding(tilts)

    def tilted(self, tilt: float, work: Work) -> "TiltedValues":
        work.spend(self.cost(8))
        top = self.values.max()
        terms = self.chances * np.exp(tilt * (self.values - top))
        sums = terms.sum(axis=1, keepdims=True) + UNDERFLOW
        return TiltedValues(np.log(sums) + top * tilt, replace(self, chances=terms / sums), tilt)


@dataclass(frozen=True, eq=False)
class TiltedValues:
    cumulant: Any
    law: FewValues  # under the tilt
    tilt: float

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        work.spend(self.law.cost(len(orders)))
        frequencies = spacing * np.arange(orders.start, orders.stop)
        turns = np.exp(1j * np.outer(self.law.values, frequencies))
        values = (self.law.chances @ turns.view(float)).view(complex)
        return values, 2 * self.law.rounding(self.tilt + frequencies)


def exposed(transform: Transform, exposure: float) -> Transform:
    """That of the return times an exposure."""
    if isinstance(transform, FewValues):  # Its errors cover the rounding of these products.
        return replace(transform, values=exposure * transform.values)
    return transform if exposure == 1 else Scaled(transform, exposure)


@dataclass(frozen=True, eq=False)
class Stacked:
    """A batch of transforms that are computed one by one."""

    parts: Sequence[Transform]

    def cost(self, tilts: int) -> float:
        return sum(part.cost(tilts) for part in self.parts)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        values, errors = zip(*(part.cumulants(tilts, work) for part in self.parts), strict=True)
        return np.array(values), np.array(errors)

    def tilted(self, tilt: float, work: Work) -> "TiltedStack | None":
        lines = [line for part in self.parts if (line := part.tilted(tilt, work))]
        cumulants = np.array([[line.cumulant] for line in lines])
        return TiltedStack(cumulants, lines) if len(lines) == len(self.parts) else None


@dataclass(frozen=True, eq=False)
class TiltedStack:
    cumulant: Any
    lines: Sequence[Tilted]

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        small = [(line, negligible) for line in self.lines]
        return characteristics(small, [1.0] * len(small), spacing, orders, work)


@dataclass(frozen=True, eq=False)
class OverCases:
    weights: Floats
    groups: Sequence[tuple[Transform, int]]  # each with its count of runs, the greatest first

    @cached_property
    def costs(self) -> tuple[float, float]:
        """That of a pass, and what each argument adds."""
        fixed, one = (sum(part.cost(tilts) for part, _ in self.groups) for tilts in (0, 1))
        return fixed, one - fixed + _CASE_COST * len(self.weights)

    def cost(self, tilts: int) -> float:
        return self.costs[0] + tilts * self.costs[1]

    def _logs(self, cumulants: Iterator[tuple[Any, int]]) -> tuple[Floats, Floats]:
        """That of each case's term, and its rounding."""
        logs = np.log(self.weights)[:, None]
        size = np.abs(logs) + 1
        for cumulant, count in cumulants:
            term = count * cumulant
            logs, size = logs + term, size + np.abs(term)
        return logs, allowance(
            "batch: rounding of a case's log", dot_error(len(self.groups))
        ) * size

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        """The value is itself an upper bound."""

        def most(part: Transform) -> Floats:
            values, errors = part.cumulants(tilts, work)
            return values + allowance("batch: a group's error in a cumulant", errors)

        with np.errstate(over="ignore", invalid="ignore"):
            logs = np.add(*self._logs((most(part), n) for part, n in _shown(self.groups)))
            top = logs.max(axis=0)
            values = top + np.log(np.exp(logs - top).sum(axis=0))
        values[np.isnan(values)] = np.inf
        return values, dot_error(len(self.weights)) * (np.abs(values) + 1)

    def tilted(self, tilt: float, work: Work) -> "TiltedCases | None":
        lines = []
        for part, count in _shown(self.groups):
            if work.left < 0 or (line := part.tilted(tilt, work)) is None:
                return None
            lines.append((line, count))
        logs, rounding = self._logs((line.cumulant, count) for line, count in lines)
        cumulant = float(np.logaddexp.reduce(logs)[0])
        relative = float(rounding.max()) + EPS * abs(cumulant) + dot_error(len(self.weights))
        shares = np.exp(logs - cumulant)[:, 0]
        return TiltedCases(cumulant, shares, math.expm1(min(2 * relative, 7)), lines, self)


@dataclass(frozen=True, eq=False)
class TiltedCases:
    cumulant: float
    shares: Floats  # of the tilted law that each case has
    share_error: float  # relative
    lines: Sequence[tuple[Tilted, int]]
    transform: OverCases

    @cached_property
    def _factors(self) -> list[tuple[list[Tilted], int]]:
        """Lines with one count are multiplied first, so that one power serves them all."""
        found = []
        for count, pairs in groupby(self.lines, lambda pair: pair[1]):
            lines, size = [line for line, _ in pairs], _TOGETHER if count < _SMALL else 1
            found += [(lines[at : at + size], count) for at in range(0, len(lines), size)]
        return found

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        values, errors = np.zeros(len(orders), dtype=complex), np.zeros(len(orders))
        fixed, each = self.transform.costs
        done, most = 0, max(32, _BLOCK // len(self.shares))
        with progress.task("frequencies", len(orders)) as advance, np.errstate(all="ignore"):
            while (count := min(len(orders) - done, most, int((work.left - fixed) / each))) > 0:
                own = Work(_PLENTY)
                whole, dropped = self._product(spacing, orders[done:][:count], negligible, own)
                alive = done + count - len(dropped)
                values[done:alive], errors[done:alive] = (self.shares @ part for part in whole)
                errors[alive : done + count] = np.multiply(dropped, self._excess if dropped else 1)
                work.spend(_PLENTY - own.left + _CASE_COST * count * len(self.shares))
                done += count
                advance(count)
            errors += (1 + 3 * errors) * allowance("batch: rounding of shares", self.share_error)
        useful = errors[:done] < _USELESS
        return np.where(useful, values[:done], 0), np.where(useful, errors[:done], 1e50)

    @cached_property
    def _excess(self) -> Any:
        """The most that a product of some factors can be in size. It is 1 but for their errors."""
        return 1 + self._product(1.0, range(1), 0.0, Work(_PLENTY))[0][1].max()

    def _product(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Approximate, list[float]]:
        """By case and order. The last orders may die on the way, and have only their size then."""
        shape, small = (len(self.shares), len(orders)), negligible / len(self.lines)
        whole: Approximate = np.ones(shape, dtype=complex), np.zeros(shape)
        dropped: list[float] = []
        for index, (lines, count) in enumerate(self._factors):
            size = self.shares @ (np.abs(whole[0]) + whole[1]) if index else np.ones(len(orders))
            alive = int(np.flatnonzero(~(size <= negligible)).max(initial=-1)) + 1
            dropped[:0] = allowance("batch: dropped frequencies", size, 0 * size)[alive:].tolist()
            whole = whole[0][:, :alive], whole[1][:, :alive]
            if not (orders := orders[:alive]):
                break
            tiny = (small / count) ** (1 / count) if len(lines) == 1 else small / count
            factors = (line.characteristic(spacing, orders, tiny, work) for line in lines)
            whole = _times(whole, _power(*reduce(_times, factors), count))
        return whole, dropped


def _times(one: Approximate, other: Approximate) -> Approximate:
    """The true size of each is at most 1 and its error. The first's array is used again."""
    own = allowance("batch: the errors of a product", other[1] + 4 * EPS)
    values = np.multiply(one[0], other[0], out=one[0] if one[0].shape == other[0].shape else None)
    return values, one[1] * (1 + 4 * own) + 2 * own


def _power(values: Complexes, errors: Floats, count: int) -> Approximate:
    """A value v with the error e has a power within n e (|v| + e)^(n - 1) of the truth."""
    if count == 1:
        return values, errors
    errors = errors + allowance("batch: rounding of a power", 16 * EPS)
    sizes = 1 + 3 * errors if count * errors.max() < _TRIFLE else np.abs(values) + errors
    slope = allowance("batch: each run's error", count, 1) * sizes ** (count - 1)
    power = values.copy()
    for digit in f"{count:b}"[1:]:  # Squaring is many times as fast as numpy's power.
        power *= power
        if digit == "1":
            power *= values
    return power, slope * errors + UNDERFLOW


def _shown(groups: Sequence[T]) -> Iterator[T]:
    return (groups[index] for index in progress.counted("groups of runs", len(groups)))
