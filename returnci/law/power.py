"""The transform of a sum of independent returns: a product of powers, with their errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from returnci.law.transform import Complexes, Tilted, Transform
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import Floats
from returnci.numerics.work import Work

_TINY = 1e-300  # Validity: it is added to every error, and covers a product that underflows.
_MOST_DROPPED = 0.5  # Speed and width only: no factor larger than this is taken as 0.


@dataclass(frozen=True, eq=False)
class Power:
    parts: Sequence[tuple[Transform, int]]

    def cost(self, tilts: int) -> float:
        return sum(part.cost(tilts) for part, _ in self.parts)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        values, errors = np.zeros(len(tilts)), np.zeros(len(tilts))
        for part, count in self.parts:
            value, error = part.cumulants(tilts, work)
            values += count * value
            errors += count * (error + dot_error(len(self.parts)) * (np.abs(value) + error))
        return values, errors

    def tilted(self, tilt: float, work: Work) -> "TiltedPower | None":
        lines = []
        for part, count in self.parts:
            if (line := part.tilted(tilt, work)) is None:
                return None
            lines.append((line, count))
        return TiltedPower(lines)


@dataclass(frozen=True, eq=False)
class TiltedPower:
    parts: Sequence[tuple[Tilted, int]]

    @property
    def cumulant(self) -> float:
        return sum(count * part.cumulant for part, count in self.parts)

    def characteristic(
        self, spacing: float, orders: range, negligible: float, work: Work
    ) -> tuple[Complexes, Floats]:
        """Factors v with errors e give a product within prod (|v| + e) - prod |v| of the truth."""
        factors = []
        for index, (part, count) in enumerate(self.parts):
            share = work.left / (len(self.parts) - index)
            own, small = Work(share), min(_MOST_DROPPED, negligible ** (1 / count))
            factors.append(part.characteristic(spacing, orders, small, own))
            work.spend(share - own.left)
            orders = orders[: len(factors[-1][0])]
        counts = np.array([count for _, count in self.parts], dtype=float)
        values, errors = (np.array([each[i][: len(orders)] for each in factors]) for i in (0, 1))
        sizes, errors = np.maximum(np.abs(values), _TINY), errors + _TINY
        logs, growth = np.log(sizes), np.log1p(np.minimum(errors, 1e3) / sizes)
        # Each log, angle and cumulant is rounded, and its error is multiplied by the count.
        cumulants = np.array([[abs(part.cumulant)] for part, _ in self.parts])
        growth += 2 * dot_error(len(counts)) * (np.abs(logs) + growth + np.pi + cumulants)
        product = np.exp(counts @ logs + 1j * (counts @ np.angle(values)))
        most = np.exp(np.minimum(counts @ (logs + growth), 100))
        error = most * -np.expm1(-(counts @ growth)) + _TINY
        return product, np.where((errors < 1e3).all(axis=0), error, 1e50)
