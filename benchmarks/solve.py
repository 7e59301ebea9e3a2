"""The optimal policy and its values to 1e-8, beside QuantEcon's `DiscreteDP`.

Both sides start from a model that is already built. QuantEcon runs modified policy iteration with
several numbers of sweeps, k, and the fastest counts. Its policy iteration enters only on the small
model: on the large ones it needs a sparse LU factorisation for every policy.
"""

import sys
from functools import partial

import numpy as np
from quantecon.markov import DiscreteDP

import returnci
from benchmarks import models
from benchmarks.timing import duration, fastest, race, require, table, verdict

TOLERANCE = 1e-8
# Title, model, gamma, the values of k, and repeats.
CASES = [
    ("100,000 random states", models.random_sparse, 0.99, (3, 5, 10, 20), 7),
    ("300 x 300 grid", models.slippery_grid, 0.999, (3, 5, 10, 20), 3),
    ("Example 2", models.example2, 0.99, (2, 3, 5, 10, 20), 101),
]


def peers(model: models.Arrays, gamma: float, sweeps: tuple[int, ...]) -> dict:
    if model.dense:
        kernel = model.transitions.toarray().reshape(*model.rewards.shape, -1)
        problem = DiscreteDP(model.rewards, kernel, gamma)
    else:
        pairs = np.divmod(np.arange(model.rewards.size), model.rewards.shape[1])
        problem = DiscreteDP(model.rewards.ravel(), model.transitions, gamma, *pairs)
    # Its values are within epsilon / 2, and by default it stops silently after 250 iterations.
    solve = partial(problem.solve, epsilon=2 * TOLERANCE, max_iter=sys.maxsize)
    methods = {f"modified, k = {k}": partial(solve, "mpi", k=k) for k in sweeps}
    return methods | ({"policy iteration": partial(solve, "pi")} if model.dense else {})


def compare(title: str, build, gamma: float, sweeps: tuple[int, ...], repeats: int) -> list[str]:
    model = build()
    methods = peers(model, gamma, sweeps)
    method = fastest(methods, repeats // 2)
    rivals = {"returnci": partial(returnci.solve, model.mdp(), gamma), method: methods[method]}
    ours, peer = race(rivals, repeats).values()
    require(ours.result.error_bound <= TOLERANCE, f"{title}: the error bound is too large")
    gap = np.abs(peer.result.v - ours.result.values).max()
    require(gap <= 2 * TOLERANCE, f"{title}: the values differ by {gap:.2g}")
    theirs = peer.seconds
    return [
        f"{title}, gamma {gamma}",
        duration(ours.seconds),
        f"{duration(theirs)} ({method})",
        f"{theirs / ours.seconds:.2f}",
        verdict("1", theirs >= ours.seconds),
        f"{gap:.1e}",
    ]


def run() -> str:
    header = ["model", "returnci", "QuantEcon's best", "speed-up", "target", "largest difference"]
    return table(header, [compare(*case) for case in CASES])
