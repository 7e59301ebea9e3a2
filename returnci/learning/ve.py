"""Value equivalence of order k: k backups match, for every chosen policy and function."""

import numpy as np

from returnci.learning import policies
from returnci.learning.descent import Descent, Fitter
from returnci.learning.options import Options
from returnci.learning.squares import Unrolled, check_numbers, matching
from returnci.learning.target import Target


def fitter(target: Target, options: Options, rng: np.random.Generator) -> Fitter:
    actions, states = target.counts.shape
    functions, remedy = options.functions, "Use fewer policies or functions, or a lower order."
    if isinstance(functions, int):
        check_numbers(functions * actions * states, remedy, "ve")
        functions = policies.values_of(target, policies.at_random(target, functions, rng))
    chosen = options.policies if options.deployed is None else options.deployed[None]
    if chosen is None and options.order == 1:
        # One step under any policy is a mixture of the single actions.
        return Descent(
            target, matching(target, target.worth(functions), target.available.astype(float))
        )
    count = actions if chosen is None else chosen if isinstance(chosen, int) else len(chosen)
    check_numbers(count * functions.size * actions * options.order, remedy, "ve")
    if chosen is None:
        chosen = target.normalised(np.eye(actions)[..., None])
    elif isinstance(chosen, int):
        chosen = policies.at_random(target, chosen, rng)
    each = np.repeat(chosen, functions.shape[1], axis=0)
    return Descent(target, Unrolled(target, each, np.tile(functions, count), options.order))
