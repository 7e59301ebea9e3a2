"""`returnci optimize`: its files, its words and its refusals."""

import csv
import json
from pathlib import Path

import pytest

import returnci
from returnci.output import page

BET = """
model: {kind: table, rows: [[s, keep, s, 1, 1], [s, bet, s, 0.5, 0], [s, bet, s, 0.5, 3]]}
gamma: 1
horizon: 8
"""
OUT = Path("outputs/bet-optimized")


@pytest.fixture
def bet(cli):
    Path("bet.yaml").write_text(BET)
    return "bet.yaml"


def test_the_summary_says_what_the_guarantee_costs(cli, bet):
    lines = cli("optimize", bet).stdout.splitlines()
    assert lines[0].startswith(
        "This policy guarantees at least 8 with probability 95%, against 6 for the mean-optimal "
        "policy; no policy can do better; the mean falls from 12 to "
    )
    assert lines[2].split() == ["policy", "floor", "CVaR", "mean"]
    assert lines[8].split()[::2] == ["s", "bet"]
    assert {"policy.csv", "frontier.png", "policy.png"} <= {path.name for path in OUT.iterdir()}


def test_certify_takes_the_file_back(cli, bet):
    found = cli.json("optimize", bet, "--no-plots")
    assert found["criterion"] == "floor"
    assert (found["guaranteed"], found["unbeatable"]) == (8, 8)
    assert found["baseline"] == {"guaranteed": 6, "mean": 12}
    own = f"policy={{kind: table, path: {OUT / 'policy.csv'}}}"
    cli("certify", bet, "--at-least", 8, "--set", own)
    again = cli("optimize", bet, "--no-plots", "--set", own, "--out", "again").stdout
    assert again.startswith("The config's policy was not beaten: it guarantees at least 8 ")
    assert Path("again/policy.csv").read_text() == (OUT / "policy.csv").read_text()


def test_a_limit_sets_the_exit_code(cli, bet):
    assert cli.json("optimize", bet, "--at-least", 8, "--no-plots")["guaranteed"] == 0
    shown = cli("optimize", bet, "--at-least", 14, "--no-plots", code=3).stdout
    assert "So no policy is within delta = 0.05." in shown


def test_costs_get_a_ceiling(cli, bet):
    costs = "--set", "objective=minimize", "--set", "policy=uniform", "--no-plots"
    shown = cli("optimize", bet, *costs).stdout
    assert shown.startswith("This policy guarantees at most 8 with probability 95%, against 15 for")


def test_a_continuous_system_is_marked(cli):
    Path("c.yaml").write_text("model: {kind: remote_estimation, cells: 8}\ngamma: 0.9\nhorizon: 4")
    found = cli.json("optimize", "c.yaml", "--no-plots")
    assert found["about"] == "approximation"
    assert any("settle nothing about the real system" in note for note in found["notes"])


def test_refusals_name_their_cause(cli, bet, configs):
    assert "about one run" in cli.error("optimize", bet, "--set", "copies=5")
    assert "at most one limit" in cli.error("optimize", bet, "--at-least", 1, "--at-most", 2)
    assert "least chance" in cli.error("optimize", bet, "--at-least", 1, "--for", "cvar")
    assert "Did you mean 'cvar'" in cli.error("optimize", bet, "--for", "cvr")
    assert "no `action` column" in cli.error("optimize", configs / "data/machine_log.yaml")
    assert "needs a finite model" in cli.error("optimize", configs / "lqr.yaml")
    assert not OUT.exists()


def test_a_policy_that_stops_earning_at_once_is_seen_to_differ(cli):
    rows = "[[s, keep, s, 1, 0], [s, bet, s, 0.5, -1], [s, bet, s, 0.5, 3]]"
    Path("c.yaml").write_text(f"model: {{kind: table, rows: {rows}}}\ngamma: 1\nhorizon: 2")
    assert "the policies differ in 1 state" in cli("optimize", "c.yaml").stdout
    assert Path("outputs/c-optimized/policy.png").exists()


def test_a_mean_that_rises_is_explained_and_a_policy_by_step_does_not_gamble(cli, configs):
    flags = ("--memory", "step", "--no-plots", "--set", "policy=infinite_horizon")
    shown = cli("optimize", configs / "machine.yaml", *flags).stdout
    assert "`policy: optimal`" in shown
    assert "gamble" not in shown


@pytest.mark.parametrize("goal", [(), ("--for", "cvar", "--set", "tolerance=0.003")])
def test_a_run_that_is_far_ahead_takes_the_action_with_the_best_mean(cli, configs, goal):
    cli("optimize", configs / "machine.yaml", "--no-plots", "--set", "horizon=30", *goal)
    last = Path("outputs/machine-optimized/policy.csv").read_text().splitlines()[-1]
    assert last.startswith("worn,29,2")
    assert last.endswith(",run")


def test_a_state_that_no_run_reaches_has_one_row(cli):
    rows = "[s, keep, s, 1, 1], [s, bet, s, 0.5, 0], [s, bet, s, 0.5, 3], [t, wait, s, 1, 0]"
    model = f"model: {{kind: table, rows: [{rows}, [t, sell, t, 1, 1], [s, keep, t, 0, 0]]}}"
    Path("c.yaml").write_text(f"{model}\nstart: s\ngamma: 0.7\nhorizon: 22")
    cli("optimize", "c.yaml", "--no-plots")
    assert Path("outputs/c-optimized/policy.csv").read_text().count("\nt,") == 1


@pytest.mark.parametrize("memory", ["return", "step"])
def test_the_policy_takes_no_action_before_its_first_step(cli, memory):
    rows = ["0,s,bet,s,0.5,0", "0,s,bet,s,0.5,3", "0,s,stay,s,1,1", "3,s,a_pension,s,1,2"]
    Path("m.csv").write_text("\n".join(["step,state,action,next_state,probability,reward", *rows]))
    Path("c.yaml").write_text("model: {kind: table, path: m.csv}\ngamma: 1\nhorizon: 5")
    assert cli.json("optimize", "c.yaml", "--no-plots", "--memory", memory)["guaranteed"] == 7
    own = "policy={kind: table, path: outputs/c-optimized/policy.csv}"
    cli("certify", "c.yaml", "--at-least", 7, "--set", own)


def test_a_policy_by_state_lists_a_state_once_though_an_action_opens_later():
    rows = [(0, "bet", 0, 0.5, 0), (0, "bet", 0, 0.5, 3), (0, "stay", 0, 1, 1), (0, "x", 0, 1, 0)]
    mdp = returnci.MDP.from_outcomes(*zip(*rows, strict=True), step=[0, 0, 0, 2])
    best = returnci.optimize(mdp, 1, horizon=4, memory="state")
    assert best.policy.columns() == {"state": [0], "action": ["stay"]}


def test_a_cost_is_not_maximised_unasked(cli):
    Path("m.csv").write_text("state,action,next_state,probability,cost\ns,a,s,1,1\ns,b,s,1,2")
    model = "model: {kind: table, path: m.csv, columns: {reward: cost}}"
    Path("c.yaml").write_text(f"{model}\npolicy: uniform\ngamma: 0.5")
    assert "objective: minimize" in cli.error("optimize", "c.yaml")


def rows_of(name):
    with (OUT / name).open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_best_mean_under_a_limit_is_proved_by_certify(cli, bet):
    flags = "--for", "mean", "--at-least", 7, "--no-plots"
    found = cli.json("optimize", bet, *flags)
    assert (found["criterion"], found["unbeatable"]) == ("mean", 0)
    assert 0 < found["guaranteed"] <= 0.05
    assert 10 < found["mean"] <= found["best_mean"] < 12
    own = f"policy={{kind: table, path: {OUT / 'policy.csv'}}}"
    chance = cli.json("certify", bet, "--at-least", 7, "--set", own)["miss_probability"]
    assert chance["low"] <= found["guaranteed"] == pytest.approx(chance["high"])
    assert "no policy within delta has a mean above 11." in cli("optimize", bet, *flags).stdout
    assert returnci.optimize(bet, criterion="mean", at_least=7).mean == found["mean"]


def test_a_limit_that_no_policy_keeps_has_no_best_mean(cli, bet):
    flags = "optimize", bet, "--for", "mean", "--at-least", 14, "--no-plots"
    assert "So no policy is within delta" in cli(*flags, code=3).stdout
    assert json.loads((OUT / "optimized.json").read_text())["best_mean"] is None
    assert "under a limit" in cli.error("optimize", bet, "--for", "mean")


@pytest.mark.parametrize(("sign", "end"), [(1, "floor"), (-1, "ceiling")])
@pytest.mark.parametrize("goal", ["floor", "cvar"])
def test_the_trade_off_runs_from_the_best_mean_to_the_best_floor(cli, bet, sign, end, goal):
    if sign < 0:
        costs = BET.replace(" 1]", " -1]").replace(" 3]", " -3]")
        Path(bet).write_text(f"{costs}objective: minimize")
    cli("optimize", bet, "--for", goal, "--no-plots")
    rows = rows_of("tradeoff.csv")
    floors, means = ([sign * float(row[name]) for row in rows] for name in (end, "mean"))
    assert (floors, means[0]) == ([6, 7, 8], 12)
    assert 12 > means[1] > means[2] == 8
    (shown := page.Page(OUT)).summarise(returnci.optimize(bet, criterion=goal))
    assert f"<td>{sign * 8}</td><td>{sign * 8}</td>" in shown.markup


def test_a_policy_by_state_says_what_it_costs(cli):
    cli("init", "fleet")
    shown = cli("optimize", "fleet.yaml", "--memory", "state", "--no-plots").stdout
    assert "looks only at the state. That costs at most 37 of the guarantee" in shown
    own = "policy={kind: table, path: outputs/fleet-optimized/policy.csv}"
    assert cli.json("run", "fleet.yaml", "--no-plots", "--set", own)["best"]["low"] == 304


def test_a_policy_by_state_is_the_default_where_it_is_as_good(cli, bet):
    """A bet risks 100 for next to nothing, so only runs that are far ahead could afford one."""
    rows = "[[s, keep, s, 1, 1], [s, bet, s, 0.1, -100], [s, bet, s, 0.9, 12.23]]"
    cli("optimize", bet, "--no-plots", "--set", f"model.rows={rows}")
    assert [row["action"] for row in rows_of("policy.csv")] == ["keep"]
