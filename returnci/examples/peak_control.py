"""Example 1: a random walk on -limit..limit that can be pushed toward 0, at a cost."""

from typing import Any

import numpy as np

from returnci.model.mdp import MDP
from returnci.systems.finite.model import Model

LIMIT = 3  # as in the paper
CONTROL_COST = 4.0  # as in the paper

_ASSUMED = (
    "The paper's text does not give Example 1's transition probabilities. These are assumed: the "
    '"peak control" example of Aditya Mahajan\'s notes on stochastic control, on a wider range.'
)


def peak_control(limit: int = LIMIT, control_cost: float = CONTROL_COST, start: Any = 0) -> Model:
    state, action, move = (
        axis.ravel()
        for axis in np.meshgrid(np.arange(-limit, limit + 1), [0, 1], [-1, 0, 1], indexing="ij")
    )
    free = np.where(move == 0, 0, 1 / 2)
    pushed = np.select([move == 0, move == -np.sign(state)], [0, 3 / 4], 1 / 4)
    held = np.where(move == 0, 1 / 2, 1 / 4)
    mdp = MDP.from_outcomes(
        state,
        action,
        np.clip(state + move, -limit, limit),
        np.select([action == 0, state == 0], [free, held], pushed),
        0.0 - (state**2 + control_cost * action),
        start=start,
    )
    return Model(mdp, "peak control (Example 1)", notes=(_ASSUMED,))
