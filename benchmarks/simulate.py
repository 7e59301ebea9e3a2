"""The returns of 100,000 runs of 100 steps, beside QuantEcon's `MarkovChain`.

Each side starts from its model and the optimal policy, and builds its sampling tables on the clock.
QuantEcon gives paths of states, so its time includes one lookup and one product to get returns.
"""

import math
from functools import partial

import numpy as np
from quantecon import MarkovChain

import returnci
from benchmarks import models
from benchmarks.timing import duration, fastest, race, require, table

RUNS, STEPS, GAMMA = 100_000, 100, 0.99
# Title, model, and the speed-up to reach.
CASES = [
    ("7 states (Example 1)", models.example1),
    ("400 states (Example 2's grid)", models.example2),
    ("100,000 random states", models.random_sparse),
]


def ours(mdp: returnci.MDP, policy: np.ndarray) -> np.ndarray:
    return returnci.simulate(mdp, policy, GAMMA, horizon=STEPS, trajectories=RUNS, rng=0).returns


def theirs(kernel, rewards: np.ndarray, start: int) -> np.ndarray:
    rng = np.random.default_rng(1)
    paths = MarkovChain(kernel).simulate_indices(STEPS, start, num_reps=RUNS, random_state=rng)
    return rewards.take(paths) @ GAMMA ** np.arange(STEPS)


def compare(title: str, build) -> list[str]:
    model = build()
    mdp = model.mdp()
    policy = returnci.solve(mdp, GAMMA).policy
    rows = np.arange(len(policy)) * model.rewards.shape[1] + policy
    kernel, rewards = model.transitions[rows], model.rewards.ravel()[rows]
    forms = {"sparse": kernel} | ({"dense": kernel.toarray()} if model.dense else {})
    peers = {name: partial(theirs, form, rewards, model.start) for name, form in forms.items()}
    form = fastest(peers)
    own, peer = race({"returnci": partial(ours, mdp, policy), form: peers[form]}).values()
    error = math.sqrt((own.result.var() + peer.result.var()) / RUNS)
    gap = abs(own.result.mean() - peer.result.mean()) / error
    require(gap <= 4, f"{title}: the means differ by {gap:.1f} standard errors")
    ratio = peer.seconds / own.seconds
    return [
        title,
        duration(own.seconds),
        f"{duration(peer.seconds)} ({form})",
        f"{ratio:.2f}",
        f"{own.result.mean():.2f}, {peer.result.mean():.2f}",
    ]


def run() -> str:
    header = ["model", "returnci", "QuantEcon's best", "speed-up", "means"]
    return table(header, [compare(*case) for case in CASES])
