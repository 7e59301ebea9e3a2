"""A model's interval, and its correction, in an environment of which there is only a log.

Every bound here holds whenever the confidence sets do, for all policies, functions and thresholds
at once. So the model may have been fitted to the same log.
"""

import math
from dataclasses import dataclass

import numpy as np

from returnci.bounds import radii
from returnci.checks.risk import RESIDUAL_FORM
from returnci.core import progress
from returnci.core.errors import NotApplicable
from returnci.core.question import Question
from returnci.core.results import Interval, Range
from returnci.numerics.evaluation import discounted_steps
from returnci.numerics.segments import EPS, Floats, Ints
from returnci.numerics.work import OPERATIONS, STEP_COST, OverBudget
from returnci.samples.evidence import DATA_SHARE, Evidence
from returnci.samples.innovations import innovations
from returnci.samples.robust import steps_that_matter

_WORK_SHARE = 0.25
_FEWEST_CELLS, _MOST_CELLS, _MOST_NUMBERS = 8, 16_384, 4e6


@dataclass(frozen=True, eq=False)
class WorstTail:
    """`chance[i]` bounds P(sign R > (first + i) unit) under every law in the sets."""

    unit: float
    first: int
    chance: Floats
    greatest: float  # of sign R

    def beyond(self, y: float) -> float:
        if y >= self.greatest:
            return 0.0
        if y < self.first * self.unit:
            return 1.0
        cell = y // self.unit - self.first
        return float(self.chance[int(min(cell, len(self.chance) - 1))])


def worst_tail(evidence: Evidence, question: Question, sign: int) -> WorstTail:
    """U(s, y) = sup of the sum of p U'(s', (y - sign r) / gamma), with y rounded down to a grid.

    A tail falls with y, so rounding down is safe. Left of the grid it is taken as 1.
    """
    sets, gamma = evidence.sets, evidence.gamma
    steps, entries = steps_that_matter(evidence, question), len(sets.count) + len(sets.members)
    column, allowed = sets.boxes.cost + 10 * entries, _WORK_SHARE * OPERATIONS * question.budget
    if (needed := steps * (_FEWEST_CELLS * column + STEP_COST)) > allowed:
        raise OverBudget(
            f"following {steps:,} steps through the log's outcomes is past the work budget. "
            f"Set `budget: {math.ceil(question.budget * needed / allowed)}`, or a shorter horizon.",
            "budget",
        )
    cells = max(_FEWEST_CELLS, min(_MOST_CELLS, allowed / steps / column, _MOST_NUMBERS / entries))
    length = steps if gamma == 1 else evidence.horizon
    least, most = (max(evidence.greatest(side, length), 0) for side in (-sign, sign))
    unit = 2.0 ** math.ceil(math.log2(max((least + most) / cells, 1e-300)))
    y = np.arange(math.floor(-least / unit) - 1, math.ceil(most / unit) + 1)
    place: list[Ints] = []

    def shifted(reward: Floats, target: Ints, table: Floats) -> Floats:
        if not place:  # The same at every step.
            paid = (reward / unit)[:, None]
            error = 4 * EPS * (np.abs(y) + np.abs(paid))
            after = y - np.ceil(paid) if gamma == 1 else np.floor((y - paid - error) / gamma)
            cell = np.clip(after - y[0] + 1, 0, len(y)).astype(np.intp)
            place.append(target[:, None] * (len(y) + 1) + cell)
        return np.pad(table, ((0, 0), (1, 0)), constant_values=1).take(place[0])

    rest = evidence.greatest(sign, evidence.horizon - steps)
    tail = np.tile(1.0 * (y * unit < rest), (sets.size, 1))
    with progress.task("worst-case tail", steps) as advance:
        for _ in range(steps):
            tail = sets.largest(sets.greatest(np.vstack([tail, y < 0]), sign, shifted))
            advance(1)
    rounding = (steps + 1) * (sets.boxes.rounding + evidence.start.box.rounding)
    chance = np.minimum(evidence.start.largest(tail) + rounding, 1)
    return WorstTail(unit, int(y[0]), chance, evidence.greatest(sign, evidence.horizon))


def misses(lower: WorstTail, upper: WorstTail, claimed: Range) -> tuple[Range, Range]:
    """Bounds on P(R < low) and P(R > high). The least of one is 1 less the most of its opposite."""

    def bounds(tail: WorstTail, opposite: WorstTail, end: float) -> Range:
        inside = opposite.beyond(math.nextafter(-end, -math.inf))
        return Range(max(0.0, 1 - inside - EPS), tail.beyond(end))

    return bounds(lower, upper, -claimed.low), bounds(upper, lower, claimed.high)


def corrected(
    evidence: Evidence, question: Question, values: Floats
) -> tuple[Interval, float, float]:
    """The residual form with W = values in each state of the sets, and its K and sigma."""
    gamma, horizon, here = evidence.gamma, evidence.horizon, evidence.reachable
    if gamma == 1 and math.isinf(horizon):
        raise NotApplicable("at gamma = 1 a log does not bound the length of a run. Set a horizon.")
    step = innovations(evidence.sets, gamma, values)
    bound, std = float(step.bound[here].max()) / gamma, float(step.std[here].max()) / gamma
    root, alpha = radii.root_h(gamma, horizon), (1 - DATA_SHARE) * question.alpha
    found = {
        "azuma": radii.azuma_radius(bound * root, alpha),
        "freedman": radii.freedman_radius(bound, std * root, alpha),
    }
    method = min(found, key=found.__getitem__)
    ended = [0.0] * evidence.can_end  # After the end, W and its residual are 0.
    first, last = values[evidence.start.possible(len(values))], np.append(values[here], ended)
    drift = np.concatenate([step.residual_low[here], step.residual_high[here], ended])
    drift, fade = drift * discounted_steps(gamma, horizon), gamma**horizon
    size = found[method] + np.abs(drift).max() + 2 * np.abs(last).max()
    radius = found[method] + (evidence.summing(horizon) + 32 * EPS) * size
    ends = Range(
        first.min() - fade * last.max() + drift.min() - radius,
        first.max() - fade * last.min() + drift.max() + radius,
    )
    basis = (RESIDUAL_FORM, "They are the largest over the laws that the log leaves open.")
    return evidence.interval(method, question, ends, basis), bound, std
