"""Objects that carry more than positions: Series, DataFrames, xarray's arrays, masked arrays.

They are known by their attributes, so that none of those packages is imported.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from returnci.core.errors import EntryError, InputError, listing, quote
from returnci.model.labels import Label, find, label
from returnci.numerics.segments import Floats, Ints

BY_POSITION = "To go by position, pass .to_numpy()."


class Names(list[Label]):
    """Labels that each have a second name, such as their position in the arrays they came from."""

    def __init__(self, labels: Iterable[Label], aliases: Sequence[Label]) -> None:
        super().__init__(labels)
        self.aliases = aliases


@dataclass(frozen=True)
class Axis:
    """`titles` has the name of each level. A `default` axis has labels that nobody gave it."""

    labels: Sequence[Any]
    titles: tuple[Any, ...] = (None,)
    default: bool = False

    @staticmethod
    def counting(length: int, title: Any = None) -> "Axis":
        return Axis(range(length), (title,), default=True)

    @property
    def counts(self) -> bool:
        """Whether the labels are 0, 1, 2 and so on."""
        return self.default or self.labels == list(range(len(self.labels)))


def axes(value: Any) -> list[Axis]:
    """The labels along each axis. An object that has only positions has none."""
    if isinstance(value, type):
        return []
    if hasattr(value, "dims") and hasattr(value, "coords") and hasattr(value, "shape"):
        return [
            Axis(_labels(np.asarray(value.coords[dim])), (dim,))
            if dim in value.coords
            else Axis.counting(length, dim)
            for dim, length in zip(value.dims, value.shape, strict=True)
        ]
    if isinstance(getattr(value, "axes", None), list):
        return [
            Axis(_labels(index), tuple(index.names), _is_default(index)) for index in value.axes
        ]
    if hasattr(value, "columns") and len(getattr(value, "shape", ())) == 2:
        names = getattr(value, "column_names", value.columns)
        return [Axis.counting(value.shape[0]), Axis(_labels(names))]
    return []


def _is_default(index: Any) -> bool:
    return (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1)


def _labels(index: Any) -> list[Label]:
    names = list(map(label, index))
    # A missing label must compare as true or false, which pandas.NA does not.
    return [None if type(name).__name__ == "NAType" else name for name in names]


def check_unmasked(value: Any, name: str) -> None:
    """numpy drops a mask when it converts an array, and uses the numbers hidden under it."""
    if isinstance(value, list | tuple):
        if not {list, tuple, np.ma.MaskedArray}.isdisjoint(map(type, value)):
            for part in value:
                check_unmasked(part, name)
    elif isinstance(value, np.ma.MaskedArray) and np.any(value.recordmask):
        raise InputError(
            f"some entries of {name} are masked, which does not say what they stand for. Fill them "
            "in with .filled(): 0 for a probability, or -inf for the reward of a barred action."
        )


def locate(names: Sequence[Any], labels: Sequence[Label]) -> Ints:
    """The position of each name, or -1. Second names serve only if they explain more of them."""
    try:
        found = find(names, labels)
    except TypeError as error:
        raise InputError(f"name states and actions by numbers, text or tuples ({error}).") from None
    if isinstance(labels, Names) and (found < 0).any():
        second = find(names, labels.aliases)
        if np.count_nonzero(second >= 0) > np.count_nonzero(found >= 0):
            return second
    return found


def located(names: Sequence[Any], states: Sequence[Label], what: str = "state") -> Ints:
    """As `locate`, with an error for the first name that is no state."""
    found = locate(names, states)
    EntryError.check(
        found < 0,
        lambda at: f"{what} {quote(names[at])} is not in the model. Use one of {listing(states)}.",
    )
    return found


def numbers(values: Any, name: str) -> Floats:
    """A user's array as floats."""
    check_unmasked(values, name)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError("these are complex" if array.dtype.kind == "c" else "these are times")
        return array.astype(float, casting="unsafe", copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers ({error}).") from None


def renumbering_notes(labels: Sequence[Label], kind: str) -> tuple[str, ...]:
    """Say how a number is read if it is both one label and the position of another."""
    if isinstance(labels, Names) and isinstance(labels.aliases, range):
        for at, name in enumerate(labels):
            if isinstance(name, int) and name != at and name in labels.aliases:
                read = f"{kind} {name} is the one at position {at}"
                return (f"The arrays label their {kind}s, so numbers go by label: {read}.",)
    return ()


def places(axis: Axis, labels: Sequence[Label], name: str) -> Ints:
    """Where each entry along the axis belongs among the labels. Some labels may have no entry."""
    found, own = locate(axis.labels, labels), np.arange(len(axis.labels))
    if axis.counts and len(own) == len(labels) and (found < 0).any():
        return own
    if axis.default and not np.array_equal(found, own):
        if len(own) != len(labels):
            raise InputError(
                f"{name} has {len(own):,} entries with no labels. "
                f"Give one for each of {listing(labels)}, or label them."
            )
        raise InputError(
            f"the default index of {name} may count positions or name the labels, which are in "
            f"the order {listing(labels)}. Put it in that order with .loc. {BY_POSITION}"
        )
    if (found < 0).any():
        raise InputError(
            f"{name} has the label {quote(axis.labels[int(found.argmin())])}, which is not one of "
            f"{listing(labels)}. Correct it. {BY_POSITION}"
        )
    return found


def distinct_places(axis: Axis, labels: Sequence[Label], name: str) -> Ints:
    found = places(axis, labels, name)
    if (times := np.bincount(found, minlength=1)).max() > 1:
        twice = quote(labels[int(times.argmax())])
        raise InputError(f"{name} has the label {twice} twice. Keep one. {BY_POSITION}")
    return found


def in_one_order(given: Mapping[str, tuple[Any, str]]) -> dict[str, Any]:
    """Put vectors and matrices in the order of the first that has labels.

    Each comes with a letter for each of its axes. Axes with the same letter run over the same
    things. Whatever has no labels is left as it is.
    """
    orders: dict[str, Sequence[Label]] = {}
    result = {}
    for name, (value, letters) in given.items():
        check_unmasked(value, name)
        if isinstance(value, Mapping):
            found, value = [Axis(_labels(value))], list(value.values())
        else:
            found = axes(value)
        if len(found) > len(letters):
            found = []  # The caller refuses its shape.
        for number, (axis, letter) in enumerate(zip(found, letters, strict=False)):
            value = np.asarray(value, dtype=object)
            if axis.default or len(axis.labels) == 1:
                continue
            numbered = set(axis.labels) == set(range(len(axis.labels)))
            order = orders.setdefault(letter, sorted(axis.labels) if numbered else axis.labels)
            at = distinct_places(axis, order, name)
            if len(at) < len(order):
                raise InputError(f"{name} lacks some of the labels {listing(order)}. Add them.")
            value = value.take(np.argsort(at), axis=number)
        result[name] = value
    return result


def in_step(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Parallel columns, matched by their indexes where these differ. A column may be None."""
    given = {name: column for name, column in columns.items() if column is not None}
    for name, column in given.items():
        check_unmasked(column, name)
        if isinstance(column, set | frozenset | Mapping):
            raise InputError(
                f"{name} is a {type(column).__name__}, which does not list entries in order. "
                "Give a list, with one entry an outcome."
            )
    # Columns of one long DataFrame are the usual case, and their labels need not be read.
    own = [column.index for column in given.values() if hasattr(column, "iloc")]
    alike = all(index.equals(own[0]) for index in own)
    if alike and not any(hasattr(column, "coords") for column in given.values()):
        return dict(columns)
    indexes = {name: found[0] for name, each in given.items() if len(found := axes(each)) == 1}
    labelled = [name for name, axis in indexes.items() if not axis.default]
    first = indexes[labelled[0]].labels if labelled else []
    # A shuffled index beside a default one may or may not be meant to be put back in order.
    shuffled = first and set(first) == set(range(len(first)))
    others = [n for n in (indexes if shuffled else labelled) if list(indexes[n].labels) != first]
    if not others:
        return dict(columns)
    same = all(set(indexes[name].labels) == set(first) for name in others)
    if not (same and len(labelled) == len(given) and len(set(first)) == len(first)):
        raise InputError(
            f"{labelled[0]} and {others[0]} have different indexes, so it is not clear which "
            f"entries belong together. Take every column from one DataFrame. {BY_POSITION}"
        )
    return dict(columns) | in_one_order({name: (column, "i") for name, column in given.items()})
