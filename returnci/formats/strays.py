"""A slip in a table's `state` column makes a new state, and takes rows from the right one.

An earlier stage or another entry is out of a run's reach too, and its rows may be just the same.
So a state is doubted only if its name is also nearly that of a state which a run can meet.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from returnci.core.errors import listing, quote
from returnci.core.findings import Finding
from returnci.formats.table import Table
from returnci.model import spelling
from returnci.model.labelled import locate
from returnci.model.labels import Label, named
from returnci.model.mdp import MDP
from returnci.numerics import graph
from returnci.numerics.segments import Floats, Ints, Mask


class Routes(NamedTuple):
    """Where a table's rows lead, whatever their chances."""

    states: Sequence[Label]
    source: Ints
    target: Ints
    starts: Mask
    live: Mask  # the states that are not terminal

    @property
    def unentered(self) -> Mask:
        return np.bincount(self.target, self.source != self.target, len(self.states)) == 0

    def reached(self, starts: Mask) -> Mask:
        return graph.reachable_from(graph.of_edges(self.source, self.target, len(starts)), starts)

    def notes(self, sure: Mask, apart: Callable[[Ints, Ints], Mask], what: str) -> tuple[str, ...]:
        """The `sure` states are no slips. Nor is one for another whose rows set it `apart`."""
        for slip, meant in self._slips(self.live & ~sure, apart)[:1]:
            name, other = quote(self.states[slip]), quote(self.states[meant])
            sentence = (
                f"No row leads to state {name} from the start, and it may be {other} misspelt. "
                f"Correct it or, if it is right, add a row with the {what} 0 from {other} to it."
            )
            return (Finding("stray_state", sentence, states=named(self.states, np.array([slip]))),)
        names = listing(named(self.states, np.flatnonzero(self.unentered & ~self.starts)))
        return (f"No row leads to state {names} from the start. Check the spelling.",) * bool(names)

    def _slips(self, doubted: Mask, apart: Callable[[Ints, Ints], Mask]) -> list[list[int]]:
        alone = self.unentered
        # States that only lead to one another were spelt so twice, and are doubted less.
        circling = doubted & ~self.reached(alone | self.starts) if doubted.any() else doubted
        if not (alone := alone & doubted).any() and not circling.any():
            return []
        names, first = list(map(str, self.states)), int(self.source[0])
        met = np.flatnonzero(self.live & self.reached(self.starts)).tolist()
        found = spelling.slips(names, np.flatnonzero(alone).tolist(), met, first)
        found |= spelling.alike(names, np.flatnonzero(alone | circling).tolist(), met)
        pairs = np.array(sorted(found), dtype=np.intp)
        return pairs[~apart(*pairs.T)].tolist() if found else []


def among_outcomes(table: Table, mdp: MDP, stated: bool) -> tuple[str, ...]:
    """Probabilities sum to 1, so a slip takes all the rows of an action, or of it at a step.

    The right state then has no such rows. Unless the start is `stated`, it may be a slip too.
    """
    states, (source, target) = table.encoded("state", "next_state")
    place, size = locate(states, mdp.states), len(states)
    routes = Routes(states, source, target, mdp.start[place] > 0, ~mdp.terminal[place])
    if not (
        ~routes.reached(routes.starts) | (routes.starts & routes.unentered & (not stated))
    ).any():
        return ()
    action = table.encoded("action")[1][0] if "action" in table.columns else 0 * source
    step = np.nan_to_num(table.steps()) if "step" in table.columns else 0 * source
    kind = np.unique(action + 1j * step, return_inverse=True)[1]
    has = graph.of_edges(source, kind, max(size, kind.max() + 1))[:size].sign()
    common = routes.live @ has == routes.live.sum()  # This only saves time.
    sure = (routes.starts & stated) | (has @ common > 0)
    return routes.notes(
        sure, lambda slip, meant: (has[slip] * has[meant]).sum(1) > 0, "probability"
    )


def among_rates(routes: Routes, rate: Floats, paying: Mask, stated: bool) -> tuple[str, ...]:
    """No sum checks a table of rates, so a slip may take any row.

    A slip that led to the right state would be a jump to itself. Nobody lists one that pays
    nothing, nor makes the same slip again in a second row between the same two states.
    """

    def leads(kept: Mask) -> Any:
        return graph.of_edges(routes.source[kept], routes.target[kept], len(routes.states))

    def apart(slip: Ints, meant: Ints) -> Any:
        moves, unpaid = leads(moving & (rate > 0)), leads((rate > 0) & ~paying)
        twice = moves[slip, meant] * (moves[slip] * moves[meant]).sum(1)
        return unpaid[slip, meant] + twice > 0

    sure, moving = routes.starts & stated, routes.source != routes.target
    sure[routes.source[~moving & (rate == 0)]] = True  # as every state of a generator is
    return () if sure.all() else routes.notes(sure, apart, "rate")
