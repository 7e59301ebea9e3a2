"""A sweep's figure: a bar for each point or, with too many for that, curves along one key."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from returnci.output import text
from returnci.output.figures import style
from returnci.sweep.sweep_table import Row, claim, label, leaders, values_of, wording

_BARS = 24  # Only looks rest on the numbers in this file.
_COLOURS = (style.BLUE, style.RED, style.GREEN, style.ORANGE, style.PURPLE, "black")
_APPROXIMATE = "approximate model: no guarantee for the real system"


def of_sweep(name: str, table: Sequence[Row]) -> style.Figures:
    yield "sweep", partial(_figure, name, table)


def _figure(name: str, table: Sequence[Row]) -> Figure:
    bars, done = len(table) <= _BARS, [row for row in table if row.report]
    figure = style.FittedFigure((7.5, 1.9 + 0.36 * len(table) if bars else 5), layout="constrained")
    (_draw_bars if bars else _draw_curves)(axes := figure.add_subplot(), table, done)
    title = f"{text.cut(text.printable(name), 60)}\n{textwrap.fill(claim(done), 100)}"
    figure.suptitle(title, x=0.01, ha="left", size=10)
    # The curves, whose names give a key its value, come before the marks.
    keys = dict(sorted(style.keys(axes).items(), key=lambda key: " = " not in key[0]))
    names = [textwrap.fill(words, 58) for words in keys]
    figure.legend(keys.values(), names, loc="outside lower center", ncols=2 if len(keys) > 3 else 3)
    return figure


def _names(rows: Sequence[Row], without: str = "") -> list[str]:
    keys = [key for key in rows[0].values if key != without]
    named = text.cutter(map(label, keys), 32, grow=False)
    short = text.cutter(values_of(rows), 36, grow=False)
    return [
        ", ".join(f"{named(label(key))} = {short(label(row.values[key]))}" for key in keys)
        for row in rows
    ]


def _asked(row: Row) -> dict[str, float]:
    return dict(text.asked(row.side, ("floor", row.best.low), ("ceiling", row.best.high)))


def _draw_bars(axes: Axes, table: Sequence[Row], done: Sequence[Row]) -> None:
    leading, among = leaders(done), [row.best for row in done]
    means = {row.number: row.report["mean"] for row in done if row.report["mean"] is not None}
    ends = [x for row in done for x in _asked(row).values()]
    style.frame(axes, [*ends, *means.values()], (len(table) + 0.5, 0.3))
    for row in table:
        if not row.report:
            middle = sum(axes.get_xlim()) / 2
            axes.text(middle, row.number, "failed", color=style.GREY, ha="center", va="center")
            continue
        line, kind = (":", _APPROXIMATE) if row.approximate else ("-", "guaranteed")
        kind += f", {leading[row]} among the policies" if row in leading else ""
        look = {"color": style.RED if row in leading else style.BLUE, "ls": line, "lw": 2.5}
        style.bar(axes, row.number, row.best, among, row.side, label=kind, **look)
    if means:
        axes.plot(list(means.values()), list(means), "D", color="black", ms=4, label="mean")
    names = [textwrap.fill(name, 48, max_lines=2, placeholder="...") for name in _names(table)]
    axes.set_yticks([row.number for row in table], names, size=8)
    axes.tick_params(left=False)
    axes.locator_params("x", nbins=5)
    axes.set_xlabel(style.quantity(*wording(done)))


def _draw_curves(axes: Axes, table: Sequence[Row], done: Sequence[Row]) -> None:
    """Along the key with the most values: a curve for each combination of the other keys."""
    values = {key: {repr(r.values[key]): r.values[key] for r in table} for key in table[0].values}
    along = max(values, key=lambda key: len(values[key]))
    places = _places(axes, values[along])
    curves: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(table, key=lambda row: places[repr(row.values[along])]):
        curves[repr([value for key, value in row.values.items() if key != along])].append(row)
    named = 1 < len(curves) <= len(_COLOURS)
    names = _names([curve[0] for curve in curves.values()], along) if named else []
    for index, curve in enumerate(curves.values()):
        colour = _COLOURS[index if named else 0]
        if named:
            axes.plot([], [], color=colour, label=text.cut(names[index], 56))
        x = [places[repr(row.values[along])] for row in curve]
        for (end, marker), rough in product((("floor", "^"), ("ceiling", "v")), (False, True)):
            own = (_asked(row) if row.report and row.approximate == rough else {} for row in curve)
            y = [ends.get(end, math.nan) for ends in own]
            if any(map(math.isfinite, y)):
                look: dict[str, Any] = {"ms": 4, "lw": 1, "mfc": "white" if rough else None}
                line, kind = (":", f"{end}, {_APPROXIMATE}") if rough else ("-", end)
                axes.plot(x, y, line + marker, color=colour, **look)
                axes.plot([], [], line + marker, color=style.GREY, label=kind, **look)
    if len(curves) > len(_COLOURS):
        axes.set_title(f"{len(curves):,} combinations of the other keys", color=style.GREY)
    axes.set(xlabel=text.cut(label(along), 60), ylabel=style.quantity(*wording(done)))


def _places(axes: Axes, values: dict[str, Any]) -> dict[str, float]:
    """Numbers stand at their own place, and anything else in the order listed."""
    if all(type(value) in (int, float) for value in values.values()):
        if 0 < 100 * min(values.values()) <= max(values.values()):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        return values
    ticks = range(0, len(values), math.ceil(len(values) / 25))
    short = text.cutter(names := list(map(label, values.values())), grow=False)
    axes.set_xticks(ticks, [short(names[tick]) for tick in ticks], rotation=45, ha="right")
    axes.set_xlim(-0.3, len(values) - 0.7)
    return {key: place for place, key in enumerate(values)}
