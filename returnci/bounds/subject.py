"""A return to bound, and the record of a method that bounds it.

Every family of models or data is a subclass of `Subject`, and fills in what it knows.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from returnci.bounds.distribution import Distribution
from returnci.bounds.tails import Tails
from returnci.core.errors import NotApplicable
from returnci.core.results import (
    About,
    Causes,
    Colour,
    Columns,
    Interval,
    Range,
    Setting,
    Statistics,
    Titles,
)
from returnci.core.settings import Question, Side
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.simulation.sampling import Runs

T = TypeVar("T")
UNBOUNDED = Range(-math.inf, math.inf)


@dataclass(frozen=True)
class Summary:
    """The figures of a report that are not intervals. By default, none is known."""

    value: float | None = None
    error_bound: float | None = None
    mean: float = math.nan
    std: float = math.nan
    statistics: Statistics = field(default_factory=Statistics)
    estimates: tuple[str, ...] = ()  # a note, if the mean and the standard deviation are not exact


@dataclass(frozen=True, eq=False)
class Sample:
    """Independent runs, in their own order. Each return lies between `least` and `greatest`."""

    least: Floats
    greatest: Floats
    about: About
    assumptions: tuple[str, ...]
    possible: Range = UNBOUNDED
    notes: tuple[str, ...] = ()
    timed: bool = False  # whether a clock shows that nobody has sorted them
    seeds: NDArray[Any] | None = None  # what each run was reset with, or a file's word for it
    earned: Floats | None = None  # what each run of an agent was paid, up to its end or its cut
    pending: int = 0  # the most runs that began before the last of these, and have not yet ended
    weights: Floats | None = None  # what makes each count as a run of another policy

    @property
    def unknown(self) -> Mask:
        """The runs that were cut, and may have had any return."""
        return (self.least == self.possible.low) & (self.greatest == self.possible.high)

    def missed(self, sign: int, limit: float) -> tuple[Mask, Mask]:
        """The runs that are surely beyond the limit on this side, and those that may be."""
        near, far = (self.least, self.greatest)[::sign]
        return sign * near > sign * limit, sign * far > sign * limit

    def take(self, rows: Ints | Mask | slice) -> Self:
        by_run: dict[str, Any] = {k: x for k, x in vars(self).items() if isinstance(x, np.ndarray)}
        return replace(self, **{name: each[rows] for name, each in by_run.items()})


class Subject:
    """Subclasses are frozen dataclasses, and so take a new cache when they are copied."""

    gamma: float
    horizon: float
    about: About
    assumptions: tuple[str, ...]
    titles: Titles
    notes: tuple[str, ...]  # caveats that go with every answer
    # Whether `sample` makes new runs, as many as the question asks for.
    simulates: ClassVar[bool] = False

    @property
    def range(self) -> Range:
        """The least and greatest return that is possible."""
        return UNBOUNDED

    def unsuited(self, question: Question) -> Collection[str]:
        """Methods that rank last for this subject, for a reason other than their width."""
        return ()

    def summary(self, question: Question, methods: Collection[str]) -> Summary:
        """With the statistics of the methods that were run."""
        return Summary()

    def distribution(self, question: Question) -> Distribution:
        """Every question about the tails is put to this."""
        terms = self.about, self.assumptions, self.notes
        return Distribution(*terms, question, partial(self.tails, question))

    def tails(self, question: Question) -> Tails:
        raise NotApplicable("nothing here bounds the probability that the return passes a limit.")

    def simulate(self, trajectories: int, rng: np.random.Generator) -> Floats:
        """The returns of new runs."""
        raise NotApplicable("there is no model or simulator to run.")

    def paths(self, trajectories: int, rng: np.random.Generator) -> Runs:
        raise NotApplicable("paths are kept only for a finite model. Leave out paths=True.")

    def causes(self, question: Question, sign: int, level: float) -> Causes | None:
        """What makes the share `level` of runs on this side bad, where that can be estimated."""
        return None

    def sample(self, question: Question) -> Sample:
        raise NotApplicable("there are no independent runs.")

    def remarks(self, question: Question, methods: Collection[str]) -> list[str]:
        """Notes that explain the intervals of these methods."""
        return []

    def tables(
        self, question: Question, intervals: Mapping[str, Interval]
    ) -> tuple[dict[str, Columns], list[str]]:
        """The tables of a run folder by name, and notes on them."""
        return {}, []

    def plainly_possible(self, ends: Range) -> bool:
        """Whether it is cheap to see that these ends lie strictly within the range."""
        return False

    def setting(self, question: Question) -> Setting:
        return Setting(
            *self.titles[:3],
            self.gamma,
            self.horizon,
            question.delta,
            question.side,
            planned_for=self.titles.planned_for,
            continuous=self.titles.continuous,
            label=question.label,
            unit=question.unit,
        )

    def interval(
        self,
        method: str,
        question: Question,
        ends: Range,
        assumptions: tuple[str, ...],
        **extras: Any,
    ) -> Interval:
        """A method's result, with its own assumptions after the subject's."""
        if not (question.side == "both" and self.plainly_possible(ends)):
            ends, extras["_possible"] = clipped(ends, self.range, question.side), self.range
        assumptions = self.assumptions + assumptions
        return Interval(ends.low, ends.high, method, self.about, assumptions, **extras)

    def shared(self, work: Callable[[Self, Question], T], question: Question) -> T:
        """Do work that several methods need only once."""
        if (work, question) not in self._shared:
            self._shared[work, question] = work(self, question)
        return self._shared[work, question]

    @cached_property
    def _shared(self) -> dict[Any, Any]:
        return {}


def clipped(ends: Range, possible: Range, side: Side) -> Range:
    """Clip a method's ends to what is possible. An end that is NaN or not asked for is opened."""
    return Range(
        float(ends.low if side != "upper" and ends.low > possible.low else possible.low),
        float(ends.high if side != "lower" and ends.high < possible.high else possible.high),
    )


@dataclass(frozen=True)
class Method:
    """A method for one kind of subject. A family may add a record under a name that exists."""

    name: str
    bound: Callable[[Any, Question], Interval]  # raises NotApplicable, with the reason
    subject: type[Subject] | tuple[type[Subject], ...]
    needs: str  # the same in words, to complete "it needs ..."
    colour: Colour = "grey"
    theorem: int | None = None  # its number in the paper, for legends
    sampled: bool = False  # whether its ends depend on samples
