"""The optimal stationary policy of a model, its ties, and what it is not the best of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core import progress
from returnci.core.errors import listing, quote
from returnci.model.labels import Label
from returnci.model.mdp import MDP
from returnci.numerics import segments
from returnci.numerics.evaluation import TOLERANCE, tolerance_for
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.solver import discounted, undiscounted
from returnci.solver.choices import Optimum, choices_of
from returnci.solver.undiscounted import Endless


@dataclass(frozen=True, eq=False)
class Solved(Optimum):
    """An optimum in the model's own states and sign."""

    sign: float
    endless: Endless | None  # at gamma = 1


@dataclass(frozen=True, eq=False)
class Solution:
    """An optimal action and value for each of `mdp.states`.

    Solved by step, `policy` and `values` have a first axis of steps.

    No value is further than `error_bound` from the exact one. At gamma = 1 a value is NaN where
    there is no finite optimum, and a policy whose runs last longer than this one's can exceed the
    bound by gaining less than a rounding error at each step.
    """

    policy: NDArray[Any]
    values: Floats
    error_bound: float
    _ties: Callable[[], dict[Label, list[Label]]] = field(repr=False)

    def __repr__(self) -> str:
        steps = f"{len(self.policy):,} steps, " if self.policy.ndim > 1 else ""
        states = self.values.shape[-1]
        return f"Solution({steps}{states:,} states, error_bound={self.error_bound:.2g})"

    @property
    def ties(self) -> dict[Label, list[Label]]:
        """The states with more than one optimal action. Equal means can carry different risk.

        At gamma = 1, an action with which the run would never end is not optimal. Solved by step,
        the keys are pairs of a step, counted from 0, and a state.
        """
        return self._ties()


def sign_of(objective: str) -> float:
    return -1.0 if objective == "minimize" else 1.0


def optimise(mdp: MDP, gamma: float, objective: str) -> Solved:
    """Solve for the infinite horizon. Values keep their sign."""
    sign = sign_of(objective)
    choices = choices_of(mdp, sign)
    size, endless = len(mdp.states), None
    with progress.task("Solving"):
        if gamma < 1:
            found = discounted.optimise(choices, gamma, tolerance_for(choices.reward_scale))
        else:
            starts = np.pad(mdp.start > 0, (0, len(choices.finished) - size))
            found = undiscounted.optimise(choices, starts)
            endless = Endless(choices, found, starts)
    values = sign * found.values[:size] + 0.0
    optimal = found.optimal[: mdp.first_row[-1]]
    return Solved(found.rows[:size], values, found.error_bound, optimal, sign, endless)


def action_array(mdp: MDP) -> NDArray[Any]:
    numbered = all(isinstance(action, int) for action in mdp.actions)
    return np.fromiter(mdp.actions, int if numbered else object, len(mdp.actions))


def solution_of(mdp: MDP, optimum: Solved) -> Solution:
    policy = action_array(mdp)[mdp.row_action[optimum.rows]]

    def ties() -> dict[Label, list[Label]]:
        return by_name(mdp, tied_rows(mdp, optimum, np.arange(len(mdp.states))))

    return Solution(policy, optimum.values, optimum.error_bound, ties)


def tied_rows(mdp: MDP, optimum: Solved, states: Ints) -> Ints:
    """The optimal rows of those of these states that have several."""
    optimal = optimum.optimal
    if optimum.endless:
        optimal = optimal & ~optimum.endless.never_ending(states)[: len(optimal)]
    return several(mdp, optimal, states)


def several(mdp: MDP, optimal: Mask, states: Ints) -> Ints:
    """The optimal rows of those of these states that have more than one."""
    tied = segments.sums(optimal.astype(np.intp), mdp.first_row) > 1
    rows, _ = segments.select(states[tied[states]], mdp.first_row)
    return rows[optimal[rows]]


def by_name(mdp: MDP, rows: Ints) -> dict[Label, list[Label]]:
    ties: dict[Label, list[Label]] = {}
    states, actions = mdp.row_state[rows].tolist(), mdp.row_action[rows].tolist()
    for state, action in zip(states, actions, strict=True):
        ties.setdefault(mdp.states[state], []).append(mdp.actions[action])
    return ties


def tie_notes(mdp: MDP, rows: Ints, ties: Ints) -> list[str]:
    """`rows` holds the one that is taken in each state."""
    if not len(ties):
        return []
    owners = mdp.row_state[ties]
    ((state, actions),) = by_name(mdp, ties[owners == owners[0]]).items()
    taken = mdp.actions[mdp.row_action[rows[owners[0]]]]
    count = np.count_nonzero(np.diff(owners)) + 1
    return [
        f"Optimal actions tie in {count:,} reachable state{'s' if count > 1 else ''}: "
        f"state {quote(state)} has actions {listing(actions)}, and {quote(taken)} is taken. "
        "Equal means can carry different risk; give a policy table to choose another."
    ]


def optimum_notes(mdp: MDP, optimum: Solved) -> list[str]:
    notes = _loop_notes(mdp, optimum)
    if avoided := int(np.isnan(optimum.values).sum()):
        notes.append(
            f"With no step limit there is no finite optimum from {avoided:,} of the states. "
            "The optimal policy is the best of those that avoid them and end the run."
        )
    if optimum.error_bound > TOLERANCE:
        notes.append(f"Rounding limits the optimal values to within {optimum.error_bound:.2g}.")
    return notes


def _loop_notes(mdp: MDP, optimum: Solved) -> list[str]:
    if (endless := optimum.endless) is None or (row := endless.rival()) is None:
        return []
    state, verb = mdp.row_state[row], "pays" if optimum.sign > 0 else "costs"
    loop = f"{verb} 0" if endless.choices.reward_size[row] == 0 else f"{verb} 0 a lap on average"
    return [
        f"In state {quote(mdp.states[state])}, repeating {quote(mdp.actions[mdp.row_action[row]])} "
        f"{loop} and never ends the run. At gamma = 1 the optimum is the best of the policies that "
        f"end it, and from there it {verb} {_shown(optimum.values[state])}. To allow a run that "
        "never ends, give a policy table, or use a gamma below 1."
    ]


def _shown(value: float) -> str:
    """Five digits, or all those left of the point."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value + 0.0:.5g}"
