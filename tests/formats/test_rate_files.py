"""Tables of rates, generator matrices and CTMCs of model checkers, as users give them."""

import json
import math
import re
from pathlib import Path

import pytest

import returnci
from returnci.formats import storm

TABLE = "state,next_state,rate\nup,down,0.5\ndown,up,2\n"
GENERATOR = ",up,down\nup,-0.5,0.5\ndown,2,-2\n"
MEAN = 0.2 * (2.5 + math.expm1(-6.25) / 2.5)  # the time down in a time of 2.5
RACE = """ctmc
module m
  x : [0..2] init 0;
  [a] x=0 -> 2 : (x'=1);
  [b] x=0 -> 3 : (x'=1);
  [c] x=0 -> 5 : true;
  [d] x=0 -> 0 : (x'=2);
  [] x=1 -> 4 : (x'=2);
endmodule
rewards "paid" [a] true : 10; [c] true : 1; endrewards
rewards "resting" x=2 : 1; endrewards
"""


def law(folder, text, name="m.csv", horizon=2.5, **model):
    (folder / name).write_text(text)
    kind = {"kind": "rates", "rewards": {"down": 1}} if name == "m.csv" else {"kind": "prism"}
    model = {**kind, "path": folder / name, **model}
    return returnci.distribution({"model": model, "gamma": 1, "horizon": horizon})


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace("rate", "rate [1/h]"),
        GENERATOR,
        ",up,down,remarks\nup,(0.5),0.5,new\ndown,2,(2),\n",
        "state;up;down\nup;;0,5\ndown;2;-\n",
        "State,Next state,Rate (per hour)\nup,down,1/2\ndown,up,1\ndown,up,1\n",
        "state,next_state,rate,time\nup,down,9,-1\nup,down,0.5,0\ndown,up,2,-3\ndown,up,7,2.5\n",
    ],
)
def test_one_model_in_many_forms(tmp_path, text):
    assert law(tmp_path, text).mean == pytest.approx(MEAN, rel=1e-12)


@pytest.mark.parametrize("text", [TABLE, GENERATOR, TABLE.replace("rate", "rate,reward")])
def test_a_bare_file_is_recognised_and_speaks_of_time(cli, text):
    text = re.sub(r"(?m)(\d)$", r"\1,0", text) if "reward" in text else text
    Path("m.csv").write_text(text)
    keys = "--set", "model.rewards={down: 1}", "--set", "horizon=2.5", "--set", "gamma=1"
    said = cli("run", "m.csv", *keys, "--no-plots").stdout
    assert "over a time of 2.5" in said and "step" not in said
    assert cli.json("run", "outputs/m/config.yaml", "--no-plots")["mean"] == pytest.approx(MEAN)


@pytest.mark.parametrize(
    ("text", "model", "words"),
    [
        (TABLE.replace("0.5", "-0.5"), {}, "line 2: the rate is -0.5"),
        (GENERATOR.replace("-2", "-1.5"), {}, "line 3: the row of 'down' sums to 0.5"),
        (",up,down\nup,0.5,-0.5\ndown,2,-2\n", {}, "line 2, column down: the rate is -0.5"),
        (",up,down,off\nup,,0.5,1\ndown,2,,0\n", {}, "'off' has a column but no row"),
        ("state,action,next_state,rate\nup,a,down,1\ndown,b,up,1\n", {}, "no actions"),
        (TABLE + "down,Up,1\n", {}, "'Up' has no rows of its own"),
        ("state,next_state,rate,age\nup,down,1,60\nup,down,2,61\n", {}, "time: age"),
        ("state,next_state,rate,reward,age\nup,down,1,9,60\nup,down,2,8,61\n", {}, "time: age"),
        (TABLE + "upp,down,1\n", {}, "No row leads to state 'upp'.* or set `start`"),
        ("state,next_state,rate,time\nup,down,1,60\n", {}, "Set `first_time`"),
        (TABLE.replace("\ndown", "\nDown"), {}, "No row leads to state 'Down'"),
        (TABLE, {"first_time": 3}, "no `time` column"),
        (TABLE, {"terminal": ["down"]}, "terminal state 'down' has a reward"),
        (TABLE, {"rewards": {"dwon": 1}}, "dwon"),
        (TABLE, {"rewards": None}, "nothing is paid"),
        (TABLE, {"horizon": 0}, "a length of time"),
    ],
)
def test_faults_are_named(tmp_path, text, model, words):
    with pytest.raises(returnci.InputError, match=words):
        law(tmp_path, text, **model)


@pytest.mark.parametrize(
    ("rows", "keys", "withheld"),
    [
        ([["upp", "down", 1]], {}, True),
        ([["upp", "upp", 1, 5]], {}, True),
        ([["Up", "Down", 1], ["Down", "Up", 1]], {}, True),
        ([["new", "up", 1], ["up", "new", 0]], {}, False),
        ([["new", "up", 1]], {"start": None, "copies": {"up": 2, "new": 1}}, False),
        ([["upp", "down", 1]], {"start": None, "copies": {"up": 2, "down": 1}}, True),
    ],
)
def test_a_state_that_may_be_misspelt_withholds_the_guarantee(rows, keys, withheld):
    rows = [["up", "down", 0.5], ["down", "up", 2], *rows]
    config = {"model": {"kind": "rates", "rows": rows, "rewards": {"down": 1}}, "start": "up"}
    report = returnci.run(config | {"gamma": 1, "horizon": 2, "tolerance": 0.2} | keys)
    assert [each.kind for each in report.findings] == ["stray_state"] * withheld


def test_rows_that_add_up_or_stay_get_a_note(tmp_path):
    text = "state,next_state,rate,time\nup,down,1,0\nup,down,1,0\nup,off,1,0\nup,off,2,1\n"
    notes = " ".join(law(tmp_path, text, terminal=["off"]).notes)
    assert "their rates were added" in notes and "from 'up' to 'down' still holds" in notes


@pytest.mark.parametrize(
    "command",
    [["optimize"], ["bounds"], ["fit"], ["audit", "m.yaml"], ["monitor", "m.csv"]],
)
def test_commands_that_need_steps_say_so(cli, command):
    Path("m.csv").write_text(TABLE)
    Path("m.yaml").write_text("model: {kind: rates, path: m.csv, rewards: {down: 1}}\ngamma: 0.9\n")
    assert "continuous time" in cli.error(command[0], "m.yaml", *command[1:])


def test_a_model_in_steps_keeps_a_whole_horizon(tmp_path):
    with pytest.raises(returnci.InputError, match="whole number"):
        law(tmp_path, RACE.replace("ctmc", "dtmc"), "m.pm", reward="paid")


def test_a_ctmc_keeps_racing_commands_loops_and_deadlocks(tmp_path):
    pytest.importorskip("stormpy")
    paid = law(tmp_path, RACE, "m.sm", math.inf, reward="paid", until="x=2")
    assert paid.mean == pytest.approx(5) and paid.quantile(0.95).high == 13
    time = law(tmp_path, RACE, "m.sm", math.inf, reward="elapsed", until="x=2")
    assert time.mean == pytest.approx(1 / 5 + 1 / 4)
    assert law(tmp_path, RACE, "m.sm", 100.5, reward="resting").mean == pytest.approx(100.05)
    for rate, words in ("-4", "is negative"), ("x-5", "in state 'x=1', the rate is -4"):
        with pytest.raises(returnci.InputError, match=words):
            law(tmp_path, RACE.replace("4 :", f"{rate} :"), "m.sm", reward="paid")


def test_a_run_that_never_reaches_the_target_is_infinite(tmp_path):
    pytest.importorskip("stormpy")
    text = RACE.replace("-> 0 :", "-> 0.05 :")
    assert law(tmp_path, text, "m.sm", math.inf, reward="paid", until="x=1").mean == math.inf


def test_elapsed_counts_the_steps_of_a_dtmc(tmp_path):
    pytest.importorskip("stormpy")
    text = "dtmc module m x : [0..1]; [] x=0 -> 0.25 : (x'=1) + 0.75 : true; endmodule"
    found = law(tmp_path, text, "m.pm", math.inf, reward="elapsed", until="x=1")
    assert found.mean == pytest.approx(4)


def test_a_ctmc_in_the_other_formats(tmp_path):
    pytest.importorskip("stormpy")
    drn = (
        "@type: CTMC\n@parameters\n\n@reward_models\ndown\n@nr_states\n2\n@nr_choices\n2\n@model\n"
    )
    drn += "state 0 !0.5 [0] init\n\taction 0\n\t\t1 : 0.5\nstate 1 !2 [1]\n\taction 0\n\t\t0 : 2\n"
    assert law(tmp_path, drn, "m.drn").mean == pytest.approx(MEAN)
    storm.export_drn(tmp_path / "m.drn", built := tmp_path / "m.umb")
    given = {"model": {"kind": "prism", "path": built}, "gamma": 1, "horizon": 2.5}
    assert returnci.distribution(given).mean == pytest.approx(MEAN)
    places = [{"name": "up"}, {"name": "off", "transient-values": [{"ref": "down", "value": 1}]}]
    edges = [
        {"location": here, "rate": {"exp": rate}, "destinations": [{"location": there}]}
        for here, there, rate in [("up", "off", 0.5), ("off", "up", 2)]
    ]
    jani = {
        "jani-version": 1,
        "name": "m",
        "type": "ctmc",
        "system": {"elements": [{"automaton": "a"}]},
    }
    jani["variables"] = [{"name": "down", "type": "real", "transient": True, "initial-value": 0}]
    jani["automata"] = [
        {"name": "a", "locations": places, "initial-locations": ["up"], "edges": edges}
    ]
    assert law(tmp_path, json.dumps(jani), "m.jani").mean == pytest.approx(MEAN)
    jani["automata"][0]["edges"] = edges[:1]
    assert law(tmp_path, json.dumps(jani), "m.jani").mean == pytest.approx(
        2.5 + 2 * math.expm1(-1.25)
    )


def test_a_state_whose_rates_are_all_0_is_not_taken_for_a_live_one(tmp_path):
    pytest.importorskip("stormpy")
    commands = "[] x=0 -> 1:(x'=1); [] x=0 -> 1:(x'=2); [] x=1 -> r:(x'=0);"
    (path := tmp_path / "m.sm").write_text(
        f"ctmc\nconst double r;\nmodule m x:[0..2] init 0; {commands} endmodule"
    )
    model = {"kind": "prism", "path": path, "reward": "elapsed", "until": "deadlock"}
    with pytest.raises(returnci.InputError, match="every command has a rate of 0"):
        returnci.run({"model": model | {"constants": {"r": 0}}, "gamma": 1})
    assert returnci.run(
        {"model": model | {"constants": {"r": 1}}, "gamma": 1}
    ).mean == pytest.approx(2)
