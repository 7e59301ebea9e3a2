"""The subjects that show only whole runs: a list of returns, and the sums of a log's episodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from returnci.bounds.subject import UNBOUNDED, Sample, Subject
from returnci.core import limits, settings
from returnci.core.allowances import allowance, padded
from returnci.core.errors import InputError
from returnci.core.results import About, Range, Setting, Titles
from returnci.core.settings import Question
from returnci.model.labelled import check_unmasked
from returnci.numerics.discount import discounted_steps
from returnci.numerics.segments import Floats, Mask
from returnci.samples.log import Episodes
from returnci.samples.sampled_tails import EmpiricalTails, checked_range
from returnci.solver.rules import LOGGED, Terms


@dataclass(frozen=True, eq=False)
class Recorded:
    """Returns, with what their file says of them."""

    returns: Floats
    notes: tuple[str, ...] = ()
    cut: Mask | None = None  # the runs that would have gone on, to any return that is possible
    clock: Floats | None = None  # when each run ended, in a monitor file
    seeds: NDArray[Any] | None = None
    at_once: int | None = 1  # the runs that were made side by side; None for an unknown number

    @property
    def timed(self) -> bool:
        """As in `Sample`."""
        return self.clock is not None and bool((np.diff(self.clock) > 0).all())


@dataclass(frozen=True, eq=False)
class Listed(Subject):
    returns: Floats
    gamma: float
    horizon: float
    titles: Titles
    notes: tuple[str, ...] = ()
    possible: Range = UNBOUNDED
    about: About = "environment"
    assumptions: tuple[str, ...] = (
        "Each return is that of a finished run, however it was summed.",
    )
    cut: Mask | None = None
    timed: bool = False
    seeds: NDArray[Any] | None = None
    pending: int = 0  # as in `Sample`

    @classmethod
    def of(cls, found: Recorded, title: str, terms: Terms) -> Self:
        if terms.rule.kind != "logged" or terms.start is not None:
            key = "policy" if terms.start is None else "start"
            raise InputError(f"a list of returns shows only its own {key}. Remove this key.", key)
        described = f"{title}, {len(found.returns):,} returns"
        titles = Titles(described, terms.rule.title, "starting as those runs did")
        asked = terms.gamma, terms.horizon or math.inf
        listed = cls(found.returns, *asked, titles, found.notes)
        return replace(listed, cut=found.cut, timed=found.timed, seeds=found.seeds)

    def within(self, possible: Range) -> Self:
        """With the user's word on the least and greatest return that a run can have."""
        term = checked_range(*self._ends(possible), possible)
        return replace(self, possible=possible, assumptions=(*self.assumptions, term))

    def growing(self, at_once: int, unread: bool) -> Self:
        """Runs are listed as they end, so some that began earlier may be missing.

        A last line that is `unread` is the worst run of a sorted file, and not the latest.
        """
        terms = [
            f"At most {at_once:,} runs were made at once. The {at_once - 1:,} that may still be "
            "under way count at their worst."
            if at_once > 1
            else "The runs were made one at a time; if not, set `model.num_envs`."
        ]
        last = allowance("sequential: the unread last line", unread and not self.timed, False)
        terms += ["The unread last line counts at its worst."] * last
        return replace(self, assumptions=(*self.assumptions, *terms), pending=at_once - 1 + last)

    @property
    def range(self) -> Range:
        return self.possible

    def setting(self, question: Question) -> Setting:
        return replace(super().setting(question), summed=True)

    def tails(self, question: Question) -> EmpiricalTails:
        return EmpiricalTails.of(self.sample(question), question)

    def sample(self, question: Question) -> Sample:
        notes: tuple[str, ...] = ()
        if self.cut is not None and self.cut.any():
            notes = (
                f"{self.cut.sum():,} of the {len(self.cut):,} runs were cut, and count at their "
                "worst. `model.return_range` bounds what they might have returned.",
            )
        terms = self.about, self.assumptions, self.possible, notes
        least, greatest = self._ends(self.possible)
        return Sample(least, greatest, *terms, self.timed, self.seeds, pending=self.pending)

    def _ends(self, possible: Range) -> tuple[Floats, Floats]:
        if self.cut is None or not self.cut.any():
            return self.returns, self.returns
        low, high = (np.where(self.cut, end, self.returns) for end in (possible.low, possible.high))
        return low, high


def holds_returns(thing: Any) -> bool:
    return isinstance(thing, list | tuple | range) or hasattr(thing, "__array__")


def from_python(given: Any, policy: Any, gamma: float | None, horizon: float | None) -> Listed:
    """From a list, an array, a Series, or what was read from a table."""
    if policy is not None:
        raise InputError(
            "a list or an array is read as returns, which take no policy. Leave it out, or give an "
            "MDP or a Gymnasium environment."
        )
    steps = None if horizon is None else settings.horizon(horizon)
    terms = Terms(LOGGED, settings.gamma(1 if gamma is None else gamma), steps)
    return Listed.of(given if isinstance(given, Recorded) else _numbers(given), "your list", terms)


def _numbers(given: Any) -> Recorded:
    check_unmasked(given, "the returns")
    try:
        returns = np.asarray(given)
        returns = returns.astype(
            float, casting="unsafe" if returns.dtype == object else "same_kind"
        )
    except (TypeError, ValueError, OverflowError):
        raise InputError("the returns must be numbers, one for each run.") from None
    if returns.ndim != 1 or len(returns) == 0:
        raise InputError(
            f"the returns have the shape {returns.shape}. Give one number for each run of one "
            "policy, such as one column of a table or one checkpoint's row."
        )
    if (wrong := ~(np.abs(returns) <= limits.REWARD)).any():
        raise InputError(
            f"the return at position {wrong.argmax():,} is {returns[wrong][0]}. Give each run's "
            f"return as a number of at most {limits.REWARD:g} in size, and leave no run out."
        )
    return Recorded(returns)


# Validity: far more than the relative rounding of a sum of up to a billion rewards.
_SLACK = 1e-6


@dataclass(frozen=True, eq=False)
class EpisodeReturns(Subject):
    episodes: Episodes
    rewards: Range  # what a step that was not logged may pay
    gamma: float
    horizon: float
    titles: Titles
    notes: tuple[str, ...]
    assumptions: tuple[str, ...]
    about: About = "environment"

    @classmethod
    def of(
        cls, found: Episodes, span: Range, title: str, terms: Terms, notes: tuple[str, ...]
    ) -> Self:
        if terms.rule.kind != "logged" or terms.start is not None:
            key = "policy" if terms.start is None else "start"
            raise InputError(
                f"the sums of a log's episodes show only its own {key}. Remove this key, or give a "
                "table with `state` and `next_state`, and `model.reward_range`.",
                key,
            )
        if (outside := (found.reward < span.low) | (found.reward > span.high)).any():
            problem = f"the log pays {found.reward[outside][0]}. Widen the range to hold it."
            raise InputError(problem, "model", "reward_range")
        assumed = ["Each episode is logged from its first step, in order, and starts afresh."]
        if span != UNBOUNDED:
            assumed.append(f"Every reward lies in [{span.low:g}, {span.high:g}].")
        model = f"{title}, {len(found.reward):,} steps, {len(found.start):,} episodes"
        titles = Titles(model, terms.rule.title, "starting as its episodes do")
        return cls(found, span, terms.gamma, terms.horizon or math.inf, titles, notes, (*assumed,))

    @property
    def range(self) -> Range:
        return Range(0.0 - self.greatest(-1, self.horizon), self.greatest(1, self.horizon))

    def tails(self, question: Question) -> EmpiricalTails:
        return EmpiricalTails.of(self.sample(question), question)

    def sample(self, question: Question) -> Sample:
        ends = completions(self.episodes, self.gamma, self.horizon, self.greatest)
        remedy = (
            ", or `model.truncation: end`. `model.reward_range` bounds what they might still have "
            "earned"
        )
        notes = cut_notes(self.episodes.cut_short(self.horizon), remedy)
        seeds = self.episodes.seeds
        return Sample(*ends, self.about, self.assumptions, self.range, notes, seeds=seeds)

    def greatest(self, sign: int, steps: float) -> float:
        """The most that sign times the rewards can add up to in so many steps. A run may end."""
        most = max(sign * self.rewards.low, sign * self.rewards.high, 0.0)
        if most in (0, math.inf):
            return most
        exact = self.gamma == 1 and most % 1 == 0 and most * steps < 2**53
        total = discounted_steps(self.gamma, steps) * most
        return total if exact else padded("episodes: rounding of the rest", total, 1, _SLACK)


def completions(
    found: Episodes, gamma: float, horizon: float, greatest: Callable[[int, float], float]
) -> tuple[Floats, Floats]:
    """The least and greatest return that each episode could have had by the horizon."""
    total, error = found.earned(gamma, horizon)
    cut, ends = found.cut_short(horizon), []
    lengths, back = np.unique(np.diff(found.first)[cut], return_inverse=True)
    for sign in (-1, 1):
        rest = np.array([greatest(sign, horizon - n) for n in lengths.tolist()], dtype=float)
        rest *= np.where(np.isinf(rest), 1, float(gamma) ** lengths)
        most = allowance("episodes: the rest of a cut run", rest[back])
        end = sign * total + allowance("episodes: rounding of a return", error)
        end[cut] += np.where(found.may_have_ended[cut], np.maximum(most, 0), most)
        ends.append(sign * end)
    return ends[0], ends[1]


def cut_notes(cut: Mask, remedy: str = "") -> tuple[str, ...]:
    note = (
        f"{cut.sum():,} of the {len(cut):,} episodes stop before the horizon, and count at their "
        "worst completion. If they were cut at the task's own step limit, set `horizon` to it"
    )
    return (f"{note}{remedy}.",) if cut.any() else ()
