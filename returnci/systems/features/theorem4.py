"""Theorems 4 and 5: Freedman's bound with |w| K_phi and |w| sigma_phi (equation 76)."""

from dataclasses import dataclass, replace

import numpy as np

from returnci.bounds import radii
from returnci.bounds.martingale import Martingale, around, fixed_interval
from returnci.bounds.problem import Problem, Question
from returnci.core.errors import NotApplicable
from returnci.core.results import FeatureSpread, Interval
from returnci.model.chain import Chain
from returnci.numerics.segments import Floats
from returnci.systems.features.features import Features, by_features, by_kernel

# Past this many pairs, the kernel's matrix is not worth its time.
_MOST_KERNEL_WORK = 2e10


@dataclass(frozen=True, eq=False)
class Linear:
    chain: Chain
    values: Floats
    weight_norm: float
    advantage: float  # the largest |Q(s, a) - V(s)| over the actions taken
    spread: FeatureSpread


def analyse(problem: Problem) -> Linear:
    structure = problem.structure
    assert isinstance(structure, Features)
    if problem.gamma == 1:
        raise NotApplicable("at gamma = 1 a linear MDP has no weights. Use a gamma below 1.")
    (chain, features), weights = structure.pairs(), structure.weights(problem.gamma)
    affordable = chain.size * len(chain.reward) <= _MOST_KERNEL_WORK
    kernel = by_kernel(chain, features) if affordable else (None, None)
    spread = FeatureSpread(*by_features(chain, features), *kernel)
    values, state = features @ weights, structure.mdp.row_state[chain.origin]
    mean = np.bincount(state, structure.policy.weights[chain.origin] * values)[state]
    advantage = float(np.abs(values - mean).max())
    return Linear(chain, values, float(np.linalg.norm(weights)), advantage, spread)


def linear(problem: Problem, question: Question) -> Interval:
    found, gamma = problem.lasting(analyse), problem.gamma
    root = radii.root_h(gamma, problem.horizon)

    def radius(martingale: Martingale, alpha: float) -> float:
        # The martingale's own K and sigma are smaller, unless by rounding.
        bound = max(found.weight_norm * float(found.spread.bound.max()), martingale.bound)
        std = max(found.weight_norm * float(found.spread.std.max()) * root, martingale.total_std)
        return radii.freedman_radius(bound, std, alpha)

    martingale = around(found.chain, gamma, problem.horizon, found.values)
    if martingale.offset is not None and problem.values is not None:
        # The weights give the same value as the solver, but for the error of either.
        gap = found.chain.start @ found.values - problem.chain.start @ problem.values.values
        martingale = replace(martingale, offset=martingale.offset + abs(float(gap)))
    basis = (
        "Theorems 4 and 5: the values are linear in the features, whose deviations are computed "
        "over the reachable state-action pairs."
    )
    interval = fixed_interval(problem, question, martingale, "linear", basis, radius)
    assert interval.radius is not None
    # The martingale is centred on the values of pairs, and `radius` on those of states.
    return replace(
        interval, radius=interval.radius + (1 + gamma**problem.horizon) * found.advantage
    )
