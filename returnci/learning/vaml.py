"""Value-aware model learning, for the values phi(s) . theta with |theta| <= 1.

By Cauchy-Schwarz, the largest squared error of a pair over that class is |(p - p-hat) phi|^2. The
loss is its weighted sum.
"""

import re

import numpy as np
from scipy import sparse

from returnci.core.errors import InputError, quote
from returnci.learning.descent import Descent, Fitter
from returnci.learning.options import Options
from returnci.learning.squares import matching
from returnci.learning.target import Target
from returnci.numerics import graph
from returnci.numerics.segments import Floats

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]\d{1,2})?")


def fitter(target: Target, options: Options, rng: np.random.Generator) -> Fitter:
    given = options.features
    by_state = FEATURES[given](target) if isinstance(given, str) else given
    features = target.carry(by_state)
    weights = target.counts if options.weights is None else options.weights * target.available
    if options.deployed is not None:
        weights = weights * options.deployed
    return Descent(target, matching(target, features, weights))


def one_hot(target: Target) -> Floats:
    return np.eye(len(target.mdp.states))


def coordinates(target: Target) -> Floats:
    """The numbers in each state's name, scaled to [0, 1], and a constant."""
    states = target.mdp.states
    live = np.flatnonzero(target.available.any(axis=0)).tolist()
    found = [_NUMBER.findall(str(states[state])) for state in live]
    for state, numbers in zip(live, found, strict=True):
        if not numbers or len(numbers) != len(found[0]):
            raise InputError(
                "coordinates are the numbers in a state's name, as in 3 or r2c5, and every name "
                f"needs as many; {quote(states[state])} has {len(numbers)}. Choose other features.",
                *("fit", "vaml", "features"),
            )
    points = np.zeros((len(states), len(found[0])))
    points[live] = _scaled(np.array(found, dtype=float))
    return np.column_stack([points, np.ones(len(states))])


def distance(target: Target) -> Floats:
    """The fewest steps to a state with the best mean reward, scaled to [0, 1], and a constant."""
    best = np.where(target.available, target.sign * target.reward, -np.inf).max(axis=0)
    steps = graph.steps_to(sparse.csr_array(target.transitions.sum(axis=0)), best == best.max())
    steps[np.isinf(steps)] = steps[np.isfinite(steps)].max() + 1
    return np.column_stack([_scaled(steps), np.ones(len(steps))])


def _scaled(points: Floats) -> Floats:
    spread = np.ptp(points, axis=0)
    return (points - points.min(axis=0)) / np.where(spread > 0, spread, 1)


FEATURES = {"distance": distance, "coordinates": coordinates, "one_hot": one_hot}
