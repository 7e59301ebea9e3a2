"""Policies whose entries name their states: mappings, Series and DataFrames, wide or long."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from returnci.core.errors import InputError, listing
from returnci.model import labelled
from returnci.model.labelled import Axis
from returnci.model.mdp import MDP
from returnci.model.outcomes import numbers
from returnci.numerics.segments import Floats

# Parallel states, actions and probabilities.
Entries = tuple[list[Any], list[Any], Floats]

_NAME = "the policy"
_CHANCES = ("probability", "prob", "p")


def entries(mdp: MDP, policy: Any) -> Entries | None:
    """None if the policy has only positions."""
    if isinstance(policy, Mapping):
        return _from_pairs(mdp, list(policy), list(policy.values()))
    if isinstance(policy, np.ndarray) and policy.dtype.names and policy.ndim == 1:
        axes = [Axis.counting(len(policy)), Axis(list(policy.dtype.names))]
        return _from_frame(mdp, axes, np.array(policy.tolist(), dtype=object))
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


def _fits(names: list[Any], labels: Any) -> bool:
    return bool((labelled.locate(names, labels) >= 0).all())


def _from_series(mdp: MDP, axis: Axis, values: list[Any]) -> Entries:
    if len(axis.titles) != 2 or _fits(axis.labels, mdp.states):
        return _from_pairs(mdp, _named(axis, mdp.states), values)
    backwards = labelled.word(axis.titles[0]) == "action"
    return _from_pairs(mdp, [key[::-1] if backwards else key for key in axis.labels], values)


def _from_pairs(mdp: MDP, keys: list[Any], values: list[Any]) -> Entries:
    """Each state has an action or a distribution, or each (state, action) has a probability."""
    paired = all(isinstance(key, tuple) and len(key) == 2 for key in keys)
    if paired and (labelled.locate(keys, mdp.states) < 0).all() and keys:
        states, actions = [key[0] for key in keys], [key[1] for key in keys]
        if _fits(states, mdp.states):
            return states, actions, _chances(values)
    if all(issubclass(kind, str | int | float | np.generic) for kind in set(map(type, values))):
        return keys, values, np.ones(len(keys))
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
    return states, actions, _chances(chances)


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
    other = np.flatnonzero(labelled.locate(columns.labels, mdp.actions) < 0)
    column = {labelled.word(columns.labels[at]): at for at in other}
    if "state" in column:
        at = column["state"]
        if len(rows.titles) == 1 and labelled.word(rows.titles[0]) != "action":
            rest = Axis(columns.labels[:at] + columns.labels[at + 1 :])
            rows = Axis(list(values[:, at]), ("state",))
            return _from_frame(mdp, [rows, rest], np.delete(values, at, axis=1))
    if "action" in column:
        weights = [column[name] for name in _CHANCES if name in column]
        chances = _chances(values[:, weights[0]]) if weights else np.ones(len(values))
        return _named(rows, mdp.states), list(values[:, column["action"]]), chances
    if values.shape[1] == 1 and (len(other) or columns.default) and len(mdp.actions) > 1:
        return _from_series(mdp, rows, list(values[:, 0]))
    titled = (
        labelled.word(rows.titles[0]) == "action" or labelled.word(columns.titles[0]) == "state"
    )
    upright = rows.default or _fits(rows.labels, mdp.states)
    if titled or (not upright and not columns.default and _fits(columns.labels, mdp.states)):
        rows, columns, values = columns, rows, values.T
    states, actions = _named(rows, mdp.states), _named(columns, mdp.actions)
    chances = numbers(values, _NAME)
    # Pivoting leaves NaN for an action that is never taken. The rest must still sum to 1.
    state, action = np.nonzero((chances != 0) & ~np.isnan(chances))
    return [states[at] for at in state], [actions[at] for at in action], chances[state, action]
