"""Transition and reward arrays that carry labels, put in one order.

An axis has one of three roles: "s" for the state, "a" for the action and "n" for the next state.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from returnci.core.errors import InputError, listing
from returnci.model import labelled
from returnci.model.labelled import BY_POSITION, Axis, Names
from returnci.model.labels import Label, label
from returnci.model.outcomes import numbers
from returnci.numerics.segments import Floats, Ints

_ROLES = {None: "san", "sas": "san", "ass": "asn", "ssa": "sna"}
# "state" is left out, since it is as often the title of the next state beside "previous".
_TITLES = {"action": "a", "actions": "a", "next": "n", "nextstate": "n", "to": "n", "tostate": "n"}


@dataclass(frozen=True, eq=False)
class Aligned:
    """`states` and `actions` are None if nothing names them."""

    transitions: Any
    rewards: Any
    layout: str | None
    states: Sequence[Label] | None = None
    actions: Sequence[Label] | None = None


@dataclass(frozen=True, eq=False)
class _Grid:
    """`fill` stands for an entry that the labels leave out."""

    name: str
    values: Floats
    axes: list[Axis]
    fill: float

    @property
    def bare(self) -> bool:
        return all(axis.default and axis.titles == (None,) for axis in self.axes)

    def along(self, number: int, labels: Sequence[Label]) -> "_Grid":
        """With one axis in the order of these labels."""
        axis = self.axes[number]
        if axis.default and len(axis.labels) == len(labels):
            at: Ints = np.arange(len(labels))
        else:
            at = labelled.distinct_places(axis, labels, self.name)
        moved = np.moveaxis(self.values, number, 0)
        values = np.full((len(labels), *moved.shape[1:]), self.fill)
        values[at] = moved
        axes = [*self.axes[:number], Axis(list(labels), axis.titles), *self.axes[number + 1 :]]
        return _Grid(self.name, np.moveaxis(values, 0, number), axes, self.fill)

    def split(self, number: int, keys: list[Any], titles: tuple[Any, ...]) -> "_Grid":
        """With an axis for each level of the keys, which stand for the labels of one axis."""
        keys = [tuple(map(label, key)) for key in keys]
        levels = [list(dict.fromkeys(level)) for level in zip(*keys, strict=True)]
        every: list[Any] = [()]
        for level in levels:
            every = [(*key, name) for key in every for name in level]
        before, after = self.axes[:number], self.axes[number + 1 :]
        full = _Grid(self.name, self.values, [*before, Axis(keys), *after], self.fill)
        axes = [*before, *(Axis(x, (title,)) for x, title in zip(levels, titles, strict=True))]
        shape = [len(axis.labels) for axis in axes + after]
        values = full.along(number, every).values.reshape(shape)
        return _Grid(self.name, values, axes + after, self.fill)

    def arranged(self, assumed: str, wanted: str) -> "_Grid":
        """With its axes in the `wanted` roles. Their titles overrule the `assumed` ones."""
        titled = [_TITLES.get(labelled.word(axis.titles[0])) for axis in self.axes]
        others = iter(role for role in assumed if role not in titled)
        roles = [role or next(others) for role in titled]
        if sorted(roles) != sorted(wanted):
            raise InputError(
                f"{self.name} has axes named {listing(axis.titles[0] for axis in self.axes)}, "
                "which do not fit its shape. Give (state), (state, action), or the axes of the "
                f"transitions with the next state. {BY_POSITION}"
            )
        order = [roles.index(role) for role in wanted]
        axes = [self.axes[number] for number in order]
        return _Grid(self.name, self.values.transpose(order), axes, self.fill)


def align(transitions: Any, rewards: Any, layout: str | None) -> Aligned:
    """States are in the order of the rows of P. What has no labels follows P by position."""
    kernel, payoff = _read(transitions, "P", 0.0), _read(rewards, "R", np.nan)
    if kernel is not None and kernel.bare:
        kernel = None
    if kernel is None and (payoff is None or payoff.bare):
        return Aligned(transitions, rewards, layout)
    orders: dict[str, Sequence[Label]] = {}
    if kernel is None:
        stacked = _is_stacked(transitions)
    else:
        payoff = _beside(kernel, payoff, rewards)
        kernel = _unstacked(kernel, layout, by_pair=False)
        stacked = len(kernel.axes) == 3
        titles = {_TITLES.get(labelled.word(axis.titles[0])) for axis in kernel.axes}
        if stacked and layout is None and titles >= {"a", "n"}:
            layout = "sas"
        if len(kernel.axes) not in (2, 3) or (stacked and layout is None):
            return Aligned(kernel.values, rewards, layout)  # Its shape is refused.
        roles = _ROLES[layout] if stacked else "sn"
        kernel = kernel.arranged(roles, roles)
        transitions = _ordered(kernel, roles, orders)
    if payoff is not None:
        rewards = _rewards(payoff, layout, stacked, orders)
    states, actions = (orders.get(role) for role in "sa")
    if isinstance(actions, Names) and not any(isinstance(name, int) for name in actions):
        # A solution gives actions by number, as it does for any other arrays.
        actions = Names(actions.aliases, list(actions))
    return Aligned(transitions, rewards, layout, states, actions)


def _read(value: Any, name: str, fill: float) -> _Grid | None:
    """None if it has no labels. A list of labelled parts is one array."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        value = list(value)
    if not isinstance(value, list | tuple):
        axes = labelled.axes(value)
        return _Grid(name, numbers(value, name), axes, fill) if axes else None
    if not value or np.isscalar(value[0]):
        return None
    parts = [_read(part, name, fill) for part in value]
    grids = [part for part in parts if part is not None]
    if not grids or all(grid.bare for grid in grids):
        return None
    if len(grids) < len(parts) or len({len(grid.axes) for grid in grids}) > 1:
        raise InputError(f"only some parts of {name} have labels. Label them alike. {BY_POSITION}")
    for number in range(len(grids[0].axes)):
        named = [grid.axes[number] for grid in grids if not grid.axes[number].default]
        if named:
            order = _joined(name, *named)
            grids = [grid.along(number, order) for grid in grids]
    values = numbers([grid.values for grid in grids], name)
    return _Grid(name, values, [Axis.counting(len(grids)), *grids[0].axes], fill)


def _joined(name: str, first: Axis, *others: Axis) -> list[Label]:
    """The labels of axes that run over the same things, as they first appear."""
    for other in others:
        if set(first.labels).isdisjoint(other.labels):
            raise InputError(
                f"{name} has the labels {listing(first.labels)} in one place and "
                f"{listing(other.labels)} in another. Use the same for both. {BY_POSITION}"
            )
    return list(dict.fromkeys(name for axis in (first, *others) for name in axis.labels))


def _is_stacked(transitions: Any) -> bool:
    """Whether transitions with no labels have an axis of actions, of its own or in their rows."""
    if isinstance(transitions, list | tuple) and any(map(sparse.issparse, transitions)):
        return True
    shape = getattr(transitions, "shape", None) or numbers(transitions, "transitions").shape
    return len(shape) != 2 or shape[0] != shape[1]


def _beside(kernel: _Grid, payoff: _Grid | None, rewards: Any) -> _Grid | None:
    """Rewards shaped like P, or like its rows, take its labels where they have none."""
    shapes = (kernel.values.shape, kernel.values.shape[:1] if len(kernel.axes) == 2 else None)
    if payoff is None:
        if sparse.issparse(rewards):
            rewards = rewards.toarray() if rewards.shape in shapes else None
        elif isinstance(rewards, list | tuple) and any(map(sparse.issparse, rewards)):
            rewards = [sparse.csr_array(part).toarray() for part in rewards]
        values = numbers(rewards, "rewards")
        fits = values.shape in shapes
        return _Grid("R", values, kernel.axes[: values.ndim], np.nan) if fits else None
    if payoff.values.shape not in shapes:
        return payoff
    rows, own = kernel.axes[0], payoff.axes[0]
    if len(kernel.axes) == 2 and len(rows.labels) != len(kernel.axes[1].labels):
        if own.default:
            return _Grid("R", payoff.values, [rows, *payoff.axes[1:]], np.nan)
        if own.labels != rows.labels and set(own.labels) == set(rows.labels):
            return payoff.along(0, rows.labels)
    return payoff


def _unstacked(
    grid: _Grid, layout: str | None, by_pair: bool, states: Sequence[Label] = ()
) -> _Grid:
    """With states and actions on axes of their own, if its rows hold both."""
    if not grid.values.size or len(grid.axes) > 2:
        return grid
    rows = grid.axes[0]
    states = states if by_pair else grid.axes[-1].labels
    known = not set(states).isdisjoint(rows.labels)
    if len(rows.titles) > 1 and not known:
        return grid.split(0, rows.labels, rows.titles)
    if layout not in ("sas", "ass") or len(rows.labels) <= len(states) or not states:
        return grid
    if known and not rows.default and len(set(rows.labels)) < len(rows.labels):
        seen: Counter[Label] = Counter()  # A state's rows are its actions, in order.
        pairs = []
        for state in rows.labels:
            pairs.append((state, seen[state]) if layout == "sas" else (seen[state], state))
            seen[state] += 1
        return grid.split(0, pairs, (None, None))
    if len(rows.labels) % len(states) or (known and not rows.counts):
        return grid
    shape = [len(states), len(rows.labels) // len(states)]
    shape = shape if layout == "sas" else shape[::-1]
    values = grid.values.reshape(*shape, *grid.values.shape[1:])
    return _Grid(grid.name, values, [*map(Axis.counting, shape), *grid.axes[1:]], grid.fill)


def _rewards(
    payoff: _Grid,
    layout: str | None,
    stacked: bool,
    orders: dict[str, Sequence[Label]],
) -> Floats:
    states, flat = orders.get("s", ()), len(payoff.axes) == 1
    if flat:
        payoff = _unstacked(payoff, layout, by_pair=True, states=states)
    elif stacked and len(payoff.axes) == 2:
        rows, columns = payoff.axes
        levels = len(rows.titles) > 1 and set(states).isdisjoint(rows.labels)
        if levels or len(rows.labels) > len(columns.labels) == len(states):
            payoff = _unstacked(payoff, layout, by_pair=False)
    if len(payoff.axes) > 3:
        return payoff.values  # Its shape is refused.
    wanted = assumed = {1: "s", 2: "sa"}.get(len(payoff.axes), _ROLES[layout])
    if len(payoff.axes) == 2:
        rows, columns = payoff.axes
        in_rows, in_columns = (not set(states).isdisjoint(axis.labels) for axis in payoff.axes)
        turned = in_columns and not (in_rows or columns.default or rows.default)
        stacked_by_action = flat and layout == "ass" and in_rows == in_columns
        if not stacked and (flat or len(columns.labels) > 1):
            wanted = assumed = "sn"
        elif turned or stacked_by_action:
            assumed = "as"
    return _ordered(payoff.arranged(assumed, wanted), wanted, orders)


def _ordered(grid: _Grid, roles: str, orders: dict[str, Sequence[Label]]) -> Floats:
    """Its values in the `orders` of states and actions. It sets those that are not yet known."""
    roles = roles.replace("n", "s")
    for role in dict.fromkeys(roles):
        own = [axis for axis, each in zip(grid.axes, roles, strict=True) if each == role]
        named = [axis for axis in own if not axis.default]
        if role not in orders and named:
            labels = _joined(grid.name, *named)
            numbered = set(labels) == set(range(len(labels)))
            # Numbers are positions, unless P lists its own rows in another order.
            if numbered and (own[0].default or grid.name == "R" or own[0].counts):
                orders[role] = range(max(len(labels), len(own[0].labels)))
            else:
                orders[role] = Names(labels, range(len(labels)))
    for number, role in enumerate(roles):
        if role in orders:
            if grid.name == "R" and grid.axes[number].default:
                labelled.places(grid.axes[number], orders[role], grid.name)
            grid = grid.along(number, orders[role])
    return grid.values
