"""A finite Markov decision process, stored as a table of outcomes.

The law of the return depends on each outcome's own reward, so rewards are never averaged.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from returnci.core import limits, settings
from returnci.core.errors import EntryError, InputError, NotApplicable, at_key, quote
from returnci.model import arrays, ends, labelled, outcomes
from returnci.model.environments import published
from returnci.model.labels import Label
from returnci.model.outcomes import Outcomes, SumError
from returnci.numerics import graph, segments
from returnci.numerics.segments import Floats, Ints, Mask

_BY_PHASE = ("first_outcome", "probability", "reward", "next_state", "terminated", "stand_in")


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite model. Build one with a method whose name begins with `from_`.

    An outcome is a next state and a reward, with their probability. A row holds the outcomes of one
    available state-action pair. As in a CSR matrix, state s has the rows from `first_row[s]` up to
    `first_row[s + 1]`, and `first_outcome` groups the outcomes into rows in the same way.

    These outcomes hold from step 0. Each model in `later` takes over at its step, with the same
    states, actions and rows. `final_reward` is paid at the horizon to a run that has not ended.

    A row whose action is not yet available repeats the outcomes of one that is, its `stand_in`. So
    no search for a policy gains by it, and whatever takes it can take the stand-in instead.

    >>> MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, 1]).first_outcome.tolist()
    [0, 2]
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
    later: tuple[tuple[int, "MDP"], ...] = ()  # ascending, with steps counted from 0
    final_reward: Floats | None = None  # (states,)
    first_step: int = 0  # what the user's tables call step 0
    opens: Ints | None = None  # (rows,): the step from which each is available, unless all are 0
    stand_in: Ints | None = None  # (rows,), unless all are open: the row itself, if it is
    default_start: bool = False  # whether the user named none
    reward_name: str = ""  # what the user's file calls the rewards
    # The readers of tables are built on this class, so `returnci.api` supplies this method.
    from_table: ClassVar[Callable[..., "MDP"]]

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
        step: Any = None,
        first_step: int | None = None,
    ) -> "MDP":
        """Build a model from parallel arrays with one entry for each of N outcomes.

        Args:
            state, action, next_state: Labels, shape (N,). `action` is None for a reward process.
            probability, reward: Shape (N,). Each state-action pair's probabilities sum to 1.
            terminated: Shape (N,): whether the outcome ends the run.
            terminal: The states that end the run on entry.
            start: A state, a mapping from states to probabilities, or an array of shape (S,). By
                default, the first state given.
            step: Shape (N,). The outcomes of a state and an action hold from their step until that
                pair's next one. The action is not available before its first.
            first_step: What `step`, and a policy table, call the first step of a run. It
                is needed if the steps begin above 0.

        >>> MDP.from_outcomes(["in"], ["quit"], ["out"], [1], [5], terminal=["out"]).start.tolist()
        [1.0, 0.0]
        """
        if first_step is not None:
            first_step = settings.whole(first_step, "first_step", -limits.STEP, limits.STEP)
        columns = (state, action, next_state, probability, reward, terminated)
        table = outcomes.from_columns(*columns, step=step)
        if table.step is None or len(table.step) == 0:
            return replace(build(table, terminal, start), first_step=first_step or 0)
        return _build_by_step(table, table.step, first_step, terminal, start)

    @staticmethod
    def from_arrays(
        P: Any,
        R: Any,
        *,
        layout: str | None = None,
        terminal: Iterable[Any] = (),
        start: Any = None,
    ) -> "MDP":
        """Build a model from dense or scipy.sparse arrays. Any labels on them are matched.

        Args:
            P: Transition probabilities, with axes as in `layout`, or of shape (S, S). If sparse, it
                may stack the first two axes into one, or be a list of one matrix an action ("ass").
            R: Rewards of shape (S,), (S, A) or that of P. A reward of -inf, or a zero row of P,
                marks an action as unavailable.
            layout: "sas" for (S, A, S), "ass" for (A, S, S) or "ssa" for (S, S, A).
            terminal, start: As in `from_outcomes`. The start is state 0 by default.

        >>> MDP.from_arrays(np.full((2, 3, 2), 0.5), [0, 1], layout="sas")
        MDP(2 states, 3 actions, 12 outcomes)
        """
        table = arrays.from_arrays(P, R, layout)
        try:
            mdp = build(table, terminal, 0 if start is None else start, filled=True)
            return replace(mdp, default_start=start is None)
        except EntryError as error:
            suspect = layout and isinstance(error, SumError)
            check = f" Check that the layout is {layout}." if suspect else ""
            raise InputError(error.problem + check) from None

    @staticmethod
    def from_gymnasium(env: Any, *, start: Any = None) -> "MDP":
        """Build a model from the table, start distribution and step limit of an environment.

        Args:
            env: One whose `P[s][a]` lists (probability, next state, reward, terminated).
            start: As in `from_outcomes`. By default, the environment's `initial_state_distrib`.

        >>> import gymnasium
        >>> MDP.from_gymnasium(gymnasium.make("FrozenLake-v1")).step_limit
        100
        """
        table, own_start, step_limit = published.read_environment(env, start is None)
        if start is None and own_start is None:
            raise InputError(
                "the environment has no `initial_state_distrib`. Set `start`.", "start"
            )
        with at_key("model", prefix="in the environment's table, ", only=EntryError):
            mdp = build(table, (), own_start if start is None else start)
        return replace(mdp, step_limit=step_limit)

    def with_final_reward(self, amounts: Any) -> "MDP":
        """The same model, with amounts paid at the horizon T, times gamma^T, if a run goes on.

        Args:
            amounts: A mapping from states to amounts, 0 for those left out, or shape (S,).

        >>> coin = MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, 1])
        >>> coin.with_final_reward({0: 5}).final_reward.tolist()
        [5.0]
        """
        with at_key("final_reward"):
            entries = ends.by_state(amounts, self.states, "final_reward", "amount")
            paid = ends.final_rewards(*entries, self.states, self.terminal)
        return replace(self, final_reward=paid)

    def __repr__(self) -> str:
        return (
            f"MDP({len(self.states)} states, {len(self.actions)} actions, "
            f"{len(self.reward)} outcomes)"
        )

    @property
    def stationary(self) -> bool:
        """Whether every step is alike, and there is no final reward."""
        return not self.later and self.final_reward is None

    @property
    def random(self) -> bool:
        """Whether some rewards are distributions. They are then no array, but `Sealed`."""
        return not all(isinstance(x, np.ndarray | None) for x in (self.reward, self.final_reward))

    @property
    def has_choice(self) -> bool:
        """Whether some state has more than one action."""
        return len(self.row_action) > len(self.states)

    def at(self, step: int) -> "MDP":
        """The stationary model that holds at a step, counted from 0. Equal ones are one object."""
        if self.stationary:
            return self
        passed = bisect_right(self.later, step, key=lambda phase: phase[0])
        return self.later[passed - 1][1] if passed else self._opening

    @cached_property
    def _opening(self) -> "MDP":
        again = (phase for _, phase in self.later if _shares_outcomes(phase, self))
        return next(again, None) or replace(self, later=(), final_reward=None)

    @cached_property
    def row_state(self) -> Ints:
        return segments.owners(self.first_row)

    @property
    def successor(self) -> Ints:
        """Each outcome's next state, with `len(states)` for the end of the run."""
        return np.where(self.terminated, len(self.states), self.next_state)

    def begins(self, horizon: float) -> list[int]:
        """The steps before the horizon at which a phase takes over."""
        return [0, *(step for step, _ in self.later if step < horizon)]

    @property
    def phases(self) -> list["MDP"]:
        """The stationary models that hold at some step, each once."""
        return list(dict.fromkeys([self.at(0), *(phase for _, phase in self.later)]))

    def moves(self, rows: Ints | None = None) -> sparse.csr_array:
        """From state to state by these rows, or else by any. The phases add up.

        The end of the run is one more state, from which there is no move.
        """
        size, first = len(self.states) + 1, np.append(self.first_row, self.first_row[-1])
        taken = None if rows is None else np.bincount(rows.ravel(), minlength=first[-1]) > 0
        laws = ((each.probability, each.successor, each.first_outcome) for each in self.phases)
        found = [graph.by_state(segments.as_matrix(*law, size), first, taken) for law in laws]
        return sum(found[1:], found[0])

    @cached_property
    def arrivals(self) -> Floats:
        """The first step at which a run can be in each state; infinite if all is open by then."""
        here, found = np.append(self.start, 0) > 0, np.full(len(self.states) + 1, np.inf)
        last = 0 if self.opens is None else int(self.opens.max())
        for begin, stop in pairwise([*self.begins(last), last]):
            forward = self.at(begin).moves().T
            for step in range(begin, stop):
                found[here] = np.minimum(found[here], step)
                before, here = here, forward @ here.astype(float) > 0
                if (here == before).all():
                    break
        return found[:-1]

    def check_available(self, rows: Ints, begin: Ints | int, stop: Floats | float) -> None:
        """Refuse a policy that takes these rows from `begin` up to `stop`, if one is not open."""
        if self.opens is None:
            return
        step = np.maximum(begin, self.arrivals[self.row_state[rows]])
        if (early := step < np.minimum(stop, self.opens[rows])).any():
            row, first = rows[early.argmax()], self.first_step
            raise InputError(
                f"the policy takes {quote(self.actions[self.row_action[row]])} in state "
                f"{quote(self.states[self.row_state[row]])} at step "
                f"{step[early.argmax()] + first:.0f}, but the model has that action only from step "
                f"{self.opens[row] + first}. Give the policy a `step` column, and another action "
                "until then.",
                "policy",
            )


def build(table: Outcomes, terminal: Iterable[Any], start: Any, filled: bool = False) -> MDP:
    """Check a table of outcomes and index it.

    A `filled` one comes from arrays, in which a terminal state cannot be left without a reward.
    """
    outcomes.check_size(len(table.states), len(table.state))
    listed = ends.terminal_mask(terminal, table.states)
    if len(table.state) == 0:
        raise InputError("the model has no outcomes. Give at least one row.", "model")
    if listed.any():
        outcomes.refuse_unpaid(table, listed, outcomes.paid_on_entry(table) if filled else None)
    return _started(_indexed(table, listed), table, listed, start)


def _started(mdp: MDP, table: Outcomes, listed: Mask, start: Any) -> MDP:
    given = table.states[table.state[0]] if start is None else start
    distribution, notes = ends.start_distribution(given, table.states)
    notes += ends.idle_start_notes(table, distribution, listed, mdp.terminal)
    notes += labelled.renumbering_notes(table.states, "state")
    notes += labelled.renumbering_notes(table.actions, "action")
    return replace(mdp, start=distribution, default_start=start is None, notes=mdp.notes + notes)


def _indexed(table: Outcomes, listed: Mask) -> MDP:
    """A model that has no start yet. `listed` marks the states given as terminal."""
    cleaned, first_outcome, is_terminal, notes = outcomes.clean(table, listed)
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
        start=np.zeros(0),
        notes=notes,
    )
    # The solver keeps what it derives from these, and would not notice a change.
    for array in (mdp.probability, mdp.reward, mdp.next_state, mdp.terminated):
        array.flags.writeable = False
    return mdp


def _build_by_step(
    table: Outcomes, steps: Floats, first_step: int | None, terminal: Iterable[Any], start: Any
) -> MDP:
    outcomes.check_size(len(table.states))
    step, first_step = outcomes.model_steps(steps, first_step), first_step or 0
    listed = ends.terminal_mask(terminal, table.states)
    outcomes.refuse_unpaid(table, listed)
    known: dict[bytes, MDP] = {}
    kept: list[tuple[int, MDP]] = []
    notes: tuple[str, ...] = ()
    stored = 0
    for begin, entries in outcomes.holding(table.pairs(), step):
        try:
            own = _indexed(table.take(entries), listed)
        except EntryError as error:
            entry = int(entries[error.index])
            hint = f" {outcomes.NOT_STEPS.format('model')}" if isinstance(error, SumError) else ""
            raise EntryError(f"at step {steps[entry]:.0f}, {error.problem}{hint}", entry) from None
        if not kept:
            opens = outcomes.openings(table, step, own.row_state, own.row_action)
            opens[own.terminal[own.row_state]] = 0
            opening = _started(own, table, listed, start)
            opening = replace(opening, first_step=first_step, opens=opens if opens.any() else None)
        notes = notes or own.notes
        parts = _opened(own, opens, begin)
        key = hashlib.sha256(b"".join(part.tobytes() for part in parts.values())).digest()
        stored += 0 if key in known else len(own.reward)
        outcomes.check_size(outcomes=stored)
        phase = known.setdefault(key, replace(opening, **parts))
        if not kept or phase is not kept[-1][1]:
            kept.append((begin, phase))
    notes = (*opening.notes, *notes, *outcomes.early_notes(step, first_step))
    return replace(kept[0][1], later=tuple(kept[1:]), notes=tuple(dict.fromkeys(notes)))


def _opened(mdp: MDP, opens: Ints, step: int) -> dict[str, Any]:
    """The parts of a phase, in which a state's earliest row stands in for those not yet open."""
    parts = {name: getattr(mdp, name) for name in _BY_PHASE[:-1]}
    if opens.max() <= step:
        return parts
    earliest = segments.argmaxima(-opens, mdp.first_row)[mdp.row_state]
    stand_in = np.where(opens > np.maximum(step, opens[earliest]), earliest, np.arange(len(opens)))
    entries, first = segments.select(stand_in, mdp.first_outcome)
    repeated = {name: parts[name][entries] for name in _BY_PHASE[1:-1]}
    return {"first_outcome": first, **repeated, "stand_in": stand_in}


def _shares_outcomes(one: MDP, other: MDP) -> bool:
    return all(getattr(one, name) is getattr(other, name) for name in _BY_PHASE)


def paying(mdp: MDP, states: Sequence[Any], amounts: Floats) -> MDP:
    """The model with these final rewards."""
    state = labelled.located(states, mdp.states)
    return replace(mdp, final_reward=ends.final_rewards(state, amounts, mdp.states, mdp.terminal))


def check_horizon(mdp: MDP, horizon: float) -> None:
    """Refuse a model that does not tell a whole run of so many steps."""
    if mdp.final_reward is not None:
        ends.check_final(horizon)
    if mdp.opens is None:
        return
    opens = -segments.maxima(-mdp.opens, mdp.first_row)
    if (early := mdp.arrivals < np.minimum(opens, horizon)).any():
        state = int(early.argmax())
        raise InputError(
            f"a run can be in state {quote(mdp.states[state])} at step "
            f"{mdp.arrivals[state] + mdp.first_step:.0f}, but its rows begin at step "
            f"{opens[state] + mdp.first_step}. Give it earlier rows, or check `first_step`.",
            "model",
        )


def check_start(mdp: MDP) -> None:
    """Refuse a start that is only the first state given, if nothing can be earned from it."""
    if not mdp.default_start:
        return
    pays = np.zeros(len(mdp.states), bool) if mdp.final_reward is None else mdp.final_reward != 0
    for each in mdp.phases:
        pays |= segments.maxima(each.reward != 0, each.first_outcome[each.first_row])
    start = int(mdp.start.argmax())
    if pays[start] or not pays.any():
        return
    if not leading_to([each.moves() for each in mdp.phases], np.append(pays, False))[start]:
        raise ends.unpaid_start(mdp.start, pays, mdp.states)


def check_stationary(mdp: MDP, what: str) -> None:
    """`what` names the work that would otherwise overlook the steps or the final reward."""
    if mdp.later:
        problem = f"{what} needs a model that is the same at every step. Use `returnci run`."
        raise NotApplicable(problem, "model")
    if mdp.final_reward is not None:
        problem = f"{what} cannot count a final reward. Remove it, or use `returnci run`."
        raise NotApplicable(problem, "final_reward")


def horizon_notes(mdp: MDP, horizon: float) -> tuple[str, ...]:
    if mdp.step_limit and horizon > mdp.step_limit:
        return (f"The horizon is past the environment's own limit of {mdp.step_limit} steps.",)
    return ()


def leading_to(matrices: Sequence[sparse.csr_array], targets: Mask) -> Mask:
    """The states with a path to a target, along the edges of any of the matrices."""
    while True:
        before = targets
        for matrix in matrices:
            targets = graph.leading_to(matrix, targets)
        if (targets == before).all():
            return targets
