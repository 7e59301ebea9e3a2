"""A log of transitions, or a list of returns, from a CSV file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from returnci.data.log import Knowledge, Log, Rewards
from returnci.errors import InputError, quote
from returnci.mdp.labels import encode
from returnci.mdp.segments import Ints, Mask
from returnci.results import Range
from returnci.sources.cells import Cells
from returnci.sources.csvfile import read_csv

_REQUIRED = ("state", "reward", "next_state")
_OPTIONAL = ("action", "terminated", "truncated", "episode")


def read_steps(path: Path, section: str | None) -> Cells:
    """`section` is the part of the config that gave the path, if one did."""
    return read_csv(path, _REQUIRED, _OPTIONAL, section)


def flags(cells: Cells, name: str) -> Mask | None:
    return cells.flags(name) if name in cells.columns else None


def refuse(cells: Cells, wrong: Mask, column: str | None, explain: Callable[[int], str]) -> None:
    """Raise for the first row that is wrong."""
    if wrong.any():
        row = int(wrong.argmax())
        raise cells.fault(row, column, explain(row))


def read_log(
    path: Path, span: Range, rewards: Rewards, states: Sequence[Any] | None, support: Path | None
) -> Log:
    cells = read_steps(path, "model")
    pairs = support and read_csv(support, ("state", "next_state"), (), "model", "support")
    tables = [cells, pairs] if pairs else [cells]
    named = [table.labels(name) for table in tables for name in ("state", "next_state")]
    labels, (listed, state, after, *possible) = encode(states or (), *named)
    for table, codes in zip(tables, ((state, after), possible), strict=False):
        for name, column in zip(("state", "next_state"), codes if states else (), strict=False):
            _check_listed(table, name, ~np.isin(column, listed))
    allowed = None
    if pairs:
        keys = np.unique(possible[0] * len(labels) + possible[1])
        allowed = (keys // len(labels), keys % len(labels))
        refuse(
            cells,
            ~np.isin(state * len(labels) + after, keys),
            None,
            lambda row: (
                f"the step from {quote(labels[state[row]])} to {quote(labels[after[row]])} "
                "is not in `support`. Add it there, or correct the log."
            ),
        )
    actions, action = _encoded(cells, "action")
    log = Log(
        labels,
        actions,
        state,
        action,
        cells.numbers("reward") + 0.0,
        after,
        flags(cells, "terminated"),
        flags(cells, "truncated"),
        _encoded(cells, "episode")[1],
        Knowledge(span, rewards, bool(states), allowed),
        cells.notes + (pairs.notes if pairs else ()),
    )
    _check_rewards(cells, log)
    if rewards == "fixed":
        _check_fixed(cells, log)
    return log


def _encoded(cells: Cells, name: str) -> tuple[Sequence[Any], Ints | None]:
    if name not in cells.columns:
        return (), None
    labels, (codes,) = encode(cells.labels(name))
    return labels, codes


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


def _check_fixed(cells: Cells, log: Log) -> None:
    """With a support, a transition that occurred is taken to have no other outcome at all."""
    _, key = np.unique(log.state * len(log.states) + log.next_state, return_inverse=True)
    if log.action is not None:
        key = key * len(log.actions) + log.action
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
    if log.known.support is not None and log.terminated is not None:
        problem = (
            "this transition ends the run in some rows and not in others, which `rewards: fixed` "
            "with a `support` rules out. Use `rewards: random`."
        )
        refuse(cells, log.terminated != log.terminated[earlier], "terminated", lambda _: problem)
