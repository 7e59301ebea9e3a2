"""Which of a log's stops are endings of the run, and which are a time limit."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy

from returnci.core.errors import InputError
from returnci.core.settings import Truncation
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.samples.log import Log, joins_up, joint, pieces, steps_taken

# A pattern that a Markov log shows less often than `DOUBT` is asked about, and one rarer than
# `SURE` is not put down to chance. No interval's level rests on them.
DOUBT, SURE = 1e-4, 1e-6
# So many episodes, all of one length, are a pile however small the log.
_PILE = 3
# A log with no more states than this may be too small for them to recur.
_FEW_STATES = 50


def settled(
    log: Log, flag: str, either: bool, horizon: float, truncation: Truncation | None, blind: bool
) -> Log:
    """The log with `terminated` true only where the run ended.

    `flag` is that column's name in the file, and `either` whether the name also covers a cut.
    A `blind` log has no states that could explain a stop.
    """
    whole = joins_up(log, log.episode)
    step = steps_taken(log) if whole else np.ones(len(log.state), dtype=np.intp)
    if log.ended.any() and log.truncated is not None:
        log, either = _by_truncation_flag(_Flags(log, step), flag, either), False
    if log.ended.any() and whole:
        log = _by_length(_Flags(log, step), flag, either, horizon, truncation, blind)
    elif log.ended.any() and either:
        log = _out_of_order(_Flags(log, step), flag, truncation)
    if (
        truncation == "end"
        and (finished := _finished(log, step, whole, blind, horizon)) is not None
    ):
        return finished
    log = _without_restarts(log, step) if whole else log
    if whole and not blind and not log.not_markov and log.ended.any():
        counted = slice(None) if log.uncounted is None else ~log.uncounted
        if (timed := _Flags(log.counted, step[counted]).timed(SURE)).any():
            log = _not_markov(log, step[counted][timed])
    return log


class _Flags:
    """The rows flagged as endings, beside each row's step in its episode, counted from 1."""

    def __init__(self, log: Log, step: Ints) -> None:
        self.log, self.step, self.ended = log, step, log.ended
        self.longest = log.ended & (step == step.max())

    @cached_property
    def kinds(self) -> tuple[Ints, Ints]:
        """Each row's state and action, and its whole transition."""
        choice = joint(self.log.state, self.log.action)
        return choice, joint(choice, self.log.next_state)

    def always(self, kind: Ints, marked: Mask) -> Mask:
        return np.asarray(_tally(kind, ~marked) == 0)[kind]

    def elsewhere(self, kind: Ints, rows: Mask) -> Mask:
        """Whether a row's kind ends a run outside `rows`."""
        return np.asarray(_tally(kind, self.ended & ~rows) > 0)[kind]

    @cached_property
    def dead_end(self) -> Mask:
        return ~np.isin(self.log.next_state, self.log.state)

    def timed(self, level: float) -> Mask:
        """The flags at steps where there are too many for the states to explain."""
        found = np.zeros(len(self.step), dtype=bool)
        for kind in self.kinds:
            crowded = crowded_steps(kind, self.ended, self.step)
            found[self.ended] |= np.isin(self.step[self.ended], crowded)
            if self._all_stop(kind, level):
                found |= self.longest
        return found

    def piled(self) -> bool:
        """Whether, leaving the states aside, too many flags are at the longest length."""
        one_length = self.longest.sum() == self.ended.sum() >= _PILE and self._none_goes_on()
        one_kind = np.zeros(len(self.step), dtype=np.int8)
        return self.step.max() > 1 and bool(one_length or self._all_stop(one_kind, DOUBT))

    def _none_goes_on(self) -> bool:
        return bool(self.ended[self.step == self.step.max()].all())

    def _all_stop(self, kind: Ints, level: float) -> bool:
        several = self.longest.sum() > 1 and self._none_goes_on()
        return bool(several and chance_all_marked(kind, self.ended, self.longest) < level)

    def explained(self, rows: Mask) -> bool:
        """Whether the states show why each of these rows ends a run."""
        log, (choice, move) = self.log, self.kinds
        # Some loggers put the next episode's start where the last state belongs.
        restart = np.isin(log.next_state, log.state[self.step == 1])
        certain = self.always(choice, self.ended) | (self.always(move, self.ended) & ~restart)
        # States that hardly ever recur, such as real numbers, would explain anything.
        recur = len(np.unique(log.next_state)) <= max(0.9 * len(log.state), _FEW_STATES)
        return recur and bool((self.dead_end | certain | self.elsewhere(move, rows))[rows].all())

    def cut(self, rows: Mask, why: str) -> Log:
        """These rows as cuts, but for those that do what always ends a run at other steps."""
        log, (_, move) = self.log, self.kinds
        known = self.elsewhere(move, rows) & self.always(move, self.ended)
        cut = rows & ~known & ~(self.dead_end & self.elsewhere(log.next_state, rows))
        if not cut.any():
            return log
        note = f"{cut.sum():,} episodes were read as cut by a time limit, and not ended: {why}."
        notes, uncounted = (*log.notes, note), log.uncounted
        # Counting a hidden ending as none would make endings seem rarer than they are. All the
        # last steps go, so that none is left out for what happened in it.
        if (cut & self.elsewhere(move, rows)).any():
            uncounted = rows if uncounted is None else rows | uncounted
            notes += ("Some may have ended on that very step, so it is left out of the counts.",)
        truncated = cut if log.truncated is None else log.truncated | cut
        return replace(
            log, terminated=self.ended & ~cut, truncated=truncated, uncounted=uncounted, notes=notes
        )


def _by_truncation_flag(flags: _Flags, flag: str, either: bool) -> Log:
    """A run can end just as its time is up. But a flag that is on at every cut means either."""
    log = flags.log
    both = log.ended & log.cut
    if not both.any() or (log.cut & ~log.ended).any():
        return log
    by_chance = min(chance_all_marked(kind, log.ended, both) for kind in flags.kinds)
    few = both.sum() < min(_PILE, log.ended.sum())
    if not either and by_chance >= DOUBT and (few or flags.explained(both)):
        return log
    return flags.cut(both, f"`{flag}` is true wherever the truncation flag is")


def _by_length(
    flags: _Flags,
    flag: str,
    either: bool,
    horizon: float,
    truncation: Truncation | None,
    blind: bool,
) -> Log:
    log, told = flags.log, truncation == "cut"
    if not either and not told:
        return log
    if blind:  # Any length may be common, so only the longest can show a limit.
        rows = flags.longest & (not log.cut.any() and (told or flags.longest.sum() > 1))
    else:
        rows, declared = flags.timed(DOUBT), told and either
        few = declared and flags.ended.sum() < _PILE
        piled = flags.piled()
        if (piled and declared) or ((piled or few) and not flags.explained(flags.longest)):
            rows |= flags.longest
    if not rows.any():
        return log
    if told:
        return flags.cut(rows, "`model.truncation` says so")
    length = int(flags.step[rows].min())
    if horizon <= length and not _pays_to_end(log, rows):
        return flags.cut(rows, f"`{flag}` piles up at step {length:,}, and the horizon is no later")
    if horizon <= length or truncation == "end":
        return _not_markov(log, flags.step[rows])
    raise _ambiguous(
        f"`{flag}` is true at step {length:,} of {(flags.step[rows] == length).sum():,} episodes, "
        "and no state explains why. That looks like a time limit."
    )


def _out_of_order(flags: _Flags, flag: str, truncation: Truncation | None) -> Log:
    """With no episodes there are no lengths, so only a flag that is not always there stands out."""
    log = flags.log
    mixed = log.ended & ~flags.always(flags.kinds[1], log.ended)
    if not mixed.any() or truncation == "end":
        return log
    if truncation == "cut":
        return flags.cut(mixed, "`model.truncation` says so")
    raise _ambiguous(
        f"`{flag}` is true on {mixed.sum():,} rows whose transition does not always end the run, "
        "and the log is not in episodes that would show a time limit."
    )


def _ambiguous(why: str) -> InputError:
    remedy = "to `cut` if those runs would have gone on, or to `end` if they were finished."
    return InputError(f"{why} Set `model.truncation` {remedy}", "model", "truncation")


def _finished(log: Log, step: Ints, whole: bool, blind: bool, horizon: float) -> Log | None:
    """The log with its cuts as endings, or None if that would change no return."""
    rows = log.cut & ~log.ended
    if whole and log.episode is not None and not log.cut.any():
        rows = (step == step.max()) & ~log.ended
        # Shorter episodes with no flag at all are still unexplained, and are refused later.
        shorter = np.bincount(log.episode)[:-1] < step.max()
        if log.terminated is None and shorter.any() and not blind:
            return None
    if not rows.any() or (whole and horizon <= step[rows].min() and not _pays_to_end(log, rows)):
        return None
    note = f"{rows.sum():,} episodes that stop at a time limit count as finished runs."
    log = replace(log, terminated=log.ended | rows, uncounted=None, notes=(*log.notes, note))
    flags = _Flags(log, step)
    if flags.explained(rows) and not flags.timed(SURE).any():
        return log
    return _not_markov(log, step[rows] if whole else None)


def _pays_to_end(log: Log, rows: Mask) -> bool:
    return log.known.rewards == "terminal" and bool(log.reward[rows].any())


def _without_restarts(log: Log, step: Ints) -> Log:
    """Leave out of the counts the cuts whose `next_state` is only the next episode's start."""
    rows, starts = log.cut & ~log.ended, np.unique(log.state[step == 1])
    # With many starts for few episodes, any state would pass for one.
    if rows.sum() < 5 * len(starts) or not np.isin(log.next_state[rows], starts).all():
        return log
    restart = np.isin(log.next_state, starts)
    kind = joint(log.state, log.action, log.ended)
    if chance_all_marked(kind, restart, rows) >= SURE:
        return log
    note = (
        f"At each of the {rows.sum():,} cuts, `next_state` is a start state, as a reset leaves it. "
        "Those steps are left out of the counts."
    )
    uncounted = log.cut if log.uncounted is None else log.cut | log.uncounted
    return replace(log, uncounted=uncounted, notes=(*log.notes, note))


def _not_markov(log: Log, steps: Ints | None) -> Log:
    when = "a time limit" if steps is None else f"step {np.bincount(steps).argmax():,}"
    why = (
        f"runs end at {when} for a reason that the state does not show, so the log is not Markov. "
        "If they were only cut there, set `model.truncation: cut`. If they were finished, put the "
        "step in the state, or set `cut` with that step as the `horizon`."
    )
    return replace(log, not_markov=why)


def _tally(kind: Ints, marked: Mask | None = None) -> Ints:
    """The rows of each kind, or the marked ones. numpy's `bincount` would copy all the codes."""
    counts = np.zeros(int(kind.max()) + 1, dtype=np.intp)
    for rows in pieces(len(kind)):
        np.add.at(counts, kind[rows] if marked is None else kind[rows][marked[rows]], 1)
    return counts


def chance_all_marked(kind: Ints, marked: Mask, chosen: Mask) -> float:
    """The chance that the chosen rows are all marked, if marks fall at random within a kind."""
    rows, marks, picks = (_tally(kind, among) for among in (None, marked, marked & chosen))

    def log_orders(among: Floats | Ints) -> float:
        return float(
            (scipy.special.gammaln(among + 1) - scipy.special.gammaln(among - picks + 1)).sum()
        )

    return math.exp(log_orders(marks) - log_orders(rows))


def crowded_steps(kind: Ints, marked: Mask, step: Ints) -> Ints:
    """The steps with far more marks than their kinds of row have overall, by a Poisson tail."""
    rate, seen = _tally(kind, marked) / np.maximum(_tally(kind), 1), _tally(step, marked)
    expected = np.zeros(len(seen))
    for rows in pieces(len(step)):
        np.add.at(expected, step[rows], rate[kind[rows]])
    at = np.flatnonzero(seen > expected)
    exponent = seen[at] * np.log(seen[at] / expected[at]) - seen[at] + expected[at]
    return at[(exponent > math.log(len(seen) / SURE)) & (seen[at] > 2)]
