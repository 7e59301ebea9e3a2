"""Quantiles and CVaR, in the words of a summary."""

import math
from collections.abc import Sequence

from returnci.core.results import Quantile, Range, Report
from returnci.output import text


def ends(report: Report, bounds: Quantile | Range) -> tuple[str, str]:
    """With the digits of the best interval."""
    width = report.best.high - report.best.low
    scale = width if 0 < width < math.inf else report.std
    return text.down(bounds.low, scale), text.up(bounds.high, scale)


def table(report: Report) -> list[Sequence[str]]:
    grid = " (grid)" if report.details.gridded and report.quantiles[0].about != "model" else ""
    unit = report.details.setting.unit
    headings = text.quantity("quantile", unit), text.quantity("CVaR", unit)
    rows: list[Sequence[str]] = [(f"level{grid}", *headings, "the mean of the")]
    for each in report.quantiles:
        tail = "lowest" if each.level <= 0.5 else "highest"
        bounds = (" to ".join(map(text.grouped, ends(report, pair))) for pair in (each, each.cvar))
        rows.append(
            (
                text.exact(each.level),
                *bounds,
                f"{tail} {text.tail_share(min(each.level, 1 - each.level))}",
            )
        )
    return rows


def worst(report: Report) -> str:
    if (found := report.details.worst) is None:
        return ""
    low, high = ends(report, found.cvar)
    tail = f"{'lowest' if found.sign < 0 else 'highest'} {text.tail_share(found.share)}"
    grid = " on the grid" if report.details.gridded and found.about != "model" else ""
    level = found.share if found.sign < 0 else 1 - found.share
    askable = not found.met and not report.quantiles and 1e-6 <= found.share < 0.5
    more = f"; `quantiles: [{level:.12g}]` works harder on it" if askable else ""
    bounds = text.amount(text.between(low, high), report.details.setting)
    return f"the mean of the {tail} of outcomes{grid} is {bounds}{more}"
