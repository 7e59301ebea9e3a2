"""A log of transitions from a table, with what the user knows of its support and values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from returnci.core import limits, progress
from returnci.core.errors import InputError, quote
from returnci.core.results import Range
from returnci.formats.source import Readable
from returnci.formats.steps import read_steps
from returnci.formats.table import ID_ALIASES, Table, read_table
from returnci.model.labels import encode, find, lookalikes
from returnci.numerics.segments import Mask
from returnci.samples import endings
from returnci.samples.evidence import OwnValues
from returnci.samples.log import Knowledge, Log, ResetRows, Rewards, Truncation

_ENDS = ("state", "next_state")


def read_log(
    path: Readable,
    span: Range,
    rewards: Rewards,
    states: Sequence[Any] | None,
    support: Readable | None,
    horizon: float = math.inf,
    truncation: Truncation | None = None,
    reset_rows: ResetRows | None = None,
    weights: Sequence[str] = (),
) -> Log:
    steps = read_steps(
        path,
        "model",
        Knowledge(span, rewards, bool(states), truncation=truncation),
        reset_rows,
        weights=weights,
    )
    table, log = steps.cells, steps.log
    pairs, named = None, []
    if support:
        pairs = read_table(support, _ENDS, aliases=ID_ALIASES, key=("model", "support"))
        named = [pairs.labels(name) for name in _ENDS]
    labels, (listed, place, *possible) = encode(states or (), log.states, *named)
    flag, either = steps.flag, steps.either
    del steps  # It holds a log that is about to be replaced.
    if list(labels) != list(log.states):
        log = replace(log, states=labels, state=place[log.state], next_state=place[log.next_state])
    state, after = log.state, log.next_state
    with progress.task("Checking the episodes"):
        log = endings.settled(log, flag, either, horizon, truncation)
    counted = np.ones(len(state), dtype=bool) if log.uncounted is None else ~log.uncounted
    if states:
        unlisted = "is not among `states`. Add it there, or correct its name."
        for name, codes in zip(_ENDS, (state, after), strict=True):
            table.refuse_cell(~np.isin(codes, listed), name, unlisted)
        if pairs:
            for name, codes in zip(_ENDS, possible, strict=True):
                pairs.refuse_cell(~np.isin(codes, listed), name, unlisted)
    allowed = None
    if pairs:
        keys = np.unique(possible[0] * len(labels) + possible[1])
        allowed = (keys // len(labels), keys % len(labels))
        table.refuse(
            counted & ~np.isin(state * len(labels) + after, keys),
            None,
            lambda row: (
                f"the step from {quote(labels[state[row]])} to {quote(labels[after[row]])} "
                "is not in `support`. Add it there, or correct the log."
            ),
        )
    notes = (*log.notes, *(pairs.notes if pairs else ()))
    notes += lookalikes(labels, "states") + lookalikes(log.actions, "actions")
    log = replace(log, known=replace(log.known, support=allowed), notes=notes)
    _check_rewards(table, log)
    if rewards == "fixed":
        _check_fixed(table, log, counted)
    return log


def read_values(path: Readable, log: Log, error: float | None) -> OwnValues:
    """A user's estimate of V in the states of a log."""
    table = read_table(path, ("state", "value"), aliases=ID_ALIASES, key=("model", "values"))
    names, numbers = table.labels("state"), table.numbers("value")
    state = find(names, log.states)
    unknown = "is not in the log or in `states`. Correct it, or remove the row."
    table.refuse_cell(state < 0, "state", unknown)
    table.refuse_cell(np.bincount(state)[state] > 1, "state", "is given twice. Keep one.")
    table.refuse(np.abs(numbers) > limits.REWARD, "value", "it is too large. Rescale it.")
    values = np.full(len(log.states) + (not log.known.listed), np.nan)
    values[state] = numbers
    return OwnValues(values, error)


def _check_rewards(table: Table, log: Log) -> None:
    span, reward = log.known.reward_range, log.reward
    outside = (reward < span.low) | (reward > span.high)
    if log.known.rewards == "terminal":
        if log.terminated is None:
            raise InputError(
                "`rewards: terminal` needs a `terminated` column in the log. Add one.",
                *("model", "rewards"),
            )
        early = "is paid before the end, against `rewards: terminal`. Use `rewards: random`."
        table.refuse(~log.terminated & (reward != 0), "reward", lambda i: f"{reward[i]} {early}")
        outside &= log.terminated
    table.refuse(
        outside,
        "reward",
        lambda row: (
            f"{reward[row]} is outside reward_range [{span.low}, {span.high}]. "
            "Widen the range to hold every reward that is possible, or correct the log."
        ),
    )


def _check_fixed(table: Table, log: Log, counted: Mask) -> None:
    """With a support, a transition that occurred is taken to have no other outcome at all."""
    _, key = np.unique(log.state * len(log.states) + log.next_state, return_inverse=True)
    if log.action is not None:
        key = key * len(log.actions) + log.action
    key = np.where(counted, key, -1 - np.arange(len(key)))
    _, first, back = np.unique(key, return_index=True, return_inverse=True)
    earlier = first[back]
    table.refuse(
        log.reward != log.reward[earlier],
        "reward",
        lambda row: (
            f"this transition pays {log.reward[row]} here and {log.reward[earlier[row]]} earlier, "
            "against `rewards: fixed`. Use `rewards: random`."
        ),
    )
    if log.known.support is not None and log.terminated is not None and not log.not_markov:
        problem = (
            "this transition ends the run in some rows and not in others, which `rewards: fixed` "
            "with a `support` rules out. Use `rewards: random`."
        )
        table.refuse(log.terminated != log.terminated[earlier], None, problem)
