"""`compare`: how a new model, agent or set of runs stands against an old one."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from returnci.bounds.known_law import KnownLaw
from returnci.bounds.subject import Sample, Subject
from returnci.bounds.tails import Tails
from returnci.core import findings, settings
from returnci.core.allowances import allowance
from returnci.core.compared import Arm, Compared
from returnci.core.errors import InputError, NotApplicable, listing, quote
from returnci.core.results import About, Columns, Interval
from returnci.core.settings import Question
from returnci.model.environments import stepping
from returnci.pipeline import mean_differences, methods, miss_differences
from returnci.pipeline.certify import Gate, verdict_on
from returnci.pipeline.mean_differences import Means
from returnci.samples import drift, order, pairing
from returnci.samples.sampled_tails import CONFIDENCE, INDEPENDENT
from returnci.samples.simulator import Simulator

_APPROXIMATE = findings.Finding(
    "approximation",
    "A model here is approximate, so the comparison settles nothing about the real system.",
)
_AS_COMPUTED = "Returns are compared as they were computed, so rounding may break a tie."
_ESTIMATED = "Its mean is only an estimate, so nothing bounds the difference of the means."
_NO_RATIO = "So no one price sets a cost against an effect, and there is no ratio."
_SIMULATED = (
    "Misses are counted in simulated runs of each draw, and the confidence covers that too."
)
_NO_MIX = (
    "one is a model and the other is data, so a difference could be the model's error as well as "
    "the policy's doing. Compare two models or two sets of runs. To check a model against data, "
    "use `returnci audit`."
)


def limit_of(at_least: Any, at_most: Any, margin: Any, names: Sequence[str]) -> Gate | None:
    """From what the user gave. The `names` are what the caller calls these three."""
    if at_least is not None and at_most is not None:
        raise InputError(f"give only one of {names[0]} and {names[1]}.")
    share = settings.to_float(margin)
    if at_least is None and at_most is None:
        if share != 0:
            raise InputError(
                f"{names[2]} is on the chance of a miss. Give {names[0]} or {names[1]}."
            )
        return None
    if not -1 < share < 1:
        raise InputError(
            f"{names[2]} must be a difference of probabilities, such as 0.02, not {quote(margin)}."
        )
    return Gate(*settings.limit(at_least, at_most, names), margin=share)


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    subject: Subject
    question: Question
    # Gives an error the place of its key.
    locating: Callable[[], AbstractContextManager[None]] = nullcontext
    copies: int | None = 1  # None for a portfolio, whose size may be part of a strategy
    # Where the reward is a weighted sum: the weights, and the same policy's return in one column.
    weights: Mapping[str, float] = field(default_factory=dict)
    columns: Mapping[str, Callable[[], Subject]] = field(default_factory=dict)
    # If it came from a config: what was read, and the config as it is resolved at a horizon.
    provenance: Mapping[str, Any] | None = None
    resolved: Callable[[float], Mapping[str, Any]] = lambda _: {}

    def arm(self, best: Interval, mean: float) -> Arm:
        setting = self.subject.setting(self.question)
        config = self.resolved(setting.horizon)
        return Arm(self.name, best, mean, setting, provenance=self.provenance, config=config)


def comparison(new: Candidate, old: Candidate, gate: Gate | None, notes: Sequence[str]) -> Compared:
    modelled = [each.subject.about != "environment" for each in (new, old)]
    if modelled[0] != modelled[1]:
        raise NotApplicable(_NO_MIX)
    sure = new.question.confidence or old.question.confidence  # One that is set serves both.
    asked = (replace(x.question, confidence=x.question.confidence or sure) for x in (new, old))
    new, old = replace(new, question=next(asked)), replace(old, question=next(asked))
    _check_alike(new, old)
    found = (_of_models if modelled[0] else _of_runs)(new, old, gate)
    found = replace(found, notes=methods.by_importance([*notes, *found.notes], ()))
    return found if gate is None else _judged(found, gate)


def _check_alike(new: Candidate, old: Candidate) -> None:
    """A list of returns need not say how long its runs were, nor in what unit."""
    first, second = (each.subject.setting(each.question) for each in (new, old))
    unsaid = any(each.summed and math.isinf(each.horizon) for each in (first, second))
    asked = {key: (getattr(first, key), getattr(second, key)) for key in ("gamma", "delta")}
    asked |= {"copies": (new.copies, old.copies)} if new.copies and old.copies else {}
    asked |= {} if unsaid else {"horizon": (first.horizon, second.horizon)}
    asked |= {"unit": (first.unit, second.unit)} if first.unit and second.unit else {}
    for key in ("objective", "confidence"):
        asked[key] = getattr(new.question, key), getattr(old.question, key)
    for key, (one, other) in asked.items():
        if one != other:
            raise InputError(
                f"the two ask different questions: `{key}` is {quote(one)} for {new.name} and "
                f"{quote(other)} for {old.name}. Make it the same, as with --set {key}=VALUE."
            )


def _told(new: Sequence[str], old: Sequence[str]) -> tuple[str, ...]:
    """Each sentence once, and with its side unless both have it."""
    both = [each for each in new if each in old]
    own = (
        findings.reworded(each, f"{side}: {each}")
        for side, sentences in (("NEW", new), ("OLD", old))
        for each in sentences
        if each not in both
    )
    return tuple(dict.fromkeys([*both, *own]))


def _judged(found: Compared, gate: Gate) -> Compared:
    assert found.miss_difference is not None
    verdict, notes = verdict_on(found.miss_difference, gate.margin), []
    if found.withheld or found.about == "approximation":
        verdict = "undecided"
    elif verdict == "undecided" and gate.margin == 0:
        notes.append(
            "With no margin, NEW must be shown to miss less often than OLD, which cannot be done "
            "if they are equally good. Decide beforehand how much more often it may miss, as "
            "with --margin 0.03."
        )
    if verdict == "undecided" and found.confidence and not found.withheld:
        notes.append(
            "More `draws` would narrow the bounds."
            if found.draws
            else "More runs would narrow the bounds. Fix their number first, and make them afresh: "
            "adding runs until the gate passes voids the confidence."
        )
    found = replace(found, at_least=gate.at_least, at_most=gate.at_most, margin=gate.margin)
    return replace(found, verdict=verdict, notes=(*notes, *found.notes))


def _of_runs(new: Candidate, old: Candidate, gate: Gate | None) -> Compared:
    question, confidence = new.question, new.question.confidence or CONFIDENCE
    envs = [each.subject.env for each in (new, old) if isinstance(each.subject, Simulator)]
    if len(envs) == 2 and not all(map(stepping.seeds_each, envs)):
        # Runs that cannot be paired must not share their seeds.
        old = replace(old, question=replace(old.question, seed=question.seed + 1))
    samples = _sample(new), _sample(old)
    (first, said), (second, also) = map(_run_arm, (new, old), samples, (gate, gate))
    try:
        both = pairing.match(*samples)
    except InputError:
        if not findings.withholding([*said, *also]):  # That says more than any fault of the seeds.
            raise
        both = pairing.Matched(*samples, False)
    higher = (both if question.bad_sign < 0 else both.swapped()).higher(1 - confidence)
    notes = [*both.notes, *_told(said, also)]
    if np.array_equal(samples[0].least, samples[1].least) and len(np.unique(samples[0].least)) > 2:
        notes.insert(0, "The two have the very same returns. Check that they are not one file.")
    terms = both.assumption, INDEPENDENT, *_told(*(each.assumptions for each in samples))
    runs, seeds = len(both.new.least), both.new.seeds
    table: Any = {"seed": seeds, "new": pairing.known(both.new), "old": pairing.known(both.old)}
    found = Compared(
        *(first, second, question.delta, question.objective, "environment"),
        *((*terms, _AS_COMPUTED), tuple(notes), confidence),
        run_better=higher,
        pairs=runs if both.paired else None,
        tables={"pairs": {k: each.tolist() for k, each in table.items()}} if both.paired else {},
    )
    if gate is None:
        return found
    counts = both.misses(gate.sign, gate.limit)
    return replace(
        found,
        miss_difference=both.miss_difference(gate.sign, gate.limit, 1 - confidence),
        discordant=(counts.first, counts.second) if both.paired else None,
    )


def _sample(candidate: Candidate) -> Sample:
    subject, question = candidate.subject, candidate.question
    with candidate.locating():
        if isinstance(subject, Simulator):
            return subject.runs(question)
        try:
            return subject.sample(question)
        except NotApplicable as error:
            problem = f"`compare` needs whole runs of each policy, and {error}"
            raise NotApplicable(problem, *(error.key or ("model",))) from None


def _run_arm(candidate: Candidate, sample: Sample, gate: Gate | None) -> tuple[Arm, list[str]]:
    subject, question = candidate.subject, candidate.question
    notes = [*subject.notes, *sample.notes]
    notes += findings.withholding(notes) or drift.in_sample(sample)
    try:
        best = replace(order.of_sample(sample, question), notes=())
    except NotApplicable as error:
        best = Interval(-math.inf, math.inf, "order_statistics", sample.about, ())
        notes.append(f"There is no interval for one run: {error}")
    returns = pairing.known(sample)
    misses = int(sample.missed(gate.sign, gate.limit)[1].sum()) if gate else None
    arm = candidate.arm(best, float(returns.mean()))
    return replace(arm, runs=len(returns), misses=misses, returns=returns), notes


def _of_models(new: Candidate, old: Candidate, gate: Gate | None) -> Compared:
    question, good = new.question, -new.question.bad_sign
    (first, means, said), (second, others, also) = _model_arm(new), _model_arm(old)
    gap, notes = means.plus(others, -1), list(_told(said, also))
    about: About = "model" if new.subject.about == old.subject.about == "model" else "approximation"
    found = Compared(
        *(first, second, question.delta, question.objective, about),
        _told(first.best.assumptions, second.best.assumptions),
        (*[_APPROXIMATE] * (about == "approximation"), *notes),
        difference=gap.central(question),
        mean_better=gap.chance(good, question),
    )
    if gap.draws:
        found = replace(found, draws=gap.draws, confidence=question.confidence or CONFIDENCE)
    found = _with_the_columns(found, gap, new, old)
    return found if gate is None else _with_the_misses(found, new, old, gate)


def _model_arm(candidate: Candidate) -> tuple[Arm, Means, tuple[str, ...]]:
    subject, question = candidate.subject, candidate.question
    with candidate.locating():
        if isinstance(subject, KnownLaw):
            subject.check_limits(replace(question, trajectories=0))
        found, means = methods.answer(subject, question), Means.of(subject, question)
    arm = candidate.arm(found.best, means.average())
    notes = tuple(note for note in found.notes if note not in found.asides)
    return arm, means, notes + (_ESTIMATED,) * bool(np.isinf(means.errors).any())


def _with_the_columns(found: Compared, gap: Means, new: Candidate, old: Candidate) -> Compared:
    """A column that only one has is 0 in the other."""
    question, notes = new.question, list(found.notes)
    weights = {**new.weights, **old.weights} if new.weights and old.weights else {}
    zeros = np.zeros(gap.values.shape)
    columns = dict.fromkeys(weights, replace(gap, values=zeros, errors=zeros))
    for each, factor in ((new, 1), (old, -1)):
        for name in each.weights if weights else ():
            with each.locating():
                columns[name] = columns[name].plus(Means.of(each.columns[name](), question), factor)
    plane, ratio = mean_differences.plane(columns, weights, -question.bad_sign)
    parts = sum((weights[name] * each.average() for name, each in columns.items()), 0.0)
    slack = sum(abs(weights[name]) * each.average(each.errors) for name, each in columns.items())
    if unlike := [name for name in weights if new.weights.get(name) not in (None, weights[name])]:
        notes.insert(0, f"The two weigh column {listing(unlike)} differently. {_NO_RATIO}")
        plane = ratio = None
    elif weights and abs(parts - gap.average()) > slack + gap.average(gap.errors):
        notes.insert(0, f"Part of the reward, such as a final one, is in no column. {_NO_RATIO}")
        plane = ratio = None
    tables: dict[str, Columns] = {}
    if gap.values.size > 1:
        named = {"weight": gap.weights, "difference": gap.values}
        named |= {f"difference in {name}": each.values for name, each in columns.items()}
        tables["cases"] = {name: each.ravel().tolist() for name, each in named.items()}
    if plane and tables:
        curve = plane.prices.tolist(), plane.acceptable.tolist()
        tables["acceptability"] = dict(zip(("price", "probability"), curve, strict=True))
    differences = {name: each.central(question) for name, each in columns.items()} or None
    return replace(
        found, notes=tuple(notes), columns=differences, ratio=ratio, plane=plane, tables=tables
    )


def _with_the_misses(found: Compared, new: Candidate, old: Candidate, gate: Gate) -> Compared:
    doubt = 1 - (found.confidence or CONFIDENCE)
    if gap := miss_differences.by_draw(new.subject, old.subject, new.question, gate, doubt):
        return replace(found, miss_difference=gap, assumptions=(*found.assumptions, _SIMULATED))
    if found.new.setting.draws and found.old.setting.draws:
        doubt /= allowance("compare: the draws of both models", 2, unpaid=1)

    def tails(each: Candidate) -> Tails:
        with each.locating():
            asked = replace(gate.asked(each.question), confidence=1 - doubt)
            return each.subject.distribution(asked).tails

    own, other, gap = miss_differences.by_subtraction(tails(new), tails(old), gate, not found.draws)
    arms = replace(found.new, miss_probability=own), replace(found.old, miss_probability=other)
    return replace(found, new=arms[0], old=arms[1], miss_difference=gap)
