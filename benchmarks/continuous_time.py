"""Continuous time: the 95% quantile of the time to a target, and sparse chains of growing size.

Storm has no such quantile, so its side is a root search over time-bounded queries, to the same
relative width. Each side starts from a built model. Times are processor seconds.
"""

import math
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import brentq

from benchmarks.prism_suite import FOLDER
from benchmarks.scale import peak_memory
from benchmarks.storm import timed
from benchmarks.timing import duration, require, table
from returnci.bounds.sharp import sharp
from returnci.core.results import Interval
from returnci.core.settings import Question
from returnci.formats import model_checker
from returnci.model import rates
from returnci.model.rewards import RandomRewards
from returnci.solver.rules import OPTIMAL, Terms
from returnci.systems.finite.rate_subject import RateModel

CASES = (
    ("tandem.sm", {"c": 5}, "sm=3"),
    ("poll5.sm", {}, "s=2 & a=1"),
    ("cluster.sm", {"N": 2}, '!"premium"'),
    ("embedded.sm", {"MAX_COUNT": 2}, '"down"'),
)
QUESTION = Question(0.05, "upper")


def ours(model: RateModel) -> Interval:
    return sharp(model.under(Terms(OPTIMAL, 1.0)), QUESTION)


def searching(file: str, constants: dict[str, int], goal: str) -> Any:
    """Storm's search: it doubles the time from 1 until the quantile is passed, then uses Brent."""
    import stormpy

    stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)
    program = stormpy.parse_prism_program(Path(os.environ[FOLDER], file), prism_compatibility=True)
    given = ",".join(f"{name}={value}" for name, value in constants.items())
    program, _ = stormpy.instantiate_constants(program, given)
    model = stormpy.build_model(program, stormpy.parse_property(f"P=? [F ({goal})]", program))

    def search() -> tuple[float, int]:
        known: dict[float, float] = {}

        def excess(limit: float) -> float:
            if limit not in known:
                query = stormpy.parse_property(f"P=? [F<={limit!r} ({goal})]", program)
                known[limit] = stormpy.model_checking(model, query).get_value(
                    model.initial_states[0]
                )
            return known[limit] - 0.95

        limit = 1.0
        while excess(limit) < 0:
            limit *= 2
        return brentq(excess, limit / 2, limit, rtol=QUESTION.tolerance / 2), len(known)

    return search


def race() -> str:
    rows, ratios = [], []
    for file, constants, goal in CASES:
        model = model_checker.load_rates(
            Path(os.environ[FOLDER], file), constants, "elapsed", goal, None
        )
        own, theirs = timed(partial(ours, model)), timed(searching(file, constants, goal))
        (root, queries), low, high = theirs.result, own.result.inner_high, own.result.high
        require(high - low <= 0.01 * high, f"{file} is not within the tolerance")
        require(math.isclose(root, high, rel_tol=0.015), f"{file}: {high}, Storm {root}")
        ratios.append(theirs.seconds / own.seconds)
        times = duration(own.seconds), duration(theirs.seconds)
        rows.append([file, goal, f"{low:.6g} to {high:.6g}", *times, queries, f"{ratios[-1]:.1f}"])
    header = ["model", "target", "quantile", "sharp", "Storm", "queries", "ratio"]
    return f"{table(header, rows)}\n\nGeometric mean: {statistics.geometric_mean(ratios):.1f}."


def sparse_chain(size: int, paid: bool) -> RateModel:
    """Each state has four random jumps, and ends the run at a low rate of its own."""
    rng = np.random.default_rng(0)
    source, target = np.repeat(np.arange(size), 5), rng.integers(size, size=(size, 5))
    rate, target[:, 0] = rng.uniform(0.5, 2, (size, 5)), size
    rate[:, 0] /= 20
    amounts = rng.integers(0, 3, rate.size) * float(paid)
    income, start = np.append(rng.uniform(0.5, 2, size), 0), np.eye(1, size + 1)[0]
    jumps = source, target.ravel(), rate.ravel(), RandomRewards.fixed(amounts)
    chain = rates.chain(*jumps, income, start, np.zeros(rate.size))
    return RateModel(chain, range(size + 1), income == 0, "sparse")


def measured(size: int, paid: bool) -> tuple[float, float, float]:
    """In a process of its own: the seconds, the width as a share, and the peak memory in GB."""
    ours(sparse_chain(100, paid))
    times = [timed(lambda: ours(sparse_chain(size, paid))) for _ in range(3)]
    seconds, found = min(each.seconds for each in times), times[0].result
    return seconds, 1 - found.inner_high / found.high, peak_memory() / 1e9


def scaling() -> str:
    rows = []
    for size in (10_000, 100_000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, width, memory = pool.submit(measured, size, False).result()
        rows.append([f"{size:,}", seconds, f"{width:.2%}", f"{memory:.2f} GB"])
    ratio = rows[1][1] / rows[0][1]
    rows = [[size, duration(seconds), *rest] for size, seconds, *rest in rows]
    header = ["states", "time", "bracket", "memory"]
    return f"{table(header, rows)}\n\nRatio of the times: {ratio:.1f}."


def run() -> str:
    skipped = f"Skipped the race: set {FOLDER} to a folder with {', '.join(c[0] for c in CASES)}."
    return f"{race() if FOLDER in os.environ else skipped}\n\n{scaling()}"
