"""Proper value equivalence: under each policy, the model's backup leaves the policy's values alone.

The loss is the sum over policies of |T-hat v - v|^2. A deterministic policy uses one pair in each
state, so with the values written in a few principal components, the thousands of policies add up
to one Gram matrix a pair.
"""

import numpy as np

from returnci.learning import policies
from returnci.learning.descent import Descent, Fitter
from returnci.learning.options import Options
from returnci.learning.squares import Unrolled, check_numbers, components, matching
from returnci.learning.target import Target
from returnci.numerics.segments import Floats

COMPONENTS = 24  # Only speed and fit rest on it.


def chosen(
    target: Target, options: Options, rng: np.random.Generator, mixed: bool
) -> tuple[Floats, Floats, Floats | None]:
    """The policies to fit to, their values, and with only one, the ranking to start from."""
    if options.deployed is None:
        check_numbers(options.count * target.counts.size, "Use a lower `count`.", "pve", "count")
        return *policies.improving(target, options.count, rng, mixed), None
    values = policies.values_of(target, options.deployed[None])
    return options.deployed[None], values, policies.ranking(target, options.deployed, values)


def fitter(target: Target, options: Options, rng: np.random.Generator) -> Fitter:
    drawn, values, ranking = chosen(target, options, rng, options.stochastic)
    if options.stochastic or options.deployed is not None:
        return Descent(target, Unrolled(target, drawn, values, 1), ranking)
    worth = target.worth(values)
    basis = components(worth, COMPONENTS)
    terms = (worth - worth.mean(axis=0)).T @ basis
    gram = np.tensordot(drawn, terms[:, :, None] * terms[:, None], axes=(0, 0))
    return Descent(target, matching(target, basis, gram))
