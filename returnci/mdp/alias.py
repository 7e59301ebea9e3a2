"""Alias tables for many distributions at once, built without a loop.

A distribution over k outcomes gets k slots of equal probability. A slot holds its own outcome up to
a threshold, and one other outcome, its alias, above it. Masses are whole numbers, so running sums
over all distributions are exact and every distribution's surpluses fill its own deficits. They
resolve probabilities to 2^-36 or better.
"""

import numpy as np

from returnci.mdp import segments
from returnci.mdp.segments import Floats, Ints


def alias_table(probability: Floats, first: Ints) -> tuple[Floats, Ints]:
    """Each slot's threshold in [0, 1], and its alias."""
    slot = 1 << min(44, 62 - len(probability).bit_length())
    count = np.diff(first)
    mass = (probability * segments.spread_out(count * float(slot), first)).astype(np.int64)
    mass[segments.argmaxima(mass, first)] += count * slot - segments.sums(mass, first)

    light, heavy = np.flatnonzero(mass < slot), np.flatnonzero(mass > slot)
    deficit = segments.boundaries(slot - mass[light])
    surplus = np.cumsum(mass[heavy] - slot)
    alias = np.arange(len(mass))
    # A light slot is filled by the heavy outcome whose surplus is in use when its turn comes.
    alias[light] = heavy[np.searchsorted(surplus, deficit[:-1], side="right")]
    # A heavy outcome that gave more than its surplus is filled in turn by the next one.
    mass[heavy] = slot - (deficit[np.searchsorted(deficit, surplus)] - surplus)
    overdrawn = np.flatnonzero(mass[heavy] < slot)
    alias[heavy[overdrawn]] = heavy[overdrawn + 1]
    return mass / slot, alias


class Sampler:
    """Draws from any of the distributions. `outcome[draw(...)]` is the entry drawn."""

    def __init__(self, probability: Floats, first: Ints) -> None:
        self._threshold, alias = alias_table(probability, first)
        self._first = first[:-1].astype(np.intp)
        self._count = np.diff(first).astype(float)
        self.outcome = np.column_stack([np.arange(len(alias)), alias]).ravel()

    def draw(self, distribution: Ints, rng: np.random.Generator) -> Ints:
        """One half-slot from each distribution named, from one uniform number each."""
        position = rng.random(len(distribution))
        position *= self._count.take(distribution, mode="clip")
        slot = position.astype(np.intp)
        position -= slot
        slot += self._first.take(distribution, mode="clip")
        aliased = position >= self._threshold.take(slot, mode="clip")
        slot += slot
        slot += aliased
        return slot
