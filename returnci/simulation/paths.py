"""Whole runs of a finite model, with the state, action and reward of every step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core import limits, progress
from returnci.core.errors import NotApplicable
from returnci.model.labels import Label
from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.numerics.segments import Floats, Ints
from returnci.simulation.sampling import Runs

# From the step, each run's state and return so far, and random numbers, to its row of the model.
Chooser = Callable[[int, Ints, Floats, np.random.Generator], Ints]


def chooser(mdp: MDP, policy: Policy) -> Chooser:
    return lambda step, state, _, rng: pick(policy.at(step).weights, mdp.first_row, state, rng)


def pick(chances: Floats, first: Ints, row: Ints, rng: np.random.Generator) -> Ints:
    """For each run, an entry of its row, drawn in proportion to the chances."""
    passed, begin, end = np.append(0.0, chances.cumsum()), first[row], first[row + 1]
    points = passed[begin] + rng.random(len(row)) * (passed[end] - passed[begin])
    return np.clip(np.searchsorted(passed, points, "right") - 1, begin, end - 1)


def sample_paths(
    mdp: MDP, choose: Chooser, gamma: float, horizon: float, count: int, rng: np.random.Generator
) -> Runs:
    """With no horizon, the paths go on until every run has ended."""
    state = rng.choice(len(mdp.states), count, p=mdp.start)
    going, returns = np.flatnonzero(~mdp.terminal[state]), np.zeros(count)
    states, actions, rewards = [state], [], []
    most = min(limits.PATH_STEPS // max(count, 1), limits.HORIZON)
    if most < horizon and not (horizon == np.inf and mdp.at(most).terminated.any()):
        raise _too_long()
    for step in progress.counted("Simulating", int(min(horizon, most))):
        if len(going) == 0 and horizon == np.inf:
            break
        now = mdp.at(step)
        row = choose(step, state[going], returns[going], rng)
        outcome = pick(now.probability, now.first_outcome, row, rng)
        state, action, reward = state.copy(), np.full(count, -1), np.zeros(count)
        state[going], action[going] = now.next_state[outcome], now.row_action[row]
        reward[going], going = now.reward[outcome], going[~now.terminated[outcome]]
        returns += gamma**step * reward
        states.append(state)
        actions.append(action)
        rewards.append(reward)
    if len(going) and horizon == np.inf:
        raise _too_long()
    if mdp.final_reward is not None:
        returns[going] += gamma**horizon * mdp.final_reward[state[going]]
    taken = np.array(actions, dtype=np.intp).reshape(len(actions), count).T
    paid = np.array(rewards).reshape(len(rewards), count).T
    return Runs(returns, _labels(mdp.states)[np.array(states).T], _taken(mdp, taken), paid)


def _labels(labels: Sequence[Label]) -> NDArray[Any]:
    numbered = all(isinstance(name, int) for name in labels)
    return np.fromiter(labels, int if numbered else object, len(labels))


def _taken(mdp: MDP, actions: Ints) -> NDArray[Any]:
    """After its end a run takes no action, which is None."""
    return _labels([*mdp.actions, None] if (actions < 0).any() else mdp.actions)[actions]


def _too_long() -> NotApplicable:
    return NotApplicable(
        f"paths hold at most {limits.PATH_STEPS:,} steps in all, and every run must stop. Pass a "
        "shorter horizon, or fewer trajectories."
    )
