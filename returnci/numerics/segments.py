"""Arrays cut into segments, as in a CSR matrix: segment i is `first[i]:first[i + 1]`.

The reductions need every segment to be non-empty.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

EPS = float(np.finfo(float).eps)  # Validity: 2^-52, twice the relative error of one operation.
# Lower terms, in logs, are raised to this: denormals are slow. Validity needs exp(-FLOOR) << EPS.
FLOOR = 500.0
_UNDERFLOW = 1e-290  # Validity: more than all the terms of a sum that are too small for a float.
COUNTED = 8  # Speed only: keys are counted, not sorted, if there are so many places for each.


def boundaries(sizes: Ints) -> Ints:
    """The `first` array of segments with these sizes."""
    return np.concatenate([[0], np.cumsum(sizes)])


def runs(changed: Mask) -> Ints:
    """The `first` array of runs, where `changed[i]` says that entry i + 1 opens a new one."""
    return np.flatnonzero(np.concatenate([[True], changed, [True]]))


def spread_out(values: NDArray[Any], first: Ints) -> NDArray[Any]:
    """Give every entry its segment's value."""
    return np.repeat(values, first[1:] - first[:-1], axis=0)


def owners(first: Ints) -> Ints:
    """The segment of every entry."""
    return spread_out(np.arange(len(first) - 1), first)


def sums(values: NDArray[Any], first: Ints) -> NDArray[Any]:
    return np.add.reduceat(values, first[:-1])


def maxima(values: NDArray[Any], first: Ints) -> NDArray[Any]:
    return np.maximum.reduceat(values, first[:-1])


def log_sums(logs: Floats, first: Ints, weights: Floats | float = 1.0) -> Floats:
    """The log of each segment's sum of weights * exp(logs). Underflow can only raise it.

    It is the step of every entropic recursion: a transform's, a tilted run's and a policy's.
    """
    peak = maxima(logs, first)
    terms = np.exp(np.maximum(logs - spread_out(peak, first), -FLOOR))
    terms *= weights
    return peak + np.log(sums(terms, first) + _UNDERFLOW)


def first_true(mask: Mask, first: Ints) -> Ints:
    """The first true entry of each segment. Each must have one."""
    return np.flatnonzero(mask)[boundaries(mask)[first[:-1]]]  # type: ignore[arg-type]


def argmaxima(values: NDArray[Any], first: Ints) -> Ints:
    """The first greatest entry of each segment."""
    return first_true(values == spread_out(maxima(values, first), first), first)


def select(segments: Ints, first: Ints) -> tuple[Ints, Ints]:
    """The entries of the chosen segments, and their own `first` array."""
    begin = first[segments]
    packed = boundaries(first[segments + 1] - begin)
    entries = spread_out(begin - packed[:-1], packed)
    entries += np.arange(packed[-1])
    return entries, packed


def distinct(keys: Ints) -> tuple[Ints, Ints]:
    """The different keys, ascending, and each key's place among them. None is negative."""
    if (count := int(keys.max()) + 1) > COUNTED * len(keys):
        return np.unique(keys, return_inverse=True)
    seen, place = np.zeros(count, dtype=bool), np.empty(count, dtype=keys.dtype)
    seen[keys] = True
    (found,) = seen.nonzero()
    place[found] = np.arange(len(found))
    return found, place[keys]


def totals(keys: Ints, amounts: Floats) -> tuple[Ints, Floats, int]:
    """The different keys, the sum of the amounts of each, and the most terms in a sum."""
    found, place = distinct(keys)
    return found, np.bincount(place, amounts).astype(float), int(np.bincount(place).max())


def as_matrix(values: Floats, columns: Ints, first: Ints, width: int) -> sparse.csr_array:
    """One row a segment. A column may repeat within a row; products add the repeats.

    The matrix shares the arrays, so nothing may sort or merge its entries in place.
    """
    index = np.int32 if max(width, len(values)) < 2**31 else np.int64
    arrays = values, columns.astype(index, copy=False), first.astype(index)
    return sparse.csr_array(arrays, shape=(len(first) - 1, width))
