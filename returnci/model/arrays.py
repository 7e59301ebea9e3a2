"""Transition and reward arrays, dense or sparse, as a table of outcomes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from returnci.core.errors import InputError, quote
from returnci.model.alignment import align
from returnci.model.outcomes import Outcomes, check_size, numbers
from returnci.model.probability import without_residue
from returnci.numerics.segments import Floats, Ints

# The axes that hold the state, the action and the next state.
_AXES = {"sas": (0, 1, 2), "ass": (1, 0, 2), "ssa": (0, 2, 1)}
_LAYOUTS = (
    "sas is (state, action, next state), ass is (action, state, next state) "
    "and ssa is (state, next state, action)"
)


def from_arrays(transitions: Any, rewards: Any, layout: str | None) -> Outcomes:
    """List the non-zero transitions of the available actions."""
    if layout is not None and not (isinstance(layout, str) and layout in _AXES):
        raise InputError(f"layout {quote(layout)} is unknown: {_LAYOUTS}.", "model", "layout")
    _check_states(getattr(transitions, "shape", ()), layout)
    given = align(transitions, rewards, layout)
    layout = given.layout
    kernel = _as_array(given.transitions, "transitions", layout)
    size, choices = _dimensions(kernel.shape, layout)
    check_size(size, _stored(kernel), size * choices)
    where, probability, each = _entries(_summed(kernel))
    state, action, next_state = _decode(where, size, choices, layout)
    payoff = _as_array(given.rewards, "rewards", layout)
    if payoff.shape == kernel.shape:
        reward = _lookup(payoff, (each(where[0]), *where[1:]))
    elif layout in ("sas", "ass") and payoff.shape == _unstacked(size, choices, layout):
        pair = (state, action) if layout == "sas" else (action, state)
        reward = _lookup(payoff, (*map(each, pair), next_state))
    elif payoff.shape == (size,):
        reward = each(_lookup(payoff, (state,)))
    elif payoff.shape == (size, choices):
        reward = each(_lookup(payoff, (state, action)))
    elif len(kernel.shape) == 2 and payoff.shape == kernel.shape[:1]:
        reward = each(_lookup(payoff, where[:1]))
    else:
        raise InputError(
            f"the rewards have shape {payoff.shape}. Give them the shape ({size},), "
            f"({size}, {choices}) or that of the transitions, {kernel.shape}.",
            *("model", "rewards"),
        )
    state, action = each(state.astype(np.int32)), each(action.astype(np.min_scalar_type(-choices)))
    states, actions = given.states or range(size), given.actions or range(choices)
    if (len(states), len(actions)) != (size, choices):
        raise InputError(
            f"the labels name {len(states)} states and {len(actions)} actions, but the transitions "
            f"have {size} and {choices}. Give the rewards one entry for each.",
            *("model", "rewards"),
        )
    table = Outcomes(
        states, actions, state, action, next_state.astype(np.int32), probability, reward,
        terminated=np.zeros(len(state), dtype=bool),
    )  # fmt: skip
    if probability.min(initial=0) < 0:
        table = table.take(without_residue(probability) != 0)
    barred = table.reward == -np.inf
    if not barred.any():
        return table
    row = table.state.astype(np.int64) * choices + table.action
    return table.take(~np.isin(row, row[barred]))


def _check_states(shape: tuple[int, ...], layout: str | None) -> None:
    """Before an array is converted, which can take memory in proportion to its shape."""
    if len(shape) > 1:
        check_size(states=shape[1 if layout == "ssa" else -1])


def _stored(array: Any) -> int:
    return int(array.nnz if sparse.issparse(array) else np.count_nonzero(array))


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
        shape = np.shape(array[0])
        outcomes = sum(map(_stored, array)) if name == "transitions" else 0
        check_size(max(shape), outcomes, shape[0] * len(array))
        return sparse.vstack([sparse.csr_array(matrix) for matrix in array])
    if sparse.issparse(array) and array.dtype.kind == "c":
        raise InputError(f"{name} must be an array of numbers (these are complex).")
    return array if sparse.issparse(array) else numbers(array, name)


def _summed(array: Any) -> Any:
    """To scipy, entries stored at one place are their sum. That matters if one is negative."""
    may_repeat = sparse.issparse(array) and array.format in ("coo", "csr", "csc", "bsr")
    if may_repeat and array.data.min(initial=0) < 0:
        array = array.copy()
        array.sum_duplicates()
    return array


def _entries(array: Any) -> tuple[tuple[Ints, ...], Floats, Callable[[Any], Any]]:
    """Where the non-zero entries are, and their values. These may be views of the array.

    A CSR matrix names each row once. The function spreads anything by row over the entries.
    """
    if not sparse.issparse(array):
        where = np.nonzero(array)
        return where, array[where], np.asarray
    if array.format == "csr" and (values := array.data[: array.nnz]).all():
        counts = np.diff(array.indptr)
        rows = np.flatnonzero(counts)
        each = partial(np.repeat, repeats=counts[rows])
        return (rows, array.indices[: array.nnz]), values.astype(float, copy=False), each
    listed = array.tocoo(copy=False)
    kept = slice(None) if listed.data.all() else listed.data != 0
    values = listed.data[kept].astype(float, copy=False)
    return tuple(axis[kept] for axis in listed.coords), values, np.asarray


def _lookup(array: Any, where: tuple[Ints, ...]) -> Floats:
    if not sparse.issparse(array):
        return array[where]
    if len(where[0]) == 0:
        return np.zeros(0)
    matrix = sparse.csr_array(array.reshape((-1, array.shape[-1])), dtype=float)
    row = np.ravel_multi_index(where, array.shape) // array.shape[-1]
    return matrix[row, where[-1]]


def _decode(
    where: tuple[Ints, ...], size: int, choices: int, layout: str | None
) -> tuple[Ints, ...]:
    """The state, action and next state at these places."""
    if len(where) == 3:
        return tuple(where[axis] for axis in _AXES[str(layout)])
    if choices == 1:
        return where[0], np.zeros_like(where[0]), where[1]
    if layout == "sas":
        return where[0] // choices, where[0] % choices, where[1]
    return where[0] % size, where[0] // size, where[1]


def _dimensions(shape: tuple[int, ...], layout: str | None) -> tuple[int, int]:
    """The numbers of states and actions."""
    if len(shape) == 2 and shape[0] == shape[1]:
        return shape[0], 1
    if layout is None:
        raise InputError(
            f"say which axis of the transitions {shape} is which, with `layout`: {_LAYOUTS}.",
            *("model", "layout"),
        )
    if len(shape) == 3:
        size, choices, successors = (shape[axis] for axis in _AXES[layout])
        if size == successors:
            return size, choices
    if len(shape) == 2 and layout != "ssa" and shape[1] and shape[0] % shape[1] == 0:
        return shape[1], shape[0] // shape[1]
    raise InputError(
        f"transitions of shape {shape} do not fit layout {layout}. Choose another: {_LAYOUTS}.",
        *("model", "layout"),
    )
