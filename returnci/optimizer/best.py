"""`optimize`: grade the baseline, search for a better policy, and say what was proved."""

import gc
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Literal

import numpy as np

from returnci.bounds.known_law import ROUNDING
from returnci.bounds.sharp import check_delta
from returnci.core import limits
from returnci.core.command_results import Baseline, Optimized
from returnci.core.errors import InputError, NotApplicable
from returnci.core.findings import Finding
from returnci.core.results import Columns
from returnci.core.settings import Objective, Question
from returnci.model.mdp import MDP
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.segments import Ints
from returnci.numerics.work import out_of_budget
from returnci.optimizer import by_levels, grading, pricing, refinement, simple
from returnci.optimizer.grading import Graded
from returnci.optimizer.optimization import Bracket, Optimization, Option
from returnci.solver import solving
from returnci.solver.rules import OPTIMAL, Terms
from returnci.systems.finite.chain_subject import ChainSubject
from returnci.systems.finite.model import Model, Targeted

CRITERIA, MEMORIES = ("floor", "cvar", "mean"), ("return", "step", "state")
_APPROXIMATE = Finding(
    "approximation",
    "The policy and both bounds are about the approximate model, so they settle nothing about the "
    "real system.",
)
_BY_STATE = "This policy has one action for each state, and is within the tolerance of the best."
ESTIMATE = "The policy's mean is an estimate, since its return takes too many values to list."
_UNMIXED = (
    "The bound on the mean also covers policies that act at random. The search tries only some "
    "that do not, so it may stay short of that bound at any budget."
)
_DIVERGES = (
    "the policy with the best guarantee lets some runs be paid for ever, so it has no finite mean. "
    "Set a finite horizon or a gamma below 1, or ask for `--memory state`."
)
_ROUGH, _BUDGET_SHARE = 0.02, 0.25  # Looks and speed only: of the search for the trade-off.


@dataclass(frozen=True)
class Goal:
    """With a limit, the goal is the least chance of missing it, or the best mean within delta."""

    criterion: Literal["floor", "cvar", "mean"] = "floor"
    at_least: float | None = None
    at_most: float | None = None
    memory: str = "return"

    def __post_init__(self) -> None:
        if self.at_least is not None and self.at_most is not None:
            raise InputError("give at most one limit: a floor to reach, or a ceiling to keep to.")
        if self.limit is not None and self.criterion == "cvar":
            raise InputError("a limit asks for the least chance of a miss. Leave out it or cvar.")
        if self.limit is None and self.criterion == "mean":
            raise InputError(
                "the best mean is sought under a limit, such as `--at-least 300` or `--at-most "
                "300`. With none, it is that of `policy: optimal`."
            )

    @property
    def limit(self) -> float | None:
        return self.at_most if self.at_least is None else self.at_least

    def direction(self, objective: Objective) -> Objective:
        """A limit says which side is the bad one."""
        if self.limit is None:
            return objective
        return "minimize" if self.at_least is None else "maximize"

    def asked(self, question: Question, objective: Objective) -> Question:
        """With all of delta on the bad side."""
        lower = self.direction(objective) == "maximize"
        side: Literal["lower", "upper"] = "lower" if lower else "upper"
        return replace(question, side=side, methods=(), thresholds=(), quantiles=())

    def task(
        self, mdp: MDP, terms: Terms, horizon: float, asked: Question, width: float
    ) -> Optimization:
        check_delta(asked.delta)
        objective, limit = self.direction(terms.objective), self.limit
        return Optimization(
            *(mdp, terms.gamma, horizon, objective, self.criterion if limit is None else "miss"),
            target=solving.sign_of(objective) * (limit or 0.0),
            delta=asked.delta,
            tolerance=asked.tolerance,
            budget=asked.budget,
            width=width,
            planned=terms.rule.optimal and objective == terms.objective,
            for_mean=self.criterion == "mean",
        )

    def result(
        self,
        terms: Terms,
        best: Option,
        usual: Option,
        bounds: tuple[float | None, float | None],
        notes: list[str],
        **fields: Any,
    ) -> Optimized:
        """With the user's signs. `bounds` are the score and the mean that no policy can beat."""
        sign = solving.sign_of(objective := self.direction(terms.objective))
        shown, (score, mean) = sign if self.limit is None else -1.0, bounds
        miss = self.limit is not None and self.criterion == "floor"
        odd = f"The limit is on the good side of `objective: {terms.objective}`. Check it."
        return Optimized(
            criterion="miss" if miss else self.criterion,
            guaranteed=shown * best.score + 0.0,
            unbeatable=None if score is None else shown * score + 0.0,
            mean=sign * best.mean,
            baseline=Baseline(shown * usual.score + 0.0, sign * usual.mean),
            at_least=self.at_least,
            at_most=self.at_most,
            notes=(*notes, *[odd] * (objective != terms.objective)),
            best_mean=None if mean is None else sign * mean,
            _improved=best.policy is not None,
            **fields,
        )


def optimized(
    model: Model,
    terms: Terms,
    question: Question,
    goal: Goal,
    *,
    compare: bool = False,
    figures: bool = False,
) -> Optimized:
    """`terms` name the baseline. `compare` and `figures` add what a summary and figures need."""
    if goal.memory != "return":
        terms.rule.refuse_tracking(f"as its baseline, a search for a policy by {goal.memory}")
    if goal.limit is None and model.mdp.has_choice:
        terms.check_objective(model.mdp.reward_name)
    model = model.totalled(terms) if isinstance(model, Targeted) else model
    baseline, question = model.under(terms), goal.asked(question, terms.objective)
    width, setting = grading.width(baseline, question), baseline.setting(question)
    task = goal.task(model.posed(terms), terms, baseline.horizon, question, width)
    choice, caveats = Choice(model, terms, question, task, baseline), baseline.notes
    del baseline  # The search may let go of it.
    found, best, most = choice.made(goal.memory)
    subject, estimated = cache(partial(choice.subject, best.policy)), False
    if not best.exact:
        mean, estimated = grading.mean(subject(), question)
        best = best._replace(mean=task.sign * mean)
        if best.policy and not (estimated or (found.exact and best.score >= found.guaranteed)):
            # Its returns were few enough to list, which gives what it achieves with no grid.
            best = best._replace(score=max(best.score, grading.score(subject(), question, task)))
    unbeatable = max(found.unbeatable, best.score)
    top = found.guaranteed if found.exact else unbeatable
    exact, achieved = best.score >= top - task.noise(top), max(best.score, found.guaranteed)
    why = out_of_budget(task.budget) if found.starved else _stalled(task)
    notes = [*([] if found.exact else shortfall(task, achieved, unbeatable, why)), *caveats]
    if goal.memory == "return":
        notes += [_BY_STATE] * bool(best.policy and best.policy.by_state and not exact)
        short = 0.0 if most is None else most - best.mean
        notes += [_UNMIXED] * (task.tolerance * width < short < math.inf)
    notes += [ESTIMATE] * estimated + [_APPROXIMATE] * (model.about == "approximation")
    comparison = None
    if compare:
        comparison = grading.comparison(task, question, choice.baseline, subject(), best, figures)
    usual = choice.usual
    if choice.par <= best.score < usual.score:  # Only rounding puts the baseline ahead.
        usual = usual._replace(score=best.score)
    return goal.result(
        *(terms, best, usual, (unbeatable, most), notes),
        delta=question.delta,
        about=model.about,
        assumptions=(*model.assumptions, ROUNDING),
        policy=replace(best.policy or choice.usual_policy, stepless=goal.memory == "state"),
        setting=setting,
        _exact=exact,
        _comparison=comparison,
        _memory=goal.memory,
        _tradeoff=partial(choice.tradeoff, found, best),
    )


def shortfall(task: Optimization, score: float, unbeatable: float, why: str) -> list[str]:
    """Where the goal is a mean and the limit is kept, the least chance is of no interest."""
    gap = unbeatable - score
    if gap <= task.allowed_gap(score, unbeatable) or (task.for_mean and score >= -task.delta):
        return []
    distance = f"{gap * 1.005:.3g} apart" if math.isfinite(gap) else "far apart"
    return [f"Both bounds hold, but they did not reach the tolerance: they are {distance}. {why}"]


def _stalled(task: Optimization) -> str:
    why = "some policy may miss with probability exactly delta."
    if task.criterion == "miss":
        why = "the limit may be a possible return. Move it a little."
    late = " Or a policy may put off the end of the run for ever; a horizon rules that out."
    return f"Finer grids did not help: {why}{late * task.endless}"


@dataclass(eq=False)
class Choice:
    """Of a policy, for a task that `model` and `terms` pose."""

    model: Model
    terms: Terms
    question: Question
    task: Optimization
    _baseline: Graded | None = None

    @property
    def baseline(self) -> Graded:
        self._baseline = self._baseline or self.model.under(self.terms)
        return self._baseline

    def _make_room(self) -> None:
        """A policy by step has a chain for each step, and in a large model those take gigabytes."""
        if len(self.task.mdp.states) > limits.LISTED_STATES:
            if isinstance(self._baseline, ChainSubject) and self._baseline.policy.later:
                self._baseline = None
            gc.collect()  # A subject and its law refer to each other, so nothing else frees them.

    @cached_property
    def usual(self) -> Option:
        mean = self.task.sign * grading.mean(self.baseline, self.question)[0]
        return Option(grading.score(self.baseline, self.question, self.task), mean)

    @cached_property
    def usual_policy(self) -> TrackingPolicy:
        return grading.policy_of(self.baseline)

    @property
    def _richest(self) -> bool:
        """Whether the baseline has the best mean."""
        horizon = self.task.horizon
        return self.task.planned and self.terms.rule.planning_horizon(horizon) == horizon

    def subject(self, policy: TrackingPolicy | None) -> Graded:
        return self.baseline if policy is None else grading.under(self.model, self.terms, policy)

    def _graded(self, policy: TrackingPolicy, least_mean: float = -math.inf) -> Option:
        """With less mean, it is not scored. That of a policy that tracks may be an estimate."""
        self._make_room()
        with suppress(NotApplicable):  # Such as a policy whose runs never end.
            subject = self.subject(policy)
            if (mean := self.task.sign * subject.law.mean) >= least_mean:
                score = grading.score(subject, self.question, self.task)
                return Option(score, mean, policy, not policy.tracks)
        return Option(-math.inf, -math.inf, policy)

    def made(self, memory: str) -> tuple[Bracket, Option, float | None]:
        """The bracket of all policies, the one chosen and, under a limit, a bound on the mean."""
        task, usual = self.task, self.usual
        if memory == "step":
            self._make_room()
        search = refinement.search if memory == "return" else simple.bounded
        found = self._by_level(task, usual.score) or search(self._checked(), usual.score)
        least = task.least_score(found.guaranteed, found.unbeatable)
        if memory != "return":
            best, most = self._simple(memory, found), None
            if task.for_mean and best.score >= -task.delta:
                settled = self._richest and not best.policy
                most = pricing.within_limit(task, found, best, usual.mean, settled)[1]
            return found, best, most
        best, most, settled = usual, None, self._richest and usual.score >= least
        if not (settled and (task.for_mean or self.usual_policy.by_state)):
            best = self._safest(found)
        if task.for_mean and best.score >= -task.delta:
            best = task.preferred([usual, best], -task.delta)
            best, most = pricing.within_limit(task, found, best, usual.mean, settled, self._graded)
        elif best.policy or not self._richest:
            best = self._richer(found, least, best)
        return found, self._simplest(best, self._no_worse(least)), most

    @property
    def par(self) -> float:
        """The least score that is as good as the baseline's, but for rounding."""
        return self.usual.score - self.task.noise(self.usual.score)

    def _no_worse(self, least: float) -> float:
        """Only a mean that keeps to a limit may be bought with some of the baseline's guarantee."""
        kept = self.task.for_mean and least == -self.task.delta
        return least if kept else max(least, self.par)

    def _richer(self, found: Bracket, least: float, safest: Option) -> Option:
        """A policy with nearly the best mean of those that have at least this score."""
        task, usual = self.task, self.usual
        # On a lattice the best floor is a whole number of units, and it is kept.
        whole = task.criterion == "floor" and found.lattice and found.exact
        least = safest.score - task.noise(safest.score) if whole else least
        options, top = [usual, safest], max(usual.mean, safest.mean)
        near = usual.score >= least or safest.mean + task.near(whole) >= usual.mean
        if not (self._richest and near):
            raised = pricing.raised(task, found, least, safest, top)
            # A grid cannot prove that a policy ties with the baseline, but grading it may.
            if raised.policy and raised.score < self.par and not task.rounded:
                raised = self._graded(raised.policy)
            if raised.score < self.par:
                raised = pricing.raised(task, found, self.par, safest, top)
            options.append(raised)
        return task.preferred(options, self._no_worse(least))

    def _safest(self, found: Bracket) -> Option:
        if found.policy is None:
            return self.usual
        try:
            mean = self.subject(found.policy).law.mean
        except NotApplicable as error:
            if error.key != ("gamma",):
                raise
            raise NotApplicable(_DIVERGES, "gamma") from None
        return Option(found.guaranteed, self.task.sign * mean, found.policy)

    def _simplest(self, best: Option, least: float) -> Option:
        """A policy by state, if one is found that has this score and nearly this mean."""
        task, own = self.task, best.policy or self.usual_policy
        least_mean, tried = best.mean - task.tolerance * task.width, set()
        for guide in () if own.by_state else dict.fromkeys((self.usual_policy, own)):
            if guide.by_state:
                found = self.usual
            elif (rows := simple.commonest(task, guide)).tobytes() not in tried:
                tried.add(rows.tobytes())
                found = self._graded(simple.taking(task, rows), least_mean)
            gain = found.mean > self.usual.mean + task.near(True)
            good = found.score >= min(least, best.score) and found.mean >= least_mean
            if good and (gain or found.score >= self.par):
                return found
        return best

    def _simple(self, memory: str, found: Bracket) -> Option:
        """The best of some policies by step, or by state."""
        task = self.task
        if memory == "step":
            options = [self.usual, *map(self._graded, simple.by_step(self._checked()))]
            top = max(each.score for each in options)
            return task.preferred(options, self._no_worse(task.least_score(top, top)))
        guides = [self.usual_policy, *filter(None, [found.policy])]
        with suppress(NotApplicable, InputError):
            guides += simple.by_step(task)
        options = simple.by_state(task, guides, self._graded)
        return task.preferred([self.usual] * self.usual_policy.by_state + options)

    def tradeoff(self, found: Bracket, best: Option) -> Columns:
        """Only this table needs the best floor, if the goal was another."""
        task, criterion = replace(self.task, criterion="floor", for_mean=False), self.task.criterion
        richest, known, floors, means = self.usual, [best], np.zeros(0), np.zeros(0)
        with suppress(NotApplicable, InputError):  # Such as a mean with no finite optimum.
            if criterion != "floor" or not self._richest:
                terms = replace(self.terms, objective=task.objective, default_objective=False)
                held = self.baseline if self._richest else None
                optimal = replace(self, terms=replace(terms, rule=OPTIMAL), _baseline=held)
                richest = replace(optimal, task=task).usual
            if criterion != "floor":
                tolerance, budget = max(task.tolerance, _ROUGH), task.budget * _BUDGET_SHARE
                rough, score = replace(task, tolerance=tolerance, budget=budget), richest.score
                found, known = self._by_level(rough, score) or simple.bounded(rough, score), []
                with suppress(NotApplicable):
                    known += [self._safest(found)] if found.policy else []
                if best.policy and not task.rounded:
                    asked = replace(self.question, tolerance=tolerance, budget=budget)
                    floor = grading.score(self.subject(best.policy), asked, task)
                    known.append(best._replace(score=floor))
            if criterion == "miss" and best.score >= -task.delta:
                known.append(best._replace(score=task.target))
            floors, means = pricing.tradeoff(task, found, [richest, *known])
        ends, mean = ((task.sign * each + 0.0).tolist() for each in (floors, means))
        return {"floor" if task.sign > 0 else "ceiling": ends, "mean": mean}

    def _by_level(self, task: Optimization, known: float) -> Bracket | None:
        """The search level by level. None if it does not apply, or would take too long."""
        if not by_levels.suits(task):
            return None
        must_end = isinstance(self.model, Targeted)
        if must_end and (task.sign * task.mdp.reward).max() > 0:
            self._checked()  # Never arriving would be the best that a run can do.
        return by_levels.search(task, known, self._usual_rows, must_end)

    def _checked(self) -> Optimization:
        """The searches by step count a run that goes on for ever at no cost as ended."""
        if isinstance(self.model, Targeted) and self.task.endless:
            self.model.refuse_idling("this optimisation")
        return self.task

    @cached_property
    def _usual_rows(self) -> Ints:
        """The rows of the mean-optimal policy, if there is one. They only settle ties."""
        task, baseline = self.task, self.baseline
        if task.planned and isinstance(baseline, ChainSubject) and not baseline.policy.later:
            return np.flatnonzero(baseline.policy.weights)
        with suppress(InputError):
            return solving.optimise(task.mdp, 1.0, task.objective).rows
        return task.mdp.first_row[:-1]
