"""Cases whose answers are published, or can be worked out by hand."""

import math
import pickle

import numpy as np
import pytest

import returnci
from benchmarks.optimize import betting_game, inventory, shop
from returnci import MDP
from returnci.examples.built_in import peak_control
from returnci.optimizer import refinement, value_bounds
from returnci.optimizer.optimization import Optimization


def table(*rows, **keys):
    return MDP.from_outcomes(*map(list, zip(*rows, strict=True)), **keys)


def bet(keep, lose, win):
    return table((0, "keep", 0, 1, keep), (0, "bet", 0, 0.5, lose), (0, "bet", 0, 0.5, win))


def test_the_inventory_has_a_best_floor_of_12():
    best = returnci.optimize(inventory(), 1, horizon=12)
    assert (best.baseline.guaranteed, best.guaranteed, best.unbeatable) == (7, 12, 12)
    assert best.baseline.mean == pytest.approx(24.528, abs=5e-4)


@pytest.mark.parametrize(("limit", "reached"), [(12, 0.95253), (13, 0.94064)])
def test_the_inventory_reaches_a_limit_as_often_as_it_can(limit, reached):
    best = returnci.optimize(inventory(), 1, horizon=12, at_least=limit, tolerance=1e-6)
    assert best.guaranteed == pytest.approx(best.unbeatable, rel=1e-9)
    assert 1 - best.guaranteed == pytest.approx(reached, abs=5e-6)
    rough = returnci.optimize(inventory(), 1, horizon=12, at_least=limit)
    assert rough.unbeatable == best.unbeatable <= rough.guaranteed <= 1.0101 * best.unbeatable


@pytest.mark.parametrize(("gamma", "horizon"), [(1, 1), (1, None), (0.9, None)])
@pytest.mark.parametrize("scale", [1, -math.pi])
def test_of_two_actions_with_the_best_floor_the_richer_is_taken(gamma, horizon, scale):
    laws = {"A": {10: 1}, "B": {0: 0.001, 10: 0.499, 100: 0.5}, "C": {0: 0.1, 100: 0.9}}
    rows = [("s", a, "e", p, scale * x) for a, law in laws.items() for x, p in law.items()]
    mdp, costs = table(*rows, terminal=["e"]), scale < 0
    terms = {"horizon": horizon, "objective": "minimize" if costs else "maximize"}
    limit = {"at_most" if costs else "at_least": 9.5 * scale}
    floor = returnci.optimize(mdp, gamma, **terms)
    mean = returnci.optimize(mdp, gamma, criterion="mean", **terms, **limit)
    for best in (floor, mean):
        assert (best.policy.act("s"), best.mean / scale) == ("B", pytest.approx(54.99))
    assert floor.guaranteed / scale == pytest.approx(10)
    assert mean.guaranteed == pytest.approx(0.001)
    assert 54.99 + 35.01 * 49 / 99 <= mean.best_mean / scale < 72.4  # B mixed with C


@pytest.mark.parametrize(("gamma", "scale"), [(1, 0.1), (0.9, -math.pi)])
def test_a_baseline_with_the_best_floor_gives_way_to_a_richer_tie(gamma, scale, tmp_path):
    laws = {"A": {10: 1}, "B": {0: 0.001, 10: 0.499, 99.7: 0.5}, "C": {0: 0.1, 100: 0.9}}
    rows = [["s", a, "e", p, scale * x] for a, law in laws.items() for x, p in law.items()]
    model = {"kind": "table", "rows": rows, "terminal": ["e"]}
    objective = "minimize" if scale < 0 else "maximize"
    (path := tmp_path / "policy.csv").write_text("state,action\ns,A")
    terms = {"gamma": gamma, "objective": objective, "policy": {"kind": "table", "path": str(path)}}
    best = returnci.optimize({"model": model, **terms})
    assert best.policy.act("s") == "B"
    assert 10 - 1e-9 <= best.baseline.guaranteed / scale <= best.guaranteed / scale <= 10 + 1e-9


def test_the_best_mean_is_sought_below_the_hull():
    """A bet at first misses too often. One at second is safe enough after a good first step."""
    rows = [("s", "safe", "s", 0.25, x) for x in (10, 12, 14, 16)]
    rows += [("s", "bet", "s", 0.04, x) for x in (-20, 5, 7, 9)] + [("s", "bet", "s", 0.84, 30)]
    best = returnci.optimize(table(*rows), 1, horizon=2, criterion="mean", at_least=20, delta=0.035)
    assert best.guaranteed == pytest.approx(0.03)
    assert best.mean == pytest.approx(13 + (13 + 25.24) / 2)


def test_a_best_ceiling_that_risks_paying_for_ever_is_explained():
    risk = [("s", "risk", *each) for each in (("e", 0.69, 1), ("s", 0.3, 1), ("trap", 0.01, 0))]
    mdp = table(("s", "sure", "e", 1, 5), *risk, ("trap", "stay", "trap", 1, 1), terminal=["e"])
    with pytest.raises(returnci.NotApplicable, match="--memory state"):
        returnci.optimize(mdp, 1, objective="minimize")
    best = returnci.optimize(mdp, 1, objective="minimize", memory="state")
    assert (best.guaranteed, best.mean) == (3, math.inf)


def test_the_trade_off_reaches_the_best_floor_where_every_run_can_wait():
    rows = ("s", "go", "e", 0.5, 1), ("s", "go", "s", 0.5, 1), ("s", "wait", "s", 1.0, 0)
    best = returnci.optimize(
        table(*rows, terminal=["e"]), 1, objective="minimize", criterion="cvar"
    )
    assert best.tradeoff["ceiling"][-1] == 0


@pytest.mark.parametrize(
    ("goal", "least", "attainable"),
    [
        ({}, 372, 440.94),
        ({"criterion": "cvar"}, 338.3, 445.92),
        ({"criterion": "mean", "at_least": 370}, -0.05, 448.27),
    ],
)
def test_a_larger_inventory_keeps_its_mean(goal, least, attainable):
    best = returnci.optimize(shop(), 1, horizon=26, **goal)
    assert (-1 if best.limit else 1) * best.guaranteed >= least
    assert best.mean >= 0.99 * attainable
    assert not best.limit or attainable <= best.best_mean < 1.001 * attainable


def test_the_betting_game_gives_the_published_answers():
    """From the results of "Distributional Probabilistic Model Checking", and Storm's ceiling."""
    terms = {"gamma": 1, "horizon": 9, "objective": "minimize"}
    best = returnci.optimize(betting_game(), **terms)
    assert (best.guaranteed, best.unbeatable) == (91, 91)
    assert best.baseline.mean == pytest.approx(61.921383316, abs=1e-9)
    best = returnci.optimize(betting_game(), criterion="cvar", delta=0.2, tolerance=1e-6, **terms)
    assert [best.guaranteed, best.unbeatable] == pytest.approx([92.189159985] * 2, abs=2e-9)
    rough = returnci.optimize(betting_game(), criterion="cvar", delta=0.2, **terms)
    assert rough.unbeatable == pytest.approx(92.189159985, abs=2e-9)
    assert rough.guaranteed <= rough.unbeatable + 1  # A hundredth of the range of the costs.


def test_example_1_overlaps_its_known_bracket():
    best = returnci.optimize(peak_control().mdp, 0.99, horizon=100, tolerance=0.06)
    assert best.guaranteed <= -294.17
    assert -295.44 <= best.unbeatable <= best.guaranteed + 0.06 * 132.1


@pytest.mark.pays("optimize: a decimal is not a float")
def test_a_decimal_lattice_is_exact_but_for_its_floats():
    best = returnci.optimize(bet(0.1, 0, 0.3), 1, horizon=3)
    assert best.guaranteed < 0.3 < 0.1 + 0.1 + 0.1 < best.unbeatable < best.guaranteed + 1e-12


def test_a_limit_of_0_is_met_by_earning_nothing_at_any_discount():
    best = returnci.optimize(bet(0, -1, math.pi), 0.9, horizon=4, at_least=0)
    assert (best.guaranteed, best.policy.act(0)) == (0, "keep")


def test_a_discounted_run_with_no_horizon():
    best = returnci.optimize(bet(1, 0, 2.2), 0.5, delta=0.001)
    assert 1.95 < best.guaranteed <= 2 < best.unbeatable < 2.05


RETRY = [(0, "sure", "end", 1, 5), (0, "try", "end", 0.5, 1), (0, "try", 0, 0.5, 1)]


@pytest.mark.parametrize("scale", [1, math.pi])
@pytest.mark.parametrize(("delta", "ceiling", "cvar"), [(0.01, 5, 5), (0.3, 2, 2 + 0.5 / 0.3)])
def test_runs_that_end_need_no_horizon(scale, delta, ceiling, cvar, monkeypatch):
    """A try costs 1 and ends the run half of the time. Nothing is gained by giving up late."""
    if scale != 1:  # On a grid, as if the costs had no common unit.
        monkeypatch.setattr(value_bounds.ValueBounds, "lattice", None)
    mdp = table(*[(*row[:4], scale * row[4]) for row in RETRY], terminal=["end"])
    for criterion, exact in (("floor", ceiling), ("cvar", cvar)):
        task = Optimization(
            mdp, 1.0, math.inf, "minimize", criterion, 0.0, delta, 0.01, 1.0, 4 * scale
        )
        found = refinement.search(task, -20 * scale)
        assert found.guaranteed <= -exact * scale <= found.unbeatable
        assert found.unbeatable - found.guaranteed <= 0.04 * scale


def test_runs_that_gain_and_lose_need_no_horizon():
    """Playing on pays 3 or -2 and ends a third of the runs. Only leaving at once is safe."""
    play = [(0, "play", 0, 1 / 3, 3), (0, "play", 0, 1 / 3, -2), (0, "play", "end", 1 / 3, 0)]
    mdp = table((0, "leave", "end", 1, 0.5), *play, terminal=["end"])
    best = returnci.optimize(mdp, 1)
    assert (best.guaranteed, best.unbeatable, best.policy.act(0)) == (0.5, 0.5, "leave")
    best = returnci.optimize(mdp, 1, criterion="cvar")
    assert 0.49 < best.guaranteed <= 0.5 <= best.unbeatable < 0.6


def test_a_run_that_has_not_ended_still_counts():
    """Waiting is free, so only the mean shows that the prize cannot be won more often."""
    rows = [(0, "wait", 0, 1, 0), (0, "go", "end", 0.75, 1), (0, "go", "end", 0.25, 0)]
    mdp = table(*rows, terminal=["end"])
    found = refinement.search(
        Optimization(mdp, 1.0, math.inf, "maximize", "miss", 1.0, 0.05, 0.01, 1.0, 1), -1
    )
    assert -0.2501 < found.guaranteed <= -0.25 <= found.unbeatable < -0.2499


def test_a_small_budget_leaves_true_bounds_and_a_note():
    best = returnci.optimize(peak_control().mdp, 0.99, horizon=100, budget=0.002)
    assert best.baseline.guaranteed <= best.guaranteed <= -294.17
    assert best.unbeatable >= -295.44
    assert any("did not reach" in note and "budget: 0.02" in note for note in best.notes)


def test_a_baseline_with_next_to_no_spread_does_not_stop_the_search():
    """The tolerance is a share of its width, and no grid so fine fits the budget."""
    laws = {"keep": (1, 1 + 1e-6), "bet": (0.1, math.pi)}
    mdp = table(*((0, action, 0, 0.5, x) for action, law in laws.items() for x in law))
    task = Optimization(mdp, 0.99, 30, "maximize", "floor", 0.0, 0.05, 0.01, 0.01, 1e-5)
    found = refinement.search(task, 26.0)
    assert found.starved
    assert 31.9 < found.guaranteed < found.unbeatable < 32.1


def test_the_policy_goes_wherever_a_policy_does():
    mdp = inventory()
    best = pickle.loads(pickle.dumps(returnci.optimize(mdp, 1, horizon=12)))
    assert best.tradeoff["floor"][-1] == 12
    assert returnci.certify(mdp, best.policy, 1, horizon=12, at_least=12).verdict == "certified"
    returns = returnci.simulate(mdp, best.policy, 1, horizon=12, trajectories=4000).returns
    assert np.mean(returns) == pytest.approx(best.mean, abs=0.5)


def test_the_bound_on_the_mean_is_near_where_slack_invites_risk():
    """The search ends at a price so high that, alone, it bounds the mean by the baseline's."""
    rows = [("good", "run", "good", 0.9, 0), ("good", "run", "worn", 0.09, 0)]
    rows += [("worn", "run", "worn", 0.9, 50)]
    rows += [("worn", "service", "good", 1, 3000), ("good", "service", "good", 1, 300)]
    repairs = (0.5, 2000), (0.3, 5000), (0.15, 10_000), (0.05, 20_000)
    for state, fails in ("good", 0.01), ("worn", 0.1):
        rows += [(state, "run", "good", fails * share, cost) for share, cost in repairs]
    mdp = returnci.MDP.from_outcomes(*zip(*rows, strict=True), start="good")
    best = returnci.optimize(mdp, 1, horizon=26, criterion="mean", at_most=12_000)
    assert best.baseline.mean + 350 < best.best_mean <= best.mean < best.best_mean + 100
