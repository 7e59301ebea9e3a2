"""The figure of a run on samples: each method's interval, and the two parts of Theorem 6."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from returnci.core.results import Interval, Report
from returnci.output import text
from returnci.output.figures import style

_LEFT, _WIDTH = 0.24, 0.72


def draw(figure: Figure, report: Report) -> None:
    split = [each for each in report.intervals.values() if each.chance is not None]
    bottom = 0.44 if split else 0.12
    _intervals(figure.add_axes((_LEFT, bottom, _WIDTH, 0.87 - bottom)), report)
    if split:
        _parts(figure.add_axes((_LEFT, 0.11, _WIDTH, 0.15)), split)


def _intervals(axes: Axes, report: Report) -> None:
    intervals = list(report.intervals.values())
    ends = [end for each in intervals for end in (each.low, each.high) if math.isfinite(end)] or [0]
    spread = max(ends) - min(ends)
    margin = 0.08 * (spread if spread > 1e-9 * abs(ends[0]) else abs(ends[0])) or 1.0
    left, right = min(ends) - margin, max(ends) + margin
    for row, each in enumerate(intervals):
        colour, span = (
            style.colour(report, each.method),
            [max(each.low, left), min(each.high, right)],
        )
        axes.plot(span, [row, row], color=colour, linewidth=2.5, solid_capstyle="butt")
        axes.plot(span[0], row, "<" if each.low < left else "|", color=colour, clip_on=False)
        axes.plot(span[1], row, ">" if each.high > right else "|", color=colour, clip_on=False)
        middle = min(max(sum(span) / 2, 0.8 * left + 0.2 * right), 0.2 * left + 0.8 * right)
        label = "[{}, {}]".format(*text.ends(each, text.rows_of(report)))
        axes.annotate(label, (middle, row), (0, 5), textcoords="offset points", ha="center", size=8)
    names = [f"{e.method} (best)" if e is report.best else e.method for e in intervals]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="return", xlim=(left, right), ylim=(len(names) - 0.5, -0.8))
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)


def _parts(axes: Axes, intervals: list[Interval]) -> None:
    names, chance = [each.method for each in intervals], [each.chance or 0 for each in intervals]
    missing = [each.missing_data or 0 for each in intervals]
    axes.barh(names, chance, color=style.BLUE, label="due to chance")
    axes.barh(names, missing, left=chance, color=style.PALE, label="due to missing data")
    axes.set_xlabel("radius of Theorem 6, before clipping to the possible range")
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.92), ncols=2)
