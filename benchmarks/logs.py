"""Seeded logs for the benchmarks, written as a user's would be."""

import csv
from pathlib import Path

import numpy as np

STATES = list(range(-3, 4))
COLUMNS = ("state", "action", "reward", "next_state", "terminated", "truncated")


def write(path: Path, header, rows) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
    return path


def reference_step(state, draw):
    """Toward 0 with 0.5, stay with 0.3, away with 0.2; from 0, each way with 0.25."""
    outward = np.select([draw < 0.5, draw < 0.8], [-1, 0], 1) * np.sign(state)
    from_zero = np.select([draw < 0.25, draw < 0.5], [-1, 1], 0)
    return np.clip(state + np.where(state == 0, from_zero, outward), -3, 3)


def reference_model():
    state, draw = np.repeat(STATES, 20), np.tile((np.arange(20) + 0.5) / 20, len(STATES))
    steps = zip(state.tolist(), reference_step(state, draw).tolist(), strict=True)
    return {"kind": "table", "rows": [[s, after, 0.05, -s * s] for s, after in steps]}


def reference_log(path: Path, samples: int, episodic: bool = False, seed: int = 0):
    """So many samples of each state, or as many steps in all in episodes of 100 steps from 0."""
    rng = np.random.default_rng(seed)
    if episodic:
        states = np.zeros((len(STATES) * samples // 100, 101), dtype=int)
        for t in range(100):
            states[:, t + 1] = reference_step(states[:, t], rng.random(len(states)))
        state, after = states[:, :-1].ravel(), states[:, 1:].ravel()
    else:
        state = np.repeat(STATES, samples)
        after = reference_step(state, rng.random(len(state)))
    columns = {"state": state, "reward": -(state**2), "next_state": after}
    columns |= {"episode": np.arange(len(state)) // 100} if episodic else {}
    write(path, columns, zip(*(column.tolist() for column in columns.values()), strict=True))
    known = {"reward_range": [-9, 0], "states": STATES, "rewards": "fixed"}
    return {"kind": "log", "path": path, **known}


def stepped(env, policy, episodes: int):
    """The rows of a log made by stepping an environment."""
    for episode in range(episodes):
        state, over = env.reset(seed=None if episode else 0)[0], False
        while not over:
            action = int(policy[state])
            after, reward, terminated, truncated, _ = env.step(action)
            yield state, action, reward, after, terminated, truncated
            state, over = after, terminated or truncated


def sepsis(path: Path, episodes: int):
    """The rows of episodes under the clinicians' policy. States from 713 on end the run."""
    arrays, rng, steps = np.load(path), np.random.default_rng(0), []
    moves, choices = arrays["tx_mat"].cumsum(axis=2), arrays["expert_policy"].cumsum(axis=1)
    state, alive = rng.choice(len(choices), episodes, p=arrays["d_0"]), np.arange(episodes)

    def draw(sums):
        return (sums < rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1)

    while len(alive):
        action = draw(choices[state])
        parts = np.array_split(np.arange(len(state)), 20)
        after = np.concatenate([draw(moves[state[part], action[part]]) for part in parts])
        ended = after >= 713
        steps.append(np.column_stack([alive, state, action, after == 714, after, ended, 0 * after]))
        state, alive = after[~ended], alive[~ended]
    rows = np.concatenate(steps)
    return rows[np.argsort(rows[:, 0], kind="stable"), 1:].tolist()
