"""A log of transitions, what its owner knows beyond it, its counts and its episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable, quote
from returnci.core.results import Range
from returnci.core.settings import Rewards, Truncation
from returnci.model.labels import Label
from returnci.numerics import segments
from returnci.numerics.rounding import sum_error
from returnci.numerics.segments import Floats, Ints, Mask

_PIECE = 2**18  # rows. Only speed and memory rest on it.
_HEAVIEST = 1e100  # Validity: cutting a weight down only lowers the mean that is bounded.
_BY_STEP = (
    *("state", "action", "reward", "next_state", "terminated", "truncated", "episode"),
    *("uncounted", "ratio", "seed"),
)


@dataclass(frozen=True, eq=False)
class Knowledge:
    reward_range: Range
    rewards: Rewards = "random"
    listed: bool = False  # whether there are no states but the log's `states`
    support: tuple[Ints, Ints] | None = None  # the possible states and next states, in pairs
    truncation: Truncation | None = None  # what a stop at a time limit is


@dataclass(frozen=True, eq=False)
class Log:
    """One entry a step. None stands for a column that the file lacks.

    To spare memory, the codes may have 32 bits, but only where a code for a whole transition, made
    of a state, an action, a next state and two flags, fits in as many.
    """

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
    uncounted: Mask | None = None  # steps whose reward is known, but not what came of them
    not_markov: str | None = None  # why the methods that need a Markov log do not apply
    ratio: Floats | None = None  # another policy's chance of each action, over the logging one's
    seed: NDArray[Any] | None = None  # of the step's run

    def __post_init__(self) -> None:
        if 4 * (len(self.states) + 2) ** 2 * (len(self.actions) + 2) > np.iinfo(np.int32).max:
            for name in ("state", "action", "next_state"):
                if (codes := getattr(self, name)) is not None:
                    object.__setattr__(self, name, codes.astype(np.intp, copy=False))

    @cached_property
    def ended(self) -> Mask:
        return np.zeros(len(self.state), bool) if self.terminated is None else self.terminated

    @cached_property
    def cut(self) -> Mask:
        return np.zeros(len(self.state), bool) if self.truncated is None else self.truncated

    @cached_property
    def stops(self) -> Mask:
        return self.ended | self.cut

    @property
    def counted(self) -> "Log":
        """The steps that show the law of a transition."""
        return self if self.uncounted is None else self.take(np.flatnonzero(~self.uncounted))

    def by_episode(self) -> Ints | slice:
        """The rows in the order of their episodes: a slice, which copies nothing, if they are."""
        if self.episode is None or (self.episode[1:] >= self.episode[:-1]).all():
            return slice(None)
        return np.argsort(self.episode, kind="stable")

    def take(self, rows: Ints | Mask | slice) -> "Log":
        taken = {name: each[rows] for name in _BY_STEP if (each := getattr(self, name)) is not None}
        return replace(self, **taken)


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
    action = log.action if by_action and log.action is not None else np.full(1, -1)
    after = np.where(log.ended, -1, log.next_state)
    return Counts(*distinct(*np.broadcast_arrays(log.state, action, after, log.reward)))


def distinct(*columns: NDArray[Any]) -> list[NDArray[Any]]:
    """The distinct rows, sorted by each column in turn. One more column counts them."""

    def merged(*table: NDArray[Any]) -> list[NDArray[Any]]:
        order = np.lexsort(table[-2::-1])
        first = segments.runs(np.any([np.diff(each[order]) != 0 for each in table[:-1]], axis=0))
        kept = (each[order[first[:-1]]] for each in table[:-1])
        wide = (each.astype(np.promote_types(each.dtype, np.intp)) for each in kept)
        return [*wide, segments.sums(table[-1][order], first)]

    ones = np.broadcast_to(np.intp(1), len(columns[0]))
    parts = [merged(*(each[rows] for each in (*columns, ones))) for rows in pieces(len(ones))]
    return merged(*map(np.concatenate, zip(*parts, strict=True)))


def pieces(rows: int) -> list[slice]:
    """A long log is worked on a piece at a time, so that few copies of it are held."""
    return [slice(at, at + _PIECE) for at in range(0, rows, _PIECE)]


def joint(first: Ints, *others: Ints | Mask | None) -> Ints:
    """One code for each combination of values. None is a column that the log lacks.

    To spare memory, the codes have so few bits that a product of them may overflow.
    """
    for column in (each for each in others if each is not None):
        base = int(column.max()) + 1
        size = (int(first.max()) + 1) * base
        keys = np.multiply(first, base, dtype=np.min_scalar_type(-size - 2), casting="unsafe")
        keys += column
        first = segments.distinct(keys)[1]
    return first


def previous(stream: Ints | None, rows: int) -> Ints:
    """The row before each row in its stream, or -1."""
    before = np.arange(-1, rows - 1, dtype=np.int32)
    if stream is None:
        return before
    order = np.argsort(stream, kind="stable")
    before[order] = np.append(-1, np.where(np.diff(stream[order]) == 0, order[:-1], -1))
    return before


def joins_up(log: Log, stream: Ints | None) -> bool:
    """Whether each step that does not open an episode begins where the one before it led."""
    before = previous(stream, len(log.state))
    return bool(((before < 0) | log.stops[before] | (log.state == log.next_state[before])).all())


@dataclass(frozen=True, eq=False)
class Episodes:
    """Episode i has the rewards `reward[first[i]:first[i + 1]]`."""

    first: Ints
    reward: Floats
    start: Ints
    terminated: Mask
    may_have_ended: Mask  # cut on a step that may also have been the last of the run
    ratio: Floats | None = None  # by step, as in `Log`
    seeds: NDArray[Any] | None = None

    def cut_short(self, horizon: float) -> Mask:
        return ~self.terminated & (np.diff(self.first) < horizon)

    def earned(self, gamma: float, horizon: float) -> tuple[Floats, Floats]:
        """Each episode's return so far, and a bound on its rounding."""
        t = _times(self.first)
        terms = np.power(float(gamma), t)
        terms *= self.reward
        terms[t >= horizon] = 0.0
        del t  # A long log has room for few arrays of its length.
        size = segments.sums(np.abs(terms), self.first)
        once = segments.sums((terms != 0).astype(np.intp), self.first) <= 1
        exact = gamma == 1 and once | ((terms % 1 == 0).all() & (size < 2**53))
        error = np.where(exact, 0.0, sum_error(np.diff(self.first).astype(float)) * size)
        return segments.sums(terms, self.first), error

    def weights(self, horizon: float) -> Floats | None:
        """The product of each episode's ratios up to the horizon, rounded down."""
        if self.ratio is None:
            return None
        with np.errstate(divide="ignore"):
            logs = np.log(np.where(_times(self.first) < horizon, self.ratio, 1.0))
        error = sum_error(np.diff(self.first) + 2.0) * segments.sums(1 + np.abs(logs), self.first)
        error = allowance("importance: rounding of a weight", error)
        return np.exp(np.minimum(segments.sums(logs, self.first) - error, np.log(_HEAVIEST)))


def _in_order(log: Log) -> tuple[Ints | slice, Mask]:
    """The rows, episode by episode, and after which of them another episode opens.

    An episode ends at a row that is terminated or truncated, or where `episode` changes.
    """
    order = log.by_episode()
    if log.episode is None:
        return order, log.stops[:-1]
    return order, log.stops[order][:-1] | (np.diff(log.episode[order]) != 0)


def steps_taken(log: Log) -> Ints:
    """Each row's step in its episode, counted from 1."""
    order, opens = _in_order(log)
    step = np.empty(len(log.state), dtype=np.int32)
    step[order] = _times(segments.runs(opens))
    step += 1
    return step


def _times(first: Ints) -> Ints:
    """Each row's place in its episode, from 0. The limit on a file keeps it within 32 bits."""
    times = np.arange(first[-1], dtype=np.int32)
    times -= segments.spread_out(first[:-1].astype(np.int32), first)
    return times


def episodes(log: Log) -> Episodes:
    order, opens = _in_order(log)
    state, after = log.state[order], log.next_state[order]
    if (jumps := ~opens & (state[1:] != after[:-1])).any():
        at = int(jumps.argmax())
        row = np.arange(len(state))[order][at]
        remedy = "put each episode's rows in order, oldest first"
        remedy = "add an `episode` column" if log.episode is None else remedy
        raise NotApplicable(
            f"the log is not made of whole episodes: row {row + 1:,} leads to state "
            f"{quote(log.states[after[at]])}, and the run goes on from "
            f"{quote(log.states[state[at + 1]])}. If it is, {remedy}."
        )
    first = segments.runs(opens)
    last = first[1:] - 1 if isinstance(order, slice) else order[first[1:] - 1]
    unsure = np.zeros(len(last), dtype=bool) if log.uncounted is None else log.uncounted[last]
    start = state[first[:-1]].astype(np.intp)
    ratio = None if log.ratio is None else log.ratio[order]
    seeds = None if log.seed is None else log.seed[order][first[:-1]]
    return Episodes(first, log.reward[order], start, log.ended[last], unsure, ratio, seeds)
