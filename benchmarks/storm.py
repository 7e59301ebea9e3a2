"""The 95% quantile on the PRISM benchmark suite, against Storm. Times are processor seconds.

Each side starts from a built model: for a fixed policy, the chain that the mean-optimal policy
makes. Storm runs in a child process with a limit, since its `quantile` does not always return.
"""

import math
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.prism_suite import CASES, FOLDER, Case
from benchmarks.timing import Timing, duration, require, table
from returnci.bounds.problem import Problem
from returnci.bounds.sharp import sharp
from returnci.core.settings import Question
from returnci.optimizer import by_levels
from returnci.optimizer.optimization import Optimization
from returnci.solver import solving
from returnci.solver.rules import OPTIMAL, Terms

LIMIT = 10  # seconds for one of Storm's queries
REPEATS, ENOUGH = (
    5,
    1.0,
)  # The least of so many times counts, or of as many as fit in these seconds.


def timed(work: Callable[[], Any]) -> Timing:
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < ENOUGH:
        begin = time.process_time()
        result = work()
        times.append(time.process_time() - begin)
    return Timing(min(times), result)


def _storm_answers(case: Case, best: bool, pipe: Connection) -> None:
    from benchmarks.storm_script import Built

    with tempfile.TemporaryDirectory() as folder:
        built = Built(case.written(folder))
    if not best:
        pipe.send(built.mean(follow=bool(case.objective)))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for level in (0.95,) if best else (0.95, 0.999):
        quantile = built.quantile(level)

        def answer(quantile: Callable[[], float] = quantile) -> float:
            most = math.ceil(time.process_time()) + LIMIT
            resource.setrlimit(resource.RLIMIT_CPU, (most, resource.RLIM_INFINITY))
            return quantile()

        pipe.send(timed(answer) if level == 0.95 else answer())


def storm(case: Case, best: bool) -> list[Any]:
    """What it found before any limit: the mean, the timed 95% quantile and the 99.9% one."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_storm_answers, args=(case, best, theirs))
    child.start()
    theirs.close()
    answers = []
    try:
        while True:
            answers.append(ours.recv())
    except EOFError:
        child.join()
    require(child.exitcode is not None and child.exitcode <= 0, f"Storm failed on {case.title}")
    return answers


def agree(case: Case, ours: float, theirs: float, error: float = 1e-9) -> None:
    require(math.isclose(ours, theirs, rel_tol=error), f"{case.title}: {ours}, Storm {theirs}")


def compared(ours: Timing, theirs: Timing | None, races: list[tuple[float, float]]) -> list[str]:
    if theirs is None:
        return [duration(ours.seconds), f"no answer in {LIMIT} s", ""]
    races.append((ours.seconds, theirs.seconds))
    times = duration(ours.seconds), duration(theirs.seconds)
    return [*times, f"{theirs.seconds / ours.seconds:.1f}"]


def summary(races: list[tuple[float, float]]) -> str:
    mean = statistics.geometric_mean(theirs / ours for ours, theirs in races)
    wins = sum(theirs < ours for ours, theirs in races)
    return f"Storm answered {len(races)} and was faster on {wins}. Geometric mean: {mean:.1f}."


def fixed_row(case: Case, model: Any, races: list[tuple[float, float]]) -> list[str]:
    subject = model.under(Terms(OPTIMAL, 1.0, None, case.objective or "minimize"))

    def ceiling(delta: float) -> Any:
        """A copy of the chain, so that nothing is remembered."""
        problem = Problem(replace(subject.chain), 1.0, math.inf)
        return sharp(problem, Question(delta, "upper"))

    ours, far = timed(lambda: ceiling(0.05)), ceiling(0.001)
    mean, theirs, their_far = [*storm(case, best=False), None, None][:3]
    agree(case, subject.law.mean, mean, 1e-4)  # Storm's default solver has about that error.
    for found, known in ((ours.result, theirs and theirs.result), (far, their_far)):
        agree(case, found.high, found.inner_high if known is None else known)
    figures = f"{subject.law.mean:.9g}", f"{ours.result.high:.9g}, {far.high:.9g}"
    return [case.title, f"{len(model.mdp.states):,}", *figures, *compared(ours, theirs, races)]


def best_row(case: Case, model: Any, races: list[tuple[float, float]]) -> list[str]:
    usual = timed(lambda: solving.optimise(replace(model.mdp), 1.0, "minimize").rows)
    goal = 1.0, math.inf, "minimize", "floor", 0.0, 0.05, 0.01, 50.0, 1.0
    task = lambda: Optimization(replace(model.mdp), *goal)  # noqa: E731
    ours = timed(lambda: by_levels.search(task(), -math.inf, usual.result, must_end=True))
    (theirs,) = storm(case, best=True) or [None]
    agree(case, ours.result.guaranteed, -theirs.result if theirs else ours.result.unbeatable)
    agree(case, ours.result.guaranteed, ours.result.unbeatable)
    least = f"{-ours.result.guaranteed:.9g}"
    return [case.title, least, *compared(ours, theirs, races), duration(usual.seconds)]


def run() -> str:
    if FOLDER not in os.environ:
        return (
            f"Skipped: set {FOLDER} to a folder with {', '.join(sorted({c.file for c in CASES}))}."
        )
    fixed, best, fixed_races, best_races = [], [], [], []
    for case in CASES:
        model = case.model()
        fixed.append(fixed_row(case, model, fixed_races))
        if case.objective:
            best.append(best_row(case, model, best_races))
    rivals = ["returnci", "Storm", "times as fast"]
    return "\n\n".join(
        [
            table(["model", "states", "mean", "95%, 99.9%", *rivals], fixed),
            summary(fixed_races),
            table(["model", "best 95%", *rivals, "our mean-optimal policy"], best),
            summary(best_races),
        ]
    )


if __name__ == "__main__":
    print(run())
