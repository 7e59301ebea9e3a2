"""Runs of a chain that changes with the step, or that pays a final reward."""

import numpy as np

from returnci.model.schedule import Schedule
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.simulation.draws import ByAlias, draws_of

_TABLES = 8  # Speed and memory only: more chains than this get no table of half a megabyte each.


class ScheduleProcess:
    """A run's state is a pair: its position in the chains, and the step, which all runs share.

    The final reward is paid with the last step.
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
