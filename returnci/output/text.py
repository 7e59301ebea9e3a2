"""Numbers and sentences for people. An end of an interval is always rounded outward."""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any, TypeVar

from returnci.core.allowances import allowance
from returnci.core.findings import Finding
from returnci.core.results import About, Extremes, Interval, Range, Report, Setting

T = TypeVar("T")
# Only looks rest on the numbers in this file: an end is rounded outward at any number of digits.
_DIGITS = 5
# Numbers with more digits than this left of the point are written with an exponent.
_PLAIN = 15
AGAINST = "There is evidence against an assumption."
_LONGEST_NAME = 300
# Not the worst or the best, since a return may be a cost.
WORDS = {"floor": "the least possible return", "ceiling": "the greatest possible return"}
Among = Sequence[Interval | Range]  # the intervals that are shown together
Cut = Callable[[object], str]  # from a name to what is shown of it


def printable(text: str) -> str:
    """Show control characters as escapes, so that a user's text cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def labelled(note: str) -> str:
    severity = note.severity if isinstance(note, Finding) else ""
    return {"withholds": "Withheld: ", "warns": "Warning: "}.get(severity, "Note: ") + note


def asked(side: str, low: T, high: T) -> list[T]:
    """Of two things, one for each end, those for the ends that were asked for."""
    return {"lower": [low], "upper": [high]}.get(side, [low, high])


def cut(text: str, most: int = 24) -> str:
    text = " ".join(text.splitlines())
    return text if len(text) <= most else f"{text[: most - 3]}..."


def cutter(names: Iterable[object], most: int = 24, grow: bool = True) -> Cut:
    """How to cut names that stand together, so that no two look alike.

    Their beginnings are shown, or else their ends. If neither will do, they may `grow`.
    """
    ways: list[Cut] = [
        lambda name: cut(str(name), most),
        lambda name: cut(str(name)[::-1], most)[::-1],
        lambda name: cut(str(name), _LONGEST_NAME if grow else most),
    ]
    texts = set(map(str, names))
    return max(ways, key=lambda way: len(set(map(way, texts))))


def filled(rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """A table under its header, without the columns that have nothing in them."""
    columns = [column for column in zip(*rows, strict=True) if set(column[1:]) - {"-"}]
    return list(zip(*columns, strict=True))


def as_json(document: Any) -> str:
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def _rounded(value: float, digits: int, rounding: str | None = None) -> str:
    if math.isinf(value):
        return str(value)
    # The shortest decimal that reads back as this float, so that 0.1 stays 0.1.
    number = Decimal(repr(float(value) + 0.0))
    if number.adjusted() < _PLAIN:
        # Every digit left of the point is kept. Rounding outward would move the last of them for
        # a mere ulp of padding, so it keeps a decimal too.
        digits = max(digits, number.adjusted() + (2 if rounding else 1))
    number = Context(prec=digits, rounding=rounding).normalize(number)
    return format(number, "f" if -5 < number.adjusted() < _PLAIN else "e")


def _digits(value: float, scale: float) -> int:
    """Enough to resolve `scale` beside the value, unless it is mere padding."""
    if not (0 < scale < math.inf and math.isfinite(value) and abs(value) > scale):
        return _DIGITS
    extra = math.ceil(math.log10(min(abs(value) / scale, 1e300)))
    return _DIGITS - 1 + extra if extra <= 9 else _DIGITS + 2


def number(value: float | None, scale: float = 0.0, digits: int | None = None) -> str:
    return "-" if value is None else _rounded(value, digits or _digits(value, scale))


def exact(value: float) -> str:
    """A user's own number, with all its digits."""
    return _rounded(value, 17)


def down(value: float, scale: float = 0.0) -> str:
    way = allowance("text: rounding down", ROUND_FLOOR, unpaid=None)
    return _rounded(value, _digits(value, scale), way)


def up(value: float | None, scale: float = 0.0) -> str:
    way = allowance("text: rounding up", ROUND_CEILING, unpaid=None)
    return "-" if value is None else _rounded(value, _digits(value, scale), way)


def rows_of(report: Report) -> list[Interval | Range]:
    return [*report.intervals.values(), report.range]


def _width_at(end: float, rows: Among) -> float:
    """That of the narrowest row with this end, so that a number reads the same in all of them."""
    sharing = (row for row in rows if math.isclose(row.low, end) or math.isclose(row.high, end))
    return min((row.high - row.low for row in sharing if row.high > row.low), default=0.0)


def ends(interval: Interval | Range, among: Among = ()) -> tuple[str, str]:
    low, high, rows = interval.low, interval.high, [interval, *among]
    return down(low, _width_at(low, rows)), up(high, _width_at(high, rows))


def confidence(delta: float) -> str:
    if delta < 1e-6:
        return f"1 - {delta!r}"
    way = allowance("text: rounding of the confidence", ROUND_FLOOR, unpaid=None)
    percent = Context(prec=10, rounding=way).multiply(100, 1 - Decimal(repr(delta)))
    return f"{percent.normalize():f}%"


def percent(probability: float) -> str:
    return f"{(100 * Decimal(repr(probability))).normalize():f}%"


def chance(low: float, high: float) -> str:
    """What is known of a probability."""
    if high == 0 or low == 1:
        return f"is {high:g}"
    scale = high - low if high - low > 1e-9 * high else 0.0
    least, most = down(low, 1000 * scale), up(high, 1000 * scale)
    return f"is at most {most}" if low <= 1e-30 * high else f"is between {least} and {most}"


def share(value: float) -> str:
    return f"{down(round(100 * value, 9))}%"


def discount(gamma: float) -> str:
    """Five digits of 1 - gamma are kept, so that a gamma near 1 is told from 1."""
    digits = 4 - math.floor(math.log10(1 - gamma)) if gamma < 1 else 1
    return f"gamma {gamma:.{min(digits, 16)}g}"


def span(setting: Setting) -> str:
    horizon = setting.horizon
    if setting.continuous:
        return "with no time limit" if math.isinf(horizon) else f"over a time of {horizon:,.12g}"
    return "with no step limit" if math.isinf(horizon) else f"over {plural(horizon, 'step')}"


def discount_and_span(setting: Setting) -> str:
    return f"{discount(setting.gamma)}, {span(setting)}"


def plural(count: float, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def grouped(figures: str) -> str:
    """A printed number, with its thousands separated."""
    return re.sub(r"^-?\d{4,}", lambda whole: f"{int(whole[0]):,}", figures)


def tail_share(share: float) -> str:
    return f"{100 * share:.4g}%" if share >= 1e-6 else f"{share:.4g}"


def tail(lowest: bool, share: float) -> str:
    return f"{'lowest' if lowest else 'highest'} {tail_share(share)}"


def amount(figures: str, setting: Setting) -> str:
    figures = grouped(figures)
    return f"{figures} {setting.unit}" if setting.unit else figures


def quantity(label: str, unit: str) -> str:
    """The heading of an axis or a table of returns."""
    return f"{label} ({unit})" if unit else label


def limit(gated: Any, setting: Setting) -> str:
    """That of a result with `at_least` or `at_most`."""
    return amount(exact(gated.at_most if gated.at_least is None else gated.at_least), setting)


def missing(gated: Any, setting: Setting) -> str:
    return f"{'rises above' if gated.at_least is None else 'falls below'} {limit(gated, setting)}"


def described(setting: Setting) -> str:
    if setting.summed and setting.gamma == 1:  # That is the default, and may not be the truth.
        return setting.model
    return "; ".join([setting.model, setting.policy, setting.start, discount(setting.gamma)])


def subject(setting: Setting, about: About) -> str:
    if setting.summed and math.isinf(setting.horizon):
        return f"the {setting.label} of one run"
    model = " of the approximate model" if about == "approximation" else ""
    summed = runs(setting.copies, shared=bool(cases(setting)))
    return f"the {setting.label} {summed}{model} {span(setting)}"


def runs(copies: int, shared: bool = False) -> str:
    """Runs that share a scenario or their parameters are not independent."""
    summed = f"summed across {how_many(copies)} {'' if shared else 'independent '}runs"
    return "of one run" if copies == 1 else summed


def how_many(copies: int) -> str:
    return f"{copies:,}" if copies else "a Poisson number of"


def cases(setting: Setting) -> str:
    counts = {"scenario": setting.scenarios, "draw": setting.draws}
    return ", ".join(plural(count, noun) for noun, count in counts.items() if count)


def covered(setting: Setting) -> list[str]:
    """What the probability covers besides chance, if anything."""
    unknown = [f"which of the {setting.scenarios:,} scenarios holds"] * bool(setting.scenarios)
    unknown += ["the uncertainty in the parameters"] * bool(setting.draws)
    return [f"That covers {', '.join(unknown)}, and chance."] if unknown else []


def sure(confidence: float, draws: int | None) -> str:
    return f"{percent(confidence)} confidence over the {f'{draws:,} draws' if draws else 'data'}"


def method(interval: Interval, best: Interval) -> str:
    """Its name, marked if it is the best, or is only about a grid where the best is not."""
    if interval.method == best.method:
        return f"{interval.method} (best)"
    return interval.method + (" (grid)" if interval.about == "approximation" != best.about else "")


def between(low: str, high: str) -> str:
    return grouped(low) if low == high else f"between {grouped(low)} and {grouped(high)}"


def spanning(low: str, high: str) -> str:
    return f"{grouped(low)} to {grouped(high)}"


def exact_ends(interval: Interval, among: Among = ()) -> str:
    """Where the inner ends put the exact quantiles."""
    places = []
    for name, low, high in (
        ("floor", interval.low, interval.inner_low),
        ("ceiling", interval.inner_high, interval.high),
    ):
        if low is not None and high is not None:
            width = _width_at(low if name == "floor" else high, [interval, *among])
            places.append(f"the {name} is {between(down(low, width), up(high, width))}")
    return "; ".join(places)


def headline(setting: Setting, best: Interval, extremes: Extremes, among: Among = ()) -> str:
    """The sentence that answers the question, and says so when an end establishes nothing."""
    low, high = ends(best, among)
    high = amount(high, setting)
    what = subject(setting, best.about)
    if best.withheld:
        return f"Nothing was established about {what}. {AGAINST}"
    wanted = asked(setting.side, "floor", "ceiling")
    kept = [name for name in wanted if extremes.get(name) != "empty"]
    if not kept:
        return f"Nothing was established about {what}: {_reason(wanted, best, among)}"
    claims = {"floor": f"is at least {amount(low, setting)}", "ceiling": f"is at most {high}"}
    claim = f"lies between {grouped(low)} and {high}" if len(kept) == 2 else claims[kept[0]]
    opening = f"With probability at least {confidence(setting.delta)}, {what} {claim}."
    remarks = *covered(setting), *promise(best), *on_extremes(setting, best, extremes, among)
    return " ".join([opening, *remarks])


def promise(best: Interval) -> list[str]:
    """Which of the two kinds of promise an interval from data makes."""
    if best.withheld:
        return []
    if best.confidence is not None:
        return [f"That holds with {sure(best.confidence, best._draws)}."]
    if best._draws:
        return [f"The probability is over the {best._draws:,} draws and the next run together."]
    if best.about == "environment" or best.method == "order_statistics":
        return ["That probability is over the data and the next run together."]
    return []


def on_extremes(setting: Setting, best: Interval, extremes: Extremes, among: Among) -> list[str]:
    """A sentence on each end that is at the end of the possible range."""
    alpha = exact(setting.alpha)
    return [
        f"The {name} is exact: it is {WORDS[name]}, whose probability is above {alpha}."
        if kind == "exact"
        else f"Nothing was established about the {name}: {_reason([name], best, among)}"
        for name, kind in extremes.items()
    ]


def _reason(names: Sequence[str], interval: Interval, among: Among) -> str:
    shown = dict(zip(WORDS, ends(interval, among), strict=True))
    what = ", and ".join(
        f"the {name} is {shown[name]}"
        if math.isinf(interval.low if name == "floor" else interval.high)
        else f"the {name}, {grouped(shown[name])}, is only {WORDS[name]}"
        for name in names
    )
    return f"{what}. {why_empty(names, interval)}"


def why_empty(names: Sequence[str], interval: Interval) -> str:
    if interval.about == "environment":
        return f"The data cannot rule out that returns so extreme are common, by {interval.method}."
    if interval._draws:
        return "The draws cannot rule out that returns so extreme are common."
    if interval.method != "sharp":
        return f"{interval.method} can prove no more here."
    width, low, high = interval.high - interval.low, interval.inner_low, interval.inner_high
    limits = []
    if "floor" in names and low is not None and math.isfinite(low):
        limits.append(f"no valid floor is above {up(low, width)}")
    if "ceiling" in names and high is not None and math.isfinite(high):
        limits.append(f"no valid ceiling is below {down(high, width)}")
    known = f"; {' and '.join(limits)}" if limits else ""
    return f"sharp could prove no more within its `tolerance` and `budget`{known}."
