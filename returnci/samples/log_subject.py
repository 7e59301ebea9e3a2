"""The subject for a log of transitions: its confidence sets, and also its episodes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from returnci.bounds.subject import Sample, Summary
from returnci.core.errors import NotApplicable
from returnci.core.question import Question
from returnci.core.results import Columns, Interval
from returnci.model.labels import named
from returnci.samples import advice, misses
from returnci.samples.episodes import Episodes, completions
from returnci.samples.epistemic import Theorem6
from returnci.samples.evidence import Evidence
from returnci.samples.log import Log
from returnci.samples.sampled_tails import CONFIDENCE, RunTails, SampledTails
from returnci.samples.set_tails import SetTails
from returnci.samples.sets import Sets
from returnci.solver.rules import Terms

# Episodes are fragments if, on average, more than this share of the discount is left when they
# stop. It does not depend on any reward, so the choice of method that it makes costs no delta.
_FRAGMENTS = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class LogSubject(Evidence):
    all_sets: Sets  # before the policy drops the rows that it does not take
    log: Log
    terms: Terms
    declared: tuple[str, ...]  # what the log's owner knows, as assumptions
    episodes: Episodes | str  # or why there are none
    rebuilt: Callable[[float], Evidence]  # from a confidence

    def confident(self, confidence: float) -> Evidence:
        return self.rebuilt(confidence)

    def tails(self, question: Question) -> SampledTails:
        confidence = question.confidence or CONFIDENCE
        if sample := self._counted(question, confidence):
            return RunTails.of(sample, question)
        self.check_markov()
        sets = self.confident(confidence).for_tails
        question = replace(question, methods=())
        return SetTails(self.about, sets.assumptions, confidence, (), sets, question)

    def _counted(self, question: Question, confidence: float) -> Sample | None:
        """The episodes, if misses are to be counted in them. No reward plays a part in this."""
        named = "order_statistics" in question.methods
        if question.methods and not named:
            return None
        try:
            sample = self.sample(question)
        except NotApplicable:
            if named:
                raise
            return None
        runs = len(sample.least)
        if runs and (named or self.not_markov):
            return sample
        too_few = misses.most(0, runs, 1 - confidence) > question.delta
        long_runs = runs <= 1 or len(self.log.state) > 2 * runs * self.horizon
        return None if self.unsuited or (too_few and long_runs) else sample

    @property
    def unsuited(self) -> Collection[str]:
        """Ranks say little where the logger, and not the system, ended most episodes early."""
        if isinstance(self.episodes, str) or self.log.ended.any():
            return ()
        left = self.gamma ** np.diff(self.episodes.first) * self.episodes.cut_short(self.horizon)
        return ("order_statistics",) if left.mean() > _FRAGMENTS else ()

    def sample(self, question: Question) -> Sample:
        found, given = self.episodes, self.terms.start is not None
        if self.terms.rule.kind != "logged":
            raise NotApplicable("the episodes show only the logged policy.")
        if isinstance(found, str):
            raise NotApplicable(found)
        if given and len(self.start.states) > 1:
            raise NotApplicable(
                "the episodes were not started from `start`. Give one state, or none."
            )
        kept = np.isin(found.start, self.start.states)
        least, greatest = (ends[kept] for ends in completions(found, self))
        where = self.titles.start if given else "starting as its episodes do"
        terms = (
            *self.declared,
            "Each episode is logged from its first step.",
            f"The new run: {where}.",
        )
        notes: tuple[str, ...] = ()
        if cut := int(found.cut_short(self.horizon)[kept].sum()):
            notes = (
                f"{cut:,} of the {len(least):,} episodes stop before the horizon, and count at "
                "their worst completion. If they were cut at the task's own step limit, set "
                "`horizon` to it.",
            )
        return Sample(least, greatest, self.about, terms, self.range, notes)

    def summary(self, question: Question, methods: Collection[str]) -> Summary:
        theorem = self._theorem6(question, methods)
        return Summary(statistics=theorem.statistics) if theorem else Summary()

    def remarks(self, question: Question, methods: Collection[str]) -> list[str]:
        if self.not_markov:
            return [f"Each stop was taken as the end of its run. But {self.not_markov}"]
        if set(methods) <= {"order_statistics"}:
            return []
        return advice.advice(self, self._gaps, self.log.known, question.alpha)

    def tables(
        self, question: Question, intervals: Mapping[str, Interval]
    ) -> tuple[dict[str, Columns], list[str]]:
        sets, gaps = self.sets, self._gaps
        columns = {
            "samples": gaps.samples,
            "visits": gaps.visits,
            "unseen": gaps.unseen,
            "share_of_doubt": gaps.share,
        }
        if theorem := self._theorem6(question, intervals):
            columns["value_low"], columns["value_high"] = theorem.bracket
        listed = {name: column[: len(sets.states)].tolist() for name, column in columns.items()}
        found: dict[str, Columns] = {"states": {"state": sets.states, **listed}}
        if len(rows := np.flatnonzero(sets.row_action >= 0)):
            found["policy"] = {
                "state": named(sets.states, sets.row_state[rows]),
                "action": named(sets.actions, sets.row_action[rows]),
                "probability": sets.weight[rows].tolist(),
                "samples": sets.samples[rows].tolist(),
            }
        return found, []

    @cached_property
    def _gaps(self) -> advice.Gaps:
        return advice.gaps(self)

    def _theorem6(self, question: Question, methods: Collection[str]) -> Theorem6 | None:
        used = any(name.startswith("epistemic") for name in methods)
        return self.shared(Theorem6, question) if used else None
