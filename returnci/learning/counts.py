"""Samples of a model's outcomes, and the plain model that counts them."""

from dataclasses import replace

import numpy as np

from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.numerics import segments
from returnci.numerics.segments import Floats


def draw(mdp: MDP, samples: int, rng: np.random.Generator) -> Floats:
    """How often each outcome comes up in so many independent samples of every pair."""
    sizes, seen = np.diff(mdp.first_outcome), np.zeros(len(mdp.probability))
    for size in np.unique(sizes):
        entries = mdp.first_outcome[:-1][sizes == size, None] + np.arange(size)
        seen[entries] = rng.multinomial(samples, mdp.probability[entries])
    return seen


def counted(mdp: MDP, seen: Floats) -> MDP:
    """Each outcome with its share of its pair's samples."""
    kept, first = seen > 0, mdp.first_outcome
    return replace(
        mdp,
        first_outcome=segments.boundaries(segments.sums(kept.astype(np.intp), first)),
        probability=(seen / segments.spread_out(segments.sums(seen, first), first))[kept],
        reward=mdp.reward[kept],
        next_state=mdp.next_state[kept],
        terminated=mdp.terminated[kept],
    )


def frequencies(mdp: MDP, seen: Floats) -> Policy:
    """Each action with its share of its state's samples."""
    by_row = segments.sums(seen, mdp.first_outcome)
    return Policy(by_row / segments.sums(by_row, mdp.first_row)[mdp.row_state])
