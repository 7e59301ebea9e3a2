"""Theorem 3's nu on finite chains: never below the best, and within 0.1% of it."""

import math

import cases
import numpy as np
import pytest
from scipy.special import logsumexp

import returnci


def nu_squared(rewards, chances, gamma=0.5, horizon=3, **keys):
    case = cases.single(rewards, chances, gamma, horizon)
    return (
        returnci.run(cases.config(case, methods="subgaussian", **keys)).statistics.nu * gamma
    ) ** 2


def by_search(rewards, chances):
    """The largest 2 psi(u) / u^2 on a fine grid, which cannot exceed the best."""
    centred = np.array(rewards) - np.dot(rewards, chances)
    u = np.geomspace(1e-2, 1e4, 6_000) / abs(centred).max()
    u = np.append(u, -u)
    ratios = 2 * logsumexp(np.outer(u, centred), b=chances, axis=1) / u**2
    return max(ratios.max(), np.dot(centred**2, chances))


@pytest.mark.parametrize("p", [0.1, 0.45, 0.999, 1e-9, 1e-200])
@pytest.mark.parametrize("gamma", [0.5, 1])
def test_the_bernoulli_proxy(p, gamma):
    best = (1 - 2 * p) / (2 * math.log((1 - p) / p))
    assert best <= nu_squared([0, 1], [1 - p, p], gamma) <= 1.001 * best


def test_a_fair_coin_has_its_variance_as_proxy():
    assert nu_squared([-1, 1], [0.5, 0.5]) == pytest.approx(1, abs=1e-8)


def test_the_three_point_law_that_fools_a_local_search():
    assert 14.476 <= nu_squared([-1, 1, 20], [0.5, 0.5 - 1e-6, 1e-6]) <= 1.001 * 14.477


@pytest.mark.parametrize("seed", range(25))
def test_random_laws(seed):
    rng = np.random.default_rng(seed)
    rewards, chances = rng.standard_cauchy(6), rng.dirichlet(np.full(6, 0.3))
    best = by_search(rewards, chances)
    assert best * (1 - 1e-9) <= nu_squared(rewards.tolist(), chances.tolist()) <= 1.001 * best


def test_a_spent_budget_still_bounds_nu_from_above():
    case = cases.single([0, 1], [0.9, 0.1], 0.5, 3)
    report = returnci.run(cases.config(case, methods="subgaussian", budget=1e-6))
    assert (report.statistics.nu / 2) ** 2 >= 0.1820478
    assert "nu holds, but may be more than 0.1% above" in report.notes[0]


def test_the_radius_lies_between_the_normal_one_and_azumas(cli, configs):
    answer = cli.json("bounds", configs / "example1.yaml", "--horizon", 100)
    statistics, (row,) = answer["statistics"], answer["rows"]
    assert statistics["sigma"] <= statistics["nu"] <= statistics["K"]
    radius = statistics["nu"] * math.sqrt(2 * row["h"] * math.log(40))
    assert row["subgaussian"] == pytest.approx(radius)
