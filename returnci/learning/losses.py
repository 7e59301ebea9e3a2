"""The losses by name. Each gives a fitter that serves every rank."""

from collections.abc import Callable
from importlib import import_module

import numpy as np

from returnci.learning.descent import Fitter
from returnci.learning.lowrank import LowRank, model_of
from returnci.learning.options import Options
from returnci.learning.target import Target

# Each is the name of a file here, with a function `fitter`.
_FILES = (
    "mle",
    "vaml",
    "ve",
    "pve",
    "moments",
)
LOSSES: dict[str, Callable[[Target, Options, np.random.Generator], Fitter]] = {
    name: import_module(f"returnci.learning.{name}").fitter for name in _FILES
}

# A seed's streams. No fit depends on which other losses or ranks are asked for.
SAMPLES, _POLICIES, _START = range(3)


def learner(
    loss: str, target: Target, options: Options, seed: int, iterations: int = 1000
) -> Callable[[int], LowRank]:
    """Set up a loss, and give the function from a rank to a fitted model."""
    fitter = LOSSES[loss](target, options, np.random.default_rng([seed, _POLICIES]))

    def learn(rank: int) -> LowRank:
        rng = np.random.default_rng([seed, _START, rank])
        return model_of(target, fitter(rank, iterations, rng))

    return learn
