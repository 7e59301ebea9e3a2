"""The three figures of the paper."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from paper.diagram import Edges, draw_chain
from returnci.core.errors import InputError
from returnci.core.results import Report
from returnci.output import text
from returnci.output.figures import return_figures, run_figures, style


def figure1(report: Report, kernels: Sequence[Edges]) -> Figure:
    setting = report.details.setting
    figure = Figure(figsize=(8, 3.7), layout="constrained")
    chain, histogram = figure.subplots(1, 2, width_ratios=(1, 2))
    draw_chain(chain, {"A": (0, 0.6), "B": (-1, 0), "C": (1, 0)}, kernels[0])
    chain.set(title="(a) The skewed chain", xlim=(-1.35, 1.35), ylim=(-0.9, 1.5), anchor="N")

    return_figures.draw_histogram(histogram, report)
    level = text.confidence(setting.delta)
    tails = np.quantile(report.details.check.returns, [setting.delta / 2, 1 - setting.delta / 2])
    histogram.axvline(
        tails[0], color="black", linestyle="dashed", label=f"empirical central {level}"
    )
    histogram.axvline(tails[1], color="black", linestyle="dashed")
    centre = r"$V(S_0) - \gamma^T\,\mathrm{E}[V(S_T)]$"
    histogram.axvline(report.mean, color=style.BLUE, linestyle="dashdot", label=centre)
    return_figures.draw_ends(
        histogram, report, report.intervals["freedman"], f"guaranteed {level} (Theorem 2)"
    )
    histogram.set(title=f"(b) The return at $T$ = {setting.horizon}", xlabel="return $R_T$")
    style.legend_below(histogram)
    model = report.config["model"]
    rewards = ", ".join(f"{model[f'reward_{state}']:g} in {state.upper()}" for state in "abc")
    _caption(
        figure,
        f"Assumed: B and C return to A; the reward is {rewards}. The guaranteed ends allow for "
        "any last state and are clipped\nto the possible range, so they are not symmetric about "
        "the centre line.",
    )
    return figure


def figure2(report: Report, kernels: Sequence[Edges]) -> Figure:
    figure = Figure(figsize=(7, 7.2), layout="constrained")
    *diagrams, runs = figure.subplots(3, 1, height_ratios=(1, 1, 2.9))
    titles = ("(a) Action 0: no control", "(b) Action 1: push toward 0")
    for axes, edges, title in zip(diagrams, kernels, titles, strict=True):
        states = sorted({int(str(state)) for state, _ in edges})
        draw_chain(axes, {state: (state, 0) for state in states}, edges)
        axes.set_title(title)
    _paths(runs, report, "(c) Example 1 under the optimal policy")
    _caption(
        figure,
        'Assumed: the probabilities in (a) and (b), from the "peak control" example of Aditya '
        "Mahajan's notes on stochastic control.",
    )
    return figure


def figure3(report: Report, kernels: Sequence[Edges]) -> Figure:
    figure = Figure(figsize=(7, 4.3), layout="constrained")
    _paths(figure.subplots(), report, "Example 2 under the optimal policy")
    _caption(
        figure,
        f"The runs are of the continuous system. V, the policy and the bands come from "
        f"{report.config['model']['cells']} cells, with midpoints assumed.",
    )
    return figure


def _paths(axes: Axes, report: Report, title: str) -> None:
    setting, paths = report.details.setting, report.details.check.paths
    if paths is None:
        raise InputError("this figure needs simulated trajectories and a gamma below 1.")
    run_figures.draw_paths(axes, report, paths)
    style.legend_below(axes)
    axes.set_title(rf"{title}, $\gamma$ = {setting.gamma:g}, $\delta$ = {setting.delta:g}")


def _caption(figure: Figure, words: str) -> None:
    figure.supxlabel(words, x=0.01, ha="left", size=7.5, color=style.GREY)
