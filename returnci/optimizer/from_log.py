"""The policy with the best floor, or the least chance of a miss, that a log can prove.

The confidence sets have a row for each state and action that was tried, and their shares of delta
depend on no policy. So they hold for all policies at once, and one may be chosen on the same log.
The best action against the worst law suggests policies by state, which `robust` then bounds.
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from returnci.bounds.subject import Subject
from returnci.core import findings
from returnci.core.command_results import Optimized
from returnci.core.errors import InputError, NotApplicable, quote
from returnci.core.results import Range
from returnci.core.settings import SIGNS, Question
from returnci.model.mdp import MDP
from returnci.model.tracking import TrackingPolicy
from returnci.numerics import segments
from returnci.numerics.segments import Floats
from returnci.optimizer.best import Goal
from returnci.optimizer.optimization import Option
from returnci.pipeline.methods import answer
from returnci.samples import drift, log_policy, robust, worst_case
from returnci.samples.log import Log
from returnci.samples.log_subject import LogSubject, log_subject
from returnci.samples.sampled_tails import CONFIDENCE
from returnci.solver.rules import UNIFORM, Terms
from returnci.solver.stepwise import best_policy

# Only the choice of candidates and the notes rest on these: the chances of a miss up to which a
# target counts, as multiples of the one that is allowed, and the pairs that are named.
_LEVELS, _NAMED = np.array([1, 4, 16]), 5
_LEARNING = (
    "If the system did not change, but the logging policy did, name another `policy` as the "
    "baseline, such as `uniform`."
)
_BEHIND = (
    "The log proves less for this policy than for the baseline, so it gives no reason to change. "
    "More data may."
)
_NO_BOUND = (
    "Data cannot prove that no other policy is better. The means are estimates from the log's "
    "frequencies. The policy has an action only for the states in which the log shows one."
)


class _Proved(NamedTuple):
    score: float  # greater is better
    mean: float  # times the same sign
    weight: Floats
    assumptions: tuple[str, ...] = ()


def optimized(
    log: Log, title: str, baseline: Subject, terms: Terms, question: Question, goal: Goal
) -> Optimized:
    """`baseline` is the return under the config's policy. Its bound plays no part in the choice."""
    if goal.criterion != "floor":
        raise NotApplicable(
            f"from a log, the best {'CVaR' if goal.criterion == 'cvar' else 'mean'} is not sought. "
            "Ask for the best floor, or for the least chance of missing a limit."
        )
    if log.action is None:
        problem = "the log has no `action` column, so it shows only the logged policy. Add one."
        raise InputError(problem, "model", "path")
    question, sure = goal.asked(question, terms.objective), question.confidence
    sure = sure if goal.limit is None else sure or CONFIDENCE
    own = replace(terms, rule=UNIFORM, objective=goal.direction(terms.objective))
    base = log_subject(log, title, own, question.delta, None, sure)
    search = _LogSearch(base, question, goal.limit)
    base.check_markov()
    findings.refuse(base.notes)
    drifted = drift.of(baseline, question)  # Only the logged policy has its returns in the log.
    findings.refuse([findings.reworded(note, f"{note} {_LEARNING}") for note in drifted])
    notes = [*base.notes, *drifted]
    best = search.best()
    chosen, sign = search.under(best.weight), -search.bad
    if best.score <= (-1.0 if goal.limit is not None else -chosen.greatest(-sign, chosen.horizon)):
        raise NotApplicable(search.too_little(), "model", "path")
    known = search.as_run(baseline)
    notes += [*[_BEHIND] * (best.score < known), *chosen.remarks(question, ["robust"]), _NO_BOUND]
    usual = search.logged
    if terms.rule.kind not in ("logged", "target"):
        usual = log_policy.weigh(terms, log.counted, search.sets)[0]
    mean = math.nan if terms.rule.kind == "target" else search.mean(usual)
    found = Option(best.score, best.mean, search.policy(best.weight))
    return goal.result(
        *(terms, found, Option(known, mean), (None, None), notes),
        delta=question.delta,
        about=chosen.about,
        assumptions=best.assumptions,
        policy=found.policy,
        setting=baseline.setting(question),
        _exact=False,
    )


class _LogSearch:
    def __init__(self, base: LogSubject, question: Question, limit: float | None) -> None:
        """`base` may be under any policy."""
        self.base, self.question, self.limit = base, question, limit
        self.sets, (self.bad,) = base.all_sets, SIGNS[question.side]
        samples, first = self.sets.samples, self.sets.first_row
        total = segments.spread_out(segments.sums(samples, first), first)
        # The log's own frequencies. Where it has none, the blank row.
        self.logged = np.where(total > 0, samples / np.maximum(total, 1), 1.0)

    def under(self, weight: Floats) -> LogSubject:
        """The sets were built with the question's confidence."""
        subject = replace(self.base, sets=self.sets.under(weight))
        return replace(subject, rebuilt=lambda _: subject)

    def _taking(self, merit: Floats) -> Floats:
        """The weights of the tried row with the most merit in each state."""
        tried = np.where(self.sets.samples > 0, merit, -np.inf)
        rows = segments.argmaxima(tried, self.sets.first_row)
        return np.bincount(rows, minlength=len(merit)).astype(float)

    @cached_property
    def _counted(self) -> MDP:
        base, worst = self.base, self.sets.going.low if self.bad < 0 else self.sets.going.high
        start = np.bincount(base.start.states, base.start.estimate, len(base.log.states))
        log, for_ever = base.log.counted, worst / (1 - base.gamma) if base.gamma < 1 else worst
        return log_policy.counted_model(log, start.astype(float), for_ever, once=True)[0]

    @cached_property
    def _richest(self) -> Floats:
        """The first actions of the counted model's optimum or, if it has none, the commonest."""
        base, mdp, merit = self.base, self._counted, self.logged.copy()
        with suppress(InputError):
            found = best_policy(mdp, base.gamma, base.horizon, base.terms.objective).policy
            merit[self.sets.rows(mdp.row_state, mdp.row_action)] += 2 * found.weights
        return self._taking(merit)

    @cached_property
    def _rewards(self) -> Floats:
        log, samples = self.base.log.counted, self.sets.samples
        assert log.action is not None
        rows = self.sets.rows(log.state, log.action)
        return np.bincount(rows, log.reward, len(samples)) / np.maximum(samples, 1)

    def mean(self, weight: Floats) -> float:
        by_state = segments.sums(weight * self._rewards, self.sets.first_row)
        return -self.bad * float(self.under(weight).gaps.visits @ by_state)

    def _proved(self, weight: Floats) -> _Proved:
        subject, mean = self.under(weight), self.mean(weight)
        if self.limit is not None:
            tails = subject.tails(self.question)
            chance = tails.against(self.bad, self.limit, self.question.delta).bounds.high
            sure = f"The bound holds with confidence {100 * (tails.confidence or CONFIDENCE):g}%"
            return _Proved(-chance, mean, weight, (*tails.assumptions, f"{sure}, over the log."))
        with suppress(NotApplicable):  # A run may pay for ever.
            ends = robust.robust(subject, self.question)
            return _Proved(ends.low if self.bad < 0 else -ends.high, mean, weight, ends.assumptions)
        return _Proved(-math.inf, mean, weight)

    def as_run(self, subject: Subject) -> float:
        """What `run` or `certify` proves of another policy."""
        with suppress(NotApplicable):
            if self.limit is not None:
                findings.refuse(subject.notes)
                tails = subject.tails(self.question)
                return -tails.against(self.bad, self.limit, self.question.delta).bounds.high
            ends = answer(subject, self.question).best
            return ends.low if self.bad < 0 else -ends.high
        return -math.inf if self.limit is None else -1.0

    def best(self) -> _Proved:
        first = self._proved(self._richest)
        others = *self._suggested(first), self._taking(self.logged), self.logged
        weights = {each.tobytes(): each for each in others}
        weights.pop(first.weight.tobytes(), None)
        found = [first, *map(self._proved, weights.values())]
        return max(found, key=lambda each: (each.score, each.mean))

    def _suggested(self, known: _Proved) -> list[Floats]:
        """Each state takes the row with the least risk over the targets that are within reach."""
        question, bad, first = self.question, self.bad, self.sets.first_row
        chain = replace(self.base, sets=self.sets).for_tails
        both = self._richest, self.logged
        steps = max(robust.steps_that_matter(self.under(each), question) for each in both)
        floor = known.score if self.limit is None else -bad * self.limit
        sought = Range(-math.inf if self.limit is None else -floor, -floor)
        bulk = Range(0, 2 * abs(known.mean - floor))
        if (grid := robust.grid_for(chain, question, bad, steps, bulk, sought)) is None:
            return []
        apart = question.confidence or self.limit is not None
        alpha = question.delta if apart else chain.alpha(question)
        levels = np.append((alpha * _LEVELS).clip(max=0.5), 1.0)
        risks = np.zeros((len(levels), len(self.logged)))

        def best_action(by_row: Floats) -> Floats:
            least = -segments.maxima(-by_row, first)
            for total, level in zip(risks, levels, strict=True):
                total += (by_row * segments.spread_out(least <= level, first)).sum(axis=1)
            return least

        worst_case.worst_tail(chain, bad, grid, best_action)
        # A state with no target within one level is left to the next.
        for lower, higher in zip(risks[-2::-1], risks[:0:-1], strict=True):
            np.copyto(lower, higher, where=~segments.maxima(lower > 0, first)[self.sets.row_state])
        return [self._taking(-each * (1 - 1e-9 * self._richest)) for each in risks]

    def policy(self, weight: Floats) -> TrackingPolicy:
        sets, rows = self.sets, np.flatnonzero((weight > 0) & (self.sets.samples > 0))
        state, chances = sets.row_state[rows], None if (weight[rows] == 1).all() else weight[rows]
        earned, action = np.full(len(rows), -np.inf), sets.row_action[rows]
        return TrackingPolicy(self._counted, state, 0 * state, earned, action, chances, True)

    def too_little(self) -> str:
        """It names the pairs whose sets are widest along the runs of the counted optimum."""
        sets, chosen = self.sets, self.under(self._richest)
        doubt = (1 - segments.sums(sets.boxes.lower, sets.boxes.first)) * self._richest
        doubt *= chosen.gaps.visits[sets.row_state]
        named = []
        for row in np.argsort(-doubt, kind="stable")[: min(_NAMED, np.count_nonzero(doubt))]:
            state, count = quote(sets.states[sets.row_state[row]]), sets.samples[row]
            how = f"action {quote(sets.actions[sets.row_action[row]])}" if count else "any action"
            named.append(f"state {state} with {how} ({count:,} samples)")
        what = "a better return than the worst possible"
        if self.limit is not None:
            what = "any chance of keeping to the limit"
        problem = f"for no policy chosen from it does the log prove {what}."
        needs = f"More data are needed most for {', '.join(named)}."
        return " ".join([problem, needs, *chosen.remarks(self.question, ["robust"])[1:]])
