"""Each payment for a batch of cases and for merged exposures, against exact numbers."""

import cmath
import itertools
import math
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from returnci.config.loading import load
from returnci.core.results import Range
from returnci.law import batch, portfolio
from returnci.law.portfolio import PortfolioLaw
from returnci.law.products import Mixed, Product
from returnci.law.sums import Exposures
from returnci.law.transform import Accuracy, Surrogate
from returnci.numerics.work import Work

ONE = np.ones(1)


def group(value, error=0.0, cumulant=0.0):
    """A batch of one case, and its own tilted line, that always gives this value and error."""

    def pair(*_):
        return np.array([[value]]), np.array([[error]])

    made = SimpleNamespace(cumulant=cumulant, characteristic=pair, cumulants=pair)
    made.cost, made.tilted = lambda tilts: tilts, lambda *_: made
    return made


def at_a_frequency(groups, negligible=0.0):
    line = Mixed(Product.of(groups), ONE).tilted(1.0, Work(1e9))
    return (each.item() for each in line.characteristic(1.0, range(1), negligible, Work(1e9)))


@pytest.mark.pays(
    "product: each run's error",
    "product: rounding of a power",
    "product: the errors of a product",
    "product: rounding of shares",
)
def test_the_errors_at_a_frequency_add_up():
    value, error = at_a_frequency([(group(0.999 + 0j, 1e-6), 1000)])
    assert (0.999 + 1e-6) ** 1000 - value.real <= error < 1e-3
    turn = cmath.exp(0.1j)
    value, error = at_a_frequency([(group(turn), 10**9)])
    size = (Decimal(turn.real) ** 2 + Decimal(turn.imag) ** 2) ** (10**9 // 2)
    assert abs(Decimal(abs(value)) - size) <= error < 1e-4
    value, error = at_a_frequency([(group(1e-3 + 0j), 2), (group(1 + 0j), 1)], negligible=1e-5)
    assert abs(value - 1e-6) <= error < 1e-6
    value, error = at_a_frequency(
        [(group(1 + 0j, 0, 1e9 + 0.1), 1001), (group(1 + 0j, 0, -1e12), 1)]
    )
    lost = Fraction(1e9 + 0.1) * 1001 - Fraction((1e9 + 0.1) * 1001)
    assert 1e-6 < abs(math.exp(lost) - value) <= error < 0.1
    line = Mixed(group(1 + 0j, 0, 1e12), 0.3 * ONE).tilted(1.0, Work(1))
    (value,), (error,) = line.characteristic(1.0, range(1), 0.0, Work(1e9))
    assert 1e-6 < abs(0.3 * math.exp(1e12 - line.cumulant) - value) <= error < 0.1


@pytest.mark.pays("product: a run's error in a cumulant", "product: rounding of a log")
def test_the_errors_of_a_cumulant_add_up():
    for given in (0.0, 1e-9):
        groups = [(group(0.1, given), 10**6), (group(-1e5), 1)]
        found = sum(Mixed(Product.of(groups), ONE).cumulants(ONE, Work(1))).item()
        assert found >= 10**6 * (Fraction(0.1) + Fraction(given)) - 10**5


@pytest.mark.pays("batch: rounding of a listed return", "batch: rounding of a listed term")
def test_listed_values_are_rounded_outward():
    model = {"kind": "table", "rows": [[0, 0, "p", 0.1], [0, 0, "rest", 0.1]]}
    config = {"model": model, "scenarios": [{"p": 0.5}] * 20, "gamma": 1, "horizon": 10}
    law = load(config).config.subject().law
    atoms, run = law.atoms(0, Work(1e9)), law.holdings[0].surrogate(1, None, None)
    assert Fraction(run.transform.values.item()) + Fraction(run.shift.high) >= 10 * Fraction(0.1)
    assert atoms.low.item() <= 10 * Fraction(0.1) <= atoms.high.item() < 1 + 1e-12
    line = batch.FewValues(np.array([1e9 + 0.5]), np.ones((1, 1)), 0.0).tilted(0.0, Work(1))
    value, error = (np.sum(each) for each in line.characteristic(0.1, range(1, 2), 0, Work(1)))
    tau = 2 * Decimal("3.141592653589793238462643383279")
    angle = float(Decimal.from_float(1e9 + 0.5) * Decimal.from_float(0.1) % tau)
    assert abs(value - cmath.exp(1j * angle)) <= error


def holding(exposures, chance, unfinished=0.0):
    """Loans that each pay 1 with this chance."""
    own = Surrogate(group(1.0), Range(0.0, 0.0), 1.0, unfinished)
    rows = Exposures(np.array(exposures), np.ones(len(exposures)))
    moments = np.array([chance]), np.array([chance * (1 - chance)])
    return SimpleNamespace(
        rows=rows, range=Range(0.0, 1.0), moments=moments, surrogate=lambda *_: own
    )


@pytest.mark.pays(
    "portfolio: merging",
    "portfolio: the chance that merging errs by more",
    "portfolio: the largest term of the difference",
    "portfolio: rounding of a mean exposure",
)
@pytest.mark.parametrize("chance", [1e-4, 0.5])
def test_merged_exposures_differ_from_the_true_ones_by_the_shift(chance, monkeypatch):
    """Every set of defaults among twelve loans is listed."""
    monkeypatch.setattr(portfolio, "FEW_ROWS", 0)
    exposures = np.repeat([1.0, 3.0, 9.0], 4) + np.tile([0, 0.001, 0.002, 0.004], 3)
    law = PortfolioLaw(ONE, [holding(exposures, chance)])
    found = law.surrogate(1, Accuracy(0.2 / portfolio._BLUR, 1e-6), Work(1))
    (merged,), _, failing = law._merged(0.2, 1e-6)
    changes = exposures - np.repeat(merged.exposures, merged.counts.astype(int))
    defaults = np.array(list(itertools.product([0, 1], repeat=12)))
    mass = np.where(defaults, chance, 1 - chance).prod(axis=1)
    assert len(merged.counts) < 12 and 0.2 < found.shift.high == -found.shift.low < 0.21
    assert mass @ (np.abs(defaults @ changes) > found.shift.high) <= failing <= found.unfinished
    assert failing > 1e-200


@pytest.mark.pays("sum: unfinished runs", "sum: rounding of a total")
def test_what_runs_leave_out_adds_up():
    law = PortfolioLaw(ONE, [holding([2.0**-60, 1.0], 0.5, 1e-6)])
    assert law.surrogate(1, Accuracy(1, 1), Work(1)).unfinished >= 2e-6
    assert 1 < law.range.high < 1 + 1e-15
    assert math.copysign(1, law.range.low) == 1 and law.range.low == 0
