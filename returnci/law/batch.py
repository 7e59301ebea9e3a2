"""A run that has the same few returns in every scenario or draw, as one batch of transforms.

docs/derivations/scenarios.md has the derivation.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.law.chainlaw import ChainLaw
from returnci.law.envelope import Atoms
from returnci.law.listing import PlainChain, RunList, stepped
from returnci.law.mixtures import Scaled
from returnci.law.sums import signed
from returnci.law.transform import Approximate, Line, Surrogate, Transform
from returnci.numerics.rounding import UNDERFLOW, dot_error, sum_up
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import STEP_COST, Work

# Speed and memory only: a case's most returns, the most steps, and a step's most outcomes.
_MOST_ATOMS, _MOST_STEPS, _MOST_OUTCOMES = 128, 250, 2_000_000


def by_case(law: ChainLaw, work: Work, weights: Floats | None = None) -> Atoms | None:
    """The atoms of a batch, with a row of masses for each case, unless they are too many.

    Given the cases' `weights`, it is their mixture as one case, which may have more atoms.
    """
    schedule, most = law.schedule, _MOST_ATOMS * (1 if weights is None else law.blocks)
    chain = PlainChain(schedule, law.gamma, law.horizon, None)
    runs = RunList.opening(schedule.start)
    while runs.step < schedule.steps(law.horizon) and not schedule.finished[runs.state].all():
        following = stepped(chain, runs, _MOST_OUTCOMES, work)
        if following is None or following.sums.shape[1] > most or runs.step == _MOST_STEPS:
            return None
        runs = following
    (low, high), case, mass = runs.sums, runs.state // (schedule.size // law.blocks), runs.mass
    if weights is not None:
        mass, case = mass * weights[case], 0 * case
    chances = sparse.coo_array((mass, (case, runs.which)), (case.max() + 1, len(low))).toarray()
    error = runs.error + 2 * dot_error(int(np.bincount(case).max()) + len(low))
    return Atoms(low, high, chances, math.expm1(error))


@dataclass(frozen=True, eq=False)
class FewValues:
    """Returns that take the same few values in every case. The transform is a matrix product."""

    values: Floats
    chances: Floats  # (cases, values)
    error: float  # of each chance, relative to it

    @staticmethod
    def surrogate(atoms: Atoms, sign: int) -> Surrogate:
        """Each atom is taken at its low end."""
        blur = allowance("batch: rounding of a listed return", sum_up(atoms.high, -atoms.low).max())
        own = FewValues(sign * atoms.low, atoms.mass, atoms.error)
        return Surrogate(own, signed(Range(0.0, float(blur)), sign), float(own.values.max()))

    def cost(self, tilts: int) -> float:
        return 3 * STEP_COST + tilts * len(self.chances) * (4 + len(self.values) / 4)

    def rounding(self, sizes: Any) -> Any:
        """The relative error of a term at arguments of this size. A log is below 750 in size."""
        exponents = allowance("batch: rounding of a listed term", sizes * np.abs(self.values).max())
        return self.error + 8 * EPS * (exponents + 100)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        work.spend(self.cost(4 * len(tilts)))
        top = self.values.max()
        sums = self.chances @ np.exp(np.outer(self.values - top, tilts)) + UNDERFLOW
        return np.log(sums) + top * tilts, self.rounding(tilts)

    def tilted(self, tilt: float, work: Work) -> Line:
        work.spend(self.cost(8))
        top = self.values.max()
        terms = self.chances * np.exp(tilt * (self.values - top))
        sums = terms.sum(axis=1, keepdims=True) + UNDERFLOW
        chances = terms / sums

        def phi(spacing: float, orders: range, negligible: float, work: Work) -> Approximate:
            work.spend(self.cost(len(orders)))
            frequencies = spacing * np.arange(orders.start, orders.stop)
            turns = np.exp(1j * np.outer(self.values, frequencies))
            values = (chances @ turns.view(float)).view(complex)
            return values, 2 * self.rounding(tilt + frequencies)

        return Line(np.log(sums) + top * tilt, phi)


def exposed(transform: Transform, exposure: float) -> Transform:
    """That of the return times an exposure."""
    if isinstance(transform, FewValues):  # Its errors cover the rounding of these products.
        return replace(transform, values=exposure * transform.values)
    return transform if exposure == 1 else Scaled(transform, exposure)
