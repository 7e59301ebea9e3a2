"""The subject for a finite model whose rewards are drawn afresh, and the theorems that suit it."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from returnci.bounds import theorems
from returnci.bounds.known_law import KnownLaw
from returnci.bounds.martingale import decompose
from returnci.bounds.problem import Problem
from returnci.bounds.subject import Sample, Summary
from returnci.core.errors import NotApplicable
from returnci.core.results import About, Columns, Interval, Statistics, Titles
from returnci.core.settings import Question
from returnci.law import heavy_tails
from returnci.law.random_law import RandomLaw
from returnci.model import occupancy
from returnci.model.chain import Chain
from returnci.model.mdp import MDP, check_stationary
from returnci.model.policy import Policy
from returnci.model.rewards import RandomRewards
from returnci.model.schedule import Schedule, induce
from returnci.model.sealed import at_means, opened
from returnci.numerics.segments import Floats
from returnci.simulation import sampling
from returnci.simulation.processes import Process, State
from returnci.solver.rules import Terms, needs_stationary
from returnci.systems.finite.chain_subject import ChainSubject
from returnci.systems.finite.model import Model

_UNFINISHED, _LONGEST = 0.01, 5_000  # Figures only: a share of a tail, and steps.


class Drawing:
    """A process whose rewards are rows of a table, with a draw in place of each."""

    def __init__(self, rows: Process, table: RandomRewards) -> None:
        self._rows, self._table, self.finishes = rows, table, rows.finishes
        self.begin, self.finished, self.locate = rows.begin, rows.finished, rows.locate

    def step(self, state: State, rng: np.random.Generator) -> tuple[Floats, State]:
        rows, after = self._rows.step(state, rng)
        return self._table.sample(rows.astype(np.intp), rng), after


@dataclass(frozen=True, eq=False)
class RandomSubject(KnownLaw):
    numbered: Schedule  # Its rewards are rows of the table.
    table: RandomRewards
    usual: ChainSubject  # with each reward at its mean. Only its policy and its values carry over.
    mdp: MDP  # sealed
    policy: Policy
    gamma: float
    horizon: float
    about: About
    assumptions: tuple[str, ...]
    titles: Titles
    notes: tuple[str, ...]
    simulates = True

    @cached_property
    def law(self) -> RandomLaw:
        return RandomLaw.of(self.numbered, self.table, self.gamma, self.horizon)

    def at(self, horizon: float) -> Self:
        """The return so far, to which no final reward has been paid."""
        if horizon == self.horizon:
            return self
        return replace(self, numbered=replace(self.numbered, final=None), horizon=horizon)

    def last_step_shown(self, question: Question) -> int:
        if math.isfinite(self.horizon) or self.gamma < 1:
            return super().last_step_shown(question)
        last, allowed = occupancy.last_phase(self.numbered), _UNFINISHED * question.alpha
        return self.numbered.begins[-1] + occupancy.still_running(last, allowed, _LONGEST)[0]

    @property
    def step_cost(self) -> float:
        return self.usual.step_cost * (10 if self.table.binned and self.gamma < 1 else 1)

    def summary(self, question: Question, methods: Collection[str]) -> Summary:
        statistics = Statistics()
        if {"azuma", "freedman", "subgaussian"} & {*methods}:
            statistics = self.three_points.shared(decompose, question).statistics
        if "subgaussian" in methods:
            statistics = replace(statistics, nu=self.two_points.shared(theorems.scale, question).nu)
        value = error = None
        if np.isfinite(self.table.mean).all() and (found := self.usual.shown_values):
            value, error = float(self.usual.chain.start @ found.values), found.error_bound
        return Summary(value, error, self.law.mean, self.law.std, statistics)

    def remarks(self, question: Question, methods: Collection[str]) -> list[str]:
        return heavy_tails.remarks(self.law)

    def tables(
        self, question: Question, intervals: Mapping[str, Interval]
    ) -> tuple[dict[str, Columns], list[str]]:
        """Of the table of states, only the means are those of this return."""
        found = self.usual.tables(question, {})[0]
        states = found.pop("states", {})
        if states and np.isfinite(self.table.mean).all():
            found["states"] = {name: states[name] for name in ("state", "value", "mean")}
        return found, []

    def simulate(self, trajectories: int, rng: np.random.Generator) -> Floats:
        rows = Problem(self.law.schedule, self.gamma, self.law.horizon)
        process: Any = Drawing(rows.process(), self.table)
        return sampling.sample(process, self.gamma, rows.horizon, trajectories, rng)[0]

    def sample(self, question: Question) -> Sample:
        returns = self.simulate(question.trajectories, self.own_stream(question))
        # Only at an atom does rounding matter, and a run that draws nothing is one of `usual`.
        return replace(
            self.usual.around(returns), assumptions=self.assumptions, possible=self.range
        )

    def paths(self, trajectories: int, rng: np.random.Generator) -> sampling.Runs:
        numbered, table = opened(self.mdp)
        numbered = replace(numbered, final_reward=self.mdp.final_reward)
        choose = sampling.chooser(numbered, self.policy)
        runs = sampling.sample_paths(numbered, choose, self.gamma, self.horizon, trajectories, rng)
        assert runs.rewards is not None
        rows = runs.rewards.astype(np.intp)
        drawn = table.sample(rows.ravel(), rng).reshape(rows.shape)
        discounts = self.gamma ** np.arange(rows.shape[1])
        final = 0.0 if numbered.final_reward is None else runs.returns - rows @ discounts
        return replace(runs, returns=drawn @ discounts + final, rewards=drawn)

    @cached_property
    def three_points(self) -> Problem:
        """Each reward keeps its ends, its mean and its variance, and so K and sigma are exact."""
        return self._on_points(1.0)

    @cached_property
    def two_points(self) -> Problem:
        """Each reward keeps its ends and its mean, which can only raise its transform."""
        return self._on_points(math.inf)

    def bounded_chains(self) -> tuple[Problem, Problem]:
        """Both of those, for questions about every horizon."""
        check_stationary(self.mdp, "with random rewards, this question")
        if self.policy.later:
            raise needs_stationary("with random rewards, this question")
        return replace(self.three_points, notes=self.notes), self.two_points

    def _on_points(self, spread: float) -> Problem:
        (low, high), mean, std = self.table.ends, self.table.mean, self.table.std
        if np.isinf(high - low).any():
            raise NotApplicable(
                "the theorem needs bounded rewards, and of the distributions only beta and uniform "
                "are bounded."
            )
        random = (low < mean) & (mean < high)
        down, up, size = (np.where(random, each, 1.0) for each in (mean - low, high - mean, std))
        away = np.minimum(spread * (size / down) * (size / up), 1.0) * random
        chances = np.column_stack([away * up / (down + up), 1 - away, away * down / (down + up)])
        points = np.column_stack([low, mean, high])

        def split(chain: Chain, _: RandomRewards) -> Chain:
            rows = chain.reward.astype(np.intp)
            outcome, point = np.nonzero(chances[rows])
            chance = chain.probability[outcome] * chances[rows[outcome], point]
            return replace(
                chain,
                first=np.searchsorted(outcome, chain.first),
                probability=np.maximum(chance, np.finfo(float).tiny),
                reward=points[rows[outcome], point],
                next_state=chain.next_state[outcome],
            )

        made, terms = self.law.remade(split), (self.about, self.assumptions)
        return Problem(made, self.gamma, self.law.horizon, *terms)


def subject_of(model: Model, terms: Terms) -> KnownLaw:
    """As `Model.under`, for a model or a final reward that is random."""
    terms.rule.refuse_tracking("a model with random rewards")
    mdp = terms.final_reward.on(model.mdp) if terms.final_reward else model.mdp
    means = replace(model, mdp=at_means(mdp, choosing=terms.rule.planned))
    usual = means.under(replace(terms, final_reward=None))
    assert isinstance(usual, ChainSubject)
    numbered, table = opened(mdp)
    schedule = induce(numbered, usual.policy, usual.horizon)
    if math.isinf(usual.horizon):
        schedule.last.equation(usual.gamma)  # Refuses a return that diverges.
    # A reward that this policy is never paid decides nothing, not even which theorems apply.
    paid = np.zeros(len(table))
    paid[np.concatenate([chain.reward for chain in schedule.distinct]).astype(np.intp)] = 1
    return RandomSubject(
        *(schedule, table.times(paid), usual, mdp, usual.policy, usual.gamma, usual.horizon),
        *(usual.about, table.assuming(usual.assumptions), usual.titles, usual.notes),
    )


def _theorem(
    bound: Callable[..., Interval], subject: RandomSubject, question: Question
) -> Interval:
    on_two = bound is theorems.subgaussian
    return bound(subject.two_points if on_two else subject.three_points, question)


METHODS = [
    replace(each, bound=partial(_theorem, each.bound), subject=RandomSubject)
    for each in theorems.METHODS
]
