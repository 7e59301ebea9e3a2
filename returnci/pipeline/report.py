"""The one function that builds a `Report`, and what it adds for a known law and for data."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from returnci.bounds.distribution import Distribution
from returnci.bounds.known_law import KnownLaw
from returnci.bounds.subject import Subject
from returnci.bounds.tails import Tails
from returnci.core import findings
from returnci.core.errors import NotApplicable, listing
from returnci.core.results import Causes, Check, Details, Interval, Look, Report, Simulation
from returnci.core.settings import Question
from returnci.numerics.segments import Floats
from returnci.pipeline import curves, methods
from returnci.pipeline.methods import Answer, answer, by_importance, extremes
from returnci.systems.finite.chain_subject import BY_STATE, ChainSubject

# Speed only: the CVaR that nobody asked for is not refined where a pass takes more operations.
_UNASKED_COST = 3e8
_NO_SPREAD = 1e-9  # Wording only: a deviation below this share of the mean is rounding.


def report(
    subject: Subject,
    question: Question,
    config: Mapping[str, Any],
    provenance: Mapping[str, Any],
    *,
    tables: bool = False,
    figures: bool = False,
) -> Report:
    """`config` and `provenance` are copied into the report as they are.

    `tables` and `figures` add the details for a run folder. They change no result.
    """
    if isinstance(subject, KnownLaw):
        subject.check_limits(question)
    law = subject.distribution(question)
    tails = law.tails if question.thresholds or question.quantiles else None  # It refuses early.
    found = answer(subject, question)
    chances, loose = law.thresholds(question.thresholds) if tails else ((), [])
    levels, wide = law.quantiles(question.quantiles) if tails else ((), [])
    setting = subject.setting(question)
    sampled = setting.draws or not isinstance(subject, KnownLaw)
    if sampled:  # The data or the draws set the width, and no tolerance does.
        wide = []
    summary = subject.summary(question, found.intervals)
    listed, remarks = subject.tables(question, found.intervals) if tables else ({}, [])
    offered = map(methods.named, methods.offered(subject, question.methods))
    looks = {method.name: Look(method.colour, method.theorem) for method in offered}
    # The range of a grid is not that of the system behind it.
    possible = subject.range if found.best.about == subject.about else None
    ends = extremes(found.best, question.side, possible)
    details = Details(setting, looks, listed, ends, estimated=bool(summary.estimates))
    if isinstance(subject, KnownLaw):
        details = _with_the_law(details, subject, question, found, figures)
        if tables:
            details = _with_the_tails(details, law, subject, question, found.intervals)
    if tables:
        why = why_bad(subject, question, question.bad_sign)
        causes, reason = (None, why) if isinstance(why, str) else (why, "")
        details = replace(details, causes=causes, no_causes=reason)
    notes = [*found.notes, *summary.estimates, *loose, *wide, *details.check.notes, *remarks]
    result = Report(
        about=subject.about,
        value=summary.value,
        error_bound=summary.error_bound,
        mean=summary.mean,
        std=summary.std,
        range=subject.range,
        statistics=summary.statistics,
        intervals=found.intervals,
        best=found.best,
        skipped=found.skipped,
        thresholds=chances,
        simulation=_coverage(details.check.returns, found.intervals),
        notes=tuple(notes),
        config=config,
        provenance=provenance,
        details=details,
        quantiles=levels,
        parameters=_spread(subject),
    )
    if sampled:
        result = _with_the_data(result, subject, question, tails)
    # Where nothing is guaranteed, the notes on bounds have nothing to explain.
    told = [*findings.among(result.notes), *subject.notes] if result.withheld else result.notes
    return replace(result, notes=by_importance(told, found.asides))


def _spread(subject: Any) -> Any:
    """What comes from the parameters, if they vary."""
    if (cases := getattr(subject, "by_case", None)) is None:
        return None
    from returnci.pipeline.drivers import spread

    return spread(subject.valuation, cases.means, cases.variances)


def _with_the_law(
    details: Details, subject: KnownLaw, question: Question, found: Answer, figures: bool
) -> Details:
    names, fixed = found.intervals, not methods.named(found.best.method).sampled
    drawn = details.setting.draws
    return replace(
        details,
        known_law=True,
        gridded=subject.gridded,
        check=subject.check(question, names) if question.trajectories else Check(),
        outline=curves.outline(subject, question) if figures and "sharp" in names else None,
        fan=curves.fan(subject, question, found) if figures and fixed else None,
        sureness=getattr(subject.tails(question), "confidence", 1.0) if drawn else 1.0,
        features=subject.feature_spread() if "linear" in names else None,
    )


def _with_the_tails(
    details: Details,
    law: Distribution,
    subject: KnownLaw,
    question: Question,
    names: Collection[str],
) -> Details:
    """Add the bad side's CVaR and the envelopes, if the tails have been worked out."""
    if not (question.thresholds or question.quantiles or "continuous" in names):
        if "sharp" not in names:
            return details
        if subject.gridded:  # Those of the grid, and not of the system behind it.
            law = replace(law, _tails=partial(KnownLaw.tails, subject, question))
    try:
        if details.setting.draws:  # So far out, draws bound a CVaR by little more than the range.
            return replace(details, tables={**details.tables, "envelopes": law.envelopes()})
        steps = _UNASKED_COST * question.budget / subject.step_cost
        exact = subject.large and "sharp" in names and subject.cdf(question).atoms is not None
        cheap = exact or subject.lasts_within(question, steps)
        if subject.large and not cheap and "chernoff" not in names:
            subject.cdf(question).follow(question.bad_sign)
        worst, table = law.worst(refine=cheap and not question.quantiles), law.envelopes()
    except NotApplicable:  # Nobody asked, and the methods have given the reason.
        return details
    return replace(details, worst=worst, tables={**details.tables, "envelopes": table})


def _coverage(returns: Floats, intervals: Mapping[str, Interval]) -> Simulation:
    shares = {
        name: float(np.mean((interval.low <= returns) & (returns <= interval.high)))
        for name, interval in (intervals.items() if len(returns) else ())
    }
    return Simulation(len(returns), shares)


def why_bad(subject: Subject, question: Question, sign: int) -> Causes | str:
    """The bad runs are the worst delta of them, as in the summary's CVaR."""
    if not (isinstance(subject, KnownLaw) and subject.has_causes and not subject.gridded):
        return "They are estimated only for one run of a finite model with fixed rewards."
    if subject.large and not question.by_state:
        return BY_STATE
    if not question.trajectories:
        return "They come from simulated runs, and `simulation.trajectories` is 0."
    mean, std = subject.mean_and_std(question)
    if not math.isfinite(std):
        return "The return has no finite variance."
    if std <= _NO_SPREAD * abs(mean):
        return "The runs hardly differ in their return."
    rare = "" if isinstance(subject, ChainSubject) else " or the bad runs too rare,"
    return subject.causes(question, sign, question.delta) or (
        f"The model is too large, or its runs too long,{rare} for this `budget`. Raise it."
    )


def _with_the_data(
    report: Report, subject: Subject, question: Question, tails: Tails | None
) -> Report:
    """`tails` gave the report's thresholds and quantiles, if it has any."""
    from returnci.samples.sampled_tails import SampledTails, drawn

    if "order_statistics" in report.intervals:
        runs = drawn(subject.sample(question), question.confidence)
        report = replace(report, details=replace(report.details, drawn=runs))
    if not isinstance(tails, SampledTails):
        return report
    notes = [*report.notes, *tails.notes]
    seen = "draws" if report.details.setting.draws else "data"
    if far := [each.level for each in report.quantiles if math.isinf(each.high - each.low)]:
        notes.append(
            f"The {seen} leave the quantile at level {listing(far)} open on one side. "
            f"{tails.shortfall(starved=False)}"
        )
    if any(math.isinf(each.cvar.high - each.cvar.low) for each in report.quantiles):
        notes.append(tails.no_worst)
    return replace(report, confidence=tails.confidence, notes=tuple(dict.fromkeys(notes)))
