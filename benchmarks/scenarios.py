"""Scenarios, drawn parameters and portfolios: against a loop of runs, in size, and against
vectorised simulation."""

import math
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

import returnci
from benchmarks.timing import duration, once, require, table
from returnci.config.loading import load
from tests import shared_cases as cases

LOOPED, CLASSES, SCENARIOS, LEVEL = 10, 20, 200, 0.999
SIMULATED = 2e8  # loans, in all the sums that are timed


def against_a_loop() -> str:
    config, rows = cases.sick_sicker(), []
    returnci.run(config | {"draws": 50})  # for the imports
    values = load(config).config.valuation()
    fixed = [{name: float(x) for name, x in values.case(i).named.items()} for i in range(LOOPED)]
    for name, runs in ("the default check by simulation", 1000), ("no simulation", 0):
        own = config | {"simulation": {"trajectories": runs}}
        whole = once(partial(returnci.run, own))
        loop = [once(partial(returnci.run, own | {"parameters": x})).seconds for x in fixed]
        each = sum(loop) / LOOPED
        require(abs(whole.result.best.high / 90.46e6 - 1) < 0.02, "the ceiling is far from true")
        ratio = f"{1000 * each / whole.seconds:.0f}"
        rows.append([name, duration(whole.seconds), duration(each), ratio])
    header = ["Sick-Sicker, 500 patients", "1,000 draws", "`run` for one draw", "loop / batch"]
    return table(header, rows)


def book(folder: Path, size: int) -> tuple[dict, np.ndarray, np.ndarray, np.ndarray]:
    """The config; each scenario's weight, and its chance for each loan; and the exposures."""
    rng, chances = np.random.default_rng(size), np.geomspace(0.001, 0.1, CLASSES)
    grade, exposure = np.arange(size) % CLASSES, rng.lognormal(11, 0.8, size).round(2)
    rows = [f"g{each},{amount}" for each, amount in zip(grade, exposure, strict=True)]
    (path := folder / f"{size}.csv").write_text("\n".join(["start,exposure", *rows]))
    scenarios = cases.normal_scenarios(SCENARIOS)
    weights, z = np.array([[each["weight"], each["z"]] for each in scenarios["scenarios"]]).T
    by_class = stats.norm.cdf((stats.norm.ppf(chances) - 0.2**0.5 * z[:, None]) / 0.8**0.5)
    typed = {f"g{at}": cases.FACTOR.format(chance) for at, chance in enumerate(chances.tolist())}
    config = cases.loans(typed, copies=str(path), delta=round(1 - LEVEL, 9), **scenarios)
    return config, weights, by_class[:, grade].astype(np.float32), exposure.astype(np.float32)


def simulated(weights: np.ndarray, chances: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    rng, sums = np.random.default_rng(0), []
    size = max(1, 200_000 // len(exposure)), len(exposure)
    for drawn in rng.choice(len(weights), (int(SIMULATED / math.prod(size)), size[0]), p=weights):
        sums.append((rng.random(size, np.float32) < chances[drawn]) @ exposure)
    return np.concatenate(sums)


def sums_needed(
    gap: float, weights: np.ndarray, chances: np.ndarray, exposure: np.ndarray
) -> float:
    """For an order statistic's 95% interval to be as narrow as this gap.

    The density near the quantile is that of a normal law in each scenario.
    """
    means, stds = chances @ exposure, np.sqrt(chances * (1 - chances) @ exposure**2) + 1
    x = np.linspace(0, exposure.sum(), 5000)
    tail = weights @ stats.norm.sf(x, means[:, None], stds[:, None])
    near, far = np.interp([-1.5 * (1 - LEVEL), -(1 - LEVEL) / 1.5], -tail, x)
    density = (1 - LEVEL) * math.log(1.5**2) / (far - near)
    return LEVEL * (1 - LEVEL) * (2 * 1.96 / (density * gap)) ** 2


def portfolios() -> str:
    rows, first = [], None
    with tempfile.TemporaryDirectory() as folder:
        for size in (1_000, 10_000):
            config, *arrays = book(Path(folder), size)
            tracemalloc.start()
            returnci.run(config)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            ours, theirs = once(partial(returnci.run, config)), once(partial(simulated, *arrays))
            best, sums, first = ours.result.best, theirs.result, first or ours.seconds
            require(not ours.result.notes, f"{size} loans: {ours.result.notes}")
            tails = (sums > best.high).sum(), (sums >= best.inner_high).sum()
            least, most = stats.binom.interval(0.999, len(sums), 1 - LEVEL)
            require(tails[0] <= most and least <= tails[1], "the simulation disagrees")
            needed = sums_needed(best.high - best.inner_high, *arrays)
            seconds = theirs.seconds * needed / len(sums)
            times = duration(ours.seconds), f"{ours.seconds / first:.1f}", f"{peak / 1e6:.0f} MB"
            gap = f"{1 - best.inner_high / best.high:.2%}"
            rivals = f"{needed:,.0f}", duration(seconds), f"{seconds / ours.seconds:.0f}"
            rows.append([f"{size:,}", *times, gap, *rivals])
    header = ["loans", "time", "x 1,000 loans", "peak memory", "gap"]
    return table([*header, "sums to match it", "their time, scaled", "numpy / returnci"], rows)


def run() -> str:
    return f"{against_a_loop()}\n\n{portfolios()}"
