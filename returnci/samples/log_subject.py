"""The subject for a log of transitions: its confidence sets, and also its episodes."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from returnci.bounds.subject import Sample, Summary
from returnci.core.allowances import allowance
from returnci.core.errors import InputError, NotApplicable, listing, quote
from returnci.core.results import Columns, Interval, Titles
from returnci.core.settings import Question
from returnci.model import probability
from returnci.model.labels import find, named
from returnci.numerics import segments
from returnci.numerics.discount import discounted_steps
from returnci.numerics.segments import Floats
from returnci.samples import inference, log_policy, sampled_tails
from returnci.samples.confidence_sets import (
    ConfidenceSets,
    OwnValues,
    StartSet,
    UncertainChain,
    data_ledger,
)
from returnci.samples.epistemic import Theorem6
from returnci.samples.listed import completed
from returnci.samples.log import Episodes, Log, episodes
from returnci.samples.robust import RobustTails
from returnci.samples.sampled_tails import CONFIDENCE, EmpiricalTails, SampledTails
from returnci.solver.rules import Terms

# Episodes are fragments if, on average, more than this share of the discount is left when they
# stop. Like every choice of method here, it looks at how episodes stop and never at a reward.
_FRAGMENTS = 0.05
# Only the notes rest on these.
_MOST_STEPS, _NAMED = 2_000, 3
_MARKOV = (
    "The system is Markov in the logged state and does not change, and no row was left out of the "
    "log for what happened in it."
)
_TOGETHER = "The probability is over the log and the new run together."
_STATIONARY = "The logging policy chose by the state alone, and did not change."
_STARTS = "Each episode is logged from its first step, and starts afresh as the new run will."


class Gaps(NamedTuple):
    """By state, what limits the answer. These figures explain the width and guarantee nothing."""

    samples: Floats
    visits: Floats  # discounted, in one run of the counted model
    unseen: Floats  # the most probability of an outcome that the log lacks
    share_of_doubt: Floats  # of the probability that the sets leave open along a run


@dataclass(frozen=True, eq=False, kw_only=True)
class LogSubject(UncertainChain):
    all_sets: ConfidenceSets  # before the policy drops the rows that it does not take
    log: Log
    terms: Terms
    declared: tuple[str, ...]  # what the log's owner knows, as assumptions
    episodes: Episodes | str  # or why there are none

    def tails(self, question: Question) -> SampledTails:
        confidence = question.confidence or CONFIDENCE
        if sample := self._counted(question, confidence):
            return EmpiricalTails.of(sample, question)
        self.check_markov()
        sets = self.rebuilt(confidence).for_tails
        question = replace(question, methods=())
        return RobustTails(self.about, sets.assumptions, confidence, (), sets, question)

    def _counted(self, question: Question, confidence: float) -> Sample | None:
        """The episodes, if misses are to be counted in them. No reward plays a part in this."""
        named = "order_statistics" in question.methods
        if question.methods and not named:
            return None
        try:
            sample = self.sample(question)
        except NotApplicable:
            if named:
                raise
            return None
        runs = len(sample.least)
        if runs and (named or self.not_markov):
            return sample
        too_few = sampled_tails.upper_limit(0, runs, 1 - confidence) > question.delta
        long_runs = runs <= 1 or len(self.log.state) > 2 * runs * self.horizon
        return None if self.fragments or (too_few and long_runs) else sample

    @property
    def fragments(self) -> bool:
        """Whether the logger, and not the system, ended the episodes, and most of them early."""
        if isinstance(self.episodes, str) or self.log.ended.any():
            return False
        left = self.gamma ** np.diff(self.episodes.first) * self.episodes.cut_short(self.horizon)
        return bool(left.mean() > _FRAGMENTS)

    def unsuited(self, question: Question) -> Collection[str]:
        """Ranks say little if the one that gives an end may be held by a mere fragment."""
        if isinstance(found := self.episodes, str):
            return ()
        own = np.isin(found.start, self.start.states)
        unknown = found.cut_short(self.horizon) & own
        if self.log.known.rewards != "terminal":
            weight = self.gamma ** np.diff(found.first)
            # The discounted steps that are logged, against those that are left.
            logged = 1 - weight if self.gamma < 1 else np.diff(found.first)
            left = weight - self.gamma**self.horizon if self.gamma < 1 else self.horizon - logged
            unknown &= left > logged
        count, runs = int(unknown.sum()), int(own.sum())
        if question.confidence is None:
            reach = (count + 1) / (runs + 1)
        else:
            reach = float(sampled_tails.upper_limit(count, runs, 1 - question.confidence))
        # Where no step can lose, what a fragment has earned is already a floor.
        span, side = self.log.known.reward_range, question.side
        floor = side == "lower" or (side == "both" and question.objective == "maximize")
        harmful = span.low < 0 if floor else span.high > 0
        spoilt = count > 0 and harmful and reach > question.alpha
        return ("order_statistics",) if self.fragments or spoilt else ()

    def sample(self, question: Question) -> Sample:
        if self.terms.rule.kind != "logged":
            raise NotApplicable("the episodes show only the logged policy.")
        return self.started_alike

    @cached_property
    def started_alike(self) -> Sample:
        """The episodes that start as the new run does."""
        found, given = self.episodes, self.terms.start is not None
        if isinstance(found, str):
            raise NotApplicable(found)
        if given and len(self.start.states) > 1:
            raise NotApplicable(
                "the episodes were not started from `start`. Give one state, or none."
            )
        where = f"The new run: {self.titles.start if given else 'starting as its episodes do'}."
        terms = (*self.declared, "Each episode is logged from its first step.", where)
        kept = np.isin(found.start, self.start.states)
        return completed(found, self.gamma, self.horizon, self.greatest, terms, kept=kept)

    def summary(self, question: Question, methods: Collection[str]) -> Summary:
        theorem = self._theorem6(question, methods)
        return Summary(statistics=theorem.statistics) if theorem else Summary()

    def remarks(self, question: Question, methods: Collection[str]) -> list[str]:
        if self.not_markov:
            return [f"Each stop was taken as the end of its run. But {self.not_markov}"]
        if set(methods) <= {"order_statistics"}:
            return []
        return _advice(self, question.alpha)

    def tables(
        self, question: Question, intervals: Mapping[str, Interval]
    ) -> tuple[dict[str, Columns], list[str]]:
        sets, columns = self.sets, self.gaps._asdict()
        if theorem := self._theorem6(question, intervals):
            columns["value_low"], columns["value_high"] = theorem.bracket
        listed = {name: column[: len(sets.states)].tolist() for name, column in columns.items()}
        found: dict[str, Columns] = {"states": {"state": sets.states, **listed}}
        if len(rows := np.flatnonzero(sets.row_action >= 0)):
            found["policy"] = {
                "state": named(sets.states, sets.row_state[rows]),
                "action": named(sets.actions, sets.row_action[rows]),
                "probability": sets.weight[rows].tolist(),
                "samples": sets.samples[rows].tolist(),
            }
        return found, []

    @cached_property
    def gaps(self) -> Gaps:
        return _gaps(self)

    def _theorem6(self, question: Question, methods: Collection[str]) -> Theorem6 | None:
        used = any(name.startswith("epistemic") for name in methods)
        return self.shared(Theorem6, question) if used else None


def _gaps(chain: UncertainChain) -> Gaps:
    sets = chain.sets
    target = np.minimum(sets.target, sets.size)
    flow = segments.as_matrix(chain.counted, target, sets.first_entry, sets.size + 1).T
    here = np.bincount(chain.start.states, chain.start.estimate, sets.size)
    visits = np.zeros(sets.size)
    for _ in range(int(min(chain.horizon, _MOST_STEPS))):
        visits += here
        here = chain.gamma * (flow @ here)[:-1]
        if here.sum() < 1e-6:
            break
    else:  # What is left fades at the rate of the next step.
        rate = chain.gamma * float((flow @ here)[:-1].sum() / here.sum())
        left = chain.horizon - _MOST_STEPS
        if left > 0 and rate > 0 and (chain.gamma < 1 or math.isfinite(left)):
            visits += here * discounted_steps(min(rate, chain.gamma), left)
    open_mass = visits * sets.mixed(1 - segments.sums(sets.boxes.lower, sets.boxes.first))
    samples = segments.sums(sets.samples, sets.first_row)
    return Gaps(samples, visits, sets.mixed(sets.unseen), open_mass / (open_mass.sum() or 1))


def _advice(chain: LogSubject, alpha: float) -> list[str]:
    sets, found, known, share = chain.sets, chain.gaps, chain.log.known, chain.gaps.share_of_doubt
    most = [s for s in np.argsort(-share, kind="stable")[:_NAMED] if share[s] > 0]
    needs = ", ".join(
        f"{quote(sets.states[s])} ({found.samples[s]:,} samples, {share[s]:.0%} of the doubt)"
        for s in most
    )
    notes = [f"More data would help most in state {needs}."] if most else []
    blank = sets.row_state[sets.samples == 0]
    if len(blank := blank[found.visits[blank] > 0]):
        notes.append(
            f"The log never shows what the policy does in state "
            f"{listing((sets.states[s] for s in blank), _NAMED)}, so anything may follow there."
        )
    if (elsewhere := chain.start.box.upper[-1]) > alpha / 10:
        notes.append(
            f"Up to {100 * elsewhere:.3g}% of runs may start where no logged episode did. "
            "Give `start` if you know it."
        )
    risk = float(found.visits @ found.unseen)
    if risk < alpha / 10:
        return notes
    remedies = []
    if not known.listed and known.support is None:
        remedies.append("`states`, if you can list them all (a new one may pay the worst for ever)")
    if known.support is None:
        remedies.append("`support`, the transitions that are possible")
    if known.rewards == "random":
        remedies.append("`rewards: fixed` or `rewards: terminal`, if either is true")
    helps = f" It would help to give {'; '.join(remedies)}." if remedies else ""
    chance = f"Up to about {100 * risk:.2g}% of runs" if risk < 0.99 else "Any run"
    return [*notes, f"{chance} may meet an outcome that is not in the log.{helps}"]


def log_subject(
    log: Log,
    title: str,
    terms: Terms,
    delta: float,
    own: OwnValues | None = None,
    confidence: float | None = None,
) -> LogSubject:
    """The confidence sets take their share of `delta`, or else hold with `confidence`."""
    found: Episodes | str
    try:
        found = episodes(log)
    except NotApplicable as error:
        found = str(error)
    starts = log.state[:1] if isinstance(found, str) else found.start
    ledger, notes = data_ledger(delta, terms.start is not None, confidence), log.notes
    horizon, learned = terms.horizon or math.inf, terms.start is None and len(starts) > 1
    if not isinstance(found, str) and len(starts) > 1:
        check_endings(terms, log, found, title)
    if learned:
        doubt = allowance("sets: the start's share", ledger["start"], unpaid=delta)
        start = inference.start_set(starts, doubt, len(log.states) if log.known.listed else None)
        where = "starting as its episodes do"
    else:
        start = _given(log, log.states[starts[0]] if terms.start is None else terms.start)
        several = len(start.states) > 1
        where = f"start {quote(log.states[start.states[0]])}"
        where = f"{len(start.states):,} start states" if several else where
        if terms.start is None:
            notes += (f"The new run has the log's own {where}. Set `start` if it may not.",)
    logged = terms.rule.kind == "logged"
    doubt = allowance("sets: the rows' share", ledger["rows"], unpaid=delta)
    sets = inference.confidence_sets(log.counted, doubt, by_action=not logged)
    declared, assumptions = _declared(log), [_MARKOV if confidence else f"{_MARKOV} {_TOGETHER}"]
    if logged:
        weight, policy = sets.weight, "logged policy"
        assumptions.append(_STATIONARY)
    else:
        weight, policy = log_policy.weigh(terms, log.counted, sets)
    assumptions += declared
    if learned:
        assumptions.append(_STARTS)
    model = f"{title}, {len(log.state):,} steps, {len(log.states):,} states"
    return LogSubject(
        sets.under(weight),
        start,
        terms.gamma,
        horizon,
        assumptions=(*assumptions, f"The new run: {where}."),
        ledger=ledger,
        own=own,
        not_markov=log.not_markov,
        all_sets=sets,
        titles=Titles(model, policy, where),
        notes=notes,
        log=log,
        terms=terms,
        declared=declared,
        episodes=found,
        rebuilt=partial(log_subject, log, title, terms, delta, own),
    )


def check_endings(terms: Terms, log: Log, found: Episodes, title: str) -> None:
    """Refuse episodes that look as if they ended by themselves, with no column to say so."""
    if log.episode is None or log.terminated is not None or log.cut.any():
        return
    if not found.cut_short(terms.horizon or math.inf)[:-1].any():
        return
    last = log.next_state[np.argsort(log.episode, kind="stable")[found.first[1:] - 1]]
    # From a state that is never left anything may follow, but at least one reward does.
    span = log.known.reward_range
    stranded = not np.isin(last, log.state).any() and not span.low <= 0 <= span.high
    told = log.known.truncation is not None
    if (stranded and not told) or np.ptp(np.diff(found.first)[:-1]) > 0:
        raise InputError(
            f"{title}: episodes stop before the horizon, and nothing says whether the run ended or "
            "only the logging. Add a `terminated` column, or a `truncated` one, and mark their "
            "last rows.",
            "model",
            "path",
        )


def _given(log: Log, start: object) -> StartSet:
    named = start if isinstance(start, Mapping) else {start: 1.0}
    states, chances = find(named, log.states), np.array(list(named.values()), dtype=float)
    if (states < 0).any():
        raise InputError(
            f"start state {quote(list(named)[states.argmin()])} is not in the log. "
            f"Use one of {listing(log.states)}.",
            "start",
        )
    total = chances.sum(keepdims=True)
    if probability.misses_one(total, np.array(np.count_nonzero(chances))).any():
        problem = f"the start probabilities sum to {total[0]:.8g}. Make them sum to 1."
        raise InputError(problem, "start")
    return StartSet.given(states[chances > 0], (chances / total)[chances > 0])


def _declared(log: Log) -> tuple[str, ...]:
    known, span = log.known, log.known.reward_range
    fixed = known.rewards == "fixed"
    terms = {
        f"Every reward lies in [{span.low:g}, {span.high:g}].": known.rewards != "terminal",
        f"Only the last step pays, within [{span.low:g}, {span.high:g}].": (
            known.rewards == "terminal"
        ),
        "A state, action and next state always pay the same.": fixed and log.action is not None,
        "A state and next state always pay the same, whatever the action.": (
            fixed and log.action is None
        ),
        "There are no states but those listed.": known.listed,
        "With no `terminated` column, no step from a logged state ends a run.": (
            known.listed and log.terminated is None
        ),
        "With no `terminated` column, no logged step ended a run.": (
            not known.listed and log.terminated is None
        ),
        "A state in the support makes no transition outside it.": known.support is not None,
        "A transition always ends the run, or never does.": known.support is not None and fixed,
    }
    return tuple(term for term, assumed in terms.items() if assumed)
