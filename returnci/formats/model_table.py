"""A model from a table of outcomes: a CSV file, or rows in the config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from returnci.core.errors import EntryError, InputError, listing
from returnci.formats.csv_file import read_csv
from returnci.formats.numerals import Cells
from returnci.model.labels import lookalikes
from returnci.model.mdp import MDP
from returnci.systems.finite.model import Model

_REQUIRED = ("state", "next_state", "probability", "reward")
_FULL = ("state", "action", "next_state", "probability", "reward", "terminated")


def from_csv(path: Path, terminal: Sequence[Any], start: Any) -> Model:
    cells = read_csv(path, _REQUIRED, ("action", "terminated"), "model")
    return _model(cells, path.name, terminal, start)


def from_rows(rows: Sequence[Sequence[Any]], terminal: Sequence[Any], start: Any) -> Model:
    def fault(row: int, column: str | None, problem: str) -> InputError:
        return InputError(f"{column} {problem}" if column else problem, "model", "rows", row)

    names = _REQUIRED if len(rows[0]) == len(_REQUIRED) else _FULL
    for index, row in enumerate(rows):
        if len(row) not in ((4,) if names is _REQUIRED else (5, 6)):
            raise fault(
                index,
                None,
                f"the row has {len(row)} items. Write [state, action, next_state, probability, "
                "reward] and optionally terminated, or leave the action out of every row.",
            )
    columns = zip(*([*row, False][: len(names)] for row in rows), strict=True)
    return _model(Cells(dict(zip(names, columns, strict=True)), fault), "table", terminal, start)


def _model(cells: Cells, title: str, terminal: Sequence[Any], start: Any) -> Model:
    try:
        mdp = MDP.from_outcomes(
            cells.labels("state"),
            cells.labels("action") if "action" in cells.columns else None,
            cells.labels("next_state"),
            cells.numbers("probability"),
            cells.numbers("reward"),
            terminated=cells.flags("terminated") if "terminated" in cells.columns else None,
            terminal=terminal,
            start=start,
        )
    except EntryError as error:
        raise cells.fault(error.index, None, error.problem) from None
    return Model(
        mdp, title, notes=(*cells.notes, *lookalikes(mdp.states, "states"), *_stray_notes(mdp))
    )


def _stray_notes(mdp: MDP) -> tuple[str, ...]:
    """A slip in the `state` column makes a new state, and takes an action from the right one."""
    entered = np.bincount(mdp.next_state, minlength=len(mdp.states)) > 0
    stray = np.flatnonzero(~entered & (mdp.start == 0))
    if len(stray) == 0:
        return ()
    names = listing(np.fromiter(mdp.states, object, len(mdp.states))[stray])
    return (f"No row leads to state {names}, and no run starts there. Check the spelling.",)
