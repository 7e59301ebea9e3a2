"""The payments of the grid, the solves and the powers, where each is large enough to see."""

import math
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import cases
import numpy as np
import pytest
from oracle import Law
from scipy.stats import binom, geom

import returnci
from returnci.bounds.problem import Problem
from returnci.core.results import Range
from returnci.law import binning, powers, solves
from returnci.law.transform import Accuracy
from returnci.model.chain import induce
from returnci.model.policyforms import as_policy
from returnci.model.schedule import Schedule
from returnci.numerics import threads
from returnci.numerics.work import Work

NONE = Range(0.0, 0.0)


def chain_of(case):
    mdp, policy = cases.built(case)
    return induce(mdp, as_policy(mdp, policy))


def assert_holds(envelope, case, sign=1):
    law = Law(case, most_paths=30)
    for x, high in zip(envelope.at_high[1:], envelope.high[1:], strict=True):
        assert law.surely(lambda r, x=x: sign * r > Fraction(x)) <= Fraction(high)
    for x, low in zip(envelope.at_low[:-1], envelope.low[:-1], strict=True):
        assert law.possibly(lambda r, x=x: sign * r >= Fraction(x)) >= Fraction(low)


def assert_grid_holds(case, **changes):
    law, steps = Problem(chain_of(case), case.gamma, case.horizon).law, changes.pop("steps", None)
    steps = steps or case.horizon
    for sign in (-1, 1):
        later = binning._later(law, sign, steps)
        bins = binning.Bins(sign, 1.0, -30, 60, steps, later, 0.0, 0.0, 1e-6, 2.0)
        found, _ = binning.envelopes(law, replace(bins, **changes))
        for way, envelope in found.items():
            assert_holds(envelope, case, way)


@pytest.mark.parametrize("risk", [1e-9, 0.3])
@pytest.mark.pays("grid: the risk of larger errors", "grid: the sum of the errors")
def test_the_grid_pays_for_its_rounding_errors_and_their_risk(risk):
    assert_grid_holds(cases.single([0.5, 0.51], [0.5, 0.5], 1, 12), risk=risk)
    assert_grid_holds(cases.single([0.3, 1.4], [0.6, 0.4], 0.9, 5), centre=0.3, drift=0.8)


@pytest.mark.pays("grid: the later steps")
def test_the_grid_assumes_nothing_outside_its_window_or_after_its_last_step():
    case = cases.single([-4, 0, 5], [0.25, 0.5, 0.25], 1, 4)
    assert_grid_holds(case, left=-2, cells=5)
    assert_grid_holds(case, steps=2)
    assert_grid_holds(cases.single([-4, 8], [0.5, 0.5], 0.25, math.inf), steps=1, unit=4.0)


@pytest.mark.pays("grid: rounding of the chances", "grid: rounding of the points")
def test_the_grid_pays_for_floating_point():
    assert_grid_holds(cases.single([0, 1, 2], [0.1, 0.2, 0.7], 1, 9))
    assert_grid_holds(cases.single([0, 1, 2], [1 / 3] * 3, 1, 9))
    assert_grid_holds(cases.single([0.1, 0.1], [0.5, 0.5], 1, 3), centre=0.1)
    assert_grid_holds(cases.single([0.1, 0.1], [0.5, 0.5], 1, 10), centre=0.1)


@pytest.mark.pays("grid: underflow of the chances")
def test_the_grid_keeps_a_chance_that_underflows():
    assert_grid_holds(cases.single([0, 1], [1, 1e-200], 1, 2))


def geometric(leave, cap=math.inf, reward=1):
    chain = chain_of(cases.process([(0, 0, 1 - leave, reward), (0, "end", leave, 0)], 1, math.inf))
    system = solves.System(chain, np.zeros(chain.size, dtype=bool))
    return solves.surrogate(system, 1, np.full(chain.size, np.inf), NONE, cap)


@pytest.mark.pays(
    "solves: the real residual", "solves: the complex residual", "solves: the length of a run"
)
def test_a_solve_pays_for_its_residual(monkeypatch):
    exact = solves.System.solve

    def spoiled(self, weights, target=None):
        """As if the matrix had been factorised badly. The system has one state."""
        u = exact(self, weights, target)[0] * 1.001
        right = weights[:, 1:] if target is None else target
        return u, np.abs(right - (1 - weights[:, :1]) * u)

    monkeypatch.setattr(solves.System, "solve", spoiled)
    tilted = geometric(0.25).transform.tilted(0.1, Work(1e9))
    _, (error,) = geometric(0.25).transform.cumulants(np.array([0.1]), Work(1e9))
    assert abs(tilted.cumulant - math.log(0.25 / (1 - 0.75 * math.exp(0.1)))) <= error
    values, errors = tilted.characteristic(0.3, range(9), 0.0, Work(1e9))
    true = 0.25 / (1 - 0.75 * np.exp(0.1 + 0.3j * np.arange(9))) / math.exp(tilted.cumulant)
    assert (np.abs(values - true) <= errors).all() and errors.max() < 0.02


@pytest.mark.pays("solves: rounding")
def test_a_solve_pays_for_the_rounding_that_a_long_run_adds_up():
    tilts = np.linspace(1e-11, 5e-11, 9)
    values, errors = geometric(1e-10).transform.cumulants(tilts, Work(1e9))
    stay, leave = Decimal(1 - 1e-10), Decimal.from_float(1e-10)
    true = [float((leave / (stay + leave - stay * Decimal(t).exp())).ln()) for t in tilts]
    assert (np.abs(values - true) <= errors).all() and errors.max() < 0.01


@pytest.mark.pays("solves: rounding of angles")
def test_a_solve_pays_for_the_rounding_of_a_high_frequency():
    tilted, frequency = geometric(0.25, reward=0.1).transform.tilted(0.1, Work(1e9)), 1e9 + 1
    (value,), (error,) = tilted.characteristic(frequency, range(1, 2), 0.0, Work(1e9))
    lost = float(Fraction(frequency) * Fraction(0.1) - Fraction(frequency * 0.1))
    step = np.exp(0.01 + 1j * (frequency * 0.1)) * np.exp(1j * lost)
    assert abs(value - 0.25 / (1 - 0.75 * step) / math.exp(tilted.cumulant)) <= error < 1e-5


def test_a_solve_past_the_pole_is_no_transform():
    values, errors = geometric(0.25).transform.cumulants(np.array([0.28, 0.29]), Work(1e9))
    assert np.isfinite(values + errors).tolist() == [True, False]


@pytest.mark.pays("surrogate: returns above the cap")
def test_a_capped_reward_tells_nothing_of_the_tail_above_the_cap():
    capped = geometric(0.25, cap=10.0, reward=100)
    envelope = capped.envelope(np.array([5.0, 15.0]), np.zeros(2), np.array([0.75, 0.5625]))
    assert envelope.tail(np.array([50.0]), strict=True)[1] >= 0.75
    assert math.isinf(geometric(0.25, cap=10.0, reward=-100).cap)


def test_no_reward_is_capped_where_another_step_can_lose():
    rows = [(0, 0, 0.5, -90), (0, "end", 0.5, 100)]
    chain = chain_of(cases.process(rows, 1, math.inf))
    system = solves.System(chain, np.zeros(chain.size, dtype=bool))
    assert math.isinf(solves.surrogate(system, 1, np.full(chain.size, 100.0), NONE, 5.0).cap)


@pytest.mark.parametrize(("gamma", "horizon"), [(0.97, 400), (0.99, 100), (0.97, math.inf)])
@pytest.mark.pays("powers: the held discount", "powers: the risk of the held discount")
def test_the_held_discount_stays_within_its_shift(gamma, horizon):
    """On a fair coin, X - R is a weighted sum of signs. Its std is known, and here it is ample."""
    chain = chain_of(cases.single([-1, 1], [0.5, 0.5], gamma, horizon))
    surrogate = powers.surrogate(Schedule(chain), 1, gamma, horizon, Accuracy(0.3, 1e-3))
    blocks = surrogate.transform.phases[1:-1]
    held = np.concatenate([each.discounts.repeat(2**each.doublings) for each in blocks])
    steps = np.arange(min(horizon, 1000))
    error = gamma**steps - np.append(held, np.zeros(len(steps) - len(held)))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (1000, len(steps)))
    assert np.abs(signs @ error).max() <= surrogate.shift.high < np.abs(error).sum() * 5
    assert surrogate.unfinished >= 1e-3


@pytest.mark.pays(
    "powers: the discount within a block", "powers: the discount after the last block"
)
def test_the_departure_of_the_discount_is_bounded():
    starts, lengths, gamma = np.array([0.0, 4.0]), np.array([4.0, 8.0]), 0.9
    held = np.repeat(gamma ** (starts + (lengths - 1) / 2), [4, 8])
    for horizon in (12, 500):
        error = np.abs(gamma ** np.arange(horizon) - np.append(held, np.zeros(horizon - 12)))
        exact = np.array([error @ error, error.sum(), error.max()])
        assert (exact <= np.array(powers._departure(gamma, horizon, starts, lengths))).all()


@pytest.mark.pays("powers: rounding")
def test_powers_pay_for_rounding_and_for_the_frequencies_that_they_drop():
    steps, tilt = 2**19 + 12345, 1e-3
    chain = chain_of(cases.single([-1, 1], [0.5, 0.5], 1, steps))
    tilted = powers.surrogate(Schedule(chain), 1, 1.0, steps, Accuracy(1, 1e-3)).transform.tilted(
        tilt, Work(1e9)
    )
    z = tilt + 4e-4j * np.arange(12)
    x = 2 * np.sinh(z / 2) ** 2  # cosh z - 1, which is small enough for a series
    true = np.exp(steps * (x - x**2 / 2 + x**3 / 3 - x**4 / 4) - tilted.cumulant)
    for negligible in (0.0, 0.1):
        values, errors = tilted.characteristic(4e-4, range(12), negligible, Work(1e9))
        assert (np.abs(values - true) <= errors).all() and errors.max() <= 1e-7 + 2.1 * negligible


def test_blocks_are_multiplied_in_the_order_of_their_steps():
    rows = [(0, 0, 0.9, 1), (0, 1, 0.1, -3), (1, 0, 0.05, 7), (1, 1, 0.95, -1)]
    chain = chain_of(cases.process(rows, 0.97, 100))
    found = powers.surrogate(Schedule(chain), 1, 0.97, 100, Accuracy(10, 1e-3)).transform
    first, *blocks, last = found.phases
    z = 0.05 + 0.02j * np.arange(4)
    value = np.exp(np.outer(last.earned(last.step.reward), last.discounts * z))
    for discount in np.hstack([x.discounts.repeat(2**x.doublings) for x in blocks])[::-1]:
        paid = np.exp(np.outer(blocks[0].chain.reward, discount * z)) * value[chain.next_state]
        value = np.add.reduceat(chain.probability[:, None] * paid, chain.first[:-1])
    true = chain.start @ (np.exp(np.outer(first.step.reward, z)) * value)
    line = found.tilted(0.05, Work(1e9))
    values, _ = line.characteristic(0.02, range(4), 0.0, Work(1e9))
    assert line.cumulant == pytest.approx(math.log(true[0].real), abs=1e-10)
    assert values == pytest.approx(true / true[0], abs=1e-10)


@pytest.mark.pays("powers: rounding of the shift")
def test_the_shift_of_the_powers_holds_the_rounding_of_their_centre():
    chain = chain_of(cases.single([0.1, 0.7], [0.3, 0.7], 1, 12_345))
    found = powers.surrogate(Schedule(chain), 1, 1.0, 12_345, Accuracy(1, 1e-3))
    for reward, earned in zip(chain.reward, found.transform.phases[1].chain.reward, strict=True):
        assert found.shift.low <= 12_345 * (Fraction(reward) - Fraction(earned)) <= found.shift.high


def test_long_runs_reach_the_tolerance(monkeypatch):
    monkeypatch.setattr("returnci.law.choice.engines", lambda *_: [])
    rows = [(0, 0, 1 - 1e-7, math.pi), (0, "end", 1e-7, math.pi)]
    found = cases.interval(cases.process(rows, 1, math.inf), side="upper", budget=0.03)
    exact = math.pi * geom.isf(0.05, 1e-7)
    assert 0.99 * exact <= found.inner_high <= exact <= found.high <= 1.01 * exact
    found = cases.interval(cases.single([0, 0.7], [0.7, 0.3], 1, 12_000), budget=0.1)
    low, high = 0.7 * binom.ppf([0.025, 0.975], 12_000, 0.3)
    assert found.low <= low <= found.inner_low <= found.low + 1.4
    assert found.high - 1.4 <= found.inner_high <= high <= found.high


def test_a_ruin_just_under_the_level_reaches_the_tolerance():
    chances = [0.5, 0.49976, 0.00024]
    found = cases.interval(cases.single([1, 1.7, -1e5], chances, 1, 100))
    spared = (1 - chances[2]) ** 100
    low = 100 + 0.7 * binom.ppf((0.025 - (1 - spared)) / spared, 100, chances[1] / (1 - chances[2]))
    assert found.low <= low <= found.inner_low <= found.low + 0.2 and found.notes == ()


def test_a_note_says_when_sampling_would_be_far_cheaper(monkeypatch):
    case = cases.single([0, 1, math.pi], [0.3, 0.3, 0.4], 0.9, 30)
    assert cases.interval(case).notes == ()
    monkeypatch.setattr("returnci.law.choice.Selector.spent", 1e10)
    (note,) = cases.interval(case).notes
    assert "`methods: [order_statistics]` with 10,000 " in note
    assert cases.interval(case, delta=1e-4).notes == ()


def test_the_cores_change_no_result(monkeypatch):
    monkeypatch.setattr("returnci.law.choice._LARGE", 0)
    config = {"model": "peak_control", "gamma": 0.99, "horizon": 100, "methods": "sharp"}
    found = []
    for cores in (1, 2):
        monkeypatch.setattr(threads, "available", lambda cores=cores: cores)
        found.append(returnci.run({**config, "simulation": {"trajectories": 0}}).best)
    assert found[0] == found[1] and found[0].notes == ()


def test_the_grid_is_planned_for_rewards_whose_squares_underflow():
    unit = 1e-180  # The return is so much times a geometric count, whose 75% quantile is 2.
    rows = [["a", "go", "a", 0.5, unit], ["a", "go", "end", 0.5, unit]]
    model = {"kind": "table", "rows": rows, "terminal": ["end"]}
    quick = {"methods": ["sharp"], "budget": 0.002, "simulation": {"trajectories": 0}}
    (found,) = returnci.run({"model": model, "gamma": 1, "quantiles": [0.75], **quick}).quantiles
    assert found.low <= 2 * unit <= found.high
    assert found.cvar.low <= 4 * unit <= found.cvar.high
