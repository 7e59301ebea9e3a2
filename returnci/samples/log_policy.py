"""A policy other than the logged one, as weights on the rows of a log's confidence sets.

Whatever the policy does that the log never tried goes to the state's blank row.
"""

import math

import numpy as np
from scipy import sparse

from returnci.core.errors import InputError, listing, quote
from returnci.model import probability
from returnci.model.labels import encode, find
from returnci.model.mdp import MDP, build
from returnci.model.outcomes import Outcomes
from returnci.model.policy import Entries
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints
from returnci.samples.confidence_sets import ConfidenceSets
from returnci.samples.log import Log, distinct
from returnci.solver.rules import Rule, Terms, needs_stationary
from returnci.solver.stepwise import best_policy

UNIFORM = "uniform policy over the log's actions"


def weigh(terms: Terms, log: Log, sets: ConfidenceSets) -> tuple[Floats, str]:
    """The weights, and the policy's title."""
    rule = _usable(terms, log)
    uniform = (sets.row_action >= 0) / len(log.actions)
    if rule.kind in ("table", "array"):
        state, action, chances = _in_the_log(log, rule)
        weight = np.bincount(sets.rows(state, action), chances, len(uniform)).astype(float)
        title = rule.title
    elif rule.kind == "uniform":
        weight, title = uniform, UNIFORM
    elif rule.planned:
        weight = (1 - rule.epsilon) * _optimal(terms, log, sets) + rule.epsilon * uniform
        title = f"{rule.title_at(terms.horizon or math.inf)} of the counted model"
    else:
        raise InputError("a linear policy needs a linear_gaussian model. Choose another.", "policy")
    left = 1 - segments.sums(weight, sets.first_row)
    rounding = 4 * segments.EPS * np.diff(sets.first_row)  # Validity: no more than rounding.
    weight[sets.first_row[1:] - 1] += np.where(left > rounding, left, 0)
    return weight, title


def _usable(terms: Terms, log: Log) -> Rule:
    rule = terms.rule
    rule.refuse_tracking("a log")
    rule.refuse_steps("a log")
    if log.action is None:
        raise InputError(
            "the log has no `action` column, so it shows only the logged policy. "
            "Add the column, or use `policy: logged`.",
            "policy",
        )
    return rule


def _entries(rule: Rule) -> Entries:
    """An array is indexed by whole-number labels."""
    if isinstance(array := rule.given, Entries):
        return array
    if array.ndim == 1:
        return Entries(range(len(array)), array.tolist(), np.ones(len(array)))
    if array.ndim != 2:
        raise rule.fault(0, f"the policy has shape {array.shape}. Give shape (S,) or (S, A).")
    state, action = np.nonzero(array)
    return Entries(state.tolist(), action.tolist(), array[state, action].astype(float))


def chances_taken(terms: Terms, log: Log) -> Floats:
    """The policy's probability of each logged action. It is 0 in a state that it leaves out."""
    rule = _usable(terms, log)
    assert log.action is not None
    if rule.kind == "uniform":
        return np.full(len(log.action), 1 / len(log.actions))
    state, action, chances = _in_the_log(log, rule)
    shape, tried = (len(log.states), len(log.actions)), action >= 0
    table = sparse.csr_array((chances[tried], (state[tried], action[tried])), shape)
    return table[log.state, log.action]


def _in_the_log(log: Log, rule: Rule) -> tuple[Ints, Ints, Floats]:
    """The entries for the log's states, by position. An action that it lacks is -1."""
    entries, fault = _entries(rule), rule.fault
    states, chances = entries.states, probability.without_residue(entries.chances)
    _, (own,) = encode(states)
    if (wrong := probability.invalid(chances)).any():
        entry = int(wrong.argmax())
        raise fault(entry, f"the probability is {chances[entry]:g}. Give a number from 0 to 1.")
    total = np.bincount(own, chances).astype(float)
    if (wrong := probability.misses_one(total, np.bincount(own))[own]).any():
        entry = int(wrong.argmax())
        raise fault(
            entry,
            f"the policy's probabilities in state {quote(states[entry])} sum to "
            f"{total[own[entry]]:.8g}. Give one action a state, or probabilities that sum to 1.",
        )
    state, action = find(states, log.states), find(entries.actions, log.actions)
    if not ((known := state >= 0) & (action >= 0)).any():
        raise fault(
            0,
            f"the policy names no state and action of the log, which has states "
            f"{listing(log.states)} and actions {listing(log.actions)}. Check the spelling.",
        )
    return state[known], action[known], (chances / total[own])[known]


def _optimal(terms: Terms, log: Log, sets: ConfidenceSets) -> Floats:
    """The counted model's optimum. There, a state never left pays the worst for ever."""
    worst = sets.going.low if terms.objective == "maximize" else sets.going.high
    for_ever = worst / (1 - terms.gamma) if terms.gamma < 1 else 0.0
    start = np.bincount(log.state[:1], minlength=len(log.states)).astype(float)
    mdp, _ = counted_model(log, start, for_ever, once=True)
    horizon = terms.rule.planning_horizon(terms.horizon or math.inf)
    found = best_policy(mdp, terms.gamma, horizon, terms.objective).policy
    if found.later:
        raise needs_stationary("the best policy for this horizon changes with the step, and a log")
    best = np.flatnonzero(found.weights)
    rows = sets.rows(mdp.row_state[best], mdp.row_action[best])
    return np.bincount(rows, minlength=len(sets.weight)).astype(float)


def counted_model(log: Log, start: Floats, pays: float, once: bool) -> tuple[MDP, Floats]:
    """The MDP whose probabilities are the log's frequencies, and the samples of each outcome.

    A state that a run can be in, and that the log never leaves, `pays` for ever or only `once`.
    """
    size, actions = len(log.states), log.actions or [0]
    taken = np.zeros_like(log.state) if log.action is None else log.action
    stuck = np.setdiff1d(np.union1d(log.next_state[~log.ended], np.flatnonzero(start)), log.state)
    steps = log.state, taken, log.next_state, log.ended, log.reward
    loops = np.broadcast_arrays(stuck, 0, stuck, once, pays)
    state, action, after, ended, reward, count = distinct(*map(np.append, steps, loops))
    samples = np.zeros((size, len(actions)))
    np.add.at(samples, (state, action), count)
    chance = count / samples[state, action]
    table = Outcomes(log.states, actions, state, action, after, chance, reward, ended == 1)
    mdp = build(table, (), start)
    by_row = np.maximum(samples[mdp.row_state, mdp.row_action], 1)
    return mdp, mdp.probability * segments.spread_out(by_row, mdp.first_outcome)
