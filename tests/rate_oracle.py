"""An oracle for chains in continuous time, which shares no code with the package.

Gil-Pelaez's integral turns the characteristic function into the tail of the return plus a little
normal noise. Its nodes are spaced evenly at high frequencies and geometrically at low ones, so that
rare returns far from the bulk are counted too.
"""

import math
from typing import NamedTuple

import numpy as np


class Rates(NamedTuple):
    """Runs start in state 0, and the last state ends them."""

    rows: list  # of (state, next state, rate, reward)
    income: list
    horizon: float
    decay: float = 0.0

    def config(self, **keys):
        model = {"kind": "rates", "rows": [list(row) for row in self.rows]}
        entered = {row[1] for row in self.rows} | {0}
        model["rewards"] = {s: c for s, c in enumerate(self.income) if s in entered}
        discount = {"gamma": math.exp(-self.decay), "horizon": self.horizon}
        return {"model": model, "start": 0, **discount, "simulation": {"trajectories": 0}, **keys}


def drawn(seed, orders=8, decay=False):
    """Two to five states and an end. Half of the models have a horizon."""
    rng = np.random.default_rng(seed)
    size, timed = int(rng.integers(2, 6)), seed % 2 == 0
    pairs = [(s, s + 1) for s in range(size - 1)] + [(size - 1, 0 if seed % 4 == 0 else size)]
    pairs += [(s, t) for s in range(size) for t in range(size) if rng.random() < 0.35]
    rates = 10 ** rng.uniform(-orders / 2, orders / 2, len(pairs))
    paid = rng.uniform(-1, 1, len(pairs)) * (rng.random(len(pairs)) < 0.5)
    income = rng.uniform(0.1, 1, size) * rng.permutation([-1, 1, *rng.choice([-1, 0, 1], size - 2)])
    rows = [(*pair, q, r) for pair, q, r in zip(pairs, rates.tolist(), paid.tolist(), strict=True)]
    horizon = 10 ** rng.uniform(-1, 3) if timed else math.inf
    return Rates(rows, [*income.tolist(), 0.0], horizon, decay * 10 ** rng.uniform(-2, 0))


def characteristic(model, w):
    size = len(model.income)
    generator = np.zeros((len(w), size, size), dtype=complex)
    for state, after, rate, reward in model.rows:
        generator[:, state, after] += rate * np.expm1(1j * w * reward) + rate * (state != after)
        generator[:, state, state] -= rate * (state != after)
    generator += 1j * w[:, None, None] * np.diag(model.income)
    if math.isinf(model.horizon):
        return np.linalg.solve(-generator[:, :-1, :-1], generator[:, :-1, -1:])[:, 0, 0]
    norm = np.abs(generator).sum(axis=2).max() * model.horizon
    doublings = max(0, math.ceil(math.log2(norm)) + 4)
    step, change = generator * (model.horizon / 2**doublings), np.zeros_like(generator)
    for k in range(8, 0, -1):  # `change` is the exponential less the identity.
        change = (step + step @ change) / k
    for _ in range(doublings):
        change = 2 * change + change @ change
    return 1 + change[:, 0].sum(axis=1)


def above(model, points, width, noise, rng):
    """P(R + noise Z > x) at points within a few widths of the bulk, and how unsure each is."""
    found = []
    for _ in range(2):
        step, unit = 0.2, 3 * (1 + rng.random()) / 2 / width
        u = np.arange(-50 + step * rng.random(), 5.5 / noise / unit, step)
        w, slope = unit * np.logaddexp(0, u), unit / (1 + np.exp(-u))
        values = characteristic(model, w) * np.exp(-((noise * w) ** 2) / 2) * slope * step / w
        found.append(0.5 + (np.exp(-1j * np.outer(points, w)) @ values).imag / np.pi)
    return np.mean(found, axis=0), np.abs(found[0] - found[1])


def simulated(model, runs, rng):
    """Gillespie's method, with a clock for each jump."""
    source, target, rate, reward = map(np.array, zip(*model.rows, strict=True))
    income, b = np.array(model.income), model.decay or 1e-300
    end = min(model.horizon, 25 / b)
    state, now, total, going = np.zeros(runs, int), np.zeros(runs), np.zeros(runs), np.arange(runs)
    while len(going):
        clocks = rng.exponential(size=(len(going), len(rate))) / rate
        clocks[state[going, None] != source] = np.inf
        jump, wait = clocks.argmin(axis=1), np.minimum(clocks.min(axis=1), end - now[going])
        total[going] += income[state[going]] * np.exp(-b * now[going]) * -np.expm1(-b * wait) / b
        now[going] += wait
        going, jump = (each[wait == clocks.min(axis=1)] for each in (going, jump))
        total[going] += reward[jump] * np.exp(-b * now[going])
        state[going] = target[jump]
    return total
