"""The figures of any run."""

from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from returnci.core.results import Report
from returnci.output import text
from returnci.output.figures import feature_spread, horizons, returns, samples, style

# Fixed margins: a layout engine would draw every figure twice.
_LEFT, _WIDTH = 0.195, 0.775
_PLOT = (_LEFT, 0.25, _WIDTH, 0.62)


def save_all(report: Report, folder: Path) -> None:
    with style.styled():
        for name, figure in _figures(report):
            figure.savefig(folder / f"{name}.png", pil_kwargs={"compress_level": 3})


def _figures(report: Report) -> Iterator[tuple[str, Figure]]:
    details = report.details
    figure = _page(report)
    if (drawn := details.drawn) is not None:
        rows = 0.08 + 0.06 * len(report.intervals)
        bars = figure.add_axes((_LEFT, 0.11, _WIDTH, rows))
        returns.draw_intervals(bars, report)
        above = figure.add_axes((_LEFT, 0.14 + rows, _WIDTH, 0.68 - rows), sharex=bars)
        samples.draw_samples(above, report, drawn)
    elif split := [each for each in report.intervals.values() if each.chance is not None]:
        bars = figure.add_axes((_LEFT, 0.44, _WIDTH, 0.43))
        returns.draw_parts(figure.add_axes((_LEFT, 0.11, _WIDTH, 0.15)), split)
    elif len(details.check.returns):
        bars = figure.add_axes((_LEFT, 0.11, _WIDTH, 0.45))
        histogram = figure.add_axes((_LEFT, 0.6, _WIDTH, 0.22), sharex=bars)
        returns.draw_histogram(histogram, report)
        histogram.set_xlabel("")
        histogram.tick_params(labelbottom=False)
        histogram.legend(loc="lower right", bbox_to_anchor=(1, 0.98))
    else:
        bars = figure.add_axes((_LEFT, 0.11, _WIDTH, 0.76))
    if drawn is None:
        returns.draw_intervals(bars, report)
    yield "returns", figure
    if details.outline is not None:
        figure = _page(report)
        returns.draw_distribution(figure.add_axes(_PLOT), report, details.outline)
        yield "distribution", figure
    if details.fan is not None:
        figure = _page(report)
        horizons.draw_fan(figure.add_axes(_PLOT), report, details.fan)
        yield "fan", figure
    if details.check.paths is not None:
        figure = _page(report)
        horizons.draw_paths(figure.add_axes(_PLOT), report, details.check.paths)
        yield "trajectories", figure
    if details.features is not None:
        figure = _page(report)
        feature_spread.draw_spread(figure.add_axes(_PLOT), details.features)
        yield "features", figure


def _page(report: Report) -> Figure:
    setting = report.details.setting
    about = "; bounds are for the approximate model" if report.best.about == "approximation" else ""
    terms = f"gamma {setting.gamma:.15g}, {text.span(setting.horizon)}, delta {setting.delta:g}"
    if setting.summed:
        terms = f"delta {setting.delta:g}"
    if setting.copies > 1:
        terms = f"sum of {setting.copies:,} runs; {terms}"
    return style.page(f"{report.config['name']}: {setting.model}", terms + about, _LEFT)
