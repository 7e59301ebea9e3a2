"""`run`: build, solve, bound and simulate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from returnci.bounds import methods
from returnci.bounds.martingale import decompose
from returnci.bounds.problem import Problem
from returnci.config.loading import Loaded
from returnci.errors import NotApplicable
from returnci.experiments import record, sampling
from returnci.experiments.study import Study, prepare, visited
from returnci.mdp import segments
from returnci.results import Details, Interval, Report


def run_experiment(loaded: Loaded) -> Report:
    with loaded.origin.locating():
        return report_on(prepare(loaded.config))


def report_on(study: Study) -> Report:
    problem, question, start = study.problem(), study.question, study.chain.start
    intervals, skipped = methods.apply(problem, question, study.config.methods)
    notes = [*_trivial(intervals, problem), *study.notes]
    try:
        returns, paths = sampling.simulate(study, problem)
    except NotApplicable as error:
        if error.key != ("horizon",):
            raise
        returns, paths = np.zeros(0), None
        notes.append(f"Not simulated: {error}")
    mean, std = problem.moments.at(start)
    values = problem.values
    simulated = "the continuous system" if study.model.system else "the model"
    return Report(
        value=None if values is None else float(start @ values.values),
        error_bound=None if values is None else values.error_bound,
        mean=mean,
        std=std,
        range=problem.range,
        statistics=problem.shared(decompose, question).statistics,
        intervals=intervals,
        best=methods.best(intervals.values(), question),
        skipped=skipped,
        simulation=sampling.coverage(returns, intervals),
        notes=tuple(notes),
        config=record.resolved_config(study),
        provenance=record.provenance(study),
        _details=Details(study.setting, _tables(study, problem), returns, simulated, paths),
    )


def _trivial(intervals: Mapping[str, Interval], problem: Problem) -> list[str]:
    possible = problem.range
    names = [
        name
        for name, interval in intervals.items()
        if interval.low <= possible.low and interval.high >= possible.high
    ]
    if not names:
        return []
    return [f"No better than the possible range of the return: {', '.join(names)}."]


def _tables(study: Study, problem: Problem) -> dict[str, dict[str, Sequence[Any]]]:
    """The reachable states and the policy in them."""
    mdp = study.model.mdp
    here, states = visited(mdp, study.chain)
    names = np.fromiter(mdp.states, object, len(mdp.states))
    actions = np.fromiter(mdp.actions, object, len(mdp.actions))
    values = np.full(study.chain.size, np.nan) if problem.values is None else problem.values.values
    rows, _ = segments.select(states[~mdp.terminal[states]], mdp.first_row)
    rows = rows[study.policy.weights[rows] > 0]
    tables: dict[str, dict[str, Sequence[Any]]] = {
        "states": {
            "state": names[states].tolist(),
            "value": values[here].tolist(),
            "mean": problem.moments.mean[here].tolist(),
            "std": problem.moments.std[here].tolist(),
        },
        "policy": {
            "state": names[mdp.row_state[rows]].tolist(),
            "action": actions[mdp.row_action[rows]].tolist(),
            "probability": study.policy.weights[rows].tolist(),
        },
    }
    if study.ties:
        pairs = [(state, action) for state, tied in study.ties.items() for action in tied]
        tables["ties"] = dict(zip(("state", "action"), zip(*pairs, strict=True), strict=True))
    return tables
