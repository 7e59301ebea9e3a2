"""Drawings with the return on the horizontal axis."""

import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from returnci.core.results import Drawn, Interval, Outline, Range, Report
from returnci.output import sections, text
from returnci.output.figures import style

# Looks only: the most bars of a histogram, and the points of a simulated curve.
_BINS = 60
_STEPS = 2_000
_MARKS = 2_000  # Looks only: the most runs that get a mark of their own.
_BULK, _OUTLYING = 0.02, 1  # Looks only: the tails of the runs' bulk, and the bulks seen beyond it.
_RAREST = 1e-12  # Looks only: the least probability on an axis.


def draw_histogram(axes: Axes, report: Report) -> None:
    """The axes must have their horizontal limits."""
    returns = report.details.check.returns
    low, high = float(returns.min()), float(returns.max())
    atoms, counts = np.unique(returns, return_counts=True)
    name = f"{len(returns):,} simulated runs of {report.details.check.simulated}"
    if len(atoms) <= _BINS or high - low < 1e-12 * abs(high):
        axes.vlines(atoms, 0, counts / len(returns), color=style.PALE, linewidth=4, label=name)
    else:
        shown = tuple(np.clip([low, high], *axes.get_xlim()))
        counts, edges = np.histogram(returns, min(_BINS, math.isqrt(len(returns))), shown)
        axes.stairs(counts / len(returns), edges, fill=True, color=style.PALE, label=name)
    axes.set(xlabel=style.named(report.details.setting), ylabel="share of runs", ylim=(0, None))


def draw_ends(axes: Axes, report: Report, interval: Interval, label: str) -> None:
    """Lines at the ends that were asked for."""
    side = report.details.setting.side
    ends = text.asked(side, interval.low, interval.high)
    for index, end in enumerate(end for end in ends if np.isfinite(end)):
        colour = style.colour(report, interval.method)
        axes.axvline(end, color=colour, linewidth=1, label=None if index else label)


def lead_rows(report: Report) -> int:
    return 1 + (report.details.worst is not None) + report.details.known_law


def draw_intervals(axes: Axes, report: Report) -> None:
    """The guarantee, CVaR and the mean where they are known. The other methods are under them."""
    details, best, side = report.details, report.best, report.details.setting.side
    others = [each for each in report.intervals.values() if each.method != best.method]
    lead = lead_rows(report)
    style.frame(axes, _in_view(report), (lead + len(others) - 0.5, -0.9))
    axes.set(xlabel=style.named(report.details.setting), yticks=[])

    name = partial(style.row_name, axes)

    def bar(row: int, each: Interval, colour: str, width: float) -> None:
        words = text.ends(each, text.rows_of(report))
        style.bar(axes, row, each, words, side, colour, "-", width)

    empty = all(
        details.extremes.get(end) == "empty" for end in text.asked(side, "floor", "ceiling")
    )
    name(0, "no guarantee" if empty else "guarantee", weight="bold")
    bar(0, best, style.colour(report, best.method), 4)
    if (worst := details.worst) is not None:
        grid = " (grid)" if details.gridded and worst.about != "model" else ""
        name(1, f"CVaR, worst {text.tail_share(worst.share)}{grid}", wrap=True)
        # The bound on the bad side is the one that is guaranteed.
        least, most = map(text.grouped, sections.risk_ends(report, worst.cvar))
        if worst.sign < 0:
            _mark(axes, 1, worst.cvar.low, f"at least {least}", style.RED)
        else:
            _mark(axes, 1, worst.cvar.high, f"at most {most}", style.RED)
    if details.known_law:
        name(lead - 1, style.mean_label(report))
        mean = text.grouped(text.number(report.mean, report.std))
        _mark(axes, lead - 1, report.mean, "none" if math.isnan(report.mean) else mean, style.BLUE)
    if others:
        axes.axhline(lead - 0.65, color="0.85", linewidth=0.6)
    for row, each in enumerate(others, lead):
        name(row, text.method(each, best).removeprefix("epistemic_"), color=style.GREY, size=8)
        bar(row, each, "0.6", 1)


def _mark(axes: Axes, row: int, x: float, words: str, colour: str) -> None:
    """A point, with its words on the side that has the room."""
    left, right = axes.get_xlim()
    if left <= x <= right:
        axes.plot(x, row, "D", color=colour, markersize=5)
    x = min(max(x, left), right) if not math.isnan(x) else left
    side = "left" if x < (left + right) / 2 else "right"
    axes.text(x, row, f"   {words}   ", ha=side, va="center", size=8)


def _in_view(report: Report) -> list[float]:
    """Where the mean is known, ends far beyond the best interval and the runs are left out."""
    side, best, simulated = report.details.setting.side, report.best, report.details.check.returns
    ends = [x for each in report.intervals.values() for x in text.asked(side, each.low, each.high)]
    if (drawn := report.details.drawn) is not None and len(drawn.points):
        ends += [drawn.points[0], drawn.points[-1]]
    runs = _runs_in_view(simulated, report.range) if len(simulated) else []
    near = list(filter(math.isfinite, [report.mean, *runs]))
    if not (report.details.known_law and near):
        return list(filter(math.isfinite, [*ends, best.low, best.high]))
    near += filter(math.isfinite, text.asked(side, best.low, best.high))
    if (worst := report.details.worst) is not None:
        near += filter(math.isfinite, [worst.cvar.low if worst.sign < 0 else worst.cvar.high])
    reach = 0.5 * (max(near) - min(near)) or report.std or math.inf
    return near + [end for end in ends if abs(end - near[0]) < reach + max(near) - min(near)]


def _runs_in_view(returns: Any, possible: Range) -> list[float]:
    """The least and the greatest, unless a heavy tail would leave the rest no room."""
    low, high = np.quantile(returns, [_BULK, 1 - _BULK])
    heavy = low < high and math.isinf(possible.high - possible.low)
    room = _OUTLYING * (high - low) if heavy else math.inf
    return [max(returns.min(), low - room), min(returns.max(), high + room)]


def draw_parts(axes: Axes, intervals: list[Interval]) -> None:
    names = [each.method.removeprefix("epistemic_") for each in intervals]
    chance = [each.chance or 0 for each in intervals]
    missing = [each.missing_data or 0 for each in intervals]
    axes.barh(names, chance, color=style.BLUE, label="due to chance")
    axes.barh(names, missing, left=chance, color=style.PALE, label="due to missing data")
    axes.set_xlabel("radius of Theorem 6, before clipping to the possible range")
    style.thousands(axes.xaxis)
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.92), ncols=2)


def _log_odds(chance: Any, least: float) -> Any:
    inside = np.clip(chance, least / 10, 1 - least / 10)
    return np.log(inside / (1 - inside))


def draw_envelopes(
    axes: Axes, outline: Outline, least: float, label: str, unit: str, of: str = ""
) -> None:
    """Each envelope steps on the safe side, so it holds between the points too.

    The vertical scale is that of log-odds, on which a tail as small as `least` can be seen.
    """
    x, name = np.repeat(outline.points, 2)[1:-1], f"guaranteed envelopes{of}"
    low, high = (_log_odds(np.repeat(y, 2), least) for y in (outline.low[:-1], outline.high[1:]))
    axes.fill_between(x, low, high, facecolor=style.PALE, edgecolor=style.BLUE, lw=0.8, label=name)
    decades = int(-math.log10(least) + 1e-9)
    powers = range(decades, 0, -math.ceil(decades / 3))
    tails = [10.0**-power for power in powers]
    names = [text.percent(float(f"1e-{power}")) for power in powers]
    names += ["50%", *(text.confidence(float(f"1e-{power}")) for power in reversed(powers))]
    axes.set_yticks(_log_odds([*tails, 0.5, *(1 - tail for tail in reversed(tails))], least), names)
    chance = style.quantity(label, "", "P({} < x), on a log-odds scale")
    top = math.log((1 - least) / least) + 0.3
    axes.set(xlabel=style.quantity("x", unit), ylabel=chance)
    axes.set(xlim=outline.points[[0, -1]], ylim=(-top, top))
    style.returns_across(axes)


def draw_distribution(axes: Axes, report: Report, outline: Outline) -> None:
    """The envelopes, with the simulated runs and the guarantee."""
    points, details = outline.points, report.details
    setting, alpha = details.setting, details.setting.alpha
    least = float(np.clip(alpha / 10, _RAREST, 1e-3))
    of = " for the grid" if details.gridded else ""
    of += f", with {text.percent(details.sureness)} confidence" if setting.draws else ""
    draw_envelopes(axes, outline, least, setting.label, setting.unit, of)
    if count := len(details.check.returns):
        grid = np.linspace(points[0], points[-1], _STEPS)
        share = np.searchsorted(np.sort(details.check.returns), grid) / count
        label = f"{count:,} simulated runs of {details.check.simulated}"
        axes.plot(grid, _log_odds(share, least), color=style.RED, linewidth=0.9, label=label)
    floor, ceiling = map(text.grouped, text.ends(report.best, text.rows_of(report)))
    ends = ", ".join(text.asked(setting.side, f"floor {floor}", f"ceiling {ceiling}"))
    draw_ends(axes, report, report.best, ends)
    label = f"tail of {text.tail_share(alpha)}"
    for level in text.asked(setting.side, alpha, 1 - alpha):
        height = _log_odds(level, least)
        axes.axhline(height, color=style.GREY, lw=0.6, linestyle="dotted", label=label)
        label = ""
    style.legend_below(axes)


def draw_samples(axes: Axes, report: Report, drawn: Drawn) -> None:
    """The runs behind an answer from data, and the band around their distribution.

    The axes must have their horizontal limits. Each envelope steps on the safe side.
    """
    left, right = axes.get_xlim()
    x = np.repeat(np.r_[left, drawn.points, right], 2)[1:-1]
    low, high = np.repeat(np.r_[0, drawn.low], 2), np.repeat(np.r_[drawn.high, 1], 2)
    band = f"band, at {text.percent(drawn.confidence)} confidence"
    axes.fill_between(x, low, high, color=style.PALE, linewidth=0, label=band)
    if count := len(drawn.returns):
        ranks = np.linspace(0, count - 1, min(count, _MARKS)).astype(np.intp)
        marks = np.sort(drawn.returns)[ranks]
        if count == drawn.runs:  # Those that finished are no fair sample of the rest.
            shares = np.r_[0, (ranks + 1) / count, 1]
            axes.step(np.r_[left, marks, right], shares, where="post", color=style.RED, lw=1)
        name = f"{count:,} runs" if count == drawn.runs else f"{count:,} finished runs"
        axes.plot(marks, np.full(len(marks), -0.05), "|", color=style.RED, ms=6, label=name)
    draw_ends(axes, report, report.best, "guarantee")
    label = text.printable(text.cut(report.details.setting.label))
    axes.set(ylabel=f"P({label} < x)", xlim=(left, right), ylim=(-0.1, 1.02))
    axes.tick_params(labelbottom=False)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3)
