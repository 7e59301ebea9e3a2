"""How often `sharp` reaches its tolerance on seeded models that its search was not tuned on.

MODELS in the environment sets how many are drawn.
"""

import math
import os
import statistics

import numpy as np
from scipy import stats

from benchmarks.hard_laws import Case, met
from benchmarks.timing import duration, table


def queue(rng: np.random.Generator, stop: float) -> list:
    """A finite buffer, with a holding cost, a fee for each service and a penalty for each loss."""
    size, load = int(rng.integers(3, 60)), rng.uniform(0.3, 1.2)
    hold, fee, loss = rng.uniform(0.01, 1), rng.uniform(0, 5), 10 ** rng.uniform(0, 2.5)
    arrive, rows = load / (1 + load), []
    for n in range(size + 1):
        rows.append((n, min(n + 1, size), arrive, -hold * n - loss * (n == size)))
        rows.append((n, max(n - 1, 0), 1 - arrive, -hold * n + fee * (n > 0)))
    return _stopping(rows, stop)


def reliability(rng: np.random.Generator, stop: float) -> list:
    """Redundant units that fail and are repaired one at a time. An outage is dear."""
    units, fail = int(rng.integers(2, 8)), 10 ** rng.uniform(-3, -1.2)
    repair, bill, outage = rng.uniform(0.05, 0.5), rng.uniform(1, 20), 10 ** rng.uniform(1, 4)
    rows = []
    for down in range(units + 1):
        worse, better = fail * (units - down), repair * (down > 0)
        earned = -outage if down == units else 1.0
        moves = [(1, worse, 0), (-1, better, bill), (0, 1 - worse - better, 0)]
        rows += [(down, down + move, p, earned - cost) for move, p, cost in moves if p > 0]
    return _stopping(rows, stop)


def claims(rng: np.random.Generator, stop: float) -> list:
    """A premium at each step, and claims whose rate depends on a regime."""
    law = (
        stats.pareto(rng.uniform(1.2, 3))
        if rng.random() < 0.5
        else stats.lognorm(rng.uniform(0.5, 2))
    )
    sizes = np.geomspace(law.ppf(0.1), law.isf(1e-6), int(rng.integers(4, 25)))
    chances = -np.diff(np.concatenate([[1], law.sf(sizes[:-1]), [0]]))
    rates, switch = 10 ** rng.uniform(-2.5, -0.4, 2), rng.uniform(0.01, 0.3)
    premium, rows = 1.2 * float(rates.mean() * (chances @ sizes)), []
    for regime, rate in enumerate(rates):
        rows.append((regime, regime, (1 - rate) * (1 - switch), premium))
        rows.append((regime, 1 - regime, (1 - rate) * switch, premium))
        rows += [
            (regime, regime, rate * p, premium - x) for p, x in zip(chances, sizes, strict=True)
        ]
    return _stopping(rows, stop)


def walk(rng: np.random.Generator, stop: float) -> list:
    """A biased walk between two barriers that end it, one with a prize and one with a fine."""
    reach, up = int(rng.integers(3, 40)), rng.uniform(0.4, 0.6)
    costs, ends = (
        rng.uniform(0, 1, 2 * reach),
        {reach: rng.uniform(0, 200), -reach: -rng.uniform(0, 200)},
    )
    return [
        (s, "end" if s + move in ends else s + move, p, ends.get(s + move, 0) - costs[s + reach])
        for s in range(1 - reach, reach)
        for move, p in ((1, up), (-1, 1 - up))
    ]


def _stopping(rows: list, stop: float) -> list:
    if stop == 0:
        return rows
    ending = [(s, "end", stop, 0.0) for s in dict.fromkeys(row[0] for row in rows)]
    return [(s, after, p * (1 - stop), r) for s, after, p, r in rows] + ending


FAMILIES = [queue, reliability, claims, walk]
FIRST_SEED = 300  # The search was tuned on the seeds below this.


def drawn(seed: int) -> tuple[str, Case]:
    rng, family = np.random.default_rng([15, seed]), FAMILIES[seed % len(FAMILIES)]
    gamma = float(rng.choice([0.5, 0.8, 0.9, 0.95, 0.99, 0.999, 1, 1]))
    horizon = math.inf if rng.random() < 0.5 else int(10 ** rng.uniform(1, 3))
    stop = 10 ** rng.uniform(-4, -1) if (gamma, horizon) == (1, math.inf) else 0.0
    options = {
        "horizon": horizon,
        "delta": float(rng.choice([0.1, 0.05, 1e-2, 1e-3, 1e-4, 1e-6])),
        "side": str(rng.choice(["both", "both", "lower", "upper"])),
    }
    return family.__name__, Case(family(rng, stop), gamma, options)


def run() -> str:
    times, misses, count = [], [], int(os.environ.get("MODELS", "300"))
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        family, case = drawn(seed)
        found, seconds = case.interval()
        times.append(seconds)
        if not met(found):
            misses.append([seed, family, case.gamma, *case.options.values(), found.notes[-1]])
    header = ["seed", "family", "gamma", "horizon", "delta", "side", "note"]
    return (
        f"{count - len(misses)} of {count} reach the tolerance. The median takes "
        f"{duration(statistics.median(times))} of processor time, and the slowest "
        f"{duration(max(times))}.\n\n{table(header, misses)}"
    )
