"""The return of a chain as a `Law`: runs are cut to a length whose transform can be computed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from returnci.core.results import Range
from returnci.law import extremes, jumps, silent
from returnci.law.atoms import Atoms
from returnci.law.enumeration import Future, enumerate_atoms
from returnci.law.recursion import ChainTransform, Phase
from returnci.law.transform import Accuracy, StandIn
from returnci.model import occupancy
from returnci.model.chain import Chain
from returnci.model.moments import Moments
from returnci.numerics.discount import STEPS_ERROR, discounted_steps, fading_steps
from returnci.numerics.kernel import EXP_COST
from returnci.numerics.rounding import sum_error
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import STEP_COST, Work, too_long

# Validity: a discount that underflows (1e-308) times a reward (1e100) over 1e6 steps is less.
_UNDERFLOW = 1e-200


@dataclass(frozen=True, eq=False)
class ChainLaw:
    chain: Chain
    gamma: float
    horizon: float
    moments: Callable[[], Moments]  # The range alone does not need them.
    least: Floats  # the possible returns, by start state
    greatest: Floats

    @cached_property
    def mean(self) -> float:
        """Rounding may not take it out of the range."""
        return min(max(self.moments().at(self.chain.start)[0], self.range.low), self.range.high)

    @cached_property
    def std(self) -> float:
        return min(self.moments().at(self.chain.start)[1], (self.range.high - self.range.low) / 2)

    @cached_property
    def range(self) -> Range:
        starts = self.chain.start > 0
        return Range(float(self.least[starts].min()), float(self.greatest[starts].max()))

    @cached_property
    def unit(self) -> float | None:
        return extremes.lattice(self.chain, self.gamma)

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        chain, possible = self.chain, self.range
        padding = extremes.padding(chain, self.gamma, self.horizon)
        # Where sums are exact, returns that differ in their last digit are different returns.
        blur = 4 * padding + 32 * EPS if padding else 0.0
        if possible.high - possible.low <= blur * abs(possible.low) < math.inf:
            return Atoms.one(possible)
        if math.isinf(self.horizon):
            spread = self.greatest - self.least
            settled = spread <= blur * np.where(np.isfinite(spread), np.abs(self.least), 0)
            future = Future(self.least, self.greatest, settled)
        else:
            unknown = np.where(chain.finished, 0.0, np.inf)
            future = Future(-unknown, unknown, chain.finished)
        again = Work(work.left / 2)
        found = enumerate_atoms(chain, self.gamma, self.horizon, future, negligible, work)
        untimed = self.gamma == 1 and math.isinf(self.horizon)
        if found is None and untimed and (shorter := silent.skipped(chain)):
            paying, inexact = shorter
            return enumerate_atoms(paying, 1.0, math.inf, future, negligible, again, inexact)
        return found

    def chance_of_extreme(self, sign: int) -> float:
        greatest = self.greatest if sign > 0 else -self.least
        return extremes.chance_of_greatest(self.chain, sign, self.gamma, self.horizon, greatest)

    def stand_in(self, sign: int, accuracy: Accuracy, work: Work) -> StandIn:
        chain, gamma = self.chain, self.gamma
        least, most = sorted([sign * float(chain.reward.min()), sign * float(chain.reward.max())])
        # Taking an offset out of every reward keeps the digits of the rest.
        centre = min(max(0.0, least), most)
        steps, unfinished = self._length(most - least, accuracy, work)
        rest = 0.0
        if unfinished is None and steps < self.horizon:
            rest = gamma**steps * discounted_steps(gamma, self.horizon - steps) * (1 + STEPS_ERROR)
        offset = centre * discounted_steps(gamma, self.horizon) if centre else 0.0
        # For a return summed in floating point, and for `offset`, which errs as three more steps.
        padding = 2 * sum_error(steps + 3) * abs(offset) + _UNDERFLOW
        shift = Range(
            offset + rest * (least - centre) - padding, offset + rest * (most - centre) + padding
        )
        phase = Phase(chain.step, gamma ** np.arange(steps, dtype=float), sign, centre)
        top = self.range.high if sign > 0 else -self.range.low
        greatest = top - shift.low + 4 * EPS * (abs(top) + abs(shift.low))
        if unfinished and least < 0:  # A run that is cut short may have had losses still to come.
            greatest = math.inf
        whole = StandIn(ChainTransform(chain.start, [phase]), shift, greatest, unfinished or 0.0)
        if math.isinf(accuracy.far):
            return whole
        signed = replace(chain, reward=sign * chain.reward)
        rare = jumps.rare_jumps(signed, gamma, sign * self.moments().mean, steps, accuracy, work)
        return whole if rare is None else jumps.without(rare, chain, phase, whole, accuracy, work)

    def _length(self, spread: float, accuracy: Accuracy, work: Work) -> tuple[int, float | None]:
        """The steps to follow, and the chance of a longer run if that is what ends them."""
        chain, gamma, steps = self.chain, self.gamma, self.horizon
        if gamma < 1 and spread > 0:
            allowed = max(accuracy.shift, 1e-300)
            steps = min(steps, fading_steps(gamma, allowed, spread / (1 - gamma)))
        step = chain.step
        each = STEP_COST / 2 + 4 * (step.cost + EXP_COST * (len(step.reward) + chain.size))
        # A finite horizon is always followed once, as it is for the mean and the range.
        most = int(steps if math.isfinite(self.horizon) else min(steps, work.left / each))
        if chain.finishes and most > 0:
            time, chance = occupancy.still_running(chain, accuracy.mass, most)
            work.spend(time * (STEP_COST / 2 + len(chain.reward)))
            if chance <= accuracy.mass and time < self.horizon:
                return time, chance
        if most < steps:
            needed = f"about {steps:,}" if math.isfinite(steps) else f"more than {max(most, 0):,}"
            raise too_long(needed)
        return most, None
