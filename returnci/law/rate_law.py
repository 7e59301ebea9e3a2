"""The return of a chain in continuous time as a `Law`."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable
from returnci.core.results import Range
from returnci.law import following, heavy_tails, passage, support, traps
from returnci.law.envelope import Atoms
from returnci.law.folding import Folding
from returnci.law.reward_factors import RandomSolves
from returnci.law.stays import Stays, jump_chain
from returnci.law.sums import signed
from returnci.law.tail import Engine, Tail
from returnci.law.transform import Accuracy, Law, Surrogate, Trap
from returnci.model import rate_moments
from returnci.model.chain import Chain
from returnci.model.rates import RateChain
from returnci.model.rewards import RandomRewards
from returnci.numerics import graph, lattice, segments
from returnci.numerics.rounding import affine_up, sum_up
from returnci.numerics.segments import EPS, Floats, Ints
from returnci.numerics.work import OPERATIONS, OverBudget, Work

_DISCOUNT_ERROR = 1e3 * EPS  # Validity: the relative error of a discount, or of its integral.
_ONE_VALUE = 8e3 * EPS  # Width only: ends this near, for their size, are one return.
_JUMP_OUTCOMES = 4  # Speed and width only: a jump is about as dear as so many outcomes of a step.
_LEAST_DISCOUNT = 0.1  # Width only: below it, nothing is claimed of where a cut run ends.
_MARGIN = 1.0001  # Validity: on a computed mean of positive amounts, which has many more digits.


@dataclass(frozen=True, eq=False)
class RateLaw(Law):
    chain: RateChain  # reduced for this horizon
    decay: float  # b, where the discount is exp(-b t)
    horizon: float
    trap: Trap | None = None
    _plans: list[following.Course] = field(default_factory=list, init=False)

    @property
    def total(self) -> bool:
        """Whether only the end of a run limits it."""
        return self.decay == 0 and math.isinf(self.horizon)

    @property
    def outcomes(self) -> int:
        return _JUMP_OUTCOMES * max(1, *(len(each.rate) for each in self.chain.regimes))

    @cached_property
    def stopped(self) -> RateChain:
        if self.trap is None:
            return self.chain
        last, inside = self.chain.last, self.trap.states
        last = replace(last.only(~inside[last.source]), income=last.income * ~inside)
        return replace(self.chain, regimes=(*self.chain.regimes[:-1], last))

    @cached_property
    def without_trap(self) -> "RateLaw":
        return RateLaw(self.stopped, self.decay, self.horizon) if self.trap else self

    @cached_property
    def _moments(self) -> tuple[float, float]:
        if np.isfinite(self.chain.rewards.std[self._paid]).all():
            return rate_moments.moments(self.chain, self.decay, self.horizon)
        return self._mean(self.chain, self.chain.rewards.mean), math.inf

    def _mean(self, chain: RateChain, amounts: Floats) -> float:
        """That of the chain's return, if each row of its rewards paid this amount."""
        if endless := set(amounts[self._paid].tolist()) & {-math.inf, math.inf}:
            return sum(endless)  # NaN if there are both
        chain = replace(chain, rewards=RandomRewards.fixed(amounts))
        return rate_moments.moments(chain, self.decay, self.horizon)[0]

    @cached_property
    def _paid(self) -> Ints:
        """The rows of the rewards that some jump pays."""
        return np.unique(np.hstack([each.paid for each in self.stopped.regimes]))

    def capped(self, sign: int, cap: float, collapse: bool) -> tuple["RateLaw", float]:
        chain = self.stopped
        if not chain.rewards.times(sign).heavy[self._paid].any():
            return self, 0.0
        rewards = chain.rewards.capped(sign, cap, collapse)
        regimes = tuple(replace(each, income=0 * each.income) for each in chain.regimes)
        jumps = replace(chain, regimes=regimes, final=0 * chain.final)
        mean = _MARGIN * self._mean(jumps, rewards.excess(sign))
        return replace(self, chain=replace(self.chain, rewards=rewards)), mean

    @cached_property
    def mean(self) -> float:
        if self.trap:
            return self.trap.sign * math.inf
        return min(max(self._moments[0], self.range.low), self.range.high)

    @cached_property
    def std(self) -> float:
        if self.trap:
            return math.inf
        return 0.0 if self._sure else min(self._moments[1], (self.range.high - self.range.low) / 2)

    @cached_property
    def jumps(self) -> float:
        """The mean number in a run, with each one discounted."""
        chain = self.stopped
        counting = [replace(e, paid=0 * e.paid, income=e.exit * ~e.finished) for e in chain.regimes]
        chain = replace(chain, regimes=tuple(counting), final=0 * chain.final)
        return rate_moments.moments(chain, self.decay, self.horizon)[0]

    @cached_property
    def range(self) -> Range:
        """It takes the best income and the best jumps together, so its ends may be out of reach."""
        return Range(0.0 - self._greatest(-1), self._greatest(1))

    def _greatest(self, sign: int) -> float:
        chain = self.chain
        income = max(float((sign * each.income).max()) for each in chain.regimes)
        steady = self._steady(income, float((sign * chain.final).max()))
        paying = any(each.paid.any() for each in chain.regimes)
        return float(sum_up(steady, self._by_jumps(sign)) if paying else steady) + 0.0

    def _steady(self, income: float, final: float) -> float:
        """The return of one income and one final reward, rounded up."""
        if self.total:
            return math.inf if income > 0 else 0.0
        if self.decay == 0:
            return float(affine_up(income, self.horizon, final))
        flowed = income * -math.expm1(-self.decay * self.horizon) / self.decay
        paid = final * math.exp(-self.decay * self.horizon)
        error = _DISCOUNT_ERROR * (abs(flowed) + abs(paid)) + 1e-200 * (final != 0)
        return flowed + paid + allowance("rates: rounding of a discounted amount", error)

    def _by_jumps(self, sign: int) -> float:
        """The longest path. It may end anywhere if a run may be stopped or discounted."""
        chain, size = self.chain, self.chain.size
        jumps = [np.array([each.source, each.target, each.paid]) for each in chain.regimes]
        source, target, paid = np.hstack(jumps)
        gain = chain.rewards.times(sign).ends[1][paid]
        to_the_end = self.total and len(chain.regimes) == 1 and self.trap is None
        if not gain.any() or math.isinf(gain.max()) or (gain.max() <= 0 and not to_the_end):
            return float(gain.max(initial=0))
        # One more state ends the path.
        stops = np.flatnonzero(np.append(chain.last.finished | (not to_the_end), True))
        order = np.argsort(source := np.append(source, stops), kind="stable")
        parts = np.append(gain, 0 * stops)[order], np.append(target, 0 * stops + size)[order]
        first, start = segments.boundaries(np.bincount(source)), np.append(chain.start, 0)
        paths = Chain(first, np.ones(len(order)), *parts, start, np.arange(size + 1))
        return float(support.greatest_return(paths, 1, 1.0, math.inf)[start > 0].max())

    @cached_property
    def _sure(self) -> bool:
        low, high = self.range.low, self.range.high
        return high - low <= (0 if self.unit else _ONE_VALUE * abs(low)) < math.inf

    @cached_property
    def unit(self) -> float | None:
        chain = self.chain
        if self.decay or chain.rewards.scale.any() or any(e.income.any() for e in chain.regimes):
            return None
        return lattice.binary_unit(np.append(chain.rewards.shift, chain.final))

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        return Atoms.one(self.range) if self._sure else None

    @cached_property
    def atom(self) -> Atoms:
        """That of the runs which keep the likeliest start's income and are paid at no jump."""
        chain, start = self.chain, int(self.chain.start.argmax())
        income, final = float(chain.last.income[start]), float(chain.final[start])
        income *= math.isfinite(self.horizon)
        kept, mass = chain.last.income == income, 0.0
        if chain.start[kept].any():
            with suppress(NotApplicable):  # The atom only narrows the bounds.
                mass = self._unchanged(kept, 1.0 * (chain.final == final))
        low, high = 0.0 - self._steady(-income, -final), self._steady(income, final)
        return Atoms(np.array([low]), np.array([high]), np.array([max(mass, 0.0)]), 0.0)

    def _unchanged(self, kept: segments.Mask, counted: Floats) -> float:
        """A lower bound on the chance of keeping to these states, by jumps that pay nothing."""
        time, last = self.horizon, self.chain.last
        if math.isinf(time):  # From then on, such a run must get to a finished state.
            keeps = (last.paid == 0) & kept[last.source]
            free, leak = last.only(keeps), last.by_state(last.rate * ~keeps)
            over = last.finished | ~graph.leading_to(free.edges, last.finished)
            entering = free.by_state(free.rate * last.finished[free.target])
            found = rate_moments.totals(free, entering, leak, over)
            counted = np.maximum(found.values - found.error_bound - 8 * EPS, last.finished)
            time = last.begin
        flow = following.reached(self.chain, kept, time, Work(OPERATIONS), unpaid=True)
        return following.chance(flow, counted[kept]).low

    def chance_of_extreme(self, sign: int) -> float:
        if self.trap and sign == self.trap.sign:
            return self.trap.chance.low
        place = signed(Range(self.atom.low[0], self.atom.high[0]), sign)
        return float(self.atom.mass[0]) * (place.high >= signed(self.range, sign).high)

    def engines(self, tails: Mapping[int, Tail], tolerance: float) -> list[Engine]:
        found: list[Engine] = [Folding(self, tails, tolerance)]
        if self.total and passage.suits(self.chain):
            trapped = self.trap.chance.high if self.trap else 0.0
            found.append(passage.Passage(self.chain, trapped))
        return found

    @cached_property
    def _stays(self) -> Stays:
        return Stays(self.chain.last, self.chain.start)

    def _plan(self, accuracy: Accuracy, work: Work) -> following.Course:
        for plan in self._plans:
            if plan.suits(accuracy):
                return plan
        trapped = self.trap.states if self.trap else np.zeros(self.chain.size, dtype=bool)
        plan = following.plan(self.stopped, self.decay, self.horizon, trapped, accuracy, work)
        self._plans.append(plan)
        return plan

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        chain, paid = self.chain, self.chain.rewards.times(sign)
        if math.isinf(accuracy.far) or self.trap or not paid.heavy[self._paid].any():
            return self._whole(sign, accuracy, work)
        # A run that is cut ends high if no jump loses, and if its discount cannot fall far.
        least = math.exp(-self.decay * self.horizon) * (1 - _DISCOUNT_ERROR) if self.decay else 1.0
        income, final = (float((-sign * each).max()) for each in (chain.last.income, chain.final))
        losses = self._steady(max(income, 0.0), max(final, 0.0))
        if least < _LEAST_DISCOUNT or paid.ends[0][self._paid].min() < 0:
            least, losses = 1.0, 1e300
        usual = float(paid.likely(heavy_tails.UNLUCKY)[0].max())

        def without(cap: float) -> Surrogate:
            # No reward is cut whole, since its mean bounds what comes after a discount has faded.
            rewards = paid.cut(max(cap / least, usual), heavy_tails.UNLUCKY).times(sign)
            return replace(self, chain=replace(chain, rewards=rewards))._whole(sign, accuracy, work)

        found = heavy_tails.without_far(without, lambda _: losses, accuracy, work)
        return found or self._whole(sign, accuracy, work)

    def _whole(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        chain, top = self.chain, signed(self.range, sign).high
        if self.total and len(chain.regimes) == 1:
            if 8 * (stays := self._stays).cost > work.left:
                raise OverBudget("solving this chain is past the work budget. Raise `budget`.")
            rewards = chain.rewards.times(sign)
            left_out = max(accuracy.mass, 1e-240) / 2 * bool(chain.rewards.scale.any())
            tiny = left_out and max(left_out / (1 + _MARGIN * self.jumps), 1e-260)
            transform = RandomSolves(stays, rewards, stays.paid, sign * stays.stay, tiny)
            found = Surrogate(transform, Range(0.0, 0.0), top, left_out)
            lost = self.trap.chance if self.trap else Range(0.0, 0.0)
        else:
            plan = self._plan(accuracy, work)
            whole = plan.time == self.horizon and not plan.transform.potential.any()
            top = top + _DISCOUNT_ERROR * abs(top) + plan.shift if whole else math.inf
            timed, lost = replace(plan.transform, sign=sign), plan.trapped
            found = Surrogate(timed, Range(-plan.shift, plan.shift), top, plan.unfinished)
        if self.trap is None or sign != self.trap.sign:
            return found
        lost = allowance("rates: the trapped runs", lost, Range(0.0, 0.0))
        return replace(found, cut=lost.high, cut_above=partial(np.full_like, fill_value=lost.low))


def law(chain: RateChain, decay: float, horizon: float) -> RateLaw:
    chain = chain.reduced(horizon)
    last = chain.last
    if decay or math.isfinite(horizon) or not last.trapped.any():
        return RateLaw(chain, decay, horizon)
    every, start = np.ones(chain.size, dtype=bool), chain.start
    if last.begin > 0:
        flow = following.reached(chain, every, last.begin, Work(OPERATIONS))
        start = flow.mass[1] / flow.mass[1].sum()
    inside, (low, high) = last.trapped[last.source], chain.rewards.ends
    amounts = np.r_[last.income[last.trapped], low[last.paid[inside]], high[last.paid[inside]]]
    way = 1.0 if amounts.max() > 0 else -1.0
    marked = jump_chain(last, start, way * last.pays[last.source], way * last.pays)
    if amounts.min() < 0 < amounts.max() or (trap := traps.find(marked)) is None:
        raise NotApplicable(
            "the return diverges: a run can go on earning for ever. Set a finite horizon or a "
            "gamma below 1, or list the states that end a run under `terminal`.",
            "gamma",
        )
    return RateLaw(chain, decay, horizon, trap)
