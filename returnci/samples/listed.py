"""The subjects that show only whole runs: a list of returns, and the sums of a log's episodes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
from returnci.samples.sampled_tails import EmpiricalTails, within
from returnci.solver.rules import LOGGED, Terms

_SLACK = 1e-6  # Validity: far more than the relative rounding of a sum of up to a billion rewards.
_FINISHED = ("Each return is that of a finished run, however it was summed.",)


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
class GivenRuns(Subject):
    runs: Sample
    gamma: float
    horizon: float
    titles: Titles
    notes: tuple[str, ...] = ()
    about: About = "environment"
    assumptions: tuple[str, ...] = ()  # The runs have them.

    @property
    def range(self) -> Range:
        return self.runs.possible


class OwnRuns(GivenRuns):
    """Those of the very policy that is asked about."""

    def sample(self, question: Question) -> Sample:
        return self.runs

    def tails(self, question: Question) -> EmpiricalTails:
        return EmpiricalTails.of(self.runs, question)


class Listed(OwnRuns):
    """A list of returns, which came already summed."""

    @classmethod
    def of(cls, found: Recorded, title: str, terms: Terms) -> Self:
        _check_own(terms, "a list of returns shows only its own {}. Remove this key.")
        least = greatest = found.returns
        notes: tuple[str, ...] = ()
        if (cut := found.cut) is not None and cut.any():
            least, greatest = np.where(cut, -np.inf, least), np.where(cut, np.inf, greatest)
            notes = (
                f"{cut.sum():,} of the {len(cut):,} runs were cut, and count at their worst. "
                "`model.return_range` bounds what they might have returned.",
            )
        known = cls.about, _FINISHED, UNBOUNDED, notes
        runs = Sample(least, greatest, *known, found.timed, found.seeds)
        described = f"{title}, {len(least):,} returns"
        titles = Titles(described, terms.rule.title, "starting as those runs did")
        return cls(runs, terms.gamma, terms.horizon or math.inf, titles, found.notes)

    def within(self, possible: Range) -> Self:
        return replace(self, runs=within(self.runs, possible))

    def growing(self, at_once: int, unread: bool) -> Self:
        """Runs are listed as they end, so some that began earlier may be missing.

        A last line that is `unread` is the worst run of a sorted file, and not the latest.
        """
        runs, order = self.runs, "The runs were made one at a time; if not, set `model.num_envs`."
        if at_once > 1:
            order = (
                f"At most {at_once:,} runs were made at once. The {at_once - 1:,} that may still "
                "be under way count at their worst."
            )
        last = allowance("sequential: the unread last line", unread and not runs.timed, False)
        terms = (*runs.assumptions, order, *["The unread last line counts at its worst."] * last)
        return replace(self, runs=replace(runs, assumptions=terms, pending=at_once - 1 + last))

    def setting(self, question: Question) -> Setting:
        return replace(super().setting(question), summed=True)


def _check_own(terms: Terms, problem: str) -> None:
    if terms.rule.kind != "logged" or terms.start is not None:
        key = "policy" if terms.start is None else "start"
        raise InputError(problem.format(key), key)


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


def summed(
    found: Episodes, span: Range, title: str, terms: Terms, notes: tuple[str, ...]
) -> OwnRuns:
    """A log of which only the sums of episodes are used. A missing step pays within `span`."""
    _check_own(
        terms,
        "the sums of a log's episodes show only its own {}. Remove this key, or give a table with "
        "`state` and `next_state`, and `model.reward_range`.",
    )
    assumed = ["Each episode is logged from its first step, in order, and starts afresh."]
    assumed += [f"Every reward lies in [{span.low:g}, {span.high:g}]."] * (span != UNBOUNDED)
    remedy = (
        ", or `model.truncation: end`. `model.reward_range` bounds what they might still have "
        "earned"
    )
    gamma, horizon = terms.gamma, terms.horizon or math.inf
    runs = completed(found, gamma, horizon, partial(most_earned, span, gamma), assumed, remedy)
    model = f"{title}, {len(found.reward):,} steps, {len(found.start):,} episodes"
    titles = Titles(model, terms.rule.title, "starting as its episodes do")
    return OwnRuns(runs, gamma, horizon, titles, notes)


def most_earned(span: Range, gamma: float, sign: int, steps: float) -> float:
    """The most that sign times the rewards can add up to in so many steps. A run may end."""
    most = max(sign * span.low, sign * span.high, 0.0)
    if most in (0, math.inf):
        return most
    exact = gamma == 1 and most % 1 == 0 and most * steps < 2**53
    total = discounted_steps(gamma, steps) * most
    return total if exact else padded("episodes: rounding of the rest", total, 1, _SLACK)


def completed(
    found: Episodes,
    gamma: float,
    horizon: float,
    greatest: Callable[[int, float], float],
    assumed: Sequence[str],
    remedy: str = "",
    kept: Mask | slice = slice(None),
) -> Sample:
    """The `kept` episodes, each with the least and greatest return that it could have had.

    `greatest` is as `most_earned`, from a sign and a number of steps.
    """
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
    note = (
        f"{cut[kept].sum():,} of the {len(cut[kept]):,} episodes stop before the horizon, and "
        "count at their worst completion. If they were cut at the task's own step limit, set "
        f"`horizon` to it{remedy}."
    )
    possible = Range(0.0 - greatest(-1, horizon), greatest(1, horizon))
    known = tuple(assumed), possible, (note,) if cut[kept].any() else ()
    runs = Sample(ends[0], ends[1], "environment", *known, seeds=found.seeds)
    return replace(runs, weights=found.weights(horizon)).take(kept)
