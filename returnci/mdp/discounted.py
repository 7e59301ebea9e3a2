"""Modified policy iteration for gamma < 1, stopped by the span of the true residual.

There is no iteration cap. A policy that has stopped changing is evaluated in full, and the loop
ends when the residual meets the tolerance or only rounding is left to improve on.
"""

from itertools import count

import numpy as np

from returnci.mdp import segments
from returnci.mdp.choices import Choices, Optimum
from returnci.mdp.evaluation import Bellman, level, near_zero, spread
from returnci.mdp.segments import EPS, Floats, Ints

_SWEEPS = 8
_MOST_BATCHES = 4
# Sweeps alone can crawl when gamma is near 1, so evaluate in full at least this often.
_PATIENCE = 256


def optimise(choices: Choices, gamma: float, tolerance: float) -> Optimum:
    pinned = bool(choices.finished.any())
    target = tolerance * (1 - gamma) / 2
    values = np.zeros(len(choices.finished))
    previous: Ints | None = None
    evaluated: set[int] = set()
    for iteration in count(1):
        worth = choices.worth(values, gamma)
        best, rows = choices.greedy(worth)
        size = spread(best - values, pinned)
        if size <= max(target, choices.noise(rows, values)):
            break
        equation = choices.follow(rows, gamma, choices.finished)
        if iteration % _PATIENCE == 0 or (previous is not None and (rows == previous).all()):
            if (identity := hash(rows.tobytes())) in evaluated:
                break
            evaluated.add(identity)
            values = equation.refine(near_zero(best), target / 2)
        else:
            values = _sweep(equation, best, max(size / 64, target / 2))
        previous = rows
    return _certified(choices, gamma, values, worth, target / 2)


def _sweep(equation: Bellman, values: Floats, target: float) -> Floats:
    """Evaluate in part: until the change is small beside what the next improvement brings."""
    matrix = equation.matrix * equation.gamma
    for _ in range(_MOST_BATCHES):
        for _ in range(_SWEEPS):
            before, values = values, matrix @ values
            values += equation.reward
        if spread(values - before, equation.pinned) <= target:
            break
    return near_zero(values)


def _certified(
    choices: Choices, gamma: float, values: Floats, worth: Floats, slack: float
) -> Optimum:
    """Break ties, and bound the error against both the optimum and the chosen policy's values."""
    pinned = bool(choices.finished.any())
    noise = (choices.terms + 4) * EPS * (choices.reward_size + np.abs(values).max())
    ceiling, rows = choices.greedy(worth + noise)
    best, rows = choices.greedy(worth, max(slack, float(noise[rows].max())))
    extremes = np.array([(worth[rows] - noise[rows] - values).min(), (ceiling - values).max()])
    values = values + level(extremes, pinned) / (1 - gamma)
    error = spread(extremes, pinned) / (1 - gamma) + 4 * EPS * float(np.abs(values).max())
    return Optimum(
        rows, values, error, worth >= segments.spread_out(best - 2 * error, choices.first)
    )
