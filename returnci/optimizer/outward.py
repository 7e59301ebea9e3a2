"""`optimize` for random rewards, on two ordinary models that round each reward to a bin's ends.

The one that rounds to the bad side gives the policy and what it guarantees. The other gives what no
policy can beat. docs/derivations/random-rewards.md has the derivation.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from returnci.bounds.known_law import ROUNDING
from returnci.core.allowances import allowance
from returnci.core.command_results import Optimized
from returnci.core.errors import InputError, NotApplicable
from returnci.core.results import Columns
from returnci.core.settings import Question
from returnci.model.reward_bins import lotteries, split
from returnci.model.rewards import RandomRewards
from returnci.model.sealed import opened, paying_amounts
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.discount import discounted_steps
from returnci.numerics.segments import Floats
from returnci.optimizer import best, grading, pricing, simple
from returnci.optimizer.best import Choice, Goal
from returnci.optimizer.optimization import Optimization, Option
from returnci.solver import solving
from returnci.solver.rules import Rule, Terms
from returnci.systems.finite.model import Model
from returnci.systems.random_rewards.random_subject import subject_of

# Width and speed only: the shares of the tolerance for the draws beyond the bins, in the return and
# in delta, and the share of delta that a reward's best draws may have, which all count alike.
_SHIFT_SHARE, _RISK_SHARE, _LUCKY = 0.05, 0.1, 1e-3
_SEARCH_SHARE = 0.6  # The same: of the tolerance, for each search. Only one end of each counts.
_FEWEST, _MOST, _WORK = 16, 4000, 1e9  # The same: bins, and the operations that they may cause.
_COARSE = (
    "Each random reward was rounded to {:,} bins. A smaller `tolerance` with a larger `budget` "
    "gives more."
)
_APART = (
    "The bound on the mean rounds each reward to its good side, and covers policies that act at "
    "random, so it may be out of reach."
)


class _Rounding:
    """`way` is -1 for the bad side, and 1 for the good. The task's rewards number the table's."""

    def __init__(self, task: Optimization, table: RandomRewards) -> None:
        self.task, self.table = task, table
        self.shift = _SHIFT_SHARE * task.tolerance * task.width
        self.draws = max(1.0, self.most(np.where(table.law < 0, 0.0, 1.0)))
        # The grids' cells grow with the bins and the steps, and their work with all three.
        outcomes = int((table.law[task.mdp.reward.astype(np.intp)] >= 0).sum())
        affordable = math.sqrt(_WORK * task.budget / max(outcomes, 1)) / self.draws
        wanted = 4 * math.sqrt(self.draws) / task.tolerance
        self.count = int(np.clip(min(wanted, affordable), _FEWEST, _MOST))

    def most(self, amounts: Floats) -> float:
        """A bound on the mean return of any policy, if each row paid an amount of at least 0."""
        task = self.task
        if not task.endless:
            return float(amounts.max()) * (discounted_steps(task.gamma, task.horizon) + 1)
        try:
            found = solving.optimise(paying_amounts(self.task.mdp, amounts), 1.0, "maximize")
        except InputError:
            raise NotApplicable(
                "with random rewards, `optimize` needs a limit on how many a run can be paid. Set "
                "a horizon, or a gamma below 1.",
                "horizon",
            ) from None
        return float(found.values.max()) + found.error_bound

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
            mdp=split(self.task.mdp, parts),
            target=task.target - way * self.shift,
            delta=task.delta + way * cost / self.shift,
            tolerance=_SEARCH_SHARE * task.tolerance,
            rounded=way < 0,
        )
        return rounded, cost

    def true(self, score: float, way: int, cost: float) -> float:
        """A rounded model's bound, as one for the true model."""
        task = self.task
        if task.criterion == "miss":
            return min(0.0, max(-1.0, score + way * cost / self.shift))
        return score + way * (cost / task.delta if task.criterion == "cvar" else self.shift)

    def unbeatable(self, known: Option, usual_mean: float) -> tuple[float, float | None]:
        """A score that no policy can beat and, if `known` keeps to a limit, such a mean."""
        task, cost = self.bounding(1)
        found, most = simple.bounded(task, known.score), None
        if task.for_mean and known.score >= -self.task.delta:
            most = pricing.within_limit(task, found, known, usual_mean, False)[1] + cost
        return max(known.score, self.true(found.unbeatable, 1, cost)), most

    def mean_under(self, policy: TrackingPolicy, terms: Terms, question: Question) -> float:
        """An estimate, from bins that are moved together so that each reward keeps its mean."""
        parts = lotteries(self.table, -1, self.count, 0.0, self.shift / self.draws)[0]
        kept = [(p, x + m - p @ x) for (p, x), m in zip(parts, self.table.mean, strict=True)]
        near = Model(split(self.task.mdp, kept), "")
        return grading.mean(grading.under(near, terms, policy), question)[0]


def _rounding(baseline: Any, terms: Terms, asked: Question, goal: Goal) -> _Rounding:
    numbered, table = opened(baseline.mdp)
    final = numbered.final_reward
    if final is not None and (table.law[final.astype(np.intp)] >= 0).any():
        problem = "`optimize` cannot count a final reward that is random. Give a number."
        raise NotApplicable(problem, "final_reward")
    if np.isinf(table.mean).any():
        raise NotApplicable("`optimize` needs rewards whose means are finite.", "model")
    width = grading.width(baseline, asked, np.abs(table.shift) + np.abs(table.scale))
    return _Rounding(goal.task(numbered, terms, baseline.horizon, asked, width), table)


def optimized(model: Model, terms: Terms, question: Question, goal: Goal) -> Optimized:
    """As `best.optimized`, with no comparison: that would be about a rounded model."""
    if goal.limit is None and model.mdp.has_choice:
        terms.check_objective(model.mdp.reward_name)
    baseline: Any = subject_of(model, terms)
    asked, plain = goal.asked(question, terms.objective), replace(terms, final_reward=None)
    rounding = _rounding(baseline, terms, asked, goal)
    task, sign, (worse, cost) = rounding.task, rounding.task.sign, rounding.bounding(-1)
    finer = replace(asked, delta=worse.delta, tolerance=worse.tolerance)
    choice = Choice(replace(model, mdp=worse.mdp), plain, finer, worse)
    found, chosen, _ = choice.made(goal.memory)
    policy = replace(chosen.policy or choice.usual_policy, mdp=baseline.mdp)
    score = rounding.true(chosen.score, -1, cost)
    if policy.tracks:
        mean = sign * rounding.mean_under(policy, plain, asked)
    else:
        own: Any = subject_of(model, replace(terms, rule=Rule("array", "", given=policy)))
        score, mean = max(score, grading.score(own, asked, task)), sign * own.law.mean
    usual = Option(grading.score(baseline, asked, task), sign * baseline.law.mean)
    usual_policy, improved = grading.policy_of(baseline), score > usual.score
    if task.for_mean and usual.score >= -task.delta:
        improved = score >= -task.delta and mean > usual.mean
    improved |= goal.memory == "state" and not usual_policy.by_state
    kept, policy = (Option(score, mean, policy), policy) if improved else (usual, usual_policy)

    def tradeoff() -> Columns:
        (end, floors), means = choice.tradeoff(found, chosen).items()
        return dict([(end, [each - sign * rounding.shift for each in floors]), means])

    notes = [*baseline.notes, *[best.ESTIMATE] * policy.tracks]
    top, most = rounding.unbeatable(kept, usual.mean)
    if goal.memory == "return":
        notes += best.shortfall(task, kept.score, top, _COARSE.format(rounding.count))
        notes += [_APART] * (most is not None and most - kept.mean > task.tolerance * task.width)
    return goal.result(
        *(terms, kept, usual, (top, most), notes),
        delta=task.delta,
        about=model.about,
        assumptions=(*baseline.assumptions, ROUNDING),
        policy=replace(policy, stepless=goal.memory == "state"),
        setting=baseline.setting(asked),
        _exact=False,
        _memory=goal.memory,
        _tradeoff=tradeoff,
    )
