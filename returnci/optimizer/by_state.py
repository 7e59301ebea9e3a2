"""Policies with one action for each state. They are only candidates, and each is scored."""

from collections.abc import Callable

import numpy as np

from returnci.model.mdp import MDP
from returnci.model.tracking import TrackingPolicy
from returnci.numerics import graph, segments
from returnci.numerics.segments import Ints
from returnci.optimizer import grading, pricing
from returnci.optimizer.optimization import Optimization, moves, phases
from returnci.optimizer.pricing import Option

# Speed and the quality of the policy only: for `budget: 1`, the most changes of one action that are
# tried, and the most that they may come to in outcomes taken.
_CHANGES, _OUTCOMES = 60, 20_000


def holds(policy: TrackingPolicy) -> bool:
    """Whether it is a policy by state."""
    return not (policy.tracks or policy.step.any() or policy.probability is not None)


def policy_of(mdp: MDP, rows: Ints) -> TrackingPolicy:
    """It takes no action that the model lacks at first."""
    rows = rows if (stand_in := mdp.at(0).stand_in) is None else stand_in[rows]
    state = np.flatnonzero(~mdp.terminal)
    earned, action = np.full(len(state), -np.inf), mdp.row_action[rows[state]]
    return TrackingPolicy(mdp, state, 0 * state, earned, action)


def commonest(task: Optimization, policy: TrackingPolicy) -> Ints:
    """Each state's most frequent row in simulated runs or, where none came, in the file."""
    rows, counts = len(task.mdp.row_action), np.bincount
    shares = counts(policy.bands.row, policy.bands.weight, rows) / (len(policy.bands.row) + 1)
    if not holds(policy):
        shares += counts(grading.visits(task, policy, 0).row, minlength=rows)
    return segments.argmaxima(shares, task.mdp.first_row)


def options(
    task: Optimization, guides: list[TrackingPolicy], graded: Callable[[TrackingPolicy], Option]
) -> list[Option]:
    """Those that are most like the guides, and then changes of one action in the best so far."""
    tried: dict[bytes, tuple[Ints, Option]] = {}

    def attempt(rows: Ints) -> None:
        if rows.tobytes() not in tried:
            tried[rows.tobytes()] = rows, graded(policy_of(task.mdp, rows))

    def best() -> Ints:
        found = [option for _, option in tried.values()]
        top = max(each.score for each in found)
        chosen = pricing.preferred(task, found, pricing.least_score(task, top, top))
        return next(rows for rows, option in tried.values() if option is chosen)

    for guide in guides:
        attempt(commonest(task, guide))
    chain = len(task.mdp.reward) * len(task.mdp.states) / len(task.mdp.row_action)
    most = len(tried) + task.budget * min(_CHANGES, _OUTCOMES / chain)
    before = None
    while (current := best()) is not before:
        before = current
        for row in _changes(task, current):
            if len(tried) + 1 > most:
                break
            attempt(np.where(np.arange(len(current)) == task.mdp.row_state[row], row, best()))
    return [option for _, option in tried.values()]


def _changes(task: Optimization, rows: Ints) -> list[int]:
    """The other rows of the states that these can reach, with the nearest actions first."""
    mdp = task.mdp
    edges = sum(moves(phase, rows) for phase in phases(mdp))
    reached = graph.reachable_from(edges, task.start > 0)[:-1] & ~mdp.terminal
    others = np.setdiff1d(np.flatnonzero(reached[mdp.row_state]), rows)
    distance = np.abs(others - rows[mdp.row_state[others]])
    return [int(row) for row in others[np.argsort(distance, kind="stable")]]
