"""Rows that only fill a log up after an episode has stopped."""

import numpy as np

from returnci.core.errors import InputError, quote
from returnci.numerics import segments
from returnci.numerics.segments import Ints, Mask
from returnci.samples.log import Log

# A pattern in fewer episodes than this may be chance. No interval's level rests on it.
_SEVERAL = 5
# The shares of rows and episodes below are of the same kind: they only choose a reading.
# The widest block that is looked for, and the blocks on which a width is tried first, for speed.
_WIDEST, _TRIAL = 100_000, 20


def padding(log: Log) -> Mask:
    """The rows that are padding. A log is refused if some only may be."""
    found = np.zeros(len(log.state), dtype=bool)
    if not log.stops.any():
        return found
    order = log.by_episode()
    log = log.take(order)
    if log.episode is not None and (named := _tails(log, log.episode)).any():
        found[order] = named
    else:
        dead, unsure = _in_dead_states(log)
        filler = dead | _in_blocks(log)
        if (unsure := unsure & ~filler).any():
            raise InputError(
                f"{unsure.sum():,} rows of the log follow a stop and stay in state "
                f"{quote(log.states[log.state[unsure.argmax()]])} with no reward, so they may be "
                "padding or runs of one step. Remove them if they are padding, or give each run "
                "its own number in an `episode` column.",
                "model",
                "path",
            )
        found[order] = filler
    return found


def paid_after_ending(log: Log) -> Mask:
    """Rows that pay although their episode has ended and its flag has stayed on ever since."""
    found = np.zeros(len(log.state), dtype=bool)
    if log.episode is None or log.terminated is None:
        return found
    order = log.by_episode()
    ended, episode = log.terminated[order], log.episode[order]
    opens = episode[1:] != episode[:-1]
    if not (ended[:-1] & ~opens).any():  # This only saves time.
        return found
    first = segments.runs(opens)
    late = _after(ended, first)
    if late.sum() >= 2 * _SEVERAL and ended[late].all() and ended[first[:-1]].mean() < 0.5:
        found[order] = late & (log.reward[order] != 0)
    return found


def _after(stops: Mask, first: Ints) -> Mask:
    """The rows that come after a stop in their segment."""
    earlier: Ints = np.cumsum(stops) - stops
    return np.asarray(earlier > segments.spread_out(earlier[first[:-1]], first))


def _idle(log: Log) -> Mask:
    return np.asarray((log.reward == 0) & (log.state == log.next_state))


def _filler(log: Log) -> Mask:
    """The rows that look as padding does, wherever they stand. The first follows no stop."""
    copied = log.stops.copy()
    for column in (log.state, log.reward, log.next_state):
        copied[1:] &= column[1:] == column[:-1]
    drifting = log.stops & (log.reward == 0) & (log.state == np.roll(log.next_state, 1))
    return np.asarray(_idle(log) | copied | drifting)


def _tails(log: Log, episode: Ints) -> Mask:
    """What follows the first stop of each episode, provided that all of it is filler."""
    stops, filler, opens = log.stops, _filler(log), episode[1:] != episode[:-1]
    follows = stops[:-1] & ~opens
    if not follows.any() or not filler[1:][follows].all():  # This only saves time.
        return np.zeros(len(stops), dtype=bool)
    first = segments.runs(opens)
    late = _after(stops, first)
    # Where `episode` names a worker, one-step episodes follow a stop too, and look like its first.
    openers = first[:-1]
    like_openers = stops[openers].all() and np.isin(log.state[late], log.state[openers]).all()
    mostly_idle = _idle(log)[~late].mean() > 0.5 and not stops[late].all()
    as_steps = mostly_idle and np.isin(log.state[late], log.state[~late]).all()
    uneven = np.ptp(np.diff(first)) > 0 or len(openers) < _SEVERAL
    if like_openers or (as_steps and uneven) or not filler[late].all():
        return np.zeros(len(late), dtype=bool)
    return late


def _in_blocks(log: Log) -> Mask:
    """Padding in a log that is made of blocks of one width, each holding one episode."""
    rows = len(log.state)
    widths = np.arange(3, min(rows // _SEVERAL, _WIDEST) + 1)
    # A row that follows a stop and is no filler opens a block, so the width divides its place.
    openers = np.flatnonzero(log.stops[:-1] & ~_filler(log)[1:]) + 1
    period = np.gcd.reduce(openers, initial=rows)
    for width in widths[period % widths == 0][::-1].tolist():
        block = np.arange(min(rows, _TRIAL * width))
        if not _tails(log.take(block), block // width).any():
            continue
        found = _tails(log, np.arange(rows) // width)
        lengths = found.reshape(-1, width).sum(axis=1)
        stopped = log.stops.reshape(-1, width).any(axis=1)
        varied = len(np.unique(lengths)) > 2 and np.count_nonzero(lengths) >= _SEVERAL
        if varied and stopped.mean() > 0.9 and _idle(log)[~found].mean() < 0.5:
            return found
    return np.zeros(rows, dtype=bool)


def _in_dead_states(log: Log) -> tuple[Mask, Mask]:
    """Idle rows after a stop, in a state from which no real step is ever taken."""
    rows, stops = len(log.state), log.stops
    none = np.zeros(rows, dtype=bool)
    opens = np.append(
        True, none[1:] if log.episode is None else log.episode[1:] != log.episode[:-1]
    )
    idle = _idle(log) & ~opens
    left = np.zeros(len(log.states), dtype=bool)
    left[log.state[~idle]] = True
    if left[log.state].all():  # This only saves time.
        return none, none
    # Each row's latest row that is not idle, which is itself if it is not.
    anchor = np.maximum.accumulate(np.where(idle, 0, np.arange(rows)))
    found = idle & stops[anchor]
    found &= ~np.isin(log.state, log.state[~found])
    if not found.any():
        return none, none
    # An episode of one step would have a flag.
    if not stops[found].all() and not (stops & found & ~np.roll(stops, 1)).any():
        return found, none
    block = np.cumsum(opens | (np.roll(stops, 1) & ~found) | (np.roll(found, 1) & ~found)) - 1
    sizes, padded = np.bincount(block), np.bincount(block, found) > 0
    even = (sizes == np.roll(sizes, 1)) | (sizes == np.roll(sizes, -1))
    alike = len(sizes) > 1 and found.sum() >= _SEVERAL and np.ptp(sizes) == 0
    regular = padded.sum() >= _SEVERAL and even[padded].mean() >= 0.9
    if alike or regular or (len(sizes) >= 2 * _SEVERAL and padded.mean() >= 0.9):
        return found, none
    follows = (log.state == np.roll(log.next_state, 1))[found].all()
    return none, found if follows else none
