"""What a report from data adds: the runs themselves, and the confidence of its probabilities."""

import math
from dataclasses import replace

from returnci.bounds.subject import Subject
from returnci.bounds.tails import Tails
from returnci.core.errors import listing
from returnci.core.question import Question
from returnci.core.results import Report
from returnci.samples.sampled_tails import SampledTails, drawn

_NO_WORST = (
    "CVaR needs a bound on the worst return, which no sample can show. Give one with "
    "`model.return_range`, or for a log with `model.reward_range` and a horizon."
)


def with_the_data(
    report: Report, subject: Subject, question: Question, tails: Tails | None
) -> Report:
    """`tails` gave the report's thresholds and quantiles, if it has any."""
    if "order_statistics" in report.intervals:
        runs = drawn(subject.sample(question), question.confidence)
        report = replace(report, details=replace(report.details, drawn=runs))
    if not isinstance(tails, SampledTails):
        return report
    notes = [*report.notes, *tails.notes]
    if far := [each.level for each in report.quantiles if math.isinf(each.high - each.low)]:
        notes.append(
            f"The data leave the quantile at level {listing(far)} open on one side. "
            f"{tails.shortfall(starved=False)}"
        )
    if any(math.isinf(each.cvar.high - each.cvar.low) for each in report.quantiles):
        notes.append(_NO_WORST)
    return replace(report, confidence=tails.confidence, notes=tuple(dict.fromkeys(notes)))
