"""The sum of independent returns as a `Law`: its atoms by convolution, and its transform as a
product of powers. docs/derivations/distributions.md has the derivation."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.core.results import Range
from returnci.law.envelope import Atoms
from returnci.law.products import Mixed, PointMass, Product
from returnci.law.tail import chernoff_envelope
from returnci.law.transform import Accuracy, Law, Surrogate, Transform
from returnci.numerics.rounding import affine_up, dot_error, sum_up
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import OverBudget, Work

NEGLECTED = 1e-210  # Validity: the chance that one run of a Gaussian system passes its padding.
_ATOMS_SHARE = 0.02  # Speed and width only: a law that is dearer to list has too many atoms to add.
BAD_LUCK = 1e-3  # Width only: the chance allowed for the rest of a return to offset a huge jump.
_MOST_CUT = 10  # Speed and width only: with more laws that are cut, the others' range must do.
# Speed and width only: the most pairs in one sum, what one costs, and how near two atoms must be,
# for their size, to be merged into one that covers both.
_MOST_PAIRS, _PAIR_COST, _NEAR = 250_000, 400, 1e-13


class Exposures(NamedTuple):
    """Distinct exposures, above 0 and ascending, and how many runs have each."""

    exposures: Floats
    counts: Floats


def times(count: int) -> Exposures:
    """So many runs, each with an exposure of 1."""
    return Exposures(np.ones(1), np.array([count], dtype=float))


@dataclass(frozen=True, eq=False)
class SumLaw(Law):
    parts: Sequence[tuple[Law, int]]  # each law, and how many runs have it

    @cached_property
    def mean(self) -> float:
        means = [count * law.mean for law, count in self.parts]
        return math.fsum(means) if np.isfinite(means).all() else sum(means)

    @cached_property
    def std(self) -> float:
        return math.hypot(*(math.sqrt(count) * law.std for law, count in self.parts))

    @cached_property
    def range(self) -> Range:
        return total([(law.range, times(count)) for law, count in self.parts])

    @cached_property
    def unit(self) -> float | None:
        return common_unit(law.unit for law, _ in self.parts)

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        listed = []
        for law, count in self.parts:
            if (atoms := atoms_to_add(law, negligible / count, work, len(self.parts))) is None:
                return None
            listed.append((atoms, count))
        return convolved(listed, negligible, self.unit is not None, work)

    @cached_property
    def atom(self) -> Atoms | None:
        """The sums in which each run is at the atom that its law knows of."""
        known = [(law.atom, count) for law, count in self.parts]
        atoms = [(each, count) for each, count in known if each]
        if len(atoms) < len(known):
            return None
        place = total([(Range(each.low.item(), each.high.item()), times(n)) for each, n in atoms])
        missed = _any([(np.minimum(1 - each.mass + EPS, 0.5), n) for each, n in atoms], 1)
        return replace(Atoms.one(place), mass=1 - missed - EPS) if missed < 0.4 else None

    def chance_of_extreme(self, sign: int) -> float:
        return math.prod(law.chance_of_extreme(sign) ** count for law, count in self.parts)

    def capped(self, sign: int, cap: float, collapse: bool) -> tuple[Law, float]:
        found = [(*law.capped(sign, cap, collapse), count) for law, count in self.parts]
        excess = total([(Range(0.0, own), times(count)) for _, own, count in found]).high
        return SumLaw([(law, count) for law, _, count in found]) if excess else self, excess

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        """Each run gets its share of the accuracy.

        No run is capped, since the others may bring a return past the cap back below it.
        """
        runs = sum(count for _, count in self.parts)
        each = Accuracy(
            accuracy.shift / runs, accuracy.mass / runs, accuracy.far, accuracy.rare / runs
        )
        parts = [(as_part(law, sign, each, work), count) for law, count in self.parts]
        transform = Mixed(Product.of([(part.transform, n) for part, n in parts]), np.ones(1))
        whole = summed(transform, [(part, times(count)) for part, count in parts])
        cut = [(index, part, count) for index, (part, count) in enumerate(parts) if part.cut > 0]
        if not cut:
            return whole
        ends = []  # with how far past x a run must end, to make up for the others
        for index, part, count in cut:
            if len(cut) <= _MOST_CUT:
                losses = -self._others_least(index, sign, accuracy.shift, work)
            else:
                own = signed(self.parts[index][0].range, sign)
                losses = float(sum_up(own.low, -signed(self.range, sign).low))
            shifted = sum_up(whole.shift.high, -part.shift.high)
            losses = allowance("sum: the others' losses", losses)
            if np.isfinite(needed := sum_up(losses, allowance("sum: the others' shifts", shifted))):
                ends.append((part, count, needed))
        failing = allowance("sum: the others' bad luck", BAD_LUCK) + whole.unfinished

        def above(x: Floats) -> Floats:
            """Some run is cut and ends so high that the sum passes x, but for bad luck."""
            chances = [(part.cut_above(sum_up(x, needed)), n) for part, n, needed in ends]
            expected = sum(count * chance for chance, count in chances)
            return np.maximum(_any(chances, -1) - failing * expected * (1 + 1e-9), np.zeros(len(x)))

        cuts = [(np.array(part.cut), allowance("sum: each run's cut", n, 1)) for _, part, n in cut]
        return replace(whole, cut=float(_any(cuts, 1)), cut_above=above)

    def _others_least(self, index: int, sign: int, shift: float, work: Work) -> float:
        """That of the sum of all runs but one."""
        counts = ((law, count - (i == index)) for i, (law, count) in enumerate(self.parts))
        return likely_least(SumLaw([(law, n) for law, n in counts if n]), sign, shift, work)


def as_part(law: Law, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
    """Its surrogate. A law with no spread is only a shift."""
    if law.std > 0:
        return law.surrogate(sign, accuracy, work)
    return Surrogate(PointMass(0.0), signed(law.range, sign), 0.0)


def summed(transform: Transform, runs: Sequence[tuple[Surrogate, Exposures]]) -> Surrogate:
    """That of a sum with this transform. The caller pays for the runs that are cut."""
    unfinished = sum((run.unfinished + NEGLECTED) * rows.counts.sum() for run, rows in runs)
    return Surrogate(
        transform,
        total([(run.shift, rows) for run, rows in runs]),
        total([(Range(0.0, run.greatest), rows) for run, rows in runs]).high,
        allowance("sum: unfinished runs", unfinished) * (1 + dot_error(len(runs))),
    )


def likely_least(law: Law, sign: int, shift: float, work: Work) -> float:
    """Sign times the return is less only with a chance of `BAD_LUCK`."""
    least = signed(law.range, sign).low
    if law.std > 0 and work.left > 0:
        with suppress(OverBudget):
            ends = chernoff_envelope(law, -sign, BAD_LUCK / 2, shift, work)
            least = max(least, -ends.quantile(BAD_LUCK).high)
    return least


def _any(chances: Sequence[tuple[Floats, int]], sign: int) -> Floats:
    """The chance of at least one of independent events, rounded up (sign 1) or down (-1)."""
    none = sum(count * np.log1p(-chance) for chance, count in chances)
    return -np.expm1(none) * (1 + sign * 2 * dot_error(len(chances)))


def common_unit(units: Iterable[float | None]) -> float | None:
    """Of powers of two, the least divides the others."""
    listed = list(units)
    return None if None in listed else min(filter(None, listed))


def signed(ends: Range, sign: int) -> Range:
    """The range of sign times a number. No end is -0.0."""
    low, high = (ends.low, ends.high) if sign > 0 else (-ends.high, -ends.low)
    return Range(low + 0.0, high + 0.0)


def total(parts: Sequence[tuple[Range, Exposures]]) -> Range:
    """Each range times every exposure and its count, all added up and rounded outward."""
    exposures, counts = np.hstack([rows for _, rows in parts])
    counts = allowance("sum: every run's range", counts, unpaid=1.0)

    def above(sign: int) -> float:
        ends = [signed(each, sign).high for each, _ in parts]
        each = affine_up(np.repeat(ends, [len(rows.counts) for _, rows in parts]), exposures, 0.0)
        if not np.isfinite(terms := affine_up(each, counts, 0.0)).all():
            return math.inf
        near = math.fsum(terms)
        return padded("sum: rounding of a total", near, 1, EPS * (math.fsum([*terms, -near]) > 0))

    return Range(0.0 - above(-1), above(1))


def atoms_to_add(law: Law, negligible: float, work: Work, parts: int = 1) -> Atoms | None:
    """Those of one of so many parts. If its share of the work runs out, a longer try may do."""
    own = Work(_ATOMS_SHARE * work.left / parts)
    if (atoms := law.atoms(negligible, own)) is None and own.left < 0:
        work.affords(math.inf)
    return atoms


def convolved(
    parts: Sequence[tuple[Atoms, int]], negligible: float, exact: bool, work: Work
) -> Atoms | None:
    """So many copies of each, by repeated doubling. If `exact`, only equal atoms are merged."""
    found: Atoms | None = None
    for power, count in parts:
        while count:
            if count % 2:
                found = power if found is None else _added(found, power, negligible, exact, work)
                if found is None:
                    return None
            if count := count // 2:
                if (doubled := _added(power, power, negligible / count, exact, work)) is None:
                    return None
                power = doubled
    return found


def _added(one: Atoms, other: Atoms, negligible: float, exact: bool, work: Work) -> Atoms | None:
    pairs = len(one.mass) * len(other.mass)
    if pairs > _MOST_PAIRS or not work.affords(pairs * _PAIR_COST):
        return None
    low = -sum_up(-one.low[:, None], -other.low).ravel()
    high = sum_up(one.high[:, None], other.high).ravel()
    mass = np.outer(one.mass, other.mass).ravel()
    # What is too rare to follow becomes one atom that may lie anywhere.
    lost = (mass < negligible / pairs) | np.isinf(low) | np.isinf(high)
    order = np.flatnonzero(~lost)[np.argsort(low[~lost], kind="stable")]
    rest = allowance("sum: rare atoms", mass[lost].sum())
    low, high, mass = low[order], high[order], mass[order]
    if len(order) == 0:
        return None
    near = (
        0.0
        if exact
        else _NEAR * np.abs(low[1:]) + np.minimum(high - low, np.roll(high - low, 1))[1:]
    )
    apart = (np.diff(low) > near) | (np.abs(np.diff(high)) > near)
    first = np.flatnonzero(np.append(True, apart))
    low, high, mass = low[first], np.maximum.reduceat(high, first), np.add.reduceat(mass, first)
    if rest > 0:
        low, high, mass = np.append(low, -np.inf), np.append(high, np.inf), np.append(mass, rest)
    given = allowance("sum: the atoms' errors", one.error + other.error + one.error * other.error)
    error = given + 2 * dot_error(pairs)  # Merging adds up at most all pairs, as does the envelope.
    return Atoms(low, high, mass, error * (1 + 4 * EPS)) if error < 0.01 else None
