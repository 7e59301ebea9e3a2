"""What is to be optimised, the model's steps as the optimiser reads them, and what it finds.

Returns are discounted to step 0 and are to be maximised. Arrays by state end with the ended run.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from returnci.core.command_results import Criterion
from returnci.core.results import Range
from returnci.core.settings import Objective
from returnci.law.backward import RowLaws
from returnci.model.mdp import MDP
from returnci.model.tracking import TrackingPolicy
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.numerics.work import OPERATIONS, STEP_COST

_MANY = 3  # Speed only: the rows a state past which some are worth ruling out.
# Speed only: a step is multiplied if its laws have, on average, so many outcomes and such a share
# of the states.
_MERGED, _DENSE = 4, 1 / 8
# Speed and memory only: what an outcome costs in a step, and the most states times steps.
_OUTCOME_COST, _MOST_ENTRIES = 20, 4e7
_NEGLIGIBLE = 1e-6  # Width only: the share of delta within which two chances count as equal.
_SHORTFALL = 0.1  # Speed and width only: a mean shortfall is about its chance times so many widths.
# Only wording and the choice of a policy rest on these. Scores differ by mere rounding within the
# first share of their size, the second of the width or, if they are chances, the third number.
_EXACT, _EXACT_AT_ZERO, _NO_CHANCE = 1e-7, 1e-9, 1e-240
# Only the mean rests on these. Two means count as equal within this share of the tolerance. The
# second is for a lattice, whose passes are cheap, for equal scores, and where the mean is the goal.
_NEAR, _CLOSE = 0.5, 0.03


@dataclass(frozen=True, eq=False)
class StepModel:
    """Rewards are to be maximised. The end of the run is a last state, which pays nothing.

    An outcome leads to a source. That is a state, or in a dense step a row of `mix`: a law of the
    next state that many outcomes of the model with one reward make together.
    """

    first_row: Ints
    first: Ints  # (rows + 1,)
    probability: Floats  # (outcomes,), and so are the next two
    reward: Floats
    source: Ints
    mix: Floats | None
    terms: int  # the most outcomes in a row of the model
    _last: list["StateRows"] = field(default_factory=list)

    def mean_next(self, values: Floats) -> Floats:
        """By outcome, the mean of a finite value of the next state."""
        return (values if self.mix is None else self.mix @ values)[self.source]

    def most_next(self, values: Floats) -> Floats:
        """By outcome, the greatest value that the next state can have."""
        if self.mix is not None:
            values = np.where(self.mix > 0, values, -np.inf).max(axis=1)
        return values[self.source]

    def arriving(self, outcomes: Ints, low: Floats, high: Floats) -> Floats:
        """By state, the least and the greatest end of those of these outcomes that lead there."""
        sources = len(self.first_row) - 1 if self.mix is None else len(self.mix)
        found = np.full((2, sources), -np.inf)
        np.maximum.at(found[0], self.source[outcomes], -low)
        np.maximum.at(found[1], self.source[outcomes], high)
        if self.mix is not None:
            found = np.where(self.mix > 0, found[:, :, None], -np.inf).max(axis=1)
        return found * [[-1], [1]]

    def part(self, states: Ints) -> "StateRows":
        """Most steps have the same states as the step before."""
        if not (self._last and np.array_equal(self._last[0].states, states)):
            self._last[:] = [self.some(states, *segments.select(states, self.first_row))]
        return self._last[0]

    def some(self, states: Ints, rows: Ints, first_row: Ints) -> "StateRows":
        outcomes, first = segments.select(rows, self.first)
        owner = segments.owners(first_row)[segments.owners(first)]
        chances = self.probability[outcomes]
        return StateRows(first, chances, states, rows, first_row, outcomes, owner)


@dataclass(frozen=True, eq=False)
class StateRows(RowLaws):
    """The rows and outcomes of the states that a run can be in at some step."""

    states: Ints
    rows: Ints
    first_row: Ints
    outcomes: Ints
    owner: Ints  # (outcomes,): a place in `states`

    @property
    def many_rows(self) -> bool:
        return len(self.rows) > _MANY * len(self.states)

    def least(self, by_row: Floats) -> Floats:
        """By state, the least of its rows."""
        found = np.empty((len(self.states), by_row.shape[1]))
        for states, rows in self._alike:
            found[states] = by_row[rows].min(axis=0)
        return found

    @cached_property
    def _alike(self) -> list[tuple[Ints, Ints]]:
        """States with equally many rows, and the k-th row of each."""
        counts = np.diff(self.first_row)
        groups = [np.flatnonzero(counts == count) for count in np.unique(counts)]
        return [(at, self.first_row[at] + np.arange(counts[at[0]])[:, None]) for at in groups]


def _transitions(mdp: MDP, sign: float) -> StepModel:
    size = len(mdp.states) + 1
    first_row = np.append(mdp.first_row, mdp.first_row[-1] + 1)
    first = np.append(mdp.first_outcome, mdp.first_outcome[-1] + 1)
    chance, reward = np.append(mdp.probability, 1.0), np.append(sign * mdp.reward, 0.0)
    successor = np.append(mdp.successor, size - 1).astype(np.intp)
    terms = int(np.diff(first).max())
    changed = reward[1:] != reward[:-1]
    changed[first[1:-1] - 1] = True
    alike = segments.runs(changed)
    if len(reward) < (len(alike) - 1) * max(_MERGED, _DENSE * size):
        return StepModel(first_row, first, chance, reward, successor, None, terms)
    total = segments.sums(chance, alike)
    shares = chance / segments.spread_out(total, alike)
    laws = segments.as_matrix(shares, successor, alike, size).toarray()
    mix, source = np.unique(laws, axis=0, return_inverse=True)
    first = np.searchsorted(alike, first)
    return StepModel(first_row, first, total, reward[alike[:-1]], source.ravel(), mix, 3 * terms)


class Risks(NamedTuple):
    """By ascending aim, the chance of a return below it or, for the CVaR, the mean shortfall.

    From above, each risk is proved for some policy. From below, an aim stands for all that are
    above the one before, and no policy has less risk at any of those. The best of their scores
    is then one that no policy can beat.
    """

    aims: Floats
    risks: Floats


class Option(NamedTuple):
    """A policy, or None for the baseline, with its proved score and its mean. Greater is better."""

    score: float
    mean: float
    policy: TrackingPolicy | None = None
    exact: bool = False  # whether both are as good as grading the policy would give


@dataclass(frozen=True, eq=False)
class Optimization:
    """A score is a floor, a CVaR or, for the criterion "miss" of the `target`, minus its chance."""

    mdp: MDP
    gamma: float
    horizon: float
    objective: Objective
    criterion: Criterion
    target: float
    delta: float
    tolerance: float
    budget: float
    width: float  # of the baseline's return, of which `tolerance` is a share
    planned: bool = False  # whether the baseline is a mean-optimal policy
    for_mean: bool = False  # whether any chance of a miss up to delta will do
    # Whether true rewards may be better. Only a grid off any lattice proves a policy for those.
    rounded: bool = False

    @property
    def sign(self) -> float:
        return -1.0 if self.objective == "minimize" else 1.0

    @property
    def endless(self) -> bool:
        """Whether only the end of a run limits what it can earn."""
        return self.gamma == 1 and math.isinf(self.horizon)

    def scores(self, found: Risks) -> Floats:
        aims, risks = found
        if self.criterion == "cvar":
            return aims - risks / self.delta
        if self.criterion == "floor":
            return np.where(risks <= self.delta, aims, -np.inf)
        return np.where(aims >= self.target, -np.minimum(risks, 1.0), -1.0)

    def excess(self, found: Risks, score: float) -> Floats:
        """By how much each risk is too great to prove this score, at the aims that are of use."""
        aims, risks = found
        if self.criterion == "cvar":
            return risks - self.delta * (aims - score)
        least, most = (score, self.delta) if self.criterion == "floor" else (self.target, -score)
        return np.where(np.cumsum(aims >= least) == 1, risks - most, np.inf)

    def noise(self, score: float) -> float:
        """A difference from this score that only rounding makes."""
        if self.criterion == "miss":
            return _EXACT * abs(score) + _NO_CHANCE
        return _EXACT * min(abs(score), 100 * self.width) + _EXACT_AT_ZERO * self.width

    def allowed_gap(self, guaranteed: float, unbeatable: float) -> float:
        """The gap at which to stop. For a miss, delta must not lie within it either."""
        if self.criterion != "miss":
            return self.tolerance * self.width
        least, most = -unbeatable, -guaranteed
        allowed = max(self.tolerance * min(most, 1 - least), _NEGLIGIBLE * self.delta)
        return min(allowed, (most - least) / 2) if least <= self.delta < most else allowed

    def least_score(self, guaranteed: float, unbeatable: float) -> float:
        """What a policy must be proved to achieve to count as one of the best."""
        within = self.criterion == "miss" and guaranteed >= -self.delta
        if self.for_mean and within:
            return -self.delta
        allowed = self.allowed_gap(guaranteed, unbeatable)
        least = (unbeatable if unbeatable - guaranteed <= allowed else guaranteed) - allowed
        return max(least, -self.delta) if within else least

    def near(self, close: bool) -> float:
        """The difference within which two means count as equal."""
        return (_CLOSE if close or self.for_mean else _NEAR) * self.tolerance * self.width

    def preferred(self, options: Sequence[Option], least: float | None = None) -> Option:
        """The best score, unless another that will do has a clearly better mean."""
        safest = max(options, key=lambda each: each.score)
        least = self.least_score(safest.score, safest.score) if least is None else least
        kept = [each for each in options if each.score >= least]
        richest = max(kept, key=lambda each: each.mean, default=safest)
        free = richest.score >= safest.score - self.noise(safest.score)
        return richest if richest.mean > safest.mean + self.near(free) else safest

    def usual_risk(self, chance: float) -> float:
        """About the risk that matters. `chance` is that of missing a limit, if there is one."""
        if self.criterion == "miss":
            return chance
        return self.delta * (self.width * _SHORTFALL if self.criterion == "cvar" else 1.0)

    @cached_property
    def stages(self) -> dict[MDP, StepModel]:
        return {phase: _transitions(phase, self.sign) for phase in self.mdp.phases}

    def stage(self, step: int) -> StepModel:
        return self.stages[self.mdp.at(step)]

    @cached_property
    def start(self) -> Floats:
        return np.append(self.mdp.start, 0.0)

    @cached_property
    def most_steps(self) -> int:
        """As many as the budget and the memory allow."""
        outcomes = max(len(stage.reward) for stage in self.stages.values())
        each = 20 * STEP_COST + _OUTCOME_COST * outcomes
        return int(max(1, self.budget) * min(OPERATIONS / each, _MOST_ENTRIES / len(self.start)))


class Priced(NamedTuple):
    """By aim, the policy with the best mean less a price times its risk of missing that aim."""

    proved: Risks
    means: Floats  # estimated, unless the returns lie on the lattice of the pass
    policy: Callable[[int], TrackingPolicy]  # from the place of an aim


class Pricer(Protocol):
    """An action's regret is the mean that it loses against the mean-optimal one."""

    exact: bool  # whether no reward is rounded
    by_step: bool  # whether its pass goes step by step, and so can be wary

    @property
    def best_mean(self) -> float:
        """The mean of any policy is at most this less its mean sum of regrets."""

    def priced(self, price: float, wary: bool = False) -> Priced | None:
        """None if the work has run out. A `wary` step 0 looks only at the risk, and proves none."""

    def unbeatable(self, price: float) -> Risks | None:
        """From below, the chance of a miss plus the regret over the price."""


@dataclass(frozen=True, eq=False)
class Bracket:
    """A score that is proved for a policy, and one that no policy can beat."""

    guaranteed: float
    unbeatable: float
    policy: TrackingPolicy | None = None  # None if the policy to beat was not beaten
    exact: bool = False  # whether only rounding keeps them apart
    starved: bool = False  # whether they are not within the tolerance, for want of budget
    lattice: bool = False  # whether the returns lie on one
    # For a task and the aims that are sought, on a grid so many times as coarse as the search's.
    pricer: Callable[[Optimization, Range, float], Pricer | None] = lambda *_: None


def deciding(mdp: MDP) -> Mask:
    """The states that a policy's file lists: those with a choice or, if none has one, all."""
    return (np.diff(mdp.first_row) > 1) | (not mdp.has_choice)
