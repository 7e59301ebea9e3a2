"""One step of a chain as: leave the state for a channel, earn its reward, arrive in a state.

The reward then acts as a scaling between two matrix products. A channel is a pair of a state and a
reward, or of a reward and a next state, whichever gives fewer. Where the reward depends on the
state alone, or on the next state alone, the channels are the states and one product vanishes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from returnci.numerics import segments
from returnci.numerics.kernel import Identity, Kernel
from returnci.numerics.segments import Floats, Ints


@dataclass(frozen=True, eq=False)
class Step:
    leave: Kernel | Identity  # states to channels
    reward: Floats  # (channels,)
    arrive: Kernel | Identity  # channels to states

    @cached_property
    def distinct(self) -> tuple[Floats, Ints]:
        """The different rewards, and each channel's position among them."""
        return np.unique(self.reward, return_inverse=True)

    @cached_property
    def listed(self) -> tuple[Floats, Ints | None]:
        """`distinct` if many channels share a reward, or else the rewards as they are and None."""
        return (
            self.distinct if 2 * len(self.distinct[0]) <= len(self.reward) else (self.reward, None)
        )

    @property
    def cost(self) -> float:
        """The operations in both products, for one column."""
        return self.leave.cost + self.arrive.cost

    @property
    def careful_cost(self) -> float:
        return self.leave.careful_cost + self.arrive.careful_cost

    @property
    def terms(self) -> int:
        return self.leave.terms + self.arrive.terms

    def opening(self, start: Floats, most: int) -> list["Step"]:
        """The first steps of a run, each on just the states that it can be in, while those are few.

        The first leaves from the possible starts, and the last arrives among all states. There are
        none if that takes more than `most` steps.
        """
        states: Ints = np.flatnonzero(start)
        steps: list[Step] = []
        while len(states) < len(start):
            if len(steps) == most:
                return []
            leave, channels = self.leave.from_rows(states)
            arrive, states = self.arrive.from_rows(channels)
            steps.append(Step(leave, self.reward[channels], arrive))
        return steps


def factor(matrix: sparse.csr_array, reward: Floats) -> Step:
    """`matrix` has one entry for each outcome of a chain, and `reward` is in the same order."""
    size, probability = matrix.shape[0], matrix.data
    first_outcome, next_state = matrix.indptr, matrix.indices.astype(np.intp)
    by_state = reward[first_outcome[:-1]]
    if (segments.spread_out(by_state, first_outcome) == reward).all():
        return Step(Identity(), by_state, Kernel(matrix))
    by_next = np.full(size, reward[0])
    by_next[next_state] = reward
    if (by_next[next_state] == reward).all():
        return Step(Kernel(matrix), by_next, Identity())

    rewards, code = np.unique(reward, return_inverse=True)
    sources, source = np.unique(
        segments.owners(first_outcome) * len(rewards) + code, return_inverse=True
    )
    targets, target = np.unique(next_state * len(rewards) + code, return_inverse=True)
    if len(targets) <= len(sources):
        state, code = np.divmod(targets, len(rewards))
        leave = segments.as_matrix(probability, target, first_outcome, len(targets))
        count = len(targets)
        arrive = segments.as_matrix(np.ones(count), state, np.arange(count + 1), size)
    else:
        state, code = np.divmod(sources, len(rewards))
        chance = np.bincount(source, probability).astype(float, copy=False)
        order = np.argsort(source, kind="stable")
        first, count = segments.boundaries(np.bincount(state)), len(sources)
        leave = segments.as_matrix(chance, np.arange(count), first, count)
        arrive = segments.as_matrix(
            (probability / chance[source])[order],
            next_state[order],
            segments.boundaries(np.bincount(source)),
            size,
        )
    return Step(Kernel(leave), rewards[code], Kernel(arrive))
