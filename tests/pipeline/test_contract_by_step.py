"""`memory="step"`: the policy's own rows are enumerated, and no policy by step beats the bound."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

import returnci
from returnci.core.errors import InputError
from returnci.core.settings import Question
from returnci.numerics.work import OverBudget
from returnci.optimizer import best, simple
from returnci.solver.rules import Rule, Terms
from returnci.systems.finite.model import Model
from tests.tracked import Case, beyond, mean_of_lowest, quantile, random_case

# The bet has the better mean, and loses 10 more often than delta.
BET = [(0, 0, 0, 1.0, 1.0, False), (0, 1, 0, 0.875, 3.0, False), (0, 1, 0, 0.125, -10.0, False)]
GOALS = [
    ({}, lambda law: quantile(law, 0.11)),
    ({"criterion": "cvar"}, lambda law: mean_of_lowest(law, 0.11)),
    ({"at_least": 0.77}, lambda law: -beyond(law, -1, 0.77)),
]


def optimized(case, **keys):
    return returnci.optimize(
        case.mdp, case.gamma, horizon=case.horizon, delta=0.11, memory="step", **keys
    )


def law_of(case, policy):
    columns = policy.columns()
    assert list(columns) == ["state", "step", "action"]
    rows = [(s, t, -math.inf, a, 1.0) for s, t, a in zip(*columns.values(), strict=True)]
    return replace(case, rows=rows).law()


@pytest.mark.parametrize(("goal", "measure"), GOALS)
@pytest.mark.parametrize("seed", [2, 8])
def test_a_policy_by_step_achieves_what_it_guarantees(seed, goal, measure):
    case, sign = replace(random_case(seed), horizon=3, later=None), -1 if "at_least" in goal else 1
    found = optimized(case, **goal)
    achieved = measure(law_of(case, found.policy))
    assert sign * found.baseline.guaranteed <= sign * found.guaranteed <= achieved + 1e-12
    assert achieved <= sign * found.unbeatable + 1e-12


@pytest.mark.parametrize(("goal", "measure"), GOALS)
def test_it_gives_up_the_mean_for_a_better_guarantee(goal, measure):
    case = Case(BET, [], 0.9, 4)
    plans = itertools.product((0, 1), repeat=4)
    rows = [[(0, t, -math.inf, action, 1.0) for t, action in enumerate(plan)] for plan in plans]
    greatest = max(measure(replace(case, rows=each).law()) for each in rows)
    found = optimized(case, **goal)
    assert abs(found.guaranteed) == pytest.approx(abs(greatest), abs=1e-9)
    assert found.mean < found.baseline.mean


def test_costs_are_minimised():
    costs = [(*outcome[:4], -outcome[4], False) for outcome in BET]
    found = optimized(Case(costs, [], 1.0, 4), objective="minimize")
    assert found.guaranteed == -4 and found.policy.act(0, step=2) == 0


def test_with_no_room_for_a_grid_the_bound_is_below_the_greatest_return(monkeypatch):
    def refuse(task, known):
        raise OverBudget("no room")

    monkeypatch.setattr(simple.refinement, "search", refuse)
    assert 4 <= optimized(Case(BET, [], 1.0, 4)).unbeatable < 9.4  # The greatest return is 12.


def test_a_baseline_that_tracks_the_return_is_refused():
    tracking = {"state": [0, 0], "earned": [np.nan, 2], "action": [1, 0]}
    terms = Terms(Rule("array", "your policy", given=tracking), 1.0, 4)
    model = Model(Case(BET, [], 1.0, 4).mdp, "the model")
    with pytest.raises(InputError, match="looks at the return so far"):
        best.optimized(model, terms, Question(0.05), best.Goal(memory="step"))
