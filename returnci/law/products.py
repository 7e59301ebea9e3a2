"""The transform of every sum and mixture of returns.

    M(z) = sum over cases i of w_i * product over groups of M_i(z)^n

A case is a scenario, a draw or a part of a mixture, and a plain sum has one. A group is n runs of
one kind. Its transform is a *batch* if its results have a row for each case, and otherwise serves
them all. docs/derivations/distributions.md has the derivation.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import groupby, islice
from typing import Any

import numpy as np

from returnci.core import progress
from returnci.core.allowances import allowance
from returnci.law.transform import Complexes, Tilted, Transform
from returnci.numerics.rounding import UNDERFLOW, dot_error
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import Work

Approximate = tuple[Any, Any]  # values, and their errors
_USELESS, _MOST_LOG = 1e3, 7.0  # Validity: an error of exp(_MOST_LOG) is taken to bound nothing.
_TRIFLE = 1e-7  # Speed and width only: an error below this needs no closer bound.
# Speed and memory only: the values worked on at once; the groups with one count that are raised
# together, if it is small; the operations for a case's value; and work with no limit.
_BLOCK, _TOGETHER, _SMALL, _CASE_COST, _PLENTY = 1 << 16, 50, 64, 50, 1e15


@dataclass(frozen=True, eq=False)
class Moved:
    """The transform of X + move is exp(z move) M(z)."""

    transform: Transform
    move: float

    def cost(self, tilts: int) -> float:
        return self.transform.cost(tilts)

    def _log(self, tilts: Any, cumulants: Any) -> Approximate:
        size = np.abs(cumulants) + np.abs(tilts * self.move)
        return cumulants + tilts * self.move, allowance("move: rounding", 8 * EPS * (size + 1))

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        values, errors = self.transform.cumulants(tilts, work)
        values, rounding = self._log(tilts, values)
        return values, errors + rounding

    def tilted(self, tilt: float, work: Work) -> "TiltedMove | None":
        line = self.transform.tilted(tilt, work)
        return TiltedMove(*self._log(tilt, line.cumulant), line, self.move) if line else None


@dataclass(frozen=True, eq=False)
class TiltedMove:
    cumulant: Any
    rounding: Any  # of that
    line: Tilted
    move: float

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        values, errors = self.line.characteristic(spacing, orders, negligible, work)
        angles = self.move * spacing * np.array(orders[: values.shape[-1]])
        turned = allowance("move: a rounded angle", 2 * EPS * np.abs(angles))
        relative = np.expm1(np.minimum(self.rounding, 100)) + turned
        return values * np.exp(1j * angles), errors + (np.abs(values) + errors) * relative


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
        if (lines := _Lines.of(self.parts, tilt, work)) is None:
            return None
        return TiltedStack(np.array([[line.cumulant] for line in lines.each]), lines)


@dataclass(frozen=True, eq=False)
class _Lines:
    """Several transforms at one tilt. They share the work by their costs."""

    each: Sequence[Tilted]
    of_the_rest: Sequence[float]  # each one's share of the work that is left at its turn

    @staticmethod
    def of(parts: Sequence[Transform], tilt: float, work: Work) -> "_Lines | None":
        lines = []
        for index in progress.counted("transforms", len(parts)):
            if work.left < 0 or (line := parts[index].tilted(tilt, work)) is None:
                return None
            lines.append(line)
        costs = [part.cost(1) for part in parts]
        return _Lines(lines, (costs / np.cumsum(costs[::-1])[::-1]).tolist())

    def characteristics(
        self, which: Sequence[int], spacing: float, orders: range, negligible: float, work: Work
    ) -> Iterator[Approximate]:
        """None has more orders than the one before it could afford."""
        for index in which:
            own = Work(share := self.of_the_rest[index] * work.left)
            found = self.each[index].characteristic(spacing, orders, negligible, own)
            work.spend(share - own.left)
            orders = orders[: found[0].shape[-1]]
            yield found


@dataclass(frozen=True, eq=False)
class TiltedStack:
    cumulant: Any
    lines: _Lines

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        every = range(len(self.cumulant))
        found = list(self.lines.characteristics(every, spacing, orders, negligible, work))
        values, errors = zip(*(_first(each, len(found[-1][0])) for each in found), strict=True)
        return np.array(values), np.array(errors)


@dataclass(frozen=True, eq=False)
class OverCases:
    weights: Floats
    parts: Sequence[Transform]  # of a run in each group
    counts: Sequence[int]  # of the runs, the greatest first

    @staticmethod
    def of(groups: Sequence[tuple[Transform, int]], weights: Floats | None = None) -> "OverCases":
        ordered = sorted(groups, key=lambda group: -group[1])
        parts, counts = [part for part, _ in ordered], [count for _, count in ordered]
        return OverCases(np.ones(1) if weights is None else weights, parts, counts)

    @cached_property
    def costs(self) -> tuple[float, float]:
        """That of a pass, and what each argument adds."""
        fixed, one = (sum(part.cost(tilts) for part in self.parts) for tilts in (0, 1))
        return fixed, one - fixed + _CASE_COST * len(self.weights)

    def cost(self, tilts: int) -> float:
        return self.costs[0] + tilts * self.costs[1]

    def _logs(self, cumulants: Iterator[Any]) -> Approximate:
        """That of each case's term, and its rounding."""
        logs = np.log(self.weights)[:, None]
        size = np.abs(logs) + 1
        for cumulant, count in zip(cumulants, self.counts, strict=True):
            term = count * cumulant
            logs, size = logs + term, size + np.abs(term)
        return logs, allowance("product: rounding of a log", dot_error(len(self.parts))) * size

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        """The value is itself an upper bound."""

        def most(index: int) -> Floats:
            values, errors = self.parts[index].cumulants(tilts, work)
            return values + allowance("product: a run's error in a cumulant", errors)

        with np.errstate(over="ignore", invalid="ignore"):
            logs = np.add(*self._logs(map(most, progress.counted("transforms", len(self.parts)))))
            top = logs.max(axis=0)
            values = top + np.log(np.exp(logs - top).sum(axis=0))
        values[np.isnan(values)] = np.inf
        return values, dot_error(len(self.weights)) * (np.abs(values) + 1)

    def tilted(self, tilt: float, work: Work) -> "TiltedCases | None":
        if (lines := _Lines.of(self.parts, tilt, work)) is None:
            return None
        logs, rounding = (x[:, 0] for x in self._logs(line.cumulant for line in lines.each))
        cumulant = float(np.logaddexp.reduce(logs))
        relative = 2 * (rounding + EPS * abs(cumulant) + dot_error(len(logs)))
        most = np.exp(np.minimum(logs - cumulant + relative, _MOST_LOG)) + UNDERFLOW
        errors = allowance("product: rounding of shares", most * -np.expm1(-relative), 0 * most)
        return TiltedCases(cumulant, np.exp(logs - cumulant), errors, lines, self)


@dataclass(frozen=True, eq=False)
class TiltedCases:
    cumulant: float
    shares: Floats  # of the tilted law that each case has
    share_errors: Floats
    lines: _Lines
    transform: OverCases

    @cached_property
    def _factors(self) -> list[tuple[list[int], int]]:
        """Lines with one count are multiplied first, so that one power serves them all."""
        counts, found = self.transform.counts, []
        for count, alike in groupby(range(len(counts)), counts.__getitem__):
            while some := list(islice(alike, _TOGETHER if count < _SMALL else 1)):
                found.append((some, count))
        return found

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        values, errors = np.zeros(len(orders), dtype=complex), np.zeros(len(orders))
        fixed, each = self.transform.costs
        done, most = 0, max(32, _BLOCK // len(self.shares))
        weights = self.shares + 3 * self.share_errors  # A value is at most 1 and twice its error.
        with progress.task("frequencies", len(orders)) as advance, np.errstate(all="ignore"):
            while (count := min(len(orders) - done, most, int((work.left - fixed) / each))) > 0:
                whole, dropped = self._product(spacing, orders[done:][:count], negligible, work)
                work.spend(_CASE_COST * count * len(self.shares))
                alive = done + whole[0].shape[1]
                values[done:alive], errors[done:alive] = self.shares @ whole[0], weights @ whole[1]
                errors[alive:][: len(dropped)] = [size * self._excess for size in dropped]
                found, done = alive + len(dropped) - done, alive + len(dropped)
                advance(found)
                if found < count:
                    break
        errors = errors[:done] + self.share_errors.sum()
        useful = errors < _USELESS
        return np.where(useful, values[:done], 0), np.where(useful, errors, 1e50)

    @cached_property
    def _excess(self) -> float:
        """The most that a product of some factors can be in size. It is 1 but for their errors."""
        counts = self.transform.counts
        found = self.lines.characteristics(range(len(counts)), 1.0, range(1), 0.0, Work(_PLENTY))
        sizes = [(np.abs(v) + e).max(initial=1) if v.size else math.inf for v, e in found]
        return float(np.prod((np.array(sizes) + 4 * EPS) ** counts))

    def _product(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Approximate, list[float]]:
        """By case and order. The last orders may die on the way, and have only their size then."""
        shape, weights = (len(self.shares), len(orders)), self.shares + self.share_errors
        whole: Approximate = np.ones(shape, dtype=complex), np.zeros(shape)
        dropped: list[float] = []
        for index, (some, count) in enumerate(self._factors):
            size = weights @ (np.abs(whole[0]) + whole[1]) if index else np.ones(len(orders))
            alive = int(np.flatnonzero(~(size <= negligible)).max(initial=-1)) + 1
            dropped[:0] = allowance("product: dropped frequencies", size, 0 * size)[alive:].tolist()
            whole = _first(whole, alive)
            if not (orders := orders[:alive]):
                break
            tiny = (negligible / count) ** (1 / count)
            factors = self.lines.characteristics(some, spacing, orders, tiny, work)
            whole = _times(whole, _power(*reduce(_times, factors), count))
            if whole[0].shape[1] < alive:  # The work has run out.
                orders, dropped = orders[: whole[0].shape[1]], []
        return whole, dropped


def _first(found: Approximate, orders: int) -> Approximate:
    return found[0][..., :orders], found[1][..., :orders]


def _times(one: Approximate, other: Approximate) -> Approximate:
    """The true size of each is at most 1 and its error. A batch's array is used again."""
    (values, errors), (factor, own) = _first(one, other[0].shape[-1]), other
    own = allowance("product: the errors of a product", own + 4 * EPS, 0 * own)
    if own.max(initial=0) < _TRIFLE and errors.max(initial=0) < _TRIFLE:
        errors = errors + own
    else:
        errors = errors * (np.abs(factor) + own) + own * np.abs(values) + UNDERFLOW
    again = values.ndim > 1 and values.shape == factor.shape
    return np.multiply(values, factor, out=values if again else None), errors * (1 + 4 * _TRIFLE)


def _power(values: Complexes, errors: Floats, count: int) -> Approximate:
    """A value v with the error e has a power within n e (|v| + e)^(n - 1) of the truth."""
    if count == 1:
        return values, errors
    errors = errors + allowance("product: rounding of a power", 16 * EPS)
    sizes = 1 + 3 * errors if count * errors.max(initial=0) < _TRIFLE else np.abs(values) + errors
    slope = allowance("product: each run's error", count, 1) * sizes ** (count - 1)
    power = values.copy()
    for digit in f"{count:b}"[1:]:  # Squaring is many times as fast as numpy's power.
        power *= power
        if digit == "1":
            power *= values
    return power, slope * errors + UNDERFLOW
