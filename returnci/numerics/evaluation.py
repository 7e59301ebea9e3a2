"""The values of a fixed policy, with an error bound from the true residual.

For any W with residual rho = r + gamma P W - W, the values lie in
W + [min rho, max rho] / (1 - gamma). A constant added to W changes neither end, so W is kept near
zero and its level is put back last; this keeps the digits when gamma is close to 1. Where finished
states pin the level, the error is max |rho| times the expected discounted length of a run.

Where runs are so long that the residual drowns in rounding, the values come from `elimination`.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable
from returnci.numerics import elimination, linear
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats, Mask

# Speed and digits only: whatever error remains is bounded and reported.
TOLERANCE = 1e-8
_POLISHES = 6
_DIGITS = 1e-6  # Where every reward is rare, the error to aim for shrinks with their mean size.
_LONG = 1e6  # Elimination is tried only on runs longer than this.
_LONGEST = 1e22  # Longer runs are refused: the rounding of the values would show in the variance.


@dataclass(frozen=True, eq=False)
class Values:
    values: Floats
    error_bound: float


def tolerance_for(reward_size: float) -> float:
    """The absolute error to aim for: tighter when all the rewards are small."""
    return TOLERANCE * min(1.0, reward_size)


def rounding(terms: int, reward_size: float, values: Floats) -> float:
    """A bound on the rounding error of a residual whose row has this many terms."""
    return dot_error(terms) * (reward_size + float(np.abs(values).max()))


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
    reward_size: float  # a bound on the mean absolute reward behind each entry of `reward`
    # By state, a bound on the mean absolute reward. It bounds the error of elimination, so without
    # it a run must be short enough for the residual to bound the error.
    gross: Floats | None = None
    length: float | None = None  # `duration`, if it is known for this matrix and these states

    @cached_property
    def pinned(self) -> bool:
        return bool(self.finished.any())

    @cached_property
    def terms(self) -> int:
        return int(np.diff(self.matrix.indptr).max())

    def residual(self, values: Floats) -> Floats:
        residual = self.reward + self.gamma * (self.matrix @ values) - values
        residual[self.finished] = 0
        return residual

    def noise(self, values: Floats) -> float:
        return rounding(self.terms, self.reward_size, values)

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
    def _eliminated(self) -> tuple[Values, float] | None:
        """The values and the duration by elimination, if the chain is not too large for it."""
        live = ~self.finished
        rows = self.matrix[np.flatnonzero(live)]
        leak = (1 - self.gamma) + self.gamma * (rows @ self.finished.astype(float))
        gross = np.full(len(live), self.reward_size) if self.gross is None else self.gross
        targets = np.column_stack([self.reward, gross, np.ones(len(live))])
        with np.errstate(all="ignore"):
            found = elimination.solve(self.gamma * rows[:, live], leak, targets[live])
        if found is None or not np.isfinite(found).all():
            return None
        values, error = np.zeros(len(live)), elimination.relative_error(len(found), self.terms)
        values[live] = found[:, 0]
        _, size, duration = (float(most) for most in found.max(axis=0, initial=0))
        if error > 0.1:
            return Values(values, math.inf), math.inf
        return Values(values, error * size), duration * (1 + error)

    @cached_property
    def duration(self) -> float:
        """A bound on the expected discounted length of a run, from any state."""
        if self.gamma < 1:
            return 1 / (1 - self.gamma)
        if self.length is not None:
            return self.length
        steps = Bellman(self.matrix, np.where(self.finished, 0.0, 1.0), 1.0, self.finished, 1.0)
        estimate = steps.refine(np.zeros(len(self.finished)), 1e-3)
        shortfall = spread(steps.residual(estimate), pinned=True) + steps.noise(estimate)
        if not shortfall < 0.5:
            if self.gross is not None and self._eliminated and self._eliminated[1] < _LONGEST:
                return self._eliminated[1]
            raise NotApplicable(
                "runs last too long for their undiscounted value to be computed in floating "
                "point. Use a gamma below 1, or a finite horizon with a policy of your own.",
                "gamma",
            )
        shortfall = allowance("evaluation: an inexact mean length", shortfall)
        return max(1.0, float(estimate.max()) / (1 - shortfall))

    def solve(self, tolerance: float) -> Values:
        """The error bound is never below the residual's, so it also covers comparing actions."""
        found = self._by_residual(min(tolerance, _DIGITS * self.reward_size))
        if (exact := self._better_than(found)) is None:
            return found
        moved = float(np.abs(exact.values - found.values).max())
        return Values(exact.values, found.error_bound + moved)

    def _better_than(self, found: Values) -> Values | None:
        """The values by elimination, if the length of the runs has cost these their digits."""
        if self.duration < _LONG or found.error_bound <= TOLERANCE * np.abs(found.values).max():
            return None
        return self._eliminated[0] if self._eliminated else None

    def _by_residual(self, tolerance: float) -> Values:
        values = self.refine(np.zeros(len(self.reward)), tolerance / self.duration / 2)
        residual = self.residual(values)
        error = (spread(residual, self.pinned) + self.noise(values)) * self.duration
        values = values + level(residual, self.pinned) * self.duration
        return Values(values, error + 4 * EPS * float(np.abs(values).max()))

    def exact(self) -> Values:
        """With all the digits that rounding leaves."""
        return self.polish(self.solve(0.0))

    def polish(self, found: Values) -> Values:
        """Give small values their own digits, where huge ones elsewhere set the noise."""
        if (exact := self._better_than(found)) is not None:
            moved = float(np.abs(exact.values - found.values).max())
            return Values(exact.values, min(exact.error_bound, found.error_bound + moved))
        values, relative = found.values, max(4 * dot_error(self.terms), TOLERANCE / self.duration)
        for _ in range(_POLISHES):
            residual = self.residual(values)
            size = np.abs(self.reward) + self.matrix @ np.abs(values)
            residual[np.abs(residual) <= relative * size] = 0
            if not residual.any():
                break
            most = float(np.abs(residual).max())
            rest = replace(self, reward=residual, reward_size=most, length=self.duration)
            values = values + rest._by_residual(0.0).values
        return Values(values, found.error_bound + float(np.abs(values - found.values).max()))


def total(matrix: sparse.csr_array, amount: Floats, over: Mask) -> Values:
    """By state, the mean sum of the amounts of the states that a run is in until one is `over`."""
    amount = amount * ~over
    return Bellman(matrix, amount, 1.0, over, float(np.abs(amount).max()), np.abs(amount)).exact()
