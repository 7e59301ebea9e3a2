"""Known models as the bounds see them, for the tests of what the proofs pay."""

import math
from fractions import Fraction

import cases
import numpy as np

from returnci.solver.rules import Rule, Terms
from returnci.systems.finite.model import Model

EPS = 2.0**-52


def subject(mdp, policy, gamma, horizon, model=None):
    terms = Terms(Rule("array", "", given=policy), float(gamma), horizon)
    return (model or Model(mdp, "")).under(terms)


def problem(case):
    return subject(*cases.built(case), case.gamma, case.horizon)


def process(rows, gamma, horizon, start=None):
    return problem(cases.process(rows, gamma, horizon, start))


def coin(rewards, gamma, horizon):
    """Each step pays one of these rewards, all equally likely."""
    return problem(cases.single(rewards, np.full(len(rewards), 1 / len(rewards)), gamma, horizon))


def walk(steps):
    """The law of a sum of fair steps of -1 or 1, as {return: probability}."""
    return {2 * k - steps: Fraction(math.comb(steps, k), 2**steps) for k in range(steps + 1)}


def is_padded(found, exact, by):
    """Whether `found` is `exact` moved by so many times EPS, to its last bit."""
    assert abs(by) * EPS > math.ulp(found), "a padding this small could not be seen"
    return abs(Fraction(found) - Fraction(exact) - Fraction(by * EPS)) <= math.ulp(found)
