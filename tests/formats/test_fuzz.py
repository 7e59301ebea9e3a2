"""Every input, however damaged, ends in a result or a clean error."""

import io
import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import returnci
from returnci.config import asking
from returnci.config.loading import load

QUICK = ("budget=0.001", "simulation.trajectories=5")
TOKENS = [
    *(b"", b",", b";", b"\t", b"\n", b"\r", b'"', b"'", b" ", b"-", b".", b"0", b"1", b"e", b"/"),
    *(b"[", b"]", b"{", b"}", b": ", b"#", b"&a ", b"*a", b"!!set ", b"? ", b"\0", b"\xff", b"%"),
    *(b"nan", b"inf", b"1e308", b"1e-320", b"-0", b"true", b"~", b"[]", b"{}"),
    *(b"\xc3\xa9", b"(", b"9" * 30),
]  # fmt: skip
TABLE = b"""state,action,next_state,probability,reward,terminated
a,go,a,0.5,1,false
a,go,b,0.5,-2,false
a,stop,b,1,0.5,true
b,go,a,1,3,false
"""
LOG = b"""episode,state,action,reward,next_state,terminated,truncated
1,a,go,1,a,0,0
1,a,go,-2,b,0,0
1,b,go,3,a,0,1
2,a,stop,0.5,b,1,0
"""


def arrays():
    buffer = io.BytesIO()
    np.savez(buffer, P=np.full((2, 2, 2), 0.5), R=np.eye(2))
    return buffer.getvalue()


def config(model, more=""):
    return f"model: {model}\ngamma: 0.9\nhorizon: 3\n{more}".encode()


WITH_LOG = "{kind: log, path: log.csv, reward_range: [-2, 3], states: [a, b]%s}"
ON_TABLE = "{kind: table, path: table.csv, terminal: []}"
FILES = {
    "table.csv": (TABLE, config(ON_TABLE)),
    "policy.csv": (
        b"state,action,probability\na,go,0.25\na,stop,0.75\nb,go,1\n",
        config(ON_TABLE, "policy: {kind: table, path: policy.csv}"),
    ),
    "log.csv": (LOG, config(WITH_LOG % "", "start: a")),
    "support.csv": (
        b"state,next_state\na,a\na,b\nb,a\n",
        config(WITH_LOG % ", support: support.csv", "start: a"),
    ),
    "returns.csv": (
        b"return\n1\n2.5\n-3\n4\n",
        config("{kind: returns, path: returns.csv}", "delta: 0.5"),
    ),
    "model.npz": (arrays(), config("{kind: arrays, path: model.npz, layout: sas}")),
}
CONFIGS = [
    config(ON_TABLE, "start: {a: 0.5, b: 1/2}\nthresholds: [1]\nside: lower\nmethods: [sharp]"),
    config("{kind: table, rows: [[a, a, 0.5, 1], [a, a, 0.5, 0]]}", "policy: uniform\nname: x"),
    config(
        "{kind: linear_gaussian, dynamics: [[0.5, 0], [1, 0.2]], control: [0, 1], "
        "noise_covariance: 1, reward_quadratic: -1, action_quadratic: -1}",
        "start: [1, 0]",
    ),
    config("{kind: remote_estimation, bound: 3, noise_std: 1, cells: 4}", "start: 1"),
    config(WITH_LOG % ", rewards: fixed", "start: a\ndelta: 0.5"),
]
edits = st.lists(
    st.tuples(st.integers(0, 999), st.integers(0, 4), st.sampled_from(TOKENS)),
    min_size=1,
    max_size=3,
)


def damaged(content, changes):
    for place, cut, token in changes:
        at = place * 7919 % (len(content) + 1)
        content = content[:at] + token + content[at + cut :]
    return content


@pytest.fixture
def folder(tmp_path):
    for name, (content, _) in FILES.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def run(folder, text):
    (folder / "config.yaml").write_bytes(text)
    report = asking.run(load(folder / "config.yaml", QUICK))
    assert report.best.low <= report.best.high
    return json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize("text", [*CONFIGS, *(text for _, text in FILES.values())])
def test_the_undamaged_inputs_run(folder, text):
    assert json.loads(run(folder, text))["intervals"]


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=120)
@given(changes=edits)
def test_damaged_files(folder, name, changes):
    content, text = FILES[name]
    (folder / name).write_bytes(damaged(content, changes))
    with suppress(returnci.InputError):
        run(folder, text)


@pytest.mark.parametrize("text", CONFIGS, ids=range(len(CONFIGS)))
@settings(max_examples=150)
@given(changes=edits)
def test_damaged_configs(folder, text, changes):
    with suppress(returnci.InputError):
        run(folder, damaged(text, changes))
