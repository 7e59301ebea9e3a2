"""Summaries for the terminal. Nothing is read as markup, and no number is cut to fit."""

import math
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import singledispatch
from pathlib import Path
from statistics import median
from typing import Any

import typer
from rich.cells import cell_len

from returnci.core import findings
from returnci.core.command_results import (
    Audit,
    Diagnosis,
    FitReport,
    Optimized,
    Score,
    baseline_title,
    grouped,
)
from returnci.core.compared import Compared
from returnci.core.results import About, Alarm, Certificate, Interval, RadiusTable, Range, Report
from returnci.output import (
    certificate_sections,
    compared_sections,
    optimum_sections,
    sections,
    text,
)

_LABEL = 13  # Looks only: the width of a fact's name.


def line(words: str = "", bold: bool = False) -> None:
    typer.secho(text.printable(words), sys.stdout, bold=bold or None)


def prose(words: str, bold: bool = False, label: str = "") -> None:
    """Wrapped on a terminal; on one line when piped, where it may be searched."""
    if not sys.stdout.isatty():
        return line(label + words)
    width, indent = min(100, max(40, shutil.get_terminal_size().columns)), " " * len(label)
    whole: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    line(textwrap.fill(words, width, initial_indent=label, subsequent_indent=indent, **whole), bold)


def table(rows: Sequence[Sequence[str]], footer: str = "") -> None:
    """The first row is the header. Columns with nothing in them are left out."""
    shown = [[text.printable(cell) for cell in row] for row in text.filled(rows)]
    widths = [max(map(cell_len, column)) for column in zip(*shown, strict=True)]
    for index, row in enumerate(shown):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]
        line("  " + "   ".join(padded), bold=index == 0)
    line(footer)


def facts(named: Mapping[str, str]) -> None:
    for name, fact in named.items():
        if fact:
            prose(fact, label=f"{name}:".ljust(_LABEL))


def headline(words: str, notes: Iterable[str], corrected: str = "") -> None:
    """The answer, directly under it those of the notes that are findings, and an empty line."""
    for each in (words, *map(text.labelled, findings.among(notes))):
        prose(each, bold=True)
    if corrected:
        prose(corrected, label="Corrected: ")
    line()


def remarks(notes: Iterable[str]) -> None:
    """All but the findings, which stand under the headline."""
    for note in findings.remarks(notes):
        prose(note, label="Note: ")


@singledispatch
def show(result: object, *folder: Path) -> None:
    """Print a result, with the folder that was written for it, if any."""
    raise TypeError(f"a {type(result).__name__} has no summary.")


@show.register
def _report(report: Report, folder: Path) -> None:
    details = report.details
    headline(sections.answer(report), report.notes)
    facts(sections.lead(report))
    if details.causes is not None:
        for index, words in enumerate(sections.cause_lines(details.causes, details.setting)):
            prose(words, label=("" if index else "Bad runs:").ljust(_LABEL))
    facts(sections.terms(report))
    line()
    if report.withheld:
        remarks(report.notes)
        return line(f"Wrote {folder}")
    for words in filter(None, [sections.sureness(report), *sections.thresholds(report)]):
        line(f"  {words}")
    if report.thresholds:
        line()
    if report.quantiles:
        table(sections.quantiles(report))
    if notes := findings.remarks(report.notes):
        remarks(notes[: sections.NOTES])
        if len(notes) > sections.NOTES:
            line(f"report.json has {len(notes) - sections.NOTES} more.")
        line()
    if starts := sections.starts(report):
        table(starts)
    table(sections.methods(report))
    facts(sections.workings(report))
    for words in sections.skipped(report):
        prose(words)
    line(f"Wrote {folder}")


@show.register
def _certificate(certificate: Certificate, *folder: Path) -> None:
    headline(certificate_sections.answer(certificate), certificate.notes)
    if rows := certificate_sections.groups(certificate):
        table(rows)
    facts(certificate_sections.facts(certificate))
    remarks(certificate.notes)
    for each in folder:
        line(f"Wrote {each}")


@show.register
def _compared(found: Compared, folder: Path) -> None:
    headline(compared_sections.answer(found), found.notes)
    facts(compared_sections.lead(found) | compared_sections.terms(found))
    line()
    for words, rows in compared_sections.tables(found):
        prose(words)
        table(rows)
    remarks(found.notes)
    line(f"Wrote {folder}")


@show.register
def _alarm(result: Alarm, folder: Path) -> None:
    words = f"No alarm: the run stayed in the model's band through step {result.steps:,}."
    if result.alarm:
        words = f"Alarm at step {result.step:,} of {result.steps:,}: {result.reason}."
    headline(words, result.notes)
    promise = f"a run of this model ever raises one with probability at most {result.delta:g}"
    facts({"Model": sections.described(result.setting), "Alarms": promise})
    remarks(result.notes)
    line(f"Wrote {folder}")


@show.register
def _radii(radii: RadiusTable) -> None:
    claim = {"both": "within the radius of", "lower": "at most the radius below"}
    headline(
        f"With probability at least {text.confidence(radii.delta)}, the return over T steps is "
        f"{claim.get(radii.side, 'at most the radius above')} V(S_0) - gamma^T V(S_T).",
        radii.notes,
    )
    rows = [["horizon", "h", "azuma", "freedman", "subgaussian", "gamma^T V_max"]]
    for row in radii.rows:
        found = (row.azuma, row.freedman, row.subgaussian, row.remainder)
        rows.append([str(row.horizon), text.number(row.h), *map(text.up, found)])
    table(rows)
    prose(
        f"gamma {radii.gamma:.15g}, {sections.statistics(radii.statistics)}", label="Statistics: "
    )
    if radii.statistics.v_max is not None:
        prose("Add gamma^T V_max to a radius to centre it on V(S_0) (Corollary 2).")
    remarks(radii.notes)


@show.register
def _optimum(result: Optimized, target: Path) -> None:
    notes = optimum_sections.notes(result)
    headline(optimum_sections.answer(result), notes)
    if (found := result._comparison) is not None:
        table(optimum_sections.policies(result, found))
        if found.departures:
            words, rows = optimum_sections.departures(found)
            prose(words)
            table(rows)
    count = len(result.policy.columns()["state"])
    facts(optimum_sections.terms(result))
    line()
    remarks(notes)
    line(f"Wrote {target}. Its policy.csv has {text.plural(count, 'row')}.")


def _coverage(coverage: Range, delta: float) -> tuple[str, str]:
    """Both ends rounded outward, with the digits to tell them from 1 - delta."""
    places = min(12, max(2, math.ceil(-math.log10(delta))))
    scale = 10**places
    low, high = (100 * scale * Fraction(repr(end)) for end in (coverage.low, coverage.high))
    return f"{math.floor(low) / scale:.{places}f}", f"{math.ceil(high) / scale:.{places}f}"


def _where(about: About) -> str:
    return "the approximate environment" if about == "approximation" else "the environment"


def _audited(audit: Audit) -> list[Interval | Range]:
    shown = (audit.model_interval, audit.environment.interval, audit.corrected)
    return [each for each in shown if each is not None]


def _audit_verdict(audit: Audit) -> str:
    where = _where(audit.about)
    claimed = audit.model_interval
    low, high = text.ends(claimed, _audited(audit))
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
    extremes = text.on_extremes(audit.setting, claimed, audit.model_extremes, _audited(audit))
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


@show.register
def _audit(audit: Audit) -> None:
    setting, among = audit.setting, _audited(audit)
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
    headline(_audit_verdict(audit), audit.notes, corrected)
    table(rows)
    if residuals := audit.diagnosis.residuals:
        found = [(str(r.order), text.number(r.ve), text.number(r.pve)) for r in residuals]
        table([("order", "VE residual", "PVE residual"), *found])
    facts(
        {
            **_explanations(audit.diagnosis),
            "Model": f"{audit.model_title}; {setting.policy}",
            "Against": f"{setting.model}; {setting.start}; gamma {setting.gamma:.15g}",
            "Assumes": " ".join(audit.assumptions),
        }
    )
    remarks(audit.notes)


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


@show.register
def _fit(report: FitReport, target: Path) -> None:
    setting, groups = report.setting, grouped(report.fits)
    held = sum(score.verdict == "holds" for score in report.fits)
    where = _where(report.about)
    headline(
        f"The model's own {text.confidence(setting.delta)} interval is shown to hold in {where} "
        f"for {held:,} of the {len(report.fits):,} fitted models.",
        report.notes,
    )
    header = ["loss", "rank", "regret %", "worst %", "value error", "width", "true coverage %"]
    rows = [_fit_row(group[0].loss, group, setting.delta) for group in groups]
    table([header, *rows, _fit_row(baseline_title(report), report.baseline, setting.delta)])
    facts(
        {
            "Model": f"{setting.model}; {setting.start}; gamma {setting.gamma:.15g}",
            "Fitted to": report.source,
            "Intervals": f"for the {setting.policy}, {text.span(setting)}",
            "Seeds": f"medians of {len(groups[0])}" if len(groups[0]) > 1 else "",
            "Assumes": " ".join(report.assumptions),
        }
    )
    line()
    remarks(report.notes)
    line(f"Wrote {target}. To run or audit a model, use its config there: {report.fits[0].config}")
