"""Both numbers against a search of the whole decision tree. `make soundness` tries more models."""

import math
import os
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

import returnci
from returnci.core.results import Range
from returnci.optimizer import optimization, passes, simple
from returnci.optimizer.optimization import Optimization
from returnci.optimizer.value_bounds import bounds_of
from returnci.optimizer.windows import grid_of, units_for
from tests.optimizer import tree
from tests.optimizer.tiny import as_mdp, best_score, written

MODELS = int(os.environ.get("TREES", "18"))
SLIP = 1e-14  # The oracle sums the best mean shortfall in floats.


@cache
def case(seed):
    """A model, a goal, and the best score of any policy and that of a law. More is better."""
    rng = np.random.default_rng(seed)
    model, criterion = tree.random_model(rng), ("floor", "cvar", "miss")[seed % 3]
    whole, delta = tree.Tree(model), float(rng.choice([0.01, 0.05, 0.2, 0.45, 0.7]))
    if criterion == "floor":
        return rng, model, criterion, delta, 0.0, whole.floor(delta), tree.floor_of
    if criterion == "cvar":
        return rng, model, criterion, delta, 0.0, whole.cvar(delta), tree.cvar_of
    limit = float(whole.floor(delta)) + float(rng.choice([0, 0.013, -0.013, 0.37]))
    best = -whole.miss(Fraction(limit))
    return rng, model, criterion, delta, limit, best, lambda law, _: -tree.miss_of(law, limit)


@cache
def optimized(seed, **goal):
    _, model, criterion, delta, limit, *_ = case(seed)
    if criterion == "miss":
        goal["at_least" if model.sign > 0 else "at_most"] = model.sign * limit
    else:
        goal["criterion"] = criterion
    terms = {"horizon": model.horizon, "objective": "maximize" if model.sign > 0 else "minimize"}
    return returnci.optimize(as_mdp(model), model.gamma, delta=delta, **terms, **goal)


@pytest.mark.parametrize("seed", range(MODELS))
def test_optimize_brackets_the_best_of_the_whole_tree(seed, tmp_path):
    _, model, criterion, delta, limit, best, score = case(seed)
    found, sign = optimized(seed), -1 if criterion == "miss" else model.sign
    law = tree.law_of_file(model, written(found.policy, tmp_path))
    assert sign * found.guaranteed <= score(law, delta)
    assert sign * found.baseline.guaranteed <= sign * found.guaranteed
    assert best <= sign * found.unbeatable + SLIP * (criterion == "cvar")
    mean = model.sign * sum(p * float(x) for x, p in law.items())
    assert found.mean == pytest.approx(mean, abs=1e-9)
    if not any("did not reach" in note for note in found.notes):
        returns = tree.Tree(model).returns()
        scale = 1 if criterion == "miss" else max(1, returns[-1] - min(0, returns[0]), -returns[0])
        assert abs(found.unbeatable - found.guaranteed) <= 0.01 * max(scale, 9)
    else:  # Only a limit that is itself a possible return may leave a gap.
        assert criterion == "miss"
        assert min(abs(x - Fraction(limit)) for x in tree.Tree(model).returns()) < 1e-12


def test_a_policy_with_as_good_a_guarantee_seldom_has_a_much_better_mean():
    beaten = []
    for seed in range(MODELS):
        _, model, criterion, delta, limit, *_ = case(seed)
        whole, found = tree.Tree(model), optimized(seed)
        span = float(whole.returns()[-1] - whole.returns()[0]) or 1.0
        score = (-1 if criterion == "miss" else model.sign) * found.guaranteed
        richest = whole.richest(criterion, score, delta, limit, span / 4000)
        beaten += [seed] * bool(richest > model.sign * found.mean + 0.02 * span)
    print(f"beaten in {len(beaten)} of {MODELS}: {beaten}")
    assert len(beaten) < 0.05 * MODELS


@pytest.mark.pays("optimize: the misses that a limit allows")
def test_no_mixture_of_policies_within_the_limit_beats_the_best_mean(tmp_path):
    beaten = []
    for seed in range(MODELS):
        _, model, _, delta, *_ = case(seed)
        whole, rng = tree.Tree(model), np.random.default_rng(seed)
        returns, top = whole.returns(), whole.floor(delta)
        span = float(returns[-1] - returns[0]) or 1.0
        limit = float(top) - span * float(rng.choice([-0.01, 0.001, 0.03, 0.1]))
        terms = {
            "horizon": model.horizon,
            "at_least" if model.sign > 0 else "at_most": model.sign * limit,
        }
        found = returnci.optimize(
            as_mdp(model), model.gamma, delta=delta, criterion="mean", **terms
        )
        law = tree.law_of_file(model, written(found.policy, tmp_path))
        risk, mean = whole.front(lambda x, limit=limit: x < limit, span / 4000).T
        assert found.unbeatable <= risk[0] <= tree.miss_of(law, limit) <= found.guaranteed, seed
        assert found.certified == (found.best_mean is not None), seed
        if found.certified:
            safe, risky = risk <= delta, risk > delta
            share = (delta - risk[safe, None]) / (risk[risky] - risk[safe, None])
            mixed = mean[safe, None] + share * (mean[risky] - mean[safe, None])
            most = max(mean[safe].max(), mixed.max(initial=-math.inf))
            assert most - 1e-12 <= model.sign * found.best_mean <= most + 0.05 * span + 1e-9, seed
            beaten += [seed] * bool(mean[safe].max() > model.sign * found.mean + 0.02 * span)
    print(f"beaten in {len(beaten)} of {MODELS}: {beaten}")
    assert len(beaten) < 0.06 * MODELS


@pytest.mark.parametrize("seed", range(MODELS // 4))
def test_a_policy_by_state_has_its_own_guarantee(seed, tmp_path):
    _, model, criterion, delta, _, best, score = case(seed)
    found, sign = optimized(seed, memory="state"), -1 if criterion == "miss" else model.sign
    lines = written(found.policy, tmp_path)
    assert list(lines[0]) == ["state", "action"]
    assert len({line["state"] for line in lines}) == len(lines)
    assert sign * found.guaranteed <= score(tree.law_of_file(model, lines), delta)
    assert best <= sign * found.unbeatable + SLIP * (criterion == "cvar")


@pytest.mark.pays(
    "optimize: an aim anywhere in its cell",
    "optimize: left of a window",
    "optimize: right of a window",
    "optimize: rows that are ruled out",
)
def test_any_grid_window_and_coarsening_give_true_bounds(tmp_path, monkeypatch):
    """Cells as large as the rewards and careless windows, where a missing payment shows."""
    for seed in range(10_000, 10_000 + 4 * MODELS):
        monkeypatch.setattr(
            optimization, "_MERGED", 1 if seed % 2 else 100
        )  # A dense step, or not.
        rng, model, criterion, delta, limit, best, score = case.__wrapped__(seed)
        objective = "maximize" if model.sign > 0 else "minimize"
        goal = objective, criterion, limit, delta, 0.01, 1.0, float(rng.choice([1, 300]))
        bounds = bounds_of(Optimization(as_mdp(model), model.gamma, model.horizon, *goal))
        low = float(bounds.worst[0].min()) - 1
        sought = Range(limit, limit) if criterion == "miss" else Range(low, bounds.most[0].max())
        for _ in range(3):
            narrow, drift = bounds, float(rng.choice([0.1, 1, 4]))
            if rng.random() < 0.5:
                span = bounds.most - bounds.worst
                up, down = (span * rng.random(span.shape) / 2 for _ in range(2))
                narrow = replace(bounds, worst=bounds.worst + up, most=bounds.most - down)
            exact = bounds.lattice is not None and rng.random() < 0.5
            grid = grid_of(narrow, sought, None if exact else units_for(bounds, drift))
            grid = replace(grid, bounds=bounds)
            lower = passes.unbeatable(grid, rng.choice([0, 0.3]))
            assert best <= best_score(grid, lower) + SLIP * (criterion == "cvar"), seed
            coarsening = passes.Coarsening(rng.choice([0, 0.5, 3]), rng.choice([0, 0.05, 0.3]))
            found = passes.achieved(grid, coarsening, math.inf if seed % 4 else 10.0)
            scores = bounds.task.scores(found.proved)
            law = tree.law_of_file(model, written(found.policy(scores.argmax()), tmp_path))
            assert scores.max() <= score(law, delta), seed


@pytest.mark.pays("optimize: the rest, with no grid", "optimize: the runs that miss, with no grid")
def test_the_bound_with_no_grid_is_above_the_best_floor():
    """The width sets the rate, and the bound holds at any."""
    for seed in range(0, 9 * MODELS, 3):
        _, model, criterion, delta, _, best, _ = case(seed)
        objective = "maximize" if model.sign > 0 else "minimize"
        for width in (0.01, 3, 300):
            goal = objective, criterion, 0.0, delta, 0.01, 1.0, width
            bounds = bounds_of(Optimization(as_mdp(model), model.gamma, model.horizon, *goal))
            assert best <= simple.no_floor_above(bounds.task, bounds.steps, bounds.rest.most), seed
