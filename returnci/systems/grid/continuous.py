"""An interval for a one-dimensional system itself: `sharp` on a chain, with the grid paid for.

docs/derivations/continuous.md derives the three steps from the system to its chain on knots.

1. The drift is interpolated. Shifted Gaussian means change a probability p to at most
   Phi(Phi^-1(p) + mu).
2. The state is moved to a knot. The system's density is at most a constant times the chain's.
3. The knot pays the reward. The difference is a small bias plus a martingale.

`Transfer.envelope` pays for all three, and every answer is read from it. Only speed and width rest
on the choice of knots, and of where to refine the chain's law.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from returnci.bounds import radii
from returnci.bounds.known_law import ROUNDING
from returnci.bounds.problem import Problem
from returnci.bounds.sharp import LEAST_DELTA, check_delta, sharp
from returnci.bounds.subject import UNBOUNDED, Method, clipped
from returnci.bounds.tails import Tails
from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable
from returnci.core.results import Interval, Range
from returnci.core.settings import SIGNS, Question
from returnci.law.cdf import Bounded
from returnci.law.envelope import Envelope
from returnci.law.sums import signed
from returnci.numerics.discount import STEPS_ERROR, discounted_steps, fading_steps
from returnci.numerics.rounding import outward, sum_error
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import OPERATIONS, STEP_COST, out_of_budget
from returnci.systems.finite.chain_subject import ChainSubject
from returnci.systems.finite.model import Model
from returnci.systems.grid.knots import Knots, knot_schedule, place
from returnci.systems.grid.system import ContinuousSystem, Gridded, controlled

ASSUMPTIONS = (
    "The interval holds for the continuous system under the policy of the grid's cells; "
    "the error of discretising is paid for.",
    "The second derivatives of the drift and the reward stay within their stated bounds.",
    ROUNDING,
)
# Speed and width only. The spare chance is a share of the level, and dropped noise a share of that.
_SPARE_SHARE, _DROPPED_SHARE = 0.02, 1e-5
_EXCESS = 2.5  # Discretising may widen the interval by this many times the tolerance.
_SPARES = (10.0, 1.0, 0.2, 0.03, 1e-4)  # An envelope tries these multiples of the spare chance.
# `quantiles` pay for the knots on both sides: they divide the tolerance, and multiply the budget.
_FINER, _DEARER = 5, 3
_FEWEST_GAPS, _MOST_GAPS, _MOST_OUTCOMES = 32, 1 << 20, 2e7
_PASSES, _OUTCOME_COST, _BUILDING_COST = 20, 60, 4_000  # passes a step; operations an outcome


@dataclass(frozen=True, eq=False)
class Transfer:
    """How the system's return R relates to the chain's, X, over the same steps."""

    knots: Knots
    steps: int
    alpha: float
    gamma: float
    rest: float  # the sum of the discounts after `steps`

    @property
    def _mu(self) -> float:
        steps = allowance("continuous: step 1, at every step", self.steps, unpaid=1)
        return math.sqrt(steps) * self.knots.mean_error

    @property
    def _log_ratio(self) -> float:
        steps = allowance("continuous: step 2, at every step", self.steps, unpaid=1)
        return steps * self.knots.log_ratio

    def _log_back(self, chance: float) -> float:
        """Step 2 in reverse: the log of the chain's density over the system's, but for a chance."""
        root, ratio = math.sqrt(self.steps), self.knots.log_ratio
        noise = root * (1 + math.sqrt(8 * ratio)) + math.sqrt(-2 * math.log(chance))
        return ratio * allowance("continuous: step 2, from below", noise**2, unpaid=self.steps)

    @cached_property
    def level(self) -> float:
        """A tail of X that comes to just under alpha for R, once the spare chance is added."""
        chance = float(_shifted(self.alpha, -self._mu)) * math.exp(-self._log_ratio)
        return chance / (1 + 1.001 * _SPARE_SHARE)

    @property
    def spare(self) -> float:
        return _SPARE_SHARE * max(self.level, LEAST_DELTA)

    @property
    def reach(self) -> float:
        """The deviations of the noise that the chain follows, so as to drop only its share."""
        steps = allowance("continuous: dropped noise at every step", self.steps, unpaid=1)
        share = allowance("continuous: the dropped noise's share", _DROPPED_SHARE, unpaid=1)
        return math.ceil(math.sqrt(2 * math.log(2 * steps / (share * self.spare))))

    @property
    def possible(self) -> Range:
        rest = allowance("continuous: the rest, in the range", self.rest)
        length, paid = discounted_steps(self.gamma, self.steps) + rest, self.knots.reward_range
        operations = self.steps + 3  # 3 for `length`
        error = allowance("continuous: rounding of the range", 2 * sum_error(operations))
        return Range(outward(length * paid.low, -1, error), outward(length * paid.high, 1, error))

    def shift(self, chance: float) -> Range:
        """Step 3: R - X passes each end with at most this chance under the chain."""
        knots, length = self.knots, discounted_steps(self.gamma, self.steps)
        root = radii.root_h(self.gamma, self.steps) / self.gamma
        hoeffding = allowance("continuous: Hoeffding's term", radii.azuma_radius(root / 2, chance))
        biased = allowance("continuous: the bias at every step", length, unpaid=1)
        slack = knots.reward_error * biased + knots.reward_jump * min(hoeffding, length)
        slack *= 1 + allowance("continuous: rounding of the shift", 1e-9)
        paid, rest = knots.reward_range, allowance("continuous: the rest, in the shift", self.rest)
        size = max(-paid.low, paid.high)
        # The rounding of `rest` is paid for here, since a reward may have either sign.
        slack += allowance("continuous: rounding of the rest", STEPS_ERROR) * rest * size
        largest = max(-self.possible.low, self.possible.high)
        slack += allowance("continuous: rounding of a shifted return", 4 * EPS * largest)
        return Range(rest * paid.low - slack, rest * paid.high + slack)

    def envelope(self, sign: int, chain: Envelope) -> Envelope:
        """That of sign times R, from that of sign times X. Each spare chance gives one."""
        found = Envelope.within(signed(self.possible, sign))
        far = allowance("continuous: far noise, in the envelope", _DROPPED_SHARE * self.spare)
        mu = allowance("continuous: step 1, in the envelope", self._mu)
        log_ratio = allowance("continuous: step 2, in the envelope", self._log_ratio)
        rounding = allowance("continuous: rounding of a chance", 1e-9)
        for chance in (min(share * self.spare, 0.5) for share in _SPARES):
            shift = signed(self.shift(chance), sign)
            shift = allowance("continuous: the shifted envelope", shift, unpaid=Range(0, 0))
            spare = allowance("continuous: step 3, in the envelope", chance)
            above = np.exp(np.minimum(np.log(chain.high + spare + far) + log_ratio, 0))
            below = np.maximum(chain.low - 2 * spare - far, 0) * math.exp(-self._log_back(chance))
            found &= Envelope.of(
                chain.at_high + shift.high,
                (1 + rounding) * _shifted(above, mu),
                chain.at_low + shift.low,
                (1 - rounding) * _shifted(below, -mu),
            )
        return found

    def excess(self, std: float) -> float:
        """About how much wider this makes the interval of a normal law, as a share."""
        if self.level < LEAST_DELTA:
            return math.inf
        z, wider = (math.sqrt(0.5 - 2 * math.log(p)) for p in (self.alpha, self.level + self.spare))
        shift = self.shift(self.spare)
        return wider / z - 1 + (shift.high - shift.low) / (1.5 * z * std)


def _shifted(chance: Floats | float, by: float) -> Floats:
    from scipy.special import ndtr, ndtri

    return np.asarray(ndtr(ndtri(chance) + by))


def _plan(problem: Gridded, question: Question) -> tuple[Transfer, Problem | None, bool]:
    """The fewest knots that meet the tolerance, their chain if it is of use, and if they do."""
    control, gamma, horizon = problem.control, problem.gamma, problem.horizon
    if gamma == 1 and math.isinf(horizon):
        raise NotApplicable("a continuous system never ends. Set a finite horizon.")
    operations, coarse = question.budget * OPERATIONS, place(control, _FEWEST_GAPS)
    spread = coarse.reward_range.high - coarse.reward_range.low
    std, steps = max(problem.law.std, 1e-9 * spread, 1e-200), horizon
    if gamma < 1:
        whole = max(spread, 1e-200) / (1 - gamma)
        steps = min(horizon, fading_steps(gamma, question.tolerance * std / 10, whole))
    if math.isinf(horizon):
        steps = min(steps, math.ceil(operations / (_PASSES * STEP_COST)))
    rest = gamma**steps * discounted_steps(gamma, horizon - steps)
    rest = allowance("continuous: the steps left out", rest)
    most = min(operations / (_BUILDING_COST + _OUTCOME_COST * steps), _MOST_OUTCOMES)

    transfer, gaps = Transfer(coarse, int(steps), question.alpha, gamma, rest), _FEWEST_GAPS
    while not (met := transfer.excess(std) <= _EXCESS * question.tolerance) and gaps < _MOST_GAPS:
        gaps = math.ceil(1.2 * gaps)
        finer = replace(transfer, knots=place(control, gaps))
        if finer.knots.outcomes(finer.reach) > most:
            break
        transfer = finer
    if transfer.level < LEAST_DELTA or transfer.knots.outcomes(transfer.reach) > _MOST_OUTCOMES:
        return transfer, None, False
    schedule = knot_schedule(transfer.knots, transfer.reach)
    return transfer, Problem(schedule.until(steps), gamma, steps), met


def _lowered(question: Question, transfer: Transfer) -> Question:
    return replace(question, delta=transfer.level * len(SIGNS[question.side]))


def continuous(problem: Gridded, question: Question) -> Interval:
    check_delta(question.delta)
    transfer, chain, met = problem.shared(_plan, question)
    ends, notes = {-1: -math.inf, 1: math.inf}, []
    if chain is not None:
        lowered, nothing = _lowered(question, transfer), np.zeros(0)
        own = sharp(chain, lowered)
        for sign in SIGNS[question.side]:
            end = np.array([-own.low if sign < 0 else own.high])
            known = Envelope.of(end, np.array([lowered.alpha]), nothing, nothing)
            ends[sign] = sign * transfer.envelope(sign, known).quantile(question.alpha).high
        met = met and not chain.cdf(lowered).out_of_work
    if not met:
        result = "is only the possible range" if chain is None else "is wider than it need be"
        notes.append(
            f"continuous holds, but {result}: the work budget allows no finer knots beside noise "
            f"of this size. Ask for more with `budget: {10 * question.budget:g}`."
        )
    found = clipped(Range(ends[-1], ends[1]), transfer.possible, question.side)
    interval = Interval(found.low, found.high, "continuous", "model", ASSUMPTIONS)
    return replace(interval, notes=tuple(notes), _possible=transfer.possible)


@dataclass(frozen=True, eq=False)
class SystemTails(Tails):
    """The tails of the system itself, from those of its chain on knots."""

    problem: Gridded
    question: Question

    @cached_property
    def _plans(self) -> list[tuple[Transfer, Tails | None, bool]]:
        """The interval's own and, for `quantiles`, a finer one at their least tail to refine."""
        asked = [own := self.question]
        if own.quantiles:
            least = min(min(level, 1 - level) for level in own.quantiles)
            tolerance, budget = own.tolerance / _FINER, own.budget * _DEARER
            asked += [replace(own, delta=least, side="lower", tolerance=tolerance, budget=budget)]
        return [
            (transfer, chain.tails(_lowered(question, transfer)) if chain else None, met)
            for question in asked
            for transfer, chain, met in [self.problem.shared(_plan, question)]
        ]

    def envelope(self, sign: int) -> Envelope:
        found = Envelope.within(UNBOUNDED)
        for transfer, chain, _ in self._plans:
            known = chain.envelope(sign) if chain else Envelope.within(UNBOUNDED)
            found &= transfer.envelope(sign, known)
        return found

    def probabilities(self, sign: int, points: Sequence[float]) -> list[Bounded]:
        """The chain's law is first refined at both ends of each point's shift."""
        transfer, chain, met = self._plans[0]
        starved = np.full(len(points), not met)
        if chain is not None:
            shift = transfer.shift(transfer.spare)
            moved = [x - end for x in points for end in (shift.low, shift.high)]
            each = np.array([found.starved for found in chain.probabilities(sign, moved)], bool)
            starved |= each[::2] | each[1::2]
        known = self.envelope(sign) & self.envelope(-sign).mirrored()
        low, high = known.tail(sign * np.array(points), strict=True)
        bounds, starved = map(Range, (low + 0.0).tolist(), high.tolist()), starved & (low < high)
        return list(map(Bounded, bounds, (~starved).tolist(), starved.tolist()))

    def shortfall(self, starved: bool) -> str:
        finer = "A smaller `tolerance` narrows them."
        return out_of_budget(self.question.budget) if starved else finer

    def refine(self, sign: int, level: float, resolution: float, gap: float) -> bool:
        """Only the chain's part of the gap can be closed."""
        if (chain := self._plans[-1][1]) is None:
            return False
        own = chain.envelope(sign).quantile(level)
        left = own.high - own.low
        worth = left > max(resolution / 2, gap / 8) or math.isinf(left)
        return worth and chain.refine(sign, level, resolution / 2, left)

    @property
    def sources(self) -> Sequence[Tails]:
        return [chain] if (chain := self._plans[-1][1]) else []

    @property
    def starved(self) -> bool:
        _, chain, met = self._plans[-1]
        return not met or chain is None or chain.starved

    @property
    def spread(self) -> float:
        return 4 * self.problem.law.std


class Smooth(Gridded):
    """A system in one dimension whose curvature is bounded, so that its grid can be paid for."""

    def tails(self, question: Question) -> Tails:
        return SystemTails("model", ASSUMPTIONS, self, question)


_NEEDS = "a continuous system in one dimension, with bounds on its curvature"
METHODS = [Method("continuous", continuous, Smooth, _NEEDS, "blue")]


@dataclass(frozen=True, eq=False, kw_only=True)
class GridModel(Model):
    system: ContinuousSystem

    def subject(self, **fields: Any) -> ChainSubject:
        kind = Gridded if self.system._curvatures is None else Smooth
        return kind(**fields, control=controlled(self.system, fields["policy"]))

    @property
    def start_title(self) -> str:
        starts = self.system._starts
        return f"start {starts.item():.15g}" if starts.size == 1 else super().start_title


def on_grid(system: ContinuousSystem, title: str) -> Model:
    """A continuous system as a finite model."""
    unpaid = (
        f"The interval holds for the chain on {len(system.mdp.states):,} cells. The error of that "
        "grid is not paid for, so it is no guarantee for the continuous system."
    )
    return GridModel(system.mdp, title, "approximation", (unpaid,), system=system)
