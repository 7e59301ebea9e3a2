"""Theorem 6 on Example 1, from values learned by TD(0) and a bound on their error.

The system is used only as a simulator: give it states, and it gives rewards and next states.
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np

import returnci

GAMMA, DELTA, STATES = 0.99, 0.05, np.arange(-3, 4)
SAMPLES = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000  # of each state
rng = np.random.default_rng(0)


def step(state):
    """Example 1 under its optimal policy, which acts at -2 and 2."""
    acts, draw = abs(state) == 2, rng.random(state.shape)
    move = np.where(
        acts, np.where(draw < 0.75, -1, 1) * np.sign(state), np.where(draw < 0.5, -1, 1)
    )
    return -(state**2 + 4 * acts), np.clip(state + move, -3, 3)


values = np.zeros(len(STATES))
batch = np.tile(STATES, (SAMPLES // 200 + 1, 1))
for t in range(20_000):
    reward, after = step(batch)
    errors = reward + GAMMA * values[after + 3] - values
    values += errors.mean(axis=0) / (1 + (1 - GAMMA) * t)

# |V-hat - V| <= the largest Bellman residual / (1 - gamma). Hoeffding's inequality bounds the
# residuals from fresh samples, and may fail with probability delta / 2. A reward here depends on
# the state alone, so a TD error varies by no more than the values do.
state = np.tile(STATES, (SAMPLES, 1))
reward, after = step(state)
residual = (reward + GAMMA * values[after + 3] - values).mean(axis=0)
margin = np.ptp(values) * math.sqrt(math.log(2 * len(STATES) / (DELTA / 2)) / (2 * SAMPLES))
error = (abs(residual).max() + margin) / (1 - GAMMA)

with tempfile.TemporaryDirectory() as folder:
    log, estimate = Path(folder, "log.csv"), Path(folder, "values.csv")
    rows = np.column_stack([state.ravel(), reward.ravel(), after.ravel()])
    np.savetxt(log, rows, "%d", ",", header="state,reward,next_state", comments="")
    rows = np.column_stack([STATES, values])
    np.savetxt(estimate, rows, "%.17g", ",", header="state,value", comments="")
    model = {"kind": "log", "path": log, "reward_range": [-9, 0], "rewards": "fixed"}
    model |= {"states": STATES.tolist(), "values": estimate, "value_error": error}
    config = {"model": model, "gamma": GAMMA, "delta": DELTA, "horizon": 100, "start": 0}
    report = returnci.run(config)

print(f"TD learning: V(0) = {values[3]:.2f}, within {error:.2f}")
for name, each in report.intervals.items():
    print(f"{name}: [{math.floor(each.low)}, {math.ceil(each.high)}]")
    if each.radius is not None:
        print(f"  radius: {each.chance:.0f} for chance + {each.missing_data:.0f} for missing data")
