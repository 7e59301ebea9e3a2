"""A model from a table of outcomes: a CSV file, or rows in the config."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from returnci.core.errors import EntryError, InputError
from returnci.formats import formulas, strays
from returnci.formats.source import MODEL, Cells, Frame, Readable, Source
from returnci.formats.table import Table, percent_notes, read_table
from returnci.model.amounts import averaged, built, totals
from returnci.model.expressions import Valuation
from returnci.model.labels import lookalikes, repeats
from returnci.numerics.segments import Ints, Mask
from returnci.solver.rules import FinalReward
from returnci.systems.finite.model import Model

_REQUIRED = ("state", "next_state", "probability", "reward")
_FULL = ("state", "action", "next_state", "probability", "reward", "terminated")


def from_csv(
    path: Readable, terminal: Iterable[Any], start: Any, first_step: int | None = None
) -> Model:
    table = read_table(Source.of(path, *MODEL), _REQUIRED, ("action", "terminated"), ("step",))
    return _model(table, terminal, start, first_step)


def from_rows(
    rows: Sequence[Sequence[Any]],
    terminal: Iterable[Any],
    start: Any,
    valuation: Valuation | None = None,
) -> Model:
    names = _REQUIRED if len(rows[0]) == len(_REQUIRED) else _FULL
    for index, row in enumerate(rows):
        if len(row) not in ((4,) if names is _REQUIRED else (5, 6)):
            raise InputError(
                f"the row has {len(row)} items. Write [state, action, next_state, probability, "
                "reward] and optionally terminated, or leave the action out of every row.",
                *("model", "rows", index),
            )
    columns = zip(*([*row, False][: len(names)] for row in rows), strict=True)
    source = Source(Frame((), (), "table"), key=("model", "rows"), valuation=valuation)
    cells = dict(zip(names, map(Cells.of, columns), strict=True))
    return _model(Table(source, cells, np.arange(len(rows)), ""), terminal, start, None)


def _model(table: Table, terminal: Iterable[Any], start: Any, first_step: int | None) -> Model:
    ended = table.flags("terminated") if "terminated" in table.columns else None
    if ended is not None:
        table = table.filled("next_state", "state", ended)
    valuation = table.source.valuation or Valuation()
    table = replace(table, source=replace(table.source, valuation=valuation))
    typed = table.columns["probability"]
    table, rest = formulas.without_rest(table, "probability")
    probability, percent = formulas.values(table, "probability"), tuple[str, ...]()
    drawn = typed.where(valuation.is_drawn) if valuation.draws else np.zeros(len(rest), bool)
    if rest.any():
        group = _groups(table)
        twice = rest & (np.bincount(group, rest)[group] > 1)
        table.refuse(twice, "probability", "`rest` is there twice for one action. Keep one.")
        _refuse_repeats(table, group, ~rest & (np.bincount(group, rest)[group] > 0))
        probability = np.where(rest, formulas.left_by(totals(probability, group)), probability)
        drawn |= rest & (np.bincount(group, drawn)[group] > 0)
    elif probability.max() > 1 and not valuation.mentioned(*typed.pool):
        percent = percent_notes(probability[0], _groups(table), table.source.name)

    def beside(row: int) -> list[Any]:
        group = _groups(table)
        return list(typed.take(group == group[row]).pool)

    with table.locating():
        actions = table.labels("action") if "action" in table.columns else None
        mdp, cases = built(
            (table.labels("state"), actions, table.labels("next_state")),
            probability / 100 if percent else probability,
            formulas.amounts(table, "reward"),
            valuation,
            beside,
            drawn,
            terminated=ended,
            terminal=terminal,
            start=start,
            step=table.steps() if "step" in table.columns else None,
            first_step=first_step,
        )
    notes = (*table.notes, *percent, *lookalikes(mdp.states, "states"))
    notes += strays.among_outcomes(table, mdp)
    mdp = replace(mdp, reward_name=table.source.reward_name)
    return Model(mdp, table.source.name, notes=notes, cases=cases)


def _groups(table: Table) -> Ints:
    """The rows that share a number here make one distribution."""
    keys: list[Any] = table.encoded(*(n for n in ("state", "action") if n in table.columns))[1]
    keys += [np.nan_to_num(table.steps())] if "step" in table.columns else []
    return np.unique(keys, axis=1, return_inverse=True)[1].ravel()


def _refuse_repeats(table: Table, group: Ints, rows: Mask) -> None:
    """Beside `rest`, no sum shows a row that was pasted twice, or that is meant for another age."""
    # Rows with different probabilities may be two causes, unless an unread column sets them apart.
    parts = ("reward", "terminated", *(() if table.others() else ("probability",)))
    others = [cells.codes for name, cells in table.columns.items() if name.startswith(parts)]
    keys = [group, *table.encoded("next_state")[1], rows, *others]
    problem = (
        "an earlier row has the same outcome, and `rest` would hide a slip. Delete one, or if they "
        "add up, write them as one row with a probability such as 0.1 + 0.2."
    )
    table.refuse(rows & repeats(np.unique(keys, axis=1, return_inverse=True)[1]), None, problem)


def final_reward(given: Readable | Mapping[Any, Any], valuation: Valuation) -> FinalReward:
    def fault(row: int, problem: str) -> InputError:
        return table.fault(row, None, problem) if table else InputError(problem, "final_reward")

    states: Sequence[Any]
    if isinstance(given, Mapping):
        table, states, paid = None, list(given), formulas.by_state(given, valuation, "final_reward")
    else:
        source = replace(Source.of(given, "final_reward"), valuation=valuation)
        table = read_table(source, ("state", "reward"), aliases={"finalreward": "reward"})
        states, paid = table.labels("state"), formulas.amounts(table, "reward")
    try:
        cases, drawn = paid.means(valuation.count), paid if (paid.law >= 0).any() else None
    except EntryError as error:
        raise fault(error.index, error.problem) from None
    mean, notes = averaged(cases, valuation.weights), table.notes if table else ()
    return FinalReward(
        states, mean, fault, notes, cases if valuation.varies or not drawn else None, drawn
    )
