"""A linear system with Gaussian noise and a quadratic reward, under a linear policy.

A constant 1 is appended to the state. With x = (s, 1), the next state is `move` x + `noise` xi for
standard normal xi, and the reward is x' `reward` x. The mean and the variance of the return are
then quadratic forms in x too.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnci import limits
from returnci.errors import NotApplicable
from returnci.mdp.segments import Floats, Mask


@dataclass(frozen=True, eq=False)
class Forms:
    """From x, the return has mean x' mean x and variance x' variance x."""

    mean: Floats
    variance: Floats


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    move: Floats  # (d + 1, d + 1)
    noise: Floats  # (d + 1, rank)
    reward: Floats  # (d + 1, d + 1), symmetric
    start: Floats  # (d + 1,)

    @cached_property
    def linear(self) -> bool:
        return not self.reward[:-1, :-1].any()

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

    def finite(self, gamma: float, horizon: int) -> Forms:
        mean, variance = self.reward, np.zeros_like(self.reward)
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(horizon - 1):
                variance = gamma**2 * (self.step_variance(mean) + self._expect(variance))
                mean = self.reward + gamma * self._expect(mean)
            size = (
                np.abs(self.start) @ (np.abs(mean) + np.sqrt(np.abs(variance))) @ np.abs(self.start)
            )
        if not size < limits.REWARD:
            raise NotApplicable(
                f"the return grows past {limits.REWARD:g} within {horizon:,} steps: the closed "
                f"loop has spectral radius {self.spectral_radius:.6g}. Use a stabilising policy, "
                "or a shorter horizon.",
                "horizon",
            )
        return Forms(mean, variance)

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
        return Forms(mean, self._discounted_sum(gamma**2 * self.step_variance(mean), gamma**2))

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
        while np.abs(power).max() > 1e-20:
            total, power = total + power.T @ total @ power, power @ power
        total[-1, -1] += (self.noise * (total @ self.noise)).sum() * discount / (1 - discount)
        return total


class GaussianProcess:
    """Runs of a closed loop. A state is marked with its value under a given form."""

    finishes = False

    def __init__(self, loop: ClosedLoop, value: Floats) -> None:
        self._loop, self._value = loop, value

    def begin(self, count: int, rng: np.random.Generator) -> Floats:
        return np.tile(self._loop.start, (count, 1))

    def step(self, state: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        loop = self._loop
        noise = rng.standard_normal((len(state), loop.noise.shape[1])) @ loop.noise.T
        return np.einsum("ij,ij->i", state @ loop.reward, state), state @ loop.move.T + noise

    def finished(self, state: Floats) -> Mask:
        return np.zeros(len(state), dtype=bool)

    def locate(self, state: Floats) -> Floats:
        return np.einsum("ij,ij->i", state @ self._value, state)
