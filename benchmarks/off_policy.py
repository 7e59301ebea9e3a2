"""The floor of rainy Taxi's optimal policy, from logs of a 0.1-greedy one."""

import statistics
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import returnci
from benchmarks.timing import table

EPSILON, LIMIT, LOGS = 0.1, 200, 5
CASES = ((20_000, 0.1), (200_000, 0.05))


def write_log(path: Path, mdp: returnci.MDP, best: np.ndarray, episodes: int, seed: int) -> None:
    logging = EPSILON / 6 + (1 - EPSILON) * np.eye(6)[best]
    runs = returnci.simulate(
        mdp, logging, 1, horizon=60, trajectories=episodes, rng=seed, paths=True
    )
    episode, t = np.nonzero(runs.rewards)  # Every step of Taxi pays something.
    state, action = runs.states[episode, t], runs.actions[episode, t].astype(int)
    reward = runs.rewards[episode, t]
    columns = episode, reward, reward == 20, logging[state, action], action == best[state]
    header = "episode,reward,terminated,propensity,target_propensity"
    np.savetxt(path, np.column_stack(columns), "%d,%d,%d,%.17g,%d", header=header, comments="")


def run() -> str:
    mdp = returnci.MDP.from_gymnasium(gymnasium.make("Taxi-v4", is_rainy=True))
    best, rows = returnci.solve(mdp, 1).policy, []
    with tempfile.TemporaryDirectory() as folder:
        model = {"kind": "log", "path": Path(folder, "log.csv")}
        for episodes, delta in CASES:
            asked, floors = {"gamma": 1, "horizon": LIMIT, "delta": delta, "side": "lower"}, []
            for seed in range(LOGS):
                write_log(model["path"], mdp, best, episodes, seed)
                floors.append(returnci.run({"model": model, **asked}).best.low)
            exact = returnci.interval(mdp, best, **asked).low
            found = (exact, statistics.median(floors), min(floors), max(floors))
            rows.append([f"{episodes:,}", delta, *(f"{each:g}" for each in found)])
    return table(["episodes", "delta", "exact floor", "median", "least", "greatest"], rows)
