"""Each kind of policy, on a model whose mean return is easy to work out."""

from pathlib import Path

import numpy as np
import pytest

import returnci
from returnci import MDP
from returnci.core.errors import InputError

# The states are home, café, end, and the actions stay, go, tip, in that order.
CONFIG = """\
model:
  kind: table
  terminal: end
  rows:
  - [home, stay, café, 0, 0]
  - [home, stay, end, 1, 1]
  - [home, go, café, 1, 0]
  - [café, stay, end, 1, 4]
  - [café, go, end, 1, 8]
  - [café, tip, end, 1, -6]
gamma: 0.5
methods: [freedman]
simulation: {trajectories: 0}
"""
FILE = "{kind: table, path: p.csv}"
ARRAY = "{kind: array, path: p.npz, key: pi}"


@pytest.fixture
def command(cli):
    def arguments(policy, content=None):
        Path("c.yaml").write_text(f"policy: {policy}\n{CONFIG}", encoding="utf-8")
        if policy == FILE:
            Path("p.csv").write_text(content, encoding="utf-8")
        elif content is not None:
            np.savez("p.npz", pi=content)
        return ["run", "c.yaml", "--no-plots"]

    return arguments


@pytest.mark.parametrize(
    ("policy", "content", "mean"),
    [
        ("", None, 4),
        ("optimal", None, 4),
        ("optimal\nobjective: minimize", None, -3),
        ("uniform", None, 1),
        ("{kind: epsilon_greedy, epsilon: 0}", None, 4),
        ("{kind: epsilon_greedy, epsilon: 1}", None, 1),
        ("{kind: epsilon_greedy, epsilon: 1/2}", None, 0.25 + 0.75 * 0.5 * 5),
        ("{kind: table, actions: {home: go, café: stay}}", None, 2),
        ("{kind: table, actions: {home: stay}}", None, 1),
        (FILE, "state,action\ncafé,tip\nhome,go\nend,anything\n", -3),
        (FILE, "state,action\ncafe\u0301,tip\nhome,go\n", -3),
        (FILE, "state,action,probability\nhome,go,1\ncafé,go,3/4\ncafé,stay,25%\n", 3.5),
        (FILE, "\ufeffPlan\r\nState;Action;Prob\r\nhome;go;0,5\r\nhome;stay;0,5\r\ncafé;go;1", 2.5),
        (FILE, "state,action,probability\nhome,stay,1\nhome,tip,0\n", 1),
        (ARRAY, [[0.5, 0.5, 0], [0, 1, 0], [0, 0, 0]], 2.5),
        (ARRAY, [[0, 1, 0], [1, 0, 0], [np.nan] * 3], 2),
    ],
)
def test_the_mean_return_of_each_policy(cli, command, policy, content, mean):
    assert cli.json(*command(policy, content))["mean"] == pytest.approx(mean)


def test_rounded_probabilities_are_renormalised_with_a_note(cli, command):
    rows = "".join(f"café,{action},0.3333\n" for action in ("stay", "go", "tip"))
    report = cli.json(*command(FILE, "state,action,probability\nhome,go,1\n" + rows))
    assert report["mean"] == pytest.approx(1, abs=1e-12)
    assert any("renormalised" in note for note in report["notes"])


def test_the_policy_that_a_run_writes_can_be_read_back(cli, command):
    first = cli.json(*command("{kind: epsilon_greedy, epsilon: 0.3}"))
    written = Path("outputs/c/policy.csv").read_text(encoding="utf-8")
    second = cli.json(*command(FILE, written))
    assert (second["mean"], second["std"]) == pytest.approx((first["mean"], first["std"]))


@pytest.mark.parametrize(
    ("policy", "content", "place", "remedy"),
    [
        ("optimum", None, "c.yaml, line 1, policy", "Did you mean 'optimal'?"),
        ("epsilon_greedy", None, "c.yaml, line 1, policy.epsilon", "required. Add it"),
        ("{kind: epsilon_greedy, epsilon: 5}", None, "line 1, policy.epsilon", "from 0 to 1"),
        ("{home: go}", None, "c.yaml, line 1, policy", "`kind` is missing. Add one"),
        ("table", None, "c.yaml, line 1, policy", "exactly one of `path` and `actions`"),
        ("{kind: table, actions: {home: }}", None, "line 1, policy.actions", "Give one"),
        ("{kind: table, actions: {home: go}}", None, "no action in state 'café'", "Give it one"),
        ("{kind: table, actions: {home: tip}}", None, "c.yaml, line 1, policy", "'stay', 'go'."),
        ("{kind: table, path: no.csv}", None, "line 1, policy.path", "Check the path"),
        (FILE, "state,action\nhome,go\nbar,go\n", "p.csv, line 3: state 'bar'", "Use one of"),
        (FILE, "state,action\nhome,run\n", "p.csv, line 2: state 'home' has no", "Use 'stay'"),
        (FILE, "state,action\nhome,go\nhome,stay\n", "p.csv, line 2", "one action a state"),
        (FILE, "state,action,prob\nhome,stay,0.9\n", "p.csv, line 2", "that sum to 1"),
        (FILE, "state,action,prob\nhome,stay,2\nhome,go,-1\n", "p.csv, line 3", "from 0 to 1"),
        (FILE, "state,action,probabilty\nhome,stay,1\n", "p.csv, line 1", "Rename it"),
        (FILE, "home,stay\n", "p.csv, line 1", "Name the columns state, action"),
        (ARRAY, np.ones((3, 2)), "p.npz: the policy has shape (3, 2)", "of shape (3, 3)"),
        (ARRAY, np.full((3, 3), 1 / 3), "p.npz: state 'home' has no action 'tip'", "Use 'stay'"),
        ("{kind: array, path: p.npz, key: mu}", [0], "p.npz has no array 'mu'", "one of 'pi'"),
    ],
)
def test_a_bad_policy_is_refused(cli, command, policy, content, place, remedy):
    message = cli.error(*command(policy, content))
    assert place in message
    assert remedy in message


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32])
def test_an_array_of_actions(cli, command, dtype):
    arguments = command(ARRAY, np.array([1, 0], dtype=dtype))
    rows = "model.rows=[[0, 0, end, 1, 1], [0, 1, end, 1, 5]]"
    assert cli.json(*arguments, "--set", rows)["mean"] == pytest.approx(5)


@pytest.fixture
def mdp():
    return MDP.from_outcomes(["a", "a", "b"], ["x", "y", "x"], ["b"] * 3, [1] * 3, [1, 5, 2])


@pytest.mark.parametrize("policy", [["y", "x"], {"a": "y"}, [[0, 1], [1, 0]]])
def test_forms_of_a_policy_in_python(mdp, policy):
    assert returnci.simulate(mdp, policy, 0.5, horizon=2, trajectories=1).returns.tolist() == [6]


def test_python_has_no_policy_named_optimal(mdp):
    with pytest.raises(InputError, match=r"pass returnci\.solve"):
        returnci.interval(mdp, "optimal", 0.5)
