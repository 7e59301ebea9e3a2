"""Transition and reward arrays, dense or sparse, as a table of outcomes.

An index of an array has one of three roles: "s" for the state, "a" for the action and "n" for the
next state. States are in the order of the rows of P. What has no labels follows P by position.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from returnci.core.errors import InputError, listing, quote
from returnci.model import labelled
from returnci.model.labelled import BY_POSITION, Axis, Names, numbers
from returnci.model.labels import Label, find, label, plain
from returnci.model.outcomes import Outcomes, check_size
from returnci.model.probability import without_residue
from returnci.numerics.segments import Floats, Ints

# The role of each axis, in each layout.
_ROLES = {"sas": "san", "ass": "asn", "ssa": "sna"}
# "state" is left out, since it is as often the title of the next state beside "previous".
_TITLES = {"action": "a", "actions": "a", "next": "n", "nextstate": "n", "to": "n", "tostate": "n"}
_LAYOUTS = (
    "sas is (state, action, next state), ass is (action, state, next state) "
    "and ssa is (state, next state, action)"
)
_CALLED = {"P": "transitions", "R": "rewards"}
_Level = tuple[Axis, Ints]  # what an index of an array runs over, and each entry's place in that


class _Grid(NamedTuple):
    """P or R, dense or sparse, with what each axis runs over."""

    name: str
    values: Any
    axes: list[Axis]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.axes)

    @property
    def bare(self) -> bool:
        return all(axis.default and axis.titles == (None,) for axis in self.axes)

    def places(self, level: _Level, order: Sequence[Label]) -> Ints:
        """Each entry's place in the order. Where P has no labels, it goes by position."""
        axis, at = level
        if self.name == "P" and axis.default and len(axis.labels) == len(order):
            return at
        return labelled.distinct_places(axis, order, self.name)[at]

    def placed(self, levels: Iterable[_Level], orders: Sequence[Sequence[Label]]) -> Floats:
        """With an axis for each level, in its order. A probability that is left out is 0."""
        values = np.full(list(map(len, orders)), 0.0 if self.name == "P" else np.nan)
        values[tuple(map(self.places, levels, orders))] = self.values
        return values

    @property
    def levels(self) -> list[_Level]:
        return list(zip(self.axes, np.indices(self.shape, sparse=True), strict=True))


def from_arrays(transitions: Any, rewards: Any, layout: str | None) -> Outcomes:
    """List the non-zero transitions of the available actions."""
    if layout is not None and not (isinstance(layout, str) and layout in _ROLES):
        raise InputError(f"layout {quote(layout)} is unknown: {_LAYOUTS}.", "model", "layout")
    if len(shape := getattr(transitions, "shape", ())) > 1:  # before it is copied
        check_size(states=shape[1 if layout == "ssa" else -1])
    kernel = _read(transitions, "P", layout)
    check_size(outcomes=_stored(kernel.values))
    where, probability = _entries(kernel.values if kernel.axes else np.zeros(0))
    own, layout = _of_kernel(kernel, where, layout)
    states, actions = _order("P", own, "sn"), _order("P", own, "a")
    size, choices = len(states or own["s"][0].labels), len(actions or own["a"][0].labels)
    check_size(size, 0, size * choices)
    payoff, paid = _read(rewards, "R", layout), {}
    if not payoff.bare or (not kernel.bare and labelled.axes(rewards)):
        paid = _of_payoff(payoff, kernel, states, layout)
    states = states or _order("R", paid, "sn") or range(size)
    actions = actions or _order("R", paid, "a") or range(choices)
    if (len(states), len(actions)) != (size, choices):
        raise InputError(
            f"the labels name {len(states)} states and {len(actions)} actions, but the transitions "
            f"have {size} and {choices}. Give the rewards one entry for each.",
            *("model", "rewards"),
        )
    orders = {"s": states, "a": actions, "n": states}
    at = {role: kernel.places(own[role], orders[role]) for role in "san"}
    if paid:
        reward = payoff.placed(paid.values(), [orders[r] for r in paid])[tuple(map(at.get, paid))]
    else:
        # For each shape of the rewards, where an outcome's is. The last that fits holds.
        forms = ("sa", "s", _ROLES[layout]) if layout else ("sa", "s")
        places = {tuple(len(orders[r]) for r in form): tuple(at[r] for r in form) for form in forms}
        if len(where) == 2 and own["n"][1] is where[1]:
            places[kernel.shape[:1]] = where[:1]
        places[kernel.shape] = where
        if payoff.shape not in places:
            raise InputError(
                f"the rewards have shape {payoff.shape}. Give them the shape ({size},), "
                f"({size}, {choices}) or that of the transitions, {kernel.shape}.",
                *("model", "rewards"),
            )
        reward = _lookup(payoff, places[payoff.shape])
    if isinstance(actions, Names) and not any(isinstance(name, int) for name in actions):
        # A solution gives actions by number, as it does for any other arrays.
        actions = Names(actions.aliases, list(actions))
    state, after = at["s"].astype(np.int32), at["n"].astype(np.int32)
    action, ends = at["a"].astype(np.min_scalar_type(-choices)), np.zeros(len(state), dtype=bool)
    table = Outcomes(states, actions, state, action, after, probability, reward, ends)
    if probability.min(initial=0) < 0:
        table = table.take(without_residue(probability) != 0)
    if (barred := table.reward == -np.inf).any():
        table = table.take(~np.isin(table.pairs(), table.pairs()[barred]))
    return table


def _read(value: Any, name: str, layout: str | None) -> _Grid:
    """A list of sparse or labelled parts is one array."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        value = list(value)
    parts = value if isinstance(value, list | tuple) else ()
    if any(map(sparse.issparse, parts)):
        if layout != "ass" or len(shapes := set(map(np.shape, parts))) != 1:
            problem = "must hold one (S, S) matrix an action, with layout='ass'."
            raise InputError(f"a list of sparse {_CALLED[name]} {problem}")
        shape, outcomes = shapes.pop(), sum(map(_stored, parts)) if name == "P" else 0
        check_size(max(shape), outcomes, shape[0] * len(parts))
        value = sparse.vstack(list(map(sparse.csr_array, parts)))
        if name == "R" and value.dtype.kind != "c":  # Its rows need not be in the order of P's.
            return _Grid(name, value, list(map(Axis.counting, (len(parts), *shape))))
    elif parts and not np.isscalar(parts[0]):
        grids = [_read(part, name, layout) for part in parts]
        if not all(grid.bare for grid in grids):
            return _stacked(grids, name)
    if not sparse.issparse(value):
        values = numbers(value, _CALLED[name])
    elif (values := value).dtype.kind == "c":
        raise InputError(f"{_CALLED[name]} must be an array of numbers (these are complex).")
    return _Grid(name, values, labelled.axes(value) or list(map(Axis.counting, values.shape)))


def _stacked(grids: list[_Grid], name: str) -> _Grid:
    if any(grid.bare or len(grid.axes) != len(grids[0].axes) for grid in grids):
        raise InputError(f"only some parts of {name} have labels. Label them alike. {BY_POSITION}")
    axes = [
        Axis(labels, alike[0].titles) if (labels := _joined(name, alike)) else alike[0]
        for alike in zip(*(grid.axes for grid in grids), strict=True)
    ]
    values = [grid.placed(grid.levels, [axis.labels for axis in axes]) for grid in grids]
    return _Grid(name, np.array(values), [Axis.counting(len(grids)), *axes])


def _stored(array: Any) -> int:
    return int(array.nnz if sparse.issparse(array) else np.count_nonzero(array))


def _entries(array: Any) -> tuple[tuple[Ints, ...], Floats]:
    """Where the non-zero entries are, and their values. These may be views of the array."""
    if not sparse.issparse(array):
        where = np.nonzero(array)
        return where, array[where]
    listed = array.tocoo(copy=False)
    if listed.data.min(initial=0) < 0:  # To scipy, entries stored at one place are their sum.
        listed = listed.copy()
        listed.sum_duplicates()
    kept = slice(None) if listed.data.all() else listed.data != 0
    return tuple(axis[kept] for axis in listed.coords), listed.data[kept].astype(float, copy=False)


def _lookup(grid: _Grid, where: tuple[Ints, ...]) -> Floats:
    if not sparse.issparse(array := grid.values):
        return array[where]
    if len(where[0]) == 0:
        return np.zeros(0)
    matrix = sparse.csr_array(array.reshape((-1, array.shape[-1])), dtype=float)
    row = np.ravel_multi_index(where, grid.shape) // array.shape[-1]
    return matrix[row, where[-1]]


def _of_kernel(
    kernel: _Grid, where: tuple[Ints, ...], layout: str | None
) -> tuple[dict[str, _Level], str | None]:
    """The level for each role, and the layout, which titles may settle."""
    levels = list(zip(kernel.axes, where, strict=False))
    levels = _unstacked(levels, "P", kernel.axes[-1].labels, layout) if len(levels) == 2 else levels
    if len(levels) == 3 and set(_titled(levels)) >= {"a", "n"}:
        layout = layout or "sas"
    if len(levels) == 2 or (len(levels) == 3 and layout):
        own = _by_role(levels, "P", "sn" if len(levels) == 2 else _ROLES[str(layout)])
        (rows, at), (columns, _) = own["s"], own["n"]
        if not (rows.default and columns.default) or len(rows.labels) == len(columns.labels):
            return {"a": (Axis.counting(1), np.broadcast_to(0, len(at))), **own}, layout
    shape = kernel.shape
    problem = f"transitions of shape {shape} do not fit layout {layout}. Choose another"
    if layout is None:
        problem = f"say which axis of the transitions {shape} is which, with `layout`"
    raise InputError(f"{problem}: {_LAYOUTS}.", "model", "layout")


def _of_payoff(
    payoff: _Grid, kernel: _Grid, states: Sequence[Label], layout: str | None
) -> dict[str, _Level]:
    """The level for each of its roles. With P's stacked rows and no labels, it takes theirs."""
    shape, levels, flat = kernel.shape, payoff.levels, len(payoff.axes) == 1
    tall = len(shape) == 2 and shape[0] != shape[1]
    stacked = tall or len(shape) == 3 or len(kernel.axes[0].titles) > 1
    if tall and payoff.axes[0].default and payoff.shape in (shape, shape[:1]):
        levels[0] = kernel.axes[0], levels[0][1]
    if flat or (stacked and len(levels) == 2):
        levels = _unstacked(levels, "R", states, layout)
    if len(levels) != 2:
        return _by_role(levels, "R", "s" if len(levels) == 1 else _ROLES[layout or "sas"])
    (rows, _), (columns, _) = levels
    if not stacked and (flat or len(columns.labels) > 1):
        return _by_role(levels, "R", "sn")
    in_rows, in_columns = (not set(states).isdisjoint(x.labels) for x in (rows, columns))
    turned = in_columns and not (in_rows or columns.default or rows.default)
    by_action = flat and layout == "ass" and in_rows == in_columns
    return _by_role(levels, "R", "as" if turned or by_action else "sa")


def _unstacked(
    levels: list[_Level], name: str, states: Sequence[Label], layout: str | None
) -> list[_Level]:
    """With two levels for rows that are not the `states`, but pairs of them and actions."""
    (rows, at), *rest = levels
    if len(rows.titles) > 1 and rows.labels and set(states).isdisjoint(rows.labels):
        keys = [tuple(map(label, key)) for key in rows.labels]
        labelled.distinct_places(Axis(keys), keys, name)
        return [
            (Axis(names := list(dict.fromkeys(level)), (title,)), find(level, names)[at])
            for level, title in zip(zip(*keys, strict=True), rows.titles, strict=True)
        ] + rest
    choices, left = divmod(len(rows.labels), len(states)) if states else (0, 0)
    if layout not in ("sas", "ass") or choices < 2 or left or not rows.counts:
        return levels
    shape = (len(states), choices)[:: 1 if layout == "sas" else -1]
    return [*zip(map(Axis.counting, shape), np.divmod(at, shape[1]), strict=True), *rest]


def _titled(levels: Sequence[_Level]) -> list[str | None]:
    return [_TITLES.get(plain(axis.titles[0])) for axis, _ in levels]


def _by_role(levels: list[_Level], name: str, assumed: str) -> dict[str, _Level]:
    """Their titles overrule the `assumed` order of the roles."""
    others = (role for role in assumed if role not in _titled(levels))
    roles = [role or next(others, "") for role in _titled(levels)]
    if sorted(roles) != sorted(assumed):
        raise InputError(
            f"{name} has axes named {listing(axis.titles[0] for axis, _ in levels)}, which do not "
            "fit its shape. Give (state), (state, action), or the axes of the transitions with the "
            f"next state. {BY_POSITION}"
        )
    return dict(zip(roles, levels, strict=True))


def _order(name: str, levels: dict[str, _Level], roles: str) -> Sequence[Label]:
    """The labels that were given to the levels with these roles, if any."""
    axes = [levels[role][0] for role in roles if role in levels]
    labels = _joined(name, axes)
    # Numbers are positions, unless P lists its own rows in another order.
    if labels and set(labels) == set(range(len(labels))) and (name == "R" or axes[0].counts):
        return range(max(len(labels), len(axes[0].labels)))
    return Names(labels, range(len(labels)))


def _joined(name: str, axes: Sequence[Axis]) -> list[Label]:
    """The labels that were given to axes which run over the same things, as they first appear."""
    given = [axis.labels for axis in axes if not axis.default]
    for other in given[1:]:
        if set(given[0]).isdisjoint(other):
            raise InputError(
                f"{name} has the labels {listing(given[0])} in one place and {listing(other)} in "
                f"another. Use the same for both. {BY_POSITION}"
            )
    return list(dict.fromkeys(name for labels in given for name in labels))
