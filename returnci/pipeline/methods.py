"""The one table of methods, the one rule that picks the best interval, and the notes with it."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Literal

from returnci.bounds.known_law import KnownLaw
from returnci.bounds.subject import UNBOUNDED, Method, Subject
from returnci.core import findings, progress
from returnci.core.errors import NotApplicable
from returnci.core.results import Extremes, Interval, Range
from returnci.core.settings import Question
from returnci.samples import drift

_NARROWER = 0.9  # Wording only: a sampled interval below this share of the best width gets a note.
_ONE_VALUE = 1e-11  # Wording only: ends that agree to this share are one number and its padding.
# Each file lists its records as METHODS, and stands here with the names that it is the first to
# give. Their order is their rank: see `best_of`. A file is imported only when it is needed.
_FILES = {
    "bounds.theorems": ("azuma", "freedman", "subgaussian"),
    "systems.features": ("linear",),
    "bounds.sharp": ("chernoff", "sharp"),
    "systems.finite.augmented_subject": (),
    "systems.gaussian.gaussian_problem": (),
    "systems.random_rewards.random_subject": (),
    "systems.grid.continuous": ("continuous",),
    "samples.epistemic": ("epistemic_azuma", "epistemic_freedman"),
    "samples.robust": ("robust",),
    "samples.importance": ("importance",),
    "samples.draws": (),
    "samples.order": ("order_statistics",),
}
NAMES = tuple(name for names in _FILES.values() for name in names)
_LOOSER = NAMES[: NAMES.index("sharp")]
_NO_BETTER = "the model is large, and `sharp` is already exact. To compare, list them in `methods`."


def records(names: Collection[str] = NAMES, kind: type = object) -> list[Method]:
    """Those in the files that give these names, or that are for this kind of subject."""
    files = {base.__module__.removeprefix("returnci.") for base in kind.__mro__}
    packages = {file.rpartition(".")[0] for file in files}
    return [
        method
        for file, own in _FILES.items()
        if {*own} & {*names} or file in files or (own and file.rpartition(".")[0] in packages)
        for method in import_module(f"returnci.{file}").METHODS
    ]


def named(name: str) -> Method:
    return next(method for method in records([name]) if method.name == name)


def offered(subject: Subject, asked: Collection[str] = ()) -> dict[str, Method]:
    """The methods for this kind of subject, by rank. One from another package must be `asked`."""
    found = {m.name: m for m in records(asked, type(subject)) if isinstance(subject, m.subject)}
    return {name: found[name] for name in NAMES if name in found}


def defaults(subject: Subject) -> list[str]:
    """Where the law is known, a method that samples is run only if it is asked for."""
    known = isinstance(subject, KnownLaw)
    return [name for name, method in offered(subject).items() if not (known and method.sampled)]


def check_offered(subject: Subject, question: Question) -> None:
    """Refuse a method that is named, and is not for this kind of subject."""
    for name in question.methods:
        if name not in offered(subject, [name]):
            why, table = f"it needs {named(name).needs}", offered(subject, NAMES)
            if (setting := subject.setting(question)).scenarios or setting.draws:
                why = "it is for one fixed model, and the scenarios or draws give many"
            if setting.copies != 1:
                why = "it is for one run, and `copies` makes the return a sum of runs"
            elif subject.titles.continuous and named(name).theorem:
                why = "the paper's theorems count steps, and this model runs in continuous time"
            raise NotApplicable(f"{name} does not apply: {why}. Use {', '.join(table)}.", "methods")


def apply(subject: Subject, question: Question) -> tuple[dict[str, Interval], dict[str, str]]:
    """Run the question's methods, or else the defaults. Also say why any of those do not apply."""
    check_offered(subject, question)
    table, skipped = offered(subject, question.methods), {}
    intervals: dict[str, Interval] = {}
    names = question.methods or defaults(subject)
    sparing = not question.methods and isinstance(subject, KnownLaw) and subject.large
    for name in sorted(names, key=lambda name: not (sparing and name == "sharp")):
        if sparing and "sharp" in intervals and _exact(intervals["sharp"]) and name in _LOOSER:
            skipped[name] = _NO_BETTER
            continue
        try:
            with progress.task(name):
                intervals[name] = table[name].bound(subject, question)
        except NotApplicable as error:
            if question.methods:
                raise NotApplicable(f"{name} does not apply: {error}", "methods") from None
            skipped[name] = str(error)
    if not intervals:
        reasons = (f"{name}: {why}" for name, why in reversed(skipped.items()))
        raise NotApplicable("\n".join(["no method applies.", *reasons]))
    return {name: intervals[name] for name in names if name in intervals}, skipped


def _exact(sharp: Interval) -> bool:
    ends = (sharp.low, sharp.inner_low), (sharp.high, sharp.inner_high)
    return all(inner is None or _same(inner, end) for end, inner in ends)


def best_of(subject: Subject, question: Question, intervals: Iterable[Interval]) -> Interval:
    """The interval to act on.

    1. One about the real system comes before one about an approximation.
    2. One with fixed ends comes before one from samples.
    3. Among fixed ends the narrowest is best, since choosing among them costs nothing. Among
       samples that choice would void the guarantee, so width plays no part.
    4. What is left goes to the method of the highest rank that suits the subject.
    """
    unsuited = subject.unsuited(question)

    def order(interval: Interval) -> tuple[bool, bool, float, bool, int]:
        name, sampled = interval.method, named(interval.method).sampled
        low = 0.0 if question.side == "upper" else interval.low
        high = 0.0 if question.side == "lower" else interval.high
        width = 0.0 if sampled else high - low
        approximate = interval.about == "approximation"
        return approximate, sampled, width, name in unsuited, -NAMES.index(name)

    return min(intervals, key=order)


@dataclass(frozen=True, eq=False)
class Answer:
    intervals: Mapping[str, Interval]
    skipped: Mapping[str, str]
    best: Interval
    notes: tuple[str, ...]
    asides: frozenset[str]  # those of the notes that are about other methods than the best


def answer(subject: Subject, question: Question) -> Answer:
    intervals, skipped = apply(subject, question)
    best = best_of(subject, question, intervals.values())
    # How the input was read comes first, since the whole answer rests on it.
    read = (*subject.notes, *drift.of(subject, question))
    notes = [*read, *subject.remarks(question, intervals), *best.notes]
    notes += _narrower(intervals, best)
    rest = [note for each in intervals.values() if each.about == best.about for note in each.notes]
    if why := findings.withholding([*notes, *rest]):
        intervals = {name: replace(each, notes=why) for name, each in intervals.items()}
        told = by_importance([*why, *subject.notes], ())
        return Answer(intervals, skipped, intervals[best.method], told, frozenset())
    if best.about == subject.about:
        rest += _trivial(subject, question, intervals)
    asides = frozenset(rest).difference(notes)
    return Answer(intervals, skipped, best, by_importance([*notes, *rest], asides), asides)


def by_importance(notes: Iterable[str], asides: Collection[str]) -> tuple[str, ...]:
    """Each note once: the findings first, the asides last, and otherwise in the order given."""
    notes = list(notes)
    plain = sorted(findings.remarks(notes), key=lambda note: note in asides)
    return tuple(dict.fromkeys([*findings.among(notes), *plain]))


def _narrower(intervals: Mapping[str, Interval], best: Interval) -> list[str]:
    narrowest = min(intervals.values(), key=lambda each: each.high - each.low)
    near = narrowest.high - narrowest.low >= _NARROWER * (best.high - best.low)
    if near or not named(best.method).sampled or narrowest.about != best.about:
        return []
    return [
        f"{narrowest.method} is narrower here, but a choice made after seeing the data has no "
        f"guarantee. For the next log like this, set `methods: [{narrowest.method}]`."
    ]


def _trivial(subject: Subject, question: Question, intervals: Mapping[str, Interval]) -> list[str]:
    ends = {name: Range(each.low, each.high) for name, each in intervals.items()}
    if all(map(subject.plainly_possible, ends.values())):
        return []
    possible = subject.range
    if math.isclose(possible.low, possible.high, rel_tol=_ONE_VALUE):
        return ["Every run has the same return."]
    names = [
        name
        for name, each in intervals.items()
        if each.low <= possible.low
        and each.high >= possible.high
        and "empty" in extremes(each, question.side, possible).values()
    ]
    note = f"No better than the possible range of the return: {', '.join(names)}."
    return [note] if names else []


def _same(first: float, second: float) -> bool:
    """Up to the padding for rounding and for underflow. Only wording rests on the tolerances."""
    return math.isclose(first, second, rel_tol=1e-11, abs_tol=1e-190)


def extremes(interval: Interval, side: str, possible: Range | None = None) -> Extremes:
    """`possible` is by default the range that the method clipped its ends to."""
    possible = possible or interval._possible or UNBOUNDED
    ends = {}
    if side != "upper" and (interval.low <= possible.low or _same(interval.low, possible.low)):
        ends["floor"] = interval.low, interval.inner_low
    if side != "lower" and (interval.high >= possible.high or _same(interval.high, possible.high)):
        ends["ceiling"] = interval.high, interval.inner_high
    found: dict[str, Literal["exact", "empty"]] = {}
    for name, (end, inner) in ends.items():
        atom = name in interval._on_atoms or (inner is not None and _same(inner, end))
        found[name] = "exact" if atom and math.isfinite(end) else "empty"
    return {} if _same(possible.low, possible.high) else found
