"""The forms of a policy in Python: arrays, mappings, Series and DataFrames, wide or long."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from returnci.core.errors import InputError, at_key, listing, quote
from returnci.model import labelled
from returnci.model.labelled import Axis, numbers
from returnci.model.labels import named, plain
from returnci.model.mdp import MDP
from returnci.model.policy import Entries, Policy, joined, uniform
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.segments import Floats

_NAME = "the policy"
_CHANCES = ("probability", "prob", "p")


def tracks(given: Any) -> bool:
    """Whether a policy, in any form, looks at the return so far."""
    if isinstance(given, Entries):
        return given.earned is not None
    return given.tracks if isinstance(given, TrackingPolicy) else "earned" in _headers(given)


class ActionsByStep(np.ndarray):
    """What `solve` gives. Its type proves the reading where its shape is also that of (S, A)."""


def as_tracking(mdp: MDP, given: Any) -> TrackingPolicy:
    """Read a policy that `tracks`. One made for another model is matched by its labels."""
    if isinstance(given, TrackingPolicy) and given.mdp is mdp:
        return given
    return TrackingPolicy.of(mdp, _table(mdp, given))


def as_policy(mdp: MDP, given: Any, horizon: float = math.inf) -> Policy:
    """Read any stationary form, (T, S) actions, (T, S, A) probabilities or a table with steps."""
    if isinstance(given, Policy):  # It was made for a model with the same rows.
        if len(given.weights) != len(mdp.row_action):
            raise InputError("one policy cannot serve models whose actions differ.", "policy")
        return given
    if isinstance(given, Entries | TrackingPolicy) or "step" in _headers(given):
        return _table(mdp, given).on(mdp)
    if (array := _by_step(mdp, given)) is None:
        return _stationary(mdp, given)
    if isinstance(given, ActionsByStep) or array.shape != (len(mdp.states), len(mdp.actions)):
        return _from_steps(mdp, array)
    try:
        stationary = _stationary(mdp, given)
    except InputError:
        return _from_steps(mdp, array)
    by_step = None
    if horizon <= len(array) or mdp.later:  # Otherwise it is too short to hold the run's steps.
        with suppress(InputError):
            by_step = _from_steps(mdp, array)
    if by_step and stationary.undecided(mdp).any():  # A row of zeros holds no probabilities.
        return by_step
    if by_step and (by_step.later or not np.array_equal(by_step.weights, stationary.weights)):
        raise InputError(
            f"the policy has shape {array.shape}, and may hold probabilities by state and action, "
            "or actions by step and state. For the first, give one action a state. For the "
            "second, give probabilities of shape (steps, states, actions).",
            "policy",
        )
    return stationary


def _headers(given: Any) -> dict[str, Any]:
    """Those of a table with states and actions, by their plain names."""
    headers = given if isinstance(given, Mapping) else getattr(given, "columns", ())
    found = {plain(name): name for name in headers if isinstance(name, str)}
    return found if found.keys() >= {"state", "action"} else {}


def _table(mdp: MDP, given: Any) -> Entries:
    if isinstance(given, Entries | TrackingPolicy):
        return given if isinstance(given, Entries) else given.entries(mdp.first_step)
    columns = {name: list(given[header]) for name, header in _headers(given).items()}
    if len(set(map(len, columns.values()))) > 1 or not columns["state"]:
        raise InputError("the policy's columns are empty or differ in length. Fill every row.")
    weights = [columns[name] for name in _CHANCES if name in columns]
    chances = _chances(weights[0]) if weights else np.ones(len(columns["state"]))
    steps = numbers(columns["step"], "the policy's `step`") if "step" in columns else None
    earned = None
    if "earned" in columns:  # An empty cell may arrive as None, as text or as NaN.
        cells = [np.nan if cell is None or cell == "" else cell for cell in columns["earned"]]
        earned = np.fmax(numbers(cells, "the policy's `earned`"), -np.inf)
    return Entries(columns["state"], columns["action"], chances, steps, earned)


def _by_step(mdp: MDP, given: Any) -> Any:
    """The policy as an array whose first axis is the step, or None if it cannot be one."""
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
    # Fractions are probabilities, perhaps with their axes swapped, and no names of actions.
    fractions = array.dtype.kind == "f" and ((array > 0) & (array < 1)).any()
    doubtful = fractions or array.shape == stationary
    return None if doubtful and not _all_actions(mdp, array) else array


def _all_actions(mdp: MDP, array: Any) -> bool:
    return bool((labelled.locate(array[:, ~mdp.terminal].ravel(), mdp.actions) >= 0).all())


def _from_steps(mdp: MDP, array: Any) -> Policy:
    def read(step: int) -> tuple[int, Policy]:
        with at_key("policy", prefix=f"at step {step} of the policy, "):
            return step, _stationary(mdp, array[step])

    changed = (array[1:] != array[:-1]).reshape(len(array) - 1, array[0].size).any(axis=1)
    found = joined(map(read, [0, *(np.flatnonzero(changed) + 1).tolist()]))
    return replace(found, listed=len(array))


@at_key("policy")
def _stationary(mdp: MDP, policy: Any) -> Policy:
    """Read "uniform", an (S,) array of actions, (S, A) probabilities, or any labelled form."""
    if isinstance(policy, str) and policy == "uniform":
        return uniform(mdp)
    if isinstance(policy, str):
        raise InputError(
            f'the only policy with a name is "uniform", not {quote(policy)}. '
            "For the optimal one, pass returnci.solve(mdp, gamma).policy."
        )
    labelled.check_unmasked(policy, _NAME)
    entries = _by_label(mdp, policy)
    return _by_position(mdp, policy) if entries is None else entries.on(mdp)


def _by_position(mdp: MDP, policy: Any) -> Policy:
    size, choices = len(mdp.states), len(mdp.actions)
    try:
        array: Any = np.asarray(policy, dtype=None if isinstance(policy, np.ndarray) else object)
    except (TypeError, ValueError):
        array = np.zeros(())
    if array.shape == (size,):
        return Entries((), array, np.ones(size)).on(mdp, np.arange(size))
    if array.shape == (size, choices):
        chances = numbers(array, _NAME)
        state, action = np.nonzero(chances)
        return Entries((), named(mdp.actions, action), chances[state, action]).on(mdp, state)
    found = f"has shape {array.shape}" if array.ndim else f"is {quote(policy)}"
    raise InputError(
        f"the policy {found}. Give one action for each of the {size} states, "
        f"or probabilities of shape ({size}, {choices}). Either may have a first axis of steps."
    )


def _by_label(mdp: MDP, policy: Any) -> Entries | None:
    """None if the policy has only positions."""
    if isinstance(policy, Mapping):
        return _from_pairs(mdp, list(policy), list(policy.values()))
    if isinstance(policy, list | tuple) and len(policy) == len(mdp.states):
        if any(isinstance(row, Mapping) or labelled.axes(row) for row in policy):
            return _from_pairs(mdp, list(mdp.states), list(policy))
        return None
    axes = labelled.axes(policy)
    if len(axes) not in (1, 2):
        return None
    # A frame gives each column its own type only if it is asked for objects.
    values = np.asarray(policy.astype(object) if hasattr(policy, "iloc") else policy, dtype=object)
    if len(axes) == 2:
        return _from_frame(mdp, axes, values)
    return _from_series(mdp, axes[0], list(values))


def _named(axis: Axis, labels: Any) -> list[Any]:
    return [labels[at] for at in labelled.places(axis, labels, _NAME)]


def _fits(names: Sequence[Any], labels: Any) -> bool:
    return bool((labelled.locate(names, labels) >= 0).all())


def _from_series(mdp: MDP, axis: Axis, values: list[Any]) -> Entries:
    if len(axis.titles) != 2 or _fits(axis.labels, mdp.states):
        return _from_pairs(mdp, _named(axis, mdp.states), values)
    backwards = plain(axis.titles[0]) == "action"
    return _from_pairs(mdp, [key[::-1] if backwards else key for key in axis.labels], values)


def _from_pairs(mdp: MDP, keys: list[Any], values: list[Any]) -> Entries:
    """Each state has an action or a distribution, or each (state, action) has a probability."""
    paired = all(isinstance(key, tuple) and len(key) == 2 for key in keys)
    if paired and (labelled.locate(keys, mdp.states) < 0).all() and keys:
        states, actions = [key[0] for key in keys], [key[1] for key in keys]
        if _fits(states, mdp.states):
            return Entries(states, actions, _chances(values))
    if all(issubclass(kind, str | int | float | np.generic) for kind in set(map(type, values))):
        return Entries(keys, values, np.ones(len(keys)))
    states, actions, chances = [], [], []
    for state, choice in zip(keys, values, strict=True):
        if isinstance(choice, Mapping):
            names, weights = list(choice), list(choice.values())
        elif isinstance(choice, list) or getattr(choice, "ndim", 0) == 1:
            labelled.check_unmasked(choice, _NAME)
            (axis,) = labelled.axes(choice) or [Axis.counting(len(choice))]
            if axis.default and len(choice) != len(mdp.actions):
                raise InputError(
                    "a list in the policy must hold a probability for each of the actions "
                    f"{listing(mdp.actions)}. Otherwise give an action, or {{action: probability}}."
                )
            names, weights = _named(axis, mdp.actions), list(np.asarray(choice, dtype=object))
        else:
            names, weights = [choice], [1.0]
        states += [state] * len(names)
        actions += names
        chances += weights
    return Entries(states, actions, _chances(chances))


def _chances(values: Any) -> Floats:
    chances = numbers(values, "the policy's probabilities")
    if chances.ndim != 1:
        raise InputError("give one number for each of the policy's probabilities.")
    return chances


def _from_frame(mdp: MDP, axes: list[Axis], values: Any) -> Entries:
    rows, columns = axes
    if values.size == 0:
        raise InputError("the policy is empty. Give each state an action.")
    # A column that is named like an action holds that action's probabilities.
    other = np.flatnonzero(labelled.locate(columns.labels, mdp.actions) < 0).tolist()
    column = {plain(columns.labels[at]): at for at in other}
    if "state" in column and len(rows.titles) == 1 and plain(rows.titles[0]) != "action":
        at = column["state"]
        rest = Axis([*columns.labels[:at], *columns.labels[at + 1 :]])
        rows = Axis(list(values[:, at]), ("state",))
        return _from_frame(mdp, [rows, rest], np.delete(values, at, axis=1))
    if "action" in column:
        weights = [column[name] for name in _CHANCES if name in column]
        chances = _chances(values[:, weights[0]]) if weights else np.ones(len(values))
        return Entries(_named(rows, mdp.states), list(values[:, column["action"]]), chances)
    if values.shape[1] == 1 and (len(other) or columns.default) and len(mdp.actions) > 1:
        return _from_series(mdp, rows, list(values[:, 0]))
    titled = plain(rows.titles[0]) == "action" or plain(columns.titles[0]) == "state"
    upright = rows.default or _fits(rows.labels, mdp.states)
    if titled or (not upright and not columns.default and _fits(columns.labels, mdp.states)):
        rows, columns, values = columns, rows, values.T
    states, actions = _named(rows, mdp.states), _named(columns, mdp.actions)
    chances = numbers(values, _NAME)
    # Pivoting leaves NaN for an action that is never taken. The rest must still sum to 1.
    state, action = np.nonzero((chances != 0) & ~np.isnan(chances))
    return Entries(
        [states[at] for at in state], [actions[at] for at in action], chances[state, action]
    )
