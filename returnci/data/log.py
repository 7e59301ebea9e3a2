"""A log of transitions, what its owner knows beyond it, and its counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from returnci.mdp import segments
from returnci.mdp.labels import Label
from returnci.mdp.segments import Floats, Ints, Mask
from returnci.results import Range

Rewards = Literal["random", "fixed", "terminal"]


@dataclass(frozen=True, eq=False)
class Knowledge:
    reward_range: Range
    rewards: Rewards = "random"
    listed: bool = False  # whether there are no states but the log's `states`
    support: tuple[Ints, Ints] | None = None  # the possible states and next states, in pairs


@dataclass(frozen=True, eq=False)
class Log:
    """One entry a row of the file. None stands for a column that the file lacks."""

    states: Sequence[Label]
    actions: Sequence[Label]
    state: Ints
    action: Ints | None
    reward: Floats
    next_state: Ints
    terminated: Mask | None
    truncated: Mask | None
    episode: Ints | None
    known: Knowledge
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Counts:
    """The distinct transitions, sorted by each column in turn. -1 stands for the logged action."""

    state: Ints
    action: Ints
    next_state: Ints  # -1 for the end of the run
    reward: Floats
    count: Ints


def count(log: Log, by_action: bool) -> Counts:
    """Without `by_action`, the logging policy's choice is part of what happens in a state."""
    action = log.action if by_action and log.action is not None else np.full(len(log.state), -1)
    after = (
        log.next_state if log.terminated is None else np.where(log.terminated, -1, log.next_state)
    )
    _, row = np.unique(log.state * (len(log.actions) + 1) + action, return_inverse=True)
    key = row * (len(log.states) + 1) + after
    order = np.lexsort((log.reward, key))
    first = segments.runs((np.diff(key[order]) != 0) | (np.diff(log.reward[order]) != 0))
    kept = order[first[:-1]]
    return Counts(log.state[kept], action[kept], after[kept], log.reward[kept], np.diff(first))
