"""What the bounds on a linear-Gaussian system pay for rounding and for a cut horizon."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from known import EPS

from returnci.core.errors import NotApplicable
from returnci.core.settings import Question
from returnci.law.transform import Accuracy
from returnci.numerics.work import Work
from returnci.systems.gaussian.closed_loop import ClosedLoop
from returnci.systems.gaussian.gaussian_problem import GaussianProblem, normal
from returnci.systems.gaussian.riccati import normal_transform

ASKED, ACCURACY = Question(0.05), Accuracy(1e-3, 1e-4)


def scalar(gamma, horizon, *, growth=0.0, square=0.0, slope=0.0, start=0.0):
    """s' = growth s + a standard normal, and the reward is square s^2 + slope s."""
    reward = np.array([[square, slope / 2], [slope / 2, 0]])
    loop = ClosedLoop(np.diag([growth, 1]), np.array([[1.0], [0]]), reward, np.array([start, 1]))
    return GaussianProblem(loop, gamma, horizon)


def surrogate(problem):
    return problem.law.surrogate(1, ACCURACY, Work(1e10))


@pytest.fixture
def inexact(monkeypatch):
    """Over a finite horizon, the mean may be off by 1e-7 and the variance by 1e-6."""
    finite = ClosedLoop.finite
    errors = {"mean_error": 1e-7, "variance_error": 1e-6}
    monkeypatch.setattr(ClosedLoop, "finite", lambda *given: replace(finite(*given), **errors))


@pytest.mark.pays(
    "gaussian: the tail of a normal error",
    "gaussian: the tail of a quadratic error",
    "gaussian: the error of the mean",
    "gaussian: the error of the variance",
    "gaussian: padding of the law",
)
def test_the_padding_covers_the_errors_of_the_mean_and_the_variance(inexact):
    """An error that is normal, or of degree 2 in normals, passes its padding below 1e-210."""
    for problem, log_chance in (
        (scalar(1.0, 5, slope=1), lambda k: -k * k / 2),
        (scalar(1.0, 3, square=1), lambda k: -1 - k / math.e),
    ):
        assert problem.law.std == 2
        norm = 2 * 1e-7 + 1e-6 / (2 + 1e-3)
        assert log_chance(problem.law.padding / norm) < math.log(1e-210)
        shift = surrogate(problem).shift
        assert (shift.low, shift.high) == (-problem.law.padding, problem.law.padding)


@pytest.mark.pays("gaussian: padding of Theorem 3", "gaussian: the distance to the value")
@pytest.mark.pays("gaussian: padding of Cantelli's ends")
def test_the_closed_forms_add_the_padding(inexact):
    problem = scalar(0.5, 2, growth=1, slope=2, start=3)
    padding, root = problem.law.padding, math.sqrt(2 * math.log(40))
    found = normal(problem, ASKED)
    assert (problem.law.mean, problem.law.std, problem.value) == (9, 1, 12)
    assert found.high == pytest.approx(9 + root + padding, abs=1e-12)
    assert found.radius == pytest.approx(4 * math.sqrt(5 / 16) * root + padding, abs=1e-12)
    assert found.radius_around_value == pytest.approx(3 + root + padding, abs=1e-12)
    assert problem.rough_ends(ASKED).high == pytest.approx(9 + math.sqrt(40) + padding, abs=1e-12)


def test_a_return_that_the_padding_would_swamp_is_refused():
    with pytest.raises(NotApplicable, match="swamp"):
        law = scalar(1.0, 5, slope=1).law
        replace(law, forms=replace(law.forms, mean_error=0.01))


@pytest.mark.pays("gaussian: padding of a fixed return", "gaussian: spread of a fixed return")
def test_a_return_that_looks_fixed_keeps_the_spread_that_rounding_may_hide():
    law = scalar(1.0, 2, growth=1, slope=1, start=1e9).law
    law = replace(law, forms=replace(law.forms, variance_error=1.0))
    assert law.range.high - 2e9 == pytest.approx(law.padding + 32)


@pytest.mark.pays("gaussian: rounding of the range", "gaussian: rounding of the peak reward")
def test_the_range_takes_each_later_reward_at_its_peak(inexact):
    """-s^2 + 2 s is -3 at the start, and at most 1."""
    found = scalar(0.5, 3, square=-1, slope=2, start=3).range.high
    assert found == pytest.approx(-3 + 0.75 * (1 + 1e-8) + 2e-7, abs=1e-12)


@pytest.mark.parametrize("horizon", [200, math.inf])
@pytest.mark.pays(
    "gaussian: rounding of the mean",
    "gaussian: rounding of the variance",
    "gaussian: rounding at every step",
    "gaussian: rounding over an endless run",
)
def test_the_errors_of_the_moments_add_up_along_the_run(horizon):
    law, gamma = scalar(0.99, horizon, square=0.1, start=1).law, Fraction(0.99)
    left = gamma**horizon if horizon < math.inf else 0
    mean = Fraction(0.1) * (1 - left) / (1 - gamma)
    variance = 2 * Fraction(0.1) ** 2 * (gamma**2 - left**2) / (1 - gamma**2)
    assert abs(Fraction(law.mean) - mean) <= law.forms.mean_error
    assert abs(Fraction(law.std) ** 2 - variance) <= law.forms.variance_error
    # Each step rounds all that is still to come, and the discounts add up to more than 40 steps.
    assert 40 * 8 * EPS * mean <= law.forms.mean_error < 1e-9
    assert 40 * 8 * EPS * variance <= law.forms.variance_error < 1e-9


@pytest.mark.parametrize("wrong", [0.5, 0.25], ids=["mean", "variance"])
@pytest.mark.pays("gaussian: the mean's residual", "gaussian: the variance's residual")
def test_inexact_stationary_moments_are_paid_for_by_their_residual(wrong, monkeypatch):
    solve = ClosedLoop._discounted_sum

    def inexact_sum(self, form, discount):
        return solve(self, form, discount) * (1 + 1e-7 * (discount == wrong))

    monkeypatch.setattr(ClosedLoop, "_discounted_sum", inexact_sum)
    law = scalar(0.5, math.inf, square=1, start=1).law
    assert abs(law.mean - 2) <= law.forms.mean_error
    assert wrong == 0.5 or abs(law.std**2 - 2 / 3) <= law.forms.variance_error


@pytest.mark.pays(
    "gaussian: Markov's factor e",
    "gaussian: hypercontractivity",
    "gaussian: the chance of a large rest",
    "gaussian: the spread of the rest",
)
def test_the_rest_of_an_endless_quadratic_return_is_paid_for():
    """A random walk from 3 has Cov(s_t^2, s_u^2) = 2 c^2 + 36 c, with c = min(t, u)."""
    problem = scalar(0.8, math.inf, growth=1, square=-1, start=3)
    steps, *_ = problem.law._length(ACCURACY, Work(1e10))
    found, times = surrogate(problem), np.arange(steps + 300)
    later, shared = 0.8**times * (times >= steps), np.minimum.outer(times, times)
    std = math.sqrt(later @ (2 * shared**2 + 36 * shared) @ later)
    centre = -9 * 0.8**times @ (times < steps) - later @ (9 + times)
    assert 0 < found.unfinished <= 1.001e-4 and found.greatest == math.inf
    slack = 1.01 * math.e * (math.log(1 / found.unfinished) - 1) * std + problem.law.padding
    assert centre - found.shift.low == pytest.approx(slack, rel=1e-6)
    assert found.shift.high - centre == pytest.approx(slack, rel=1e-6)


@pytest.mark.pays(
    "riccati: the errors of the moments",
    "riccati: a tilted state is larger",
    "riccati: rounding at every step",
    "riccati: a pivot near 0",
    "riccati: the error of a frequency",
    "riccati: dropped frequencies",
)
def test_the_quadratic_transform_states_its_errors(inexact):
    """One square of a normal has M(z) = (1 - 2 z)^(-1/2), which is infinite from z = 1/2."""
    transform = surrogate(scalar(1.0, 2, square=1)).transform
    tilts = np.array([0, 0.01, 0.49, 0.6])
    values, errors = transform.cumulants(tilts, Work(1e9))
    assert values[3] == math.inf and errors[0] >= 16 * 2 * EPS
    growth = (1 + tilts * math.sqrt(2)) ** 2 / (1 - 2 * tilts) ** 2
    assert (errors >= 4 * growth * tilts * (1e-7 + tilts * 1e-6)).all()
    phi, errors = transform.tilted(0.25, Work(1e9)).characteristic(0.01, range(600), 0.5, Work(1e9))
    exact = ((1 - 2 * (0.25 + 0.01j * np.arange(600))) / 0.5) ** -0.5
    assert (phi == 0).any() and (np.abs(phi - exact) <= errors).all()
    assert errors[0] >= 2 * 0.25 * 1e-7


@pytest.mark.parametrize("std", [1.0, 3e-120])
@pytest.mark.pays("gaussian: rounding of a normal transform")
def test_the_normal_transform_states_its_errors(std):
    transform = normal_transform(std)
    values, errors = transform.cumulants(np.array([2.0, 100.0, 1e7]) / std, Work(1e9))
    assert values[:2] == pytest.approx([2, 5000], rel=4 * EPS) and errors[2] == math.inf
    assert (8 * EPS * values[:2] <= errors[:2]).all() and errors[0] < 1e-12
    phi, errors = transform.tilted(2 / std, Work(1e9)).characteristic(
        1 / std, range(3), 0, Work(1e9)
    )
    exact = np.exp(np.arange(3) * (2j - np.arange(3) / 2))
    assert (np.abs(phi - exact) <= errors).all() and 32 * 3 * EPS <= errors[0] < 1e-12
