"""The losses by name. Each gives a fitter that serves every rank."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import numpy as np

from returnci.learning.target import Options, Target

if TYPE_CHECKING:
    from returnci.learning.lowrank import Fitter, LowRank

# Each is a function, which gives the fitter, in the file here that stands beside its name.
LOSSES = {
    "mle": "mle",
    "vaml": "value_aware",
    "ve": "value_aware",
    "pve": "value_aware",
    "moments": "two_moments",
}

# A seed's streams. No fit depends on which other losses or ranks are asked for.
SAMPLES, _POLICIES, _START = range(3)


def fitter_of(loss: str, target: Target, options: Options, rng: np.random.Generator) -> "Fitter":
    return resolve_name(f"returnci.learning.{LOSSES[loss]}:{loss}")(target, options, rng)


def learner(
    loss: str, target: Target, options: Options, seed: int, iterations: int = 1000
) -> Callable[[int], "LowRank"]:
    """Set up a loss, and give the function from a rank to a fitted model."""
    from returnci.learning.lowrank import model_of

    fitter = fitter_of(loss, target, options, np.random.default_rng([seed, _POLICIES]))

    def learn(rank: int) -> "LowRank":
        rng = np.random.default_rng([seed, _START, rank])
        return model_of(target, fitter(rank, iterations, rng))

    return learn
