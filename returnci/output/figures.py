"""The figures of any run."""

import math
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from returnci.output import style, text
from returnci.results import Interval, Paths, Report

_BINS = 60


def save_all(report: Report, folder: Path) -> None:
    with style.styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Shown as a box instead.
        for name, figure in _figures(report):
            figure.savefig(folder / f"{name}.png")


def _figures(report: Report) -> Iterator[tuple[str, Figure]]:
    figure, axes = _page(report)
    draw_returns(axes, report)
    yield "returns", figure
    if (paths := report._details.paths) is not None:
        figure, axes = _page(report)
        draw_paths(axes, report, paths)
        yield "trajectories", figure


def _page(report: Report) -> tuple[Figure, Axes]:
    """Fixed margins: a layout engine would draw every figure twice."""
    setting = report._details.setting
    figure = Figure(figsize=(7, 4.4))
    axes = figure.add_axes((0.12, 0.25, 0.85, 0.62))
    title = textwrap.shorten(text.printable(f"{setting.name}: {setting.model}"), 80)
    about = "; bounds are for the approximate model" if report.best.about != "model" else ""
    terms = f"gamma {setting.gamma:.15g}, {text.span(setting.horizon)}, delta {setting.delta:g}"
    figure.text(0.12, 0.95, title, size=11, parse_math=False)
    figure.text(0.12, 0.905, terms + about, color=style.GREY)
    return figure, axes


def legend_below(axes: Axes, columns: int = 2) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=columns)


def draw_histogram(axes: Axes, report: Report) -> None:
    returns = report._details.returns
    low, high = float(returns.min()), float(returns.max())
    atoms, counts = np.unique(returns, return_counts=True)
    name = f"{len(returns):,} simulated runs of {report._details.simulated}"
    if len(atoms) <= _BINS or high - low < 1e-12 * abs(high):
        axes.vlines(atoms, 0, counts / len(returns), color=style.PALE, linewidth=4, label=name)
    else:
        counts, edges = np.histogram(returns, min(_BINS, math.isqrt(len(returns))))
        axes.stairs(counts / len(returns), edges, fill=True, color=style.PALE, label=name)
    axes.set(xlabel="return", ylabel="share of runs", ylim=(0, None))


def draw_ends(axes: Axes, report: Report, interval: Interval, label: str) -> None:
    """Lines at the ends that were asked for."""
    side = report._details.setting.side
    ends = {"lower": [interval.low], "upper": [interval.high]}.get(
        side, [interval.low, interval.high]
    )
    dashes = "solid" if interval.method == report.best.method else "dashed"
    for index, end in enumerate(end for end in ends if np.isfinite(end)):
        colour = style.COLOURS[interval.method]
        axes.axvline(end, color=colour, linestyle=dashes, label=None if index else label)


def draw_returns(axes: Axes, report: Report) -> None:
    if len(report._details.returns):
        draw_histogram(axes, report)
    else:
        axes.set(xlabel="return", yticks=[])
    axes.axvline(report.mean, color=style.BLUE, linestyle="dashdot", label="exact mean")
    for name, interval in report.intervals.items():
        low, high = text.ends(interval)
        draw_ends(axes, report, interval, f"{name} [{low}, {high}]")
    legend_below(axes)


def draw_paths(axes: Axes, report: Report, paths: Paths) -> None:
    setting, runs = report._details.setting, paths.deviations.shape[1]
    points = np.stack(np.broadcast_arrays(paths.times, paths.deviations.T), axis=-1)
    opacity = min(0.6, 2.2 / runs**0.5)
    lines = LineCollection(list(points), colors=style.BLUE, linewidths=0.4, alpha=opacity)
    axes.add_collection(lines)
    axes.plot([], [], color=style.BLUE, linewidth=0.8, label=f"{runs:,} simulated runs")
    signs = {"lower": [-1], "upper": [1]}.get(setting.side, [1, -1])
    for name, radius in paths.radii.items():
        dashes = "dashed" if name == "azuma" else "solid"
        for sign in signs:
            label = style.NAMES[name] if sign == signs[0] else None
            axes.plot(
                paths.times, sign * radius, color=style.COLOURS[name], linestyle=dashes, label=label
            )
    level = text.confidence(setting.delta)
    axes.set(
        xlabel=f"step $t$ (the bands are pointwise: {level} at each $t$, not at all $t$ at once)",
        ylabel=r"$R_t - (V(S_0) - \gamma^t\,V(S_t))$",
        xlim=(0, paths.times[-1]),
    )
    legend_below(axes, 3)
