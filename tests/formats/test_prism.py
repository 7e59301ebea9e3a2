"""Model checkers' files: each format gives the same model, and each trap is refused by name."""

import io
import json
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import returnci

storm = pytest.mark.skipif(find_spec("stormpy") is None, reason="needs the extra `prism`")

RETRY = """dtmc
const double p;
module m
  x : [-1..1] init -1;
  [try] x<1 -> p:(x'=x+1) + (1-p):true;
  [] x=1 -> true;
endmodule
label "done" = x=1;
rewards "tries" [try] true : 2; x=0 : 1; endrewards
rewards "steps" true : 1; endrewards
"""
KEYS = {"constants": {"p": "1/4"}, "reward": "tries", "until": "done"}
MEAN = 2 * 4 + 3 * 4


def module(commands, kind="dtmc", rewards="true : 1;", more=""):
    variable = "x : [0..2];"
    return (
        f"{kind}\nmodule m {variable}\n{commands}\nendmodule\nrewards {rewards} endrewards\n{more}"
    )


@pytest.fixture
def run(tmp_path):
    def run(text, name="m.pm", model=(), **keys):
        if text is not None:
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        section = {"kind": "prism", "path": str(tmp_path / name), **dict(model)}
        quick = {"gamma": 1, "methods": ["sharp"], "simulation": {"trajectories": 0}}
        return returnci.run({"model": section, **quick, **keys})

    return run


def archive(system=(), members=(), reward_type="double"):
    """Pays 0 or 10 on the two branches from state 0 to state 1, which is labelled."""
    double = {"type": "double", "size": 64}
    counts = {"#states": 2, "#choices": 2, "#branches": 3, "#players": 0, "#observations": 0}
    index = {
        "format-version": 1,
        "transition-system": {"time": "discrete", "branch-probability-type": double}
        | counts
        | dict(system),
        "annotations": {
            "aps": {"a0": {"alias": "done", "applies-to": ["states"]}},
            "rewards": {"r": {"applies-to": ["branches"], "type": {"type": reward_type}}},
        },
    }
    files = {
        "index.json": np.frombuffer(json.dumps(index).encode(), "u1"),
        "state-is-initial.bin": np.array([1], "<u8"),
        "choice-to-branches.bin": np.array([0, 2, 3], "<u8"),
        "branch-to-target.bin": np.array([1, 1, 1], "<u8"),
        "branch-to-probability.bin": np.array([0.5, 0.5, 1]),
        "annotations/aps/a0/states/values.bin": np.array([2], "<u8"),
        "annotations/rewards/r/branches/values.bin": np.array([0.0, 10, 7]),
    } | dict(members)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, array in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = array.nbytes
            tar.addfile(entry, io.BytesIO(array.tobytes()))
    return buffer.getvalue()


def test_umb_needs_no_extra_and_keeps_random_rewards(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "stormpy", None)
    report = run(archive(), "m.umb", {"until": "done"})
    assert (report.mean, report.std, report.best.low, report.best.high) == (5, 5, 0, 10)
    with pytest.raises(returnci.InputError, match=r'pip install "\.\[prism\]"'):
        run(RETRY, model=KEYS)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (archive({"time": "stochastic"}), "CTMC"),
        (archive({"#observations": 2}), "POMDP"),
        (archive({"#players": 2}), "game of 2"),
        (archive({"#states": 10**12}), "the limit is"),
        (archive({"#states": 3}), "out of order"),
        (archive({"branch-probability-type": {"type": "rational"}}), "with doubles"),
        (archive(reward_type="double-interval"), "with doubles"),
        (archive(members={"branch-to-target.bin": np.array([1, 2, 1], "<u8")}), "no state"),
        (archive(members={"branch-to-target.bin": np.zeros(4, "<u8")}), "wrong size"),
        (archive(members={"branch-to-probability.bin": np.array([0.5, 0.4, 1])}), "sum to 0.9"),
        (archive(members={"state-is-initial.bin": np.array([3], "<u8")}), "2 initial states"),
        (
            archive(
                {"#choices": 3},
                {
                    "state-to-choices.bin": np.array([0, 2, 3], "<u8"),
                    "choice-to-branches.bin": np.arange(4, dtype="<u8"),
                    "branch-to-probability.bin": np.ones(3),
                },
            ),
            "Markov chain has several choices",
        ),
        (archive()[:150], "not a whole UMB file"),
        (b"dtmc", "no tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_umb_file_is_refused_by_name(run, content, words):
    with pytest.raises(returnci.InputError, match=words):
        run(content, "m.umb", {"until": "done"})


@storm
def test_every_format_gives_the_same_law(run, tmp_path):
    import stormpy

    first = run(RETRY, model=KEYS)
    assert first.mean == pytest.approx(MEAN)
    program = stormpy.parse_prism_program(tmp_path / "m.pm")
    stormpy.io.export_jani_to_file(tmp_path / "m.jani", program.to_jani([])[0])
    program, _ = stormpy.instantiate_constants(program, "p=0.25")
    built = stormpy.build_model(program, options=stormpy.BuilderOptions(build_full=True))
    stormpy.io.export_to_drn(built, tmp_path / "m.drn")
    stormpy.io.export_to_umb(built, tmp_path / "m.umb")
    explicit = KEYS | {"constants": None}
    for name, keys in [
        ("m.pm", KEYS | {"until": "x>0 | false"}),
        ("m.pm", KEYS | {"until": '"done" & x=1'}),
        ("m.jani", KEYS),
        ("m.drn", explicit),
        ("m.umb", explicit),
    ]:
        report = run(None, name, keys)
        assert (report.mean, report.std) == pytest.approx((first.mean, first.std))
        assert (report.best.low, report.best.high) == (first.best.low, first.best.high)


@storm
def test_states_and_actions_go_by_their_names(run):
    commands = "[a] x=0 -> (x'=2); [b] x=0 -> (x'=1); [] x=1 -> (x'=2); [] x=1 -> (x'=0);"
    text = module(commands, "mdp", "[a] true : 5; x=1 : 1;")
    for actions, total in [({"x=0": "b", "x=1": 0}, 1), ({"x=0": "a"}, 5)]:
        policy = {"kind": "table", "actions": actions}
        assert run(text, model={"until": "x=2"}, policy=policy).mean == total
    assert run(RETRY, model=KEYS, start={"x = 0": 0.5, "x=-1": 0.5}).mean == pytest.approx(16)


GO = "[] x<2 -> (x'=x+1);"
OVERLAP = "[a] x=0 -> (x'=2); [b] x=0 -> (x'=2);"
TENTHS = " + ".join(["0.1:(x'=1)"] * 10)  # which do not sum to 1 in floating point
POMDP = "pomdp\nobservables x endobservables"


@storm
@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        (module(OVERLAP, rewards="[a] true : 10;"), {}, "at once in state 'x=0'"),
        (module(OVERLAP, rewards="[a] true : 1; [b] true : -1;"), {}, "at once in state 'x=0'"),
        (module("[] true -> (x'=x+1);"), {}, "out-of-bounds value"),
        (module("[] true -> 0.5:(x'=1) + 0.4:(x'=2);"), {}, "sum to"),
        (module(f"[] x=0 -> {TENTHS}; [] x>0 -> (x'=x+1);"), {}, "out-of-bounds value"),
        (module(f"[] x=0 -> {TENTHS}; [] x>0 -> 0.9:true;"), {}, "sum to 0.9"),
        (module(GO, "ctmc"), {}, "CTMC"),
        (module(GO, POMDP), {}, "POMDP"),
        (module(GO, "smg\nplayer one m endplayer"), {}, "game"),
        (module(GO, more="init x<2 endinit"), {}, "2 initial states.*Set `start`"),
        (module("[] x<2 -> (x'=x+1)"), {}, "Parsing error at 4"),
        (module(GO), {"until": "x=7"}, "no reachable state"),
        (module(GO), {"until": "x+1"}, "no label or Boolean expression"),
        (module(GO, more="rewards true : 5; endrewards"), {"reward": "default"}, "Name each"),
        (RETRY, KEYS | {"until": "finished"}, "whose labels are 'done'"),
        (RETRY, KEYS | {"constants": None}, "constants 'p' undefined"),
        (RETRY, KEYS | {"constants": {"p": 0.5, "q": 1}}, "no undefined constant 'q'"),
        (RETRY, KEYS | {"constants": {"p": True}}, "`constants` do not suit"),
        (RETRY, KEYS | {"reward": None}, "one of 'tries', 'steps'"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_trap_is_refused_by_name(run, text, keys, words, capfd):
    with pytest.raises(returnci.InputError, match=words):
        run(text, model=keys)
    assert capfd.readouterr().out == ""


@storm
def test_a_sum_that_only_rounding_keeps_from_1_is_accepted(run):
    assert run(module(f"[] x=0 -> {TENTHS};"), model={"until": "x=1"}).mean == 1


@storm
@pytest.mark.parametrize(
    ("commands", "rewards", "keys", "total", "noted"),
    [
        (GO, "true : 1;", {}, 2, True),
        (GO, "x=2 : 1;", {}, 0, True),
        (GO + "[] x=2 -> true;", "x=2 : 1;", {}, 8, False),
        (GO, "[] true : 1;", {}, 2, False),
        (GO, "true : 1;", {"until": "deadlock"}, 2, False),
    ],
)
def test_a_reward_that_a_deadlock_may_lose_is_noted(run, commands, rewards, keys, total, noted):
    report = run(module(commands, rewards=rewards), model=keys, horizon=10)
    assert report.mean == total
    assert any("No command is enabled in state 'x=2'" in note for note in report.notes) == noted


@storm
def test_overlapping_commands_are_kept_apart_in_an_mdp(run):
    text = module(OVERLAP, "mdp", "[a] true : 10;")
    report = run(text, model={"until": "x=2"}, policy="uniform")
    assert (report.mean, report.std) == (5, 5)


@storm
def test_a_reward_on_a_jani_destination_is_refused(run):
    def destination(amount):
        assignments = [{"ref": "x", "value": True}, {"ref": "r", "value": amount}]
        return {"location": "l", "probability": {"exp": 0.5}, "assignments": assignments}

    edge = {"location": "l", "destinations": [destination(0), destination(10)]}
    automaton = {"name": "m", "locations": [{"name": "l"}], "initial-locations": ["l"]}
    model = {
        **{"jani-version": 1, "name": "m", "type": "dtmc"},
        "variables": [
            {"name": "x", "type": "bool", "initial-value": False},
            {"name": "r", "type": "real", "initial-value": 0, "transient": True},
        ],
        "automata": [automaton | {"edges": [edge]}],
        "system": {"elements": [{"automaton": "m"}]},
    }
    with pytest.raises(returnci.InputError, match="the reward is random"):
        run(json.dumps(model), "m.jani", {"until": "x"})


@storm
def test_the_chance_of_never_arriving_is_stated(run):
    text = module("[go] x=0 -> 0.99:(x'=2) + 0.01:(x'=1);", rewards="[go] true : 3;")
    report = run(text, model={"until": "x=2"}, horizon=5)
    assert report.mean == 3
    assert "The probability of never reaching 'x=2' is 0.01." in report.notes
    assert run(text, model={"until": "x=2"}, side="upper").best.high == 3
    with pytest.raises(returnci.InputError, match=r"with probability 0\.01 a run goes on"):
        run(text, model={"until": "x=2"}, side="upper", delta=0.001)


@storm
def test_the_cheapest_policy_does_not_escape_into_a_trap(run):
    text = module("[quit] x=0 -> (x'=1); [go] x=0 -> (x'=2);", "mdp", "[go] true : 3;")
    assert run(text, model={"until": "x=2"}, objective="minimize").mean == 3
    assert run(text, objective="minimize").mean == 0


@storm
def test_the_stored_config_repeats_the_run(cli):
    Path("m.pm").write_text(RETRY)
    Path("m.yaml").write_text(json.dumps({"model": {"kind": "prism", "path": "m.pm", **KEYS}}))
    first = cli.json("run", "m.yaml", "--set", "gamma=1", "--no-plots")
    assert cli.json("run", "outputs/m/config.yaml", "--no-plots")["best"] == first["best"]
    assert "x=-1," in Path("outputs/m/states.csv").read_text()


@storm
def test_optimize_does_not_take_idling_for_arriving(cli):
    commands = "[wait] x=0 -> true; [sure] x=0 -> (x'=2); [try] x=0 -> 0.5:(x'=2) + 0.5:true;"
    Path("m.nm").write_text(module(commands, "mdp", "[sure] true : 3; [try] true : 1;"))
    model = {"kind": "prism", "path": "m.nm", "until": "x=2"}
    Path("m.yaml").write_text(json.dumps({"model": model, "gamma": 1, "objective": "minimize"}))
    best = cli.json("optimize", "m.yaml", "--no-plots")
    assert (best["baseline"]["guaranteed"], best["guaranteed"], best["unbeatable"]) == (5, 3, 3)
    assert "for ever at no cost" in cli.error("optimize", "m.yaml", "--for", "cvar")
    Path("idle.csv").write_text("state,earned,action\nx=0,,try\nx=0,1,wait\n")
    policy = "policy={kind: table, path: idle.csv}"
    assert "for ever at no cost" in cli.error("run", "m.yaml", "--set", policy)
