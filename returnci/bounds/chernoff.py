"""Chernoff's bound on the exact transform. At its best tilt, it is the entropic value at risk."""

from returnci.bounds.problem import Question, Subject
from returnci.core.results import Interval, Range
from returnci.law.distribution import SIGNS

ROUNDING = "Floating-point rounding is padded for, not formally verified."


def chernoff(problem: Subject, question: Question) -> Interval:
    distribution, possible = problem.distribution(question), problem.range
    ends = {-1: possible.low, 1: possible.high}
    ends |= {sign: distribution.chernoff(sign) for sign in SIGNS[question.side]}
    return problem.interval("chernoff", question, Range(ends[-1], ends[1]), (ROUNDING,))
