"""A policy other than the logged one, as weights on the rows of a log's confidence sets.

Whatever the policy does that the log never tried goes to the state's blank row.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from returnci.config import policies
from returnci.config.schema import Config
from returnci.core.errors import InputError, listing, quote
from returnci.formats.csvfile import read_csv
from returnci.formats.files import read_array
from returnci.model import probability
from returnci.model.labels import encode, find
from returnci.model.mdp import MDP
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints
from returnci.samples.log import Log, count
from returnci.samples.sets import Sets
from returnci.solver import solving

Fault = Callable[[int, str], InputError]


def weigh(config: Config, log: Log, sets: Sets) -> tuple[Floats, str]:
    """The weights, and the policy's title."""
    spec = config.policy
    if log.action is None:
        raise InputError(
            "the log has no `action` column, so it shows only the logged policy. "
            "Add the column, or use `policy: logged`.",
            "policy",
        )
    uniform = (sets.row_action >= 0) / len(log.actions)
    if isinstance(spec, policies.Table | policies.Array):
        weight = _from_entries(sets, *_entries(spec))
        title = f"policy from {spec.path.name if spec.path else 'the config'}"
    elif isinstance(spec, policies.Uniform):
        weight, title = uniform, "uniform policy over the log's actions"
    else:
        epsilon = spec.epsilon if isinstance(spec, policies.EpsilonGreedy) else 0.0
        weight = (1 - epsilon) * _optimal(config, log, sets) + epsilon * uniform
        title = f"{f'{epsilon}-greedy' if epsilon else 'optimal'} policy of the counted model"
    left = 1 - segments.sums(weight, sets.first_row)
    rounding = 4 * segments.EPS * np.diff(sets.first_row)
    weight[sets.first_row[1:] - 1] += np.where(left > rounding, left, 0)
    return weight, title


def _rows(sets: Sets, state: Ints, action: Ints) -> Ints:
    """The row of each state and action. An action that the state never tried gets the blank."""
    width = len(sets.actions) + 1
    keys = sets.row_state * width + sets.row_action % width
    wanted = state * width + action % width
    row = np.searchsorted(keys, wanted)
    return np.where(keys[row] == wanted, row, sets.first_row[state + 1] - 1)


def _entries(
    spec: policies.Table | policies.Array,
) -> tuple[Sequence[Any], Sequence[Any], Floats, Fault]:
    def fault(_: int, problem: str) -> InputError:
        return InputError(problem, "policy")

    if isinstance(spec, policies.Array):
        array = read_array(spec.path, spec.key, "policy", "key")
        if array.ndim == 1:
            return range(len(array)), array.tolist(), np.ones(len(array)), fault
        if array.ndim != 2:
            raise fault(0, f"the policy has shape {array.shape}. Give shape (S,) or (S, A).")
        state, action = np.nonzero(array)
        return state.tolist(), action.tolist(), array[state, action].astype(float), fault
    if spec.path is None:
        return list(spec.actions), list(spec.actions.values()), np.ones(len(spec.actions)), fault
    cells = read_csv(spec.path, ("state", "action"), ("probability",), "policy")
    states, weighted = cells.labels("state"), "probability" in cells.columns
    chances = cells.numbers("probability") if weighted else np.ones(len(states))
    return states, cells.labels("action"), chances, lambda row, why: cells.fault(row, None, why)


def _from_entries(
    sets: Sets, states: Sequence[Any], actions: Sequence[Any], chances: Floats, fault: Fault
) -> Floats:
    _, (own,) = encode(states)
    if (wrong := probability.invalid(chances)).any():
        entry = int(wrong.argmax())
        raise fault(entry, f"the probability is {chances[entry]:g}. Give a number from 0 to 1.")
    total = np.bincount(own, chances).astype(float)
    if (wrong := probability.misses_one(total, np.bincount(own))[own]).any():
        entry = int(wrong.argmax())
        raise fault(
            entry,
            f"the policy's probabilities in state {quote(states[entry])} sum to "
            f"{total[own[entry]]:.8g}. Give one action a state, or probabilities that sum to 1.",
        )
    state, action = find(states, sets.states), find(actions, sets.actions)
    if not ((known := state >= 0) & (action >= 0)).any():
        raise fault(
            0,
            f"the policy names no state and action of the log, which has states "
            f"{listing(sets.states)} and actions {listing(sets.actions)}. Check the spelling.",
        )
    rows = _rows(sets, state[known], action[known])
    return np.bincount(rows, (chances / total[own])[known], len(sets.weight)).astype(float)


def _optimal(config: Config, log: Log, sets: Sets) -> Floats:
    """The counted model's optimum. There, a state never left pays the worst for ever."""
    counts, end = count(log, by_action=True), len(log.states)
    row = _rows(sets, counts.state, counts.action)
    left = np.append(np.bincount(counts.state, minlength=end) > 0, False)
    worst = sets.going.low if config.objective == "maximize" else sets.going.high
    later = worst * config.gamma / (1 - config.gamma) if config.gamma < 1 else 0.0
    going = left[counts.next_state]
    mdp = MDP.from_outcomes(
        counts.state,
        counts.action,
        np.where(going, counts.next_state, counts.state),
        counts.count / sets.samples[row],
        counts.reward + later * (~going & (counts.next_state >= 0)),
        terminated=~going,
        start=int(log.state[0]),
    )
    rows = solving.optimise(mdp, config.gamma, config.objective, config.horizon or math.inf).rows
    state, action = np.array(mdp.states), np.array(mdp.actions)[mdp.row_action[rows]]
    return np.bincount(_rows(sets, state, action), minlength=len(sets.weight)).astype(float)
