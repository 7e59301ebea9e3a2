"""The Python functions. R is the sum over t < horizon of gamma^t r_t."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from returnci.bounds.problem import Problem, Question
from returnci.core import limits, settings
from returnci.core.errors import InputError, quote
from returnci.core.results import Interval, Report
from returnci.core.settings import Objective, Side
from returnci.model.chain import induce
from returnci.model.mdp import MDP, horizon_notes
from returnci.model.policy import as_policy
from returnci.output.terminal import bars
from returnci.pipeline import methods
from returnci.samples.sampler import Sampler
from returnci.samples.simulator import BlackBox, step_limit
from returnci.simulation import sampling
from returnci.simulation.sampling import Runs
from returnci.solver import solving
from returnci.solver.solving import Solution
from returnci.systems.features.sampled import SampledRadius, sampled_radius
from returnci.systems.finite.model import Model, on_grid
from returnci.systems.grid.system import ContinuousSystem

__all__ = [
    "MDP",
    "ContinuousSystem",
    "Interval",
    "Report",
    "Runs",
    "SampledRadius",
    "Solution",
    "interval",
    "run",
    "sampled_radius",
    "simulate",
    "solve",
]


def solve(
    mdp: MDP | ContinuousSystem, gamma: float, *, objective: Objective = "maximize"
) -> Solution:
    """The optimal stationary policy for the infinite horizon, and its values.

    At gamma = 1 it is the best of the policies that end the run. Of tied actions it takes the same
    one each time. Raises InputError if the return diverges.
    """
    objective = settings.choice(objective, "objective", get_args(Objective))
    finite = _model(mdp).mdp
    return solving.solution_of(finite, solving.optimise(finite, settings.gamma(gamma), objective))


def interval(
    mdp: MDP | ContinuousSystem | Any,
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
    The default method is `sharp`, or `continuous` for a system with bounds on its curvature.
    `sharp` refines until it is within `tolerance` of the exact width, or has done `budget` times
    its usual limit of work; if it falls short, the interval still holds and its `notes` say so.

    `mdp` may also be a Gymnasium environment, with a function from observation to action as
    `policy`. The method is then `order_statistics`, which samples `trajectories` runs;
    with `confidence`, its ends cover 1 - delta of all later runs with that probability. No other
    method takes `confidence`.
    """
    question = Question(
        settings.delta(delta),
        settings.choice(side, "side", get_args(Side)),
        settings.tolerance(tolerance),
        settings.budget(budget),
    )
    count = settings.whole(trajectories, "trajectories", 0, limits.TRAJECTORIES)
    strict = None if confidence is None else settings.confidence(confidence)
    sampler = Sampler(count, _generator(rng), strict)
    name = None if method is None else settings.choice(method, "method", methods.NEEDS)
    if not isinstance(mdp, MDP | ContinuousSystem):
        box, name = _black_box(mdp, policy, gamma, horizon), name or "order_statistics"
        sampled = {"order_statistics": sampler.on_environment}
        with bars.showing():
            return methods.apply(sampled, box, question, [name])[0][name]
    if strict is not None and name != "order_statistics":
        raise InputError(
            "confidence is for ends that come from sampled runs, and these are computed from the "
            'model. Leave it out and set delta, or pass method="order_statistics".'
        )
    problem, notes = _problem(mdp, policy, gamma, horizon)
    table = methods.for_problem(problem) | {"order_statistics": sampler.on_model}
    name = name or ("continuous" if "continuous" in table else "sharp")
    found = methods.apply(table, problem, question, [name])[0][name]
    return replace(found, notes=found.notes + notes)


def simulate(
    mdp: MDP | ContinuousSystem | Any,
    policy: Any,
    gamma: float,
    *,
    horizon: float | None = None,
    trajectories: int = 1000,
    rng: int | np.random.Generator | None = 0,
) -> Runs:
    """Sample the returns of independent runs. `rng` is a seed or a numpy generator."""
    count = settings.whole(trajectories, "trajectories", 0, limits.TRAJECTORIES)
    if not isinstance(mdp, MDP | ContinuousSystem):
        box = _black_box(mdp, policy, gamma, horizon)
        with bars.showing():
            return Runs(box.sample(count, _generator(rng)))
    problem, _ = _problem(mdp, policy, gamma, horizon)
    process = problem.process()
    generator = _generator(rng)
    return Runs(sampling.sample(process, problem.gamma, problem.horizon, count, generator)[0])


def run(config: str | os.PathLike[str] | Mapping[str, Any]) -> Report:
    """Do what `returnci run` does with a config file or a dict, and write nothing."""
    # pydantic is slow to import, and only this function needs it.
    from returnci.config.asking import run_experiment
    from returnci.config.loading import load
    from returnci.config.objects import by_position

    return run_experiment(load(by_position(config)))


def _generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(
            f"rng must be a whole number of at least 0 or a numpy generator, not {quote(rng)}."
        ) from None


def _black_box(env: Any, policy: Any, gamma: float, horizon: float | None) -> BlackBox:
    steps = step_limit(env) if horizon is None else horizon
    return BlackBox(env, policy, settings.gamma(gamma), settings.horizon(steps))


def _model(mdp: MDP | ContinuousSystem) -> Model:
    if not isinstance(mdp, MDP | ContinuousSystem):
        raise InputError(f"{quote(mdp)} is not a model. Build one with the methods of `MDP`.")
    return on_grid(mdp, "") if isinstance(mdp, ContinuousSystem) else Model(mdp, "")


def _problem(
    mdp: MDP | ContinuousSystem, policy: Any, gamma: float, horizon: float | None
) -> tuple[Problem, tuple[str, ...]]:
    """With the notes on the model, the policy and the horizon."""
    model = _model(mdp)
    steps = (model.mdp.step_limit or math.inf) if horizon is None else horizon
    chosen = as_policy(model.mdp, policy)
    chain = induce(model.mdp, chosen)
    problem = model.problem(chosen, chain, settings.gamma(gamma), settings.horizon(steps))
    return problem, model.mdp.notes + chosen.notes + horizon_notes(model.mdp, problem.horizon)
