"""The transform recursion and the trigonometric bounds, each against a direct computation."""

import math
import tracemalloc

import cases
import numpy as np
import pytest
from oracle import Law
from scipy.special import logsumexp

import returnci
from returnci.law.inversion import coefficients
from returnci.law.recursion import ChainTransform, Phase
from returnci.model.chain import induce
from returnci.model.policyforms import as_policy
from returnci.numerics.work import Work


def transform_of(mdp, gamma, horizon):
    chain = induce(mdp, as_policy(mdp, "uniform"))
    return ChainTransform(chain.start, [Phase(chain.step, gamma ** np.arange(horizon), 1, 0.0)])


def random_case(size, paid_for, seed=0):
    rng = np.random.default_rng(seed)
    fixed = rng.normal(size=(size, 2))
    rewards = {
        "state": lambda s, n, k: fixed[s, 0],
        "next state": lambda s, n, k: fixed[n, 0],
        "state and action": lambda s, n, k: fixed[s, k % 2],
        "a few values": lambda s, n, k: float(n % 2 + (s == n)),
        "outcome": lambda s, n, k: rng.normal(),
    }
    rows = [
        (s, int(n), p, float(rewards[paid_for](s, n, k)))
        for s in range(size)
        for k, (n, p) in enumerate(
            zip(rng.integers(size, size=4), (0.1, 0.2, 0.3, 0.4), strict=True)
        )
    ]
    return cases.process(rows, 0.9, 5)


every_size = pytest.mark.parametrize("size", [3, 300], ids=["dense", "sparse"])
every_kind_of_reward = pytest.mark.parametrize(
    "paid_for", ["state", "next state", "state and action", "a few values", "outcome"]
)


@every_size
@every_kind_of_reward
def test_each_factoring_of_a_step_gives_the_same_law(size, paid_for):
    case = random_case(size, paid_for)
    law, report = Law(case), returnci.run(cases.config(case))
    assert (report.mean, report.std) == pytest.approx(law.mean_and_std())
    ends = float(min(law.atoms)[0]), float(max(law.atoms)[0])
    assert (report.range.low, report.range.high) == pytest.approx(ends)
    quantiles = law.quantile(0.025, -1), law.quantile(0.025, 1)
    assert (report.best.low, report.best.high) == pytest.approx(quantiles, abs=0.005 * np.ptp(ends))


@every_size
@every_kind_of_reward
@pytest.mark.parametrize("tilt", [0.7, 3_000], ids=["shared scale", "past overflow"])
def test_the_transform_is_within_its_stated_error(size, paid_for, tilt):
    check_transform(random_case(size, paid_for), tilt)


@every_kind_of_reward
@pytest.mark.parametrize("tilt", [0.7, 3_000], ids=["shared scale", "past overflow"])
def test_the_shortcuts_for_a_large_chain_change_no_value(paid_for, tilt, monkeypatch):
    monkeypatch.setattr("returnci.law.recursion.STEP_COST", 100)
    monkeypatch.setattr("returnci.numerics.kernel._BAND", 16)
    monkeypatch.setattr("returnci.numerics.kernel._CACHED", 400)
    monkeypatch.setattr("returnci.numerics.kernel.Kernel._scattered", True)
    first, *_, last = check_transform(random_case(200, paid_for), tilt).phases
    assert len(first.step.reward) <= 4 and len(last.step.reward) > 150


@every_kind_of_reward
def test_the_range_of_a_large_chain_is_found_in_pieces(paid_for, monkeypatch):
    monkeypatch.setattr("returnci.numerics.kernel._BAND", 16)
    monkeypatch.setattr("returnci.numerics.kernel._THREAD_ROWS", 50)
    case = random_case(200, paid_for)
    atoms, found = Law(case).atoms, returnci.run(cases.config(case, methods="azuma")).range
    assert (found.low, found.high) == pytest.approx((float(min(atoms)[0]), float(max(atoms)[0])))


def test_equal_rows_of_a_dense_chain_are_multiplied_once(monkeypatch):
    monkeypatch.setattr("returnci.numerics.kernel._SHARED_CELLS", 0)
    chances = [(0.5, 0.25, 0.25), (0.125, 0.25, 0.625), (0.5, 0.25, 0.25)]
    rows = [(s, n, p, s - 0.3) for s, row in enumerate(chances) for n, p in enumerate(row)]
    (phase,) = check_transform(cases.process(rows, 0.9, 5), 0.7).phases
    assert len(phase.step.arrive._shared.distinct) == 2


def check_transform(case, tilt):
    values, _, chances = np.array(Law(case).atoms, dtype=float).T
    transform = transform_of(cases.built(case)[0], case.gamma, case.horizon)
    exact = logsumexp(tilt * values, b=chances)

    (found, at_zero), (error, _) = transform.cumulants(np.array([tilt, 0]), Work(1e9))
    assert abs(found - exact) <= error < 1e-8 and abs(at_zero) < 1e-13

    tilted = transform.tilted(tilt, Work(1e9))
    phi, errors = tilted.characteristic(0.3, range(5, 45), 0.0, Work(1e9))
    z = tilt + 0.3j * np.arange(5, 45)
    assert (abs(phi - np.exp(np.outer(z, values) - tilted.cumulant) @ chances) <= errors).all()
    assert errors.max() < 1e-8
    return transform


@pytest.mark.pays("recursion: dropped frequencies")
def test_dropped_frequencies_are_within_their_stated_error():
    rewards, gamma = np.linspace(0, 1, 50), 0.98
    mdp, _ = cases.built(cases.single(rewards, [0.02] * 50, gamma, 60))
    tilted = transform_of(mdp, gamma, 60).tilted(0.5, Work(1e9))
    phi, errors = tilted.characteristic(0.2, range(100), 1e-3, Work(1e9))
    z = 0.5 + 0.2j * np.arange(100)
    steps = np.exp(z[:, None, None] * np.outer(gamma ** np.arange(60), rewards)).mean(axis=2)
    assert (phi == 0).sum() > 50
    assert (abs(phi - steps.prod(axis=1) / math.exp(tilted.cumulant)) <= errors).all()
    assert errors.max() <= 1.01e-3


@pytest.mark.pays("recursion: underflow")
def test_mass_far_below_the_largest_is_not_lost_to_underflow():
    """Under one scale for all states, the path through `low` vanishes before it gains."""
    rows = [("s", "low", 1, 2000), ("low", "end", 1, -1000), ("high", "end", 1, 0)]
    mdp, _ = cases.built(cases.process(rows, 1, 2, {"s": 0.5, "high": 0.5}))
    (found,), _ = transform_of(mdp, 1.0, 2).cumulants(np.array([1.0]), Work(1e9))
    assert found == pytest.approx(1000 + math.log(0.5))


def test_coefficients_match_the_check_value():
    expected = [2.54149408, 0.58357934 - 0.47662696j, 0.31122967 - 0.15271193j]
    assert coefficients(0.5, 4)[1] == pytest.approx([*expected, 0.14747924 - 0.03321752j])


@pytest.mark.parametrize("count", [1, 2, 7, 64])
@pytest.mark.parametrize("decay", [0.05, 3, 40, 300])
def test_the_polynomials_enclose_the_periodic_exponential(count, decay):
    y = np.linspace(0, 1, 2001)
    periodic = np.exp(-decay * y) / -np.expm1(-decay)
    waves = np.exp(2j * np.pi * np.outer(y, np.arange(count))) * np.where(np.arange(count), 2, 1)
    below, above = ((waves @ c).real / count for c in coefficients(decay / count, count))
    assert (below <= periodic + 1e-11).all() and (periodic <= above + 1e-11).all()
    assert np.mean((above - below)[:-1]) == pytest.approx(1 / count)


def test_a_sparse_chain_stays_sparse():
    size = 4_000
    state = np.repeat(np.arange(size), 2)
    after = (state * 2 + np.tile([0, 1], size)) % size
    mdp = returnci.MDP.from_outcomes(state, None, after, np.full(2 * size, 0.5), np.sin(state))
    tracemalloc.start()
    returnci.interval(mdp, "uniform", 0.9, horizon=30, method="chernoff")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < size * size * 8 / 10
