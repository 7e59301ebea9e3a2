"""`optimize` for random rewards, on two ordinary models that round each reward to a bin's ends.

The one that rounds to the bad side gives the policy and what it guarantees. The other gives what no
policy can beat. docs/derivations/random-rewards.md has the derivation.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from returnci.bounds.known_law import ROUNDING
from returnci.core.allowances import allowance
from returnci.core.command_results import Baseline, Optimized
from returnci.core.errors import InputError, NotApplicable
from returnci.core.results import Columns
from returnci.core.settings import Question
from returnci.model.mdp import MDP
from returnci.model.reward_bins import lotteries, split
from returnci.model.rewards import RandomRewards
from returnci.model.sealed import opened, paying_amounts
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.discount import discounted_steps
from returnci.numerics.segments import Floats
from returnci.optimizer import best, by_state, by_step, grading, pricing
from returnci.optimizer.best import Goal
from returnci.optimizer.optimization import Optimization, allowed_gap
from returnci.solver import solving
from returnci.solver.rules import Rule, Terms
from returnci.systems.finite.model import Model
from returnci.systems.random_rewards.random_subject import subject_of

# Width and speed only: the shares of the tolerance for the draws beyond the bins, in the return and
# in delta, and the share of delta that a reward's best draws may have, which all count alike.
_SHIFT_SHARE, _RISK_SHARE, _LUCKY = 0.05, 0.1, 1e-3
_SEARCH_SHARE = 0.6  # The same: of the tolerance, for each search. Only one end of each counts.
_FEWEST, _MOST, _WORK = 16, 4000, 1e9  # The same: bins, and the operations that they may cause.
_APART = (
    "The bound on the mean rounds each reward to its good side, and covers policies that act at "
    "random, so it may be out of reach."
)


@dataclass(frozen=True, eq=False)
class _Rounding:
    """`way` is -1 for the bad side, and 1 for the good."""

    model: Model
    numbered: MDP
    table: RandomRewards
    task: Optimization

    def most(self, amounts: Floats) -> float:
        """A bound on the mean return of any policy, if each row paid an amount of at least 0."""
        task = self.task
        if not task.endless:
            return float(amounts.max()) * (discounted_steps(task.gamma, task.horizon) + 1)
        try:
            found = solving.optimise(paying_amounts(self.numbered, amounts), 1.0, "maximize")
        except InputError:
            raise NotApplicable(
                "with random rewards, `optimize` needs a limit on how many a run can be paid. Set "
                "a horizon, or a gamma below 1.",
                "horizon",
            ) from None
        return float(found.values.max()) + found.error_bound

    @cached_property
    def draws(self) -> float:
        return max(1.0, self.most(np.where(self.table.law < 0, 0.0, 1.0)))

    @cached_property
    def count(self) -> int:
        """The grids' cells grow with the bins and the steps, and their work with all three."""
        outcomes = int((self.table.law[self.numbered.reward.astype(np.intp)] >= 0).sum())
        affordable = math.sqrt(_WORK * self.task.budget / max(outcomes, 1)) / self.draws
        wanted = 4 * math.sqrt(self.draws) / self.task.tolerance
        return int(np.clip(min(wanted, affordable), _FEWEST, _MOST))

    @property
    def shift(self) -> float:
        return _SHIFT_SHARE * self.task.tolerance * self.task.width

    def bounding(self, way: int) -> tuple[Optimization, float]:
        """The task on a rounded model, and the mean cost of the draws that lie beyond its bins.

        By Markov's inequality, the cost passes `shift` with at most the chance that delta moves by.
        """
        task, table, steps, fine = self.task, self.table, self.draws, 0.0
        if way < 0:  # Such a draw may lead a policy that looks at the return to do anything.
            fine = self.shift
            if task.criterion == "cvar":
                sizes = np.abs(table.shift) + np.abs(table.mean - table.shift) + np.abs(table.scale)
                fine += 4 * (self.most(sizes) + task.width) / min(task.delta, 1 - task.delta)
            steps = steps if task.endless else max(steps, min(task.horizon, task.most_steps))
        allowed = self.shift * _RISK_SHARE * task.tolerance * min(task.delta, 1 - task.delta)
        up = int(way * task.sign)
        parts, beyond = lotteries(table, up, self.count, fine, allowed / steps)
        if not beyond * steps <= allowed:
            raise NotApplicable("the rewards' tails are too heavy to optimise.", "model")
        if way < 0:  # Luck beyond use would only widen the grids.
            ends = table.likely(_LUCKY * task.delta)[up < 0]
            limit = np.minimum if up < 0 else np.maximum
            parts = [(p, limit(paid, end)) for (p, paid), end in zip(parts, ends, strict=True)]
        cost = allowance("outward: the draws beyond the bins", beyond * steps)
        rounded = replace(
            task,
            mdp=split(self.numbered, parts),
            target=task.target - way * self.shift,
            delta=task.delta + way * cost / self.shift,
            tolerance=_SEARCH_SHARE * task.tolerance,
        )
        return rounded, cost

    def _true(self, score: float, way: int, cost: float) -> float:
        """A rounded model's bound, as one for the true model."""
        if self.task.criterion == "miss":
            return min(0.0, max(-1.0, score + way * cost / self.shift))
        return score + way * (
            cost / self.task.delta if self.task.criterion == "cvar" else self.shift
        )

    def achieved(self, terms: Terms, question: Question, goal: Goal) -> tuple[Optimized, float]:
        """The result on the bad side, and the score that it proves."""
        task, cost = self.bounding(-1)
        question = replace(question, delta=task.delta, tolerance=task.tolerance)
        if goal.limit is not None:
            limit = task.sign * task.target
            goal = replace(goal, at_least=limit) if task.sign > 0 else replace(goal, at_most=limit)
        model = replace(self.model, mdp=task.mdp)
        found = best.optimized(model, terms, question, goal, rounded=True)
        shown = task.sign if goal.limit is None else -1
        return found, self._true(shown * found.guaranteed, -1, cost)

    def unbeatable(self, known: pricing.Option, usual_mean: float) -> tuple[float, float | None]:
        """A score that no policy can beat and, if `known` keeps to a limit, such a mean."""
        task, cost = self.bounding(1)
        found, most = by_step.bounded(task, known.score), None
        if task.for_mean and known.score >= -self.task.delta:
            most = task.sign * (
                pricing.within_limit(task, found, known, usual_mean, False)[1] + cost
            )
        return max(known.score, self._true(found.unbeatable, 1, cost)), most

    def mean_under(self, policy: TrackingPolicy, terms: Terms, question: Question) -> float:
        """An estimate, from bins that are moved together so that each reward keeps its mean."""
        parts = lotteries(self.table, -1, self.count, 0.0, self.shift / self.draws)[0]
        kept = [(p, x + m - p @ x) for (p, x), m in zip(parts, self.table.mean, strict=True)]
        near = Model(split(self.numbered, kept), "")
        return grading.mean(grading.under(near, terms, policy), question)[0]


def _rounding(model: Model, baseline: Any, question: Question, goal: Goal) -> _Rounding:
    numbered, table = opened(baseline.mdp)
    final = numbered.final_reward
    if final is not None and (table.law[final.astype(np.intp)] >= 0).any():
        problem = "`optimize` cannot count a final reward that is random. Give a number."
        raise NotApplicable(problem, "final_reward")
    if np.isinf(table.mean).any():
        raise NotApplicable("`optimize` needs rewards whose means are finite.", "model")
    sign, sizes = 1 if question.side == "lower" else -1, np.abs(table.shift) + np.abs(table.scale)
    task = Optimization(
        *(numbered, baseline.gamma, baseline.horizon, "maximize" if sign > 0 else "minimize"),
        *(goal.scored, sign * (goal.limit or 0.0), question.delta, question.tolerance),
        *(question.budget, grading.width(baseline, question, sizes)),
        for_mean=goal.criterion == "mean",
    )
    return _Rounding(model, numbered, table, task)


def optimized(model: Model, terms: Terms, question: Question, goal: Goal) -> Optimized:
    """As `best.optimized`, with no comparison: that would be about a rounded model."""
    if goal.limit is None and model.mdp.has_choice:
        terms.check_objective(model.mdp.reward_name)
    baseline: Any = subject_of(model, terms)
    asked, plain = goal.asked(question, terms.objective), replace(terms, final_reward=None)
    rounding = _rounding(model, baseline, asked, goal)
    task, sign, delta = rounding.task, rounding.task.sign, question.delta
    worse, score = rounding.achieved(plain, question, goal)
    assert isinstance(worse.policy, TrackingPolicy)
    policy = replace(worse.policy, mdp=baseline.mdp)
    if policy.tracks:
        mean = rounding.mean_under(policy, plain, asked)
    else:
        own: Any = subject_of(model, replace(terms, rule=Rule("array", "", given=policy)))
        score, mean = max(score, grading.score(own, asked, task)), own.law.mean
    usual, known = grading.policy_of(baseline), grading.score(baseline, asked, task)
    improved = score > known
    if goal.criterion == "mean" and known >= -delta:
        improved = score >= -delta and sign * mean > sign * baseline.law.mean
    improved |= goal.memory == "state" and not by_state.holds(usual)
    if not improved:
        score, mean, policy = known, baseline.law.mean, replace(usual, stepless=policy.stepless)

    def tradeoff() -> Columns:
        (end, floors), means = worse.tradeoff.items()
        return dict([(end, [each - sign * rounding.shift for each in floors]), means])

    notes = [*baseline.notes, *[best.ESTIMATE] * policy.tracks, *goal.notes(terms.objective)]
    top, most = rounding.unbeatable(
        pricing.Option(score, sign * mean, None), sign * baseline.law.mean
    )
    shown = sign if goal.limit is None else -1.0
    loose = top - score > allowed_gap(task, score, top)
    if loose and goal.memory == "return" and (goal.criterion != "mean" or score < -delta):
        notes.append(
            f"Both bounds hold, but they did not reach the tolerance: they are "
            f"{(top - score) * 1.005:.3g} apart. Each random reward was rounded to "
            f"{rounding.count:,} bins. A smaller `tolerance` with a larger `budget` gives more."
        )
    short = 0.0 if most is None else sign * (most - mean)
    if goal.memory == "return" and short > task.tolerance * task.width:
        notes.append(_APART)
    return replace(
        worse,
        guaranteed=shown * score + 0.0,
        unbeatable=shown * top + 0.0,
        mean=mean,
        baseline=Baseline(shown * known + 0.0, baseline.law.mean),
        at_least=goal.at_least,
        at_most=goal.at_most,
        delta=delta,
        assumptions=(*baseline.assumptions, ROUNDING),
        notes=tuple(notes),
        policy=policy,
        setting=baseline.setting(asked),
        best_mean=most,
        _improved=improved,
        _exact=False,
        _tradeoff=tradeoff,
    )
