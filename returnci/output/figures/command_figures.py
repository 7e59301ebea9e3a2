"""The figures of `optimize` and `fit`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from returnci.core.command_results import Comparison, Departure, FitReport, Optimized, Score
from returnci.output import check_sections, optimum_sections, text
from returnci.output.figures import run_figures, style

_LEFT, _PANELS, _STRIPS, _NAMES, _SHORT_NAMES = 0.125, 4, 6, 8, 12  # Looks only.
_COLOURS = (style.PALE, style.RED, style.GREEN, style.BLUE, style.ORANGE, style.PURPLE, style.GREY)
_LINEAR = (
    0.1  # Looks only: regrets below this many percent are on a linear scale, so that 0 is too.
)
_DODGE = 0.025  # Looks only: how far apart the losses stand at one rank.


def of_optimum(result: Optimized, name: str) -> style.Figures:
    if (found := result._comparison) is None:
        return
    head = style.heading(name, result.setting, result.about)
    if found.frontier:
        yield "frontier", partial(style.chart, head, _draw_frontier, result, found)
    if len(result.tradeoff.get("mean", ())):
        yield "tradeoff", partial(style.chart, head, _draw_tradeoff, result, found)
    if found.departures:
        yield "policy", partial(_policy, head, result, found.departures)
    if not isinstance(found.causes, str):
        yield "causes", partial(run_figures.causes, head, result.setting, found.causes)


def _draw_frontier(axes: Axes, result: Optimized, found: Comparison) -> None:
    assert found.frontier
    deltas, achieved, unbeatable, baseline = found.frontier
    floors = result.setting.side == "lower"
    end, past = ("floor", "falling below") if floors else ("ceiling", "rising above")
    exact = np.allclose(achieved, unbeatable, rtol=1e-9, atol=0)
    best = "the best policy for each delta" if exact else "the best of a quick search at each delta"
    axes.plot(deltas, achieved, color=style.BLUE, label=best)
    label = f"baseline: {optimum_sections.baseline(result)}"
    axes.plot(deltas, baseline, "--", color=style.RED, label=label)
    floor = result.guaranteed if result.criterion == "floor" else found.risk.floor
    axes.plot(result.delta, floor, "o", color="black", label="this policy")
    axes.set(xscale="log", xlabel=f"delta, the chance of {past} the {end}")
    axes.xaxis.set_major_formatter("{x:g}")
    low, high = axes.get_ylim()
    room = (high - low) / 10  # A loose bound must not set the scale.
    limit = np.clip(
        unbeatable, *axes.set_ylim((low, high + room) if floors else (low - room, high))
    )
    band = None if exact else "no policy gets past this band"
    axes.fill_between(deltas, achieved, limit, color=style.PALE, lw=0, label=band)
    axes.set_ylabel(style.named(result.setting, end + " of the {}"))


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


def _policy(head: style.Heading, result: Optimized, states: Sequence[Departure]) -> Figure:
    """For each state, a map of the actions by step and return so far, or a strip by step."""
    strips = len(states[0].earned) == 0
    states = states[: _STRIPS if strips else _PANELS]
    columns = 1 if strips else min(2, len(states))
    used = np.unique(np.concatenate([each.actions[each.actions >= 0] for each in states]))
    colours = list(_COLOURS[: len(used)])
    if len(used) > len(_COLOURS):
        colours = list(colormaps["viridis"](np.linspace(0, 1, len(used))))
    figure = style.page(head, 1.1 + 0.6 * len(states) if strips else 3.83, left=_LEFT)
    height, steps = figure.get_figheight(), max(each.actions.shape[1] for each in states)
    figure.subplots_adjust(_LEFT, 1.05 / height, 0.97, 1 - 0.8 / height, 0.25, 1 if strips else 0.3)
    actions = [states[0].names[at] for at in used]
    state = text.cutter((each.state for each in states), 14, grow=False)
    shown_actions = [*actions, *(name for each in states for name in each.usual)]
    in_title, in_legend = (text.cutter(shown_actions, most, grow=False) for most in (10, 14))
    for place, each in enumerate(states):
        axes = figure.add_subplot(-(-len(states) // columns), columns, place + 1)
        places = np.ma.masked_where(each.actions < 0, np.searchsorted(used, each.actions))
        across = -0.5, places.shape[1] - 0.5
        up = (0, 1) if strips else (each.earned[0], each.earned[-1])
        look = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
        image = axes.imshow(places, ListedColormap(colours), extent=(*across, *up), **look)  # type: ignore[arg-type]
        image.set_clim(-0.5, len(used) - 0.5)
        usual = ", ".join(map(in_title, each.usual[:2]))
        title = text.printable(f"state {state(each.state)} (baseline: {usual})")
        lowest = place >= len(states) - columns
        axes.set(title=title, xlim=(-0.5, steps - 0.5), xlabel="step" * lowest)
        axes.tick_params(labelbottom=lowest, left=not strips, labelleft=not strips)
        style.steps_across(axes)
    figure.supylabel("" if strips else style.named(result.setting, "{} so far"), size=9)
    names = [text.printable(in_legend(name)) for name in actions]
    most, wide = (_SHORT_NAMES,) * 2 if max(map(len, names)) < 4 else (_NAMES, _NAMES // 2)
    shown = np.unique(np.linspace(0, len(used) - 1, most).round().astype(int))
    patches = [Patch(color=colours[i], label=f" {names[i]}") for i in shown]
    title = "this policy's action" + ("" if strips else " (blank where no simulated run came)")
    spacing = {"handlelength": 1.2, "handletextpad": 0.1, "columnspacing": 1.2}
    figure.legend(handles=patches, loc="lower center", ncols=wide, title=title, **spacing)
    return figure


def of_fit(report: FitReport) -> style.Figures:
    title = f"{report.setting.model}, fitted to {report.source}"
    terms = text.discount_and_span(report.setting)
    if all(score.regret is not None for score in (*report.fits, *report.baseline)):
        head = title, f"{terms}; median; bars span the seeds"
        yield "regret", partial(style.chart, head, _draw_regret, report)
    head = title, f"{terms}; median lower bound; bars span all seeds' bounds"
    yield "coverage", partial(style.chart, head, _draw_coverage, report)


def _draw_regret(axes: Axes, report: FitReport) -> None:
    _draw_scores(axes, report, lambda score: (score.regret or 0,) * 2)
    axes.set_yscale("symlog", linthresh=_LINEAR, linscale=0.5)
    axes.yaxis.set_major_formatter("{x:g}")
    top = max(100 * (score.regret or 0) for score in (*report.fits, *report.baseline))
    axes.set(ylabel="regret (% of the mean optimal value)", ylim=(-0.01, max(1.5 * top, 1)))


def _draw_coverage(axes: Axes, report: FitReport) -> None:
    _draw_scores(axes, report, lambda score: (score.coverage.low, score.coverage.high))
    delta = report.setting.delta
    promise = f"promised: {text.confidence(delta)}"
    axes.axhline(100 * (1 - delta), color=style.PURPLE, linewidth=1, label=promise, zorder=1)
    axes.set(ylabel="true coverage of the model's interval (%)", ylim=(-3, 103))


def _draw_scores(axes: Axes, report: FitReport, ends: Callable[[Score], Sequence[float]]) -> None:
    """By loss and rank, the median of the seeds' lower ends, and a bar over all their ends."""

    def bar(seeds: Sequence[Score]) -> tuple[float, float, float]:
        low, high = 100 * np.array([ends(score) for score in seeds]).T
        return low.min(), np.median(low), high.max()

    groups = check_sections.grouped(report.fits)
    losses = list(dict.fromkeys(score.loss for score in report.fits))
    ranks = np.unique([score.rank or 0 for score in report.fits])
    looks = zip(cycle(list(style.PALETTE.values())[:6]), cycle("os^DvPX"))
    for place, loss in enumerate(losses):
        low, middle, high = np.array([bar(g) for g in groups if g[0].loss == loss]).T
        x, (colour, marker) = ranks * (1 + _DODGE) ** (place - (len(losses) - 1) / 2), next(looks)
        axes.plot(x, middle, color=colour, marker=marker, markersize=4, linewidth=1, label=loss)
        axes.vlines(x, low, high, color=colour, linewidth=1, alpha=0.5)
    level, name = bar(report.baseline)[1], check_sections.baseline_title(report)
    axes.axhline(level, color=style.GREY, linestyle="dashed", linewidth=1, label=name)
    axes.set(xscale="log", xlabel="rank", xticks=ranks, xticklabels=list(map(str, ranks)))
    axes.set_xticks([], minor=True)
