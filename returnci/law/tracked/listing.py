"""The runs of a course, listed by state and return so far for as long as those are few."""

import math
from dataclasses import dataclass, replace

import numpy as np

from returnci.law.atoms import Atoms
from returnci.law.tracked.course import Course, added
from returnci.numerics import segments
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.numerics.work import STEP_COST, Work

# Speed only: operations for a step, and for an outcome that is merged by sorting or by counting.
_STEP_COST, _SORT_COST, _COUNT_COST = 10 * STEP_COST, 300, 40
_DENSE = 8  # Speed only: merge by counting if there are at most so many places for each outcome.


@dataclass(frozen=True, eq=False)
class Front:
    """With probability `mass[i]`, a run is in `state[i]` and has earned `low[i]` to `high[i]`."""

    step: int
    state: Ints
    low: Floats
    high: Floats
    mass: Floats
    error: float  # of the masses, relative
    # The runs that are followed no further, as rows of least return, greatest return and mass.
    left: tuple[Floats, ...] = ()

    @property
    def complete(self) -> bool:
        return len(self.mass) == 0

    @property
    def settled(self) -> Floats:
        return np.concatenate([np.zeros((0, 3)), *self.left])

    def atoms(self) -> Atoms:
        low, high, mass = self.settled.T
        return Atoms(low, high, mass, self.error + dot_error(float(len(mass))))

    def without(self, course: Course, gone: Mask) -> "Front":
        """Give these runs the bounds of all that they can still earn."""
        if not gone.any():
            return self
        state, low, high, kept = self.state[gone], self.low[gone], self.high[gone], ~gone
        resting = course.at_rest(state, self.step, low, high)
        least = np.where(resting, low, course.total(low, state, self.step, -1))
        greatest = np.where(resting, high, course.total(high, state, self.step, 1))
        return replace(
            self,
            state=self.state[kept],
            low=self.low[kept],
            high=self.high[kept],
            mass=self.mass[kept],
            left=(*self.left, np.column_stack([least, greatest, self.mass[gone]])),
        )


def opening(course: Course) -> Front:
    state = np.flatnonzero(course.mdp.start)
    nothing = np.zeros(len(state))
    return Front(0, state, nothing, nothing, course.mdp.start[state], dot_error(float(len(state))))


def advance(course: Course, front: Front, most: int, negligible: float, work: Work) -> Front:
    """Go on until the runs are complete, too many, or within rounding of a change of action.

    A step may have `most` outcomes. Runs of `negligible` probability in all are not followed.
    """
    bands = course.policy.bands
    while True:
        t, mass = front.step, front.mass
        faint = mass < negligible / (max(len(mass), 1) * (t + 2) ** 2)
        over = t == course.longest or mass.sum() < negligible
        done = course.finished[front.state] | course.at_rest(front.state, t, front.low, front.high)
        front = front.without(course, done | faint | over)
        if front.complete or work.left < 0:
            return front
        band = bands.find(front.state, t, front.high)
        if (band < 0).any():
            at = band.argmin()
            raise course.policy.silent(int(front.state[at]), t, float(front.high[at]))
        if (front.low < bands.least[band]).any() or course.count(band, t) > most:
            return front
        front = _stepped(course, front, band, work)


def affordable(steps: int, work: Work) -> int:
    """The outcomes that each of so many steps may have, off a lattice."""
    return int(min(work.left / (_SORT_COST * max(steps, 1)), 2.0**62))


def _stepped(course: Course, front: Front, band: Ints, work: Work) -> Front:
    t, moves = front.step, course.moves(band, front.step)
    mass = np.maximum(segments.spread_out(front.mass, moves.first) * moves.chance, math.ulp(0))
    low, high = (segments.spread_out(ends, moves.first) for ends in (front.low, front.high))
    state, cost = moves.after, _SORT_COST
    if unit := course.unit:
        low = high = low + moves.reward
        least, levels = low.min(), int(np.ptp(low) / unit) + 1
    else:
        low = added(low, course.paid(moves.reward, t, -1), -1)
        high = added(high, course.paid(moves.reward, t, 1), 1)
    if unit and levels * (course.end + 1) <= _DENSE * len(mass):
        place = state * levels + ((low - least) / unit).astype(np.int64)
        counts = np.bincount(place)
        kept, terms, cost = np.flatnonzero(counts), counts.max(), _COUNT_COST
        state, mass = kept // levels, np.bincount(place, mass)[kept].astype(float)
        low = high = least + kept % levels * unit
    else:
        order = np.lexsort((low, state))
        state, low, high = state[order], low[order], high[order]
        # Returns so far that only rounding tells apart become one, with the ends of both.
        groups = segments.runs((state[1:] != state[:-1]) | (low[1:] > high[:-1]))
        state, low, high = state[groups[:-1]], low[groups[:-1]], segments.maxima(high, groups)
        mass, terms = segments.sums(mass[order], groups), np.diff(groups).max()
    work.spend(_STEP_COST + cost * len(moves.after))
    error = front.error + course.step_error + dot_error(float(terms))
    return Front(t + 1, state, low, high, mass, error, front.left)
