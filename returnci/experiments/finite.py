"""`run` on a finite model: build, solve, bound and simulate."""

import math
from collections.abc import Mapping

import numpy as np

from returnci.bounds import methods
from returnci.bounds.martingale import decompose
from returnci.bounds.problem import Problem
from returnci.bounds.thresholds import thresholds
from returnci.config.schema import Config
from returnci.errors import NotApplicable
from returnci.experiments import curves, record, sampling
from returnci.experiments.sampled import by_sampling
from returnci.experiments.study import Study, prepare
from returnci.experiments.tables import tables as tables_of
from returnci.results import Details, Interval, Report


def report(config: Config, tables: bool, figures: bool) -> Report:
    return report_on(prepare(config), tables=tables, figures=figures)


def report_on(study: Study, *, tables: bool = False, figures: bool = False) -> Report:
    problem, question, start = study.problem(), study.question, study.chain.start
    names = study.config.methods
    table = methods.METHODS | (by_sampling(study) if names else {})
    intervals, skipped = methods.apply(table, problem, question, names)
    best = methods.best(intervals.values(), question)
    chances, loose = thresholds(problem, question, study.config.thresholds)
    notes = [note for interval in intervals.values() for note in interval.notes]
    notes += [*loose, *_trivial(intervals, problem), *study.notes]
    try:
        returns, paths = sampling.simulate(study, problem)
    except NotApplicable as error:
        if error.key != ("horizon",):
            raise
        returns, paths = np.zeros(0), None
        notes.append(f"Not simulated: {error}")
    values, fixed = problem.values, best.method in methods.METHODS
    details = Details(
        study.setting,
        tables_of(study, problem, intervals) if tables else {},
        returns,
        "the continuous system" if study.model.system else "the model",
        paths,
        curves.outline(problem, question) if figures and "sharp" in intervals else None,
        curves.fan(problem, question, intervals, best.method) if figures and fixed else None,
    )
    return Report(
        value=None if values is None else float(start @ values.values),
        error_bound=None if values is None else values.error_bound,
        mean=problem.law.mean,
        std=problem.law.std,
        range=problem.range,
        statistics=problem.shared(decompose, question).statistics,
        intervals=intervals,
        best=best,
        skipped=skipped,
        thresholds=chances,
        simulation=sampling.coverage(returns, intervals),
        notes=tuple(notes),
        config=record.resolved_config(study.config, problem.horizon),
        provenance=record.provenance(study.config),
        _details=details,
    )


def _trivial(intervals: Mapping[str, Interval], problem: Problem) -> list[str]:
    possible = problem.range
    if math.isclose(possible.low, possible.high, rel_tol=1e-11):
        return ["Every run has the same return."]
    names = [
        name
        for name, interval in intervals.items()
        if interval.low <= possible.low and interval.high >= possible.high
    ]
    if not names:
        return []
    return [f"No better than the possible range of the return: {', '.join(names)}."]
