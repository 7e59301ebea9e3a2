"""The optimal policy and its values to 1e-8, beside QuantEcon's `DiscreteDP` and mdpsolver.

Every side starts from a model that is already built. What returnci derives from the model alone it
keeps from the warm-up call, so its first solve is shown too. QuantEcon runs modified policy
iteration with several numbers of sweeps, k, and the fastest counts. Its policy iteration enters
only on the small model: on the large ones it needs a sparse LU factorisation for every policy.

mdpsolver runs value iteration and modified policy iteration: on one thread, on all, and with
Gauss-Seidel updates. Its fastest single run counts. Its policy iteration and its over-relaxation
(at 1.1) won on none of these models.
"""

import multiprocessing
import sys
from functools import partial
from itertools import pairwise

import mdpsolver
import numpy as np
from quantecon.markov import DiscreteDP

import returnci
from benchmarks import models
from benchmarks.timing import Timing, duration, fastest, once, race, require, table

TOLERANCE = 1e-8
PATIENCE = 60.0  # seconds, for mdpsolver
ALGORITHMS = {
    "value iteration": {"algorithm": "vi"},
    **{f"modified, k = {k}": {"algorithm": "mpi", "parIterLim": k} for k in (3, 10, 30)},
}
UPDATES = {
    "one thread": {"parallel": False},
    "all threads": {"parallel": True},
    "Gauss-Seidel": {"update": "gs"},
}
MDPSOLVER = {f"{a}, {u}": ALGORITHMS[a] | UPDATES[u] for a in ALGORITHMS for u in UPDATES}
# Title, model, gamma, the values of k, repeats, and the method of mdpsolver to try first.
PLAIN, IN_PLACE = "modified, k = 3, one thread", "modified, k = 10, Gauss-Seidel"
CASES = [
    ("100,000 random states", models.random_sparse, 0.99, (3, 5, 10, 20), 7, PLAIN),
    ("300 x 300 grid", models.slippery_grid, 0.999, (3, 5, 10, 20), 3, IN_PLACE),
    ("Example 2", models.example2, 0.99, (2, 3, 5, 10, 20), 101, PLAIN),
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


def nested(model: models.Arrays, entries: np.ndarray) -> list:
    """By state, action and outcome."""
    flat, actions = entries.tolist(), model.rewards.shape[1]
    rows = [flat[begin:end] for begin, end in pairwise(model.transitions.indptr.tolist())]
    return [rows[begin : begin + actions] for begin in range(0, len(rows), actions)]


def run_mdpsolver(problem: dict, options: dict, pipe) -> None:
    solver = mdpsolver.model()  # A used one would start from its last answer.
    solver.mdp(**problem)
    pipe.send("built")
    seconds = once(partial(solver.solve, tolerance=TOLERANCE, **options)).seconds
    pipe.send(seconds)
    pipe.send(np.array(solver.getValueVector()))


def best_of_mdpsolver(model: models.Arrays, gamma: float, method: str) -> tuple[str, Timing | None]:
    """Each method runs in a process of its own, which is stopped once it cannot win.

    If the first method outlasts our patience, the others are not tried.
    """
    problem = {
        "discount": gamma,
        "rewards": model.rewards.tolist(),
        "tranMatProbs": nested(model, model.transitions.data),
        "tranMatColumns": nested(model, model.transitions.indices),
    }
    context, best = multiprocessing.get_context("fork"), None
    for name, options in ({method: {}} | MDPSOLVER).items():
        here, there = context.Pipe()
        child = context.Process(target=run_mdpsolver, args=(problem, options, there), daemon=True)
        child.start()
        there.close()
        here.recv()
        if here.poll(best.seconds if best else PATIENCE):
            timing = Timing(here.recv(), here.recv())
            if best is None or timing.seconds < best.seconds:
                method, best = name, timing
        child.kill()
        child.join()
        if best is None:
            break
    return method, best


def compare(
    title: str, build, gamma: float, sweeps: tuple[int, ...], repeats: int, lead: str
) -> list[list]:
    model = build()
    methods = peers(model, gamma, sweeps)
    method = fastest(methods, repeats // 2)
    solve = partial(returnci.solve, model.mdp(), gamma)
    first = once(solve)
    ours, peer = race({"returnci": solve, method: methods[method]}, repeats).values()
    require(ours.result.error_bound <= TOLERANCE, f"{title}: the error bound is too large")
    start = [f"{title}, gamma {gamma}", f"{duration(ours.seconds)} ({duration(first.seconds)})"]

    def row(name: str, method: str, theirs: Timing | None) -> list[str]:
        ratio = (theirs.seconds if theirs else PATIENCE) / ours.seconds
        if theirs is None:
            return [
                *start,
                f"{name}, over {PATIENCE:.0f} s ({method})",
                f"over {ratio:.0f}",
                "",
            ]
        gap = np.abs(theirs.result - ours.result.values).max()
        require(gap <= 2 * TOLERANCE, f"{title}: the values of {name} differ by {gap:.2g}")
        time = f"{name}, {duration(theirs.seconds)} ({method})"
        return [*start, time, f"{ratio:.2f}", f"{gap:.1e}"]

    return [
        row("QuantEcon", method, Timing(peer.seconds, peer.result.v)),
        row("mdpsolver", *best_of_mdpsolver(model, gamma, lead)),
    ]


def run() -> str:
    header = ["model", "returnci (first solve)", "peer's best", "speed-up"]
    rows = [row for case in CASES for row in compare(*case)]
    return table([*header, "largest difference"], rows)
