"""The figures of `compare`."""

import math
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from returnci.core.compared import Compared, Plane
from returnci.output import compared_sections, text
from returnci.output.figures import style

_POINTS = 5_000  # Looks only: the most points of a curve or a cloud.
_COLOURS = {"NEW": style.BLUE, "OLD": style.ORANGE}


def main(found: Compared) -> Figure:
    """For use outside `styled`."""
    with style.styled():
        figure = _both(found)
        figure.draw_without_rendering()  # Ticks are made late, and take the style of that time.
    return figure


def of_comparison(found: Compared) -> style.Figures:
    yield "compared", _both(found)
    drawings: dict[str, tuple[Callable[..., None], Any]] = {
        "pairs": (_draw_pairs, found.tables.get("pairs")),
        "difference": (_draw_difference, found.tables.get("cases")),
        "plane": (_draw_plane, found.plane),
        "acceptability": (_draw_acceptability, "cases" in found.tables and found.plane),
    }
    for name, (draw, part) in drawings.items():
        if part:
            figure = _page(found, style.LEFT)
            axes = figure.add_axes(style.PLOT)
            draw(axes, found, part)
            style.returns_across(axes)
            style.thousands(axes.yaxis)
            style.legend_below(axes, 3)
            yield name, figure


def _page(found: Compared, left: float, height: float = 4.4) -> Figure:
    names = f"NEW: {text.cut(found.new.name, 32)}; OLD: {text.cut(found.old.name, 32)}"
    return style.page(names, style.terms(found.new.setting, found.about), left, height)


def _both(found: Compared) -> Figure:
    """From the top: the answer, any runs, and the two guarantees. Heights are in inches."""
    answer = textwrap.wrap(text.printable(compared_sections.answer(found)), 78)
    arms, setting = {"NEW": found.new, "OLD": found.old}, found.new.setting
    runs = {
        side: np.sort(arm.returns[~np.isnan(arm.returns)])
        for side, arm in arms.items()
        if arm.returns is not None
    }
    height = 2.35 + 0.18 * len(answer) + 2.1 * bool(runs)
    figure = _page(found, style.MARGIN, height)
    words = "\n".join(answer)
    figure.text(style.MARGIN, 1 - 0.56 / height, words, va="top", weight="bold", size=9.5)
    bars = figure.add_axes((style.LEFT, 0.5 / height, style.WIDTH, 1 / height), yticks=[])
    limits = [x for x in (found.at_least, found.at_most) if x is not None]
    shown = [x for arm in arms.values() for x in (arm.best.low, arm.best.high, arm.mean)]
    shown += [x for each in runs.values() for x in (*each[:1], *each[-1:])]
    style.frame(bars, list(filter(math.isfinite, shown + limits)), (1.5, -0.7))
    bars.set_xlabel(f"{style.named(setting)}; a diamond marks the mean")
    for row, (side, arm) in enumerate(arms.items()):
        style.row_name(bars, row, f"{side}, {text.confidence(found.delta)} of runs")
        ends = text.ends(arm.best, [found.new.best, found.old.best])
        style.bar(bars, row, arm.best, ends, arm.setting.side, _COLOURS[side], "-")
        bars.plot(arm.mean, row, "D", color=_COLOURS[side], markersize=5)
    if runs:
        axes = figure.add_axes((style.LEFT, 1.6 / height, style.WIDTH, 1.8 / height), sharex=bars)
        for side, each in runs.items():
            share = np.arange(1, len(each) + 1) / len(each)
            name = f"{side}, {len(each):,} finished runs"
            _steps(axes, each, share, color=_COLOURS[side], label=name)
        axes.set(ylabel="share of runs up to here", ylim=(-0.02, 1.02))
        axes.tick_params(labelbottom=False)
    for axes in figure.axes:
        for limit in limits:
            axes.axvline(limit, color=style.RED, linewidth=0.8, linestyle="dashed", label="limit")
    if runs or limits:
        figure.axes[-1].legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3)
    return figure


def _steps(axes: Axes, rising: Any, shares: Any, **look: Any) -> None:
    """A distribution function."""
    kept = np.linspace(0, len(rising) - 1, min(len(rising), _POINTS)).astype(np.intp)
    x, y = np.r_[rising[:1], rising[kept]], np.r_[np.zeros(len(rising[:1])), shares[kept]]
    axes.step(x, y, where="post", linewidth=1.2, **look)


def _cloud(axes: Axes, x: Any, y: Any, name: str) -> None:
    count = min(len(x), _POINTS)
    label = f"{count:,} {name}" if count == len(x) else f"{count:,} of the {len(x):,} {name}"
    look = {"ms": 3, "alpha": 0.4, "mew": 0} if count > 50 else {"ms": 5}
    kept = np.linspace(0, len(x) - 1, count).astype(np.intp)
    axes.plot(np.asarray(x)[kept], np.asarray(y)[kept], "o", color=style.BLUE, label=label, **look)


def _line(axes: Axes, through: float, slope: float, label: str) -> None:
    """Across the limits as they stand."""
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    axes.axline((through, slope * through), slope=slope, color=style.GREY, lw=0.8, label=label)


def _draw_pairs(axes: Axes, found: Compared, pairs: Any) -> None:
    _cloud(axes, pairs["old"], pairs["new"], "seeds")
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    span = min(left, bottom), max(right, top)
    axes.set(xlim=span, ylim=span)
    _line(axes, span[0], 1, "a tie")
    setting = found.new.setting
    axes.set(xlabel=style.named(setting, "OLD's {}"), ylabel=style.named(setting, "NEW's {}"))


def _draw_difference(axes: Axes, found: Compared, cases: Any) -> None:
    assert found.difference is not None
    order = np.argsort(gaps := np.array(cases["difference"]))
    shares = np.cumsum(np.array(cases["weight"])[order])
    _steps(axes, gaps[order], shares, color=style.BLUE, label=_cases(found))
    axes.axvline(0, color="black", linewidth=0.8, label="no difference")
    ends = found.difference.low, found.difference.high
    if math.isfinite(ends[1] - ends[0]):
        central = f"the central {text.confidence(found.delta)}"
        axes.axvspan(*ends, color=style.PALE, alpha=0.5, linewidth=0, label=central)
    name = style.named(found.new.setting, "NEW's mean {}, less OLD's")
    axes.set(xlabel=name, ylabel="probability up to here", ylim=(0, 1))


def _cases(found: Compared) -> str:
    return "draws" if found.draws else "scenarios"


def _draw_plane(axes: Axes, found: Compared, plane: Plane) -> None:
    if "cases" in found.tables:
        _cloud(axes, *plane.cases, _cases(found))
    axes.plot(*plane.means, "D", color=style.RED, markersize=6, label="mean")
    axes.axhline(0, color="black", linewidth=0.6)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
    effect, cost = (text.printable(text.cut(name, 40)) for name in plane.names)
    price = text.grouped(text.number(plane.price))
    _line(axes, 0, plane.price, f"{price} for each {effect}; NEW is better below it")
    axes.set(xlabel=f"NEW's {effect}, less OLD's", ylabel=f"NEW's {cost}, less OLD's")


def _draw_acceptability(axes: Axes, found: Compared, plane: Plane) -> None:
    effect, cost = (text.printable(text.cut(name, 24)) for name in plane.names)
    label = f"share of the {_cases(found)}{' (an estimate)' * bool(found.draws)}"
    axes.plot(plane.prices, plane.acceptable, color=style.BLUE, label=label)
    axes.axvline(plane.price, color=style.GREY, linewidth=0.8, label="the reward's weights")
    axes.set(xlabel=f"willingness to pay: {cost} for each {effect}", xlim=(0, None))
    axes.set(ylabel="probability that NEW is cost-effective", ylim=(-0.02, 1.02))
