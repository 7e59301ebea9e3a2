"""Summaries for the terminal. Nothing is read as markup, and no number is cut to fit."""

import math
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from returnci.core.results import (
    Alarm,
    Certificate,
    Interval,
    RadiusTable,
    Range,
    Report,
    Setting,
    Statistics,
)
from returnci.output import headline, text
from returnci.output.terminal import risk, samples

WARNING = "Warning:"


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with the code that stands for a bug."""
        raise BrokenPipeError


class Page:
    def __init__(self) -> None:
        self._console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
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

    def table(self, rows: Sequence[Sequence[str]], footer: str = "") -> None:
        """The first row is the header. Columns with nothing in them are left out."""
        columns = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
        widths = [max(map(len, column)) for column in columns]
        for index, (name, *cells) in enumerate(zip(*columns, strict=True)):
            padded = [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]
            self.line("  " + "   ".join(padded), None if index else "bold")
        self.line(footer)

    def facts(self, facts: Mapping[str, str]) -> None:
        for name, fact in facts.items():
            if fact:
                self.prose(fact, label=f"{name}:".ljust(13))

    def headline(self, words: str, notes: Iterable[str]) -> None:
        """The answer, and directly under it those of the notes that are warnings."""
        self.prose(words, "bold")
        for note in dict.fromkeys(notes):
            if note.startswith(WARNING):
                self.prose(note, "bold")

    def notes(self, notes: Iterable[str]) -> None:
        """All but the warnings, which stand under the headline."""
        for note in notes:
            if not note.startswith(WARNING):
                self.prose(note, label="Note: ")


def _statistics(statistics: Statistics) -> str:
    names = {"K": "K", "sigma": "sigma", "nu": "nu", "v_max": "V_max", "h": "h"}
    names |= {"weight_norm": "|w|", "K_phi": "K_phi", "sigma_phi": "sigma_phi"}
    known = {name: getattr(statistics, key) for key, name in names.items()}
    return ", ".join(f"{name} {text.number(v)}" for name, v in known.items() if v is not None)


def _described(setting: Setting) -> str:
    if setting.summed and setting.gamma == 1:  # That is the default, and may not be the truth.
        return setting.model
    return f"{setting.model}; {text.policy(setting)}; {setting.start}; gamma {setting.gamma:.15g}"


def _methods(report: Report) -> list[Sequence[str]]:
    best = report.best
    narrowest = best.high - best.low

    def cells(ends: Interval | Range) -> tuple[str, ...]:
        width = ends.high - ends.low
        comparable = 1e-9 * abs(best.high) < narrowest and width < math.inf
        multiple = f"{width / narrowest:,.2f}" if comparable else "-"
        return *text.ends(ends, text.rows_of(report)), text.up(width), multiple

    ends = (text.quantity(name, report.details.setting.unit) for name in ("low", "high"))
    rows: list[Sequence[str]] = [("method", *ends, "width", "x best", "radius", "coverage")]
    for name, interval in report.intervals.items():
        covered = report.simulation.coverage.get(name)
        rows.append(
            (
                text.method(interval, best),
                *cells(interval),
                text.up(interval.radius),
                "-" if covered is None else text.share(covered),
            )
        )
    grid = " (grid)" if report.details.gridded else ""
    return [*rows, (f"possible range{grid}", *cells(report.range), "-", "-")]


def _states(
    report: Report, columns: Mapping[str, Sequence[Any]], title: str
) -> list[Sequence[str]]:
    """One scale serves a column, and it is that of the same numbers elsewhere on the page."""
    spread = report.std or min(filter(None, columns["std"]), default=0.0)
    width = report.best.high - report.best.low or spread
    shown: dict[str, Callable[[float], str]] = {
        "value": lambda x: text.number(x, spread),
        "mean": lambda x: text.number(x, spread),
        "std": text.number,
        "floor": lambda x: text.down(x, width),
        "ceiling": lambda x: text.up(x, width),
    }
    cells = {title: [text.printable(text.cut(str(state))) for state in columns["state"]]}
    for name, show in shown.items():
        if name in columns:
            cells[name] = ["-" if math.isnan(number) else show(number) for number in columns[name]]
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
    page, details, best = Page(), report.details, report.best
    answer = headline.answer(details.setting, best, details.extremes, text.rows_of(report))
    page.headline(answer, report.notes)
    page.line()
    page.table(_methods(report))
    if report.confidence is not None:
        page.line(
            f"  With {text.percent(report.confidence)} confidence over the data, all at once:"
        )
    for each in report.thresholds:
        limit = text.amount(text.exact(each.threshold), details.setting)
        page.line(f"  P({details.setting.label} < {limit}) {text.chance(each.low, each.high)}")
    if report.thresholds:
        page.line()
    if report.quantiles:
        page.table(risk.table(report))
    states = details.tables.get("states", {})
    if len(states.get("floor", states.get("ceiling", ()))) > 1:
        page.table(
            _states(report, states, "start cell (grid)" if details.gridded else "start state")
        )
    value = "none" if report.value is None else text.number(report.value, report.std)
    moments = f"mean {text.number(report.mean, report.std)}, std {text.number(report.std)}"
    about = "On the grid" if details.gridded else "Return"
    facts = {
        "Model": _described(details.setting),
        "Runs": samples.runs(details.drawn),
        about: f"{moments}; infinite-horizon value {value}",
        "Exact": text.exact_ends(best, text.rows_of(report)),
        "CVaR": risk.worst(report),
        "Statistics": _statistics(report.statistics) + (" (grid)" if details.gridded else ""),
        "Assumes": best.assumptions[0],
    }
    if not report.details.known_law:
        facts |= {"Return": "", "Theorem 6": _split(report), "Assumes": " ".join(best.assumptions)}
    if runs := report.simulation.trajectories:
        facts["Coverage"] = f"share of {runs:,} simulated runs of {details.check.simulated}"
    page.facts(facts)
    page.line()
    page.notes([*report.notes, *(f"{m} is skipped: {why}" for m, why in report.skipped.items())])
    page.line(f"Wrote {folder}")


def show_certificate(certificate: Certificate) -> None:
    page = Page()
    page.headline(text.verdict(certificate), certificate.notes)
    page.line()
    facts = {"Assumes": certificate.assumptions[0]}
    if certificate.confidence is not None:
        facts = samples.tally(certificate)
    page.facts({"Model": _described(certificate.setting), **facts})
    page.notes(certificate.notes)


def show_alarm(result: Alarm, folder: Path) -> None:
    page = Page()
    words = f"No alarm: the run stayed in the model's band through step {result.steps:,}."
    if result.alarm:
        words = f"Alarm at step {result.step:,} of {result.steps:,}: {result.reason}."
    page.headline(words, result.notes)
    page.line()
    promise = f"a run of this model ever raises one with probability at most {result.delta:g}"
    page.facts({"Model": _described(result.setting), "Alarms": promise})
    page.notes(result.notes)
    page.line(f"Wrote {folder}")


def show_radii(table: RadiusTable) -> None:
    page = Page()
    claim = {"both": "within the radius of", "lower": "at most the radius below"}
    page.headline(
        f"With probability at least {text.confidence(table.delta)}, the return over T steps is "
        f"{claim.get(table.side, 'at most the radius above')} V(S_0) - gamma^T V(S_T).",
        table.notes,
    )
    page.line()
    rows: list[Sequence[str]] = [
        ("horizon", "h", "azuma", "freedman", "subgaussian", "gamma^T V_max")
    ]
    for row in table.rows:
        radii = (row.azuma, row.freedman, row.subgaussian, row.remainder)
        rows.append((str(row.horizon), text.number(row.h), *map(text.up, radii)))
    page.table(rows)
    page.prose(f"gamma {table.gamma:.15g}, {_statistics(table.statistics)}", label="Statistics: ")
    if table.statistics.v_max is not None:
        page.prose("Add gamma^T V_max to a radius to centre it on V(S_0) (Corollary 2).")
    page.notes(table.notes)
