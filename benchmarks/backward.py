"""Backward induction over 100 steps, beside QuantEcon's `backward_induction`.

Both sides start from a model that is already built, and return every step's policy and values.
"""

import time

import numpy as np
from quantecon.markov import DiscreteDP, backward_induction

import returnci
from benchmarks import models
from benchmarks.timing import duration, require, table

STEPS, GAMMA, REPEATS = 100, 0.99, 3


def run() -> str:
    model = models.random_sparse()
    pairs = np.divmod(np.arange(model.rewards.size), model.rewards.shape[1])
    peer = DiscreteDP(model.rewards.ravel(), model.transitions, GAMMA, *pairs)
    mdp = returnci.MDP.from_arrays(model.transitions, model.rewards, layout="sas")
    rivals = {
        "returnci": lambda: returnci.solve(mdp, GAMMA, horizon=STEPS).values,
        "QuantEcon": lambda: backward_induction(peer, STEPS)[0],
    }
    ours, theirs = (rival() for rival in rivals.values())
    require(np.abs(ours - theirs).max() < 1e-8, "the values by step differ")
    # returnci may use several threads, so processor time is shown beside the time that passes.
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in rivals}
    for _ in range(REPEATS):
        for name, rival in rivals.items():
            wall, processor = time.perf_counter(), time.process_time()
            rival()
            times[name].append((time.perf_counter() - wall, time.process_time() - processor))
    medians = {name: np.median(each, axis=0) for name, each in times.items()}
    rows = [(name, *map(duration, each)) for name, each in medians.items()]
    return table(("100,000 random states, 100 steps", "wall clock", "processor"), rows)
