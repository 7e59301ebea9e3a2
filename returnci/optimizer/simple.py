"""Policies by step and by state, which do not look at the return so far.

For each rate b, backward induction on E exp(-b R) gives the policy with the best Chernoff bound at
that rate ("Entropic Risk Optimization in Discounted MDPs"). These and the mean-optimal policy are
only candidates: each is scored as any policy would be, so no guarantee rests on how they are found.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from returnci.core import progress
from returnci.core.allowances import allowance, padded
from returnci.model.tracking import TrackingPolicy
from returnci.numerics import graph, rounding, segments
from returnci.numerics.segments import Floats, Ints
from returnci.numerics.work import OPERATIONS, STEP_COST, OverBudget, too_long
from returnci.optimizer import grading, refinement
from returnci.optimizer.optimization import Bracket, Optimization, Option
from returnci.optimizer.value_bounds import Continuation, continuation, summed

# Speed, memory and the quality of the policy only. The rates are multiples of the one that is best
# for a normal law, with the most promising first.
_RATES = (1, 1 / 2, 2, 1 / 4, 4, 1 / 8, 8, 1 / 16, 32, 128)
_FEWEST_RATES, _FEWEST_SCORED, _OUTCOME_COST, _SCORE_COST = 3, 2, 30, 300
_MOST_WORK = 30 * OPERATIONS  # of one pass, for `budget: 1`
_MOST_OUTCOMES = 1e7  # of all the chains of one policy: past it, actions are held for some steps
_GAIN = 1e-6  # An action changes only for more than this share of the width.
# For `budget: 1`, the most changes of one action that are tried, and the outcomes that they take.
_CHANGES, _OUTCOMES = 60, 20_000


def by_step(task: Optimization) -> list[TrackingPolicy]:
    """The mean-optimal policy, and as many that leave it for some steps as can be scored."""
    mdp, (steps, rest) = task.mdp, continuation(task, 1.0, task.tolerance * task.delta)
    outcomes, work = max(len(phase.reward) for phase in mdp.phases), task.budget * OPERATIONS
    each = steps * (5 * STEP_COST + _OUTCOME_COST * outcomes)
    if each > _MOST_WORK * task.budget:
        raise too_long(f"{steps:,}")
    chain = outcomes * len(mdp.states) / len(mdp.row_action)
    hold = math.ceil(steps / max(2, _MOST_OUTCOMES // chain))
    normal = math.sqrt(-2 * math.log(task.delta)) / (task.width / 4)
    rates = [normal * rate for rate in _RATES[: max(_FEWEST_RATES, int(work / each))]]
    found = sorted((_induced(task, rest, steps, hold, rate) for rate in rates), key=lambda x: -x[1])
    afforded = int(work / (_SCORE_COST * steps * (STEP_COST / 10 + chain)))
    chosen = _distinct([policy for policy, _ in found])[: max(_FEWEST_SCORED, afforded)]
    if task.planned and afforded < _FEWEST_SCORED:  # The baseline is it, or is much like it.
        return chosen
    return _distinct([_induced(task, rest, steps, hold, 0.0)[0], *chosen])


def _distinct(policies: list[TrackingPolicy]) -> list[TrackingPolicy]:
    return list({np.array([x.state, x.step, x.action]).tobytes(): x for x in policies}.values())


def _induced(
    task: Optimization, rest: Continuation, steps: int, hold: int, rate: float
) -> tuple[TrackingPolicy, float]:
    """Backward induction on the certainty equivalent. It also gives the promise of Chernoff."""
    mdp, rows, values, changes = task.mdp, rest.rows[:-1].copy(), rest.value, []
    for left in progress.counted("policies by step", steps):
        t, model = steps - 1 - left, mdp.at(steps - 1 - left)
        held = left % hold and model is mdp.at(t + 1)
        at, first = slice(None), model.first_outcome
        outcomes, first = segments.select(rows, first) if held else (at, first)
        amounts = np.where(model.terminated[outcomes], 0.0, values[model.next_state[outcomes]])
        amounts += task.sign * task.gamma**t * model.reward[outcomes]
        worth = _sure(amounts, model.probability[outcomes], first, rate)
        if not held:
            best = segments.argmaxima(worth, mdp.first_row)
            better = worth[best] > worth[rows] + _GAIN * task.width / steps
            changes.append((t + 1, rows[better & (t + 1 < task.horizon)]))
            rows[better] = best[better]
        values = np.append(worth if held else worth[rows], 0.0)
    step, row = zip(*changes, (0, rows), strict=True)
    policy = TrackingPolicy.taking(mdp, np.concatenate(row), np.repeat(step, list(map(len, row))))
    sure = float(_sure(*_at_start(task, values), rate)[0])
    if task.criterion == "miss" or rate == 0:
        return policy.with_stand_ins(), rate * (sure - task.target)
    return policy.with_stand_ins(), sure + math.log(task.delta) / rate


def _at_start(task: Optimization, values: Floats) -> tuple[Floats, Floats, Ints]:
    """The values of the starts and their chances, as one segment."""
    starts = np.flatnonzero(task.start)
    return values[starts], task.start[starts], np.array([0, len(starts)])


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


def commonest(task: Optimization, policy: TrackingPolicy) -> Ints:
    """Each state's most frequent row in simulated runs or, where none came, in the file."""
    rows, counts = len(task.mdp.row_action), np.bincount
    shares = counts(policy.bands.row, policy.bands.weight, rows) / (len(policy.bands.row) + 1)
    if not policy.by_state:
        shares += counts(grading.visits(task, policy, 0).row, minlength=rows)
    return segments.argmaxima(shares, task.mdp.first_row)


def taking(task: Optimization, rows: Ints) -> TrackingPolicy:
    """It takes no action that the model lacks at first."""
    stand_in = task.mdp.at(0).stand_in
    return TrackingPolicy.taking(task.mdp, rows if stand_in is None else stand_in[rows])


def by_state(
    task: Optimization, guides: list[TrackingPolicy], graded: Callable[[TrackingPolicy], Option]
) -> list[Option]:
    """Those that are most like the guides, and then changes of one action in the best so far."""
    mdp, tried = task.mdp, dict[bytes, tuple[Ints, Option]]()

    def best_after(rows: Ints) -> Ints:
        if rows.tobytes() not in tried:
            tried[rows.tobytes()] = rows, graded(taking(task, rows))
        chosen = task.preferred([option for _, option in tried.values()])
        return next(rows for rows, option in tried.values() if option is chosen)

    *_, best = (best_after(commonest(task, guide)) for guide in guides)
    chain = len(mdp.reward) * len(mdp.states) / len(mdp.row_action)
    most, before = len(tried) + task.budget * min(_CHANGES, _OUTCOMES / chain), None
    while best is not before:
        for row in _changes(task, before := best):
            if len(tried) + 1 > most:
                break
            best = best_after(np.where(np.arange(len(best)) == mdp.row_state[row], row, best))
    return [option for _, option in tried.values()]


def _changes(task: Optimization, rows: Ints) -> Ints:
    """The other rows of the states that these can reach, with the nearest actions first."""
    mdp = task.mdp
    reached = graph.reachable_from(mdp.moves(rows), task.start > 0)[:-1] & ~mdp.terminal
    others = np.setdiff1d(np.flatnonzero(reached[mdp.row_state]), rows)
    return others[np.argsort(np.abs(others - rows[mdp.row_state[others]]), kind="stable")]


def bounded(task: Optimization, known: float) -> Bracket:
    """The search over all policies, for its bound. `known` is what some policy achieves."""
    try:
        found = refinement.search(task, known)
    except OverBudget:
        found = Bracket(known, 0.0 if task.criterion == "miss" else math.inf, starved=True)
    if not found.starved or task.criterion == "miss":
        return found
    steps, rest = continuation(task, 1.0, task.tolerance * task.delta)
    bound = min(found.unbeatable, no_floor_above(task, steps, rest.most))
    return replace(found, unbeatable=max(known, bound))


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
        model = mdp.at(t := steps - 1 - left)
        amounts = summed(task.sign * model.reward, task.gamma**t, 1, t) + values[model.successor]
        by_row = _hoped(amounts, model.probability, model.first_outcome, rate)
        values = np.append(segments.maxima(by_row, mdp.first_row), 0.0)
    (hoped,) = _hoped(*_at_start(task, values), rate)
    missed = allowance("optimize: the runs that miss, with no grid", kept / rate)
    return float(hoped + missed + rounding.sum_error(8.0) * (abs(hoped) + missed))
