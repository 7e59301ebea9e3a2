"""The methods by name, and the choice among their intervals."""

from collections.abc import Callable, Iterable, Sequence

from returnci.bounds.azuma import azuma
from returnci.bounds.chernoff import chernoff
from returnci.bounds.freedman import freedman
from returnci.bounds.problem import Problem, Question
from returnci.bounds.sharp import sharp
from returnci.errors import NotApplicable
from returnci.results import Interval

Method = Callable[[Problem, Question], Interval]

METHODS: dict[str, Method] = {
    "azuma": azuma,
    "freedman": freedman,
    "chernoff": chernoff,
    "sharp": sharp,
}


def apply(
    problem: Problem, question: Question, names: Sequence[str] | None
) -> tuple[dict[str, Interval], dict[str, str]]:
    """Run the named methods, or every one that applies. Also say why the others do not."""
    intervals, skipped = {}, {}
    for name in names or METHODS:
        try:
            intervals[name] = METHODS[name](problem, question)
        except NotApplicable as error:
            skipped[name] = str(error)
            if names:
                raise NotApplicable(f"{name} does not apply: {error}", "methods") from None
    if not intervals:
        raise NotApplicable(f"no method applies: {next(iter(skipped.values()))}")
    return intervals, skipped


def best(intervals: Iterable[Interval], question: Question) -> Interval:
    """The tightest; of equals, the last in METHODS.

    No end depends on samples, so choosing costs nothing.
    """

    def looseness(interval: Interval) -> tuple[float, int]:
        low = 0.0 if question.side == "upper" else interval.low
        high = 0.0 if question.side == "lower" else interval.high
        return high - low, -list(METHODS).index(interval.method)

    return min(intervals, key=looseness)
