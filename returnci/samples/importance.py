"""`importance`: ends for another policy from weighted episodes. It needs no Markov property.

An episode's weight is the product over its steps of the target's probability of the action taken,
over the logging policy's. The mean of the weight on any event is then at most the target's
probability of that event. It is equal if the log could take every action that the target can.
With X the weight of an episode whose return is at least x, and 0 for any other, the floor is the
greatest x at which betting rules out E X <= 1 - alpha.

If E X <= m, the product over independent draws of 1 + b (X / m - 1) is a supermartingale for any
bets b in (0, 1) that depend only on earlier draws. So is a mixture of such products. By Ville's
inequality this wealth reaches 1 / doubt with probability at most doubt. X needs no upper bound.
"""

import math
from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from returnci.bounds.subject import Method, Sample, Subject, clipped
from returnci.bounds.tails import Tails
from returnci.core.allowances import Ledger, allowance
from returnci.core.errors import InputError, NotApplicable
from returnci.core.findings import Finding
from returnci.core.results import Interval, Range
from returnci.core.settings import SIGNS, Question
from returnci.law.cdf import Bounded
from returnci.law.envelope import Envelope
from returnci.numerics.bisection import edge
from returnci.numerics.rounding import dot_error, sum_up
from returnci.numerics.segments import Floats, Mask
from returnci.samples import drift, log_policy
from returnci.samples.listed import GivenRuns, summed
from returnci.samples.log import Episodes, Log
from returnci.samples.log_subject import LogSubject
from returnci.samples.sampled_tails import CONFIDENCE, SampledTails, Tally, promise
from returnci.solver.rules import LOGGED, Terms

# The data's part of delta is this over the root of the number of episodes, and at most this
# share. Neither depends on a return, so only width rests on them.
_DOUBT, _MOST_DOUBT = 0.5, 0.2
# Multiples of the bet that is best for the spread seen so far, and their shares of the stake. The
# larger ones serve where a few huge weights overstate the spread. Only width rests on them.
_MULTIPLES, _STAKES = np.array([1.0, 3.0, 9.0]), np.array([0.75, 0.125, 0.125])
_GREATEST_BET = 0.75  # Validity needs only that it is below 1.
_HALVINGS = 40  # Only width rests on it.
ASSUMPTIONS = (
    "The episodes and the new run start independently and alike, and neither the number of "
    "episodes nor which were kept depended on their returns.",
    "Each propensity is exactly the logging policy's probability of the action that it took, and "
    "the target policy was not chosen from these episodes.",
)
# Right propensities are refused with at most this probability. No guarantee rests on it.
_FALSE_ALARM = 1e-6
# `importance` is preferred from this many episodes times delta squared. The number of episodes
# does not depend on their returns, so the choice costs no delta.
_SUITED = 4
# The policies that are fixed before the log is seen. The others are planned from it.
FIXED = ("target", "table", "array", "uniform")


@dataclass(frozen=True, eq=False)
class Bettor:
    """For X = weight times the indicator of an event. The bets do not depend on the event."""

    weights: Floats  # (draws,), in their own order
    doubt: float
    level: float  # about the chance of the event or of its complement, whichever is less

    @cached_property
    def bets(self) -> Floats:
        """Shaped (multiples, draws). Each depends on the weights before its own draw alone."""
        count, squares = len(self.weights), (self.weights[:-1] - 1) ** 2
        spread = np.append(1.0, 1 + np.cumsum(squares)) / np.arange(1, count + 1) + self.level
        best = np.sqrt(-2 * math.log(self.doubt) / (count * spread))
        return np.minimum(np.outer(_MULTIPLES, best), _GREATEST_BET)

    def rejects(self, happened: Mask, mean: float) -> bool:
        """Whether the data rule out E X <= mean. More events, or a lower mean, only add wealth."""
        terms = np.log1p(self.bets * (self.weights * happened / mean - 1))
        # Validity: a term is off by a few roundings of 1 + |term|, and the sum by one for each.
        error = allowance("importance: rounding of the wealth", 4 * dot_error(len(happened)))
        rounding = error * (1 + np.abs(terms).sum(axis=1))
        stakes = allowance("importance: the stakes sum to 1", np.log(_STAKES))
        wealth = np.logaddexp.reduce(stakes + terms.sum(axis=1) - rounding)
        return bool(wealth >= allowance("importance: Ville's level", -math.log(self.doubt)))

    def least_mean(self, happened: Mask) -> float:
        """A lower bound on E X, up to 1."""
        return float(edge(partial(self.rejects, happened), 0.0, 1.0, _HALVINGS))

    def floor(self, values: Floats, mean: float) -> float:
        """The greatest x with E[weight 1(value >= x)] > mean, or -inf.

        Wealth falls as x rises, so the search over x needs no union bound.
        """
        points = np.unique(values)[::-1]
        at = bisect_left(points, True, key=lambda x: self.rejects(values >= x, mean))
        return float(points[at]) if at < len(points) else -math.inf


def _weights(runs: Sample) -> Floats:
    assert runs.weights is not None
    return runs.weights


def _effective(weights: Floats) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / max(np.square(weights).sum(), 1e-300))


def _checked(runs: Sample) -> Sample:
    """With what weighting them assumes, and what their weights and their order show."""
    weights, mean = _weights(runs), float(_weights(runs).mean())
    if Bettor(weights, _FALSE_ALARM, 0.01).rejects(weights > 0, 1.0):
        raise InputError(
            f"the episodes' weights have a mean of {mean:.4g}, and with right propensities it is "
            "at most 1. Give the logging policy's probability of the action taken, with all its "
            "digits.",
            *("model", "path"),
        )
    notes = [
        f"The {len(weights):,} episodes are worth about {_effective(weights):,.0f} of the target "
        f"policy (the effective sample size). Their weights have a mean of {mean:.3g}."
    ]
    # Only wording rests on these two numbers.
    if 1 - mean > max(0.02, 4 * weights.std() / np.sqrt(len(weights))):
        sentence = (
            f"The weights have a mean of {mean:.3g}, and not 1. The log seldom or never does some "
            "of what the target policy does, and all such runs count as misses."
        )
        notes.append(Finding("poor_overlap", sentence, mean_weight=mean))
    notes += [*runs.notes, *drift.in_sample(runs)]
    return replace(runs, assumptions=(*ASSUMPTIONS, *runs.assumptions), notes=tuple(notes))


@dataclass(frozen=True, eq=False)
class WeightedTails(SampledTails):
    runs: Sample
    delta: float

    @classmethod
    def of(cls, runs: Sample, question: Question) -> Self:
        sure = question.confidence or CONFIDENCE
        return cls(runs.about, runs.assumptions, sure, runs.notes, runs, question.delta)

    def band(self, sign: int, points: Floats) -> tuple[Floats, Floats]:
        bounds = allowance("importance: the union over thresholds", 2 * len(points), unpaid=1)
        each = (1 - self.confidence) / bounds
        low, high = np.array([self._bounds(sign, x, each) for x in points]).T
        return low, high

    def against(self, sign: int, x: float, level: float) -> Bounded:
        return Bounded(Range(*self._bounds(sign, x, 1 - self.confidence)), True, False)

    def _bounds(self, sign: int, x: float, doubt: float) -> tuple[float, float]:
        bettor = Bettor(_weights(self.runs), doubt, self.delta)
        sure, possible = self.runs.missed(sign, x)
        # The bounds on a mean are multiples of 2^-40, so this difference is exact.
        low, high = bettor.least_mean(sure), 1 - bettor.least_mean(~possible)
        return min(low, high), high

    def tally(self, sign: int, x: float, delta: float) -> Tally:
        missed = self.runs.missed(sign, x)[1] & (_weights(self.runs) > 0)
        return Tally(len(missed), int(missed.sum()))

    def shortfall(self, starved: bool) -> str:
        return "More episodes would narrow them, or a logging policy that is nearer the target."

    def envelope(self, sign: int) -> Envelope:
        raise NotApplicable(
            "weighted episodes give no band on the whole law. Use `thresholds`, or `side: lower` "
            "with the level as delta.",
            "quantiles",
        )


class WeightedReturns(GivenRuns):
    """The target policy of a log of which only the weighted sums of episodes are used."""

    def tails(self, question: Question) -> Tails:
        return WeightedTails.of(self.runs, question)


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedLog(LogSubject):
    """Another policy on a log that has both confidence sets and propensities."""

    runs: Sample

    def unsuited(self, question: Question) -> Collection[str]:
        few = len(self.runs.least) * self.ledger.total**2 < _SUITED
        unfit = self.fragments or few
        return ("importance",) if unfit and not self.not_markov else ()

    def tails(self, question: Question) -> SampledTails:
        named = "importance" in question.methods
        if named or not (question.methods or self.unsuited(question)):
            return WeightedTails.of(self.runs, question)
        return super().tails(question)

    def remarks(self, question: Question, methods: Collection[str]) -> list[str]:
        preferred = "importance" in methods and (len(methods) == 1 or not self.unsuited(question))
        return [] if preferred else super().remarks(question, methods)


def with_ratios(log: Log, terms: Terms) -> Log:
    """A log's `ratio` is first 1 over each propensity, unless the file gave the target's too."""
    assert log.ratio is not None
    if terms.rule.kind == "target":
        return log
    return replace(log, ratio=log.ratio * log_policy.chances_taken(terms, log))


def weighted(
    found: Episodes, span: Range, title: str, terms: Terms, notes: tuple[str, ...]
) -> WeightedReturns:
    if terms.start is not None:
        raise InputError("weighted episodes show only their own start. Remove this key.", "start")
    own = summed(found, span, title, replace(terms, rule=LOGGED), notes)
    policy = log_policy.UNIFORM if terms.rule.kind == "uniform" else terms.rule.title
    titles = own.titles._replace(policy=policy)
    return WeightedReturns(_checked(own.runs), own.gamma, own.horizon, titles, notes)


def also_weighted(subject: LogSubject) -> Subject:
    """Where some of the log's episodes start as the new run does."""
    with suppress(NotApplicable):
        if len((runs := subject.started_alike).least):
            own = {field.name: getattr(subject, field.name) for field in fields(subject)}
            return WeightedLog(**own, runs=_checked(runs))
    return subject


def accounts(question: Question, episodes: int) -> tuple[float, float]:
    """For each bounded tail: the chance that the data mislead, and that of the run's miss."""
    sides = allowance("importance: the union over tails", len(SIGNS[question.side]), unpaid=1)
    if question.confidence is not None:
        return (1 - question.confidence) / sides, question.alpha
    doubt = min(_DOUBT / math.sqrt(episodes), _MOST_DOUBT * question.alpha)
    paid = allowance("importance: the episodes' share", doubt)
    return doubt, Ledger(question.alpha).pay("weighted episodes", paid).left


def importance(subject: WeightedReturns | WeightedLog, question: Question) -> Interval:
    runs, weights = subject.runs, _weights(subject.runs)
    doubt, alpha = accounts(question, len(weights))
    bettor, mean = Bettor(weights, doubt, alpha), float(sum_up(1.0, -alpha))
    found = Range(bettor.floor(runs.least, mean), -bettor.floor(-runs.greatest, mean))
    notes = list(runs.notes)
    if any(math.isinf(found.low if sign < 0 else found.high) for sign in SIGNS[question.side]):
        # The bets win about alpha for each episode, against a spread of that of the weights.
        needed = -2 * math.log(doubt) / alpha**2
        notes.append(
            f"The log is too thin for this policy at this delta. That takes an effective sample "
            f"size of roughly {float(f'{needed:.1g}'):,.0f}, and whole episodes. Log more of them, "
            "log with a policy that is nearer the target, or raise delta."
        )
    ends, sure = clipped(found, subject.range, question.side), question.confidence
    terms = (*runs.assumptions, promise(question, "the episodes"))
    shown = Interval(ends.low, ends.high, "importance", runs.about, terms, notes=tuple(notes))
    return replace(shown, confidence=sure, effective_runs=_effective(weights))


_NEEDS = (
    "a log of whole episodes with a `propensity` column, and either a `target_propensity` column "
    "or a `policy` that was not chosen from the log"
)
METHODS = [
    Method("importance", importance, (WeightedReturns, WeightedLog), _NEEDS, "purple", sampled=True)
]
