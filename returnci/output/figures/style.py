"""The look that all figures share. The colours stay apart for colour-blind readers."""

from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes

from returnci.core.results import Report

BLUE, RED, GREEN, ORANGE, PURPLE, GREY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#666666",
)
SKY = "#56B4E9"
PALE = "#A9CCE3"
DPI = 150

_PALETTE = {
    "blue": BLUE,
    "red": RED,
    "green": GREEN,
    "orange": ORANGE,
    "purple": PURPLE,
    "sky": SKY,
    "grey": GREY,
    "black": "black",
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save figures inside this."""
    with matplotlib.rc_context():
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
                "savefig.dpi": DPI,
            }
        )
        yield


def legend_below(axes: Axes, columns: int = 2) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=columns)


def mean_label(report: Report) -> str:
    return "mean (grid)" if report.details.gridded else "exact mean"


def colour(report: Report, method: str) -> str:
    return _PALETTE[report.details.looks[method].colour]


def theorem_label(report: Report, method: str) -> str:
    return f"{method} (Theorem {report.details.looks[method].theorem})"
