"""The exact law of a return, where it takes few values: the runs, listed forward step by step.

The list carries the probability of each state and each return so far. That stays small over short
horizons, with whole rewards at gamma = 1, and where the rewards depend on little but when the run
ends. Each return so far is a pair of ends, so that sums which differ by rounding can merge.

A policy gives each run a row of the step. That may depend on the return so far, as in
`AugmentedChain`. In a `PlainChain` the policy is folded in, and the row is the state.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from returnci.core.allowances import allowance
from returnci.law import support
from returnci.law.envelope import Atoms
from returnci.law.support import discounted_outward
from returnci.model.chain import Step
from returnci.model.schedule import Schedule
from returnci.numerics import segments
from returnci.numerics.kernel import Masses
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.numerics.work import STEP_COST, Work

# Speed and width only: when to give up, and operations for a step, a run and a new return so far.
MOST_RUNS, _MOST_STEPS = 1 << 23, 100_000
_STEP_COST, _RUN_COST, RETURN_COST = 6 * STEP_COST, 40, 200
_MANY = 200  # Discounted returns that are this many, and still multiply, will not settle.
_OUTWARD = np.array([[-1.0], [1.0]])  # the direction of a low and of a high end


class Listable(Protocol):
    """A model under a policy. Amounts come as two rows, of low and of high ends."""

    @property
    def longest(self) -> float:
        """The most steps that are followed."""

    @property
    def step_error(self) -> float:
        """Relative, of one step's probabilities, beyond the rounding of the products."""

    def step(self, t: int) -> Step:
        """From the rows, by their rewards, to the next states."""

    def rows(self, runs: "RunList") -> Masses | None:
        """The runs by the row that they take, or None if they cannot be followed."""

    def after(self, earned: Floats, reward: Floats, t: int) -> Floats:
        """The returns so far, once these rewards of step t are added."""

    def done(self, runs: "RunList") -> Mask:
        """The runs whose return is known."""

    def returns(self, earned: Floats, state: Ints, t: int) -> Floats:
        """The least and the greatest return of runs that have earned so much by step t."""


@dataclass(frozen=True, eq=False)
class RunList:
    """With probability `mass[i]`, a run is in `state[i]` and has earned `sums[:, which[i]]`."""

    step: int
    state: Ints
    which: Ints
    mass: Floats
    sums: Floats
    error: float  # of the masses, relative
    # The runs that are followed no further: rows of least return, greatest return and mass.
    left: tuple[Floats, ...] = ()

    @staticmethod
    def opening(start: Floats) -> "RunList":
        state = np.flatnonzero(start)
        return RunList(0, state, 0 * state, start[state], np.zeros((2, 1)), dot_error(len(state)))

    @cached_property
    def earned(self) -> Floats:
        return self.sums.take(self.which, axis=1)

    @property
    def complete(self) -> bool:
        return len(self.mass) == 0

    @property
    def settled(self) -> Floats:
        return np.hstack([np.zeros((3, 0)), *self.left])

    def without(self, chain: Listable, gone: Mask) -> "RunList":
        """Give these runs the bounds of all that they can still earn."""
        if not gone.any():
            return self
        which, mass, kept = self.which[gone], self.mass[gone], ~gone
        earned = self.sums.take(which, axis=1)
        ends = chain.returns(earned, self.state[gone], self.step)
        rows, ended = np.vstack([ends, mass]), (ends == earned).all(axis=0)
        terms = 0
        if np.count_nonzero(ended) > 1:  # Those that earn no more merge, whatever their states.
            which, mass, terms = segments.totals(which[ended], mass[ended])
            rows = np.hstack([rows[:, ~ended], np.vstack([self.sums[:, which], mass])])
        going = self.state[kept], self.which[kept], self.mass[kept]
        error = self.error + dot_error(terms)
        return RunList(self.step, *going, self.sums, error, _joined(self.left, rows))

    def atoms(self, negligible: float = 0.0) -> Atoms:
        """Of the runs that are followed no further. The negligible ones become one atom."""
        low, high, mass = rows = self.settled
        error = math.expm1(min(self.error + dot_error(len(mass)), 1))
        if (rare := mass < negligible / len(mass)).any():
            lost = allowance("atoms: negligible runs", mass[rare].sum())
            hull = low[rare].min(), high[rare].max(), lost
            low, high, mass = np.column_stack([rows[:, ~rare], hull])
        return Atoms(low, high, mass, allowance("atoms: rounding of the mass", error))


def _joined(left: tuple[Floats, ...], rows: Floats) -> tuple[Floats, ...]:
    """Parts of like size are joined, so that a long run keeps few and copies each row seldom."""
    while left and left[-1].size <= rows.size:
        left, rows = left[:-1], np.hstack([left[-1], rows])
    return (*left, rows)


def listed(
    chain: Listable, runs: RunList, most: int, negligible: float, work: Work
) -> Iterator[RunList]:
    """The list at each step, until it is complete, cannot be followed or is out of work.

    A step may hold `most` runs. Runs of `negligible` probability in all are not followed.
    """
    following: RunList | None = runs
    while following is not None:
        t, mass = following.step, following.mass
        faint = mass < negligible / (max(len(mass), 1) * (t + 2) ** 2)
        over = t == chain.longest or mass.sum() < negligible
        yield (runs := following.without(chain, chain.done(following) | faint | over))
        following = None if runs.complete else stepped(chain, runs, most, work)


def advance(chain: Listable, runs: RunList, most: int, negligible: float, work: Work) -> RunList:
    """The last list that `listed` gives."""
    return deque(listed(chain, runs, most, negligible, work), maxlen=1)[0]


def stepped(chain: Listable, runs: RunList, most: int, work: Work) -> RunList | None:
    """None if the next step would hold more than `most` runs, or is past the work."""
    if (taken := chain.rows(runs)) is None:
        return None
    step, count = chain.step(runs.step), runs.sums.shape[1]
    if (leaving := step.leave.push_masses(taken, count, most, work)) is None:
        return None
    rewards, code = step.distinct
    pairs, pair = segments.distinct(code[leaving.row] * count + leaving.column)
    if not work.affords(_STEP_COST + _RUN_COST * len(pair) + RETURN_COST * len(pairs)):
        return None
    reward, which = np.divmod(pairs, count)
    sums, place = _merged(chain.after(runs.sums.take(which, axis=1), rewards[reward], runs.step))
    paid = Masses(leaving.row, place[pair], leaving.mass, leaving.terms)
    if (arrived := step.arrive.push_masses(paid, sums.shape[1], most, work)) is None:
        return None
    error = runs.error + chain.step_error + 2 * dot_error(step.terms + arrived.terms)
    return RunList(runs.step + 1, *arrived[:3], sums, error, runs.left)


def _merged(sums: Floats) -> tuple[Floats, Ints]:
    """One pair of ends for those that only rounding tells apart, and each old pair's new place."""
    order = sums[0].argsort(kind="stable")
    (low, high), opens = sums.take(order, axis=1), np.ones(len(order), dtype=bool)
    opens[1:] = low[1:] > high[:-1]
    (first,), place = opens.nonzero(), np.empty(len(order), dtype=np.intp)
    place[order] = opens.cumsum() - 1
    high = allowance("atoms: merged ends", np.maximum.reduceat(high, first), unpaid=high[first])
    return np.array([low[first], high]), place


class ReturnToGo(NamedTuple):
    """By state, bounds on all that is still to be earned, and whether they agree."""

    least: Floats
    greatest: Floats
    settled: Mask


@dataclass(frozen=True, eq=False)
class PlainChain:
    """A `Listable` whose rows are its states. `future` holds from the last phase on, if given."""

    schedule: Schedule
    gamma: float
    horizon: float
    future: ReturnToGo | None
    step_error: float = 0.0

    @cached_property
    def longest(self) -> float:
        steps = self.schedule.steps(support.effective_horizon(self.gamma, self.horizon))
        return steps + (self.schedule.begins[-1] if math.isinf(self.horizon) else 0)

    @cached_property
    def _padding(self) -> float:
        """With no last step, what is still to be earned is itself a sum along a path."""
        terms = min(self.longest, _MOST_STEPS)
        terms += self.schedule.size if math.isinf(self.longest) else 0
        error = support.summation_error(self.schedule, self.gamma, terms)
        return allowance("atoms: rounding of sums", error)

    @cached_property
    def _unknown(self) -> ReturnToGo:
        finished = self.schedule.finished
        bound = np.where(finished, 0.0, allowance("atoms: the rest of a cut run", np.inf))
        return ReturnToGo(-bound, bound, finished)

    def _rest(self, t: int) -> ReturnToGo:
        return self.future if self.future and t >= self.schedule.begins[-1] else self._unknown

    def step(self, t: int) -> Step:
        return self.schedule.term(t, self.horizon).step

    def rows(self, runs: RunList) -> Masses | None:
        return Masses(runs.state, runs.which, runs.mass) if runs.step < _MOST_STEPS else None

    def after(self, earned: Floats, reward: Floats, t: int) -> Floats:
        ends = reward + _OUTWARD * (self._padding * np.abs(reward))
        return earned + self._discounted(ends, t)

    def _discounted(self, ends: Floats, t: int) -> Floats:
        return ends if self.gamma == 1 else discounted_outward(ends, self.gamma**t, _OUTWARD)

    def done(self, runs: RunList) -> Mask:
        return self._rest(runs.step).settled[runs.state]

    def returns(self, earned: Floats, state: Ints, t: int) -> Floats:
        if t == self.schedule.steps(self.horizon):
            return earned
        least, greatest, _ = self._rest(t)
        return earned + self._discounted(np.array([least[state], greatest[state]]), t)

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        """None if there are too many."""
        runs = RunList.opening(self.schedule.start)
        for following in listed(self, runs, MOST_RUNS, negligible, work):
            before, runs = runs.sums.shape[1], following
            if not runs.complete and self._explodes(before, runs):
                return None
        return found if runs.complete and (found := runs.atoms(negligible)).error < 0.1 else None

    def _explodes(self, before: int, runs: RunList) -> bool:
        after = runs.sums.shape[1]
        if self.gamma == 1 or after < _MANY or after < 1.2 * before:
            return False
        room = MOST_RUNS / (len(self.step(runs.step).reward) * after)
        return (self.longest - runs.step) * math.log(after / before) > math.log(room)
