"""The width of `robust` on a chain whose rewards are real numbers."""

import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

import returnci
from benchmarks.timing import duration, once, table

MOVES = np.array([[0.8, 0.15, 0.05], [0.2, 0.7, 0.1], [0.3, 0.2, 0.5]])
MEANS, CLIP = np.array([1.0, 0.0, -1.0]), 5
SETTING = {"gamma": 0.95, "horizon": 50, "start": 0}


def exact_width() -> float:
    """With the noise on 2,000 equally likely points."""
    noise = stats.norm.ppf((np.arange(2_000) + 0.5) / 2_000)
    state, after, at = np.indices((3, 3, len(noise))).reshape(3, -1)
    chances, rewards = MOVES[state, after] / len(noise), MEANS[state] + noise[at]
    mdp = returnci.MDP.from_outcomes(state, None, after, chances, rewards, start=0)
    found = returnci.interval(mdp, "uniform", 0.95, horizon=50, tolerance=0.002)
    return found.high - found.low


def write_log(path: Path, samples: int) -> None:
    rng, state = np.random.default_rng(0), np.repeat(np.arange(3), samples)
    after = (rng.random((len(state), 1)) > MOVES.cumsum(axis=1)[state, :-1]).sum(axis=1)
    reward = np.clip(MEANS[state] + rng.normal(size=len(state)), -CLIP, CLIP)
    rows, header = np.column_stack([state, reward, after]), "state,reward,next_state"
    np.savetxt(path, rows, "%d,%.6f,%d", header=header, comments="")


def run() -> str:
    exact, rows = exact_width(), []
    with tempfile.TemporaryDirectory() as folder:
        model = {"kind": "log", "path": Path(folder, "log.csv"), "reward_range": [-CLIP, CLIP]}
        for samples in (1_000, 10_000, 100_000):
            write_log(model["path"], samples)
            rows.append([f"{samples:,}"])
            for known in ({"states": [0, 1, 2]}, {}):
                config = {"model": model | known, "methods": "robust", **SETTING}
                timing = once(lambda config=config: returnci.run(config).best)
                rows[-1].append(f"{(timing.result.high - timing.result.low) / exact:.2f}")
            rows[-1].append(duration(timing.seconds))
    return table(["samples of each state", "states listed", "not listed", "time"], rows)
