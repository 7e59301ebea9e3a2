"""What the tail bounds need of a return: its transform M(z) = E exp(z X), with error bounds.

They are written for the upper tail. The lower tail of R is the upper tail of -R.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from returnci.core import progress
from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable
from returnci.core.results import Range
from returnci.law.envelope import Atoms, Envelope
from returnci.numerics.segments import EPS, Floats, Mask
from returnci.numerics.work import OverBudget, Work

Complexes = NDArray[np.complex128]
Approximate = tuple[Any, Any]  # values, and their errors
_DEVIATIONS, _GUIDE_TRIES = (
    30,
    10,
)  # Width only: a guide's cap in its own deviations, and its tries.
_TIE = 1e-9  # Wording only: a chance this near a level, as a share of it, counts as reaching it.


class Line(NamedTuple):
    """The transform on one vertical line: M(tilt + i w) = exp(cumulant) phi(w), |phi| <= 1.

    `characteristic(spacing, orders, negligible, work)` gives phi(k spacing) and its error for the
    first orders k, as many as the work allows. A value known to be below `negligible` may be given
    as 0, with its size as the error.
    """

    cumulant: Any  # a number, or in a batch a column with one for each case
    characteristic: Callable[[float, range, float, Work], Approximate]


def in_batches(
    values: Callable[[range], Approximate], orders: range, size: Callable[[], float]
) -> Approximate:
    """Those of the first orders, `size()` at a time, until that is none or a batch falls short."""
    found: list[Approximate] = []
    with progress.task("frequencies", len(orders)) as advance, suppress(OverBudget):
        while batch := orders[: max(0, int(min(size(), len(orders))))]:
            found.append(values(batch))
            advance(count := found[-1][0].shape[-1])
            orders = orders[count:] if count == len(batch) else range(0)
    found = found or [(np.zeros(0, dtype=complex), np.zeros(0))]
    return np.hstack([each[0] for each in found]), np.hstack([each[1] for each in found])


class Transform(Protocol):
    def cost(self, tilts: int) -> float:
        """About how many operations one call of `cumulants` takes."""

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        """log M at these tilts, none negative, and its error. Where M is infinite, either is."""

    def tilted(self, tilt: float, work: Work) -> Line | None:
        """None if the work left would not buy a useful number of frequencies."""


@dataclass(frozen=True)
class Accuracy:
    """How far a surrogate may be from the return."""

    shift: float  # in the return
    mass: float  # in probability
    far: float = math.inf  # a jump larger than this may be cut out...
    rare: float = 0.0  # ...if all such jumps together are less likely than this
    cap: float = math.inf  # chances above this return are not needed


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A variable X whose transform can be computed, and how the return R differs from it.

    R - X lies in `shift`, except with probability `unfinished`. The transform may leave out runs
    of probability at most `cut`; `cut_above(x)` is a lower bound on the chance of such a run with
    X > x. From `cap` on, X may be too small, so that it bounds R's tail only from below.
    """

    transform: Transform
    shift: Range
    greatest: float  # that X can be
    unfinished: float = 0.0
    cut: float = 0.0
    cut_above: Callable[[Floats], Floats] = np.zeros_like
    cap: float = math.inf

    def level(self, alpha: float) -> float:
        """The tail probability for X that makes alpha for R."""
        unfinished, cut = self._left_out
        rounding = allowance("surrogate: rounding of the level", 16 * EPS)
        return (alpha - unfinished - cut) * (1 - rounding)

    @property
    def _left_out(self) -> tuple[float, float]:
        unfinished = allowance("surrogate: unfinished runs", self.unfinished)
        return unfinished, allowance("surrogate: cut runs", self.cut)

    def envelope(self, x: Floats, low: Floats, high: Floats, slack: float = 0.0) -> Envelope:
        """For R, from bounds on the transformed law's mass above points within `slack` of x."""
        shift = allowance("surrogate: the shift", self.shift, unpaid=Range(0.0, 0.0))
        size = np.abs(x) + max(-shift.low, shift.high)
        slack_x = slack + allowance("surrogate: rounding of a point", 4 * EPS * size)
        cap = allowance("surrogate: returns above the cap", self.cap, unpaid=math.inf)
        high = np.where(x + slack_x < cap, high, 1.0)
        unfinished, cut = self._left_out
        rounding = allowance("surrogate: rounding of a chance", 4 * EPS)
        return Envelope.of(
            x + shift.high + slack_x,
            (high + unfinished + cut) * (1 + rounding),
            x + shift.low - slack_x,
            (np.maximum(low, 0) + self.cut_above(x)) * (1 - rounding) - unfinished,
        )


@dataclass(frozen=True, eq=False)
class Trap:
    states: Mask
    sign: int  # of a trapped run's return
    chance: Range  # that a run is trapped

    @property
    def note(self) -> str:
        return (
            f"With probability {self.chance.high:.3g} a run never ends and its return is "
            f"{'' if self.sign > 0 else '-'}inf, so the mean is too. If that is not meant, list "
            "the states that end a run under `terminal`."
        )

    def finite_level(self, sign: int, level: float, asked: bool) -> float:
        """This level, or for a tail that only sets a scale, one with a finite quantile."""
        if not asked:
            kept = 1 - self.chance.high
            return self.chance.high + kept * level if sign == self.sign else kept * level
        most = level if sign == self.sign else 1 - level
        if self.chance.high < most * (1 - _TIE):
            return level
        raise NotApplicable(
            f"the return diverges: with probability {self.chance.high:.3g} a run goes on earning "
            f"for ever, and a finite {'ceiling' if sign > 0 else 'floor'} needs that to be below "
            f"{most:g}. Set a finite horizon or a gamma below 1, or list the states that end a run "
            "under `terminal`.",
            "gamma",
        )


class Guide(NamedTuple):
    """A mean and a standard deviation that steer a search. No bound rests on them."""

    mean: float
    std: float


class Law(ABC):
    """A return. By default nothing is known of it but its moments, its range and its transform."""

    trap: Trap | None = None

    @property
    @abstractmethod
    def mean(self) -> float: ...

    @property
    @abstractmethod
    def std(self) -> float: ...

    @property
    @abstractmethod
    def range(self) -> Range: ...

    @abstractmethod
    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        """For sign times the return. Raises OverBudget if runs are too long to follow."""

    @property
    def unit(self) -> float | None:
        """A power of two of which the return is always a multiple, if there is one."""
        return None

    @property
    def outcomes(self) -> int:
        """Those of a step. The budget grows with them."""
        return 0

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        """The whole law but for a negligible probability, if it has few atoms."""
        return None

    @property
    def atom(self) -> Atoms | None:
        """One large atom, with a lower bound on its mass, where the others cannot be listed."""
        return None

    def chance_of_extreme(self, sign: int) -> float:
        """About the probability of the least (-1) or the greatest (1) return, for a note."""
        return 0.0

    def engines(self, tails: Mapping[int, Any], tolerance: float) -> Sequence[Any]:
        """Each `tail.Engine` that only this kind of law has. They may read and add to `tails`."""
        return ()

    def capped(self, sign: int, cap: float, collapse: bool) -> tuple["Law", float]:
        """The law if no heavy-tailed reward could add more than about `cap` to sign times it.

        Also a bound on the mean of what that takes away, which is 0 if there is no such reward. To
        `collapse` the larger draws is to give them their mean instead.
        """
        return self, 0.0

    @property
    def without_trap(self) -> "Law":
        """The law if a run stopped where it is trapped."""
        return self

    @cached_property
    def guide(self) -> Guide:
        """Its moments, made finite where a trap or heavy tails would not leave them so."""
        law = light = self.without_trap
        cap = 0.0
        for _ in range(_GUIDE_TRIES if math.isinf(law.std) else 0):
            light = law.capped(1, cap, False)[0].capped(-1, cap, False)[0]
            before, cap = cap, _DEVIATIONS * light.std
            if not 2 * before < cap < math.inf:
                break
        return Guide(light.mean, light.std)
