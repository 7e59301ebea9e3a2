"""A slip in a table's `state` column makes a new state, and takes rows from the right one."""

from collections.abc import Sequence

import numpy as np

from returnci.core.errors import listing
from returnci.core.findings import Finding
from returnci.formats.table import Table
from returnci.model.labelled import locate
from returnci.model.labels import Label, named
from returnci.model.mdp import MDP
from returnci.numerics import graph
from returnci.numerics.segments import Ints, Mask


def reached(source: Ints, target: Ints, starts: Mask) -> Mask:
    """The states to which rows lead from these, whatever their chances."""
    return graph.reachable_from(graph.of_edges(source, target, len(starts)), starts)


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

    That is ruled out if all the states that a run can meet have such rows of their own.
    """
    states, (source, target) = table.encoded("state", "next_state")
    place, size = locate(states, mdp.states), len(states)
    starts, moving = mdp.start[place] > 0, source != target
    stray = ~starts & (np.bincount(target, moving, size) == 0)
    if not stray.any():
        return ()
    keys = table.encoded("action")[1] if "action" in table.columns else [0 * source]
    step = np.nan_to_num(table.steps()) if "step" in table.columns else 0 * source
    kind = np.unique(keys[0] + 1j * step, return_inverse=True)[1]
    kind, owner = np.divmod(np.unique(kind * size + source), size)
    live = ~mdp.terminal[place]
    met = live & reached(source, target, starts)
    common = np.bincount(kind, met[owner]) == met.sum()
    doubtful = stray & live & (np.bincount(owner, common[kind], size) == 0)
    # The table's first state is an earlier stage if it leads to a start to which no run returns.
    later = starts & (np.bincount(target, moving & met[source], size) == 0)
    doubtful[source[0]] &= not reached(source, target, np.arange(size) == source[0])[later].any()
    return notes(states, stray, doubtful, "probability")
