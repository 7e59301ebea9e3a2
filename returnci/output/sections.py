"""The summaries of a run, an interval and a distribution."""

import math
from collections.abc import Callable, Sequence

from returnci.core.results import (
    Drawn,
    Interval,
    Overview,
    Quantile,
    Range,
    Report,
    Spread,
    Statistics,
)
from returnci.output import cause_sections, text
from returnci.output.writer import Rows, Writer

_NOTES, _DRIVERS = 4, 3  # Looks only: the most notes and parameters in a summary.
CVAR = "CVaR, the conditional value at risk, is the average over the worst runs."
_ABOUT = {
    "model": "the model as given",
    "approximation": "an approximate model, and not the real system",
    "environment": "the system that produced the data",
}
_SPREAD = (
    "More runs average chance away, but only better knowledge narrows the parameters' part of "
    "the variance. A parameter's share is how much of that part would go, on average, if its "
    "value were known. The shares overlap where parameters move together, and fall short of "
    "the whole where they interact. They are estimates, and not part of the guarantee."
)


def of_run(report: Report, out: Writer) -> None:
    details, setting = report.details, report.details.setting
    out.headline(answer(report), report.notes)
    bad = cause_sections.briefly(details.causes, setting) if details.causes else ""
    facts = {"CVaR": _worst(report), "Mean": mean(report), "Spread": _spread(report.parameters)}
    facts |= {"Runs": runs(details.drawn), "Bad runs": "" if out.whole else bad}
    out.facts(facts | {"Assumes": assumed(report), "Model": text.described(setting)})
    if out.whole and details.worst:
        out.prose(CVAR, "aside")
    shows = "The guarantee, beside the runs and the other methods' intervals."
    lacks = "Why nothing is guaranteed, and any runs in the order in which they were given."
    out.figure("returns", lacks if report.withheld else shows)
    out.assumptions(report.best.assumptions)
    if not report.withheld:
        _levels(report, out)
    out.section("Notes")
    out.remarks(report.notes, _NOTES)
    if report.withheld:
        return
    if out.whole:
        if report.parameters and report.parameters.drivers:
            out.section("Where the spread comes from")
            out.prose(_SPREAD)
            out.figure("drivers", "How much of the variance comes from which parameters.")
        cause_sections.in_full(details.causes or details.no_causes, setting, out)
    out.section("From other starts")
    out.table(_starts(report))
    _methods(report, out)


def of_interval(interval: Interval, out: Writer) -> None:
    ends = "none" if interval.withheld else text.spanning(*text.ends(interval))
    out.headline(f"Interval: {ends}", interval.notes)
    out.facts({"Method": interval.method, "About": _ABOUT[interval.about]})
    promise = " ".join(text.promise(interval))
    out.facts({"Promise": promise, "Assumes": " ".join(interval.assumptions)})
    out.remarks(interval.notes)


def of_distribution(law: Overview, out: Writer) -> None:
    out.headline(f"The distribution of the {text.quantity(law.label, law.unit)}", law.notes)
    centre, std = (text.grouped(text.number(each, law.std)) for each in (law.mean, law.std))
    facts = {"Mean": centre, "Standard deviation": std, "About": _ABOUT[law.about]}
    out.facts(facts | {"Assumes": " ".join(law.assumptions)})
    out.table(_quantiles(law.quantiles, law.std, law.unit))
    out.remarks(law.notes)


def answer(report: Report) -> str:
    details = report.details
    return text.headline(details.setting, report.best, details.extremes, text.rows_of(report))


def assumed(report: Report) -> str:
    terms = () if report.withheld else report.best.assumptions
    return " ".join(terms[:1] if report.details.known_law else terms)


def _worst(report: Report) -> str:
    if (found := report.details.worst) is None:
        return ""
    tail = text.tail(found.sign < 0, found.share)
    grid = " on the grid" if report.details.gridded and found.about != "model" else ""
    level = found.share if found.sign < 0 else 1 - found.share
    askable = not found.met and not report.quantiles and 1e-6 <= found.share < 0.5
    more = f"; `quantiles: [{level:.12g}]` works harder on it" if askable else ""
    bounds = text.amount(text.between(*risk_ends(report, found.cvar)), report.details.setting)
    return f"the mean of the {tail} of outcomes{grid} is {bounds}{more}"


def risk_ends(report: Report, bounds: Range) -> tuple[str, str]:
    return text.down(bounds.low, _scale(report)), text.up(bounds.high, _scale(report))


def _scale(report: Report) -> float:
    """It gives other returns the digits of the best interval."""
    width = report.best.high - report.best.low
    return width if 0 < width < math.inf else report.std


def mean(report: Report) -> str:
    details = report.details
    if not details.known_law:
        return ""
    if math.isnan(report.mean):
        return "does not exist"
    centre = text.amount(text.number(report.mean, report.std), details.setting)
    std = text.amount(text.number(report.std), details.setting)
    grid, estimate = " on the grid" * details.gridded, " (estimates)" * details.estimated
    return f"{centre}{grid}, with a standard deviation of {std}{estimate}"


def _spread(found: Spread | None) -> str:
    if found is None or math.isnan(found.share_of_variance):
        return ""
    if not found.drivers:
        return "the mean is the same whatever the parameters are"
    own, drivers = found.share_of_variance, found.drivers
    short = text.cutter(each.name for each in drivers)
    source = "the parameters" if len(drivers) > 1 else f"the parameter {short(drivers[0].name)}"
    words = f"{portion(own)} of the variance comes from {source}, and the rest from chance"
    if len(drivers) > 1:
        leading = (f"{short(each.name)} {portion(each.share)}" for each in drivers[:_DRIVERS])
        words += f"; shares of their part: {', '.join(leading)}"
    return f"{words} (estimates)"


def portion(share: float) -> str:
    """Only all is 100%."""
    whole = f"{share:.0%}"
    return {"100%": "over 99%", "0%": "under 1%"}.get(whole, whole) if 0 < share < 1 else whole


def runs(drawn: Drawn | None) -> str:
    if drawn is None:
        return ""
    returns, count = drawn.returns, f"{drawn.runs:,}"
    if len(returns) == 0:
        return f"{count}, none of them finished"
    if len(returns) < drawn.runs:
        count += f", of which {len(returns):,} finished"
    figures = returns.mean(), returns.min(), returns.max()
    shown = (text.grouped(text.number(float(x), returns.std())) for x in figures)
    return "{}; mean {}, least {}, greatest {}".format(count, *shown)


def _levels(report: Report, out: Writer) -> None:
    setting, chances = report.details.setting, []
    out.section("Other levels and horizons")
    if report.confidence is not None:
        out.prose(f"With {text.sure(report.confidence, setting.draws)}, all at once:")
    for each in report.thresholds:
        limit = text.amount(text.exact(each.threshold), setting)
        chances.append(f"P({setting.label} < {limit}) {text.chance(each.low, each.high)}")
    out.items(chances)
    grid = report.details.gridded and any(each.about != "model" for each in report.quantiles)
    out.table(_quantiles(report.quantiles, _scale(report), setting.unit, " (grid)" * grid))
    below = "The probability of ending below each amount. The scale stretches both tails."
    out.figure("distribution", below)
    out.figure("fan", "How the guarantee changes with the horizon.")


def _quantiles(levels: Sequence[Quantile], scale: float, unit: str, grid: str = "") -> Rows:
    headings = text.quantity("quantile", unit), text.quantity("CVaR", unit)
    rows = [[f"level{grid}", *headings, "the mean of the"]]
    for each in levels:
        ends = ((text.down(x.low, scale), text.up(x.high, scale)) for x in (each, each.cvar))
        tail = text.tail(each.level <= 0.5, min(each.level, 1 - each.level))
        rows.append([text.exact(each.level), *(text.spanning(*pair) for pair in ends), tail])
    return rows


def _starts(report: Report) -> Rows:
    """The guarantee from each state, if there are several.

    One scale serves a column, and it is that of the same numbers elsewhere in the summary.
    """
    columns = report.details.tables.get("states", {})
    if len(columns.get("floor", columns.get("ceiling", ()))) <= 1:
        return []
    spread = report.std or min(filter(None, columns["std"]), default=0.0)
    width = report.best.high - report.best.low or spread
    title = "start cell (grid)" if report.details.gridded else "start state"
    cells = {title: list(map(text.cutter(columns["state"]), columns["state"]))}
    shown: list[tuple[str, Callable[[float, float], str], float]] = [
        ("value", text.number, spread),
        ("mean", text.number, spread),
        ("std", text.number, 0),
        ("floor", text.down, width),
        ("ceiling", text.up, width),
    ]
    for name, show, scale in shown:
        numbers = columns.get(name, [math.nan] * len(cells[title]))
        cells[name] = ["-" if math.isnan(x) else text.grouped(show(x, scale)) for x in numbers]
    if cells["mean"] == cells["value"]:
        del cells["mean"]
    return [list(cells), *zip(*cells.values(), strict=True)]


def _methods(report: Report, out: Writer) -> None:
    best, details, among = report.best, report.details, text.rows_of(report)
    narrowest, grid = best.high - best.low, " (grid)" * details.gridded

    def cells(ends: Interval | Range) -> list[str]:
        width = ends.high - ends.low
        comparable = 1e-9 * abs(best.high) < narrowest and width < math.inf
        multiple = f"{width / narrowest:,.2f}" if comparable else "-"
        return [*map(text.grouped, (*text.ends(ends, among), text.up(width))), multiple]

    ends = (text.quantity(name, details.setting.unit) for name in ("low", "high"))
    rows, split = [["method", *ends, "width", "x best", "radius", "coverage"]], []
    for name, each in report.intervals.items():
        covered = report.simulation.coverage.get(name)
        radius, share = text.up(each.radius), "-" if covered is None else text.share(covered)
        rows.append([text.method(each, best), *cells(each), text.grouped(radius), share])
        if each.chance is not None:
            parts = f"{text.number(each.chance)} for chance and {text.number(each.missing_data)}"
            split.append(f"the radius of {name} is {parts} for missing data")
    out.section("Methods")
    out.table([*rows, [f"possible range{grid}", *cells(report.range), "-", "-"]])
    facts = {"Exact": text.exact_ends(best, among), "Theorem 6": "; ".join(split)}
    if report.value is not None and details.known_law:
        value = text.amount(text.number(report.value, report.std), details.setting)
        facts["Value"] = f"{value} over an infinite horizon{grid}"
    if known := statistics(report.statistics):
        facts["Statistics"] = known + grid
    if count := report.simulation.trajectories:
        facts["Coverage"] = f"share of {count:,} simulated runs of {details.check.simulated}"
    out.facts(facts)
    for why in dict.fromkeys(report.skipped.values()):
        names = [name for name, reason in report.skipped.items() if reason == why]
        out.prose(f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} skipped: {why}")
    out.figure("trajectories", "Simulated runs, within the band of each concentration theorem.")
    out.figure("features", "The deviations of the features, on which the linear method rests.")


def statistics(found: Statistics) -> str:
    names = {"K": "K", "sigma": "sigma", "nu": "nu", "v_max": "V_max", "h": "h"}
    names |= {"weight_norm": "|w|", "K_phi": "K_phi", "sigma_phi": "sigma_phi"}
    known = {name: getattr(found, key) for key, name in names.items()}
    return ", ".join(f"{name} {text.number(v)}" for name, v in known.items() if v is not None)
