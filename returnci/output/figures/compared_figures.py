"""The figures of `compare`."""

import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from returnci.core.compared import Compared, Plane
from returnci.output import compared_sections, text
from returnci.output.figures import style


def of_comparison(found: Compared) -> style.Figures:
    short = text.cutter([found.new.name, found.old.name], 32, grow=False)
    names = f"NEW: {short(found.new.name)}; OLD: {short(found.old.name)}"
    head = names, style.heading("", found.new.setting, found.about)[1]
    yield "compared", partial(_both, head, found)
    drawings = {
        "pairs": (_draw_pairs, found.tables.get("pairs")),
        "difference": (_draw_difference, found.tables.get("cases")),
        "plane": (_draw_plane, found.plane),
        "acceptability": (_draw_acceptability, "cases" in found.tables and found.plane),
    }
    yield from style.charts(head, found, drawings)


def _both(head: style.Heading, found: Compared) -> Figure:
    """From the top: the answer, any runs, and the two guarantees."""
    arms = [("NEW", found.new, style.BLUE), ("OLD", found.old, style.ORANGE)]
    sampled = any(arm.returns is not None for _, arm, _ in arms)
    figure = style.page(head, 1.78 + 2.1 * sampled, compared_sections.answer(found))
    bars = figure.band(0.5, 1, xlabel=f"{style.named(found.new.setting)}; a diamond marks the mean")
    top = figure.band(1.6, 1.8, ylabel="share of runs up to here", sharex=bars) if sampled else bars
    limits = [x for x in (found.at_least, found.at_most) if x is not None]
    among = [found.new.best, found.old.best]
    shown = [x for _, arm, _ in arms for x in (arm.best.low, arm.best.high, arm.mean)]
    for side, arm, colour in arms:
        if arm.returns is not None:
            runs = np.sort(arm.returns[~np.isnan(arm.returns)])
            shown += [*runs[:1], *runs[-1:]]
            name = f"{side}, {len(runs):,} finished runs"
            style.cumulative(top, runs, color=colour, lw=1.2, label=name)
            top.tick_params(labelbottom=False)
    style.frame(bars, shown + limits, (1.5, -0.7))
    for row, (side, arm, colour) in enumerate(arms):
        style.row_name(bars, row, f"{side}, {text.confidence(found.delta)} of runs")
        style.bar(bars, row, arm.best, among, arm.setting.side, color=colour, lw=2.5)
        bars.plot(arm.mean, row, "D", color=colour, markersize=5)
    for axes in figure.axes:
        for limit in limits:
            axes.axvline(limit, color=style.RED, linewidth=0.8, linestyle="dashed", label="limit")
    style.legend_above(top)
    return figure


def _cloud(axes: Axes, x: Any, y: Any, name: str) -> None:
    count = len(kept := style.thinned(len(x)))
    label = f"{count:,} {name}" if count == len(x) else f"{count:,} of the {len(x):,} {name}"
    look = {"ms": 3, "alpha": 0.4, "mew": 0} if count > 50 else {"ms": 5}
    axes.plot(np.asarray(x)[kept], np.asarray(y)[kept], "o", color=style.BLUE, label=label, **look)


def _line(axes: Axes, through: float, slope: float, label: str) -> None:
    """Across the limits as they stand."""
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    axes.axline((through, slope * through), slope=slope, color=style.GREY, lw=0.8, label=label)
    style.returns_across(axes)


def _draw_pairs(axes: Axes, found: Compared, pairs: Any) -> None:
    _cloud(axes, pairs["old"], pairs["new"], "seeds")
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    span, setting = (min(left, bottom), max(right, top)), found.new.setting
    axes.set(xlim=span, ylim=span)
    _line(axes, span[0], 1, "a tie")
    axes.set(xlabel=style.named(setting, "OLD's {}"), ylabel=style.named(setting, "NEW's {}"))


def _draw_difference(axes: Axes, found: Compared, cases: Any) -> None:
    assert found.difference is not None
    gaps, weights = np.array(cases["difference"]), np.array(cases["weight"])
    style.cumulative(axes, gaps, weights, color=style.BLUE, lw=1.2, label=_cases(found))
    axes.axvline(0, color="black", linewidth=0.8, label="no difference")
    ends = found.difference.low, found.difference.high
    if math.isfinite(ends[1] - ends[0]):
        central = f"the central {text.confidence(found.delta)}"
        axes.axvspan(*ends, color=style.PALE, alpha=0.5, linewidth=0, label=central)
    name = style.named(found.new.setting, "NEW's mean {}, less OLD's")
    axes.set(xlabel=name, ylabel="probability up to here", ylim=(0, 1))
    style.returns_across(axes)


def _cases(found: Compared) -> str:
    return "draws" if found.draws else "scenarios"


def _draw_plane(axes: Axes, found: Compared, plane: Plane) -> None:
    if "cases" in found.tables:
        _cloud(axes, *plane.cases, _cases(found))
    axes.plot(*plane.means, "D", color=style.RED, markersize=6, label="mean")
    axes.axhline(0, color="black", linewidth=0.6)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.plot(0, 0)  # The origin is always in view.
    effect, cost = (text.printable(text.cut(name, 40)) for name in plane.names)
    price = text.grouped(text.number(plane.price))
    _line(axes, 0, plane.price, f"{price} for each {effect}; NEW is better below it")
    axes.set(xlabel=f"NEW's {effect}, less OLD's", ylabel=f"NEW's {cost}, less OLD's")


def _draw_acceptability(axes: Axes, found: Compared, plane: Plane) -> None:
    effect, cost = (text.printable(text.cut(name, 24)) for name in plane.names)
    label = f"share of the {_cases(found)}{' (an estimate)' * bool(found.draws)}"
    axes.plot(plane.prices, plane.acceptable, color=style.BLUE, label=label)
    axes.axvline(plane.price, color=style.GREY, linewidth=0.8, label="the reward's weights")
    axes.set(xlabel=f"willingness to pay: {cost} for each {effect}", xlim=(0, None))
    axes.set(ylabel="probability that NEW is cost-effective", ylim=(-0.02, 1.02))
    style.returns_across(axes)
