"""A final reward, or a model that changes with the step, keeps the engines of a stationary one."""

import math
import os
from dataclasses import replace

import forcing
import numpy as np
import pytest
import timed
from oracle import Law, faults
from scipy.stats import binom, geom

from benchmarks import families
from returnci.law import choice, powers
from returnci.law.binning import Binning
from returnci.law.chainlaw import ChainLaw
from returnci.law.transform import Accuracy
from returnci.numerics.work import Work
from returnci.solver.rules import Rule, Terms
from returnci.systems.finite.model import Model

SEEDS = range(int(os.environ.get("CHAINS", "32")) // 4)


def law_of(case):
    mdp, policy, gamma = case.arguments()
    return Model(mdp, "").under(Terms(Rule("array", "", given=policy), gamma, case.horizon)).law


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("force", [forcing.grid, forcing.squaring])
def test_every_claim_holds_on_a_schedule_with_each_engine_forced(force, seed, monkeypatch):
    monkeypatch.setattr(ChainLaw, "atoms", lambda *_: None)
    case, delta = force(timed.hostile(seed), monkeypatch), (0.3, 0.05, 1e-3)[seed % 3]
    found = case.interval(delta=delta, budget=0.005)
    assert faults(Law(case.unrolled(), most_paths=150), found, delta, "both") == []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("engine", ["levels", "solves"])
def test_every_claim_holds_with_the_step_in_the_state(engine, seed, monkeypatch):
    rng, rows = np.random.default_rng([3, seed]), []
    amounts = [0, 0, 1, 2.5] if engine == "levels" else [0, -1, 0.3, 2.5]
    for step in (0, *sorted(rng.choice([1, 2, 3, 4], 2, replace=False).tolist())):
        for state in (0, 1):
            chances = (*rng.permutation([0.125, 0.25]).tolist(), 0.625)
            outcomes = zip((0, 1, "end"), chances, strict=True)
            rows += [(step, state, after, p, float(rng.choice(amounts))) for after, p in outcomes]
    monkeypatch.setattr(ChainLaw, "atoms", lambda *_: None)
    monkeypatch.setattr(ChainLaw, "_if_short", lambda *_: None)
    monkeypatch.setattr(Binning, "price", lambda *_: math.inf)
    case, delta = timed.process(rows, 1, math.inf), (0.3, 0.05, 1e-3)[seed % 3]
    found = case.interval(delta=delta, budget=0.02)
    assert faults(Law(case.unrolled(), most_paths=150), found, delta, "both") == []


@pytest.mark.parametrize("later", [[], [(9, 0, 0, 1, 1.0)]], ids=["final reward", "and phases"])
def test_a_tiny_final_reward_does_not_widen_a_heavy_tailed_law(later):
    sizes = np.geomspace(1, 1e5, 12)
    chances = 0.01 * -np.diff(np.append(sizes**-1.2, 0))
    rows = [(0, 0, 0, 0.99, 0.1), *((0, 0, 0, p, -x) for p, x in zip(chances, sizes, strict=True))]
    case = timed.process(rows + later, 0.5, 200, {0: 1e-9})
    found, plain = (each.interval(delta=1e-3) for each in (case, replace(case, final={})))
    assert found.inner_low - found.low <= 0.01 * (found.high - found.low)
    assert found.high - found.low <= 1.01 * (plain.high - plain.low)


def test_a_tiny_final_reward_does_not_move_the_floor_of_rare_claims():
    rows = [(0, *row) for row in families.drawn(358)[1].rows]
    found = timed.process(rows, 0.5, 200, {0: 1e-9}).interval(delta=0.01, side="lower")
    assert -0.64 < found.low <= found.inner_low < -0.63 and found.notes == ()


def after_two_steps(rows):
    """They pay 1, and then 0 or 2."""
    head = [(0, 0, 0, 1, 1.0), (1, 0, 0, 0.5, 0.0), (1, 0, 0, 0.5, 2.0)]
    return timed.process(head + [(2, *row) for row in rows], 1, math.inf)


@pytest.mark.parametrize(("engine", "stop"), [("levels", 1e-4), ("solves", 1e-7)])
def test_first_steps_that_differ_do_not_widen_a_long_run(engine, stop, monkeypatch):
    if engine == "solves":
        monkeypatch.setattr(choice, "engines", lambda *_: [])
    case = after_two_steps([(0, 0, 1 - stop, 1), (0, "end", stop, 1)])
    found = case.interval(side="upper", budget=0.03)
    near = geom.isf(0.05, stop) + np.arange(5)
    exact = near[(geom.sf(near - 1, stop) + geom.sf(near - 3, stop)) / 2 <= 0.05][0]
    assert found.inner_high <= exact <= found.high
    assert found.high - found.inner_high <= (0.01 * exact if engine == "solves" else 0)


def test_first_steps_that_differ_do_not_hide_the_exits_of_a_long_loop():
    rows = [(0, 0, 1 - 4e-13, 0), (0, "end", 1e-13, 10), (0, "end", 3e-13, -10)]
    found = after_two_steps(rows).interval(delta=0.3, budget=0.02)
    assert (found.low, found.inner_low, found.inner_high, found.high) == (-9, -9, 11, 11)


def test_a_long_run_with_a_late_change_and_a_final_reward_reaches_the_tolerance():
    steps = 12_000
    rows = [(0, 0, 0, 0.7, 0), (0, 0, 0, 0.3, 0.7), (steps, 0, 0, 1, 3.0)]
    found = law_of(timed.process(rows, 1, steps + 2, {0: 100}))
    assert found.surrogate(1, Accuracy(1, 1e-3), Work(1e9)).transform.steps < 20
    found = timed.process(rows, 1, steps + 2, {0: 100}).interval(budget=0.1)
    low, high = 106 + 0.7 * binom.ppf([0.025, 0.975], steps, 0.3)
    assert found.low <= low <= found.inner_low <= found.low + 1.4
    assert found.high - 1.4 <= found.inner_high <= high <= found.high


def test_powers_move_the_chain_on_after_the_discount_has_faded():
    """The state alternates, and only the first pays at the horizon."""
    rows = [(0, 0, 1, 0.5, 1), (0, 0, 1, 0.5, -1), (0, 1, 0, 1, 0)]
    for horizon in (40, 41):
        law = law_of(timed.process(rows, 0.5, horizon, {0: 2.0**47}))
        found = powers.surrogate(law.schedule, 1, 0.5, horizon, Accuracy(0.01, 1e-3))
        (cumulant,), _ = found.transform.cumulants(np.array([1e-3]), Work(1e9))
        middle = cumulant / 1e-3 + (found.shift.low + found.shift.high) / 2
        assert middle == pytest.approx(128 * (horizon == 40), abs=0.01)


@pytest.mark.parametrize("later", [[], [(900, 0, "end", 1, 0)]], ids=["final reward", "and phases"])
def test_runs_that_end_early_are_not_followed_to_the_horizon(later):
    rows = [(0, 0, 0, 0.5, 1), (0, 0, "end", 0.5, 0)]
    law = law_of(timed.process(rows + later, 1, 1000, {0: 1e-9}))
    found = law.surrogate(1, Accuracy(0.1, 1e-3), Work(1e9))
    assert found.transform.steps == 10 and 2**-10 <= found.unfinished <= 1e-3


@pytest.mark.parametrize(("later", "final"), [([(50, 1, 1, 1, 1.0)], {}), ([], {1: 1.0})])
def test_a_run_is_followed_while_a_silent_state_may_still_pay(later, final):
    rows = [(0, 0, 0, 0.5, 1), (0, 0, 1, 0.5, 0), (0, 1, 1, 1, 0)]
    found = law_of(timed.process(rows + later, 1, 60, final))
    assert found.surrogate(1, Accuracy(0.1, 1e-3), Work(1e9)).transform.steps >= 60


def test_runs_are_cut_no_earlier_than_the_phase_in_which_they_end():
    rows = [(0, 0, 0, 1, 1), (20, 0, 0, 0.5, 1), (20, 0, "end", 0.5, 0)]
    found = law_of(timed.process(rows, 1, math.inf)).surrogate(1, Accuracy(0.1, 1e-3), Work(1e9))
    assert found.transform.steps == 30
