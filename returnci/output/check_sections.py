"""The summaries of `audit`, `fit`, `monitor` and `bounds`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import groupby
from statistics import median

from returnci.core.command_results import Audit, Diagnosis, FitReport, Score
from returnci.core.results import About, Alarm, RadiusTable, Range, Setting
from returnci.output import sections, text
from returnci.output.writer import Writer


def of_alarm(result: Alarm, out: Writer) -> None:
    words = f"No alarm: the run stayed in the model's band through step {result.steps:,}."
    if result.alarm:
        words = f"Alarm at step {result.step:,} of {result.steps:,}: {result.reason}."
    out.headline(words, result.notes)
    promise = f"a run of this model ever raises one with probability at most {result.delta:g}"
    out.facts({"Model": text.described(result.setting), "Alarms": promise})
    out.remarks(result.notes)


def of_radii(radii: RadiusTable, out: Writer) -> None:
    claim = {"both": "within the radius of", "lower": "at most the radius below"}
    out.headline(
        f"With probability at least {text.confidence(radii.delta)}, the return over T steps is "
        f"{claim.get(radii.side, 'at most the radius above')} V(S_0) - gamma^T V(S_T).",
        radii.notes,
    )
    rows = [["horizon", "h", "azuma", "freedman", "subgaussian", "gamma^T V_max"]]
    for row in radii.rows:
        found = (row.azuma, row.freedman, row.subgaussian, row.remainder)
        rows.append([str(row.horizon), text.number(row.h), *map(text.up, found)])
    out.table(rows)
    out.facts({"Statistics": f"gamma {radii.gamma:.15g}, {sections.statistics(radii.statistics)}"})
    if radii.statistics.v_max is not None:
        out.prose("Add gamma^T V_max to a radius to centre it on V(S_0) (Corollary 2).")
    out.remarks(radii.notes)


def _coverage(coverage: Range, delta: float) -> tuple[str, str]:
    """Both ends rounded outward, with the digits to tell them from 1 - delta."""
    places = min(12, max(2, math.ceil(-math.log10(delta))))
    scale = 10**places
    low, high = (100 * scale * Fraction(repr(end)) for end in (coverage.low, coverage.high))
    return f"{math.floor(low) / scale:.{places}f}", f"{math.ceil(high) / scale:.{places}f}"


def _where(about: About) -> str:
    return "the approximate environment" if about == "approximation" else "the environment"


def _verdict(audit: Audit, among: text.Among) -> str:
    claimed, where = audit.model_interval, _where(audit.about)
    low, high = text.ends(claimed, among)
    ends = {"lower": f"floor, {low}", "upper": f"ceiling, {high}"}
    end = ends.get(audit.setting.side, f"interval, {low} to {high}")
    claim = f"the model's {text.confidence(audit.delta)} {end}"
    verbs = {"holds": "holds", "fails": "does not hold", "undecided": "may or may not hold"}
    opening = f"{audit.verdict.capitalize()}: {claim}, {verbs[audit.verdict]} in {where}"
    least, most = _coverage(audit.coverage, audit.delta)
    doubt = ""
    if audit.doubt is not None:
        doubt = f" (with {text.confidence(float(f'{audit.doubt:.6g}'))} confidence)"
    found = f"{opening}, where it covers between {least}% and {most}% of runs{doubt}."
    extremes = text.on_extremes(audit.setting, claimed, audit.model_extremes, among)
    return " ".join([found, "In the model:", *extremes]) if extremes else found


def _explanations(found: Diagnosis) -> dict[str, str]:
    errors = [] if found.value_error is None else [text.number(found.value_error)]
    if bounds := found.value_error_bounds:
        source = "the PVE residuals" if found.residuals else "the log"
        errors.append(f"between {text.down(bounds.low)} and {text.up(bounds.high)} by {source}")
    if found.pinsker_bound is not None and found.pinsker_bound < math.inf:
        errors.append(f"Pinsker's bound is {text.up(found.pinsker_bound)}")
    known = {"Values": f"largest error {'; '.join(errors)}"} if errors else {}
    if found.kl is not None:
        ruled_out = "infinite: the model rules out a move that the environment makes"
        known["KL"] = ruled_out if found.kl == math.inf else text.number(found.kl)
    if found.regret is not None:
        known["Regret"] = f"{text.number(100 * found.regret, digits=3)}% from planning in the model"
    return known


def of_audit(audit: Audit, out: Writer) -> None:
    setting = audit.setting
    among = list(filter(None, [audit.model_interval, audit.environment.interval, audit.corrected]))
    rows = [["", "low", "high", "mean", "std", "K", "sigma"]]
    for name, side in (("model", audit.model), ("environment", audit.environment)):
        ends = text.ends(side.interval, among) if side.interval else ("-", "-")
        rows.append([name, *ends, *map(text.number, (side.mean, side.std, side.K, side.sigma))])
    corrected = ""
    if audit.corrected:
        # A known environment is worded as a model is, since there are no data to speak of.
        known = audit.doubt is None and audit.corrected.about == "environment"
        worded = replace(audit.corrected, about="model") if known else audit.corrected
        corrected = text.headline(setting, worded, audit.corrected_extremes, among)
        rows.append(["corrected", *text.ends(audit.corrected, among), "-", "-", "-", "-"])
    out.headline(_verdict(audit, among), audit.notes, corrected)
    out.table(rows)
    found = [(str(r.order), *map(text.number, (r.ve, r.pve))) for r in audit.diagnosis.residuals]
    out.table([("order", "VE residual", "PVE residual"), *found])
    out.facts(_explanations(audit.diagnosis) | {"Model": f"{audit.model_title}; {setting.policy}"})
    out.facts({"Against": _environment(setting), "Assumes": " ".join(audit.assumptions)})
    out.remarks(audit.notes)


def _environment(setting: Setting) -> str:
    return f"{setting.model}; {setting.start}; gamma {setting.gamma:.15g}"


def grouped(scores: Iterable[Score]) -> list[list[Score]]:
    """The seeds of each loss and rank."""
    return [list(group) for _, group in groupby(scores, lambda score: (score.loss, score.rank))]


def baseline_title(report: FitReport) -> str:
    return f"counts, {report.baseline_samples:,} a pair" if report.baseline_samples else "counts"


def _fit_row(name: str, seeds: Sequence[Score], delta: float) -> list[str]:
    regrets = [100 * score.regret for score in seeds if score.regret is not None]
    errors = [score.value_error for score in seeds if score.value_error is not None]
    coverage = Range(median(s.coverage.low for s in seeds), median(s.coverage.high for s in seeds))
    return [
        name,
        str(seeds[0].rank or "-"),
        f"{median(regrets):.2f}" if regrets else "-",
        f"{max(regrets):.2f}" if len(regrets) > 1 else "-",
        text.number(median(errors), digits=3) if errors else "-",
        text.number(median(s.model_interval.high - s.model_interval.low for s in seeds), digits=4),
        "{} to {}".format(*_coverage(coverage, delta)),
    ]


def of_fit(report: FitReport, out: Writer) -> None:
    setting, groups = report.setting, grouped(report.fits)
    held = sum(score.verdict == "holds" for score in report.fits)
    where = _where(report.about)
    out.headline(
        f"The model's own {text.confidence(setting.delta)} interval is shown to hold in {where} "
        f"for {held:,} of the {len(report.fits):,} fitted models.",
        report.notes,
    )
    header = ["loss", "rank", "regret %", "worst %", "value error", "width", "true coverage %"]
    rows = [_fit_row(group[0].loss, group, setting.delta) for group in groups]
    out.table([header, *rows, _fit_row(baseline_title(report), report.baseline, setting.delta)])
    out.facts({"Model": _environment(setting), "Fitted to": report.source})
    out.facts({"Intervals": f"for the {setting.policy}, {text.span(setting)}"})
    seeds = f"medians of {len(groups[0])}" if len(groups[0]) > 1 else ""
    out.facts({"Seeds": seeds, "Assumes": " ".join(report.assumptions)})
    out.section("Notes")
    out.remarks(report.notes)
    out.contents = f"To run or audit a model, use its config there: {report.fits[0].config}"
