"""A Poisson number of runs, against Panjer's recursion, and each of its payments."""

import cmath
import math
from decimal import Decimal

import numpy as np
import pytest
from scipy import stats

import returnci
from returnci.core.results import Range
from returnci.law import poisson, sums
from returnci.law.cdf import CdfBounds
from returnci.law.mixtures import Constant
from returnci.law.products import moved
from returnci.law.transform import Accuracy, Surrogate
from returnci.numerics.work import Work
from tests.law.test_payments_sums import law_of, line


def panjer(rate, claims, size):
    """The law of the sum on 0, 1, 2..., for claims given as {amount: probability}."""
    mass = np.zeros(size)
    mass[0] = math.exp(rate * (claims.get(0, 0) - 1))
    for x in range(1, size):
        mass[x] = rate / x * sum(y * p * mass[x - y] for y, p in claims.items() if y <= x)
    return mass


@pytest.mark.parametrize("list_atoms", [True, False])
@pytest.mark.parametrize("scale", [1, -0.3])
@pytest.mark.parametrize(
    ("rate", "claims"),
    [(0.3, {2: 0.5, 7: 0.5}), (40, {0: 0.2, 3: 0.7, 11: 0.1}), (25, {1: 0.99999, 900: 0.00001})],
)
def test_the_ends_hold_and_reach_the_tolerance(rate, claims, scale, list_atoms):
    zeros, amounts = [0] * len(claims), [scale * amount for amount in claims]
    mdp = returnci.MDP.from_outcomes(zeros, None, zeros, list(claims.values()), amounts)
    run = returnci.distribution(mdp, "uniform", gamma=1, horizon=1).law
    law = poisson.PoissonLaw(run, rate)
    found = CdfBounds(law, 0.005, 0.01, 1.0, list_atoms=list_atoms).quantiles("both")
    mass = panjer(rate, claims, 2000)
    low, high = sorted(scale * np.searchsorted(np.cumsum(mass), [0.005, 0.995]))
    assert found.met
    assert found.lower.low - 1e-9 <= low <= found.lower.high + 1e-9
    assert found.upper.low - 1e-9 <= high <= found.upper.high + 1e-9
    assert law.mean == pytest.approx(scale * mass @ np.arange(2000), rel=1e-4)


@pytest.mark.pays("poisson: the counts that are not listed")
def test_the_atoms_lose_no_mass():
    atoms = poisson.PoissonLaw(Constant(1.0), 0.9).atoms(1e-3, Work(1e9))
    assert atoms.envelope(1).tail(np.array([5.5]), strict=True)[1] >= stats.poisson.sf(5, 0.9)


@pytest.mark.pays(
    "poisson: a high count",
    "poisson: each run unfinished",
    "poisson: each run's cut",
    "poisson: the others' losses",
    "poisson: the others' bad luck",
    "poisson: rounding of the losses",
)
def test_what_a_surrogate_leaves_out_scales_with_the_count(monkeypatch):
    own = Surrogate(None, Range(-0.25, 0.25), 0.7, 1e-6, 1e-4, lambda x: 1e-4 * (x <= 50))
    monkeypatch.setattr(sums, "likely_least", lambda *_: -9.0)
    found = poisson.PoissonLaw(law_of(own), 10).surrogate(1, Accuracy(1, 2e-6), Work(0))
    assert stats.poisson.sf(found.shift.high / 0.25, 10) + 10 * 1e-6 <= found.unfinished < 2e-5
    assert -math.expm1(-1e-3) <= found.cut < 1e-3
    edge = 50 - 9 - found.shift.high
    near, far = found.cut_above(np.array([edge - 0.01, edge]))
    assert 0.99 * found.cut < near <= found.cut - 1e-3 * 1e-3 and far == 0


@pytest.mark.pays(
    "poisson: a run's error",
    "product: rounding of a log",
    "poisson: a run's error at a frequency",
    "point: a rounded angle",
)
def test_the_errors_of_the_transform_scale_with_the_rate():
    for given in (0.0, 1e-9):
        whole = poisson.Compound(moved(line(100.1, given), -1001.0), 1000.0)
        value = sum(whole.cumulants(np.array([0.1]), Work(1))).item()
        log = Decimal.from_float(100.1) + Decimal(given) - 1001 * Decimal.from_float(0.1)
        assert value >= 1000 * (log.exp() - 1)

    def at(run, move, spacing):
        tilted = poisson.Compound(moved(run, move), 10.0)
        found = tilted.tilted(0.0, Work(1)).characteristic(spacing, range(1, 2), 0, Work(1))
        return (each.item() for each in found)

    value, error = at(line(0.9 + 0j, 1e-6), 0.0, 1.0)
    assert math.exp(10 * (0.9 + 1e-6 - 1)) - value.real <= error < 4e-6
    value, error = at(line(1 + 0j), 1e9 + 0.5, 0.1)
    tau = 2 * Decimal("3.141592653589793238462643383279")
    angle = float(Decimal.from_float(1e9 + 0.5) * Decimal.from_float(0.1) % tau)
    assert abs(value - cmath.exp(10 * (cmath.exp(1j * angle) - 1))) <= error
