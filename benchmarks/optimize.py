"""`optimize`: the time to a gap of 1%, and its brackets against those of an earlier prototype.

The models of "Entropic Risk Optimization in Discounted MDPs" are not part of this project. Set
DOMAINS to a folder with their CSV files to include them.
"""

import math
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import returnci
from benchmarks.timing import duration, require, table
from returnci import MDP
from returnci.examples.built_in import peak_control, remote_estimation

# The start, and then ranges that hold the best floor at 0.05 and at 0.001, and the best
# CVaR at 0.05.
KNOWN = {
    "Example 1": (0, (-295.44, -294.17), (-359.25, -357.95), (-315.37, -314.09)),
    "cliff": (37, (-9.845, -9.791), (-10.000, -9.967), (-10.001, -9.943)),
    "inventory1": (10, (220.79, 221.37), (197.77, 198.35), (213.07, 213.64)),
    "inventory2": (20, (826.33, 833.67), (632.24, 639.57), (762.57, 769.83)),
    "machine": (1, (-8.242, -8.222), (-20.047, -19.956), (-12.945, -12.922)),
    "population": (44, (-14405, -14289), (-14405, -14289), (-14405, -14289)),
    "riverswim": (9, (49.31, 50.69), (49.31, 50.69), (49.31, 50.69)),
    "ruin": (5, (0.567, 0.592), (0, 0.004), (0.077, 0.087)),
}
GOALS: dict[str, dict[str, Any]] = {
    "floor, 0.05": {},
    "floor, 0.001": {"delta": 0.001},
    "CVaR, 0.05": {"criterion": "cvar"},
}


def _model(rows: list[tuple[Any, ...]], start: int, final: Any) -> MDP:
    mdp = MDP.from_outcomes(*map(list, zip(*rows, strict=True)), start=start)
    return replace(mdp, final_reward=final(np.array(mdp.states, dtype=float)))


def inventory() -> MDP:
    """Section 3.2.2 of "Markov Decision Processes", with a final reward of 1 a unit."""
    rows = [
        (stock, order, held - sold, chance, 8 * sold - held - (4 + 2 * order if order else 0))
        for stock in range(4)
        for order, held in enumerate(range(stock, 4))
        for sold, chance in ((0, 0.25), (min(1, held), 0.5), (min(2, held), 0.25))
    ]
    return _model(rows, 0, lambda stock: stock)


def shop() -> MDP:
    """A stock of up to 20, with a Poisson demand of 5 that is cut at 15, and a charge an order."""
    demand = [math.exp(-5) * 5**count / math.factorial(count) for count in range(15)]
    rows = [
        (stock, order, left, chance, 10 * (held - left) - 15 * (order > 0) - 4 * order - left)
        for stock in range(21)
        for order, held in enumerate(range(stock, 21))
        for count, chance in enumerate([*demand, 1 - sum(demand)])
        for left in [max(held - count, 0)]
    ]
    return _model(rows, 0, np.zeros_like)


def betting_game() -> MDP:
    """Of "Distributional Probabilistic Model Checking". The cost is 100 less the final money."""
    rows = [
        (money, bet, min(100, money + times * bet), chance, 0)
        for money in range(101)
        for bet in range(min(5, money) + 1)
        for times, chance in ((1, 0.7), (10, 0.05), (-1, 0.25))
    ]
    return _model(rows, 5, lambda money: 100 - money)


def domain(name: str, start: int) -> MDP:
    rows = np.loadtxt(Path(os.environ["DOMAINS"], f"{name}.csv"), delimiter=",", skiprows=1)
    return MDP.from_outcomes(*rows[:, :3].T.astype(int), rows[:, 3], rows[:, 4], start=start)


def timed(name: str, goal: str, mdp: MDP, gamma: float) -> list[Any]:
    """The row of a table. The time is the processor's, and includes grading both policies."""
    begin = time.process_time()
    best = returnci.optimize(mdp, gamma, horizon=100, **GOALS[goal])
    seconds = time.process_time() - begin
    if name in KNOWN:
        low, high = KNOWN[name][1:][list(GOALS).index(goal)]
        require(best.guaranteed <= high and low <= best.unbeatable, f"{name}, {goal}: {best}")
    met = not any("did not reach" in note for note in best.notes)
    ends = best.baseline.guaranteed, best.guaranteed, best.unbeatable
    numbers = (f"{x:.6g}" for x in (*ends, best.baseline.mean, best.mean))
    size = len(best.policy.columns()["state"])
    return [name, goal, *numbers, "yes" if met else "no", size, duration(seconds)]


def ruin() -> str:
    best = returnci.optimize(domain("ruin", 8), 0.95, horizon=200, delta=0.1, criterion="cvar")
    require(best.guaranteed > 7.87, f"ruin: {best}")
    bounds = f"[{best.guaranteed:.4g}, {best.unbeatable:.4g}]"
    return f"The best 10% CVaR of ruin is in {bounds}. The published EVaR policy reaches 7.87."


def kept_means() -> str:
    """What each guarantee leaves of the shop's best mean, which is 451.06."""
    goals: dict[str, dict[str, Any]] = {
        "floor": {},
        "CVaR": {"criterion": "cvar"},
        "mean, at least 370": {"criterion": "mean", "at_least": 370},
        "floor, by state": {"memory": "state"},
    }
    rows = []
    for name, goal in goals.items():
        best = returnci.optimize(shop(), 1, horizon=26, **goal)
        numbers = best.guaranteed, best.unbeatable, best.mean, best.best_mean
        rows.append([name, *("" if x is None else f"{x:.6g}" for x in numbers)])
    return table(("goal", "guaranteed", "unbeatable", "mean", "best mean"), rows)


def run() -> str:
    rows, domains = [], "DOMAINS" in os.environ
    for name, (start, *_) in KNOWN.items():
        own = name == "Example 1"
        if own or domains:
            mdp, gamma = (peak_control().mdp, 0.99) if own else (domain(name, start), 0.9)
            for goal in GOALS:
                rows.append(timed(name, goal, mdp, gamma))
    grid = remote_estimation(10, 100, 2.5, 400).mdp
    rows.append(timed("Example 2", "floor, 0.05", grid, 0.99))
    bounds, means = ("baseline", "guaranteed", "unbeatable"), ("baseline's mean", "mean")
    header = "model", "goal", *bounds, *means, "1%", "rows", "time"
    return "\n\n".join([table(header, rows), kept_means(), *([ruin()] if domains else [])])
