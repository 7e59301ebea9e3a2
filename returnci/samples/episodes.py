"""The episodes of a log, and what each one shows of its return."""

from dataclasses import dataclass

import numpy as np

from returnci.core.errors import NotApplicable, quote
from returnci.numerics import segments
from returnci.numerics.rounding import sum_error
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.samples.evidence import Evidence
from returnci.samples.log import Log


@dataclass(frozen=True, eq=False)
class Episodes:
    """Episode i has the rewards `reward[first[i]:first[i + 1]]`."""

    first: Ints
    reward: Floats
    start: Ints
    terminated: Mask
    may_have_ended: Mask  # cut on a step that may also have been the last of the run
    ratio: Floats | None = None  # by step, as in `Log`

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
    return Episodes(first, log.reward[order], start, log.ended[last], unsure, ratio)


def completions(found: Episodes, evidence: Evidence) -> tuple[Floats, Floats]:
    """The least and greatest return that each episode could have had by the horizon."""
    gamma, horizon = evidence.gamma, evidence.horizon
    total, error = found.earned(gamma, horizon)
    cut, ends = found.cut_short(horizon), []
    lengths, back = np.unique(np.diff(found.first)[cut], return_inverse=True)
    for sign in (-1, 1):
        rest = [gamma**n * evidence.greatest(sign, horizon - n) for n in lengths.tolist()]
        end = sign * total + error
        most = np.array(rest)[back]
        end[cut] += np.where(found.may_have_ended[cut], np.maximum(most, 0), most)
        ends.append(sign * end)
    return ends[0], ends[1]
