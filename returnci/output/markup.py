"""HTML from plain words and rows, and the results as a notebook shows them.

Each function escapes what it is given, and returns markup. Importing this file gives the results
their tables and figures.
"""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from returnci.core import display, findings
from returnci.core.command_results import Optimized
from returnci.core.compared import Compared
from returnci.core.results import Certificate, Interval, Overview, Report
from returnci.output import (
    certificate_sections,
    compared_sections,
    optimum_sections,
    sections,
    text,
)


def tag(name: str, words: str, kind: str = "") -> str:
    """Nothing, if there are no words."""
    opening = f'{name} class="{kind}"' if kind else name
    return f"<{opening}>{html.escape(text.printable(words))}</{name}>" if words else ""


def items(sentences: Iterable[str]) -> str:
    listed = "".join(tag("li", words) for words in sentences)
    return f"<ul>{listed}</ul>" if listed else ""


def facts(named: Mapping[str, str]) -> str:
    listed = "".join(tag("dt", name) + tag("dd", fact) for name, fact in named.items() if fact)
    return f"<dl>{listed}</dl>" if listed else ""


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    if len(rows) < 2:
        return ""
    header, *body = text.filled(rows)
    lines = [_row("th", header), *(_row("td", row) for row in body)]
    return f'<div class="wide"><table>{"".join(lines)}</table></div>'


def fact_table(named: Mapping[str, str]) -> str:
    """Facts for a notebook, which has no style of ours."""
    left = ' style="text-align:left"'
    rows = (
        f"<tr><th{left}>{tag('span', name)}</th><td{left}>{tag('span', fact)}</td></tr>"
        for name, fact in named.items()
        if fact
    )
    return f"<table>{''.join(rows)}</table>"


def _row(name: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(tag(name, cell or ' ') for cell in cells)}</tr>"


def figure(png: bytes, caption: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    image = f'<img src="{source}" alt="{html.escape(caption)}">'
    return f"<figure>{image}{tag('figcaption', caption)}</figure>"


def section(title: str, *parts: str) -> str:
    """The parts are markup already. Nothing, if they are all empty."""
    return "\n".join([tag("h2", title), *filter(None, parts)]) if any(parts) else ""


_ABOUT = {
    "model": "the model as given",
    "approximation": "an approximate model, and not the real system",
    "environment": "the system that produced the data",
}


def _summary(answer: Mapping[str, str], facts: Mapping[str, str], notes: Sequence[str]) -> str:
    """The findings stand directly under the answer."""
    found, others = findings.among(notes), findings.remarks(notes)
    statuses = {text.status(note): "" for note in found}
    for note in found:
        statuses[text.status(note)] += f"{note} "
    more = f" `notes` has {len(others) - sections.NOTES} more." if others[sections.NOTES :] else ""
    shown = " ".join(others[: sections.NOTES]) + more
    return fact_table({**answer, **statuses, **facts, "Notes": shown})


@display.html_of.register
def _report(report: Report) -> str:
    facts, sureness = sections.lead(report) | sections.terms(report), sections.sureness(report)
    if report.thresholds and not report.withheld:
        facts["Chances"] = f"{sureness} {'; '.join(sections.thresholds(report))}".strip()
    shown = _summary({"Guarantee": sections.answer(report)}, facts, report.notes)
    if report.quantiles and not report.withheld:
        shown += tag("p", sureness) + table(sections.quantiles(report))
    return shown


@display.html_of.register
def _interval(interval: Interval) -> str:
    ends = "none" if interval.withheld else " to ".join(map(text.grouped, text.ends(interval)))
    facts = {"Method": interval.method, "About": _ABOUT[interval.about]}
    facts |= {
        "Promise": " ".join(text.promise(interval)),
        "Assumes": " ".join(interval.assumptions),
    }
    return _summary({"Interval": ends}, facts, interval.notes)


@display.html_of.register
def _certificate(found: Certificate) -> str:
    answer = {"Verdict": certificate_sections.answer(found)}
    shown = _summary(answer, certificate_sections.facts(found), found.notes)
    return shown + table(certificate_sections.groups(found))


@display.html_of.register
def _optimized(result: Optimized) -> str:
    return _summary(
        {"Guarantee": optimum_sections.answer(result)}, optimum_sections.terms(result), result.notes
    )


def compared_tables(found: Compared) -> str:
    return "".join(tag("p", words) + table(rows) for words, rows in compared_sections.tables(found))


@display.html_of.register
def _compared(found: Compared) -> str:
    facts = compared_sections.lead(found) | compared_sections.terms(found)
    shown = _summary({"Answer": compared_sections.answer(found)}, facts, found.notes)
    return shown + compared_tables(found)


@display.figure_of.register
def _compared_figure(found: Compared) -> Any:
    from returnci.output.figures import compared_figures  # matplotlib is slow to import.

    return compared_figures.main(found)


@display.html_of.register
def _overview(law: Overview) -> str:
    mean, std = (text.grouped(text.number(each, law.std)) for each in (law.mean, law.std))
    answer = {"Distribution of": text.quantity(law.label, law.unit)}
    facts = {"Mean": mean, "Standard deviation": std, "About": _ABOUT[law.about]}
    facts["Assumes"] = " ".join(law.assumptions)
    rows = sections.quantile_rows(law.quantiles, law.std, law.unit)
    return _summary(answer, facts, law.notes) + table(rows)


@display.figure_of.register(Report)
@display.figure_of.register(Overview)
def _figure(result: Report | Overview) -> Any:
    from returnci.output.figures import run_figures  # matplotlib is slow to import.

    return run_figures.main(result)
