"""`robust`: ends and tail probabilities that hold for every law in the confidence sets.

Both of its bounds hold whenever the sets do, so taking the tighter costs nothing.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnci.bounds.sharp import check_delta
from returnci.bounds.subject import Method
from returnci.core import limits
from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable
from returnci.core.results import Interval, Range
from returnci.core.settings import SIGNS, Question
from returnci.law.cdf import Bounded
from returnci.law.envelope import Envelope
from returnci.numerics.discount import discounted_steps, fading_steps
from returnci.numerics.segments import Floats
from returnci.numerics.work import OPERATIONS, STEP_COST
from returnci.samples import worst_case
from returnci.samples.confidence_sets import NEEDS_LOG, UncertainChain
from returnci.samples.sampled_tails import SampledTails, complement
from returnci.samples.worst_case import TailGrid

# Only speed and width rest on the numbers in this file, except where a comment says otherwise.
# The shares of the work budget for one side's tail and Chernoff bound, and for counting steps.
_TAIL_SHARE, _CHERNOFF_SHARE, _COUNTING_SHARE = 0.25, 1.0, 0.1
# A grid that may move an end by more than this share of the width is not worth its work.
_COARSEST = 0.5
_CELLS = 8e6  # the most numbers in the table of one step
_POINTS = 4000  # the steps of an envelope.


def robust(chain: UncertainChain, question: Question) -> Interval:
    chain.check_markov()
    check_delta(question.delta)
    if confidence := question.confidence:
        chain, alpha = chain.rebuilt(confidence), question.alpha
    else:
        alpha = chain.alpha(question)
    signs = SIGNS[question.side]
    found, notes = worst_ends(chain.for_tails, question, alpha, signs)
    if all(math.isinf(found.low if sign < 0 else found.high) for sign in signs):
        raise NotApplicable(
            "the log does not rule out a run that earns or pays for ever. Set a horizon or a gamma "
            "below 1, or `rewards: terminal` if only the last step pays."
        )
    basis = (
        f"The sets of laws that the log leaves open fail with probability at most "
        f"{chain.doubt:.3g}; {'all' if confidence else 'the rest'} of delta is for the run, "
        "under the worst law."
    )
    extras = {"notes": tuple(notes), "confidence": confidence}
    return chain.interval("robust", question, found, (basis,), **extras)


def worst_ends(
    chain: UncertainChain, question: Question, alpha: float, signs: tuple[int, ...]
) -> tuple[Range, list[str]]:
    """Ends beyond which no law in the sets puts more than alpha, and notes on them."""
    allowed = OPERATIONS * question.budget
    steps = steps_that_matter(chain, question)
    ends = {sign: chain.greatest(sign, chain.horizon) for sign in (-1, 1)}
    span, pad = _span(chain, steps), padding(chain, steps)

    def sought(sign: int) -> Range:
        return Range(-ends[-sign], ends[sign])

    grids = {s: worst_case.tail_grid(chain, s, steps, 1.0, sought(s)) for s in signs if chain.whole}
    notes: list[str] = []
    if not grids or max(_load(chain, g, _TAIL_SHARE * allowed) for g in grids.values()) > 1:
        if (share := _CHERNOFF_SHARE * allowed / worst_case.chernoff_cost(chain, steps)) < 1:
            steps, needed = math.ceil(share * steps), math.ceil(question.budget / share)
            notes.append(
                f"robust followed only {steps:,} steps, and counts later rewards at their worst. "
                f"To follow all that matter, set `budget: {needed}`."
            )
        for sign in signs:
            ends[sign] = min(ends[sign], worst_case.chernoff_end(chain, sign, steps, alpha, span))
        width = max(min(span, ends[1] + ends[-1]), 1e-6 * span)
        grids, short = _affordable(chain, question, steps, width, {s: sought(s) for s in signs})
        notes += short
    for sign, grid in grids.items():
        ends[sign] = min(ends[sign], worst_case.tail_end(chain, sign, grid, alpha))
    return Range(-ends[-1] - pad, ends[1] + pad), notes


def _size(chain: UncertainChain, steps: int) -> float:
    return chain.sets.reward_size * discounted_steps(chain.gamma, steps)


def _span(chain: UncertainChain, steps: int) -> float:
    span = chain.greatest(1, steps) + chain.greatest(-1, steps)
    return max(span, 1e-9 * _size(chain, steps)) or 1.0


def padding(chain: UncertainChain, steps: int) -> float:
    """The most that rounding moves the sum of a run's rewards."""
    error = 0.0 if chain.whole else chain.summing(steps) * _size(chain, steps)
    return allowance("worst case: rounding of a run's sum", error)


def grid_for(
    chain: UncertainChain, question: Question, sign: int, steps: int, ends: Range, sought: Range
) -> TailGrid | None:
    """A grid for sign * R within `sought`, at the scale of `ends`, if the budget allows one."""
    if chain.whole:
        grid = worst_case.tail_grid(chain, sign, steps, 1.0, sought)
        if _load(chain, grid, _TAIL_SHARE * OPERATIONS * question.budget) <= 1:
            return grid
    span = _span(chain, steps)
    width = max(min(span, ends.high - ends.low), 1e-3 * span)
    return _affordable(chain, question, steps, width, {sign: sought})[0].get(sign)


def steps_that_matter(chain: UncertainChain, question: Question) -> int:
    """How many steps to follow. Whatever a run may earn later counts at its worst."""
    sets, gamma = chain.sets, chain.gamma
    faded = fading_steps(gamma, question.tolerance / 20) if gamma < 1 else math.inf
    most = math.ceil(min(chain.horizon, faded, limits.HORIZON))
    unbounded = math.isinf(min(chain.horizon, faded))
    if not chain.can_end:
        return 1 if unbounded else most
    affordable = _COUNTING_SHARE * OPERATIONS * question.budget / (STEP_COST + 2 * sets.boxes.cost)
    # Runs that may never end are at their worst already, if only the end pays.
    stop_when_settled = unbounded or sets.going == Range(0, 0)
    running, negligible = np.ones(sets.size), question.alpha * question.tolerance
    for step in range(1, min(most, math.ceil(affordable)) + 1):
        by_entry = sets.greatest(np.append(running, 0.0), 1, lambda _, at, table: table[at])
        before, running = running, sets.largest(by_entry)
        settled = (before - running).max() < negligible / 100
        if running[chain.reachable].max() < negligible or (settled and stop_when_settled):
            return step
        if settled:
            break
    return step if unbounded else most


def _affordable(
    chain: UncertainChain, question: Question, steps: int, width: float, sought: dict[int, Range]
) -> tuple[dict[int, TailGrid], list[str]]:
    """Grids as fine as the tolerance asks and the budget allows, and a note if they fall short."""
    roundings = 2 if chain.sets.going == Range(0, 0) else steps
    allowed, grids = _TAIL_SHARE * OPERATIONS * question.budget, {}
    size = chain.sets.reward_size
    reach = [abs(end) for end in (chain.range.low, chain.range.high) if math.isfinite(end)]
    # Validity: the last two keep every position on the grid within 64 bits.
    finest = max(
        question.tolerance * width / roundings, 1e-12 * size, 1e-15 * max(reach, default=0)
    )
    for sign, window in sought.items():
        unit = finest
        while unit == finest or unit * roundings <= _COARSEST * width:
            exact = 2.0 ** math.ceil(math.log2(unit)) if chain.gamma == 1 else unit
            grid = worst_case.tail_grid(chain, sign, steps, exact, window)
            if (load := _load(chain, grid, allowed)) <= 1:
                grids[sign] = grid
                break
            unit *= max(load, 1.1)
    more = f"A larger `budget`, such as {10 * question.budget:g}, may narrow it."
    if len(grids) < len(sought):
        return grids, [f"robust fell back on the worst-case Chernoff bound to save work. {more}"]
    if (loss := roundings * max(grid.unit for grid in grids.values())) > 0.05 * width:
        return grids, [f"The grid of robust may move each end out by up to {loss:.2g}. {more}"]
    return grids, []


def _load(chain: UncertainChain, grid: TailGrid, operations: float) -> float:
    """The work or the memory that the grid needs, as a share of what is allowed."""
    sets, widths = chain.sets, (grid.right - grid.left + 1).astype(float)
    atoms = len(sets.rewards) // 2 - 1  # on one side, not counting the ending
    column = sets.boxes.cost + 3 * len(sets.count) + atoms + 4 * len(sets.members)
    work = column * widths.sum() + 4 * STEP_COST * len(widths)
    return float(max(work / operations, widths.max() * atoms / _CELLS))


@dataclass(frozen=True, eq=False)
class RobustTails(SampledTails):
    """The sets of `chain` fail with probability at most 1 - `confidence`."""

    chain: UncertainChain
    question: Question

    def band(self, sign: int, points: Floats) -> tuple[Floats, Floats]:
        return worst_case.band(self._most, sign, points)

    def against(self, sign: int, x: float, level: float) -> Bounded:
        """The end of `robust` can also draw on a Chernoff bound, where no grid is affordable."""
        bounds = self.probabilities(sign, [x])[0].bounds
        if level >= self.question.delta and (
            self._ends.low >= x if sign < 0 else self._ends.high <= x
        ):
            bounds = Range(bounds.low, min(bounds.high, level))
        return Bounded(bounds, True, False)

    def shortfall(self, starved: bool) -> str:
        return (
            "A longer log would narrow them, and so may `model.states`, `model.support` or "
            "`model.rewards`. `returnci run` names the states that need more data."
        )

    def envelope(self, sign: int) -> Envelope:
        return self._envelope if sign > 0 else self._envelope.mirrored()

    @cached_property
    def _envelope(self) -> Envelope:
        possible, ends = self.chain.range, self._ends
        found = Envelope.within(possible)
        if math.isinf(width := ends.high - ends.low):
            return found
        low, high = max(possible.low, ends.low - width), min(possible.high, ends.high + width)
        points = np.linspace(low, high, _POINTS)
        at_least = complement(self._most(-1, -points))
        found &= Envelope.of(points, self._most(1, points), points, at_least)
        return found.on_lattice(1.0) if self.chain.whole else found

    @cached_property
    def _ends(self) -> Range:
        """Ends that leave delta in each tail. They also set the scale of the grids."""
        return worst_ends(self.chain, self.question, self.question.delta, (-1, 1))[0]

    def _most(self, sign: int, levels: Floats) -> Floats:
        """The most probability that sign * R exceeds each level."""
        chain, question = self.chain, self.question
        steps = steps_that_matter(chain, question)
        needs = levels - padding(chain, steps)
        sought = Range(float(needs.min()), float(needs.max()))
        grid = grid_for(chain, question, sign, steps, self._ends, sought)
        found = 1.0 if grid is None else worst_case.worst_tail(chain, sign, grid).beyond(needs)
        return np.where(levels >= chain.greatest(sign, chain.horizon), 0.0, found)


METHODS = [Method("robust", robust, UncertainChain, NEEDS_LOG, "blue", sampled=True)]
