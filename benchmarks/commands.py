"""The wall time of whole commands, from starting the process to its exit."""

import subprocess
import sysconfig
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.timing import duration, race, require, table

ROOT = Path(__file__).parents[1]
BOUNDS = "bounds --gamma 0.99 --delta 0.05"
RUN = "run configs/example1.yaml"


def call(command: str, *more: str) -> None:
    program = Path(sysconfig.get_path("scripts")) / "returnci"
    done = subprocess.run([program, *command.split(), *more], cwd=ROOT, capture_output=True)
    require(done.returncode == 0, f"returnci {command}: {done.stderr.decode()}")


def with_figures() -> None:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "example1"
        call(RUN, "--out", str(out))
        require(any(out.rglob("*.png")), f"returnci {RUN} drew no figure")


def run() -> str:
    timings = race({BOUNDS: partial(call, BOUNDS), RUN: with_figures})
    rows = [[f"`returnci {name}`", duration(timing.seconds)] for name, timing in timings.items()]
    return table(["command", "time"], rows)
