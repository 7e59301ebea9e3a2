"""The built-in models: the paper's two examples, the chain of its first figure, and Four Rooms."""

from typing import Any

import numpy as np

from returnci.model.mdp import MDP
from returnci.systems.finite.model import Model

LIMIT = 3  # as in the paper
CONTROL_COST = 4.0  # as in the paper

_ASSUMED_MOVES = (
    "The paper's text does not give Example 1's transition probabilities. These are assumed: the "
    '"peak control" example of Aditya Mahajan\'s notes on stochastic control, on a wider range.'
)
_ASSUMED_REWARDS = (
    "The paper's text gives only the moves out of A. The rewards, and that B and C both return "
    "to A, are assumed."
)
_PLAN = """
.....#.....
.....#.....
...........
.....#.....
.....#.....
#.####.....
.....###.##
.....#.....
.....#.....
...........
.....#.....
"""
_MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
_INTENDED = 0.8  # the chance that a move goes where it was meant to
_START, _GOAL = "r10c0", "r0c10"


def peak_control(limit: int = LIMIT, control_cost: float = CONTROL_COST, start: Any = 0) -> Model:
    """Example 1: a random walk on -limit..limit that can be pushed toward 0, at a cost."""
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
    return Model(mdp, "peak control (Example 1)", notes=(_ASSUMED_MOVES,))


def remote_estimation(
    bound: float, transmit_cost: float, noise_std: float, cells: int, start: Any = 0
) -> Model:
    """Example 2: an estimation error that drifts until a costly transmission resets it.

    s' = clip((1 - a) s + noise, -bound, bound),    reward = -(transmit_cost a + (1 - a) s^2).
    """
    from returnci.systems.grid.continuous import on_grid
    from returnci.systems.grid.system import ContinuousSystem

    system = ContinuousSystem(
        lambda error, transmit: 0.0 if transmit else error,
        lambda error, transmit: -transmit_cost if transmit else -(error**2),
        noise_std=noise_std,
        low=-bound,
        high=bound,
        actions=(0, 1),
        cells=cells,
        start=start,
        drift_curvature=0,
        reward_curvature=2,
    )
    return on_grid(system, "remote estimation (Example 2)")


def skewed_chain(reward_a: float, reward_b: float, reward_c: float, start: Any) -> Model:
    """Figure 1: A leads to B with probability 0.1 and to C with 0.9."""
    mdp = MDP.from_outcomes(
        state=["A", "A", "B", "C"],
        action=None,
        next_state=["B", "C", "A", "A"],
        probability=[0.1, 0.9, 1, 1],
        reward=[reward_a, reward_a, reward_b, reward_c],
        start=start,
    )
    return Model(mdp, "skewed chain (Figure 1)", notes=(_ASSUMED_REWARDS,))


def four_rooms(start: Any = None) -> Model:
    """A slippery grid that pays 1 for every step that ends in its top-right cell.

    A state is named by its row and column, from the top left. A move into a wall stays put.
    """
    free = np.array([list(line) for line in _PLAN.split()]) == "."
    cells = np.argwhere(free)
    names = np.array([f"r{row}c{column}" for row, column in cells])
    number = np.full(np.add(free.shape, 2), -1)
    number[1:-1, 1:-1][free] = np.arange(len(cells))
    state, action, move = np.indices((len(cells), len(_MOVES), len(_MOVES))).reshape(3, -1)
    row, column = (cells[state] + 1 + np.array(list(_MOVES.values()))[move]).T
    after = np.where(number[row, column] < 0, state, number[row, column])
    mdp = MDP.from_outcomes(
        names[state].tolist(),
        np.array(list(_MOVES))[action].tolist(),
        names[after].tolist(),
        np.where(move == action, _INTENDED, (1 - _INTENDED) / 3),
        names[after] == _GOAL,
        start=_START if start is None else start,
    )
    return Model(mdp, "Four Rooms")
