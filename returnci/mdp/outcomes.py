"""A table of outcomes as a source gives it, and the checks that make it a model."""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from returnci import limits
from returnci.errors import EntryError, InputError, listing, quote
from returnci.mdp import probability, segments
from returnci.mdp.labels import Label, encode, find
from returnci.mdp.segments import Floats, Ints, Mask

_COLUMNS = ("state", "action", "next_state", "probability", "reward", "terminated")


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Parallel arrays, one entry an outcome. States and actions are positions in the labels."""

    states: Sequence[Label]
    actions: Sequence[Label]
    state: Ints
    action: Ints
    next_state: Ints
    probability: Floats
    reward: Floats
    terminated: Mask

    def take(self, entries: Ints) -> "Outcomes":
        return replace(self, **{name: getattr(self, name)[entries] for name in _COLUMNS})

    def first_outcomes(self) -> Ints:
        """Where each state-action row begins, once the outcomes are sorted."""
        return segments.runs((np.diff(self.state) != 0) | (np.diff(self.action) != 0))

    def describe(self, entry: int) -> str:
        state, action = self.states[self.state[entry]], self.actions[self.action[entry]]
        return f"state {quote(state)}, action {quote(action)}"


def numbers(values: Any, name: str) -> Floats:
    """A user's array as floats."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("these are complex")
        return array.astype(float, casting="unsafe", copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers ({error}).") from None


def from_columns(
    state: Any, action: Any, next_state: Any, chance: Any, reward: Any, terminated: Any
) -> Outcomes:
    """Label the parallel arrays. `action` and `terminated` may be None."""
    count = _count(state, "state")
    action = np.zeros(count, dtype=int) if action is None else action
    ends = np.zeros(count) if terminated is None else numbers(terminated, "terminated")
    chance, reward = numbers(chance, "probability"), numbers(reward, "reward")
    shapes = [(count,), (_count(action, "action"),), (_count(next_state, "next_state"),)]
    shapes += [chance.shape, reward.shape, ends.shape]
    if set(shapes) != {(count,)}:
        found = ", ".join(f"{name} {shape}" for name, shape in zip(_COLUMNS, shapes, strict=True))
        raise InputError(f"give one entry an outcome in every array; the shapes are {found}.")
    if not np.isin(ends, (0, 1)).all():
        raise InputError("terminated must hold only true and false.")
    try:
        states, (source, target) = encode(state, next_state)
        actions, (choice,) = encode(action)
    except TypeError as error:
        raise InputError(f"name states and actions by numbers, text or tuples ({error}).") from None
    return Outcomes(states, actions, source, choice, target, chance, reward, ends == 1)


def _count(labels: Any, name: str) -> int:
    if isinstance(labels, str) or not isinstance(labels, Sized) or getattr(labels, "ndim", 1) != 1:
        raise InputError(f"{name} must be a list or a flat array, with one entry an outcome.")
    return len(labels)


def clean(table: Outcomes, terminal: Iterable[Any]) -> tuple[Outcomes, Mask, tuple[str, ...]]:
    """Check the table, sort it by state and action, and make each row sum to 1.

    Also returns which states are terminal, and notes for the user. A terminal state keeps one
    outcome, which ends the run and pays nothing, so that no state is without a row.
    """
    if len(table.state) == 0:
        raise InputError("the model has no outcomes. Give at least one row.", "model")
    is_terminal = _terminal_mask(table, list(terminal))
    entries = np.flatnonzero(~is_terminal[table.state])
    key = table.state[entries].astype(np.int64) * len(table.actions) + table.action[entries]
    entries = entries[np.argsort(key, kind="stable")]
    live = table.take(entries)
    notes: tuple[str, ...] = ()
    if len(entries):
        _check_numbers(live, entries)
        live, notes = _normalised(live, entries)
    notes += _unpaid_notes(table, is_terminal)
    live = replace(live, terminated=live.terminated | is_terminal[live.next_state])
    rowless = np.bincount(live.state, minlength=len(table.states)) == 0
    possible = live.probability > 0
    _refuse_first(
        possible & rowless[live.next_state] & ~live.terminated,
        entries,
        lambda i: (
            f"next state {quote(live.states[live.next_state[i]])} has no rows of its own. "
            "Correct its name, or list it under `terminal` if it ends the run."
        ),
    )
    live = live if possible.all() else live.take(np.flatnonzero(possible))
    return _with_resting_rows(live, np.flatnonzero(rowless)), rowless, notes


def _terminal_mask(table: Outcomes, terminal: list[Any]) -> Mask:
    mask = np.zeros(len(table.states), dtype=bool)
    if any(isinstance(name, bool | np.bool_) for name in terminal):
        # True and False would pass for the states 1 and 0.
        raise InputError(
            "terminal lists states, not true and false. For a mask, pass numpy.flatnonzero(mask).",
            *("model", "terminal"),
        )
    if terminal:
        found = find(terminal, table.states)
        if (found < 0).any():
            raise InputError(
                f"terminal state {quote(terminal[found.argmin()])} is not in the model. "
                f"Use one of {listing(table.states)}.",
                *("model", "terminal"),
            )
        mask[found] = True
    return mask


def _unpaid_notes(table: Outcomes, is_terminal: Mask) -> tuple[str, ...]:
    """Some textbooks pay a terminal state's own reward. Here the run is over by then."""
    unpaid = is_terminal[table.state] & (table.reward != 0)
    if not unpaid.any():
        return ()
    state = quote(table.states[table.state[unpaid.argmax()]])
    return (
        f"Terminal state {state} has a reward of its own, which is never earned: a run ends on "
        "entry. To count it, put it on the outcomes that lead there.",
    )


def _refuse_first(wrong: Mask, entries: Ints, explain: Callable[[int], str]) -> None:
    """Raise for the wrong outcome that the user listed first."""
    if wrong.any():
        culprits = np.flatnonzero(wrong)
        culprit = int(culprits[entries[culprits].argmin()])
        raise EntryError(explain(culprit), int(entries[culprit]))


def _check_numbers(table: Outcomes, entries: Ints) -> None:
    _refuse_first(
        probability.invalid(table.probability),
        entries,
        lambda i: (
            f"{table.describe(i)} has probability {table.probability[i]:g}. "
            "Give a number from 0 to 1."
        ),
    )
    _refuse_first(
        ~(np.abs(table.reward) <= limits.REWARD),
        entries,
        lambda i: (
            f"{table.describe(i)} has reward {table.reward[i]:g}. "
            f"Give a finite number no larger than {limits.REWARD:g} in size."
        ),
    )


def _normalised(table: Outcomes, entries: Ints) -> tuple[Outcomes, tuple[str, ...]]:
    first = table.first_outcomes()
    with np.errstate(over="ignore"):
        total = segments.sums(table.probability, first)
    each = segments.spread_out(total, first)
    _refuse_first(
        segments.spread_out(probability.misses_one(total, np.diff(first)), first),
        entries,
        lambda i: (
            f"the probabilities of {table.describe(i)} sum to {each[i]:.8g}, not 1. "
            + _sum_remedy(float(each[i]))
        ),
    )
    notes = probability.rescaling_notes(total, "Transition probabilities")
    return replace(table, probability=table.probability / each), notes


def _sum_remedy(total: float) -> str:
    if abs(total - 1) < 0.02:
        return "Correct them, or if they are rounded, give at least four decimals."
    if not (1.5 < total < 1e9 and abs(total - round(total)) < 1e-3):
        return "Correct them, or add the missing outcome."
    remedy = f"It looks as if {round(total)} models or copies are stacked in one table: keep one."
    return remedy + (" If these are percentages, divide by 100." if round(total) == 100 else "")


def _with_resting_rows(table: Outcomes, states: Ints) -> Outcomes:
    if len(states) == 0:
        return table
    at = np.searchsorted(table.state, states)
    resting: dict[str, Any] = dict(zip(_COLUMNS, (states, 0, states, 1.0, 0.0, True), strict=True))
    for name, values in resting.items():
        resting[name] = np.insert(getattr(table, name), at, values)
    return replace(table, **resting)
