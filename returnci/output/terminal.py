"""Summaries for the terminal. Nothing is read as markup, and no number is cut to fit."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console

from returnci.output import text
from returnci.results import RadiusTable, Report, Statistics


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

    def notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.prose(note, label="Note: ")


def _statistics(statistics: Statistics) -> str:
    names = {"K": "K", "sigma": "sigma", "nu": "nu", "v_max": "V_max", "h": "h"}
    known = {name: getattr(statistics, key) for key, name in names.items()}
    return ", ".join(f"{name} {text.number(v)}" for name, v in known.items() if v is not None)


def show_report(report: Report, folder: Path) -> None:
    page, setting, best = Page(), report._details.setting, report.best
    page.prose(text.answer(setting, best), "bold")
    page.line()
    rows = [("method", "low", "high", "width", "radius", "coverage")]
    for name, interval in report.intervals.items():
        covered = report.simulation.coverage.get(name)
        rows.append(
            (
                f"{name} (best)" if name == best.method else name,
                *text.ends(interval),
                text.up(interval.high - interval.low),
                text.up(interval.radius),
                "-" if covered is None else text.share(covered),
            )
        )
    possible = report.range
    width = text.up(possible.high - possible.low)
    page.table([*rows, ("possible range", *text.ends(possible), width, "-", "-")])
    page.line()
    value = "none" if report.value is None else text.number(report.value, report.std)
    facts = {
        "Model": f"{setting.model}; {setting.policy}; {setting.start}; gamma {setting.gamma:.15g}",
        "Return": f"mean {text.number(report.mean, report.std)}, std {text.number(report.std)}; "
        f"infinite-horizon value {value}",
        "Statistics": _statistics(report.statistics),
        "Assumes": best.assumptions[0],
    }
    if runs := report.simulation.trajectories:
        facts["Coverage"] = f"share of {runs:,} simulated runs of {report._details.simulated}"
    for name, fact in facts.items():
        page.prose(fact, label=f"{name}:".ljust(12))
    page.line()
    page.notes([*report.notes, *(f"{m} is skipped: {why}" for m, why in report.skipped.items())])
    page.line(f"Wrote {folder}")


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
