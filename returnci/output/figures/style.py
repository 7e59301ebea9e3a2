"""The look and the pieces that all figures share. Lengths on a page are in inches."""

import io
import logging
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

from returnci.core.results import About, Interval, Setting
from returnci.output import text

# These stay apart for colour-blind readers.
BLUE, RED, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, GREY, SKY, PALE = "#CC79A7", "#666666", "#56B4E9", "#A9CCE3"
PALETTE = {"black": "black", "green": GREEN, "orange": ORANGE, "blue": BLUE, "red": RED}
PALETTE |= {"sky": SKY, "purple": PURPLE, "grey": GREY}
# Looks only: margins as shares of the width. A layout engine would draw every figure twice.
_EDGE, _MARGIN, _LEFT, _RIGHT = 0.01, 0.03, 0.195, 0.97
_POINTS = 5_000  # Looks only: the most points of a curve or a cloud.
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1,  # Otherwise every tick is measured to place a title.
    "axes.spines.top": False,
    "axes.spines.right": False,
    # An offset or a power of ten would stand apart from the ticks, under the heading.
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-7, 12),
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "text.hinting": "no_hinting",  # It is slow, and adds nothing at this resolution.
    "text.parse_math": False,  # A user's $ is a dollar sign.
    "pdf.fonttype": 42,
    "savefig.dpi": 125,  # A figure is then a little wider than the page that holds it.
}
Heading = tuple[str, str]  # a title, and the terms under it
Figures = Iterable[tuple[str, Callable[[], Figure]]]  # the name of each, and what makes it


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save figures inside this. It warns once of missing characters, not once for each."""
    # `rcdefaults` would do the same, after reading all of matplotlib's style sheets.
    defaults = matplotlib.rcParamsDefault
    look = {key: defaults[key] for key in defaults if key not in ("backend", "interactive")}
    with matplotlib.rc_context(look | _STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield
    others = [each for each in caught if not str(each.message).startswith("Glyph ")]
    for each in others:
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    if len(others) < len(caught):
        logging.getLogger("returnci").warning(
            "Warning: the figures' font lacks some characters of your names, and shows boxes in "
            "their place. The summary and the tables have the names in full."
        )


def save(figures: Figures, folder: Path) -> None:
    with styled():
        for name, make in figures:
            make().savefig(folder / f"{name}.png", pil_kwargs={"compress_level": 1})


def first(figures: Figures) -> Figure:
    """The main one, for use outside `styled`."""
    with styled():
        figure = next(iter(figures))[1]()
        figure.draw_without_rendering()  # Ticks are made late, and take the style of that time.
    return figure


class _Thousands(ScalarFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        figures = super().__call__(x, pos).replace("\N{MINUS SIGN}", "-")
        return self.fix_minus(text.grouped(figures))


class FittedFigure(Figure):
    """A figure whose ticks have their thousands separated, and whose words shrink to stay on it."""

    def band(self, bottom: float, tall: float, left: float = _LEFT, **keys: Any) -> Axes:
        height = self.get_figheight()
        return self.add_axes((left, bottom / height, _RIGHT - left, tall / height), **keys)

    def draw(self, renderer: RendererBase) -> None:
        every_axis = [axis for axes in self.axes for axis in (axes.xaxis, axes.yaxis)]
        for axis in every_axis:
            if type(axis.get_major_formatter()) is ScalarFormatter:
                axis.set_major_formatter(_Thousands())
        inside = (each for axes in self.axes for each in axes.get_children())
        for words in (*self.texts, *inside, *(axis.label for axis in every_axis)):
            if isinstance(words, Text) and words.get_text():
                self._fit(words, renderer)
        super().draw(renderer)

    def _fit(self, words: Text, renderer: RendererBase) -> None:
        along = int(words.get_rotation() == 90)
        low, high = words.get_window_extent(renderer).get_points()[:, along]
        anchor = words.get_transform().transform(words.get_position())[along]
        least, most = self.bbox.size[along] * np.array([_EDGE, 1 - _EDGE])
        before = (anchor - least) / (anchor - low) if low < least < anchor else 1
        after = (most - anchor) / (high - anchor) if anchor < most < high else 1
        words.set_fontsize(float(words.get_fontsize()) * min(before, after))

    def _repr_png_(self) -> bytes:
        """A notebook shows a plain Figure only once pyplot has been used."""
        png = io.BytesIO()
        with styled():
            self.savefig(png, format="png", dpi=110)
        return png.getvalue()


def heading(name: str, setting: Setting, about: About) -> Heading:
    """The model and the question."""
    terms = f"delta {setting.delta:g}"
    if not setting.summed:
        terms = f"{text.discount_and_span(setting)}, {terms}"
    if setting.scenarios or setting.draws:
        terms = f"{text.cases(setting)}; {terms}"
    if setting.copies != 1:
        terms = f"sum of {text.how_many(setting.copies)} runs; {terms}"
    return f"{name}: {setting.model}", terms + caveat(about)


def caveat(about: About) -> str:
    return "; bounds are for the approximate model" if about == "approximation" else ""


def wrapped(words: str, width: int, lines: int) -> str:
    return textwrap.fill(text.printable(words), width, max_lines=lines, placeholder=" ...")


def page(head: Heading, room: float, answer: str = "", left: float = _MARGIN) -> FittedFigure:
    """A figure with its heading, any answer, and so much room under them."""
    answer = wrapped(answer, 78, 7)
    height = 0.57 + 0.18 * len(answer.splitlines()) + room
    figure = FittedFigure(figsize=(7, height))
    figure.text(left, 1 - 0.22 / height, wrapped(head[0], 80, 1), size=11)
    figure.text(left, 1 - 0.42 / height, head[1], color=GREY)
    figure.text(left, 1 - 0.56 / height, answer, va="top", weight="bold", size=9.5)
    return figure


def chart(head: Heading, draw: Callable[..., None], *parts: Any) -> Figure:
    """A page with one plot, and its legend below."""
    figure = page(head, 3.83, left=_LEFT)
    draw(axes := figure.band(1.1, 2.73), *parts)
    legend_below(axes)
    return figure


def charts(head: Heading, result: Any, drawings: Mapping[str, tuple[Any, Any]]) -> Figures:
    """Each of the drawings is a function, and the part of the result that it draws, if any."""
    for name, (draw, part) in drawings.items():
        if part:
            yield name, partial(chart, head, draw, result, part)


def keys(axes: Axes) -> dict[str, Any]:
    """For a legend: each label once, with something that has it."""
    handles, labels = axes.get_legend_handles_labels()
    return dict(zip(labels, handles, strict=True))


def legend_below(axes: Axes) -> None:
    named = keys(axes)
    wide = max(2, 96 // (6 + max(map(len, named), default=0)))
    axes.legend(named.values(), named, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=wide)


def legend_above(axes: Axes) -> None:
    named = keys(axes)
    axes.legend(named.values(), named, loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3)


def returns_across(axes: Axes) -> None:
    """Ticks for the horizontal limits as they stand: fewer of them where the numbers are long."""
    low, high = axes.get_xlim()
    size = max(abs(low), abs(high))
    axes.locator_params("x", nbins=4 if size > 1e6 or size > 1e3 * (high - low) else 7)


def steps_across(axes: Axes) -> None:
    axes.locator_params("x", nbins=6, integer=True, min_n_ticks=1)


def thinned(count: int) -> Any:
    """Evenly spaced places among so many, with the first and the last."""
    return np.linspace(0, count - 1, min(count, _POINTS)).astype(np.intp)


def cumulative(axes: Axes, values: Any, weights: Any = None, **look: Any) -> None:
    """The distribution function of the values."""
    order, kept = np.argsort(values), thinned(len(values))
    shares = (kept + 1) / len(values) if weights is None else np.cumsum(weights[order])[kept]
    rising = values[order[kept]]
    axes.step(np.r_[rising[:1], rising], np.r_[0 * shares[:1], shares], where="post", **look)


def frame(axes: Axes, shown: Iterable[float], rows: tuple[float, float]) -> None:
    """Make room for bars, with the finite returns in view. `rows` is the bottom and the top."""
    finite = list(filter(math.isfinite, shown))
    low, high = min(finite, default=0.0), max(finite, default=0.0)
    one_value = high - low <= 1e-11 * abs(low)
    margin = (0.1 * abs(low) or 1.0) if one_value else max(0.07 * (high - low), 1e-9 * abs(low))
    axes.set(xlim=(low - margin, high + margin), ylim=rows, yticks=[])
    returns_across(axes)
    axes.spines["left"].set_visible(False)


def bar(axes: Axes, row: int, ends: Interval, among: text.Among, side: str, **look: Any) -> None:
    """An interval within a `frame`. An arrow marks an end that is open or off the scale."""
    left, right = axes.get_xlim()
    low = left if side == "upper" else max(ends.low, left)
    high = right if side == "lower" else min(ends.high, right)
    axes.plot([low, high], [row, row], solid_capstyle="butt", **look)
    axes.plot(low, row, "<" if low == left else "|", color=look["color"], clip_on=False)
    axes.plot(high, row, ">" if high == right else "|", color=look["color"], clip_on=False)
    least, most = map(text.grouped, text.ends(ends, among))
    label = {"lower": f"at least {least}", "upper": f"at most {most}"}.get(side)
    middle = min(max((low + high) / 2, 0.8 * left + 0.2 * right), 0.2 * left + 0.8 * right)
    axes.text(middle, row - 0.22, label or f"{least} to {most}", ha="center", size=8)


def sizes(axes: Axes, title: str, rows: Sequence[tuple[str, float, str, str]]) -> None:
    """A bar chart with no scale. Each row is a name, a size, the words for it and a colour."""
    axes.barh(range(len(rows)), [row[1] for row in rows], 0.7, color=[row[3] for row in rows])
    for place, (name, size, words, _) in enumerate(rows):
        row_name(axes, place, text.printable(name), size=8.5)
        axes.text(max(size, 0), place, f" {words}", va="center", size=8.5)
    axes.set(title=text.printable(title), xticks=[], yticks=[], ylim=(len(rows) - 0.5, -0.5))
    axes.spines["bottom"].set_visible(False)


def row_name(axes: Axes, row: int, words: str, **look: Any) -> None:
    beside = axes.get_yaxis_transform()
    axes.text(-0.02, row, words, ha="right", va="center", transform=beside, **look)


def quantity(label: str, unit: str, phrase: str = "{}") -> str:
    """A phrase about the return, with its unit. A long label or unit is cut short."""
    return text.printable(text.quantity(phrase.format(text.cut(label, 48)), text.cut(unit)))


def named(setting: Setting, phrase: str = "{}") -> str:
    return quantity(setting.label, setting.unit, phrase)
