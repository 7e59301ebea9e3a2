"""From a log to confidence sets that all hold at once, with probability 1 - delta.

A row's outcomes are counted at several resolutions. They share its level, so it may take whichever
suits it.
"""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from returnci.core.allowances import Ledger, allowance
from returnci.core.results import Range
from returnci.law.sums import signed
from returnci.model.policy import find_rows
from returnci.numerics import segments
from returnci.numerics.segments import EPS, Floats, Ints
from returnci.samples import sequences
from returnci.samples.confidence_sets import Boxes, ConfidenceSets, StartSet
from returnci.samples.log import Counts, Knowledge, Log, count
from returnci.samples.sequences import RewardLaws, upper_edges

# Rewards that are not fixed are counted exactly (0 bins), in equal bins, and by a band. These are
# the shares of a row's level, and the band has the rest. Only width rests on them.
_SHARES = {0: 1 / 5, 64: 1 / 15, 16: 1 / 15, 4: 1 / 15}


@dataclass(frozen=True, eq=False)
class Observed:
    """The outcomes that occurred, at one resolution. `unseen` repeats its row's bound."""

    row: Ints
    target: Ints
    count: Ints
    lower: Floats
    upper: Floats
    unseen: Floats
    laws: dict[int, RewardLaws]  # as in `ConfidenceSets`


def confidence_sets(log: Log, delta: float, by_action: bool) -> ConfidenceSets:
    """With `by_action` there is a row for each state and action, and any policy may be judged.

    Without it there is one a state, which serves for the logged policy alone. The steps are those
    of "Confidence sets" in docs/derivations/data.md.
    """
    known, counts = log.known, count(log, by_action)
    size = len(log.states) + allowance("sets: unseen states", not known.listed, unpaid=0)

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
    log_share = -math.log(size) if known.listed and as_logged else sequences.log_share(tried)
    log_level = math.log(delta) + allowance("sets: the union over rows", float(log_share))

    # 3. Bounds on each outcome seen, and on the unseen mass. Only where the next state tells the
    # reward is m, the number of possible outcomes, known.
    told = known.rewards == "fixed" and (by_action or log.action is None)
    ways = allowance("sets: the union over endings", 1 if log.terminated is None else 2, unpaid=1)
    targets = size * ways if known.listed else None
    boxed, banded = resolved(counts, first, known, log_level, told, targets)
    samples = np.bincount(place[boxed.row], boxed.count, rows).astype(np.intp)

    # 4. What an unseen outcome may do: pay any reward, and lead wherever the support allows.
    shown = None
    if told and known.support is not None:
        taken = np.zeros_like(log.state) if log.action is None else log.action
        step_row = place[find_rows(state, np.maximum(action, 0), log.state, taken)]
        shown = step_row * size + log.next_state
    group, first_member, members = _groups(known, first_row, shown)
    going = Range(0.0, 0.0) if known.rewards == "terminal" else known.reward_range
    may_end = (samples == 0) | (log.terminated is not None or not known.listed)

    def sets_of(seen: Observed) -> ConfidenceSets:
        # Each row's entry for the unseen outcomes goes after its others.
        seen_row, unseen = place[seen.row], np.ones(rows)
        unseen[seen_row] = allowance("sets: unseen outcomes", seen.unseen)
        unseen[group < 0] = 0
        ends = segments.boundaries(np.bincount(seen_row, minlength=rows))
        lower, upper = np.insert(seen.lower, ends[1:], 0), np.insert(seen.upper, ends[1:], unseen)
        order = np.insert(np.arange(len(seen.row)), ends[1:], len(seen.row))
        target = np.where(seen.target < 0, size, seen.target)
        return ConfidenceSets(
            log.states,
            log.actions,
            first_row,
            row_action,
            samples,
            weight,
            may_end=allowance("sets: unseen endings", may_end, unpaid=samples < 0),
            boxes=Boxes(ends + np.arange(len(ends)), lower, upper),
            count=np.insert(seen.count, ends[1:], 0),
            target=np.insert(target, ends[1:], size + 1 + np.maximum(group, 0)),
            first_member=first_member,
            members=members,
            going=going,
            ending=known.reward_range,
            laws={s: seen.laws[s].followed_by(signed(going, s).high).take(order) for s in (-1, 1)},
        )

    return replace(sets_of(boxed), banded=sets_of(banded) if banded else None)


def start_set(starts: Ints, doubt: float, possible: int | None) -> StartSet:
    """From the first state of each episode, as one more row."""
    seen, counts = np.unique(starts, return_counts=True)
    lower, upper, unseen = row_bounds(counts, np.array([0, len(seen)]), math.log(doubt), possible)
    upper = np.append(upper, allowance("sets: unseen starts", unseen))
    box = Boxes(np.array([0, len(upper)]), np.append(lower, 0), upper)
    return StartSet(seen, counts / len(starts), box)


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


def row_bounds(
    count: Ints, first: Ints, log_level: float, possible: int | None
) -> tuple[Floats, Floats, Floats]:
    """The least and greatest probability of each outcome counted, and each row's unseen mass."""
    samples = segments.sums(count, first)
    each = segments.spread_out(samples, first)
    half = log_level - allowance("sets: half each for seen and unseen outcomes", math.log(2))
    lower, upper = sequences.probabilities(count, each, half)
    unseen = sequences.unseen_mass(np.diff(first), samples, half, possible)
    return lower, upper, unseen


def resolved(
    counts: Counts, first: Ints, known: Knowledge, log_level: float, told: bool, targets: int | None
) -> tuple[Observed, Observed | None]:
    """Each row at its best resolution: without the band, and with it if any reward is noisy.

    `told` says that the next state tells the reward. `targets` is the number of places to which a
    step can lead, if that is known.
    """
    span = known.reward_range
    if known.rewards == "fixed" or span.low == span.high:
        return _at(counts, first, known, 0, log_level, targets if told else None), None
    ledger, found = Ledger(1.0), []
    for bins, share in _SHARES.items():
        ledger = ledger.pay(f"{bins} bins", share)
        own = log_level + allowance("sets: the union over resolutions", math.log(share))
        found.append(_at(counts, first, known, bins, own, None))
    boxed = _best(found, span.high - span.low)
    moves = segments.runs(
        (np.diff(segments.owners(first)) != 0) | (np.diff(counts.next_state) != 0)
    )
    if len(moves) > len(counts.count):  # No transition has paid two different rewards.
        return boxed, None
    rest = log_level + allowance("reward band: its share of the row", math.log(ledger.left))
    band = _banded(counts, first, moves, known, rest, targets)
    return boxed, _best([boxed, band], span.high - span.low)


def _best(found: list[Observed], width: float) -> Observed:
    choice = np.argmin([_blur(each, width) for each in found], axis=0)
    rows = np.concatenate([each.row for each in found])
    source = np.repeat(np.arange(len(found)), [len(each.row) for each in found])
    kept = np.flatnonzero(choice[rows] == source)
    kept = kept[np.argsort(rows[kept], kind="stable")]
    columns = {
        field.name: np.concatenate([getattr(each, field.name) for each in found])[kept]
        for field in fields(Observed)
        if field.name != "laws"
    }
    laws = {s: RewardLaws.joined(*(each.laws[s] for each in found)).take(kept) for s in (-1, 1)}
    return Observed(**columns, laws=laws)


def _blur(seen: Observed, width: float) -> Floats:
    """Roughly, the share of the reward range by which each row's mean is left open. For width."""
    gap = sum(laws.mixing @ laws.reward for laws in seen.laws.values())
    return (
        np.bincount(seen.row, gap / width * seen.count) / np.bincount(seen.row, seen.count)
        + (1 - np.bincount(seen.row, seen.lower)) / 2
        + 2 * np.bincount(seen.row, seen.unseen) / np.bincount(seen.row)
    )


def _banded(
    counts: Counts,
    first: Ints,
    moves: Ints,
    known: Knowledge,
    log_level: float,
    targets: int | None,
) -> Observed:
    """Half of the level is for where a step leads, and half for the reward given that."""
    row, target = segments.owners(first)[moves[:-1]], counts.next_state[moves[:-1]]
    count = segments.sums(counts.count, moves)
    half = log_level - allowance("reward band: half for the next state", math.log(2))
    rows = segments.runs(np.diff(row) != 0)
    lower, upper, unseen = row_bounds(count, rows, half, targets)
    unseen[np.diff(rows) == targets] = 0
    unpaid, span = (target >= 0) & (known.rewards == "terminal"), known.reward_range
    low, high = np.where(unpaid, 0.0, span.low), np.where(unpaid, 0.0, span.high)
    # A transition of probability p gets the share p, and a band only widens as its level falls.
    with np.errstate(divide="ignore"):
        log_levels = half + allowance(
            "reward band: the union over transitions", np.log(lower), 0 * lower
        )
    descending = np.lexsort((-counts.reward, segments.owners(moves)))
    negated, mirrored = -counts.reward[descending], counts.count[descending]
    laws = {
        1: upper_edges(counts.reward, counts.count, moves, high, log_levels),
        -1: upper_edges(negated, mirrored, moves, -low, log_levels),
    }
    return Observed(row, target, count, lower, upper, unseen[row], laws)


def _at(
    counts: Counts, first: Ints, known: Knowledge, bins: int, log_level: float, possible: int | None
) -> Observed:
    """With no bins, each distinct reward is an outcome of its own."""
    row, span = segments.owners(first), known.reward_range
    low = high = counts.reward
    if bins:
        # Validity: the pad is twice the rounding of a reward's index and of its bin's edges.
        pad = allowance("sets: rounding of a bin's edges", 8 * EPS * max(-span.low, span.high))
        width = (span.high - span.low) / bins
        index = np.clip(np.floor((counts.reward - span.low) / width), 0, bins - 1)
        unpaid = (counts.next_state >= 0) & (known.rewards == "terminal")
        low = np.where(unpaid, 0.0, np.maximum(span.low + index * width - pad, span.low))
        high = np.where(unpaid, 0.0, np.minimum(span.low + (index + 1) * width + pad, span.high))
    same = (np.diff(row) == 0) & (np.diff(counts.next_state) == 0)
    merged = segments.runs(~(same & (np.diff(low) == 0) & (np.diff(high) == 0)))
    kept, count = merged[:-1], segments.sums(counts.count, merged)
    row = row[kept]
    lower, upper, unseen = row_bounds(count, segments.runs(np.diff(row) != 0), log_level, possible)
    laws = {1: RewardLaws.certain(high[kept]), -1: RewardLaws.certain(-low[kept])}
    return Observed(row, counts.next_state[kept], count, lower, upper, unseen[row], laws)
