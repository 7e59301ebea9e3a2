"""Which row of a log follows which, where several environments wrote to it."""

from dataclasses import replace

import numpy as np

from returnci.numerics.segments import Ints, Mask
from returnci.samples.log import Log
from returnci.samples.timing import joint

# The most environments that are looked for, and the rows on which each number is tried first.
# Both are for speed.
_MOST, _TRIAL = 1024, 4096
# With fewer steps that join up than this, rows may seem to take turns by chance.
_JOINS = 20


def previous(stream: Ints | None, rows: int) -> Ints:
    """The row before each row in its stream, or -1."""
    if stream is None:
        return np.arange(rows) - 1
    order, before = np.argsort(stream, kind="stable"), np.full(rows, -1)
    before[order[1:]] = np.where(np.diff(stream[order]) == 0, order[:-1], -1)
    return before


def joins_up(log: Log, stream: Ints | None) -> bool:
    """Whether each step that does not open an episode begins where the one before it led."""
    if stream is None or (stream[1:] >= stream[:-1]).all():  # This only saves time and memory.
        free = log.stops[:-1] if stream is None else log.stops[:-1] | (stream[1:] != stream[:-1])
        return bool((free | (log.state[1:] == log.next_state[:-1])).all())
    before = previous(stream, len(log.state))
    return bool(((before < 0) | log.stops[before] | (log.state == log.next_state[before])).all())


def newest_first(log: Log, environment: Ints | None) -> bool:
    """Whether the steps join up from the last row to the first, and not the other way."""
    stream = log.episode if environment is None else joint(environment, log.episode)
    if joins_up(log, stream):
        return False
    backward = slice(None, None, -1)
    log, stream = log.take(backward), None if stream is None else stream[backward]
    before = previous(stream, len(log.state))
    return joins_up(log, stream) and bool(((before >= 0) & ~log.stops[before]).sum() >= _JOINS)


def turns(log: Log, free: Mask) -> Ints | None:
    """Each row's environment, if several wrote a row in turn. Anything may follow a free row."""

    def fits(count: int, rows: int) -> bool:
        state, after = log.state[:rows][count:], log.next_state[:rows][:-count]
        return bool(((state == after) | free[:rows][:-count]).all())

    rows = len(log.state)
    for count in range(2, min(_MOST, rows // 4) + 1):
        if fits(count, _TRIAL) and fits(count, rows) and (~free[:-count]).sum() >= _JOINS:
            return np.arange(rows) % count
    return None


def separated(log: Log, environment: Ints | None) -> Log:
    """The log with `episode` telling its environments apart, if it takes that to join up."""
    if environment is not None and joins_up(log, both := joint(environment, log.episode)):
        return replace(log, episode=both)
    if joins_up(log, log.episode) or not log.stops.any():
        return log
    if (found := turns(log, log.stops)) is None:
        return log
    note = f"The rows were read as those of {found.max() + 1} environments that take turns."
    return replace(log, episode=joint(found, log.episode), notes=(*log.notes, note))
