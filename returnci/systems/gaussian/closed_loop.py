"""A linear system with Gaussian noise and a quadratic reward, its optimal gains, and its loop.

A constant 1 is appended to the state. With x = (s, 1), the next state is `move` x + `noise` xi for
standard normal xi, and the reward is x' `reward` x. The mean and the variance of the return are
then quadratic forms in x too.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice
from typing import Any

import numpy as np

from returnci.core import limits
from returnci.core.allowances import allowance
from returnci.core.errors import InputError, NotApplicable
from returnci.numerics.segments import EPS, Floats, Mask

_MOST_STEPS, _DOUBLINGS = 200_000, 48  # Speed only: what is left undone enters the error bound.
_ROUNDING = 1e-9  # Only what is refused: a smaller share of asymmetry or wrong sign is rounding.
_ASK = "Give a policy: {kind: linear, gain: ...}."
_NO_OPTIMUM = (
    "there is no optimal policy: the control cannot stabilise the system, some action costs "
    "nothing, or the reward can grow without bound. "
    f"Check `control` and `action_quadratic`. Or else: {_ASK}"
)
# These only choose the policy, which is then bounded as it is.
_UNSOLVED, _SETTLED = 1e-6, 1e-13


@dataclass(frozen=True, eq=False)
class Forms:
    """From x, the return has mean x' mean x and variance x' variance x.

    The errors are first-order bounds on what rounding does to those two at the start. An error in
    a form is multiplied by the size of the state, which can dwarf the return.
    """

    mean: Floats
    variance: Floats
    mean_error: float
    variance_error: float


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    move: Floats  # (d + 1, d + 1)
    noise: Floats  # (d + 1, rank)
    reward: Floats  # (d + 1, d + 1), symmetric
    start: Floats  # (d + 1,)
    # Under a policy for a finite horizon, each step from `changes` on has a loop of its own.
    later: tuple["ClosedLoop", ...] = ()
    changes: int = 0

    def at(self, step: int) -> "ClosedLoop":
        """The loop whose `move` and `reward` hold at a step."""
        passed = min(step - self.changes, len(self.later) - 1)
        return self if passed < 0 else self.later[passed]

    @cached_property
    def linear(self) -> bool:
        return not any(loop.reward[:-1, :-1].any() for loop in (self, *self.later))

    @cached_property
    def spectral_radius(self) -> float:
        return float(np.abs(np.linalg.eigvals(self.move[:-1, :-1])).max())

    def decay(self, gamma: float) -> float:
        """The rate at which discounted rewards shrink. The return exists if it is below 1."""
        return gamma * max(1.0, self.spectral_radius) ** (1 if self.linear else 2)

    def step_variance(self, form: Floats) -> Floats:
        """The variance of x' form x at the next state, as a form in this one."""
        exposed = self.noise.T @ form
        variance = 4 * (exposed @ self.move).T @ (exposed @ self.move)
        variance[-1, -1] += 2 * np.square(exposed @ self.noise).sum()
        return variance

    def _expect(self, form: Floats) -> Floats:
        """The mean of x' form x at the next state, as a form in this one."""
        mean = self.move.T @ form @ self.move
        mean[-1, -1] += (self.noise * (form @ self.noise)).sum()
        return mean

    def moments(self, gamma: float = 1.0) -> Iterator[tuple[Floats, Floats]]:
        """The mean and the covariance of gamma^(t / 2) x at each step t."""
        mean, covariance, noise = self.start, np.zeros_like(self.move), self.noise @ self.noise.T
        for step in count():
            yield mean, covariance
            move = math.sqrt(gamma) * self.at(step).move
            mean, covariance = move @ mean, move @ covariance @ move.T + gamma ** (step + 1) * noise

    def sizes(self) -> Iterator[Floats]:
        """The root mean square of each coordinate of x, at each step."""
        return (np.sqrt(mean**2 + np.abs(spread.diagonal())) for mean, spread in self.moments())

    def _rounding(self, mean: Floats, variance: Floats, gamma: float) -> tuple[Floats, Floats]:
        """Entry by entry, bounds on the error of one step back from these forms."""
        move, deviation = np.abs(self.move), np.linalg.norm(self.noise, axis=1)
        of_mean = np.abs(self.reward) + gamma * move.T @ np.abs(mean) @ move
        of_mean[-1, -1] += deviation @ np.abs(mean) @ deviation
        exposed = deviation @ np.abs(mean)
        of_variance = move.T @ (np.abs(variance) + 4 * np.outer(exposed, exposed)) @ move
        of_variance[-1, -1] += deviation @ np.abs(variance) @ deviation
        of_variance[-1, -1] += 2 * (exposed @ deviation) ** 2
        share = 4 * (len(move) + 2) * EPS
        of_mean *= allowance("gaussian: rounding of the mean", share)
        of_variance *= allowance("gaussian: rounding of the variance", share) * gamma**2
        return of_mean, of_variance

    @np.errstate(over="ignore", invalid="ignore")
    def finite(self, gamma: float, horizon: int) -> Forms:
        mean = variance = np.zeros_like(self.reward)
        errors, kept = np.zeros(2), allowance("gaussian: rounding at every step", [gamma, gamma**2])
        for step, size in reversed(list(enumerate(islice(self.sizes(), horizon)))):
            loop = self.at(step)
            added = [size @ each @ size for each in loop._rounding(mean, variance, gamma)]
            errors = errors * kept + added
            variance = gamma**2 * (loop.step_variance(mean) + loop._expect(variance))
            mean = loop.reward + gamma * loop._expect(mean)
        start = np.abs(self.start)
        largest = start @ (np.abs(mean) + np.sqrt(np.abs(variance))) @ start
        if not largest < limits.REWARD:
            raise NotApplicable(
                f"the return grows past {limits.REWARD:g} within {horizon:,} steps: the closed "
                f"loop has spectral radius {self.spectral_radius:.6g}. Use a stabilising policy, "
                "or a shorter horizon.",
                "horizon",
            )
        return Forms(mean, variance, *errors)

    @np.errstate(over="ignore", invalid="ignore")
    def infinite(self, gamma: float) -> Forms:
        if gamma == 1:
            raise NotApplicable(
                "the return diverges: a linear system never ends. "
                "Set a finite horizon or a gamma below 1.",
                "gamma",
            )
        if not self.decay(gamma) < 1 - 1e-9:
            power = "" if self.linear else " squared"
            raise NotApplicable(
                "the closed loop is too unstable for an infinite-horizon return to exist: its "
                f"spectral radius is {self.spectral_radius:.6g}, and gamma times that{power} must "
                "be below 1. Use a stabilising policy, a smaller gamma or a finite horizon.",
                "gamma",
            )
        mean = self._discounted_sum(self.reward, gamma)
        added = gamma**2 * self.step_variance(mean)
        variance = self._discounted_sum(added, gamma**2)
        # However these were found, what they leave of their equations acts as a reward.
        of_mean, of_variance = self._rounding(mean, variance, gamma)
        residual = self.reward + gamma * self._expect(mean) - mean
        of_mean += allowance("gaussian: the mean's residual", np.abs(residual))
        residual = added + gamma**2 * self._expect(variance) - variance
        of_variance += allowance("gaussian: the variance's residual", np.abs(residual))
        return Forms(mean, variance, *self._along_the_run(of_mean, of_variance, gamma))

    def _along_the_run(self, of_mean: Floats, of_variance: Floats, gamma: float) -> Floats:
        """The discounted sums of two forms in the sizes of the state, over an endless run."""
        total, before, discounts = np.zeros(2), np.zeros(2), np.array([gamma, gamma**2])
        rest = 2 / (1 - self.decay(gamma))
        for t, size in enumerate(islice(self.sizes(), _MOST_STEPS)):
            term = np.array([size @ of_mean @ size, size @ of_variance @ size])
            total += discounts**t * term
            tail = rest * discounts**t * term
            settled = (np.abs(term - before) * rest <= 1e-3 * term) | (tail <= 1e-3 * total)
            if not np.isfinite(tail).all() or (t > 2 * len(size) and settled.all()):
                return 2 * (total + allowance("gaussian: rounding over an endless run", tail))
            before = term
        return np.full(2, np.inf)

    def _discounted_sum(self, form: Floats, discount: float) -> Floats:
        """The sum over t of discount^t E[x_t' form x_t], as a form in x_0."""
        if not form[:-1, :-1].any():
            weights = 2 * form[-1]
            weights[-1] /= 2
            total = np.zeros_like(form)
            total[-1] = np.linalg.solve(np.eye(len(form)) - discount * self.move.T, weights)
            return (total + total.T) / 2
        # Doubling: each round adds as many terms as there are already.
        total, power = form.copy(), math.sqrt(discount) * self.move
        for _ in range(_DOUBLINGS):
            total, power = total + power.T @ total @ power, power @ power
            if not power.any():
                break
        total[-1, -1] += (self.noise * (total @ self.noise)).sum() * discount / (1 - discount)
        return total


class GaussianProcess:
    """Runs of a closed loop, whose state is x and then the step. It is marked with its value."""

    finishes = False

    def __init__(self, loop: ClosedLoop, value: Floats) -> None:
        self._loop, self._value = loop, value

    def begin(self, count: int, rng: np.random.Generator) -> Floats:
        return np.tile(np.append(self._loop.start, 0), (count, 1))

    def step(self, state: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        loop, x = self._loop.at(int(state[0, -1])), state[:, :-1]
        noise = rng.standard_normal((len(state), loop.noise.shape[1])) @ loop.noise.T
        after = np.column_stack([x @ loop.move.T + noise, state[:, -1] + 1])
        return np.einsum("ij,ij->i", x @ loop.reward, x), after

    def finished(self, state: Floats) -> Mask:
        return np.zeros(len(state), dtype=bool)

    def locate(self, state: Floats) -> Floats:
        return np.einsum("ij,ij->i", state[:, :-1] @ self._value, state[:, :-1])


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """s' = dynamics s + control a + noise; the reward is c.s + s.Q s + a.R a."""

    dynamics: Floats  # (d, d)
    control: Floats  # (d, m), with m = 0 if there is none
    noise_covariance: Floats
    reward_linear: Floats  # c
    reward_quadratic: Floats  # Q
    action_quadratic: Floats  # R
    start: Floats

    @cached_property
    def _idle(self) -> ClosedLoop:
        """Under no action."""
        move, reward = np.pad(self.dynamics, (0, 1)), np.pad(self.reward_quadratic, (0, 1))
        move[-1, -1], reward[-1, :-1] = 1, self.reward_linear
        noise = np.pad(_root(self.noise_covariance), ((0, 1), (0, 0)))
        return ClosedLoop(move, noise, reward, np.append(self.start, 1.0))

    def closed(self, policy: Floats) -> ClosedLoop:
        """Under a = policy (s, 1)."""
        move = self._idle.move + np.pad(self.control @ policy, ((0, 1), (0, 0)))
        reward = self._idle.reward + policy.T @ self.action_quadratic @ policy
        return replace(self._idle, move=move, reward=(reward + reward.T) / 2)

    def optimal(self, gamma: float, sign: int) -> Floats:
        """The discounted LQR gain, and the constant action that a linear reward term adds."""
        from scipy.linalg import solve_discrete_are

        if gamma == 1:
            raise InputError(
                "at gamma = 1 there is no stationary optimum, since a linear system never ends: "
                "with no step limit, no policy is optimal. Use a gamma below 1, or a finite "
                "horizon with `policy: finite_horizon`.",
                "gamma",
            )
        a, b, root = self.dynamics, self.control, math.sqrt(gamma)
        q, r = self._costs(sign)
        try:
            p = solve_discrete_are(root * a, root * b, q, r) if q.any() else q
            curvature = r + gamma * b.T @ p @ b
            np.linalg.cholesky(curvature)
            gain = -gamma * np.linalg.solve(curvature, b.T @ p @ a)
            loop = gamma * (a + b @ gain).T
            if self.reward_linear.any() and np.abs(np.linalg.eigvals(loop)).max() >= 1:
                raise np.linalg.LinAlgError
            slope = np.linalg.solve(np.eye(len(a)) - loop, sign * self.reward_linear)
        except (np.linalg.LinAlgError, ValueError):
            raise InputError(_NO_OPTIMUM, "policy") from None
        return np.column_stack([gain, gamma / 2 * np.linalg.solve(curvature, b.T @ slope)])

    def optimal_by_step(self, gamma: float, sign: int, horizon: int) -> list[Floats]:
        """The Riccati recursion: the gains of the last steps. The first also holds before them."""
        (_, r), (size, inputs) = self._costs(sign), self.control.shape
        a, b = self._idle.move, np.pad(self.control, ((0, 1), (0, 0)))
        to_go, gains = np.zeros_like(a), list[Floats]()
        for _ in range(horizon):
            curvature, slope = r + gamma * b.T @ to_go @ b, gamma * b.T @ to_go @ a
            # An action that neither costs nor changes anything, as at the last step, is left at 0.
            gain = 0.0 - np.linalg.lstsq(curvature, slope, rcond=None)[0]
            solved = np.abs(curvature @ gain + slope).max() <= _UNSOLVED * np.abs(slope).max()
            gains.append(gain)
            before, loop = to_go, self.closed(gain)
            to_go = gamma * loop.move.T @ to_go @ loop.move - sign * loop.reward
            to_go[-1, -1] = 0  # No gain depends on the constant.
            if not (solved and np.abs(to_go).max() < limits.REWARD):
                raise InputError(_NO_OPTIMUM, "policy")
            scale = np.abs(to_go).max(axis=0)
            if (np.abs(to_go - before) <= _SETTLED * np.minimum.outer(scale, scale)).all():
                break
            if len(gains) * (size + 1) * (size + inputs) > limits.OUTCOMES:
                problem = "the gains by step are too many to hold. Use `policy: infinite_horizon`."
                raise InputError(problem, "horizon")
        return gains[::-1]

    def _costs(self, sign: int) -> tuple[Floats, Floats]:
        """Q and R as costs."""
        q, r = (-sign * (m + m.T) / 2 for m in (self.reward_quadratic, self.action_quadratic))
        for name, cost in (("reward_quadratic", q), ("action_quadratic", r)):
            if np.linalg.eigvalsh(cost)[0] < -_ROUNDING * np.abs(cost).max():
                wanted = "negative" if sign > 0 else "positive"
                problem = f"an optimal policy needs {name} to be {wanted} semidefinite."
                remedy = f"Check its sign and `objective`. Or else: {_ASK}"
                raise InputError(f"{problem} {remedy}", "model", name)
        return q, r


def shaped(value: Any, shape: tuple[int, ...], *key: str) -> Floats:
    """A number stands for that multiple of the identity, and a flat list for one row or column."""
    array = np.array(0.0 if value is None else value, dtype=float)
    if array.ndim == 0 and len(shape) == 2 and shape[0] == shape[1]:
        return array * np.eye(shape[0])
    if array.ndim == 0 and array == 0:
        return np.zeros(shape)
    if array.squeeze().shape != tuple(length for length in shape if length != 1):
        wanted = " rows of ".join(map(str, shape))
        raise InputError(f"{key[-1]} has shape {array.shape}. Give {wanted} numbers.", *key)
    return array.reshape(shape)


def _root(covariance: Floats) -> Floats:
    """L with L L' = covariance and no zero column. It works on correlations, so units drop out."""
    scale = np.sqrt(np.abs(np.diag(covariance)))
    divisor = np.where(scale > 0, scale, 1e-150)
    with np.errstate(over="ignore"):
        correlation = np.clip(covariance / np.outer(divisor, divisor), -2, 2)
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -_ROUNDING or np.abs(correlation - correlation.T).max() > _ROUNDING:
        raise InputError(
            "noise_covariance must be symmetric and positive semidefinite. Check its entries.",
            *("model", "noise_covariance"),
        )
    return scale[:, None] * vectors[:, values > 0] * np.sqrt(values[values > 0])
