"""The best floor by levels, against every policy in exact fractions."""

import math
import os
from fractions import Fraction

import budgets
import numpy as np
import pytest

import returnci
from returnci.optimizer import by_levels, refinement
from returnci.optimizer.optimization import Optimization

MODELS = int(os.environ.get("CHAINS", "40"))


def built(rows, sign=1):
    signed = [(*row[:4], sign * row[4]) for row in rows]
    ends = ["end"] if any(row[2] == "end" for row in rows) else []
    return returnci.MDP.from_outcomes(*zip(*signed, strict=True), terminal=ends, start="in")


def task_of(rows, sign, costs, criterion, target=0.0, delta=0.05, budget=0.05):
    objective = "minimize" if (sign > 0) == costs else "maximize"
    goal = objective, criterion, target, delta, 0.01, budget, 1.0
    return Optimization(built(rows, sign), 1.0, math.inf, *goal)


def search(*task, must_end=False, **terms):
    """With no policy to beat. For a miss, the two numbers are minus its chances."""
    task = task_of(*task, **terms)
    return by_levels.search(task, -math.inf, task.mdp.first_row[:-1], must_end)


def miss(rows, costs, must_end, target, policy=None, sign=1, *, or_equal=False):
    """The least chance of a return below the target, or that of a policy."""
    act = policy and (lambda state, spent: policy.act(state, 0, sign * float(spent)))
    limit = Fraction(-target if costs else target)
    if costs:
        passed = limit.__le__ if or_equal else limit.__lt__
        return budgets.least_chance(rows, passed, 1, must_end, act)
    return budgets.least_chance(rows, limit.__lt__ if or_equal else limit.__le__, 0, 1, act)


@pytest.mark.parametrize("seed", range(MODELS))
def test_by_levels_both_certificates_hold(seed):
    rng = np.random.default_rng([2, seed])
    rows = budgets.model(seed, 2, [[1, 2], [0.25, 0.75], [0.1, 0.2]][seed % 3])
    sign, costs = int(rng.choice([-1, 1])), rng.random() < 0.6
    must_end, delta = bool(costs and rng.random() < 0.5), float(rng.choice([0.6, 0.3, 0.1]))
    terms, unit = {"must_end": must_end, "delta": delta}, rows[0][4]
    target = (-1 if costs else 1) * unit * rng.choice([-1, 2, 3.5, 4])
    rare = min(row[3] for row in rows) < 0.01
    found = search(rows, sign, costs, "miss", target, budget=5e-4 if rare else 0.05, **terms)
    if found is not None or not rare:
        achieved = miss(rows, costs, must_end, target, found.policy, sign)
        assert -found.unbeatable <= miss(rows, costs, must_end, target) <= achieved
        assert achieved <= -found.guaranteed
    if seed % 3 < 2 and not rare:
        assert found.unbeatable - found.guaranteed < 1e-7
    best = search(rows, sign, costs, "floor", budget=5e-4, **terms)
    if best is not None and abs(best.unbeatable) <= 8 * unit:
        assert miss(rows, costs, must_end, best.guaranteed, best.policy, sign) <= delta
        assert miss(rows, costs, must_end, best.unbeatable, or_equal=True) > delta


@pytest.mark.parametrize(("p", "q"), [(0.7, 0.3), (0.9, 0.1), (0.8, 0.2)])
@pytest.mark.pays("levels: rounding of the chances")
def test_by_levels_pays_for_rounding(p, q):
    rows = [("in", 0, "in", p, 1), ("in", 0, "end", q, 1), ("in", 1, "in", 1.0, 1)]
    stay = Fraction(p) / (Fraction(p) + Fraction(q))
    for steps in (3, 10, 40):
        found = search(rows, 1, True, "miss", -steps)
        assert -found.unbeatable <= stay**steps <= -found.guaranteed


WAITING = [
    ("in", "wait", "in", 1.0, 0),
    ("in", "slow", "end", 1.0, 5),
    ("in", "try", "end", 0.9, 1),
    ("in", "try", "in", 0.1, 1),
]


@pytest.mark.pays("optimize: idling is no way out", "optimize: rounding on a free loop")
def test_by_levels_waiting_for_ever_is_no_way_to_arrive():
    best = search(WAITING, 1, True, "floor", must_end=True)
    assert (best.guaranteed, best.unbeatable) == (-2, -2)
    assert [best.policy.act("in", 0, earned) for earned in (0, 1)] == ["try", "try"]
    free = search(WAITING, 1, True, "floor")
    assert (free.guaranteed, free.unbeatable, free.policy.act("in")) == (0, 0, "wait")
    sure = search(WAITING, 1, True, "miss", -5, must_end=True)
    assert sure.policy.act("in") == "slow"


def test_optimize_takes_the_sure_way_where_trying_may_be_late():
    rows = [
        ("in", "sure", "end", 1.0, 3),
        ("in", "try", "end", 0.5, 1),
        ("in", "try", "in", 0.5, 1),
    ]
    best = returnci.optimize(built(rows), 1, objective="minimize", delta=0.01)
    assert (best.baseline.guaranteed, best.guaranteed, best.unbeatable) == (7, 3, 3)
    assert best.policy.act("in", step=0, earned=0.0) == "sure"


def ending(seed):
    """Every action ends a third of the runs, but for one that waits. Amounts are 0 to 3 units."""
    rng, rows = np.random.default_rng([3, seed]), []
    states = ["in", *range(rng.integers(0, 3))]
    for state in states:
        for action in range(rng.integers(2, 4)):
            split = rng.uniform(0.05, 0.6)
            after = ["end", *(states[i] for i in rng.integers(len(states), size=2))]
            for to, chance in zip(after, (1 / 3, split, 2 / 3 - split), strict=True):
                rows.append((state, action, to, chance, int(rng.choice([0, 0, 1, 2, 3]))))
    rows[0] = (*rows[0][:4], 1)
    return rng, rows + [(states[-1], 9, states[-1], 1.0, 0)] * (seed % 3 == 0)


def least_mean(rows, loss, act=None, most=130):
    """Of `loss(units)`, which has a row for each loss, by value iteration. To wait is to stop."""
    final = loss(np.arange(most + 3))
    values = dict.fromkeys({"end", *(row[0] for row in rows)}, final)
    taken = act and {s: np.array([act(s, x) for x in range(most)]) for s in values if s != "end"}
    for _ in range(70):
        worth = {}
        for state, action, to, chance, units in rows:
            later = values["end" if action == 9 else to][..., units : units + most]
            worth[state, action] = worth.get((state, action), 0) + chance * later
        values = {state: final.copy() for state in values}
        for state in set(values) - {"end"}:
            own = [(a, x) for (s, a), x in worth.items() if s == state]
            own = [np.where(taken[state] == a, x, np.inf) if act else x for a, x in own]
            values[state][..., :most] = np.min(own, axis=0)
    return values["in"][..., 0]


@pytest.mark.parametrize("seed", range(MODELS // 8))
def test_by_levels_the_cvar_and_the_best_mean_hold(seed, monkeypatch):
    monkeypatch.setattr(refinement, "search", None)
    rng, rows = ending(seed)
    unit, sign, way = rng.choice([1, 0.25, 0.1]), rng.choice([-1, 1]), rng.choice([-1, 1])
    mdp, delta = built(rows, sign * unit), rng.choice([0.05, 0.3, 0.6])
    terms = {"delta": delta, "objective": "maximize" if sign * way > 0 else "minimize"}
    aims, scale = way * np.arange(30)[:, None], sign * way * unit

    def cvar(act=None):
        return (
            aims[:, 0] - least_mean(rows, lambda x: (aims - way * x).clip(0.0), act) / delta
        ).max()

    found = returnci.optimize(mdp, 1, criterion="cvar", **terms)

    def act(state, units):
        return found.policy.act(state, 0, sign * unit * units)

    if seed % 3 or way > 0:  # Otherwise the baseline ends the run, where waiting would be cheaper.
        assert found.mean / scale == pytest.approx(-least_mean(rows, lambda x: -way * 1.0 * x, act))
    assert found.guaranteed / scale <= cvar(act) + 1e-8
    assert cvar() - 1e-8 <= found.unbeatable / scale <= cvar() + 1e-3
    limit = returnci.optimize(mdp, 1, **terms).unbeatable / scale - 0.5
    goal = {"at_least" if scale > 0 else "at_most": scale * limit}
    found = returnci.optimize(mdp, 1, criterion="mean", **terms, **goal)
    assert least_mean(rows, lambda x: 1.0 * (way * x < limit), act) <= found.guaranteed + 1e-10
    prices = np.append(0, np.geomspace(1e-2, 1e4, 300))[:, None]
    most = -least_mean(rows, lambda x: prices * ((way * x < limit) - delta) - way * x).max()
    assert found.certified
    assert found.mean / scale <= most + 1e-6
    assert most - 0.02 <= found.best_mean / scale
    assert found.best_mean / scale <= most + 0.3 or most == 0  # All runs can wait at once.


@pytest.mark.pays("optimize: rounding of a CVaR by levels")
def test_by_levels_a_cvar_pays_for_its_own_rounding():
    task, shortfall = task_of(WAITING, 1, True, "cvar", delta=0.5), 2.0**-70
    levels = by_levels.LevelSearch(task, task.mdp.first_row[:-1], False, 1.0)
    scores = task.scores(levels._risks(np.full(6, shortfall), 1))
    assert Fraction(scores[0]) <= -5 - 2 * Fraction(shortfall)
