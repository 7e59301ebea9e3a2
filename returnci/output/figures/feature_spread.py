"""The deviations of a linear MDP's features, computed both ways."""

import numpy as np
from matplotlib.axes import Axes

from returnci.core.results import FeatureSpread
from returnci.output.figures import style

_MARKS = 60  # looks only: the most markers on a curve


def draw_spread(axes: Axes, spread: FeatureSpread) -> None:
    pairs = np.arange(len(spread.bound))
    marked = slice(None, None, len(pairs) // _MARKS + 1)
    for name, colour, direct, kernel in (
        (r"$K_\phi$", style.RED, spread.bound, spread.kernel_bound),
        (r"$\sigma_\phi$", style.BLUE, spread.std, spread.kernel_std),
    ):
        axes.plot(pairs, direct, color=colour, label=f"{name} from the features (Theorem 4)")
        if kernel is not None:
            label = f"{name} from the kernel (Theorem 5)"
            axes.plot(
                pairs[marked], kernel[marked], "o", color=colour, mfc="none", ms=4, label=label
            )
    axes.set(
        xlabel="reachable state-action pair (the theorems use the largest)",
        ylabel="deviation of the next features",
        ylim=(0, None),
    )
    style.legend_below(axes)
