"""`sharp` on laws that are long, lumpy or heavy-tailed, at the default tolerance and budget."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import stats

import returnci
from benchmarks import models
from benchmarks.timing import duration, table


@dataclass(frozen=True)
class Case:
    rows: list | Callable  # of (state, next state, probability, reward), or what builds a model
    gamma: float = 1.0
    options: dict = field(default_factory=dict)
    start: object = 0

    def interval(self) -> tuple[returnci.Interval, float]:
        """With the processor time that it took."""
        if callable(self.rows):
            mdp = self.rows().mdp()
            policy = returnci.solve(mdp, self.gamma).policy
        else:
            state, after, chance, reward = zip(*self.rows, strict=True)
            ends = ["end"] if "end" in after else []
            mdp = returnci.MDP.from_outcomes(
                state, [0] * len(state), after, chance, reward, terminal=ends, start=self.start
            )
            policy = np.ones((len(mdp.states), 1))
        begin = time.process_time()
        found = returnci.interval(mdp, policy, self.gamma, **self.options)
        return found, time.process_time() - begin


def met(interval: returnci.Interval) -> bool:
    return not any("did not reach" in note or "equals delta" in note for note in interval.notes)


def aggregate_claims() -> Case:
    """A Poisson count, held in the state, of lognormal sizes that are rounded up."""
    law = stats.lognorm(2)
    sizes = np.unique(np.ceil(np.geomspace(1, law.isf(1e-10), 300)))
    chances = -np.diff(np.concatenate([[1], law.sf(sizes[:-1]), [0]]))
    rows = [(n, n - 1, p, x) for n in range(1, 171) for p, x in zip(chances, sizes, strict=True)]
    counts = stats.poisson(100).pmf(np.arange(171))
    start = dict(enumerate((counts / counts.sum()).tolist()))
    return Case([*rows, (0, "end", 1, 0)], 1, {"side": "upper", "delta": 1e-3}, start)


def cases() -> Iterator[tuple[str, Case]]:
    upper, hundred = {"side": "upper"}, {"horizon": 100}
    yield "A long geometric run", Case([(0, 0, 1 - 1e-5, 1), (0, "end", 1e-5, 1)], 1, upper)
    yield "A long walk", Case([(0, 0, 0.5, 1), (0, 0, 0.4999, -0.7), (0, "end", 1e-4, 0)])
    ring = [(s, s + 1, 1, 1) for s in range(999)] + [(999, 0, 0.5, 1), (999, "end", 0.5, 1)]
    yield "A ring of 1,000 states", Case(ring, 1, upper)
    yield "Aggregate claims", aggregate_claims()
    yield "Rare claims", Case([(0, 0, 0.9998, 1), (0, 0, 1e-4, -500), (0, 0, 1e-4, -1300)], 0.99)
    ruin = [(0, 0, 0.5, 1), (0, 0, 0.49976, 1.7), (0, 0, 0.00024, -1e5)]
    yield "A ruin just under the level", Case(ruin, 0.99, hundred)
    yield "Example 1 at gamma 0.9999", Case(models.example1, 0.9999, {"horizon": math.inf})
    cliff = [(0, 0, 0.85, 9), (0, 1, 0.15, 7), (1, 0, 1, -4)]
    yield "Too many atoms, at horizon 30", Case(cliff, 0.95, {"horizon": 30})
    yield "A paying trap", Case([(0, "end", 0.99, 1), (0, 1, 0.01, 1), (1, 1, 1, 1)], 1, upper)
    yield "100,000 random states", Case(models.random_sparse, 0.99, hundred)


def run() -> str:
    rows = []
    for title, case in cases():
        found, seconds = case.interval()
        ends = f"[{found.low:.6g}, {found.high:.6g}]"
        rows.append([title, ends, "yes" if met(found) else "no", duration(seconds)])
    return table(["model", "interval", "within the tolerance", "processor time"], rows)
