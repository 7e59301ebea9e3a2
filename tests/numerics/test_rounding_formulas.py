"""Each formula for rounding, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from returnci.numerics.discount import STEPS_ERROR, discounted_steps, fading_steps
from returnci.numerics.rounding import dot_error, outward, sum_error


@pytest.mark.parametrize("gamma", [0.1, 0.9, 1 - 1e-9, 1.0])
@pytest.mark.parametrize("steps", [2, 7, 150])
def test_discounted_sums_stay_within_their_errors(gamma, steps):
    total, discount = 0.0, 1.0
    for _ in range(steps):
        total, discount = total + discount * 0.1, discount * gamma
    length = sum(Fraction(gamma) ** t for t in range(steps))
    assert abs(Fraction(total) / (length * Fraction(0.1)) - 1) <= sum_error(steps)
    assert abs(Fraction(discounted_steps(gamma, steps)) / length - 1) <= STEPS_ERROR


def test_a_row_that_loses_every_small_term_stays_within_its_error():
    row = np.array([1.0, *[2.0**-53] * 100])
    assert 0 < sum(map(Fraction, row)) - Fraction(np.cumsum(row)[-1]) <= dot_error(len(row))


def test_ends_move_outward_whatever_their_sign():
    ends = np.array([-2.0, 0.0, 2.0])
    assert outward(ends, 1, 0.25).tolist() == [-1.5, 0, 2.5]
    assert outward(ends, -1, 0.25).tolist() == [-2.5, 0, 1.5]


@pytest.mark.parametrize(
    ("level", "size", "steps"), [(0.1, 1, 4), (0.1, 10, 7), (5, 1, 1), (1e-300, 1e100, 1329)]
)
def test_the_discount_fades_at_the_first_step_below_the_level(level, size, steps):
    assert fading_steps(0.5, level, size) == steps
