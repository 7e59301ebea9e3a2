"""The folders that the commands write. Figures are imported late, since matplotlib is slow."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from returnci.core.command_results import FitReport, Optimized
from returnci.core.compared import Compared
from returnci.core.results import Alarm, Certificate, Columns, Report, document
from returnci.output import folder, page, painter, sections, text
from returnci.output.folder import Destination

# The files that each command may write, and those that it adds with figures.
_FILES = {
    "run": (
        "report.json config.yaml intervals.csv states.csv policy.csv ties.csv returns.csv "
        "envelopes.csv causes.csv",
        "report.html returns.png causes.png distribution.png fan.png trajectories.png "
        "features.png drivers.png",
    ),
    "certify": ("certificate.json config.yaml report.html returns.csv", ""),
    "optimize": (
        "optimized.json config.yaml policy.csv tradeoff.csv",
        "report.html frontier.png tradeoff.png policy.png causes.png",
    ),
    "fit": (
        "report.json config.yaml fits.csv model-*-seed*[0-9].npz model-*-seed*[0-9].yaml",
        "regret.png coverage.png",
    ),
    "compare": (
        "comparison.json new.yaml old.yaml pairs.csv cases.csv acceptability.csv",
        "report.html compared.png pairs.png difference.png plane.png acceptability.png",
    ),
    "monitor": ("monitor.json band.csv", "band.png"),
    "sweep": ("sweep.json sweep.csv", "sweep.png"),
}
_QUOTED = ',"\r\n'
_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_SCORES = {  # the columns of fits.csv, and the part of a score that each holds
    **{name: name for name in ("loss", "rank", "seed", "regret", "value_error")},
    **{end: f"model_interval.{end}" for end in ("low", "high")},
    **{f"coverage_{end}": f"coverage.{end}" for end in ("low", "high")},
    "config": "config",
}


def names(command: str, plots: bool) -> list[str]:
    always, drawn = _FILES[command]
    return always.split() + (drawn.split() if plots else [])


def writes_again(command: str, folder: Path, source: Path) -> bool:
    """Whether the source is the config that this command wrote there, and so would write again."""
    marks = {"run": "intervals.csv", "certify": "certificate.json", "optimize": "optimized.json"}
    own = {**marks, "fit": "fits.csv"}.get(command)
    return (
        own is not None and source == folder.resolve() / "config.yaml" and (folder / own).exists()
    )


def write_run(report: Report, target: Destination, plots: bool) -> None:
    details = report.details
    with _folder(target, "report.json", report, report.config) as into:
        for name, columns in {"intervals": _intervals(report), **details.tables}.items():
            write_csv(into / f"{name}.csv", columns)
        if details.causes is not None:
            write_csv(into / "causes.csv", sections.cause_columns(details.causes))
        if len(details.check.returns):
            write_csv(into / "returns.csv", {"return": map(float, details.check.returns)})
        if plots:
            if not painter.drew(report, into):
                from returnci.output.figures import run_figures, style

                style.save(run_figures.of_run(report), into)
            parts = page.of_run(report, into)
            page.write(into, parts, report.config, "returnci run config.yaml", report.provenance)


def write_certificate(
    found: Certificate, config: Mapping[str, Any], command: str, target: Destination
) -> None:
    with _folder(target, "certificate.json", found, config) as into:
        if found._runs:
            write_csv(into / "returns.csv", found._runs)
        page.write(into, page.of_certificate(found), config, command, found.provenance or {})


def write_optimum(
    result: Optimized,
    config: Mapping[str, Any],
    provenance: Mapping[str, Any],
    flags: Sequence[str],
    target: Destination,
    plots: bool,
) -> None:
    """The resolved config and the command's flags repeat the search."""
    with _folder(target, "optimized.json", result, config) as into:
        write_csv(into / "policy.csv", result.policy.columns())
        if result.tradeoff:
            write_csv(into / "tradeoff.csv", result.tradeoff)
        if plots:
            from returnci.output.figures import command_figures, style

            style.save(command_figures.of_optimum(result, config["name"]), into)
            command = " ".join(["returnci optimize config.yaml", *flags])
            page.write(into, page.of_optimum(result, into), config, command, provenance)


def write_comparison(
    found: Compared, flags: Sequence[str], target: Destination, plots: bool
) -> None:
    arms = {"new.yaml": found.new, "old.yaml": found.old}
    with _folder(target, "comparison.json", found, {}) as into:
        for file, arm in arms.items():
            write_yaml(into / file, arm.config)
        for name, columns in found.tables.items():
            write_csv(into / f"{name}.csv", columns)
        if plots:
            from returnci.output.figures import compared_figures, style

            style.save(compared_figures.of_comparison(found), into)
            title = f"{found.new.name} against {found.old.name}"
            sources = {file: (arm.config, arm.provenance) for file, arm in arms.items()}
            command = " ".join(["returnci compare", *arms, *flags])
            page.write_of(into, title, page.of_comparison(found, into), sources, command)


def write_fit(report: FitReport, target: Destination, plots: bool) -> None:
    scores = [*report.fits, *report.baseline]
    columns = {name: map(attrgetter(part), scores) for name, part in _SCORES.items()}
    with _folder(target, "report.json", report, report.config) as into:
        write_csv(into / "fits.csv", columns)
        for saved in report.saved:
            np.savez(into / f"{saved.name}.npz", **saved.arrays)
            write_yaml(into / f"{saved.name}.yaml", saved.config)
        if plots:
            from returnci.output.figures import command_figures, style

            style.save(command_figures.of_fit(report), into)


def write_alarm(result: Alarm, name: str, target: Destination, plots: bool) -> None:
    columns = {key: getattr(result.track, key).tolist() for key in ("deviation", "low", "high")}
    with _folder(target, "monitor.json", result, {}) as into:
        write_csv(into / "band.csv", {"step": range(1, len(result.track.low) + 1), **columns})
        if plots:
            from returnci.output.figures import run_figures, style

            style.save(run_figures.of_alarm(result, name), into)


@contextmanager
def _folder(to: Destination, name: str, result: Any, config: Mapping[str, Any]) -> Iterator[Path]:
    """A new folder to fill, with the result's JSON under this name, and any config."""
    with folder.replacing(to) as into:
        write_json(into / name, document(result, to.inputs))
        if config:
            write_yaml(into / "config.yaml", config)
        yield into


def write_json(path: Path, keys: Mapping[str, Any]) -> None:
    path.write_text(text.as_json(keys), "utf-8")


def write_yaml(path: Path, keys: Mapping[str, Any]) -> None:
    path.write_text(page.as_yaml(keys), "utf-8")


def _intervals(report: Report) -> Columns:
    keys = (
        *("method", "low", "high", "about"),
        *("radius", "radius_around_value", "inner_low", "inner_high"),
    )
    columns = {key: [getattr(each, key) for each in report.intervals.values()] for key in keys}
    return {**columns, "coverage": list(map(report.simulation.coverage.get, report.intervals))}


def write_csv(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """The cells are joined a row at a time. The csv module looks at every character."""
    rows = zip(*([_quoted(str(name)), *_cells(columns[name])] for name in columns), strict=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines((line or '""') + "\n" for line in map(",".join, rows))


def _cells(column: Iterable[Any]) -> Iterable[str]:
    """Most columns are plain numbers or plain words throughout, which one look at them shows."""
    values = list(column)
    kinds = set(map(type, values))
    if kinds == {int} or (kinds == {float} and not np.isnan(values).any()):
        return map(repr, (np.array(values) + 0.0).tolist() if float in kinds else values)
    if kinds != {str} or {value[:1] for value in values} & {"'", *_FORMULA}:
        values = list(map(_cell, values))
    return map(_quoted, values) if _needs_quotes("".join(values)) else values


def _needs_quotes(cells: str) -> bool:
    return any(mark in cells for mark in _QUOTED)


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _needs_quotes(cell) else cell


def _cell(value: Any) -> str:
    """Keep a spreadsheet from running a label as a formula."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value + 0.0)
    if isinstance(value, str) and value.lstrip("'").startswith(_FORMULA):
        # The reader takes one ' off, so a label that has its own before the sign gets another.
        number = value[0] != "'" and value[1:].replace(".", "", 1).isdecimal()
        return value if number else f"'{value}"
    return "" if value is None else str(value)
