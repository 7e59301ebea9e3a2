"""Policy iteration at gamma = 1: the best of the policies that end the run with probability 1.

It starts from such a policy and changes an action only for a gain larger than the error in the
values. If that ever closes a loop, the loop earns a positive mean reward, and the return diverges.
Smaller gains add up over a long run, so they are tried too, and kept if the values rise. What gain
is left enters the error bound, once for each step that a run of the chosen policy lasts.
"""

import numpy as np
from scipy import sparse

from returnci.errors import InputError, NotApplicable
from returnci.mdp import graph, segments
from returnci.mdp.choices import Choices, Optimum
from returnci.mdp.evaluation import Bellman, Values
from returnci.mdp.segments import Floats, Ints, Mask

_REMEDY = "Use a gamma below 1, or give a policy and a finite horizon."


def optimise(choices: Choices, starts: Mask) -> Optimum:
    ended = _ended(choices)
    allowed, distance = _sure_to_end(choices, ended)
    excluded = np.isinf(distance)
    if (excluded & starts).any():
        raise InputError(
            "at gamma = 1 no policy is sure to end the run, so the return diverges and there is no "
            f"optimum. {_REMEDY} If some states end a run, list them under `terminal`.",
            "gamma",
        )
    rows = _heading_for_the_end(choices, allowed, distance)
    record = -np.inf  # Each trial that is kept must beat the last, so rounding cannot cycle.
    while True:
        equation = choices.follow(rows, 1.0, ended | excluded)
        result = equation.solve(tolerance=0.0)
        worth = np.where(allowed, choices.worth(result.values, 1.0), -np.inf)
        noise = choices.noise(rows, result.values)
        margin = 2 * (result.error_bound + noise)
        best, greedy = choices.greedy(worth)
        gain = np.where(equation.finished, -np.inf, best) - np.where(excluded, 0.0, worth[rows])
        better = gain > margin
        if not better.any():
            trial = np.where(gain > noise, greedy, rows)
            ending = graph.leading_to(choices.matrix[trial], equation.finished)
            trial = np.where(ending, trial, rows)
            total = _total_if_better(choices, trial, rows, equation, result)
            if total > record:
                rows, record = trial, total
                continue
            floor = np.where(excluded, np.inf, best - margin)
            optimal = worth >= segments.spread_out(floor, choices.first)
            error = result.error_bound + float(gain.max(initial=0.0)) * equation.duration
            return Optimum(rows, np.where(excluded, np.nan, result.values), error, optimal)
        rows = np.where(better, greedy, rows)
        looping = ~graph.leading_to(choices.matrix[rows], equation.finished)
        if looping.any():
            excluded |= graph.leading_to(_edges(choices, allowed), looping)
        if (excluded & starts).any():
            raise InputError(
                "at gamma = 1 the return diverges: a run can keep gaining in a loop, so no policy "
                f"is optimal. {_REMEDY}",
                "gamma",
            )


def _total_if_better(
    choices: Choices, trial: Ints, rows: Ints, equation: Bellman, held: Values
) -> float:
    """The sum of the trial's values, if they are surely higher somewhere; otherwise -inf."""
    if (trial == rows).all():
        return -np.inf
    try:
        tried = choices.follow(trial, 1.0, equation.finished).solve(tolerance=0.0)
    except NotApplicable:
        return -np.inf
    sure = (tried.values - held.values).max() > tried.error_bound + held.error_bound
    return float(tried.values.sum()) if sure else -np.inf


def _edges(choices: Choices, allowed: Mask) -> sparse.csr_array:
    """State to state, through any allowed row."""
    kept = choices.matrix[np.flatnonzero(allowed)]
    first = kept.indptr[np.concatenate([[0], np.cumsum(allowed)])[choices.first]]
    return segments.as_matrix(kept.data, kept.indices, first, len(choices.finished))


def _ended(choices: Choices) -> Mask:
    """The end, and any trap that pays nothing: many models mark the end that way."""
    eventful = choices.finished | (segments.maxima(choices.reward_size, choices.first) > 0)
    every = np.ones(len(choices.reward), dtype=bool)
    return choices.finished | ~graph.leading_to(_edges(choices, every), eventful)


def _sure_to_end(choices: Choices, ended: Mask) -> tuple[Mask, Floats]:
    """The rows after which the run can still be ended for sure, and the distances they give."""
    allowed = np.ones(len(choices.reward), dtype=bool)
    while True:
        distance = graph.steps_to(_edges(choices, allowed), ended)
        risky = allowed & (choices.matrix @ np.isinf(distance).astype(float) > 0)
        if not risky.any():
            return allowed, distance
        allowed &= ~risky


def _heading_for_the_end(choices: Choices, allowed: Mask, distance: Floats) -> Ints:
    """Of the rows that can get nearer the end, the one that gets nearest on average."""
    matrix = choices.matrix
    nearest = -segments.maxima(-distance[matrix.indices], matrix.indptr)
    closer = allowed & (nearest < segments.spread_out(distance, choices.first))
    return choices.greedy(np.where(closer, -(matrix @ distance), -np.inf), 1e-9)[1]
