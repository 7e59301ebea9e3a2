"""The distribution of a return: every question about its tails, and every way to combine it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np

from returnci.bounds.quantiles import cvar, quantile, tail_of
from returnci.bounds.tails import AffineTails, LawTails, MixedTails, Tails
from returnci.core import display, limits, settings
from returnci.core.errors import InputError, NotApplicable, listing, quote
from returnci.core.findings import reworded
from returnci.core.results import (
    About,
    Bounds,
    Columns,
    Outline,
    Overview,
    Quantile,
    Threshold,
    Worst,
)
from returnci.core.settings import Question
from returnci.law.cdf import Bounded, CdfBounds
from returnci.law.mixtures import AffineLaw, Constant, MixtureLaw, mixed_moments
from returnci.law.sums import SumLaw
from returnci.law.transform import Law

FROM_SAMPLES = (
    "a sum needs a model whose law is known, since all runs would share an error of sampling."
)
_ONE_RUN = "Of one run: "
_FEWEST_TURNS = 3  # Speed and width only: a bound may spend one such part of the work that is left.
_UNASKED_SHARE = 0.05  # The same: the share of a budget for the CVaR that nobody asked for.
_WHOLE = 1e-9  # Only what is refused: how far the weights of a mixture may be from a sum of 1.
# Looks only: the rows of a table for each half of the law, the points of a figure, the levels that
# it is made tight at, and those that a notebook shows.
_ROWS, _POINTS = 500, 600
_DRAWN, _SHOWN = (0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995), (0.005, 0.05, 0.5, 0.95, 0.995)

Terms = tuple[About, tuple[str, ...], tuple[str, ...]]  # with the assumptions and the notes


def _from_samples() -> NoReturn:
    raise NotApplicable("this return comes from samples, and its law is not known.")


class _Extent(NamedTuple):
    """What the limits on a combination are about. The last three are products along a branch."""

    depth: int = 0
    parts: int = 1
    copies: int = 1
    least_factor: float = 1.0
    greatest_factor: float = 1.0


@dataclass(frozen=True, eq=False, repr=False)
class Distribution(display.Shown):
    """Guaranteed bounds on the law of a return, refined as questions are asked.

    `a + b` is the sum of independent returns, so `a + a` is `a.copies(2)`, and not `2 * a`.
    """

    about: About
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    _question: Question  # for its tolerance and its budget, and the words for the return
    # These are called only when a question needs them.
    _tails: Callable[[], Tails]
    _moments: Callable[[], tuple[float, float]] = _from_samples
    _law: Callable[[], Law] = _from_samples
    _no_sum: str = FROM_SAMPLES  # why it cannot be part of a sum, if it cannot
    _addends: "Counter[Distribution] | None" = None  # of a sum, none of which is a sum itself
    _extent: _Extent = field(default_factory=_Extent)
    _drawn: tuple[str, ...] = ()  # If its parameters are drawn, the note that goes with each bound.

    __array_ufunc__ = None  # So that a numpy number leaves the arithmetic to this class.

    @cached_property
    def tails(self) -> Tails:
        return self._tails()

    @cached_property
    def law(self) -> Law:
        return self._law()

    @cached_property
    def mean(self) -> float:
        return self._moments()[0]

    @cached_property
    def std(self) -> float:
        return self._moments()[1]

    def quantile(self, level: float) -> Bounds:
        """The least x with P(R <= x) >= level."""
        return self._one("quantile", settings.level(level))

    def cvar(self, level: float) -> Bounds:
        """The mean of the lowest `level` of the law or, above 0.5, of the highest 1 - level."""
        return self._one("CVaR", settings.level(level))

    def below(self, x: float) -> Bounds:
        """P(R < x)."""
        (found,), notes = self.thresholds([settings.real(x, "x")])
        return Bounds(found.low, found.high, found.about, (*self._drawn, *notes))

    def plot(self) -> Any:
        """The bounds on the distribution function, as a matplotlib `Figure`."""
        found = self._refined([("quantile", level) for level in _DRAWN])
        ends = [x for each in found.values() for x in (each.bounds.low, each.bounds.high)]
        finite = list(filter(math.isfinite, ends)) or [0.0]
        low, high = min(finite), max(finite)
        margin = 0.15 * (high - low if high - low > 1e-9 * abs(high) else abs(high)) or 1.0
        points = np.linspace(low - margin, high + margin, _POINTS)
        outline = Outline(points, *self.tails.envelope(-1).tail(-points, strict=True))
        return display.figure_of(self._overview((), (), outline))

    def _repr_html_(self) -> str | None:
        return display.html_of(self._overview(*self.quantiles(_SHOWN)))

    def __repr__(self) -> str:
        return f"Distribution(about={self.about!r}, tolerance={self._question.tolerance:g})"

    def _overview(
        self, quantiles: Iterable[Quantile], notes: Iterable[str], outline: Outline | None = None
    ) -> Overview:
        return Overview(
            *(self.mean, self.std, tuple(quantiles), outline),
            *(self._question.label, self._question.unit, self.about, self.assumptions),
            (*notes, *self.notes),
        )

    # Many questions at once, as a report asks them. Each also gives notes on what stayed loose.

    def thresholds(self, points: Sequence[float]) -> tuple[tuple[Threshold, ...], list[str]]:
        tails = self.tails
        chances = list(zip(points, tails.probabilities(-1, points), strict=True))
        notes = [
            f"The bounds on P(R < x) hold, but did not reach the tolerance at "
            f"{listing(loose)}. {tails.shortfall(starved)}"
            for starved in (True, False)
            if (loose := [x for x, each in chances if not each.met and each.starved == starved])
        ]
        found = (Threshold(x, p.bounds.low, p.bounds.high, tails.about) for x, p in chances)
        return tuple(found), notes

    def quantiles(self, levels: Sequence[float]) -> tuple[tuple[Quantile, ...], list[str]]:
        """With the CVaR at each. All share one budget, from the median outward."""
        if levels:  # So that a summary, which only reads it afterwards, is never the tighter one.
            self.worst(refine=True)
        outward = sorted(set(levels), key=lambda level: (abs(level - 0.5), level))
        found = self._refined([(name, at) for at in outward for name in ("quantile", "CVaR")])
        results = tuple(
            Quantile(level, each.low, each.high, found["CVaR", level].bounds, self.tails.about)
            for level in levels
            for each in [found["quantile", level].bounds]
        )
        return results, self._loose(found)

    def worst(self, *, refine: bool) -> Worst:
        """The mean of the worst delta of runs, from what is known and a little more work."""
        question, tails = self._question, self.tails
        sign, share = question.bad_sign, question.delta
        tails.allow(_UNASKED_SHARE)
        found = cvar(tails, sign, share, 2 * question.tolerance, refine=refine)
        return Worst(sign, share, found.bounds, found.met, tails.about)

    def envelopes(self) -> Columns:
        """low <= P(R <= x) <= high, at points that crowd toward both tails."""
        tails = self.tails
        levels = np.union1d(np.linspace(0, 0.5, _ROWS // 2), np.geomspace(1e-9, 0.5, _ROWS // 2))
        x = np.unique([sign * tails.envelope(sign).quantiles(levels)[1] for sign in (-1, 1)])
        x = x[np.isfinite(x)]
        low, high = tails.envelope(-1).tail(-x, strict=False)
        columns = {"x": x.tolist(), "low": (low + 0.0).tolist(), "high": high.tolist()}
        return {**columns, "about": [tails.about] * len(x)}

    def _one(self, name: str, level: float) -> Bounds:
        found = self._refined([(name, level)])
        bounds, notes = found[name, level].bounds, (*self._drawn, *self._loose(found))
        return Bounds(bounds.low, bounds.high, self.tails.about, notes)

    def _refined(self, asked: Sequence[tuple[str, float]]) -> dict[tuple[str, float], Bounded]:
        tails, tolerance = self.tails, self._question.tolerance

        def bound(name: str, level: float, refine: bool) -> Bounded:
            if name == "quantile":
                return quantile(tails, level, tolerance, refine=refine)
            return cvar(tails, *tail_of(level), tolerance, refine=refine)

        starved: dict[tuple[str, float], bool] = {}
        left = 2.0  # Each of the two tails has a whole share.
        for key in asked:
            tails.allow(min(1.0, left / min(_FEWEST_TURNS, len(asked) - len(starved))))
            starved[key] = bound(*key, refine=True).starved
            left = max(0.0, left - tails.spent)
        # What was learned for one serves the others.
        return {key: replace(bound(*key, refine=False), starved=starved[key]) for key in asked}

    def _loose(self, found: dict[tuple[str, float], Bounded]) -> list[str]:
        groups: dict[tuple[str, bool, bool], list[float]] = {}
        for (name, level), each in found.items():
            if not each.met:
                missing = math.isinf(each.bounds.high - each.bounds.low)
                groups.setdefault((name, missing, each.starved), []).append(level)
        notes = []
        for (name, missing, starved), levels in groups.items():
            where = f"the {name} at level {listing(sorted(levels))}"
            fault = (
                f"A bound on {where} is missing: nothing limits the return that far out."
                if missing
                else f"The bounds on {where} hold, but did not reach the tolerance."
            )
            notes.append(f"{fault} {self.tails.shortfall(starved)}")
        return notes

    # Combinations.

    def copies(self, count: int) -> "Distribution":
        """The sum of the returns of so many independent runs."""
        count = settings.whole(count, "copies", 1, limits.COPIES)
        return self if count == 1 else _summed([self], count)

    def __add__(self, other: "Distribution | float") -> "Distribution":
        if isinstance(other, Distribution):
            return _summed([self, other])
        offset = _number(other, "added to")
        if self._addends:  # A sum that is built term by term stays flat.
            return self + _constant(offset, self._question)
        return self._affine(1.0, offset)

    def __mul__(self, factor: float) -> "Distribution":
        return self._affine(_number(factor, "multiplied with"), 0.0)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Distribution":
        return self * -1

    def __sub__(self, other: "Distribution | float") -> "Distribution":
        if isinstance(other, Distribution):
            return self + -other
        return self + -_number(other, "taken from")

    def __rsub__(self, other: float) -> "Distribution":
        return -self + other

    def _affine(self, factor: float, offset: float) -> "Distribution":
        if factor == 0:
            return _constant(offset, self._question)
        return replace(
            self,
            notes=about_a_part(self.notes),
            _tails=lambda: AffineTails(self.about, self.assumptions, self.tails, factor, offset),
            _moments=lambda: (factor * self.mean + offset, abs(factor) * self.std),
            _law=lambda: AffineLaw(self.law, factor, offset),
            _addends=None,
            _extent=_extent_of([self._extent], factor=abs(factor)),
        )


def mixture(parts: Iterable[tuple[float, Distribution | float]]) -> Distribution:
    """The return of one of the parts, which is drawn by its weight.

    Args:
        parts: Pairs of a probability and a `Distribution` or a number. They sum to 1.
    """
    try:
        pairs = [(weight, part) for weight, part in parts]
    except (TypeError, ValueError):
        raise InputError("give pairs of a weight and a law, as in [(0.9, a), (0.1, b)].") from None
    given = np.array([settings.real(weight, "a weight", 0, 1) for weight, _ in pairs])
    if abs((total := math.fsum(given)) - 1) > _WHOLE:
        raise InputError(f"the weights sum to {total:.12g}. Give probabilities that sum to 1.")
    question = _finest([part for _, part in pairs if isinstance(part, Distribution)])
    every = [
        part if isinstance(part, Distribution) else _constant(_number(part, "mixed with"), question)
        for _, part in pairs
    ]
    weights, laws = given[given > 0] / total, [every[i] for i in np.flatnonzero(given)]
    if len(drawn := tuple(note for each in laws for note in each._drawn)) > 1:
        raise NotApplicable(
            "only one part of a mixture may have drawn parameters, since the chances that their "
            "bounds fail would add up. Give the parts as the `scenarios` of one config."
        )

    def moments() -> tuple[float, float]:
        return mixed_moments(weights, [(each.mean, each.std) for each in laws])

    def tails() -> Tails:
        return MixedTails(*terms[:2], weights, [each.tails for each in laws], moments()[1])

    def law() -> Law:
        return MixtureLaw(weights, [each.law for each in laws])

    terms = _terms(laws)
    no_sum = next((each._no_sum for each in laws if each._no_sum), "")
    extent = _extent_of([each._extent for each in laws])
    return Distribution(*terms, question, tails, moments, law, no_sum, None, extent, drawn)


def _summed(laws: Sequence[Distribution], count: int = 1) -> Distribution:
    """So many copies of each. A sum of sums is one sum, whose terms share the work alike."""
    addends: Counter[Distribution] = Counter()
    for each in laws:
        if each._no_sum:
            raise NotApplicable(f"this return cannot be added to another: {each._no_sum}")
        addends.update(each._addends or [each])
    if count > 1:
        addends = Counter({each: count * times for each, times in addends.items()})
    extents = [x._extent._replace(depth=x._extent.depth - bool(x._addends)) for x in laws]

    def total() -> Law:
        return SumLaw([(each.law, times) for each, times in addends.items()])

    terms = _terms(laws, independent("The runs"))
    return _of_law(total, _finest(laws), terms, addends, _extent_of(extents, count=count))


def _extent_of(inner: Sequence[_Extent], factor: float = 1.0, count: int = 1) -> _Extent:
    depths, parts, copies, least, greatest = zip(*inner, strict=True)
    sizes = factor * min(least), factor * max(greatest)
    for size in sizes:
        name = "the size of a factor, times those that it is applied to,"
        settings.real(size, name, 1 / limits.FACTOR, limits.FACTOR)
    runs = settings.whole(count * max(copies), "copies of copies", 1, limits.COPIES)
    if max(depths) >= limits.NESTING or sum(parts) > limits.PARTS:
        raise InputError(
            f"a combination may be nested {limits.NESTING} deep and have {limits.PARTS:,} parts. "
            "Write it as one sum or one mixture, use `copies`, or make its stages steps of a model."
        )
    return _Extent(max(depths) + 1, sum(parts), runs, *sizes)


def independent(runs: str) -> str:
    return (
        f"{runs} are independent. A shock that they share, or an error in the model, does not "
        "average out, and can make the sum far more variable."
    )


def _constant(value: float, question: Question) -> Distribution:
    return _of_law(partial(Constant, value), question, ("model", (), ()), None, _Extent())


def _of_law(
    law: Callable[[], Law],
    question: Question,
    terms: Terms,
    addends: Counter[Distribution] | None,
    extent: _Extent,
) -> Distribution:
    def tails() -> Tails:
        bounds = CdfBounds(made.law, question.alpha, question.tolerance, question.budget)
        return LawTails(*terms[:2], bounds)

    def moments() -> tuple[float, float]:
        return made.law.mean, made.law.std

    made = Distribution(*terms, question, tails, moments, law, "", addends, extent)
    return made


def _terms(laws: Sequence[Distribution], *assumed: str) -> Terms:
    """A combination rests on all that its parts rest on, and is about the least sure of them."""
    ranks: list[About] = ["model", "environment", "approximation"]
    return (
        max((each.about for each in laws), key=ranks.index),
        tuple(dict.fromkeys([*assumed, *(term for each in laws for term in each.assumptions)])),
        about_a_part([note for each in laws for note in each.notes]),
    )


def _finest(laws: Sequence[Distribution]) -> Question:
    """The least tolerance and the greatest budget among the parts."""
    asked = [each._question for each in laws] or [Question(0.05)]
    tolerance, budget = min(q.tolerance for q in asked), max(q.budget for q in asked)
    return replace(asked[0], tolerance=tolerance, budget=budget)


def about_a_part(notes: Sequence[str]) -> tuple[str, ...]:
    """A note is about one run, and not about what is made of it."""
    worded = (reworded(note, _ONE_RUN + note.removeprefix(_ONE_RUN)) for note in notes)
    return tuple(dict.fromkeys(worded))


def _number(value: Any, how: str) -> float:
    if isinstance(value, Real):
        return settings.real(value, "the number")
    if isinstance(value, Distribution):
        raise NotApplicable("two returns can be added or mixed, but not multiplied.")
    raise NotApplicable(
        f"{quote(value)} cannot be {how} a distribution. It must be a number, or come from "
        "`returnci.distribution`, whose law is known exactly and not from data."
    )
