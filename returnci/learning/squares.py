"""The two sums of squares that the losses other than `mle` are made of."""

from dataclasses import dataclass

import numpy as np

from returnci.core.errors import InputError
from returnci.learning import limits
from returnci.learning.target import Target
from returnci.numerics.segments import Floats


def check_numbers(count: int, remedy: str, *key: str) -> None:
    if count > limits.NUMBERS:
        raise InputError(
            f"this loss would hold {count:,} numbers; the most is {limits.NUMBERS:,}. {remedy}",
            "fit",
            *key,
        )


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
