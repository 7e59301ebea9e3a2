"""What the bounds on whole runs pay: the ranks of order statistics, and the monitor's band."""

import math
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import cases
import numpy as np
import pytest
from counted import log_model
from logs import write

import returnci
from returnci.checks import monitor
from returnci.core.results import Range
from returnci.samples import sampled_tails
from returnci.samples.listed import most_earned


def ranks(folder, runs, confidence=None, **keys):
    """The rank of each end from its own side. It is 0 for an open end."""
    returns = np.random.default_rng(0).permutation(runs) + 1
    path = write(folder / "runs.csv", ["return"], returns[:, None].tolist())
    model, keys = {"kind": "returns", "path": path}, keys | {"confidence": confidence}
    found = returnci.run({"model": model, "gamma": 1, **keys}).best
    return max(found.low, 0), max(runs + 1 - found.high, 0)


@pytest.mark.parametrize("side", ["both", "lower", "upper"])
@pytest.mark.parametrize(("runs", "delta"), [(59, "0.1"), (58, "0.1"), (29, "0.3333333333333333")])
@pytest.mark.pays("ranks: the union over tails")
def test_the_ranks_spend_at_most_delta_and_all_that_they_can(tmp_path, runs, delta, side):
    """A new run is as likely to take any of the runs + 1 ranks."""
    low, high = ranks(tmp_path, runs, delta=float(delta), side=side)
    more = 2 if side == "both" else 1
    assert low + high <= (runs + 1) * Fraction(delta) < low + high + more


def risk(runs, outside, delta):
    """The chance that ends with so many ranks outside them miss more than delta of all runs."""
    return sum(math.comb(runs, j) * delta**j * (1 - delta) ** (runs - j) for j in range(outside))


@pytest.mark.parametrize(("side", "tails"), [("both", 2), ("lower", 1)])
@pytest.mark.pays("ranks: the doubt of a confidence")
def test_the_strict_ranks_risk_at_most_what_the_confidence_leaves(tmp_path, side, tails):
    outside = int(sum(ranks(tmp_path, 300, 0.99, delta=0.1, side=side)))
    assert risk(300, outside, 0.1) <= 0.01 < risk(300, outside + tails, 0.1)


@pytest.mark.pays("binomial: rounding of a risk")
def test_a_risk_within_rounding_of_the_limit_is_not_taken(tmp_path):
    for room, rank in ((1e-12, 1), (1e-6, 2)):
        confidence = 1 - risk(8, 2, 0.5) * (1 + room)
        assert ranks(tmp_path, 8, confidence, delta=0.5, side="lower") == (rank, 0)


@pytest.mark.pays("binomial: rounding of an upper limit", "binomial: rounding of a lower limit")
def test_a_limit_next_to_one_is_rounded_outward():
    """There, one float is more than the cut in the doubt moves it."""
    for runs in range(10**9, 2 * 10**9, 10**8):
        least, most = (each ** (1 / Decimal(runs)) for each in (Decimal("0.25"), Decimal("0.75")))
        assert float(sampled_tails.lower_limit(runs, runs, 0.25)) <= least
        assert float(sampled_tails.upper_limit(runs - 1, runs, 0.25)) >= most


@pytest.mark.pays("binomial: rounding of a band's middle")
def test_the_middle_of_a_band_is_just_outside_massarts_bound():
    exact = math.sqrt(math.log(2 / 0.025) / 2000)
    assert 1e-12 < sampled_tails.confidence_band(1000, 0.05)[490] - 0.49 - exact < 1e-9


def from_episodes(folder, rewards, ended, gamma, horizon):
    """`order_statistics` on 39 copies of one episode."""
    steps = [(t, reward, t + 1, False, False) for t, reward in enumerate(rewards)]
    steps[-1] = (*steps[-1][:3], ended, not ended)
    counts = {(*step, episode): 1 for episode in range(39) for step in steps}
    header = "state reward next_state terminated truncated episode"
    model = log_model(folder, header, counts, reward_range=[-2, 4])
    config = {"model": model, "gamma": gamma, "horizon": horizon, "methods": "order_statistics"}
    return returnci.run(config).best


@pytest.mark.pays("episodes: the rest of a cut run")
def test_a_cut_episode_counts_at_its_worst_for_each_end(tmp_path):
    found = from_episodes(tmp_path, [1, 1], False, 0.5, 4)
    assert (found.low, found.high) == pytest.approx((1.5 - 2 * 0.375, 1.5 + 4 * 0.375))


@pytest.mark.pays("episodes: rounding of the rest")
def test_what_an_episode_may_still_earn_is_rounded_up():
    for steps in range(1, 20):
        exact = sum(Fraction(0.1) * Fraction(0.9) ** t for t in range(steps))
        assert exact <= most_earned(Range(0, 0.1), 0.9, 1, steps) < exact + 1e-5


class Script:
    """An environment that pays the same rewards in every run."""

    def __init__(self, rewards):
        self.rewards = rewards

    def reset(self, seed=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return self.t, self.rewards[self.t - 1], self.t == len(self.rewards), False, {}


@pytest.mark.pays("sample: rounding of a simulated return")
@pytest.mark.parametrize("source", ["log", "model", "environment"])
@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.pays("simulator: rounding of a return")
@pytest.mark.pays("episodes: rounding of a return")
def test_the_ends_from_runs_hold_the_exact_sum_of_their_rewards(tmp_path, source, gamma):
    rewards, keys = [0.1, 0.7, 0.3], {"method": "order_statistics", "trajectories": 39}
    if source == "log":
        found = from_episodes(tmp_path, rewards, True, gamma, 3)
    elif source == "model":
        rows = [(0, 1, 1, 0.1), (1, 2, 1, 0.7), (2, "end", 1, 0.3), (3, "end", 1, -5)]
        rows += [(4, "end", 1, 5)]
        case = cases.process(rows, gamma, 3, {0: 1 - 2e-9, 3: 1e-9, 4: 1e-9})
        found = cases.interval(case, **keys)
    else:
        found = returnci.interval(Script(rewards), lambda _: 0, gamma, horizon=3, **keys)
    exact = sum(Fraction(gamma) ** t * Fraction(reward) for t, reward in enumerate(rewards))
    assert exact - 1e-9 < found.low <= exact <= found.high < exact + 1e-9


@pytest.mark.parametrize("rewards", [[0.1, 0.2, -0.3], [0.1, 0.2, 0.7], [1e16, 1.0, -1e16]])
def test_a_simulated_return_is_padded_by_the_size_of_its_terms(rewards):
    found = returnci.interval(Script(rewards), lambda _: 0, 1, horizon=3, trajectories=39)
    assert found.low <= sum(map(Fraction, rewards)) <= found.high
    assert found.high - found.low < 1e-14 * sum(map(abs, rewards))


@pytest.mark.pays("monitor: the union over rates", "monitor: rounding of the edge")
def test_the_rates_of_the_band_share_alpha():
    """With every other rate's cumulant out of reach, the edge shows the level of one."""
    rates, alpha = monitor.rates_for(1.0, 0.05), 0.05
    alone = 1e9 * (1 - np.eye(len(rates)))
    edges = np.array([monitor.edge(row[None], rates, alpha)[0] for row in alone])
    assert alpha * (1 - 1e-6) < np.exp(-edges * rates).sum() < alpha * (1 - 1e-9)


def band_of(cli, rows, steps, delta, side):
    """The monitor's lower and upper edge, after each of so many steps that pay the first reward."""
    keys = f"gamma: 1\nhorizon: 100\ndelta: {delta}\nside: {side}\n"
    Path("c.yaml").write_text(f"model: {{kind: table, rows: {rows}}}\n{keys}")
    write(Path("run.csv"), ("state", "reward", "next_state"), [(0, rows[0][3], 0)] * steps)
    cli("monitor", "c.yaml", "run.csv", "--no-plots")
    return np.loadtxt("outputs/c-monitor/band.csv", delimiter=",", skiprows=1)[:, 2:].T


@pytest.mark.parametrize(("side", "alpha"), [("both", 0.05), ("upper", 0.1)])
@pytest.mark.pays("monitor: the union over sides")
def test_the_band_of_a_coin_is_villes_at_each_sides_level(cli, side, alpha):
    low, high = band_of(cli, [[0, 0, 0.99, 0], [0, 0, 0.01, 1]], 150, 0.1, side)
    rates = np.array([1 / 16, 1 / 4, 1, 4, 16]) * math.sqrt(-2 * math.log(alpha) / 0.99)
    cost, t = -np.log(alpha * np.array([0.05, 0.1, 0.55, 0.2, 0.1])), np.arange(1, 151)[:, None]

    def edge(sign):
        cumulant = np.log(0.99 + 0.01 * np.exp(sign * rates)) - 0.01 * sign * rates
        return sign * ((cost + t * cumulant) / rates).min(axis=1)

    assert high == pytest.approx(edge(1), rel=1e-5)
    assert low == pytest.approx(edge(-1) if side == "both" else -math.inf, rel=1e-5)


@pytest.mark.pays("monitor: rounding of the run")
def test_the_band_of_a_sure_run_grows_with_its_rounding(cli):
    _, high = band_of(cli, [[0, 0, 1, 0.1]], 100, 0.1, "both")
    ulp = 10 * 2.0**-52  # of the return, 10
    assert 100 * ulp < high[-1] - high[0] < 1e-10
