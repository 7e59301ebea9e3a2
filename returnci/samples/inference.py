"""From a log to confidence sets that all hold at once, with probability 1 - delta."""

import math
from dataclasses import dataclass, fields

import numpy as np

from returnci.core.results import Range
from returnci.model.policy import find_rows
from returnci.numerics import segments
from returnci.numerics.segments import EPS, Floats, Ints
from returnci.samples import confidence
from returnci.samples.boxes import Boxes
from returnci.samples.log import Counts, Knowledge, Log, count
from returnci.samples.sets import Sets

# Rewards that are not fixed are also counted in this many equal bins. The resolutions share
# delta, so each row may take the one that suits its data. Only width rests on them.
_BINS = (256, 64, 16, 4)


@dataclass(frozen=True, eq=False)
class _Entries:
    """The outcomes that occurred, at one resolution. `unseen` repeats its row's bound."""

    row: Ints
    target: Ints
    count: Ints
    reward_low: Floats
    reward_high: Floats
    lower: Floats
    upper: Floats
    unseen: Floats


def confidence_sets(log: Log, delta: float, by_action: bool) -> Sets:
    """With `by_action` there is a row for each state and action, and any policy may be judged.

    Without it there is one a state, which serves for the logged policy alone. The steps are those
    of "Confidence sets" in docs/data.md.
    """
    known, counts = log.known, count(log, by_action)
    size = len(log.states) if known.listed else len(log.states) + 1

    # 1. Rows: those that were tried, and after each state's own a blank one.
    first = segments.runs((np.diff(counts.state) != 0) | (np.diff(counts.action) != 0))
    state, action = counts.state[first[:-1]], counts.action[first[:-1]]
    tried, rows = len(state), len(state) + size
    first_row = segments.boundaries(np.bincount(state, minlength=size) + 1)
    place = np.arange(tried) + state  # Each earlier state has put in one blank row.
    row_action, weight = np.full(rows, -1), np.zeros(rows)
    row_action[place] = action
    as_logged = bool((action < 0).all())
    weight[first_row[:-1] if as_logged else first_row[1:] - 1] = 1

    # 2. Shares: equal among listed states, and otherwise the least of w(1), ..., w(J).
    log_share = -math.log(size) if known.listed and as_logged else confidence.log_share(tried)
    log_level = math.log(delta) + float(log_share)

    # 3. Bounds on each outcome seen, and on the unseen mass. Only where the next state tells the
    # reward is m, the number of possible outcomes, known.
    told = known.rewards == "fixed" and (by_action or log.action is None)
    possible = size * (1 if log.terminated is None else 2) if told and known.listed else None
    seen = _best_resolution(counts, first, known, log_level, possible)
    seen_row, unseen = place[seen.row], np.ones(rows)
    unseen[seen_row] = seen.unseen
    samples = np.bincount(seen_row, seen.count, rows).astype(np.intp)

    # 4. What an unseen outcome may do: pay any reward, and lead wherever the support allows.
    shown = None
    if told and known.support is not None:
        taken = np.zeros_like(log.state) if log.action is None else log.action
        step_row = place[find_rows(state, np.maximum(action, 0), log.state, taken)]
        shown = step_row * size + log.next_state
    group, first_member, members = _groups(known, first_row, shown)
    unseen[group < 0] = 0
    going = Range(0.0, 0.0) if known.rewards == "terminal" else known.reward_range

    # Each row's entry for the unseen outcomes goes after its others.
    ends = segments.boundaries(np.bincount(seen_row, minlength=rows))
    lower, upper = np.insert(seen.lower, ends[1:], 0), np.insert(seen.upper, ends[1:], unseen)
    target = np.where(seen.target < 0, size, seen.target)
    return Sets(
        log.states,
        log.actions,
        first_row,
        row_action,
        samples,
        weight,
        may_end=(samples == 0) | (log.terminated is not None or not known.listed),
        boxes=Boxes(ends + np.arange(len(ends)), lower, upper),
        count=np.insert(seen.count, ends[1:], 0),
        reward_low=np.insert(seen.reward_low, ends[1:], going.low),
        reward_high=np.insert(seen.reward_high, ends[1:], going.high),
        target=np.insert(target, ends[1:], size + 1 + np.maximum(group, 0)),
        first_member=first_member,
        members=members,
        going=going,
        ending=known.reward_range,
    )


def row_bounds(
    count: Ints, first: Ints, log_level: float, possible: int | None
) -> tuple[Floats, Floats, Floats]:
    """The least and greatest probability of each outcome counted, and each row's unseen mass."""
    samples = segments.sums(count, first)
    each = segments.spread_out(samples, first)
    # Half of the row's level goes to each of the two bounds.
    lower, upper = confidence.probabilities(count, each, log_level - math.log(2))
    unseen = confidence.unseen_mass(np.diff(first), samples, log_level - math.log(2), possible)
    return lower, upper, unseen


def _best_resolution(
    counts: Counts, first: Ints, known: Knowledge, log_level: float, possible: int | None
) -> _Entries:
    span = known.reward_range
    binned = known.rewards != "fixed" and span.low < span.high
    levels = (0, *_BINS) if binned else (0,)
    log_level -= math.log(len(levels))
    found = [_at(counts, first, known, bins, log_level, possible) for bins in levels]
    width = span.high - span.low or 1.0
    blurs = [
        # Roughly, the share of the reward range by which the row's mean is left open. For width.
        np.bincount(each.row, (each.reward_high - each.reward_low) / width * each.count)
        / np.bincount(each.row, each.count)
        + (1 - np.bincount(each.row, each.lower)) / 2
        + 2 * np.bincount(each.row, each.unseen) / np.bincount(each.row)
        for each in found
    ]
    choice = np.argmin(blurs, axis=0)
    kept = [choice[each.row] == level for level, each in enumerate(found)]
    columns = [
        np.concatenate(
            [getattr(each, f.name)[keep] for each, keep in zip(found, kept, strict=True)]
        )
        for f in fields(_Entries)
    ]
    order = np.argsort(columns[0], kind="stable")
    return _Entries(*(column[order] for column in columns))


def _at(
    counts: Counts, first: Ints, known: Knowledge, bins: int, log_level: float, possible: int | None
) -> _Entries:
    """With no bins, each distinct reward is an outcome of its own."""
    row, span = segments.owners(first), known.reward_range
    low = high = counts.reward
    if bins:
        # Validity: the pad is twice the rounding of a reward's index and of its bin's edges.
        width, pad = (span.high - span.low) / bins, 8 * EPS * max(-span.low, span.high)
        index = np.clip(np.floor((counts.reward - span.low) / width), 0, bins - 1)
        unpaid = (counts.next_state >= 0) & (known.rewards == "terminal")
        low = np.where(unpaid, 0.0, np.maximum(span.low + index * width - pad, span.low))
        high = np.where(unpaid, 0.0, np.minimum(span.low + (index + 1) * width + pad, span.high))
    same = (np.diff(row) == 0) & (np.diff(counts.next_state) == 0)
    merged = segments.runs(~(same & (np.diff(low) == 0) & (np.diff(high) == 0)))
    kept, count = merged[:-1], segments.sums(counts.count, merged)
    row = row[kept]
    lower, upper, unseen = row_bounds(count, segments.runs(np.diff(row) != 0), log_level, possible)
    return _Entries(
        row, counts.next_state[kept], count, low[kept], high[kept], lower, upper, unseen[row]
    )


def _groups(known: Knowledge, first_row: Ints, shown: Ints | None) -> tuple[Ints, Ints, Ints]:
    """The group of states to which each row's unseen outcomes lead, or -1 if it has none.

    `shown` holds row * size + next state for the transitions that can have no unseen outcome.
    """
    size, row_state = len(first_row) - 1, segments.owners(first_row)
    group, anywhere = np.zeros(len(row_state), dtype=np.intp), np.arange(size)
    if known.support is None:
        return group, np.array([0, size]), anywhere
    source, after = known.support
    first_pair = segments.boundaries(np.bincount(source, minlength=size))
    pairs, packed = segments.select(row_state, first_pair)
    row, member = segments.owners(packed), after[pairs]
    group[row] = -1
    if shown is not None:
        kept = ~np.isin(row * size + member, shown)
        row, member = row[kept], member[kept]
    rows, sizes = np.unique(row, return_counts=True)
    group[rows] = 1 + np.arange(len(rows))
    return group, segments.boundaries(np.append(size, sizes)), np.append(anywhere, member)
