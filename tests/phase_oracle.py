"""An oracle for chains in continuous time with phases, a discount and random rewards.

It shares no code with the package. The mean solves Thiele's equation, and the law is simulated.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats

# How a reward is written, and how it is drawn.
DRAWS = {
    "normal(mean=-0.5, sd=1)": stats.norm(-0.5, 1),
    "exponential(mean=2)": stats.expon(scale=2),
    "uniform(low=-1, high=3)": stats.uniform(-1, 4),
    "poisson(mean=2)": stats.poisson(2),
}


class Phased(NamedTuple):
    """Runs start in state 0, and the last state ends them."""

    rows: list  # of (state, next state, rate, reward, time)
    income: np.ndarray
    final: np.ndarray
    horizon: float
    decay: float

    def config(self, **keys):
        names = "state", "next_state", "rate", "reward", "time"
        table = dict(zip(names, map(list, zip(*self.rows, strict=True)), strict=True))
        table["time"] = [40 + time for time in table["time"]]
        model = {"kind": "rates", "path": table, "first_time": 40}
        model |= {"terminal": [len(self.income) - 1], "rewards": _by_state(self.income)}
        keys |= {"final_reward": _by_state(self.final)} if self.final.any() else {}
        discount = {"gamma": math.exp(-self.decay), "horizon": self.horizon}
        return {"model": model, "start": 0, **discount, "simulation": {"trajectories": 0}, **keys}

    def phases(self, end):
        """When each begins and stops, and its rows: for each pair of states, the latest."""
        begins = sorted({max(row[4], 0) for row in self.rows if row[4] < end})
        for begin, stop in zip(begins, [*begins[1:], end], strict=True):
            begun = [row for row in self.rows if row[4] <= begin]
            latest = {row[:2]: row[4] for row in sorted(begun, key=lambda row: row[4])}
            yield begin, stop, [row for row in begun if row[4] == latest[row[:2]] and row[2] > 0]


def _by_state(amounts):
    return dict(enumerate(amounts[:-1].tolist()))


def drawn(seed):
    """Two to four states and an end. Each model has a discount, or phases, or both."""
    rng = np.random.default_rng(seed)
    size, decay = int(rng.integers(2, 5)), (seed % 3 > 0) * 10 ** rng.uniform(-1.5, 0)
    horizon = math.inf if seed % 2 else rng.uniform(0.5, 6)
    pairs = [(s, s + 1) for s in range(size)]
    pairs += [(s, t) for s in range(size) for t in range(size + 1) if rng.random() < 0.25]
    later = rng.choice([-0.5, 0.25, 1, 1.5, 3.5], 2, replace=False).tolist() * (seed % 3 < 2)
    rows, random, paid = [], rng.choice([0, 0.4]), rng.choice([0, 0.5, 0.5])
    for time in [-1, *later]:
        for state, after in pairs:
            if time == -1 or rng.random() < 0.5:
                reward = rng.choice(list(DRAWS)).item() if rng.random() < random else None
                reward = (reward or rng.uniform(-2, 2)) if rng.random() < paid else 0
                stops = after != state + 1 and rng.random() < 0.2
                rows.append(
                    (state, after, 0 if stops else 10 ** rng.uniform(-1.3, 0.5), reward, time)
                )
    income = rng.uniform(-1, 1, size) * (rng.random(size) < 0.7)
    income[-1] += not (paid and income.any())
    final = rng.uniform(-3, 3, size) * (rng.random(size) < 0.3) * math.isfinite(horizon)
    return Phased(rows, np.append(income, 0), np.append(final, 0), horizon, decay)


def mean(model):
    size, value = len(model.income), np.append(model.final, 1)
    for begin, stop, rows in reversed(list(model.phases(model.horizon))):
        matrix = np.zeros((size + 1, size + 1))
        matrix[:-1] = np.c_[-model.decay * np.eye(size), model.income]
        for state, after, rate, reward, _ in rows:
            matrix[state, after] += rate
            matrix[state, state] -= rate
            matrix[state, -1] += rate * (DRAWS[reward].mean() if reward in DRAWS else reward)
        if math.isinf(stop):
            value[:-2] = np.linalg.solve(-matrix[:-2, :-2], matrix[:-2, -1])
        else:
            value = linalg.expm((stop - begin) * matrix) @ value
    return value[0]


def simulated(model, runs, rng):
    """Gillespie's method. A stay that outlasts a phase begins again in the next."""
    b, last = model.decay or 1e-300, len(model.income) - 1
    state, total = np.zeros(runs, int), np.zeros(runs)
    for begin, stop, rows in model.phases(min(model.horizon, 25 / b)):
        now, going = np.full(runs, float(begin)), np.arange(runs)
        while len(going := going[(now[going] < stop) & (state[going] < last)]):
            for here in range(last):
                at = going[(state[going] == here) & (now[going] < stop)]
                own = [row for row in rows if row[0] == here]
                rates = np.array([row[2] for row in own])
                wait = np.minimum(rng.exponential(1 / rates.sum(), len(at)), left := stop - now[at])
                total[at] += model.income[here] * np.exp(-b * now[at]) * -np.expm1(-b * wait) / b
                now[at] = np.where(wait < left, now[at] + wait, stop)
                at = at[wait < left]
                winner = rng.choice(len(own), len(at), p=rates / rates.sum())
                for place, (_, after, _, reward, _) in enumerate(own):
                    won = at[winner == place]
                    paid = (
                        DRAWS[reward].rvs(size=len(won), random_state=rng)
                        if reward in DRAWS
                        else reward
                    )
                    total[won] += paid * np.exp(-b * now[won])
                    state[won] = after
    return total + model.final[state] * math.exp(-b * model.horizon)
