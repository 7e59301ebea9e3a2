"""The check by simulation, and the trajectories that its figure shows."""

import math
from collections.abc import Mapping

import numpy as np

from returnci.bounds import radii
from returnci.bounds.martingale import decompose
from returnci.bounds.problem import Problem, Question
from returnci.core.results import Interval, Paths, Simulation, Statistics
from returnci.numerics.segments import Floats, Ints
from returnci.simulation import sampling
from returnci.systems.finite.deployment import Study

_SNAPSHOTS = 200
# With no horizon, a figure ends where the discount has fallen to this.
FADED = 0.01


def last_step_shown(problem: Problem, question: Question) -> int:
    steps = problem.shared(decompose, question).steps
    return math.ceil(steps if steps < math.inf else math.log(FADED) / math.log(problem.gamma))


def snapshots(last: int) -> Ints:
    return np.unique(np.linspace(0, last, _SNAPSHOTS + 1).astype(np.int64))


def simulate(study: Study, problem: Problem, statistics: Statistics) -> tuple[Floats, Paths | None]:
    """The returns, and the first runs' paths where the theorems have a centre to draw."""
    asked, gamma = study.config.simulation, problem.gamma
    if asked.trajectories == 0:
        return np.zeros(0), None
    times = snapshots(last_step_shown(problem, study.question))
    rng = np.random.default_rng(asked.seed)
    returns, trace = sampling.sample(
        problem.process(), gamma, problem.horizon, asked.trajectories, rng, times.tolist()
    )
    if problem.values is None:
        return returns, None
    values = np.full(len(study.model.mdp.states) + 1, np.nan)
    values[study.chain.origin] = problem.values.values
    along = values[trace.states.astype(np.intp)]
    return returns, paths(times, trace.returns, along, gamma, statistics, study.question.alpha)


def paths(
    times: Ints, returns: Floats, values: Floats, gamma: float, known: Statistics, alpha: float
) -> Paths:
    """Runs around the paper's centre, with a band for each theorem whose statistics are known."""
    rows = [radii.of_statistics(known, radii.root_h(gamma, t), alpha) for t in times.tolist()]
    bands = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Paths(times, returns - (values[0] - gamma ** times[:, None] * values), bands)


def coverage(returns: Floats, intervals: Mapping[str, Interval]) -> Simulation:
    shares = {
        name: float(np.mean((interval.low <= returns) & (returns <= interval.high)))
        for name, interval in (intervals.items() if len(returns) else ())
    }
    return Simulation(len(returns), shares)
