"""Figures with the return on the horizontal axis: the guarantee, and the distribution."""

import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from returnci.core.results import Drawn, Interval, Outline, Overview, Report
from returnci.output import sections, text
from returnci.output.figures import style

_BINS, _STEPS = 60, 2_000  # Looks only: the most bars of a histogram, and the points of a curve.
_BULK, _OUTLYING = 0.02, 1  # Looks only: the tails of the runs' bulk, and the bulks seen beyond it.
_RAREST = 1e-12  # Looks only: the least probability on an axis.


def colour(report: Report, method: str) -> str:
    return style.PALETTE[report.details.looks[method].colour]


def mean_label(report: Report) -> str:
    if report.details.estimated:
        return "mean (estimate)"
    return "mean (grid)" if report.details.gridded else "exact mean"


def guarantee(head: style.Heading, report: Report) -> Figure:
    """From the top: the answer, the runs, the bars and the assumptions."""
    if report.withheld:
        return _withheld(head, report)
    details, drawn = report.details, report.details.drawn
    assumed = style.wrapped(f"Assumes: {sections.assumed(report)}", 120, 3)
    split = [each for each in report.intervals.values() if each.chance is not None and not drawn]
    foot = 0.72 + 0.14 * assumed.count("\n")
    under = foot + 1.3 * bool(split)
    rows = 0.15 + 0.29 * (len(report.intervals) + bool(details.worst) + details.known_law)
    runs = 2.2 if drawn else 1.4 if len(details.check.returns) else 0
    figure = style.page(head, under + rows + runs + 0.08, sections.answer(report))
    figure.text(0.03, 0.08 / figure.get_figheight(), assumed, color=style.GREY, size=7.5)
    _draw_intervals(bars := figure.band(under, rows), report)
    if split:
        _draw_parts(figure.band(foot, 0.55), split)
    if runs:
        axes = figure.band(under + rows + 0.08, runs - 0.35, xlim=bars.get_xlim(), xticks=[])
        if drawn:
            _draw_samples(axes, report, drawn)
        else:
            draw_histogram(axes, report)
            axes.locator_params("y", nbins=3)
        draw_ends(axes, report, report.best, "guarantee")
        style.legend_above(axes)
    return figure


def _withheld(head: style.Heading, report: Report) -> Figure:
    """The reason, and the runs in their order, which is where a change shows."""
    drawn, words = report.details.drawn, f"{sections.answer(report)} {report.findings[0]}"
    figure = style.page(head, 3 if drawn else 0.2, words)
    if drawn:
        axes = figure.band(0.55, 2.2, 0.12, xlabel="finished run, in the order given")
        axes.plot(range(1, len(drawn.returns) + 1), drawn.returns, ".", color=style.RED, ms=3)
        axes.set_ylabel(style.named(report.details.setting))
    return figure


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
    axes.set(ylabel="share of runs", ylim=(0, None))


def _draw_samples(axes: Axes, report: Report, drawn: Drawn) -> None:
    """The runs behind an answer from data, and the band around their distribution.

    The axes must have their horizontal limits. Each envelope steps on the safe side.
    """
    left, right = axes.get_xlim()
    x = np.repeat(np.r_[left, drawn.points, right], 2)[1:-1]
    low, high = np.repeat(np.r_[0, drawn.low], 2), np.repeat(np.r_[drawn.high, 1], 2)
    band = f"band, at {text.percent(drawn.confidence)} confidence"
    axes.fill_between(x, low, high, color=style.PALE, linewidth=0, label=band)
    if count := len(drawn.returns):
        if count == drawn.runs:  # Those that finished are no fair sample of the rest.
            style.cumulative(axes, drawn.returns, color=style.RED, lw=1)
        marks = np.sort(drawn.returns)[style.thinned(count)]
        name = f"{count:,} runs" if count == drawn.runs else f"{count:,} finished runs"
        axes.plot(marks, np.full(len(marks), -0.05), "|", color=style.RED, ms=6, label=name)
    label = text.printable(text.cut(report.details.setting.label))
    axes.set(ylabel=f"P({label} < x)", ylim=(-0.1, 1.02))


def draw_ends(axes: Axes, report: Report, interval: Interval, label: str) -> None:
    """Lines at the ends that were asked for."""
    ends = text.asked(report.details.setting.side, interval.low, interval.high)
    for end in filter(math.isfinite, ends):
        axes.axvline(end, color=colour(report, interval.method), linewidth=1, label=label)


def _draw_intervals(axes: Axes, report: Report) -> None:
    """The guarantee, CVaR and the mean where they are known. The other methods are under them."""
    details, best, side = report.details, report.best, report.details.setting.side
    others = [each for each in report.intervals.values() if each.method != best.method]
    lead, among = 1 + bool(details.worst) + details.known_law, text.rows_of(report)
    style.frame(axes, _in_view(report), (lead + len(others) - 0.5, -0.9))
    axes.set_xlabel(style.named(details.setting))
    name, asked = partial(style.row_name, axes), text.asked(side, "floor", "ceiling")
    empty = all(details.extremes.get(end) == "empty" for end in asked)
    name(0, "no guarantee" if empty else "guarantee", weight="bold")
    style.bar(axes, 0, best, among, side, color=colour(report, best.method), lw=4)
    if worst := details.worst:
        grid = " (grid)" if details.gridded and worst.about != "model" else ""
        name(1, f"CVaR, worst {text.tail_share(worst.share)}{grid}", wrap=True)
        least, most = map(text.grouped, sections.risk_ends(report, worst.cvar))
        words = f"at least {least}" if worst.sign < 0 else f"at most {most}"
        _mark(axes, 1, worst.guaranteed, words, style.RED)
    if details.known_law:
        name(lead - 1, mean_label(report))
        mean = text.grouped(text.number(report.mean, report.std))
        _mark(axes, lead - 1, report.mean, "none" if math.isnan(report.mean) else mean, style.BLUE)
    if others:
        axes.axhline(lead - 0.65, color="0.85", linewidth=0.6)
    for row, each in enumerate(others, lead):
        name(row, text.method(each, best).removeprefix("epistemic_"), color=style.GREY, size=8)
        style.bar(axes, row, each, among, side, color="0.6", lw=1)


def _mark(axes: Axes, row: int, x: float, words: str, colour: str) -> None:
    """A point, with its words on the side that has the room."""
    left, right = axes.get_xlim()
    axes.plot(x, row, "D", color=colour, markersize=5)
    x = min(max(x, left), right) if not math.isnan(x) else left
    side = "left" if x < (left + right) / 2 else "right"
    axes.text(x, row, f"   {words}   ", ha=side, va="center", size=8)


def _in_view(report: Report) -> list[float]:
    """Where the mean is known, ends far beyond the best interval and the runs are left out."""
    details, best, side = report.details, report.best, report.details.setting.side
    ends = [x for each in report.intervals.values() for x in text.asked(side, each.low, each.high)]
    if details.drawn:
        ends += [*details.drawn.points[:1], *details.drawn.points[-1:]]
    near = [report.mean] if math.isfinite(report.mean) else []
    if len(runs := details.check.returns):
        # The least and the greatest, unless a heavy tail would leave the rest no room.
        low, high = np.quantile(runs, [_BULK, 1 - _BULK])
        heavy = low < high and math.isinf(report.range.high - report.range.low)
        room = _OUTLYING * (high - low) if heavy else math.inf
        near += filter(math.isfinite, [max(runs.min(), low - room), min(runs.max(), high + room)])
    if not (details.known_law and near):
        return [*ends, best.low, best.high]
    risk = [details.worst.guaranteed] if details.worst else []
    near += filter(math.isfinite, text.asked(side, best.low, best.high) + risk)
    reach = 1.5 * (max(near) - min(near)) or report.std or math.inf
    return near + [end for end in ends if abs(end - near[0]) < reach]


def _draw_parts(axes: Axes, intervals: list[Interval]) -> None:
    names = [each.method.removeprefix("epistemic_") for each in intervals]
    chance, missing = np.array([(each.chance, each.missing_data) for each in intervals], float).T
    axes.barh(names, chance, color=style.BLUE, label="due to chance")
    axes.barh(names, missing, left=chance, color=style.PALE, label="due to missing data")
    axes.set_xlabel("radius of Theorem 6, before clipping to the possible range")
    axes.invert_yaxis()
    axes.tick_params(left=False)
    style.legend_above(axes)


def _log_odds(chance: Any, least: float) -> Any:
    inside = np.clip(chance, least / 10, 1 - least / 10)
    return np.log(inside / (1 - inside))


def _draw_envelopes(
    axes: Axes, outline: Outline, least: float, label: str, unit: str, of: str = ""
) -> None:
    """Each envelope steps on the safe side, so it holds between the points too.

    The vertical scale is that of log-odds, on which a tail as small as `least` can be seen.
    """
    x, name = np.repeat(outline.points, 2)[1:-1], f"guaranteed envelopes{of}"
    low, high = (_log_odds(np.repeat(y, 2), least) for y in (outline.low[:-1], outline.high[1:]))
    axes.fill_between(x, low, high, facecolor=style.PALE, edgecolor=style.BLUE, lw=0.8, label=name)
    decades = int(-math.log10(least) + 1e-9)
    tails = [float(f"1e-{power}") for power in range(decades, 0, -math.ceil(decades / 3))]
    names = [*map(text.percent, tails), "50%", *map(text.confidence, tails[::-1])]
    axes.set_yticks(_log_odds([*tails, 0.5, *(1 - tail for tail in tails[::-1])], least), names)
    chance = style.quantity(label, "", "P({} < x), on a log-odds scale")
    top = math.log((1 - least) / least) + 0.3
    axes.set(xlabel=style.quantity("x", unit), ylabel=chance)
    axes.set(xlim=outline.points[[0, -1]], ylim=(-top, top))
    style.returns_across(axes)


def of_distribution(law: Overview) -> style.Figures:
    mean, std = (text.grouped(text.number(each, law.std)) for each in (law.mean, law.std))
    terms = f"mean {mean}, standard deviation {std}{style.caveat(law.about)}"
    head, parts = (f"The distribution of the {law.label}", terms), (1e-3, law.label, law.unit)
    yield "distribution", partial(style.chart, head, _draw_envelopes, law.outline, *parts)


def draw_distribution(axes: Axes, report: Report, outline: Outline) -> None:
    """The envelopes, with the simulated runs and the guarantee."""
    points, details = outline.points, report.details
    setting, alpha = details.setting, details.setting.alpha
    least = float(np.clip(alpha / 10, _RAREST, 1e-3))
    of = " for the grid" if details.gridded else ""
    of += f", with {text.percent(details.sureness)} confidence" if setting.draws else ""
    _draw_envelopes(axes, outline, least, setting.label, setting.unit, of)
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
        axes.axhline(_log_odds(level, least), color=style.GREY, lw=0.6, ls="dotted", label=label)
