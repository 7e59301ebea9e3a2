"""Notes on an optimal policy: its ties, and what it is not the best of."""

import math
from collections.abc import Mapping

import numpy as np

from returnci.core.errors import listing, quote
from returnci.model.labels import Label
from returnci.model.mdp import MDP
from returnci.numerics.evaluation import TOLERANCE
from returnci.solver import backward
from returnci.solver.solving import Solved

_NOTICEABLE = 0.01  # Wording only: a gain is worth a note from this share of the mean.


def on_optimum(mdp: MDP, optimum: Solved, ties: Mapping[Label, list[Label]]) -> list[str]:
    notes = []
    if ties:
        state, actions = next(iter(ties.items()))
        taken = mdp.actions[mdp.row_action[optimum.rows[mdp.states.index(state)]]]
        notes.append(
            f"Optimal actions tie in {len(ties):,} reachable state{'s' if len(ties) > 1 else ''}: "
            f"state {quote(state)} has actions {listing(actions)}, and {quote(taken)} is taken. "
            "Equal means can carry different risk; give a policy table to choose another."
        )
    notes += _on_loops(mdp, optimum)
    if avoided := int(np.isnan(optimum.values).sum()):
        notes.append(
            f"With no step limit there is no finite optimum from {avoided:,} of the states. "
            "The optimal policy is the best of those that avoid them and end the run."
        )
    if optimum.error_bound > TOLERANCE:
        notes.append(f"Rounding limits the optimal values to within {optimum.error_bound:.2g}.")
    return notes


def _on_loops(mdp: MDP, optimum: Solved) -> list[str]:
    starts = np.pad(mdp.start > 0, (0, len(optimum.choices.finished) - len(mdp.states)))
    row = optimum.endless.rival(starts) if optimum.endless else None
    if row is None:
        return []
    state, verb = mdp.row_state[row], "pays" if optimum.sign > 0 else "costs"
    loop = f"{verb} 0" if optimum.choices.reward_size[row] == 0 else f"{verb} 0 a lap on average"
    return [
        f"In state {quote(mdp.states[state])}, repeating {quote(mdp.actions[mdp.row_action[row]])} "
        f"{loop} and never ends the run. At gamma = 1 the optimum is the best of the policies that "
        f"end it, and from there it {verb} {_shown(optimum.values[state])}. To allow a run that "
        "never ends, give a policy table, or use a gamma below 1."
    ]


def on_horizon(mdp: MDP, optimum: Solved, gamma: float, horizon: float) -> list[str]:
    """What a policy made for this horizon would gain, if that is noticeable and cheap to find."""
    if math.isinf(horizon):
        return []
    if gamma < 1:
        # A run is worth V(S_0) less gamma^T V(S_T) at the most, and exactly that under the optimum.
        ending = optimum.choices.finished.any()
        left = gamma**horizon * (np.append(optimum.values, 0.0) if ending else optimum.values)
        least_mean = abs(mdp.start @ optimum.values) - np.abs(left).max()
        if np.ptp(left) <= _NOTICEABLE * least_mean:
            return []
    found = backward.means(optimum.choices, optimum.all_rows, gamma, int(horizon))
    if found is None:
        return []
    own, best = (float(mdp.start @ each[: len(mdp.states)]) for each in found)
    rounding = TOLERANCE * optimum.choices.reward_scale
    if best - own <= max(_NOTICEABLE * max(abs(own), abs(best)), rounding):
        return []
    own_mean, best_mean = _shown(optimum.sign * own), _shown(optimum.sign * best)
    return [
        f"The policy is the infinite-horizon optimum, whose mean over {_steps(horizon)} is "
        f"{own_mean}. The best policy for this horizon, which may act differently at each step, "
        f"has a mean of {best_mean}: {_shown(best - own)} {'more' if optimum.sign > 0 else 'less'}."
        " To use it, set `policy: finite_horizon`."
    ]


def _steps(horizon: float) -> str:
    return "1 step" if horizon == 1 else f"{int(horizon):,} steps"


def _shown(value: float) -> str:
    """Five digits, or all those left of the point."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value + 0.0:.5g}"
