"""The sentence that answers the question, and says so when an end establishes nothing."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from returnci.core.results import Interval, Range, Report, Setting
from returnci.output import text

UNBOUNDED = Range(-math.inf, math.inf)
# Returns this near, for their size, differ only by the padding for rounding.
_SAME = 1e-11
# Ends are moved outward by less than this for products that underflow.
_UNDERFLOW = 1e-190


@dataclass(frozen=True)
class Extreme:
    """An end that was asked for, and is no better than the end of the possible range."""

    name: str  # "floor" or "ceiling"
    value: float
    inner: float | None
    exact: bool  # whether that very return is so likely that no method could do better

    @property
    def words(self) -> str:
        """Not the worst or the best, since a return may be a cost."""
        return f"the {'least' if self.name == 'floor' else 'greatest'} possible return"


def _same(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_SAME, abs_tol=_UNDERFLOW)


def _extreme(name: str, value: float, inner: float | None, notes: Sequence[str]) -> Extreme:
    """An atom shows in the inner end or, where the law is not listed, only in `sharp`'s note."""
    atom = re.compile(rf"(The {name} is \S+|An atom sets the {name}): the return is ")
    exact = (inner is not None and _same(inner, value)) or any(map(atom.match, notes))
    return Extreme(name, value, inner, exact and math.isfinite(value))


def extremes(interval: Interval, side: str, possible: Range) -> list[Extreme]:
    found: list[Extreme] = []
    if _same(possible.low, possible.high):  # There is only one return.
        return found
    if side != "upper" and (interval.low <= possible.low or _same(interval.low, possible.low)):
        found.append(_extreme("floor", interval.low, interval.inner_low, interval.notes))
    if side != "lower" and (interval.high >= possible.high or _same(interval.high, possible.high)):
        found.append(_extreme("ceiling", interval.high, interval.inner_high, interval.notes))
    return found


def empty(interval: Interval, side: str, possible: Range) -> list[Extreme]:
    """The ends that establish nothing."""
    return [end for end in extremes(interval, side, possible) if not end.exact]


def of_report(report: Report) -> str:
    best = report.best
    # The range of a grid is not that of the system behind it.
    possible = report.range if best.about == report.about else best._possible
    return answer(report.details.setting, best, possible or UNBOUNDED, text.rows_of(report))


def answer(
    setting: Setting, best: Interval, possible: Range, among: Sequence[Interval | Range] = ()
) -> str:
    low, high = text.ends(best, among)
    subject, shown = text.subject(setting, best.about), {"floor": low, "ceiling": high}
    failed = empty(best, setting.side, possible)
    claims = {"floor": f"is at least {low}", "ceiling": f"is at most {high}"}
    claims.pop({"lower": "ceiling", "upper": "floor"}.get(setting.side, ""), None)
    if len(failed) == len(claims):
        return f"Nothing was established about {subject}: {reason(failed, best, shown)}"
    for end in failed:
        del claims[end.name]
    claim = f"lies between {low} and {high}" if len(claims) == 2 else "".join(claims.values())
    opening = f"With probability at least {text.confidence(setting.delta)}, {subject} {claim}."
    return " ".join([opening, *remarks(setting, best, possible, shown)])


def remarks(setting: Setting, best: Interval, possible: Range, shown: dict[str, str]) -> list[str]:
    """A sentence on each end that is at the end of the possible range."""
    alpha = setting.delta / 2 if setting.side == "both" else setting.delta
    return [
        f"The {end.name} is exact: it is {end.words}, whose probability is above "
        f"{text.exact(alpha)}."
        if end.exact
        else f"Nothing was established about the {end.name}: {reason([end], best, shown)}"
        for end in extremes(best, setting.side, possible)
    ]


def reason(ends: Sequence[Extreme], interval: Interval, shown: dict[str, str]) -> str:
    what = ", and ".join(
        f"the {end.name} is {shown[end.name]}"
        if math.isinf(end.value)
        else f"the {end.name}, {shown[end.name]}, is only {end.words}"
        for end in ends
    )
    return f"{what}. {cause(ends, interval)}"


def cause(ends: Sequence[Extreme], interval: Interval) -> str:
    if interval.about == "environment":
        return f"The data cannot rule out that returns so extreme are common, by {interval.method}."
    if interval.method != "sharp":
        return f"{interval.method} can prove no more here."
    width = interval.high - interval.low
    limits = [
        f"no valid floor is above {text.up(end.inner, width)}"
        if end.name == "floor"
        else f"no valid ceiling is below {text.down(end.inner, width)}"
        for end in ends
        if end.inner is not None and math.isfinite(end.inner)
    ]
    known = f"; {' and '.join(limits)}" if limits else ""
    return f"sharp could prove no more within its `tolerance` and `budget`{known}."
