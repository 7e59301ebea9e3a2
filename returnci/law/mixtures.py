"""A number, a scaled and shifted return, and a mixture, as `Law`s that can be parts of a sum.

By themselves they need no transform: bounds/tails.py maps and averages their parts' bounds.
docs/derivations/distributions.md has the derivations.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.core.results import Range
from returnci.law.envelope import Atoms
from returnci.law.products import Mixed, Stacked, moved
from returnci.law.sums import BAD_LUCK, as_part, common_unit, likely_least, signed
from returnci.law.transform import Accuracy, Approximate, Law, Line, Surrogate, Transform
from returnci.numerics.rounding import affine_up, dot_error, sum_up
from returnci.numerics.segments import EPS, Floats, Mask
from returnci.numerics.work import Work

_TINY = 1e-300  # Validity: it covers a product that underflows.
_LEAST_UNIT = 2.0**-100  # Validity: a return, over a unit above this, does not overflow.
_MOST_TILT = 1e190  # Width only: a part's transform is not asked for a larger one.
_NEIGHBOUR = 1e3  # Width only: two tilts within one part in this many have like transforms.


@dataclass(frozen=True)
class Constant(Law):
    value: float
    std = 0.0

    @property
    def mean(self) -> float:
        return self.value

    @property
    def range(self) -> Range:
        return Range(self.mean, self.mean)

    @property
    def unit(self) -> float | None:
        return _lattice(1.0, self.value or 1.0, 0.0)

    def atoms(self, negligible: float, work: Work) -> Atoms:
        return Atoms.one(self.range)

    def chance_of_extreme(self, sign: int) -> float:
        return 1.0

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        return as_part(self, sign, accuracy, work)


@dataclass(frozen=True, eq=False)
class AffineLaw(Law):
    """factor * R + offset, for a factor that is not 0."""

    law: Law
    factor: float
    offset: float

    @property
    def mean(self) -> float:
        return self.factor * self.law.mean + self.offset

    @property
    def std(self) -> float:
        return abs(self.factor) * self.law.std

    @cached_property
    def range(self) -> Range:
        return mapped(signed(self.law.range, self._sign), abs(self.factor), self.offset)

    @cached_property
    def unit(self) -> float | None:
        return self.law.unit and _lattice(self.law.unit, self.factor, self.offset)

    @property
    def _sign(self) -> int:
        return 1 if self.factor > 0 else -1

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        if (atoms := self.law.atoms(negligible, work)) is None:
            return None
        low, high = (atoms.low, atoms.high) if self.factor > 0 else (atoms.high, atoms.low)
        low = 0.0 - affine_up(low, -self.factor, -self.offset)
        return replace(atoms, low=low, high=affine_up(high, self.factor, self.offset))

    def chance_of_extreme(self, sign: int) -> float:
        return self.law.chance_of_extreme(sign * self._sign)

    def capped(self, sign: int, cap: float, collapse: bool) -> tuple[Law, float]:
        law, excess = self.law.capped(sign * self._sign, cap / abs(self.factor), collapse)
        return replace(self, law=law) if excess else self, abs(self.factor) * excess

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        scale = abs(self.factor)
        wanted = Accuracy(
            accuracy.shift / scale, accuracy.mass, accuracy.far / scale, accuracy.rare
        )
        own = self.law.surrogate(sign * self._sign, wanted, work)
        return replace(
            own,
            transform=own.transform if scale == 1 else Scaled(own.transform, scale),
            shift=mapped(own.shift, scale, sign * self.offset),
            greatest=float(affine_up(own.greatest, scale, 0.0)),
            cut_above=lambda x: own.cut_above(np.nextafter(x / scale, np.inf)),
        )


def _lattice(unit: float, factor: float, offset: float) -> float | None:
    """A power of two that divides factor * x + offset, for every multiple x of this one."""

    def lowest_bit(number: float) -> float:
        top, bottom = number.as_integer_ratio()
        return (top & -top) / bottom if top else math.inf

    found = min(unit * lowest_bit(factor), lowest_bit(offset))
    return found if found >= _LEAST_UNIT else None


def mapped(ends: Range, scale: float, offset: float) -> Range:
    """Both ends times a positive scale, plus an offset, rounded outward."""
    low, high = affine_up(-ends.low, scale, -offset), affine_up(ends.high, scale, offset)
    return Range(0.0 - float(low), float(high))


@dataclass(frozen=True, eq=False)
class Scaled:
    """The transform of scale * X is M(scale * z). The product is rounded, which is paid for."""

    transform: Transform
    scale: float

    def cost(self, tilts: int) -> float:
        return self.transform.cost(tilts)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        """By Jensen's inequality, C(u) <= (u / t) C(t) for any u up to t."""
        above = affine_up(tilts, self.scale, 0.0)
        values, errors = self.transform.cumulants(np.minimum(above, _MOST_TILT), work)
        errors = errors + allowance("scale: a rounded tilt", 4 * EPS * (np.abs(values) + errors))
        return values, np.where(above > _MOST_TILT, np.inf, errors)

    def tilted(self, tilt: float, work: Work) -> Line | None:
        """|X| exp(u X) <= (exp((t + s) X) + exp((t - s) X)) / (2 s) for u within s / 4 of t."""
        tilt *= self.scale
        if (line := self.transform.tilted(tilt, work)) is None:
            return None
        step = tilt / min(_NEIGHBOUR + float(np.abs(line.cumulant).max()), 1 / (64 * EPS))
        values, errors = self.transform.cumulants(np.array([tilt - step, tilt + step]), work)
        ratios = np.exp(np.minimum(values + errors - line.cumulant, 700))
        # Twice a bound on |M'(z)| / exp(cumulant), for z within rounding of the line.
        slope = float(np.where(ratios < 1e300, ratios, np.inf).sum(axis=-1).max()) / step

        def phi(spacing: float, orders: range, negligible: float, work: Work) -> Approximate:
            spacing *= self.scale
            values, errors = line.characteristic(spacing, orders, negligible, work)
            off = EPS * (tilt + spacing * np.array(orders[: values.shape[-1]]))
            rounding = allowance("scale: a rounded frequency", np.minimum(off * slope, 1e50))
            return values, errors + rounding

        return Line(line.cumulant, phi)


@dataclass(frozen=True, eq=False)
class MixtureLaw(Law):
    """One of the parts, drawn by its weight."""

    weights: Floats
    parts: Sequence[Law]

    @cached_property
    def mean(self) -> float:
        return sum(float(w) * law.mean for w, law in zip(self.weights, self.parts, strict=True))

    @cached_property
    def std(self) -> float:
        return mixed_moments(self.weights, [(law.mean, law.std) for law in self.parts])[1]

    @cached_property
    def range(self) -> Range:
        return hull([law.range for law in self.parts])

    @cached_property
    def unit(self) -> float | None:
        return common_unit(law.unit for law in self.parts)

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        found = []
        for law in self.parts:
            if (atoms := law.atoms(negligible, work)) is None:
                return None
            found.append(atoms)
        low, high = np.hstack([a.low for a in found]), np.hstack([a.high for a in found])
        mass = np.hstack([w * atoms.mass for w, atoms in zip(self.weights, found, strict=True)])
        given = allowance("mixture: the atoms' errors", max(atoms.error for atoms in found))
        return Atoms(low, high, mass, given + 2 * dot_error(len(mass)))

    @cached_property
    def atom(self) -> Atoms | None:
        """That at 0, from those that the parts know of."""
        atoms = [law.atom for law in self.parts]
        masses = [[x.mass[0] if x and x.low[0] == x.high[0] == 0 else 0.0] for x in atoms]
        return at_zero(self.weights, np.array(masses))

    def chance_of_extreme(self, sign: int) -> float:
        extreme = signed(self.range, sign).high
        reach = [signed(law.range, sign).high == extreme for law in self.parts]
        return float((self.weights * reach) @ [law.chance_of_extreme(sign) for law in self.parts])

    def capped(self, sign: int, cap: float, collapse: bool) -> tuple[Law, float]:
        laws, each = zip(*(law.capped(sign, cap, collapse) for law in self.parts), strict=True)
        return replace(self, parts=laws) if any(each) else self, float(self.weights @ each)

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        """Rare parts that lie far above the likeliest are cut out, as a chain's rare jumps are."""
        means = sign * np.array([law.guide.mean for law in self.parts])
        far = means - means[self.weights.argmax()] > accuracy.far
        if not 0 < self.weights[far].sum() < accuracy.rare:
            return self._of_every_part(sign, accuracy, work)
        near, rare = (list(compress(self.parts, mask)) for mask in (~far, far))
        kept = MixtureLaw(self.weights[~far], near)._of_every_part(sign, accuracy, work)
        least = np.array([[likely_least(law, sign, accuracy.shift, work)] for law in rare])
        sure = 1 - allowance("mixture: a cut part's bad luck", BAD_LUCK)
        return with_cut_cases(kept, self.weights[far], lambda x: np.where(x < least, sure, 0.0))

    def _of_every_part(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        """Each part's surrogate is moved by the middle of its shift, less that of the likeliest."""
        weights, uncapped = self.weights, replace(accuracy, cap=math.inf)
        parts = [as_part(law, sign, uncapped, work) for law in self.parts]
        middles = np.nan_to_num(
            [(part.shift.low + part.shift.high) / 2 for part in parts], posinf=0.0, neginf=0.0
        )
        moves = middles - middles[weights.argmax()]
        shifts = [mapped(part.shift, 1.0, -move) for part, move in zip(parts, moves, strict=True)]

        def cut_above(x: Floats) -> Floats:
            each = [part.cut_above(sum_up(x, -d)) for part, d in zip(parts, moves, strict=True)]
            return averaged(weights, np.array(each), -1)

        batch = moved(Stacked([part.transform for part in parts]), moves[:, None])
        left_out = averaged(weights, np.array([(part.unfinished, part.cut) for part in parts]), 1)
        unfinished, cut = allowance("mixture: runs left out", left_out.tolist(), unpaid=(0.0, 0.0))
        return Surrogate(
            Mixed(batch, weights),
            allowance("mixture: every part's shift", hull(shifts), shifts[weights.argmax()]),
            float(sum_up(np.array([part.greatest for part in parts]), moves).max()),
            unfinished,
            cut,
            cut_above if cut else np.zeros_like,
        )


def with_cut_cases(
    kept: Surrogate, weights: Floats, above: Callable[[Floats], Floats]
) -> Surrogate:
    """`above(x)` has a row for each of these cases, and is at most its chance of passing x."""
    weights = np.append(1.0, weights)

    def cut_above(x: Floats) -> Floats:
        shift = allowance("mixture: the shift of a cut part", kept.shift.high)
        return averaged(weights, np.vstack([kept.cut_above(x), above(sum_up(x, shift))]), -1)

    cut = averaged(weights, np.append(kept.cut, np.ones(len(weights) - 1))[:, None], 1).item()
    return replace(kept, cut=allowance("mixture: a cut part", cut), cut_above=cut_above)


def at_zero(weights: Floats, masses: Floats) -> Atoms | None:
    """The atom at 0, if it holds most runs, from a column of lower bounds on each part's."""
    mass = averaged(weights, masses, -1)
    return replace(Atoms.one(Range(0.0, 0.0)), mass=mass) if mass[0] > 0.5 else None


def averaged(weights: Floats, chances: Floats, sign: int) -> Floats:
    """Rows of probabilities, weighted and rounded up (sign 1) or down (-1). A 0 stays 0."""
    return rounded(weights @ chances, chances.max(axis=0) > 0, len(weights), sign)


def rounded(sums: Floats, positive: Mask, terms: int, sign: int) -> Floats:
    """Sums of weighted chances. The weights were divided by their sum, which rounds each twice."""
    found = padded("mixture: rounding", sums, sign, dot_error(terms), _TINY * positive)
    return np.maximum(found, 0.0)


def mixed_moments(weights: Floats, parts: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The mean and the standard deviation, by the law of total variance."""
    means, stds = np.array(parts).T
    with np.errstate(invalid="ignore"):
        mean = float(weights @ means)
    if not math.isfinite(mean):
        return mean, math.inf
    return mean, math.hypot(*(np.sqrt(weights) * np.hypot(stds, means - mean)))


def hull(ranges: Sequence[Range]) -> Range:
    return Range(min(each.low for each in ranges), max(each.high for each in ranges))
