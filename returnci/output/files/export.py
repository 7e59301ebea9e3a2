"""The files of a run folder."""

import csv
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from returnci.core.results import Columns, Report
from returnci.output import text
from returnci.output.files import folder

_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def write_run(report: Report, target: Path, plots: bool) -> None:
    details = report.details
    with folder.replacing(target) as into:
        document = report.to_dict()
        (into / "report.json").write_text(text.as_json(document), encoding="utf-8")
        config = yaml.safe_dump(document["config"], sort_keys=False, default_flow_style=None)
        (into / "config.yaml").write_text(config, encoding="utf-8")
        for name, columns in {"intervals": _intervals(report), **details.tables}.items():
            write_csv(into / f"{name}.csv", columns)
        if len(details.check.returns):
            write_csv(into / "returns.csv", {"return": map(float, details.check.returns)})
        if plots:
            from returnci.output.figures import run_figures  # matplotlib is slow to import.

            run_figures.save_all(report, into)


def _intervals(report: Report) -> Columns:
    keys = (
        *("method", "low", "high", "about"),
        *("radius", "radius_around_value", "inner_low", "inner_high"),
    )
    columns = {key: [getattr(each, key) for each in report.intervals.values()] for key in keys}
    return {**columns, "coverage": list(map(report.simulation.coverage.get, report.intervals))}


def write_csv(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*(map(_cell, column) for column in columns.values()), strict=True))


def _cell(value: Any) -> Any:
    """Keep a spreadsheet from running a label as a formula."""
    if isinstance(value, float):
        return "" if math.isnan(value) else value + 0.0
    if isinstance(value, str) and value.startswith(_FORMULA):
        return value if value[1:].replace(".", "", 1).isdecimal() else f"'{value}"
    return value
