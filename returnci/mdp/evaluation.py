"""The values of a fixed policy, with an error bound from the true residual.

For any W with residual rho = r + gamma P W - W, the values lie in
W + [min rho, max rho] / (1 - gamma). A constant added to W changes neither end, so W is kept near
zero and its level is put back last; this keeps the digits when gamma is close to 1. Where finished
states pin the level, the error is max |rho| times the expected discounted length of a run.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from returnci.errors import NotApplicable
from returnci.mdp import linear
from returnci.mdp.chain import Chain
from returnci.mdp.segments import EPS, Floats, Mask

TOLERANCE = 1e-8
_POLISHES = 6


@dataclass(frozen=True, eq=False)
class Values:
    values: Floats
    error_bound: float


def tolerance_for(reward_size: float) -> float:
    """The absolute error to aim for: tighter when all the rewards are small."""
    return TOLERANCE * min(1.0, reward_size)


def rounding(terms: int, reward_size: float, values: Floats) -> float:
    """A bound on the rounding error of a residual whose row has this many terms."""
    return (terms + 4) * EPS * (reward_size + float(np.abs(values).max()))


def level(residual: Floats, pinned: bool) -> float:
    """The part of a residual that a constant added to the values would remove."""
    return 0.0 if pinned else float(residual.min() + residual.max()) / 2


def spread(residual: Floats, pinned: bool) -> float:
    """The size of the rest."""
    low, high = float(residual.min()), float(residual.max())
    return max(-low, high) if pinned else (high - low) / 2


def near_zero(values: Floats) -> Floats:
    return values - np.clip(0.0, values.min(), values.max())


@dataclass(frozen=True, eq=False)
class Bellman:
    """The equation V = reward + gamma matrix V, with V = 0 on the finished states."""

    matrix: sparse.csr_array
    reward: Floats
    gamma: float
    finished: Mask
    reward_size: float  # of the largest reward behind the means in `reward`

    @cached_property
    def pinned(self) -> bool:
        return bool(self.finished.any())

    def residual(self, values: Floats) -> Floats:
        residual = self.reward + self.gamma * (self.matrix @ values) - values
        residual[self.finished] = 0
        return residual

    def noise(self, values: Floats) -> float:
        return rounding(int(np.diff(self.matrix.indptr).max()), self.reward_size, values)

    def refine(self, values: Floats, target: float) -> Floats:
        """Shrink the spread of the residual to the target, or as far as rounding allows."""
        residual = self.residual(values)
        size = spread(residual, self.pinned)
        solvers = linear.solvers(self.matrix, self.gamma, self.finished)
        solver = None
        while size > max(target, self.noise(values)):
            solver = solver or next(solvers, None)
            if solver is None:
                break
            with np.errstate(all="ignore"):
                candidate = near_zero(values + solver(residual - level(residual, self.pinned)))
                candidate[self.finished] = 0
                remaining = self.residual(candidate)
                smaller = spread(remaining, self.pinned)
            if not smaller < size / 4:
                solver = None
            if smaller < size:
                values, residual, size = candidate, remaining, smaller
        return values

    @cached_property
    def duration(self) -> float:
        """A bound on the expected discounted length of a run, from any state."""
        if self.gamma < 1:
            return 1 / (1 - self.gamma)
        steps = Bellman(self.matrix, np.where(self.finished, 0.0, 1.0), 1.0, self.finished, 1.0)
        estimate = steps.refine(np.zeros(len(self.finished)), 1e-3)
        shortfall = spread(steps.residual(estimate), pinned=True) + steps.noise(estimate)
        if not shortfall < 0.5:
            raise NotApplicable(
                "runs last too long for their undiscounted value to be computed in floating "
                "point. Use a gamma below 1, or a finite horizon with a policy of your own.",
                "gamma",
            )
        return max(1.0, float(estimate.max()) / (1 - shortfall))

    def solve(self, tolerance: float) -> Values:
        values = self.refine(np.zeros(len(self.reward)), tolerance / self.duration / 2)
        residual = self.residual(values)
        error = (spread(residual, self.pinned) + self.noise(values)) * self.duration
        values = values + level(residual, self.pinned) * self.duration
        return Values(values, error + 4 * EPS * float(np.abs(values).max()))

    def polish(self, found: Values) -> Values:
        """Give small values their own digits, where huge ones elsewhere set the noise."""
        values, terms = found.values, int(np.diff(self.matrix.indptr).max())
        relative = max(4 * (terms + 4) * EPS, TOLERANCE / self.duration)
        for _ in range(_POLISHES):
            residual = self.residual(values)
            size = np.abs(self.reward) + self.matrix @ np.abs(values)
            residual[np.abs(residual) <= relative * size] = 0
            if not residual.any():
                break
            rest = replace(self, reward=residual, reward_size=float(np.abs(residual).max()))
            values = values + rest.solve(0.0).values
        return Values(values, found.error_bound + float(np.abs(values - found.values).max()))


def bellman(chain: Chain, gamma: float) -> Bellman:
    """The equation of a chain's infinite-horizon values, if they exist."""
    if gamma == 1 and not chain.finishes:
        raise NotApplicable(
            "the return diverges: under this policy a run can go on earning for ever. Set a finite "
            "horizon or a gamma below 1, or list the states that end a run under `terminal`.",
            "gamma",
        )
    mean = chain.expect(chain.reward)
    return Bellman(chain.matrix, mean, gamma, chain.finished, chain.largest_reward)


def discounted_steps(gamma: float, horizon: float) -> float:
    """The sum of gamma^t over t < horizon."""
    if gamma == 1:
        return float(horizon)
    return -math.expm1(horizon * math.log(gamma)) / (1 - gamma)
