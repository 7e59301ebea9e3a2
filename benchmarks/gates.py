"""The processor time of `returnci certify` on a million returns, as a whole command."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.data import MEASURE
from benchmarks.timing import duration, require, table

RUNS = 1_000_000


def _files(folder: Path) -> list[Path]:
    rng = np.random.default_rng(0)
    returns, lengths = rng.normal(400, 50, RUNS).round(6), rng.integers(100, 500, RUNS)
    times = np.cumsum(lengths / 5000).round(6)
    listed, monitor, archive = (folder / n for n in ("r.csv", "monitor.csv", "evaluations.npz"))
    listed.write_text("return\n" + "".join(f"{each}\n" for each in returns.tolist()))
    rows = map("{},{},{}\r\n".format, returns.tolist(), lengths.tolist(), times.tolist())
    monitor.write_text('#{"t_start": 0.0, "env_id": "None"}\nr,l,t\r\n' + "".join(rows))
    np.savez(archive, timesteps=[1], results=[returns])
    return [listed, monitor, archive]


def run() -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for path in _files(Path(folder)):
            command = ["-m", "returnci", "certify", path, "--at-least", "195", "--json"]
            done = subprocess.run(
                [sys.executable, "-c", MEASURE, sys.executable, *command],
                capture_output=True,
                text=True,
            )
            require(done.returncode == 0 and json.loads(done.stdout)["runs"] == RUNS, done.stderr)
            seconds, memory = map(float, done.stderr.splitlines()[-1].split())
            rows.append((path.name, duration(seconds), f"{memory:.0f} MB"))
    return table(("file", "time", "memory"), rows)
