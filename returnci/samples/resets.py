"""The row that a vector environment writes when it resets itself, one step after a stop.

It leads from where the episode stopped to the next start, with no reward and no flag.
"""

from collections.abc import Iterator

import numpy as np

from returnci.core.errors import InputError
from returnci.numerics.segments import Ints, Mask
from returnci.samples import streams, timing
from returnci.samples.log import Log, ResetRows

# A pattern in fewer episodes than this may be chance. No interval's level rests on it.
_SEVERAL = 5
# The share of stops that such a row must follow. The rest may be where two recordings were joined.
_MOST = 0.9


def resets(
    log: Log, environment: Ints | None, declared: ResetRows | None
) -> tuple[Mask, Ints | None]:
    """The reset rows, and the environment of each row if that is known."""
    rows = len(log.state)
    if declared == "keep" or not log.stops.any():
        return np.zeros(rows, dtype=bool), environment
    blank = (log.reward == 0) & ~log.stops
    for stream in _streams(log, environment) if blank.any() else ():
        before = streams.previous(stream, rows)
        next_up = (before >= 0) & log.stops[before]
        found = next_up & blank & (log.state == log.next_state[before])
        if found.any() and found.sum() >= _MOST * next_up.sum():
            openers = ((before < 0) | next_up) & ~found
            if declared or _are_resets(log, found, openers, before, stream):
                return found, stream
            break
    else:
        if declared and log.stops[:-1].any():
            raise InputError(
                "the episodes are not each followed by a row that leaves their last state with no "
                "reward and no flag. Remove this key, or add an `env` column.",
                "model",
                "reset_rows",
            )
    return np.zeros(rows, dtype=bool), environment


def _streams(log: Log, environment: Ints | None) -> Iterator[Ints | None]:
    """The ways in which the rows may be shared among environments."""
    if environment is not None:
        yield environment
    if log.episode is not None:
        yield log.episode
    if streams.joins_up(log, None):
        yield None
    else:
        yield streams.turns(log, np.zeros(len(log.state), dtype=bool))


def _are_resets(log: Log, found: Mask, openers: Mask, before: Ints, stream: Ints | None) -> bool:
    """Whether these rows are not just first steps that pay nothing. `openers` are first steps."""
    count, state, after = int(found.sum()), log.state, log.next_state
    ended = found & log.ended[before]
    from_dead_ends = ended.any() and not np.isin(state[ended], state[~found]).any()
    if from_dead_ends and np.isin(state[openers], after[found]).any():
        return True
    if count < _SEVERAL:
        return False
    if (log.reward[~found] != 0).all() or _one_longer(log, found, stream):
        return True
    alike = (log.reward == 0) & ~log.stops & np.isin(after, after[found])
    if (alike & np.isin(state, state[found]))[openers].all():
        return False
    # The rows were picked for their look, in at most count ** missed ways.
    missed = int((openers & (before >= 0)).sum())
    kind = 2 * state + log.stops
    if timing.chance_all_marked(kind, alike, found) <= timing.SURE * float(count) ** -missed:
        return True
    if not from_dead_ends:
        return False
    if (log.reward[openers] != 0).all() or 2 * len(np.unique(state[ended])) <= ended.sum():
        return True
    if np.isin(after[openers], after[found]).any():
        return False
    raise InputError(
        f"{count:,} episodes begin where the one before stopped, with a reward of 0. If a vector "
        "environment wrote those rows as it reset, set `model.reset_rows: skip`. "
        "If they are first steps, set it to `keep`.",
        "model",
        "reset_rows",
    )


def _one_longer(log: Log, found: Mask, stream: Ints | None) -> bool:
    """Whether the episodes all have one length without these rows, and not with them."""
    order = np.arange(len(found)) if stream is None else np.argsort(stream, kind="stable")
    opens = (streams.previous(stream, len(found)) < 0)[order] | np.roll(log.stops[order], 1)
    episode = np.cumsum(opens) - 1
    whole = np.bincount(episode, log.stops[order]) > 0
    rows, extra = np.bincount(episode)[whole], np.bincount(episode, found[order])[whole]
    return bool(np.ptp(rows - extra) == 0 and np.ptp(rows) > 0)
