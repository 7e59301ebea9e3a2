"""Runs that never end and go on paying, at gamma = 1 with no horizon.

A state is trapped if it cannot reach a finished one. Every closed class of such states pays
something, so if none of their rewards has the other sign, a trapped run's return is infinite. So is
the mean, but a quantile is finite if the trap is rarer than its level.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.law import solves, support
from returnci.law.chainlaw import ChainLaw
from returnci.law.envelope import Atoms
from returnci.law.listing import PlainChain, ReturnToGo
from returnci.law.transform import Accuracy, Surrogate, Trap
from returnci.model import moments, occupancy
from returnci.model.chain import Chain
from returnci.model.schedule import Schedule
from returnci.numerics import graph, segments
from returnci.numerics.work import OverBudget, Work

_UNSETTLED, _LONGEST = 0.01, 5_000  # Figures only: a chance, and steps.


def find(chain: Chain) -> Trap | None:
    """None if every run ends, if none does, or if a trapped run can both gain and lose."""
    states = ~graph.leading_to(chain.matrix, chain.finished)
    rewards = chain.reward[segments.spread_out(states, chain.first)]
    if not states.any() or states[chain.start > 0].all() or rewards.min() < 0 < rewards.max():
        return None
    chance, error = occupancy.chance_of_entering(chain, states, chain.finished)
    bounds = Range(max(0.0, chance - error), min(1.0, chance + error))
    return Trap(states, 1 if rewards.max() > 0 else -1, bounds)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrappedLaw(ChainLaw):
    trap: Trap
    stopped: ChainLaw

    @cached_property
    def mean(self) -> float:
        return self.trap.sign * math.inf

    @cached_property
    def std(self) -> float:
        return math.inf

    @property
    def without_trap(self) -> ChainLaw:
        return self.stopped

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        future = ReturnToGo(self.least, self.greatest, self.trap.states | self.chain.finished)
        return PlainChain(self.schedule, 1.0, math.inf, future).atoms(negligible, work)

    @cached_property
    def system(self) -> solves.System:
        return solves.System(self.chain, self.trap.states)

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        if math.isinf(self.stopped.std) or not self.solvable(work):
            raise OverBudget("some runs never end, so they cannot be followed step by step.")
        above = self.trap.chance if sign == self.trap.sign else Range(0.0, 0.0)
        return self.by_solves(
            sign, accuracy, allowance("solves: the trapped runs", above, Range(0, 0))
        )

    def chance_of_extreme(self, sign: int) -> float:
        return self.trap.chance.low if sign == self.trap.sign else 0.0


def _stopped(chain: Chain, trap: Trap) -> Chain:
    inside = segments.spread_out(trap.states, chain.first)
    return replace(chain, reward=np.where(inside, 0.0, chain.reward))


def settling_time(chain: Chain, trap: Trap) -> int:
    """About when nearly every run has ended or been trapped."""
    return 2 * occupancy.still_running(_stopped(chain, trap), _UNSETTLED, _LONGEST)[0]


def law(chain: Chain, trap: Trap) -> TrappedLaw:
    short = _stopped(chain, trap)
    least, greatest = support.possible(short, 1.0, math.inf)
    found = moments.infinite_moments(short, 1.0, short.equation(1.0).solve(0.0).values)
    terms = 1.0, math.inf, lambda: found
    stopped, endless = ChainLaw(Schedule(short), *terms, least, greatest), trap.sign * np.inf
    may, must = graph.leading_to(chain.matrix, trap.states), trap.states
    least = np.where(must if trap.sign > 0 else may, endless, least)
    greatest = np.where(may if trap.sign > 0 else must, endless, greatest)
    return TrappedLaw(Schedule(chain), *terms, least, greatest, trap=trap, stopped=stopped)
