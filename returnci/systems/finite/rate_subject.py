"""A model in continuous time as a source gives it, and its return as a subject."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from returnci.bounds.known_law import KnownLaw
from returnci.core import limits
from returnci.core.errors import InputError
from returnci.core.results import About, Check, Titles
from returnci.core.settings import Question
from returnci.law import heavy_tails, rate_law
from returnci.law.rate_law import RateLaw
from returnci.law.transform import Trap
from returnci.model import ends, labelled
from returnci.model.labels import Label
from returnci.model.rates import RateChain
from returnci.numerics import graph
from returnci.numerics.segments import Floats, Mask
from returnci.simulation import jumping
from returnci.solver.rules import Terms, placing

_AS_GIVEN = "The rates, rewards and start are exactly those of the model."
# Speed only: the check by simulation takes at most so many jumps in a run, and in all.
_RUN_JUMPS, _ALL_JUMPS = 5_000, 20_000_000
_INTERVAL_COST = 1e4  # The same: about the operations of an interval, for an outcome and a piece.


@dataclass(frozen=True, eq=False)
class RateSubject(KnownLaw):
    chain: RateChain
    gamma: float
    horizon: float
    about: About
    assumptions: tuple[str, ...]
    titles: Titles
    notes: tuple[str, ...]

    @cached_property
    def law(self) -> RateLaw:
        return rate_law.law(self.chain, 0.0 - math.log(self.gamma), self.horizon)

    @property
    def trap(self) -> Trap | None:
        return self.law.trap

    def last_step_shown(self, question: Question) -> int:
        """Here a step is a jump."""
        return math.ceil(min(1 + self.law.jumps, limits.SIMULATED_STEPS))

    @property
    def step_cost(self) -> float:
        pieces = len(self.law.chain.regimes) + (100 if self.gamma < 1 else 0)
        return _INTERVAL_COST * self.law.outcomes * (100 + pieces) / (1 + self.law.jumps)

    @property
    def large(self) -> bool:
        return self.chain.size > limits.LISTED_STATES

    def check_limits(self, question: Question) -> None:
        """The check by simulation keeps to a limit of its own."""

    def remarks(self, question: Question, methods: Collection[str]) -> list[str]:
        return super().remarks(question, methods) or heavy_tails.remarks(self.law)

    def checked(self, question: Question, methods: Collection[str]) -> Check:
        law = self.law
        end = min(self.horizon, jumping.FADED / law.decay if law.decay else math.inf)
        jumps = law.jumps * max(1.0, end * law.decay * (not law.chain.last.finished.any()))
        if jumps > _RUN_JUMPS or jumps * question.trajectories > _ALL_JUMPS * question.budget:
            return Check(notes=(f"Not simulated: a run takes about {jumps:,.0f} jumps.",))
        return super().checked(question, methods)

    def simulate(self, trajectories: int, rng: np.random.Generator) -> Floats:
        return jumping.returns(self.law.chain, self.law.decay, self.horizon, trajectories, rng)


@dataclass(frozen=True, eq=False)
class RateModel:
    chain: RateChain  # A terminal state has no jump and no income.
    states: Sequence[Label]
    terminal: Mask
    title: str
    notes: tuple[str, ...] = ()
    default_start: bool = False  # whether it is only the first state of a table
    until: str | None = None  # PRISM's target, which the terminal states meet

    def under(self, terms: Terms) -> RateSubject:
        if not terms.rule.planned:
            raise InputError(
                "a model in continuous time has no actions. Remove `policy`.", "policy"
            )
        horizon, notes = terms.horizon or math.inf, self.notes
        chain = replace(self.chain, final=self._final(terms, horizon))
        if self.until is not None and terms.gamma == 1 and math.isinf(horizon):
            chain = self._totalled(chain)
        if self.default_start:
            self._check_start(chain, horizon)
        count, varying = len(self.states), ", varying with time" * (len(chain.regimes) > 1)
        model = f"{self.title}, {count:,} state{'s' * (count > 1)} in continuous time{varying}"
        start = ends.start_title(chain.start, self.states)
        titles = Titles(model, "no actions", start, continuous=True)
        notes += terms.final_reward.notes if terms.final_reward else ()
        assumed = chain.rewards.assuming((_AS_GIVEN,))
        return RateSubject(chain, terms.gamma, horizon, "model", assumed, titles, notes)

    def _final(self, terms: Terms, horizon: float) -> Floats:
        if (paid := terms.final_reward) is None:
            return self.chain.final
        ends.check_final(horizon)
        if paid.drawn:
            problem = (
                "in continuous time only a jump's reward can be a distribution. Give a number."
            )
            raise InputError(problem, "final_reward")
        with placing(paid.fault):
            places = labelled.located(paid.states, self.states)
            return ends.final_rewards(places, paid.amounts, self.states, self.terminal)

    def _check_start(self, chain: RateChain, horizon: float) -> None:
        pays, own = np.any([e.pays for e in chain.regimes], axis=0), chain.reduced(horizon)
        if pays.any() and not (own.final.any() or any(e.pays.any() for e in own.regimes)):
            raise ends.unpaid_start(chain.start, pays, self.states)

    def _totalled(self, chain: RateChain) -> RateChain:
        """As in PRISM, a run that never reaches the target costs infinitely much."""
        regime = chain.last
        lost = ~graph.leading_to(regime.edges, self.terminal)
        if not (lost.any() and graph.reachable_from(regime.edges, chain.start > 0)[lost].any()):
            return chain
        least = min(regime.income.min(), chain.rewards.shift.min())
        income = ends.charged(regime.income, lost, least, self.until)
        return replace(chain, regimes=(replace(regime, income=income),))
