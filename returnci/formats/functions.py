"""A user's features, functions, policies and weights for `fit`, from CSV files of labelled rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from returnci.core import limits as sizes
from returnci.core.errors import EntryError, InputError, listing, quote
from returnci.formats.csv_file import read_csv
from returnci.formats.numerals import Cells
from returnci.learning import limits
from returnci.learning.target import Target
from returnci.model.labels import Label, encode, find
from returnci.model.policy import from_entries
from returnci.numerics.segments import Floats, Ints, Mask


def _read(path: Path, required: Sequence[str], optional: Sequence[str], *key: str) -> Cells:
    try:
        return read_csv(path, required, optional, "fit")
    except InputError as error:
        raise InputError(str(error), "fit", *key) from None


def _refuse(cells: Cells, wrong: Mask, column: str, problem: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise cells.fault(row, column, f"{quote(cells.columns[column][row])} {problem}")


def _positions(cells: Cells, column: str, labels: Sequence[Label]) -> Ints:
    found = find(cells.labels(column), labels)
    _refuse(cells, found < 0, column, f"is not in the model. Use one of {listing(labels)}.")
    return found


def _groups(cells: Cells, column: str) -> tuple[int, Ints]:
    names, (codes,) = encode(cells.labels(column))
    _refuse(
        cells, codes >= limits.FUNCTIONS, column, f"is too many: give {limits.FUNCTIONS:,} at most."
    )
    return len(names), codes


def _filled(cells: Cells, column: str, shape: tuple[int, int], at: tuple[Ints, Ints]) -> Floats:
    numbers, table = cells.numbers(column), np.zeros(shape)
    _refuse(cells, np.abs(numbers) > sizes.REWARD, column, "is too large. Rescale the numbers.")
    repeated = np.ones(len(numbers), dtype=bool)
    repeated[np.unique(np.ravel_multi_index(at, shape), return_index=True)[1]] = False
    _refuse(cells, repeated, "state", "repeats an earlier row. Keep one.")
    table[at] = numbers
    return table


def read_functions(path: Path, target: Target, column: str, *key: str) -> Floats:
    """(S, m), from the columns state, `column` and value. What is left out is 0."""
    cells, states = _read(path, ("state", column, "value"), (), *key), target.mdp.states
    count, which = _groups(cells, column)
    return _filled(
        cells, "value", (len(states), count), (_positions(cells, "state", states), which)
    )


def read_weights(path: Path, target: Target) -> Floats:
    """(A, S). A pair that is left out has no weight."""
    cells, mdp = _read(path, ("state", "action", "weight"), (), "vaml", "weights"), target.mdp
    at = _positions(cells, "action", mdp.actions), _positions(cells, "state", mdp.states)
    _refuse(cells, cells.numbers("weight") < 0, "weight", "is negative. Give 0 or more.")
    weights = _filled(cells, "weight", (len(mdp.actions), len(mdp.states)), at) * target.available
    if not weights.any():
        raise InputError(f"{path}: no available pair has any weight. Give one a weight above 0.")
    return weights / weights.max()


def read_policies(path: Path, target: Target) -> Floats:
    """(n, A, S). A policy is uniform in a state that it leaves out."""
    cells = _read(path, ("policy", "state", "action"), ("probability",), "ve", "policies")
    count, which = _groups(cells, "policy")
    states, actions = cells.labels("state"), cells.labels("action")
    weighted = "probability" in cells.columns
    chances, tables = cells.numbers("probability") if weighted else np.ones(len(which)), []
    for index in range(count):
        rows = np.flatnonzero(which == index).tolist()
        try:
            named = [states[row] for row in rows], [actions[row] for row in rows]
            tables.append(target.table(from_entries(target.mdp, *named, chances[rows])))
        except EntryError as error:
            raise cells.fault(rows[error.index], None, error.problem) from None
    return np.stack(tables)
