"""A model from a table of outcomes: a CSV file, or rows in the config."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from returnci.core.errors import EntryError, InputError, listing
from returnci.formats.chances import chances
from returnci.formats.source import Readable
from returnci.formats.table import ID_ALIASES, Table, read_table
from returnci.model.labels import lookalikes
from returnci.model.mdp import MDP
from returnci.systems.finite.model import Model

_REQUIRED = ("state", "next_state", "probability", "reward")
_FULL = ("state", "action", "next_state", "probability", "reward", "terminated")
_ALIASES = {**ID_ALIASES, "prob": "probability", "done": "terminated"}


def from_csv(path: Readable, terminal: Sequence[Any], start: Any) -> Model:
    table = read_table(
        path, _REQUIRED, ("action", "terminated"), aliases=_ALIASES, key=("model", "path")
    )
    return _model(table, path.name, terminal, start)


def from_rows(rows: Sequence[Sequence[Any]], terminal: Sequence[Any], start: Any) -> Model:
    names = _REQUIRED if len(rows[0]) == len(_REQUIRED) else _FULL
    for index, row in enumerate(rows):
        if len(row) not in ((4,) if names is _REQUIRED else (5, 6)):
            raise InputError(
                f"the row has {len(row)} items. Write [state, action, next_state, probability, "
                "reward] and optionally terminated, or leave the action out of every row.",
                *("model", "rows", index),
            )
    columns = zip(*([*row, False][: len(names)] for row in rows), strict=True)
    table = Table(
        dict(zip(names, columns, strict=True)), np.arange(len(rows)), key=("model", "rows")
    )
    return _model(table, "table", terminal, start)


def _model(table: Table, title: str, terminal: Sequence[Any], start: Any) -> Model:
    ended = table.flags("terminated") if "terminated" in table.columns else None
    if ended is not None:
        table = table.filled("next_state", "state", ended)
    probability, percent = chances(table, "state", "action", "step")
    try:
        mdp = MDP.from_outcomes(
            table.labels("state"),
            table.labels("action") if "action" in table.columns else None,
            table.labels("next_state"),
            probability,
            table.numbers("reward"),
            terminated=ended,
            terminal=terminal,
            start=start,
        )
    except EntryError as error:
        raise table.fault(error.index, None, error.problem) from None
    return Model(
        mdp,
        title,
        notes=(*table.notes, *percent, *lookalikes(mdp.states, "states"), *_stray_notes(mdp)),
    )


def _stray_notes(mdp: MDP) -> tuple[str, ...]:
    """A slip in the `state` column makes a new state, and takes an action from the right one."""
    entered = np.bincount(mdp.next_state, minlength=len(mdp.states)) > 0
    stray = np.flatnonzero(~entered & (mdp.start == 0))
    if len(stray) == 0:
        return ()
    names = listing(np.fromiter(mdp.states, object, len(mdp.states))[stray])
    return (f"No row leads to state {names}, and no run starts there. Check the spelling.",)
