"""One run of a finite model in every scenario or draw, as one chain with a block for each."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from returnci.bounds.known_law import KnownLaw
from returnci.bounds.problem import Problem
from returnci.bounds.subject import UNBOUNDED
from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.core.settings import Question
from returnci.law.chainlaw import ChainLaw
from returnci.model.amounts import Batch
from returnci.model.chain import Chain
from returnci.model.schedule import Schedule, induce
from returnci.numerics import graph, segments
from returnci.numerics.segments import Floats, Ints
from returnci.simulation import sampling
from returnci.simulation.processes import ScheduleProcess
from returnci.systems.finite.chain_subject import ChainSubject

_AT_ONCE = 16_384  # Speed only, as long as `sampling.sample` steps so many runs as one chunk.
_TINY = float(np.finfo(float).tiny)  # Width only: the chance of an outcome that underflows.


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchSubject(Problem):
    """Only a part of a sum. Its `start` sums to 1 in each block."""

    averaged: ChainSubject
    blocks: int
    same_rewards: bool = False  # whether they depend on no parameter that varies

    @cached_property
    def law(self) -> ChainLaw:
        return replace(super().law, blocks=self.blocks)

    @property
    def in_any_draw(self) -> Range:
        """The range of a run. The averaged model has every outcome whose chance is drawn.

        Some draw may also close a loop that pays nothing, in which a run then stays for ever.
        """
        if not allowance("draws: unseen rewards", self.same_rewards, unpaid=True):
            return UNBOUNDED
        ends, schedule = self.averaged.range, self.averaged.schedule
        stalls = self.gamma == 1 and math.isinf(self.horizon) and _has_free_loop(schedule.last)
        if not allowance("draws: a run that stalls", stalls, unpaid=False):
            return ends
        if schedule.rewards.low < 0 < schedule.rewards.high:
            return UNBOUNDED
        return Range(min(ends.low, 0.0), max(ends.high, 0.0))

    def at(self, horizon: float) -> Self:
        return replace(super().at(horizon), averaged=self.averaged.at(horizon))

    def last_step_shown(self, question: Question) -> int:
        return self.averaged.last_step_shown(question)

    def runs_in(self, cases: Ints, rng: np.random.Generator) -> Floats:
        """The return of one simulated run in each of these cases."""
        first = np.arange(0, self.chain.size + 1, self.chain.size // self.blocks)
        starts = sampling.pick(self.chain.start, first, cases, rng)
        process, returns = _FromStarts(self.schedule, self.gamma, self.horizon), [np.zeros(0)]
        for begin in range(0, len(cases), _AT_ONCE):
            process.starts = own = starts[begin : begin + _AT_ONCE]
            returns.append(sampling.sample(process, self.gamma, self.horizon, len(own), rng)[0])
        return np.concatenate(returns)


def _has_free_loop(chain: Chain) -> bool:
    free = (chain.reward == 0) & ~chain.finished[chain.next_state]
    source, target = segments.owners(chain.first)[free], chain.next_state[free]
    return graph.has_cycle(graph.of_edges(source, target, chain.size))


class _FromStarts(ScheduleProcess):
    starts: Ints

    def begin(self, count: int, rng: np.random.Generator) -> Ints:
        return np.column_stack([self.starts, np.zeros(count, int)])


def shown(run: KnownLaw) -> KnownLaw:
    """The subject whose words and tables stand for this run."""
    return run.averaged if isinstance(run, BatchSubject) else run


def alone(subject: ChainSubject) -> BatchSubject:
    """A batch of one case."""
    run = subject.schedule, subject.gamma, subject.horizon
    return BatchSubject(*run, averaged=subject, blocks=1)


def in_blocks(averaged: ChainSubject, cases: Batch) -> BatchSubject:
    """The averaged model's policy in every case.

    The policy is folded into a model whose rewards number its outcomes. Each outcome of the chain
    then shows where to look up its probability and its reward. Number 0 is the end of the run.
    """
    mdp, count = averaged.mdp, len(cases.start)
    phases = [mdp, *(phase for _, phase in mdp.later)]
    firsts = 1 + segments.boundaries(np.array([len(phase.reward) for phase in phases]))
    numbered = [
        replace(phase, probability=np.ones(stop - begin), reward=np.arange(begin, stop, 1.0))
        for phase, begin, stop in zip(phases, firsts, firsts[1:], strict=False)
    ]
    later = tuple(zip((step for step, _ in mdp.later), numbered[1:], strict=True))
    pattern = induce(replace(numbered[0], later=later), averaged.policy, averaged.horizon)
    chances = np.hstack([np.ones((count, 1)), *cases.probability])
    rewards = np.hstack([np.zeros((count, 1)), *cases.reward])

    def by_state(values: Floats) -> Floats:
        return np.hstack([values, np.zeros((count, 1))])[:, pattern.origin].ravel()

    start = by_state(cases.start)

    def tiled(chain: Chain) -> Chain:
        number = chain.reward.astype(np.intp)
        kept = chances[:, number] > 0
        sizes = np.add.reduceat(kept, chain.first[:-1], axis=1, dtype=np.intp)
        return Chain(
            segments.boundaries(sizes.ravel()),
            np.maximum(chances[:, number] * chain.probability, _TINY)[kept],
            rewards[:, number][kept],
            (chain.next_state + chain.size * np.arange(count)[:, None])[kept],
            start,
            np.tile(chain.origin, count),
        )

    chains = {chain: tiled(chain) for chain in dict.fromkeys(pattern.chains)}
    paid = [*cases.reward, *([] if cases.final is None else [cases.final])]
    tiles = tuple((step, chains[chain]) for step, chain in pattern.later)
    final = None if cases.final is None else by_state(cases.final)
    run = Schedule(chains[pattern.first], tiles, final), averaged.gamma, averaged.horizon
    same = not any(each.strides[0] for each in paid)
    return BatchSubject(*run, averaged=averaged, blocks=count, same_rewards=same)
