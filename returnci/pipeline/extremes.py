"""Which ends of an interval are only those of the possible range, and whether they must be."""

import math
from typing import Literal

from returnci.bounds.subject import UNBOUNDED
from returnci.core.results import Extremes, Interval, Range


def _same(first: float, second: float) -> bool:
    """Up to the padding for rounding and for underflow. Only wording rests on the tolerances."""
    return math.isclose(first, second, rel_tol=1e-11, abs_tol=1e-190)


def extremes(interval: Interval, side: str, possible: Range | None = None) -> Extremes:
    """`possible` is by default the range that the method clipped its ends to."""
    possible = possible or interval._possible or UNBOUNDED
    ends = {}
    if side != "upper" and (interval.low <= possible.low or _same(interval.low, possible.low)):
        ends["floor"] = interval.low, interval.inner_low
    if side != "lower" and (interval.high >= possible.high or _same(interval.high, possible.high)):
        ends["ceiling"] = interval.high, interval.inner_high
    found: dict[str, Literal["exact", "empty"]] = {}
    for name, (end, inner) in ends.items():
        atom = name in interval._on_atoms or (inner is not None and _same(inner, end))
        found[name] = "exact" if atom and math.isfinite(end) else "empty"
    return {} if _same(possible.low, possible.high) else found
