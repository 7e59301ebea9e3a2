"""A Markov chain in continuous time: its jumps, their rates and what they pay.

A state's income is paid for each unit of time, and a jump's reward at the jump. Jumps between the
same two states race, and are never merged, since the law of the return depends on which one wins.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from returnci.core import limits
from returnci.core.errors import EntryError
from returnci.model import outcomes
from returnci.model.rewards import RandomRewards, joined
from returnci.numerics import graph, segments
from returnci.numerics.segments import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Regime:
    """The jumps that hold from a time on, sorted by their sources. Every rate is positive."""

    begin: float
    source: Ints
    target: Ints
    rate: Floats
    paid: Ints  # each jump's row in the chain's rewards, of which row 0 pays nothing
    income: Floats  # by state

    @property
    def size(self) -> int:
        return len(self.income)

    def by_state(self, amounts: Floats) -> Floats:
        return np.bincount(self.source, amounts, self.size).astype(float, copy=False)

    @cached_property
    def exit(self) -> Floats:
        return self.by_state(self.rate)

    @cached_property
    def first(self) -> Ints:
        return segments.boundaries(np.bincount(self.source, minlength=self.size))

    def weighted(self, weights: Floats) -> sparse.csr_array:
        return segments.as_matrix(weights, self.target, self.first, self.size)

    @cached_property
    def edges(self) -> sparse.csr_array:
        return self.weighted(np.ones(len(self.rate)))

    @cached_property
    def pays(self) -> Mask:
        return (self.income != 0) | (self.by_state(self.paid.astype(float)) > 0)

    @cached_property
    def finished(self) -> Mask:
        """The states from which nothing more is earned while these rates hold."""
        return ~graph.leading_to(self.edges, self.pays)

    @cached_property
    def trapped(self) -> Mask:
        """Those from which a run goes on earning for as long as they hold."""
        return ~graph.leading_to(self.edges, self.finished)

    def only(self, kept: Mask) -> "Regime":
        """With these jumps alone."""
        parts = self.source[kept], self.target[kept], self.rate[kept], self.paid[kept]
        return Regime(self.begin, *parts, self.income)


@dataclass(frozen=True, eq=False)
class RateChain:
    regimes: tuple[Regime, ...]  # The first begins at 0.
    rewards: RandomRewards
    start: Floats
    final: Floats  # by state, what is paid at the horizon

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def last(self) -> Regime:
        return self.regimes[-1]

    def spans(self, horizon: float) -> Iterator[tuple[Regime, float]]:
        """Each regime that begins before the horizon, with the time at which it stops."""
        stops = [*(each.begin for each in self.regimes[1:]), math.inf]
        for regime, stop in zip(self.regimes, stops, strict=True):
            if regime.begin < horizon:
                yield regime, min(stop, horizon)

    def earning(self, regime: Regime) -> Floats:
        """By state, the mean reward for a unit of time."""
        return regime.income + regime.by_state(regime.rate * self.rewards.mean[regime.paid])

    def reduced(self, horizon: float) -> "RateChain":
        """The states that a run can reach. Those that can pay no more become one, the last."""
        regimes = [regime for regime, _ in self.spans(horizon)]
        live, reached = self.final != 0, self.start > 0
        for each in reversed(regimes):
            live = graph.leading_to(each.edges, live | each.pays)
        for at, each in enumerate(regimes):  # In order, as a jump may stop before a run can arrive.
            each = each.only(live[each.source] & ((each.paid > 0) | (each.source != each.target)))
            reached = graph.reachable_from(each.edges, reached)
            regimes[at] = each.only(reached[each.source])
        kept, ends = reached & live, int((reached & ~live).any())
        place = np.where(kept, np.cumsum(kept) - 1, kept.sum())

        def by_place(amounts: Floats) -> Floats:
            return np.append(amounts[kept], [amounts[~live].sum()] * ends)

        regimes = [
            replace(e, source=place[e.source], target=place[e.target], income=by_place(e.income))
            for e in regimes
        ]
        return RateChain(tuple(regimes), self.rewards, by_place(self.start), by_place(self.final))


def check_rates(rate: Floats) -> None:
    most = limits.RATE
    EntryError.check(
        ~((rate == 0) | ((1 / most <= rate) & (rate <= most))),
        lambda i: f"the rate is {rate[i]:g}. Give 0, or a number from {1 / most:g} to {most:g}.",
    )


def chain(
    source: Ints,
    target: Ints,
    rate: Floats,
    rewards: RandomRewards,
    income: Floats,
    start: Floats,
    time: Floats,
) -> RateChain:
    """The rows of two states hold from their time until that pair's next. Time 0 is the start."""
    which = np.arange(len(rate))
    if not rewards.variates:  # Numbers alone are much faster to sort.
        amounts, which = np.unique(rewards.shift, return_inverse=True)
        rewards = RandomRewards.fixed(amounts)
    table, (rows,) = joined([rewards])
    paid = rows.astype(np.intp)[which]
    begins, step = np.unique(np.append(0.0, time), return_inverse=True)
    step = step[1:] - np.searchsorted(begins, 0.0)
    pairs, found, stored = source.astype(np.int64) * len(income) + target, [], 0
    for at, holding in outcomes.holding(pairs, step):
        kept = holding[(rate[holding] > 0) & (step[holding] <= at)]
        outcomes.check_size(outcomes=(stored := stored + len(kept) + len(income)))
        parts = source[kept], target[kept], rate[kept], paid[kept]
        found.append(Regime(float(begins[begins >= 0][at]), *parts, income))
    return RateChain(tuple(found), table, start, np.zeros(len(start)))
