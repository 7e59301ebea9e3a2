"""The subject for a finite model under a policy, and its tables of states and actions."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from returnci.bounds import radii, theorems
from returnci.bounds.martingale import UNFINISHED_SHARE, decompose
from returnci.bounds.problem import Problem
from returnci.bounds.subject import Summary
from returnci.core import limits
from returnci.core.results import Causes, Check, Columns, Interval, Statistics
from returnci.core.settings import Question
from returnci.law import traps
from returnci.law.cdf import CdfBounds
from returnci.law.transform import Trap
from returnci.model import occupancy
from returnci.model.labels import named
from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.numerics.evaluation import Values
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import Floats, Ints
from returnci.simulation import sampling
from returnci.simulation.sampling import Runs, chooser, sample_paths
from returnci.systems.finite.causes import causes

BY_STATE = (
    f"The model has over {limits.LISTED_STATES:,} states. For the tables by state, the policy and "
    "why the bad runs are bad, set `by_state: true`."
)
_READABLE_STATES = 30  # Tables only: the most that a person would read.
_SHARE = 0.5  # Speed and width only: of the work budget, for all the start states together.


@dataclass(frozen=True, eq=False, kw_only=True)
class ChainSubject(Problem):
    """A chain that remembers the model and the policy that it was made of."""

    mdp: MDP
    policy: Policy
    ties: Ints  # the optimal rows of each state that has several
    timed: bool = False  # whether the chains were made for this horizon alone
    # If another horizon may have other chains, this makes its subject.
    again: Callable[[float], "ChainSubject"] | None = None
    has_causes = True

    def anew(self, horizon: float) -> Problem:
        return self.again(horizon) if self.again else super().anew(horizon)

    @property
    def _endless(self) -> bool:
        return self.gamma == 1 and math.isinf(self.horizon) and self.schedule.stationary

    @cached_property
    def trap(self) -> Trap | None:
        return traps.find(self.chain) if self._endless and not self.chain.finishes else None

    @property
    def large(self) -> bool:
        return len(self.mdp.states) > limits.LISTED_STATES

    def _has_theorems(self, methods: Collection[str]) -> bool:
        """Whether their statistics are worked out. Those take a pass for each step of a run."""
        return not self.large or bool({*methods} - {"chernoff", "sharp", "order_statistics"})

    @property
    def shown_values(self) -> Values | None:
        """Those over an infinite horizon, if they exist and the chains tell them."""
        if not self.timed:
            return self.values
        if math.isfinite(self.horizon):
            return None
        size = self.schedule.largest_reward + float(np.abs(self.moments.mean).max())
        rounding = sum(
            (stop - begin) * dot_error(chain.most_outcomes) * size
            for chain, begin, stop in self.schedule.head(self.horizon)
        )
        return Values(self.moments.mean, self.last_values.error_bound + rounding)

    def summary(self, question: Question, methods: Collection[str]) -> Summary:
        if self.trap:
            return super().summary(question, methods)
        statistics = (
            self.statistics(question, methods) if self._has_theorems(methods) else Statistics()
        )
        if (found := self.shown_values) is None:
            return Summary(None, None, self.law.mean, self.law.std, statistics)
        value = float(self.chain.start @ found.values)
        return Summary(value, found.error_bound, self.law.mean, self.law.std, statistics)

    def statistics(self, question: Question, methods: Collection[str]) -> Statistics:
        """Those of Theorems 1 and 2, and those of the other methods that were run."""
        statistics = self.shared(decompose, question).statistics
        if "subgaussian" in methods:
            return replace(statistics, nu=self.shared(theorems.scale, question).nu)
        return statistics

    def banded(self, statistics: Statistics) -> Statistics:
        """Those whose theorems give a band around V(S_0) - gamma^t V(S_t)."""
        return statistics

    def checked(self, question: Question, methods: Collection[str]) -> Check:
        if self.outlasts_simulation(question.trajectories):
            raise sampling.too_long()
        traced = self._has_theorems(methods)
        times = radii.snapshots(self.last_step_shown(question)) if traced else np.zeros(0, int)
        rng, count = np.random.default_rng(question.seed), question.trajectories
        run = self.process(), self.gamma, self.horizon
        returns, trace = sampling.sample(*run, count, rng, times.tolist())
        simulated = "the continuous system" if self.gridded else "the model"
        if not traced or (self.values is None and self.schedule.stationary):
            return Check(returns, simulated)
        along = self._values_along(times, trace.states.astype(np.intp))
        known = self.banded(self.statistics(question, methods))
        paths = radii.paths(times, trace.returns, along, self.gamma, known, question.alpha)
        return Check(returns, simulated, paths)

    def _values_along(self, times: Ints, states: Ints) -> Floats:
        """The value of each traced run's state, shaped (times, runs)."""
        values = np.full(len(self.mdp.states) + 1, np.nan)
        values[self.chain.origin] = (self.values or self.last_values).values
        along = values[states]
        # A trace at the horizon already holds the final reward.
        rows = {time: row for row, time in enumerate(times.tolist()) if time < self.horizon}
        for time, means in () if self.values else self.means_by_step():
            if time in rows:
                values[self.chain.origin] = means
                along[rows[time]] = values[states[rows[time]]]
        return along

    def paths(self, trajectories: int, rng: np.random.Generator) -> Runs:
        if self.gridded:
            return super().paths(trajectories, rng)
        choose = chooser(self.mdp, self.policy)
        return sample_paths(self.mdp, choose, self.gamma, self.horizon, trajectories, rng)

    def causes(self, question: Question, sign: int, level: float) -> Causes | None:
        return None if self.gridded else causes(self, self.mdp.states, question, sign, level)

    def last_step_shown(self, question: Question) -> int:
        if self.trap:  # The figure of the return so far ends where nearly all other runs have.
            return traps.settling_time(self.chain, self.trap)
        steps = self.horizon if self.horizon < np.inf else self.shared(decompose, question).steps
        return int(steps) if steps < np.inf else super().last_step_shown(question)

    def lasts_within(self, question: Question, steps: float) -> bool:
        if self.large and self._endless and not self.trap:
            allowed = UNFINISHED_SHARE * question.alpha
            return occupancy.still_running(self.chain, allowed, int(steps) + 1)[0] <= steps
        return super().lasts_within(question, steps)

    def tables(
        self, question: Question, intervals: Mapping[str, Interval]
    ) -> tuple[dict[str, Columns], list[str]]:
        if self.large and not question.by_state:
            return {}, [BY_STATE]
        chosen = {} if self.large and not self.mdp.has_choice else {"policy": _policy_table(self)}
        if self.trap:
            return chosen, []
        found, notes = _state_table(self, question, intervals.get("sharp"))
        tables = {"states": found, **chosen}
        if len(self.ties):
            tables["ties"] = _named_rows(self.mdp, self.ties)
        return tables, notes


def _state_table(
    problem: ChainSubject, question: Question, sharp: Interval | None
) -> tuple[Columns, list[str]]:
    """Each state as the start, and notes. Given `sharp`, a few get their own ends."""
    mdp, known = problem.mdp, problem.shown_values
    here, states = problem.chain.visited(mdp)
    # A policy or a model by step need only cover the runs from the model's own start.
    if problem.policy.undecided(mdp)[states].any() or mdp.opens is not None:
        here, states = here[mdp.start[states] > 0], states[mdp.start[states] > 0]
    values = known.values if known else np.full(problem.chain.size, np.nan)
    found: Columns = {
        "state": named(mdp.states, states),
        "value": values[here].tolist(),
        "mean": problem.moments.mean[here].tolist(),
        "std": problem.moments.std[here].tolist(),
    }
    if sharp is None or len(here) > _READABLE_STATES:
        return found, []
    ends, cut_short = _ends_by_start(problem, question, here, sharp)
    note = (
        f"In the table of states, the work budget ran out for {cut_short} of {len(here)}. "
        "Their ends hold, but may be loose. Set `start` to one of them, or raise `budget`."
    )
    return found | ends, [note] if cut_short else []


def _policy_table(problem: ChainSubject) -> Columns:
    mdp = problem.mdp
    steps, rows, chances = problem.policy.changes(
        mdp, problem.chain.visited(mdp)[1], problem.horizon
    )
    found: Columns = {"step": (steps + mdp.first_step).tolist()} if steps.any() else {}
    return found | _named_rows(mdp, rows) | {"probability": chances.tolist()}


def _named_rows(mdp: MDP, rows: Ints) -> Columns:
    return {
        "state": named(mdp.states, mdp.row_state[rows]),
        "action": named(mdp.actions, mdp.row_action[rows]),
    }


def _ends_by_start(
    problem: Problem, question: Question, states: Ints, own: Interval
) -> tuple[Columns, int]:
    """The ends had the run started in each of these states, and how many ran out of work."""
    chain = problem.chain
    budget, floors, ceilings = question.budget * _SHARE / len(states), [], []
    cut_short = 0
    for start in np.eye(chain.size)[states]:
        low, high = own.low, own.high
        if (start != chain.start).any():
            run = replace(problem.schedule, first=replace(chain, start=start))
            law = replace(problem.law, schedule=run)
            distribution = CdfBounds(law, question.alpha, question.tolerance, budget)
            found = distribution.quantiles(question.side)
            low, high = found.lower.low, found.upper.high
            cut_short += not found.met and distribution.out_of_work
        floors.append(low)
        ceilings.append(high)
    ends: Columns = {"floor": floors, "ceiling": ceilings}
    if question.side != "both":
        del ends["ceiling" if question.side == "lower" else "floor"]
    return ends, cut_short
