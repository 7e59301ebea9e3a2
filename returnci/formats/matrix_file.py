"""A Markov chain from a square table of probabilities, with a reward for each state."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from returnci.core.errors import EntryError, InputError, listing, quote
from returnci.formats import formulas
from returnci.formats.model_table import built
from returnci.formats.numerals import is_formula
from returnci.formats.source import Cells, Source
from returnci.formats.square import ROUNDING_AT_MOST, SAME, Square, is_rest, read_square
from returnci.formats.table import percent_notes
from returnci.model.amounts import Amounts, check_cells
from returnci.model.expressions import Valuation
from returnci.model.labels import Label, find, label, lookalikes, named, plain
from returnci.model.outcomes import SumError
from returnci.model.probability import misses_one
from returnci.numerics.segments import Floats, Mask
from returnci.systems.finite.model import Model

Timing = Literal["start", "end", "half"]
# The share of a step's reward that is that of the state left. These define `timing`.
_LEFT: dict[Timing, float] = {"start": 1.0, "end": 0.0, "half": 0.5}
_FLOAT_ROUNDING = 1e-12  # of a sum. It decides only what is refused.
_BY_ROWS = " If it is the columns that sum to 1, transpose the matrix."


def read_matrix(
    source: Source,
    rewards: str | Mapping[Label, Any] | None,
    timing: Timing,
    gamma: float,
    terminal: Sequence[Label],
    start: Any,
) -> Model:
    """`rewards` is None if the columns of `source` say which pays."""
    key = ("model", "columns", "reward") if rewards is None else ("model", "rewards")
    valuation = source.valuation or Valuation()
    square = read_square(replace(source, valuation=valuation), rewards, terminal)
    table, rows, columns = square.table, square.rows, list(square.columns)
    notes = _starting_rows(square, start)
    chances, rescaled = _chances(square, valuation)

    states = list(dict.fromkeys((*rows, *columns)))
    if isinstance(rewards, Mapping):
        paying, paid = list(rewards), formulas.by_state(rewards, valuation, *key)
    else:
        paying, paid = rows, formulas.amounts(table, "reward")
    _check_rewards(paying, paid, states, terminal, timing, key)
    if unpaid := [state for state in states if state not in paying and state not in terminal]:
        notes += (f"State {listing(unpaid)} has no reward listed, so it pays 0.",)
    kept = chances.any(axis=0) | square.where(is_rest) | square.where(valuation.is_drawn)
    kept[0] = kept[:, 0] = True  # Every state is in the model, and a row of zeros is refused.
    origin, target = np.nonzero(kept)
    # A terminal state is paid on entry, so nothing of it goes unearned.
    going = np.array([state not in terminal for state in rows])[origin]
    left = paid.take(find(rows, paying)[origin]).times(_LEFT[timing] * going)
    entered = paid.take(find(columns, paying)[target]).times((1 - _LEFT[timing]) * gamma * going)
    typed = np.array(list(map(square.typed, range(len(rows)))), dtype=object)[origin, target]
    cells = {
        "state": Cells.of(named(rows, origin)),
        "next_state": Cells.of(named(columns, target)),
        "probability": Cells.of(formulas.REST if is_rest(cell) else cell for cell in typed),
    }
    try:
        entries = replace(table, columns=cells, lines=table.lines[origin])
        mdp, cases = built(
            entries, chances[:, origin, target], left.plus(entered), terminal, start=start
        )
    except EntryError as error:
        problem = error.problem.replace(", action 0", "") + _BY_ROWS * isinstance(error, SumError)
        raise table.fault(int(origin[error.index]), None, problem) from None
    notes = (*table.notes, *rescaled, *notes, *lookalikes(mdp.states, "states"))
    return Model(mdp, source.name, notes=notes, cases=cases)


def _check_rewards(
    paying: Sequence[Label],
    paid: Amounts,
    states: Sequence[Label],
    terminal: Sequence[Label],
    timing: Timing,
    key: tuple[str, ...],
) -> None:
    for state, law, shift in zip(paying, paid.law, paid.shift.T, strict=True):
        if state not in states:
            problem = f"state {quote(state)} is not in the matrix. Use one of {listing(states)}."
            raise InputError(problem, *key)
        if law >= 0 and timing == "half" and state not in terminal:
            raise InputError(
                f"state {quote(state)} has a random reward, and `timing: half` would pay it in two "
                "halves, each drawn afresh, which hides some of its spread. Use `start` or `end`.",
                *("model", "timing"),
            )
        if (law >= 0 or shift.any()) and state in terminal and timing != "end":
            reward = "a random reward" if law >= 0 else f"the reward {max(shift, key=abs):g}"
            raise InputError(
                f"terminal state {quote(state)} has {reward}, but a run ends before "
                "it spends a step there. To pay it once, set `timing: end`, which pays "
                "every state on entry, or give it a row that leads to a new terminal state. To pay "
                "it for ever, take it out of `terminal` and give it a row that leads to itself.",
                *key,
            )


def _starting_rows(square: Square, start: Any) -> tuple[str, ...]:
    """A row with no column is a state in which runs can only begin, or else a misspelling."""
    table, rows, columns, further = square
    if not (absent := [state for state in rows if state not in columns]):
        return ()
    begins = {rows[0]} if start is None else set(rows)
    if isinstance(start, Mapping | str | int):
        begins = set(map(label, start if isinstance(start, Mapping) else [start]))
    # An index that counts the rows from 0, beside states that count from 1, names no state.
    if not columns or rows == list(range(len(columns))):
        begins = set()
    also = f" (the header has {listing(further)}, with no row)" if further else ""
    table.refuse_cell(
        np.array([state not in columns and state not in begins for state in rows]),
        "state",
        f"has a row but no column{also}. {SAME}, or name it in `start` if runs begin there.",
    )
    names = listing(absent)
    return (f"State {names} has a row but no column, so a run spends only its first step there.",)


def _chances(square: Square, valuation: Valuation) -> tuple[Floats, tuple[str, ...]]:
    """The probabilities with 0 for the rest of a row and no rounding left, and notes.

    Their shape is (cases, rows, columns), with one case if they are the same in all.
    """
    table, name, rest = square.table, square.table.source.name, square.where(is_rest)
    if "C" in valuation.named:
        problem = "C may be the parameter or the rest of the row. Rename the parameter."
        table.refuse(square.where(lambda cell: cell.strip() == "C").any(axis=1), None, problem)
    found, open_ended = square.values(*square.columns.values()), rest.any(axis=1)
    check_cells(max(map(len, found)), rest.size)
    given = np.stack(np.broadcast_arrays(*found), axis=-1)
    worked = square.where(partial(is_formula, valuation=valuation)).any(axis=1)
    # Only a row that is written in full can show that the numbers are percentages.
    full = np.where((open_ended | worked)[:, None], 0, given[0])
    notes = percent_notes(full.ravel(), np.indices(full.shape)[0].ravel(), name)
    whole = 100 if notes else 1
    if notes:  # Beside the rest, no sum would show that these were divided once too often.
        signed = square.where(lambda cell: "%" in cell).any(axis=1)
        problem = "other rows are percentages, and this may not be. Give each of those a % sign."
        table.refuse(open_ended & (worked | signed), None, problem)
    _refuse_rowless(square, given.sum(axis=2), whole, open_ended)
    chances = given / whole
    others = chances.sum(axis=2)
    for row, case in np.argwhere((open_ended & (others > 1 + _FLOAT_ROUNDING)).T):
        total = f"{others[case, row]:.8g}{valuation.where(case, square.typed(row))}"
        remedy = "Correct them, or if they are percentages, write each with a % sign."
        problem = f"the other probabilities sum to {total}, which leaves no rest. {remedy}"
        raise table.fault(row, None, problem)
    sums = others[0]
    # The model itself rescales the rows that are right to four decimals.
    missing = misses_one(sums, np.count_nonzero(chances[0], axis=1)) & ~(worked | open_ended)
    for row in np.flatnonzero(missing).tolist():
        allowed = min(square.rounding(row, 1 / whole), ROUNDING_AT_MOST)
        missing[row] = abs(sums[row] - 1) <= allowed + _FLOAT_ROUNDING
    if missing.any():
        chances[:, missing] /= sums[missing, None]
        notes += (
            f"In {name}, rounding to the printed digits leaves a sum up to "
            f"{np.abs(sums - 1)[missing].max():.2g} from 1 ({table.counting} "
            f"{listing(table.lines[missing].tolist())}). Each such row was divided by its sum, and "
            "the result holds for the matrix so rescaled.",
        )
    return chances, notes


def _refuse_rowless(square: Square, sums: Floats, whole: int, open_ended: Mask) -> None:
    """A column with no row may be a state, if it holds some of what the rows lack in any case."""
    for header in (each for each in square.further if plain(each) not in ("total", "sum", "check")):
        try:
            more = sums + square.values(square.further[header])[0]
        except InputError:
            continue
        one = 100 if np.median(np.abs(more - 100)) < 0.5 else whole  # as with 1 and 99
        # Beside "the rest" any small number would fit, so the column must fit in every row.
        fits = np.where(open_ended, more.max(axis=1, keepdims=True) <= 1.001 * one, sums > 0)
        square.table.refuse(
            np.max(fits & (np.abs(more - one) < np.abs(sums - one) - 1e-14 * one), axis=0),
            None,
            f"state {quote(header)} has a column but no row. {SAME}, or list it under "
            "`terminal` if it ends the run, or in `model.ignore` if it is no state.",
        )
