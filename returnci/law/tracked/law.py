"""The return of a course as a `Law`. It has atoms and a range, but no transform."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnci.core.errors import NotApplicable
from returnci.core.results import Range
from returnci.law.atoms import Atoms
from returnci.law.tracked import listing
from returnci.law.tracked.course import Course
from returnci.law.tracked.listing import Front
from returnci.law.tracked.sketch import Sketch, sketch
from returnci.law.transform import Accuracy, StandIn
from returnci.numerics.work import OPERATIONS, Work

# Speed and width only: the outcomes of a step, and the work, for the runs that are always listed;
# the outcomes of a step in the search for all the atoms, off a lattice and on one; and the work and
# the neglected probability of a rough estimate.
_FEW, _FEW_WORK = 1 << 14, 1e8
_MANY, _MANY_ON_A_LATTICE = 1 << 19, 1 << 23
_ROUGH_SHARE, _ROUGH_MASS = 0.005, 1e-9
_LONGER = 0.01  # Figures only: the share of runs that may outlast one.

NO_TRANSFORM = "the policy looks at the return so far, so the run is no Markov chain on the states."


@dataclass(frozen=True, eq=False)
class TrackedLaw:
    course: Course

    @cached_property
    def front(self) -> Front:
        """Every run, for the first steps. The cells take over from there."""
        return listing.advance(self.course, listing.opening(self.course), _FEW, 0, Work(_FEW_WORK))

    @cached_property
    def crude(self) -> Atoms:
        """The front, with all that each run can still earn."""
        return self.front.without(self.course, np.ones(len(self.front.mass), dtype=bool)).atoms()

    @cached_property
    def range(self) -> Range:
        return Range(float(self.crude.low.min()) + 0.0, float(self.crude.high.max()) + 0.0)

    @cached_property
    def _rough(self) -> Sketch:
        return sketch(self.course, self.front, _ROUGH_MASS, _ROUGH_SHARE, Work(OPERATIONS))

    @property
    def mean(self) -> float:
        return self._rough.mean

    @property
    def std(self) -> float:
        return self._rough.std

    @property
    def usual_steps(self) -> int:
        """About how long the longer runs last."""
        opening = listing.opening(self.course)
        found = sketch(self.course, opening, _LONGER, _ROUGH_SHARE, Work(OPERATIONS))
        return len(found.windows)

    @property
    def unit(self) -> float | None:
        return self.course.unit

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        most = _MANY_ON_A_LATTICE if self.unit else _MANY
        if not self.unit and not self.course.can_stop:  # Then a list hardly ever gets shorter.
            steps = self.course.longest - self.front.step
            most = min(most, max(_FEW, listing.affordable(steps, work)))
        front = listing.advance(self.course, self.front, most, negligible, work)
        return front.atoms() if front.complete else None

    def chance_of_extreme(self, sign: int) -> float:
        return 0.0

    def stand_in(self, sign: int, accuracy: Accuracy, work: Work) -> StandIn:
        raise NotApplicable(NO_TRANSFORM)
