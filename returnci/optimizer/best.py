"""`optimize`: grade the baseline, search for a better policy, and say what was proved."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Literal

import numpy as np

from returnci.bounds.known_law import ROUNDING
from returnci.bounds.sharp import check_delta
from returnci.core.command_results import Baseline, Criterion, Optimized
from returnci.core.errors import InputError, NotApplicable
from returnci.core.findings import Finding
from returnci.core.results import Columns
from returnci.core.settings import Objective, Question
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.segments import Ints
from returnci.numerics.work import out_of_budget
from returnci.optimizer import by_levels, by_state, by_step, grading, pricing, refinement
from returnci.optimizer.grading import Graded
from returnci.optimizer.optimization import Bracket, Optimization, Stop, allowed_gap
from returnci.optimizer.pricing import Option, noise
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

    @property
    def scored(self) -> Criterion:
        """What `guaranteed` is."""
        return self.criterion if self.limit is None else "miss"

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

    def notes(self, objective: Objective) -> list[str]:
        if self.direction(objective) == objective:
            return []
        return [f"The limit is on the good side of `objective: {objective}`. Check it."]


def optimized(
    model: Model,
    terms: Terms,
    question: Question,
    goal: Goal,
    *,
    compare: bool = False,
    figures: bool = False,
    rounded: bool = False,
) -> Optimized:
    """`terms` name the baseline. `compare` and `figures` add what a summary and figures need.

    If the rewards are `rounded` to the bad side, the guarantee holds for any better ones too.
    """
    check_delta(question.delta)
    if goal.memory != "return":
        terms.rule.refuse_tracking(f"as its baseline, a search for a policy by {goal.memory}")
    if goal.limit is None and model.mdp.has_choice:
        terms.check_objective(model.mdp.reward_name)
    model = model.totalled(terms) if isinstance(model, Targeted) else model
    objective, baseline = goal.direction(terms.objective), model.under(terms)
    question = goal.asked(question, terms.objective)
    sign = solving.sign_of(objective)
    task = Optimization(
        *(model.posed(terms), terms.gamma, baseline.horizon, objective, goal.scored),
        target=sign * (goal.limit or 0.0),
        delta=question.delta,
        tolerance=question.tolerance,
        budget=question.budget,
        width=grading.width(baseline, question),
        planned=terms.rule.optimal and objective == terms.objective,
        for_mean=goal.criterion == "mean",
        rounded=rounded,
    )
    choice = _Choice(model, terms, question, task, baseline)
    setting, caveats = baseline.setting(question), baseline.notes
    del baseline  # The search may let go of it.
    found, best, most = choice.of_all() if goal.memory == "return" else choice.simple(goal.memory)
    policy = best.policy or choice.usual_policy
    subject = cache(partial(choice.subject, best.policy))
    mean, estimated = (sign * best.mean, False) if best.exact else grading.mean(subject(), question)
    settled = found.stop == "exact" and best.score >= found.guaranteed
    if best.policy and not (rounded or estimated or best.exact or settled):
        # Its returns were few enough to list, which gives what it achieves with no grid.
        best = best._replace(score=max(best.score, grading.score(subject(), question, task)))
    best = best._replace(mean=sign * mean)
    unbeatable = max(found.unbeatable, best.score)
    top = found.guaranteed if found.stop == "exact" else unbeatable
    exact = best.score >= top - noise(task, top)
    notes = [*_shortfall(task, found, best.score), *caveats]
    if goal.memory == "return" and best.policy and by_state.holds(policy) and not exact:
        notes.append(_BY_STATE)
    short = 0.0 if most is None else most - best.mean
    if goal.memory == "return" and task.tolerance * task.width < short < math.inf:
        notes.append(_UNMIXED)
    notes += [ESTIMATE] * estimated + goal.notes(terms.objective)
    if model.about == "approximation":
        notes.append(_APPROXIMATE)
    comparison = None
    if compare:
        comparison = grading.comparison(task, question, choice.baseline, subject(), best, figures)
    # Where only rounding puts the baseline ahead, both get the weaker number.
    known = min(choice.usual.score, best.score if best.score >= choice.par else math.inf)
    shown = -1.0 if task.criterion == "miss" else sign
    return Optimized(
        "mean" if task.for_mean else task.criterion,
        shown * best.score + 0.0,
        shown * unbeatable + 0.0,
        mean,
        Baseline(shown * known + 0.0, sign * choice.usual.mean),
        goal.at_least,
        goal.at_most,
        question.delta,
        model.about,
        (*model.assumptions, ROUNDING),
        tuple(notes),
        replace(policy, stepless=goal.memory == "state"),
        setting,
        best.policy is not None,
        exact,
        comparison,
        best_mean=None if most is None else sign * most,
        _memory=goal.memory,
        _tradeoff=partial(choice.tradeoff, found, best),
    )


def _shortfall(task: Optimization, found: Bracket, score: float) -> list[str]:
    score = max(score, found.guaranteed)
    gap = found.unbeatable - score
    if found.stop in ("exact", "met") or gap <= allowed_gap(task, score, found.unbeatable):
        return []
    if task.for_mean and score >= -task.delta:  # The least chance is then of no interest.
        return []
    distance = f"{gap * 1.005:.3g} apart" if math.isfinite(gap) else "far apart"
    why = out_of_budget(task.budget)
    if found.stop == "stalled" and task.criterion == "miss":
        why = "Finer grids did not help: the limit may be a possible return. Move it a little."
    elif found.stop == "stalled":
        why = "Finer grids did not help: some policy may miss with probability exactly delta."
    if found.stop == "stalled" and task.endless:
        why += " Or a policy may put off the end of the run for ever; a horizon rules that out."
    return [f"Both bounds hold, but they did not reach the tolerance: they are {distance}. {why}"]


@dataclass(eq=False)
class _Choice:
    """A search gives the bracket of all policies, its choice and, `for_mean`, the best mean."""

    model: Model
    terms: Terms
    question: Question
    task: Optimization
    _baseline: Graded | None

    @property
    def baseline(self) -> Graded:
        self._baseline = self._baseline or self.model.under(self.terms)
        return self._baseline

    def _make_room(self) -> None:
        """A policy by step has a chain for each step, and in a large model those take gigabytes."""
        if isinstance(held := self._baseline, ChainSubject) and held.large and held.policy.later:
            self._baseline = None

    @cached_property
    def usual(self) -> Option:
        mean = self.task.sign * grading.mean(self.baseline, self.question)[0]
        return Option(grading.score(self.baseline, self.question, self.task), mean, None)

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
            subject = self.subject(policy := policy.with_stand_ins())
            if (mean := self.task.sign * subject.law.mean) >= least_mean:
                score = grading.score(subject, self.question, self.task)
                return Option(score, mean, policy, not policy.tracks)
        return Option(-math.inf, -math.inf, policy)

    def of_all(self) -> tuple[Bracket, Option, float | None]:
        task, usual = self.task, self.usual
        found = self._by_level(task, usual.score) or refinement.search(self._checked(), usual.score)
        least = pricing.least_score(task, found.guaranteed, found.unbeatable)
        best, most = usual, None
        settled = self._richest and usual.score >= least
        if not (settled and (task.for_mean or by_state.holds(self.usual_policy))):
            best = self._safest(found)
        if task.for_mean and best.score >= -task.delta:
            best = pricing.preferred(task, [usual, best], -task.delta)
            best, most = pricing.within_limit(task, found, best, usual.mean, settled, self._graded)
        elif best.policy or not self._richest:
            # On a lattice the best floor is a whole number of units, and it is kept.
            whole = task.criterion == "floor" and found.lattice and found.stop == "exact"
            kept = best.score - noise(task, best.score) if whole else least
            options = [usual, best]
            near = usual.score >= kept or best.mean + pricing.near(task, whole) >= usual.mean
            if not (self._richest and near):
                options.append(self._raised(found, kept, best))
            best = pricing.preferred(task, options, self._no_worse(kept))
        if best.policy:
            best = best._replace(policy=best.policy.with_stand_ins())
        return found, self._simplest(best, self._no_worse(least)), most

    @property
    def par(self) -> float:
        """The least score that is as good as the baseline's, but for rounding."""
        return self.usual.score - noise(self.task, self.usual.score)

    def _no_worse(self, least: float) -> float:
        """Only a mean that keeps to a limit may be bought with some of the baseline's guarantee."""
        kept = self.task.for_mean and least == -self.task.delta
        return least if kept else max(least, self.par)

    def _raised(self, found: Bracket, least: float, known: Option) -> Option:
        """A grid cannot prove that a policy ties with the baseline, but grading it may."""
        top = max(self.usual.mean, known.mean)
        best = pricing.raised(self.task, found, least, known, top)
        if best.policy and best.score < self.par and not self.task.rounded:
            best = self._graded(best.policy)
        if best.score < self.par:
            best = pricing.raised(self.task, found, self.par, known, top)
        return best

    def _safest(self, found: Bracket) -> Option:
        if found.policy is None:
            return self.usual
        try:
            mean = self.subject(found.policy.with_stand_ins()).law.mean
        except NotApplicable as error:
            if error.key != ("gamma",):
                raise
            raise NotApplicable(_DIVERGES, "gamma") from None
        return Option(found.guaranteed, self.task.sign * mean, found.policy)

    def _simplest(self, best: Option, least: float) -> Option:
        """A policy by state, if one is found that has this score and nearly this mean."""
        task, own = self.task, best.policy or self.usual_policy
        least_mean, tried = best.mean - task.tolerance * task.width, set()
        if by_state.holds(own):
            return best
        for guide in dict.fromkeys((self.usual_policy, own)):
            if guide is self.usual_policy and by_state.holds(guide):
                found = self.usual
            elif (rows := by_state.commonest(task, guide)).tobytes() not in tried:
                tried.add(rows.tobytes())
                found = self._graded(by_state.policy_of(task.mdp, rows), least_mean)
            gain = found.mean > self.usual.mean + pricing.near(task, True)
            good = found.score >= min(least, best.score) and found.mean >= least_mean
            if good and (gain or found.score >= self.par):
                return found
        return best

    def simple(self, memory: str) -> tuple[Bracket, Option, float | None]:
        """The best of some policies by step, or by state."""
        task, usual = self.task, self.usual
        found = self._by_level(task, usual.score)
        if memory == "step":
            options = [usual, *map(self._graded, by_step.candidates(self._checked()))]
            known = max(each.score for each in options)
            found = found or by_step.bounded(task, known)
        else:
            found = found or by_step.bounded(self._checked(), usual.score)
            guides = [self.usual_policy, *filter(None, [found.policy])]
            with suppress(NotApplicable, InputError):
                guides += by_step.candidates(task)
            options = [usual] * by_state.holds(self.usual_policy)
            options += by_state.options(task, guides, self._graded)
        top = max(each.score for each in options)
        least = pricing.least_score(task, top, top)
        least = self._no_worse(least) if memory == "step" else least
        best, most = pricing.preferred(task, options, least), None
        if task.for_mean and best.score >= -task.delta:
            most = pricing.within_limit(
                task, found, best, usual.mean, self._richest and not best.policy
            )[1]
        return found, best, most

    def tradeoff(self, found: Bracket, best: Option) -> Columns:
        """Only this table needs the best floor, if the goal was another."""
        task, richest = replace(self.task, criterion="floor", for_mean=False), self.usual
        known = [best] if self.task.criterion == "floor" else []
        floors = means = np.zeros(0)
        with suppress(NotApplicable, InputError):  # Such as a mean with no finite optimum.
            if not (known and self._richest):
                terms = replace(
                    self.terms, rule=OPTIMAL, objective=task.objective, default_objective=False
                )
                subject = self.baseline if self._richest else self.model.under(terms)
                richest = Option(
                    grading.score(subject, self.question, task), task.sign * subject.law.mean, None
                )
            if not known:
                rough = replace(
                    task, tolerance=max(task.tolerance, _ROUGH), budget=task.budget * _BUDGET_SHARE
                )
                found = self._by_level(rough, richest.score) or by_step.bounded(
                    rough, richest.score
                )
                with suppress(NotApplicable):
                    known += [self._safest(found)] if found.policy else []
                if best.policy and not task.rounded:
                    asked = replace(self.question, tolerance=rough.tolerance, budget=rough.budget)
                    floor = grading.score(self.subject(best.policy), asked, task)
                    known.append(best._replace(score=floor))
            if self.task.criterion == "miss" and best.score >= -task.delta:
                known.append(best._replace(score=task.target))
            floors, means = pricing.tradeoff(task, found, [richest, *known])
        end = "floor" if task.sign > 0 else "ceiling"
        return {
            end: (task.sign * floors + 0.0).tolist(),
            "mean": (task.sign * means + 0.0).tolist(),
        }

    def _by_level(self, task: Optimization, known: float) -> Bracket | None:
        """The search level by level. None if it does not apply, or would take too long."""
        mdp, must_end = task.mdp, isinstance(self.model, Targeted)
        if task.rounded or not task.endless or not by_levels.suits(mdp):
            return None
        if must_end and (task.sign * mdp.reward).max() > 0:
            self._checked()  # Never arriving would be the best that a run can do.
        if (levels := by_levels.search_of(mdp, task.sign, self._usual_rows, must_end)) is None:
            return None
        work, way = by_levels.work_for(task), -1 if task.criterion == "miss" else 1
        if task.criterion == "miss":
            best = levels.miss(task.target, task.delta, work)
        else:
            best = (levels.floor if task.criterion == "floor" else levels.cvar)(task.delta, work)
        if best is None:
            return None
        achieved, unbeatable = way * best.guaranteed, way * best.unbeatable
        better = achieved > known + noise(task, achieved)
        guaranteed = achieved if better else known
        unbeatable = max(unbeatable, guaranteed)
        stop: Stop = "stalled"
        if unbeatable - guaranteed <= noise(task, guaranteed):
            stop = "exact"
        elif unbeatable - guaranteed <= allowed_gap(task, guaranteed, unbeatable):
            stop = "met"
        policy = best.policy if better else None
        return Bracket(guaranteed, unbeatable, policy, stop, True, levels.pricer)

    def _checked(self) -> Optimization:
        """The searches by step count a run that goes on for ever at no cost as ended."""
        if isinstance(self.model, Targeted) and self.task.endless:
            every = np.ones(len(self.task.mdp.row_action), dtype=bool)
            self.model.refuse_idling(every, "this optimisation")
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
