"""The sum of the returns of runs, as a subject. They are independent, or share one case.

A case is a scenario or a draw of the parameters, and holds for all the steps of all the runs.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from returnci.bounds.distribution import about_a_part
from returnci.bounds.known_law import KnownLaw
from returnci.bounds.subject import Subject, Summary
from returnci.bounds.tails import ByParts
from returnci.core.errors import NotApplicable
from returnci.core.results import About, Check, Columns, Interval, Setting, Titles
from returnci.core.settings import Question
from returnci.law.cdf import CdfBounds
from returnci.law.mixtures import MixtureLaw
from returnci.law.portfolio import Holding, PortfolioLaw
from returnci.law.sums import Exposures
from returnci.law.transform import Law
from returnci.model.expressions import Valuation
from returnci.model.policy import Policy
from returnci.numerics.segments import EPS, Floats, Ints
from returnci.solver.rules import Rule
from returnci.systems.finite.batch_subject import BatchSubject, shown

# Speed only: the check by simulation takes at most so many steps, counts a run's own cost as some
# steps more, and is left out if it would give fewer sums than the last number.
_SIMULATED_STEPS, _RUN_STEPS, _FEWEST_SUMS = 4e6, 5, 100
FEW_CASES = 16  # Speed and width only: so few cases each get their own law and their own notes.
# Speed and width only: the outcomes of a batch that one budget is for, and the most budgets; the
# groups that the runs from one start are likely to merge into; and the single laws for a budget.
_ORDINARY, _MOST_EFFORT, _GROUPS, _LAWS = 10_000, 20, 100, 10
_SHARED = (
    "its scenario or its parameters hold for all runs alike, and a sum would draw them afresh for "
    "each. Set `copies` in its config."
)


class ByCase(NamedTuple):
    """The exact mean and variance of the whole return, in each case."""

    weights: Floats
    means: Floats
    variances: Floats
    draws: int  # 0 if the weights are exact


@dataclass(frozen=True, eq=False)
class Copies(KnownLaw):
    # For each start: one run in each case, or a single batch of them, and the runs' exposures.
    held: Sequence[tuple[Sequence[KnownLaw], Exposures]]
    valuation: Valuation
    rates: Floats | None  # by case, if there is a Poisson number of runs
    policy: Policy | None
    gamma: float
    horizon: float
    about: About
    assumptions: tuple[str, ...]
    titles: Titles
    notes: tuple[str, ...]

    @cached_property
    def parts(self) -> list[KnownLaw]:
        """The runs of the first few cases."""
        return [shown(run) for runs, _ in self.held for run in runs[:FEW_CASES]]

    @property
    def count(self) -> int:
        """Of the runs. It is 0 if it is random."""
        return sum(int(rows.counts.sum()) for _, rows in self.held) if self.rates is None else 0

    @cached_property
    def _portfolio(self) -> PortfolioLaw:
        holdings = [Holding([run.law for run in runs], rows) for runs, rows in self.held]
        return PortfolioLaw(self.valuation.weights, holdings, self.rates)

    @cached_property
    def law(self) -> Law:
        return self._portfolio if self._portfolio.in_batches else self._portfolio.one_by_one()

    @property
    def by_case(self) -> ByCase | None:
        cases = self.valuation
        moments = self._portfolio.moments if cases.varies else None
        return moments and ByCase(cases.weights, *moments, cases.draws)

    @property
    def no_sum(self) -> str:
        return _SHARED if self.valuation.varies else ""

    def cdf(self, question: Question) -> CdfBounds:
        return self.shared(Copies._cdf, question)

    def _cdf(self, question: Question) -> CdfBounds:
        """The budget grows with the number of laws, as it does with the size of one model."""
        law, cases = self.law, self.valuation.count
        if isinstance(law, MixtureLaw):
            law = ByParts(law.weights, law.parts, question)
        effort = max(min(cases, 4), cases / _LAWS)
        if isinstance(law, PortfolioLaw):
            outcomes = sum(
                min(len(x.rows.counts), _GROUPS)
                * (len(x.batch.chain.reward) if x.batch else np.inf)
                for x in law.holdings
            )
            effort = float(np.clip(outcomes / _ORDINARY, 1, _MOST_EFFORT))
        asked = question.alpha, question.tolerance, question.budget
        return CdfBounds(law, *asked, effort=effort)

    def at(self, horizon: float) -> Self:
        held = [([run.at(horizon) for run in runs], rows) for runs, rows in self.held]
        return replace(self, held=held, horizon=horizon)

    def last_step_shown(self, question: Question) -> int:
        return max(part.last_step_shown(question) for part in self.parts)

    @property
    def step_cost(self) -> float:
        return sum(run.step_cost * len(rows.counts) for runs, rows in self.held for run in runs)

    def setting(self, question: Question) -> Setting:
        found, cases = super().setting(question), self.valuation
        return replace(found, copies=self.count, scenarios=len(cases.places), draws=cases.draws)

    def summary(self, question: Question, methods: Collection[str]) -> Summary:
        """The paper's statistics are those of one run, and are left out."""
        moments, value, error = Summary(mean=self.law.mean, std=self.law.std), 0.0, 0.0
        if self.valuation.varies or self.rates is not None:
            return moments
        for (run,), rows in self.held:
            own, times = run.summary(question, ()), float(rows.counts @ rows.exposures)
            if own.value is None or own.error_bound is None:
                return moments
            value += times * own.value
            rounding = EPS * (abs(value) + len(rows.counts) * times * abs(own.value))
            error += times * own.error_bound + rounding
        return replace(moments, value=value, error_bound=error)

    def remarks(self, question: Question, methods: Collection[str]) -> list[str]:
        notes = [note for part in self.parts for note in part.remarks(question, ())]
        return list(about_a_part(notes))

    def tables(
        self, question: Question, intervals: Mapping[str, Interval]
    ) -> tuple[dict[str, Columns], list[str]]:
        """The policy, wherever some copy can go. A table of states would be about one run."""
        policies = [part.tables(question, {})[0].get("policy") for part in self.parts]
        if len(policies) == 1 or not (first := policies[0]):
            return {"policy": policies[0]} if policies[0] else {}, []
        rows = (row for each in policies if each for row in zip(*each.values(), strict=True))
        columns = zip(*dict.fromkeys(rows), strict=True)
        return {"policy": dict(zip(first, columns, strict=False))}, []

    @property
    def _usual_count(self) -> int:
        return self.count if self.rates is None else int(self.valuation.weights @ self.rates) + 1

    def steps_of_a_sum(self, question: Question) -> float:
        """About how many it takes to simulate one."""
        return self._usual_count * (self.last_step_shown(question) + _RUN_STEPS)

    def sums_in(self, cases: Ints, question: Question) -> Floats:
        """One simulated sum in each of these cases. An error says why there is none."""
        rng, returns = np.random.default_rng(question.seed), np.zeros(len(cases))
        for (runs, rows), stream in zip(self.held, rng.spawn(len(self.held)), strict=True):
            each = np.repeat(rows.exposures, rows.counts.astype(np.intp))
            counts = len(each) if self.rates is None else rng.poisson(self.rates[cases])
            owners = np.repeat(np.arange(len(cases)), counts)
            found = _simulated(runs, cases[owners], replace(question, seed=stream))
            returns += np.bincount(owners, found * np.resize(each, len(owners)), len(cases))
        return returns

    def check(self, question: Question, methods: Collection[str]) -> Check:
        weights, count = self.valuation.weights, self._usual_count
        sums = min(question.trajectories, int(_SIMULATED_STEPS / self.steps_of_a_sum(question)))
        if sums < min(question.trajectories, _FEWEST_SUMS):
            return Check(notes=(f"Not simulated: each sum would take {count:,} runs.",))
        rng = np.random.default_rng(question.seed)
        cases = rng.choice(len(weights), sums, p=weights)
        try:
            returns = self.sums_in(cases, replace(question, seed=rng))
        except NotApplicable as error:
            return Check(notes=(str(error),))
        fewer = f"Only {sums:,} sums were simulated, since each takes {count:,} runs."
        what = {0: "the whole sum", 1: "the model"}.get(self.count, f"all {count:,} copies")
        return Check(returns, what, notes=(fewer,) if sums < question.trajectories else ())


def _simulated(runs: Sequence[KnownLaw], cases: Ints, question: Question) -> Floats:
    """One return in each of these cases. An error gives the note on why there is none."""
    if isinstance(runs[0], BatchSubject):
        try:
            return runs[0].runs_in(cases, question.seed)
        except NotApplicable as error:
            raise NotApplicable(f"Not simulated: {error}") from None
    returns, order = np.zeros(len(cases)), np.argsort(cases, kind="stable")
    places = np.split(order, np.cumsum(np.bincount(cases, minlength=len(runs)))[:-1])
    for run, own in zip(runs, places, strict=True):
        if len(own):
            found = run.check(replace(question, trajectories=len(own)), ())
            if len(found.returns) == 0:
                raise NotApplicable(" ".join(found.notes) or "Not simulated.")
            returns[own] = found.returns
    return returns


def fixed_rule(subject: Subject) -> Rule | None:
    """The subject's very policy, for another model with the same states and actions."""
    policy = getattr(subject, "policy", None)
    known = isinstance(policy, Policy)
    return Rule("array", subject.titles.policy, given=policy) if known else None
