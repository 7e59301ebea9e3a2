"""The subject for a linear MDP, with the statistics of its features."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from returnci.core.errors import NotApplicable
from returnci.core.question import Question
from returnci.core.results import FeatureSpread, Statistics
from returnci.model.chain import Chain
from returnci.numerics.segments import Floats
from returnci.systems.features.features import Features, by_features, by_kernel
from returnci.systems.finite.deployed import Deployed
from returnci.systems.finite.model import Model

_MOST_KERNEL_WORK = 2e10  # Speed only: past this many operations, the kernel's matrix is skipped.


@dataclass(frozen=True, eq=False)
class Pairs:
    """The chain of state-action pairs, on which Theorems 4 and 5 work."""

    chain: Chain
    values: Floats
    weight_norm: float
    advantage: float  # the largest |Q(s, a) - V(s)| over the actions taken
    spread: FeatureSpread


@dataclass(frozen=True, eq=False, kw_only=True)
class Featured(Deployed):
    features: Features

    @property
    def pairs(self) -> Pairs:
        return self.lasting(_pairs, self.features)

    def feature_spread(self) -> FeatureSpread:
        return self.pairs.spread

    def statistics(self, question: Question, methods: Collection[str]) -> Statistics:
        statistics = super().statistics(question, methods)
        if "linear" not in methods:
            return statistics
        spread = self.pairs.spread
        return replace(
            statistics,
            weight_norm=self.pairs.weight_norm,
            K_phi=_largest(spread.bound),
            sigma_phi=_largest(spread.std),
            K_mmd=_largest(spread.kernel_bound),
            sigma_mmd=_largest(spread.kernel_std),
        )

    def banded(self, statistics: Statistics) -> Statistics:
        """Under a random action, Theorem 4's band is around another centre."""
        random = statistics.weight_norm is not None and self.pairs.advantage > 0
        return replace(statistics, weight_norm=None) if random else statistics


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearModel(Model):
    phi: Floats
    mu: Floats
    theta: Floats

    def subject(self, **fields: Any) -> Deployed:
        features = Features(self.mdp, self.phi, self.mu, self.theta, fields["policy"])
        return Featured(**fields, features=features)


def _largest(values: Floats | None) -> float | None:
    return None if values is None else float(values.max())


def _pairs(problem: Featured, linear: Features) -> Pairs:
    if not problem.schedule.stationary:
        raise NotApplicable("Theorem 4 needs a stationary policy and no final reward.")
    if problem.gamma == 1:
        raise NotApplicable("at gamma = 1 a linear MDP has no weights. Use a gamma below 1.")
    (chain, features), weights = linear.pairs(), linear.weights(problem.gamma)
    affordable = chain.size * len(chain.reward) <= _MOST_KERNEL_WORK
    kernel = by_kernel(chain, features) if affordable else (None, None)
    spread = FeatureSpread(*by_features(chain, features), *kernel)
    values, state = features @ weights, linear.mdp.row_state[chain.origin]
    mean = np.bincount(state, linear.policy.weights[chain.origin] * values)[state]
    advantage = float(np.abs(values - mean).max())
    return Pairs(chain, values, float(np.linalg.norm(weights)), advantage, spread)
