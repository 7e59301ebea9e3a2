"""The processes that step many runs of a finite model at once, and how they draw outcomes.

A chain's state goes by a key. An outcome is a pair: its reward's bits, and the key of its next
state. They lie side by side, so that one read of memory fetches both.
"""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from returnci.model.chain import Chain
from returnci.model.mdp import MDP
from returnci.model.policy import pairs
from returnci.model.schedule import Schedule
from returnci.numerics import segments
from returnci.numerics.alias import Sampler
from returnci.numerics.segments import Floats, Ints, Mask

if TYPE_CHECKING:
    from returnci.law.augmented_chain import AugmentedChain

_TABLE_BITS, _MOST_BITS = 15, 12  # Speed only: a table of 2^15 cells stays in the cache.
_SECOND_DRAWS = 1 / 64  # Speed only: the most of a state's cells that may need a second draw.
_TABLES = 8  # Speed and memory only: more chains than this get no table of half a megabyte each.
# Speed only: `ByScan` is for rows of so few outcomes, and so many states a run or so few runs.
_SHORT, _STATES_A_RUN, _FEW_RUNS = 4, 200, 2_000

State = NDArray[Any]


class Process(Protocol):
    """Something that can step many runs at once."""

    @property
    def finishes(self) -> bool:
        """Whether every run stops earning in the end."""

    def begin(self, count: int, rng: np.random.Generator) -> State: ...

    def step(self, state: State, rng: np.random.Generator) -> tuple[Floats, State]:
        """Fresh arrays of rewards and next states."""

    def finished(self, state: State) -> Mask:
        """Which runs can earn nothing more."""

    def locate(self, state: State) -> NDArray[Any]:
        """A number for each state to keep in a trace, such as its position in the model."""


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


class ByScan:
    """For a few runs of a chain with short rows, where tables and calls cost more than the runs."""

    def __init__(self, chain: Chain) -> None:
        self._chain, self.keys = chain, np.arange(chain.size, dtype=np.int64)
        self._following, self._chance = chain.first.take(chain.next_state), chain.probability.copy()
        self._chance[chain.first[1:] - 1] = np.inf  # A scan never passes its row's last outcome.

    def walk(self, states: Ints, rng: np.random.Generator, steps: int) -> Ints:
        """The outcomes that are taken, by step and run."""
        at, taken = self._chain.first.take(states), []
        for left in rng.random((steps, len(states))):
            for _ in range(self._chain.most_outcomes - 1):
                left -= self._chance.take(at)
                at += left >= 0
            taken.append(at)
            at = self._following.take(at)
        return np.array(taken)

    def draw(self, keys: Ints, rng: np.random.Generator) -> Ints:
        chain, (at,) = self._chain, self.walk(keys, rng, 1)
        return np.column_stack([chain.reward.take(at).view(np.int64), chain.next_state.take(at)])

    def state(self, keys: Ints) -> Ints:
        return keys


def draws_of(chain: Chain) -> ByAlias | ByTable:
    bits = min(_MOST_BITS, _TABLE_BITS - (chain.size - 1).bit_length())
    if chain.most_outcomes <= _SECOND_DRAWS * 2.0**bits:
        return ByTable(chain, bits)
    return ByAlias(chain)


class ChainProcess:
    """A run's state is the key under which that state's outcomes are drawn."""

    def __init__(self, chain: Chain) -> None:
        self._chain, self.runs = chain, math.inf  # How many will be drawn decides only the speed.

    @cached_property
    def _draws(self) -> ByAlias | ByTable | ByScan:
        chain = self._chain
        few = chain.size > _STATES_A_RUN * max(self.runs, 1_000) and chain.most_outcomes <= _SHORT
        return self._scan if few else draws_of(chain)

    @cached_property
    def _scan(self) -> ByScan:
        return ByScan(self._chain)

    @property
    def finishes(self) -> bool:
        return self._chain.finishes

    def begin(self, count: int, rng: np.random.Generator) -> State:
        starts = np.flatnonzero(self._chain.start)
        return rng.choice(self._draws.keys[starts], count, p=self._chain.start[starts])

    def step(self, state: State, rng: np.random.Generator) -> tuple[Floats, State]:
        drawn = self._draws.draw(state, rng)
        return drawn[:, 0].view(float), drawn[:, 1].copy()

    def leaps(self, runs: int) -> bool:
        """Whether `leap` is quicker than `step`."""
        return runs <= _FEW_RUNS and self._chain.most_outcomes <= _SHORT

    def leap(self, state: State, rng: np.random.Generator, steps: int) -> tuple[Floats, State]:
        """Many steps at once. The rewards are by step and run."""
        chain, taken = self._chain, self._scan.walk(self._draws.state(state), rng, steps)
        return chain.reward.take(taken), self._draws.keys[chain.next_state[taken[-1]]]

    def finished(self, state: State) -> Mask:
        if not self._chain.finished.any():
            return np.zeros(len(state), dtype=bool)
        return self._chain.finished[self._draws.state(state)]

    def locate(self, state: State) -> Ints:
        return self._chain.origin[self._draws.state(state)]


class ScheduleProcess:
    """Runs of a chain that changes with the step, or that pays a final reward with the last one.

    A run's state is a pair: its position in the chains, and the step, which all runs share.
    """

    def __init__(self, schedule: Schedule, gamma: float, horizon: float) -> None:
        self._schedule, self._gamma, self._horizon = schedule, gamma, horizon
        chains = set(schedule.chains)
        make = draws_of if len(chains) <= _TABLES else ByAlias
        self._draws = {chain: make(chain) for chain in chains}

    @property
    def finishes(self) -> bool:
        return self._schedule.final is None and self._schedule.last.finishes

    def begin(self, count: int, rng: np.random.Generator) -> Ints:
        start = self._schedule.start
        return np.column_stack([rng.choice(len(start), count, p=start), np.zeros(count, int)])

    def step(self, state: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        schedule, step = self._schedule, int(state[0, 1])
        draws = self._draws[schedule.at(step)]
        drawn = draws.draw(draws.keys[state[:, 0]], rng)
        reward, after = drawn[:, 0].view(float), draws.state(drawn[:, 1])
        if schedule.final is not None and step + 1 == self._horizon:
            reward = reward + self._gamma * schedule.final[after]
        return reward, np.column_stack([after, state[:, 1] + 1])

    def finished(self, state: Ints) -> Mask:
        schedule = self._schedule
        unchanging = schedule.final is None and state[0, 1] >= schedule.begins[-1]
        return (schedule.last.finished if unchanging else schedule.finished)[state[:, 0]]

    def locate(self, state: Ints) -> Ints:
        return self._schedule.origin[state[:, 0]]


class TrackingProcess:
    """Runs under a policy that looks at the return so far.

    A run's state is a row of three: the model's state, the return so far and the step.
    """

    def __init__(self, chain: "AugmentedChain") -> None:
        self._chain = chain
        self._cumulative: dict[MDP, NDArray[np.complex128]] = {}

    @property
    def finishes(self) -> bool:
        return self._chain.can_finish

    def begin(self, count: int, rng: np.random.Generator) -> Floats:
        start, runs = self._chain.mdp.start, np.zeros((count, 3))
        runs[:, 0] = rng.choice(len(start), count, p=start)
        return runs

    def step(self, state: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        chain, here, earned, t = self._chain, self.locate(state), state[:, 1], int(state[0, 2])
        going, model = np.flatnonzero(~chain.finished[here]), chain.mdp.at(t)
        row = chain.policy.acting(here[going], t, earned[going], rng)
        outcome, reward = self._draw(model, row, rng), np.zeros(len(here))
        reward[going] = model.reward[outcome]
        here[going] = np.where(model.terminated[outcome], chain.end, model.next_state[outcome])
        earned = earned + reward * math.pow(chain.gamma, t)
        if t + 1 == chain.horizon:
            reward += chain.gamma * chain.final[here]
        return reward, np.column_stack([here, earned, state[:, 2] + 1])

    def finished(self, state: Floats) -> Mask:
        chain, here, earned = self._chain, self.locate(state), state[:, 1]
        t = int(state[:, 2].max(initial=0))
        return chain.finished[here] | chain.at_rest(here, t, earned, earned)

    def locate(self, state: Floats) -> Ints:
        return state[:, 0].astype(np.intp)

    def _draw(self, model: MDP, row: Ints, rng: np.random.Generator) -> Ints:
        first = model.first_outcome
        if model not in self._cumulative:
            # Taking 1 off at the start of each row keeps the sums small, and so their digits.
            steps = model.probability.copy()
            steps[first[1:-1]] -= segments.sums(model.probability, first)[:-1]
            self._cumulative[model] = pairs(segments.owners(first), np.cumsum(steps))
        found = np.searchsorted(self._cumulative[model], pairs(row, rng.random(len(row))), "right")
        return np.minimum(found, first[row + 1] - 1)
