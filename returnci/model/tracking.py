"""Policies that look at the step, the state and the return so far."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core import settings
from returnci.core.errors import InputError, at_key, quote
from returnci.core.results import Columns
from returnci.model.labelled import located
from returnci.model.labels import Label, named
from returnci.model.mdp import MDP
from returnci.model.policy import Entries, find_rows, pairs
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Bands:
    """A policy's entries, sorted and grouped.

    A stage is the entries of one state and step. It is cut into bands of the return so far: band b
    begins at `least[b]` and has the entries `first[b]:first[b + 1]`.
    """

    first_stage: Ints  # (states + 2,): the end of the run is one more state, with no stage
    stage_key: NDArray[np.complex128]  # (stages,): the state and the step
    key: NDArray[np.complex128]  # (bands,): the stage and `least`
    first: Ints  # (bands + 1,)
    row: Ints  # (entries,): the model's row, and so the action
    weight: Floats  # (entries,)

    @property
    def least(self) -> Floats:
        return self.key.imag

    def find(self, state: Ints, step: int | Ints, earned: Floats, *, below: bool = False) -> Ints:
        """The band that holds each return so far or, with `below`, those just under it; or -1."""
        earliest = self.first_stage[state]
        stage = np.searchsorted(self.stage_key, pairs(state, step), "right") - 1
        stage = np.maximum(stage, earliest)
        band = np.searchsorted(self.key, pairs(stage, earned), "left" if below else "right") - 1
        listed = (earliest < self.first_stage[state + 1]) & (self.key.real[band] == stage)
        return np.where(listed, band, -1)


@dataclass(frozen=True, eq=False, repr=False)
class TrackingPolicy:
    """A policy that looks at the return so far. Each array has an entry for each row of its file.

    To act at step t, it takes the state's rows with the greatest `step` <= t, or else its earliest
    ones, and of those the row with the greatest `earned` <= the return so far.
    """

    mdp: MDP
    state: Ints  # positions in `mdp.states`
    step: Ints
    earned: Floats  # may be -inf
    action: Ints  # positions in `mdp.actions`
    probability: Floats | None = None  # for rows that share a state, a step and `earned`
    stepless: bool = False  # whether its file has no steps, since all are 0

    @staticmethod
    def of(mdp: MDP, entries: Entries) -> "TrackingPolicy":
        """Raises an EntryError for the first entry that is wrong."""
        state, step, row, weight, _ = entries.checked(mdp)
        assert entries.earned is not None
        at = np.flatnonzero(weight)
        chances = None if (weight[at] == 1).all() else weight[at]
        action = mdp.row_action[row[at]]
        return TrackingPolicy(mdp, state[at], step[at], entries.earned[at], action, chances)

    @staticmethod
    def taking(
        mdp: MDP,
        row: Ints,
        step: Ints | int = 0,
        earned: Floats | float = -math.inf,
        chances: Floats | None = None,
    ) -> "TrackingPolicy":
        """That of these rows of the model, sorted, each from its step and its `earned` on."""
        state, step, earned = np.broadcast_arrays(mdp.row_state[row], step, earned)
        at = np.lexsort((earned, step, state))
        at = at[~mdp.terminal[state[at]]]
        action, chances = mdp.row_action[row[at]], None if chances is None else chances[at]
        return TrackingPolicy(mdp, state[at], step[at], earned[at], action, chances)

    def entries(self, first_step: int) -> Entries:
        """By label, for a model that may be another and calls its first step so."""
        return Entries(
            named(self.mdp.states, self.state),
            named(self.mdp.actions, self.action),
            np.ones(len(self.state)) if self.probability is None else self.probability,
            self.step.astype(float) + first_step,
            self.earned if self.tracks else None,
        )

    @property
    def tracks(self) -> bool:
        """Whether any row depends on the return so far. If none does, it is a policy by step."""
        return bool(np.isfinite(self.earned).any())

    @property
    def by_state(self) -> bool:
        """Whether it has one action for each state."""
        return not (self.tracks or self.step.any() or self.probability is not None)

    def act(self, state: Any, step: int = 0, earned: float = 0.0) -> Label:
        """The action in a state, where `earned` is the discounted return of the earlier steps.

        Where the policy gives probabilities, the action is drawn at random.
        """
        with at_key():
            here = located([state], self.mdp.states)
        step, earned = settings.whole(step, "step", 0, 2**53), settings.real(earned, "earned")
        (row,) = self.acting(here, step, np.array([earned]), np.random.default_rng())
        return self.mdp.actions[int(self.mdp.row_action[row])]

    def acting(self, state: Ints, step: int, earned: Floats, rng: np.random.Generator) -> Ints:
        """`rows`, for runs that must all have one."""
        rows = self.rows(state, step, earned, rng)
        self.refuse_silence(rows < 0, state, step, earned)
        return rows

    def rows(
        self, state: Ints, step: int | Ints, earned: Floats, rng: np.random.Generator | None = None
    ) -> Ints:
        """The model's row for each of many runs, or -1 where the policy gives no action.

        `rng` draws among the actions of a band. Without it, the first of them is taken.
        """
        bands = self.bands
        band = bands.find(state, step, earned)
        entry = bands.first[band]
        if rng is not None and self.probability is not None:
            left = rng.random(len(band))
            for _ in range(int(np.diff(bands.first).max()) - 1):
                left -= bands.weight.take(entry, mode="clip")
                entry += (left >= 0) & (entry + 1 < bands.first[band + 1])
        return np.where(band < 0, -1, bands.row.take(entry, mode="clip"))

    def columns(self) -> Columns:
        """The table of a policy file. An `earned` of minus infinity is an empty cell.

        If all of them are, the column is left out.
        """
        found: Columns = {
            "state": named(self.mdp.states, self.state),
            "step": (self.step + self.mdp.first_step).tolist(),
            "earned": ["" if x == -math.inf else x for x in self.earned.tolist()],
            "action": named(self.mdp.actions, self.action),
        }
        if not self.tracks:
            del found["earned"]
        if self.stepless:
            del found["step"]
        if self.probability is not None:
            found["probability"] = self.probability.tolist()
        return found

    @cached_property
    def bands(self) -> Bands:
        """A state that ends the run, or has one action, needs no entry and gets one here."""
        mdp = self.mdp
        plain = (np.diff(mdp.first_row) == 1) | mdp.terminal
        weight = np.ones(len(self.state)) if self.probability is None else self.probability
        kept, added = ~plain[self.state] & (weight > 0), np.flatnonzero(plain)
        row = find_rows(mdp.row_state, mdp.row_action, self.state[kept], self.action[kept])
        state, row = np.append(self.state[kept], added), np.append(row, mdp.first_row[added])
        step = np.append(self.step[kept], np.zeros(len(added)))
        earned = np.append(self.earned[kept], np.full(len(added), -np.inf))
        order = np.lexsort((earned, step, state))
        weight = np.append(weight[kept], np.ones(len(added)))[order]
        stage_key, stage = np.unique(pairs(state, step)[order], return_inverse=True)
        key, begin = np.unique(pairs(stage, earned[order]), return_index=True)
        first = np.append(begin, len(order))
        first_stage = np.searchsorted(stage_key.real, np.arange(len(mdp.states) + 2))
        weight /= segments.spread_out(segments.sums(weight, first), first)
        return Bands(first_stage, stage_key, key, first, row[order], weight)

    def check_available(self, horizon: float) -> None:
        """Refuse a row that takes an action before the model has it."""
        bands = self.bands
        state, step = bands.stage_key.real, bands.stage_key.imag
        changes = np.diff(state) != 0
        begin = np.where(np.append(True, changes), 0, step).astype(np.intp)
        stop = np.minimum(np.where(np.append(changes, True), np.inf, np.roll(step, -1)), horizon)
        stage = segments.spread_out(bands.key.real.astype(np.intp), bands.first)
        self.mdp.check_available(bands.row, begin[stage], stop[stage])

    def with_stand_ins(self) -> "TrackingPolicy":
        """A search's sorted policy, changed so as to take no action before the model has it."""
        mdp = self.mdp
        if mdp.opens is None or (stand_in := mdp.at(0).stand_in) is None:
            return self
        # A state's rows are listed again at each step at which one of its actions opens.
        row = find_rows(mdp.row_state, mdp.row_action, self.state, self.action)
        stages, first = np.unique(pairs(self.state, self.step), return_index=True)
        wanted = np.union1d(stages, pairs(self.state, mdp.opens[row]))
        stage = np.searchsorted(stages, wanted, "right") - 1
        at, packed = segments.select(stage, np.append(first, len(row)))
        row, step = row[at], segments.spread_out(wanted.imag.astype(np.intp), packed)
        row = np.where(step < mdp.opens[row], stand_in[row], row)
        return TrackingPolicy.taking(mdp, row, step, self.earned[at])

    def refuse_silence(self, silent: Mask, state: Ints, step: int, earned: Floats) -> None:
        """Of runs that come to a place where the policy has no row, the first is named."""
        if silent.any():
            at = int(silent.argmax())
            raise InputError(
                f"the policy gives no action in state {quote(self.mdp.states[int(state[at])])} "
                f"with {earned[at]:.10g} earned after {step} step{'' if step == 1 else 's'}. Give "
                "that state a row whose `earned` is empty, or list it under `terminal` if it ends "
                "the run.",
                "policy",
            )

    def __repr__(self) -> str:
        return f"TrackingPolicy({len(self.state):,} rows, {len(np.unique(self.state)):,} states)"
