"""Intervals from logs: widths, processor time and memory.

Set SEPSIS to the dynamics.npz of the icu-sepsis package to add a log sampled from that model.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

import returnci
from benchmarks import logs
from benchmarks.timing import duration, require, table
from returnci.core.results import Range
from returnci.formats.log_file import read_log
from returnci.samples.inference import confidence_sets

METHODS = ("order_statistics", "robust", "epistemic_freedman", "epistemic_azuma")
REFERENCE = {"gamma": 0.99, "horizon": 100, "start": 0}
SAMPLES = (1_000, 10_000, 100_000)
# A child's peak memory starts from its parent's, so a small process starts the command.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, file=sys.stderr)"
)


def command(config, folder: Path):
    """The report of `returnci run`, its processor time, and its peak memory in MB."""
    path = folder / "config.yaml"
    path.write_text(json.dumps(config, default=str))
    arguments = ["-m", "returnci", "run", path, "--json", "--no-plots", "--out", folder / "out"]
    done = subprocess.run(
        [sys.executable, "-c", MEASURE, sys.executable, *arguments], capture_output=True, text=True
    )
    require(done.returncode == 0, done.stderr)
    return json.loads(done.stdout), *map(float, done.stderr.splitlines()[-1].split())


def reference(folder: Path) -> str:
    rows = []
    for samples in SAMPLES:
        model = logs.reference_log(folder / "log.csv", samples)
        report, seconds, _ = command({"model": model, **REFERENCE}, folder)
        width = report["best"]["high"] - report["best"]["low"]
        rows.append([f"{samples:,}", f"{width:.1f}", duration(seconds)])
    return table(["samples a state", "`robust` width", "whole command"], rows)


def loading(folder: Path) -> str:
    rng, rows = np.random.default_rng(0), 1_000_000
    columns = [rng.integers(most, size=rows).tolist() for most in (100, 4, 3, 100, 2, 1)]
    path = logs.write(folder / "log.csv", logs.COLUMNS, zip(*columns, strict=True))
    begin = time.process_time()
    log = read_log(path, Range(0, 2), "random", None, None)
    read = time.process_time() - begin
    confidence_sets(log, 0.01, by_action=True)
    return (
        f"A million rows of six columns load in {duration(read)}, "
        f"and their sets take {duration(time.process_time() - begin - read)} more."
    )


def systems(folder: Path):
    """A title, the log's rows, a config, and the exact interval."""
    for name, options, episodes, known in (
        ("FrozenLake-v1", {}, 5_000, {"reward_range": [0, 1], "rewards": "terminal"}),
        ("Taxi-v4", {"is_rainy": True}, 10_000, {"reward_range": [-10, 20], "rewards": "fixed"}),
    ):
        env = gymnasium.make(name, **options)
        mdp = returnci.MDP.from_gymnasium(env)
        policy = returnci.solve(mdp, 0.99).policy
        exact = returnci.interval(mdp, policy, 0.99)
        config = {"model": known, "gamma": 0.99, "horizon": mdp.step_limit}
        title = f"{'rainy ' if options else ''}{name}, {episodes:,} episodes"
        rows = list(logs.stepped(env, policy, episodes))
        yield title, rows, config, vars(exact)
        moves = env.unwrapped.P
        pairs = {(s, after) for s in moves for p, after, *_ in moves[s][policy[s]] if p}
        support = logs.write(folder / "support.csv", ("state", "next_state"), pairs)
        known = known | {"rewards": "fixed", "states": list(moves), "support": support}
        actions = {"kind": "table", "actions": dict(enumerate(policy.tolist()))}
        start = {state: p for state, p in enumerate(mdp.start.tolist()) if p}
        config |= {"model": known, "policy": actions, "start": start}
        yield "the same, given support, policy and start", rows, config, vars(exact)
    if path := os.environ.get("SEPSIS"):
        config = {"model": {"reward_range": [0, 1], "rewards": "terminal"}, "gamma": 1}
        yield "ICU-Sepsis, 100,000 episodes", logs.sepsis(path, 100_000), config, None


def shown(ends) -> str:
    return "-" if ends is None else f"[{ends['low']:.4g}, {ends['high']:.4g}]"


def environments(folder: Path) -> str:
    found = []
    for title, rows, config, exact in systems(folder):
        path = logs.write(folder / "log.csv", logs.COLUMNS, rows)
        config["model"] |= {"kind": "log", "path": path}
        report, seconds, memory = command(config, folder)
        ends = [exact, *map(report["intervals"].get, METHODS), report["range"]]
        found.append([title, *map(shown, ends), duration(seconds), f"{memory:.0f} MB"])
    header = ["log", "exact", *(f"`{name}`" for name in METHODS), "possible", "time", "memory"]
    return table(header, found)


def run() -> str:
    with tempfile.TemporaryDirectory() as folder:
        return "\n\n".join(part(Path(folder)) for part in (reference, loading, environments))
