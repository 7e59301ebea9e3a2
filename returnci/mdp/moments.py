"""The exact mean and standard deviation of the return, from each state.

    mean_t(s) = E[r + gamma mean_{t+1}(s')]
    var_t(s)  = E[(r + gamma mean_{t+1}(s') - mean_t(s))^2 + gamma^2 var_{t+1}(s')]

Every square is of a centred quantity, so a large offset in the rewards costs no accuracy.
"""

import math
from dataclasses import dataclass

import numpy as np

from returnci.mdp import segments
from returnci.mdp.chain import Chain
from returnci.mdp.evaluation import TOLERANCE, Bellman
from returnci.mdp.segments import Floats


@dataclass(frozen=True, eq=False)
class Moments:
    mean: Floats
    std: Floats

    def at(self, start: Floats) -> tuple[float, float]:
        """The mean and standard deviation under a start distribution."""
        mean = float(start @ self.mean)
        return mean, math.hypot(*(np.sqrt(start) * np.hypot(self.std, self.mean - mean))[start > 0])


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


def finite_moments(chain: Chain, gamma: float, horizon: int) -> Moments:
    unit = chain.largest_reward or 1.0  # Keeps the squares of tiny rewards from underflowing.
    mean, variance = np.zeros(chain.size), np.zeros(chain.size)
    for _ in range(horizon):
        gain, surprise = innovations(chain, gamma, mean)
        surprise /= unit
        before = mean, variance
        mean = mean + gain
        variance = chain.expect(surprise * surprise) + gamma**2 * (chain.matrix @ variance)
        if (mean == before[0]).all() and (variance == before[1]).all():
            break
    return Moments(mean, unit * np.sqrt(variance))


def infinite_moments(chain: Chain, gamma: float, values: Floats) -> Moments:
    _, surprise = innovations(chain, gamma, values)
    unit = float(np.abs(surprise).max()) or 1.0
    local = chain.expect((surprise / unit) ** 2)
    size = float(local.max())
    equation = Bellman(chain.matrix, local, gamma**2, chain.finished, size)
    variance = equation.solve(TOLERANCE**2 * size).values
    return Moments(values, unit * np.sqrt(np.maximum(variance, 0)))
