"""Each payment for a sum, a scaling and a mixture, against exact fractions."""

import cmath
import math
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from returnci.bounds.tails import AffineTails
from returnci.core.results import Range
from returnci.law import mixtures, sums
from returnci.law.cdf import Bounded
from returnci.law.envelope import Atoms
from returnci.law.products import Mixed, Product, Stacked, moved
from returnci.law.transform import Accuracy, Surrogate
from returnci.numerics.rounding import affine_up
from returnci.numerics.work import Work

HALVES = np.array([0.5, 0.5])


def line(value, error=0.0):
    """A transform, and its own tilted line, that always gives this value with this error."""
    pair = np.array([value]), np.array([error])
    made = SimpleNamespace(cumulant=0.0, characteristic=lambda *_: pair, cumulants=lambda *_: pair)
    made.cost, made.tilted = lambda tilts: tilts, lambda *_: made
    return made


def halves(part, move):
    """An even mixture of one moved transform with itself."""
    return Mixed(moved(Stacked([part] * 2), move), HALVES)


def law_of(own):
    moments = SimpleNamespace(mean=0.0, std=1.0)
    return SimpleNamespace(
        guide=moments, std=1.0, range=Range(-1.0, 99.0), surrogate=lambda *_: own
    )


@pytest.mark.pays(
    "sum: every run's range",
    "sum: each run's cut",
    "sum: unfinished runs",
    "sum: the others' losses",
    "sum: the others' shifts",
    "sum: the others' bad luck",
)
def test_what_a_surrogate_leaves_out_scales_with_the_count():
    own = Surrogate(None, Range(-0.1, 0.3), 0.7, 1e-6, 1e-3, lambda x: 1e-3 * (x <= 50))
    copies = sums.SumLaw([(law_of(own), 10)])
    object.__setattr__(copies, "_others_least", lambda *_: -9.0)
    found = copies.surrogate(1, Accuracy(1, 1), Work(0))
    assert found.shift.low <= 10 * Fraction(-0.1) and found.shift.high >= 10 * Fraction(0.3)
    assert found.greatest >= 10 * Fraction(0.7) and found.unfinished >= 10 * Fraction(1e-6)
    some = 1 - (1 - Fraction(1e-3)) ** 10
    assert some <= found.cut < 1.0001 * some
    # The other nine may take away 9, and 2.7 more for their shifts; or more, one time in 1,000.
    near, far = found.cut_above(np.array([38.2, 38.4]))
    assert 0.99 * some < near <= some - 10 * 1e-3 * 1e-3 and far == 0


def test_the_errors_of_a_transform_scale_with_the_count():
    def raised(value, error):
        product = Product.of([(line(value, error), 1000)]).tilted(1.0, Work(1))
        return (each.item() for each in product.characteristic(1, range(1), 0, Work(1e9)))

    value, error = raised(0.999 + 0j, 1e-6)
    assert (0.999 + 1e-6) ** 1000 - value.real <= error < 4e-4
    value, error = raised(0.9 + 0j, 0.0)
    assert abs(Fraction(value.real) - Fraction(0.9) ** 1000) <= error
    for given in (0.0, 1e-9):
        (value,), (error,) = Product.of([(line(0.1, given), 1000)]).cumulants(np.ones(1), Work(1))
        assert Fraction(value) + Fraction(error) >= 1000 * (Fraction(0.1) + Fraction(given))


@pytest.mark.pays("rounding: a sum", "sum: rare atoms", "sum: the atoms' errors")
def test_summed_atoms_are_rounded_outward_and_lose_no_mass():
    points = np.array([0.1, 0.7])
    one = Atoms(points, points, np.array([1 - 1e-4, 1e-4]), 1e-9)
    found = sums.convolved([(one, 3)], 1e-9, False, Work(1e9))
    assert found.error >= 3e-9
    for count in range(3):
        exact = (3 - count) * Fraction(0.1) + count * Fraction(0.7)
        assert found.low[count] <= exact <= found.high[count] < exact + Fraction(1e-15)
    assert (found.low[-1], found.high[-1]) == (-math.inf, math.inf)
    assert found.mass[-1] == pytest.approx(1e-12, rel=1e-6, abs=0)


@pytest.mark.pays("rounding: a product")
def test_a_scaled_number_is_rounded_up_unless_it_is_exact():
    x = np.random.default_rng(0).normal(size=50)
    for each, found in zip(x.tolist(), affine_up(x, 0.3, 0.0).tolist(), strict=True):
        assert 0 <= Fraction(found) - Fraction(each) * Fraction(0.3) < 1e-15
    assert affine_up(np.array([7.0, -3.0]), 1.5, 2.0).tolist() == [12.5, -2.5]


@pytest.mark.pays("scale: a rounded point")
def test_a_point_that_no_float_maps_to_is_asked_on_both_sides():
    """The return is always the float nearest 1/3, and three times that is below 1."""

    def chances(sign, points):
        return [Bounded(Range(*[float(x > 1 / 3)] * 2), True, False) for x in points]

    tripled = AffineTails("model", (), SimpleNamespace(probabilities=chances), 3.0, 0.0)
    assert 3 * Fraction(1 / 3) < 1 and tripled.probabilities(-1, [1.0])[0].bounds.high == 1


@pytest.mark.pays("scale: a rounded tilt")
def test_a_scaled_cumulant_is_an_upper_bound():
    """That of the constant -1 is minus the tilt, so a tilt that is rounded up gives too little."""
    constant = SimpleNamespace(cumulants=lambda tilts, _: (-tilts, 0 * tilts))
    (value,), (error,) = mixtures.Scaled(constant, 0.3).cumulants(np.array([0.7]), Work(1))
    assert Fraction(value) + Fraction(error) >= -Fraction(0.3) * Fraction(0.7)


@pytest.mark.pays("scale: a rounded frequency")
def test_a_scaled_frequency_pays_for_its_rounding():
    """X is always 1, so its characteristic function at w is exp(i w)."""

    def characteristic(spacing, orders, *_):
        return np.array([cmath.exp(1j * spacing * k) for k in orders]), np.full(len(orders), 4e-16)

    one = SimpleNamespace(
        cumulants=lambda tilts, _: (tilts, 0 * tilts),
        tilted=lambda tilt, _: SimpleNamespace(cumulant=tilt, characteristic=characteristic),
    )
    scale, spacing = 0.3, 1e6 + 0.7
    tilted = mixtures.Scaled(one, scale).tilted(1.0, Work(1))
    (value,), (error,) = tilted.characteristic(spacing, range(1, 2), 0, Work(1))
    lost = float(Fraction(scale) * Fraction(spacing) - Fraction(scale * spacing))
    assert abs(value - cmath.exp(1j * scale * spacing) * cmath.exp(1j * lost)) <= error < 1e-5


@pytest.mark.pays("mixture: rounding")
def test_a_weighted_chance_is_rounded_outward():
    weights, chances = np.array([0.3, 0.7]), np.random.default_rng(0).random((2, 20))
    low, high = (mixtures.averaged(weights, chances, sign) for sign in (-1, 1))
    for least, most, column in zip(low, high, chances.T, strict=True):
        assert least <= sum(map(lambda w, p: Fraction(w) * Fraction(p), weights, column)) <= most


@pytest.mark.pays("mixture: every part's shift", "mixture: runs left out")
def test_a_mixture_leaves_out_what_any_part_does():
    narrow, wide = (
        Surrogate(None, Range(4.9, 5.1), 1.0),
        Surrogate(None, Range(-3, 1), 1.0, 1e-6, 1e-3),
    )
    mixed = mixtures.MixtureLaw(np.array([0.75, 0.25]), [law_of(narrow), law_of(wide)])
    found = mixed.surrogate(1, Accuracy(1, 1), Work(0))
    assert found.transform.batch.parts[1].value.ravel().tolist() == [0, -6]
    assert (found.shift.low, found.shift.high) == (3, 7)
    assert found.unfinished >= 0.25e-6 and found.cut >= 0.25e-3


@pytest.mark.pays("mixture: the atoms' errors")
def test_mixed_atoms_keep_the_greatest_error():
    atoms = [Atoms(np.zeros(1), np.zeros(1), np.ones(1), error) for error in (0.0, 1e-6)]
    parts = [SimpleNamespace(atoms=lambda *_, each=each: each) for each in atoms]
    assert mixtures.MixtureLaw(HALVES, parts).atoms(0.0, Work(1)).error >= 1e-6


@pytest.mark.pays("product: rounding of a log")
def test_a_mixed_cumulant_pays_for_terms_that_cancel():
    """Both parts are the constant 1e9 + 0.1 less 1e9, written as a move and a transform."""
    tilts, move = np.linspace(0.1, 0.9, 9), 1e9 + 0.1
    part = SimpleNamespace(cumulants=lambda t, _: (-1e9 * t, 0 * t), cost=lambda _: 1)
    values, errors = halves(part, move).cumulants(tilts, Work(1))
    for tilt, most in zip(tilts.tolist(), values + errors, strict=True):
        exact = Decimal(move) * Decimal(tilt) + Decimal(-1e9 * tilt)
        assert exact <= most < exact + Decimal("1e-4")


@pytest.mark.pays("point: a rounded angle", "product: the errors of a product")
def test_a_mixed_frequency_pays_for_its_angle_and_its_parts():
    def mixed(move, error):
        tilted = halves(line(1 + 0j, error), move).tilted(0.0, Work(1))
        return (each.item() for each in tilted.characteristic(0.3, range(1, 2), 0, Work(1e9)))

    assert tuple(mixed(0.0, 1e-6))[1] >= 1e-6
    value, error = mixed(move := 1e6 + 0.7, 4e-16)
    lost = float(Fraction(move) * Fraction(0.3) - Fraction(move * 0.3))
    assert abs(value - cmath.exp(1j * move * 0.3) * cmath.exp(1j * lost)) <= error < 1e-9


@pytest.mark.pays(
    "mixture: a cut part", "mixture: the shift of a cut part", "mixture: a cut part's bad luck"
)
def test_a_rare_part_that_is_cut_out_counts_in_both_bounds(monkeypatch):
    monkeypatch.setattr(mixtures, "likely_least", lambda *_: 1000.0)
    usual, rare = law_of(Surrogate(None, Range(4.0, 5.0), 1.0)), law_of(None)
    rare.guide.mean = 2000.0
    mixed = mixtures.MixtureLaw(np.array([1 - 1e-6, 1e-6]), [usual, rare])
    found = mixed.surrogate(1, Accuracy(1, 1, far=10, rare=0.01), Work(0))
    near, far = found.cut_above(np.array([994.9, 995.1]))
    assert found.cut >= 1e-6 and 0.99e-6 < near <= 0.999e-6 and far == 0
