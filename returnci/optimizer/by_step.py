"""Policies that look at the step and the state, but not at the return so far.

For each rate b, backward induction on E exp(-b R) gives the policy with the best Chernoff bound at
that rate ("Entropic Risk Optimization in Discounted MDPs"). These and the mean-optimal policy are
only candidates: each is scored as any policy would be, so no guarantee rests on how they are found.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from returnci.core import progress
from returnci.core.allowances import allowance, padded
from returnci.model.mdp import MDP
from returnci.model.tracking import TrackingPolicy
from returnci.numerics import rounding, segments
from returnci.numerics.segments import Floats, Ints
from returnci.numerics.work import OPERATIONS, STEP_COST, OverBudget, too_long
from returnci.optimizer import refinement
from returnci.optimizer.optimization import Bracket, Optimization, phases
from returnci.optimizer.value_bounds import Continuation, continuation, summed

# Speed, memory and the quality of the policy only. The rates are multiples of the one that is best
# for a normal law, with the most promising first.
_RATES = (1, 1 / 2, 2, 1 / 4, 4, 1 / 8, 8, 1 / 16, 32, 128)
_FEWEST_RATES, _FEWEST_SCORED, _OUTCOME_COST, _SCORE_COST = 3, 2, 30, 300
_MOST_WORK = 30 * OPERATIONS  # of one pass, for `budget: 1`
_MOST_OUTCOMES = 1e7  # of all the chains of one policy: past it, actions are held for some steps
_GAIN = 1e-6  # An action changes only for more than this share of the width.


@dataclass(frozen=True, eq=False)
class _Candidate:
    policy: TrackingPolicy
    promise: float  # by Chernoff's bound, to choose which are scored


def bounded(task: Optimization, known: float) -> Bracket:
    """The search over all policies, for its bound. `known` is what some policy achieves."""
    try:
        found = refinement.search(task, known)
    except OverBudget:
        found = Bracket(known, 0.0 if task.criterion == "miss" else math.inf, None, "budget")
    if found.stop == "budget" and task.criterion != "miss":
        steps, rest = _followed(task)
        bound = min(found.unbeatable, no_floor_above(task, steps, rest.most))
        found = replace(found, unbeatable=max(known, bound))
    return found


def _followed(task: Optimization) -> tuple[int, Continuation]:
    return continuation(task, 1.0, task.tolerance * task.delta)


def candidates(task: Optimization) -> list[TrackingPolicy]:
    """The mean-optimal policy, and as many that leave it for some steps as can be scored."""
    steps, rest = _followed(task)
    mdp = task.mdp
    outcomes = max(len(phase.reward) for phase in phases(mdp))
    each = steps * (5 * STEP_COST + _OUTCOME_COST * outcomes)
    if each > _MOST_WORK * task.budget:
        raise too_long(f"{steps:,}")
    chain = outcomes * len(mdp.states) / len(mdp.row_action)
    hold = math.ceil(steps / max(2, _MOST_OUTCOMES // chain))
    work = task.budget * OPERATIONS
    normal = math.sqrt(-2 * math.log(task.delta)) / (task.width / 4)
    rates = [normal * rate for rate in _RATES[: max(_FEWEST_RATES, int(work / each))]]
    found = [_induced(task, rest, steps, hold, rate) for rate in rates]
    found.sort(key=lambda candidate: -candidate.promise)
    afforded = int(work / (_SCORE_COST * steps * (STEP_COST / 10 + chain)))
    distinct = {_key(each.policy): each.policy for each in found}
    chosen = dict(list(distinct.items())[: max(_FEWEST_SCORED, afforded)])
    if task.planned and afforded < _FEWEST_SCORED:  # The baseline is it, or is much like it.
        return list(chosen.values())
    usual = _induced(task, rest, steps, hold, 0.0).policy
    return list(({_key(usual): usual} | chosen).values())


def _induced(
    task: Optimization, rest: Continuation, steps: int, hold: int, rate: float
) -> _Candidate:
    """Backward induction on the certainty equivalent, which at rate 0 is the mean."""
    mdp, rows = task.mdp, rest.rows[:-1]
    values = rest.value
    changes: list[tuple[Ints, Ints, Ints]] = []
    for left in progress.counted("policies by step", steps):
        t, model = steps - 1 - left, mdp.at(steps - 1 - left)
        if left % hold and model is mdp.at(t + 1):
            values = np.append(_action_values(task, model, rows, values, t, rate), 0.0)
            continue
        equivalents = _action_values(task, model, None, values, t, rate)
        best = segments.argmaxima(equivalents, mdp.first_row)
        state = np.flatnonzero(equivalents[best] > equivalents[rows] + _GAIN * task.width / steps)
        if t + 1 < task.horizon:
            changes.append((state, np.full(len(state), t + 1), rows[state]))
        rows = rows.copy()
        rows[state] = best[state]
        values = np.append(equivalents[rows], 0.0)
    changes.append((np.arange(len(rows)), np.zeros(len(rows), dtype=np.intp), rows))
    state, step, row = (np.concatenate(column) for column in zip(*changes, strict=True))
    order = np.lexsort((step, state))
    order = order[~mdp.terminal[state[order]]]
    earned, action = np.full(len(order), -np.inf), mdp.row_action[row[order]]
    policy = TrackingPolicy(mdp, state[order], step[order], earned, action)
    starts = np.flatnonzero(mdp.start)
    sure = float(_sure(values[starts], mdp.start[starts], np.array([0, len(starts)]), rate)[0])
    if task.criterion == "miss" or rate == 0:
        return _Candidate(policy, rate * (sure - task.target))
    return _Candidate(policy, sure + math.log(task.delta) / rate)


def _action_values(
    task: Optimization, model: MDP, rows: Ints | None, later: Floats, t: int, rate: float
) -> Floats:
    """The certainty equivalent of these rows, or else of all."""
    outcomes, first = (
        (slice(None), model.first_outcome)
        if rows is None
        else segments.select(rows, model.first_outcome)
    )
    amounts = np.where(model.terminated[outcomes], 0.0, later[model.next_state[outcomes]])
    amounts += task.sign * task.gamma**t * model.reward[outcomes]
    return _sure(amounts, model.probability[outcomes], first, rate)


def _sure(amounts: Floats, chances: Floats, first: Ints, rate: float) -> Floats:
    """The certainty equivalent, -log(E exp(-rate amount)) / rate, in each segment."""
    if rate == 0:
        return segments.sums(chances * amounts, first)
    return segments.log_sums(-rate * amounts, first, chances) / -rate


def _hoped(amounts: Floats, chances: Floats, first: Ints, rate: float) -> Floats:
    """At least log(E exp(rate amount)) / rate in each segment."""
    size, found = 1 / rate + np.abs(amounts).max(), _sure(amounts, chances, first, -rate)
    error = 2 * rounding.dot_error(np.diff(first).max() + 16.0) * size
    return padded("optimize: rounding of a mean of exponentials", found, 1, absolute=error)


def no_floor_above(task: Optimization, steps: int, most: Floats) -> float:
    """A bound on every policy's floor that needs no grid, for models that are too large for one.

    A policy that earns z with probability 1 - delta has E exp(b R) >= (1 - delta) exp(b z) for
    every b > 0. Backward induction gives the greatest such mean of any policy. A CVaR is below its
    floor. `most` is at least what any policy earns from each state after so many steps.
    """
    if not np.isfinite(most).all():
        return math.inf
    kept = -math.log1p(-task.delta)
    # Any rate is valid. This one suits a normal law, and is not so small that rounding shows.
    rate = math.sqrt(2 * max(kept, 1e-8)) / (task.width / 3)
    values, mdp = allowance("optimize: the rest, with no grid", most, 0 * most), task.mdp
    for left in progress.counted("Bounding all policies", steps):
        t = steps - 1 - left
        model = mdp.at(t)
        amounts = summed(task.sign * model.reward, task.gamma**t, 1, t) + values[model.successor]
        by_row = _hoped(amounts, model.probability, model.first_outcome, rate)
        values = np.append(segments.maxima(by_row, mdp.first_row), 0.0)
    starts = np.flatnonzero(mdp.start)
    (hoped,) = _hoped(values[starts], mdp.start[starts], np.array([0, len(starts)]), rate)
    missed = allowance("optimize: the runs that miss, with no grid", kept / rate)
    return float(hoped + missed + rounding.sum_error(8.0) * (abs(hoped) + missed))


def _key(policy: TrackingPolicy) -> int:
    """Only the choice of candidates rests on unequal policies having unequal keys."""
    return hash((policy.state.tobytes(), policy.step.tobytes(), policy.action.tobytes()))
