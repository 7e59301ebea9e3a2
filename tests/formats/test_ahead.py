"""The model is the same whichever process builds it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from returnci.config.guessing import build_ahead
from returnci.formats import ahead, model_checker, storm

pytest.importorskip("stormpy")
pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks for a build"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork"),
]
WALK = """dtmc const int N; module m x : [0..9]; [] x<N -> 0.5:(x'=x+1) + 0.5:true; endmodule
rewards true : 1; endrewards"""
CONFIG = "model: {kind: prism, path: m.pm, constants: {N: 3}, until: x=N}\ngamma: 1\n"
SCRIPT = """
import atexit, os, sys
from returnci.__main__ import main
os.sched_getaffinity = lambda _: {0, 1}
atexit.register(lambda: print("stormpy" in sys.modules, file=sys.stderr))
main()
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def begin(text=WALK):
    Path("m.pm").write_text(text)
    Path("c.yaml").write_text(CONFIG)
    build_ahead(["run", "c.yaml"])
    return ahead._begun[0]


def names(count):
    model = model_checker.load(Path("m.pm").resolve(), {"N": count}, None, "x=N", None, False)
    return list(model.mdp.states)


def test_the_command_leaves_storm_to_the_second_process(cli, monkeypatch):
    Path("m.pm").write_text(WALK)
    Path("c.yaml").write_text(CONFIG)
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").resolve()))
    command = [sys.executable, "-c", SCRIPT, "run", "c.yaml", "--no-plots", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    monkeypatch.delenv("TMPDIR")
    assert done.stderr.endswith("False\n")
    assert list(Path("tmp").iterdir()) == []
    states = Path("outputs/c/states.csv").read_text()
    assert json.loads(done.stdout)["best"] == cli.json("run", "c.yaml", "--no-plots")["best"]
    assert Path("outputs/c/states.csv").read_text() == states


def test_a_wrong_guess_is_not_used():
    begun = begin()
    assert names(2) == ["x=0", "x=1", "x=2"]
    assert not begun._folder.exists()


def test_more_names_than_were_made_in_advance(monkeypatch):
    monkeypatch.setattr(ahead, "_NAMED", 1)
    begun = begin()
    monkeypatch.setattr(storm.Program, "export", None)
    assert names(3) == ["x=0", "x=1", "x=2", "x=3"]
    begun.stop()


def test_the_states_keep_their_names_if_the_file_is_edited_and_no_folder_waits(monkeypatch):
    monkeypatch.setattr(ahead, "_NAMED", 1)
    begun = begin()
    model = model_checker.load(Path("m.pm").resolve(), {"N": 3}, None, "x=N", None, False)
    assert not begun._folder.exists()
    Path("m.pm").write_text(WALK.replace("[0..9]", "[-9..9]"))
    assert list(model.mdp.states) == ["x=0", "x=1", "x=2", "x=3"]
    begun.stop()


def test_a_fault_is_named_as_without_the_second_process():
    begin(WALK.replace("0..9", "0..2"))
    with pytest.raises(storm.InputError, match="out-of-bounds"):
        names(3)
