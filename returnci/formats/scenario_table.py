"""Scenarios, from a table with a column for each parameter or from a list in the config."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from returnci.core import limits
from returnci.core.errors import InputError, listing, quote
from returnci.formats import formulas
from returnci.formats.asides import Naming, naming
from returnci.formats.header import refuse_second_sheet, sheets_of
from returnci.formats.source import Cells, Frame, Source, term
from returnci.formats.table import Table, under
from returnci.model.expressions import NAME, Valuation
from returnci.model.labels import plain
from returnci.model.probability import misses_one
from returnci.numerics.segments import Floats

WEIGHT = "weight"
_TITLES = ("name", "scenario", "label", "description", "note", "notes", "comment")
_BEGINS_A_NUMBER = re.compile(r"\W*\d")
_VARIES = (
    "names a parameter that is drawn or that the scenarios change, and can name only fixed ones. "
    "Write a number, or derive this one under `parameters`."
)


def read(given: Path | Frame | Sequence[Mapping[str, Any]], known: Valuation) -> Table:
    """`known` has the names that `parameters` uses, and a column takes their letter case.

    A scenario in a list may leave out a parameter that is defined there.
    """
    if isinstance(given, Path | Frame):
        table = _from_file(replace(Source.of(given, "scenarios"), valuation=known))
    else:
        table = _from_list(given, known.needs)
    if len(table.lines) > limits.SCENARIOS:
        problem = f"there are {len(table.lines):,} scenarios, and the limit is {limits.SCENARIOS:,}"
        raise InputError(f"{problem}. Use fewer.", "scenarios")
    if WEIGHT in table.columns and (same := [n for n in known.named if n.lower() == WEIGHT]):
        problem = f"`{WEIGHT}` is a scenario's probability, and {quote(same[0])} is a parameter too"
        raise InputError(f"{problem}. Give the parameter another name.", "scenarios")

    def spelt(header: str) -> str:
        ours, theirs = (
            [name for name in names if name.lower() == header.lower()]
            for names in (known.named, table.headers.values())
        )
        return ours[0] if len(ours) == len(theirs) == 1 else header

    return replace(table, headers={part: spelt(name) for part, name in table.headers.items()})


def is_weight(header: str) -> bool:
    """Whether it is another name that people give the weights."""
    return bool(
        re.fullmatch(r"prob|probability|likelihood|count|freq|frequency|wg?t", plain(header))
    )


def _part(header: str) -> str:
    return WEIGHT if header.lower() == WEIGHT else term("value", header)


def _from_list(rows: Sequence[Mapping[str, Any]], defaults: Collection[str]) -> Table:
    names = dict.fromkeys(name for row in rows for name in row)
    for at, row in enumerate(rows):
        for name in names:
            if name not in row and name not in _TITLES and (name == WEIGHT or name not in defaults):
                problem = f"this lacks {quote(name)}, which another scenario has. Give it in each."
                raise InputError(problem, "scenarios", at)
    columns = {_part(n): Cells.of(str(row.get(n, n)) for row in rows) for n in names}
    source = Source(Frame((), (), "the scenarios"), key=("scenarios",))
    return Table(source, columns, np.arange(len(rows)), "", {_part(n): n for n in names})


def _from_file(source: Source) -> Table:
    """The header is the first of the rows that hold the most names."""

    def names(row: Sequence[str]) -> list[str]:
        return [cell.strip() for cell in row if NAME.fullmatch(cell.strip())]

    sheet = max(sheets_of(source), key=lambda each: len(names(each.header)))
    if not (found := names(sheet.header)):
        problem = "no row names any parameter. Give a header such as weight,pd."
        raise InputError(f"{source}: {problem}{sheet.hint}")
    refuse_second_sheet(source, sheet, lambda row: set(names(row)) >= set(found))
    places = {_part(cell.strip()): at for at, cell in enumerate(sheet.header) if names([cell])}
    if len(places) < len(found):
        raise InputError(f"{sheet.place(source)}: two columns have the same name. Keep one.")
    table = under(source, sheet, places)
    last = np.arange(len(table.lines)) == len(table.lines) - 1
    for cells in (*table.columns.values(), *(cells for _, cells in table.unread)):
        if naming(cells[-1]) is Naming.CLEAR:
            problem = "may name a summary. Delete the row, or give its scenario another name."
            table.refuse(last, None, f"{quote(cells[-1])} {problem}")
    return table


def evaluated(
    table: Table, fixed: Valuation, named: Collection[str]
) -> tuple[dict[str, Floats], Floats, tuple[str, ...]]:
    """Each parameter's values, the weights, and notes. Cells may name what `fixed` gives a value.

    A column of words describes the scenarios, unless it is for a parameter that is `named`.
    """

    def varies(own: str, cell: str) -> bool:
        """A cell may name its own column, for the value under `parameters`."""
        names, others = fixed.mentioned(cell), {*table.headers.values()} - {own}
        return any(fixed.named[name] is None or name in others for name in names)

    table, found = replace(table, source=replace(table.source, valuation=fixed)), {}
    for part, name in table.headers.items():
        cells = table.columns[part]
        text = name.lower() in _TITLES or not cells.where(_BEGINS_A_NUMBER.match).any()
        try:
            table.refuse_cell(cells.worded(partial(varies, name)), part, _VARIES)
            found[WEIGHT if part == WEIGHT else name] = formulas.values(table, part)[0]
        except InputError:
            if part == WEIGHT or name in named or not text:
                raise
    for header in table.others():
        for name in {WEIGHT, *named} - set(found):
            if plain(name) in (plain(header), plain(header.partition("(")[0])):
                problem = f"{quote(header)} is no parameter's name. Call the column {quote(name)}"
                raise InputError(f"{table.source}: {problem}, or delete it.")
    given = found.pop(WEIGHT, None)
    if given is None:
        if meant := [name for name in table.others() if WEIGHT in name.lower() or is_weight(name)]:
            problem = f"column {listing(meant)} is not read. If it has the weights, call it"
            raise InputError(f"{problem} `{WEIGHT}`, and otherwise delete it.", "scenarios")
        return found, np.full(len(table.lines), 1 / len(table.lines)), table.notes
    table.refuse_cell(~((given >= 0) & (given <= limits.REWARD)), WEIGHT, "must be at least 0.")
    total, notes = given.sum(keepdims=True), table.notes
    if misses_one(total, np.array(len(given))).any():
        # Counts and percentages are shares of their sum, but 0.9 and 0.01 are a slip.
        if given.max() == 0 or given.min() < given.max() < 1:
            problem = f"the weights sum to {total[0]:.8g}. Make them sum to 1, or give counts."
            raise InputError(problem, "scenarios")
        notes += (f"The scenarios' weights sum to {total[0]:.8g}, and were divided by that.",)
    return found, given / total, notes
