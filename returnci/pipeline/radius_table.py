"""`bounds`: the paper's radii across horizons."""

import math
from collections.abc import Sequence
from dataclasses import replace

from returnci.bounds import radii, theorems
from returnci.bounds.known_law import KnownLaw
from returnci.bounds.martingale import Martingale, decompose, radius_at
from returnci.bounds.problem import Problem
from returnci.bounds.subject import Subject
from returnci.core.errors import InputError, NotApplicable
from returnci.core.findings import among
from returnci.core.results import About, RadiusRow, RadiusTable, Statistics
from returnci.core.settings import Question
from returnci.solver.undiscounted import NoOptimum

HORIZONS = (1, 10, 100, 1000, math.inf)  # Only which rows are shown by default.
_AROUND_THE_MEAN = (
    "Here V(S_0) is the mean return over the T steps from the start state, with any final reward, "
    "and V(S_T) is 0."
)


def from_statistics(
    given: Statistics, gamma: float, question: Question, horizons: Sequence[float]
) -> RadiusTable:
    """The theorems as stated, on the user's word for the statistics."""
    if given.K is None and (given.nu is None or given.sigma is not None):
        raise InputError(
            "--K is missing. Theorem 1 needs --K, 2 needs --K and --sigma, 3 needs --nu."
        )
    if given.K is not None and given.sigma is not None and given.sigma > given.K:
        raise InputError("--sigma exceeds --K, which no innovation allows. Check both values.")
    rows = tuple(_row(given, gamma, question.alpha, horizon) for horizon in horizons)
    notes = ["The radii hold if the statistics that you gave hold in every reachable state."]
    if any(math.isinf(row.h) for row in rows):
        notes.append("At gamma = 1 and an infinite horizon h is infinite, and no radius follows.")
    return _table(gamma, question, "model", given, rows, notes)


def _row(given: Statistics, gamma: float, alpha: float, horizon: float) -> RadiusRow:
    root = radii.root_h(gamma, horizon)
    found = radii.of_statistics(given, root, alpha) if root < math.inf else {}
    remainder = None if given.v_max is None or not found else gamma**horizon * given.v_max
    named = {name: found.get(name) for name in ("azuma", "freedman", "subgaussian")}
    return RadiusRow(horizon, radii.h(gamma, horizon), **named, remainder=remainder)


def of_subject(subject: Subject, question: Question, horizons: Sequence[float]) -> RadiusTable:
    if isinstance(subject, Problem):
        return _of_chain(subject, question, horizons)
    if bounded := getattr(subject, "bounded_chains", None):  # Its rewards are random.
        exact, spread = (_of_chain(each, question, horizons) for each in bounded())
        pairs = zip(exact.rows, spread.rows, strict=True)
        both = tuple(replace(own, subgaussian=other.subgaussian) for own, other in pairs)
        statistics = replace(exact.statistics, nu=spread.statistics.nu)
        return replace(exact, rows=both, statistics=statistics)
    if not isinstance(subject, KnownLaw):
        raise NotApplicable(
            "this command needs a model, and samples are not one. Use `returnci run`.",
            *("model", "kind"),
        )
    statistics, gamma = subject.summary(question, ()).statistics, subject.gamma
    if statistics.nu is None:
        raise NotApplicable(
            "no radius applies: Theorem 3 needs a linear reward and a value function. "
            "Use `returnci run`.",
            "model",
        )
    rows = [_row(statistics, gamma, question.alpha, horizon) for horizon in horizons]
    return _table(gamma, question, subject.about, statistics, rows, among(subject.notes))


def _of_chain(first: Problem, question: Question, horizons: Sequence[float]) -> RadiusTable:
    """The radii of a policy on a model, by the route that `run` takes."""
    rows: list[RadiusRow] = []
    gamma, about = first.gamma, first.about
    notes = [*(() if about == "model" else first.assumptions), *first.notes]
    for horizon in horizons:
        try:
            problem = first.anew(horizon)
            martingale = problem.shared(decompose, question)
        except (NotApplicable, NoOptimum) as error:
            if not rows:
                raise
            rows.append(RadiusRow(horizon, math.inf, None, None, None, None))
            notes.append(f"No radius at an infinite horizon: {error}")
            continue
        scale, v_max = theorems.scale(problem, question), martingale.statistics.v_max
        statistics = replace(martingale.statistics, nu=scale.nu)
        rows.append(
            RadiusRow(
                horizon,
                radii.h(gamma, horizon),
                azuma=radius_at(martingale, question, Martingale.azuma),
                freedman=radius_at(martingale, question, Martingale.freedman),
                subgaussian=radius_at(martingale, question, scale.radius),
                remainder=v_max and (0.0 if math.isinf(horizon) else gamma**horizon * v_max),
            )
        )
        notes += martingale.assumptions
        if martingale.offset is None:
            notes.append(_AROUND_THE_MEAN)
    return _table(gamma, question, about, statistics, rows, notes)


def _table(
    gamma: float,
    question: Question,
    about: About,
    statistics: Statistics,
    rows: Sequence[RadiusRow],
    notes: Sequence[str],
) -> RadiusTable:
    statistics = replace(statistics, h=rows[0].h if len(rows) == 1 else None)
    once = tuple(dict.fromkeys(notes))
    return RadiusTable(gamma, question.delta, question.side, about, statistics, tuple(rows), once)
