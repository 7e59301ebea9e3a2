"""Transition and reward arrays, dense or sparse, as a table of outcomes."""

from typing import Any

import numpy as np
from scipy import sparse

from returnci.errors import InputError, quote
from returnci.mdp.outcomes import Outcomes, numbers
from returnci.mdp.segments import Floats, Ints

# The axes that hold the state, the action and the next state.
_AXES = {"sas": (0, 1, 2), "ass": (1, 0, 2), "ssa": (0, 2, 1)}
_LAYOUTS = (
    "sas is (state, action, next state), ass is (action, state, next state) "
    "and ssa is (state, next state, action)"
)


def from_arrays(transitions: Any, rewards: Any, layout: str | None) -> Outcomes:
    """List the non-zero transitions of the available actions."""
    if layout is not None and layout not in _AXES:
        raise InputError(f"layout {quote(layout)} is unknown: {_LAYOUTS}.", "model", "layout")
    kernel = _as_array(transitions, "transitions", layout)
    where, probability = _entries(kernel)
    size, choices, (state, action, next_state) = _decode(kernel.shape, where, layout)
    payoff = _as_array(rewards, "rewards", layout)
    if payoff.shape == kernel.shape:
        reward = _lookup(payoff, where)
    elif layout in ("sas", "ass") and payoff.shape == _unstacked(size, choices, layout):
        pair = (state, action) if layout == "sas" else (action, state)
        reward = _lookup(payoff, (*pair, next_state))
    elif payoff.shape == (size,):
        reward = _lookup(payoff, (state,))
    elif payoff.shape == (size, choices):
        reward = _lookup(payoff, (state, action))
    elif len(kernel.shape) == 2 and payoff.shape == kernel.shape[:1]:
        reward = _lookup(payoff, where[:1])
    else:
        raise InputError(
            f"the rewards have shape {payoff.shape}. Give them the shape ({size},), "
            f"({size}, {choices}) or that of the transitions, {kernel.shape}.",
            *("model", "rewards"),
        )
    table = Outcomes(
        range(size), range(choices), state, action, next_state, probability, reward,
        terminated=np.zeros(len(state), dtype=bool),
    )  # fmt: skip
    barred = np.isneginf(reward)
    if not barred.any():
        return table
    row = state.astype(np.int64) * choices + action
    return table.take(np.flatnonzero(~np.isin(row, row[barred])))


def _unstacked(size: int, choices: int, layout: str) -> tuple[int, int, int]:
    return (size, choices, size) if layout == "sas" else (choices, size, size)


def _as_array(array: Any, name: str, layout: str | None) -> Any:
    if isinstance(array, np.ndarray) and array.dtype == object and array.ndim == 1:
        array = list(array)
    if isinstance(array, list | tuple) and any(map(sparse.issparse, array)):
        if layout != "ass" or len({np.shape(matrix) for matrix in array}) != 1:
            raise InputError(
                f"a list of sparse {name} must hold one (S, S) matrix an action, with layout='ass'."
            )
        return sparse.vstack([sparse.csr_array(matrix) for matrix in array])
    return array if sparse.issparse(array) else numbers(array, name)


def _entries(array: Any) -> tuple[tuple[Ints, ...], Floats]:
    if not sparse.issparse(array):
        where = np.nonzero(np.atleast_1d(array))
        return where, np.atleast_1d(array)[where]
    listed = array.tocoo()
    kept = listed.data != 0
    return tuple(axis[kept] for axis in listed.coords), listed.data[kept].astype(float)


def _lookup(array: Any, where: tuple[Ints, ...]) -> Floats:
    if not sparse.issparse(array):
        return array[where]
    if len(where[0]) == 0:
        return np.zeros(0)
    matrix = sparse.csr_array(array.reshape((-1, array.shape[-1])), dtype=float)
    row = np.ravel_multi_index(where, array.shape) // array.shape[-1]
    return matrix[row, where[-1]]


def _decode(
    shape: tuple[int, ...], where: tuple[Ints, ...], layout: str | None
) -> tuple[int, int, tuple[Ints, ...]]:
    """The numbers of states and actions, and each entry's (state, action, next state)."""
    if len(shape) == 2 and shape[0] == shape[1]:
        return shape[0], 1, (where[0], np.zeros_like(where[0]), where[1])
    if layout is None:
        raise InputError(
            f"say which axis of the transitions {shape} is which, with `layout`: {_LAYOUTS}.",
            *("model", "layout"),
        )
    if len(shape) == 3:
        size, choices, successors = (shape[axis] for axis in _AXES[layout])
        if size == successors:
            return size, choices, tuple(where[axis] for axis in _AXES[layout])
    if len(shape) == 2 and layout != "ssa" and shape[1] and shape[0] % shape[1] == 0:
        size, choices = shape[1], shape[0] // shape[1]
        pair = np.divmod(where[0], choices) if layout == "sas" else np.divmod(where[0], size)[::-1]
        return size, choices, (*pair, where[1])
    raise InputError(
        f"transitions of shape {shape} do not fit layout {layout}. Choose another: {_LAYOUTS}.",
        *("model", "layout"),
    )
