"""Summaries for the terminal. Nothing is read as markup, and no number is cut to fit."""

import math
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from returnci.output import text
from returnci.results import Certificate, Interval, RadiusTable, Range, Report, Setting, Statistics


class Page:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._width = min(100, max(40, shutil.get_terminal_size().columns))

    def line(self, words: str = "", style: str | None = None) -> None:
        self._console.print(text.printable(words), style=style)

    def prose(self, words: str, style: str | None = None, label: str = "") -> None:
        """Wrapped on a terminal; on one line when piped, where it may be searched."""
        if not sys.stdout.isatty():
            return self.line(label + words)
        wrapped = textwrap.fill(
            words,
            self._width,
            initial_indent=label,
            subsequent_indent=" " * len(label),
            break_long_words=False,
            break_on_hyphens=False,
        )
        self.line(wrapped, style)

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        """The first row is the header. Columns with nothing in them are left out."""
        columns = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
        widths = [max(map(len, column)) for column in columns]
        for index, (name, *cells) in enumerate(zip(*columns, strict=True)):
            padded = [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]
            self.line("  " + "   ".join(padded), None if index else "bold")

    def facts(self, facts: Mapping[str, str]) -> None:
        for name, fact in facts.items():
            if fact:
                self.prose(fact, label=f"{name}:".ljust(12))

    def notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.prose(note, label="Note: ")


def _statistics(statistics: Statistics) -> str:
    names = {"K": "K", "sigma": "sigma", "nu": "nu", "v_max": "V_max", "h": "h"}
    known = {name: getattr(statistics, key) for key, name in names.items()}
    return ", ".join(f"{name} {text.number(v)}" for name, v in known.items() if v is not None)


def _model(setting: Setting) -> str:
    return f"{setting.model}; {setting.policy}; {setting.start}; gamma {setting.gamma:.15g}"


def _methods(report: Report) -> list[Sequence[str]]:
    best = report.best
    narrowest = best.high - best.low

    def cells(ends: Interval | Range) -> tuple[str, ...]:
        width = ends.high - ends.low
        comparable = 1e-9 * abs(best.high) < narrowest and width < math.inf
        multiple = f"{width / narrowest:,.2f}" if comparable else "-"
        return *text.ends(ends), text.up(width), multiple

    rows: list[Sequence[str]] = [
        ("method", "low", "high", "width", f"x {best.method}", "radius", "coverage")
    ]
    for name, interval in report.intervals.items():
        covered = report.simulation.coverage.get(name)
        rows.append(
            (
                f"{name} (best)" if name == best.method else name,
                *cells(interval),
                text.up(interval.radius),
                "-" if covered is None else text.share(covered),
            )
        )
    return [*rows, ("possible range", *cells(report.range), "-", "-")]


def _states(columns: Mapping[str, Sequence[Any]]) -> list[Sequence[str]]:
    shown = {"value": text.number, "mean": text.number, "floor": text.down, "ceiling": text.up}
    cells = {"start state": [text.printable(text.cut(str(state))) for state in columns["state"]]}
    for name in ("value", "mean", "std", "floor", "ceiling"):
        if name in columns:
            cells[name] = [
                "-" if math.isnan(number) else shown.get(name, text.number)(number, std)
                for number, std in zip(columns[name], columns["std"], strict=True)
            ]
    if cells["mean"] == cells["value"]:
        del cells["mean"]
    return [list(cells), *zip(*cells.values(), strict=True)]


def _split(report: Report) -> str:
    return "; ".join(
        f"the radius of {name} is {text.number(each.chance)} for chance and "
        f"{text.number(each.missing_data)} for missing data"
        for name, each in report.intervals.items()
        if each.chance is not None
    )


def show_report(report: Report, folder: Path) -> None:
    page, details, best = Page(), report._details, report.best
    page.prose(text.answer(details.setting, best), "bold")
    page.line()
    page.table(_methods(report))
    page.line()
    for each in report.thresholds:
        page.line(f"  P(return < {text.exact(each.threshold)}) {text.chance(each.low, each.high)}")
    if report.thresholds:
        page.line()
    states = details.tables.get("states", {})
    if len(states.get("floor", states.get("ceiling", ()))) > 1:
        page.table(_states(states))
        page.line()
    value = "none" if report.value is None else text.number(report.value, report.std)
    facts = {
        "Model": _model(details.setting),
        "Return": f"mean {text.number(report.mean, report.std)}, std {text.number(report.std)}; "
        f"infinite-horizon value {value}",
        "Exact": text.exact_ends(best),
        "Statistics": _statistics(report.statistics),
        "Assumes": best.assumptions[0],
    }
    if math.isnan(report.mean):  # Only samples are known.
        facts |= {"Return": "", "Theorem 6": _split(report), "Assumes": " ".join(best.assumptions)}
    if runs := report.simulation.trajectories:
        facts["Coverage"] = f"share of {runs:,} simulated runs of {details.simulated}"
    page.facts(facts)
    page.line()
    page.notes([*report.notes, *(f"{m} is skipped: {why}" for m, why in report.skipped.items())])
    page.line(f"Wrote {folder}")


def show_certificate(certificate: Certificate) -> None:
    page = Page()
    page.prose(text.verdict(certificate), "bold")
    page.line()
    page.facts({"Model": _model(certificate._setting), "Assumes": certificate.assumptions[0]})
    page.notes(certificate.notes)


def show_radii(table: RadiusTable) -> None:
    page = Page()
    claim = {"both": "within the radius of", "lower": "at most the radius below"}
    page.prose(
        f"With probability at least {text.confidence(table.delta)}, the return over T steps is "
        f"{claim.get(table.side, 'at most the radius above')} V(S_0) - gamma^T V(S_T).",
        "bold",
    )
    page.line()
    rows: list[Sequence[str]] = [
        ("horizon", "h", "azuma", "freedman", "subgaussian", "gamma^T V_max")
    ]
    for row in table.rows:
        radii = (row.azuma, row.freedman, row.subgaussian, row.remainder)
        rows.append((str(row.horizon), text.number(row.h), *map(text.up, radii)))
    page.table(rows)
    page.line()
    page.prose(f"gamma {table.gamma:.15g}, {_statistics(table.statistics)}", label="Statistics: ")
    if table.statistics.v_max is not None:
        page.prose("Add gamma^T V_max to a radius to centre it on V(S_0) (Corollary 2).")
    page.notes(table.notes)
