"""A log of transitions, or a list of returns, from a CSV file."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from returnci.core import limits
from returnci.core.errors import InputError, quote
from returnci.core.results import Range
from returnci.formats.csv_file import read_csv
from returnci.formats.numerals import Cells
from returnci.formats.steps import read_steps
from returnci.model.labels import encode, find, lookalikes
from returnci.numerics.segments import Mask
from returnci.samples import endings
from returnci.samples.evidence import OwnValues
from returnci.samples.log import Knowledge, Log, ResetRows, Rewards, Truncation


def flags(cells: Cells, name: str) -> Mask | None:
    return cells.flags(name) if name in cells.columns else None


def refuse(cells: Cells, wrong: Mask, column: str | None, explain: Callable[[int], str]) -> None:
    """Raise for the first row that is wrong."""
    if wrong.any():
        row = int(wrong.argmax())
        raise cells.fault(row, column, explain(row))


def read_log(
    path: Path,
    span: Range,
    rewards: Rewards,
    states: Sequence[Any] | None,
    support: Path | None,
    horizon: float = math.inf,
    truncation: Truncation | None = None,
    reset_rows: ResetRows | None = None,
) -> Log:
    steps = read_steps(
        path, "model", Knowledge(span, rewards, bool(states), truncation=truncation), reset_rows
    )
    cells, log = steps.cells, steps.log
    pairs = support and read_csv(support, ("state", "next_state"), (), "model", "support")
    tables = [cells, pairs] if pairs else [cells]
    named = [pairs.labels(name) for name in ("state", "next_state")] if pairs else []
    labels, (listed, place, *possible) = encode(states or (), log.states, *named)
    state, after = place[log.state], place[log.next_state]
    log = replace(log, states=labels, state=state, next_state=after)
    log = endings.settled(log, steps.flag, steps.either, horizon, truncation)
    counted = np.ones(len(state), dtype=bool) if log.uncounted is None else ~log.uncounted
    for table, codes in zip(tables, ((state, after), possible), strict=False):
        for name, column in zip(("state", "next_state"), codes if states else (), strict=False):
            _check_listed(table, name, ~np.isin(column, listed))
    allowed = None
    if pairs:
        keys = np.unique(possible[0] * len(labels) + possible[1])
        allowed = (keys // len(labels), keys % len(labels))
        refuse(
            cells,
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
    _check_rewards(cells, log)
    if rewards == "fixed":
        _check_fixed(cells, log, counted)
    return log


def read_values(path: Path, log: Log, error: float | None) -> OwnValues:
    """A user's estimate of V in the states of a log."""
    cells = read_csv(path, ("state", "value"), (), "model", "values")
    names, numbers = cells.labels("state"), cells.numbers("value")
    state = find(names, log.states)
    unknown = "is not in the log or in `states`. Correct it, or remove the row."
    refuse(cells, state < 0, "state", lambda row: f"{quote(names[row])} {unknown}")
    twice = np.bincount(state)[state] > 1
    refuse(cells, twice, "state", lambda row: f"{quote(names[row])} is given twice. Keep one.")
    refuse(
        cells, np.abs(numbers) > limits.REWARD, "value", lambda _: "it is too large. Rescale it."
    )
    values = np.full(len(log.states) + (not log.known.listed), np.nan)
    values[state] = numbers
    return OwnValues(values, error)


def _check_listed(cells: Cells, name: str, wrong: Mask) -> None:
    remedy = "is not among `states`. Add it there, or correct its name."
    refuse(cells, wrong, name, lambda row: f"{quote(cells.columns[name][row])} {remedy}")


def _check_rewards(cells: Cells, log: Log) -> None:
    span, reward = log.known.reward_range, log.reward
    outside = (reward < span.low) | (reward > span.high)
    if log.known.rewards == "terminal":
        if log.terminated is None:
            raise InputError(
                "`rewards: terminal` needs a `terminated` column in the log. Add one.",
                *("model", "rewards"),
            )
        early = "is paid before the end, against `rewards: terminal`. Use `rewards: random`."
        refuse(cells, ~log.terminated & (reward != 0), "reward", lambda i: f"{reward[i]} {early}")
        outside &= log.terminated
    refuse(
        cells,
        outside,
        "reward",
        lambda row: (
            f"{reward[row]} is outside reward_range [{span.low}, {span.high}]. "
            "Widen the range to hold every reward that is possible, or correct the log."
        ),
    )


def _check_fixed(cells: Cells, log: Log, counted: Mask) -> None:
    """With a support, a transition that occurred is taken to have no other outcome at all."""
    _, key = np.unique(log.state * len(log.states) + log.next_state, return_inverse=True)
    if log.action is not None:
        key = key * len(log.actions) + log.action
    key = np.where(counted, key, -1 - np.arange(len(key)))
    _, first, back = np.unique(key, return_index=True, return_inverse=True)
    earlier = first[back]
    refuse(
        cells,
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
        refuse(cells, log.terminated != log.terminated[earlier], None, lambda _: problem)
