"""The memory and the time that a log of ten million rows takes."""

import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import returnci
from benchmarks.timing import duration, table

ROWS, BLOCK = 10_000_000, 100_000


def write(path: Path) -> None:
    """A hundred states, two actions, four rewards and episodes of about 50 steps."""
    rng = np.random.default_rng(0)
    after, ended = rng.integers(0, 100, BLOCK), rng.random(BLOCK) < 0.02
    ended[-1] = True
    state = np.where(np.roll(ended, 1), 0, np.roll(after, 1))
    action, reward = rng.integers(0, 2, BLOCK), rng.choice([0.5, 1.5, -1, 2.25], BLOCK)
    steps = zip(state, action, reward, after, ended.astype(int), strict=True)
    text = "".join("{},{},{:g},{},{}\n".format(*step) for step in steps)
    with path.open("w") as file:
        file.write("state,action,reward,next_state,terminated\n")
        file.writelines([text] * (ROWS // BLOCK))


def measure(path: Path) -> tuple[float, int]:
    """The processor time of a run, and the peak memory of this whole process, on Linux."""
    begin = time.process_time()
    returnci.run({"model": {"kind": "log", "path": path, "reward_range": [-1, 3]}, "gamma": 0.9})
    peak = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]
    return time.process_time() - begin, 1024 * int(peak)


def run() -> str:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "log.csv"))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, peak = fresh.submit(measure, path).result()
        size = path.stat().st_size
    row = [f"{ROWS:,} rows, {size / 1e6:.0f} MB", duration(seconds), f"{peak / 1e6:.0f} MB"]
    header = ["log", "processor time", "peak memory", "multiple of the file"]
    return table(header, [[*row, f"{peak / size:.2f}"]])
