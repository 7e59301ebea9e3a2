"""A table of runs to add up: each row has a `start`, and optionally a `count` and an `exposure`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from returnci.core import limits
from returnci.core.errors import InputError, listing
from returnci.formats.source import Readable, Source
from returnci.formats.table import read_table
from returnci.law.sums import Exposures

# What else people call the two optional columns. Left unread, either would change the answer.
_OTHER_NAMES = {
    "count": "n|num|number|qty|quantity|copies|units|loans|policies|patients|lives",
    "exposure": ".*(amount|balance|notional|principal|insured|assured).*|ead|size|value|weights?",
}


class Position(NamedTuple):
    """The runs from one start. `fault` makes an error that names where that start is given."""

    start: Any
    rows: Exposures
    fault: Callable[[str], InputError]


def read(given: Readable) -> tuple[list[Position], tuple[str, ...]]:
    """In the order of the table, and with notes. A start whose rows count for nothing has none."""
    table = read_table(Source.of(given, "copies"), ("start",), tuple(_OTHER_NAMES), aliases={})
    name, size = table.source.name, len(table.lines)
    if size > limits.PORTFOLIO_ROWS:
        problem = f"{name} has {size:,} rows, and the limit is {limits.PORTFOLIO_ROWS:,}."
        raise InputError(f"{problem} Round the exposures, and give each a `count`.", "copies")
    for part, names in _OTHER_NAMES.items():
        if part not in table.columns and (meant := table.others(names)):
            problem = f"column {listing(meant)} of {name} is not read. If it is the {part}"
            raise InputError(f"{problem}, call it `{part}`, and otherwise delete it.", "copies")
    starts, (start,) = table.encoded("start")
    count, exposure = (
        table.numbers(n) if n in table.columns else np.ones(size) for n in _OTHER_NAMES
    )
    table.refuse_cell(
        ~((count >= 0) & (count % 1 == 0)), "count", "must be a whole number, 0 or more."
    )
    sized = (exposure >= 1 / limits.FACTOR) & (exposure <= limits.FACTOR)
    table.refuse_cell(
        ~sized & (exposure != 0),
        "exposure",
        f"must be 0, or a number from {1 / limits.FACTOR:g} to {limits.FACTOR:g}. For a return "
        "of the opposite sign, use another start.",
    )
    count = np.where(sized, count, 0)
    if not 1 <= count.sum() <= limits.COPIES:
        problem = f"{name} has {count.sum():,.0f} runs with an exposure above 0."
        raise InputError(f"{problem} Give from 1 to {limits.COPIES:,}.", "copies")
    if len(starts) > limits.COPIED_STARTS:
        problem = f"{name} has {len(starts):,} different starts, and the limit is"
        raise InputError(f"{problem} {limits.COPIED_STARTS}. Put like runs in one class.", "copies")
    positions = []
    for first in np.sort(np.unique(start, return_index=True)[1]).tolist():
        own = (start == start[first]) & (count > 0)
        exposures, place = np.unique(exposure[own], return_inverse=True)
        rows = Exposures(exposures, np.bincount(place, count[own]).astype(float))
        positions.append(Position(starts[start[first]], rows, partial(table.fault, first, "start")))
    return positions, table.notes
