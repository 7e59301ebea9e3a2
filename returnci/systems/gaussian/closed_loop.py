"""A linear system with Gaussian noise and a quadratic reward, under a linear policy.

A constant 1 is appended to the state. With x = (s, 1), the next state is `move` x + `noise` xi for
standard normal xi, and the reward is x' `reward` x. The mean and the variance of the return are
then quadratic forms in x too.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from returnci.core import limits
from returnci.core.errors import NotApplicable
from returnci.numerics.segments import EPS, Floats, Mask

_MOST_STEPS, _DOUBLINGS = 200_000, 48  # Speed only: what is left undone enters the error bound.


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

    def sizes(self) -> Iterator[Floats]:
        """The root mean square of each coordinate of x, at each step."""
        mean, echo, variance = self.start, self.noise, np.zeros(len(self.start))
        while True:
            yield np.sqrt(mean * mean + variance)
            variance = variance + np.einsum("ij,ij->i", echo, echo)
            mean, echo = self.move @ mean, self.move @ echo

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
        return share * of_mean, share * gamma**2 * of_variance

    def finite(self, gamma: float, horizon: int) -> Forms:
        mean = variance = np.zeros_like(self.reward)
        errors = np.zeros(2)
        with np.errstate(over="ignore", invalid="ignore"):
            for size in reversed(list(islice(self.sizes(), horizon))):
                added = [size @ each @ size for each in self._rounding(mean, variance, gamma)]
                errors = errors * [gamma, gamma**2] + added
                variance = gamma**2 * (self.step_variance(mean) + self._expect(variance))
                mean = self.reward + gamma * self._expect(mean)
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
        with np.errstate(over="ignore", invalid="ignore"):
            mean = self._discounted_sum(self.reward, gamma)
            added = gamma**2 * self.step_variance(mean)
            variance = self._discounted_sum(added, gamma**2)
            # However these were found, what they leave of their equations acts as a reward.
            of_mean, of_variance = self._rounding(mean, variance, gamma)
            of_mean += np.abs(self.reward + gamma * self._expect(mean) - mean)
            of_variance += np.abs(added + gamma**2 * self._expect(variance) - variance)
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
                return 2 * (total + tail)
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
