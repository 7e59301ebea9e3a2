"""`run` on a linear-Gaussian system."""

import math

import numpy as np

from returnci.bounds import bands
from returnci.config import record
from returnci.config.kinds.linear_gaussian import LinearGaussian, shaped
from returnci.config.policies import Linear, Optimal
from returnci.config.schema import Config
from returnci.core import limits
from returnci.core.errors import InputError
from returnci.core.results import Details, Paths, Report, Setting
from returnci.numerics.segments import Floats
from returnci.pipeline import curves, methods
from returnci.pipeline.thresholds import thresholds
from returnci.simulation import sampling
from returnci.systems.gaussian.closed_loop import GaussianProcess
from returnci.systems.gaussian.gaussian_problem import METHODS, GaussianProblem
from returnci.systems.gaussian.riccati import step_cost

# A simulated run ends where its discounted rewards have shrunk by this much.
_SETTLED = 1e-12


def prepare(config: Config) -> tuple[GaussianProblem, Setting, Floats]:
    """Also gives the policy, as the matrix that maps (s, 1) to the action."""
    assert isinstance(config.model, LinearGaussian)
    system = config.model.system(config.start)
    size, inputs = system.control.shape
    if inputs == 0 and isinstance(config.policy, Optimal):
        policy, title = np.zeros((0, size + 1)), "no control"
    elif inputs and isinstance(config.policy, Linear):
        gain = shaped(config.policy.gain, (inputs, size), "policy", "gain")
        policy, title = np.pad(gain, ((0, 0), (0, 1))), "linear policy"
    elif isinstance(config.policy, Optimal):
        sign = 1 if config.objective == "maximize" else -1
        policy, title = system.optimal(config.gamma, sign), "best stabilising (LQR) policy"
    else:
        remedy = "Use `optimal` or `{kind: linear, gain: ...}`." if inputs else "Add `control`."
        raise InputError(f"this policy does not fit the linear system. {remedy}", "policy")
    horizon = config.horizon or math.inf
    setting = Setting(
        config.name,
        f"linear-Gaussian system, {size} dimension{'s' if size > 1 else ''}",
        title,
        f"start {', '.join(f'{x:g}' for x in system.start[:4])}{', ...' if size > 4 else ''}",
        config.gamma,
        horizon,
        config.delta,
        config.side,
    )
    return GaussianProblem(system.closed(policy), config.gamma, horizon), setting, policy


def report(config: Config, tables: bool, figures: bool) -> Report:
    (problem, setting, policy), question = prepare(config), config.question
    loop, law = problem.loop, problem.law
    intervals, skipped = methods.apply(METHODS, problem, question, config.methods)
    best = methods.best(intervals.values(), question)
    chances, loose = thresholds(problem, question, config.thresholds)
    notes = [*(note for each in intervals.values() for note in each.notes), *loose]
    if loop.spectral_radius > 1:
        gone = "" if problem.stationary else ", and no infinite-horizon value exists"
        notes.append(
            f"The closed loop is unstable, with spectral radius {loop.spectral_radius:.6g}{gone}."
        )
    steps = last = problem.horizon
    if math.isinf(steps):
        steps, last = (
            math.ceil(math.log(share) / math.log(loop.decay(config.gamma)))
            for share in (_SETTLED, bands.FADED)
        )
    returns, paths = np.zeros(0), None
    growth = 2 * steps * math.log(max(1.0, loop.spectral_radius))
    if config.simulation.trajectories and (steps > limits.HORIZON or growth > 600):
        notes.append("Not simulated: a run takes too long to settle its return.")
    elif config.simulation.trajectories:
        returns, paths = _simulate(config, problem, int(steps), int(last))
    cost = 6 * step_cost(loop.noise.shape[1], sum(loop.noise.shape), 17)
    gains = {f"gain_{i}": column for i, column in enumerate(policy.T[:-1].tolist())}
    details = Details(
        setting,
        {"policy": {**gains, "constant": policy[:, -1].tolist()}} if len(policy) else {},
        returns,
        "the system",
        paths,
        curves.outline(problem, question) if figures and "sharp" in intervals else None,
        curves.fan(METHODS, problem, question, intervals, int(last), cost) if figures else None,
    )
    return Report(
        about=problem.about,
        value=problem.value,
        error_bound=problem.stationary.mean_error if problem.stationary else None,
        mean=law.mean,
        std=law.std,
        range=problem.range,
        statistics=problem.statistics,
        intervals=intervals,
        best=best,
        skipped=skipped,
        thresholds=chances,
        simulation=bands.coverage(returns, intervals),
        notes=tuple(notes),
        config=record.resolved_config(config, problem.horizon),
        provenance=record.provenance(config),
        _details=details,
    )


def _simulate(
    config: Config, problem: GaussianProblem, steps: int, last: int
) -> tuple[Floats, Paths | None]:
    asked, statistics = config.simulation, problem.statistics
    process = GaussianProcess(problem.loop, (problem.stationary or problem.law.forms).mean)
    times, rng = bands.snapshots(last), np.random.default_rng(asked.seed)
    returns, trace = sampling.sample(
        process, config.gamma, steps, asked.trajectories, rng, times.tolist()
    )
    if statistics.nu is None:
        return returns, None
    return returns, bands.paths(
        times, trace.returns, trace.states, config.gamma, statistics, config.question.alpha
    )
