"""The check by simulation, and the trajectories that its figure shows."""

import math
from collections.abc import Mapping

import numpy as np

from returnci.bounds import radii
from returnci.bounds.martingale import decompose
from returnci.bounds.problem import Problem, Question
from returnci.experiments.study import Study
from returnci.mdp import simulation
from returnci.mdp.segments import Floats, Ints
from returnci.results import Interval, Paths, Simulation

_SNAPSHOTS = 200
# With no horizon, a figure ends where the discount has fallen to this.
_FADED = 0.01


def last_step_shown(problem: Problem, question: Question) -> int:
    steps = problem.shared(decompose, question).steps
    return math.ceil(steps if steps < math.inf else math.log(_FADED) / math.log(problem.gamma))


def simulate(study: Study, problem: Problem) -> tuple[Floats, Paths | None]:
    """The returns, and the first runs' paths where the theorems have a centre to draw."""
    asked, system = study.config.simulation, study.model.system
    if asked.trajectories == 0:
        return np.zeros(0), None
    process = system(study.policy) if system else simulation.ChainProcess(study.chain)
    martingale, gamma = problem.shared(decompose, study.question), problem.gamma
    last = last_step_shown(problem, study.question)
    times = np.unique(np.linspace(0, last, _SNAPSHOTS + 1).astype(np.int64))
    rng = np.random.default_rng(asked.seed)
    returns, trace = simulation.sample(
        process, gamma, problem.horizon, asked.trajectories, rng, times.tolist()
    )
    if problem.values is None:
        return returns, None
    values = np.full(len(study.model.mdp.states) + 1, np.nan)
    values[study.chain.origin] = problem.values.values
    along = values[trace.states]
    deviations = trace.returns - (along[0] - gamma ** times[:, None] * along)
    bands = _bands(gamma, times, martingale.bound, martingale.statistics.sigma or 0.0, study)
    return returns, Paths(times, deviations, bands)


def _bands(gamma: float, times: Ints, bound: float, std: float, study: Study) -> dict[str, Floats]:
    alpha, roots = study.question.alpha, [radii.root_h(gamma, t) for t in times.tolist()]
    return {
        "azuma": np.array([radii.azuma_radius(bound * root, alpha) for root in roots]),
        "freedman": np.array([radii.freedman_radius(bound, std * root, alpha) for root in roots]),
    }


def coverage(returns: Floats, intervals: Mapping[str, Interval]) -> Simulation:
    shares = {
        name: float(np.mean((interval.low <= returns) & (returns <= interval.high)))
        for name, interval in (intervals.items() if len(returns) else ())
    }
    return Simulation(len(returns), shares)
