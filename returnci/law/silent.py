"""Skipping the steps that pay nothing. With no discount and no horizon, they change no return."""

from dataclasses import replace

import numpy as np

from returnci.model.chain import Chain
from returnci.numerics import elimination, segments


def skipped(chain: Chain) -> tuple[Chain, float] | None:
    """A chain that goes straight to the next payment or to the end, and its chances' error.

    The error is relative. None if there is no step to skip, or if the chain is too large.
    """
    size, state = chain.size, segments.owners(chain.first)
    silent = (chain.reward == 0) & ~chain.finished[chain.next_state]
    if not silent.any() or size > elimination.DENSE_STATES:
        return None
    events, event = np.unique(
        np.column_stack([chain.reward, chain.next_state])[~silent], axis=0, return_inverse=True
    )
    if len(events) > elimination.DENSE_STATES:
        return None
    moves, direct = np.zeros((size, size)), np.zeros((size, len(events)))
    np.add.at(moves, (state[silent], chain.next_state[silent]), chain.probability[silent])
    np.add.at(direct, (state[~silent], event.ravel()), chain.probability[~silent])
    chances = elimination.dense(moves, direct.sum(axis=1), direct)
    state, event = np.nonzero(chances)
    shorter = replace(
        chain,
        first=segments.boundaries(np.bincount(state, minlength=size)),
        probability=chances[state, event],
        reward=events[event, 0],
        next_state=events[event, 1].astype(np.intp),
    )
    return shorter, elimination.relative_error(size, chain.most_outcomes)
