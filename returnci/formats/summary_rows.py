"""Totals, means and the like among the rows of a log, a model, a policy or a table of values.

There a row names states, so a summary shows by naming none. A state may well be called `max`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from returnci.core.settings import to_float
from returnci.formats.summary_signs import EDGE, Naming, matches, naming
from returnci.numerics.segments import Ints

# The cells of a column that show whether it holds numbers. Enough to judge by, few for speed.
_SAMPLE = 100
_LABELS = ("state", "action", "next_state")
_AMOUNTS = ("probability", "reward", "value", "weight")


class Rows(NamedTuple):
    columns: Mapping[str, Sequence[str]]
    unread: Sequence[Sequence[str]]
    lines: Ints


def summary_rows(cells: Rows) -> set[int]:
    rows = len(cells.lines)
    found: set[int] = set()
    for end in (range(rows)[:EDGE], range(rows)[::-1][:EDGE]):
        for row in end:
            if not (_labelled(cells, row, at_end=True) or _adds_up(cells, row)):
                break
            found.add(row)
    for name in _LABELS:
        if "" in (column := cells.columns.get(name, ())):
            for row in (row for row, cell in enumerate(column) if not cell):
                if row not in found and not _labelled(cells, row, at_end=False):
                    break  # Any other empty cell is for the reader of the table to judge.
                found.add(row)
    return found if len(found) < rows else set()


def _is_number(cell: str) -> bool:
    return math.isfinite(to_float(cell.replace(",", ".")))


def _labelled(cells: Rows, row: int, at_end: bool) -> bool:
    """Whether the row names a statistic where a step would name its states."""
    least = Naming.POSSIBLE if at_end else Naming.CLEAR
    labels = [cells.columns[name][row].strip() for name in _LABELS if name in cells.columns]
    entered = cells.columns.get("next_state", ())
    for column in (*cells.columns.values(), *cells.unread):
        word = column[row]
        if any(column is cells.columns.get(name) for name in _AMOUNTS) and (
            naming(word) is not Naming.CLEAR
        ):
            continue  # In place of an amount, a word such as "error" is a missing number.
        if (named := naming(word)) < least or (word.strip() in labels and word in entered):
            continue
        if "" in labels and set(labels) <= {"", word.strip()}:
            return True
        alone = named is Naming.CLEAR or column.count(word) == 1
        if at_end and alone and _heads_figures(cells, row, column):
            return True
    return False


def _numbered(column: Sequence[str]) -> bool:
    """Whether a sample of the column has only numbers, apart from names of statistics."""
    others = [cell for cell in column[:: 1 + len(column) // _SAMPLE] if not naming(cell)]
    return bool(others) and all(map(_is_number, others))


def _heads_figures(cells: Rows, row: int, column: Sequence[str]) -> bool:
    """Whether a statistic's name in this column heads a full row of sums, means or the like."""
    state, entered = cells.columns["state"], cells.columns.get("next_state")
    if column is not state:
        return column is not cells.columns.get("action") and _numbered(column)
    if entered is None or not _is_number(entered[row]):
        return False
    if len(state) > EDGE and entered[row] not in state and entered.count(entered[row]) == 1:
        return True
    # At the top, it may be a state in which runs only start.
    return row > len(state) / 2 and state.count(state[row]) == 1 and _numbered(state)


def _adds_up(cells: Rows, row: int) -> bool:
    """Whether the last row names no state of the table, and only sums or averages its columns."""
    state = cells.columns["state"]
    if row != len(state) - 1 or row < 2:
        return False
    apart = cells.lines[row] > cells.lines[row - 1] + 1
    if state[row].strip() and not (apart and state.index(state[row]) == row):
        return False
    filled = [column for column in cells.columns.values() if column[row].strip()]
    if state[row].strip() and len(filled) < 3:
        return False  # Two small numbers may match by chance.
    for column in filled:
        *rest, last = (to_float(cell.replace(",", ".")) for cell in column)
        if not matches(column[row], last, np.array([sum(rest), sum(rest) / len(rest)])):
            return False
    return bool(filled)
