"""Chernoff's bound on the exact transform. At its best tilt, it is the entropic value at risk."""

from returnci.bounds.known_law import NEEDS_LAW, ROUNDING, KnownLaw
from returnci.bounds.method import Method
from returnci.core.question import SIGNS, Question
from returnci.core.results import Interval, Range


def chernoff(problem: KnownLaw, question: Question) -> Interval:
    distribution, possible = problem.distribution(question), problem.range
    ends = {-1: possible.low, 1: possible.high}
    ends |= {sign: distribution.chernoff(sign) for sign in SIGNS[question.side]}
    return problem.interval("chernoff", question, Range(ends[-1], ends[1]), (ROUNDING,))


METHODS = [Method("chernoff", chernoff, KnownLaw, NEEDS_LAW, "purple")]
