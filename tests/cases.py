"""Small models for the tests, and the product's view of them."""

import math

import numpy as np
from oracle import Case

import returnci


def single(rewards, chances, gamma, horizon):
    """One state that pays a random reward at each step."""
    rows = [(0, 0, 0, p, r) for r, p in zip(rewards, chances, strict=True)]
    return Case(rows, {0: 1.0}, {0: {0: 1.0}}, gamma, horizon)


def process(rows, gamma, horizon, start=None):
    """From rows of (state, next state, probability, reward)."""
    policy = {state: {0: 1.0} for state, *_ in rows}
    rows = [(state, 0, *rest) for state, *rest in rows]
    return Case(rows, start or {rows[0][0]: 1.0}, policy, gamma, horizon)


def built(case):
    """The model, and the policy as an array of probabilities."""
    ends = ["end"] if any(row[2] == "end" for row in case.rows) else []
    mdp = returnci.MDP.from_outcomes(*zip(*case.rows, strict=True), terminal=ends, start=case.start)
    policy = [[case.policy.get(s, {}).get(a, 0.0) for a in mdp.actions] for s in mdp.states]
    return mdp, np.array(policy)


def interval(case, **options):
    return returnci.interval(*built(case), case.gamma, horizon=case.horizon, **options)


def config(case, **keys):
    """For `returnci.run`, under the uniform policy."""
    ends = ["end"] if any(row[2] == "end" for row in case.rows) else []
    return {
        "model": {"kind": "table", "rows": [list(row) for row in case.rows], "terminal": ends},
        "policy": "uniform",
        "start": case.start,
        "gamma": case.gamma,
        "horizon": "inf" if case.horizon == math.inf else case.horizon,
        "simulation": {"trajectories": 0},
        **keys,
    }


def _chances(rng, count, rare):
    weights = rng.uniform(0.05, 1, count)
    if rare:
        weights[1:] *= np.where(rng.random(count - 1) < 0.4, 10 ** rng.uniform(-9, -1), 1)
    elif rng.random() < 0.2:
        weights[:] = 1
    return (weights / weights.sum()).tolist()


def hostile(seed):
    """A random chain with heavy tails, tiny probabilities, or a large offset or tiny scale."""
    rng = np.random.default_rng(seed)
    size, rare, ending = int(rng.integers(1, 5)), rng.random() < 0.5, rng.random() < 0.4
    draw = rng.choice(
        [
            rng.normal,
            rng.standard_cauchy,
            lambda: float(rng.integers(-3, 4)),
            lambda: float(rng.integers(0, 4)) / 10,
            lambda: float(rng.random() < 0.3),
            lambda: rng.normal() * 10 ** rng.uniform(0, 6),
        ]
    )
    offset, scale = [(0, 1), (0, 1), (1e7, 1), (-1e7, 1), (0, 1e-9), (1, 1e-9)][rng.integers(6)]
    paid_for = rng.choice(["state", "next state", "outcome"])
    fixed = {state: draw() for state in [*range(size), "end"]}
    horizon = math.inf if rng.random() < 0.2 else int(rng.integers(1, 7))
    gamma = float(rng.choice([0.1, 0.3, 1] if horizon == math.inf else [0.5, 0.9, 0.99, 1]))
    must_end = horizon == math.inf and gamma == 1
    rows = []
    for state in range(size):
        count = int(rng.integers(2 if size == 1 else 1, 4))
        for index, chance in enumerate(_chances(rng, count, rare)):
            ends = (must_end and index == 0) or (ending and rng.random() < 0.25)
            after = "end" if ends else int(rng.integers(size))
            reward = (
                draw() if paid_for == "outcome" else fixed[state if paid_for == "state" else after]
            )
            if chance < 1e-3 and paid_for == "outcome" and rng.random() < 0.5:
                reward *= 10 ** rng.uniform(1, 9)
            rows.append((state, after, chance, offset + scale * float(reward)))
    start = dict(enumerate(_chances(rng, size, rare))) if rng.random() < 0.3 else None
    return process(rows, gamma, horizon, start)
