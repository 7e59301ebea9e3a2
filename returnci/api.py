"""The Python functions. R is the sum over t < horizon of gamma^t r_t."""

import math
import os
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from returnci import limits, settings
from returnci.bounds import methods
from returnci.bounds.problem import Problem, Question
from returnci.data.blackbox import BlackBox, step_limit
from returnci.data.sampler import Sampler
from returnci.mdp import simulation, solving
from returnci.mdp.chain import induce
from returnci.mdp.model import MDP
from returnci.mdp.policy import as_policy
from returnci.mdp.simulation import Runs
from returnci.mdp.solving import Solution
from returnci.results import Interval, Report
from returnci.settings import Objective, Side

__all__ = ["MDP", "Interval", "Report", "Runs", "Solution", "interval", "run", "simulate", "solve"]


def solve(mdp: MDP, gamma: float, *, objective: Objective = "maximize") -> Solution:
    """The optimal stationary policy for the infinite horizon, and its values.

    At gamma = 1 it is the best of the policies that end the run. Of tied actions it takes the same
    one each time. Raises InputError if the return diverges.
    """
    objective = settings.choice(objective, "objective", get_args(Objective))
    return solving.solution_of(mdp, solving.optimise(mdp, settings.gamma(gamma), objective))


def interval(
    mdp: MDP | Any,
    policy: Any,
    gamma: float,
    *,
    horizon: float | None = None,
    delta: float = 0.05,
    side: Side = "both",
    method: str | None = None,
    tolerance: float = 0.01,
    budget: float = 1.0,
    trajectories: int = 1000,
    rng: int | np.random.Generator | None = 0,
    confidence: float | None = None,
) -> Interval:
    """Fixed ends that contain the return of one run with probability at least 1 - delta.

    `policy` is an array of one action a state, an (S, A) array of probabilities, a mapping from
    states to actions, or "uniform". `horizon` defaults to the model's step limit, else infinity.
    `sharp` refines until it is within `tolerance` of the exact width, or has done `budget` times
    its usual limit of work; if it falls short, the interval still holds and its `notes` say so.

    `method` is `sharp` by default. `mdp` may also be a Gymnasium environment, with a function from
    observation to action as `policy`. Then it is `order_statistics`, which samples `trajectories`
    runs; with `confidence`, its ends cover 1 - delta of all later runs with that probability.
    """
    question = Question(
        settings.delta(delta),
        settings.choice(side, "side", get_args(Side)),
        settings.tolerance(tolerance),
        settings.budget(budget),
    )
    known = isinstance(mdp, MDP)
    default = "sharp" if known else "order_statistics"
    name = settings.choice(default if method is None else method, "method", methods.NEEDS)
    count = settings.whole(trajectories, "trajectories", 0, limits.TRAJECTORIES)
    strict = None if confidence is None else settings.confidence(confidence)
    sampler = Sampler(count, np.random.default_rng(rng), strict)
    if known:
        table = methods.METHODS | {"order_statistics": sampler.on_model}
        return methods.apply(table, _problem(mdp, policy, gamma, horizon), question, [name])[0][
            name
        ]
    box = _black_box(mdp, policy, gamma, horizon)
    return methods.apply({default: sampler.on_environment}, box, question, [name])[0][name]


def simulate(
    mdp: MDP | Any,
    policy: Any,
    gamma: float,
    *,
    horizon: float | None = None,
    trajectories: int = 1000,
    rng: int | np.random.Generator | None = 0,
) -> Runs:
    """Sample the returns of independent runs. `rng` is a seed or a numpy generator."""
    count = settings.whole(trajectories, "trajectories", 0, limits.TRAJECTORIES)
    if not isinstance(mdp, MDP):
        return Runs(
            _black_box(mdp, policy, gamma, horizon).sample(count, np.random.default_rng(rng))
        )
    problem = _problem(mdp, policy, gamma, horizon)
    process = simulation.ChainProcess(problem.chain)
    generator = np.random.default_rng(rng)
    return Runs(simulation.sample(process, problem.gamma, problem.horizon, count, generator)[0])


def run(config: str | os.PathLike[str] | Mapping[str, Any]) -> Report:
    """Do what `returnci run` does with a config file or a dict, and write nothing."""
    # pydantic is slow to import, and only this function needs it.
    from returnci.config.loading import load
    from returnci.experiments.run import run_experiment

    return run_experiment(load(config))


def _black_box(env: Any, policy: Any, gamma: float, horizon: float | None) -> BlackBox:
    steps = step_limit(env) if horizon is None else horizon
    return BlackBox(env, policy, settings.gamma(gamma), settings.horizon(steps))


def _problem(mdp: MDP, policy: Any, gamma: float, horizon: float | None) -> Problem:
    steps = (mdp.step_limit or math.inf) if horizon is None else horizon
    return Problem(
        induce(mdp, as_policy(mdp, policy)), settings.gamma(gamma), settings.horizon(steps)
    )
