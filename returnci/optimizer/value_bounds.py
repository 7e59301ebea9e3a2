"""How long a run is followed, and bounds on what it can earn from each step and state on.

They come from ordinary backward induction, and settle the targets that the grid need not keep.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.core.errors import NotApplicable
from returnci.core.results import Range
from returnci.core.settings import Objective
from returnci.law.support import discounted_outward
from returnci.model.mdp import MDP, check_stationary
from returnci.numerics import graph, lattice, rounding, segments
from returnci.numerics.discount import STEPS_ERROR, discounted_steps, fading_steps
from returnci.numerics.evaluation import Bellman, tolerance_for
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.numerics.work import OverBudget
from returnci.optimizer.optimization import Optimization
from returnci.solver import solving

# Validity needs that it is no less than the error of the values at gamma = 1 that their own bound
# leaves out. That is of the order of rounding, and counts only for runs that outlast the last step.
_VALUE_ERROR = 1e-6
_TIE = 1e-12  # Only the size of the policy file rests on it: means this near count as equal.
_RUINOUS = 1e100  # Only the choice of a policy rests on it: it stands for an infinite mean loss.
_LEAST_UNIT = 1e-250  # Validity: far above any reward that is moved because it may underflow.


class Continuation(NamedTuple):
    """By state, with the ended run last. Rewards are discounted to step 0 and to be maximised."""

    rows: Ints  # the policy from here on
    worst: Floats  # at most what that policy earns
    most: Floats  # at least what any policy earns
    mean: Floats  # at least the mean of any policy
    value: Floats  # about the mean of that policy
    lasting: bool  # whether its rows are the best at every earlier step too
    losses: Floats | None = None  # at least the mean sum of that policy's negative rewards
    gains_only: bool = False  # whether there is no negative reward


def summed(amounts: Floats, discount: float, way: int, steps: int) -> Floats:
    """Discounted, and moved up (`way` 1) or down (-1) by the error of summing a run's rewards.

    An amount may stand for all the later ones, as a multiple of `discounted_steps`.
    """
    error = rounding.sum_error(steps + 4.0) + STEPS_ERROR
    return padded(
        "optimize: rounding of a run's sum", discounted_outward(amounts, discount, way), way, error
    )


def continuation(task: Optimization, share: float, chance: float) -> tuple[int, Continuation]:
    """How many steps to follow, and what comes after them.

    After them a run earns less than this share of the tolerance or, where only its end limits it,
    has at most this chance of earning more under the mean-optimal policy.
    """
    mdp, gamma = task.mdp, task.gamma
    if task.endless:
        rest = _endless(mdp, task.objective)
        return _steps_to_finish(mdp, rest.rows, chance, task.most_steps), rest
    if gamma == 1:
        return int(task.horizon), _after(task, int(task.horizon))
    final = 0.0 if mdp.final_reward is None else float(np.abs(mdp.final_reward).max())
    size = max(float(np.abs(phase.reward).max()) for phase in mdp.phases) / (1 - gamma) + final
    allowed = max(share * task.tolerance * task.width, 1e-15 * size)
    steps = int(max(1, min(task.horizon, fading_steps(gamma, allowed, 2 * size) if size else 1)))
    return steps, _after(task, steps)


def _after(task: Optimization, steps: int) -> Continuation:
    """At the horizon, the final reward. Before it, the extreme rewards for all the steps left."""
    mdp, gamma, sign, final = task.mdp, task.gamma, task.sign, np.zeros(len(task.start))
    if mdp.final_reward is not None:
        final[:-1] = np.where(mdp.terminal, 0.0, sign * mdp.final_reward)
    if steps == task.horizon:
        low, high = (summed(final, gamma**steps, way, steps) for way in (-1, 1))
        return Continuation(mdp.first_row, low, high, high, final * gamma**steps, False)
    edges, length, ends = mdp.moves(), discounted_steps(gamma, task.horizon - steps), {}
    for way in (-1, 1):
        each = np.max([_by_state(phase, way * sign * phase.reward) for phase in mdp.phases], 0)
        amount = each.max() * length + (way * final).max()
        paying = graph.leading_to(edges, (each > 0) | (way * final > 0))
        ends[way] = summed(way * paying * amount, gamma**steps, way, steps)
    optimum = solving.optimise(mdp.at(steps), gamma, task.objective)
    rows = np.append(optimum.rows, mdp.first_row[-1])
    value = np.append(sign * gamma**steps * optimum.values, 0.0)
    return Continuation(rows, ends[-1], ends[1], ends[1], value, not mdp.later)


def _endless(mdp: MDP, objective: Objective) -> Continuation:
    """At gamma = 1 with no horizon, a run that can still gain or lose may do so without limit."""
    check_stationary(mdp, "optimising with gamma 1 and no horizon")
    optimum = solving.optimise(mdp, 1.0, objective)
    reward, edges = optimum.sign * mdp.reward, mdp.moves()
    rows, own = np.append(optimum.rows, mdp.first_row[-1]), mdp.moves(optimum.rows)
    loss = segments.sums(mdp.probability * np.maximum(-reward, 0), mdp.first_outcome)
    pays = segments.maxima(reward < 0, mdp.first_outcome)
    losing = graph.leading_to(own, np.append(pays[optimum.rows], False))
    worst = np.where(losing, -np.inf, 0.0)
    most = np.where(graph.leading_to(edges, _by_state(mdp, reward) > 0), np.inf, 0.0)
    reached = graph.reachable_from(edges, np.append(mdp.start > 0, False))
    values = np.where(reached, np.append(optimum.sign * optimum.values, 0.0), 0.0)
    if np.isnan(values).any():
        return Continuation(rows, worst, most, most, np.nan_to_num(values, nan=-_RUINOUS), True)
    # The return so far plus the value of the state cannot rise on average, under any policy.
    mean = np.minimum(values - min(values.min(), 0.0) + value_error(optimum, values), most)
    losses, open_ = np.zeros(len(rows)), losing & reached
    if open_.any():
        each = np.append(loss[optimum.rows], 0.0) * open_
        found = Bellman(own, each, 1.0, ~open_, each.max()).solve(tolerance_for(each.max()))
        error = (1 + _VALUE_ERROR) * found.error_bound
        losses = open_ * padded("optimize: inexact losses", found.values, 1, _VALUE_ERROR, error)
    return Continuation(rows, worst, most, mean, values, True, losses, bool(reward.min() >= 0))


def value_error(optimum: solving.Solved, values: Floats) -> float:
    """How far these of its values may be from its policy's means, or from the best."""
    error = 2 * optimum.error_bound + _VALUE_ERROR * float(np.abs(values).max())
    return allowance("optimize: an inexact best mean", error)


def _steps_to_finish(mdp: MDP, rows: Ints, chance: float, most: int) -> int:
    """When a run that takes these rows has at most this chance of earning more, or else `most`."""
    own = mdp.moves(rows[:-1])
    pays = segments.maxima(mdp.reward != 0, mdp.first_outcome)[rows[:-1]]
    running: Mask = graph.leading_to(own, np.append(pays, False))
    mass, forward = np.append(mdp.start, 0.0), own.T.tocsr()
    for step in range(1, most):
        mass = forward @ mass
        if mass[running].sum() <= chance:
            return step
    return most


def _by_state(mdp: MDP, amounts: Floats) -> Floats:
    """The greatest amount of each state's outcomes, and 0 for the ended run."""
    return np.append(segments.maxima(amounts, mdp.first_outcome[mdp.first_row]), 0.0)


class ReturnLattice(NamedTuple):
    """Every return is a whole number of units, to within `error`."""

    unit: float
    error: float


@dataclass(frozen=True, eq=False)
class ValueBounds:
    """The arrays have a row for each step up to `steps`, and bound what is earned from it on."""

    task: Optimization
    steps: int
    rest: Continuation
    usual: Ints  # the rows of the mean-optimal policy, which goes on with those of the last step
    worst: Floats  # at most what that policy earns
    most: Floats  # at least what any policy earns
    mean: Floats  # at least the mean of any policy; inf if no bound is known
    values: Floats  # about the mean of the mean-optimal policy

    @property
    def best_mean(self) -> float:
        """At least the mean of any policy."""
        starts = self.task.start > 0
        chances, means = self.task.start[starts], self.mean[0, starts]
        error = allowance("optimize: rounding of a mean over the starts", self.error)
        return float(chances @ means + error * (chances @ np.abs(means)))

    def at_first(self, known: float) -> tuple[float, Range]:
        """Before any pass, a score that no policy can beat, and the aims that may beat `known`."""
        task, starts = self.task, self.task.start > 0
        most, low = float(self.most[0, starts].max()), known
        if task.criterion == "miss":
            return -1.0 if task.target > most else 0.0, Range(task.target, task.target)
        if math.isinf(low):
            low = max(float(self.worst[0, starts].min()), min(most, 0.0) - 100 * task.width)
        if task.criterion == "floor":
            return most, Range(low, max(low, most) if math.isfinite(most) else low + 2 * task.width)
        # The mean of a policy is at least delta times its CVaR plus the rest times its floor.
        reach = (self.best_mean - low) / (1 - task.delta)
        high = min(most, low + reach + 1e-9 * (abs(low) + abs(reach)))
        return min(most, self.best_mean), Range(low, max(low, high))

    def regrets(self, t: int) -> Floats:
        """By row, about the mean that is lost by taking it at this step in place of the usual."""
        own = segments.spread_out(self.values[t], self.task.stage(t).first_row)
        return np.maximum(own - _worth(self.task, t, self.values[t + 1]), 0.0)

    def least_regrets(self, t: int) -> Floats:
        """The mean of any policy is at most `mean` less the mean sum of these along its runs."""
        own = segments.spread_out(self.mean[t], self.task.stage(t).first_row)
        return own - _most_worth(self.task, t, self.steps, self.mean[t + 1])

    @cached_property
    def lattice(self) -> ReturnLattice | None:
        task = self.task
        if task.gamma < 1 or task.rounded:
            return None
        final = [] if task.mdp.final_reward is None else [task.mdp.final_reward]
        rewards = np.concatenate([*(stage.reward for stage in task.stages.values()), *final])
        return _lattice(np.unique(np.abs(rewards[rewards != 0])), self.steps + 1)

    @cached_property
    def error(self) -> float:
        """The relative error of a mean over whole runs, with that of the model's probabilities."""
        terms = max(stage.terms for stage in self.task.stages.values())
        starts = np.count_nonzero(self.task.start)
        return 2 * (self.steps * rounding.dot_error(terms + 4.0) + rounding.dot_error(starts + 0.0))

    @cached_property
    def underflow(self) -> float:
        """At least the probability of the runs that are too unlikely for a float."""
        least = min(float(phase.probability.min()) for phase in self.task.stages)
        start = float(self.task.start[self.task.start > 0].min())
        return 1e-280 if least**self.steps * start < 1e-290 else 0.0


def _lattice(amounts: Floats, terms: int) -> ReturnLattice | None:
    """A decimal such as 0.1 is not a float, so a sum of them is only near its lattice."""
    if len(amounts) == 0:
        return ReturnLattice(1.0, 0.0)
    binary, largest = lattice.binary_unit(amounts), float(amounts.max())
    if (unit := lattice.unit_of(amounts) or binary) is None or unit < _LEAST_UNIT:
        return None
    off = float(np.abs(amounts - lattice.counted(amounts, unit, 0) * unit).max())
    error = terms * (off + rounding.sum_error(terms + 8.0) * largest)
    if error > unit / 64:  # Validity: a policy's thresholds lie half a unit from every return.
        return None
    exact = binary and unit % binary == off == 0 and largest * terms < 2**53 * binary
    return ReturnLattice(
        unit, 0.0 if exact else allowance("optimize: a decimal is not a float", error)
    )


def bounds_of(task: Optimization) -> ValueBounds:
    """Follow a run until what is left is well within the tolerance."""
    steps, rest = continuation(task, 1 / 50, task.tolerance * task.delta / 100)
    if task.endless and task.criterion == "cvar" and rest.losses is None:
        raise NotApplicable(
            "the best CVaR needs a finite best mean in every state that a run can reach. Set "
            "a finite horizon or a gamma below 1.",
            "horizon",
        )
    if steps > task.most_steps:
        raise OverBudget(
            f"optimising would follow {len(task.mdp.states):,} states for {steps:,} steps, which "
            "is past the work budget. Raise `budget`, or set a shorter horizon or a smaller gamma.",
            "budget",
        )
    return induction(task, steps, rest)


def induction(task: Optimization, steps: int, rest: Continuation) -> ValueBounds:
    """Backward over so many steps, from the bounds on what comes after them."""
    shape = steps + 1, len(task.start)
    usual = np.empty(shape, dtype=np.int32)
    worst, most, mean, values = np.full((4, *shape), np.inf)
    usual[-1], worst[-1], most[-1], mean[-1], values[-1] = rest[:5]
    for t in reversed(range(steps)):
        stage, worth = task.stage(t), _worth(task, t, values[t + 1])
        first, rows = stage.first, stage.first_row
        usual[t] = usual[t + 1]
        if not rest.lasting:
            best = segments.argmaxima(worth, rows)
            better = worth[best] - worth[usual[t]] > _TIE * np.abs(worth[best])
            usual[t, better] = best[better]
        if t == task.horizon - 1:
            usual[-1] = usual[t]
        values[t] = worth[usual[t]]
        low, high = (summed(stage.reward, task.gamma**t, way, steps) for way in (-1, 1))
        worst[t] = -segments.maxima(stage.most_next(-worst[t + 1]) - low, first)[usual[t]]
        most[t] = segments.maxima(high + stage.most_next(most[t + 1]), first[rows])
        if np.isfinite(rest.mean).all():
            mean[t] = segments.maxima(_most_worth(task, t, steps, mean[t + 1]), rows)
    return ValueBounds(task, steps, rest, usual, worst, most, mean, values)


def _worth(task: Optimization, t: int, later: Floats) -> Floats:
    """By row, the mean of this step's reward and the next state's value."""
    stage = task.stage(t)
    amounts = stage.reward * task.gamma**t + stage.mean_next(later)
    return segments.sums(stage.probability * amounts, stage.first)


def _most_worth(task: Optimization, t: int, steps: int, later: Floats) -> Floats:
    """The same, from above."""
    stage = task.stage(t)
    high = summed(stage.reward, task.gamma**t, 1, steps)
    size = np.abs(high) + stage.mean_next(np.abs(later))
    error = 2 * rounding.dot_error(float(stage.terms)) * size
    error = allowance("optimize: rounding of the best mean", error)
    return segments.sums(stage.probability * (high + stage.mean_next(later) + error), stage.first)
