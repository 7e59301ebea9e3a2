"""The worst-case tail of sign * R: law/programme.py, with a supremum over the confidence sets."""

import math

from returnci.core.results import Range
from returnci.law import programme
from returnci.law.programme import Grid, Shift
from returnci.numerics.segments import Floats
from returnci.samples.evidence import Evidence, signed


def grid(evidence: Evidence, sign: int, steps: int, unit: float, sought: Range) -> Grid:
    """A grid on which to look for an end of sign * R within `sought`."""
    going = signed(evidence.sets.going, sign)
    ending = signed(evidence.sets.ending, sign) if evidence.can_end else None
    later = evidence.greatest(sign, evidence.horizon - steps)
    return programme.windowed(
        evidence.gamma, unit, 1, steps, going=going, ending=ending, later=later, sought=sought
    )


def chances(evidence: Evidence, sign: int, grid: Grid) -> tuple[Floats, float]:
    """The most chance that sign * R exceeds each y of the grid, and its relative rounding."""
    sets, start = evidence.sets, evidence.start

    def worst(table: Floats, shift: Shift) -> Floats:
        return sets.largest(sets.greatest(table, sign, shift))

    tail = programme.backward(grid, sets.size, worst, "worst-case tail")
    return start.largest(tail), len(grid.left) * (sets.rounding + start.box.rounding)


def tail_end(evidence: Evidence, sign: int, grid: Grid, alpha: float) -> float:
    """The least y on the grid that sign * R exceeds with probability at most alpha, or inf."""
    chance, rounding = chances(evidence, sign, grid)
    within = chance <= alpha * (1 - rounding)
    return float(grid.needs(0)[within.argmax()] * grid.unit) if within.any() else math.inf
