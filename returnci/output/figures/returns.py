"""Drawings with the return on the horizontal axis."""

import math

import numpy as np
from matplotlib.axes import Axes

from returnci.core.results import Interval, Outline, Range, Report
from returnci.output import text
from returnci.output.figures import style

# Looks only: the most bars of a histogram, and the points of a simulated curve.
_BINS = 60
_STEPS = 2_000


def draw_histogram(axes: Axes, report: Report) -> None:
    returns = report.details.check.returns
    low, high = float(returns.min()), float(returns.max())
    atoms, counts = np.unique(returns, return_counts=True)
    name = f"{len(returns):,} simulated runs of {report.details.check.simulated}"
    if len(atoms) <= _BINS or high - low < 1e-12 * abs(high):
        axes.vlines(atoms, 0, counts / len(returns), color=style.PALE, linewidth=4, label=name)
    else:
        counts, edges = np.histogram(returns, min(_BINS, math.isqrt(len(returns))))
        axes.stairs(counts / len(returns), edges, fill=True, color=style.PALE, label=name)
    axes.set(xlabel=style.quantity(report), ylabel="share of runs", ylim=(0, None))


def draw_ends(axes: Axes, report: Report, interval: Interval, label: str) -> None:
    """Lines at the ends that were asked for."""
    side = report.details.setting.side
    ends = text.asked(side, interval.low, interval.high)
    for index, end in enumerate(end for end in ends if np.isfinite(end)):
        colour = style.colour(report, interval.method)
        axes.axvline(end, color=colour, linewidth=1, label=None if index else label)


def draw_intervals(axes: Axes, report: Report) -> None:
    """Every method's interval as a bar, and the mean where it is known."""
    side, intervals = report.details.setting.side, report.intervals.values()
    names = [text.method(each, report.best).replace("_", "_\n") for each in intervals]
    if report.details.known_law:
        axes.plot(report.mean, len(names), "D", color=style.BLUE, markersize=5)
        names.append(style.mean_label(report))
    axes.set_yticks(range(len(names)), names)
    style.frame(axes, _in_view(report), (len(names) - 0.5, -0.7))
    axes.set_xlabel(style.quantity(report))
    for row, each in enumerate(intervals):
        words, colour = text.ends(each, text.rows_of(report)), style.colour(report, each.method)
        style.bar(axes, row, Range(each.low, each.high), words, side, colour, "-")


def _in_view(report: Report) -> list[float]:
    """Where the mean is known, ends far beyond the best interval and the runs are left out."""
    side, best, simulated = report.details.setting.side, report.best, report.details.check.returns
    ends = [x for each in report.intervals.values() for x in text.asked(side, each.low, each.high)]
    if (drawn := report.details.drawn) is not None and len(drawn.points):
        ends += [drawn.points[0], drawn.points[-1]]
    if not report.details.known_law or math.isinf(report.mean):
        return list(filter(math.isfinite, [*ends, best.low, best.high]))
    near = [report.mean, *([simulated.min(), simulated.max()] if len(simulated) else [])]
    near += filter(math.isfinite, text.asked(side, best.low, best.high))
    reach = 8 * (max(near) - min(near)) or report.std or math.inf
    return near + [end for end in ends if abs(end - report.mean) < reach]


def draw_parts(axes: Axes, intervals: list[Interval]) -> None:
    names = [each.method.removeprefix("epistemic_") for each in intervals]
    chance = [each.chance or 0 for each in intervals]
    missing = [each.missing_data or 0 for each in intervals]
    axes.barh(names, chance, color=style.BLUE, label="due to chance")
    axes.barh(names, missing, left=chance, color=style.PALE, label="due to missing data")
    axes.set_xlabel("radius of Theorem 6, before clipping to the possible range")
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.92), ncols=2)


def draw_distribution(axes: Axes, report: Report, outline: Outline) -> None:
    """Each staircase steps on the safe side, so it holds between the points too."""
    points, details = outline.points, report.details
    x = np.repeat(points, 2)[1:-1]
    low, high = np.repeat(outline.low[:-1], 2), np.repeat(outline.high[1:], 2)
    label = f"guaranteed envelopes{' for the grid' if details.gridded else ''}"
    axes.fill_between(x, low, high, facecolor=style.PALE, edgecolor=style.BLUE, lw=0.8, label=label)
    if count := len(details.check.returns):
        grid = np.linspace(points[0], points[-1], _STEPS)
        share = np.searchsorted(np.sort(details.check.returns), grid) / count
        label = f"{count:,} simulated runs of {details.check.simulated}"
        axes.plot(grid, share, color=style.RED, linewidth=0.9, label=label)
    least, most = text.ends(report.best, text.rows_of(report))
    ends = {"lower": f"floor {least}", "upper": f"ceiling {most}"}.get(details.setting.side)
    draw_ends(axes, report, report.best, f"{report.best.method} {ends or f'[{least}, {most}]'}")
    label, unit = style.literal(details.setting.label), style.literal(details.setting.unit)
    axes.set(xlabel=text.quantity("$x$", unit), ylabel=f"P({label} < $x$)")
    axes.set(xlim=points[[0, -1]], ylim=(-0.02, 1.02))
    style.legend_below(axes)
