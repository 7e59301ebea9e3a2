"""The counted model of a log: each outcome with its share of its state and action's steps."""

import numpy as np

from returnci.model.mdp import MDP, build
from returnci.model.outcomes import Outcomes
from returnci.numerics import segments
from returnci.numerics.segments import Floats
from returnci.samples.log import Log, distinct


def counted_model(log: Log, start: Floats, pays: float, once: bool) -> tuple[MDP, Floats]:
    """The model, and the samples of each of its outcomes.

    A state that a run can be in, and that the log never leaves, `pays` for ever or only `once`.
    """
    size, actions = len(log.states), log.actions or [0]
    taken = np.zeros_like(log.state) if log.action is None else log.action
    stuck = np.setdiff1d(np.union1d(log.next_state[~log.ended], np.flatnonzero(start)), log.state)
    shape = (size, len(actions), size, 2)
    steps = np.ravel_multi_index((log.state, taken, log.next_state, log.ended), shape)
    key = np.append(steps, np.ravel_multi_index((stuck, 0, stuck, int(once)), shape))
    reward = np.append(log.reward, np.full(len(stuck), pays))
    kept, count = distinct(key, reward)
    state, action, after, ended = np.unravel_index(key[kept], shape)
    samples = np.zeros((size, len(actions)))
    np.add.at(samples, (state, action), count)
    chance = count / samples[state, action]
    table = Outcomes(log.states, actions, state, action, after, chance, reward[kept], ended == 1)
    mdp = build(table, (), start)
    by_row = np.maximum(samples[mdp.row_state, mdp.row_action], 1)
    return mdp, mdp.probability * segments.spread_out(by_row, mdp.first_outcome)
