"""Which rows of a log are steps, and whether they are all there and in order.

A row that is read as a step, and is none, moves a discounted return and pushes real steps past the
horizon. A row is left out only where the log shows what it is, and is refused where it may be
either. A log without states is read as a log with one state.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from returnci.core.errors import InputError
from returnci.core.settings import ResetRows
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.samples import endings
from returnci.samples.log import Log, joins_up, joint, previous

# No interval's level rests on the numbers in this file. A pattern in fewer episodes than
# `_SEVERAL`, or in fewer steps than `_MANY`, may be chance.
_SEVERAL, _MANY = 5, 20
# The share of episodes that must show a pattern. The rest may be where two logs were joined.
_MOST = 0.9
# Speed only: the most environments that are looked for, and the rows on which each is tried first.
_ENVIRONMENTS, _TRIAL = 1024, 4096
_NEWEST_FIRST = (
    "this row stops an episode before any other step of it, as when the newest row is first. Put "
    "the oldest first, and give each run its own `episode`."
)
_NO_CLOCK = "If the column does not count an episode's steps, remove it or use `model.ignore`."


@dataclass(frozen=True, eq=False)
class LogRows:
    log: Log
    place: Ints  # each row's place in the file
    fault: Callable[[int, str | None, str], InputError]  # from a place, a column and a problem
    environment: Ints | None = None
    clock: Floats | None = None  # a column that counts steps
    clock_name: str | None = None

    def take(self, rows: Mask | slice, note: str) -> Self:
        return replace(
            self,
            log=replace(self.log.take(rows), notes=(*self.log.notes, note)),
            place=self.place[rows],
            environment=None if self.environment is None else self.environment[rows],
            clock=None if self.clock is None else self.clock[rows],
        )

    def refuse(self, wrong: Mask, column: str | None, problem: str) -> None:
        if wrong.any():
            raise self.fault(int(self.place[wrong.argmax()]), column, problem)

    @cached_property
    def stream(self) -> Ints | None:
        """One code for each episode of each environment, as far as the log names them."""
        if self.environment is None:
            return self.log.episode
        return joint(self.environment, self.log.episode)

    @cached_property
    def before(self) -> Ints:
        return previous(self.stream, len(self.place))

    @cached_property
    def opens(self) -> Mask:
        return np.asarray((self.before < 0) | self.log.stops[self.before])

    @cached_property
    def apart(self) -> Mask:
        """The rows that their environment did not write straight after the last of their stream."""
        return np.asarray(self.before != previous(self.environment, len(self.place)))

    @property
    def interleaved(self) -> bool:
        return self.log.episode is not None and bool((self.apart & ~self.opens).any())

    @property
    def order(self) -> Ints | slice:
        return replace(self.log, episode=self.stream).by_episode()


def steps(
    rows: LogRows, reset_rows: ResetRows | None, timed: bool, one_run: bool = False
) -> LogRows:
    """The rows that are steps. `timed` says whether a step that pays nothing matters."""
    if rows.clock is not None and (np.diff(rows.clock) == 1).all():
        rows = replace(rows, clock=None)  # It numbers the rows of the file.
    rows = _by_environment(_oldest_first(rows))
    padding = _unlabelled_padding(rows) if rows.log.episode is None else _padding(rows)
    if padding.any():
        note = f"{padding.sum():,} rows after the end of an episode were left out as padding."
        rows = rows.take(~padding, note)
    size = len(rows.place)
    if reset_rows != "keep" and (timed or reset_rows) and rows.log.stops.any():
        rows = _without_resets(rows, declared=reset_rows == "skip" and not padding.any())
    if rows.log.episode is not None and not one_run:
        _check_one_run_each(rows)
    if rows.clock is not None and joins_up(rows.log, rows.stream):
        _check_clock(rows, rows.clock, after_resets=len(rows.place) < size)
    return rows


def _oldest_first(rows: LogRows) -> LogRows:
    """Reversed, if the states join up from the last row to the first and not the other way."""
    log = rows.log
    if not joins_up(log, rows.stream):
        note = "The log has its newest row first, so it was read from the bottom up."
        back = rows.take(slice(None, None, -1), note)
        if joins_up(back.log, back.stream) and np.count_nonzero(~back.opens) >= _MANY:
            return back
    elif len(log.states) == 1 and log.episode is None and log.stops.sum() >= _MANY:
        only_one_at_once = log.stops[0] and not (log.stops & rows.opens)[1:].any()
        rows.refuse(log.stops & (only_one_at_once and not log.stops[-1]), None, _NEWEST_FIRST)
    return rows


def _by_environment(rows: LogRows) -> LogRows:
    """With the environment of each row, if a column or the states show which wrote it."""
    log, size = rows.log, len(rows.place)
    if rows.environment is not None:
        if joins_up(log, rows.stream):
            return rows
        rows = replace(rows, environment=None)
    if not log.stops.any() or joins_up(log, None):
        return rows

    def take_turns(count: int, upto: int) -> bool:
        state, after = log.state[:upto][count:], log.next_state[:upto][:-count]
        return bool(((state == after) | log.stops[:upto][:-count]).all())

    for count in range(2, min(_ENVIRONMENTS, size // 4) + 1):
        fits = take_turns(count, _TRIAL) and take_turns(count, size)
        if fits and np.count_nonzero(~log.stops[:-count]) >= _MANY:
            note = f"The rows were read as those of {count} environments that take turns."
            log = replace(log, notes=(*log.notes, note))
            return replace(rows, log=log, environment=np.arange(size) % count)
    return rows


def _idle(log: Log) -> Mask:
    return np.asarray((log.reward == 0) & (log.state == log.next_state))


def _filler(rows: LogRows) -> Mask:
    """The rows that stay put and pay nothing, or that repeat or drift on from a stop."""
    log, stops, found = rows.log, rows.log.stops, _idle(rows.log)
    before, columns = rows.before[stops], (log.state, log.reward, log.next_state)
    copied = np.all([each[stops] == each[before] for each in columns], axis=0)
    drifting = (log.reward[stops] == 0) & (log.state[stops] == log.next_state[before])
    found[stops] |= drifting | (copied & (len(log.states) > 1))
    return found


def _after_a_stop(rows: LogRows) -> Mask:
    """The rows that follow a stop of their own `episode`."""
    late = np.zeros(len(rows.place), dtype=bool)
    if not rows.log.stops.any() or not (rows.opens & (rows.before >= 0)).any():
        return late
    # Where episodes follow one another, a number that comes back later is that of another run.
    fresh = rows.before < 0 if rows.interleaved else (rows.before < 0) | rows.apart
    order = rows.order
    first, stops = segments.runs(fresh[order][1:]), rows.log.stops[order]
    earlier: Ints = np.cumsum(stops) - stops
    late[order] = earlier > segments.spread_out(earlier[first[:-1]], first)
    return late


def _padding(rows: LogRows) -> Mask:
    """What follows the stop of each `episode`, provided that all of it is filler."""
    log, late = rows.log, _after_a_stop(rows)
    if not late.any() or not _filler(rows)[late].all():
        return np.zeros(len(late), dtype=bool)
    at_once = not (log.stops & ~late & ~rows.opens).any()
    if at_once and np.isin(log.state[late], log.state[~late]).all():
        rows.refuse(log.stops, None, _NEWEST_FIRST)
    return late


def _check_one_run_each(rows: LogRows) -> None:
    """A flag that is set at each lost life would make a run of every life."""
    if not (late := _after_a_stop(rows)).any():
        return
    if rows.clock is not None and (rows.clock[late & rows.opens] <= 1).all():
        return  # The steps are counted afresh, so `episode` names a batch or a worker.
    wrong = late & ~_filler(rows) if (late & ~_filler(rows)).any() else late
    pays = rows.log.reward[wrong.argmax()] != 0
    rows.refuse(
        wrong,
        "reward" if pays else None,
        f"this row {'pays' if pays else 'goes on'} after its episode has stopped. If the flag "
        "marks a lost life, set it only where the game ends. If the rows are padding, remove them. "
        "If each stop ends a run, list `episode` in `model.ignore`, or name it in "
        "`model.columns.env` if it tells environments apart.",
    )


def _unlabelled_padding(rows: LogRows) -> Mask:
    """With no `episode`, padding shows only by filling each episode up to one length."""
    log, none = rows.log, np.zeros(len(rows.place), dtype=bool)
    follows = rows.opens & (rows.before >= 0)
    if not follows.any():
        return none
    idle, filler, again = _idle(log), _filler(rows), follows & log.stops
    if len(log.states) == 1:
        filler |= again & (log.reward == log.reward[rows.before])
    if not (filler & follows).any():
        return none
    # Rows that may be padding: those in a state that no run leaves, and more flagged filler than
    # runs of one step would explain.
    dead = idle & ~np.isin(log.state, log.state[~idle | (rows.before < 0)])
    doubtful = dead & follows & (log.stops | (log.state == log.next_state[rows.before]))
    if 2 * (again & filler).sum() > max(again.sum(), 2 * _SEVERAL):
        goes_on = endings.crowded_steps(log.state, ~log.stops, follows.astype(np.int8))
        unlike = idle[again].all() and not idle[log.stops & ~follows].any()
        doubtful |= again & filler & (0 in goes_on or (unlike and not log.stops.all()))
    late = _in_blocks(rows, filler)
    if late.any() and (doubtful.any() or not log.stops[late].any()):
        if log.stops[late].all() or not idle[~late & np.roll(late, 1)].any():
            return late
        doubtful = late
    rest = rows.take(~(dead | doubtful), "") if doubtful.any() else None
    # Samples of each state do not join up, and have no padding.
    if rest and joins_up(rest.log, rest.stream):
        rows.refuse(
            doubtful,
            None,
            "rows like this one follow a stop and do nothing new, so they may be padding or runs "
            "of one step. Remove them if they are padding. Or give each run its own number in an "
            "`episode` column, which `model.columns.episode` may name.",
        )
    return none


def _in_blocks(rows: LogRows, filler: Mask) -> Mask:
    """What follows the stop in each block, if the log is blocks of one episode and its filler."""
    size, order = len(filler), rows.order
    stops, filler, idle = rows.log.stops[order], filler[order], _idle(rows.log)[order]
    # A row that follows a stop and is no filler opens a block, so the width divides its place.
    period = np.gcd.reduce(np.flatnonzero(stops[:-1] & ~filler[1:]) + 1, initial=size)
    widths = np.arange(3, min(period, size // _SEVERAL) + 1)
    found = np.zeros(size, dtype=bool)
    for width in widths[period % widths == 0][::-1].tolist():
        stopped = np.logical_or.accumulate(stops.reshape(-1, width), axis=1)
        late = np.column_stack([np.zeros(len(stopped), dtype=bool), stopped[:, :-1]])
        spare, late = late.sum(axis=1), late.ravel()
        # One spare row in each block may be a reset.
        if np.count_nonzero(spare) < _SEVERAL or spare.max() < 2 or not filler[late].all():
            continue
        alike = stops[late].all() or not stops[late].any()
        varied = np.ptp(spare[spare > 0]) > 0 and not idle[::width].any()
        if alike and (stopped[:, -1].all() or varied):
            found[order] = late
            break
    return found


def _without_resets(rows: LogRows, declared: bool) -> LogRows:
    """A vector environment resets one step after a stop, and so writes a row that is no step.

    That row leads from where the episode stopped to the next start, with no reward and no flag.
    """
    log, size = rows.log, len(rows.place)
    state, after, blank = log.state, log.next_state, (log.reward == 0) & ~log.stops
    if not declared and not blank.any():
        return rows
    before = rows.before if rows.interleaved else previous(rows.environment, size)
    later, linked = (before >= 0) & log.stops[before], state == after[before]
    if rows.interleaved and not later.any():
        later = (before < 0) & (np.arange(size) > log.stops.argmax())
        linked = np.isin(state, after[log.stops])
    found = later & blank & linked
    # No reset precedes the first episode of any of the environments that the log may hide.
    count, expected = int(found.sum()), later[found.argmax() :].sum()
    if count == 0 or count < max(_MOST * expected, later.sum() / 2):
        if declared and later.any():
            raise InputError(
                "the later episodes do not each open with a row that has no reward and no flag, "
                "and leaves the last one's final state. Remove this key, or add an `env` column.",
                *("model", "reset_rows"),
            )
        return rows
    openers, ended = ((before < 0) | later) & ~found, found & np.isin(state, after[log.ended])
    from_dead_ends = ended.any() and not np.isin(state[ended], state[~found]).any()
    alone_unpaid = count >= _SEVERAL and log.reward[~found].all()
    to_starts = from_dead_ends and np.isin(state[openers], after[found]).any()
    if declared or (to_starts and count > 2) or (alone_unpaid and (state != after)[found].any()):
        note = (
            f"{count:,} rows were left out as the resets of a vector environment. If they are "
            "steps, set `model.reset_rows: keep`."
        )
        return rows.take(~found, note)
    alike = blank & np.isin(after, after[found])
    # The rows were picked for their look, in at most count ** missed ways.
    missed = int(expected) - count + bool(later[: found.argmax()].any())
    chance = endings.chance_all_marked(2 * state + log.stops, alike, found)
    unlikely = chance <= endings.DOUBT * float(count) ** -missed
    unlike_the_first = not (alike & np.isin(state, state[found]))[openers].all()
    strays = from_dead_ends and not np.isin(after[openers], after[found]).any()
    suspect = alone_unpaid or strays or (unlikely and unlike_the_first)
    if to_starts or (count >= _SEVERAL and (suspect or _one_longer(rows, found))):
        rows.refuse(
            found,
            None,
            "the later episodes open with a row like this, which pays nothing, and the first does "
            "not. If a vector environment wrote them as it reset, set `model.reset_rows: skip`. "
            "If they are steps, set it to `keep`.",
        )
    if len(log.states) > 1 or count < expected:
        return rows
    note = (
        "Each episode's first row pays nothing, and was read as a step. If a vector environment "
        "wrote it at a reset, set `model.reset_rows: skip`."
    )
    return rows.take(slice(None), note)


def runs(rows: LogRows) -> Ints:
    """Each row's run, numbered in the order in which the runs open."""
    order, run = rows.order, np.empty(len(rows.place), dtype=np.intp)
    opens = rows.opens[order]
    run[order] = (np.cumsum(rows.opens) - 1)[order][opens][np.cumsum(opens) - 1]
    return run


def _one_longer(rows: LogRows, found: Mask) -> bool:
    """Whether the episodes all have one length without these rows, and not with them."""
    run = runs(rows)
    whole = np.bincount(run, rows.log.stops) > 0
    length, extra = np.bincount(run)[whole], np.bincount(run, found)[whole]
    return bool(np.ptp(length - extra) == 0 and np.ptp(length) > 0)


def _check_clock(rows: LogRows, clock: Floats, after_resets: bool) -> None:
    """A missing step would be missing from the return."""
    inside, moved = ~rows.opens, clock - clock[rows.before]
    if not moved[inside].any():  # It numbers something else, such as an evaluation.
        return
    rows.refuse(
        inside & (moved <= 0),
        rows.clock_name,
        "this step's number is no later than that of the one before it in its episode. Put the "
        "oldest row first, mark every stop, and tell environments apart by an `env` column. "
        + _NO_CLOCK,
    )
    # A trainer's count of steps rises by one for each of its environments.
    together = 1 if rows.environment is None else len(np.unique(rows.environment))
    if not (moved[inside] == together).all():
        skipped = "the step before this one is missing from its episode. Log every step. "
        rows.refuse(inside & (moved != 1), rows.clock_name, skipped + _NO_CLOCK)
    begin, last = clock[rows.opens], previous(rows.environment, len(clock))[rows.opens]
    runs_on = np.ptp(begin) > 0 and ((begin >= clock[last]) | (last < 0)).mean() >= _MOST
    if len(begin) > 1 and not runs_on:
        late = "the episode begins here, after its first step. Log every step, from 0 or from 1. "
        first = min(begin.min() + after_resets, 1)
        rows.refuse(rows.opens & ~(clock <= first), rows.clock_name, late + _NO_CLOCK)
