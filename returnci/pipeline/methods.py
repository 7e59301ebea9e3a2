"""The methods by name, and the choice among their intervals."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from returnci.bounds.azuma import azuma
from returnci.bounds.chernoff import chernoff
from returnci.bounds.freedman import freedman
from returnci.bounds.problem import Problem, Question
from returnci.bounds.sharp import sharp
from returnci.bounds.subgaussian import subgaussian
from returnci.core import progress
from returnci.core.errors import NotApplicable
from returnci.core.results import Interval
from returnci.systems.features.features import Features
from returnci.systems.features.theorem4 import linear
from returnci.systems.grid import continuous

Subject = TypeVar("Subject")

_FINITE = "a finite model"
_KNOWN = "a model whose law is known"
_LOG = "a log of transitions"
# Every method, and what it needs. Of equally tight intervals, the later one is best.
NEEDS = {
    "azuma": _FINITE,
    "freedman": _FINITE,
    "subgaussian": _KNOWN,
    "linear": "a linear_mdp",
    "chernoff": _KNOWN,
    "sharp": _KNOWN,
    "continuous": "a continuous system in one dimension, with bounds on its curvature",
    "epistemic_azuma": _LOG,
    "epistemic_freedman": _LOG,
    "robust": _LOG,
    "order_statistics": "independent runs",
}

# Those that apply to any chain.
METHODS: dict[str, Callable[[Problem, Question], Interval]] = {
    "azuma": azuma,
    "freedman": freedman,
    "subgaussian": subgaussian,
    "chernoff": chernoff,
    "sharp": sharp,
}


def for_problem(problem: Problem) -> dict[str, Callable[[Problem, Question], Interval]]:
    """With the methods that the problem's structure adds."""
    table = dict(METHODS)
    if isinstance(problem.structure, Features):
        table["linear"] = linear
    if continuous.applies(problem):
        table["continuous"] = continuous.continuous
    return {name: table[name] for name in NEEDS if name in table}


def apply(
    table: Mapping[str, Callable[[Subject, Question], Interval]],
    subject: Subject,
    question: Question,
    names: Sequence[str] | None,
) -> tuple[dict[str, Interval], dict[str, str]]:
    """Run the named methods, or each in the table that applies. Also say why the others do not."""
    intervals, skipped = {}, {}
    for name in names or table:
        try:
            if name not in table:
                raise NotApplicable(f"it needs {NEEDS[name]}. Use {', '.join(table)}.")
            with progress.task(name):
                intervals[name] = table[name](subject, question)
        except NotApplicable as error:
            skipped[name] = str(error)
            if names:
                raise NotApplicable(f"{name} does not apply: {error}", "methods") from None
    if not intervals:
        raise NotApplicable(f"no method applies: {next(iter(skipped.values()))}")
    return intervals, skipped


def best(intervals: Iterable[Interval], question: Question) -> Interval:
    """The tightest of those about the real system, if any is.

    Choosing among fixed bounds costs nothing. Ends from samples rank after them, whatever their
    width, and at most one such interval may be given.
    """

    def rank(interval: Interval) -> tuple[bool, bool, float, int]:
        low = 0.0 if question.side == "upper" else interval.low
        high = 0.0 if question.side == "lower" else interval.high
        sampled, place = interval.method == "order_statistics", list(NEEDS).index(interval.method)
        return interval.about == "approximation", sampled, high - low, -place

    return min(intervals, key=rank)
