"""A sweep as one row a point, in the CSV file and on the terminal."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from returnci.core import findings
from returnci.core.errors import listing
from returnci.core.results import Interval
from returnci.output import export, text
from returnci.output.terminal import Terminal
from returnci.output.text import WORDS, why_empty

_ROWS, _REMARKS = 60, 5  # The most that are printed. Only looks rest on them.


class Row:
    """A point of `sweep.json`. One that failed has an `error`, and no more than its `values`."""

    def __init__(self, number: int, point: Mapping[str, Any]) -> None:
        self.number, self.values, self.error = number, point["set"], point.get("error")
        self.report: Mapping[str, Any] = point.get("report", {})
        if self.report:
            best, notes = self.report["best"], tuple(findings.restored(self.report))
            low = -math.inf if best["low"] is None else best["low"]
            high = math.inf if best["high"] is None else best["high"]
            self.best = Interval(low, high, best["method"], best["about"], (), notes=notes)
            self.extremes, self.approximate = (
                best.get("extremes", {}),
                best["about"] == "approximation",
            )
            self.config, self.side = self.report["config"], self.report["config"]["side"]


def wording(done: Sequence[Row]) -> tuple[str, str]:
    """The label and the unit of the return, if all the points share them."""
    found = {(row.config.get("label", "return"), row.config.get("unit", "")) for row in done}
    return found.pop() if len(found) == 1 else ("return", "")


def rows(document: Mapping[str, Any]) -> list[Row]:
    return [Row(number, point) for number, point in enumerate(document["points"], 1)]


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


def leaders(done: Sequence[Row]) -> dict[Row, str]:
    """Among points that differ only in policy, those with the best guarantee, and its name.

    That is the highest floor on rewards, or the lowest ceiling on costs.
    """
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in done:
        rest = [value for key, value in row.values.items() if key.split(".")[0] != "policy"]
        groups[json.dumps([rest, row.best.about])].append(row)
    found: dict[Row, str] = {}
    for group in groups.values():
        costs = group[0].config["objective"] == "minimize"
        scores = [-row.best.high if costs else row.best.low for row in group]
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
        record |= {**report, **row.config, **vars(row.best)}
        record["coverage"] = report["simulation"]["coverage"].get(record["method"])
    for key, value in row.values.items():
        nested = isinstance(value, Mapping | list)
        record[key] = json.dumps(value, ensure_ascii=False) if nested else value
    return {key: text.printable(v) if isinstance(v, str) else v for key, v in record.items()}


def claim(done: Sequence[Row]) -> str:
    """What every row says."""
    kept = [row for row in done if not row.best.withheld]
    if not kept:
        return f"Nothing was established at any point. {text.AGAINST}"
    out = [row for row in done if row.best.withheld]
    return _claim(kept) + (f" That leaves out {_points(out)}. {text.AGAINST}" if out else "")


def _points(rows: Sequence[Row]) -> str:
    return f"point{'s' if len(rows) > 1 else ''} {listing(row.number for row in rows)}"


def _claim(done: Sequence[Row]) -> str:
    deltas, sides = {row.config["delta"] for row in done}, {row.side for row in done}
    chance = text.confidence(deltas.pop()) if len(deltas) == 1 else "1 - delta"
    one_sided = {"lower": "is at least its floor", "upper": "is at most its ceiling"}
    holds = one_sided.get(sides.pop() if len(sides) == 1 else "", "lies in its interval")
    rough = [row.approximate for row in done]
    of = " of the approximate model" if all(rough) else ""
    if any(rough) and not of:
        of = " (of an approximate model, where marked)"
    empty = [list(row.extremes.values()).count("empty") for row in done]
    only = "unbounded, or only the end of the possible range"
    if all(n == (2 if row.side == "both" else 1) for n, row in zip(empty, done, strict=True)):
        return f"Nothing was established at any point: each end is {only}."
    configs = [row.config for row in done]
    drawn = any("draws" in row.config and "parameters" in row.report for row in done)
    shared = drawn or any("scenarios" in config for config in configs)
    counts = {_copies(config) for config in configs}
    runs = f"summed across its {'' if shared else 'independent '}copies"
    if len(counts) == 1 and (count := counts.pop()):
        runs = text.runs(count, shared)
    what = text.quantity(*wording(done))
    said = f"At each point, with probability at least {chance}, the {what} {runs}{of} {holds}."
    if drawn and any("confidence" in config for config in configs):
        said += " Where `confidence` is set, that holds with it over the draws of the parameters."
    if drawn and not all("confidence" in config for config in configs):
        said += " That probability is over the draws of the parameters and the next run together."
    if failed := [row for n, row in zip(empty, done, strict=True) if n]:
        return f"{said} Nothing was established about an end at {_points(failed)}: it is {only}."
    return said


def _copies(config: Mapping[str, Any]) -> int:
    """It is 0 where the config holds no count."""
    if isinstance(copies := config.get("copies", 1), str):
        return 0
    return int(sum(copies.values()) if isinstance(copies, Mapping) else copies)


def _extremes(row: Row) -> list[str]:
    """Without the numbers, so that the points can share a sentence."""
    return [
        f"The {name} is exact: it is {WORDS[name]}, and that return is too likely to leave out."
        if kind == "exact"
        else f"The {name} establishes nothing. {why_empty([], row.best)}"
        for name, kind in row.extremes.items()
    ]


def show(document: Mapping[str, Any], folder: Path) -> None:
    table, out = rows(document), Terminal()
    leading = leaders(done := [row for row in table if row.report])
    if done:
        out.headline(claim(done), _by_point(done, lambda row: row.best.findings, most=None))
        among = [row.best for row in table[:_ROWS] if row.report]
        short = text.cutter(values_of(table[:_ROWS]), 30)
        cells = [_cells(row, row in leading, among, short) for row in table[:_ROWS]]
        names = ("#", *table[0].values, "floor", "ceiling", "method", "mean", "std")
        lines = [[each.get(name, "-") for name in names] for each in cells]
        out.table([list(map(label, names)), *lines])
        out.items([f"and {len(table) - _ROWS:,} more in sweep.csv"] * (len(table) > _ROWS))
    if leading:
        titles = " or ".join(sorted(set(leading.values())))
        out.prose(f"The {titles} among points that differ only in policy.", label="* ")
    if any(row.approximate for row in done):
        out.prose("About an approximate model: no guarantee for the real system.", label="~ ")
    if len(done) > 1 and any(row.best.about == "environment" for row in done):
        out.remarks(
            ["Each interval from data holds by itself. To pick among n, divide delta by n."]
        )
    out.remarks(_by_point([row for row in done if not row.best.withheld], _extremes))
    out.remarks(_by_point(done, lambda row: findings.remarks(row.best.notes)))
    out.line(f"Wrote {folder}")


def values_of(table: Sequence[Row]) -> list[str]:
    return [label(value) for row in table for value in row.values.values()]


def _cells(row: Row, leading: bool, among: text.Among, short: text.Cut) -> dict[str, str]:
    cells = {key: short(label(value)) for key, value in row.values.items()}
    cells["#"] = f"{row.number}{' *' if leading else ''}"
    if not (report := row.report):
        return cells | {"method": "failed"}
    if row.best.withheld:
        return cells | {"method": "withheld"}
    mark = "~" if row.approximate else ""
    low, high = text.ends(row.best, among)
    return cells | {
        "floor": "-" if row.side == "upper" else f"{low}{mark}",
        "ceiling": "-" if row.side == "lower" else f"{high}{mark}",
        "method": report["best"]["method"],
        "mean": text.number(report["mean"], report["std"] or 0.0),
        "std": text.number(report["std"]),
    }


def failures(document: Mapping[str, Any]) -> list[str]:
    return _by_point(rows(document), lambda row: [row.error] if row.error else [])


def _by_point(
    table: Sequence[Row], said: Callable[[Row], Iterable[str]], most: int | None = _REMARKS
) -> list[str]:
    """Each sentence once, with its status and the points that it concerns."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in table:
        for sentence in said(row):
            groups[sentence].append(row)
    lines = [findings.reworded(each, f"{_which(own)}: {each}") for each, own in groups.items()]
    if most and len(lines) > most:
        return [*lines[:most], f"{len(lines) - most:,} more are in sweep.json."]
    return lines


def _which(rows: Sequence[Row]) -> str:
    if len(rows) > 1:
        return _points(rows)
    values = (f"{key}={text.cut(label(v), 40)}" for key, v in rows[0].values.items())
    return f"point {rows[0].number} ({', '.join(values)})"
