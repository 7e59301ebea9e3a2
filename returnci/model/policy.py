"""Policies, as the probability of each state-action row of a model at each step."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core.errors import EntryError, listing, quote
from returnci.model import outcomes, probability
from returnci.model.labelled import locate, located
from returnci.model.labels import named, repeats
from returnci.model.mdp import MDP
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Policy:
    """`weights` has one entry a row. In each state they sum to 1, or to 0 if none was given.

    They hold from step 0. Each policy in `later` takes over at its step, in the same states.
    """

    weights: Floats
    notes: tuple[str, ...] = ()
    later: tuple[tuple[int, "Policy"], ...] = ()  # ascending, with steps counted from 0
    listed: int | None = None  # how many steps the user gave, if as an array

    def at(self, step: int) -> "Policy":
        """The stationary policy that holds at a step."""
        if not self.later:
            return self
        passed = bisect_right(self.later, step, key=lambda phase: phase[0])
        return self.later[passed - 1][1] if passed else self._opening

    @cached_property
    def _opening(self) -> "Policy":
        again = (policy for _, policy in self.later if policy.weights is self.weights)
        return next(again, None) or Policy(self.weights)

    def map(self, change: Callable[["Policy"], "Policy"]) -> "Policy":
        """Change the stationary policy of each phase. Equal phases stay one object."""
        changed = cache(change)
        return joined((step, changed(each)) for step, each in [(0, self.at(0)), *self.later])

    def changes(self, mdp: MDP, states: Ints, horizon: float) -> tuple[Ints, Ints, Floats]:
        """The steps, rows and probabilities of a table of the policy in these states.

        A state has entries at step 0, and at each later one before the horizon where it changes.
        """
        every, _ = segments.select(states[~mdp.terminal[states]], mdp.first_row)
        owner, before, listed = mdp.row_state[every], np.zeros(len(every)), []
        for step in (0, *(step for step, _ in self.later if step < horizon)):
            weights = self.at(step).weights[every]
            shown = np.isin(owner, owner[weights != before]) & (weights > 0)
            listed.append((np.full(shown.sum(), step), every[shown], weights[shown]))
            before = weights
        steps, rows, chances = (np.concatenate(column) for column in zip(*listed, strict=True))
        return steps, rows, chances

    @property
    def mixed(self) -> bool:
        """Whether `weights` leave some action to chance."""
        return bool(((self.weights != 0) & (self.weights != 1)).any())

    def undecided(self, mdp: MDP) -> Mask:
        """The states in which no action was given."""
        return segments.sums(self.weights, mdp.first_row) == 0


def joined(steps: Iterable[tuple[int, Policy]]) -> Policy:
    """One policy from stationary ones and their ascending steps. Equal ones become one object."""
    known: dict[bytes, Policy] = {}
    kept: list[tuple[int, Policy]] = []
    for step, given in steps:
        policy = known.setdefault(hashlib.sha256(given.weights.tobytes()).digest(), given)
        if not kept or policy is not kept[-1][1]:
            kept.append((step, policy))
    notes = next((policy.notes for policy in known.values() if policy.notes), ())
    return Policy(kept[0][1].weights, notes, tuple(kept[1:]))


def uniform(mdp: MDP) -> Policy:
    """Every available action, equally often."""
    if mdp.opens is None:
        return Policy(1 / np.diff(mdp.first_row)[mdp.row_state])

    def at(step: int) -> Policy:
        rows = np.arange(len(mdp.row_action))
        stand_in = mdp.at(step).stand_in
        weights = np.ones(len(rows)) if stand_in is None else 1.0 * (stand_in == rows)
        return Policy(weights / segments.sums(weights, mdp.first_row)[mdp.row_state])

    return joined((step, at(step)) for step in np.union1d(mdp.opens, [0]).tolist())


def deterministic(mdp: MDP, rows: Ints) -> Policy:
    return Policy(np.bincount(rows, minlength=len(mdp.row_action)).astype(float))


def epsilon_greedy(mdp: MDP, greedy: Policy, epsilon: float) -> Policy:
    """With probability epsilon, any available action; otherwise the greedy one."""
    exploring = uniform(mdp)

    @cache
    def mixed(usual: Policy, other: Policy) -> Policy:
        return Policy((1 - epsilon) * usual.weights + epsilon * other.weights)

    steps = sorted({0, *(step for step, _ in (*greedy.later, *exploring.later))})
    return joined((step, mixed(greedy.at(step), exploring.at(step))) for step in steps)


def find_rows(row_state: Ints, row_action: Ints, state: Ints, action: Ints) -> Ints:
    """Each pair's place among rows sorted by state and then action, or -1 if it has none."""
    width = int(row_action.max()) + 1
    wanted = row = state.astype(np.int64) * width + action
    found = (action >= 0) & (action < width)
    if len(row_action) < (int(row_state[-1]) + 1) * width:  # Else no row is missing.
        keys = row_state.astype(np.int64) * width + row_action
        row = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        found &= keys[row] == wanted
    return np.where(found & (state <= row_state[-1]), row, -1)


@dataclass(frozen=True, eq=False)
class Entries:
    """The rows of a policy's table, by label, before they meet a model."""

    states: Sequence[Any]
    actions: Sequence[Any]
    chances: Floats
    steps: Floats | None = None  # as the model's tables count them
    earned: Floats | None = None  # with these, it looks at the return so far

    def on(self, mdp: MDP, state: Ints | None = None) -> Policy:
        """`state` holds the positions of `states`, if they are known."""
        state, step, row, weight, notes = self.checked(mdp, state)
        single = mdp.first_row[:-1][np.diff(mdp.first_row) == 1]

        def phase(at: Ints | slice) -> Policy:
            weights = np.bincount(row[at], weight[at], len(mdp.row_action)).astype(float)
            weights[single] = 1  # One action needs no choice.
            return Policy(weights, notes)

        if self.steps is None:
            return phase(slice(None))
        return joined((begin, phase(at)) for begin, at in outcomes.holding(state, step))

    def checked(
        self, mdp: MDP, state: Ints | None = None
    ) -> tuple[Ints, Ints, Ints, Floats, tuple[str, ...]]:
        """Each entry's state, step from 0, row and probability, and notes.

        Raises an EntryError for the first that is wrong. One of a terminal state gets no weight.
        """
        state = located(self.states, mdp.states) if state is None else state
        step = (
            np.zeros_like(state) if self.steps is None else _from_zero(self.steps, mdp.first_step)
        )

        def refuse(wrong: Mask, problem: Callable[[int], str]) -> None:
            if wrong.any():
                at = int(wrong.argmax())
                when = "" if self.steps is None else f"at step {self.steps[at]:.0f}, "
                raise EntryError(when + problem(at), at)

        def where(at: int) -> str:
            return f"state {quote(mdp.states[state[at]])}"

        def no_action(at: int) -> str:
            available = named(mdp.actions, mdp.row_action[mdp.row_state == state[at]])
            name = self.actions[at]
            name = name.item() if isinstance(name, np.generic) else name
            return f"{where(at)} has no action {quote(name)}. Use {listing(available)}."

        def wrong_sum(at: int) -> str:
            band = "" if self.earned is None else " at this `earned`"
            hint = "" if self.steps is None else f" {outcomes.NOT_STEPS.format('policy')}"
            return (
                f"the policy's probabilities in {where(at)}{band} sum to {total[group[at]]:.8g}. "
                f"Give one action a state, or probabilities that sum to 1.{hint}"
            )

        if self.earned is not None:
            problem = "no return reaches this `earned`. Give a number, or none."
            refuse(~(self.earned < np.inf), lambda _: problem)
        chances = probability.without_residue(self.chances)
        acting = ~mdp.terminal[state]
        used = acting & (chances != 0)
        refuse(
            used & probability.invalid(chances),
            lambda at: f"{where(at)} has probability {chances[at]:g}. Give a number from 0 to 1.",
        )
        row = find_rows(mdp.row_state, mdp.row_action, state, locate(self.actions, mdp.actions))
        refuse(used & (row < 0), no_action)
        # The entries that share a state, a step and an `earned` are drawn from together.
        group, chances = state, np.where(used, chances, 0.0)
        for key in (self.steps, self.earned):
            group = group if key is None else np.unique(pairs(group, key), return_inverse=True)[1]
        if self.earned is not None and (self.chances == 1).all():
            twice = "already has a row at this `earned`. Keep one, or add a `probability` column."
            refuse(used & repeats(group), lambda at: f"{where(at)} {twice}")
        total, count = np.bincount(group, chances).astype(float), np.bincount(group, used)
        # Probabilities by state alone may all be 0, for a state that a run cannot reach.
        refuse(
            (used if group is state else acting) & probability.misses_one(total, count)[group],
            wrong_sum,
        )
        notes = probability.rescaling_notes(total[count > 0], "The policy's probabilities")
        return state, step, np.maximum(row, 0), chances / np.where(used, total[group], 1), notes


def _from_zero(steps: Floats, first_step: int) -> Ints:
    """Unlike a life table, a policy has no use for steps before the run's first.

    One that is numbered from 1, or by age, would lag behind the run unseen, and is refused too.
    """
    step = outcomes.from_zero(steps, first_step)
    if len(step) and (step.min() < 0 or 0 < step.min() < step.max()):
        entry = int(step.argmin())
        raise EntryError(
            f"step {steps[entry]:.0f} is {'before' if step[entry] < 0 else 'after'} the model's "
            f"first step, {first_step}, and the policy begins with it. Number the policy's steps "
            "as the model's, which `model.first_step` sets.",
            entry,
        )
    return step


def pairs(major: Ints, minor: Floats | Ints | float) -> NDArray[np.complex128]:
    """Keys that numpy sorts and searches by `major` and then by `minor`, with no rounding."""
    keys = major.astype(np.complex128)
    keys.imag = minor
    return keys
