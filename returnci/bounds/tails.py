"""Bounds on the probability that a subject's return lies beyond a number."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from returnci.core.results import About
from returnci.law.distribution import Distribution, Probability


@dataclass(frozen=True, eq=False)
class Tails(ABC):
    """Both tails, refined as they are asked. Sign -1 is for P(R < x), and sign 1 for P(R > x)."""

    about: About
    assumptions: tuple[str, ...]

    @abstractmethod
    def probabilities(self, sign: int, points: Sequence[float]) -> list[Probability]:
        """Each is refined to the tolerance, and all share one budget."""

    def against(self, sign: int, x: float, level: float) -> Probability:
        """Where that is possible, refined further until `level` lies outside the bounds."""
        return self.probabilities(sign, [x])[0]

    @abstractmethod
    def shortfall(self, starved: bool) -> str:
        """Why some bounds are no closer, and what would help."""


@dataclass(frozen=True, eq=False)
class LawTails(Tails):
    distribution: Distribution

    def probabilities(self, sign: int, points: Sequence[float]) -> list[Probability]:
        return self.distribution.probabilities(sign, points)

    def against(self, sign: int, x: float, level: float) -> Probability:
        bounds, met = self.distribution.probability(sign, x, against=level)
        return Probability(bounds, met, self.distribution.out_of_work)

    def shortfall(self, starved: bool) -> str:
        return self.distribution.shortfall(starved)
