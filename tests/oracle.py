"""The law of the return by following every path in exact fractions. It imports no product code.

A case is a list of rows (state, action, next state, probability, reward). "end" ends the run.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction

import numpy as np


@dataclass(frozen=True)
class Case:
    rows: list
    start: dict  # {state: probability}
    policy: dict  # {state: {action: probability}}
    gamma: float
    horizon: float


def _normalised(weights):
    total = sum(map(Fraction, weights))
    return [Fraction(weight) / total for weight in weights]


def _moves(case):
    by_row = defaultdict(list)
    for state, action, after, probability, reward in case.rows:
        by_row[state, action].append((after, probability, reward))
    moves = defaultdict(list)
    for state, actions in case.policy.items():
        for action, weight in zip(actions, _normalised(actions.values()), strict=True):
            afters, chances, rewards = zip(*by_row[state, action], strict=True)
            for after, chance, reward in zip(afters, _normalised(chances), rewards, strict=True):
                if weight * chance > 0:
                    moves[state].append((after, weight * chance, Fraction(reward)))
    return moves


class Law:
    """Triples (least, greatest, probability). The two differ only for runs that were cut short."""

    def __init__(self, case, most_paths=3000):
        moves, gamma = _moves(case), Fraction(case.gamma)
        chances = _normalised(case.start.values())
        live = {(state, 0): p for state, p in zip(case.start, chances, strict=True) if p}
        ended, t = defaultdict(Fraction), 0
        while live and t < case.horizon:
            if case.horizon == math.inf and (len(live) > most_paths or t >= 60):
                break
            before, live, discount = live, defaultdict(Fraction), gamma**t
            for (state, total), mass in before.items():
                for after, chance, reward in moves[state]:
                    if after == "end":
                        ended[total + discount * reward] += mass * chance
                    else:
                        live[after, total + discount * reward] += mass * chance
            t += 1
        least = most = 0
        if t < case.horizon:
            rewards = [0, *(reward for each in moves.values() for *_, reward in each)]
            rest = gamma**t / (1 - gamma) if gamma < 1 else math.inf
            least, most = (r and rest * r for r in (min(rewards), max(rewards)))
        self.atoms = [(x, x, p) for x, p in ended.items()]
        self.atoms += [(x + least, x + most, p) for (_, x), p in live.items()]

    def surely(self, event):
        """The probability of the runs for which an event on a half-line is known to hold."""
        return sum(p for low, high, p in self.atoms if event(low) and event(high))

    def possibly(self, event):
        return sum(p for low, high, p in self.atoms if event(low) or event(high))

    def quantile(self, alpha, sign):
        """The tightest end on one side that is passed with probability at most alpha."""
        beyond = 0
        for x, _, p in sorted(self.atoms, key=lambda atom: -sign * atom[0]):
            beyond += p
            if beyond > alpha:
                return float(x)

    def mean_and_std(self):
        mean = sum(x * p for x, _, p in self.atoms)
        return float(mean), math.sqrt(sum((x - mean) ** 2 * p for x, _, p in self.atoms))


def _exact(x):
    return Fraction(x) if math.isfinite(x) else x


def faults(law, interval, delta, side):
    """Every claim of an interval that the law contradicts."""
    alpha = Fraction(delta) / (2 if side == "both" else 1)
    low, high, found = _exact(interval.low), _exact(interval.high), []
    if law.surely(lambda x: x < low) > (0 if side == "upper" else alpha):
        found.append("low")
    if law.surely(lambda x: x > high) > (0 if side == "lower" else alpha):
        found.append("high")
    if interval.inner_low is not None:
        inner = _exact(interval.inner_low)
        if interval.inner_low < interval.low or law.possibly(lambda x: x <= inner) <= alpha:
            found.append("inner_low")
    if interval.inner_high is not None:
        inner = _exact(interval.inner_high)
        if interval.inner_high > interval.high or law.possibly(lambda x: x >= inner) <= alpha:
            found.append("inner_high")
    return found


class GridLaw:
    """The law of a return over many steps, with each discounted reward rounded down to a grid.

    It is for rewards of at least 0 and runs that never end. A return lies at most `error` above
    its grid point, so `cdf` is between the true values at x and at x + `error`.
    """

    def __init__(self, case, unit=2.0**-13):
        moves = _moves(case)
        live = {state: np.array([case.start.get(state, 0.0)]) for state in case.policy}
        for t in range(case.horizon):
            known = len(next(iter(live.values())))
            cells = known + int(max(row[4] for row in case.rows) * case.gamma**t / unit)
            before, live = live, {state: np.zeros(cells) for state in live}
            for state, mass in before.items():
                for after, chance, reward in moves[state]:
                    paid = int(reward * case.gamma**t / unit)
                    live[after][paid : paid + known] += float(chance) * mass
        self.unit, self.error, self.sums = unit, unit * case.horizon, sum(live.values()).cumsum()

    def cdf(self, x):
        return 0.0 if x < 0 else self.sums[int(min(x / self.unit, len(self.sums) - 1))]

    def ppf(self, level):
        return self.unit * np.searchsorted(self.sums, level)
