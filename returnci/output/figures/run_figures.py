"""The figures of `run` and `monitor`."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from returnci.core.results import Alarm, Causes, Fan, FeatureSpread, Paths, Report, Setting, Spread
from returnci.output import cause_sections, sections, text
from returnci.output.figures import return_figures, style

# Plain text, since matplotlib takes as long to set up its mathematics as to draw a figure.
_DEVIATION = "R\u209c - (V(S\u2080) - \u03b3\u1d57 V(S\u209c))"
_NOISE = 1e-9  # Looks only: a deviation below this share of the values is drawn as 0.
_BARS, _RARER = 6, 0.8  # Looks only: the most bars, and the ratio that is called rarer.
_MARKS = 60  # Looks only: the most markers on a curve.


def of_run(report: Report) -> style.Figures:
    """The main one, and the rest with the slowest first, which evens out the painter's work."""
    details, setting = report.details, report.details.setting
    head = style.heading(report.config["name"], setting, report.best.about)
    yield "returns", partial(return_figures.guarantee, head, report)
    yield from style.charts(head, report, {"trajectories": (draw_paths, details.check.paths)})
    if details.causes:
        yield "causes", partial(causes, head, setting, details.causes)
    if report.parameters and report.parameters.drivers:
        yield "drivers", partial(_drivers, head, setting, report.parameters)
    drawings = {
        "fan": (_draw_fan, details.fan),
        "distribution": (return_figures.draw_distribution, details.outline),
        "features": (_draw_features, details.features),
    }
    yield from style.charts(head, report, drawings)


def _drivers(head: style.Heading, setting: Setting, found: Spread) -> Figure:
    """The variance by its source, and under it the parameters' part."""
    own, leading = found.share_of_variance, found.drivers[: 2 * _BARS]
    figure = style.page(head, 1.58 + 0.27 * len(leading))

    def draw(bottom: float, title: str, shares: list[tuple[str, float, str]]) -> None:
        axes = figure.band(bottom, 0.27 * len(shares), 0.29, xlim=(0, 1.16))
        short = text.cutter((name for name, _, _ in shares), grow=False)
        rows = [(short(name), x, sections.portion(x), colour) for name, x, colour in shares]
        style.sizes(axes, title, rows)

    whole = f"Shares of the variance of the {text.cut(setting.label, 48)} (estimates)"
    sources = [("parameters", own, style.BLUE), ("chance", 1 - own, style.PALE)]
    draw(0.71 + 0.27 * len(leading), whole, sources)
    parts = [(each.name, each.share, style.BLUE) for each in leading]
    draw(0.2, "Shares of the parameters' part that each explains alone", parts)
    return figure


def _draw_fan(axes: Axes, report: Report, fan: Fan) -> None:
    setting = report.details.setting
    for name, ends in fan.ends.items():
        low, high = np.array([[end.low, end.high] for end in ends]).T
        colour = return_figures.colour(report, name)
        label = text.method(report.intervals[name], report.best)
        for edge in text.asked(setting.side, low, high):
            axes.plot(fan.horizons, edge, ".-", color=colour, linewidth=1, label=label)
        if name == report.best.method and setting.side == "both":
            axes.fill_between(fan.horizons, low, high, color=style.PALE, alpha=0.6, linewidth=0)
    mean, level = return_figures.mean_label(report), text.confidence(setting.delta)
    axes.plot(fan.horizons, fan.means, "-.", color=style.GREY, label=mean)
    axes.set_xlabel(f"horizon T ({level} at each marked T, not at all of them at once)")
    axes.set_ylabel(f"{style.named(setting)} up to T")
    axes.locator_params("x", integer=True)


def draw_paths(axes: Axes, report: Report, paths: Paths) -> None:
    setting, runs = report.details.setting, paths.deviations.shape[1]
    noise = _NOISE * max(report.statistics.v_max or 0, abs(report.value or 0))
    deviations = np.where(np.abs(paths.deviations) <= noise, 0, paths.deviations)
    points = np.stack(np.broadcast_arrays(paths.times, deviations.T), axis=-1)
    opacity = min(0.6, 2.2 / runs**0.5)
    lines = LineCollection(list(points), colors=style.BLUE, linewidths=0.4, alpha=opacity)
    axes.add_collection(lines, autolim=False)  # That would look at one line at a time.
    axes.update_datalim([(0, deviations.min()), (0, deviations.max())])
    axes.plot([], [], color=style.BLUE, linewidth=0.8, label=f"{runs:,} simulated runs")
    for name, radius in paths.radii.items():
        line, colour = "--" if name == "azuma" else "-", return_figures.colour(report, name)
        label = f"{name} (Theorem {report.details.looks[name].theorem})"
        for sign in text.asked(setting.side, -1, 1):
            band = sign * np.where(radius <= noise, 0, radius)
            axes.plot(paths.times, band, line, color=colour, label=label)
    level = text.confidence(setting.delta)
    axes.set_xlabel(f"step t (the bands are pointwise: {level} at each t, not at all t at once)")
    axes.set(ylabel=_DEVIATION, xlim=(0, paths.times[-1]))
    if not deviations.any():
        words = "Every simulated run stays on the centre, to within rounding."
        axes.text(0.5, 0.6, words, ha="center", transform=axes.transAxes)


def _draw_features(axes: Axes, report: Report, spread: FeatureSpread) -> None:
    """The deviations of a linear MDP's features, computed both ways."""
    every = len(spread.bound) // _MARKS + 1
    for name, colour, direct, kernel in (
        ("K_phi", style.RED, spread.bound, spread.kernel_bound),
        ("sigma_phi", style.BLUE, spread.std, spread.kernel_std),
    ):
        axes.plot(direct, color=colour, label=f"{name} from the features (Theorem 4)")
        if kernel is not None:
            label = f"{name} from the kernel (Theorem 5)"
            axes.plot(kernel, "o", markevery=every, color=colour, mfc="none", ms=4, label=label)
    axes.set_xlabel("reachable state-action pair (the theorems use the largest)")
    axes.set(ylabel="deviation of the next features", ylim=(0, None))


def of_alarm(result: Alarm, name: str) -> style.Figures:
    title = f"{text.cut(name, 60)}: {'alarm' if result.alarm else 'no alarm'}"
    head = title, text.cut(text.printable(result.setting.model), 80)
    yield "band", partial(style.chart, head, _draw_band, result)


def _draw_band(axes: Axes, result: Alarm) -> None:
    track = result.track
    steps = np.arange(len(track.deviation) + 1)
    label = f"band: {text.confidence(result.delta)} at all steps at once"
    for edge in (track.low, track.high):
        if np.isfinite(edge).all():
            axes.plot(steps[1:], edge, color=style.GREY, label=label)
            axes.fill_between(steps[1:], 0, edge, color=style.PALE, alpha=0.4, linewidth=0)
    axes.plot(steps, np.append(0, track.deviation), color=style.BLUE, label="the run")
    if result.step is not None:
        why = "left the band" if result.step < len(steps) else "ruled out by the model"
        axes.axvline(result.step, color=style.RED, label=f"step {result.step:,}: {why}")
    axes.set(xlabel="step t", ylabel=_DEVIATION, xlim=(0, None))
    style.steps_across(axes)


def causes(head: style.Heading, setting: Setting, found: Causes) -> Figure:
    """Why the bad runs are bad: the moves with the greatest effects, and a few typical bad runs."""
    figure = style.page(head, 4.83)
    short = text.cutter(cause_sections.places(found, _BARS), 12, grow=False)
    _draw_effects(figure.band(3.24, 1.35, 0.29), found, setting, short)
    _draw_runs(figure.band(1.19, 1.57, 0.13), found, setting, short)
    return figure


def _draw_effects(axes: Axes, found: Causes, setting: Setting, short: text.Cut) -> None:
    gap, rows = found.bad_mean - found.mean, []
    for effect, move in cause_sections.leading(found, _BARS):
        rarer = move is not None and move.times_bad < _RARER * move.times_usual
        size = effect * np.sign(gap)
        words = cause_sections.rough(size) + ", by being rarer" * rarer
        rows.append((cause_sections.move_name(move, short), size, words, style.BLUE))
    if abs(rest := abs(gap) - sum(row[1] for row in rows)) > 0.005 * abs(gap):
        rows.append(("all others", rest, cause_sections.rough(rest), style.PALE))
    style.sizes(axes, style.named(setting, "Each move's part of the gap to the mean"), rows)
    axes.set(xmargin=0.4, ylim=(max(len(rows), 3) - 0.5, -0.5))


def _draw_runs(axes: Axes, found: Causes, setting: Setting, short: text.Cut) -> None:
    """What each run could expect to end with, after each step. Its worst step is named."""
    sign = np.sign(found.bad_mean - found.mean)
    for run, colour in zip(found.runs, (style.RED, style.ORANGE, style.PURPLE), strict=False):
        expected = run.total - np.append(np.cumsum(run.surprises[::-1])[::-1], 0)
        label, marked = f"ends at {cause_sections.rough(run.total)}", []
        if len(run.surprises):
            step = int(np.argmax(sign * run.surprises))
            move = cause_sections.arrow(run.states[step : step + 2], short)
            label, marked = (
                text.printable(f"{label}; its worst move, marked, is {move}"),
                [step + 1],
            )
        axes.plot(expected, "o-", markevery=marked, color=colour, lw=1, ms=4, label=label)
    axes.axhline(found.mean, color=style.GREY, linestyle="dashdot", lw=1, label="the mean")
    style.steps_across(axes)
    axes.locator_params("y", nbins=4)
    title = style.named(setting, "Typical bad runs: the {} to expect, given the run so far")
    axes.set(title=title, xlabel="step")
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.28), borderaxespad=0, labelspacing=0.3)
