"""`order_statistics`: ends from the returns of independent runs, with no model at all.

A new run is as likely to take any of the n + 1 ranks, so it falls below the k-th least of n
returns with probability at most k / (n + 1).
"""

import math
from bisect import bisect_left
from fractions import Fraction

import numpy as np
from scipy import special

from returnci.bounds.problem import Question
from returnci.core.errors import NotApplicable
from returnci.core.results import About, Interval, Range
from returnci.numerics.segments import Floats
from returnci.samples import drift
from returnci.samples.evidence import clipped

UNBOUNDED = Range(-math.inf, math.inf)
INDEPENDENT = (
    "The sampled runs and the new one are independent runs of one policy on one system, and "
    "neither their number nor which were kept depended on their returns."
)


def rank(runs: int, question: Question, confidence: float | None = None) -> int:
    """The k for which the k-th least and greatest returns are ends. It is 0 with too few runs."""
    tails = 2 if question.side == "both" else 1
    most = math.floor((runs + 1) * Fraction(repr(question.delta)) / tails)
    if confidence is None:
        return most

    def too_risky(k: int) -> bool:
        """The share of runs outside the ends has a Beta law."""
        risk = special.betaincc(tails * k, runs + 1 - tails * k, question.delta)
        return bool(risk > (1 - confidence) * (1 - 1e-9))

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


def order_statistics(
    least: Floats,
    greatest: Floats,
    question: Question,
    about: About = "environment",
    assumptions: tuple[str, ...] = (),
    possible: Range = UNBOUNDED,
    confidence: float | None = None,
) -> Interval:
    """Each run's return lies between `least` and `greatest`, which differ if it was cut short.

    The runs are in the order in which they were made.
    """
    runs = len(least)
    check_enough(runs, question, confidence)
    k = rank(runs, question, confidence)
    ends = Range(np.partition(least, k - 1)[k - 1], np.partition(greatest, runs - k)[runs - k])
    basis = f"Each end has rank {k:,} from its side among {runs:,} runs. " + (
        f"With probability {confidence:g} over those, the ends cover 1 - delta of all later runs."
        if confidence
        else "The probability is over those runs and the new one together."
    )
    terms = (INDEPENDENT, *assumptions, basis)
    # Runs that are drawn from a model are independent by construction.
    notes = drift.warnings(least, greatest) if about == "environment" else ()
    low, high = clipped(ends, possible, question)
    return Interval(low, high, "order_statistics", about, terms, notes=notes)
