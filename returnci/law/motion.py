"""The regimes of a chain in continuous time, laid out for products with many vectors at once."""

import math
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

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

    def __init__(self, regimes: Sequence[Regime], kept: Mask, every: bool) -> None:
        self.regime = regime = regimes[0]
        place, self.size = np.cumsum(kept) - 1, (size := int(kept.sum()))
        source, target = place[regime.source], place[regime.target]
        inside = kept[regime.source] & kept[regime.target]
        weighted = (regime.paid > 0) | (every or len(regimes) > 1)
        self.jumps, free = np.flatnonzero(inside & weighted), inside & ~weighted
        self.rate = np.array([each.rate[self.jumps] for each in regimes])
        self.exit = np.array([each.exit[kept] for each in regimes])
        self.source, self.target = source[self.jumps], target[self.jumps]
        self.free = sparse.csr_array((regime.rate[free], (target[free], source[free])), (size,) * 2)
        self.free_exit = np.bincount(source[free], regime.rate[free], size)
        self.leaving, self.entering = Adder(self.source, size), Adder(self.target, size)
        self.product_cost = 8 * size + 1.5 * self.free.nnz + 8 * len(self.jumps) + 30
        self._most_out = int(np.diff(regime.first).max())
        self._most_in = int(np.bincount(regime.target, minlength=1).max())

    def costs(self, events: Any) -> tuple[Any, Any, Any]:
        """For one column over times with so many events: by squaring, by steps, and those steps."""
        size, products, steps = self.size, 8 + np.log2(np.maximum(events, 1)), 2 * events + 25
        product = 150 + 12 * size**2 + size**3 / 4 if size <= MOST_DENSE else math.inf
        stepping = steps * (self.product_cost + STEP_COST / 50)
        return products * product + 60 * len(self.jumps), stepping, steps

    def error(self, dense: bool) -> float:
        """The relative error of an entry of one product, and of the sums that make its matrix."""
        terms = self._most_out + (self.size if dense else self._most_in)
        return allowance("flow: rounding of a product", dot_error(terms))


class Adder:
    """Adds each entry along an array's last axis to its place."""

    def __init__(self, places: Ints, size: int) -> None:
        first, count = np.arange(len(places) + 1), len(places)
        self.matrix = sparse.csc_array((np.ones(count), places, first), (size, count))

    def __call__(self, values: Any) -> Any:
        shape = values.shape[:-1]
        return (self.matrix @ values.reshape(math.prod(shape), -1).T).T.reshape(*shape, -1)


class Leg(NamedTuple):
    """Some pieces of one motion: their numbers, the rows of its arrays, and their lengths."""

    motion: Motion
    at: Ints
    rows: Ints
    length: Floats

    def cost(self) -> tuple[float, float, int]:
        """The operations of a pass and of each column in it, and the columns to take at once."""
        motion = self.motion
        squaring, stepping, steps = motion.costs(motion.exit.max(axis=1)[self.rows] * self.length)
        fixed = STEP_COST * (60 + len(steps) / 5 + float(steps[stepping < squaring].sum()))
        numbers = motion.size ** (2 if (squaring < 10 * stepping).any() else 1) + len(motion.jumps)
        return fixed, float(np.minimum(squaring, stepping).sum()), max(1, _BATCH // numbers)


@dataclass(frozen=True, eq=False)
class Timeline:
    """The pieces of time between `edges`, each of which lies within one regime."""

    regimes: Sequence[Regime]
    kept: Mask  # the states
    edges: Floats
    every: bool = False  # whether all jumps are weighted, and not only those that pay

    @staticmethod
    def until(time: float, regimes: Sequence[Regime], kept: Mask, cuts: Any = ()) -> "Timeline":
        regimes = [each for each in regimes if each.begin < time]
        edges = np.union1d([each.begin for each in regimes], cuts)
        return Timeline(regimes, kept, np.append(edges[edges < time], time))

    @cached_property
    def legs(self) -> list[Leg]:
        """Each has pieces of like lengths, since they share their count of squarings."""
        regimes, length, few = self.regimes, np.diff(self.edges), self.kept.sum() <= _FEW_STATES
        first = segments.runs(np.array([not (few and _alike(*two)) for two in pairwise(regimes)]))
        motions = [Motion(regimes[a:b], self.kept, self.every) for a, b in pairwise(first)]
        regime = np.searchsorted([each.begin for each in regimes], self.edges[:-1], "right") - 1
        owner, sizes = segments.owners(first)[regime], np.rint(np.log(length / length[0]) / 3)
        changes = np.flatnonzero((np.diff(owner) != 0) | (np.diff(sizes) != 0)) + 1
        return [
            Leg(motions[owner[at[0]]], at, regime[at] - first[owner[at]], length[at])
            for at in np.split(np.arange(len(length)), changes)
        ]

    @cached_property
    def cost(self) -> tuple[float, float, int]:
        """As that of a leg."""
        fixed, each, room = zip(*map(Leg.cost, self.legs), strict=True)
        return sum(fixed), sum(each), min(room)

    def batches(self, columns: Sized) -> Iterator[Leg]:
        """For as many columns as are left. The first are short, since most may die out at once."""
        for leg in self.legs:
            (motion, at, rows, length), stop, room = leg, 0, leg.cost()[2]
            while stop < len(at) and len(columns):
                most = room if len(columns) <= 40 else 4 + at[stop]
                own = slice(stop, stop := stop + max(1, min(room // len(columns), most)))
                yield Leg(motion, at[own], rows[own], length[own])


def _alike(one: Regime, other: Regime) -> bool:
    names = "source", "target", "paid", "income"
    return all(np.array_equal(getattr(one, name), getattr(other, name)) for name in names)
