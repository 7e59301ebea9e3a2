"""The runs that an answer from data rests on, and the band around their distribution."""

import numpy as np
from matplotlib.axes import Axes

from returnci.core.results import Drawn, Report
from returnci.output import text
from returnci.output.figures import returns, style

_MARKS = 2_000  # Looks only: the most runs that get a mark of their own.


def draw_samples(axes: Axes, report: Report, drawn: Drawn) -> None:
    """The axes must have their horizontal limits. Each staircase steps on the safe side."""
    left, right = axes.get_xlim()
    x = np.repeat(np.r_[left, drawn.points, right], 2)[1:-1]
    low, high = np.repeat(np.r_[0, drawn.low], 2), np.repeat(np.r_[drawn.high, 1], 2)
    band = f"band, at {text.percent(drawn.confidence)} confidence"
    axes.fill_between(x, low, high, color=style.PALE, linewidth=0, label=band)
    if count := len(drawn.returns):
        ranks = np.linspace(0, count - 1, min(count, _MARKS)).astype(np.intp)
        marks = np.sort(drawn.returns)[ranks]
        if count == drawn.runs:  # Those that finished are no fair sample of the rest.
            shares = np.r_[0, (ranks + 1) / count, 1]
            axes.step(np.r_[left, marks, right], shares, where="post", color=style.RED, lw=1)
        name = f"{count:,} runs" if count == drawn.runs else f"{count:,} finished runs"
        axes.plot(marks, np.full(len(marks), -0.05), "|", color=style.RED, ms=6, label=name)
    returns.draw_ends(axes, report, report.best, "guarantee")
    label = style.literal(text.cut(report.details.setting.label))
    axes.set(ylabel=f"P({label} < x)", xlim=(left, right), ylim=(-0.1, 1.02))
    axes.tick_params(labelbottom=False)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3)
