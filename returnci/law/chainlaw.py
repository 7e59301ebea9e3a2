"""The return of a chain as a `Law`. Its transform is computed by steps, solves or powers.

The choice among the three affects only width and time.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.law import jumps, paid_once, powers, solves, support
from returnci.law.envelope import Atoms
from returnci.law.listing import PlainChain, ReturnToGo
from returnci.law.recursion import ChainTransform, Phase
from returnci.law.transform import Accuracy, Law, Surrogate
from returnci.model import occupancy
from returnci.model.chain import Chain, restricted, restricted_to_reachable
from returnci.model.moments import Moments
from returnci.model.schedule import Schedule
from returnci.numerics import elimination, segments
from returnci.numerics.discount import STEPS_ERROR, discounted_steps, fading_steps
from returnci.numerics.kernel import EXP_COST
from returnci.numerics.rounding import sum_error
from returnci.numerics.segments import EPS, Floats, Mask
from returnci.numerics.work import STEP_COST, OverBudget, Work, too_long

# Validity: a discount that underflows (1e-308) times a reward (1e100) over 1e6 steps is less.
_UNDERFLOW = 1e-200
# Speed and width only.
_SHORT_RUN, _LONG_RUN = 1_500, 10_000  # steps, past which solves and powers are considered
_MOST_UNROLLED = 500_000  # outcomes
_ONE_PASS = 20_000  # outcomes, past which a reward that is paid once is not listed step by step
_TILTS = 20  # about those of a pass


@dataclass(frozen=True, eq=False)
class ChainLaw(Law):
    schedule: Schedule
    gamma: float
    horizon: float
    moments: Callable[[], Moments]  # The range alone does not need them.
    least: Floats  # the possible returns, by start state
    greatest: Floats
    # If set, the chain is a batch as in `ChainTransform`. Only `range` and `surrogate` then serve.
    blocks: int = 0

    @property
    def chain(self) -> Chain:
        """That of the first step: unless `schedule.stationary`, it is not the whole run."""
        return self.schedule.first

    def only(self, blocks: Mask) -> "ChainLaw":
        """The batch of these blocks."""
        run, whole = self.schedule, self.moments
        kept = np.repeat(blocks, run.size // self.blocks)
        later = tuple((step, restricted(chain, kept)) for step, chain in run.later)
        final = None if run.final is None else run.final[kept]
        return replace(
            self,
            schedule=Schedule(restricted(run.first, kept), later, final),
            moments=lambda: Moments(whole().mean[kept], whole().std[kept]),
            least=self.least[kept],
            greatest=self.greatest[kept],
            blocks=int(blocks.sum()),
        )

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

    @property
    def outcomes(self) -> int:
        return len(self.chain.reward)

    @cached_property
    def unit(self) -> float | None:
        return support.exact_unit(self.schedule, self.gamma)

    @cached_property
    def timeless(self) -> Chain | None:
        """At gamma = 1 with no horizon, one chain with this return, unless it would be too large.

        The step then plays no part, on which the levels and the solves rest.
        """
        if self.gamma < 1 or math.isfinite(self.horizon):
            return None
        if self.schedule.later:
            return None if self.blocks else _unrolled(self.schedule)
        return self.chain

    @cached_property
    def _timeless_range(self) -> tuple[Floats, Floats]:
        """`least` and `greatest` by the states of that chain."""
        assert self.timeless is not None
        if not self.schedule.later:
            return self.least, self.greatest
        return support.possible(self.timeless, 1.0, math.inf)

    def atoms(self, negligible: float, work: Work) -> Atoms | None:
        schedule, possible = self.schedule, self.range
        if self._agree(np.array(possible.low), np.array(possible.high)):
            return Atoms.one(possible)
        large = self.timeless and len(self.timeless.reward) > _ONE_PASS
        if self.timeless and large and (found := paid_once.law_of(self.timeless)):
            return found
        future = None
        if math.isinf(self.horizon):
            future = ReturnToGo(*self.last_range, self._agree(*self.last_range))
        again = Work(work.left / 2)
        found = PlainChain(schedule, self.gamma, self.horizon, future).atoms(negligible, work)
        if found is None and self.timeless and (opened := _without_loops(self.timeless, again)):
            shorter = Schedule(opened[0])
            inexact = allowance("atoms: loops that pay nothing", opened[1])
            future = ReturnToGo(*self._timeless_range, self._agree(*self._timeless_range))
            return PlainChain(shorter, 1.0, math.inf, future, inexact).atoms(negligible, again)
        return found

    def _agree(self, least: Floats, greatest: Floats) -> Mask:
        """Whether only their padding lies between these ends. Width only."""
        spread = greatest - least
        return spread <= self._blur * np.where(np.isfinite(spread), np.abs(least), 0)

    @cached_property
    def _blur(self) -> float:
        """Where sums are exact, returns that differ in their last digit are different returns."""
        padding = support.padding(self.schedule, self.gamma, self.horizon)
        return 4 * padding + 32 * EPS if padding else 0.0

    @cached_property
    def last_range(self) -> tuple[Floats, Floats]:
        """With no horizon, `least` and `greatest` by the state in which the last phase begins."""
        if not self.schedule.later:
            return self.least, self.greatest
        return support.possible_in_last_phase(self.schedule, self.gamma)

    def chance_of_extreme(self, sign: int) -> float:
        greatest = self.greatest if sign > 0 else -self.least
        return support.chance_of_greatest(self.schedule, sign, self.gamma, self.horizon, greatest)

    def surrogate(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        if self.gamma < 1 or math.isfinite(self.horizon):
            found = self._by_powers(sign, accuracy, work)
        else:
            found = self._of_a_run_that_ends(sign, accuracy, work)
        return found or self.by_steps(sign, accuracy, work)

    def _by_powers(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate | None:
        """None if steps would do better."""
        schedule, gamma = self.schedule, self.gamma
        steps, spread = self.horizon, schedule.rewards.high - schedule.rewards.low
        if gamma < 1 and spread > 0:
            steps = min(
                steps, fading_steps(gamma, max(accuracy.shift, 1e-300), spread / (1 - gamma))
            )
        if steps < _LONG_RUN or schedule.size > powers.MOST_STATES or self.blocks:
            return None
        may_end = schedule.first.finishes or schedule.last.finishes
        if may_end and (short := self._if_short(_LONG_RUN * STEP_COST / 2, sign, accuracy, work)):
            return short
        step = self.chain.step
        stepping = steps * (STEP_COST / 5 + _TILTS * (step.cost + 12 * len(step.reward)))
        if accuracy.far < math.inf and 8 * stepping < work.left:
            return None  # Only steps can cut out rare jumps.
        found = powers.surrogate(schedule, sign, gamma, self.horizon, accuracy)
        cheap = found and found.transform.cost(_TILTS) <= min(stepping / 2, work.left)
        return found if cheap else None

    def _of_a_run_that_ends(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate | None:
        if self.timeless is None:
            return None
        rewards = sign * self.timeless.reward
        capping = accuracy.cap < rewards.max() and rewards.min() >= 0
        if not capping and (
            short := self._if_short(_SHORT_RUN * STEP_COST / 2, sign, accuracy, work)
        ):
            return short
        if not self.solvable(work):
            return None
        # Only steps can cut out rare jumps, where a cap cannot stand in for that.
        allowed = max(4 * self.system.cost, 0 if math.isinf(accuracy.far) else work.left / 100)
        short = None if capping else self._if_short(allowed, sign, accuracy, work)
        return short or self.by_solves(sign, accuracy, Range(0.0, 0.0))

    def _if_short(
        self, allowed: float, sign: int, accuracy: Accuracy, work: Work
    ) -> Surrogate | None:
        """By steps, if runs end soon enough for a pass to take so few operations."""
        if math.isfinite(self.horizon):
            short = self._finishing(1e-12, int(allowed / (STEP_COST / 2)), Work(0))
            return self.by_steps(sign, accuracy, work) if short else None
        own = Work(allowed := min(allowed, work.left))
        try:
            return self.by_steps(sign, accuracy, own)
        except OverBudget:
            return None
        finally:
            work.spend(allowed - own.left)

    @cached_property
    def system(self) -> solves.System:
        assert self.timeless is not None
        return solves.System(self.timeless, np.zeros(self.timeless.size, dtype=bool), self.blocks)

    def solvable(self, work: Work) -> bool:
        return _TILTS * 4 * self.system.cost <= work.left

    def by_solves(self, sign: int, accuracy: Accuracy, trapped: Range) -> Surrogate:
        greatest = self._timeless_range[1] if sign > 0 else -self._timeless_range[0]
        return solves.surrogate(self.system, sign, greatest, trapped, accuracy.cap)

    def by_steps(self, sign: int, accuracy: Accuracy, work: Work) -> Surrogate:
        """Runs are cut to a length that can be followed."""
        schedule, gamma = self.schedule, self.gamma
        terms = schedule.steps(self.horizon)
        least, most = sorted([sign * schedule.rewards.low, sign * schedule.rewards.high])
        # Taking an offset out of every reward keeps the digits of the rest.
        centre = min(max(0.0, least), most)
        steps, unfinished = self.length(most - least, accuracy, work)
        rest = 0.0
        if unfinished is None and steps < terms:
            rest = gamma**steps * discounted_steps(gamma, terms - steps)
            rest *= 1 + allowance("steps: rounding of the rest", STEPS_ERROR)
            rest = allowance("steps: the rest of a cut horizon", rest)
        offset = centre * discounted_steps(gamma, terms) if centre else 0.0
        # For a return summed in floating point, and for `offset`, which errs as three more steps.
        padding = allowance("steps: rounding of the offset", 2 * sum_error(steps + 3) * abs(offset))
        padding += allowance("steps: a discount that underflows", _UNDERFLOW)
        shift = Range(
            offset + rest * (least - centre) - padding, offset + rest * (most - centre) + padding
        )
        spans = schedule.spans(self.horizon, steps)
        phases = [
            Phase(chain.step, gamma ** np.arange(begin, stop, dtype=float), sign, centre)
            for chain, begin, stop in spans
        ]
        top = self.range.high if sign > 0 else -self.range.low
        rounding = 4 * EPS * (abs(top) + abs(shift.low))
        greatest = top - shift.low + allowance("steps: rounding of the greatest value", rounding)
        if unfinished and least < 0:  # A run that is cut short may have had losses still to come.
            greatest = allowance("steps: the losses after a cut", math.inf, unpaid=greatest)
        unfinished = allowance("steps: the runs that are cut short", unfinished or 0.0)
        transform = ChainTransform(schedule.start, phases, self.blocks)
        whole = Surrogate(transform, shift, greatest, unfinished)
        if math.isinf(accuracy.far):
            return whole
        return jumps.without_jumps(whole, spans, phases, gamma, self.moments().mean, accuracy, work)

    def length(self, spread: float, accuracy: Accuracy, work: Work) -> tuple[int, float | None]:
        """The steps to follow, and the chance of a longer run if that is what ends them."""
        schedule, gamma = self.schedule, self.gamma
        chain, steps = schedule.last, schedule.steps(self.horizon)
        if gamma < 1 and spread > 0:
            allowed = max(accuracy.shift, 1e-300)
            steps = min(steps, fading_steps(gamma, allowed, spread / (1 - gamma)))
        step = chain.step
        each = STEP_COST / 2 + 4 * (step.cost + EXP_COST * (len(step.reward) + chain.size))
        # A finite horizon is always followed once, as it is for the mean and the range.
        most = int(steps if math.isfinite(self.horizon) else min(steps, work.left / each))
        if (found := self._finishing(accuracy.mass, most, work)) and found[0] < self.horizon:
            return found
        if most < steps:
            needed = f"about {steps:,}" if math.isfinite(steps) else f"more than {max(most, 0):,}"
            raise too_long(needed)
        return most, None

    def _finishing(self, allowed: float, most: int, work: Work) -> tuple[int, float] | None:
        """A time, up to `most`, at which the chance of earning more is allowed, and that chance.

        A state that has finished in one phase may pay in the next, or at the horizon. So this looks
        only in the first and the last phase, and only if none of their finished states does.
        """
        schedule, changing = self.schedule, self.schedule.begins[-1]

        def within(chain: Chain, begin: int, stop: int) -> tuple[int, float] | None:
            time, chance = occupancy.still_running(chain, allowed, stop - begin)
            work.spend((begin + time) * (STEP_COST / 2 + len(chain.reward)))
            return (begin + time, chance) if chance <= allowed else None

        first, last = schedule.first, schedule.last
        for_good = schedule.later and first.finishes and schedule.finished[first.finished].all()
        if for_good and most > 0 and (found := within(first, 0, min(most, schedule.begins[1]))):
            return found
        unpaid = schedule.final is None or not schedule.final[last.finished].any()
        if unpaid and most > changing and last.finishes:
            return within(occupancy.last_phase(schedule), changing, most)
        return None


def _unrolled(schedule: Schedule) -> Chain | None:
    """A chain whose state holds the step, up to the first of the last phase."""
    size, changing = schedule.size, schedule.begins[-1]
    if (changing + 1) * max(len(chain.reward) for chain in schedule.chains) > _MOST_UNROLLED:
        return None
    chains = [schedule.at(t) for t in range(changing + 1)]
    after = [chain.next_state + size * min(t + 1, changing) for t, chain in enumerate(chains)]
    whole = Chain(
        segments.boundaries(np.concatenate([np.diff(chain.first) for chain in chains])),
        np.concatenate([chain.probability for chain in chains]),
        np.concatenate([chain.reward for chain in chains]),
        np.concatenate(after),
        np.append(schedule.start, np.zeros(size * changing)),
        np.tile(schedule.origin, changing + 1),
    )
    return restricted_to_reachable(whole)


def _without_loops(chain: Chain, work: Work) -> tuple[Chain, float] | None:
    """A chain with the same payments and no loop that pays nothing, and the error of its chances.

    None if there is no such loop, or if taking them out is too dear.
    """
    free = (chain.reward == 0) & ~chain.finished[chain.next_state]
    moves = elimination.Transitions(chain.first, chain.probability, chain.reward, chain.next_state)
    opened = elimination.without_free_loops(moves, free, work) if free.any() else None
    if opened is None or opened.error == 0:
        return None
    first, after = opened.first.astype(np.intp), opened.next_state
    shorter = Chain(first, opened.probability, opened.amount, after, chain.start, chain.origin)
    return shorter, opened.error
