"""Discounts and phases in continuous time, against laws that are known exactly."""

import math
import os

import numpy as np
import pytest
from scipy import stats

import returnci
from tests.phase_oracle import Phased

FULL = "RATE_MODELS" in os.environ
TOLERANCE = 0.01 if FULL else 0.05


def check(model, below, budget=1):
    """`below(x)` is P(R <= x). Each exact quantile lies between an end and its inner end."""
    keys = {"methods": ["sharp"], "delta": 0.2, "tolerance": TOLERANCE, "budget": budget}
    found = returnci.run(model.config(**keys)).best
    assert below(found.low - 1e-9) <= 0.1 <= below(found.inner_low + 1e-9)
    assert below(found.inner_high - 1e-9) <= 0.9 <= below(found.high + 1e-9)
    gap = (found.inner_low - found.low) + (found.high - found.inner_high)
    assert gap <= 2 * TOLERANCE * (found.high - found.low) + 1e-9


@pytest.mark.parametrize(("up", "down"), [(2, 1), (1_000, 3_000)])
def test_the_discounted_time_in_one_of_two_states_is_beta(up, down):
    rows = [(0, 1, up, 0, 0), (1, 0, down, 0, 0), (1, 2, 0, 0, 0)]
    model = Phased(rows, np.array([0.0, 1, 0]), np.zeros(3), math.inf, 0.5)
    check(model, stats.beta(up / 0.5, down / 0.5 + 1, scale=1 / 0.5).cdf)


def test_discounted_claims_whose_rate_rises_are_a_sum_of_two_gammas():
    """Exponential claims at a rate q are gamma with the shape q / b. The rise adds a stream."""
    claim = "exponential(mean=2)"
    rows = [(0, 0, 20, claim, 0), (0, 0, 50, claim, 0.7), (0, 1, 0, 0, 0)]
    later = stats.gamma(30, scale=2 * math.exp(-0.7)).ppf((np.arange(2_000) + 0.5) / 2_000)
    model = Phased(rows, np.zeros(2), np.zeros(2), math.inf, 1.0)
    check(model, lambda x: stats.gamma(20, scale=2).cdf(x - later).mean(), 4 if FULL else 1)


@pytest.mark.parametrize("seed", range(20) if FULL else [0])
def test_an_endowment_with_rates_and_benefits_that_change(seed):
    """The return is a function of the time of death, whose law is cut into 30,000 small parts."""
    rng = np.random.default_rng(seed)
    edges, decay = np.append(0, np.cumsum(rng.uniform(0.3, 2, 3))), 10 ** rng.uniform(-1.5, -0.3)
    rates, benefits = rng.uniform(0.1, 0.8, 3), rng.uniform(-3, 3, 3)
    income, final = rng.uniform(-1, 1), rng.uniform(-3, 3)
    rows = [(0, 1, *row) for row in np.c_[rates, benefits, edges[:-1]].tolist()]

    times = np.interp(np.arange(30_001) / 10_000, range(4), edges)
    alive = np.exp(-np.append(0, np.cumsum(rates.repeat(10_000) * np.diff(times))))
    discount = np.exp(-decay * np.append((times[1:] + times[:-1]) / 2, edges[-1]))
    returns = income * (1 - discount) / decay + discount * np.append(benefits.repeat(10_000), final)
    model = Phased(rows, np.array([income, 0]), np.array([final, 0]), edges[-1], decay)
    check(model, lambda x: -np.diff(alive, append=0)[returns <= x].sum())
