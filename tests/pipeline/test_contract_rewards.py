"""Every command and method on a random reward: it allows for the spread, or it refuses.

Here the means alone would give a return of exactly 20, so whatever took them for the rewards would
print a false bound.
"""

import csv
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

import returnci
from returnci.cli.main import app
from returnci.core.errors import InputError, NotApplicable
from returnci.output import sections
from returnci.pipeline import methods

NORMAL, EXACT = "normal(10, 5)", stats.norm(20, 50**0.5)
FIXED = "needs rewards that are fixed numbers"


def config(reward=NORMAL, **keys):
    rows = [["s", "a", "s", 1, reward], ["s", "b", "s", 1, 1]]
    model = {"kind": "table", "rows": rows}
    return {"model": model, "gamma": 1, "horizon": 2, "side": "lower", **keys}


def saved(name="random.yaml", **keys):
    Path(name).write_text(yaml.safe_dump(config(**keys)))
    return name


def assert_floor(low, exact=EXACT):
    assert exact.ppf(0.05) - 0.05 * exact.std() <= low <= exact.ppf(0.05)


@pytest.mark.parametrize("name", methods.NAMES)
@pytest.mark.parametrize("bounded", [False, True])
def test_each_method_allows_for_the_spread_or_refuses(name, bounded):
    keys = config("uniform(0, 20)" if bounded else NORMAL, methods=[name])
    theorem = name in ("azuma", "freedman", "subgaussian")
    if name in ("chernoff", "sharp", "order_statistics") or (theorem and bounded):
        exact = stats.triang(0.5, 0, 40) if bounded else EXACT
        miss = exact.cdf(returnci.run(keys).best.low)
        assert 0.04 * (name == "sharp") <= miss <= (0.07 if name == "order_statistics" else 0.05)
    else:
        with pytest.raises(InputError, match="bounded rewards" if theorem else "it needs"):
            returnci.run(keys)


def test_the_theorems_take_the_ends_and_the_variance_of_a_bounded_reward():
    report = returnci.run(config("10 * beta(1, 3)", horizon=400))
    found, steps = report.statistics, 400**0.5
    assert (found.K, found.sigma) == pytest.approx((7.5, 10 * stats.beta(1, 3).std()))
    assert report.intervals["azuma"].low == pytest.approx(1000 - 7.5 * steps * 2.4477, rel=1e-3)
    assert found.sigma < found.nu < 5
    assert (report.range.low, report.range.high) == pytest.approx((0, 4000))


def test_every_command_allows_for_the_spread_or_refuses(cli, in_a_thread):
    file, plain = saved(), saved("plain.yaml", reward=10)
    Path("run.csv").write_text("state,action,reward,next_state\ns,a,3,s\n")
    Path("tracking.csv").write_text("state,step,earned,action\ns,0,,a\ns,1,,a\ns,1,5,b\n")
    tracking = ["--set", "policy={kind: table, path: tracking.csv}"]
    report = cli.json("run", file, "--out", "out", "--no-plots")
    assert_floor(report["best"]["low"])
    assert (report["mean"], report["std"]) == pytest.approx((20, 50**0.5))
    assert "std" not in Path("out/states.csv").read_text()
    assert_floor(cli.json("run", "out/config.yaml", "--out", "again", "--no-plots")["best"]["low"])
    assert cli.json("certify", file, "--at-least", 9, code=3)["verdict"] == "refuted"
    assert_floor(cli.json("compare", file, plain, "--no-plots")["new"]["best"]["low"])
    cli("sweep", file, "--set", "sweep={gamma: [1]}", "--out", "swept", "--no-plots")
    points = csv.DictReader(Path("swept/sweep.csv").read_text().splitlines())
    assert_floor(max(float(each["low"]) for each in points))
    best = cli.json("optimize", file, "--no-plots", "--set", "tolerance=0.05")
    assert EXACT.ppf(0.05) - 1 <= best["guaranteed"] <= best["unbeatable"] < 11
    assert "return so far" in cli.error("run", file, *tracking)
    assert "bounded rewards" in cli.error("bounds", file, "--gamma", 0.5)
    radii = cli.json("bounds", saved("even.yaml", reward="uniform(0, 20)", gamma=0.5))
    assert radii["statistics"]["K"] == pytest.approx(20)
    assert radii["statistics"]["sigma"] == pytest.approx(40 / 12**0.5)
    assert radii["statistics"]["nu"] == pytest.approx(20, rel=0.01)
    assert FIXED in cli.error("audit", file, plain)
    assert FIXED in cli.error("audit", plain, file)
    assert FIXED in cli.error("monitor", file, "run.csv")
    assert FIXED in cli.error("fit", file, "--set", "gamma=0.9")
    tried = {"run", "certify", "compare", "sweep", "optimize", "bounds", "audit", "monitor", "fit"}
    assert {each.callback.__name__ for each in app.registered_commands} == {*tried, "init"}


def test_the_functions_allow_for_the_spread():
    table = {"state": [0, 0], "action": ["a", "b"], "next_state": [0, 0], "probability": [1, 1]}
    mdp = pickle.loads(pickle.dumps(returnci.MDP.from_table(table | {"reward": [NORMAL, 1]})))
    policy = returnci.solve(mdp, 1, horizon=2).policy
    assert_floor(returnci.interval(mdp, policy, 1, horizon=2, side="lower").low)
    assert returnci.certify(mdp, policy, 1, horizon=2, at_least=9).verdict == "refuted"
    for paths in (False, True):
        runs = returnci.simulate(mdp.with_final_reward([3]), policy, 1, horizon=2, paths=paths)
        assert stats.kstest(runs.returns - 3, EXACT.cdf).pvalue > 0.01
    assert runs.rewards.sum(axis=1) + 3 == pytest.approx(runs.returns)
    for use in (np.asarray, np.abs, list, lambda x: x * 2, lambda x: x[0], lambda x: x.max()):
        with pytest.raises(NotApplicable, match=FIXED):
            use(mdp.reward)


def test_a_distribution_may_depend_on_scenarios_and_on_draws():
    keys = config("normal(m, 5)", scenarios=[{"m": 10}, {"m": 30}], delta=0.025, tolerance=0.003)
    assert_floor(returnci.run(keys).best.low)
    keys = config(0, parameters={"m": "uniform(17.99, 18.01)"}, draws=40, delta=0.3)
    report = returnci.run(keys | {"final_reward": {"s": "normal(m, 5)"}})
    assert 16.5 < report.best.low <= stats.norm(20, 5).ppf(0.3)


def test_steps_columns_and_matrices(cli):
    rows = ["step,state,next_state,probability,gain,cost", '0,s,s,1,30,"normal(10, 2.5)"']
    Path("t.csv").write_text("\n".join([*rows, '1,s,s,1,"normal(12, 5)",1']))
    model = {"kind": "table", "path": "t.csv", "columns": {"reward": {"gain": 1, "cost": -2}}}
    assert_floor(returnci.run(config(model=model)).best.low)
    Path("m.csv").write_text(",s,t\ns,0,1\nt,0,1\n")
    model = {"kind": "matrix", "path": "m.csv", "rewards": {"s": NORMAL, "t": NORMAL}}
    assert_floor(returnci.run(config(model=model, start="s")).best.low)
    ending = config(model=model | {"timing": "end"}, start="s", gamma=0.5)
    assert_floor(returnci.run(ending).best.low, stats.norm(7.5, 5 * 0.3125**0.5))
    with pytest.raises(InputError, match="two halves"):
        returnci.run(config(model=model | {"timing": "half"}, start="s"))


def test_an_infinite_mean_is_said_to_be_so(cli):
    keys = {"reward": "lomax(shape=0.9, scale=1)", "policy": "uniform", "quantiles": [0.9]}
    shown = cli("run", saved(**keys, side="upper", objective="minimize")).stdout
    assert "The mean of the return is infinite, as is the CVaR" in shown
    assert "nan" not in shown
    assert returnci.run(config(**keys)).quantiles[0].cvar.low == math.inf
    assert "infinite mean" in cli.error("run", saved(reward=keys["reward"]))


def test_a_return_with_no_mean_is_drawn_with_its_bulk_in_view():
    rows = [["s", "s", 0.5, f"{sign}lomax(shape=0.5, scale=1)"] for sign in "+-"]
    model = {"kind": "table", "rows": rows}
    report = returnci.run(config(model=model, horizon=1, delta=0.1, budget=0.01))
    assert sections.mean(report) == "does not exist"
    _, histogram = report.plot().axes
    left, right = histogram.get_xlim()
    assert -5_000 < left < report.best.low < right < 5_000
    assert np.count_nonzero(histogram.patches[0].get_data().values) > 10


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('s,s,1,"gamma(2, 500)"', "unnamed arguments"),
        ('s,s,1,"normal(0, 1) + normal(0, 1)"', "only one"),
        ('s,s,"beta(1, 1)",0', "has a distribution"),
        ('s,s,1,"lomax(shape=0.01, scale=1)"', "at least 0.1"),
        ('s,s,1,"lognormal(meanlog=5000, sdlog=900)"', "mean= and sd="),
        ("s,s,1,gamma(shape=2, scale=500)", "quot"),
    ],
)
def test_a_wrong_cell_is_refused_at_its_line(cli, row, message):
    Path("t.csv").write_text(f"state,next_state,probability,reward\nt,s,1,1\n{row}\n")
    error = cli.error("run", "t.csv", "--set", "gamma=0.5")
    assert message in error
    assert "line 3" in error


@pytest.mark.parametrize(("kind", "rate"), [("table", 1), ("rates", 2)])
@pytest.mark.parametrize("reward", ["uniform(0, 1)", 1])
def test_the_summary_says_that_rewards_are_drawn_independently(cli, kind, rate, reward):
    model = {"kind": kind, "rows": [["s", "s", rate, reward]]}
    Path("c.yaml").write_text(str({"model": model, "gamma": 1, "horizon": 2}))
    shown = cli("run", "c.yaml", "--no-plots", "--set", "methods=chernoff").stdout
    assert ("drawn afresh" in shown) == (reward != 1)
