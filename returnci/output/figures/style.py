"""The look that all figures share. The colours stay apart for colour-blind readers."""

import io
import logging
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from returnci.core.results import About, Interval, Report, Setting
from returnci.output import text

BLUE, RED, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, GREY, SKY, PALE = "#CC79A7", "#666666", "#56B4E9", "#A9CCE3"
_PALETTE = {"blue": BLUE, "red": RED, "green": GREEN, "orange": ORANGE}
_PALETTE |= {"purple": PURPLE, "sky": SKY, "grey": GREY, "black": "black"}
# Fixed margins: a layout engine would draw every figure twice.
MARGIN, LEFT, WIDTH = 0.03, 0.195, 0.775
PLOT = (LEFT, 0.25, WIDTH, 0.62)
_EDGE = 0.01  # Looks only: the least margin beside a heading or a label.
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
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
Figures = Iterable[tuple[str, Figure]]  # by name, and drawn only as they are taken


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save figures inside this."""
    with matplotlib.rc_context(), _watching_glyphs():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        yield


def save(figures: Figures, folder: Path) -> None:
    with styled():
        for name, figure in figures:
            figure.savefig(folder / f"{name}.png", pil_kwargs={"compress_level": 3})


@contextmanager
def _watching_glyphs() -> Iterator[None]:
    """One plain warning stands for matplotlib's, of which there is one for each character."""
    with warnings.catch_warnings(record=True) as caught:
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


class _Thousands(ScalarFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        figures = super().__call__(x, pos).replace("\N{MINUS SIGN}", "-")
        return self.fix_minus(text.grouped(figures))


def thousands(axis: Axis) -> None:
    axis.set_major_formatter(_Thousands())


def returns_across(axes: Axes) -> None:
    """Ticks for the horizontal limits as they stand: fewer of them where the numbers are long."""
    thousands(axes.xaxis)
    low, high = axes.get_xlim()
    size = max(abs(low), abs(high))
    axes.locator_params("x", nbins=4 if size > 1e6 or size > 1e3 * (high - low) else 7)


def steps_across(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


class FittedFigure(Figure):
    """A figure whose headings and axis labels shrink, where they must, to stay on it."""

    def draw(self, renderer: RendererBase) -> None:
        labels = [axis.label for axes in self.axes for axis in (axes.xaxis, axes.yaxis)]
        children = (each for axes in self.axes for each in axes.get_children())
        titles = [each for each in children if isinstance(each, Text)]
        for words in (*self.texts, *titles, *labels):
            self._fit(words, renderer)
        super().draw(renderer)

    def _fit(self, words: Text, renderer: RendererBase) -> None:
        along = int(words.get_rotation() == 90)
        low, high = words.get_window_extent(renderer).get_points()[:, along]
        anchor = words.get_transform().transform(words.get_position())[along]
        first, last = self.bbox.size[along] * np.array([_EDGE, 1 - _EDGE])
        shares = [1.0]
        if low < first < anchor:
            shares.append((anchor - first) / (anchor - low))
        if anchor < last < high:
            shares.append((last - anchor) / (high - anchor))
        words.set_fontsize(float(words.get_fontsize()) * min(shares))

    def _repr_png_(self) -> bytes:
        """A notebook shows a plain Figure only once pyplot has been used."""
        png = io.BytesIO()
        with styled():
            self.savefig(png, format="png", dpi=110)
        return png.getvalue()


def page(title: str, terms: str, left: float, height: float = 4.4) -> Figure:
    """A figure with its two lines of heading."""
    figure = FittedFigure(figsize=(7, height))
    title = textwrap.shorten(text.printable(title), 80)
    figure.text(left, 1 - 0.22 / height, title, size=11)
    figure.text(left, 1 - 0.42 / height, terms, color=GREY)
    return figure


def page_of(
    name: str, setting: Setting, about: About, height: float = 4.4, left: float = LEFT
) -> Figure:
    """A page whose heading gives the model and the question."""
    return page(f"{name}: {setting.model}", terms(setting, about), left, height)


def terms(setting: Setting, about: About) -> str:
    words = f"delta {setting.delta:g}"
    if not setting.summed:
        words = f"{text.discount_and_span(setting)}, {words}"
    if setting.scenarios or setting.draws:
        words = f"{text.cases(setting)}; {words}"
    if setting.copies != 1:
        words = f"sum of {text.how_many(setting.copies)} runs; {words}"
    return words + caveat(about)


def caveat(about: About) -> str:
    return "; bounds are for the approximate model" if about == "approximation" else ""


def frame(axes: Axes, shown: Sequence[float], rows: tuple[float, float]) -> None:
    """Make room for bars, with these returns in view. `rows` is the bottom and the top."""
    low, high = min(shown, default=0.0), max(shown, default=0.0)
    one_value = high - low <= 1e-11 * abs(low)
    margin = (0.1 * abs(low) or 1.0) if one_value else max(0.07 * (high - low), 1e-9 * abs(low))
    axes.set(xlabel="return", xlim=(low - margin, high + margin), ylim=rows)
    returns_across(axes)
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)


def bar(
    axes: Axes,
    row: int,
    ends: Interval,
    words: tuple[str, str],
    side: str,
    colour: str,
    line: str,
    width: float = 2.5,
) -> None:
    """An interval within a `frame`. An arrow marks an end that is open or off the scale."""
    left, right = axes.get_xlim()
    low = left if side == "upper" else max(ends.low, left)
    high = right if side == "lower" else min(ends.high, right)
    axes.plot([low, high], [row, row], line, color=colour, linewidth=width, solid_capstyle="butt")
    axes.plot(low, row, "<" if low == left else "|", color=colour, clip_on=False)
    axes.plot(high, row, ">" if high == right else "|", color=colour, clip_on=False)
    least, most = map(text.grouped, words)
    label = {"lower": f"at least {least}", "upper": f"at most {most}"}.get(side)
    middle = min(max((low + high) / 2, 0.8 * left + 0.2 * right), 0.2 * left + 0.8 * right)
    axes.text(middle, row - 0.22, label or f"{least} to {most}", ha="center", size=8)


def quantity(label: str, unit: str, phrase: str = "{}") -> str:
    """A phrase about the return, with its unit. A long label or unit is cut short."""
    return text.printable(text.quantity(phrase.format(text.cut(label, 48)), text.cut(unit)))


def named(setting: Setting, phrase: str = "{}") -> str:
    return quantity(setting.label, setting.unit, phrase)


def row_name(axes: Axes, row: int, words: str, **look: Any) -> None:
    axes.text(
        -0.02, row, words, ha="right", va="center", transform=axes.get_yaxis_transform(), **look
    )


def legend_below(axes: Axes, columns: int = 2) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=columns)


def mean_label(report: Report) -> str:
    if report.details.estimated:
        return "mean (estimate)"
    return "mean (grid)" if report.details.gridded else "exact mean"


def colour(report: Report, method: str) -> str:
    return _PALETTE[report.details.looks[method].colour]
