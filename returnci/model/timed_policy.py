"""Policies that vary by step: tables with a `step` column, and arrays with a leading axis."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from returnci.core.errors import EntryError, InputError
from returnci.model import labelled, phases
from returnci.model import policy as policies
from returnci.model.mdp import MDP
from returnci.model.outcomes import numbers
from returnci.model.policy import Policy
from returnci.numerics.segments import Floats


class ActionsByStep(np.ndarray[Any, Any]):
    """Actions of shape (T, S) that would otherwise pass for probabilities of shape (S, A)."""


def joined(steps: Iterable[tuple[int, Policy]]) -> Policy:
    """One policy from stationary ones and their ascending steps. Equal ones become one object."""
    known: dict[bytes, Policy] = {}
    kept: list[tuple[int, Policy]] = []
    for step, given in steps:
        policy = known.setdefault(given.weights.tobytes(), given)
        if not kept or policy is not kept[-1][1]:
            kept.append((step, policy))
    notes = next((policy.notes for policy in known.values() if policy.notes), ())
    return Policy(kept[0][1].weights, notes, tuple(kept[1:]))


def from_entries(
    mdp: MDP, states: Sequence[Any], actions: Sequence[Any], chances: Floats, steps: Floats
) -> Policy:
    """A table that is a whole policy only without its steps is read without them."""
    try:
        found = joined(_phases(mdp, states, actions, chances, steps))
    except EntryError:
        if mdp.first_step == 0 and not mdp.later:
            with suppress(EntryError):
                found = policies.from_entries(mdp, states, actions, chances)
                return replace(found, notes=(*found.notes, "Not read: the policy's column 'step'."))
        raise
    notes = phases.policy_notes(phases.from_zero(steps, mdp.first_step), mdp.first_step)
    return replace(found, notes=found.notes + notes)


def _phases(
    mdp: MDP, states: Sequence[Any], actions: Sequence[Any], chances: Floats, steps: Floats
) -> Iterable[tuple[int, Policy]]:
    step = phases.from_zero(steps, mdp.first_step)
    phases.check_policy(step, mdp.first_step)
    state, action = policies.located(mdp, states), labelled.locate(actions, mdp.actions)
    names = np.fromiter(actions, object, len(actions))
    for begin, at in phases.holding(state, step):
        try:
            yield begin, policies.weigh(mdp, state[at], action[at], names[at], chances[at])
        except EntryError as error:
            entry = int(at[error.index])
            raise EntryError(f"at step {steps[entry]:.0f}, {error.problem}", entry) from None


def as_policy(mdp: MDP, given: Any) -> Policy:
    """Read any stationary form, (T, S) actions, (T, S, A) probabilities or a table with steps."""
    headers = given if isinstance(given, Mapping) else getattr(given, "columns", ())
    column = {labelled.word(name): name for name in headers if isinstance(name, str)}
    if column.keys() >= {"step", "state", "action"}:
        return _from_columns(mdp, {name: list(given[header]) for name, header in column.items()})
    if (array := _by_step(mdp, given)) is None:
        return policies.as_policy(mdp, given)

    def read(step: int) -> tuple[int, Policy]:
        try:
            return step, policies.as_policy(mdp, array[step])
        except InputError as error:
            raise InputError(f"at step {step} of the policy, {error}", "policy") from None

    changed = (array[1:] != array[:-1]).reshape(len(array) - 1, array[0].size).any(axis=1)
    found = joined(map(read, [0, *(np.flatnonzero(changed) + 1).tolist()]))
    return replace(found, listed=len(array))


def _from_columns(mdp: MDP, columns: Mapping[str, list[Any]]) -> Policy:
    if len(set(map(len, columns.values()))) > 1 or not columns["state"]:
        raise InputError("the policy's columns are empty or differ in length. Fill every row.")
    steps = numbers(columns["step"], "the policy's `step`")
    weights = [columns[name] for name in ("probability", "prob", "p") if name in columns]
    chances = numbers(weights[0], "the policy") if weights else np.ones(len(steps))
    return from_entries(mdp, columns["state"], columns["action"], chances, steps)


def _by_step(mdp: MDP, given: Any) -> Any:
    """The policy as an array whose first axis is the step, or None if it is no such thing."""
    if not isinstance(given, np.ndarray | list | tuple) or np.ma.is_masked(given):
        return None
    if isinstance(given, list | tuple):
        # A tuple may be the name of an action, and a row with labels is read by them.
        if not all(isinstance(row, list | np.ndarray) for row in given):
            return None
        try:
            given = np.array(given, dtype=object)
        except ValueError:
            return None
    array, stationary = np.asarray(given), (len(mdp.states), len(mdp.actions))
    if array.ndim == 3 and array.shape[1:] == stationary and len(array):
        return array
    if array.ndim != 2 or array.shape[1] != len(mdp.states) or len(array) == 0:
        return None
    if isinstance(given, ActionsByStep):
        return array
    if array.shape != stationary:
        # Fractions are probabilities, perhaps with their axes swapped, and no names of actions.
        fractions = array.dtype.kind == "f" and ((array > 0) & (array < 1)).any()
        return None if fractions and not _all_actions(mdp, array) else array
    with suppress(InputError):
        chances = numbers(array, "the policy")
        if not (chances > 1.5).any() and not (chances < -0.5).any():
            return None
    return array if _all_actions(mdp, array) else None


def _all_actions(mdp: MDP, array: Any) -> bool:
    return bool((labelled.locate(array[:, ~mdp.terminal].ravel(), mdp.actions) >= 0).all())
