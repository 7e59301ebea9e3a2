"""Model checkers' files: each format gives the same model, and each trap is refused by name."""

import io
import json
import math
import random
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import returnci
from returnci.formats import model_checker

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


def archive(system=(), members=(), reward_type="double", mode="w:gz"):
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
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, array in files.items():
            if array is None:
                continue
            entry = tarfile.TarInfo(name)
            entry.size = array.nbytes
            tar.addfile(entry, io.BytesIO(array.tobytes()))
    return buffer.getvalue()


CUT_SHORT = archive(mode="w").rpartition(b"annotations/rewards/r/branches")[0]


def test_umb_needs_no_extra_and_keeps_random_rewards(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "stormpy", None)
    report = run(archive(), "m.umb", {"until": "done"})
    assert (report.mean, report.std, report.best.low, report.best.high) == (5, 5, 0, 10)
    with pytest.raises(returnci.InputError, match=r'pip install "\.\[prism\]"'):
        run(RETRY, model=KEYS)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (archive({"time": "urgent-stochastic"}), "continuous-time model with actions"),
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
        (CUT_SHORT, "ends before annotations/rewards"),
        (archive(members={"state-is-initial.bin": None}), "0 initial states.*Set `start`"),
        (b"dtmc", "no tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_umb_file_is_refused_by_name(run, content, words):
    with pytest.raises(returnci.InputError, match=words):
        run(content, "m.umb", {"until": "done"})


def test_an_array_that_a_umb_file_leaves_out_has_its_default(run):
    unpaid = {"annotations/rewards/r/branches/values.bin": None}
    assert run(archive(members=unpaid), "m.umb", {"until": "done"}).mean == 0
    loops = dict.fromkeys(["branch-to-target.bin", "annotations/aps/a0/states/values.bin"])
    assert run(archive(members=loops), "m.umb", horizon=3).mean == 15
    sure = dict.fromkeys(["choice-to-branches.bin", "branch-to-probability.bin"])
    sure |= {"state-to-choices.bin": np.array([0, 2, 3], "<u8")}
    assert run(archive({"#choices": 3, "#players": 1}, sure), "m.umb", horizon=2).mean == 17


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
def test_a_guard_may_rule_out_a_divisor_of_zero(run):
    commands = "[] K>0 & mod(x,K)=0 -> (x'=1); [] x=0 & (K=0 ? true : mod(x,K)=1) -> (x'=2);"
    assert run(module(commands, rewards="true : x;", more="const K = 0;"), horizon=2).mean == 2


@storm
def test_a_power_may_be_assigned(run):
    update = "[] x<2 -> (x'=pow(2, x)) & (b'=pow(2.0, -x)<1);"
    text = module(update, rewards="b : x;", more="global b : bool;")
    assert run(text, horizon=3).mean == 2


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
        (module(GO, more="global y : [0..2] init 5;"), {}, r"y starts at 5, outside \[0\.\.2\]"),
        (RETRY.replace("init -1", "init 2"), KEYS, "x starts at 2"),
        (module("[] x<2 -> (x'=(x+3)/2);"), {}, "a quotient is no integer"),
        (module("[] x<2 -> (x'=1+pow(2, x-1));"), {}, "out-of-bounds value"),
        (module(GO, more="const int N = 7/2;"), {}, "a quotient is no integer"),
        (module(GO, rewards="true : pow(x-2, 0.5);"), {}, "nan"),
        (module(GO, rewards=f"true : {'pow(' * 30}x{',x)' * 30};"), {}, "nested too deeply"),
        (module(GO, rewards="true : mod(x-4, -2);"), {}, "nan"),
        (module("[] mod(x,-2)=0 -> (x'=1);"), {}, "divisor above 0"),
        (module("[] mod(x,K)=0 -> (x'=1);", more="const K = 0;"), {}, "divisor above 0"),
        (module(GO, more="system m endsystem"), {}, "without `system`"),
        (module(GO, "pta"), {}, "timed automaton"),
        (module(GO, "ma"), {}, "Markov automaton"),
        (module("[] true -> (x'=x+1);"), {}, "out-of-bounds value"),
        (module("[] true -> 0.5:(x'=1) + 0.4:(x'=2);"), {}, "sum to"),
        (module(f"[] x=0 -> {TENTHS}; [] x>0 -> (x'=x+1);"), {}, "out-of-bounds value"),
        (module(f"[] x=0 -> {TENTHS}; [] x>0 -> 0.9:true;"), {}, "sum to 0.9"),
        (module(GO, "ctmdp"), {}, "CTMDP.*has actions"),
        (module(GO, POMDP), {}, "POMDP"),
        (module(GO, "smg\nplayer one m endplayer"), {}, "game"),
        (module(GO, more="init x<2 endinit"), {}, "2 initial states.*Set `start`"),
        (module("[] x<2 -> (x'=x+1)"), {}, "Parsing error at line 4"),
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
def test_a_sum_that_only_rounding_keeps_from_1_is_accepted(run, tmp_path):
    assert run(module(f"[] x=0 -> {TENTHS};"), model={"until": "x=1"}).mean == 1
    assert list(model_checker.load(tmp_path / "m.pm", {}, None, None, None).mdp.states) == [
        "x=0",
        "x=1",
    ]


@storm
@pytest.mark.parametrize("kind", ["dtmc", "mdp"])
@pytest.mark.parametrize(
    ("commands", "rewards", "keys", "total"),
    [
        ("[] x=0 -> (x'=1);", "x=1 : 1;", {}, 99),
        (GO + "[] x=2 -> true;", "x=2 : 1;", {}, 98),
        (GO, "[] true : 1;", {}, 2),
        (GO, "true : 1;", {"until": "deadlock"}, 2),
        (GO, "true : 1;", {"until": '"deadlock" | x=1'}, 1),
    ],
)
def test_a_deadlock_pays_its_state_reward_at_every_step(run, kind, commands, rewards, keys, total):
    assert run(module(commands, kind, rewards), model=keys, horizon=100).mean == total


@storm
@pytest.mark.parametrize(("kind", "keys"), [("dtmc", {}), ("mdp", {"policy": "uniform"})])
def test_overlapping_commands_keep_their_own_rewards(run, kind, keys):
    report = run(module(OVERLAP, kind, "[a] true : 10;"), model={"until": "x=2"}, **keys)
    assert (report.mean, report.std) == (5, 5)


def paid(tmp_path, text, name="m.pm"):
    """By the name of each state, in a model that has one outcome a state."""
    (tmp_path / name).write_text(text)
    mdp = model_checker.load(tmp_path / name, {}, None, None, None).mdp
    return dict(zip(mdp.states, mdp.reward.tolist(), strict=True))


def walk(reward, more=""):
    commands = "[] x<1 -> (x'=x+1); [] x=1 -> true;"
    return f"dtmc {more} module m x : [-4..1]; {commands} endmodule rewards {reward}; endrewards"


@storm
@pytest.mark.parametrize(
    ("reward", "meant"),
    [
        ("mod(x,2)=0 : 10", lambda x: 10 * (x % 2 == 0)),
        ("true : mod(c,3) + func(mod, x, 3)", lambda x: x % 3),
        ("true : pow(-x,2) + (-x)^2 + -x^2", lambda x: 3 * x * x),
        ("true : pow(-1,x)", lambda x: (-1) ** x),
        ("true : pow(c,2) + c^3 + pow(-3,2) + pow(f,2)", lambda x: -9 + x * x),
        ("true : 2^3^2 * 2^x", lambda x: 64 * 2**x),
        ("true : whole", lambda x: 4 + 9 + 0),
        ("true : round(x/2) + floor(x/2)", lambda x: (x + 1) // 2 + x // 2),
        ("false => false => false : 1", lambda x: 1),
        ("!x=-2 : 1", lambda x: x != -2),
        ("x<0 <=> x>-3 | x=1 : 1", lambda x: -3 < x < 0),
        ("true : x<0 => x=-1 ? 2 : x=-4 ? 3 : 4", lambda x: 2 if x >= -1 else 4 - (x == -4)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_expression_means_what_the_prism_manual_says(tmp_path, reward, meant):
    more = "const c = -3; formula f = -x; const whole = ceil(7/2) + pow(c,2) + mod(c,3);"
    assert paid(tmp_path, walk(reward, more)) == {f"x={x}": meant(x) for x in range(-4, 2)}


def drawn(rng, depth, boolean=False):
    """An expression with the fewest brackets, the same in Python, and how tightly it binds."""
    if depth == 0 and not boolean:
        return *rng.choice([("x", "x"), ("x", "x"), ("c", "(-3)"), ("2", "2"), ("0", "0")]), 99
    numbers = [
        ("-N", "-{}", 11),
        ("N^2", "{}**2", 10),
        ("N*N", "{}*{}", 9),
        ("N+N", "{}+{}", 8),
        ("N-N", "{}-{}", 8),
        ("B?N:N", "{1} if {0} else {2}", 0),
        ("mod(N,3)", "{}%3", 99),
        ("pow(N,3)", "{}**3", 99),
        ("min(N,N)", "min({},{})", 99),
        ("ceil(2*(N)/4)", "math.ceil({}/2)", 99),
    ]
    comparisons = [("N<N", "{}<{}", 7), ("N=N", "{}=={}", 6), ("N!=N", "{}!={}", 6)]
    logic = [("!B", "not {}", 5), ("B&B", "{} and {}", 4), ("B|B", "{} or {}", 3)]
    logic += [("B<=>B", "{}=={}", 2), ("B=>B", "not {} or {}", 1)]
    text, python, binds = rng.choice((logic if depth else comparisons) if boolean else numbers)
    first, parts, pieces = True, [], []
    for piece in text:
        if piece in "NB":
            piece, part, inner = drawn(rng, max(depth - 1, 0), piece == "B")
            grouped = first != (binds < 2)  # `=>` and `?` group from the right
            if binds < 99 and (inner < binds or (inner == binds and not grouped)):
                piece = f"({piece})"
            first, parts = False, [*parts, f"({part})"]
        pieces.append(piece)
    return " ".join(pieces).replace(" ", ""), python.format(*parts), binds


@storm
def test_drawn_expressions_have_the_values_that_python_gives(tmp_path):
    rng = random.Random(0)
    expressions = [drawn(rng, 3) for _ in range(150)]
    rewards = "".join(f"i={i} : {text};\n" for i, (text, _, _) in enumerate(expressions))
    commands = "[] x<1 -> (x'=x+1); [] x=1 -> (x'=-4) & (i'=mod(i+1,150));"
    text = f"dtmc const c = -3; module m x : [-4..1]; i : [0..149]; {commands} endmodule"
    found = paid(tmp_path, f"{text} rewards {rewards} endrewards")
    for i, (text, python, _) in enumerate(expressions):
        for x in range(-4, 2):
            assert found[f"x={x} & i={i}"] == eval(python, {"x": x, "math": math}), (text, x)


@storm
def test_words_that_only_storm_reserves_are_names(run, tmp_path):
    text = """// An old spelling of the type, which need not come first.
    const player; probabilistic
    module m ma : [0..2]; floor : bool; [ceil] !ma=player -> (ma'=floor(ma+1.5)) & (floor'=true);
    endmodule rewards [ceil] true : 1; endrewards"""
    keys = {"constants": {"player": 2}, "until": "floor <=> !ma=1 & ma>=0"}
    policy = {
        "kind": "table",
        "actions": {"floor=false & ma=0": "ceil", "floor=true & ma=1": "ceil"},
    }
    assert run(text, model=keys, policy=policy, start="ma=0").mean == 2


@storm
def test_a_model_stands_in_place_of_a_config(cli):
    Path("m.prism").write_text(module(GO, rewards="x<2 : 3;"))
    assert cli.json("run", "m.prism", "--set", "gamma=1", "--no-plots")["mean"] == 6


def jani(location=None, edge=None, initial=0, accumulate=(), start=-4, **more):
    """Walks from `start` to 0. The reward is assigned these values in the location and edge."""

    def assigned(value):
        return [] if value is None else [{"ref": "r", "value": value}]

    step = {"ref": "x", "value": {"op": "+", "left": "x", "right": 1}}
    walking = {"location": "l", "guard": {"exp": {"op": "<", "left": "x", "right": 0}}}
    walking["destinations"] = [{"location": "l", "assignments": [step, *assigned(edge)]}]
    automaton = {"name": "m", "initial-locations": ["l"], "edges": [walking | more]}
    automaton["locations"] = [{"name": "l", "transient-values": assigned(location)}]
    bounded = {"kind": "bounded", "base": "int", "lower-bound": -4, "upper-bound": 0}
    means = [{"op": "Emin", "exp": "r", "accumulate": each} for each in accumulate]
    filters = [{"op": "filter", "fun": "min", "values": each} for each in means]
    model = {
        **{"jani-version": 1, "name": "m", "type": "dtmc", "features": ["derived-operators"]},
        "constants": [{"name": "c", "type": "int", "value": -3}],
        "variables": [
            {"name": "x", "type": bounded, "initial-value": start},
            {"name": "r", "type": "real", "initial-value": initial, "transient": True},
        ],
        "properties": [{"name": f"p{n}", "expression": each} for n, each in enumerate(filters)],
        "automata": [automaton],
        "system": {"elements": [{"automaton": "m"}]},
    }
    return json.dumps(model)


@storm
@pytest.mark.parametrize(
    ("keys", "total"),
    [
        ({"location": 50, "edge": 1.5}, 4 * 51.5),
        ({"location": 50, "edge": 1.5, "accumulate": [["steps"]]}, 4 * 1.5),
        ({"location": 50, "edge": 1.5, "accumulate": [["steps", "time"], ["steps"]]}, 4 * 1.5),
        ({"location": 50, "edge": 1.5, "accumulate": [["exit"]]}, 4 * 50),
        ({"edge": 1.5, "accumulate": [["steps"], ["exit", "steps"]]}, 4 * 1.5),
        ({"initial": 3}, 4 * 3),
        ({"initial": "c", "edge": 1}, 4),
        ({"initial": 3, "location": 50, "accumulate": [["steps"]]}, 4 * 3),
        ({"initial": 3, "edge": 1, "accumulate": [["exit", "steps"]]}, 4 * (3 + 1)),
        ({"edge": {"op": "%", "left": "x", "right": 2}}, 2),
        ({"edge": {"op": "sgn", "exp": "x"}}, -4),
        ({"edge": {"op": "pow", "left": "c", "right": 2}}, 4 * 9),
        ({"edge": {"op": "pow", "left": -1, "right": "x"}}, 0),
        ({"edge": {"op": "pow", "left": {"op": "-", "exp": "x"}, "right": 2}}, 30),
        ({"edge": 1, "start": {"op": "floor", "exp": {"op": "/", "left": -7, "right": 2}}}, 4),
    ],
)
def test_a_jani_reward_is_accumulated_as_the_specification_says(run, keys, total):
    assert run(jani(**keys), "m.jani", {"until": "x=0"}).mean == total


@storm
def test_jani_states_keep_their_names_beside_a_real_reward(run):
    assert run(jani(edge=1.5), "m.jani", start="x=-1").mean == 1.5
    with pytest.raises(returnci.InputError, match="no variable '1'"):
        run(None, "m.jani", start=1)


@storm
@pytest.mark.parametrize(
    ("text", "words"),
    [
        (jani(1, 1, accumulate=[["steps"], ["exit"]]), "accumulate 'r' in different ways"),
        (jani(edge=1, start=3), "within its range"),
        (
            jani(
                destinations=[
                    {"location": "l", "probability": {"exp": 0.5}, "assignments": [paying]}
                    for paying in ({"ref": "r", "value": 0}, {"ref": "r", "value": 10})
                ]
            ),
            "the reward is random",
        ),
        (jani(edge=1).replace('"+"', '"/"'), "a quotient is no integer, as x is"),
        ("{}", "the field 'type' is missing"),
        ("dtmc", "line 1 column 1"),
    ],
    ids=lambda value: value if "{" not in value else "",
)
def test_a_jani_trap_is_refused_by_name(run, text, words):
    with pytest.raises(returnci.InputError, match=words):
        run(text, "m.jani")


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
    assert cli.json("optimize", "m.yaml", "--for", "cvar")["guaranteed"] == pytest.approx(3)
    assert "for ever at no cost" in cli.error("optimize", "m.yaml", "--memory", "step")
    assert cli.json("optimize", "m.yaml", "--no-plots", "--memory", "state")["guaranteed"] == 3
    Path("idle.csv").write_text("state,earned,action\nx=0,,try\nx=0,1,wait\n")
    policy = "policy={kind: table, path: idle.csv}"
    assert "for ever at no cost" in cli.error("run", "m.yaml", "--set", policy)


@storm
def test_a_constant_may_be_an_expression_in_fixed_parameters(run):
    keys = KEYS | {"constants": {"p": "1 / n"}}
    assert run(RETRY, model=keys, parameters={"n": 4}).mean == pytest.approx(MEAN)
    with pytest.raises(returnci.InputError, match="scenarios"):
        run(RETRY, model=keys, scenarios=[{"n": 4}, {"n": 2}])
