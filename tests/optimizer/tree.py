"""A search of the whole decision tree, in exact arithmetic. It shares no code with the product."""

import math
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Tiny(NamedTuple):
    """`phases[t][state][action]` lists (probability, reward, next state or None)."""

    phases: list
    start: dict
    final: dict
    gamma: float
    horizon: int
    sign: int  # -1 if the rewards are costs

    def moves(self, step, state):
        return self.phases[min(step, len(self.phases) - 1)][state]

    def paid(self, step, reward):
        return Fraction(self.gamma) ** step * Fraction(reward)


def random_model(rng):
    """Probabilities are sixteenths, so that the floats are the model."""
    states, horizon = int(rng.integers(1, 4)), int(rng.integers(1, 5))
    kind = rng.choice(["whole", "decimal", "real", "real"])
    parts = 10 if states < 3 else 7  # Neither unit is a float.
    offset, ends = rng.choice([0, 0, 4, -4]), rng.random() < 0.4

    def reward():
        if rng.random() < 0.15:
            return 0.0
        whole = int(rng.integers(-4, 5)) + offset
        return float({"whole": whole, "decimal": whole / parts, "real": whole + rng.random()}[kind])

    def row():
        cuts = sorted({0, 16, *rng.integers(1, 16, rng.integers(0, 3)).tolist()})
        fixed = reward() if alike else None
        return [
            (
                (b - a) / 16,
                reward() if fixed is None else fixed,
                None if ends and rng.random() < 0.2 else int(rng.integers(states)),
            )
            for a, b in pairwise(cuts)
        ]

    alike = rng.random() < 0.3
    actions = rng.integers(1, 6 if horizon < 4 else 3, states) + (rng.random(states) < 0.7)
    phases = [[[row() for _ in range(n)] for n in actions] for _ in range(rng.choice([1, 1, 2]))]
    start = {0: 1.0} if states == 1 or rng.random() < 0.6 else {0: 0.75, states - 1: 0.25}
    final = {s: reward() for s in range(states)} if rng.random() < 0.3 else {}
    gamma = float(rng.choice([1, 1, 0.9, 0.5, 0.2]))
    return Tiny(phases, start, final, gamma, horizon, int(rng.choice([1, -1])))


class Tree:
    """Returns are multiplied by the sign, so that more is better."""

    def __init__(self, model):
        self.model = model
        self.branches = cache(self._branches)

    def _branches(self, step, state, earned):
        """A return if the run is over, or else for each action its (probability, node) pairs."""
        model = self.model
        if state is None or step == model.horizon:
            return earned + model.sign * model.paid(step, model.final.get(state, 0))
        return [
            [
                (p, self.branches(step + 1, to, earned + model.sign * model.paid(step, r)))
                for p, r, to in row
            ]
            for row in model.moves(step, state)
        ]

    def roots(self):
        return [(p, self.branches(0, s, Fraction(0))) for s, p in self.model.start.items()]

    def returns(self):
        def leaves(node):
            if isinstance(node, Fraction):
                return {node}
            return set().union(*(leaves(child) for row in node for _, child in row))

        return sorted(leaves([self.roots()]))

    def least(self, loss):
        """The least mean loss of any policy, with or without memory. Mixing cannot lower a mean."""
        known = {}

        def value(node):
            if id(node) not in known:
                known[id(node)] = (
                    loss(node)
                    if isinstance(node, Fraction)
                    else min(sum(p * value(child) for p, child in row) for row in node)
                )
            return known[id(node)]

        return value([self.roots()])

    def front(self, loss, blur):
        """The (mean loss, mean return) of deterministic policies that no other beats in both.

        Of those whose means are within `blur`, one is kept at each node.
        """
        known = {}

        def thinned(points):
            points = points[np.lexsort((-points[:, 1], points[:, 0]))]
            record = np.maximum.accumulate(np.floor(points[:, 1] / blur))
            return points[np.append(True, np.diff(record) > 0)]

        def of_row(row):
            points = np.zeros((1, 2))
            for p, child in row:
                points = thinned((points[:, None] + p * value(child)).reshape(-1, 2))
            return points

        def value(node):
            if id(node) not in known:
                known[id(node)] = (
                    np.array([[loss(node), node]], dtype=float)
                    if isinstance(node, Fraction)
                    else thinned(np.vstack([of_row(row) for row in node]))
                )
            return known[id(node)]

        return value([self.roots()])

    def richest(self, criterion, score, delta, limit, blur):
        """About the best mean of the deterministic policies that have at least this score."""
        if criterion != "cvar":
            aim, most = (score, delta) if criterion == "floor" else (limit, -score)
            risk, mean = self.front(lambda x: x < aim, blur).T
            return mean[risk <= most].max(initial=-math.inf)
        best, tried = -math.inf, -math.inf
        for aim in (float(x) for x in self.returns() if x >= score):
            if aim < tried:
                continue

            def loss(x, aim=aim):
                return max(aim - float(x), 0.0)

            lack = self.least(loss) / delta - (aim - score)
            tried = aim + lack  # The least shortfall rises with the aim.
            if lack <= 0:
                risk, mean = self.front(loss, blur).T
                best = max(best, mean[risk <= delta * (aim - score)].max(initial=-math.inf))
        return best

    def miss(self, limit):
        return self.least(lambda x: x < limit)

    def floor(self, delta):
        returns = self.returns()
        while len(returns) > 1:
            half = len(returns) // 2
            returns = returns[half:] if self.miss(returns[half]) <= delta else returns[:half]
        return returns[0]

    def cvar(self, delta):
        """By branch and bound over the returns, since the mean shortfall rises with the aim."""
        returns, best = self.returns(), -math.inf
        spans = [(0, len(returns) - 1)]
        while spans:
            first, last = spans.pop()
            aim = returns[first]
            short = self.least(lambda x, aim=aim: float(aim - x) if x < aim else 0.0) / delta
            best = max(best, float(aim) - short)
            if first < last and returns[last] - short > best:
                middle = (first + last) // 2
                spans += [(first + 1, middle)] * (middle > first) + [(middle + 1, last)]
        return best


def law_of_file(model, lines):
    """The signed returns under a policy file's rows, by the rule of the manual.

    The policy sees the return so far as a float, as a program that deploys it would.
    """
    law = {}

    def actions(step, state, earned):
        own = [line for line in lines if int(line["state"]) == state]
        if not own:
            assert len(model.moves(step, state)) == 1
            return [(0, 1.0)]
        steps = {int(line.get("step", 0)) for line in own}
        latest = max((t for t in steps if t <= step), default=min(steps))
        own = [line for line in own if int(line.get("step", 0)) == latest]
        least = [float(line.get("earned") or "-inf") for line in own]
        top = max(x for x in least if x <= earned)
        chosen = [line for line, x in zip(own, least, strict=True) if x == top]
        return [(int(line["action"]), float(line.get("probability", 1))) for line in chosen]

    def walk(step, state, exact, earned, chance):
        if state is None or step == model.horizon:
            total = model.sign * (exact + model.paid(step, model.final.get(state, 0)))
            law[total] = law.get(total, 0) + chance
            return
        for action, weight in actions(step, state, earned):
            for p, r, to in model.moves(step, state)[action]:
                after = exact + model.paid(step, r), earned + model.gamma**step * r
                walk(step + 1, to, *after, chance * weight * p)

    for state, p in model.start.items():
        walk(0, state, Fraction(0), 0.0, p)
    return law


def miss_of(law, limit):
    return sum(p for x, p in law.items() if x < limit)


def floor_of(law, delta):
    return max(x for x in law if miss_of(law, x) <= delta)


def cvar_of(law, delta):
    floor = floor_of(law, delta)
    return floor - sum(Fraction(p) * (floor - x) for x, p in law.items() if x < floor) / Fraction(
        delta
    )
