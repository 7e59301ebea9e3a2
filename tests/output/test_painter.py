"""The figures are the same whichever process draws them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from returnci.output import painter

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks for figures")
CONFIG = "model: skewed_chain\ngamma: 0.9\nhorizon: 5\nmethods: azuma\n"
SCRIPT = """
import atexit, os, sys
from returnci.__main__ import main
os.sched_getaffinity = lambda _: {0, 1}
atexit.register(lambda: print("matplotlib" in sys.modules, file=sys.stderr))
main()
"""


def figures(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.png")}


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_second_process_draws_them_and_the_first_if_that_fails(cli, monkeypatch):
    Path("a.yaml").write_text(CONFIG)
    command = [sys.executable, "-c", SCRIPT, "run", "a.yaml", "--out", "second"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == "False\n"
    monkeypatch.setattr(painter, "_draw", lambda reading: os.close(reading) or 1)
    painter.start()
    cli("run", "a.yaml", "--out", "first")
    assert len(figures("first")) > 2
    assert figures("first") == figures("second")
