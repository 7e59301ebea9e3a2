"""The best policy for a horizon, or for a model that varies by step, by backward induction."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from returnci.core import limits, progress
from returnci.core.errors import InputError, NotApplicable
from returnci.model import policy as policies
from returnci.model.chain import folded
from returnci.model.labels import Label
from returnci.model.mdp import MDP, check_horizon
from returnci.model.policy import Policy
from returnci.model.policyforms import ActionsByStep
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints
from returnci.solver import solving
from returnci.solver.choices import Choices, choices_of
from returnci.solver.solving import Solution, Solved

_CHECK_EVERY = 16  # Speed only: steps between looks for a fixed point.
# These decide only which of two equally good policies is bounded, so no guarantee rests on them.
_NEGLIGIBLE, _MOST_FOLLOWED = 1e-12, 10_000


@dataclass(frozen=True, eq=False)
class _Stage:
    """The best rows and the values at each step from `begin` up to `stop`."""

    begin: int
    stop: int
    rows: Ints  # (states,)
    values: Floats  # (states,), to be maximised
    error_bound: float
    worth: Floats  # (rows,), the same, less `rise`
    rise: float = 0.0
    repeats: bool = False  # whether the values have come to move by a constant


@dataclass(frozen=True, eq=False)
class _Backup:
    """One step back from the values `after`."""

    after: Floats
    worth: Floats
    best: Floats
    rows: Ints
    used: bool = False  # whether it was made for a later step


@dataclass(frozen=True, eq=False)
class BestPolicy:
    policy: Policy
    ties: Callable[[Ints], Ints]  # the rows that tie at the first step, among the given states
    stationary: Solved | None = None  # the infinite-horizon optimum, if the policy is that


def best_policy(mdp: MDP, gamma: float, horizon: float, objective: str) -> BestPolicy:
    """The policy with the best mean over so many steps. Of actions that tie, the first is taken.

    With no horizon, the last phase goes on for ever. With one, the stationary optimum is preferred
    where no run can tell the two apart.
    """
    if math.isinf(horizon) and not mdp.later:
        return _stationary(mdp.at(0), gamma, objective)
    changes: list[tuple[int, Ints]] = []
    for stage in _stages(mdp, gamma, horizon, objective):
        if changes and np.array_equal(stage.rows, changes[-1][1]):
            changes.pop()
        # Once the values move by a constant, every earlier step of the phase has the same rows.
        done = stage.repeats and stage.begin < next((step for step, _ in mdp.later), math.inf)
        changes.append((0 if done else stage.begin, stage.rows))
        _check_size(len(changes), len(mdp.row_action))
        if done:
            break
    changes.reverse()
    if mdp.stationary:
        with suppress(InputError):  # At gamma = 1 there may be no stationary optimum.
            found = _stationary(mdp, gamma, objective)
            if _acts_alike(mdp, found.policy, changes, gamma, int(horizon)):
                return found
    by_step = ((step, policies.deterministic(mdp, rows)) for step, rows in changes)
    return BestPolicy(policies.joined(by_step), partial(_tied, mdp, stage))


def _stationary(mdp: MDP, gamma: float, objective: str) -> BestPolicy:
    found = solving.optimise(mdp, gamma, objective)
    ties = partial(solving.tied_rows, mdp, found)
    return BestPolicy(policies.deterministic(mdp, found.rows), ties, found)


def _acts_alike(
    mdp: MDP, stationary: Policy, changes: list[tuple[int, Ints]], gamma: float, horizon: int
) -> bool:
    """Whether the discounted chance that a run takes another row under `changes` is negligible."""
    differing = [np.flatnonzero(stationary.weights[rows] == 0) for _, rows in changes]
    begins = [step for step, _ in changes]
    first = next((b for b, states in zip(begins, differing, strict=True) if len(states)), horizon)
    if first == horizon or gamma**first * (horizon - first) <= _NEGLIGIBLE:
        return True
    forward, here, chance = folded(mdp, stationary).matrix.T, np.append(mdp.start, 0.0), 0.0
    for step in range(min(horizon, _MOST_FOLLOWED)):
        chance += here[differing[bisect_right(begins, step) - 1]].sum()
        if chance > _NEGLIGIBLE:
            return False
        here = gamma * (forward @ here)
        if here[:-1].sum() * (horizon - step - 1) <= _NEGLIGIBLE - chance:
            return True
    return False


def solve(mdp: MDP, gamma: float, horizon: float, objective: str) -> Solution:
    """With a row for each step. Under a finite horizon, one more row of values is the final one."""
    size, sign, finite = len(mdp.states), solving.sign_of(objective), math.isfinite(horizon)
    check_horizon(mdp, horizon)
    steps = int(horizon) if finite else mdp.begins(horizon)[-1] + 1
    _check_size(steps, size)
    of_row = solving.action_array(mdp)[mdp.row_action]
    policy = np.empty((steps, size), dtype=of_row.dtype)
    values, error = np.zeros((steps + 1 if finite else steps, size)), 0.0
    if mdp.final_reward is not None:
        values[-1] = mdp.final_reward
    for stage in _stages(mdp, gamma, horizon, objective):
        policy[stage.begin : stage.stop] = of_row.take(stage.rows)
        values[stage.begin : stage.stop] = stage.values if sign > 0 else 0.0 - stage.values
        error = max(error, stage.error_bound)
    if policy.shape == (size, len(mdp.actions)):
        policy = policy.view(ActionsByStep)
    return Solution(policy, values, error, partial(_ties, mdp, gamma, horizon, objective))


def _ties(mdp: MDP, gamma: float, horizon: float, objective: str) -> dict[Label, list[Label]]:
    ties: dict[Label, list[Label]] = {}
    for stage in reversed(list(_stages(mdp, gamma, horizon, objective))):
        tied = solving.by_name(mdp, _tied(mdp, stage, np.arange(len(mdp.states))))
        for step in range(stage.begin, stage.stop):
            ties |= {(step, state): actions for state, actions in tied.items()}
    return ties


def _tied(mdp: MDP, stage: _Stage, states: Ints) -> Ints:
    floor = segments.spread_out(stage.values - stage.rise - 2 * stage.error_bound, mdp.first_row)
    return solving.several(mdp, stage.worth >= floor, states)


def _check_size(steps: int, width: int) -> None:
    if steps * width > limits.OUTCOMES:
        raise NotApplicable(
            f"the best policy by step has more than {limits.OUTCOMES:,} entries, which is the "
            "limit. Use a shorter horizon, or `policy: infinite_horizon`.",
            "horizon",
        )


def _stages(mdp: MDP, gamma: float, horizon: float, objective: str) -> Iterator[_Stage]:
    """From the last step to the first."""
    size, sign, begins = len(mdp.states), solving.sign_of(objective), mdp.begins(horizon)
    values, error = np.zeros(size + 1), 0.0  # The end of the run comes last, and is worth 0.
    if math.isinf(horizon):
        stop = begins.pop()
        last = _for_ever(mdp.at(stop), stop, gamma, objective)
        values[:size], error = last.values, last.error_bound
        yield last
    else:
        stop = int(horizon)
        if mdp.final_reward is not None:
            values[:size] = sign * mdp.final_reward
    with progress.task("Solving", stop) as advance:
        for begin in reversed(begins):
            choices = choices_of(mdp.at(begin), sign)
            rows = choices.greedy(choices.reward)[1]
            known, stand_in = None, mdp.at(begin).stand_in
            while stop > begin:
                after = values[: len(choices.finished)]
                slack = choices.noise(rows, after)
                known = _backup(choices, gamma, after, slack, known)
                rise = gamma * float(after[0] - known.after[0])
                best, rows = known.best + rise, known.rows
                # At a fixed point, all the earlier steps of the phase are alike.
                settled = stop % _CHECK_EVERY == 0 and np.array_equal(best, after)
                count = stop - begin if settled else 1
                # A step's rounding counts for the best row and the one taken, and so does a tie.
                # A backup that is used again may be off by as much once more, on either row.
                each = (3 if known.used else 1) * slack + 2 * choices.noise(rows, after)
                times = count if gamma == 1 else min(count, 1 / (1 - gamma))
                error = gamma * error + each * times
                own = known.worth[: len(mdp.row_action)]
                begun, taken = stop - count, rows[:size]
                if stand_in is not None:
                    own = np.where(stand_in == np.arange(len(own)), own, -np.inf)
                    taken = stand_in[taken]
                yield _Stage(begun, stop, taken, best[:size], error, own, rise, known.used)
                values[:size], stop = best[:size], begun
                advance(count)


def _backup(
    choices: Choices, gamma: float, after: Floats, slack: float, known: _Backup | None
) -> _Backup:
    """Once the chain has mixed, the values move by a constant, and an earlier backup serves."""
    if known is not None and np.ptp(after - known.after) <= slack:
        return replace(known, used=True)
    worth = choices.worth(after, gamma)
    return _Backup(after.copy(), worth, *choices.greedy(worth, slack))


def _for_ever(phase: MDP, step: int, gamma: float, objective: str) -> _Stage:
    """The last phase must have an optimum from every state, since a run may then be in any."""
    anywhere = replace(phase, start=np.full(len(phase.states), 1 / len(phase.states)))
    try:
        found = solving.optimise(anywhere, gamma, objective)
    except InputError as error:
        problem = f"from step {step + phase.first_step} on, {error}"
        raise NotApplicable(problem, *error.key) from None
    values = found.sign * found.values
    worth = np.where(found.optimal, values[phase.row_state], -np.inf)
    return _Stage(step, step + 1, found.rows, values, found.error_bound, worth)
