"""Where runs start, where they end and what they are paid at the horizon."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from returnci.core import limits
from returnci.core.errors import EntryError, InputError, NotApplicable, at_key, listing, quote
from returnci.model import labelled, probability
from returnci.model.labelled import numbers
from returnci.model.labels import Label, repeats
from returnci.model.outcomes import Outcomes
from returnci.numerics.segments import Floats, Ints, Mask


@at_key("start")
def start_distribution(start: Any, states: Sequence[Label]) -> tuple[Floats, tuple[str, ...]]:
    if isinstance(start, set):
        raise InputError("a set of start states has no probabilities. Give {state: probability}.")
    if isinstance(start, Mapping | list) or getattr(start, "ndim", 0) > 0:
        found, chances = by_state(start, states, "start", "probability")
    else:
        name = np.asarray(start).item() if hasattr(start, "ndim") else start
        found, chances = labelled.located([name], states, "start state"), np.ones(1)
    if probability.invalid(chances := probability.without_residue(chances)).any():
        raise InputError("give every start state a probability from 0 to 1.")
    with np.errstate(over="ignore"):
        total = chances.sum(keepdims=True)
    if probability.misses_one(total, np.array(np.count_nonzero(chances))).any():
        raise InputError(f"the start probabilities sum to {total[0]:.8g}. Make them sum to 1.")
    notes = probability.rescaling_notes(total, "Start probabilities")
    return np.bincount(found, chances / total, len(states)).astype(float), notes


def start_title(start: Floats, states: Sequence[Label]) -> str:
    count = np.count_nonzero(start)
    return f"{count:,} start states" if count > 1 else f"start {quote(states[int(start.argmax())])}"


def unpaid_start(start: Floats, pays: Mask, states: Sequence[Label]) -> InputError:
    """The order of the rows does not prove a start from which nothing can be earned."""
    first, other = (quote(states[int(each.argmax())]) for each in (start, pays))
    problem = f"no `start` is given, and nothing can be earned from the first state, {first}."
    return InputError(f"{problem} Set `start`, such as {other}.", "start")


def by_state(given: Any, states: Sequence[Label], name: str, what: str) -> tuple[Ints, Floats]:
    """The positions of states and their numbers, from a mapping, a Series or shape (S,)."""
    values = numbers(list(given.values()) if isinstance(given, Mapping) else given, name)
    if isinstance(given, Mapping):
        found = labelled.located(list(given), states, "start state" if name == "start" else "state")
    elif len(axes := labelled.axes(given)) == 1:
        found = labelled.places(axes[0], states, name)
    else:
        found = np.arange(len(states))
    if values.shape != found.shape:
        raise InputError(
            f"{name} has shape {values.shape}. Give {{state: {what}}}, or one {what} for each of "
            f"the {len(states)} states."
        )
    return found, values


@at_key("model", "terminal")
def terminal_mask(terminal: Any, states: Sequence[Label]) -> Mask:
    mask = np.zeros(len(states), dtype=bool)
    if names := _terminal_names(terminal, states):
        mask[labelled.located(names, states, "terminal state")] = True
    return mask


def _terminal_names(terminal: Any, states: Sequence[Label]) -> list[Any]:
    """Those listed, or those that a mapping or a Series flags as true."""
    labelled.check_unmasked(terminal, "terminal")
    if isinstance(terminal, str) or not np.iterable(terminal):
        terminal = [] if terminal is None else [terminal]
    axes, keys = labelled.axes(terminal), None
    if len(axes) > 1:
        raise InputError("terminal is a table. Give a list of states.")
    if isinstance(terminal, Mapping):
        keys, values = list(terminal), list(terminal.values())
    else:
        values = list(np.asarray(terminal) if axes else terminal)
    flags = [isinstance(value, bool | np.bool_) for value in values]
    if all(flags) and axes:
        keys = [states[at] for at in labelled.places(axes[0], states, "terminal")]
    if all(flags) and keys is not None:
        return [key for key, value in zip(keys, values, strict=True) if value]
    binary = all(isinstance(value, int | float | np.number) and value in (0, 1) for value in values)
    # True and False would pass for the states 1 and 0, and so would a mask of ones and zeros.
    mask = 0 in values if binary and keys else binary and len(values) == len(states) > 2
    if any(flags) or mask:
        raise InputError(
            "terminal lists states, not true and false. For a mask, pass numpy.flatnonzero(mask)."
        )
    return values if keys is None else keys


def idle_start_notes(table: Outcomes, start: Floats, listed: Mask, idle: Mask) -> tuple[str, ...]:
    """Say which starts end the run at once. Refuse one that nothing shows to be an ending.

    `listed` marks the states given as terminal, and `idle` those with no action, them included.
    """
    if not start[~idle].any():
        return ("The start is terminal or has no rows, so the return is 0. Check `start`.",)
    starts = np.flatnonzero(idle & (start > 0))
    if len(starts) == 0:
        return ()
    ending = listed[starts] | np.isin(starts, table.next_state[table.terminated])
    if not ending.all():
        raise InputError(
            f"start state {quote(table.states[starts[ending.argmin()]])} has no available action. "
            "Give it one, take it out of `start`, or list it under `terminal` if a run that "
            "starts there ends at once with a return of 0.",
            "start",
        )
    return (
        f"With probability {start[starts].sum():.3g} a run starts in a terminal state "
        f"({listing(table.states[at] for at in starts.tolist())}), ends at once and returns 0.",
    )


def charged(reward: Floats, lost: Mask, least: float, until: str | None) -> Floats:
    """So that the runs that never reach PRISM's target pay for ever. `least` is of all rewards."""
    if least < 0:
        raise InputError(
            f"a run may never reach {quote(until)}, and with negative rewards its total has no "
            "meaning in PRISM. Set a horizon or a gamma below 1, or widen `until`.",
            *("model", "until"),
        )
    # Any positive amount will do. This one keeps the rewards on their lattice.
    return np.where(lost, reward.max() or 1.0, reward)


def check_final(horizon: float) -> None:
    if horizon == np.inf:
        problem = "a final reward is paid at the horizon, and there is none. Set `horizon`."
        raise NotApplicable(problem, "final_reward")


def final_rewards(state: Ints, amounts: Floats, states: Sequence[Label], terminal: Mask) -> Floats:
    """Each state's amount. Raises an EntryError for the first entry that is wrong."""

    def refuse(wrong: Mask, problem: str) -> None:
        EntryError.check(wrong, lambda at: f"state {quote(states[state[at]])} {problem}")

    refuse(repeats(state), "has a second final reward. Keep one.")
    size = f"needs a final reward that is a number no larger than {limits.REWARD:g} in size."
    refuse(~(np.abs(amounts) <= limits.REWARD), size)
    refuse(
        terminal[state] & (amounts != 0),
        "is terminal, so its final reward is never paid: a run that enters it has ended. Set "
        "it to 0, or give the state a row that stays there and take it out of `terminal`.",
    )
    return np.bincount(state, amounts, len(states)).astype(float)
