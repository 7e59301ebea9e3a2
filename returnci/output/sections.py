"""The parts of a summary, as plain words and rows, for the terminal, the page and a notebook."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from returnci.core.results import (
    Causes,
    Columns,
    Drawn,
    Interval,
    Move,
    Place,
    Quantile,
    Range,
    Report,
    Setting,
    Spread,
    Statistics,
)
from returnci.output import text

NOTES = 4  # Looks only: the most notes in a summary, besides the findings.
_DRIVERS = 3  # Looks only: the parameters named in a summary.
_ROUGH = 3  # Looks only: the causes of bad runs are estimates, and are worth no more digits.


def answer(report: Report) -> str:
    details = report.details
    return text.headline(details.setting, report.best, details.extremes, text.rows_of(report))


def lead(report: Report) -> dict[str, str]:
    """The figures that go with the guarantee. One that does not exist is empty."""
    return {
        "CVaR": _worst(report),
        "Mean": _mean(report),
        "Spread": spread(report.parameters),
        "Runs": runs(report.details.drawn),
    }


def _mean(report: Report) -> str:
    details = report.details
    if not details.known_law:
        return ""
    if math.isnan(report.mean):
        return "does not exist"
    mean = text.amount(text.number(report.mean, report.std), details.setting)
    std = text.amount(text.number(report.std), details.setting)
    grid = " on the grid" if details.gridded else ""
    estimate = " (estimates)" if details.estimated else ""
    return f"{mean}{grid}, with a standard deviation of {std}{estimate}"


def spread(found: Spread | None) -> str:
    if found is None or math.isnan(found.share_of_variance):
        return ""
    if not found.drivers:
        return "the mean is the same whatever the parameters are"
    own, drivers = found.share_of_variance, found.drivers
    source = "the parameters" if len(drivers) > 1 else f"the parameter {text.cut(drivers[0].name)}"
    words = f"{portion(own)} of the variance comes from {source}, and the rest from chance"
    if len(drivers) > 1:
        leading = (f"{text.cut(each.name)} {portion(each.share)}" for each in drivers[:_DRIVERS])
        words += f"; shares of their part: {', '.join(leading)}"
    return f"{words} (estimates)"


def portion(share: float) -> str:
    """Only all is 100%."""
    whole = f"{share:.0%}"
    return {"100%": "over 99%", "0%": "under 1%"}.get(whole, whole) if 0 < share < 1 else whole


def terms(report: Report) -> dict[str, str]:
    """What the guarantee is about, and what it rests on."""
    details, assumed = report.details, report.best.assumptions
    assumes = assumed[0] if details.known_law else " ".join(assumed)
    return {"Assumes": "" if report.withheld else assumes, "Model": described(details.setting)}


def thresholds(report: Report) -> list[str]:
    setting = report.details.setting
    return [
        f"P({setting.label} < {text.amount(text.exact(each.threshold), setting)}) "
        f"{text.chance(each.low, each.high)}"
        for each in report.thresholds
    ]


def sureness(report: Report) -> str:
    """The heading of thresholds and quantiles that come from data."""
    if report.confidence is None:
        return ""
    over = text.evidence(report.details.setting.draws)
    return f"With {text.percent(report.confidence)} confidence over {over}, all at once:"


def starts(report: Report) -> list[Sequence[str]]:
    """The guarantee from each state, if there are several."""
    states = report.details.tables.get("states", {})
    if len(states.get("floor", states.get("ceiling", ()))) <= 1:
        return []
    return _states(report, states, "start cell (grid)" if report.details.gridded else "start state")


def workings(report: Report) -> dict[str, str]:
    """What goes with the table of methods."""
    details, grid = report.details, " (grid)" if report.details.gridded else ""
    facts = {
        "Exact": text.exact_ends(report.best, text.rows_of(report)),
        "Theorem 6": _split(report),
    }
    if report.value is not None and details.known_law:
        value = text.amount(text.number(report.value, report.std), details.setting)
        facts["Value"] = f"{value} over an infinite horizon{grid}"
    if known := statistics(report.statistics):
        facts["Statistics"] = known + grid
    if count := report.simulation.trajectories:
        facts["Coverage"] = f"share of {count:,} simulated runs of {details.check.simulated}"
    return facts


def skipped(report: Report) -> list[str]:
    """A sentence for each reason."""
    by_reason: dict[str, list[str]] = {}
    for method, why in report.skipped.items():
        by_reason.setdefault(why, []).append(method)
    return [
        f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} skipped: {why}"
        for why, names in by_reason.items()
    ]


def statistics(found: Statistics) -> str:
    names = {"K": "K", "sigma": "sigma", "nu": "nu", "v_max": "V_max", "h": "h"}
    names |= {"weight_norm": "|w|", "K_phi": "K_phi", "sigma_phi": "sigma_phi"}
    known = {name: getattr(found, key) for key, name in names.items()}
    return ", ".join(f"{name} {text.number(v)}" for name, v in known.items() if v is not None)


def described(setting: Setting) -> str:
    if setting.summed and setting.gamma == 1:  # That is the default, and may not be the truth.
        return setting.model
    return "; ".join([setting.model, setting.policy, setting.start, text.discount(setting.gamma)])


def methods(report: Report) -> list[Sequence[str]]:
    best = report.best
    narrowest = best.high - best.low

    def cells(ends: Interval | Range) -> tuple[str, ...]:
        width = ends.high - ends.low
        comparable = 1e-9 * abs(best.high) < narrowest and width < math.inf
        multiple = f"{width / narrowest:,.2f}" if comparable else "-"
        printed = *text.ends(ends, text.rows_of(report)), text.up(width)
        return *map(text.grouped, printed), multiple

    ends = (text.quantity(name, report.details.setting.unit) for name in ("low", "high"))
    rows: list[Sequence[str]] = [("method", *ends, "width", "x best", "radius", "coverage")]
    for name, interval in report.intervals.items():
        covered = report.simulation.coverage.get(name)
        radius, share = text.up(interval.radius), "-" if covered is None else text.share(covered)
        rows.append((text.method(interval, best), *cells(interval), text.grouped(radius), share))
    grid = " (grid)" if report.details.gridded else ""
    return [*rows, (f"possible range{grid}", *cells(report.range), "-", "-")]


def _states(
    report: Report, columns: Mapping[str, Sequence[Any]], title: str
) -> list[Sequence[str]]:
    """One scale serves a column, and it is that of the same numbers elsewhere on the page."""
    spread = report.std or min(filter(None, columns["std"]), default=0.0)
    width = report.best.high - report.best.low or spread
    shown: dict[str, Callable[[float], str]] = {
        "value": lambda x: text.number(x, spread),
        "mean": lambda x: text.number(x, spread),
        "std": text.number,
        "floor": lambda x: text.down(x, width),
        "ceiling": lambda x: text.up(x, width),
    }
    cells = {title: [text.printable(text.cut(str(state))) for state in columns["state"]]}
    for name, show in shown.items():
        if name in columns:
            cells[name] = [
                "-" if math.isnan(number) else text.grouped(show(number))
                for number in columns[name]
            ]
    if cells["mean"] == cells["value"]:
        del cells["mean"]
    return [list(cells), *zip(*cells.values(), strict=True)]


def _split(report: Report) -> str:
    return "; ".join(
        f"the radius of {name} is {text.number(each.chance)} for chance and "
        f"{text.number(each.missing_data)} for missing data"
        for name, each in report.intervals.items()
        if each.chance is not None
    )


def risk_ends(report: Report, bounds: Quantile | Range) -> tuple[str, str]:
    """With the digits of the best interval."""
    return text.down(bounds.low, _scale(report)), text.up(bounds.high, _scale(report))


def _scale(report: Report) -> float:
    width = report.best.high - report.best.low
    return width if 0 < width < math.inf else report.std


def quantiles(report: Report) -> list[Sequence[str]]:
    grid = " (grid)" if report.details.gridded and report.quantiles[0].about != "model" else ""
    return quantile_rows(report.quantiles, _scale(report), report.details.setting.unit, grid)


def quantile_rows(
    levels: Sequence[Quantile], scale: float, unit: str, grid: str = ""
) -> list[Sequence[str]]:
    headings = text.quantity("quantile", unit), text.quantity("CVaR", unit)
    rows: list[Sequence[str]] = [(f"level{grid}", *headings, "the mean of the")]
    for each in levels:
        tail = "lowest" if each.level <= 0.5 else "highest"
        pairs = [(text.down(x.low, scale), text.up(x.high, scale)) for x in (each, each.cvar)]
        bounds = (" to ".join(map(text.grouped, pair)) for pair in pairs)
        share = text.tail_share(min(each.level, 1 - each.level))
        rows.append((text.exact(each.level), *bounds, f"{tail} {share}"))
    return rows


def _worst(report: Report) -> str:
    if (found := report.details.worst) is None:
        return ""
    low, high = risk_ends(report, found.cvar)
    tail = f"{'lowest' if found.sign < 0 else 'highest'} {text.tail_share(found.share)}"
    grid = " on the grid" if report.details.gridded and found.about != "model" else ""
    level = found.share if found.sign < 0 else 1 - found.share
    askable = not found.met and not report.quantiles and 1e-6 <= found.share < 0.5
    more = f"; `quantiles: [{level:.12g}]` works harder on it" if askable else ""
    bounds = text.amount(text.between(low, high), report.details.setting)
    return f"the mean of the {tail} of outcomes{grid} is {bounds}{more}"


def runs(drawn: Drawn | None) -> str:
    if drawn is None:
        return ""
    returns, count = drawn.returns, f"{drawn.runs:,}"
    if len(returns) == 0:
        return f"{count}, none of them finished"
    if len(returns) < drawn.runs:
        count += f", of which {len(returns):,} finished"
    figures = {"mean": returns.mean(), "least": returns.min(), "greatest": returns.max()}
    shown = (
        f"{name} {text.grouped(text.number(float(x), returns.std()))}"
        for name, x in figures.items()
    )
    return f"{count}; {', '.join(shown)}"


def rough(value: float) -> str:
    return "-" if math.isnan(value) else text.grouped(text.number(value, digits=_ROUGH))


def place(state: Place, most: int = 24) -> str:
    return "(end)" if state is None else text.cut(str(state), most)


def move_name(move: Move, most: int = 24) -> str:
    return f"{place(move.state, most)} -> {place(move.next_state, most)}"


def gap(causes: Causes, setting: Setting) -> str:
    apart = causes.bad_mean - causes.mean
    return (
        f"the worst {text.tail_share(causes.share)} of runs average about "
        f"{text.amount(rough(abs(apart)), setting)} {'below' if apart < 0 else 'above'} the mean"
    )


def leading_causes(causes: Causes, most: int) -> list[tuple[float, Move | None]]:
    """The greatest effects, each with its move. None stands for the start."""
    sign = math.copysign(1, causes.bad_mean - causes.mean)
    effects: list[tuple[float, Move | None]] = [(move.effect, move) for move in causes.moves]
    if sign * causes.start > 1e-6 * abs(causes.bad_mean - causes.mean):
        effects.append((causes.start, None))
    return sorted(effects, key=lambda each: -sign * each[0])[:most]


def cause_lines(causes: Causes, setting: Setting) -> list[str]:
    """The gap and its two greatest causes."""
    found = [f"{gap(causes, setting)} (an estimate, not part of the guarantee)"]
    for effect, move in leading_causes(causes, 2):
        part = f"{text.amount(rough(abs(effect)), setting)} of that is from"
        found.append(f"{part} {_described(move) if move else 'the state in which they start'}")
    return found


def _described(move: Move) -> str:
    if math.isclose(move.times_bad, move.times_usual, rel_tol=0.05) and not math.isclose(
        move.reward_bad, move.reward_usual, rel_tol=1e-6
    ):
        bad, usual = rough(move.reward_bad), rough(move.reward_usual)
        return f"the move {move_name(move)}, which pays {bad} in a bad run and {usual} on average"
    bad, usual = rough(move.times_bad), rough(move.times_usual)
    times = "once" if bad == "1" else f"{bad} times"
    return f"the move {move_name(move)}, made {times} in a bad run and {usual} on average"


def cause_rows(causes: Causes, setting: Setting, most: int) -> list[list[str]]:
    effect = text.quantity("effect", setting.unit)
    rows = [["move", effect, "times in a bad run", "times on average"]]
    for size, move in leading_causes(causes, most):
        times = [rough(move.times_bad), rough(move.times_usual)] if move else ["-", "-"]
        rows.append([move_name(move) if move else "the start", rough(size), *times])
    return rows


def cause_columns(causes: Causes) -> Columns:
    """A row for the start, then the states, then the moves. The end of a run is an empty cell."""
    rows: list[dict[str, Any]] = [
        {"cause": "start", "effect": causes.start},
        *({"cause": "state", "state": state, "effect": size} for state, size in causes.states),
        *({"cause": "move", **asdict(move)} for move in causes.moves),
    ]
    keys = ["cause", *(each.name for each in fields(Move))]
    return {key: [row.get(key) for row in rows] for key in keys}
