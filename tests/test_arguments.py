"""Rounded probabilities, idle starts, notes, seeds, tags and streams."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from scipy import sparse

import returnci
from returnci import MDP, InputError

ROW = [0.8, 0.2, 1 - 0.8 - 0.2]
SINGLE = np.float32(1) - np.float32(0.8) - np.float32(0.2)
COIN = MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, 1])


@pytest.mark.parametrize("row", [ROW, np.array([0.8, 0.2, SINGLE], dtype=np.float32)])
def test_a_probability_that_rounding_made_negative_is_zero(row):
    assert row[2] < 0
    for form in (np.array, sparse.csr_array):
        mdp = MDP.from_arrays(form(np.array([row] * 3)), [[1, 2, -np.inf]] * 3, start=row)
        assert mdp.start == pytest.approx([0.8, 0.2, 0], abs=1e-7) and mdp.start.min() == 0
        assert returnci.solve(mdp, 0.5).values == pytest.approx([2.4] * 3)
    for actions, chances, policy in ((None, row, "uniform"), (range(3), [1] * 3, [row])):
        mdp = MDP.from_outcomes([0] * 3, actions, [0] * 3, chances, [1, 2, -50])
        found = returnci.interval(mdp, policy, 1, horizon=1, delta=1e-30)
        assert (found.low, found.high) == pytest.approx((1, 2))


def test_files_may_hold_such_probabilities(cli):
    rows = "".join(f"a,go,a,{p!r},{r}\n" for p, r in zip(ROW, (1, 2, 3), strict=True))
    Path("m.csv").write_text(
        f"state,action,next_state,probability,reward\n{rows}a,no,b,1,0\nb,no,b,1,0\n"
    )
    Path("p.csv").write_text("state,action,probability\na,go,1\na,no,-1e-17\n")
    Path("c.yaml").write_text(
        "model: {kind: table, path: m.csv}\npolicy: {kind: table, path: p.csv}\ngamma: 0.5\n"
        "start: {a: 1.0000000000000002, b: -2.2e-16}\nmethods: azuma"
    )
    assert cli.json("run", "c.yaml", "--no-plots")["value"] == pytest.approx(2.4)


def test_a_negative_probability_that_rounding_cannot_explain_is_refused():
    with pytest.raises(InputError, match="has probability -1e-09"):
        MDP.from_arrays([[1, -1e-9], [0, 1]], [0, 0])


@pytest.mark.parametrize("form", ["coo", "csr"])
def test_sparse_duplicates_are_summed(form):
    data, columns = [1, -0.1, 0.1, 1], [0, 0, 1, 1]
    given = {"coo": (data, ([0, 0, 0, 1], columns)), "csr": (data, columns, [0, 3, 4])}[form]
    matrix = getattr(sparse, f"{form}_array")(given)
    assert MDP.from_arrays(matrix, [1, 0]).probability == pytest.approx([0.9, 0.1, 1])
    assert matrix.data.tolist() == data


@pytest.mark.parametrize(
    ("transitions", "rewards"), [(np.eye(2), [1, -np.inf]), ([[1, 0], [0, 0]], [1, 1])]
)
def test_a_start_with_no_action_is_refused_unless_it_is_terminal(transitions, rewards):
    with pytest.raises(InputError, match=r"start state 1 has no available action.*`terminal`"):
        MDP.from_arrays(transitions, rewards, start=[0.5, 0.5])
    mdp = MDP.from_arrays(transitions, rewards, start=[0.5, 0.5], terminal=[1])
    assert "ends at once and returns 0" in returnci.interval(mdp, "uniform", 0.5).notes[0]


def test_a_table_that_may_start_at_its_end_says_so(cli):
    Path("c.yaml").write_text(
        "model: {kind: table, rows: [[a, go, end, 1, 5, true]]}\ngamma: 1\nstart: {a: .7, end: .3}"
    )
    notes = " ".join(cli.json("run", "c.yaml", "--no-plots")["notes"])
    assert "With probability 0.3 a run starts in a terminal state ('end')" in notes


def test_an_interval_has_the_note_of_a_run_on_the_step_limit():
    mdp = MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    config = {"model": {"kind": "gymnasium", "id": "FrozenLake-v1"}, "policy": "uniform"}
    report = returnci.run({**config, "gamma": 0.9, "horizon": 1000, "methods": "azuma"})
    (note,) = (note for note in report.notes if "limit of 100 steps" in note)
    assert note in returnci.interval(mdp, "uniform", 0.9, horizon=1000, method="azuma").notes
    assert note not in returnci.interval(mdp, "uniform", 0.9, horizon=100, method="azuma").notes


def test_an_interval_has_the_notes_on_the_model_and_the_policy():
    mdp = MDP.from_outcomes([0] * 4, [0, 0, 1, 2], [0] * 4, [0.3333, 0.6666, 1, 1], range(4))
    notes = " ".join(returnci.interval(mdp, [[0.3333] * 3], 0.5, method="azuma").notes)
    assert "Transition probabilities missed" in notes and "policy's probabilities missed" in notes


def test_confidence_is_used_or_refused():
    with pytest.raises(InputError, match='method="order_statistics"'):
        returnci.interval(COIN, "uniform", 0.9, confidence=0.99)
    usual, strict = (
        returnci.interval(COIN, "uniform", 0.9, method="order_statistics", confidence=confidence)
        for confidence in (None, 0.99)
    )
    assert strict.low < usual.low


OWN = {"model": "peak_control", "gamma": 0.9, "horizon": 2}
OWN |= {"delta": 0.3, "tolerance": 0.2, "budget": 0.5}
DEFAULTS = {"delta": 0.05, "tolerance": 0.01, "budget": 1.0, "objective": "maximize"}


@pytest.mark.parametrize(("name", "value"), [*DEFAULTS.items(), ("gamma", 0.9), ("horizon", 2)])
def test_optimize_refuses_what_a_config_sets_even_at_its_default(name, value):
    with pytest.raises(InputError, match=f"a config has its own .* Set `{name}` there"):
        returnci.optimize(OWN, **{name: value})


@pytest.mark.parametrize("given", [OWN, "run.yaml", Path("run.yaml"), "CartPole-v1"])
def test_a_config_or_a_name_in_place_of_a_model_is_sent_to_the_right_function(given):
    with pytest.raises(InputError, match="For a config, call `run`"):
        returnci.interval(given)
    with pytest.raises(InputError, match="For a config, call `run`"):
        returnci.certify(given, at_least=0)


def test_a_default_gives_way_to_a_config_and_a_passed_one_does_not():
    assert returnci.optimize(OWN).delta == returnci.compare(OWN, OWN).delta == 0.3
    assert returnci.optimize(COIN, 1, horizon=2).delta == 0.05
    assert returnci.compare(OWN, OWN, delta=0.05).delta == 0.05
    assert "tolerance=0.2)" in repr(returnci.distribution(OWN))
    assert "tolerance=0.01)" in repr(returnci.distribution(OWN, tolerance=0.01))
    with pytest.raises(InputError, match="a config has its own policy"):
        returnci.distribution(OWN, "uniform")


@pytest.mark.parametrize("function", [returnci.interval, returnci.simulate])
@pytest.mark.parametrize("rng", [-1, 0.5, "seed", [1, -1], np.random])
def test_a_bad_seed_is_refused(function, rng):
    with pytest.raises(InputError, match="rng must be a whole number"):
        function(COIN, "uniform", 0.9, rng=rng)


@pytest.mark.parametrize(
    "value", ['!!float ""', '!!int ""', "!!int _", "!!timestamp x", "!!bool 2"]
)
def test_a_value_that_does_not_fit_its_tag_is_refused(cli, value):
    Path("c.yaml").write_text(f"model: skewed_chain\ngamma: {value}")
    assert "line 2 does not fit its tag" in cli.error("run", "c.yaml")
    Path("c.yaml").write_text("model: skewed_chain")
    assert "does not fit its tag" in cli.error("run", "c.yaml", "--set", f"gamma={value}")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize(
    ("arguments", "code"),
    [("run c.yaml --no-plots --out out >&-", 0), ("run no.yaml 2>&-", 2), ("--help 1<c.yaml", 2)],
)
def test_closed_streams(tmp_path, arguments, code):
    (tmp_path / "c.yaml").write_text("model: skewed_chain\ngamma: 0.5\nmethods: azuma")
    command = ["sh", "-c", f'"$0" -m returnci {arguments}', sys.executable]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (code, "")
    assert "Traceback" not in done.stderr
    assert (tmp_path / "out").is_dir() == (code == 0)
