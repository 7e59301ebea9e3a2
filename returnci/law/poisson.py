"""The sum of a Poisson number of independent returns, whose transform is exp(rate (M(z) - 1)).

docs/derivations/distributions.md has the derivation.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.core.results import Range
from returnci.law import sums
from returnci.law.envelope import Atoms
from returnci.law.mixtures import Constant, mapped
from returnci.law.products import moved
from returnci.law.transform import Accuracy, Complexes, Law, Line, Surrogate, Transform
from returnci.numerics.rounding import dot_error, sum_up
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import Work

_TINY = 1e-300  # Validity: it covers a value that underflows.
_GLANCE = 1e6  # Speed and width only: the operations for finding how often a run is 0.
_MOST_LOG = 100.0  # Width only: past this, the log of a run's transform gives no bound.


@dataclass(frozen=True, eq=False)
class PoissonLaw(Law):
    """For a rate above 0."""

    law: Law
    rate: float

    @property
    def mean(self) -> float:
        return self.rate * self.law.mean

    @property
    def std(self) -> float:
        return math.sqrt(self.rate) * math.hypot(self.law.mean, self.law.std)

    @cached_property
    def range(self) -> Range:
        return any_number(self.law.range)

    @property
    def unit(self) -> float | None:
        return self.law.unit

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        """Those of a piece whose rate is below 1, count by count, and then its doublings."""
        pieces = 2 ** max(0, math.frexp(self.rate)[1])
        rate, negligible, exact = self.rate / pieces, negligible / pieces, self.unit is not None
        if (one := sums.atoms_to_add(self.law, negligible, work)) is None:
            return None
        powers, chances = [Constant(0.0).atoms(0, work)], [math.exp(-rate)]
        while (chance := chances[-1] * rate / len(chances)) > negligible:
            if not (more := sums.convolved([(powers[-1], 1), (one, 1)], negligible, exact, work)):
                return None
            powers.append(more)
            chances.append(chance)
        # Each further count is at most half as likely as the last, and may give any return.
        rest = allowance("poisson: the counts that are not listed", 2 * chance)
        mass = np.hstack([*(p * each.mass for p, each in zip(chances, powers, strict=True)), rest])
        low = np.hstack([*(each.low for each in powers), -np.inf])
        high = np.hstack([*(each.high for each in powers), np.inf])
        piece = Atoms(low, high, mass, powers[-1].error + 4 * dot_error(len(mass)))
        merged = sums.convolved([(piece, 1), (powers[0], 1)], negligible, exact, work)  # Plus 0.
        return merged and sums.convolved([(merged, pieces)], negligible * pieces, exact, work)

    @cached_property
    def atom(self) -> Atoms | None:
        """The sums that are 0 because each run is, or because there is none, if they are most."""
        own = self.law.atom or self.law.atoms(_TINY, Work(_GLANCE))
        paying = 1.0
        if own:
            paying -= own.mass_within(Range(0.0, 0.0)) * (1 - own.error) - (own.error > 0) * EPS
        mass = padded("poisson: the chance of nothing", math.exp(-self.rate * paying), -1, 8 * EPS)
        return replace(Atoms.one(Range(0.0, 0.0)), mass=np.array([mass])) if mass > 0.5 else None

    def chance_of_extreme(self, sign: int) -> float:
        own = sums.signed(self.law.range, sign).high
        if own > 0:
            return 0.0
        return math.exp(-self.rate * (1 - (self.law.chance_of_extreme(sign) if own == 0 else 0)))

    def capped(self, sign: int, cap: float, collapse: bool) -> tuple[Law, float]:
        law, excess = self.law.capped(sign, cap, collapse)
        return replace(self, law=law) if excess else self, self.rate * excess

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        """A run may be capped if none can lose, since the sum then passes the cap too."""
        each = for_each_run(accuracy, self.rate)
        if sums.signed(self.law.range, sign).low >= 0:
            each = replace(each, cap=accuracy.cap)
        run = sums.as_part(self.law, sign, each, work)
        whole = compounded(run, self.rate, accuracy.mass / 2)
        if run.cut == 0:
            return whole
        # Beside any one run, the others are again the whole sum.
        least = sums.likely_least(self, sign, accuracy.shift, work)
        losses = allowance("poisson: the others' losses", -least) + whole.shift.high
        needed = padded("poisson: rounding of the losses", losses, 1, 4 * EPS)
        failing = allowance("poisson: the others' bad luck", sums.BAD_LUCK) + whole.unfinished

        def cut_above(x: Floats) -> Floats:
            expected = self.rate * run.cut_above(sum_up(sum_up(x, needed), -_middle(run.shift)))
            return np.maximum(-np.expm1(-expected) - (failing + 8 * EPS) * expected, 0)

        cut = -math.expm1(-allowance("poisson: each run's cut", self.rate, 1) * run.cut)
        whole = replace(whole, cut=cut * (1 + 8 * EPS))
        return replace(whole, cut_above=cut_above) if math.isfinite(least) else whole


def any_number(ends: Range) -> Range:
    """The range of a sum of any number of returns."""
    return Range(-math.inf if ends.low < 0 else 0.0, math.inf if ends.high > 0 else 0.0)


def _most(rate: float, chance: float) -> float:
    """By Bernstein's inequality, the count is greater with at most this chance."""
    log = -math.log(chance)
    return math.ceil(rate + allowance("poisson: a high count", math.sqrt(2 * rate * log) + log))


def for_each_run(accuracy: Accuracy, rate: float) -> Accuracy:
    shift = accuracy.shift / _most(rate, accuracy.mass / 2)
    return Accuracy(shift, min(accuracy.mass / 2 / rate, 0.01), accuracy.far, accuracy.rare / rate)


def _middle(shift: Range) -> float:
    return (shift.low + shift.high) / 2 if math.isfinite(shift.high - shift.low) else 0.0


def compounded(run: Surrogate, rate: Any, chance: float) -> Surrogate:
    """The middle of a run's shift joins its transform, and the rest is paid for by the count.

    In a batch, `rate` may be a column with one for each case. The caller pays for a run's `cut`.
    """
    move, greatest_rate = _middle(run.shift), float(np.max(rate))
    own = mapped(run.shift, 1.0, -move)
    shift = mapped(Range(min(own.low, 0), max(own.high, 0)), _most(greatest_rate, chance), 0.0)
    unfinished = allowance("poisson: each run unfinished", greatest_rate, 1) * run.unfinished
    cap = math.inf
    if run.cap < math.inf:
        cap = -float(sum_up(sum_up(-run.cap, -move), shift.high))
    return Surrogate(
        Compound(moved(run.transform, move), rate),
        shift,
        math.inf if sum_up(run.greatest, move) > 0 else 0.0,
        (unfinished + greatest_rate * sums.NEGLECTED + chance) * (1 + 4 * EPS),
        cap=cap,
    )


@dataclass(frozen=True, eq=False)
class Compound:
    """exp(rate (M(z) - 1))."""

    run: Transform
    rate: Any

    def cost(self, tilts: int) -> float:
        return self.run.cost(tilts)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        """The value is itself an upper bound."""
        values, errors = self.run.cumulants(tilts, work)
        most = values + allowance("poisson: a run's error", errors)
        values = self.rate * np.expm1(np.where(most < _MOST_LOG, most, np.inf))
        return values, 4 * EPS * np.abs(values)

    def tilted(self, tilt: float, work: Work) -> Line | None:
        if (line := self.run.tilted(tilt, work)) is None or not np.max(line.cumulant) < _MOST_LOG:
            return None
        count = self.rate * np.exp(line.cumulant)  # the mean number of runs under the tilt
        return Line(count - self.rate, partial(self._characteristic, line, count))

    def _characteristic(
        self, line: Line, count: Any, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        """An error e in a run's value moves the exponent by at most count * e."""
        small = float(np.clip(1 + math.log(negligible + _TINY) / np.min(count), 0, 0.99))
        values, errors = line.characteristic(spacing, orders, small, work)
        errors = allowance("poisson: a run's error at a frequency", errors, 0 * errors)
        errors = count * (errors + 16 * EPS * (1 + errors)) + 2 * EPS * self.rate
        exponent = count * (values - 1)
        most = np.exp(np.minimum(exponent.real + errors, _MOST_LOG))
        exponent.real = np.minimum(exponent.real, _MOST_LOG)
        return np.exp(exponent), most * (8 * EPS - np.expm1(-errors)) + _TINY
