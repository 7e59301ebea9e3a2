"""A slip in a table's `state` column makes a new state, and takes rows from the right one."""

from collections.abc import Sequence

import numpy as np

from returnci.core.errors import listing
from returnci.core.findings import Finding
from returnci.formats.table import Table
from returnci.model.labelled import locate
from returnci.model.labels import Label, named
from returnci.model.mdp import MDP
from returnci.numerics.segments import Mask


def notes(states: Sequence[Label], stray: Mask, doubtful: Mask, amount: str) -> tuple[str, ...]:
    """Of the states out of a run's reach, the `doubtful` ones may hold another's rows."""
    names = named(states, np.flatnonzero(doubtful if doubtful.any() else stray))
    said = f"No row leads to state {listing(names)} from the start. Check the spelling."
    if not doubtful.any():
        return (said,) if names else ()
    remedy = f"If it is right, add a row with the {amount} 0 that leads there from the start."
    return (Finding("stray_state", f"{said} {remedy}", states=names),)


def among_outcomes(table: Table, mdp: MDP) -> tuple[str, ...]:
    """Probabilities sum to 1, so a slip takes all the rows of an action, or of it at a step.

    That is ruled out if all the other states have such rows of their own.
    """
    states, (source, target) = table.encoded("state", "next_state")
    place, size = locate(states, mdp.states), len(states)
    stray = (mdp.start[place] == 0) & (np.bincount(target, source != target, size) == 0)
    if not stray.any():
        return ()
    keys = table.encoded("action")[1] if "action" in table.columns else [0 * source]
    step = np.nan_to_num(table.steps()) if "step" in table.columns else 0 * source
    kind = np.unique(keys[0] + 1j * step, return_inverse=True)[1]
    kind, owner = np.divmod(np.unique(kind * size + source), size)
    live = ~mdp.terminal[place]
    common = np.bincount(kind, (live & ~stray)[owner]) == (live & ~stray).sum()
    doubtful = stray & live & (np.bincount(owner, common[kind], size) == 0)
    return notes(states, stray, doubtful, "probability")
