"""What a model's interval is worth in an environment whose law is known, and how to correct it."""

import math
from collections.abc import Sequence
from contextlib import suppress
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
from returnci.core.command_results import Diagnosis, Profile, Residual, Verdict
from returnci.core.errors import InputError, quote
from returnci.core.results import About, Interval, Range, Setting
from returnci.core.settings import SIGNS, Question
from returnci.law.cdf import CdfBounds
from returnci.learning import equivalence
from returnci.learning.equivalence import carried, completed, match
from returnci.model.mdp import MDP, check_stationary, horizon_notes
from returnci.model.policy import Policy, epsilon_greedy, uniform
from returnci.model.schedule import induce
from returnci.numerics import graph
from returnci.numerics.segments import Floats
from returnci.numerics.work import OverBudget
from returnci.pipeline import methods
from returnci.solver.rules import Rule, Terms
from returnci.systems.finite.model import Model

_ORDERS = (1, 2, 10, 100)  # of the residuals shown; the bounds hold at any orders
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
# A miss below this share of one tail's allowance is not refined. Only speed and width rest on it.
_NEGLIGIBLE = 1e-3
RESIDUAL_FORM = (
    "The residual form: the model's values centre the return, and their residual, K and sigma are "
    "taken under the environment. It holds however wrong the model is."
)


@dataclass(frozen=True)
class Assessment:
    """What an environment makes of one model and policy."""

    misses: tuple[Range, Range]  # bounds on the chance of falling below, and above, the claim
    diagnosis: Diagnosis
    corrected: Interval | None = None
    profile: Profile = Profile(None, None, None, None, None)  # noqa: RUF009
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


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


def optimum_of(terms: Terms, rule: Rule, mdp: MDP) -> Policy:
    """The optimum that the rule rests on. `terms` hold the environment's horizon."""
    horizon = rule.planning_horizon(terms.horizon or math.inf)
    return equivalence.plan(mdp, terms.gamma, terms.objective, horizon)


def chosen(terms: Terms, rule: Rule, mdp: MDP) -> Policy:
    return rule.on(mdp, terms.horizon or math.inf, lambda: optimum_of(terms, rule, mdp))


def problem_of(mdp: MDP, policy: Policy, setting: Setting, **about: Any) -> Problem:
    """It refuses a policy that leaves out a state that a run reaches."""
    found = induce(mdp, policy, setting.horizon)
    return Problem(found.first, setting.gamma, setting.horizon, later=found.later, **about)


def profile(problem: Problem, question: Question, interval: Interval) -> Profile:
    found = problem.shared(decompose, question).statistics
    ends = Range(interval.low, interval.high)
    return Profile(problem.law.mean, problem.law.std, found.K, found.sigma, ends)


class KnownEnvironment:
    seen: Floats | None = None
    doubt: float | None = None

    def __init__(self, source: Model, terms: Terms, question: Question) -> None:
        check_stationary(source.posed(terms), "this command")
        horizon = source.horizon(terms)
        self.terms, self.question, self.mdp = replace(terms, horizon=horizon), question, source.mdp
        self.notes = (*source.notes, *self.mdp.notes, *horizon_notes(self.mdp, terms.horizon or 0))
        titles = source.titles(terms.rule.title)
        self.setting = Setting(
            *titles[:3],
            terms.gamma,
            horizon,
            question.delta,
            question.side,
            label=question.label,
            unit=question.unit,
        )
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
        if named.stands_alone:
            return chosen(terms, rule, mdp)
        pair = match(mdp, named.mdp)
        if rule.kind == "epsilon_greedy":
            if rule.epsilon == 1:
                return uniform(mdp)
            given = pair.deploy(optimum_of(terms, rule, named.mdp))
            decided = ~given.undecided(mdp)[mdp.row_state]
            policy = epsilon_greedy(mdp, given, rule.epsilon)
            policy = policy.map(lambda phase: Policy(phase.weights * decided))
        else:
            policy = pair.deploy(named.policy)
        lacking = policy.undecided(mdp) & named.mdp.terminal[pair.inverse[:-1]]
        if lacking.any():
            phases = [policy.at(0), *(phase for _, phase in policy.later)]
            blend = Policy(np.mean([phase.weights for phase in phases], axis=0))
            moves = equivalence.backup(mdp, completed(mdp, blend), terms.gamma).matrix
            lacking &= graph.reachable_from(moves, np.append(mdp.start > 0, False))[:-1]
        if lacking.any():
            state = mdp.states[int(lacking.argmax())]
            raise InputError(
                f"the model is terminal in state {quote(state)}, so its "
                "policy has no action there, but a run in the environment can reach it and must "
                "choose. Give the model that state's actions, or give the policy as a table.",
                "policy",
            )
        return policy

    def examine(
        self, model: MDP, policy: Policy, claimed: Range, named: NamedPolicy, fully: bool
    ) -> Assessment:
        """`policy` is the model's version of `named`. Unless `fully`, only what `fit` shows."""
        terms, pair, deployed = self.terms, match(self.mdp, model), self._deployed(named)
        question = self.question
        problem = problem_of(
            self.mdp, deployed, self.setting, about=self.about, assumptions=self.assumptions
        )
        both = equivalence.compare(pair, policy.at(0), terms.gamma, deployed.at(0))
        brief = Diagnosis(value_error=both.value_error, regret=self._regret(model))
        if not fully:
            return Assessment(
                misses(problem, question, claimed), brief, assumptions=self.assumptions
            )
        own = best_interval(problem, question)
        found = misses(problem, question, claimed)
        values = None if problem.later else both.fitted.solution
        corrected = residual_form(
            problem, question, values.values[problem.chain.origin] if values else None
        )
        notes = [] if brief.regret is not None else [_NO_REGRET]
        notes += [] if both.value_error is not None else [_NO_VALUES]
        notes += [_BY_STEP] if problem.later else []
        return Assessment(
            tightened(found, claimed, own, question),
            _diagnose(both, brief),
            corrected,
            profile(problem, question, own),
            self.assumptions,
            tuple(notes),
        )

    @cached_property
    def _best(self) -> equivalence.Backup:
        gamma = self.terms.gamma
        optimum = equivalence.plan(self.mdp, gamma, self.terms.objective)
        return equivalence.backup(self.mdp, optimum, gamma)

    def _regret(self, model: MDP) -> float | None:
        try:
            planned = equivalence.plan(model, self.terms.gamma, self.terms.objective)
            pair = match(self.mdp, model)
            if pair.deploy(planned).undecided(self.mdp).any():
                return None
            return equivalence.regret(pair, planned, self._best)
        except InputError:
            if self.terms.gamma < 1:
                raise
            return None


def _diagnose(both: equivalence.Discrepancy, brief: Diagnosis) -> Diagnosis:
    true, fitted, gamma = both.true.solution, both.fitted.solution, both.true.gamma
    brief = replace(brief, kl=both.divergence)
    if true is None or fitted is None:
        return brief
    residuals = tuple(
        Residual(k, both.residual(fitted.values, k), both.residual(true.values, k)) for k in _ORDERS
    )
    if gamma == 1:
        return replace(brief, residuals=residuals)
    bounds = [both.value_bounds(order) for order in _ORDERS]
    return replace(
        brief,
        residuals=residuals,
        value_error_bounds=Range(max(b.low for b in bounds), min(b.high for b in bounds)),
        pinsker_bound=both.pinsker(true.values) / (1 - gamma),
    )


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


def between(below: Range, above: Range) -> Range:
    """From bounds on the chance of each miss to bounds on that of neither, rounded outward."""

    def rest(first: float, second: float, toward: float) -> float:
        rounded = math.fsum([1, -first, -second])
        lost = math.fsum([1, -first, -second, -rounded])
        beyond = allowance("audit: rounding of coverage", math.nextafter(rounded, toward), rounded)
        return beyond if lost * toward > 0 else rounded

    return Range(
        max(rest(below.high, above.high, -2), 0.0), min(rest(below.low, above.low, 2), 1.0)
    )


def verdict(below: Range, above: Range, delta: float) -> Verdict:
    """Judged on the misses, since 1 - delta may round to 1."""
    less, more = sorted((below.high, above.high))
    if math.fsum([more, allowance("audit: the union of two misses", less), -delta]) <= 0:
        return "holds"
    return "fails" if math.fsum([below.low, above.low, -delta]) > 0 else "undecided"


def misses(problem: Problem, question: Question, claimed: Range) -> tuple[Range, Range]:
    """Bounds on P(R < low) and P(R > high), refined further while the verdict is in doubt."""
    check_delta(question.delta)
    ends, exact = {-1: claimed.low, 1: claimed.high}, problem.cdf(question)
    found, laws = {-1: Range(0.0, 0.0), 1: Range(0.0, 0.0)}, {}
    for sign, end in ends.items():
        if math.isinf(end):
            continue
        if exact.atoms is None and (rare := _negligible(problem, question, sign, end)):
            found[sign] = rare
            continue
        # Both ends may lie in one tail, where the first would use up the budget of the second.
        laws[sign] = exact if exact.atoms else _afresh(problem, question, question.alpha)
        found[sign] = laws[sign].probability(sign, end)[0]
    for sign, law in laws.items():
        if verdict(found[-1], found[1], question.delta) == "undecided":
            left = question.delta - (found[-sign].low + found[-sign].high) / 2
            found[sign] = law.probability(sign, ends[sign], against=left)[0]
    return found[-1], found[1]


def _afresh(problem: Problem, question: Question, alpha: float) -> CdfBounds:
    """For a law that is already known to have too many atoms to list."""
    return CdfBounds(problem.law, alpha, question.tolerance, question.budget, list_atoms=False)


def _negligible(problem: Problem, question: Question, sign: int, end: float) -> Range | None:
    """Chernoff's bound on a miss, if it is too small for its digits to be worth any work."""
    level = _NEGLIGIBLE * question.alpha
    with suppress(OverBudget):
        if sign * end >= sign * _afresh(problem, question, level).chernoff(sign):
            return Range(0.0, allowance("audit: a negligible miss", level))
    return None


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
    return Interval(
        found.low, found.high, found.method, found.about, terms, _possible=found._possible
    )
