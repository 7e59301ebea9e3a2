"""What `chernoff` and `sharp` pay between a return and the values of a transform."""

import math
from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import cases
import numpy as np
import pytest
from known import EPS, coin, is_padded, problem, process, walk
from oracle import Law
from scipy.special import ndtr

from returnci.bounds.sharp import sharp
from returnci.core.errors import NotApplicable
from returnci.core.results import Range
from returnci.core.settings import Question
from returnci.law import transform
from returnci.law.inversion import Cumulants, Series
from returnci.law.recursion import ChainTransform
from returnci.law.tail import Tail
from returnci.law.transform import Accuracy, Surrogate
from returnci.numerics.work import Work
from returnci.systems.gaussian.riccati import normal_transform

NORMAL = Surrogate(normal_transform(1.0), Range(0.0, 0.0), math.inf)
EXACTLY = Accuracy(1e-12, 1e-12)
JUMPY = cases.single([0, 1, 900, 1000], [0.5, 0.5 - 2**-9, 2**-10, 2**-10], 1, 5)
WITHOUT_JUMPS = replace(EXACTLY, far=10, rare=0.02)


def surrogate(subject, accuracy=EXACTLY, sign=1):
    return subject.law.surrogate(sign, accuracy, Work(1e9))


def table(of):
    return Cumulants(of, of.greatest, 1.0, Work(1e9))


@pytest.mark.pays(
    "surrogate: unfinished runs",
    "surrogate: cut runs",
    "surrogate: the shift",
    "surrogate: rounding of the level",
    "surrogate: rounding of a point",
    "surrogate: rounding of a chance",
)
def test_a_surrogate_pays_for_its_shift_and_for_the_runs_that_it_leaves_out():
    unfinished, cut, cut_above, slack = 1 / 16, 1 / 32, 1 / 64, 1 / 128
    given = Surrogate(None, Range(-1, 2), math.inf, unfinished, cut, lambda x: cut_above + 0 * x)
    assert is_padded(given.level(0.5), 0.5 - unfinished - cut, -16 * 13 / 32)
    found = given.envelope(np.array([8.0]), np.array([0.25]), np.array([0.5]), slack)
    assert is_padded(found.at_high[1], 8 + 2 + slack, 40)
    assert is_padded(found.at_low[0], 8 - 1 - slack, -40)
    assert is_padded(found.high[1], 0.5 + unfinished + cut, 4 * 19 / 32)
    assert is_padded(found.low[0], 0.25 + cut_above - unfinished, -4 * 17 / 64)


def test_chernoffs_end_is_at_the_level_that_the_surrogate_leaves():
    given = replace(NORMAL, shift=Range(-1, 2), unfinished=0.01, cut=0.01)

    class Given(transform.Law):
        mean, std, range = 0.0, 1.0, Range(-math.inf, math.inf)

        def surrogate(self, *_):
            return given

    exact = math.sqrt(2 * math.log(1 / 0.005))
    assert exact <= Tail(Given(), 1, 0.01, Work(1e9)).chernoff(0.025) - 2 <= 1.01 * exact


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.pays(
    "steps: rounding of the rest",
    "steps: the rest of a cut horizon",
    "steps: rounding of the offset",
    "steps: rounding of the greatest value",
)
def test_a_cut_horizon_is_shifted_by_all_that_can_still_be_earned(sign):
    """X is the excess over 1 of four rewards of 1 or 3. R - X takes every value from 2 to 2.25."""
    subject = coin([1, 3], 0.5, math.inf)
    found = surrogate(subject, Accuracy(0.3, 0), sign)
    near, far = sorted([sign * found.shift.low, sign * found.shift.high])
    assert found.transform.steps == 4
    offset = 4 * (4 + 4) * 2
    assert is_padded(near, 2, -offset) and is_padded(far, 2.25, offset + 16 / 4)
    top = subject.range.high if sign > 0 else -subject.range.low
    size = abs(top) + abs(found.shift.low)
    assert is_padded(found.greatest, Fraction(top) - Fraction(found.shift.low), 4 * size)


@pytest.mark.pays("steps: a discount that underflows")
def test_rewards_whose_discount_underflows_are_allowed_for():
    shift = surrogate(coin([-1e100, 1e100], 1e-200, 3), Accuracy(1e-300, 0)).shift
    lost = Fraction(1e100) * Fraction(1e-200) ** 2
    assert shift.low <= -lost and lost <= shift.high


def test_sharp_refuses_a_level_that_underflow_would_swamp():
    with pytest.raises(NotApplicable, match="swamp a delta"):
        sharp(coin([0, 1], 1, 3), Question(1e-201))


@pytest.mark.pays("steps: the runs that are cut short", "steps: the losses after a cut")
def test_a_run_that_is_cut_short_is_counted_and_may_stand_above_every_return():
    rows = [(0, 1, 1, 5), (1, 1, 0.5, 0), (1, "end", 0.5, -5)]
    found = surrogate(process(rows, 1, math.inf), Accuracy(0.1, 1e-3))
    assert 0.5 ** (found.transform.steps - 1) <= found.unfinished <= 1e-3
    assert found.greatest >= 5


def assert_jumps_are_bounded(found):
    """Exactly the runs with a jump return 900 or more."""
    law, points = Law(JUMPY), np.array([-1e9, 100, 899, 950, 1100, 3000])
    assert found.cut >= law.surely(lambda x: x >= 900)
    for point, least in zip(points, found.cut_above(points), strict=True):
        assert least <= law.surely(lambda x, point=point: x > max(point, 899))


@pytest.mark.pays("jumps: their chance", "jumps: the runs that end low")
def test_the_runs_with_a_rare_jump_are_bounded_from_both_sides():
    found, exact = surrogate(problem(JUMPY), WITHOUT_JUMPS), 1 - (1 - 2**-9) ** 5
    assert_jumps_are_bounded(found)
    error = 5 * 4000 * EPS * exact  # of the transform at 0, from which both bounds come
    assert error < found.cut - exact < 1e-10
    assert error < exact - found.cut_above(np.array([-1e9]))[0] < 1e-10


@pytest.mark.pays("jumps: the losses of the other steps", "jumps: the latest discount")
@pytest.mark.parametrize("chance", [2**-9, 2**-50])
def test_a_jump_counts_in_the_lower_bound_however_rare_it_is(chance):
    """A jump at the last step still returns 621.7, and a run without one returns less than 0."""
    case = cases.single([-10, 1000], [1 - chance, chance], 0.9, 5)
    points, law = np.array([0.0, 600, 640, 700]), Law(case)
    found = surrogate(problem(case), WITHOUT_JUMPS).cut_above(points)
    exact = [law.surely(lambda x, point=point: x > point) for point in points.tolist()]
    assert all(found < exact) and found[1] > (1 - 1e-9) * exact[1]


@pytest.mark.pays("jumps: rounding of a floor")
def test_a_large_jump_counts_where_a_small_one_ends_low():
    case = cases.single([0, 500, 1000], [1 - 2**-9, 2**-10, 2**-10], 1, 1)
    found = surrogate(problem(case), WITHOUT_JUMPS).cut_above(np.array([999, 1000 - 1e-12]))
    assert (1 - 1e-9) * 2**-10 < found[0] < 2**-10 and found[1] == 0


@pytest.mark.pays("jumps: the other runs")
def test_a_jump_that_no_run_can_take_counts_for_nothing():
    case = cases.process([(0, 1, 1, 0), (1, 1, 0.999, 0), (1, 1, 0.001, 1000)], 1, 1)
    found = surrogate(problem(case), WITHOUT_JUMPS)
    assert found.cut > 0 and found.cut_above(np.array([-1e9])) == 0


@pytest.mark.parametrize("way", [-1, 1])
@pytest.mark.pays("jumps: the error of their transform")
def test_rare_jumps_pay_for_the_error_of_their_transform(way, monkeypatch):
    subject, accurate = problem(JUMPY), ChainTransform.cumulants

    def adverse(self, tilts, work):
        values, errors = accurate(self, tilts, work)
        return values + way * 0.1, errors + 0.1

    monkeypatch.setattr(ChainTransform, "cumulants", adverse)
    assert_jumps_are_bounded(surrogate(subject, WITHOUT_JUMPS))


@pytest.mark.pays("chernoff: the error of the transform", "chernoff: rounding")
def test_chernoffs_bound_pays_for_the_error_of_the_transform():
    low = SimpleNamespace(cost=NORMAL.transform.cost, cumulants=lambda t, _: (t * t / 2 - 1, 1))
    found = table(replace(NORMAL, transform=low))
    assert 2 <= found.end(math.exp(-2)) < 2.01
    found.tilts, found.values = np.array([2.0]), np.array([2.0])
    assert is_padded(found.end(math.exp(-2)), 2, 8 * 2)


@pytest.mark.parametrize(
    ("x", "tilt", "period"), [(-13, 1, 2), (0.5, 0.5, 0.05), (3, 1, 8), (5, 1, 8), (-13, 0.05, 30)]
)
@pytest.mark.pays(
    "series: the copies from above",
    "series: the copies from below",
    "series: rounding of the copies",
)
def test_the_wrap_around_bounds_the_copies_on_both_sides(x, tilt, period):
    shifts = [n * period for n in range(-600, 600) if n]
    copies = math.fsum(
        float(chance) * math.fsum(math.exp(-tilt * by) for by in shifts if value - x + by > 0)
        for value, chance in walk(12).items()
    )
    found = table(surrogate(coin([-1, 1], 1, 12))).wrap_around(np.array([float(x)]), tilt, period)
    assert copies * (1 + 1e-10) <= found[0]


def series_of(characteristic, cumulant, tilt, period, count):
    tilted = SimpleNamespace(cumulant=cumulant, characteristic=characteristic)
    series = Series(tilted, tilt, period, 0.0)
    series.extend(count, Work(1e9))
    return series.envelope(0.0, NORMAL, table(NORMAL), Work(1e9))


@pytest.mark.parametrize(
    ("error", "period", "count"), [(0, 16, 64), (0, 2, 256), (0.2, 16, 1024), (-0.2, 16, 1024)]
)
@pytest.mark.pays("series: the wrap-around", "series: the errors of the transform")
def test_a_series_encloses_the_tail_whatever_its_period_count_and_error(error, period, count):
    def characteristic(spacing, orders, *_):
        z = 1 + 1j * spacing * np.array(orders)
        exact = np.exp(z * z / 2 - 0.5)
        return (1 + error) * exact, np.abs(error * exact)

    found = series_of(characteristic, 0.5, 1.0, period, count)
    assert (found.high >= ndtr(-found.at_high)).all() and (found.low <= ndtr(-found.at_low)).all()
    assert found.high.min() < 0.9


@pytest.mark.pays("series: rounding of the FFT", "series: rounding of the grid")
def test_a_series_is_padded_for_its_own_rounding():
    found = series_of(lambda _, orders, *__: (np.zeros(len(orders)),) * 2, 0.0, 1.0, 4.0, 32)
    at_zero = np.abs(found.at_high).argmin()
    assert is_padded(found.at_high[at_zero], 0, 8 * 4)
    assert 16 * (32 + 64) * EPS < found.high[at_zero] < 1e-10


@pytest.mark.pays(
    "recursion: rounding at every step",
    "recursion: rounding of logs",
    "recursion: rounding of exponents",
    "recursion: an error past first order",
    "recursion: a backward and a forward pass",
    "recursion: rounding of angles",
    "recursion: rounding of rotations",
)
def test_the_error_of_the_recursion_grows_with_the_steps_exponents_and_frequency():
    transform = surrogate(coin([0, 1], 1, 20)).transform
    values, errors = transform.cumulants(np.array([0, 1e4, 1e14]), Work(1e9))
    assert errors[0] >= 20 * 4000 * EPS
    assert errors[1] >= 20 * 8 * (3 * 1e4 * 20 + values[1]) * EPS
    assert errors[2] == math.inf
    tilted = transform.tilted(1.0, Work(1e9))
    for spacing, order in ((1.0, 0), (1e-9, 10**6), (100.0, 10**6)):
        _, (error,) = tilted.characteristic(spacing, range(order, order + 1), 0.0, Work(1e9))
        assert error >= 2 * 20 * (4000 + 8 * order * (1 + spacing)) * EPS
