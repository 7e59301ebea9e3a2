"""Whole commands, from starting the process to its exit, and against a script that uses Storm.

RETURNCI_BEFORE may name the folder of an earlier release, against which Example 1 is timed.
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import prism_suite
from benchmarks.prism_suite import FOLDER, Case
from benchmarks.storm import LIMIT, agree
from benchmarks.timing import duration, require, table

ROOT = Path(__file__).parents[1]
BEFORE = "RETURNCI_BEFORE"
BOUNDS = "bounds --gamma 0.99 --delta 0.05"
RUN = "run configs/example1.yaml"
# What the command imports besides stormpy, which the script imports too.
LIBRARIES = (
    "import numpy, scipy.sparse.csgraph, scipy.sparse.linalg, rich.cells, typer, yaml;"
    "from pydantic import BaseModel"
)
SHORT = 2.0  # seconds. Below this, a time is mostly imports.
_LONG = 8.0  # seconds. Where the peer takes less, a time is the median of three.
# A small process does the measuring, since a child's peak memory starts from its parent's.
_MEASURE = """
import json, resource, subprocess, sys, time
begin = time.perf_counter()
try:
    out = subprocess.check_output(sys.argv[2:], timeout=float(sys.argv[1]), text=True)
except subprocess.TimeoutExpired:
    out = None
wall, used = time.perf_counter() - begin, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([wall, used.ru_utime + used.ru_stime, used.ru_maxrss, out]))
"""


class Finished(NamedTuple):
    seconds: float
    processor: float
    memory: int  # the peak, in kilobytes on Linux
    out: str | None  # None if it was stopped


def python(*arguments: str, within: Path = ROOT, limit: float = 600) -> Finished:
    command = [sys.executable, "-c", _MEASURE, str(limit), sys.executable, *arguments]
    done = subprocess.run(command, cwd=within, capture_output=True, text=True)
    require(done.returncode == 0, f"{' '.join(arguments)}: {done.stderr}")
    return Finished(*json.loads(done.stdout))


def in_turns(*rivals: Callable[[], Finished], repeats: int = 3) -> list[Finished]:
    """The median of each. Long ones are run once."""
    rounds = [[rival() for rival in rivals]]
    if rounds[0][-1].seconds < _LONG:
        rounds += [[rival() for rival in rivals] for _ in range(repeats - 1)]
    return [sorted(own)[len(own) // 2] for own in zip(*rounds, strict=True)]


def invocation(command: str, fields: dict, folder: str) -> list[str]:
    """Those of Python, for a config that this writes."""
    model = {key: fields[key] or None for key in ("path", "constants", "reward")}
    keys = {"model": {"kind": "prism", **model, "until": fields["goal"]}, "gamma": 1}
    keys |= {"side": "upper", "objective": fields["objective"] or "minimize"}
    config, out = Path(folder, "config.yaml"), Path(folder, command)
    config.write_text(json.dumps(keys | ({} if command == "run" else {"objective": "minimize"})))
    return ["-m", "returnci", command, str(config), "--no-plots", "--out", str(out)]


def ours(command: str, fields: dict, folder: str) -> Finished:
    """The summary is printed as for a user. The answer is read from the folder."""
    done, out = python(*invocation(command, fields, folder)), Path(folder, command)
    if command == "run":
        return done._replace(out=json.loads((out / "report.json").read_text())["best"]["high"])
    found = json.loads((out / "optimized.json").read_text())
    # A mean-optimal policy is kept if it is within the tolerance of the best quantile.
    require(found["guaranteed"] <= 1.01 * found["unbeatable"], f"{fields['file']}: a loose policy")
    return done._replace(out=found["unbeatable"])


def theirs(asked: str, fields: dict, limit: float) -> Finished:
    return python("benchmarks/storm_script.py", json.dumps(fields), asked, limit=limit)


def raced(command: str, asked: str, case: Case) -> list[Finished]:
    # Storm's quantile is not known to return on this model at all, so it gets less time.
    limit = LIMIT if case.file.startswith("leader") else 6 * LIMIT
    with tempfile.TemporaryDirectory() as folder:
        fields = case.written(folder)
        return in_turns(
            partial(ours, command, fields, folder), partial(theirs, asked, fields, limit)
        )


def versus(command: str, asked: str, cases: list[Case], imports: float) -> str:
    rows, long, short = [], [], []
    for case in sorted(cases, key=lambda case: case.file):
        own, storm = raced(command, asked, case)
        row = [case.title, f"{own.out:.9g}", duration(own.seconds)]
        if storm.out is None:
            rows.append([*row, f"no answer in {storm.seconds:.0f} s", ""])
            continue
        agree(case, own.out, float(storm.out))
        rows.append([*row, duration(storm.seconds), f"{storm.seconds / own.seconds:.2f}"])
        (long if storm.seconds > SHORT else short).append((own.seconds, storm.seconds))
    ratios = [storm / own for own, storm in long]
    bare, allowed = (
        statistics.geometric_mean(own / (storm + extra) for own, storm in short)
        for extra in (0, imports)
    )
    return (
        f"{table(['model', '95%', f'`returnci {command}`', 'Storm', 'times as fast'], rows)}\n\n"
        f"On the {len(long)} where Storm takes over {SHORT:g} s, the geometric mean is "
        f"{statistics.geometric_mean(ratios):.2f} times as fast, and the least {min(ratios):.2f}. "
        f"On the other {len(short)}, the command takes {bare:.2f} times as long as Storm, or "
        f"{allowed:.2f} times as long as Storm and the imports."
    )


def resident(process: int | str) -> int:
    """The memory of a process and those under it, in kilobytes. It needs Linux."""
    try:
        pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    except OSError:  # It has just ended.
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") // 1024 + sum(map(resident, children))


def joint_peak(case: Case) -> int:
    """Of the command with the process in which Storm builds. Watching would slow a timed run."""
    with tempfile.TemporaryDirectory() as folder:
        command, peak = [sys.executable, *invocation("run", case.written(folder), folder)], 0
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as running:
            while running.poll() is None:
                peak = max(peak, resident(running.pid))
                time.sleep(0.002)
    require(running.returncode == 0, f"{case.title}: the command failed")
    return peak


def largest() -> str:
    case = prism_suite.LARGEST
    own, storm = raced("run", "mean", case)
    own = own._replace(memory=max(own.memory, joint_peak(case)))
    figures = (("time", "seconds", duration), ("peak memory", "memory", "{:,} kB".format))
    rows = [
        [title, shown(a := getattr(own, key)), shown(b := getattr(storm, key)), f"{a / b:.2f}"]
        for title, key, shown in figures
    ]
    return table([case.title, "`returnci run`", "Storm's mean", "ratio"], rows)


def against_storm() -> str:
    if FOLDER not in os.environ:
        return f"Skipped: set {FOLDER} to a folder with the models of the PRISM benchmark suite."
    compileall.compile_dir(ROOT / "returnci", quiet=1)  # as installing does
    loading, bare = in_turns(*(partial(python, "-c", c) for c in (LIBRARIES, "")), repeats=5)
    imports = loading.seconds - bare.seconds
    parts = [
        f"Importing the libraries, stormpy aside, takes {duration(imports)}.",
        versus("run", "fixed", prism_suite.FOR_RUN, imports),
        versus("optimize", "best", prism_suite.FOR_OPTIMIZE, imports),
        largest(),
    ]
    return "\n\n".join(parts)


def with_figures(release: Path) -> Finished:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "example1"
        done = python("-m", "returnci", *RUN.split(), "--out", str(out), within=release)
        require(any(out.rglob("*.png")), f"returnci {RUN} drew no figure")
    return done


def run() -> str:
    releases = {"": ROOT} | ({", before": Path(os.environ[BEFORE])} if BEFORE in os.environ else {})
    for release in releases.values():
        compileall.compile_dir(release / "returnci", quiet=1)
    rivals = {f"`returnci {RUN}`{when}": partial(with_figures, at) for when, at in releases.items()}
    rivals[f"`returnci {BOUNDS}`"] = partial(python, "-m", "returnci", *BOUNDS.split())
    found = zip(rivals, in_turns(*rivals.values(), repeats=15), strict=True)
    return table(["command", "time"], [[name, duration(done.seconds)] for name, done in found])
