"""The look that all figures share. The colours stay apart for colour-blind readers."""

import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from returnci.core.results import Range, Report
from returnci.output import text

BLUE, RED, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, GREY, SKY, PALE = "#CC79A7", "#666666", "#56B4E9", "#A9CCE3"
_PALETTE = {"blue": BLUE, "red": RED, "green": GREEN, "orange": ORANGE}
_PALETTE |= {"purple": PURPLE, "sky": SKY, "grey": GREY, "black": "black"}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save figures inside this."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Shown as a box instead.
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                "font.size": 9,
                "axes.titlesize": 10,
                "axes.titlelocation": "left",
                "axes.spines.top": False,
                "axes.spines.right": False,
                "legend.frameon": False,
                "legend.fontsize": 8.5,
                "pdf.fonttype": 42,
                "savefig.dpi": 150,
            }
        )
        yield


def page(title: str, terms: str, left: float) -> Figure:
    """A figure with its two lines of heading. The title may hold a user's text."""
    figure = Figure(figsize=(7, 4.4))
    title = textwrap.shorten(text.printable(title), 80)
    figure.text(left, 0.95, title, size=11, parse_math=False)
    figure.text(left, 0.905, terms, color=GREY)
    return figure


def frame(axes: Axes, shown: Sequence[float], rows: tuple[float, float]) -> None:
    """Make room for bars, with these returns in view. `rows` is the bottom and the top."""
    low, high = min(shown, default=0.0), max(shown, default=0.0)
    margin = max(0.07 * (high - low), 1e-9 * abs(low)) or 1.0
    axes.set(xlabel="return", xlim=(low - margin, high + margin), ylim=rows)
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)


def bar(
    axes: Axes, row: int, ends: Range, words: tuple[str, str], side: str, colour: str, line: str
) -> None:
    """An interval within a `frame`. An arrow marks an end that is open or off the scale."""
    left, right = axes.get_xlim()
    low = left if side == "upper" else max(ends.low, left)
    high = right if side == "lower" else min(ends.high, right)
    axes.plot([low, high], [row, row], line, color=colour, linewidth=2.5, solid_capstyle="butt")
    axes.plot(low, row, "<" if low == left else "|", color=colour, clip_on=False)
    axes.plot(high, row, ">" if high == right else "|", color=colour, clip_on=False)
    least, most = words
    label = {"lower": f"at least {least}", "upper": f"at most {most}"}.get(side)
    middle = min(max((low + high) / 2, 0.8 * left + 0.2 * right), 0.2 * left + 0.8 * right)
    axes.text(middle, row - 0.22, label or f"[{least}, {most}]", ha="center", size=8)


def literal(words: str) -> str:
    """A user's words, for a text in which matplotlib looks for mathematics."""
    return text.printable(words).replace("$", r"\$")


def quantity(report: Report) -> str:
    setting = report.details.setting
    return literal(text.quantity(setting.label, setting.unit))


def legend_below(axes: Axes, columns: int = 2) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=columns)


def mean_label(report: Report) -> str:
    if report.details.estimated:
        return "mean (estimate)"
    return "mean (grid)" if report.details.gridded else "exact mean"


def colour(report: Report, method: str) -> str:
    return _PALETTE[report.details.looks[method].colour]


def theorem_label(report: Report, method: str) -> str:
    return f"{method} (Theorem {report.details.looks[method].theorem})"
