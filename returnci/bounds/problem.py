"""The return of a Markov chain, as a subject."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import scipy

from returnci.bounds.known_law import KnownLaw
from returnci.bounds.subject import Sample
from returnci.core import limits
from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable
from returnci.core.results import About, Range, Titles
from returnci.core.settings import Question
from returnci.law import support, traps
from returnci.law.chainlaw import ChainLaw
from returnci.model import moments
from returnci.model.chain import Chain
from returnci.model.moments import Moments
from returnci.model.schedule import Schedule
from returnci.numerics import evaluation, segments
from returnci.numerics.discount import discounted_steps
from returnci.numerics.evaluation import Values
from returnci.numerics.segments import Floats
from returnci.numerics.work import STEP_COST
from returnci.simulation import sampling
from returnci.simulation.processes import ChainProcess, Process, ScheduleProcess

T = TypeVar("T")
_LARGE = 20_000  # Speed only: with this many outcomes, the range is worked out only if needed.
# Speed only: a mean length below this share of the limit is brief, and so many long runs are sure.
_BRIEF, _OUTLASTING = 0.03, 5
_PASSES, _OUTCOME_COST = 6, 40  # Speed only: an interval's passes, and operations an outcome.
# Work that does not depend on the horizon. It is filed under all that it does depend on, and not
# kept in a `Problem`, from which `replace` would carry it over to another chain or discount.
_LASTING: WeakKeyDictionary[Chain, dict[Any, Any]] = WeakKeyDictionary()

AS_GIVEN = "The transition probabilities, rewards and start are exactly those of the model."


@dataclass(frozen=True, eq=False)
class Problem(KnownLaw):
    run: Chain | Schedule
    gamma: float
    horizon: float
    about: About = "model"
    assumptions: tuple[str, ...] = (AS_GIVEN,)
    titles: Titles = field(default_factory=Titles)
    notes: tuple[str, ...] = ()
    simulates = True

    def __post_init__(self) -> None:
        if self.gridded and self.schedule.final is not None:
            problem = "a continuous system cannot take a final reward. Remove it."
            raise NotApplicable(problem, "final_reward")
        if math.isinf(self.horizon) and not self.trap:
            _ = self.equation  # Refuses a return that diverges.

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule.of(self.run)

    @property
    def chain(self) -> Chain:
        """That of the first step: unless `schedule.stationary`, it is not the whole run."""
        return self.schedule.first

    @cached_property
    def equation(self) -> evaluation.Bellman:
        """That of the last phase."""
        if self.trap:
            raise NotApplicable("the mean return diverges, since some runs never end.", "gamma")
        return self.schedule.last.equation(self.gamma)

    @cached_property
    def values(self) -> Values | None:
        """The infinite-horizon values, if the run is stationary and they exist."""
        if not self.schedule.stationary:
            return None
        try:
            return self.lasting(_values)
        except NotApplicable:
            if math.isinf(self.horizon):
                raise
            return None

    @property
    def last_values(self) -> Values:
        """What is still to come after `schedule.head`: the last phase's values, or nothing."""
        if math.isinf(self.horizon):
            return self.lasting(_values)
        return Values(np.zeros(self.chain.size), 0.0)

    @cached_property
    def moments(self) -> Moments:
        schedule, last = self.schedule, None
        if math.isinf(self.horizon):
            values, length = self.last_values.values, self.equation.duration
            last = moments.infinite_moments(schedule.last, self.gamma, values, length)
            if schedule.stationary:
                return last
        return moments.walked_moments(schedule, self.gamma, self.horizon, last)

    def means_by_step(self) -> Iterator[tuple[int, Floats]]:
        """The mean return from each step on, from the end of `schedule.head` down to step 0."""
        spans, means = self.schedule.head(self.horizon), self.last_values.values
        yield spans[-1].stop if spans else 0, means
        for t, chain in self.schedule.backward(self.horizon):
            means = chain.expect(chain.reward) + self.gamma * (chain.matrix @ means)
            yield t, means

    @cached_property
    def law(self) -> ChainLaw:
        if self.trap:
            return traps.law(self.chain, self.trap)
        run = self.schedule, self.gamma, self.horizon
        return ChainLaw(*run, lambda: self.moments, *support.possible(*run))

    def at(self, horizon: float) -> Self:
        """The return so far, to which no final reward has been paid."""
        final = self.schedule.final if horizon == self.horizon else None
        run = replace(self.schedule.until(horizon), final=final)
        return replace(self, horizon=horizon, run=run)

    def anew(self, horizon: float) -> "Problem":
        """The problem had it been posed with this horizon."""
        return replace(self, horizon=horizon)

    @property
    def step_cost(self) -> float:
        outcomes = max(len(chain.reward) for chain in self.schedule.distinct)
        return _PASSES * STEP_COST + _OUTCOME_COST * outcomes

    def plainly_possible(self, ends: Range) -> bool:
        """One run past each end shows it, and saves two passes over a large chain at each step."""
        if len(self.chain.reward) < _LARGE or self.horizon == math.inf or self.values is None:
            return False
        return self._attained.low < ends.low and ends.high < self._attained.high

    @cached_property
    def _attained(self) -> Range:
        assert self.values is not None
        low, high = (
            support.attained(self.chain, sign, self.gamma, int(self.horizon), self.values.values)
            for sign in (-1, 1)
        )
        return Range(-low, high)

    def lasting(self, work: Callable[..., T], *arguments: Any) -> T:
        """Do work that is the same at every horizon only once."""
        known = _LASTING.setdefault(self.schedule.last, {})
        key = work, self.gamma, arguments
        if key not in known:
            known[key] = work(self, *arguments)
        return known[key]

    @property
    def finishes(self) -> bool:
        return self.process().finishes

    def outlasts_simulation(self, trajectories: int) -> bool:
        """Whether some of so many runs are all but sure to pass the limit on their length.

        It is a guess, from the gamma law that has the mean and the variance of that length.
        """
        chain, most = self.chain, limits.HORIZON
        endless = support.effective_horizon(self.gamma, self.horizon) > most
        if not (endless and self.schedule.stationary and chain.finishes):
            return False
        try:
            own = self.gamma == 1 and math.isinf(self.horizon)
            if (self.equation if own else chain.equation(1.0)).duration < _BRIEF * most:
                return False
            steps = replace(chain, reward=segments.spread_out(~chain.finished, chain.first) * 1.0)
            mean, std = Problem(steps, 1.0, math.inf).moments.at(chain.start)
        except NotApplicable:  # Some runs are too long for floating point, but they may be rare.
            return False
        if not (std > 0 and mean > 0):
            return mean > most
        chance = scipy.special.gammaincc((mean / std) ** 2, most * mean / std**2)
        return trajectories * chance > _OUTLASTING

    def process(self) -> Process:
        """What to simulate."""
        if self.schedule.stationary:
            return ChainProcess(self.chain)
        return ScheduleProcess(self.schedule, self.gamma, self.horizon)

    def simulate(self, trajectories: int, rng: np.random.Generator) -> Floats:
        return sampling.sample(self.process(), self.gamma, self.horizon, trajectories, rng)[0]

    def sample(self, question: Question) -> Sample:
        return self.around(self.simulate(question.trajectories, self.own_stream(question)))

    def around(self, returns: Floats) -> Sample:
        """Simulated returns, with room for their rounding."""
        length = discounted_steps(self.gamma, self.schedule.steps(self.horizon))
        size = self.schedule.largest_reward * length if length < np.inf else np.abs(returns).max()
        pad = 2 * support.padding(self.schedule, self.gamma, self.horizon) * size
        pad = allowance("sample: rounding of a simulated return", pad)
        return Sample(returns - pad, returns + pad, self.about, self.assumptions, self.range)


def _values(problem: Problem) -> Values:
    found = problem.equation.solve(evaluation.tolerance_for(problem.schedule.last.largest_reward))
    return found if found.error_bound <= evaluation.TOLERANCE else problem.equation.polish(found)
