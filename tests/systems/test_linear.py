"""Theorems 4 and 5."""

import math
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import Case, Law, faults

import returnci


def run(folder, phi, mu, theta, **keys):
    np.savez(folder / "linear.npz", phi=phi, mu=mu, theta=theta)
    model = {"kind": "linear_mdp", "path": folder / "linear.npz"}
    return returnci.run({"model": model, "gamma": 0.9, "horizon": 4, **keys})


def random_arrays(seed, states=4, actions=2, size=3):
    rng = np.random.default_rng(seed)
    phi = rng.dirichlet(np.full(size, 0.5), (states, actions))
    return phi, rng.dirichlet(np.full(states, 0.5), size), rng.normal(size=size)


@pytest.mark.parametrize("seed", range(6))
def test_the_statistics_match_their_definitions(tmp_path, seed):
    phi, mu, theta = random_arrays(seed)
    report = run(
        tmp_path, phi, mu, theta, policy={"kind": "table", "actions": dict.fromkeys(range(4), 1)}
    )
    features, moves = phi[:, 1], phi[:, 1] @ mu
    values = np.linalg.solve(np.eye(4) - 0.9 * moves, features @ theta)
    norm = np.linalg.norm(np.linalg.lstsq(features, values)[0])
    distance = np.linalg.norm(features - (moves @ features)[:, None], axis=2)
    bound, std = distance.max(), math.sqrt((moves * distance**2).sum(axis=1).max())

    found = report.statistics
    assert (found.weight_norm, found.K_phi, found.sigma_phi) == pytest.approx((norm, bound, std))
    assert (found.K_mmd, found.sigma_mmd) == pytest.approx((found.K_phi, found.sigma_phi))
    assert norm * bound >= found.K and found.sigma <= norm * std
    level = math.log(40)
    root = math.sqrt(2 * found.h * level + (bound * level / (3 * std)) ** 2)
    assert report.intervals["linear"].radius == pytest.approx(
        norm * (std * root + bound * level / 3)
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_stochastic_policy_is_covered(tmp_path, seed):
    phi, mu, theta = random_arrays(seed, states=2)
    moves, rewards = phi @ mu, phi @ theta
    rows = [(s, a, n, moves[s, a, n], rewards[s, a]) for s, a, n in np.ndindex(moves.shape)]
    law = Law(Case(rows, {0: 1}, {s: {0: 1, 1: 1} for s in range(2)}, 0.9, 4))
    report = run(tmp_path, phi, mu, theta, policy="uniform", delta=0.9, side="lower")
    assert faults(law, report.intervals["linear"], 0.9, "lower") == []
    assert report.statistics.K_mmd == pytest.approx(report.statistics.K_phi)


def test_features_are_not_averaged_over_a_random_action(tmp_path):
    report = run(tmp_path, np.eye(2)[None], np.ones((2, 1)), [1, -1], policy="uniform", horizon=200)
    assert report.statistics.K_phi == pytest.approx(math.sqrt(0.5))
    linear, sharp = report.intervals["linear"], report.intervals["sharp"]
    assert linear.low < sharp.low < sharp.high < linear.high < report.range.high


def test_a_long_feature_vector_is_noted(tmp_path):
    phi, mu, theta = random_arrays(0)
    assert any("norm" in note for note in run(tmp_path, 5 * phi, mu / 5, theta).notes)
    assert not any("norm" in note for note in run(tmp_path, phi, mu, theta).notes)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda p, m, t: (p, 1.1 * m, t),
            r"state 0, action 0 sum to 1\.1.* must be a distribution",
        ),
        (lambda p, m, t: (p, m + np.array([2, -2, 0, 0]), t), "has probability -"),
        (lambda p, m, t: (0 * p, m, t), "state 0, action 0 leads nowhere"),
        (lambda p, m, t: (p, m.T, t), r"Give \(states, actions, d\)"),
        (lambda p, m, t: (p, m, t * np.inf), "finite numbers"),
    ],
)
def test_bad_arrays(tmp_path, spoil, message):
    with pytest.raises(returnci.InputError, match=message) as error:
        run(tmp_path, *spoil(*random_arrays(0)))
    assert "linear.npz" in str(error.value)


def test_linear_needs_features():
    with pytest.raises(returnci.NotApplicable, match="needs a linear_mdp"):
        returnci.run({"model": "peak_control", "gamma": 0.9, "methods": "linear"})


def test_a_sample_that_misses_a_rare_trap_estimates_0_and_still_guarantees():
    found = returnci.sampled_radius(np.tile([1.0, 0.0], (1, 100, 1)), 1, 0.9)
    assert found.estimate.K_phi == found.estimate.radius == 0
    assert found.guarantee.K_phi >= math.sqrt(2)
    assert found.guarantee.sigma_phi >= math.sqrt(2 * 0.04 * 0.96)  # Missed 1.7% of the time.
    assert "sampled states only" in " ".join(found.assumptions)


@pytest.mark.parametrize("p", [0.02, 0.2])
def test_the_bound_on_sigma_fails_no_more_often_than_its_share_of_delta(p):
    draws = np.eye(2)[(np.random.default_rng(0).random((300, 1, 200)) < p).astype(int)]
    bounds = np.array(
        [returnci.sampled_radius(d, 1, 0.9, delta=0.5).guarantee.sigma_phi for d in draws]
    )
    exact = math.sqrt(2 * p * (1 - p))
    assert np.mean(bounds < exact) <= 0.1 and np.median(bounds) < 1.9 * exact


def test_a_sample_longer_than_the_stated_bound_is_refused():
    with pytest.raises(returnci.InputError, match="Raise feature_bound"):
        returnci.sampled_radius(np.ones((1, 5, 2)), 1, 0.9)


def test_the_mixture_example_is_covered_and_gives_the_shipped_arrays(
    cli, configs, capsys, monkeypatch
):
    monkeypatch.setattr(sys, "argv", ["mixture.py", "made.npz"])
    runpy.run_path(configs.parent / "docs/examples/mixture.py", run_name="__main__")
    assert float(capsys.readouterr().out.split("covered:")[1].split()[0]) >= 0.95
    with np.load("made.npz") as made, np.load(configs / "linear_mdp.npz") as shipped:
        assert all(np.allclose(made[name], shipped[name]) for name in ("phi", "mu", "theta"))
    cli("run", configs / "linear_mdp.yaml", "--set", "horizon=10")
    assert Path("outputs/linear_mdp/features.png").exists()


def test_the_radius_allows_for_a_random_first_action(tmp_path):
    phi = np.array([[[1, 0, 0], [0, 1, 0]], [[0, 0, 1], [0, 0, 1]]])
    report = run(tmp_path, phi, np.tile([0, 1], (3, 1)), [1, -1, 0], policy="uniform")
    assert report.value == 0 and report.intervals["linear"].radius >= 1
