"""What a model's interval is worth in an environment whose law is known, and how to correct it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from returnci.bounds.known_law import ROUNDING
from returnci.bounds.martingale import decompose
from returnci.bounds.problem import Problem
from returnci.bounds.sharp import check_delta
from returnci.bounds.theorems import azuma, freedman
from returnci.core.allowances import allowance
from returnci.core.command_results import Diagnosis, Profile, Verdict
from returnci.core.errors import InputError, quote
from returnci.core.results import About, Interval, Range, Setting
from returnci.core.settings import SIGNS, Question
from returnci.learning import equivalence
from returnci.learning.equivalence import carried, completed, match
from returnci.model.mdp import MDP, check_stationary, horizon_notes
from returnci.model.policy import Policy, epsilon_greedy
from returnci.model.schedule import induce
from returnci.numerics.rounding import sum_up
from returnci.numerics.segments import Floats
from returnci.pipeline import methods
from returnci.solver.rules import UNIFORM, Rule, Terms
from returnci.systems.finite.model import Model, Targeted

_TURNS = 3  # Speed and width only: how often each miss is refined while the verdict is in doubt.
_AS_DESCRIBED = "The environment is exactly as its config describes it."
_NO_REGRET = (
    "There is no regret to give: the optimal values diverge, or are all 0, or the model is "
    "terminal where the environment has a choice."
)
_BY_STEP = (
    "The policy changes with the step. The value error and the residuals are those of its first "
    "step's actions, and the corrected interval rests on the environment's own values."
)
_NO_VALUES = "The values diverge at gamma = 1, so there is no value error and no residual."
RESIDUAL_FORM = (
    "The residual form: the model's values centre the return, and their residual, K and sigma are "
    "taken under the environment. It holds however wrong the model is."
)


@dataclass(frozen=True)
class Assessment:
    """What an environment makes of one model and policy."""

    misses: tuple[Range, Range]  # bounds on the chance of falling below, and above, the claim
    diagnosis: Diagnosis
    assumptions: tuple[str, ...]
    corrected: Interval | None = None
    profile: Profile = Profile(None, None, None, None, None)  # noqa: RUF009
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class NamedPolicy:
    """The policy that a config names, which is the one to judge in the environment.

    `policy` is what `rule` comes to in `mdp`, which may lack some of the environment's choices.
    """

    rule: Rule
    mdp: MDP
    policy: Policy
    by_model: bool = False  # whether the model's config names it

    @property
    def stands_alone(self) -> bool:
        """Whether it needs no model to be read. A model's array is in the model's order."""
        kind = self.rule.kind
        return kind in ("uniform", "table") or (kind == "array" and not self.by_model)

    def greedy(self, terms: Terms) -> Policy:
        """What it does in `mdp` when it does not explore."""
        exploring = self.rule.kind == "epsilon_greedy"
        return optimum_of(terms, self.rule, self.mdp) if exploring else self.policy


@dataclass(frozen=True, eq=False)
class Claim:
    """The interval that a model gives for `policy`, which is its version of the `named` one."""

    model: Model
    named: NamedPolicy
    policy: Policy
    problem: Problem
    interval: Interval

    @property
    def ends(self) -> Range:
        return Range(self.interval.low, self.interval.high)


def optimum_of(terms: Terms, rule: Rule, mdp: MDP) -> Policy:
    """The optimum that the rule rests on. `terms` hold the environment's horizon."""
    horizon = rule.planning_horizon(terms.horizon or math.inf)
    return equivalence.plan(mdp, terms.gamma, terms.objective, horizon)


def chosen(terms: Terms, rule: Rule, mdp: MDP) -> Policy:
    return rule.on(mdp, terms.horizon or math.inf, lambda: optimum_of(terms, rule, mdp))


def totalled(model: Model, terms: Terms) -> Model:
    """Where a run that never reaches its target costs infinitely much, none may idle for free."""
    if isinstance(model, Targeted) and terms.gamma == 1 and math.isinf(model.horizon(terms)):
        model = model.totalled(terms)
        model.refuse_idling("`audit`")
    return model


def problem_of(mdp: MDP, policy: Policy, setting: Setting, **about: Any) -> Problem:
    """It refuses a policy that leaves out a state that a run reaches."""
    found = induce(mdp, policy, setting.horizon)
    return Problem(found, setting.gamma, setting.horizon, **about)


def profile(problem: Problem, question: Question, interval: Interval) -> Profile:
    found = problem.shared(decompose, question).statistics
    ends = Range(interval.low, interval.high)
    return Profile(problem.law.mean, problem.law.std, found.K, found.sigma, ends)


class KnownEnvironment:
    seen: Floats | None = None
    doubt: float | None = None

    def __init__(self, source: Model, terms: Terms, question: Question) -> None:
        check_stationary(source.posed(terms), "this command")
        source, horizon = totalled(source, terms), source.horizon(terms)
        self.terms, self.question, self.mdp = replace(terms, horizon=horizon), question, source.mdp
        self.notes = (*source.notes, *self.mdp.notes, *horizon_notes(self.mdp, terms.horizon or 0))
        titles, asked = source.titles(terms.rule.title)[:3], (question.delta, question.side)
        names: dict[str, Any] = {"label": question.label, "unit": question.unit}
        self.setting = Setting(*titles, terms.gamma, horizon, *asked, **names)
        self.about: About = "approximation" if source.about == "approximation" else "environment"
        exact = (_AS_DESCRIBED,) if source.about == "model" else ()
        self.assumptions = (*(exact or source.assumptions), ROUNDING)

    def started(self, model: MDP) -> MDP:
        """The model, started as the environment is. It is refused if the two do not match."""
        return replace(model, start=self.mdp.start[match(self.mdp, model).state])

    def own_policy(self) -> Policy:
        """The environment's policy, with `optimal` meaning its own optimum."""
        policy = chosen(self.terms, self.terms.rule, self.mdp)
        induce(self.mdp, policy, self.setting.horizon)  # Refuses one that leaves out a state.
        return policy

    def policy_in(self, model: MDP) -> Policy:
        """The environment's policy, with `optimal` meaning the model's optimum."""
        if self.terms.rule.kind not in ("table", "array"):
            return chosen(self.terms, self.terms.rule, model)
        return carried(self.mdp, self.own_policy(), model)

    def _deployed(self, named: NamedPolicy) -> Policy:
        terms, rule, mdp = self.terms, named.rule, self.mdp
        if named.stands_alone or rule.epsilon == 1:
            return chosen(terms, rule if named.stands_alone else UNIFORM, mdp)
        pair = match(mdp, named.mdp)
        policy = pair.deploy(named.greedy(terms))
        lacking = policy.undecided(mdp) & named.mdp.terminal[pair.inverse[:-1]]
        if rule.epsilon:
            policy = epsilon_greedy(mdp, completed(mdp, policy), rule.epsilon)
        _, reached = induce(mdp, completed(mdp, policy), self.setting.horizon).first.visited(mdp)
        if len(stuck := reached[lacking[reached]]):
            raise InputError(
                f"the model is terminal in state {quote(mdp.states[stuck[0]])}, so its "
                "policy has no action there, but a run in the environment can reach it and must "
                "choose. Give the model that state's actions, or give the policy as a table.",
                "policy",
            )
        return policy

    def examine(self, claim: Claim, fully: bool) -> Assessment:
        """Unless `fully`, only what `fit` shows."""
        pair, deployed = match(self.mdp, claim.model.mdp), self._deployed(claim.named)
        question, about, terms = self.question, self.about, self.assumptions
        problem = problem_of(self.mdp, deployed, self.setting, about=about, assumptions=terms)
        both = equivalence.compare(pair, claim.policy.at(0), self.terms.gamma, deployed.at(0))
        regret = self._regret(pair)
        if not fully:
            brief = Diagnosis(both.value_error, regret=regret)
            return Assessment(misses(problem, question, claim.ends), brief, terms)
        own = best_interval(problem, question)
        found = tightened(misses(problem, question, claim.ends), claim.ends, own, question)
        solution = None if problem.schedule.later else both.fitted.solution
        values = solution.values[problem.chain.origin] if solution else None
        notes = [_NO_REGRET] if regret is None else []
        notes += [_NO_VALUES] if both.value_error is None else []
        notes += [_BY_STEP] if problem.schedule.later else []
        corrected, real = residual_form(problem, question, values), profile(problem, question, own)
        return Assessment(found, both.diagnosis(regret), terms, corrected, real, notes)

    @cached_property
    def _best(self) -> equivalence.Backup:
        gamma = self.terms.gamma
        optimum = equivalence.plan(self.mdp, gamma, self.terms.objective)
        return equivalence.backup(self.mdp, optimum, gamma)

    def _regret(self, pair: equivalence.Match) -> float | None:
        try:
            planned = equivalence.plan(pair.model, self.terms.gamma, self.terms.objective)
            return equivalence.regret(pair, planned, self._best)
        except InputError:
            if self.terms.gamma < 1:
                raise
            return None


def fixed_methods(names: Sequence[str]) -> tuple[str, ...]:
    """Those that give fixed ends for any chain."""
    table = methods.records(names)
    general = {m.name for m in table if issubclass(Problem, m.subject) and not m.sampled}
    return tuple(name for name in names if name in general)


def best_interval(problem: Problem, question: Question, names: Sequence[str] = ()) -> Interval:
    """The one that `run` would report."""
    chosen = fixed_methods(names)
    asked = replace(question, methods=chosen) if chosen else question
    intervals, _ = methods.apply(problem, asked)
    return methods.best_of(problem, question, intervals.values())


def misses(problem: Problem, question: Question, claimed: Range) -> tuple[Range, Range]:
    """Bounds on P(R < low) and P(R > high), refined further while the verdict is in doubt."""
    check_delta(question.delta)
    cdf, found = problem.cdf(question), {-1: Range(0.0, 0.0), 1: Range(0.0, 0.0)}
    cdf.noise = question.tolerance * math.sqrt(question.alpha)  # Far below alpha, few digits count.
    ends = {sign: x for sign, x in ((-1, claimed.low), (1, claimed.high)) if math.isfinite(x)}
    found |= {sign: cdf.probabilities(sign, [end])[0].bounds for sign, end in ends.items()}
    for sign in _TURNS * list(ends):
        if sign in ends and judged(found[-1], found[1], question.delta)[0] == "undecided":
            own, left = found[sign], question.delta - (found[-sign].low + found[-sign].high) / 2
            # Each may be clear of what the other leaves, and their sum still be in doubt.
            against = left if own.low <= left < own.high else own.low
            found[sign] = cdf.probability(sign, ends[sign], against)[0]
            if cdf.out_of_work:
                del ends[sign]
    return found[-1], found[1]


def judged(below: Range, above: Range, delta: float) -> tuple[Verdict, Range]:
    """The verdict, and bounds on the coverage. It goes by the misses: 1 - delta may round to 1."""
    least = -sum_up(-below.low, -above.low)
    most = sum_up(below.high, allowance("audit: the union of two misses", above.high))
    coverage = Range(max(0.0, -float(sum_up(most, -1.0))), float(sum_up(1.0, -least)))
    return "holds" if most <= delta else "fails" if least > delta else "undecided", coverage


def tightened(
    found: tuple[Range, Range], claimed: Range, own: Interval, question: Question
) -> tuple[Range, Range]:
    """An end at or beyond that of the environment's `own` interval misses no more than it may."""
    outside = claimed.low <= own.low, claimed.high >= own.high
    allowed = [question.alpha if sign in SIGNS[question.side] else 0.0 for sign in (-1, 1)]
    below, above = (
        Range(min(miss.low, most), min(miss.high, most)) if beyond else miss
        for miss, beyond, most in zip(found, outside, allowed, strict=True)
    )
    return below, above


def residual_form(problem: Problem, question: Question, values: Floats | None) -> Interval:
    """Theorems 1 and 2 on the environment's `problem`, with W = values in each of its states.

    bounds/martingale.py pays for the residual of whatever W it is given. Without values, as where
    they diverge, it takes the environment's own.
    """
    basis: tuple[str, ...] = ()
    if values is not None:
        # With gamma = 1 and no horizon, the argument needs W = 0 where the run has finished.
        values, basis = np.where(problem.chain.finished, 0.0, values), (RESIDUAL_FORM,)
    martingale = decompose(problem, question, values)
    intervals = [theorem(problem, question, martingale) for theorem in (azuma, freedman)]
    found = methods.best_of(problem, question, intervals)
    terms = found.assumptions + basis
    return replace(found, assumptions=terms, radius=None, radius_around_value=None)
