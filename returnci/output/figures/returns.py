"""Drawings with the return on the horizontal axis."""

import math

import numpy as np
from matplotlib.axes import Axes

from returnci.core.results import Interval, Outline, Report
from returnci.output import text
from returnci.output.figures import style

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
    axes.set(xlabel="return", ylabel="share of runs", ylim=(0, None))


def draw_ends(axes: Axes, report: Report, interval: Interval, label: str) -> None:
    """Lines at the ends that were asked for."""
    side = report.details.setting.side
    ends = {"lower": [interval.low], "upper": [interval.high]}.get(
        side, [interval.low, interval.high]
    )
    for index, end in enumerate(end for end in ends if np.isfinite(end)):
        colour = style.colour(report, interval.method)
        axes.axvline(end, color=colour, linewidth=1, label=None if index else label)


def draw_intervals(axes: Axes, report: Report) -> None:
    """Every method's interval as a bar. An arrow marks an end that is open or off the scale."""
    side, best, simulated = report.details.setting.side, report.best, report.details.check.returns
    intervals = list(report.intervals.values())
    ends = [each.low for each in intervals if side != "upper"]
    ends += [each.high for each in intervals if side != "lower"]
    near = [report.mean, *([simulated.min(), simulated.max()] if len(simulated) else [])]
    own = {"lower": [best.low], "upper": [best.high]}.get(side, [best.low, best.high])
    near += filter(math.isfinite, own)
    reach = 8 * (max(near) - min(near)) or report.std or math.inf
    shown = near + [end for end in ends if abs(end - report.mean) < reach]
    margin = max(0.06 * (max(shown) - min(shown)), 1e-12 * abs(report.mean)) or 1.0
    left, right = min(shown) - margin, max(shown) + margin

    for row, interval in enumerate(intervals):
        colour, (low, high) = (
            style.colour(report, interval.method),
            text.ends(interval, text.rows_of(report)),
        )
        open_left = side == "upper" or interval.low < left
        open_right = side == "lower" or interval.high > right
        span = [left if open_left else interval.low, right if open_right else interval.high]
        axes.plot(span, [row, row], color=colour, linewidth=2.5, solid_capstyle="butt")
        for x, marker in zip(
            span, ("<" if open_left else "|", ">" if open_right else "|"), strict=True
        ):
            axes.plot(x, row, marker, color=colour, markersize=7, clip_on=False)
        label = {"lower": f"at least {low}", "upper": f"at most {high}"}.get(side)
        middle = np.clip(sum(span) / 2, 0.8 * left + 0.2 * right, 0.2 * left + 0.8 * right)
        axes.text(middle, row - 0.24, label or f"[{low}, {high}]", ha="center", size=8)
    axes.plot(report.mean, len(intervals), "D", color=style.BLUE, markersize=5)
    names = [text.method(each, best).replace("_", "_\n") for each in intervals]
    axes.set_yticks(range(len(intervals) + 1), [*names, style.mean_label(report)])
    axes.set(xlabel="return", xlim=(left, right), ylim=(len(intervals) + 0.5, -0.7))
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)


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
    axes.set(xlabel="$x$", ylabel="P(return < $x$)", xlim=points[[0, -1]], ylim=(-0.02, 1.02))
    style.legend_below(axes)
