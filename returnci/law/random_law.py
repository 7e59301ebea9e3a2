"""The return of a chain whose rewards are drawn afresh, as a `Law`.

It is no `ChainLaw`, so that of the engines of `sharp` only the transform works on it.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.core.results import Range
from returnci.law import support
from returnci.law.chainlaw import ChainLaw
from returnci.law.envelope import Atoms
from returnci.law.heavy_tails import UNLUCKY, without_far
from returnci.law.recursion import ChainTransform
from returnci.law.reward_factors import RandomPhase, RandomSolves
from returnci.law.reward_transforms import Found
from returnci.law.transform import Accuracy, Law, Surrogate, Transform
from returnci.model import moments
from returnci.model.chain import Chain
from returnci.model.rewards import RandomRewards
from returnci.model.schedule import Schedule, visited
from returnci.numerics import lattice, segments
from returnci.numerics.discount import discounted_steps, fading_steps
from returnci.numerics.rounding import sum_up
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import OverBudget, Work

_MEAN_ERROR = 1e-6  # Validity: more than the relative error of a mean of positive rewards.
_BLOCKS = 8  # Validity: the discount after so many doubling blocks, 2^-255, outweighs any reward.
_MARGIN = 1.001  # Validity: it covers the blocks after those, and the rounding of their sum.
_FAINT = 1e-200  # Validity: a discount that underflows, times any likely reward, is less.
_SHUNNED = 1e4  # Width only: a multiple of the greatest fixed reward.
_CAPS, _CUTS = 10, 60  # Width only: so many halvings of the discount each get a cap of their own.

ByRow = Callable[[RandomRewards], Any]


@dataclass(frozen=True, eq=False)
class RandomLaw(Law):
    schedule: Schedule  # with no final reward. Its rewards are rows of the tables.
    tables: tuple[RandomRewards, ...]  # one for each phase, whose row 0 pays nothing
    gamma: float
    horizon: float
    trimmed: bool = False  # whether it is `capped`, so that no reward needs to be cut

    @staticmethod
    def of(schedule: Schedule, table: RandomRewards, gamma: float, horizon: float) -> "RandomLaw":
        """A final reward becomes one more step. A row that no run can be paid pays nothing."""
        later = schedule.until(horizon).later
        later += ((int(horizon), schedule.closing),) if schedule.closing else ()
        whole, steps = Schedule(schedule.first, later), schedule.steps(horizon)
        paid, possible, stops = np.zeros(len(table)), whole.start > 0, [*whole.begins[1:], steps]
        for chain, begin, stop in zip(whole.chains, whole.begins, stops, strict=True):
            acting, possible = visited(chain, possible, stop - begin)
            paid[chain.reward[segments.spread_out(acting, chain.first)].astype(np.intp)] = 1
        return RandomLaw(whole, (table.times(paid),) * len(stops), gamma, steps)

    def remade(self, make: Callable[[Chain, RandomRewards], Chain]) -> Schedule:
        pairs = list(zip(self.schedule.chains, self.tables, strict=True))
        made = {pair: make(*pair) for pair in dict.fromkeys(pairs)}
        (_, first), *later = zip(self.schedule.begins, map(made.__getitem__, pairs), strict=True)
        return Schedule(first, tuple(later))

    def _paying(self, amounts: ByRow) -> Schedule:
        """With a fixed amount for each row. One that is not finite pays nothing."""
        own = {table: np.nan_to_num(amounts(table), posinf=0, neginf=0) for table in {*self.tables}}
        return self.remade(lambda c, table: replace(c, reward=own[table][c.reward.astype(np.intp)]))

    def _all(self, amounts: ByRow) -> Floats:
        """Those of the rows of all the tables."""
        return np.hstack([amounts(table) for table in dict.fromkeys(self.tables)])

    def _total(self, amounts: ByRow, gamma: float) -> tuple[float, float]:
        """The mean and the standard deviation of the return, if each row paid its amount."""
        paid = self._all(amounts)
        if np.isinf(paid).any() or not paid.any():
            return sum(paid[np.isinf(paid)].tolist(), 0.0), math.inf if paid.any() else 0.0
        schedule, last = self._paying(amounts), None
        if math.isinf(self.horizon):
            values = schedule.last.equation(gamma).exact().values
            last = moments.infinite_moments(schedule.last, gamma, values)
        return moments.walked_moments(schedule, gamma, self.horizon, last).at(schedule.start)

    @cached_property
    def _of_means(self) -> tuple[float, float]:
        return self._total(lambda table: table.mean, self.gamma)

    @property
    def mean(self) -> float:
        """NaN if rewards of both signs have infinite means."""
        return self._of_means[0]

    @cached_property
    def std(self) -> float:
        """By the law of total variance, given the outcomes."""
        unit = float(self._all(lambda table: table.std).max())
        if unit in (0, math.inf):
            return max(unit, self._of_means[1])
        within = self._total(lambda table: (table.std / unit) ** 2, self.gamma**2)[0]
        return math.hypot(self._of_means[1], unit * math.sqrt(max(within, 0)))

    @cached_property
    def range(self) -> Range:
        low = self._greatest(-1, lambda table: table.ends[0])
        high = self._greatest(1, lambda table: table.ends[1])
        return Range(0.0 - low, high)

    def _greatest(self, sign: int, amounts: ByRow) -> float:
        if np.isinf(self._all(amounts)).any():
            return math.inf
        best = support.greatest_return(self._paying(amounts), sign, self.gamma, self.horizon)
        return float(best[self.schedule.start > 0].max())

    @cached_property
    def unit(self) -> float | None:
        counts = (each.counts for table in {*self.tables} for each, _ in table.groups())
        if self.gamma < 1 or not all(counts):
            return None
        return lattice.binary_unit(self._all(lambda table: np.append(table.shift, table.scale)))

    @cached_property
    def atom(self) -> Atoms | None:
        """The runs that draw nothing, if they are most. They are at least 1 less the mean draws."""
        if math.isinf(self.horizon) and not self.schedule.last.finishes:
            return None
        draws = self._total(lambda table: (table.law >= 0) * 1.0, 1.0)[0]
        draws = padded("rewards: the error of the mean draws", draws, 1, _MEAN_ERROR, EPS)
        if not draws < 0.5:
            return None
        low, high = (self._greatest(sign, partial(_undrawn, sign)) for sign in (-1, 1))
        if math.isinf(low) or math.isinf(high):  # They go round a loop that pays.
            return None
        return Atoms(np.array([0.0 - low]), np.array([high]), np.array([1 - draws]), 0.0)

    def chance_of_extreme(self, sign: int) -> float:
        """That of the runs with fixed rewards alone, if they attain it."""
        schedule = self._paying(lambda table: table.usual)
        best = support.greatest_return(schedule, sign, self.gamma, self.horizon)
        end = self.range.high if sign > 0 else -self.range.low
        if not math.isclose(best[schedule.start > 0].max(), end, rel_tol=1e-11):
            return 0.0
        return support.chance_of_greatest(schedule, sign, self.gamma, self.horizon, best)

    def _staged(
        self, count: int, change: Callable[[RandomRewards, float], RandomRewards]
    ) -> "RandomLaw":
        """The tables change whenever the discount has halved, up to `count` times.

        `change` is given the least discount at which its table holds, which may be 0.
        """
        old, length = self.schedule, fading_steps(self.gamma, 0.5) if self.gamma < 1 else 0
        marks = sorted({length * k for k in range(count + 1) if length * k < self.horizon})
        stops = [*marks[1:], self.horizon]
        begins = sorted({*marks, *old.begins})
        keys = [
            (self.tables[bisect_right(old.begins, t) - 1], stops[bisect_right(marks, t) - 1])
            for t in begins
        ]
        made = {key: change(key[0], self.gamma ** (key[1] - 1)) for key in dict.fromkeys(keys)}
        schedule = Schedule(old.first, tuple((t, old.at(t)) for t in begins[1:]))
        return replace(self, schedule=schedule, tables=tuple(made[key] for key in keys))

    def capped(self, sign: int, cap: float, collapse: bool) -> tuple["RandomLaw", float]:
        if not self._all(lambda table: table.times(sign).heavy).any():
            return self, 0.0

        def change(table: RandomRewards, discount: float) -> RandomRewards:
            return table.capped(sign, cap / max(discount, 2.0 ** -(_CAPS + 1)), collapse)

        law = replace(self._staged(_CAPS, change), trimmed=True)
        mean = law._total(lambda table: table.excess(sign), self.gamma)[0]
        return law, padded("rewards: the error of the mean excess", mean, 1, _MEAN_ERROR, 1e-300)

    @cached_property
    def _rows(self) -> ChainLaw:
        """That of the row numbers, which tells how long runs are and what equations they make."""
        blank: Any = None  # Neither needs its moments or its range.
        return ChainLaw(self.schedule, self.gamma, self.horizon, blank, blank, blank)

    @cached_property
    def _negated(self) -> "RandomLaw":
        return self._staged(0, lambda table, _: table.times(-1.0))

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        """Long runs or late rewards, and what the bins leave out, each get half of the mass."""
        each = replace(accuracy, mass=accuracy.mass / 2)
        law = self if sign > 0 else self._negated
        cutting = accuracy.far < math.inf and not self.trimmed
        loses = bool((law._all(lambda table: table.ends[0]) < 0).any())
        rest = law._rest(each.mass) if self.gamma < 1 else Range(0.0, 0.0)
        steps, unfinished = self._length(rest, each, cutting and loses, work)
        fade, lost = 0.0, allowance("rewards: the runs that are cut short", unfinished or 0.0)
        if unfinished is None and steps < self.horizon:
            fade = allowance("rewards: the rest of a cut horizon", self.gamma**steps)
            lost = allowance("rewards: large rewards after the cut", each.mass)
        faint = allowance("rewards: a discount that underflows", _FAINT)
        low, high = (fade * end if fade else 0.0 for end in (rest.low, rest.high))
        shift = Range(low - faint, high + faint)
        greatest = float(sum_up(law.range.high, -shift.low))
        if unfinished and loses:  # A run that is cut short may have had losses still to come.
            greatest = math.inf
        timeless = self._rows.timeless
        draws = timeless.equation(1.0).duration if timeless and math.isinf(steps) else steps
        tiny = each.mass / max(draws, 1)

        def of(run: RandomLaw) -> Surrogate:
            binned = any(table.binned for table in {*run.tables})
            left_out = allowance("rewards: the draws that bins leave out", each.mass * binned)
            found = run._transform(self._rows, steps, tiny)
            return Surrogate(found, shift, greatest, float(sum_up(lost, left_out)))

        if not cutting:
            return of(law)

        def without(cap: float) -> Surrogate:
            def change(table: RandomRewards, discount: float) -> RandomRewards:
                return table.cut(cap / discount, UNLUCKY) if discount > 1e-100 else table

            return of(law._staged(_CUTS, change))

        losses = partial(law._losses, steps) if loses else lambda _: 0.0
        return without_far(without, losses, accuracy, work) or of(law)

    def _losses(self, steps: float, chance: float) -> float:
        """Whatever its outcomes, a run's rewards lose more only with this probability.

        Half of it is for a loss above `most`, and half for Chernoff's bound on the sum of the rest.
        """
        if math.isinf(steps):
            return math.inf
        level = chance / 2 / allowance("rewards: a union over losses", steps, 1)
        levels = np.append(0.25 ** np.arange(1, -math.log(level, 4)), level)
        lows = self._all(lambda table: [table.likely(at)[0] for at in levels]).min(axis=1)
        sizes, length = np.maximum(-lows, 0), discounted_steps(self.gamma, steps)
        most, mean = sizes[-1], length * (sizes @ np.append(1, levels[:-1]))
        found, needed = max(most, math.e * mean), most * math.log(2 / chance)
        while found < length * most and found * math.log(found / mean / math.e) < needed:
            found *= 1.1
        return float(min(found, length * most))

    def _rest(self, mass: float) -> Range:
        """The discounted rewards from any step on lie here, except with this probability.

        Block j has the steps of 2^j halvings of the discount, and a share 2^-(j + 1) of the mass.
        """
        length, low, high = fading_steps(self.gamma, 0.5), 0.0, 0.0
        for j in range(_BLOCKS):
            level = mass / 2 / allowance("rewards: a union over late steps", length * 4**j * 2, 1)
            least, most = self._all(partial(RandomRewards.likely, level=level))
            weight = 2.0 ** (1 - 2**j) / (1 - self.gamma) * _MARGIN
            low, high = low + weight * min(least.min(), 0), high + weight * max(most.max(), 0)
        return Range(float(low), float(high))

    def _length(
        self, rest: Range, accuracy: Accuracy, stepping: bool, work: Work
    ) -> tuple[float, float | None]:
        """As `ChainLaw.length`, but infinite if solves do better. `stepping` is worth more work."""
        rows, spread = self._rows, min((rest.high - rest.low) * (1 - self.gamma), 1e290)
        if not (rows.timeless and rows.solvable(work)):
            return rows.length(spread, accuracy, work)
        with suppress(OverBudget):
            allowed = max(4 * rows.system.cost, stepping * work.left / 100)
            return rows.length(0, accuracy, Work(allowed))
        return math.inf, None

    def _transform(self, rows: ChainLaw, steps: float, tiny: float) -> Transform:
        if math.isinf(steps):
            return RandomSolves(rows.system, self.tables[0], rows.system.reward, 0.0, tiny)
        known: dict[object, Found] = {}
        spans, phases = self.schedule.spans(self.horizon, steps), []
        for (chain, begin, stop), table in zip(spans, self.tables, strict=False):
            discounts = self.gamma ** np.arange(begin, stop, dtype=float)
            phases.append(RandomPhase(chain.step, discounts, 1, 0, table, tiny, int(steps), known))
        return ChainTransform(self.schedule.start, phases)


def _undrawn(sign: int, table: RandomRewards) -> Floats:
    """Any amount would do for a random reward. This one keeps its runs from setting the end."""
    return np.where(table.law < 0, table.shift, -sign * _SHUNNED * np.abs(table.shift).max())
