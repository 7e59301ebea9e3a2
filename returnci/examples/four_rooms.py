"""Four Rooms: a slippery grid that pays 1 for every step that ends in its top-right cell."""

from typing import Any

import numpy as np

from returnci.model.mdp import MDP
from returnci.systems.finite.model import Model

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


def four_rooms(start: Any = None) -> Model:
    """A state is named by its row and column, from the top left. A move into a wall stays put."""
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
