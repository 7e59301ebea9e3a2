"""An environment of which there is only a log, as `fit` and `audit` test a model against it.

Every bound here holds whenever the confidence sets do, for all policies, functions and thresholds
at once. So the model may have been fitted to the same log.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from returnci.checks.known_environment import RESIDUAL_FORM, Assessment, Claim, NamedPolicy, chosen
from returnci.core import findings
from returnci.core.allowances import allowance
from returnci.core.command_results import Diagnosis, Profile
from returnci.core.errors import InputError, NotApplicable, listing
from returnci.core.results import About, Interval, Range
from returnci.core.settings import Question
from returnci.learning import equivalence
from returnci.learning.target import frequencies
from returnci.model.labels import find
from returnci.model.mdp import MDP
from returnci.model.policy import Policy, uniform
from returnci.numerics import segments
from returnci.numerics.discount import discounted_steps
from returnci.numerics.segments import EPS, Floats, Ints
from returnci.numerics.work import OPERATIONS, STEP_COST, OverBudget
from returnci.samples import drift, log_policy, worst_case
from returnci.samples.confidence_sets import UncertainChain
from returnci.samples.epistemic import Theorem6, innovations, martingale_radii
from returnci.samples.log import Log
from returnci.samples.log_policy import counted_model
from returnci.samples.log_subject import LogSubject, log_subject
from returnci.samples.robust import robust, steps_that_matter
from returnci.samples.worst_case import WorstTail
from returnci.solver.rules import LOGGED, UNIFORM, Terms, needs_stationary

_UNKNOWN = "A log does not give the regret, the residuals or the divergence, so none is shown."
_NO_ACTIONS = (
    "The log and the model have no actions in common, so the bounds are for the policy that "
    "produced the log."
)
# Only speed and width rest on these, and on the estimate of the work.
_WORK_SHARE = 0.25
_FEWEST_CELLS, _MOST_CELLS, _MOST_NUMBERS = 8, 16_384, 4e6


class LoggedEnvironment:
    about: About = "environment"

    def __init__(self, log: Log, title: str, terms: Terms, question: Question) -> None:
        self.terms, self.question, self._whole = terms, question, log
        if log.not_markov:
            raise NotApplicable(log.not_markov, "model", "truncation")
        chain = log_subject(log, title, replace(terms, rule=LOGGED), question.delta)
        self._log, self._as_logged, self._drift = log.counted, chain, drift.of(chain, question)
        self.setting, self.notes = chain.setting(question), (*chain.notes, _UNKNOWN)
        self.doubt, start, going = chain.doubt, chain.start, chain.sets.going
        self._start = np.bincount(start.states, start.estimate, len(self._log.states)).astype(float)
        worst = going.low if terms.objective == "maximize" else going.high
        self.mdp, self.seen = counted_model(self._log, self._start, worst, once=False)
        self._tails: dict[bytes, dict[int, WorstTail]] = {}

    def started(self, model: MDP) -> MDP:
        """Unless the log lists its states, the model may have others."""
        equivalence.check_states(self._log.states, model.states, more=not self._log.known.listed)
        return replace(model, start=np.append(self._start, 0)[self._places(model)])

    def own_policy(self) -> Policy:
        return self.policy_in(self.mdp)

    def policy_in(self, model: MDP) -> Policy:
        if self.terms.rule.kind != "logged":
            return equivalence.completed(model, chosen(self.terms, self.terms.rule, model))
        if len(model.row_action) == len(model.states):
            return uniform(model)
        if self._log.action is None:
            raise InputError(
                "the log has no `action` column, so the model cannot follow its policy. "
                "Give the `policy` that produced the log.",
                "policy",
            )
        return equivalence.carried(self.mdp, frequencies(self.mdp, self.seen), model)

    def examine(self, claim: Claim, fully: bool) -> Assessment:
        """The bounds are for the named policy, of which the model's may be only an estimate."""
        question, model, named, notes = self.question, claim.model.mdp, claim.named, list[str]()
        if claim.policy.later:
            raise needs_stationary("a log")
        nameless = len(model.actions) == 1 and model.actions[0] not in self._log.actions
        of_log = named.rule.kind == "uniform" or (named.stands_alone and not named.by_model)
        chain, logged = self._as_logged, named.rule.kind == "logged"
        if logged or self._log.action is None or (nameless and not of_log):
            findings.refuse(self._drift)  # Another policy's bounds need no fixed logging policy.
            if not logged and (len(model.actions) > 1 or self._log.actions):
                notes.append(_NO_ACTIONS)
            key = b""
        else:
            if not nameless:
                self._check_actions(model, claim.policy)
            weight = self._weights(named)
            chain = replace(self._by_action, sets=self._by_action.all_sets.under(weight))
            key = weight.tobytes()
        if key not in self._tails:
            self._tails[key] = {sign: whole_tail(chain, question, sign) for sign in (-1, 1)}
        missed = worst_misses(self._tails[key], claim.ends)
        terms = (
            f"The bounds on coverage hold for every law that the log leaves open. That set is "
            f"wrong with probability at most {self.doubt:.3g}.",
            *chain.assumptions,
        )
        if not fully:
            return Assessment(missed, Diagnosis(), terms)
        places = self._places(model)
        solution = equivalence.backup(model, claim.policy, self.terms.gamma).solution
        own = np.zeros(len(places)) if solution is None else solution.values[:-1]
        values = np.zeros(chain.sets.size)  # Any function will do, so the rest share one value.
        values[places] = own
        corrected = bound = std = ends = errors = None
        try:
            corrected, bound, std = residual_form(chain, question, values)
        except NotApplicable as error:
            notes.append(f"There is no corrected interval: {error}")
        try:
            direct = robust(chain, question)
            ends = Range(direct.low, direct.high)
        except NotApplicable as error:
            notes.append(f"The log gives no interval of its own: {error}")
        try:
            low, high = (each[places] for each in Theorem6(chain, question).bracket)
            least = float(np.maximum(low - own, own - high)[model.start > 0].max(initial=0))
            errors = Range(least, float(np.maximum(high - own, own - low).max()))
        except NotApplicable as error:
            notes.append(f"There are no bounds on the value error: {error}")
        diagnosis = Diagnosis(value_error_bounds=errors if solution else None)
        profile = Profile(None, None, bound, std, ends)
        return Assessment(missed, diagnosis, terms, corrected, profile, notes)

    def _places(self, model: MDP) -> Ints:
        """Where the sets hold each of the model's states. All that the log lacks share the last."""
        found = find(model.states, self._log.states)
        return np.where(found < 0, len(self._log.states), found)

    @cached_property
    def _by_action(self) -> LogSubject:
        """The start and the terms for any policy but the logged one."""
        terms = replace(self.terms, rule=UNIFORM)
        return log_subject(self._whole, "", terms, self.question.delta)

    def _taken(self, model: MDP, policy: Policy) -> tuple[Ints, Ints, Ints]:
        """The model's rows that the policy takes in the log's states, and their pairs there."""
        state = find(model.states, self._log.states)[model.row_state]
        rows = np.flatnonzero(policy.weights * (state >= 0) * ~model.terminal[model.row_state])
        return rows, state[rows], find(model.actions, self._log.actions)[model.row_action[rows]]

    def _check_actions(self, model: MDP, policy: Policy) -> None:
        rows, _, action = self._taken(model, policy)
        if names := [model.actions[a] for a in np.unique(model.row_action[rows[action < 0]])]:
            raise InputError(
                f"the actions do not match: the policy takes {listing(names)}, and the log has "
                f"only {listing(self._log.actions)}. Use the log's names, or log that action too.",
                "model",
            )

    def _weights(self, named: NamedPolicy) -> Floats:
        """Where the policy gives no action, the log's only one or else the state's blank row."""
        sets, rule = self._by_action.all_sets, named.rule if named.stands_alone else UNIFORM
        as_run, _ = log_policy.weigh(replace(self.terms, rule=rule), self._log, sets)
        if named.stands_alone:
            return as_run
        greedy, weight = named.greedy(self.terms), np.zeros(len(sets.weight))
        rows, state, action = self._taken(named.mdp, greedy)
        np.add.at(weight, sets.rows(state, action), greedy.weights[rows])
        idle = np.flatnonzero(segments.sums(weight, sets.first_row) == 0)
        weight[sets.rows(idle, np.full(len(idle), 0 if len(sets.actions) == 1 else -1))] = 1
        return (1 - named.rule.epsilon) * weight + named.rule.epsilon * as_run


def whole_tail(chain: UncertainChain, question: Question, sign: int) -> WorstTail:
    """The whole tail at once, on a grid over every possible return."""
    chain = chain.for_tails
    sets, gamma, steps = chain.sets, chain.gamma, steps_that_matter(chain, question)
    entries = len(sets.rewards) // 2 - 1 + len(sets.members)
    column, allowed = sets.boxes.cost + 10 * entries, _WORK_SHARE * OPERATIONS * question.budget
    if (needed := steps * (_FEWEST_CELLS * column + STEP_COST)) > allowed:
        raise OverBudget(
            f"following {steps:,} steps through the log's outcomes is past the work budget. "
            f"Set `budget: {math.ceil(question.budget * needed / allowed)}`, or a shorter horizon.",
            "budget",
        )
    cells = max(_FEWEST_CELLS, min(_MOST_CELLS, allowed / steps / column, _MOST_NUMBERS / entries))
    length = steps if gamma == 1 else chain.horizon
    least, most = (max(chain.greatest(side, length), 0) for side in (-sign, sign))
    unit = 2.0 ** math.ceil(math.log2(max((least + most) / cells, 1e-300)))
    grid = worst_case.tail_grid(chain, sign, steps, unit, Range(-least, most), shrinking=True)
    found = worst_case.worst_tail(chain, sign, grid)
    # Validity: a chance that has underflowed must not read as certain coverage.
    return replace(found, chance=np.maximum(found.chance, allowance("audit: underflow", 1e-300)))


def worst_misses(tails: Mapping[int, WorstTail], claimed: Range) -> tuple[Range, Range]:
    """Bounds on P(R < low) and P(R > high)."""

    def bounds(sign: int, end: float) -> Range:
        low, high = worst_case.band(lambda s, levels: tails[s].beyond(levels), sign, np.array(end))
        return Range(float(low), float(high))

    return bounds(-1, claimed.low), bounds(1, claimed.high)


def residual_form(
    chain: UncertainChain, question: Question, values: Floats
) -> tuple[Interval, float, float]:
    """The residual form with W = values in each state of the sets, and its K and sigma."""
    gamma, horizon, here = chain.gamma, chain.horizon, chain.reachable
    if gamma == 1 and math.isinf(horizon):
        raise NotApplicable("at gamma = 1 a log does not bound the length of a run. Set a horizon.")
    step = innovations(chain.sets, gamma, values)
    bound, std = step.largest(chain)
    found = martingale_radii(chain, bound, std, chain.alpha(question))
    method = min(found, key=found.__getitem__)
    residual = np.append(chain.met(step.residual_low), chain.met(step.residual_high))
    steps = allowance("correction: a residual at every step", discounted_steps(gamma, horizon), 1)
    drift, centre = residual * steps, chain.centre(values)
    size = found[method] + np.abs(drift).max() + 2 * np.abs(values[here]).max()
    # Validity: 32 EPS covers the few operations that make the radius and the ends.
    error = chain.summing(horizon) + 32 * EPS
    radius = found[method] + allowance("correction: rounding", error * size)
    ends = Range(centre.low + drift.min() - radius, centre.high + drift.max() + radius)
    basis = (RESIDUAL_FORM, "They are the largest over the laws that the log leaves open.")
    return chain.interval(method, question, ends, basis), bound, std
