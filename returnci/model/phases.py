"""Tables with a column of steps. Rows hold from their step until their key's next listed step.

The earliest rows of a key also hold before their step, so every key has rows at every step.
"""

from collections.abc import Iterator

import numpy as np

from returnci.core import limits
from returnci.core.errors import EntryError
from returnci.model.outcomes import Outcomes
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints


def from_zero(steps: Floats, first_step: int) -> Ints:
    """Steps as a table gives them, counted from the run's first. Earlier ones are negative."""
    if (wrong := steps != np.rint(steps)).any():
        entry = int(wrong.argmax())
        shown = "the step" if np.isnan(steps[entry]) else f"step {steps[entry]:.15g}"
        raise EntryError(f"{shown} is not a whole number. Give one, such as {first_step}.", entry)
    if (wrong := np.abs(steps - first_step) > limits.HORIZON).any():
        entry = int(wrong.argmax())
        raise EntryError(
            f"step {steps[entry]:.15g} is more than {limits.HORIZON:,} steps from the first, "
            f"which is {first_step}. Count the steps from there, or set `model.first_step`.",
            entry,
        )
    return (steps - first_step).astype(np.int64)


def check_policy(step: Ints, first_step: int) -> None:
    """Unlike a life table, a policy has no use for steps before the run's first."""
    if (early := step < 0).any():
        entry = int(early.argmax())
        raise EntryError(
            f"step {step[entry] + first_step} is before the model's first step, {first_step}. "
            "Number the policy's steps as the model's, which `model.first_step` sets.",
            entry,
        )


def policy_notes(step: Ints, first_step: int) -> tuple[str, ...]:
    """A policy that is numbered from 1, or by age, would otherwise lag behind the run unseen."""
    if len(step) == 0 or not 0 < step.min() < step.max():
        return ()
    return (_late_start("policy", step, first_step),)


def _late_start(what: str, step: Ints, first_step: int) -> str:
    return (
        f"The {what}'s earliest step is {step.min() + first_step}, and runs begin at step "
        f"{first_step}, so its earliest rows also hold before it. If runs begin at "
        f"{step.min() + first_step}, set `model.first_step` to that."
    )


def holding(key: Ints, step: Ints) -> Iterator[tuple[int, Ints]]:
    """Step 0, and each later one at which rows take over, with all the entries that then hold."""
    order = np.lexsort((step, key))
    groups = segments.runs((np.diff(key[order]) != 0) | (np.diff(step[order]) != 0))
    leading = order[groups[:-1]]
    keys = segments.runs(np.diff(key[leading]) != 0)
    owner, begins = segments.owners(keys), np.maximum(step[leading], 0)
    begins[keys[:-1]] = 0
    by_begin = np.argsort(begins, kind="stable")
    chosen = keys[:-1].copy()
    for arriving in np.split(by_begin, np.flatnonzero(np.diff(begins[by_begin])) + 1):
        np.maximum.at(chosen, owner[arriving], arriving)
        yield int(begins[arriving[0]]), order[segments.select(chosen, groups)[0]]


def pair_of(table: Outcomes) -> Ints:
    """A key for each outcome's state and action."""
    return table.state.astype(np.int64) * len(table.actions) + table.action


def early_notes(table: Outcomes, step: Ints, first_step: int) -> tuple[str, ...]:
    """Say where rows hold before their step in a way that a user may not expect."""
    notes = []
    if step.min() > 0:
        notes.append(_late_start("table", step, first_step))
    if step.min() < step.max() < 0:
        notes.append(
            f"The table's last step is {step.max() + first_step}, and runs begin at step "
            f"{first_step}, so only its last rows are used. `model.first_step` is what the table "
            "calls the first step of a run."
        )
    order = np.argsort(step, kind="stable")
    earliest = order[np.unique(pair_of(table)[order], return_index=True)[1]]
    of_state = np.full(len(table.states), step.max())
    np.minimum.at(of_state, table.state[earliest], step[earliest])
    late = earliest[step[earliest] > np.maximum(of_state[table.state[earliest]], 0)]
    if len(late):
        more = f", and so for {len(late) - 1:,} more" if len(late) > 1 else ""
        notes.append(
            f"The rows of {table.describe(late[0])} begin at step {step[late[0]] + first_step}, "
            f"later than that state's others, but the action can be taken before then too{more}. "
            "To rule it out, give it earlier rows with a prohibitive reward."
        )
    return tuple(notes)
