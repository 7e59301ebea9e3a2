"""The transitions between the cells of a box, under Gaussian noise that is clipped to it."""

import math
from collections.abc import Sequence

import numpy as np

from returnci.core import limits
from returnci.core.errors import InputError
from returnci.model.labels import Label
from returnci.model.outcomes import Outcomes
from returnci.numerics.segments import Floats, Ints

# The deviations followed, by dimensions; the rest folds into the last cell. This defines the grid's
# model, and no guarantee for the system itself rests on it.
_REACH = {1: 38.0, 2: 5.0, 3: 4.0}


def _bands(edges: Sequence[Floats], noise: Floats) -> list[int]:
    """How many cells one step can reach, in each dimension."""
    return [
        int(min(len(each) - 1, 2 * np.ceil(_REACH[len(edges)] * std / (each[1] - each[0])) + 1))
        for each, std in zip(edges, noise, strict=True)
    ]


def check_size(edges: Sequence[Floats], noise: Floats, actions: int) -> None:
    count = actions * math.prod(len(each) - 1 for each in edges) * math.prod(_bands(edges, noise))
    if count > limits.GRID_OUTCOMES:
        raise InputError(
            f"the grid would have {count:,} outcomes, past the limit of {limits.GRID_OUTCOMES:,}. "
            "Use fewer cells.",
            *("model", "cells"),
        )


def outcomes(
    states: Sequence[Label],
    actions: Sequence[Label],
    edges: Sequence[Floats],
    noise: Floats,
    means: Floats,
    rewards: Floats,
) -> Outcomes:
    """`means` is shaped (cells, actions, dimensions), and `rewards` (cells, actions)."""
    rows = rewards.size
    chance, target = np.ones((rows, 1)), np.zeros((rows, 1), dtype=np.intp)
    axes = zip(edges, noise, means.reshape(rows, -1).T, _bands(edges, noise), strict=True)
    for each, std, mean, band in axes:
        along, cell = _along(each, std, mean, band)
        chance = (chance[:, :, None] * along[:, None]).reshape(rows, -1)
        target = (target[:, :, None] * (len(each) - 1) + cell[:, None]).reshape(rows, -1)
    row, column = np.nonzero(chance)
    state, action = np.divmod(row, len(actions))
    return Outcomes(
        states, actions, state, action, target[row, column], chance[row, column],
        rewards.ravel()[row], terminated=np.zeros(len(row), dtype=bool),
    )  # fmt: skip


def _along(edges: Floats, std: float, mean: Floats, band: int) -> tuple[Floats, Ints]:
    first = np.clip(np.searchsorted(edges, mean) - 1 - band // 2, 0, len(edges) - 1 - band)
    index = first[:, None] + np.arange(band + 1)
    z = (edges[index] - mean[:, None]) / std
    z[:, 0], z[:, -1] = -np.inf, np.inf
    return normal_mass(z[:, :-1], z[:, 1:]), index[:, :-1]


def normal_mass(low: Floats, high: Floats) -> Floats:
    """Differences of the nearer tail keep the digits of small probabilities."""
    from scipy.special import ndtr

    sign = np.where(low > 0, -1.0, 1.0)
    return np.abs(ndtr(sign * high) - ndtr(sign * low))
