"""Samples of a model's outcomes, and the plain model that counts them."""

from dataclasses import replace

import numpy as np

from returnci.model.mdp import MDP, build
from returnci.model.outcomes import Outcomes
from returnci.model.policy import Policy
from returnci.numerics import segments
from returnci.numerics.segments import Floats
from returnci.samples.log import Log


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


def from_log(log: Log, start: Floats, worst: float) -> tuple[MDP, Floats]:
    """The counted model of a log, and the samples of each of its outcomes.

    A state that a run can be in, and that the log never leaves, pays `worst` for ever.
    """
    size, steps = len(log.states), len(log.state)
    action = np.zeros(steps, dtype=np.intp) if log.action is None else log.action
    ends = np.zeros(steps, dtype=bool) if log.terminated is None else log.terminated
    stuck = np.setdiff1d(np.union1d(log.next_state[~ends], np.flatnonzero(start)), log.state)
    loops = np.column_stack([stuck, 0 * stuck, stuck, 0 * stuck, np.full(len(stuck), worst)])
    rows = np.column_stack([log.state, action, log.next_state, ends, log.reward])
    distinct, count = np.unique(np.vstack([rows, loops]), axis=0, return_counts=True)
    state, action, after, ended = distinct[:, :4].T.astype(np.intp)
    actions = log.actions or [0]
    samples = np.zeros((size, len(actions)))
    np.add.at(samples, (state, action), count)
    chance = count / samples[state, action]
    table = Outcomes(log.states, actions, state, action, after, chance, distinct[:, 4], ended == 1)
    mdp = build(table, (), start)
    by_row = np.maximum(samples[mdp.row_state, mdp.row_action], 1)
    return mdp, mdp.probability * segments.spread_out(by_row, mdp.first_outcome)


def frequencies(mdp: MDP, seen: Floats) -> Policy:
    """Each action with its share of its state's samples."""
    by_row = segments.sums(seen, mdp.first_outcome)
    return Policy(by_row / segments.sums(by_row, mdp.first_row)[mdp.row_state])
