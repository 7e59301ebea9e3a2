"""Alias tables for many distributions at once, built without a loop.

A distribution over k outcomes gets k slots of equal probability. A slot holds its own outcome up to
a threshold, and one other outcome, its alias, above it. Masses are whole numbers, so running sums
over all distributions are exact and every distribution's surpluses fill its own deficits. They
resolve probabilities to 2^-36 or better, up to 2^26 outcomes in all.
"""

import numpy as np

from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints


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
    donor = np.searchsorted(surplus, deficit[:-1], side="right")
    alias[light] = heavy[donor]
    # A heavy outcome that gave more than its surplus is filled in turn by the next one.
    given = deficit[np.cumsum(np.bincount(donor, minlength=len(heavy)))]
    mass[heavy] = slot - (given - surplus)
    overdrawn = np.flatnonzero(mass[heavy] < slot)
    alias[heavy[overdrawn]] = heavy[overdrawn + 1]
    return mass / slot, alias


class Sampler:
    """Draws from any of the distributions. `outcome[draw(keys[i], ...)]` is an entry of the i-th.

    A key packs a distribution's first slot and its number of slots, which saves two look-ups.
    """

    def __init__(self, probability: Floats, first: Ints) -> None:
        threshold, alias = alias_table(probability, first)
        count, slots = np.diff(first), np.arange(len(alias))
        self._bits = int(count.max()).bit_length()
        # Positions within a distribution are in fixed point, with this many binary places.
        self._places = 63 - self._bits
        self._cutoff = (slots - segments.spread_out(first[:-1], first)) << self._places
        self._cutoff += (threshold * 2.0**self._places).astype(np.int64) - 1
        self.keys = first[:-1].astype(np.int64) << self._bits | count
        self.outcome = np.column_stack([slots, alias]).ravel()

    def first_entry(self, keys: Ints) -> Ints:
        return keys >> self._bits

    def draw(self, keys: Ints, rng: np.random.Generator) -> Ints:
        """One half-slot for each key. The generator's raw words must have 64 bits."""
        words = rng.bit_generator.random_raw(len(keys))
        words >>= self._bits + 1
        position = words.view(np.int64)
        position *= keys & ((1 << self._bits) - 1)
        slot = position >> self._places
        slot += self.first_entry(keys)
        room = self._cutoff.take(slot, mode="wrap")
        room -= position
        room >>= 63  # -1 past the cutoff, where the alias begins, and 0 up to it
        slot += slot
        slot -= room
        return slot
