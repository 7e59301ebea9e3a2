"""The exact mean and standard deviation of the return, from each state.

    mean_t(s) = E[r + gamma mean_{t+1}(s')]
    var_t(s)  = E[(r + gamma mean_{t+1}(s') - mean_t(s))^2 + gamma^2 var_{t+1}(s')]

Squares are of centred quantities, so a large offset in the rewards costs no accuracy.
"""

import math
from dataclasses import dataclass

import numpy as np

from returnci.model.chain import Chain
from returnci.model.schedule import Schedule
from returnci.numerics import segments
from returnci.numerics.discount import discounted_steps
from returnci.numerics.evaluation import Bellman
from returnci.numerics.segments import Floats

_CHECK_EVERY = 16  # Speed only: steps between looks for a fixed point.


@dataclass(frozen=True, eq=False)
class Moments:
    mean: Floats
    std: Floats

    def at(self, start: Floats) -> tuple[float, float]:
        """The mean and standard deviation under a start distribution."""
        mean, at = float(start @ self.mean), np.flatnonzero(start > 0)
        return mean, math.hypot(*np.sqrt(start[at]) * np.hypot(self.std[at], self.mean[at] - mean))


def innovations(chain: Chain, gamma: float, values: Floats) -> tuple[Floats, Floats]:
    """Split r + gamma W(s') - W(s) into its mean by state, and what each outcome adds to that."""
    here = segments.spread_out(values, chain.first)
    step = values.take(chain.next_state)
    step -= here
    step *= gamma
    here *= gamma - 1
    here += chain.reward
    step += here
    residual = chain.expect(step)
    step -= segments.spread_out(residual, chain.first)
    return residual, step


def walked_moments(
    schedule: Schedule, gamma: float, horizon: float, last: Moments | None = None
) -> Moments:
    """At an infinite horizon, `last` holds the moments of the last phase."""
    rewards = schedule.rewards
    centre = float(np.clip(0, rewards.low, rewards.high)) if last is None else 0.0
    # A power of two that keeps the squares of tiny rewards from underflowing.
    unit = 2.0 ** math.frexp(schedule.largest_reward)[1]
    mean, variance = np.zeros(schedule.size), np.zeros(schedule.size)
    if last is not None:
        mean, variance = last.mean / unit, (last.std / unit) ** 2
    for chain, steps in schedule.counted(horizon, "mean and spread"):
        step = chain.step
        reward = (step.reward - centre) / unit
        for t in steps:
            old_mean, old_variance = mean, variance
            mean, variance = step.arrive.pull_moments(gamma * mean, gamma**2 * variance)
            mean, variance = step.leave.pull_moments(mean + reward, variance)
            looking = t % _CHECK_EVERY == 0
            if looking and (mean == old_mean).all() and (variance == old_variance).all():
                break
    offset = centre * discounted_steps(gamma, schedule.steps(horizon)) if centre else 0.0
    return Moments(offset + unit * mean, unit * np.sqrt(variance))


def infinite_moments(
    chain: Chain, gamma: float, values: Floats, length: float | None = None
) -> Moments:
    """`length` is the `duration` of the values' equation, which at gamma = 1 serves again."""
    _, surprise = innovations(chain, gamma, values)
    unit = float(np.abs(surprise).max()) or 1.0
    local = chain.expect((surprise / unit) ** 2)
    size = float(local.max())
    equation = Bellman(chain.matrix, local, gamma**2, chain.finished, size, local, length)
    return Moments(values, unit * np.sqrt(np.maximum(equation.exact().values, 0)))
