"""Bounds on tail probabilities that come from data, and so hold with a confidence.

If k of n independent runs lie beyond x, the probability beyond it lies between the k-th and the
(k + 1)-th least of n uniform draws. Those have Beta laws, which gives the bounds of Clopper and
Pearson.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np
import scipy

from returnci.bounds.subject import Sample
from returnci.bounds.tails import Tails
from returnci.core.allowances import allowance, padded
from returnci.core.errors import InputError
from returnci.core.results import Drawn, Range
from returnci.core.settings import Question
from returnci.law.cdf import Bounded
from returnci.law.envelope import Envelope
from returnci.numerics.bisection import edge
from returnci.numerics.segments import Floats, Ints, Mask

# The confidence unless one is set. It is part of the promise, and every output states it.
CONFIDENCE = 0.95
INDEPENDENT = (
    "The sampled runs and the new one are independent runs of one policy on one system, and "
    "neither their number nor which were kept depended on their returns."
)
_DRAWN = 1000  # Looks only: the most points of a figure's envelope.
# Validity: the doubt is cut by this share, which is far more than the error of scipy's inverse.
_SLACK = 1e-9
# The band's share of the doubt for its middle, and the growth of the counts at which it bounds
# each tail. Only width rests on them.
_MIDDLE, _GROWTH = 0.5, 1.3
# Only advice rests on these: the chance of passing that `runs_needed` gives, the numbers of misses
# that it tries, a row at a time, and more expected misses than any confidence needs.
POWER, _AMPLE = 0.9, 400
_MISSES = np.r_[np.arange(1024), np.geomspace(1024, 1e9, 1024).round()].reshape(-1, 32)


@dataclass(frozen=True)
class Tally:
    """The count behind a certificate, if it rests on one, and advice on what to do next."""

    runs: int | None = None
    misses: int | None = None
    runs_needed: int | None = None
    notes: tuple[str, ...] = ()
    drawn: Drawn | None = None


@dataclass(frozen=True, eq=False)
class SampledTails(Tails):
    """With probability `confidence` over the data, all that `probabilities` gives holds at once.

    Each side of what `against` gives holds with that probability, for a limit chosen beforehand.
    """

    confidence: float
    notes: tuple[str, ...]
    no_worst: ClassVar[str] = (
        "CVaR needs a bound on the worst return, which no sample can show. Give one with "
        "`model.return_range`, or for a log with `model.reward_range` and a horizon."
    )

    @abstractmethod
    def band(self, sign: int, points: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest probability beyond each point."""

    def probabilities(self, sign: int, points: Sequence[float]) -> list[Bounded]:
        low, high = self.band(sign, np.array(points, dtype=float))
        pairs = zip(low.tolist(), high.tolist(), strict=True)
        return [Bounded(Range(*pair), True, False) for pair in pairs]

    def tally(self, sign: int, x: float, delta: float) -> Tally:
        return Tally()


@dataclass(frozen=True, eq=False)
class EmpiricalTails(SampledTails):
    """A run that was cut counts at its worst for an upper bound, and at its best for a lower."""

    sample: Sample
    assumes: ClassVar[str] = INDEPENDENT
    advice: ClassVar[str] = (
        "Fix the number of runs first, and make them afresh. Adding runs until the gate passes "
        "voids the confidence, unless it is sequential from the start."
    )

    @classmethod
    def of(cls, sample: Sample, question: Question) -> Self:
        terms = (cls.assumes, *sample.assumptions)
        return cls(sample.about, terms, question.confidence or CONFIDENCE, sample.notes, sample)

    def band(self, sign: int, points: Floats) -> tuple[Floats, Floats]:
        near, far = (sign * each[::sign] for each in self._sorted[::sign])
        sure, possible = (len(x) - np.searchsorted(x, sign * points, "right") for x in (near, far))
        return complement(self._upper[::-1][sure]), self._upper[possible]

    def against(self, sign: int, x: float, level: float) -> Bounded:
        sure, possible = (int(each.sum()) for each in self.sample.missed(sign, x))
        possible = allowance("gates: a cut run may have missed", possible, unpaid=sure)
        found = self.limits(sure, possible)
        # Only a confidence below a half lets the bounds cross, and lowering one is safe.
        return Bounded(Range(min(found.low, found.high), found.high), True, False)

    def limits(self, sure: int, possible: int) -> Range:
        """On the chance of a miss, from how many runs surely missed and how many may have."""
        runs, doubt = len(self.sample.least), 1 - self.confidence
        low, high = lower_limit(sure, runs, doubt), upper_limit(possible, runs, doubt)
        return Range(float(low), float(high))

    def certifies(self, misses: Floats, runs: Floats, delta: float) -> Mask:
        return binomial_cdf(misses, runs, delta) <= strict(1 - self.confidence)

    def tally(self, sign: int, x: float, delta: float) -> Tally:
        sure, possible = (int(each.sum()) for each in self.sample.missed(sign, x))
        runs, notes = len(self.sample.least), []
        if possible > sure:
            notes.append(
                f"{possible - sure:,} of the {possible:,} misses are runs that may or may not have "
                "missed, as they were cut short or are within rounding of the limit."
            )
        bounds = self.against(sign, x, delta).bounds
        if bounds.low <= delta < bounds.high:
            notes.append(self.advice)
        needed = runs_needed(possible / runs, delta, partial(self.certifies, delta=delta))
        none = np.zeros(0)  # A certificate has no figure, so it needs no band.
        shown = Drawn(runs, _finished(self.sample), self.confidence, none, none, none)
        return Tally(runs, possible, needed, tuple(notes), shown)

    def shortfall(self, starved: bool) -> str:
        return "More runs would narrow them."

    def envelope(self, sign: int) -> Envelope:
        return self._envelopes[sign]

    @cached_property
    def _envelopes(self) -> dict[int, Envelope]:
        """No more than k runs may exceed the (k + 1)-th greatest, and k surely reach the k-th."""
        least, greatest = self._sorted
        found = Envelope.of(greatest, self._upper[-2::-1], least, complement(self._upper[:-1]))
        found &= Envelope.within(self.sample.possible)
        return {1: found, -1: found.mirrored()}

    @cached_property
    def _sorted(self) -> tuple[Floats, Floats]:
        return np.sort(self.sample.least), np.sort(self.sample.greatest)

    @cached_property
    def _upper(self) -> Floats:
        return confidence_band(len(self.sample.least), 1 - self.confidence)


def promise(question: Question, data: str) -> str:
    """Which of the two kinds of promise an interval makes."""
    if sure := question.confidence:
        return f"With probability {sure:g} over {data}, the ends cover 1 - delta of all later runs."
    return f"The probability is over {data} and the new run together."


def within(runs: Sample, possible: Range) -> Sample:
    """With the user's word on the range of a return, unless a run contradicts it."""
    least, greatest = runs.least, runs.greatest
    if (outside := (greatest < possible.low) | (least > possible.high)).any():
        run = int(outside.argmax())
        raise InputError(
            f"run {run + 1:,} returned {least[run]:g}, which is outside this range. Widen it to "
            "hold every return that is possible.",
            *("model", "return_range"),
        )
    terms = (*runs.assumptions, f"Every return lies in [{possible.low:g}, {possible.high:g}].")
    least, greatest = np.maximum(least, possible.low), np.minimum(greatest, possible.high)
    return replace(runs, least=least, greatest=greatest, assumptions=terms, possible=possible)


def _finished(sample: Sample) -> Floats:
    """The returns that are known but for rounding."""
    known = np.isfinite(sample.least) & np.isclose(sample.least, sample.greatest)
    return (sample.least[known] + sample.greatest[known]) / 2


def drawn(sample: Sample, confidence: float | None) -> Drawn:
    """The runs that finished, and the band from all the runs."""
    least, greatest = sample.least, sample.greatest
    tails = EmpiricalTails(sample.about, (), confidence or CONFIDENCE, (), sample)
    returns, ends = _finished(sample), np.append(least, greatest)
    points = np.unique(returns if len(returns) else ends[np.isfinite(ends)])
    points = points[np.linspace(0, len(points) - 1, min(len(points), _DRAWN)).astype(np.intp)]
    low, high = tails.band(-1, np.nextafter(points, np.inf))[0], tails.band(-1, points)[1]
    return Drawn(len(least), returns, tails.confidence, points, low, high)


def complement(most: Floats) -> Floats:
    """From the most probability of an event to the least of its opposite."""
    return allowance("tails: rounding of a complement", np.nextafter(1 - most, 0), unpaid=1 - most)


def strict(doubt: float) -> float:
    """The doubt to compare a computed probability with."""
    return padded("binomial: rounding of a risk", doubt, -1, _SLACK)


def binomial_cdf(misses: Floats | int, runs: Floats | int, delta: float) -> Floats:
    """The chance of so few misses at a rate of delta."""
    return scipy.special.betaincc(misses + 1, runs - misses, delta)


def upper_limit(misses: Ints | int, runs: Ints | int, doubt: float) -> Floats:
    """The upper bound on the probability of a miss. It fails with probability at most `doubt`."""
    rest = np.maximum(runs - misses, 1)
    rank = misses + allowance("binomial: the next miss", 1, unpaid=0.01)
    bound = scipy.special.betainccinv(rank, rest, strict(doubt))
    bound = allowance("binomial: rounding of an upper limit", np.nextafter(bound, 1), bound)
    return np.where(misses < runs, bound, 1.0)


def lower_limit(misses: Ints | int, runs: int, doubt: float) -> Floats:
    """The lower bound, on the same terms."""
    bound = scipy.special.betaincinv(np.maximum(misses, 1), runs - misses + 1, strict(doubt))
    bound = allowance("binomial: rounding of a lower limit", np.nextafter(bound, 0), bound)
    return np.where(misses > 0, bound, 0.0)


def runs_needed(
    rate: float, delta: float, certifies: Callable[[Floats, Floats], Mask]
) -> int | None:
    """The fewest runs that are likely to be certified, if each misses with this chance.

    More runs let more misses pass, so it is the fewest that `certifies` some number of misses.
    """
    for misses in _MISSES if rate < delta else ():
        ample = np.ceil((4 * misses + _AMPLE) / delta)
        many = edge(partial(certifies, misses), ample, misses, 128, whole=True)
        if (likely := binomial_cdf(misses, many, rate) >= POWER).any():
            return int(many[likely.argmax()])
    return None


def confidence_band(runs: int, doubt: float) -> Floats:
    """For each count from 0 to `runs`, an upper bound on the probability beyond any x with that
    count. One less its mirror image is the lower bound. Both hold at every x at once, except with
    probability `doubt`.

    Massart's bound ("The tight constant in the Dvoretzky-Kiefer-Wolfowitz inequality") serves the
    middle, and exact bounds at a few counts serve the tails.
    """
    counts = np.arange(runs + 1)
    middle = doubt * allowance("binomial: the share of a band's middle", _MIDDLE / 2, unpaid=1)
    reach = math.sqrt(-math.log(middle) / (2 * runs))
    reach = padded("binomial: rounding of a band's middle", reach, 1, _SLACK)
    upper = np.minimum(counts / runs + reach, 1)
    half = max(runs / 2, 1)
    near = np.geomspace(1, half, 1 + math.ceil(math.log(half, _GROWTH))).astype(np.intp)
    chosen = np.unique(np.r_[near - 1, runs - near])
    share = (1 - _MIDDLE) / (2 * len(chosen))
    each = doubt * allowance("binomial: the union over a band's counts", share, unpaid=1)
    upper[chosen] = np.minimum(upper[chosen], upper_limit(chosen, runs, each))
    return np.minimum.accumulate(upper[::-1])[::-1]
