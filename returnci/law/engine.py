"""What `sharp` asks of a way to bound a law. law/choice.py chooses among them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from returnci.core.results import Range
from returnci.law.atoms import Atoms
from returnci.law.envelope import Envelope
from returnci.numerics.work import Work

# The whole law, or by sign an envelope on the upper tail of sign times the return.
Found = Atoms | Mapping[int, Envelope]


@dataclass(frozen=True)
class Aim:
    """Tighten the bounds on an upper tail near `x`, where its probability is about `level`."""

    x: float
    level: float
    resolution: float  # the distance wanted between the two staircases
    width: float  # about that of the bulk of the law
    gap: float  # what remains, in the caller's own terms: it should halve with the resolution
    precision: float = 1.0  # the relative error in the probability that can be borne
    bulk: Range | None = None  # likely to hold x and the bulk of the law

    @staticmethod
    def blind(level: float) -> "Aim":
        """At the quantile of this level, before anything is known of the law."""
        return Aim(math.nan, level, math.nan, math.nan, math.inf)


class Engine(Protocol):
    """Whatever it finds holds, however badly it was aimed."""

    @property
    def blind(self) -> bool:
        """Whether it needs only the level of an aim, and so can go before the transform."""

    def price(self, sign: int, aim: Aim) -> float:
        """About the operations of its next round, and inf if it has no more to give."""

    def refine(self, sign: int, aim: Aim, work: Work) -> Found | None:
        """Do that round, and charge `work` for it."""
