"""A model whose kernel is left[a] @ right[a] for each action, with stochastic rows in both.

A loss is minimised over the two factors by L-BFGS. There a row is x^2 / sum(x^2), which, unlike a
softmax, reaches a zero at a finite point. The losses other than `mle` are made of two sums of
squares: `Quadratic` and `Unrolled`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from returnci.core.errors import InputError
from returnci.learning.target import MOST_NUMBERS, Arrivals, Payments, Target
from returnci.model.labels import Label
from returnci.model.mdp import MDP, build
from returnci.model.outcomes import Outcomes
from returnci.numerics.segments import EPS, Floats, Ints

Factors = tuple[Floats, Floats]  # left (A, S, k) and right (A, k, C)
# From the two factors to the value and the gradient in each.
Loss = Callable[[Floats, Floats], tuple[float, Floats, Floats]]
# From a rank, a number of iterations and a source of randomness to fitted factors.
Fitter = Callable[[int, int, np.random.Generator], Factors]

_MEMORY = 5  # the steps that L-BFGS remembers; only speed and fit rest on it
_BLUR = 0.01  # the noise in a start from groups; only fit rests on it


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
    rewards = target.arrivals, target.payments.shifted(shift)
    return LowRank(mdp.states, mdp.actions, *factors, *rewards, mdp.start, mdp.step_limit)


def stochastic(weights: Floats) -> Floats:
    """Rows in proportion to the weights; uniform where they are all zero."""
    weights = weights + ~weights.any(axis=-1, keepdims=True)
    return weights / weights.sum(axis=-1, keepdims=True)


def from_groups(
    target: Target, group: Ints, rank: int, weights: Floats, blur: float, rng: np.random.Generator
) -> Factors:
    """Factors that give each group of pairs its mean row. `group` is by pair, (A, S).

    Neither EM nor descent can leave a zero, so a share `blur` of every row is spread at random.
    """

    def blurred(factor: Floats) -> Floats:
        return (1 - blur) * stochastic(factor) + blur * stochastic(rng.random(factor.shape))

    members = (group[..., None] == np.arange(rank)) * 1.0
    return blurred(members), blurred((members * weights[..., None]).mT @ target.kernel)


@dataclass(frozen=True, eq=False)
class Descent:
    """A fitter. It starts at random or, given an (A, S) `ranking`, from groups of similar pairs."""

    target: Target
    loss: Loss
    ranking: Floats | None = None

    def __call__(self, rank: int, iterations: int, rng: np.random.Generator) -> Factors:
        from scipy.optimize import minimize

        start = self._start(rank, rng)
        # The stopping rule is absolute, so the loss starts at 1 whatever the unit of the rewards.
        if not (unit := self.loss(*start)[0]) > 0:
            return start

        def scaled(point: Floats) -> tuple[float, Floats]:
            value, gradient = objective(point, self.loss, start)
            return value / unit, gradient / unit

        point = np.sqrt(np.concatenate([factor.ravel() for factor in start]))
        options = {"maxiter": iterations, "maxfun": 2 * iterations + 20, "maxcor": _MEMORY}
        stopping = options | {"ftol": 1e-20, "gtol": 0}
        found = minimize(scaled, point, jac=True, method="L-BFGS-B", options=stopping)
        left, right = factors_at(found.x, start)[0]
        return left, right

    def _start(self, rank: int, rng: np.random.Generator) -> Factors:
        actions, states, arrivals = self.target.kernel.shape
        if self.ranking is None:
            left = stochastic(rng.normal(size=(actions, states, rank)) ** 2)
            return left, stochastic(rng.normal(size=(actions, rank, arrivals)) ** 2)
        used, place = np.isfinite(self.ranking), self.ranking.argsort(axis=1).argsort(axis=1)
        group = place * rank // np.maximum(used.sum(axis=1, keepdims=True), 1)
        return from_groups(self.target, group, rank, 1.0 * used, _BLUR, rng)


def factors_at(point: Floats, like: Factors) -> tuple[list[Floats], list[Floats]]:
    """The factors, and the derivative of each unnormalised entry over its row's sum."""
    factors, slopes = [], []
    for part, factor in zip(np.split(point, [like[0].size]), like, strict=True):
        roots = part.reshape(factor.shape)
        scaled = roots / np.vecdot(roots, roots)[..., None]
        factors.append(scaled * roots)
        slopes.append(2 * scaled)
    return factors, slopes


def objective(point: Floats, loss: Loss, like: Factors) -> tuple[float, Floats]:
    """The loss and its gradient in the roots x, which `point` holds in one flat array."""
    factors, slopes = factors_at(point, like)
    value, *gradients = loss(*factors)
    parts = [
        (slope * (gradient - np.vecdot(gradient, factor)[..., None])).ravel()
        for factor, slope, gradient in zip(factors, slopes, gradients, strict=True)
    ]
    return value, np.concatenate(parts)


def check_numbers(count: int, remedy: str, *key: str) -> None:
    if count > MOST_NUMBERS:
        problem = f"this loss would hold {count:,} numbers; the most is {MOST_NUMBERS:,}. {remedy}"
        raise InputError(problem, "fit", *key)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The sum over pairs of e' G e, where e is the model's mean of the features less `wanted`."""

    features: Floats  # (C, m)
    wanted: Floats  # (A, S, m)
    gram: Floats  # (A, S, m, m), symmetric; or (A, S) for multiples of the identity
    squared: int | None = None  # a coordinate of e that is replaced by its square

    def __call__(self, left: Floats, right: Floats) -> tuple[float, Floats, Floats]:
        latent = right @ self.features
        error = left @ latent - self.wanted
        if self.squared is not None:
            root = error[..., self.squared].copy()
            error[..., self.squared] *= root
        if self.gram.ndim == 2:
            pull = self.gram[..., None] * error
        else:
            pull = (self.gram @ error[..., None])[..., 0]
        value = float(np.vdot(error, pull))
        pull *= 2
        if self.squared is not None:
            pull[..., self.squared] *= 2 * root
        return value, pull @ latent.mT, (left.mT @ pull) @ self.features.T


def matching(target: Target, features: Floats, gram: Floats) -> Quadratic:
    """The loss that is zero when the model gives each feature the target's mean."""
    # Rows sum to 1, so a constant changes no error. Without it, digits are not lost.
    features = features - features.mean(axis=0)
    return Quadratic(features, target.kernel @ features, gram)


def components(functions: Floats, most: int) -> Floats:
    """An orthonormal basis, (C, m), of the leading principal components of centred functions."""
    centred = functions - functions.mean(axis=0)
    return np.linalg.eigh(centred @ centred.T)[1][:, ::-1][:, :most]


class Unrolled:
    """The sum over i of |(T-hat_i)^k v_i - (T_i)^k v_i|^2, where T_i backs up under policy i.

    The model's own expectation is taken exactly. A sampled next state inside the square would add
    its variance to the loss, and so reward rows that collapse to one state.
    """

    def __init__(self, target: Target, policies: Floats, functions: Floats, order: int) -> None:
        """`policies` is (n, A, S) and `functions` is (S, n)."""
        self._target, self._functions, self._order = target, functions, order
        self._policies = np.ascontiguousarray(policies.transpose(1, 2, 0))
        self._paid = np.einsum("asn,as->sn", self._policies, target.reward)
        self._wanted = functions
        for _ in range(order):
            self._wanted = self._average(target.kernel @ target.worth(self._wanted))

    def _average(self, by_pair: Floats) -> Floats:
        return self._paid + np.einsum("asn,asn->sn", self._policies, by_pair)

    def __call__(self, left: Floats, right: Floats) -> tuple[float, Floats, Floats]:
        target, values, steps = self._target, self._functions, []
        for _ in range(self._order):
            worth = target.worth(values)
            latent = right @ worth
            steps.append((worth, latent))
            values = self._average(left @ latent)
        error = values - self._wanted
        pull, by_left, by_right = 2 * error, np.zeros_like(left), np.zeros_like(right)
        while steps:
            worth, latent = steps.pop()
            by_pair = self._policies * pull
            by_latent = left.mT @ by_pair
            by_left += by_pair @ latent.mT
            by_right += by_latent @ worth.T
            if steps:
                pull = target.gamma * target.onward.T @ (right.mT @ by_latent).sum(axis=0)
        return float(np.vdot(error, error)), by_left, by_right
