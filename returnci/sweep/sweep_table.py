"""A sweep as one row a point, for the CSV file, the terminal and the figure."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from returnci.core.results import Extremes, Interval, Range
from returnci.output import text
from returnci.output.files import export
from returnci.pipeline.extremes import extremes


@dataclass(frozen=True, eq=False)
class Row:
    """`report` is JSON data, and empty if the point failed."""

    number: int
    values: Mapping[str, Any]
    report: Mapping[str, Any]
    error: str | None

    @property
    def ends(self) -> Range:
        return _range(self.report["best"])

    @property
    def best(self) -> Interval:
        method, ends = self.report["best"]["method"], self.ends
        own = self.report["intervals"][method]
        known = {key: own.get(key) for key in ("inner_low", "inner_high", "notes")}
        return Interval(ends.low, ends.high, method, self.report["best"]["about"], (), **known)

    @property
    def extremes(self) -> Extremes:
        if "extremes" in self.report["best"]:
            return self.report["best"]["extremes"]
        # There are none, or the point was stored before reports recorded them.
        own = self.about == self.report["about"]
        return extremes(self.best, self.side, _range(self.report["range"]) if own else None)

    @property
    def about(self) -> str:
        return self.report["best"]["about"]

    @property
    def side(self) -> str:
        return self.report["config"]["side"]


def _range(ends: Mapping[str, Any]) -> Range:
    low, high = ends["low"], ends["high"]
    return Range(-math.inf if low is None else low, math.inf if high is None else high)


def wording(table: Sequence[Row]) -> tuple[str, str]:
    """The label and the unit of the return, if all the points that ran share them."""
    configs = [row.report["config"] for row in table if row.report]
    found = {(config.get("label", "return"), config.get("unit", "")) for config in configs}
    return found.pop() if len(found) == 1 else ("return", "")


def rows(document: Mapping[str, Any]) -> list[Row]:
    return [
        Row(number, point["set"], point.get("report", {}), point.get("error"))
        for number, point in enumerate(document["points"], 1)
    ]


def label(value: Any) -> str:
    """A swept value in few words: `{kind: table, path: a.csv}` is `table(a.csv)`."""
    if isinstance(value, Mapping):
        rest = {key: label(item) for key, item in value.items() if key != "kind"}
        pairs = ", ".join(f"{text.printable(key)}: {item}" for key, item in rest.items())
        if "kind" not in value:
            return f"{{{pairs}}}"
        plain = len(rest) == 1 and rest.keys() <= {"path", "actions", "epsilon", "id"}
        inside = "".join(rest.values()) if plain else pairs
        return label(value["kind"]) + (f"({inside})" if rest else "")
    if isinstance(value, list):
        return f"[{', '.join(map(label, value))}]"
    return "default" if value is None else " ".join(text.printable(str(value)).splitlines())


def leaders(table: Sequence[Row]) -> dict[Row, str]:
    """Among points that differ only in policy, those with the best guarantee, and its name.

    That is the highest floor on rewards, or the lowest ceiling on costs.
    """
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in table:
        if row.report:
            rest = [value for key, value in row.values.items() if key.split(".")[0] != "policy"]
            groups[json.dumps([rest, row.about])].append(row)
    found: dict[Row, str] = {}
    for group in groups.values():
        costs = group[0].report["config"]["objective"] == "minimize"
        scores = [-row.ends.high if costs else row.ends.low for row in group]
        if group[0].side != ("lower" if costs else "upper") and min(scores) < max(scores):
            best = max(scores)
            title = "lowest ceiling" if costs else "highest floor"
            found |= {row: title for row, score in zip(group, scores, strict=True) if score == best}
    return found


def write_csv(table: Sequence[Row], path: Path) -> None:
    records = [_record(row) for row in table]
    results = ("delta", "side", "low", "high", "method", "about", "mean", "std", "value")
    names = ("point", *table[0].values, *results, "coverage", "error")
    export.write_csv(path, {name: [each.get(name) for each in records] for name in names})


def _record(row: Row) -> dict[str, Any]:
    record: dict[str, Any] = {"point": row.number, "error": row.error}
    if report := row.report:
        record |= {**report["best"], "low": row.ends.low, "high": row.ends.high}
        record |= {key: report[key] for key in ("mean", "std", "value")}
        record |= {key: report["config"][key] for key in ("delta", "side")}
        record["coverage"] = report["simulation"]["coverage"].get(record["method"])
    for key, value in row.values.items():
        nested = isinstance(value, Mapping | list)
        record[key] = json.dumps(value, ensure_ascii=False) if nested else value
    return {key: text.printable(v) if isinstance(v, str) else v for key, v in record.items()}
