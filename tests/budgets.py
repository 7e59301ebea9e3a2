"""Exact chances for totals of one sign, by recursion on what is spent. It imports no product code.

A model is a list of rows (state, action, next state, probability, amount). "end" ends the run.
"""

import itertools
from collections import defaultdict
from fractions import Fraction
from functools import cache

import numpy as np


def model(seed, actions=1, amounts=None):
    """A few states, with loops that pay nothing, rare outcomes and traps."""
    rng = np.random.default_rng(seed)
    choices = [[1, 2, 3], [0.05, 0.15, 0.1], [50, 150], [1, 2**0.5], [0.1, 1 / 3, 1e12]]
    amounts = amounts or choices[rng.integers(len(choices))]
    size, silent, rows = int(rng.integers(1, 5)), rng.choice([0, 0.4, 0.7]), []
    for state in range(size):
        for action in range(rng.integers(1, actions + 1)):
            weights = rng.uniform(0.1, 1, rng.integers(1, 4))
            weights[1:] *= 1e-7 if rng.random() < 0.15 else 1
            for chance in weights / weights.sum():
                after = "end" if rng.random() < 0.3 else int(rng.integers(size))
                amount = 0 if rng.random() < silent else rng.choice(amounts)
                rows.append((state, action, after, float(chance), float(amount)))
    return [("in", 0, 0, 1.0, float(amounts[0])), *rows]


def least_chance(rows, passed, if_passed, if_looping, act=None):
    """From "in", the least mean of `if_passed` where `passed(total)`, and else of 1 less that.

    A run that goes on for ever and pays nothing more counts `if_looping`. `act(state, spent)` fixes
    the policy. Otherwise every choice of actions is tried for each amount spent.
    """
    table = defaultdict(lambda: defaultdict(list))
    for state, action, after, chance, amount in rows:
        table[state][action].append((after, Fraction(chance), Fraction(amount)))
    states = list(table)

    def value(state, spent):
        if passed(spent):
            return Fraction(if_passed)
        return Fraction(1 - if_passed) if state == "end" else level(spent)[state]

    @cache
    def level(spent):
        options = [[act(s, spent)] if act else list(table[s]) for s in states]
        found = [solved(spent, chosen) for chosen in itertools.product(*options)]
        return {state: min(each[state] for each in found) for state in states}

    def solved(spent, chosen):
        """Eliminate one state after another from x = constant + the sum of weights times x."""
        equations = {}
        for state, action in zip(states, chosen, strict=True):
            outcomes, terms = table[state][action], defaultdict(Fraction)
            total = sum(chance for _, chance, _ in outcomes)
            for after, chance, amount in outcomes:
                if amount or after == "end":
                    terms[None] += chance / total * value(after, spent + amount)
                else:
                    terms[after] += chance / total
            equations[state] = terms
        for state in states:
            terms = equations[state]
            if (stay := terms.pop(state, 0)) == 1:
                terms[None], stay = Fraction(if_looping), 0
            for key in terms:
                terms[key] /= 1 - stay
            for other in equations.values():
                if weight := other.pop(state, 0):
                    for key, each in terms.items():
                        other[key] += weight * each
        return {state: equations[state][None] for state in states}

    return value("in", Fraction(0))
