"""Policies with one action for each state. They are only candidates, and each is scored."""

from collections.abc import Callable

import numpy as np

from returnci.model.tracking import TrackingPolicy
from returnci.numerics import graph, segments
from returnci.numerics.segments import Ints
from returnci.optimizer import grading
from returnci.optimizer.optimization import Optimization, Option, moves, phases

# Speed and the quality of the policy only: for `budget: 1`, the most changes of one action that are
# tried, and the most that they may come to in outcomes taken.
_CHANGES, _OUTCOMES = 60, 20_000


def commonest(task: Optimization, policy: TrackingPolicy) -> Ints:
    """Each state's most frequent row in simulated runs or, where none came, in the file."""
    rows, counts = len(task.mdp.row_action), np.bincount
    shares = counts(policy.bands.row, policy.bands.weight, rows) / (len(policy.bands.row) + 1)
    if not policy.by_state:
        shares += counts(grading.visits(task, policy, 0).row, minlength=rows)
    return segments.argmaxima(shares, task.mdp.first_row)


def policy_of(task: Optimization, rows: Ints) -> TrackingPolicy:
    """It takes no action that the model lacks at first."""
    stand_in = task.mdp.at(0).stand_in
    return TrackingPolicy.taking(task.mdp, rows if stand_in is None else stand_in[rows])


def options(
    task: Optimization, guides: list[TrackingPolicy], graded: Callable[[TrackingPolicy], Option]
) -> list[Option]:
    """Those that are most like the guides, and then changes of one action in the best so far."""
    mdp, tried = task.mdp, dict[bytes, tuple[Ints, Option]]()

    def best_after(rows: Ints) -> Ints:
        if rows.tobytes() not in tried:
            tried[rows.tobytes()] = rows, graded(policy_of(task, rows))
        chosen = task.preferred([option for _, option in tried.values()])
        return next(rows for rows, option in tried.values() if option is chosen)

    *_, best = (best_after(commonest(task, guide)) for guide in guides)
    chain = len(mdp.reward) * len(mdp.states) / len(mdp.row_action)
    most, before = len(tried) + task.budget * min(_CHANGES, _OUTCOMES / chain), None
    while best is not before:
        for row in _changes(task, before := best):
            if len(tried) + 1 > most:
                break
            best = best_after(np.where(np.arange(len(best)) == mdp.row_state[row], row, best))
    return [option for _, option in tried.values()]


def _changes(task: Optimization, rows: Ints) -> Ints:
    """The other rows of the states that these can reach, with the nearest actions first."""
    mdp = task.mdp
    edges = sum(moves(phase, rows) for phase in phases(mdp))
    reached = graph.reachable_from(edges, task.start > 0)[:-1] & ~mdp.terminal
    others = np.setdiff1d(np.flatnonzero(reached[mdp.row_state]), rows)
    return others[np.argsort(np.abs(others - rows[mdp.row_state[others]]), kind="stable")]
