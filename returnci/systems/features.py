"""A linear MDP: P(s' | s, a) = phi(s, a) . mu(s'), and r(s, a) = phi(s, a) . theta.

Theorems 4 and 5 assume one action a state. Averaging the features over a random action would hide
its risk, so everything here is on the chain of state-action pairs. Where the transitions can only
be simulated, `sampled_radius` works from sampled next states.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from returnci.bounds import radii
from returnci.bounds.martingale import Martingale, around, fixed_interval
from returnci.bounds.subject import Method
from returnci.core import limits, settings
from returnci.core.allowances import Ledger, allowance
from returnci.core.errors import InputError, NotApplicable
from returnci.core.results import FeatureSpread, Interval, Statistics
from returnci.core.settings import Question
from returnci.model.chain import Chain, restricted_to_reachable
from returnci.model.labelled import numbers
from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.numerics import segments
from returnci.numerics.bisection import edge
from returnci.numerics.segments import Floats
from returnci.systems.finite.chain_subject import ChainSubject
from returnci.systems.finite.model import Model

_BLOCK = 1 << 22  # Memory only.
_MOST_KERNEL_WORK = 2e10  # Speed only: past this many operations, the kernel's matrix is skipped.
_SAMPLE_SHARE = 0.2  # Width only: the share of delta that the samples take.


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearModel(Model):
    phi: Floats  # (states, actions, d)
    mu: Floats  # (d, states)
    theta: Floats  # (d,)

    def subject(self, **fields: Any) -> ChainSubject:
        return Featured(**fields, source=self)

    def weights(self, policy: Policy, gamma: float) -> Floats:
        """The w with Q(s, a) = phi(s, a) . w, from a system of d equations."""
        mean = np.einsum("sa,sad->sd", policy.weights.reshape(self.phi.shape[:2]), self.phi)
        return np.linalg.solve(np.eye(len(self.theta)) - gamma * self.mu @ mean, self.theta)


def _pair_chain(mdp: MDP, policy: Policy) -> Chain:
    """That of the reachable state-action pairs. Its `origin` holds their rows."""
    rows = np.flatnonzero(policy.weights)
    size, state, weights = len(mdp.states), mdp.row_state[rows], policy.weights[rows]
    moves = segments.as_matrix(mdp.probability, mdp.next_state, mdp.first_outcome, size)[rows]
    count = np.bincount(state, minlength=size)[moves.indices].sum()
    if count > limits.GRID_OUTCOMES:
        raise NotApplicable(f"the chain of state-action pairs would have {count:,} outcomes.")
    choice = sparse.csr_array((weights, (state, np.arange(len(rows)))), shape=(size, len(rows)))
    matrix = sparse.csr_array(moves @ choice)
    reward = np.repeat(mdp.reward[mdp.first_outcome[rows]], np.diff(matrix.indptr))
    outcomes = matrix.indptr, matrix.data, reward, matrix.indices
    return restricted_to_reachable(Chain(*outcomes, mdp.start[state] * weights, rows))


def by_features(chain: Chain, features: Floats) -> tuple[Floats, Floats]:
    """Theorem 4: by state, the largest and the root-mean-square of |phi' - E phi'|."""
    mean, owner = chain.matrix @ features, segments.owners(chain.first)
    squares, size = np.zeros(len(owner)), max(1, _BLOCK // features.shape[1])
    for begin in range(0, len(owner), size):
        block = slice(begin, begin + size)
        away = features[chain.next_state[block]] - mean[owner[block]]
        squares[block] = np.einsum("ij,ij->i", away, away)
    return _summary(chain, squares)


def by_kernel(chain: Chain, features: Floats) -> tuple[Floats, Floats]:
    """Theorem 5: the same as MMDs under the kernel k(s, s') = phi(s) . phi(s'), by equation 79."""
    own = np.einsum("ij,ij->i", features, features)
    cross, size = np.zeros(len(chain.reward)), max(1, _BLOCK // chain.size)
    owner = segments.owners(chain.first)
    for begin in range(0, chain.size, size):
        # E k(s', S+) for a block of next states s', against every state's law of S+.
        embedded = chain.matrix @ (features @ features[begin : begin + size].T)
        here = np.flatnonzero((chain.next_state >= begin) & (chain.next_state < begin + size))
        cross[here] = embedded[owner[here], chain.next_state[here] - begin]
    both = chain.expect(cross)[owner]
    return _summary(chain, np.maximum(own[chain.next_state] - 2 * cross + both, 0))


def _summary(chain: Chain, squares: Floats) -> tuple[Floats, Floats]:
    return np.sqrt(segments.maxima(squares, chain.first)), np.sqrt(chain.expect(squares))


@dataclass(frozen=True, eq=False)
class Pairs:
    """The chain of state-action pairs, on which Theorems 4 and 5 work."""

    chain: Chain
    values: Floats
    weight_norm: float
    advantage: float  # the largest |Q(s, a) - V(s)| over the actions taken
    spread: FeatureSpread


@dataclass(frozen=True, eq=False, kw_only=True)
class Featured(ChainSubject):
    """The subject for a linear MDP, with the statistics of its features."""

    source: LinearModel

    @property
    def pairs(self) -> Pairs:
        return self.lasting(_pairs)

    def feature_spread(self) -> FeatureSpread:
        return self.pairs.spread

    def statistics(self, question: Question, methods: Collection[str]) -> Statistics:
        statistics = super().statistics(question, methods)
        if "linear" not in methods:
            return statistics
        spread = self.pairs.spread
        by_state: dict[str, Floats | None] = {"K_phi": spread.bound, "sigma_phi": spread.std}
        by_state |= {"K_mmd": spread.kernel_bound, "sigma_mmd": spread.kernel_std}
        largest: Any = {name: float(x.max()) for name, x in by_state.items() if x is not None}
        return replace(statistics, weight_norm=self.pairs.weight_norm, **largest)

    def banded(self, statistics: Statistics) -> Statistics:
        """Under a random action, Theorem 4's band is around another centre."""
        random = statistics.weight_norm is not None and self.pairs.advantage > 0
        return replace(statistics, weight_norm=None) if random else statistics


def _pairs(problem: Featured) -> Pairs:
    if not problem.schedule.stationary:
        raise NotApplicable("Theorem 4 needs a stationary policy and no final reward.")
    if problem.gamma == 1:
        raise NotApplicable("at gamma = 1 a linear MDP has no weights. Use a gamma below 1.")
    mdp, policy, source = problem.mdp, problem.policy, problem.source
    chain, weights = _pair_chain(mdp, policy), source.weights(policy, problem.gamma)
    state = mdp.row_state[chain.origin]
    features = source.phi[state, mdp.row_action[chain.origin]]
    affordable = chain.size * len(chain.reward) <= _MOST_KERNEL_WORK
    kernel = by_kernel(chain, features) if affordable else (None, None)
    spread = FeatureSpread(*by_features(chain, features), *kernel)
    values = features @ weights
    mean = np.bincount(state, policy.weights[chain.origin] * values)[state]
    advantage = float(np.abs(values - mean).max())
    return Pairs(chain, values, float(np.linalg.norm(weights)), advantage, spread)


def linear(problem: Featured, question: Question) -> Interval:
    """Theorems 4 and 5: Freedman's bound with |w| K_phi and |w| sigma_phi (equation 76)."""
    found, gamma = problem.pairs, problem.gamma
    root = radii.root_h(gamma, problem.horizon)

    def radius(martingale: Martingale, alpha: float) -> float:
        # The martingale's own K and sigma are smaller, unless by rounding.
        own_bound = allowance("linear: the martingale's own K", martingale.bound)
        own_std = allowance("linear: the martingale's own sigma", martingale.total_std)
        bound = max(found.weight_norm * float(found.spread.bound.max()), own_bound)
        std = max(found.weight_norm * float(found.spread.std.max()) * root, own_std)
        return radii.freedman_radius(bound, std, alpha)

    martingale = around(found.chain, gamma, problem.horizon, found.values)
    if martingale.offset is not None and problem.values is not None:
        # The weights give the same value as the solver, but for the error of either.
        gap = found.chain.start @ found.values - problem.chain.start @ problem.values.values
        offset = martingale.offset + allowance("linear: inexact weights", abs(float(gap)))
        martingale = replace(martingale, offset=offset)
    basis = (
        "Theorems 4 and 5: the values are linear in the features, whose deviations are computed "
        "over the reachable state-action pairs."
    )
    interval = fixed_interval(problem, question, martingale, "linear", basis, radius)
    assert interval.radius is not None
    # The martingale is centred on the values of pairs, and `radius` on those of states.
    first = allowance("linear: a random first action", 1)
    last = allowance("linear: a random last action", gamma**problem.horizon)
    return replace(interval, radius=interval.radius + (first + last) * found.advantage)


METHODS = [Method("linear", linear, Featured, "a linear_mdp", "sky", theorem=4)]


@dataclass(frozen=True)
class FeatureRadius:
    K_phi: float
    sigma_phi: float
    radius: float


@dataclass(frozen=True)
class SampledRadius:
    """`estimate` promises nothing: a sample can miss a rare outcome. `guarantee` holds on the
    terms in `assumptions`."""

    estimate: FeatureRadius
    guarantee: FeatureRadius
    assumptions: tuple[str, ...]

    def __repr__(self) -> str:
        return f"SampledRadius(estimate={self.estimate.radius}, guarantee={self.guarantee.radius})"


def sampled_radius(
    next_features: Any,
    weight_norm: float,
    gamma: float,
    *,
    horizon: float = math.inf,
    delta: float = 0.05,
    feature_bound: float = 1.0,
) -> SampledRadius:
    """Theorem 4's two-sided radius around V(S_0) - gamma^T V(S_T), or Q's if actions are random.

    Args:
        next_features: Shape (states, samples, d): for each state, phi(s', a') at independent draws
            of the next state and action.
        weight_norm: A bound on the length of the weights w, where Q = phi . w.
        gamma, horizon, delta: As in `interval`. Here delta covers the samples and the run together.
        feature_bound: A bound on the length of every feature vector, sampled or not.

    >>> found = sampled_radius([[[1, 0], [0, 1]] * 500], weight_norm=1, gamma=0.9)
    >>> round(found.estimate.radius, 1), round(found.guarantee.radius, 1)
    (4.9, 7.9)
    """
    features = numbers(next_features, "next_features")
    longest = settings.positive(feature_bound, "feature_bound")
    if features.ndim != 3 or features.shape[1] < 2 or features.size == 0:
        raise InputError(
            f"next_features has shape {features.shape}. Give (states, samples, d), with at least "
            "2 samples."
        )
    if not (seen := float(np.linalg.norm(features, axis=2).max())) <= longest * (1 + 1e-12):
        raise InputError(f"a feature vector has length {seen:.6g}. Raise feature_bound above it.")
    norm, delta = settings.real(weight_norm, "weight_norm", 0), settings.delta(delta)
    root = radii.root_h(settings.gamma(gamma), settings.horizon(horizon))
    if math.isinf(root):
        raise InputError("at gamma = 1 and an infinite horizon no radius follows. Set a horizon.")

    def result(bound: float, std: float, miss: float) -> FeatureRadius:
        alpha = miss / allowance("sampled: two sides", 2, unpaid=1)
        return FeatureRadius(bound, std, norm * radii.freedman_radius(bound, std * root, alpha))

    # The squared MMD from each draw to the empirical law. Its unbiased mean is a U-statistic.
    states, count, _ = features.shape
    squares = np.square(features - features.mean(axis=1, keepdims=True)).sum(axis=2)
    variance = float(squares.sum(axis=1).max()) / (count - 1)
    longest *= 1 + allowance("sampled: rounding", 1e-9)
    ledger = Ledger(delta).share("samples", _SAMPLE_SHARE)
    union = allowance("sampled: the union over states", states, unpaid=1)
    share = allowance("sampled: the samples' share", ledger["samples"], unpaid=delta)
    evidence = allowance("sampled: the confidence bound", math.log(union / share) / (count // 2))
    ceiling = longest * math.sqrt(min(1.0, 2 * _upper_mean(variance / (2 * longest**2), evidence)))
    largest = math.sqrt(squares.max())
    possible = allowance("sampled: unseen outcomes", 2 * longest, unpaid=largest)
    return SampledRadius(
        result(largest, math.sqrt(variance), delta),
        result(possible, ceiling, allowance("sampled: the run's share", ledger.left, unpaid=delta)),
        (
            "The probability is over the samples and the run together; "
            f"the samples take {_SAMPLE_SHARE:.0%} of delta.",
            "sigma_phi is bounded at the sampled states only; no other state may exceed it.",
            "The values are linear in the features, with weights no longer than weight_norm.",
            "No feature vector is longer than feature_bound.",
        ),
    )


def _upper_mean(seen: float, evidence: float) -> float:
    """The largest mean of a variable in [0, 1] whose divergence from `seen` is within the evidence.

    Hoeffding showed that this bound for n / 2 independent pairs holds for the U-statistic too.
    """
    from scipy.special import rel_entr

    def ruled_out(mean: float) -> bool:
        return rel_entr(seen, mean) + rel_entr(max(1 - seen, 0), 1 - mean) > evidence

    return float(edge(ruled_out, 1.0, min(seen, 1.0)))
