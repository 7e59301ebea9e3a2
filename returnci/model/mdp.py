"""A finite Markov decision process, stored as a table of outcomes.

The law of the return depends on each outcome's own reward, so rewards are never averaged.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from returnci.core.errors import EntryError, InputError
from returnci.model import arrays, ends, labelled, outcomes
from returnci.model.environments import published
from returnci.model.labels import Label
from returnci.model.outcomes import Outcomes, SumError
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints, Mask


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """Build one with `from_outcomes`, `from_arrays` or `from_gymnasium`.

    Outcomes are grouped into rows, one for each available state-action pair, and rows into states.
    """

    states: Sequence[Label]
    actions: Sequence[Label]
    first_row: Ints  # (states + 1,)
    row_action: Ints  # (rows,)
    first_outcome: Ints  # (rows + 1,)
    probability: Floats  # (outcomes,), and so are the next three
    reward: Floats
    next_state: Ints  # 32 bits: widen it before multiplying
    terminated: Mask
    terminal: Mask  # (states,)
    start: Floats  # (states,)
    step_limit: int | None = None
    notes: tuple[str, ...] = ()

    @staticmethod
    def from_outcomes(
        state: Any,
        action: Any,
        next_state: Any,
        probability: Any,
        reward: Any,
        *,
        terminated: Any = None,
        terminal: Iterable[Any] = (),
        start: Any = None,
    ) -> "MDP":
        """Build a model from parallel arrays with one entry an outcome.

        `action` is None for a Markov reward process. `terminated` marks outcomes that end the
        run; `terminal` lists states that end it on entry. `start` is a state, a mapping from
        states to probabilities or an array of them; by default, the first state given.
        """
        table = outcomes.from_columns(state, action, next_state, probability, reward, terminated)
        return build(table, terminal, start)

    @staticmethod
    def from_arrays(
        P: Any, R: Any, *, layout: str | None = None, terminal: Iterable[Any] = (), start: Any = 0
    ) -> "MDP":
        """Build a model from dense or scipy.sparse arrays.

        `layout` names the axes of P: "sas", "ass" or "ssa". A sparse P may stack the first two
        axes into one, or be a list of one matrix an action ("ass"). An (S, S) matrix needs no
        layout. R has shape (S,), (S, A) or that of P. A zero row of P, or a reward of -inf,
        marks an action as unavailable. Arrays that carry labels are matched by them.
        """
        table = arrays.from_arrays(P, R, layout)
        try:
            return build(table, terminal, start)
        except EntryError as error:
            suspect = layout and isinstance(error, SumError)
            check = f" Check that the layout is {layout}." if suspect else ""
            raise InputError(error.problem + check) from None

    @staticmethod
    def from_gymnasium(env: Any, *, start: Any = None) -> "MDP":
        """Build a model from the table, start distribution and step limit of an environment."""
        table, own_start, step_limit = published.read_environment(env, start is None)
        if start is None and own_start is None:
            raise InputError(
                "the environment has no `initial_state_distrib`. Set `start`.", "start"
            )
        try:
            mdp = build(table, (), own_start if start is None else start)
        except EntryError as error:
            raise InputError(f"in the environment's table, {error.problem}", "model") from None
        return replace(mdp, step_limit=step_limit)

    def __repr__(self) -> str:
        return (
            f"MDP({len(self.states)} states, {len(self.actions)} actions, "
            f"{len(self.reward)} outcomes)"
        )

    @cached_property
    def row_state(self) -> Ints:
        return segments.owners(self.first_row)

    @property
    def successor(self) -> Ints:
        """Each outcome's next state, with `len(states)` for the end of the run."""
        return np.where(self.terminated, len(self.states), self.next_state)


def build(table: Outcomes, terminal: Iterable[Any], start: Any) -> MDP:
    """Check a table of outcomes and index it."""
    outcomes.check_size(len(table.states), len(table.state))
    listed = ends.terminal_mask(terminal, table.states)
    cleaned, first_outcome, is_terminal, notes = outcomes.clean(table, listed)
    if start is None:
        start = table.states[table.state[0]]
    distribution, start_notes = ends.start_distribution(start, table.states)
    start_notes += ends.idle_start_notes(table, distribution, listed, is_terminal)
    mdp = MDP(
        states=table.states,
        actions=table.actions,
        first_row=segments.boundaries(np.bincount(cleaned.state[first_outcome[:-1]])),
        row_action=cleaned.action[first_outcome[:-1]].astype(np.intp),
        first_outcome=first_outcome,
        probability=cleaned.probability,
        reward=cleaned.reward,
        next_state=cleaned.next_state.astype(np.int32, copy=False),
        terminated=cleaned.terminated,
        terminal=is_terminal,
        start=distribution,
        notes=notes + start_notes + labelled.renumbering_notes(table.states, table.actions),
    )
    # The solver keeps what it derives from these, and would not notice a change.
    for array in (mdp.probability, mdp.reward, mdp.next_state, mdp.terminated):
        array.flags.writeable = False
    return mdp


def horizon_notes(mdp: MDP, horizon: float) -> tuple[str, ...]:
    if mdp.step_limit and horizon > mdp.step_limit:
        return (f"The horizon is past the environment's own limit of {mdp.step_limit} steps.",)
    return ()
