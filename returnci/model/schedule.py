"""The chains that a run follows, step by step. A stationary chain is a schedule of one phase.

A final reward is one more step, after the horizon, in which each state pays its amount and stays
where it is. So whatever walks over `spans` pays it, with its discount, as it pays any reward.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from returnci.core import progress
from returnci.core.results import Range
from returnci.model import chain as chains
from returnci.model.chain import Chain
from returnci.model.mdp import MDP, leading_to
from returnci.model.outcomes import check_size
from returnci.model.policy import Policy
from returnci.numerics import graph, segments
from returnci.numerics.segments import Floats, Ints, Mask


class Span(NamedTuple):
    """The steps from `begin` up to `stop`, all of which follow one chain."""

    chain: Chain
    begin: int
    stop: int


@dataclass(frozen=True, eq=False)
class Schedule:
    """Chains on common states. Equal phases are one object, and the last goes on for ever."""

    first: Chain  # Only this one's `start` counts.
    later: tuple[tuple[int, Chain], ...] = ()  # each with the step from which it holds, ascending
    final: Floats | None = None  # (size,): paid at the horizon; 0 for a run that has ended

    @staticmethod
    def of(steps: "Chain | Schedule") -> "Schedule":
        return steps if isinstance(steps, Schedule) else Schedule(steps)

    @property
    def stationary(self) -> bool:
        """Whether `first` tells the whole run."""
        return not self.later and self.final is None

    @property
    def size(self) -> int:
        return self.first.size

    @property
    def start(self) -> Floats:
        return self.first.start

    @property
    def origin(self) -> Ints:
        return self.first.origin

    @cached_property
    def begins(self) -> list[int]:
        return [0, *(step for step, _ in self.later)]

    @cached_property
    def chains(self) -> list[Chain]:
        """One for each of `begins`."""
        return [self.first, *(chain for _, chain in self.later)]

    @property
    def last(self) -> Chain:
        return self.chains[-1]

    def at(self, step: int) -> Chain:
        return self.chains[bisect_right(self.begins, step) - 1]

    def until(self, horizon: float) -> "Schedule":
        """The phases that begin before so many steps, with no final reward."""
        return Schedule(self.first, tuple(phase for phase in self.later if phase[0] < horizon))

    def term(self, step: int, horizon: float) -> Chain:
        """That of a term of the return, which at the horizon is the final reward."""
        return (step == horizon and self.closing) or self.at(step)

    @cached_property
    def closing(self) -> Chain | None:
        """The step that pays the final reward."""
        if self.final is None:
            return None
        states, first = np.arange(self.size), np.arange(self.size + 1)
        return Chain(first, np.ones(self.size), self.final, states, self.start, self.origin)

    @cached_property
    def distinct(self) -> list[Chain]:
        """Every chain once, with that of the final reward."""
        return list(dict.fromkeys(self.chains)) + ([self.closing] if self.closing else [])

    def steps(self, horizon: float) -> float:
        """The terms of the return, of which the final reward is one."""
        return horizon + (self.final is not None)

    def spans(self, horizon: float, most: float = math.inf) -> list[Span]:
        """The first `most` terms of the return. One of the two limits must be finite."""
        end = int(min(horizon, most))
        stops = [*self.begins[1:], end]
        found = [
            Span(chain, begin, min(stop, end))
            for chain, begin, stop in zip(self.chains, self.begins, stops, strict=True)
            if begin < end
        ]
        if self.closing and horizon < most:
            found.append(Span(self.closing, end, end + 1))
        return found

    def head(self, horizon: float) -> list[Span]:
        """All of a finite run. Of an infinite one, the steps before the last phase."""
        return self.spans(horizon, self.begins[-1] if math.isinf(horizon) else math.inf)

    def counted(self, horizon: float, title: str) -> Iterator[tuple[Chain, Iterable[int]]]:
        """Each span of `head`, from the last to the first, with a count of its steps.

        One of several steps shows its progress.
        """
        for chain, begin, stop in reversed(self.head(horizon)):
            count = stop - begin
            yield chain, progress.counted(title, count) if count > 1 else range(count)

    def backward(self, horizon: float) -> Iterator[tuple[int, Chain]]:
        """Each step of `head` with its chain, from the last to the first."""
        for chain, begin, stop in reversed(self.head(horizon)):
            for step in reversed(range(begin, stop)):
                yield step, chain

    @cached_property
    def largest_reward(self) -> float:
        return max(chain.largest_reward for chain in self.distinct)

    @cached_property
    def rewards(self) -> Range:
        """The least and the greatest of any step, the final reward included."""
        return Range(
            min(float(chain.reward.min()) for chain in self.distinct),
            max(float(chain.reward.max()) for chain in self.distinct),
        )

    @cached_property
    def finished(self) -> Mask:
        """The states from which nothing more can be earned, whatever the step."""
        if self.stationary:
            return self.first.finished
        paying = np.zeros(self.size, dtype=bool)
        for chain in self.distinct:
            paying |= segments.maxima(chain.reward != 0, chain.first)
        return ~leading_to([chain.matrix for chain in reversed(self.distinct)], paying)


def induce(mdp: MDP, policy: Policy, horizon: float = math.inf) -> Schedule:
    """Fold the policy into the model at each step before the horizon."""
    if mdp.stationary and not policy.later:
        return Schedule(chains.induce(mdp, policy))
    changes = {0, *(step for step, _ in (*mdp.later, *policy.later) if step < horizon)}
    pairs = {step: (mdp.at(step), policy.at(step)) for step in sorted(changes)}
    stops = dict(zip(pairs, [*list(pairs)[1:], horizon], strict=True))
    for step, (_, choice) in pairs.items() if mdp.opens is not None else ():
        mdp.check_available(np.flatnonzero(choice.weights), step, stops[step])
    whole: dict[tuple[MDP, Policy], Chain] = {}
    undecided = {choice: np.append(choice.undecided(mdp), False) for _, choice in pairs.values()}
    outcomes = 0
    for model, choice in dict.fromkeys(pairs.values()):
        # A state with no action is refused below if a run can be in it, so any action will do.
        weights = choice.weights.copy()
        weights[mdp.first_row[:-1][undecided[choice][:-1]]] = 1
        whole[model, choice] = chain = chains.folded(model, Policy(weights))
        outcomes += len(chain.reward)
        check_size(outcomes=outcomes)
    start = np.append(mdp.start, 0.0) > 0
    kept = leading_to([chain.matrix.T for chain in whole.values()], start)
    for pair, chain in whole.items():
        whole[pair] = chains.restricted(chain, kept, merge=pair[1].mixed)
    (_, first), *later = ((step, whole[pair]) for step, pair in pairs.items())
    final = None if mdp.final_reward is None else np.append(mdp.final_reward, 0.0)[kept]
    if any(each[kept].any() for each in undecided.values()):
        possible = first.start > 0
        for step, stop in stops.items():
            acting, possible = visited(whole[pairs[step]], possible, stop - step)
            chains.check_decided(mdp, first.origin[acting & undecided[pairs[step][1]][kept]])
    return Schedule(first, tuple(later), final)


def visited(chain: Chain, possible: Mask, steps: float) -> tuple[Mask, Mask]:
    """The states in which a run can take one of so many steps, and those possible after them."""
    if math.isinf(steps):
        return graph.reachable_from(chain.matrix, possible), possible
    seen, forward = possible.copy(), chain.matrix.T
    for _ in range(int(steps)):
        seen |= possible
        before, possible = possible, forward @ possible.astype(float) > 0
        if (possible == before).all():
            break
    return seen, possible
