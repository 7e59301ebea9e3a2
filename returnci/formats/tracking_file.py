"""The rows of a policy file that has an `earned` column."""

from dataclasses import replace

import numpy as np

from returnci.formats.table import Table
from returnci.model.tracking_rows import TrackingRows

_NO_LIMIT = ("", "-inf", "-infinity", "-∞", "none")


def rows(table: Table) -> TrackingRows:
    cells = table.columns["earned"]
    filled = np.flatnonzero([str(cell).strip().lower() not in _NO_LIMIT for cell in cells])
    earned = np.full(len(cells), -np.inf)
    if len(filled):
        own = replace(table, columns={"earned": cells}, unread=()).take(filled)
        # As a column of values, these cells may themselves show which mark is the decimal one.
        shown = {**table.columns, "earned": own.columns["earned"], "value": own.columns["earned"]}
        earned[filled] = replace(own, columns=shown).numbers("earned")
    steps, chances = (
        table.numbers(name) if name in table.columns else None for name in ("step", "probability")
    )
    return TrackingRows(table.labels("state"), table.labels("action"), earned, steps, chances)
