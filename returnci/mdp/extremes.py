"""The greatest return that is possible from each state. The least is that of the negated chain.

Each reward is first moved outward by the relative error of summing a run's rewards in floating
point. So the result holds for the exact return and for a computed one, and a 0 stays 0.
"""

import math

import numpy as np

from returnci.mdp import discounted, segments
from returnci.mdp.chain import Chain
from returnci.mdp.choices import Choices
from returnci.mdp.segments import EPS, Floats, Ints


def effective_horizon(gamma: float, horizon: float) -> float:
    """The horizon; for an infinite one, the step at which the discount falls below rounding."""
    if math.isinf(horizon) and gamma < 1:
        return math.ceil(math.log(EPS / 4) / math.log(gamma))
    return horizon


def summation_error(chain: Chain, gamma: float, steps: float) -> float:
    """A bound on the error of a return of so many steps, relative to the size of its terms."""
    if steps == 1 or _one_step(chain):
        return 0.0
    whole = gamma == 1 and bool((chain.reward == np.rint(chain.reward)).all())
    return 0.0 if whole and steps * chain.largest_reward < 2**53 else min(2 * (steps + 1) * EPS, 1)


def greatest_return(chain: Chain, gamma: float, horizon: float) -> Floats:
    """By start state; inf where there is no bound."""
    steps = effective_horizon(gamma, horizon)
    error = summation_error(chain, gamma, chain.size if math.isinf(steps) else steps)
    reward = chain.reward + error * np.abs(chain.reward)
    if _one_step(chain):
        return segments.maxima(reward, chain.first)
    if math.isfinite(horizon):
        return _within(chain, reward, gamma, int(horizon))
    if gamma < 1:
        return _discounted(chain, reward, gamma)
    return _longest_path(chain, reward, exact=error == 0)


def _one_step(chain: Chain) -> bool:
    return bool(chain.finished.any() and chain.finished[chain.next_state].all())


def _within(chain: Chain, reward: Floats, gamma: float, horizon: int) -> Floats:
    best = np.zeros(chain.size)
    for _ in range(horizon):
        total = (gamma * best).take(chain.next_state)
        total += reward
        before, best = best, segments.maxima(total, chain.first)
        if (best == before).all():
            break
    return best


def _discounted(chain: Chain, reward: Floats, gamma: float) -> Floats:
    """The optimal value of the model in which one may choose the outcome."""
    count = len(reward)
    matrix = segments.as_matrix(np.ones(count), chain.next_state, np.arange(count + 1), chain.size)
    choices = Choices(chain.first, matrix, reward, np.abs(reward), chain.finished)
    optimum = discounted.optimise(choices, gamma, tolerance=0.0)
    ceiling = np.minimum(optimum.values + optimum.error_bound, reward.max() / (1 - gamma))
    return np.where(chain.finished, 0.0, ceiling)


def _longest_path(chain: Chain, reward: Floats, exact: bool) -> Floats:
    """Bellman-Ford to the finished states. Whatever leads to a cycle that gains is unbounded."""
    best = np.where(chain.finished, 0.0, -np.inf)
    parent = np.arange(chain.size)
    rounds = 0
    while True:
        after = best[chain.next_state]
        total = reward + after
        if not exact:  # A gain too small to change the sum still counts.
            lost = (total == after) & (reward > 0) & np.isfinite(after)
            total[lost] = np.nextafter(total[lost], np.inf)
        choice = segments.argmaxima(total, chain.first)
        better = total[choice] > best
        if not better.any():
            return best
        best[better] = total[choice[better]]
        parent[better] = chain.next_state[choice[better]]
        rounds += 1
        if rounds & (rounds - 1) == 0:
            best[np.isfinite(best) & ~chain.finished[_far_ancestor(parent)]] = np.inf


def _far_ancestor(parent: Ints) -> Ints:
    """Where following the parents ends, or a state on the cycle that it runs into."""
    for _ in range(len(parent).bit_length()):
        parent = parent[parent]
    return parent
