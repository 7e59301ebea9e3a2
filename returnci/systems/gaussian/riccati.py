"""The return of a linear-Gaussian closed loop as a `Law`, through its transform.

The transform is of the return less that of the noiseless path. Let e be the state's distance from
that path, and x = (e, 1). Then u_t = exp(x' W_t x) times a constant. With the next x = F x + L xi
and N = I - 2 L' W L, the Gaussian integral gives

    W  <-  F' W F + 2 F' W L N^-1 L' W F + z gamma^t Q_t,      log M  <-  log M - log det(N) / 2.

It is finite while the real part of N is positive definite. Every pivot of N then has a positive
real part, so the sum of their logs is on the right branch, which the log of det(N) need not be.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable
from returnci.core.results import Range
from returnci.law.envelope import Atoms
from returnci.law.transform import Accuracy, Complexes, Law, Line, Surrogate
from returnci.numerics.discount import discounted_steps
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import STEP_COST, Work, too_long
from returnci.systems.gaussian.closed_loop import ClosedLoop, Forms

_CHECK_EVERY, _TILTS = 8, 17  # Speed only. The second is about the tilts in a pass.
_WELL_KNOWN = 0.02  # Only what is refused: the most padding, as a share of the standard deviation.
_LEAST_PIVOT = 1e-5  # Width only: a tilt with a smaller pivot, near where M diverges, is not used.
_FEWEST, _BLOCK = 6, 1 << 19  # Speed and memory only.
_COMPLEX_COST = 3  # Speed only: a complex pass, in real ones.
# Its state is one standard normal variable.
_ONE_DRAW = ClosedLoop(np.diag([0.0, 1.0]), np.eye(2, 1), np.zeros((2, 2)), np.array([0.0, 1.0]))


@dataclass(frozen=True, eq=False)
class GaussianLaw(Law):
    loop: ClosedLoop
    gamma: float
    horizon: float
    forms: Forms

    @cached_property
    def mean(self) -> float:
        return float(self.loop.start @ self.forms.mean @ self.loop.start)

    @cached_property
    def std(self) -> float:
        return math.sqrt(abs(float(self.loop.start @ self.forms.variance @ self.loop.start)))

    def __post_init__(self) -> None:
        if not (self.padding <= _WELL_KNOWN * self.std or self._fixed):
            raise NotApplicable(
                "rounding would swamp the return: the state is far larger than the part of it "
                "that the reward sees. Leave out unstable modes that earn nothing, choose better "
                "conditioned coordinates, or shorten the horizon.",
                *("model", "dynamics"),
            )

    @cached_property
    def _sigmas(self) -> float:
        """A polynomial in normals passes so many times its norm with a chance below 1e-210."""
        if self.loop.linear:
            return allowance("gaussian: the tail of a normal error", 32, unpaid=1)
        return allowance("gaussian: the tail of a quadratic error", 1_400, unpaid=32)

    @cached_property
    def padding(self) -> float:
        """How far rounding can have moved the return, which is itself such a polynomial."""
        moved = allowance("gaussian: the error of the mean", 2 * self.forms.mean_error)
        blur = allowance("gaussian: the error of the variance", self.forms.variance_error) + 1e-300
        return self._sigmas * (moved + blur / (self.std + math.sqrt(blur)))

    @cached_property
    def _fixed(self) -> bool:
        """Whether the return is one number, as far as rounding can tell."""
        first, second = islice(self.loop.sizes(), 2)
        size = abs(self.mean) + (first + second) @ np.abs(self.loop.reward) @ (first + second)
        silent = self.std**2 <= 2 * self.forms.variance_error
        return bool(silent and self.padding <= _WELL_KNOWN * float(size) + 1e-140)

    @cached_property
    def range(self) -> Range:
        """Each reward after the first is taken at its extreme over all states."""
        if self._fixed:
            padding = allowance("gaussian: padding of a fixed return", self.padding)
            spread = allowance("gaussian: spread of a fixed return", self._sigmas * self.std)
            return _around(self.mean, padding + spread)
        loop, later = self.loop, self.gamma * discounted_steps(self.gamma, self.horizon - 1)
        first = float(loop.start @ loop.reward @ loop.start)
        rounding = allowance("gaussian: rounding of the range", 2 * self.forms.mean_error)
        rewards = [each.reward for each in (loop, *loop.later)]
        peaks = {sign: max(_greatest(sign * each) for each in rewards) for sign in (-1, 1)}
        low, high = (sign * first + rounding + later * peaks[sign] for sign in (-1, 1))
        return Range(0.0 - low, high)

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        return Atoms.one(self.range) if self._fixed else None

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        loop = self.loop
        padding = allowance("gaussian: padding of the law", self.padding)
        if loop.linear:
            shift = _around(sign * self.mean, padding)
            return Surrogate(normal_transform(self.std), shift, math.inf)
        steps, rest, slack, unfinished = self._length(accuracy, work)
        with np.errstate(over="ignore", invalid="ignore"):
            path = np.array([mean for mean, _ in islice(loop.moments(), steps)])
            slopes = np.array([x @ loop.at(t).reward for t, x in enumerate(path)])
            discounts = self.gamma ** np.arange(steps, dtype=float)
            centre = float(discounts @ np.einsum("ij,ij->i", slopes, path))
        if not math.isfinite(centre):
            raise too_long(f"more than {steps:,}")
        shift = _around(sign * (centre + rest), slack + padding)
        errors = self.forms.mean_error, self.forms.variance_error
        transform = QuadraticTransform(loop, sign * discounts, slopes, self.std, errors)
        top = self.range.high if sign > 0 else -self.range.low
        return Surrogate(transform, shift, math.inf if unfinished else top - shift.low, unfinished)

    def _length(self, accuracy: Accuracy, work: Work) -> tuple[int, float, float, float]:
        """The steps to follow; the mean of the rest, a distance from it, and the chance of more.

        The rest is of degree 2 in normals, so its p-norm is at most p - 1 times its standard
        deviation, and Markov's inequality puts it beyond e times that with a chance of e^-p.
        """
        if self.horizon < math.inf:
            return int(self.horizon), 0.0, 0.0, 0.0
        loop, gamma, value, variance = self.loop, self.gamma, self.forms.mean, self.forms.variance
        order = max(2.0, -math.log(accuracy.mass))
        most = max(int(work.left / step_cost(loop)), 0)
        markov = allowance("gaussian: Markov's factor e", math.e, unpaid=1)
        norms = allowance("gaussian: hypercontractivity", order - 1, unpaid=1)
        chance = allowance("gaussian: the chance of a large rest", math.exp(-order))
        # The state's mean and covariance carry the discount, so that they cannot overflow.
        checked = islice(enumerate(loop.moments(gamma)), _CHECK_EVERY, most + 1, _CHECK_EVERY)
        for steps, (mean, covariance) in checked:
            slope, mixed = value @ mean, value @ covariance
            spread = 4 * slope @ covariance @ slope + 2 * (mixed * mixed.T).sum()
            spread += gamma**steps * (mean @ variance @ mean + (variance * covariance).sum())
            slack = 1.01 * markov * norms * math.sqrt(abs(spread))
            if 2 * slack <= accuracy.shift:
                rest = float(mean @ slope + np.trace(mixed))
                return steps, rest, allowance("gaussian: the spread of the rest", slack), chance
        raise too_long(f"more than {most:,}")


def _around(centre: float, slack: float) -> Range:
    return Range(centre - slack, centre + slack)


def _greatest(form: Floats) -> float:
    """A bound on x' form x over all x = (s, 1); inf where rounding leaves it in doubt."""
    used = form[:-1].any(axis=1)
    square, slope, constant = form[:-1, :-1][np.ix_(used, used)], form[-1, :-1][used], form[-1, -1]
    if not used.any():
        return float(constant)
    values = np.linalg.eigvalsh(square)
    if not values[-1] < -1e-6 * np.abs(values).max():
        return math.inf
    gain = -float(slope @ np.linalg.solve(square, slope))
    rounding = allowance("gaussian: rounding of the peak reward", 1e-8 * (abs(constant) + gain))
    return float(constant + gain + rounding)


def normal_transform(std: float) -> "QuadraticTransform":
    """A linear reward makes the return normal, like that of a single draw which pays std xi."""
    errors = 0.0, allowance("gaussian: rounding of a normal transform", 8 * EPS) * std**2
    return QuadraticTransform(_ONE_DRAW, np.ones(2), np.eye(2, k=-1) * std / 2, std, errors)


@dataclass(frozen=True, eq=False)
class QuadraticTransform:
    loop: ClosedLoop
    discounts: Floats  # They carry the sign.
    slopes: Floats  # for each step, the noiseless path times that step's reward form
    std: float
    errors: tuple[float, float]  # of the return's mean and variance

    def cost(self, tilts: int) -> float:
        return len(self.discounts) * step_cost(self.loop, tilts)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        work.spend(self.cost(len(tilts)))
        logs, pivots = self._logs(tilts)
        errors = self._rounding(tilts, pivots)
        return np.where(np.isfinite(errors), logs, np.inf), errors

    def tilted(self, tilt: float, work: Work) -> Line | None:
        if self.cost(1) + self.cost(_COMPLEX_COST * _FEWEST) > work.left:
            return None
        work.spend(self.cost(1))
        (cumulant,), (pivot,) = self._logs(np.array([tilt]))
        return Line(float(cumulant), partial(self._characteristic, (tilt, cumulant, pivot)))

    def _characteristic(
        self, line: tuple[float, ...], spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        """|phi| of a quadratic form in normals falls with the frequency, so it dies only once."""
        (tilt, cumulant, pivot), fixed, done = line, self.cost(0), 0
        values, errors = np.zeros(len(orders), dtype=complex), np.zeros(len(orders))
        each, most = self.cost(_COMPLEX_COST) - fixed, 1 + _BLOCK // sum(self.loop.noise.shape) ** 2
        while done < len(orders):
            wanted = max(_FEWEST, int(fixed / each), done // 2)
            count = min(wanted, most, len(orders) - done, int((work.left - fixed) / each))
            if count < 1:
                return values[:done], errors[:done]
            work.spend(fixed + count * each)
            block = slice(done, done + count)
            z = tilt + 1j * spacing * np.array(orders[block])
            logs, pivots = self._logs(z)
            error = self._rounding(z, np.minimum(pivots, pivot))
            known = np.isfinite(error)
            values[block][known] = np.exp(logs[known] - cumulant)
            relative = allowance("riccati: the error of a frequency", 2 * error)
            errors[block] = np.where(known, relative * (np.abs(values[block]) + EPS), 2)
            done += count
            if (size := abs(values[done - 1]) + errors[done - 1]) <= negligible:
                errors[done:] = allowance("riccati: dropped frequencies", size)
                break
        return values, errors

    @np.errstate(all="ignore")
    def _rounding(self, z: NDArray[Any], pivots: Floats) -> Floats:
        """The error of log M.

        W is about z times the mean's form plus z^2 / 2 times the variance's, and has their errors.
        A tilt makes the state larger, the more so as a pivot nears 0, where M becomes infinite.
        """
        (of_mean, of_variance), size = self.errors, np.abs(z)
        moments = allowance("riccati: the errors of the moments", of_mean + size * of_variance)
        growth = np.minimum(1 + z.real * self.std, 32) ** 2
        terms = 4 * allowance("riccati: a tilted state is larger", growth, 1) * size * moments
        operations = len(self.discounts) * sum(self.loop.noise.shape)
        terms += allowance("riccati: rounding at every step", 16 * EPS) * operations
        error = terms / allowance("riccati: a pivot near 0", pivots**2, unpaid=1)
        return np.where((pivots > _LEAST_PIVOT) & (error < 0.1), error, np.inf)

    @np.errstate(all="ignore")
    def _logs(self, z: NDArray[Any]) -> tuple[NDArray[Any], Floats]:
        """log M, and the least real part of a pivot; where that is too small, log M is void."""
        loop, rank, reward = self.loop, self.loop.noise.shape[1], np.zeros_like(self.loop.reward)
        both = np.hstack([loop.noise, np.eye(len(reward))]).astype(z.dtype)
        form = np.zeros((len(z), *reward.shape), dtype=z.dtype)
        logs, least, identity = np.zeros_like(z), np.ones(len(z)), np.eye(rank)
        for t in range(len(self.discounts) - 1, 0, -1):
            reward[:-1, :-1] = loop.at(t).reward[:-1, :-1]
            both[:-1, rank:-1] = loop.at(t - 1).move[:-1, :-1]
            reward[-1, :-1] = reward[:-1, -1] = self.slopes[t, :-1]
            form += (self.discounts[t] * z)[:, None, None] * reward
            whole = both.T @ form @ both
            inner = identity - 2 * whole[:, :rank, :rank]
            pivots = _pivots(inner.copy())
            least = np.minimum(least, np.nan_to_num(pivots.real.min(axis=1)))
            void = least <= _LEAST_PIVOT
            inner[void], whole[void], pivots[void] = identity, 0, 1
            logs -= np.log(pivots).sum(axis=1) / 2
            solved = np.linalg.solve(inner, whole[:, :rank, rank:])
            form = whole[:, rank:, rank:] + 2 * whole[:, rank:, :rank] @ solved
        logs += form[:, -1, -1]
        return np.nan_to_num(logs), np.where(np.isfinite(logs), least, 0)


def step_cost(loop: ClosedLoop, columns: int = _TILTS) -> float:
    rank, width = loop.noise.shape[1], sum(loop.noise.shape)
    return (2 + rank / 4) * STEP_COST + columns * (300 + 10 * width**2 + 0.1 * width**3)


def _pivots(matrices: NDArray[Any]) -> NDArray[Any]:
    """Gaussian elimination with no exchange of rows, in place."""
    for k in range(matrices.shape[1] - 1):
        factors = matrices[:, k + 1 :, k] / matrices[:, k, k, None]
        matrices[:, k + 1 :, k + 1 :] -= factors[:, :, None] * matrices[:, None, k, k + 1 :]
    return np.diagonal(matrices, axis1=1, axis2=2).copy()
