"""`compare` for models, against closed forms and a published analysis."""

import os
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

import returnci
from returnci.pipeline import miss_differences

FULL = bool(os.environ.get("COMPARISONS"))
QUICK = {"methods": ["chernoff"]}
# Alarid-Escudero and others, "An Introductory Tutorial on Cohort State-Transition Models in R".
SICK_SICKER = """state,H,S1,S2,D,cost,qaly
H,rest,exp(-r_HD) * (1 - exp(-r_HS1)),0,1 - exp(-r_HD),c_H,u_H
S1,alive * (1 - exp(-r_S1H)),rest,alive * (1 - exp(-r_S1S2 * hr_B)),1 - alive,c_S1 + c_B,u_S1
S2,0,0,rest,1 - exp(-r_HD * hr_S2),c_S2 + c_B,u_S2
D,0,0,0,1,0,0
"""
PARAMETERS = {  # the base value, and the distribution
    "r_HD": (0.002, "gamma(shape=20, rate=10000)"),
    "r_HS1": (0.15, "gamma(shape=30, rate=200)"),
    "r_S1H": (0.5, "gamma(shape=60, rate=120)"),
    "r_S1S2": (0.105, "gamma(shape=84, rate=800)"),
    "hr_S1": (3, "lognormal(meanlog=log(3), sdlog=0.01)"),
    "hr_S2": (10, "lognormal(meanlog=log(10), sdlog=0.02)"),
    "hr_B": (0.6, "lognormal(meanlog=log(0.6), sdlog=0.02)"),
    "c_H": (2000, "gamma(shape=100, scale=20)"),
    "c_S1": (4000, "gamma(shape=177.8, scale=22.5)"),
    "c_S2": (15000, "gamma(shape=225, scale=66.7)"),
    "c_B": (13000, "gamma(shape=86.2, scale=150.8)"),
    "u_H": (1, "beta(200, 3)"),
    "u_S1": (0.75, "beta(130, 45)"),
    "u_S2": (0.5, "beta(230, 230)"),
    "alive": ("exp(-r_HD * hr_S1)",) * 2,
}


def sick_sicker(drawn):
    Path("model.csv").write_text(SICK_SICKER)
    columns = {"reward": {"qaly": 100_000, "cost": -1}}
    model = {"kind": "matrix", "path": "model.csv", "timing": "half", "columns": columns}
    given = {name: both[drawn] for name, both in PARAMETERS.items()}
    for name, own in (("b", {}), ("usual", {"hr_B": 1, "c_B": 0})):
        keys = {"model": model, "parameters": given | own, "start": "H", "horizon": 75}
        Path(f"{name}.yaml").write_text(yaml.safe_dump(keys | {"discount_rate": "3%"} | QUICK))
    return "compare", "b.yaml", "usual.yaml"


def test_the_base_case_of_sick_sicker(cli):
    command = *sick_sicker(drawn=False), "--no-plots"
    costs = cli.json(*command, "--set", "model.columns.reward=cost", "--set", "objective=minimize")
    assert costs["old"]["mean"] == pytest.approx(152_262.290718, abs=1e-6)
    assert costs["mean_better"] == {"low": 0, "high": 0}
    found = cli.json(*command)
    gaps = {name: each["mean"] for name, each in found["columns"].items()}
    assert gaps["cost"] == pytest.approx(costs["difference"]["mean"])
    assert found["difference"]["mean"] == pytest.approx(100_000 * gaps["qaly"] - gaps["cost"])
    assert found["difference"]["high"] - found["difference"]["low"] < 0.02
    assert found["ratio"] == pytest.approx(73_278.57, rel=3e-3)  # published, with Simpson's weights
    assert found["mean_better"] == {"low": 1, "high": 1}


def test_the_probabilistic_analysis_of_sick_sicker(cli):
    draws = 20_000 if FULL else 500
    found = cli.json(*sick_sicker(drawn=True), "--set", f"draws={draws}")
    assert found["difference"]["mean"] == pytest.approx(33_946, abs=60 + 3 * 21_000 / draws**0.5)
    low, high = found["mean_better"]["low"], found["mean_better"]["high"]
    assert low < 0.954 < high < low + 1 / draws**0.5
    assert "hr_B (lognormal(meanlog=log(0.6), sdlog=0.02) against 1)" in " ".join(found["notes"])
    folder = Path("outputs/b-vs-usual")
    assert (folder / "report.html").read_text().count("<img") == 4
    prices, shares = np.loadtxt(folder / "acceptability.csv", delimiter=",", skiprows=1).T
    assert shares[0] == 0
    assert low < np.interp(100_000, prices, shares) < high
    assert np.interp(found["ratio"], prices, shares) == pytest.approx(0.5, abs=0.06)


def coin(chance, **keys):
    rows = [["s", "e", chance, 1], ["s", "e", "rest", 0]]
    return {"model": {"kind": "table", "rows": rows, "terminal": ["e"]}, "gamma": 1, **keys}


def test_scenarios_give_certain_answers():
    rows = [(0.01, 0.5, 0.1), (0.29, 0.2, 0.2), (0.7, 0.1, 0.3)]
    keys = {"scenarios": [dict(zip(("weight", "p", "q"), row, strict=True)) for row in rows]}
    found = returnci.compare(coin("q", copies=10, **keys), coin("p", copies=10, **keys), at_least=2)
    assert found.difference.mean == pytest.approx(0.01 * -4 + 0.7 * 2)
    assert (found.difference.low, found.difference.high) == pytest.approx((0, 2))
    assert (found.mean_better.low, found.mean_better.high) == pytest.approx((0.7, 0.7))
    exact = sum(w * (stats.binom.cdf(1, 10, q) - stats.binom.cdf(1, 10, p)) for w, p, q in rows)
    assert exact - 0.01 < found.miss_difference.low <= exact <= found.miss_difference.high
    assert (found.verdict, found.confidence) == ("certified", None)


def test_draws_are_shared_by_name_whatever_the_seeds():
    new = coin("p + 0.01", parameters={"p": "uniform(0.2, 0.8)"}, **QUICK)
    old = coin("p", parameters={"a": "normal(0, 1)", "p": "uniform(0.2,0.8)"}, **QUICK)
    found = returnci.compare(new, old | {"simulation": {"seed": 5}})
    assert (found.difference.low, found.difference.high) == pytest.approx((0.01, 0.01), rel=1e-5)
    assert found.mean_better.low > 0.996


def test_draws_meet_the_scenarios_of_the_other():
    new = coin("p", parameters={"p": "uniform(0, 1)"}, **QUICK)
    old = coin("q", scenarios=[{"weight": 0.75, "q": 0.2}, {"weight": 0.25, "q": 0.6}])
    found = returnci.compare(new, old, at_least=1)
    assert found.mean_better.low < 0.7 < found.mean_better.high < found.mean_better.low + 0.06
    assert found.miss_difference.low < -0.2 < found.miss_difference.high < -0.14


@pytest.mark.parametrize(("budget", "width"), [(0.1, 0.02), (0.002, 0.09)])
def test_the_chance_of_a_miss_is_paired_by_draw(budget, width):
    keys = {"parameters": {"p": "uniform(0.2, 0.8)"}, "budget": budget, **QUICK}
    found = returnci.compare(coin("p + 0.1", **keys), coin("p", **keys), at_least=1)
    low, high = found.miss_difference.low, found.miss_difference.high
    assert (found.verdict, low < -0.1 < high < low + width) == ("certified", True)


@pytest.mark.pays("compare: the draws of both models")
def test_where_runs_cannot_be_simulated_each_model_gets_half_the_doubt(monkeypatch):
    monkeypatch.setattr(miss_differences, "_MOST_STEPS", 0)
    new = coin("p", parameters={"p": "uniform(0.2, 0.8)"}, draws=100, **QUICK)
    found = returnci.compare(new, new, at_least=1)
    seen, high = 1 - found.new.mean, found.new.miss_probability.high
    assert np.exp(-100 * stats.entropy([seen, 1 - seen], [high, 1 - high])) <= 0.025


@pytest.mark.pays("misses: the rest of an endless run")
def test_a_loss_that_comes_after_the_discount_has_faded_is_a_miss(cli):
    """NEW is sure to lose something in the end, and OLD does one time in ten."""
    keys = {"parameters": {"p": "beta(5, 5)"}, "draws": 100, "gamma": 0.5, "start": "a"}
    keys |= {"budget": 0.02} | QUICK
    rows = {"new": "a,b,p/2000,-1\na,a,1-p/2000,0", "old": "a,b,0.1,-1\na,b,0.9,0*p"}
    for name, own in rows.items():
        Path(f"{name}.csv").write_text(f"state,next_state,probability,reward\n{own}\nb,b,1,0\n")
    both = ({"model": {"kind": "table", "path": f"{name}.csv"}} | keys for name in rows)
    found = returnci.compare(*both, at_least=0).miss_difference
    assert found.low <= 0.9 <= found.high


@pytest.mark.pays("misses: the stake of each bet")
def test_the_bound_on_a_mean_keeps_its_rate():
    """The values are 1 or -1, so every sample of 60 can be tried."""
    counts = np.arange(61)
    bounds = [miss_differences.upper_mean(np.where(counts[1:] <= k, 1, -1), 0.05) for k in counts]
    chances = np.linspace(0, 1, 401)[:, None]
    rates = (stats.binom.pmf(counts, 60, chances) * (bounds < 2 * chances - 1)).sum(axis=1)
    assert 0.005 < rates.max() <= 0.05


@pytest.mark.parametrize(
    ("new", "old", "message"),
    [
        ({"gamma": 0.9}, {}, "`gamma` is 0.9 for run and 1.0"),
        ({"horizon": 2}, {"horizon": 3}, "`horizon` is 2"),
        ({"delta": 0.1}, {}, "`delta` is 0.1"),
        ({"objective": "minimize"}, {}, "`objective` is 'minimize'"),
        ({"copies": 500}, {}, "`copies` is 500"),
        ({"parameters": {"p": "beta(1, 2)"}, "draws": 10}, {}, "draws: .* at least 40 draws"),
        ({"unit": "EUR"}, {"unit": "USD"}, "`unit` is 'EUR'"),
        ({"label": "cost"}, {"label": "cost"}, "no `objective` is given"),
        ({"parameters": {"p": "beta(1, 2)"}}, {"parameters": {"p": "beta(2, 1)"}}, "two names"),
        (*({"parameters": {"p": "beta(a, 2)", "a": a}} for a in (1, 2)), "two names"),
        (*({"parameters": {"p": "beta(1, 2)"}, "draws": n} for n in (50, 60)), "share their draws"),
        (*({"scenarios": [{"p": p}, {"p": 1 - p}]} for p in (0.25, 0.75)), "different `scenarios`"),
        (*({"scenarios": [{"p": 0.1}] * n} for n in (2, 3)), "different `scenarios`"),
    ],
)
def test_two_that_are_not_alike_are_refused(new, old, message):
    fixed = {"parameters": {"p": 0.5}}
    with pytest.raises(returnci.InputError, match=message):
        returnci.compare(coin("p") | fixed | new, coin("p") | fixed | old)


def paying(qaly, cost, weights=None, **keys):
    table = {
        "state": ["s"],
        "next_state": ["s"],
        "probability": [1],
        "qaly": [qaly],
        "cost": [cost],
    }
    columns = {"reward": weights or {"qaly": 100, "cost": -1}}
    model = {"kind": "table", "path": table, "columns": columns}
    return {"model": model, "gamma": 1, "horizon": 1, **keys}


@pytest.mark.parametrize(
    ("qaly", "cost", "ratio", "better", "words"),
    [
        (3, 60, 50, 1, "adds 50 in cost for each unit of qaly gained"),
        (1.9, 5, 50, 0, "saves 50 in cost for each unit of qaly lost"),
        (3, 5, -5, 1, "more qaly and less cost, so NEW dominates"),
        (1, 15, -5, 0, "less qaly and more cost, so OLD dominates"),
        (2, 15, None, 0, "the same qaly and more cost, so OLD dominates"),
        (2 + 1e-15, 5, None, 1, "the same qaly and less cost, so NEW dominates"),
        (2, 10, None, 0, "neither dominates"),
    ],
)
def test_the_ratio_in_each_part_of_the_plane(qaly, cost, ratio, better, words):
    for keys in ({}, {"weights": {"cost": 1, "qaly": -100}, "objective": "minimize"}):
        found = returnci.compare(paying(qaly, cost, **keys), paying(2, 10, **keys))
        assert found.to_dict()["ratio"] == pytest.approx(ratio)
        assert found.mean_better.low == found.mean_better.high == better
        assert words in found._repr_html_()


@pytest.mark.parametrize(
    ("keys", "note"),
    [
        ({"weights": {"qaly": 200, "cost": -1}}, "weigh column 'qaly' differently"),
        ({"final_reward": {"s": 7}}, "is in no column"),
    ],
)
def test_without_one_price_there_is_no_ratio(keys, note):
    found = returnci.compare(paying(3, 60, **keys), paying(2, 10))
    assert (found.ratio, found.columns["cost"].mean) == (None, 50)
    assert note in " ".join(found.notes)


def test_a_column_is_valued_under_the_policy_for_the_whole_reward():
    """`treat` has the best net benefit, but neither the most effect nor the least or most cost."""
    table = {"state": ["s"] * 3, "action": ["wait", "treat", "operate"], "next_state": ["s"] * 3}
    table |= {"probability": [1] * 3, "qaly": [1, 2, 3], "cost": [0, 30, 500]}
    best = paying(0, 0, {"qaly": "wtp", "cost": -1}, parameters={"wtp": 100})
    best["model"]["path"] = table
    found = returnci.compare(best, best | {"policy": {"kind": "table", "actions": {"s": "wait"}}})
    assert {name: each.mean for name, each in found.columns.items()} == {"qaly": 1, "cost": 30}
    assert found.ratio == 30


def test_an_approximate_model_settles_nothing():
    grid = {
        "model": {"kind": "remote_estimation", "cells": 10},
        "gamma": 0.5,
        "horizon": 2,
        **QUICK,
    }
    found = returnci.compare(grid, grid, at_least=-1e6, margin=0.5)
    assert (found.verdict, found.about) == ("undecided", "approximation")
