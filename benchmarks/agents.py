"""What `certify` adds to a bare loop over the same episodes, in processor time."""

import statistics
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium

from benchmarks.timing import duration, require, table
from returnci.config import certifying
from returnci.config.loading import load
from returnci.pipeline.certify import Gate

REPEATS = 15
TASK = {"model": {"kind": "gymnasium", "id": "CartPole-v1"}, "gamma": 1}


def controller(observation: Any) -> int:
    """About the cheapest agent that lasts 500 steps, so the gate's own share is at its greatest."""
    position, speed, angle, spin = observation
    return int(angle + 0.5 * spin + 0.02 * position + 0.1 * speed > 0)


def _bare(act: Callable[[Any], Any], seeds: list[int]) -> list[float]:
    env, returns = gymnasium.make("CartPole-v1"), []
    for seed in seeds:
        (observation, _), total, done = env.reset(seed=seed), 0.0, False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, done = total + reward, terminated or truncated
        returns.append(total)
    return returns


def _row(name: str, policy: Any, make: Callable[[], Any], runs: int, gate: Gate) -> list[str]:
    """Both sides load the agent and make the environment. They take turns."""
    loaded = load({**TASK, "policy": policy, "simulation": {"trajectories": runs}})
    made, pairs = certifying.certify(loaded, gate)._runs, []
    for _ in range(REPEATS):
        begin = time.process_time()
        returns = _bare(make(), list(made["seed"]))
        middle = time.process_time()
        certifying.certify(loaded, gate)
        pairs.append((middle - begin, time.process_time() - middle))
    require(returns == made["return"], f"{name}: the two loops made other runs")
    added = statistics.median(gated / bare - 1 for bare, gated in pairs)
    times = (duration(statistics.median(each)) for each in zip(*pairs, strict=True))
    return [
        name,
        "sequential" if gate.sequential else "fixed",
        f"{len(returns)}",
        *times,
        f"{added:.1%}",
    ]


def _network(folder: Path) -> list[str]:
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)  # Threads that wait would count as processor time.
    PPO("MlpPolicy", "CartPole-v1", n_steps=256, seed=0).learn(256).save(
        path := folder / "model.zip"
    )

    def make() -> Callable[[Any], Any]:
        model = PPO.load(path, device="cpu")
        return lambda observation: model.predict(observation, deterministic=True)[0]

    return _row("PPO", {"kind": "sb3", "path": path}, make, 1000, Gate(5, None, sequential=True))


def run() -> str:
    policy = {"kind": "python", "function": f"{__name__}:controller"}
    rows = [
        _row(
            "a linear controller", policy, lambda: controller, 200, Gate(195, None, sequential=each)
        )
        for each in (False, True)
    ]
    if find_spec("stable_baselines3"):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(_network(Path(folder)))
    return table(("agent in CartPole", "gate", "runs", "bare loop", "certify", "added"), rows)
