"""The transform of every sum and mixture of returns.

    M(z) = sum over cases i of w_i * product over groups of M_i(z)^n

A case is a scenario, a draw or a part of a mixture, and a plain sum has one. A group is n runs of
one kind. A transform is a *batch* if its results have a row for each case, and otherwise serves
them all. docs/derivations/distributions.md has the derivation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import groupby
from typing import Any

import numpy as np

from returnci.core import progress
from returnci.core.allowances import allowance
from returnci.law.transform import Approximate, Complexes, Line, Transform, in_batches
from returnci.numerics.rounding import UNDERFLOW, dot_error
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import Work

_USELESS, _MOST_LOG = 1e3, 7.0  # Validity: an error of exp(_MOST_LOG) is taken to bound nothing.
_TRIFLE = 1e-7  # Speed and width only: an error below this needs no closer bound.
_BLOCK, _CASE_COST = 1 << 16, 50  # Speed and memory only: the values at once, and the cost of one.


@dataclass(frozen=True, eq=False)
class PointMass:
    """The transform of a number, or of a column with one for each case.

    It serves as a part of a `Product`, which pays for the rounding of its log.
    """

    value: Any

    def cost(self, tilts: int) -> float:
        return 1.0 + tilts

    def cumulants(self, tilts: Floats, work: Work) -> Approximate:
        return self.value * tilts, np.zeros(len(tilts))

    def tilted(self, tilt: float, work: Work) -> Line:
        def phi(spacing: float, orders: range, negligible: float, work: Work) -> Approximate:
            angles = self.value * spacing * np.arange(orders.start, orders.stop)
            errors = allowance("point: a rounded angle", 2 * EPS * (abs(angles) + 1), 0 * angles)
            return np.exp(1j * angles), errors

        return Line(self.value * tilt, phi)


@dataclass(frozen=True, eq=False)
class Several:
    """Transforms that are computed one by one, and share the work by their costs."""

    parts: Sequence[Transform]

    @cached_property
    def _costs(self) -> Floats:
        """By part, that of a pass with no argument and with one."""
        return np.array([(part.cost(0), part.cost(1)) for part in self.parts]).T

    def cost(self, tilts: int) -> float:
        fixed, one = self._costs.sum(axis=1).tolist()
        return float(fixed + tilts * (one - fixed))

    def _cumulants(self, tilts: Floats, work: Work) -> Iterator[Approximate]:
        for index in progress.counted("transforms", len(self.parts)):
            yield self.parts[index].cumulants(tilts, work)

    def _lines(self, tilt: float, work: Work) -> list[Line]:
        """There are none unless the work buys them all."""
        lines = []
        for index in progress.counted("transforms", len(self.parts)):
            if work.left < 0 or (line := self.parts[index].tilted(tilt, work)) is None:
                return []
            lines.append(line)
        return lines

    def _values(
        self, lines: list[Line], spacing: float, orders: range, negligible: Floats, work: Work
    ) -> Iterator[Approximate]:
        """None has more orders than the one before it could afford."""
        of_the_rest = self._costs[1] / np.cumsum(self._costs[1][::-1])[::-1]
        for line, share, small in zip(lines, of_the_rest.tolist(), negligible, strict=True):
            own = Work(allowed := share * work.left)
            found = line.characteristic(spacing, orders, small, own)
            work.spend(allowed - own.left)
            orders = orders[: found[0].shape[-1]]
            yield found


class Stacked(Several):
    """A batch with a row for each part."""

    def cumulants(self, tilts: Floats, work: Work) -> Approximate:
        values, errors = zip(*self._cumulants(tilts, work), strict=True)
        return np.array(values), np.array(errors)

    def tilted(self, tilt: float, work: Work) -> Line | None:
        def phi(spacing: float, orders: range, negligible: float, work: Work) -> Approximate:
            each = list(self._values(lines, spacing, orders, np.full(len(lines), negligible), work))
            values, errors = ([x[k][: len(each[-1][0])] for x in each] for k in (0, 1))
            return np.array(values), np.array(errors)

        lines = self._lines(tilt, work)
        return Line(np.array([[line.cumulant] for line in lines]), phi) if lines else None


@dataclass(frozen=True, eq=False)
class Product(Several):
    """That of a sum of independent runs. It is a batch if any part is."""

    counts: Sequence[int]  # of the runs that have each part

    @staticmethod
    def of(groups: Sequence[tuple[Transform, int]]) -> "Product":
        """Groups of one size are neighbours, so that one power serves them all."""
        parts, counts = zip(*sorted(groups, key=lambda group: -group[1]), strict=True)
        return Product(parts, counts)

    def _log(self, cumulants: Iterator[Approximate]) -> Approximate:
        log, error, size = 0.0, 0.0, 0.0
        for (value, own), count in zip(cumulants, self.counts, strict=True):
            log, size = log + count * value, size + count * (np.abs(value) + own)
            error = error + count * allowance("product: a run's error in a cumulant", own)
        rounding = allowance("product: rounding of a log", dot_error(len(self.parts)))
        return log, error + rounding * size

    def cumulants(self, tilts: Floats, work: Work) -> Approximate:
        return self._log(self._cumulants(tilts, work))

    def tilted(self, tilt: float, work: Work) -> Line | None:
        if not (lines := self._lines(tilt, work)):
            return None
        cumulant, rounding = self._log((line.cumulant, 0.0) for line in lines)
        relative, counts = np.expm1(np.minimum(rounding, 100)), np.array(self.counts)

        def phi(spacing: float, orders: range, negligible: float, work: Work) -> Approximate:
            each = self._values(lines, spacing, orders, (negligible / counts) ** (1 / counts), work)
            groups = groupby(zip(self.counts, each, strict=True), lambda pair: pair[0])
            powers = (_power(*reduce(_times, (x for _, x in alike)), n) for n, alike in groups)
            values, errors = reduce(_times, powers)
            return values, errors + (np.abs(values) + errors) * relative

        return Line(cumulant, phi)


def moved(transform: Transform, move: Any) -> Product:
    """That of the return plus a number, or plus a column with one for each case."""
    return Product([transform, PointMass(move)], [1, 1])


@dataclass(frozen=True, eq=False)
class Mixed:
    """The weighted sum of a batch's rows."""

    batch: Transform
    weights: Floats

    def cost(self, tilts: int) -> float:
        return self.batch.cost(tilts) + tilts * _CASE_COST * len(self.weights)

    def _terms(self, cumulants: Any) -> Approximate:
        """The log of each case's term, and its rounding."""
        logs = np.log(self.weights)[:, None]
        return logs + cumulants, 4 * EPS * (np.abs(logs) + np.abs(cumulants) + 1)

    def cumulants(self, tilts: Floats, work: Work) -> Approximate:
        """The value is itself an upper bound."""
        with np.errstate(over="ignore", invalid="ignore"):
            logs = np.add(*self._terms(np.add(*self.batch.cumulants(tilts, work))))
            top = logs.max(axis=0)
            values = top + np.log(np.exp(logs - top).sum(axis=0))
        values[np.isnan(values)] = np.inf
        return values, dot_error(len(self.weights)) * (np.abs(values) + 1)

    def tilted(self, tilt: float, work: Work) -> Line | None:
        if (line := self.batch.tilted(tilt, work)) is None:
            return None
        logs, rounding = (each[:, 0] for each in self._terms(line.cumulant))
        cumulant = float(np.logaddexp.reduce(logs))
        relative = 2 * (rounding + EPS * abs(cumulant) + dot_error(len(logs)))
        most = np.exp(np.minimum(logs - cumulant + relative, _MOST_LOG)) + UNDERFLOW
        shares = np.exp(logs - cumulant)  # of the tilted law that each case has
        unsure = allowance("product: rounding of shares", most * -np.expm1(-relative), 0 * most)
        fixed, each = self.cost(0), self.cost(1) - self.cost(0)

        def phi(spacing: float, orders: range, negligible: float, work: Work) -> Approximate:
            def values(orders: range) -> Approximate:
                work.spend(_CASE_COST * len(orders) * len(shares))
                with np.errstate(all="ignore"):
                    found = line.characteristic(spacing, orders, negligible, work)
                    rows, errors = np.broadcast_arrays(*found, shares[:, None])[:2]
                    # A row's value is at most 1 and twice its error.
                    mean, errors = shares @ rows, (shares + 3 * unsure) @ errors + unsure.sum()
                useful = errors < _USELESS
                return np.where(useful, mean, 0), np.where(useful, errors, 1e50)

            most = max(32, _BLOCK // len(shares))
            return in_batches(values, orders, lambda: min(most, (work.left - fixed) / each))

        return Line(cumulant, phi)


def _times(one: Approximate, other: Approximate) -> Approximate:
    """The true size of each is at most 1 and its error. A batch's array is used again."""
    (values, errors), (factor, own) = (x[..., : other[0].shape[-1]] for x in one), other
    own = allowance("product: the errors of a product", own + 4 * EPS, np.zeros(own.shape))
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
