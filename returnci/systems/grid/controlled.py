"""A continuous system under a policy that is the same throughout each cell."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnci.core.errors import InputError
from returnci.model.policy import Policy
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.systems.grid.system import ContinuousSystem


@dataclass(frozen=True, eq=False)
class Controlled:
    """It is also the simulator of the system itself."""

    system: ContinuousSystem
    weights: Floats  # (cells, actions)
    finishes = False

    @cached_property
    def _cumulative(self) -> Floats:
        return self.weights.cumsum(axis=1)[:, :-1]

    def begin(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self.system._starts, count, p=self.system._chances)

    def step(self, state: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        system = self.system
        passed = self._cumulative[system._cell(state)]
        actions = (rng.random((len(state), 1)) >= passed).sum(axis=1)
        after, reward = rng.normal(0, system._noise, state.shape), np.zeros(len(state))
        for action in np.flatnonzero(np.bincount(actions)).tolist():
            taking = np.flatnonzero(actions == action)
            mean, reward[taking] = system._evaluate(state[taking], action)
            after[taking] += mean
        return reward, np.clip(after, system._low, system._high)

    def finished(self, state: Floats) -> Mask:
        return np.zeros(len(state), dtype=bool)

    def locate(self, state: Floats) -> Ints:
        return self.system._cell(state)


def controlled(system: ContinuousSystem, policy: Policy) -> Controlled:
    weights = policy.weights.reshape(len(system.midpoints), -1)
    if not weights.any(axis=1).all():
        raise InputError("the system can reach any cell: give an action in each.", "policy")
    return Controlled(system, weights)
