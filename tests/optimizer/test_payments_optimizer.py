"""Payments that random models seldom show."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from returnci import MDP, optimize
from returnci.core.results import Range
from returnci.numerics.evaluation import Bellman, Values
from returnci.optimizer import passes, simple
from returnci.optimizer.optimization import Optimization
from returnci.optimizer.value_bounds import bounds_of
from returnci.optimizer.windows import MARGIN, grid_of
from returnci.solver import solving
from tests.optimizer.tiny import best_score


def one_step(chances, rewards, criterion, target=0.0, delta=0.05, objective="maximize"):
    """A grid whose cells are 1 wide."""
    mdp = MDP.from_outcomes([0] * len(chances), None, [0] * len(chances), chances, rewards)
    bounds = bounds_of(
        Optimization(mdp, 0.9, 1, objective, criterion, target, delta, 0.01, 1.0, 1.0)
    )
    return grid_of(bounds, Range(-5, 5), np.ones(2))


def achieved(grid):
    return best_score(grid, passes.achieved(grid, passes.Coarsening()).proved)


def unbeatable(grid):
    return best_score(grid, passes.unbeatable(grid))


@pytest.mark.parametrize(("limit", "miss"), [(1.2, 0), (1.499, 0), (1.7, 1)])
def test_a_limit_is_rounded_to_the_safe_side_of_each_pass(limit, miss):
    """A reward of 1.5 counts as 1 or 2, and a reward of 0 as itself."""
    for reward, target in ((1.5, limit), (0.0, limit - 1.5)):
        grid = one_step([1], [reward], "miss", target)
        assert achieved(grid) <= -miss <= unbeatable(grid)


@pytest.mark.pays("optimize: smaller targets", "optimize: the slope of a shortfall")
def test_a_table_answers_for_smaller_needs_and_rises_no_faster_than_they_do():
    chances = passes._steadied(one_step([1], [0], "floor"), 0, np.array([[0, 0.5, 0.25, 1]]))
    assert chances.tolist() == [[0, 0.5, 0.5, 1]]
    shortfalls = passes._steadied(one_step([1], [0], "cvar"), 0, np.array([[0, 0, 0, 2.5]]))
    assert shortfalls.tolist() == [[0, 0.5, 1.5, 2.5]]


@pytest.mark.pays("backward pass: rounding of the return so far")
def test_a_reward_on_the_grid_is_moved_off_it_and_nothing_is_not():
    """Added to a large return so far, a small reward can be rounded by more than its own error."""
    reward, earned = 1 + 2.0**-30, 2.0**30
    assert Fraction(earned + reward) < Fraction(earned) + Fraction(reward)
    grid = one_step([1], [0], "floor")
    assert grid.shift(np.array([reward, 0]), 0, -1).tolist() == [0, 0]


@pytest.mark.pays("optimize: rounding of chances")
def test_a_chance_that_only_rounds_to_delta_is_not_within_it():
    chances, delta = [0.25, 2.0**-57, 0.75], 0.25
    grid = one_step(chances, [-2.5, -3.5, 2.5], "floor", delta=delta)
    assert sum(map(Fraction, chances[:2])) > delta
    assert achieved(grid) <= -2.5


def test_a_pass_that_stops_early_counts_the_rest_at_its_best():
    """One run in eight wins all three times, which is enough at a delta of 0.9."""
    mdp = MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, 10])
    bounds = bounds_of(Optimization(mdp, 1.0, 3, "maximize", "floor", 0.0, 0.9, 0.01, 1.0, 1.0))
    grid = grid_of(bounds, Range(0, 40), np.ones(2))
    assert unbeatable(grid) >= 30


@pytest.mark.pays("optimize: a shortened threshold")
def test_a_threshold_is_shortened_upward_and_within_the_margin():
    earned = np.append(np.random.default_rng(0).normal(0, 100, 50), 0)
    short = passes._shortened(one_step([1], [0], "floor"), earned)
    assert (earned <= short).all()
    assert (short <= earned + MARGIN / 2).all()
    assert short[-1] == 0
    assert all(len(repr(x).partition(".")[2]) <= 4 for x in short.tolist())


@pytest.mark.pays("optimize: a cost of 0")
def test_a_cost_of_nothing_has_not_passed_the_threshold_at_which_runs_start():
    grid = one_step([1], [0], "floor", objective="minimize")
    assert passes._thresholds(grid, 0, np.zeros(2, dtype=int), np.array([0, -np.inf]))[1] > 0


@pytest.mark.pays("optimize: rounding of a mean of exponentials")
def test_a_mean_of_exponentials_is_padded():
    """A small rate magnifies the rounding of the chances and of their sum."""
    amounts = np.append(-1e-9, np.zeros(9))
    assert simple._hoped(amounts, np.full(10, 0.1 - 2e-17), np.array([0, 10]), 1e-9)[0] >= -1e-10


@pytest.mark.parametrize("final", [False, True])
@pytest.mark.pays("atoms: a discount that underflows")
def test_a_loss_whose_discounted_value_underflows_is_still_a_loss(final):
    last = -5e-324
    mdp = MDP.from_outcomes([0, 0, 1, 2], None, [1, 2, 1, 2], [0.5, 0.5, 1, 1], [0, 1, last, 0])
    mdp, horizon = (mdp.with_final_reward({1: last}), 1) if final else (mdp, 2)
    best = optimize(mdp, 0.25, horizon=horizon, at_least=0)
    assert best.unbeatable <= 0.5 <= best.guaranteed


@pytest.mark.parametrize("memory", ["return", "step"])
def test_rewards_may_all_be_next_to_underflow(memory):
    rewards = np.array([1, 0, 3]) * 1e-320
    bet = MDP.from_outcomes([0] * 3, ["keep", "bet", "bet"], [0] * 3, [1, 0.5, 0.5], rewards)
    best = optimize(bet, 1, horizon=3, memory=memory)
    assert best.guaranteed <= 3 * rewards[0] <= best.unbeatable


@pytest.mark.pays("optimize: an aim anywhere in its cell")
def test_a_floor_can_lie_between_the_cells_of_the_first_step():
    bounds = one_step([1], [2.5], "floor").bounds
    grid = grid_of(bounds, Range(-5, 5), np.array([2.0, 1.0]))
    assert unbeatable(grid) >= 2.5


@pytest.mark.pays("optimize: rounding of a run's sum")
def test_what_can_still_be_earned_holds_the_exact_sum_and_that_of_floats():
    mdp = MDP.from_outcomes([0], None, [0], [1], [0.1])
    bounds = bounds_of(Optimization(mdp, 1.0, 10, "maximize", "floor", 0.0, 0.05, 0.01, 1.0, 1.0))
    assert bounds.worst[0, 0] <= sum([0.1] * 10) < 10 * Fraction(0.1) <= float(bounds.most[0, 0])


@pytest.mark.pays("optimize: rounding of a mean shortfall")
@pytest.mark.parametrize("chance", [0.01, 0.02, 0.03, 0.04])
def test_a_cvar_on_a_lattice_holds_the_exact_one(chance):
    mdp = MDP.from_outcomes([0, 0], None, [0, 0], [chance, 1 - chance], [-3, 0])
    bounds = bounds_of(Optimization(mdp, 1.0, 1, "maximize", "cvar", 0.0, 0.05, 0.01, 1.0, 1.0))
    grid = grid_of(bounds, Range(-5, 5), None)
    low = achieved(grid)
    high = unbeatable(grid)
    assert low <= -3 * Fraction(chance) / Fraction(0.05) <= high < low + 1e-10


def for_cvar(mdp, horizon):
    return bounds_of(Optimization(mdp, 1.0, horizon, "maximize", "cvar", 0.0, 0.05, 0.01, 1.0, 1.0))


@pytest.mark.pays("optimize: rounding of the best mean")
def test_the_best_mean_allows_for_chances_that_sum_to_less_than_one():
    count, short = 1024, 1 - 1e-13  # Dividing so many chances by their sum may err by as much.
    mdp = MDP.from_outcomes([0] * count, None, [0] * count, [1 / count] * count, range(count))
    bounds = for_cvar(replace(mdp, probability=short * mdp.probability), 1)
    assert bounds.mean[0, 0] >= (count - 1) / 2


@pytest.mark.pays("optimize: rounding of a mean over the starts")
def test_the_best_mean_allows_for_starts_that_sum_to_less_than_one():
    states = list(range(1024))
    mdp = MDP.from_outcomes(states, None, states, [1] * 1024, [1] * 1024)
    assert for_cvar(replace(mdp, start=np.full(1024, 2**-10 - 1e-16)), 1).at_first(0)[0] >= 1


def geometric(reward):
    outcomes = [0, 0], None, [0, "end"], [0.5, 0.5], [reward] * 2
    return MDP.from_outcomes(*outcomes, terminal=["end"], start=0)


@pytest.mark.pays("optimize: an inexact best mean")
def test_the_best_mean_of_an_endless_run_allows_for_its_solve(monkeypatch):
    found = solving.optimise(mdp := geometric(1), 1.0, "maximize")
    low = replace(found, values=found.values * (1 - 1e-7))
    monkeypatch.setattr(solving, "optimise", lambda *_: low)
    assert for_cvar(mdp, math.inf).rest.mean[mdp.states.index(0)] >= 2


@pytest.mark.pays("optimize: inexact losses")
def test_the_losses_of_an_endless_run_allow_for_their_solve(monkeypatch):
    found, solve = solving.optimise(mdp := geometric(-1), 1.0, "maximize"), Bellman.solve
    monkeypatch.setattr(solving, "optimise", lambda *_: found)
    monkeypatch.setattr(Bellman, "solve", lambda *given: Values(solve(*given).values - 0.1, 0.1))
    assert for_cvar(mdp, math.inf).rest.losses[mdp.states.index(0)] >= 2
