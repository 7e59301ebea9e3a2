"""Random small chains, each with a random log. It imports no product code."""

import csv
import random
from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import accumulate

import numpy as np
from oracle import Case, Law

DESIGNS = ("fixed counts", "one long run", "short episodes", "rare traps", "noisy rewards")
HEADER = ("state", "action", "reward", "next_state", "terminated", "truncated")


def write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def chain(rng, design):
    size, rows = int(rng.integers(1, 4)), []
    noisy, ends = design == "noisy rewards", design != "one long run" and rng.random() < 0.5
    targets = [*range(size), *(["end"] * ends)]
    for state in range(size):
        for action in "ab":
            for after, chance in zip(targets, rng.dirichlet([0.8] * len(targets)), strict=True):
                mean, chance = int(rng.integers(-2, 3)), round(64 * chance) + 1
                noise = np.arange(-16, 17) / 16 if noisy else [0]
                rows += [(state, action, after, chance * 33 // len(noise), mean + x) for x in noise]
            if design == "rare traps":
                rows.append((state, action, "trap", int(rng.integers(10, 60)), 0))
    policy = {s: {"a": int(rng.integers(1, 4)), "b": int(rng.integers(0, 3))} for s in range(size)}
    if design == "rare traps":
        rows.append(("trap", "a", "trap", 1, -3))
        policy["trap"] = {"a": 1}
    start = {0: 0.75, 1: 0.25} if size > 1 and rng.random() < 0.4 else {0: 1.0}
    gamma = float(rng.choice([1, 0.5] if noisy else [1, 0.5, 0.875]))
    return Case(
        rows, start, policy, gamma, int(rng.integers(1, 3) if noisy else rng.integers(3, 6))
    )


class System:
    def __init__(self, case, rng):
        self.random, moves = random.Random(int(rng.integers(2**32))).random, defaultdict(dict)
        for state, action, after, weight, reward in case.rows:
            moves[state, action][after, reward] = weight
        tables = {"start": case.start, **case.policy, **moves}
        self.laws = {
            key: (list(law), list(accumulate(law.values()))) for key, law in tables.items()
        }

    def pick(self, key):
        items, sums = self.laws[key]
        return items[bisect(sums, self.random() * sums[-1])]

    def step(self, state):
        action = self.pick(state)
        after, reward = self.pick((state, action))
        return [state, action, reward, after, after == "end", False]

    def episode(self, length):
        steps = [self.step(self.pick("start"))]
        while len(steps) < length and not steps[-1][4]:
            steps.append(self.step(steps[-1][3]))
        steps[-1][5] = not steps[-1][4]
        return steps


def sample(case, rng, design):
    system, amount = (
        System(case, rng),
        int(rng.choice([3, 10, 100, 4000], p=[0.25, 0.15, 0.15, 0.45])),
    )
    if design == "one long run":
        return system.episode(2 * amount)
    if design == "short episodes":
        lengths = rng.integers(max(1, case.horizon - 2), case.horizon + 3, amount)
        return [step for length in lengths for step in system.episode(length)]
    if design != "fixed counts" and rng.random() < 0.5:
        return [step for _ in range(amount) for step in system.episode(case.horizon)]
    return [system.step(state) for state in case.policy for _ in range(amount)]


def experiment(seed, folder):
    """A true case, a config with only a log of it and some true knowledge, and the log."""
    rng, design = np.random.default_rng(seed), DESIGNS[seed % len(DESIGNS)]
    case = chain(rng, design)
    log = sample(case, rng, design)
    width = 6 if any(row[2] == "end" for row in case.rows) or any(row[5] for row in log) else 4
    path = write(folder / "log.csv", HEADER[:width], [row[:width] for row in log])
    model = {"kind": "log", "path": path, "reward_range": [-3, 3]}
    seen = {row[0] for row in log} | {row[3] for row in log}
    if rng.random() < 0.6 or not seen >= set(case.start):
        model["states"] = list(dict.fromkeys([*case.policy, *(row[2] for row in case.rows)]))
    if design != "noisy rewards" and rng.random() < 0.6:
        model["rewards"] = "fixed"
    if rng.random() < 0.4:
        pairs = [(row[0], row[2]) for row in case.rows]
        model["support"] = write(folder / "support.csv", ("state", "next_state"), pairs)
    side = str(rng.choice(["both", "both", "lower", "upper"]))
    config = {"model": model, "gamma": case.gamma, "horizon": case.horizon, "side": side}
    # Whole episodes show the start distribution. Other logs need to be told.
    if not (design == "short episodes" and len(log) > 100):
        config["start"] = case.start
    if rng.random() < 0.3:
        actions = {s: "a" if s == "trap" else str(rng.choice(["a", "b"])) for s in case.policy}
        actions[log[0][0]] = log[0][1]
        config["policy"] = {"kind": "table", "actions": actions}
        case = replace(case, policy={state: {action: 1} for state, action in actions.items()})
    return case, config, log


def counted_ends(case, log, delta, side):
    """The exact quantiles of the counted model, in which a step never tried ends the run."""
    counts = Counter((row[0], row[1], row[3], row[2]) for row in log)
    rows = [(s, a, after, count, reward) for (s, a, after, reward), count in counts.items()]
    tried = {row[:2] for row in rows}
    rows += [(s, a, "end", 1, 0) for s in case.policy for a in "ab" if (s, a) not in tried]
    law, alpha = Law(replace(case, rows=rows)), delta / (2 if side == "both" else 1)
    low = -np.inf if side == "upper" else law.quantile(alpha, -1)
    return low, np.inf if side == "lower" else law.quantile(alpha, 1)
