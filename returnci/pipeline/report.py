"""`run` on a finite model: build, solve, bound and simulate."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from returnci.bounds import bands, subgaussian
from returnci.bounds.martingale import decompose
from returnci.bounds.problem import Problem, Question
from returnci.config import record
from returnci.config.schema import Config
from returnci.core.errors import NotApplicable
from returnci.core.results import Details, Fan, Interval, Report, Statistics
from returnci.numerics.work import STEP_COST
from returnci.pipeline import curves, methods
from returnci.pipeline.thresholds import thresholds
from returnci.samples.sampler import Sampler
from returnci.systems.features import theorem4
from returnci.systems.finite.deployment import Study, prepare
from returnci.systems.finite.state_tables import tables as tables_of
from returnci.systems.grid.controlled import Controlled

# About what one step of an interval costs at the least: passes, and operations an outcome.
_PASSES, _OUTCOME_COST = 6, 40


def report(config: Config, tables: bool, figures: bool) -> Report:
    return report_on(prepare(config), tables=tables, figures=figures)


def report_on(study: Study, *, tables: bool = False, figures: bool = False) -> Report:
    problem, question, start = study.problem(), study.question, study.chain.start
    names = study.config.methods
    table, asked = methods.for_problem(problem), study.config.simulation
    if names:
        # A stream of its own, so that the check by simulation sees new runs.
        (rng,) = np.random.default_rng(asked.seed).spawn(1)
        table["order_statistics"] = Sampler(asked.trajectories, rng).on_model
    intervals, skipped = methods.apply(table, problem, question, names)
    best = methods.best(intervals.values(), question)
    chances, loose = thresholds(problem, question, study.config.thresholds)
    notes = [note for each in intervals.values() if each.about == best.about for note in each.notes]
    notes += [
        *loose,
        *(_trivial(intervals, problem) if best.about == problem.about else ()),
        *study.notes,
    ]
    statistics = statistics_of(problem, question, intervals)
    # Under a random action, Theorem 4's band is around another centre than the figure's.
    random = "linear" in intervals and problem.lasting(theorem4.analyse).advantage > 0
    banded = replace(statistics, weight_norm=None) if random else statistics
    try:
        returns, paths = bands.simulate(study, problem, banded)
    except NotApplicable as error:
        if error.key != ("horizon",):
            raise
        returns, paths = np.zeros(0), None
        notes.append(f"Not simulated: {error}")
    values, gridded = problem.values, isinstance(problem.structure, Controlled)
    listed, remarks = tables_of(study, problem, intervals) if tables else ({}, [])
    details = Details(
        study.setting,
        listed,
        returns,
        "the continuous system" if gridded else "the model",
        paths,
        curves.outline(problem, question) if figures and "sharp" in intervals else None,
        _fan(problem, question, intervals)
        if figures and best.method != "order_statistics"
        else None,
        problem.lasting(theorem4.analyse).spread if "linear" in intervals else None,
        gridded,
    )
    return Report(
        about=problem.about,
        value=None if values is None else float(start @ values.values),
        error_bound=None if values is None else values.error_bound,
        mean=problem.law.mean,
        std=problem.law.std,
        range=problem.range,
        statistics=statistics,
        intervals=intervals,
        best=best,
        skipped=skipped,
        thresholds=chances,
        simulation=bands.coverage(returns, intervals),
        notes=(*notes, *remarks),
        config=record.resolved_config(study.config, problem.horizon),
        provenance=record.provenance(study.config),
        _details=details,
    )


def statistics_of(problem: Problem, question: Question, names: Collection[str]) -> Statistics:
    """Those of Theorems 1 and 2, and those of the other methods that were run."""
    statistics = problem.shared(decompose, question).statistics
    if "subgaussian" in names:
        statistics = replace(statistics, nu=problem.shared(subgaussian.scale, question).nu)
    if "linear" in names:
        found = problem.lasting(theorem4.analyse)
        keys = ("K_phi", "sigma_phi", "K_mmd", "sigma_mmd")
        largest = (
            None if each is None else float(each.max()) for each in vars(found.spread).values()
        )
        statistics = replace(
            statistics, weight_norm=found.weight_norm, **dict(zip(keys, largest, strict=True))
        )
    return statistics


def _fan(problem: Problem, question: Question, intervals: Mapping[str, Interval]) -> Fan:
    last = bands.last_step_shown(problem, question)
    cost = _PASSES * STEP_COST + _OUTCOME_COST * len(problem.chain.reward)
    return curves.fan(methods.for_problem(problem), problem, question, intervals, last, cost)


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
