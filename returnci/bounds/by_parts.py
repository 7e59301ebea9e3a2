"""An engine of `sharp` for a mixture, which averages the bounds on its parts.

Each part so keeps the engines that suit it, where no one transform suits them all.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from returnci.bounds.tails import LawTails, MixedTails
from returnci.core.settings import Question
from returnci.law.cdf import CdfBounds
from returnci.law.mixtures import MixtureLaw
from returnci.law.tail import Aim, Engine, Found, Tail
from returnci.numerics.work import Work

ROUND_COST = 3e7  # Speed and width only: about the operations of one part's round.


@dataclass(frozen=True, eq=False)
class ByParts(MixtureLaw):
    """A mixture that is also its own engine."""

    question: Question
    _done: set[tuple[int, float]] = field(default_factory=set, init=False)  # the aims given up
    blind = False

    def engines(self, tails: Mapping[int, Tail], tolerance: float) -> list[Engine]:
        return [self]

    @cached_property
    def _bounds(self) -> list[CdfBounds]:
        asked = self.question
        return [CdfBounds(x, asked.alpha, asked.tolerance, asked.budget) for x in self.parts]

    @cached_property
    def _tails(self) -> MixedTails:
        parts = [LawTails("model", (), each) for each in self._bounds]
        return MixedTails("model", (), self.weights, parts, self.std)

    def price(self, sign: int, aim: Aim) -> float:
        return math.inf if (sign, aim.x) in self._done else ROUND_COST * len(self.parts)

    def refine(self, sign: int, aim: Aim, work: Work) -> Found:
        tails = self._tails
        tails.allow(1.0)
        known = tails.envelope(sign).quantile(aim.level)
        gap = min(known.high - known.low, aim.width)
        if not tails.refine(sign, aim.level, aim.resolution, gap):
            self._done.add((sign, aim.x))
        work.spend(sum(max(each.operations, ROUND_COST) for each in self._bounds))
        return {side: tails.envelope(side) for side in (-1, 1)}
