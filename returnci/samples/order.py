"""`order_statistics`: ends from the returns of independent runs, with no model at all.

A new run is as likely to take any of the n + 1 ranks, so it falls below the k-th least of n
returns with probability at most k / (n + 1).
"""

import math
from bisect import bisect_left
from dataclasses import replace
from fractions import Fraction

import numpy as np

from returnci.bounds.problem import Problem
from returnci.bounds.subject import Method, Sample, Subject, clipped
from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable
from returnci.core.results import Interval, Range
from returnci.core.settings import SIGNS, Question
from returnci.samples import sampled_tails
from returnci.samples.listed import OwnRuns
from returnci.samples.log_subject import LogSubject
from returnci.samples.sampled_tails import INDEPENDENT, promise
from returnci.samples.simulator import Simulator
from returnci.systems.finite.augmented_subject import AugmentedSubject
from returnci.systems.random_rewards.random_subject import RandomSubject


def rank(runs: int, question: Question, confidence: float | None = None) -> int:
    """The k for which the k-th least and greatest returns are ends. It is 0 with too few runs."""
    tails = allowance("ranks: the union over tails", len(SIGNS[question.side]), unpaid=1)
    most = math.floor((runs + 1) * Fraction(repr(question.delta)) / tails)
    if confidence is None:
        return most
    doubt = allowance(
        "ranks: the doubt of a confidence", sampled_tails.strict(1 - confidence), unpaid=1
    )

    def too_risky(k: int) -> bool:
        """The share of runs outside the ends has a Beta law."""
        return bool(sampled_tails.binomial_cdf(tails * k - 1, runs, question.delta) > doubt)

    return bisect_left(range(1, most + 1), True, key=too_risky)


def check_enough(runs: int, question: Question, confidence: float | None = None) -> None:
    if rank(runs, question, confidence):
        return
    most = 10**15
    needed = bisect_left(range(most), True, key=lambda n: rank(n, question, confidence) > 0)
    terms = f"delta {question.delta:g}" + (f" and confidence {confidence:g}" if confidence else "")
    raise NotApplicable(
        f"at {terms} it needs {'at least' if needed < most else 'more than'} {needed:,} runs, and "
        f"has {runs:,}. Add runs, or raise delta."
    )


def order_statistics(subject: Subject, question: Question) -> Interval:
    if subject.simulates:  # Refuse before the runs are made.
        check_enough(question.trajectories, question, question.confidence)
    return of_sample(subject.sample(question), question)


def of_sample(sample: Sample, question: Question) -> Interval:
    confidence = question.confidence
    least, greatest, runs = sample.least, sample.greatest, len(sample.least)
    check_enough(runs, question, confidence)
    k = rank(runs, question, confidence)
    ends = Range(np.partition(least, k - 1)[k - 1], np.partition(greatest, runs - k)[runs - k])
    basis = f"Each end has rank {k:,} from its side among {runs:,} runs."
    terms = (INDEPENDENT, *sample.assumptions, f"{basis} {promise(question, 'those runs')}")
    ends = clipped(ends, sample.possible, question.side)
    found = Interval(ends.low, ends.high, "order_statistics", sample.about, terms)
    return replace(found, confidence=confidence, notes=sample.notes)


_SUBJECTS = (AugmentedSubject, Problem, RandomSubject, LogSubject, OwnRuns, Simulator)
METHODS = [
    Method("order_statistics", order_statistics, _SUBJECTS, "independent runs", sampled=True)
]
