"""From the runs of a pass to the rows of a policy file, with none that a run cannot come to."""

import math
from collections.abc import Iterator

import numpy as np

from returnci.model.tracking import TrackingPolicy
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.optimizer import rest as rests
from returnci.optimizer.passes import Runs
from returnci.optimizer.plan import MARGIN, Plan

_EXACT_POWER = 22  # Looks only: the greatest power of ten that is a float.


def policy_of(plan: Plan, runs: list[Runs], aim: float) -> TrackingPolicy:
    """The policy that sets out to earn `aim` cells of step 0."""
    game, mdp = plan.game, plan.game.task.mdp
    listed = list(_within_reach(plan, runs, aim))
    step, state, earned, row = (np.concatenate(column) for column in zip(*listed, strict=True))
    several = np.append(np.diff(mdp.first_row) > 1, False)
    unlisted = np.setdiff1d(np.flatnonzero(~mdp.terminal), state)
    step, state = np.append(step, 0 * unlisted), np.append(state, unlisted)
    earned = np.append(earned, np.full(len(unlisted), -np.inf))
    row = np.append(row, game.usual[0, unlisted])
    kept = np.flatnonzero(several[state] if several.any() else state < len(mdp.states))
    kept = kept[np.lexsort((earned[kept], step[kept], state[kept]))]
    kept = kept[_new(state[kept], step[kept], earned[kept], row[kept])]
    state, step = state[kept], step[kept]
    # A state's earliest rows also hold before their step.
    step = np.where(step == step[np.searchsorted(state, state)], 0, step)
    return TrackingPolicy(mdp, state, step, earned[kept], mdp.row_action[row[kept]])


def _within_reach(
    plan: Plan, runs: list[Runs], aim: float
) -> Iterator[tuple[Ints, Ints, Floats, Ints]]:
    """Follow the least and the greatest return so far that the policy can have in each state."""
    task = plan.game.task
    low, high = np.where(task.start > 0, 0.0, np.inf), np.where(task.start > 0, 0.0, -np.inf)
    for t, each in enumerate(runs):
        # On a lattice, half a unit keeps a threshold away from every possible return.
        cells = aim * (plan.units[0] / plan.units[t]) - each.last - 0.5 * plan.exact
        least = cells * plan.units[t]
        opens = np.append(True, each.state[1:] != each.state[:-1])
        most = np.where(opens, np.inf, np.roll(least, 1))
        met = np.flatnonzero((least <= high[each.state]) & (low[each.state] < most))
        least, most = np.maximum(least, low[each.state]), np.minimum(most, high[each.state])
        state, row = each.state[met], each.row[met]
        yield np.full(len(met), t), state, _thresholds(plan, t, state, cells[met]), row
        stage = task.stage(t)
        outcomes, first = segments.select(row, stage.first)
        run, paid = met[segments.owners(first)], stage.reward[outcomes] * task.gamma**t
        blur = plan.units[t] / 64 + 1e-9 * (np.abs(paid) + np.abs(least[run]) + np.abs(most[run]))
        low = -stage.most_arriving(outcomes, blur - least[run] - paid)
        high = stage.most_arriving(outcomes, most[run] + paid + blur)
    yield from _afterwards(plan, low < np.inf)


def _thresholds(plan: Plan, t: int, state: Ints, cells: Floats) -> Floats:
    """The `earned` of these runs. A cost's rises with the need, so it opens the next run."""
    task, lattice = plan.game.task, plan.game.lattice
    if plan.exact and lattice is not None:
        earned = cells * lattice.top / lattice.bottom
    else:
        earned = _shortened(plan, cells * plan.units[t])
    changed = state[1:] != state[:-1]
    if task.sign > 0:
        return np.where(np.append(changed, True), -np.inf, earned)
    # A cost of 0 belongs to the run before. At other thresholds, the margin allows for either.
    earned = np.where(earned == 0, math.ulp(0), -earned)
    return np.where(np.append(True, changed), -np.inf, np.roll(earned, 1))


def _shortened(plan: Plan, earned: Floats) -> Floats:
    """With few decimals. All steps round alike, and by at most half the margin.

    Upward, so that a run which has passed a threshold has no more than the need of its cell. Every
    run starts on the threshold 0, which stays.
    """
    decimals = max(0, math.ceil(-math.log10(plan.units[-1] * MARGIN / 3)))
    if decimals > _EXACT_POWER:
        return earned
    raised = (np.rint(earned * 10.0**decimals) + 1) / 10.0**decimals
    return np.where(earned == 0, 0.0, np.maximum(raised, earned))


def _afterwards(plan: Plan, reached: Mask) -> Iterator[tuple[Ints, Ints, Floats, Ints]]:
    """The usual policy, from the last step of the pass on, wherever it leads from these states."""
    game, usual = plan.game, plan.game.usual
    reached = rests.within_reach(game.task.mdp, usual[plan.steps :, :-1], reached)
    for t in range(plan.steps, int(min(game.steps + 1, game.task.horizon))):
        state = np.flatnonzero(reached & ((usual[t] != usual[t - 1]) | (t == plan.steps)))
        yield np.full(len(state), t), state, np.full(len(state), -np.inf), usual[t, state]


def _new(state: Ints, step: Ints, earned: Floats, row: Ints) -> Mask:
    """Of sorted rows, those of a state and step that differ from the state's rows before."""
    first = segments.runs((np.diff(state) != 0) | (np.diff(step) != 0))
    sizes = np.diff(first)
    earlier = np.maximum(np.arange(len(state)) - segments.spread_out(sizes, first), 0)
    differs = (state != state[earlier]) | (earned != earned[earlier]) | (row != row[earlier])
    new = segments.maxima(differs, first) | np.append(True, sizes[1:] != sizes[:-1])
    return segments.spread_out(new, first)
