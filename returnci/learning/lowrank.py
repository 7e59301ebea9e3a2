"""A model whose kernel is left[a] @ right[a] for each action, with stochastic rows in both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from returnci.learning.target import Arrivals, Payments, Target
from returnci.model.labels import Label
from returnci.model.mdp import MDP, build
from returnci.model.outcomes import Outcomes
from returnci.numerics.segments import EPS, Floats

Factors = tuple[Floats, Floats]  # left (A, S, k) and right (A, k, C)


@dataclass(frozen=True, eq=False)
class LowRank:
    states: Sequence[Label]
    actions: Sequence[Label]
    left: Floats
    right: Floats
    arrivals: Arrivals
    payments: Payments
    start: Floats
    step_limit: int | None

    def mdp(self, start: Any = None) -> MDP:
        """A pair's own reward is independent of its arrival. A state with no pair is terminal."""
        paid, arrivals = self.payments, self.arrivals
        rows = (self.left @ self.right)[paid.action, paid.state]
        # A product of two near-zeros is left over from fitting, and only slows the arithmetic.
        entry, column = np.nonzero(rows > EPS**2)
        table = Outcomes(
            self.states,
            self.actions,
            paid.state[entry],
            paid.action[entry],
            arrivals.state[column],
            paid.probability[entry] * rows[entry, column],
            paid.reward[entry] + arrivals.reward[column],
            arrivals.ends[column],
        )
        idle = np.setdiff1d(np.arange(len(self.states)), paid.state)
        mdp = build(table, [self.states[s] for s in idle], self.start if start is None else start)
        return replace(mdp, step_limit=self.step_limit)


def model_of(target: Target, factors: Factors) -> LowRank:
    """Each pair keeps the target's mean reward, whatever its kernel makes of the arrivals'."""
    mdp, entry = target.mdp, target.arrivals.reward
    shift = (target.kernel - factors[0] @ factors[1]) @ entry
    shift[np.abs(shift) <= 8 * EPS * np.abs(entry).max()] = 0
    paid = target.payments.shifted(shift)
    return LowRank(
        mdp.states, mdp.actions, *factors, target.arrivals, paid, mdp.start, mdp.step_limit
    )


def stochastic(weights: Floats) -> Floats:
    """Rows in proportion to the weights; uniform where they are all zero."""
    weights = weights + ~weights.any(axis=-1, keepdims=True)
    return weights / weights.sum(axis=-1, keepdims=True)


def from_groups(
    target: Target, members: Floats, weights: Floats, blur: float, rng: np.random.Generator
) -> Factors:
    """Factors that give each group of pairs, (A, S, k), its mean row.

    Neither EM nor descent can leave a zero, so a share `blur` of every row is spread at random.
    """
    right = stochastic((members * weights[..., None]).mT @ target.kernel)
    left, right = (
        (1 - blur) * factor + blur * stochastic(rng.random(factor.shape))
        for factor in (stochastic(members), right)
    )
    return left, right
