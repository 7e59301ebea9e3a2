"""The two roundings of the programme bracket a tail that is found by listing every run."""

import itertools

import numpy as np
import pytest

from returnci.core.results import Range
from returnci.law import programme

REWARDS, CHANCES, STEPS, UNIT = np.array([-0.37, 1.13]), np.array([0.25, 0.75]), 4, 1 / 16


def mean(table, shift):
    return CHANCES[None] @ shift(REWARDS, np.zeros(2, int), table)


@pytest.mark.parametrize("gamma", [0.8, 1])
@pytest.mark.parametrize("direction", [-1, 1])
def test_each_rounding_errs_to_its_own_side_by_at_most_a_unit_a_step(gamma, direction):
    runs = np.array(list(itertools.product((0, 1), repeat=STEPS)))
    returns, chance = REWARDS[runs] @ gamma ** np.arange(STEPS), CHANCES[runs].prod(axis=1)
    spans = {"going": Range(*REWARDS), "ending": None, "later": 0.0, "sought": Range(0, 3)}
    window = np.full(STEPS + 1, 100)
    for grid in (
        programme.windowed(gamma, UNIT, direction, STEPS, **spans),
        programme.RescaledGrid(gamma, UNIT, direction, -window, window, 0),
    ):
        (found,), y = programme.backward(grid, 1, mean, ""), UNIT * grid.needs(0)[:, None]
        exact, moved = ((returns + direction * k * UNIT > y) @ chance for k in (0, STEPS))
        assert (direction * (found - exact) >= 0).all() and (direction * (moved - found) >= 0).all()
