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

COLOURS = {
    "azuma": GREEN,
    "freedman": RED,
    "subgaussian": ORANGE,
    "linear": SKY,
    "chernoff": PURPLE,
    "sharp": "black",
    "continuous": BLUE,
    "epistemic_azuma": GREEN,
    "epistemic_freedman": RED,
    "robust": BLUE,
    "order_statistics": GREY,
}
NAMES = {
    "azuma": "azuma (Theorem 1)",
    "freedman": "freedman (Theorem 2)",
    "subgaussian": "subgaussian (Theorem 3)",
    "linear": "linear (Theorem 4)",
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
    return "mean (grid)" if report._details.gridded else "exact mean"
