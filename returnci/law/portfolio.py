"""The law of a sum of runs, each times its exposure, which are independent within a case.

A case is a scenario or a draw, and one of them holds for all the runs. Many distinct exposures are
merged into few, which is paid for. docs/derivations/scenarios.md has the derivation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.core.results import Range
from returnci.law import poisson
from returnci.law.batch import FewValues, by_case, exposed
from returnci.law.chainlaw import ChainLaw
from returnci.law.envelope import Atoms
from returnci.law.mixtures import (
    AffineLaw,
    Constant,
    MixtureLaw,
    at_zero,
    hull,
    mixed_moments,
    with_cut_cases,
)
from returnci.law.products import Mixed, PointMass, Product, Stacked
from returnci.law.sums import Exposures, SumLaw, as_part, common_unit, summed, times, total
from returnci.law.transform import Accuracy, Law, Surrogate
from returnci.numerics import lattice
from returnci.numerics.rounding import UNDERFLOW, dot_error
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.numerics.work import Work

# Validity: margins on computed moments, as a factor and as a share of the return's size.
_STD_MARGIN, _RANGE_MARGIN = 1.01, 1e-6
# Speed and width only: so few distinct exposures are never merged; merging may blur the sum by so
# many times the shift that is asked for; and each try makes the bins narrower by this factor.
FEW_ROWS, _BLUR, _NARROWER = 200, 12, 0.85
# Speed and width only: the most cases that are cut out; how many times the accuracy in probability
# they may leave in doubt; and how many times too far a case must be to be cut whatever its doubt.
_MOST_CUT, _DOUBT, _REMOTE = 200, 10, 1000
_LISTING = 4e8  # Speed and width only: the operations for listing a batch's values.


@dataclass(frozen=True, eq=False)
class Holding:
    """The runs from one start."""

    laws: Sequence[Law]  # of one run: one for each case, or a single batch of them all
    rows: Exposures

    @cached_property
    def batch(self) -> ChainLaw | None:
        law = self.laws[0]
        return law if isinstance(law, ChainLaw) and law.blocks else None

    def only(self, cases: Mask) -> "Holding":
        laws = [self.batch.only(cases)] if self.batch else list(compress(self.laws, cases))
        return Holding(laws, self.rows)

    @cached_property
    def few(self) -> Atoms | None:
        return by_case(self.batch, Work(_LISTING)) if self.batch else None

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """A run's mean and variance, by case."""
        if not (law := self.batch):
            means, stds = np.array([(each.mean, each.std) for each in self.laws]).T
            return means, stds**2
        by_state = law.chain.start, law.moments().mean, law.moments().std
        start, means, stds = (each.reshape(law.blocks, -1) for each in by_state)
        mean = (start * means).sum(axis=1)
        return mean, (start * (stds**2 + (means - mean[:, None]) ** 2)).sum(axis=1)

    @cached_property
    def range(self) -> Range:
        """That of one run, in any case."""
        return hull([law.range for law in self.laws])

    @property
    def nothing(self) -> Floats | float:
        """By case, a lower bound on the chance that a run is paid nothing."""
        if not self.few:
            return 0.0
        chance = self.few.mass @ ((self.few.low == 0) & (self.few.high == 0))
        return padded("portfolio: the chance of nothing", chance, -1, self.few.error + 8 * EPS)

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        """One run's, as a batch. What it leaves out is bounded for every case alike."""
        if self.range.low == self.range.high:
            return as_part(Constant(self.range.low), sign, accuracy, work)
        if self.few:
            return FewValues.surrogate(self.few, sign)
        if self.batch:
            return self.batch.surrogate(sign, accuracy, work)
        parts = [as_part(law, sign, accuracy, work) for law in self.laws]
        return Surrogate(
            Stacked([part.transform for part in parts]),
            hull([part.shift for part in parts]),
            max(part.greatest for part in parts),
            max(part.unfinished + part.cut for part in parts),
        )


@dataclass(frozen=True, eq=False)
class PortfolioLaw(Law):
    weights: Floats  # of the cases, all above 0
    holdings: Sequence[Holding]
    rates: Floats | None = None  # by case, if there is a Poisson number of the one holding's run

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """The sum's mean and variance, by case."""
        if self.rates is not None:
            means, variances = self.holdings[0].moments
            return self.rates * means, self.rates * (variances + means**2)
        means, variances = np.zeros((2, len(self.weights)))
        for each in self.holdings:
            exposures, counts = each.rows
            means += each.moments[0] * (counts @ exposures)
            variances += each.moments[1] * (counts @ exposures**2)
        return means, variances

    @cached_property
    def _overall(self) -> tuple[float, float]:
        means, variances = self.moments
        return mixed_moments(self.weights, list(zip(means, np.sqrt(variances), strict=True)))

    @property
    def mean(self) -> float:
        return self._overall[0]

    @property
    def std(self) -> float:
        return self._overall[1]

    @cached_property
    def range(self) -> Range:
        return self.spanning([each.range for each in self.holdings])

    def spanning(self, runs: Sequence[Range]) -> Range:
        """The range of the sum, from that of a run in each holding."""
        if self.rates is not None:
            return poisson.any_number(runs[0])
        return total([(ends, each.rows) for ends, each in zip(runs, self.holdings, strict=True)])

    @cached_property
    def unit(self) -> float | None:
        runs = common_unit(law.unit for each in self.holdings for law in each.laws)
        exposures = common_unit(lattice.binary_unit(each.rows.exposures) for each in self.holdings)
        return runs * exposures if runs and exposures else None

    @property
    def in_batches(self) -> bool:
        """Whether this class should compute it, and not `one_by_one`."""
        rows = sum(len(each.rows.counts) for each in self.holdings)
        bounded = math.isfinite(self.range.high - self.range.low)
        return any(each.batch for each in self.holdings) or (rows > FEW_ROWS and bounded)

    def case(self, index: int) -> Law:
        """The law in one case, made of the laws of its runs. No holding may be a batch."""
        if self.rates is not None:
            rate = float(self.rates[index])
            return poisson.PoissonLaw(self.holdings[0].laws[index], rate) if rate else Constant(0.0)
        parts = [
            (law if exposure == 1 else AffineLaw(law, exposure, 0.0), int(count))
            for each in self.holdings
            for law in [each.laws[index]]
            for exposure, count in np.column_stack(each.rows).tolist()
        ]
        return parts[0][0] if [count for _, count in parts] == [1] else SumLaw(parts)

    def one_by_one(self) -> Law:
        """The same law, for which each case keeps its own atoms and cuts its own rare jumps."""
        cases = [self.case(index) for index in range(len(self.weights))]
        return MixtureLaw(self.weights, cases) if len(cases) > 1 else cases[0]

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        """Only those of a single run are listed."""
        (only, *others) = self.holdings
        single = not others and self.rates is None and np.array_equal(only.rows, [[1], [1]])
        few = by_case(only.batch, work, self.weights) if single and only.batch else None
        return few and replace(few, mass=few.mass[0])

    @cached_property
    def atom(self) -> Atoms | None:
        """The sums in which no run is paid anything."""
        if self.rates is None:
            masses = math.prod(each.nothing ** each.rows.counts.sum() for each in self.holdings)
        else:
            masses = np.exp(-self.rates * (1 + 8 * EPS - self.holdings[0].nothing))
        return at_zero(self.weights, np.broadcast_to(masses, self.weights.shape)[:, None])

    def chance_of_extreme(self, sign: int) -> float:
        """It is 0 where it is unknown."""
        chances = np.ones(len(self.weights))
        for each in self.holdings:
            if not each.few or self.rates is not None:
                return 0.0
            chances *= each.few.mass[:, -1 if sign > 0 else 0] ** each.rows.counts.sum()
        return float(self.weights @ chances)

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        """The cases furthest from the usual one are cut out, as a chain's rare jumps are.

        Cantelli's inequality says how surely their sums lie above a point.
        """
        weights, means = self.weights, sign * self.moments[0]
        stds = _STD_MARGIN * np.sqrt(self.moments[1])
        if math.isinf(accuracy.far) or not np.isfinite(stds).all():
            return self._of_every_case(sign, accuracy, work)
        means = means - _RANGE_MARGIN * (np.abs(means) + stds)

        def above(x: Floats | float, cases: Ints) -> Floats:
            room = np.maximum(means[cases, None] - x, 0)
            spread = allowance("portfolio: a cut case's spread", stds[cases, None])
            return (room / (np.hypot(room, spread) + UNDERFLOW)) ** 2 * (1 - 8 * EPS)

        order = np.argsort(means)
        usual = means[order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]]
        reach = np.abs(means - usual) + stds
        far = np.argsort(-reach)[: min(np.sum(reach > accuracy.far), _MOST_CUT)]
        doubt = weights[far] * (1 - above(usual + accuracy.far / 2, far)[:, 0])
        worth = (doubt.cumsum() < _DOUBT * accuracy.mass) | (reach[far] > _REMOTE * accuracy.far)
        far = far[worth & (weights[far].cumsum() < accuracy.rare)]
        if len(far) == 0:
            return self._of_every_case(sign, accuracy, work)
        near = ~np.isin(np.arange(len(weights)), far)
        rates = None if self.rates is None else self.rates[near]
        rest = PortfolioLaw(weights[near], [each.only(near) for each in self.holdings], rates)
        kept = rest._of_every_case(sign, accuracy, work)
        return with_cut_cases(kept, weights[far], lambda x: above(x, far))

    def _of_every_case(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        """Each run gets its share of the accuracy, as in any sum."""
        merged, blur, failing = self._merged(_BLUR * accuracy.shift, accuracy.mass)
        runs, exposure = (math.fsum(r.counts @ r.exposures**k for r in merged) for k in (0, 1))
        each = Accuracy(accuracy.shift / exposure, accuracy.mass / runs)
        if self.rates is None:
            parts = [holding.surrogate(sign, each, work) for holding in self.holdings]
        else:
            each = poisson.for_each_run(each, max(float(self.rates.max()), 1.0))
            run = self.holdings[0].surrogate(sign, each, work)
            parts = [poisson.compounded(run, self.rates[:, None], accuracy.mass / 2)]
        pairs = list(zip(parts, merged, strict=True))
        groups = [
            (exposed(part.transform, exposure), int(count))
            for part, rows in pairs
            for exposure, count in np.column_stack(rows).tolist()
        ]
        failing = allowance("portfolio: the chance that merging errs by more", failing)
        pairs.append((Surrogate(PointMass(0.0), Range(-blur, blur), 0.0, failing), times(1)))
        return summed(Mixed(Product.of(groups), self.weights), pairs)

    def _merged(self, blur: float, chance: float) -> tuple[list[Exposures], float, float]:
        """Few rows, by how much their sum may differ from the true one, and but for what chance.

        Each run takes the mean exposure of its bin. The difference is then a sum of independent
        terms whose mean is 0 in every case, and Bernstein's inequality bounds it.
        """
        exact = [each.rows for each in self.holdings]
        count = sum(len(rows.counts) for rows in exact)
        spans = np.array([each.range.high - each.range.low for each in self.holdings])
        if count <= FEW_ROWS or not np.isfinite(spans).all() or not 0 < blur < math.inf:
            return exact, 0.0, 0.0
        stds = np.sqrt([each.moments[1] for each in self.holdings])
        stds = _STD_MARGIN * stds + _RANGE_MARGIN * spans[:, None]
        scales = np.sqrt(stds**2 @ self.weights) + 1e-300
        width = 2 * blur / math.sqrt(sum(rows.counts.sum() for rows in exact))
        while True:
            bins = [_binned(rows, width / scale) for rows, scale in zip(exact, scales, strict=True)]
            merged, squares, largest, drifts = zip(*bins, strict=True)
            if sum(len(rows.counts) for rows in merged) > _NARROWER * count:
                return exact, 0.0, 0.0
            variances, term = np.array(squares) @ stds**2, float((spans * largest).max())
            term = allowance("portfolio: the largest term of the difference", term)
            with np.errstate(divide="ignore"):
                failing = (
                    2 * self.weights @ np.exp(-(blur**2) / (2 * variances + term * blur * 0.67))
                )
            if failing <= chance:
                sizes = [max(-each.range.low, each.range.high) for each in self.holdings]
                drift = allowance("portfolio: rounding of a mean exposure", np.dot(drifts, sizes))
                return list(merged), allowance("portfolio: merging", blur) + drift, failing
            width *= _NARROWER


def _binned(rows: Exposures, width: float) -> tuple[Exposures, float, float, float]:
    """The merged rows. Of the changes: the sum of their squares, the largest, and their sum."""
    exposures, counts = rows
    with np.errstate(over="ignore", invalid="ignore"):
        apart = ~(np.diff(np.floor(exposures / width)) == 0)
    place = np.append(0, np.cumsum(apart))
    totals = np.bincount(place, counts).astype(float)
    means = np.bincount(place, counts * exposures) / totals
    changes = exposures - means[place]
    drift = abs(counts @ changes) + dot_error(len(counts)) * (counts @ np.abs(changes))
    return Exposures(means, totals), counts @ changes**2, np.abs(changes).max(), drift
