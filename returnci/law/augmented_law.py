"""The law of an augmented chain's return, and bounds on both of its tails.

One pass over cells bounds one tail at one point. A particle estimate says where to look, and the
passes get finer until they answer or the budget runs out.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.core.errors import NotApplicable
from returnci.core.results import Range
from returnci.core.settings import SIGNS, Side
from returnci.law.augmented_cells import CellPass, TailPayoff
from returnci.law.augmented_chain import AugmentedChain
from returnci.law.cdf import LOOSE, Bounded, CdfBounds, Quantiles
from returnci.law.envelope import Atoms, Envelope
from returnci.law.listing import MOST_RUNS, RETURN_COST, RunList, advance
from returnci.law.particles import Particles, moments, particles
from returnci.law.transform import Accuracy, Law, Surrogate
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import OPERATIONS, Work

# Speed and width only: the outcomes of a step, and the work, for the runs that are always listed;
# the outcomes of a step in the search for all the atoms off a lattice; and the work and
# the neglected probability of a rough estimate.
_FEW, _FEW_WORK = 1 << 14, 1e8
_MANY = 1 << 19
_ROUGH_SHARE, _ROUGH_MASS = 0.005, 1e-9
_LONGER = 0.01  # Figures only: the share of runs that may outlast one.

NO_TRANSFORM = "the policy looks at the return so far, so the run is no Markov chain on the states."
# Speed and width only: these steer the search, and every pass holds.
_ATOMS_SHARE, _PARTICLES_SHARE, _NEGLIGIBLE = 0.3, 0.05, 1e-7
_ROUNDS, _STRIDES, _STALLS, _OUTLINE_POINTS = 16, 20, 3, 16
_PASSES = 5  # The first round of a search leaves work for so many of its passes.
_LEAST_SHARE = 0.25  # of a tail's work, for a CVaR, whose passes serve nothing else
_SAVING = 0.8  # A coarser pass is worth it if it costs at most this share.
_FINE = 1e-4  # Only passes finer than this share of the width can show that refining is idle.
_CHEAP = 0.01  # Once a question is decided, a pass may take this share of the budget.


@dataclass(frozen=True, eq=False)
class AugmentedLaw(Law):
    chain: AugmentedChain

    @cached_property
    def runs(self) -> RunList:
        """Every run, for the first steps. The cells take over from there."""
        return advance(self.chain, RunList.opening(self.chain.mdp.start), _FEW, 0, Work(_FEW_WORK))

    @cached_property
    def crude(self) -> Atoms:
        """The listed runs, with all that each run can still earn."""
        return self.runs.without(self.chain, np.ones(len(self.runs.mass), dtype=bool)).atoms()

    @cached_property
    def range(self) -> Range:
        return Range(float(self.crude.low.min()) + 0.0, float(self.crude.high.max()) + 0.0)

    def rough(self, budget: float) -> Particles:
        """An estimate that is good enough for the moments."""
        work = Work(budget * OPERATIONS)
        return particles(self.chain, self.runs, _ROUGH_MASS, _ROUGH_SHARE, work)

    @cached_property
    def _rough(self) -> Particles:
        return self.rough(1.0)

    @property
    def mean(self) -> float:
        return self._rough.mean

    @property
    def std(self) -> float:
        return self._rough.std

    @property
    def usual_steps(self) -> int:
        """About how long the longer runs last."""
        runs = RunList.opening(self.chain.mdp.start)
        return len(particles(self.chain, runs, _LONGER, _ROUGH_SHARE, Work(OPERATIONS)).windows) - 1

    @property
    def unit(self) -> float | None:
        return self.chain.unit

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        most = MOST_RUNS if self.unit else _MANY
        if not self.unit and not self.chain.can_stop:  # Then a list hardly ever gets shorter.
            steps = self.chain.longest - self.runs.step
            most = min(most, max(_FEW, int(work.left / (1.5 * RETURN_COST * max(steps, 1)))))
        runs = advance(self.chain, self.runs, most, negligible, work)
        return runs.atoms(negligible) if runs.complete else None

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        raise NotApplicable(NO_TRANSFORM)


class CellBounds(CdfBounds):
    """In place of the engines, passes over cells refine the envelopes, on each tail's work."""

    law: AugmentedLaw

    def __init__(self, law: AugmentedLaw, alpha: float, tolerance: float, budget: float) -> None:
        super().__init__(law, alpha, tolerance, budget, list_atoms=False)
        self._found: dict[Side, Quantiles] = {}
        for sign, tail in self._tails.items():
            tail.learn(law.crude.envelope(sign))

    @cached_property
    def atoms(self) -> Atoms | None:
        negligible = min(1e-18, 1e-9 * self.alpha)
        atoms = self.law.atoms(negligible, Work(_ATOMS_SHARE * self._budget * OPERATIONS))
        if atoms is not None:
            for sign, tail in self._tails.items():
                tail.learn(atoms.envelope(sign))
        return atoms

    def shortfall(self, starved: bool) -> str:
        if self.atoms is not None or starved:
            return super().shortfall(starved)
        return (
            "More work would not help: the return has an atom there, or a likely return so far "
            "lies on an `earned` of the policy, to rounding."
        )

    @cached_property
    def particles(self) -> Particles:
        law, work = self.law, Work(self._budget * OPERATIONS)
        return particles(law.chain, law.runs, _NEGLIGIBLE * self.alpha, _PARTICLES_SHARE, work)

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation. Without the atoms they are estimates."""
        if (atoms := self.atoms) is None:
            return self.particles.mean, self.particles.std
        return moments(atoms)

    def chernoff(self, sign: int) -> float:
        raise NotApplicable(NO_TRANSFORM)

    def quantiles(self, side: Side) -> Quantiles:
        if side not in self._found:  # The work is spent, so a second search would only lose `met`.
            self._found[side] = self._quantiles(SIGNS[side])
        return self._found[side]

    def _quantiles(self, asked: tuple[int, ...]) -> Quantiles:
        levels, tolerance = self._levels(asked), self._tolerance
        for sign in levels if self.atoms is None else ():
            width = sum(s * self.particles.end(s, levels[s]) for s in (-1, 1))
            width = width if width > 0 else self._width()
            share = tolerance / len(asked) if sign in asked else max(tolerance, LOOSE / 8)
            self._close_in(sign, levels[sign], share * width / (1 + tolerance + LOOSE / 4))
        return self._read(levels, asked)

    def tighten(self, sign: int, level: float, resolution: float, gap: float) -> bool:
        if self.atoms is not None:
            return False
        known = self._tails[sign].envelope.quantile(level)
        return self._close_in(sign, level, min(resolution, (known.high - known.low) / 2))

    def _close_in(self, sign: int, level: float, wanted: float) -> bool:
        """Bring the ends of a quantile of sign times the return so near. False if they are not."""
        tail, centre = self._tails[sign], sign * self.particles.end(sign, level)
        passes = self._finer(TailPayoff(sign, sign * centre, 1), 0.6 * wanted, 2)
        known = tail.envelope.quantile(level)
        while not known.high - known.low <= wanted and (each := next(passes, None)):
            strides = max(0.49 * wanted, 0.6 * each.resolution) * 1.5 ** np.arange(_STRIDES)
            for way in (1, -1):  # Move out from the centre until a pass proves an end there.
                for x in (centre + way * strides).tolist():
                    if known.low < x < known.high:
                        self._learn(each, sign * x, way)
                        known = tail.envelope.quantile(level)
                    proved = known.high <= x if way > 0 else known.low >= x
                    if proved or tail.work.left < -self._selector.each_tail * _PARTICLES_SHARE:
                        break
            if known.high - known.low < math.inf:
                centre = (known.low + known.high) / 2
        return known.high - known.low <= wanted

    def _finer(self, payoff: TailPayoff, resolution: float, factor: float) -> Iterator[CellPass]:
        """Ever finer passes, from this resolution or the finest that the work left allows."""
        law, tail = self.law, self._tails[payoff.sign]
        each = CellPass(law.chain, law.runs, self.particles, payoff, resolution)
        while each.cost * _PASSES > tail.work.left and each.resolution < self._width() / 2:
            coarser = replace(each, resolution=2 * each.resolution)
            if coarser.cost > _SAVING * each.cost and each.cost * 2 <= tail.work.left:
                break
            each = coarser
        for _ in range(_ROUNDS):
            if each.cost * 2 > tail.work.left:
                tail.starved = True
                return
            yield each
            if each.exhausted:
                return
            finer = replace(each, resolution=each.resolution / factor)
            if finer.cost * 2 > tail.work.left:
                finer = replace(each, resolution=each.resolution / 2)
            each = finer

    def _run(self, like: CellPass, x: float, way: int) -> float:
        """The bound on the mean payoff at x, from above for `way` 1 and from below for -1."""
        each = replace(like, payoff=like.payoff._replace(x=x, way=way))
        self._tails[each.payoff.sign].work.spend(each.cost)
        return way * (math.inf if each.cost == math.inf else each.bound())

    def _learn(self, like: CellPass, x: float, *ways: int) -> None:
        """A pass bounds P(sign R > sign x), which from below is kept as >= the next float."""
        sign, none = like.payoff.sign, np.zeros(0)
        for way in ways:
            at, chance = np.array([sign * x]), np.array([self._run(like, x, way)])
            above, below = (at, chance, none, none), (none, none, np.nextafter(at, np.inf), chance)
            self._tails[sign].learn(Envelope.of(*(above if way > 0 else below)))

    def probability(
        self, sign: int, x: float, against: float | None = None, share: float = 1.0
    ) -> tuple[Range, bool]:
        self.allow(2 * share)  # Only one tail works.
        listed, x = self.atoms is not None, self._between_returns(sign, x)
        low, high, _, met = self._known(sign, x)
        stalls = 0
        for each in () if listed else self._finer(TailPayoff(sign, x, 1), self._width() / 64, 4):
            if against is None or not low <= against < high:
                dear = against is not None and each.cost > _CHEAP * self._budget * OPERATIONS
                if met or dear or stalls >= _STALLS:
                    break
            before = high - low
            self._learn(each, x, 1, -1)
            low, high, _, met = self._known(sign, x)
            idle = high - low > 0.95 * before and each.resolution <= _FINE * self._width()
            stalls = stalls + 1 if idle else 0
        return Range(low, high), met

    def probabilities(self, sign: int, points: Sequence[float]) -> list[Bounded]:
        """Each point may spend an equal part of the work that the earlier ones left."""
        waiting, left, starved = sorted(set(points)), 1.0, {}
        for count, x in zip(range(len(waiting), 0, -1), waiting, strict=True):
            self.probability(sign, x, share=max(left, 0) / count)
            left, starved[x] = left - self.spent / 2, self.out_of_work
        known = [(x, *self._known(sign, self._between_returns(sign, x))) for x in points]
        return [Bounded(Range(a, b), met, starved[x] and not met) for x, a, b, _, met in known]

    def mean_of_top(self, sign: int, mass: float, tolerance: float) -> tuple[Range, bool]:
        """The mean of the highest `mass` of sign times the return, and if it is near enough.

        That is the least value of x + E max(sign R - x, 0) / mass, which the quantile attains.
        """
        tail = self._tails[sign]
        ends = [s * self.particles.end(s, min(mass, 0.05)) for s in (-1, 1)]
        wanted, low, high = tolerance * (sum(ends) or self._width()), -math.inf, math.inf
        tail.work.left = max(tail.work.left, _LEAST_SHARE * self._selector.each_tail)
        kept = tail.work.left / 2
        tail.work.spend(kept)
        self._close_in(sign, mass, wanted / 2)
        tail.work.left, tail.starved = max(tail.work.left, 0) + kept, False
        known = tail.envelope.quantile(mass)
        x = known.high if math.isfinite(known.high) else sign * self.particles.end(sign, mass)
        # From the quantile up to x, the slope is 1 - P(sign R > y) / mass, and so at most 1.
        fall = allowance("augmented: a CVaR away from its quantile", known.high - known.low)
        for each in self._finer(TailPayoff(sign, sign * x, 1, excess=True), wanted / 2.5, 2):
            most, least = (max(self._run(each, sign * x, way), 0) / mass for way in (1, -1))
            before = high - low
            low = max(low, known.low, _sum_of((x, least, -fall), -1))
            high = min(high, _sum_of((x, most), 1))
            if high - low <= wanted or high - low >= 0.9 * before:
                break
        return Range(low, high), high - low <= wanted

    def _width(self) -> float:
        size = max(abs(self.particles.mean), self.law.chain.largest_reward, 1e-100)
        return max(4 * self.particles.std, 1e-6 * size)

    def outline(self, points: Floats) -> tuple[Floats, Floats]:
        if self.atoms is None:
            span, step = float(points[-1] - points[0]), len(points) // _OUTLINE_POINTS
            for x in points[step // 2 :: step].tolist():
                self.allow(_PASSES / _OUTLINE_POINTS)
                passes = self._finer(TailPayoff(-1, x, 1), span / _OUTLINE_POINTS / 2, 2)
                if each := next(passes, None):
                    self._learn(each, x, 1, -1)
        return self.beyond(-1, points)


def _sum_of(terms: tuple[float, ...], way: int) -> float:
    """Of a few terms that were each rounded once, from above (`way` 1) or below (-1)."""
    size = sum(map(abs, terms))
    return padded("augmented: rounding of a CVaR", sum(terms), way, absolute=8 * EPS * size)
