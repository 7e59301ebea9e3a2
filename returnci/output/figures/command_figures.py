"""The figures of `optimize` and `fit`.

The first has the best floor against delta, the best mean against the floor, and a map of the
policy. The second has regret, and the true coverage of each model's interval, by rank.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from returnci.core.command_results import (
    Comparison,
    Departure,
    FitReport,
    Frontier,
    Optimized,
    Score,
    baseline_title,
    grouped,
)
from returnci.output import optimum_sections, text
from returnci.output.figures import run_figures, style

_Paint = Callable[[Axes, NDArray[Any], float, float], None]  # a map of actions, between two heights
_LEFT, _PANELS, _STRIPS, _NAMES, _SHORT_NAMES = 0.125, 4, 6, 8, 12  # Looks only.
_PAST = {"floor": "falling below", "ceiling": "rising above"}
_COLOURS = (style.PALE, style.RED, style.GREEN, style.BLUE, style.ORANGE, style.PURPLE, style.GREY)
# The losses take these in turn.
_LOSS_COLOURS = ("black", style.GREEN, style.ORANGE, style.BLUE, style.RED, style.SKY)
_MARKERS = "os^DvPX"
# Regrets below this many percent are drawn on a linear scale, so that 0 has a place.
_LINEAR = 0.1
_DODGE = 0.025

# From the seeds of one fit, the bottom of a bar, its marker and its top.
Bar = Callable[[Sequence[Score]], Sequence[float]]


def of_optimum(result: Optimized, name: str) -> style.Figures:
    if (found := result._comparison) is None:
        return
    heading = name, result.setting, result.about
    if found.frontier is not None:
        figure = style.page_of(*heading)
        floor = result.guaranteed if result.criterion == "floor" else found.risk.floor
        _draw_frontier(figure.add_axes(style.PLOT), result, found.frontier, floor)
        yield "frontier", figure
    if len(result.tradeoff.get("mean", ())):
        figure = style.page_of(*heading)
        _draw_tradeoff(figure.add_axes(style.PLOT), result, found)
        yield "tradeoff", figure
    if found.departures:
        figure = style.page_of(*heading, left=_LEFT)
        _draw_policy(figure, result, found.departures)
        yield "policy", figure
    if not isinstance(found.causes, str):
        yield "causes", run_figures.of_causes(*heading, found.causes)


def _draw_frontier(axes: Axes, result: Optimized, frontier: Frontier, floor: float) -> None:
    setting, deltas = result.setting, frontier.deltas
    end = "floor" if setting.side == "lower" else "ceiling"
    exact = np.allclose(frontier.achieved, frontier.unbeatable, rtol=1e-9, atol=0)
    best = "the best policy for each delta" if exact else "the best of a quick search at each delta"
    axes.plot(deltas, frontier.achieved, color=style.BLUE, label=best)
    baseline = f"baseline: {optimum_sections.baseline(result)}"
    axes.plot(deltas, frontier.baseline, "--", color=style.RED, label=baseline)
    axes.plot(result.delta, floor, "o", color="black", label="this policy")
    axes.set(xscale="log", xlabel=f"delta, the chance of {_PAST[end]} the {end}")
    axes.xaxis.set_major_formatter("{x:g}")
    low, high = axes.get_ylim()
    room = (high - low) / 10  # A loose bound must not set the scale.
    axes.set_ylim((low, high + room) if setting.side == "lower" else (low - room, high))
    limit = np.clip(frontier.unbeatable, *axes.get_ylim())
    band = None if exact else "no policy gets past this band"
    axes.fill_between(deltas, frontier.achieved, limit, color=style.PALE, lw=0, label=band)
    axes.set_ylabel(style.named(setting, end + " of the {}"))
    style.thousands(axes.yaxis)
    style.legend_below(axes)


def _draw_tradeoff(axes: Axes, result: Optimized, found: Comparison) -> None:
    (end, floors), (_, means) = result.tradeoff.items()
    best = f"the best mean found at each {end}"
    axes.plot(floors, means, ".-", color=style.BLUE, drawstyle="steps-pre", label=best)
    baseline = f"baseline: {optimum_sections.baseline(result)}"
    axes.plot(found.baseline.floor, result.baseline.mean, "s", color=style.RED, label=baseline)
    axes.plot(found.risk.floor, result.mean, "o", color="black", label="this policy")
    sure = f", with probability {text.confidence(result.delta)}"
    axes.set_xlabel(style.named(result.setting, end + " of the {}") + sure)
    axes.set_ylabel(style.named(result.setting, "mean {}"))
    style.thousands(axes.xaxis)
    style.thousands(axes.yaxis)
    style.legend_below(axes)


def _draw_policy(figure: Figure, result: Optimized, states: Sequence[Departure]) -> None:
    by_step = len(states[0].earned) == 0
    states = states[: _STRIPS if by_step else _PANELS]
    used = np.unique(np.concatenate([each.actions[each.actions >= 0] for each in states]))
    colours = list(_COLOURS[: len(used)])
    if len(used) > len(_COLOURS):
        colours = list(colormaps["viridis"](np.linspace(0, 1, len(used))))

    def paint(axes: Axes, actions: NDArray[Any], bottom: float, top: float) -> None:
        axes.imshow(
            np.ma.masked_where(actions < 0, np.searchsorted(used, actions)),
            ListedColormap(colours),
            vmin=-0.5,
            vmax=len(used) - 0.5,
            extent=(-0.5, actions.shape[1] - 0.5, bottom, top),
            origin="lower",
            aspect="auto",
            interpolation="nearest",
        )
        axes.set_xlim(-0.5, max(each.actions.shape[1] for each in states) - 0.5)
        style.steps_across(axes)

    (_draw_strips if by_step else _draw_maps)(figure, result, states, paint)
    names = [text.printable(text.cut(str(states[0].names[action]), 14)) for action in used]
    most, wide = (_SHORT_NAMES,) * 2 if max(map(len, names)) < 4 else (_NAMES, _NAMES // 2)
    shown = np.unique(np.linspace(0, len(used) - 1, most).round().astype(int))
    names, patches = [names[i] for i in shown], [Patch(color=colours[i]) for i in shown]
    title = "this policy's action" + ("" if by_step else " (blank where no simulated run came)")
    spacing = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1.2}
    figure.legend(patches, names, loc="lower center", ncols=wide, title=title, **spacing)


def _draw_maps(
    figure: Figure, result: Optimized, states: Sequence[Departure], paint: _Paint
) -> None:
    columns = min(2, len(states))
    layout = {"left": _LEFT, "right": 0.97, "top": 0.82, "bottom": 0.22, "hspace": 0.45}
    grid = figure.add_gridspec(-(-len(states) // columns), columns, wspace=0.25, **layout)
    for place, each in enumerate(states):
        axes = figure.add_subplot(grid[divmod(place, columns)])
        paint(axes, each.actions, each.earned[0], each.earned[-1])
        axes.set_title(_caption(each), size=9)
        if place >= len(states) - columns:
            axes.set_xlabel("step")
    figure.supylabel(style.named(result.setting, "{} so far"), size=9)


def _draw_strips(
    figure: Figure, result: Optimized, states: Sequence[Departure], paint: _Paint
) -> None:
    """A policy by step has one strip for each state."""
    height = 0.64 * min(1, len(states) / 3)
    axes = figure.add_axes((_LEFT, 0.54 - height / 2, 0.845, height))
    for place, each in enumerate(states):
        paint(axes, each.actions, -place - 0.9, -place - 0.5)
        axes.text(-0.5, -place - 0.45, _caption(each), size=9, va="bottom")
    axes.set(ylim=(-len(states), 0), yticks=[], xlabel="step")
    axes.spines["left"].set_visible(False)


def _caption(departure: Departure) -> str:
    usual = ", ".join(text.cut(str(action), 10) for action in departure.usual[:2])
    return text.printable(f"state {text.cut(str(departure.state), 14)} (baseline: {usual})")


def of_fit(report: FitReport) -> style.Figures:
    if all(score.regret is not None for score in (*report.fits, *report.baseline)):
        figure, axes = _page(report, _regrets, "median; bars span the seeds")
        axes.set_yscale("symlog", linthresh=_LINEAR, linscale=0.5)
        axes.yaxis.set_major_formatter("{x:g}")
        top = max(100 * (score.regret or 0) for score in (*report.fits, *report.baseline))
        axes.set(ylabel="regret (% of the mean optimal value)", ylim=(-0.01, max(1.5 * top, 1)))
        style.legend_below(axes, 4)
        yield "regret", figure
    figure, axes = _page(report, _coverages, "median lower bound; bars span all seeds' bounds")
    delta = report.setting.delta
    promise = f"promised: {text.confidence(delta)}"
    axes.axhline(100 * (1 - delta), color=style.PURPLE, linewidth=1, label=promise, zorder=1)
    axes.set(ylabel="true coverage of the model's interval (%)", ylim=(-3, 103))
    style.legend_below(axes, 4)
    yield "coverage", figure


def _regrets(seeds: Sequence[Score]) -> Sequence[float]:
    return np.percentile([100 * (score.regret or 0) for score in seeds], [0, 50, 100]).tolist()


def _coverages(seeds: Sequence[Score]) -> Sequence[float]:
    low, middle = np.percentile([100 * score.coverage.low for score in seeds], [0, 50])
    return low, middle, max(100 * score.coverage.high for score in seeds)


def _page(report: FitReport, bar: Bar, caption: str) -> tuple[Figure, Axes]:
    setting, groups = report.setting, grouped(report.fits)
    terms = f"{text.discount_and_span(setting)}; {caption}"
    figure = style.page(f"{setting.model}, fitted to {report.source}", terms, 0.1)
    axes = figure.add_axes((0.1, 0.25, 0.87, 0.62), xscale="log", xlabel="rank")
    losses = list(dict.fromkeys(score.loss for score in report.fits))
    ranks = np.unique([score.rank or 0 for score in report.fits])
    for place, loss in enumerate(losses):
        low, middle, high = np.array([bar(g) for g in groups if g[0].loss == loss]).T
        colour, marker = _LOSS_COLOURS[place % len(_LOSS_COLOURS)], _MARKERS[place % len(_MARKERS)]
        x = ranks * (1 + _DODGE) ** (place - (len(losses) - 1) / 2)
        axes.plot(x, middle, color=colour, marker=marker, markersize=4, linewidth=1, label=loss)
        axes.vlines(x, low, high, color=colour, linewidth=1, alpha=0.5)
    level, name = bar(report.baseline)[1], baseline_title(report)
    axes.axhline(level, color=style.GREY, linestyle="dashed", linewidth=1, label=name)
    axes.set_xticks(ranks, map(str, ranks))
    axes.set_xticks([], minor=True)
    return figure, axes
