"""The figures of `run` and `monitor`."""

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from returnci.core.results import (
    About,
    Alarm,
    Causes,
    Fan,
    FeatureSpread,
    Overview,
    Paths,
    Report,
    Setting,
    Spread,
)
from returnci.output import sections, text
from returnci.output.figures import return_figures, style

# Plain text, since matplotlib takes as long to set up its mathematics as to draw a figure.
_DEVIATION = "R\u209c - (V(S\u2080) - \u03b3\u1d57 V(S\u209c))"
_NOISE = 1e-9  # Looks only: a deviation below this share of the values is drawn as 0.
_BARS, _RARER = 6, 0.8  # Looks only: the most bars, and the ratio that is called rarer.
_COLOURS = (style.RED, style.ORANGE, style.PURPLE)
_MARKS = 60  # looks only: the most markers on a curve


def main(result: Report | Overview) -> Figure:
    """The figure of `returns.png`, or that of a distribution, for use outside `styled`."""
    with style.styled():
        figure = _headline(result) if isinstance(result, Report) else _envelopes(result)
        figure.draw_without_rendering()  # Ticks are made late, and take the style of that time.
    return figure


def _envelopes(law: Overview) -> Figure:
    assert law.outline is not None
    mean, std = (text.grouped(text.number(each, law.std)) for each in (law.mean, law.std))
    terms = f"mean {mean}, standard deviation {std}{style.caveat(law.about)}"
    figure = style.page(f"The distribution of the {law.label}", terms, style.LEFT)
    axes = figure.add_axes(style.PLOT)
    return_figures.draw_envelopes(axes, law.outline, 1e-3, law.label, law.unit)
    style.legend_below(axes)
    return figure


def of_run(report: Report) -> style.Figures:
    details, name = report.details, report.config["name"]
    yield "returns", _headline(report)
    if details.causes is not None:
        yield "causes", of_causes(name, details.setting, report.best.about, details.causes)
    if report.parameters is not None and report.parameters.drivers:
        yield "drivers", _drivers(report, report.parameters)
    drawings: dict[str, tuple[Callable[..., None], Any]] = {
        "distribution": (return_figures.draw_distribution, details.outline),
        "fan": (draw_fan, details.fan),
        "trajectories": (draw_paths, details.check.paths),
        "features": (draw_spread, details.features),
    }
    for file, (draw, part) in drawings.items():
        if part is not None:
            figure = style.page_of(name, details.setting, report.best.about)
            draw(figure.add_axes(style.PLOT), report, part)
            yield file, figure


def _headline(report: Report) -> Figure:
    """From the top: the answer, the runs, the bars and the assumptions. Heights are in inches."""
    if report.withheld:
        return _withheld(report)
    details = report.details
    answer = _wrapped(sections.answer(report), 78, 4)
    assumed = _wrapped(f"Assumes: {sections.terms(report)['Assumes']}", 120, 3)
    split = [each for each in report.intervals.values() if each.chance is not None]
    simulated = len(details.check.returns) > 0
    foot = 0.58 + 0.14 * len(assumed)
    parts = 1.3 if split and details.drawn is None else 0
    rows = 0.15 + 0.29 * (return_figures.lead_rows(report) + len(report.intervals) - 1)
    runs = 2.2 if details.drawn is not None else 1.4 if simulated else 0
    figure, height = _under(report, answer, foot + parts + rows + runs, "bold")
    figure.text(style.MARGIN, 0.08 / height, "\n".join(assumed), color=style.GREY, size=7.5)

    def band(bottom: float, tall: float) -> tuple[float, float, float, float]:
        return style.LEFT, bottom / height, style.WIDTH, tall / height

    bars = figure.add_axes(band(foot + parts, rows))
    return_figures.draw_intervals(bars, report)
    above = band(foot + parts + rows + 0.08, runs - 0.35)
    if details.drawn is not None:
        return_figures.draw_samples(figure.add_axes(above, sharex=bars), report, details.drawn)
    elif split:
        return_figures.draw_parts(figure.add_axes(band(foot, 0.55)), split)
    elif simulated:
        histogram = figure.add_axes(above, xlim=bars.get_xlim(), xticks=[])
        return_figures.draw_histogram(histogram, report)
        return_figures.draw_ends(histogram, report, report.best, "guarantee")
        histogram.set_xlabel("")
        histogram.locator_params("y", nbins=3)
        histogram.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2)
    return figure


def _withheld(report: Report) -> Figure:
    """The reason, and the runs in their order, which is where a change shows."""
    words = _wrapped(f"{sections.answer(report)} {report.findings[0]}", 88, 6)
    drawn, setting = report.details.drawn, report.details.setting
    figure, height = _under(report, words, 0.15 if drawn is None else 2.95, "normal")
    if drawn is not None:
        axes = figure.add_axes((0.12, 0.55 / height, 0.85, 2.2 / height))
        axes.plot(range(1, len(drawn.returns) + 1), drawn.returns, ".", color=style.RED, ms=3)
        axes.set(xlabel="finished run, in the order given", ylabel=style.named(setting))
    return figure


def _under(report: Report, lines: list[str], room: float, weight: str) -> tuple[Figure, float]:
    """A page that opens with these lines and has so many inches under them, and its height."""
    height, setting = room + 0.65 + 0.18 * len(lines), report.details.setting
    figure = style.page_of(report.config["name"], setting, report.best.about, height, style.MARGIN)
    words = "\n".join(lines)
    figure.text(style.MARGIN, 1 - 0.56 / height, words, va="top", weight=weight, size=9.5)
    return figure, height


def _drivers(report: Report, found: Spread) -> Figure:
    """The variance by its source, and under it the parameters' part. Heights are in inches."""
    own, setting = found.share_of_variance, report.details.setting
    leading = {each.name: each.share for each in found.drivers[: 2 * _BARS]}
    height = 2.15 + 0.27 * len(leading)
    figure = style.page_of(report.config["name"], setting, report.best.about, height, style.MARGIN)
    whole = f"Shares of the variance of the {text.cut(setting.label, 48)} (estimates)"
    for title, shares, colours, top in (
        (whole, {"parameters": own, "chance": 1 - own}, [style.BLUE, style.PALE], 0.9),
        ("Shares of the parameters' part that each explains alone", leading, [style.BLUE], 1.95),
    ):
        tall = 0.27 * len(shares)
        axes = figure.add_axes((0.29, 1 - (top + tall) / height, 0.68, tall / height))
        axes.barh(range(len(shares)), list(shares.values()), 0.7, color=colours)
        for row, (name, share) in enumerate(shares.items()):
            style.row_name(axes, row, text.printable(text.cut(name)), size=8.5)
            axes.text(share, row, f" {sections.portion(share)}", va="center", size=8.5)
        axes.set(xticks=[], yticks=[], xlim=(0, 1.16), ylim=(len(shares) - 0.5, -0.5))
        axes.spines["bottom"].set_visible(False)
        axes.set_title(text.printable(title), size=9, y=1)
    return figure


def _wrapped(words: str, width: int, lines: int) -> list[str]:
    return textwrap.wrap(text.printable(words), width, max_lines=lines, placeholder=" ...")


def draw_fan(axes: Axes, report: Report, fan: Fan) -> None:
    setting = report.details.setting
    for name, ends in fan.ends.items():
        low, high = np.array([[end.low, end.high] for end in ends]).T
        edges = text.asked(setting.side, low, high)
        colour, label = style.colour(report, name), text.method(report.intervals[name], report.best)
        for edge in edges:
            axes.plot(fan.horizons, edge, ".-", color=colour, linewidth=1, label=label)
            label = ""
        if name == report.best.method and len(edges) == 2:
            axes.fill_between(fan.horizons, low, high, color=style.PALE, alpha=0.6, linewidth=0)
    mean = style.mean_label(report)
    axes.plot(fan.horizons, fan.means, "-.", color=style.GREY, label=mean)
    level = text.confidence(setting.delta)
    axes.set(
        xlabel=f"horizon T ({level} at each marked T, not at all of them at once)",
        ylabel=f"{style.named(setting)} up to T",
    )
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    style.thousands(axes.yaxis)
    style.legend_below(axes, 3)


def draw_paths(axes: Axes, report: Report, paths: Paths) -> None:
    setting, runs = report.details.setting, paths.deviations.shape[1]
    noise = _NOISE * max(report.statistics.v_max or 0, abs(report.value or 0))
    deviations = np.where(np.abs(paths.deviations) <= noise, 0, paths.deviations)
    points = np.stack(np.broadcast_arrays(paths.times, deviations.T), axis=-1)
    opacity = min(0.6, 2.2 / runs**0.5)
    lines = LineCollection(list(points), colors=style.BLUE, linewidths=0.4, alpha=opacity)
    axes.add_collection(lines)
    axes.plot([], [], color=style.BLUE, linewidth=0.8, label=f"{runs:,} simulated runs")
    for name, radius in paths.radii.items():
        line = "--" if name == "azuma" else "-"
        label = f"{name} (Theorem {report.details.looks[name].theorem})"
        for sign in text.asked(setting.side, -1, 1):
            band = sign * np.where(radius <= noise, 0, radius)
            axes.plot(paths.times, band, line, color=style.colour(report, name), label=label)
            label = ""
    level = text.confidence(setting.delta)
    axes.set(
        xlabel=f"step t (the bands are pointwise: {level} at each t, not at all t at once)",
        ylabel=_DEVIATION,
        xlim=(0, paths.times[-1]),
    )
    style.thousands(axes.yaxis)
    if not deviations.any():
        words = "Every simulated run stays on the centre, to within rounding."
        axes.text(0.5, 0.6, words, ha="center", transform=axes.transAxes)
    style.legend_below(axes, 3)


def of_alarm(result: Alarm, name: str) -> style.Figures:
    track = result.track
    steps = np.arange(len(track.deviation) + 1)
    figure = style.FittedFigure(figsize=(7, 4.4))
    axes = figure.add_axes((0.12, 0.25, 0.85, 0.65))
    label = f"band: {text.confidence(result.delta)} at all steps at once"
    for edge in (track.low, track.high):
        if np.isfinite(edge).all():
            axes.plot(steps[1:], edge, color=style.GREY, label=label)
            axes.fill_between(steps[1:], 0, edge, color=style.PALE, alpha=0.4, linewidth=0)
            label = ""
    axes.plot(steps, np.append(0, track.deviation), color=style.BLUE, label="the run")
    if result.step is not None:
        why = "left the band" if result.step < len(steps) else "ruled out by the model"
        axes.axvline(result.step, color=style.RED, label=f"step {result.step:,}: {why}")
    verdict = "alarm" if result.alarm else "no alarm"
    axes.set_title(text.printable(f"{text.cut(name, 60)}: {verdict}"))
    axes.set(xlabel="step t", ylabel=_DEVIATION, xlim=(0, None))
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    style.legend_below(axes, 3)
    yield "band", figure


def of_causes(name: str, setting: Setting, about: About, found: Causes) -> Figure:
    """Why the bad runs are bad: the moves with the greatest effects, and a few typical bad runs."""
    figure = style.page_of(name, setting, about, 5.4, style.MARGIN)
    _draw_effects(figure.add_axes((0.29, 0.6, 0.68, 0.25)), found, setting)
    _draw_runs(figure.add_axes((0.13, 0.22, 0.84, 0.29)), found, setting)
    return figure


def _draw_effects(axes: Axes, found: Causes, setting: Setting) -> None:
    gap, leading = found.bad_mean - found.mean, sections.leading_causes(found, _BARS)
    names = [sections.move_name(move, 12) if move else "the start" for _, move in leading]
    effects = [effect for effect, _ in leading]
    if abs(rest := gap - sum(effects)) > 0.005 * abs(gap):
        names, effects = [*names, "all others"], [*effects, rest]
    sizes = np.array(effects) * np.sign(gap)
    rarer = [move is not None and move.times_bad < _RARER * move.times_usual for _, move in leading]
    rows = range(len(names))
    axes.barh(rows, sizes, 0.7, color=[style.BLUE] * len(leading) + [style.PALE])
    for row, name, size in zip(rows, names, sizes, strict=True):
        how = ", by being rarer" if row < len(rarer) and rarer[row] else ""
        style.row_name(axes, row, text.printable(name), size=8.5)
        axes.text(max(size, 0), row, f" {sections.rough(size)}{how}", va="center", size=8.5)
    axes.set(xticks=[], yticks=[], ylim=(max(len(names), 3) - 0.5, -0.5))
    axes.margins(x=0.4 if any(rarer) else 0.2)
    axes.spines["bottom"].set_visible(False)
    axes.set_title(style.named(setting, "Each move's part of the gap to the mean"), size=9, y=1)


def _draw_runs(axes: Axes, found: Causes, setting: Setting) -> None:
    """What each run could expect to end with, after each step. Its worst step is named."""
    sign = np.sign(found.bad_mean - found.mean)
    for run, colour in zip(found.runs, _COLOURS, strict=False):
        to_come = np.append(np.cumsum(run.surprises[::-1])[::-1], 0)
        expected = run.total - to_come
        label = f"ends at {sections.rough(run.total)}"
        marked = []
        if len(run.surprises):
            step = int(np.argmax(sign * run.surprises))
            states = (sections.place(state, 12) for state in run.states[step : step + 2])
            label, marked = f"{label}; its worst move, marked, is {' -> '.join(states)}", [step + 1]
        label = text.printable(label)
        axes.plot(expected, "o-", markevery=marked, color=colour, lw=1, ms=4, label=label)
    axes.axhline(found.mean, color=style.GREY, linestyle="dashdot", lw=1, label="the mean")
    style.steps_across(axes)
    axes.locator_params("y", nbins=4)
    style.thousands(axes.yaxis)
    axes.set_xlabel("step")
    title = style.named(setting, "Typical bad runs: the {} to expect, given the run so far")
    axes.set_title(title, size=9, y=1)
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.28), borderaxespad=0, labelspacing=0.3)


def draw_spread(axes: Axes, report: Report, spread: FeatureSpread) -> None:
    """The deviations of a linear MDP's features, computed both ways."""
    pairs = np.arange(len(spread.bound))
    marked = slice(None, None, len(pairs) // _MARKS + 1)
    for name, colour, direct, kernel in (
        ("K_phi", style.RED, spread.bound, spread.kernel_bound),
        ("sigma_phi", style.BLUE, spread.std, spread.kernel_std),
    ):
        axes.plot(pairs, direct, color=colour, label=f"{name} from the features (Theorem 4)")
        if kernel is not None:
            label = f"{name} from the kernel (Theorem 5)"
            axes.plot(
                pairs[marked], kernel[marked], "o", color=colour, mfc="none", ms=4, label=label
            )
    axes.set(
        xlabel="reachable state-action pair (the theorems use the largest)",
        ylabel="deviation of the next features",
        ylim=(0, None),
    )
    style.legend_below(axes)
