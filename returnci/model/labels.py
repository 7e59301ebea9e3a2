"""Names of states and actions.

A whole number is one label however it is written (3, "3", 3.0, "3.0"). Other text stays as typed,
but for the spaces around it and the way its accents are encoded.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np

from returnci.core.errors import listing
from returnci.numerics.segments import Ints, Mask

Label = Hashable

_FEW = 20  # Speed only: under one label in so many are looked up one by one.
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
# The way numpy.savetxt writes every number.
_SCIENTIFIC = re.compile(r"-?[0-9]\.[0-9]{6,}e\+(0[0-9]|1[0-4])")


def label(name: Any) -> Label:
    """The one spelling of a name."""
    if isinstance(name, np.generic):
        name = name.item()
    if isinstance(name, float):
        name = repr(name + 0.0)
    if isinstance(name, str):
        name = unicodedata.normalize("NFC", name.strip())
        if whole := _WHOLE.fullmatch(name):
            return int(whole[1])
        if _SCIENTIFIC.fullmatch(name) and float(name).is_integer():
            return int(float(name))
    return name


def plain(title: Any) -> str:
    """A column's or an axis's name, in lower case and without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", str(title).lower())


def encode(*columns: Iterable[Any]) -> tuple[list[Label], list[Ints]]:
    """The labels in these columns, and each column as positions in that list.

    Numbers come first, in ascending order; then the rest, in order of appearance.
    """
    if all(isinstance(column, np.ndarray) and column.dtype.kind == "i" for column in columns):
        arrays = [np.asarray(column) for column in columns]
        numbers, codes = _distinct(np.concatenate(arrays))
        return numbers.tolist(), np.split(codes, np.cumsum([len(a) for a in arrays])[:-1])
    seen: dict[Any, int] = defaultdict(count().__next__)
    as_seen = [np.fromiter(map(seen.__getitem__, column), np.intp) for column in columns]
    spelling = list(map(label, seen))
    labels = sorted(
        dict.fromkeys(spelling), key=lambda name: (0, name) if isinstance(name, int) else (1, 0)
    )
    code = np.fromiter(map(positions(labels).__getitem__, spelling), np.intp, len(spelling))
    return labels, [code[each] for each in as_seen]


def _distinct(numbers: Ints) -> tuple[Ints, Ints]:
    """As `numpy.unique` with its inverse, but with no sort if the numbers are small."""
    if len(numbers) == 0 or numbers.min() < 0 or numbers.max() > len(numbers):
        return np.unique(numbers, return_inverse=True)
    seen = np.bincount(numbers) > 0
    return np.flatnonzero(seen), (np.cumsum(seen) - 1).take(numbers)


def repeats(codes: Ints) -> Mask:
    """The entries that equal an earlier one."""
    again = np.ones(len(codes), dtype=bool)
    again[np.unique(codes, return_index=True)[1]] = False
    return again


def lookalikes(labels: Sequence[Label], what: str) -> tuple[str, ...]:
    """A note on labels that differ only in case or spacing. `what` is "states" or "actions"."""
    groups = defaultdict(list)
    for name in () if isinstance(labels, range) else labels:
        if isinstance(name, str):
            # A space between two digits keeps numbers apart: "1 12" is not "11 2".
            spaced = re.sub(r"[\s_]+", " ", name.casefold())
            groups[re.sub(r"(?<!\d) | (?!\d)", "", spaced)].append(name)
    alike = [group for group in groups.values() if len(group) > 1]
    if not alike:
        return ()
    more = f", as do {len(alike) - 1:,} more sets" if len(alike) > 1 else ""
    return (
        f"The {what} {listing(alike[0])} differ only in case or spacing{more}. They were read as "
        f"different {what}. If they are the same, spell them alike.",
    )


def named(labels: Sequence[Label], at: Ints) -> list[Label]:
    """The labels at these positions."""
    if len(at) * _FEW < len(labels):
        return [labels[each] for each in at.tolist()]
    return np.fromiter(labels, object, len(labels))[at].tolist()


def positions(labels: Sequence[Label]) -> dict[Label, int]:
    return dict(zip(labels, range(len(labels)), strict=True))


def find(names: Iterable[Any], labels: Sequence[Label]) -> Ints:
    """The position of each name among the labels, or -1."""
    distinct, (codes,) = encode(names)
    if isinstance(labels, range):
        found = [labels.index(n) if isinstance(n, int) and n in labels else -1 for n in distinct]
    else:
        position = positions(labels)
        found = [position.get(name, -1) for name in distinct]
    return np.array(found, dtype=np.intp)[codes]
