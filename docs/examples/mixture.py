"""A linear MDP whose state is a number in [0, 1]: Theorems 4 and 5 from sampled next states.

The next state is drawn from one of four Beta densities, and the features are the chances of each.
Given a path, this also saves the model on 50 cells: `python mixture.py configs/linear_mdp.npz`.
"""

import sys

import numpy as np
from scipy.special import betainc

import returnci

GAMMA, HORIZON, CELLS = 0.95, 100, 50
SHAPES = np.array([[2, 8], [4, 6], [6, 4], [8, 2]])
THETA = np.array([-1.0, 0.0, 1.0, -2.0])


def features(state, action):
    """Action 0 drifts up and action 1 pulls down. The features are binomial chances."""
    aim = np.where(action == 0, 0.3 + 0.6 * state, 0.7 * state)[..., None]
    k = np.arange(4)
    return np.array([1, 3, 3, 1]) * aim**k * (1 - aim) ** (3 - k)


def chosen(state):
    """The features under the policy that pulls down above one half."""
    return features(state, state > 0.5)


def step(state, rng):
    component = (rng.random((*state.shape, 1)) > chosen(state).cumsum(axis=-1)[..., :-1]).sum(-1)
    return rng.beta(*np.moveaxis(SHAPES[component], -1, 0))


def cells(count):
    """The midpoints, and each density's mass on each cell."""
    edges = np.linspace(0, 1, count + 1)
    return (edges[1:] + edges[:-1]) / 2, np.diff(betainc(*SHAPES.T[:, :, None], edges))


def main():
    rng = np.random.default_rng(0)
    # The weights solve four equations, whatever the number of states.
    points, mu = cells(20_000)
    weights = np.linalg.solve(np.eye(4) - GAMMA * mu @ chosen(points), THETA)

    sampled = np.repeat(np.linspace(0, 1, 41)[:, None], 5_000, axis=1)
    norm = np.linalg.norm(weights)
    found = returnci.sampled_radius(chosen(step(sampled, rng)), norm, GAMMA, horizon=HORIZON)
    print("estimate: ", found.estimate)
    print("guarantee:", found.guarantee)

    state, total = np.full(10_000, 0.5), 0.0
    centre = chosen(state) @ weights
    for t in range(HORIZON):
        total, state = total + GAMMA**t * chosen(state) @ THETA, step(state, rng)
    deviation = np.abs(total - centre + GAMMA**HORIZON * chosen(state) @ weights)
    print("covered:  ", np.mean(deviation <= found.guarantee.radius))
    print("95% within", np.quantile(deviation, 0.95))

    if len(sys.argv) > 1:
        points, mu = cells(CELLS)
        np.savez(sys.argv[1], phi=features(points[:, None], np.arange(2)), mu=mu, theta=THETA)


if __name__ == "__main__":
    main()
