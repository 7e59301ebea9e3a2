"""A user's continuous system: its grid, and the interval that pays for the grid."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

import returnci
from returnci.systems.grid.knots import _split


def walk(**changes):
    """A mean-reverting walk whose box is too wide to matter, so that its return is normal."""
    keys = {"noise_std": 1, "low": -30, "high": 30, "actions": [0], "cells": 60, "start": 2}
    keys |= {"drift_curvature": 0, "reward_curvature": 0, **changes}
    drift, reward = keys.pop("drift", lambda s, a: 0.8 * s), keys.pop("reward", lambda s, a: s)
    return returnci.ContinuousSystem(drift, reward, **keys)


def normal_law(std, gamma, horizon):
    t = np.arange(horizon)
    weights = gamma**t * (1 - (0.8 * gamma) ** (horizon - t)) / (1 - 0.8 * gamma)
    return stats.norm(2 * weights[0], std * np.linalg.norm(weights[1:]))


def estimation(noise_std, threshold, start, runs, horizon=100, epsilon=0.0):
    """Example 2 under a threshold policy, simulated with no product code."""
    rng = np.random.default_rng(1)
    state, total = np.full(runs, float(start)), np.zeros(runs)
    for t in range(horizon):
        send = np.where(rng.random(runs) < epsilon, rng.random(runs) < 0.5, abs(state) >= threshold)
        total -= 0.99**t * np.where(send, 100, state**2)
        state = np.clip(np.where(send, 0, state) + rng.normal(0, noise_std, runs), -10, 10)
    return total


@pytest.mark.parametrize("delta", [0.05, 1e-9])
@pytest.mark.parametrize(("gamma", "horizon"), [(1, 20), (0.7, math.inf)])
def test_the_normal_closed_form(delta, gamma, horizon):
    interval = returnci.interval(walk(), "uniform", gamma, horizon=horizon, delta=delta)
    law = normal_law(1, gamma, min(horizon, 200))
    low, high = law.ppf(delta / 2), law.isf(delta / 2)
    assert (interval.method, interval.about) == ("continuous", "model")
    assert interval.low <= low and high <= interval.high
    assert interval.high - interval.low <= 1.05 * (high - low)


@pytest.mark.parametrize("std", [0.05, 1e-3, 1e-7])
def test_noise_far_below_the_cell_width_is_never_false(std):
    system, law = walk(noise_std=std, low=-4, high=4, cells=8), normal_law(std, 0.9, 20)
    grid = returnci.interval(system, "uniform", 0.9, horizon=20, method="sharp")
    assert grid.about == "approximation" and law.cdf(grid.high) - law.cdf(grid.low) < 0.9
    paid = returnci.interval(system, "uniform", 0.9, horizon=20, budget=0.02)
    assert paid.low <= law.ppf(0.025) and law.isf(0.025) <= paid.high
    assert "continuous holds, but" in paid.notes[0]


@pytest.mark.parametrize("tolerance", [0.01, 1])
def test_curvature_and_clipping_are_paid_for(tolerance):
    """Over two steps the return is a function of one normal draw, with atoms at the box's ends."""
    system = walk(
        drift=lambda s, a: np.sin(3 * s), reward=lambda s, a: np.exp(s), drift_curvature=9,
        reward_curvature=8, low=-1.5, high=2, cells=2, start=0.41, noise_std=0.3,
    )  # fmt: skip
    for side, level in (("lower", 0.1), ("upper", 0.9), ("upper", 1 - 1e-6)):
        delta = min(level, 1 - level)
        found = returnci.interval(
            system, "uniform", 1, horizon=2, delta=delta, side=side, tolerance=tolerance
        )
        exact = math.exp(0.41) + math.exp(min(2, math.sin(1.23) + 0.3 * stats.norm.ppf(level)))
        slack = exact - found.low if side == "lower" else found.high - exact
        assert 0 <= slack <= 0.1 + 2.5 * tolerance


def test_example_2():
    keys = {"policy": "infinite_horizon", "gamma": 0.99, "horizon": 100, "thresholds": [-1400]}
    report = returnci.run({"model": "remote_estimation", **keys})
    best, returns = report.best, estimation(2.5, 6.3, 0, 100_000)
    assert (best.method, best.about, best.notes) == ("continuous", "model", ())
    assert np.mean(returns < best.low) <= 0.025 and np.mean(returns > best.high) <= 0.025
    assert best.high - best.low <= 1.05 * 737
    (chance,) = report.thresholds
    assert chance.about == "model" and chance.low <= np.mean(returns < -1400) <= chance.high < 0.1


@pytest.mark.parametrize(("start", "epsilon"), [(0, 0.0), (4.99, 0.0), (-10, 0.3)])
def test_a_coarse_policy_that_switches(start, epsilon):
    model = {"kind": "remote_estimation", "cells": 4}
    greedy = {"kind": "table", "actions": {"-7.5": 1, "-2.5": 0, "2.5": 0, "7.5": 1}}
    exploring = {"kind": "epsilon_greedy", "epsilon": epsilon, "greedy": "infinite_horizon"}
    policy = exploring if epsilon else greedy
    keys = {"gamma": 0.99, "horizon": 12, "delta": 0.2, "start": start, "methods": "continuous"}
    best = returnci.run({"model": model, "policy": policy, **keys}).best
    low, high = np.quantile(estimation(2.5, 5, start, 200_000, 12, epsilon), [0.1, 0.9])
    assert best.low <= low and high <= best.high and best.high - best.low <= 1.06 * (high - low)


def test_a_policy_by_step_is_followed_in_the_system_itself():
    keys = {"drift": lambda s, a: 0.8 * s + a, "reward": lambda s, a: s - 2 * a, "actions": [0, 1]}
    system, pushes = walk(**keys), np.array([1, 0, 0, 1, 1, 0])
    policy = np.repeat(pushes[:, None], 60, axis=1)
    t = np.arange(6)
    weights = (1 - 0.8 ** (6 - t)) / 0.2
    mean = 2 * weights[0] + pushes[:-1] @ weights[1:] - 2 * pushes.sum()
    low, high = stats.norm(mean, np.linalg.norm(weights[1:])).interval(0.95)
    found = returnci.interval(system, policy, 1, horizon=6)
    assert found.low <= low and high <= found.high and found.high - found.low <= 1.05 * (high - low)
    runs = returnci.simulate(system, policy, 1, horizon=6, trajectories=20_000)
    assert runs.returns.mean() == pytest.approx(mean, abs=0.15)


def test_certify_is_about_the_system_itself(cli, configs):
    arguments = (
        "certify",
        configs / "example2.yaml",
        "--set",
        "horizon=12",
        "--set",
        "tolerance=0.03",
        "--at-least",
    )
    floor = np.quantile(estimation(2.5, 6.3, 0, 100_000, 12), 0.05)
    assert cli.json(*arguments, floor - 15)["about"] == "model"
    assert cli.json(*arguments, floor + 3, code=3)["verdict"] != "certified"
    # At this tolerance a margin of 15 is left undecided, and the default tolerance is much slower.
    assert cli.json(*arguments, floor + 20, code=3)["verdict"] == "refuted"


@pytest.mark.parametrize("z", [-30, -3.3, -1e-3, 0.4, 12])
@pytest.mark.parametrize("width", [1e-9, 0.015, 0.1, 0.3, 7])
def test_the_chains_probabilities_are_as_accurate_as_is_paid_for(z, width):
    down, up = _split(np.array([z], float), np.array([width], float))
    for found, share in ((down, lambda u: 1 - u), (up, lambda u: u)):
        exact = integrate.quad(
            lambda u, f=share: f(u) * stats.norm.pdf(z + u * width), 0, 1, epsabs=0, epsrel=1e-12
        )
        assert found[0] == pytest.approx(width * exact[0], rel=1e-9, abs=0)


@pytest.mark.parametrize("cells", [(41, 31), (15, 15, 15)])
def test_more_dimensions_are_solved_on_a_grid_and_simulated_continuously(cells):
    system = returnci.ContinuousSystem(
        lambda s, a: (0.2 if a == "brake" else 0.9) * s,
        lambda s, a: -(s**2).sum(axis=1) - (a == "brake"),
        noise_std=0.5, low=-4, high=4, actions=["coast", "brake"], cells=cells,
    )  # fmt: skip
    policy = returnci.solve(system, 0.8).policy
    distance = np.linalg.norm(system.midpoints, axis=1)
    assert policy[distance.argmin()] == "coast" and policy[distance.argmax()] == "brake"
    interval = returnci.interval(system, policy, 0.8, horizon=6, method="chernoff")
    assert interval.about == "approximation"

    coasting = np.full(len(distance), "coast")
    returns = returnci.simulate(system, coasting, 0.8, horizon=2, trajectories=5_000).returns
    assert stats.kstest(-returns / (0.8 * 0.25), stats.chi2(len(cells)).cdf).pvalue > 1e-3
    mean = returnci.simulate(
        system.mdp, coasting, 0.8, horizon=2, trajectories=5_000
    ).returns.mean()
    assert mean == pytest.approx(returns.mean(), rel=0.15)


def test_a_delta_whose_square_underflows():
    found = returnci.interval(walk(), "uniform", 1, horizon=2, delta=1e-170, tolerance=0.3)
    exact = normal_law(1, 1, 2).ppf(5e-171)
    assert 1.2 * exact <= found.low <= exact


def test_without_curvature_bounds_the_answer_is_an_approximation():
    system = walk(drift_curvature=None, reward_curvature=None)
    assert returnci.interval(system, "uniform", 0.9, horizon=5).about == "approximation"
    with pytest.raises(returnci.NotApplicable, match="bounds on its curvature"):
        returnci.interval(system, "uniform", 0.9, method="continuous")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": lambda s, a: s**2, "reward_curvature": 1.9}, "reward_curvature is 1.9.* 2"),
        ({"drift": lambda s, a: abs(s), "drift_curvature": 5}, "a jump or a kink"),
        ({"reward_curvature": None}, "give both"),
        ({"reward": lambda s, a: s[:3]}, r"reward\(s, 0\) must give finite numbers"),
        ({"drift": lambda s, a: s * np.nan}, "drift"),
        ({"low": 40}, "`low` below `high`"),
        ({"start": 31}, "a start position must be"),
        ({"noise_std": 0}, "noise_std"),
        ({"actions": [0, 0.0]}, "each only once"),
        ({"cells": [2] * 4}, "one to three dimensions"),
    ],
)
def test_bad_systems(change, message):
    with pytest.raises(returnci.InputError, match=message):
        walk(**change)


def test_a_grid_past_the_limit_is_refused_at_once():
    system = walk(cells=[900] * 3, start=None, drift_curvature=None, reward_curvature=None)
    with pytest.raises(returnci.InputError, match="Use fewer cells"):
        returnci.solve(system, 0.9)
