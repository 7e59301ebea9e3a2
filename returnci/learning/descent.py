"""Minimising a loss over the two factors by L-BFGS.

A row is x^2 / sum(x^2). Unlike a softmax, that reaches a zero at a finite point.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from returnci.learning.lowrank import Factors, from_groups, stochastic
from returnci.learning.target import Target
from returnci.numerics.segments import Floats

# From the two factors to the value and the gradient in each.
Loss = Callable[[Floats, Floats], tuple[float, Floats, Floats]]
# From a rank, a number of iterations and a source of randomness to fitted factors.
Fitter = Callable[[int, int, np.random.Generator], Factors]

_MEMORY = 5  # the steps that L-BFGS remembers; only speed and fit rest on it
_BLUR = 0.01  # the noise in a start from groups; only fit rests on it


@dataclass(frozen=True, eq=False)
class Descent:
    """A fitter. It starts at random or, given an (A, S) `ranking`, from groups of similar pairs."""

    target: Target
    loss: Loss
    ranking: Floats | None = None

    def __call__(self, rank: int, iterations: int, rng: np.random.Generator) -> Factors:
        return minimise(self.loss, self._start(rank, rng), iterations)

    def _start(self, rank: int, rng: np.random.Generator) -> Factors:
        target = self.target
        actions, states, arrivals = target.kernel.shape
        if self.ranking is None:
            left, right = (
                rng.normal(size=(actions, states, rank)),
                rng.normal(size=(actions, rank, arrivals)),
            )
            return stochastic(left**2), stochastic(right**2)
        used = np.isfinite(self.ranking)
        place = self.ranking.argsort(axis=1).argsort(axis=1)
        group = place * rank // np.maximum(used.sum(axis=1, keepdims=True), 1)
        return from_groups(
            target, (group[..., None] == np.arange(rank)) * 1.0, 1.0 * used, _BLUR, rng
        )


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


def minimise(loss: Loss, start: Factors, iterations: int) -> Factors:
    from scipy.optimize import minimize

    # The stopping rule is absolute, so the loss starts at 1 whatever the unit of the rewards.
    unit = loss(*start)[0]
    if not unit > 0:
        return start

    def scaled(point: Floats) -> tuple[float, Floats]:
        value, gradient = objective(point, loss, start)
        return value / unit, gradient / unit

    point = np.sqrt(np.concatenate([factor.ravel() for factor in start]))
    options = {"maxiter": iterations, "maxfun": 2 * iterations + 20, "maxcor": _MEMORY}
    found = minimize(
        scaled, point, jac=True, method="L-BFGS-B", options=options | {"ftol": 1e-20, "gtol": 0}
    )
    left, right = factors_at(found.x, start)[0]
    return left, right
