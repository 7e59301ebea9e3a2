"""The folders that the commands write."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from returnci.core.results import Alarm, Certificate, Report, document
from returnci.output import cause_sections, folder, page, painter, text
from returnci.output.folder import Destination

if TYPE_CHECKING:
    from returnci.core.command_results import FitReport, Optimized
    from returnci.core.compared import Compared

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
_INTERVALS = "method low high about radius radius_around_value inner_low inner_high"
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
    details, found = report.details, report.intervals
    intervals = {key: map(attrgetter(key), found.values()) for key in _INTERVALS.split()}
    coverage = map(report.simulation.coverage.get, found)
    tables: dict[str, Any] = {"intervals": intervals | {"coverage": coverage}, **details.tables}
    if details.causes:
        tables["causes"] = cause_sections.columns(details.causes)
    if len(details.check.returns):
        tables["returns"] = {"return": map(float, details.check.returns)}
    sources = {"config.yaml": (report.config, report.provenance)}
    with _folder(target, "report.json", report, tables, sources) as into:
        if plots:
            painter.draw(report, into)
            page.write(into, report, sources, "returnci run config.yaml")


def write_certificate(
    found: Certificate, config: Mapping[str, Any], command: str, target: Destination
) -> None:
    sources = {"config.yaml": (config, found.provenance)}
    with _folder(target, "certificate.json", found, {"returns": found._runs}, sources) as into:
        page.write(into, found, sources, command)


def write_optimum(
    result: "Optimized",
    config: Mapping[str, Any],
    provenance: Mapping[str, Any],
    flags: Sequence[str],
    target: Destination,
    plots: bool,
) -> None:
    """The resolved config and the command's flags repeat the search."""
    tables = {"policy": result.policy.columns(), "tradeoff": result.tradeoff}
    sources = {"config.yaml": (config, provenance)}
    with _folder(target, "optimized.json", result, tables, sources) as into:
        if plots:
            painter.draw(result, into, config["name"])
            page.write(into, result, sources, " ".join(["returnci optimize", *sources, *flags]))


def write_comparison(
    found: "Compared", flags: Sequence[str], target: Destination, plots: bool
) -> None:
    arms = {"new.yaml": found.new, "old.yaml": found.old}
    sources = {file: (arm.config, arm.provenance) for file, arm in arms.items()}
    with _folder(target, "comparison.json", found, found.tables, sources) as into:
        if plots:
            painter.draw(found, into)
            page.write(into, found, sources, " ".join(["returnci compare", *sources, *flags]))


def write_fit(report: "FitReport", target: Destination, plots: bool) -> None:
    scores = [*report.fits, *report.baseline]
    tables = {"fits": {name: map(attrgetter(part), scores) for name, part in _SCORES.items()}}
    sources = {f"{saved.name}.yaml": (saved.config, None) for saved in report.saved}
    sources["config.yaml"] = report.config, None
    with _folder(target, "report.json", report, tables, sources) as into:
        for saved in report.saved:
            np.savez(into / f"{saved.name}.npz", **saved.arrays)
        if plots:
            painter.draw(report, into)


def write_alarm(result: Alarm, name: str, target: Destination, plots: bool) -> None:
    columns = {key: each.tolist() for key, each in result.track._asdict().items()}
    tables = {"band": {"step": range(1, len(result.track.low) + 1), **columns}}
    with _folder(target, "monitor.json", result, tables, {}) as into:
        if plots:
            painter.draw(result, into, name)


@contextmanager
def _folder(
    to: Destination, name: str, result: Any, tables: Mapping[str, Any], sources: page.Sources
) -> Iterator[Path]:
    """A new folder to add to. It has the result's JSON under this name, its tables and configs."""
    with folder.replacing(to) as into:
        write_json(into / name, document(result, to.inputs))
        for file, (config, _) in sources.items():
            (into / file).write_text(page.as_yaml(config), "utf-8")
        for table, columns in tables.items():
            if columns:
                write_csv(into / f"{table}.csv", columns)
        yield into


def write_json(path: Path, keys: Mapping[str, Any]) -> None:
    path.write_text(text.as_json(keys), "utf-8")


def write_csv(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """The cells are made a column at a time. The csv module looks at every character."""
    rows = zip(*([_quoted(str(name)), *_cells(columns[name])] for name in columns), strict=True)
    lines = [line or '""' for line in map(",".join, rows)]
    path.write_text("\n".join([*lines, ""]), "utf-8", newline="")


def _cells(column: Iterable[Any]) -> Iterable[str]:
    """Most columns are plain numbers or plain words throughout. The rest mostly repeat a few."""
    values = list(column)
    kinds = set(map(type, values))
    if kinds == {int} or (kinds == {float} and not np.isnan(values).any()):
        return map(repr, (np.array(values) + 0.0).tolist() if float in kinds else values)
    if kinds == {str} and not {value[:1] for value in values} & {"'", *_FORMULA}:
        return values if _quoted(whole := "".join(values)) == whole else map(_quoted, values)
    return map(lru_cache(maxsize=4096, typed=True)(lambda value: _quoted(_cell(value))), values)


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if any(mark in cell for mark in _QUOTED) else cell


def _cell(value: Any) -> str:
    """Keep a spreadsheet from running a label as a formula."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value + 0.0)
    if isinstance(value, str) and value.lstrip("'").startswith(_FORMULA):
        # The reader takes one ' off, so a label that has its own before the sign gets another.
        number = value[0] != "'" and value[1:].replace(".", "", 1).isdecimal()
        return value if number else f"'{value}"
    return "" if value is None else str(value)
