"""Listing the atoms of a law, in tries of growing length, so that a cheap bound can come first."""

import math
from collections.abc import Sequence

from returnci.law.atoms import Atoms
from returnci.law.engine import Aim
from returnci.law.transform import Law
from returnci.numerics.work import Work


class Listing:
    blind = True

    def __init__(self, law: Law, alpha: float, tries: Sequence[float]) -> None:
        self._law, self._tries = law, list(tries)
        self._negligible = min(1e-18, 1e-9 * alpha)

    def price(self, sign: int, aim: Aim) -> float:
        return self._tries[0] if self._tries else math.inf

    def refine(self, sign: int, aim: Aim, work: Work) -> Atoms | None:
        allowed = self._tries.pop(0)
        own = Work(allowed)
        atoms = self._law.atoms(self._negligible, own)
        work.spend(allowed - own.left)
        if atoms is not None or own.left >= 0:  # With work to spare, the atoms were too many.
            self._tries = []
        return atoms
