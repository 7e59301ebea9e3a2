"""What `continuous` pays between a system and its chain on knots."""

import math
from dataclasses import astuple, replace
from statistics import NormalDist

import numpy as np
import pytest
from known import EPS, is_padded, subject

import returnci
from returnci.core.results import Range
from returnci.core.settings import Question
from returnci.law.envelope import Envelope
from returnci.systems.grid import continuous
from returnci.systems.grid.continuous import on_grid
from returnci.systems.grid.knots import knot_schedule, place

NORMAL = NormalDist()
CURVED = {
    "drift": lambda s, a: s**2 / 4,
    "reward": lambda s, a: (s - 1.125) ** 2,
    "drift_curvature": 0.5,
    "reward_curvature": 2,
}
STRAIGHT = dict.fromkeys(["drift", "reward"], lambda s, a: s)
STRAIGHT |= {"drift_curvature": 0, "reward_curvature": 0}


def system(keys, policy=(0, 0, 0), noise=0.5):
    made = returnci.ContinuousSystem(
        **keys, noise_std=noise, low=0, high=2, actions=[0, 1], cells=3, start=0.71
    )
    return subject(made.mdp, np.array(policy), 0.5, math.inf, on_grid(made, ""))


def moved(chance, by):
    """The most that a shift of a normal mean makes of a probability: Neyman and Pearson's test."""
    return NORMAL.cdf(NORMAL.inv_cdf(chance) + by)


@pytest.mark.pays(
    "continuous: rewards between knots",
    "continuous: rounding of the chain's probabilities",
    "continuous: step 2",
    "continuous: step 1",
    "continuous: step 3, the bias",
    "continuous: step 3, the jump",
)
def test_each_error_of_a_step_is_what_the_middle_of_a_gap_attains():
    knots = place(system(CURVED).control, 8)
    drift, reward = (CURVED[name](np.array([1.75, 1.875, 2]), 0) for name in ("drift", "reward"))
    middle = (drift[0] + drift[2]) / 2
    assert knots.mean_error == pytest.approx((middle - drift[1]) / 0.5)
    first, mean, last = (NormalDist(m, 0.5).pdf(middle) for m in (drift[0], middle, drift[2]))
    # 1e-8 is the relative error of the chain's probabilities.
    assert knots.log_ratio == pytest.approx(math.log(2 * mean / (first + last)) + 1e-8, abs=1e-12)
    assert knots.reward_error == pytest.approx((reward[0] + reward[2]) / 2 - reward[1])
    assert knots.reward_jump == 1.125**2 - 0.875**2
    assert knots.reward_range.low <= 0
    mirrored = system(CURVED | {"reward": lambda s, a: -CURVED["reward"](s, a)})
    assert place(mirrored.control, 8).reward_range.high >= 0


@pytest.mark.pays("continuous: rounding of the drift", "continuous: rounding of the reward")
def test_a_straight_system_pays_for_rounding_alone():
    knots = place(system(STRAIGHT).control, 8)
    assert is_padded(knots.mean_error, 0, 8 * (2 + 2) / 0.5)
    assert is_padded(knots.reward_error, 0, 8 * 2)


def test_a_switch_of_the_policy_is_a_knot():
    knots = place(system(STRAIGHT, policy=(0, 1, 1)).control, 8)
    assert np.abs(knots.points - 2 / 3).min() < 1e-15


@pytest.mark.pays("continuous: the reach of the noise")
def test_the_chain_keeps_the_mean_of_the_start_and_of_each_clipped_step():
    knots = place(system(STRAIGHT, noise=0.1).control, 40)
    chain = knot_schedule(knots, 8).first

    def positive_part(mean):
        return mean * NORMAL.cdf(mean / 0.1) + 0.1 * NORMAL.pdf(mean / 0.1)

    exact = [positive_part(mean) - positive_part(mean - 2) for mean in knots.points]
    assert chain.matrix @ knots.points == pytest.approx(exact, abs=1e-9)
    assert chain.start @ knots.points == pytest.approx(0.71)


def transfer(steps=100, gamma=0.99, rest=0.0, **errors):
    knots = replace(place(system(STRAIGHT).control, 8), **errors)
    return continuous.Transfer(knots, steps, 0.025, gamma, rest)


def known_at(point, chance):
    return Envelope.of(np.array([point]), np.array([chance]), np.zeros(0), np.zeros(0))


@pytest.mark.pays("continuous: step 2, at every step", "continuous: step 1, at every step")
def test_the_level_pays_for_the_drift_and_the_state_at_every_step():
    found = transfer(log_ratio=0.003, mean_error=0.02, reward_jump=0.0)
    on_chain = found.level + found.spare
    assert 0.025 - 1e-6 < moved(on_chain * math.exp(0.3), 0.2) < 0.025 * (1 - 1e-10)
    with_margin = found.level + 1.001 * found.spare  # It leaves room for the dropped noise.
    assert abs(moved(with_margin * math.exp(0.3), 0.2) - 0.025) < 1e-9
    exact = moved((0.01 + 1.1e-4 * found.spare) * math.exp(0.3), 0.2)
    (high,) = found.envelope(1, known_at(1.0, 0.01)).tail(np.array([1.1]), strict=True)[1]
    assert exact * (1 + 1e-10) < high < exact * (1 + 1e-8)


@pytest.mark.parametrize("steps", [100, 10**6])
@pytest.mark.pays(
    "continuous: dropped noise at every step",
    "continuous: the dropped noise's share",
    "continuous: Hoeffding's term",
)
def test_the_reward_and_the_dropped_noise_keep_to_their_chances(steps):
    found = transfer(steps, log_ratio=0.0, reward_error=0.0, reward_jump=2.0)
    squares, shift = (1 - 0.99 ** (2 * steps)) / (1 - 0.99**2), found.shift(found.spare)
    assert shift.low == -shift.high
    assert 0.999 <= math.exp(-2 * shift.high**2 / (2.0**2 * squares)) / found.spare <= 1
    assert 2 * steps * math.exp(-(found.reach**2) / 2) <= 1e-5 * found.spare


@pytest.mark.pays(
    "continuous: the bias at every step",
    "continuous: rounding of the shift",
    "continuous: the rest, in the shift",
    "continuous: rounding of the rest",
    "continuous: the rest, in the range",
    "continuous: rounding of the range",
    "continuous: rounding of a shifted return",
)
def test_the_shift_holds_the_bias_of_the_reward_and_the_steps_left_out():
    found = transfer(2, 0.5, 0.5, reward_error=1.0, reward_jump=0.0, reward_range=Range(-2, 4))
    shift = found.shift(0.01)
    assert 1e-10 < -1 - 1.5 - shift.low < 1e-8 and 1e-10 < shift.high - 2 - 1.5 < 1e-8
    assert is_padded(found.possible.low, -4, -4 * 24) and is_padded(found.possible.high, 8, 8 * 24)
    unbiased = replace(found, knots=replace(found.knots, reward_error=0.0)).shift(0.01)
    assert (-1 - unbiased.low) / EPS == (unbiased.high - 2) / EPS == 16 * 2 + 4 * 8


@pytest.mark.parametrize("side", ["both", "upper"])
@pytest.mark.pays("continuous: the steps left out")
def test_sharp_runs_at_the_lowered_level_and_its_ends_are_shifted(side, monkeypatch):
    calls = []

    def sharp(chain, question):
        calls.append((chain.horizon, question.alpha))
        return Range(0.5, 1.0)

    monkeypatch.setattr(continuous, "sharp", sharp)
    problem, question = system(CURVED), Question(0.05, side, tolerance=0.1)
    found = continuous.continuous(problem, question)
    used, _, _ = problem.shared(continuous._plan, question)
    assert calls == [(used.steps, pytest.approx(used.level))] and used.alpha == question.alpha
    assert used.rest == 2 * 0.5**used.steps
    shift = used.shift(used.spare)
    assert found.high == 1 + shift.high and (side == "upper" or found.low == 0.5 + shift.low)


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_threshold_holds_the_exact_chance_in_either_tail(sign):
    """Over two steps the return is 0.71 plus half of a clipped normal variable."""
    problem, points = system(STRAIGHT).at(2), [-1.0, 0.75, 1.0, 1.5, 9.0]
    found = problem.tails(Question(0.05)).probabilities(sign, points)
    below = [0, *(NORMAL.cdf((2 * (x - 0.71) - 0.71) / 0.5) for x in points[1:-1]), 1]
    for each, chance in zip(found, below, strict=True):
        exact, (low, high) = chance if sign < 0 else 1 - chance, astuple(each.bounds)
        assert low <= exact <= high <= low + (0.06 if 0 < exact < 1 else 0)
