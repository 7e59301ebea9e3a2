"""The confidence sets of a log, and the uncertain chain that a policy makes of them.

A row is a state, or a state and an action. Its entries are the outcomes that occurred, and last one
that stands for all that did not. Every state ends with a blank row, which may do anything: it
serves for an action, or a state, that the log never tried.

A row's probabilities lie in a box. For the largest expectation that it allows, every outcome gets
its lower bound, and the mass left goes to the greatest values first. By duality that adds the
least, over m among the values, of m free + sum of slack (value - m)^+.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from returnci.bounds.subject import Subject
from returnci.core.allowances import Ledger, allowance, padded
from returnci.core.errors import NotApplicable
from returnci.core.results import About, Range, Titles
from returnci.core.settings import SIGNS, Question
from returnci.law.sums import signed
from returnci.model.labels import Label
from returnci.model.policy import find_rows
from returnci.numerics import graph, segments
from returnci.numerics.discount import discounted_steps, fading_steps
from returnci.numerics.rounding import dot_error, sum_error
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.samples.sequences import RewardLaws

# Up to this many outcomes, trying every m beats sorting. Only speed rests on it, and on `cost`.
_FEW = 8
# The shares of delta for the sets, and of theirs for the start. Only width rests on them.
_DATA_SHARE, _START_SHARE = 0.2, 0.1
# Validity: as in the paper, the user promises that `value_error` fails with at most delta / 2.
_OWN_SHARE = 0.5
NEEDS_LOG = "a log of transitions"
# From rewards, positions in a table, and that table, to one row of values for each reward.
Payoff = Callable[[Floats, Ints, Floats], Floats]


@dataclass(frozen=True, eq=False)
class _Block:
    """Rows padded to one length. The arrays are shaped (length, rows, 1)."""

    rows: Ints
    entries: Ints
    lower: Floats
    slack: Floats
    free: Floats

    def largest(self, values: Floats) -> Floats:
        v = values[self.entries]
        base = np.einsum("erc,er->rc", v, self.lower[..., 0])
        if len(v) > _FEW:
            v = np.ascontiguousarray(v.transpose(1, 2, 0))
            order = np.argsort(-v, axis=2)
            slack = np.take_along_axis(self.slack.transpose(1, 2, 0), order, axis=2)
            filled = (np.cumsum(slack, axis=2)[..., :-1] < self.free[..., None]).sum(axis=2)
            pivot = np.take_along_axis(v, np.take_along_axis(order, filled[..., None], 2), 2)
            above = np.einsum("rce,er->rc", np.maximum(v - pivot, 0), self.slack[..., 0])
            return base + above + self.free * pivot[..., 0]
        least, excess = np.full_like(base, np.inf), np.empty_like(v)
        for pivot in v:
            np.maximum(np.subtract(v, pivot, out=excess), 0, out=excess)
            above = np.einsum("erc,er->rc", excess, self.slack[..., 0])
            np.minimum(least, above + self.free * pivot, out=least)
        return base + least


@dataclass(frozen=True, eq=False)
class Boxes:
    """lower <= p <= upper by entry, and each row's p sums to 1. No row is empty."""

    first: Ints
    lower: Floats
    upper: Floats

    @cached_property
    def rounding(self) -> float:
        """A bound on the error of `largest`, relative to the size of the values."""
        # Validity: 8 covers the three sums of the dual, whose terms reach twice that size.
        longest = float(np.diff(self.first).max())
        return allowance("sets: rounding of an expectation", 8 * dot_error(longest))

    @cached_property
    def cost(self) -> float:
        """The operations that `largest` takes for each column."""
        sizes = ((len(block.entries), block.entries.size) for block in self._blocks)
        return float(
            sum(size * (50 if length > _FEW else 6 + 2 * length) for length, size in sizes)
        )

    @cached_property
    def _blocks(self) -> list[_Block]:
        sizes, blocks = np.diff(self.first), []
        # Rounded up, so that for values of one sign the error is relative to the result.
        free = np.maximum(1 - segments.sums(self.lower, self.first), 0)
        free += allowance("sets: rounding of the free mass", sizes * EPS)
        lengths = np.where(sizes > _FEW, np.ceil(1.5 ** np.ceil(np.log(sizes) / np.log(1.5))), 0)
        lengths = np.maximum(sizes, lengths.astype(np.intp))
        for length in np.unique(lengths):
            rows, place = np.flatnonzero(lengths == length), np.arange(length)[:, None]
            real = place < sizes[rows]
            entries = self.first[rows] + place * real
            lower, upper = ((ends[entries] * real)[..., None] for ends in (self.lower, self.upper))
            blocks.append(_Block(rows, entries, lower, upper - lower, free[rows, None]))
        return blocks

    def largest(self, values: Floats) -> Floats:
        """Each row's largest expectation of finite values, shaped (entries,) or (entries, k)."""
        columns = values.reshape(len(values), -1)
        result = np.empty((len(self.first) - 1, columns.shape[1]))
        for block in self._blocks:
            result[block.rows] = block.largest(columns)
        return result.reshape(-1, *values.shape[1:])


@dataclass(frozen=True, eq=False)
class ConfidenceSets:
    """A function of the state has `size` + 1 entries: the last is for the end of the run.

    Unless the states are listed, position len(states) stands for every state not in the log.
    """

    states: Sequence[Label]
    actions: Sequence[Label]
    first_row: Ints  # (size + 1,)
    row_action: Ints  # (rows,), and so are the next three; -1 for the logged action, or a blank row
    samples: Ints
    weight: Floats  # the policy; until `under` sets one, the logged policy or none at all
    may_end: Mask  # whether an unseen outcome may end the run
    boxes: Boxes
    count: Ints  # (entries,), and so is the next
    target: Ints  # a state; `size` for the end; `size` + 1 + g for any state of group g
    first_member: Ints  # (groups + 1,); group 0 holds every state
    members: Ints
    going: Range  # the possible rewards of a step that does not end the run
    ending: Range  # and of one that does
    laws: Mapping[int, RewardLaws]  # by sign, the worst law of each entry's reward
    # The same rows with a band on each noisy reward, where that is tighter. Both hold at once.
    banded: "ConfidenceSets | None" = None

    @property
    def size(self) -> int:
        return len(self.first_row) - 1

    @property
    def reward_size(self) -> float:
        return max(-self.ending.low, self.ending.high)

    @cached_property
    def row_state(self) -> Ints:
        return segments.owners(self.first_row)

    @cached_property
    def first_entry(self) -> Ints:
        """Where each state's entries begin."""
        return self.boxes.first[self.first_row]

    @property
    def unseen(self) -> Floats:
        """The most probability that each row can give to outcomes that never occurred."""
        return self.boxes.upper[self.boxes.first[1:] - 1]

    @cached_property
    def possible(self) -> Mask:
        return self.boxes.upper > 0

    @cached_property
    def rewards(self) -> Floats:
        """Every reward that `greatest` tries, for either sign."""
        return np.concatenate([laws.reward for laws, _ in self._with_ending.values()])

    @cached_property
    def rounding(self) -> float:
        """A bound on the relative error of `largest` after `greatest`, for payoffs of one sign."""
        atoms = max(int(np.diff(each.first).max()) for each in self.laws.values())
        mean = dot_error(atoms) if atoms > 1 else 0.0
        return self.boxes.rounding + allowance("reward band: rounding of the mean", mean)

    def rows(self, state: Ints, action: Ints) -> Ints:
        """The row of each pair, before `under`. An action that was never tried gets the blank."""
        tried = np.flatnonzero(self.row_action >= 0)
        row = find_rows(self.row_state[tried], self.row_action[tried], state, action)
        return np.where(row >= 0, tried[row], self.first_row[state + 1] - 1)

    def under(self, weight: Floats) -> "ConfidenceSets":
        """Keep the rows that a policy takes. Its weights sum to 1 in each state."""
        rows = np.flatnonzero(weight)
        entries, first = segments.select(rows, self.boxes.first)
        return replace(
            self,
            first_row=segments.boundaries(np.bincount(self.row_state[rows])),
            row_action=self.row_action[rows],
            samples=self.samples[rows],
            weight=weight[rows],
            may_end=self.may_end[rows],
            boxes=Boxes(first, self.boxes.lower[entries], self.boxes.upper[entries]),
            count=self.count[entries],
            target=self.target[entries],
            laws={sign: each.take(entries) for sign, each in self.laws.items()},
            banded=self.banded and self.banded.under(weight),
        )

    def greatest(self, table: Floats, sign: int, payoff: Payoff, logs: bool = False) -> Floats:
        """Each entry's greatest mean payoff, which must rise with sign * reward and the table.

        With `logs`, the payoffs and their means are given by their logarithms.
        """
        groups = segments.maxima(table[self.members], self.first_member)
        laws, targets = self._with_ending[sign]
        values = payoff(laws.reward, targets, np.concatenate([table, groups]))
        noisy = len(laws.reward) >= len(laws.first)
        if noisy and logs:
            values = segments.log_sums(values, laws.first, laws.mass[:, None])
        elif noisy:
            values = laws.mixing @ values
        last = self.boxes.first[1:][self.may_end] - 1
        values[last] = np.maximum(values[last], values[-1])
        return values[:-1]

    def one_step(self, values: Floats, gamma: float, sign: int) -> Floats:
        """Each entry's greatest sign * (r + gamma W(s')), for W = values."""
        return self.greatest(sign * values, sign, lambda r, at, table: r + gamma * table[at])

    def largest(self, values: Floats) -> Floats:
        """Each state's largest expectation, under the policy, of values given by entry."""
        return self.mixed(self.boxes.largest(values))

    def mixed(self, by_row: Floats) -> Floats:
        """Each state's mean, under the policy, of values given by row."""
        return by_row if len(self.weight) == self.size else self._policy @ by_row

    def reachable(self, starts: Mask) -> Mask:
        """The states that some law in the sets can reach from these."""
        groups = self.size + 1 + segments.owners(self.first_member)
        source = np.append(segments.owners(self.first_entry)[self.possible], groups)
        target = np.append(self.target[self.possible], self.members)
        nodes = self.size + len(self.first_member)
        edges = graph.of_edges(source, target, nodes)
        return graph.reachable_from(edges, np.pad(starts, (0, nodes - self.size)))[: self.size]

    @cached_property
    def _policy(self) -> sparse.csr_array:
        rows = len(self.weight)
        return segments.as_matrix(self.weight, np.arange(rows), self.first_row, rows)

    @cached_property
    def _with_ending(self) -> dict[int, tuple[RewardLaws, Ints]]:
        """By sign, the rewards to try and their targets. One more entry is for an ending."""
        targets, found = np.append(self.target, self.size), {}
        for sign, own in self.laws.items():
            laws = own.followed_by(signed(self.ending, sign).high)
            found[sign] = laws, segments.spread_out(targets, laws.first)
        return found


def data_ledger(delta: float, start_given: bool, confidence: float | None = None) -> Ledger:
    """What the sets may spend: their share of delta, or else all that a confidence leaves."""
    total, data = delta, _DATA_SHARE * delta
    if confidence is not None:
        total, data = 1.0, allowance("sets: the doubt of a confidence", 1 - confidence, data)
    start = 0.0 if start_given else _START_SHARE * data
    rows = data - allowance("sets: the rows leave the start its share", start)
    return Ledger(total).pay("start", start).pay("rows", rows)


@dataclass(frozen=True, eq=False)
class StartSet:
    """The first state. The box has one entry for each of `states`, then one for any other."""

    states: Ints
    estimate: Floats
    box: Boxes

    @staticmethod
    def given(states: Ints, chances: Floats) -> "StartSet":
        exact = np.append(chances, 0.0)
        return StartSet(states, chances, Boxes(np.array([0, len(exact)]), exact, exact))

    def largest(self, table: Floats) -> Floats:
        """The largest expectation of each column of a table with one row a state."""
        other = allowance("sets: an unseen start is the worst", table.max(0), table.min(0))
        return self.box.largest(np.vstack([table[self.states], other]))[0]

    def possible(self, size: int) -> Mask:
        return np.isin(np.arange(size), self.states) | (self.box.upper[-1] > 0)


@dataclass(frozen=True, eq=False)
class OwnValues:
    """A user's estimate of V, with NaN where there is none, and perhaps a bound on its error."""

    values: Floats
    error: float | None


@dataclass(frozen=True, eq=False)
class UncertainChain(Subject):
    """What the methods for a log are given. Any law in the sets may be the true one."""

    sets: ConfidenceSets
    start: StartSet
    gamma: float
    horizon: float
    assumptions: tuple[str, ...]
    ledger: Ledger  # what `sets` and `start` were built with
    # From a confidence to the same log, with sets that hold with it and take nothing of delta.
    rebuilt: "Callable[[float], UncertainChain]"
    own: OwnValues | None = None
    not_markov: str | None = None  # why the sets say nothing about this system, if they do not
    titles: Titles = field(default_factory=Titles)
    notes: tuple[str, ...] = ()
    about: About = "environment"

    @property
    def doubt(self) -> float:
        """The most probability that the sets miss the true law."""
        return self.ledger["start"] + self.ledger["rows"]

    def accounts(self, question: Question, own_error: bool = False) -> Ledger:
        """A whole proof. The data cost what they did at any delta, and the run gets the rest."""
        if question.confidence:
            raise NotApplicable(
                "it holds over the log and the run together, not with a `confidence`. Remove that."
            )
        spent = self.ledger.share("value error", _OWN_SHARE) if own_error else self.ledger
        ledger = Ledger(question.delta, spent.paid)
        if ledger.left <= 0:
            raise NotApplicable(
                f"the log was read for delta {spent.total:g}, which leaves nothing of "
                f"{question.delta:g} for the run. Read it again at that delta."
            )
        return ledger.pay("run", ledger.left)

    def alpha(self, question: Question, own_error: bool = False) -> float:
        """The probability that the run may have in each bounded tail."""
        left = self.accounts(question, own_error)["run"]
        run = allowance("sets: the run gets what the data leave", left, unpaid=question.delta)
        return run / allowance("sets: the union over tails", len(SIGNS[question.side]), unpaid=1)

    def centre(self, values: Floats) -> Range:
        """The range of W(S_0) - gamma^T W(S_T), for W = values and 0 after the end."""
        first, last = values[self.start.possible(len(values))], self.met(values)
        fade = self.gamma**self.horizon
        return Range(first.min() - fade * last.max(), first.max() - fade * last.min())

    def met(self, values: Floats) -> Floats:
        """The values that a run may meet, of a function of the state that is 0 after the end."""
        ended = allowance("sets: the value of an ended run", self.can_end, unpaid=False)
        return np.append(values[self.reachable], 0.0) if ended else values[self.reachable]

    @cached_property
    def for_tails(self) -> "UncertainChain":
        """With the tightest sets for a payoff that rises with the reward, as a tail does."""
        return self if self.sets.banded is None else replace(self, sets=self.sets.banded)

    def check_markov(self) -> None:
        if self.not_markov:
            raise NotApplicable(self.not_markov)

    @cached_property
    def can_end(self) -> bool:
        return bool(self.sets.may_end.any())

    @cached_property
    def reachable(self) -> Mask:
        return self.sets.reachable(self.start.possible(self.sets.size))

    @cached_property
    def whole(self) -> bool:
        """Whether every return is a whole number that floats sum exactly.

        No more than `limits.HORIZON` steps, which is below 2^20, are summed: a sum is below 2^51.
        """
        rewards = self.sets.rewards
        return bool(self.gamma == 1 and (rewards % 1 == 0).all() and abs(rewards).max() < 2**31)

    def greatest(self, sign: int, steps: float) -> float:
        """The most that sign times the rewards can add up to in so many steps."""
        going, ending = (signed(each, sign).high for each in (self.sets.going, self.sets.ending))
        if steps == 0:
            return 0.0

        def earned(length: float) -> float:
            return going * discounted_steps(self.gamma, length) if going else 0.0

        ended = (ending, earned(steps - 1) + self.gamma ** (steps - 1) * ending)
        most = max(earned(steps), *ended) if self.can_end else earned(steps)
        exact = self.gamma == 1 and (self.whole or going == 0)
        if exact or math.isinf(most):
            return most
        return padded("sets: rounding of the possible range", most, 1, self.summing(steps))

    def summing(self, steps: float) -> float:
        """The error of a sum of so many discounted rewards, relative to the size of its terms."""
        # Terms past the fade add up to less than one rounding. At gamma = 1, validity rests on a
        # run's having at most 1e9 steps. Doubled, to cover the closed form of a sum as well.
        faded = fading_steps(self.gamma, EPS) if self.gamma < 1 else 1e9
        return 2 * sum_error(min(steps, faded) + 1.0)

    @cached_property
    def range(self) -> Range:
        return Range(0.0 - self.greatest(-1, self.horizon), self.greatest(1, self.horizon))

    @cached_property
    def counted(self) -> Floats:
        """Each entry's chance in its state, by the log's frequencies. In a blank row it is 0."""
        sets = self.sets
        each = sets.weight / np.maximum(sets.samples, 1)
        return sets.count * segments.spread_out(each, sets.boxes.first)
