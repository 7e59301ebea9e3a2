"""`certify`: does a floor or a ceiling hold with probability 1 - delta, or for the CVaR?"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from returnci.bounds.quantiles import cvar
from returnci.bounds.sharp import check_delta, tie_at_a_limit, tied
from returnci.bounds.subject import Sample, Subject
from returnci.bounds.tails import Tails
from returnci.core import findings
from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable, quote
from returnci.core.results import Certificate, Columns, Range
from returnci.core.settings import Objective, Question
from returnci.law.sums import signed
from returnci.pipeline import methods
from returnci.samples import drift
from returnci.samples.listed import Listed
from returnci.samples.sampled_tails import CONFIDENCE, EmpiricalTails, SampledTails
from returnci.samples.sequential import SequentialTails, StoppingRule
from returnci.samples.simulator import Simulator

_Verdict = Literal["certified", "refuted", "undecided"]
# Width only: the shares of the tolerance to which a CVaR is refined, until the limit is clear.
_FINER = (1, 0.1, 0.01, 0.001)
_APPROXIMATE = findings.Finding(
    "approximation",
    "These bounds are about an approximate model, so they settle nothing about the real system.",
)
_NO_RUNS = "The verdict on a model rests on no runs, so asking for it sequentially changes nothing."
_NOT_COUNTED = (
    "a sequential gate counts whole runs as they come, and these bounds rest on something else. "
    "Give an agent, or a table with the return of each finished run, or fix the data beforehand."
)
_FIXED_CVAR = (
    "the bounds on a CVaR hold for a number of runs that is fixed beforehand, so that gate cannot "
    "be sequential. Choose one of the two."
)


@dataclass(frozen=True)
class Gate:
    """Exactly one limit is given. All of delta goes to its side, whatever the question's is."""

    at_least: float | None
    at_most: float | None
    criterion: Literal["floor", "cvar"] = "floor"
    sequential: bool = False
    margin: float = 0.0  # for `compare`: by how much NEW may be likelier to miss than OLD

    @property
    def sign(self) -> int:
        return 1 if self.at_least is None else -1

    @property
    def limit(self) -> float:
        (limit,) = (each for each in (self.at_least, self.at_most) if each is not None)
        return limit

    @property
    def objective(self) -> Objective:
        return "maximize" if self.sign < 0 else "minimize"

    def asked(self, question: Question) -> Question:
        return replace(question, side="upper" if self.sign > 0 else "lower", thresholds=())


def verdict_on(bounds: Range, most: float) -> _Verdict:
    """Whether something within these bounds is at most so much."""
    return "certified" if bounds.high <= most else "refuted" if bounds.low > most else "undecided"


def certificate(
    subject: Subject, question: Question, gate: Gate, *, keep: bool = False, shares: int = 1
) -> Certificate:
    """With `keep`, Ctrl-C ends an agent's runs. A refutation gets one of the doubt's `shares`."""
    question = gate.asked(question)
    methods.check_offered(subject, question)
    check_delta(question.delta)
    tails = _tails(subject, question, gate, keep)
    chance = tails.against(gate.sign, gate.limit, question.delta)
    miss, refuting = chance.bounds, tails
    if shares > 1 and isinstance(tails, SampledTails):
        refuting = replace(tails, confidence=1 - (1 - tails.confidence) / shares)
        miss = replace(miss, low=refuting.against(gate.sign, gate.limit, question.delta).bounds.low)
    worst = None
    if gate.criterion == "cvar":
        worst, verdict, notes = _on_cvar(tails, refuting, question, gate)
    else:
        miss, verdict, notes = _on_misses(subject, tails, question, gate, miss, chance.starved)
    if tails.about == "approximation":
        verdict, notes = "undecided", [_APPROXIMATE, *notes]
    found = Certificate(
        *(verdict, miss, gate.at_least, gate.at_most, question.delta),
        *(tails.about, tails.assumptions),
        (*notes, *[_NO_RUNS] * gate.sequential, *subject.remarks(question, ()), *subject.notes),
        subject.setting(question),
        criterion=gate.criterion,
        sequential=gate.sequential,
        cvar=worst,
    )
    if not isinstance(tails, SampledTails):
        return found
    tally = tails.tally(gate.sign, gate.limit, question.delta)
    notes += tally.notes * (worst is None)
    if isinstance(tails, EmpiricalTails):
        notes += drift.in_sample(tails.sample, shares)
        found = _with_the_runs(found, tails.sample, gate, [*subject.notes, *notes])
    else:
        notes += drift.of(subject, question)
    notes += tails.notes
    # Where nothing is guaranteed, the notes on bounds have nothing to explain.
    why = findings.withholding([*notes, *subject.notes])
    return replace(
        found,
        notes=tuple(dict.fromkeys([*(why or notes), *subject.notes])),
        confidence=tails.confidence,
        runs=tally.runs,
        misses=tally.misses,
        runs_needed=tally.runs_needed if worst is None else None,
        drawn=tally.drawn,
    )


def _tails(subject: Subject, question: Question, gate: Gate, keep: bool) -> Tails:
    if not isinstance(subject, Simulator | Listed):
        tails = subject.distribution(question).tails
        if gate.sequential and isinstance(tails, SampledTails):
            raise NotApplicable(_NOT_COUNTED)
        return tails
    if gate.sequential and gate.criterion == "cvar":
        raise NotApplicable(_FIXED_CVAR)
    kind = SequentialTails if gate.sequential else EmpiricalTails
    if isinstance(subject, Listed):
        return kind.of(subject.runs, question)
    doubt = 1 - (question.confidence or CONFIDENCE)
    rule = StoppingRule(gate.sign, gate.limit, question.delta, doubt) if gate.sequential else None
    return kind.of(subject.runs(question, rule, keep), question)


def _on_misses(
    subject: Subject, tails: Tails, question: Question, gate: Gate, miss: Range, starved: bool
) -> tuple[Range, _Verdict, list[str]]:
    """Bounds on the chance of passing the limit, and why if delta still lies between them."""
    delta, limit = question.delta, gate.limit
    if (verdict := verdict_on(miss, delta)) != "undecided":
        return miss, verdict, []
    why = tails.shortfall(starved)
    if not isinstance(tails, SampledTails):  # For data, that would be a second try at them.
        # An interval can also draw on the paper's ends. If it clears the limit, so does the miss.
        own = methods.offered(subject)[methods.defaults(subject)[-1]].bound(subject, question)
        if own.low >= limit if gate.sign < 0 else own.high <= limit:
            return replace(miss, high=delta), "certified", []
        if tie := tie_at_a_limit(miss, delta):
            why = tie if tied(miss, delta) else f"{tie} {why}"
    return miss, "undecided", [f"The bounds lie on both sides of delta. {why}"]


def _on_cvar(
    tails: Tails, refuting: Tails, question: Question, gate: Gate
) -> tuple[Range, _Verdict, list[str]]:
    """Bounds on the mean of the worst delta of runs, and why if the limit lies between them."""
    sign, limit = gate.sign, gate.limit
    for share in _FINER:
        tails.allow(1)
        try:
            found = cvar(tails, sign, question.delta, share * question.tolerance)
        except NotApplicable:
            problem = "a CVaR cannot be bounded from this kind of input. Certify a floor instead."
            raise NotApplicable(problem) from None
        other = found if refuting is tails else cvar(refuting, sign, question.delta, 1)
        below, above = (found, other)[::-sign]
        bounds = Range(below.bounds.low, above.bounds.high)
        if (verdict := verdict_on(signed(bounds, sign), sign * limit)) != "undecided":
            return bounds, verdict, []
        if not found.met:
            break
    why = tails.shortfall(found.starved)
    if math.isinf(signed(bounds, sign).high) and isinstance(tails, SampledTails):
        why = (
            "A run too rare to have been seen could be as bad as you like, so no number of runs "
            "certifies a CVaR until you give `return_range`, or for a log `reward_range`."
        )
        why = tails.no_worst if tails.about == "model" else why
    return bounds, "undecided", [f"The bounds lie on both sides of the limit. {why}"]


def _with_the_runs(found: Certificate, runs: Sample, gate: Gate, notes: list[str]) -> Certificate:
    """An agent's, as a file of returns that gives them back with what stands against them."""
    if runs.earned is None:
        return found
    columns: Columns = {"episode": range(1, len(runs.earned) + 1)}
    if runs.seeds is not None:
        order = np.argsort(runs.least if gate.sign < 0 else -runs.greatest, kind="stable")
        missed = order[runs.missed(gate.sign, gate.limit)[1][order]]
        found = replace(found, missed_seeds=tuple(runs.seeds[missed].tolist()))
        columns["seed"] = runs.seeds.tolist()
    columns["return"] = runs.earned.tolist()
    # Drift shows in the returns themselves.
    kinds: list[str] = [each.kind for each in findings.withholding(notes) if each.kind != "drift"]
    if marks := [*kinds, *["sequential"] * gate.sequential]:
        columns["gate"] = marks[:1] * len(runs.earned)
    if runs.unknown.any():
        columns["truncated"] = runs.unknown.tolist()
    return replace(found, _runs=columns)


def by_group(
    subjects: Mapping[str, Subject], title: str, question: Question, gate: Gate
) -> Certificate:
    """Certified if every group is. Its bounds are those on the worst group.

    A false certificate needs the one that is truly worst to pass, so that takes no correction. Any
    group can cause a false refutation. In a growing file the j-th to appear is only ever tested
    among at least j, so it takes at most 1 / (j (j + 1)) of the doubt, and those sum to 1.
    """
    count = len(subjects)
    later = allowance("groups: those still to come", count + 1 if gate.sequential else 1, unpaid=1)
    shares = allowance("groups: the union over refutations", count * later, unpaid=1)
    groups = {
        name: certificate(subject, question, gate, shares=shares)
        for name, subject in subjects.items()
    }
    each, verdicts = list(groups.values()), {group.verdict for group in groups.values()}
    shared = set.intersection(*(set(group.notes) for group in each))
    notes = [
        note if note in shared else findings.reworded(note, f"In {quote(name)}: {note}")
        for name, group in groups.items()
        for note in group.notes
        if note in shared or isinstance(note, findings.Finding)
    ]
    first, pick = each[0], max if gate.sign > 0 else min
    misses = [group.miss_probability for group in each]
    means = [group.cvar for group in each if group.cvar is not None]
    covered = f"Only the {count:,} groups that have runs are covered, each by its own."
    return replace(
        first,
        verdict=next(v for v in ("refuted", "undecided", "certified") if v in verdicts),
        miss_probability=Range(max(x.low for x in misses), max(x.high for x in misses)),
        cvar=Range(pick(x.low for x in means), pick(x.high for x in means)) if means else None,
        assumptions=(*first.assumptions, covered),
        notes=tuple(dict.fromkeys(notes)),
        setting=replace(first.setting, model=title),
        runs=sum(group.runs or 0 for group in each),
        misses=sum(group.misses or 0 for group in each),
        runs_needed=None,
        drawn=None,
        groups=groups,
    )
