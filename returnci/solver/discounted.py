"""Modified policy iteration for gamma < 1, stopped by the span of the true residual.

There is no iteration cap. A policy that has stopped changing is evaluated in full, and the loop
ends when the residual meets the tolerance or only rounding is left to improve on.
"""

from itertools import count

import numpy as np

from returnci.numerics import graph, segments
from returnci.numerics.evaluation import Values, level, near_zero, spread
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.solver.choices import Choices, Optimum

# Speed only: however the values are found, their residual bounds their error.
_SWEEPS = 3
_MOST_BATCHES = 10
_PATIENCE = 256  # Sweeps can crawl when gamma is near 1, so evaluate in full at least this often.
_TRIAL_ROUNDS = 3  # If the residual has hardly shrunk by this round, start again from the goals.
# After so many rounds in a row that each change this small a share of the actions, try a leap.
_CRAWL_ROUNDS = 16
_CRAWL_SHARE = 0.01
_FEW_STATES = 32  # With this few, a full evaluation costs no more than sweeps.


def optimise(choices: Choices, gamma: float, tolerance: float) -> Optimum:
    pinned = bool(choices.finished.any())
    target = tolerance * (1 - gamma) / 2
    values = np.zeros(len(choices.finished))
    worth = choices.reward
    previous, settled = np.full(len(values), -1), 0
    crawled, wait = 0, _CRAWL_ROUNDS
    evaluated: set[int] = set()
    for iteration in count(1):
        best, rows = choices.greedy(worth)
        size = spread(best - values, pinned)
        goal = max(target, choices.noise(rows, values))
        if size <= goal:
            break
        changed = np.count_nonzero(rows != previous) / len(rows)
        settled = 0 if changed else settled + 1
        crawled = crawled + 1 if 0 < changed < _CRAWL_SHARE else 0
        ahead = None
        if iteration == 1:
            initial = size
        elif iteration == _TRIAL_ROUNDS and size > initial / 4 and choices.layers:
            ahead = choices.layers.values(gamma, target / 2)
        elif crawled >= wait:
            ahead = leap(choices, gamma, rows, best, rows != previous, tolerance)
            # Waiting longer each time keeps leaps that do not help from taking over.
            crawled, wait = 0, 2 * wait
        if ahead is not None:
            values = near_zero(ahead)
        elif iteration % _PATIENCE == 0 or settled > 1 or len(rows) <= _FEW_STATES:
            if (identity := hash(rows.tobytes())) in evaluated:
                break
            evaluated.add(identity)
            equation = choices.follow(rows, gamma, choices.finished)
            values = equation.refine(near_zero(best), target / 2)
        else:
            # The fewer actions change, the less the next improvement will bring.
            enough = size * changed / 4
            values = _sweep(choices, rows, gamma, best, max(enough, goal / 2))
        worth, previous = choices.worth(values, gamma), rows
    return _certified(choices, gamma, values, worth, target / 2)


def _sweep(choices: Choices, rows: Ints, gamma: float, values: Floats, enough: float) -> Floats:
    """Evaluate a policy in part, stopping early once a sweep changes little enough."""
    backup = choices.operator.following(rows, choices.reward[rows], gamma)
    pinned = bool(choices.finished.any())
    for _ in range(_MOST_BATCHES):
        for _ in range(_SWEEPS):
            before, values = values, backup(values)
        if spread(values - before, pinned) <= enough:
            break
    return near_zero(values)


def _certified(
    choices: Choices, gamma: float, values: Floats, worth: Floats, slack: float
) -> Optimum:
    """Break ties, and bound the error against both the optimum and the chosen policy's values."""
    pinned = bool(choices.finished.any())
    noise = dot_error(choices.terms) * (choices.reward_size + np.abs(values).max())
    ceiling, rows = choices.greedy(worth + noise)
    best, rows = choices.greedy(worth, max(slack, float(noise[rows].max())))
    extremes = np.array([(worth[rows] - noise[rows] - values).min(), (ceiling - values).max()])
    values = values + level(extremes, pinned) / (1 - gamma)
    error = spread(extremes, pinned) / (1 - gamma) + 4 * EPS * float(np.abs(values).max())
    return Optimum(
        rows, values, error, worth >= segments.spread_out(best - 2 * error, choices.first)
    )


def leap(
    choices: Choices, gamma: float, rows: Ints, values: Floats, news: Mask, tolerance: float
) -> Floats | None:
    """A way out when news of a distant reward spreads by one state a round. No bound rests on it.

    The states that have just changed their action are where the news has got to. Let every state
    that is worth less than they are head for better ones by a shortest path. Both that policy and
    the current one put a floor under the optimal values, and the iteration goes on from the higher
    floor in each state. None if heading for the news gains nothing.
    """

    def evaluated(policy: Ints) -> Values:
        return choices.follow(policy, gamma, choices.finished).solve(tolerance)

    distance = graph.steps_to(choices.edges(), values >= values[news].max())
    heading = np.isfinite(distance) & (distance > 0)
    _, nearest = choices.greedy(-(choices.matrix @ np.minimum(distance, len(rows))))
    trial = np.where(heading, nearest, rows)
    if (trial == rows).all():
        return None
    old, new = evaluated(rows), evaluated(trial)
    better = new.values - old.values > new.error_bound + old.error_bound
    return np.maximum(new.values, old.values) if better.any() else None
