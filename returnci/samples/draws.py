"""A return whose parameters are drawn. What is computed is the average over n draws, and the
error of drawing is paid for with the same two kinds of promise as for data.

A draw's chance of a tail lies in [0, 1], and the draws are independent, so Hoeffding's Theorem 1
bounds their mean. docs/derivations/scenarios.md has the derivations.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy

from returnci.bounds.distribution import Distribution
from returnci.bounds.known_law import NEEDS_LAW, ROUNDING
from returnci.bounds.quantiles import tail_of
from returnci.bounds.sharp import check_delta
from returnci.bounds.subject import UNBOUNDED, Method, Summary
from returnci.bounds.tails import Tails
from returnci.core import limits
from returnci.core.allowances import allowance, padded
from returnci.core.errors import NotApplicable
from returnci.core.results import Interval, Range
from returnci.core.settings import SIGNS, Question
from returnci.law.cdf import Bounded, CdfBounds
from returnci.law.envelope import Envelope
from returnci.law.sums import signed
from returnci.numerics.bisection import edge
from returnci.numerics.segments import Floats
from returnci.samples.sampled_tails import CONFIDENCE, SampledTails, Tally, promise
from returnci.systems.copies import Copies

_SLACK = 1e-9  # Validity: a relative margin, far above the rounding of a divergence or a level.
_BAND, _LEVELS = 0.5, 12  # Width only: the band's share of the doubt, and levels a root of a draw.
_NOISE = 0.25  # Width only: a chance is refined to this share of its standard error.
_FINE = 0.05  # The same, for a quantile: a share of the distance between its bounds.
_ESTIMATES = "The mean and the standard deviation are estimates, from the draws."
_NO_WORST = (
    "CVaR needs a bound on the worst return, which no number of draws can show. There is one if "
    "the model is finite, its rewards depend on no parameter that varies, and its runs are bounded."
)


def _unlikely(seen: Any, truth: Any, draws: int, doubt: Any) -> Any:
    """Whether a mean over the draws is so far from the truth with probability at most `doubt`."""
    apart = scipy.special.kl_div(seen, truth) + scipy.special.kl_div(1 - seen, 1 - truth)
    return padded("draws: rounding of a divergence", draws * apart, -1, 0, _SLACK) >= -np.log(doubt)


def least_seen(truth: Any, draws: int, doubt: Any) -> Any:
    """The mean is above this but for a chance of `doubt`. It is -1 if even 0 may be seen."""
    holds, zero = partial(_unlikely, truth=truth, draws=draws, doubt=doubt), 0.0 * truth
    return np.where(holds(zero), edge(holds, zero, truth), -1.0)


def truth_within(seen: Range, draws: int, doubt: float) -> Range:
    """Each end fails with probability at most `doubt`."""
    ends = np.array([seen.low, seen.high])
    holds = partial(_unlikely, ends, draws=draws, doubt=doubt)
    return Range(*edge(holds, np.array([0.0, 1.0]), ends).tolist())


def level(question: Question, draws: int) -> float:
    """What a tail may have on average over the draws. It is not above 0 if they are too few."""
    alpha = question.alpha
    if question.confidence is None:
        unseen = allowance("draws: the next draw", (1 - alpha) / draws)
        return padded("draws: rounding of a level", alpha - unseen, -1, 0, _SLACK * alpha)
    sides = allowance("draws: the union over both ends", len(SIGNS[question.side]), unpaid=1)
    seen = float(least_seen(alpha, draws, (1 - question.confidence) / sides))
    return allowance("draws: the doubt of a confidence", seen, unpaid=alpha)


def too_few(question: Question, draws: int) -> str:
    """Why there can be no end, if there cannot."""
    if level(question, draws) > 0:
        return ""
    alpha, sure = question.alpha, question.confidence
    doubt = (1 - (sure or 0)) / len(SIGNS[question.side])
    needed = math.floor((math.log(doubt) / math.log1p(-alpha) + 1 if sure else 1 / alpha) + 1e-6)
    terms = f"delta {question.delta:g}" + (f" and confidence {sure:g}" if sure else "")
    remedy = f"Set `draws`, to {min(10 * needed, limits.DRAWS):,} or more for a useful answer"
    if needed > limits.DRAWS:
        remedy = f"The limit is {limits.DRAWS:,}. Give weighted `scenarios` instead"
    problem = f"at {terms} it needs at least {needed:,} draws, and has {draws:,}."
    return f"{problem} {remedy}, or raise delta."


@dataclass(frozen=True, eq=False)
class DrawnTails(SampledTails):
    """Half of the doubt is for a band, and half for what the question names beforehand."""

    seen: Tails  # of the average over the draws
    draws: int
    possible: Range
    question: Question
    no_worst = _NO_WORST

    @cached_property
    def _named(self) -> tuple[list[tuple[int, float]], float]:
        """The tails of the question's quantiles, and the doubt for each bound that is named."""
        asked = self.question
        tails = [*map(tail_of, asked.quantiles)] or [(s, asked.alpha) for s in SIGNS[asked.side]]
        count = allowance(
            "draws: the union over named bounds", len(tails) + len(asked.thresholds), 0.5
        )
        return tails, (1 - _BAND) * (1 - self.confidence) / (2 * count)

    @cached_property
    def _levels(self) -> dict[int, tuple[Floats, Floats]]:
        """By sign, chances that are fixed beforehand, and the least that may be seen of each."""
        angles = np.linspace(0, np.pi / 2, _LEVELS * math.isqrt(self.draws) + 2)[1:-1]
        count = allowance("draws: the union over a band", 2 * len(angles), unpaid=1)
        tails, each = self._named
        found = {}
        for sign in (-1, 1):
            named = [
                m * (1 - _SLACK) if s == sign else 1 - m * (1 + _SLACK) - 1e-15 for s, m in tails
            ]
            truth = np.append(np.sin(angles) ** 2, named)
            doubts = np.repeat(
                [_BAND * (1 - self.confidence) / count, each], [len(angles), len(named)]
            )
            seen = least_seen(truth, self.draws, doubts)
            found[sign] = truth[seen >= 0], seen[seen >= 0]
        return found

    def _above(self, sign: int) -> Envelope:
        (truth, seen), none = self._levels[sign], np.zeros(0)
        found = Envelope.of(self.seen.envelope(sign).quantiles(seen)[1], truth, none, none)
        return found & Envelope.within(signed(self.possible, sign))

    def envelope(self, sign: int) -> Envelope:
        known = [self.seen.envelope(sign)]
        return self._derived(sign, known, lambda: self._above(sign) & self._above(-sign).mirrored())

    def band(self, sign: int, points: Floats) -> tuple[Floats, Floats]:
        return self.envelope(sign).tail(sign * points, strict=True)

    def probabilities(self, sign: int, points: Sequence[float]) -> list[Bounded]:
        seen, found = self.seen.probabilities(sign, points), []
        for x, own, *band in zip(
            points, seen, *self.band(sign, np.array(points, float)), strict=True
        ):
            named = sign < 0 and x in self.question.thresholds
            ends = truth_within(own.bounds, self.draws, self._named[1]) if named else Range(0, 1)
            bounds = Range(max(ends.low, float(band[0])), min(ends.high, float(band[1])))
            found.append(replace(own, bounds=bounds))
        return found

    def against(self, sign: int, x: float, level: float) -> Bounded:
        doubt = 1 - self.confidence
        passing, opposite = least_seen(np.array([level, 1 - level]), self.draws, doubt).tolist()
        found = self.seen.against(sign, x, passing)
        if found.bounds.low <= 1 - opposite < found.bounds.high and not found.starved:
            found = self.seen.against(sign, x, 1 - opposite)
        ends = truth_within(found.bounds, self.draws, doubt)
        ends = allowance("draws: a gate's doubt", ends, unpaid=found.bounds)
        possible = Envelope.within(signed(self.possible, sign))
        (least,), (most,) = possible.tail(np.array([sign * x]), strict=True)
        return replace(
            found, bounds=Range(float(max(ends.low, least)), float(min(ends.high, most)))
        )

    def tally(self, sign: int, x: float, delta: float) -> Tally:
        why = too_few(Question(delta, "lower", confidence=self.confidence), self.draws)
        return Tally(notes=(f"Too few draws: {why}",) if why else ())

    def refine(self, sign: int, level: float, resolution: float, gap: float) -> bool:
        """At the two levels of the average that give the bounds at this one."""
        worked, resolution = False, max(resolution, _FINE * min(gap, self.spread))
        for side, own in (sign, level), (-sign, 1 - level):
            truth, seen = self._levels[side]
            if (aim := float(seen[truth <= own].max(initial=0))) > 0:
                side, aim = (side, aim) if aim <= 0.5 else (-side, 1 - aim)
                known = self.seen.envelope(side).quantile(aim)
                if known.high - known.low > 2 * resolution:
                    worked |= self.seen.refine(side, aim, resolution, known.high - known.low)
        return worked

    def shortfall(self, starved: bool) -> str:
        return self.seen.shortfall(starved) if starved else "More `draws` would narrow them."

    @property
    def sources(self) -> Sequence[Tails]:
        return [self.seen]


class DrawnSubject(Copies):
    """Its `law` and its `cdf` are those of the average over the draws, and guarantee nothing."""

    @cached_property
    def range(self) -> Range:
        runs = [getattr(runs[0], "in_any_draw", UNBOUNDED) for runs, _ in self.held]
        return self._portfolio.spanning(runs)

    def check_limits(self, question: Question) -> None:
        if why := too_few(question, self.valuation.draws):
            raise NotApplicable(why, "draws")
        super().check_limits(question)

    def cdf(self, question: Question) -> CdfBounds:
        """Its tail of most interest is the one that gives the ends, if there can be any."""
        own = level(question, self.valuation.draws)
        found = super().cdf(replace(question, delta=own, side="lower") if own > 0 else question)
        found.noise = _NOISE / math.sqrt(self.valuation.draws)
        return found

    def distribution(self, question: Question) -> Distribution:
        found, basis = super().distribution(question), _basis(question)
        return replace(found, assumptions=(*found.assumptions, basis, _ESTIMATES), _drawn=(basis,))

    def tails(self, question: Question) -> Tails:
        seen, sure = super().tails(question), question.confidence or CONFIDENCE
        terms = (*seen.assumptions, _basis(question))
        return DrawnTails(
            self.about, terms, sure, (), seen, self.valuation.draws, self.range, question
        )

    def summary(self, question: Question, methods: Collection[str]) -> Summary:
        return replace(super().summary(question, methods), estimates=(_ESTIMATES,))


def _basis(question: Question) -> str:
    return f"The bounds hold with probability {question.confidence or CONFIDENCE:g} over the draws."


def _interval(method: str, subject: DrawnSubject, question: Question) -> Interval:
    """Both methods' ends lie beyond the average's exact quantiles, so either may be chosen."""
    check_delta(question.delta)
    draws, sure, notes = subject.valuation.draws, question.confidence, []
    if why := too_few(question, draws):
        raise NotApplicable(why, "draws")
    cdf, asked = subject.cdf(question), SIGNS[question.side]
    if method == "chernoff":
        ends = Range(*(cdf.chernoff(s) if s in asked else s * math.inf for s in (-1, 1)))
    else:
        found = cdf.quantiles(question.side)
        ends = Range(found.lower.low, found.upper.high)
        if not found.met:
            notes.append(
                f"sharp holds, but did not reach the tolerance. {cdf.shortfall(cdf.out_of_work)}"
            )
    terms = (promise(question, f"{draws:,} draws"), ROUNDING)
    return subject.interval(
        method, question, ends, terms, confidence=sure, notes=tuple(notes), _draws=draws
    )


METHODS = [
    Method(name, partial(_interval, name), DrawnSubject, NEEDS_LAW)
    for name in ("chernoff", "sharp")
]
