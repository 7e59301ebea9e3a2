"""Differences of means over draws and scenarios, against closed forms."""

import numpy as np
import pytest
from scipy.stats import binom

from returnci.core.settings import Question
from returnci.pipeline.mean_differences import Means


def drawn(values, scenarios=(1.0,)):
    values = np.reshape(values, (-1, len(scenarios))).astype(float)
    return Means(values, 0 * values, np.array(scenarios), len(values))


@pytest.mark.pays("means: rounding")
def test_a_difference_within_rounding_has_no_sign():
    new, old = (Means(np.array([[x]]), np.array([[1e-9]]), np.ones(1)) for x in (0.1 + 0.2, 0.3))
    found = new.plus(old, -1).chance(1, Question(0.05))
    assert (found.low, found.high) == (0, 1)


@pytest.mark.pays("means: both ends of the chance to be better")
@pytest.mark.parametrize("draws", [50, 200])
def test_the_chance_to_be_better_fails_at_most_at_its_rate(draws):
    counts = np.arange(draws + 1)
    found = [drawn(np.arange(draws) < k).chance(1, Question(0.05)) for k in counts]
    low, high = np.array([(each.low, each.high) for each in found]).T
    truths = np.linspace(0.005, 0.995, 199)[:, None]
    rates = (binom.pmf(counts, draws, truths) * ((truths < low) | (truths > high))).sum(axis=1)
    assert 0.04 < rates.max() <= 0.05


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_the_ends_keep_both_kinds_of_promise_over_draws_and_scenarios(confidence):
    """The difference is uniform on [0, 1]: the scenario gives the part, and the draw the place."""
    rng, outside = np.random.default_rng(0), []
    for seed in range(1000):
        place = rng.random(50)
        gap = drawn(np.c_[0.8 * place, 0.8 + 0.2 * place], (0.8, 0.2))
        found = gap.central(Question(0.2, "lower", confidence=confidence, seed=seed))
        outside.append(1 - (found.high - found.low))
    if confidence is None:
        assert 0.18 < np.mean(outside) <= 0.2 + 0.004
    else:
        assert 0.02 < np.mean(np.array(outside) > 0.2) <= 0.1


def test_too_few_draws_leave_the_ends_open():
    found = drawn(np.arange(38)).central(Question(0.05))
    assert (found.low, found.mean, found.high) == (-np.inf, pytest.approx(18.5), np.inf)
