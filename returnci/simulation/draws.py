"""Drawing an outcome of a chain for many runs at once.

A state goes by a key. An outcome is a pair: its reward's bits, and the key of its next state. They
lie side by side, so that one read of memory fetches both.
"""

import numpy as np

from returnci.model.chain import Chain
from returnci.numerics import segments
from returnci.numerics.alias import Sampler
from returnci.numerics.segments import Ints

_TABLE_BITS, _MOST_BITS = 15, 12  # Speed only: a table of 2^15 cells stays in the cache.
_SECOND_DRAWS = 1 / 64  # Speed only: the most of a state's cells that may need a second draw.


def _pairs(chain: Chain, keys: Ints) -> Ints:
    return np.column_stack([np.asarray(chain.reward, float).view(np.int64), keys[chain.next_state]])


class ByAlias:
    def __init__(self, chain: Chain) -> None:
        self._sampler = Sampler(chain.probability, chain.first)
        self._owner = segments.owners(chain.first)
        self.keys = self._sampler.keys
        self._pairs = _pairs(chain, self.keys).take(self._sampler.outcome, axis=0)

    def draw(self, keys: Ints, rng: np.random.Generator) -> Ints:
        return self._pairs.take(self._sampler.draw(keys, rng), axis=0, mode="wrap")

    def state(self, keys: Ints) -> Ints:
        return self._owner[self._sampler.first_entry(keys)]


class ByTable:
    """For small chains: a quarter of a random word picks one of a state's 2^bits equal cells.

    An outcome gets the whole cells that its probability fills. The few cells left over stand for
    all the remainders together, and a second draw, by alias, chooses among those.
    """

    def __init__(self, chain: Chain, bits: int) -> None:
        self._bits, first = bits, chain.first
        self.keys = np.arange(chain.size, dtype=np.int64) << bits
        rest, whole = np.modf(chain.probability * 2**bits)
        spare = 2**bits - segments.sums(whole, first)
        rest[segments.spread_out(spare == 0, first)] = 1  # These are never drawn.
        self._second = Sampler(rest / segments.spread_out(segments.sums(rest, first), first), first)
        pairs = _pairs(chain, self.keys)
        self._remainders = pairs.take(self._second.outcome, axis=0)
        counts = np.insert(whole, first[1:], spare).astype(np.intp)
        self._cells = np.insert(pairs, first[1:], -1, axis=0).repeat(counts, axis=0)

    def draw(self, keys: Ints, rng: np.random.Generator) -> Ints:
        words = rng.bit_generator.random_raw((len(keys) + 3) // 4)
        quarters = words.astype("<u8", copy=False).view("<u2")[: len(keys)]
        quarters >>= 16 - self._bits
        drawn = self._cells.take(keys + quarters, axis=0, mode="wrap")
        (again,) = (drawn[:, 1] < 0).nonzero()
        if len(again):
            slots = self._second.draw(self._second.keys[self.state(keys[again])], rng)
            drawn[again] = self._remainders.take(slots, axis=0)
        return drawn

    def state(self, keys: Ints) -> Ints:
        return keys >> self._bits


def draws_of(chain: Chain) -> ByAlias | ByTable:
    bits = min(_MOST_BITS, _TABLE_BITS - (chain.size - 1).bit_length())
    if chain.most_outcomes <= _SECOND_DRAWS * 2.0**bits:
        return ByTable(chain, bits)
    return ByAlias(chain)
