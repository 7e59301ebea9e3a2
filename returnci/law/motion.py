"""The regimes of a chain in continuous time, laid out for products with many vectors at once."""

import math
from collections.abc import Iterator, Sequence, Sized
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.model.rates import Regime
from returnci.numerics import segments
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.numerics.work import STEP_COST

# Speed and memory only: the most states of a dense matrix and of regimes that are taken together,
# and the numbers in a batch.
MOST_DENSE, _FEW_STATES, _BATCH = 1_200, 30, 1 << 16


class Motion:
    """Regimes that differ only in their rates, among the kept states. Other runs are left out.

    `jumps` get a weight of their own in each product, and the rest are in one matrix, `free`.
    """

    def __init__(self, regimes: Sequence[Regime], kept: Mask, weighted: Mask) -> None:
        self.regime = regime = regimes[0]
        place, self.size = np.cumsum(kept) - 1, (size := int(kept.sum()))
        inside, weighted = kept[regime.source] & kept[regime.target], weighted | (len(regimes) > 1)
        self.jumps, free = np.flatnonzero(inside & weighted), inside & ~weighted
        self.rate = np.array([each.rate[self.jumps] for each in regimes])
        self.exit = np.array([each.exit[kept] for each in regimes])
        source, target = place[regime.source], place[regime.target]
        self.source, self.target = source[self.jumps], target[self.jumps]
        self.free = sparse.csr_array(
            (regime.rate[free], (target[free], source[free])), (size, size)
        )
        self.free_exit = np.bincount(source[free], regime.rate[free], size)
        self.leaving, self.entering = summing(self.source, size), summing(self.target, size)
        self._most_out = int(np.diff(regime.first).max())
        self._most_in = int(np.bincount(regime.target, minlength=1).max())

    @property
    def product_cost(self) -> float:
        return 8 * self.size + 1.5 * self.free.nnz + 8 * len(self.jumps) + 30

    def costs(self, events: float | Floats) -> tuple[Floats, Floats]:
        """For one column over times with so many events: by squaring, and by steps."""
        size, products = self.size, 8 + np.log2(np.maximum(events, 1))
        product = 150 + 12 * size**2 + size**3 / 4 if size <= MOST_DENSE else math.inf
        stepping = (2 * np.asarray(events) + 25) * (self.product_cost + STEP_COST / 50)
        return products * product + 60 * len(self.jumps), stepping

    def error(self, dense: bool) -> float:
        """The relative error of an entry of one product, and of the sums that make its matrix."""
        terms = self._most_out + (self.size if dense else self._most_in)
        return allowance("flow: rounding of a product", dot_error(terms))


def summing(places: Ints, size: int) -> sparse.csr_array:
    """The matrix that adds each entry of a vector to its place."""
    first = segments.boundaries(np.bincount(places, minlength=size))
    order = np.argsort(places, kind="stable")
    return segments.as_matrix(np.ones(len(places)), order, first, len(places))


class Pieces(NamedTuple):
    """Lengths of time, one after another, each within one regime."""

    regime: Ints
    begin: Floats
    length: Floats

    @staticmethod
    def between(edges: Floats, regimes: Sequence[Regime]) -> "Pieces":
        owners = np.searchsorted([each.begin for each in regimes], edges[:-1], "right") - 1
        return Pieces(owners, edges[:-1], np.diff(edges))


class Leg(NamedTuple):
    """Some pieces of one motion, with the rows of its arrays that they take."""

    motion: Motion
    at: slice
    rows: Ints
    length: Floats


class Timeline:
    def __init__(self, regimes: Sequence[Regime], kept: Mask, weighted: Sequence[Mask]) -> None:
        few, self.states = kept.sum() <= _FEW_STATES, np.flatnonzero(kept)
        changed = [not (few and _alike(*pair)) for pair in pairwise(regimes)]
        self._first = segments.runs(np.array(changed, dtype=bool))
        self._motions = [
            Motion(regimes[begin:stop], kept, weighted[begin])
            for begin, stop in pairwise(self._first.tolist())
        ]

    def legs(self, pieces: Pieces) -> Iterator[tuple[Leg, Floats, Floats]]:
        """Pieces of one motion and of like lengths, with the two costs of each for a column."""
        owner = segments.owners(self._first)[pieces.regime]
        sizes = np.floor(np.log(pieces.length / pieces.length[0]) / 3 + 0.5)
        for begin, stop in pairwise(segments.runs((np.diff(owner) != 0) | (np.diff(sizes) != 0))):
            motion, at = self._motions[owner[begin]], slice(begin, stop)
            rows, length = pieces.regime[at] - self._first[owner[begin]], pieces.length[at]
            events = motion.exit.max(axis=1)[rows] * length
            squaring, stepping = motion.costs(events)
            yield Leg(motion, at, rows, length), squaring, stepping

    def cost(self, pieces: Pieces) -> tuple[float, float, int]:
        """The operations of a pass and of each column in it, and the columns to take at once."""
        fixed, each, room = 0.0, 0.0, _BATCH
        for batch, squaring, stepping in self.legs(pieces):
            each += float(np.minimum(squaring, stepping).sum())
            steps = stepping[stepping < squaring] / (batch.motion.product_cost + STEP_COST / 50)
            fixed += STEP_COST * (60 + len(squaring) / 5 + float(steps.sum()))
            room = min(room, _room(batch.motion, squaring, stepping))
        return fixed, each, room

    def batches(self, pieces: Pieces, columns: Sized) -> Iterator[Leg]:
        """For as many columns as are left. The first are short, since most may die out at once."""
        for (motion, at, rows, length), *costs in self.legs(pieces):
            begin, room = 0, _room(motion, *costs)
            while begin < len(rows) and len(columns):
                most = room if len(columns) <= 40 else 4 + at.start + begin
                own = slice(begin, min(len(rows), begin + max(1, min(room // len(columns), most))))
                yield Leg(
                    motion, slice(at.start + begin, at.start + own.stop), rows[own], length[own]
                )
                begin = own.stop


def _room(motion: Motion, squaring: Floats, stepping: Floats) -> int:
    dense = bool((squaring < 10 * stepping).any())
    return max(1, _BATCH // (motion.size ** (1 + dense) + len(motion.jumps)))


def _alike(one: Regime, other: Regime) -> bool:
    names = "source", "target", "paid", "income"
    return all(np.array_equal(getattr(one, name), getattr(other, name)) for name in names)
