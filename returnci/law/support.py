"""The greatest return that is possible from each state. The least is that of the negated rewards.

Each reward is first moved outward by the relative error of summing a run's rewards in floating
point. So the result holds for the exact return and for a computed one, and a 0 stays 0.
"""

import math
from collections.abc import Iterable

import numpy as np

from returnci.core import limits
from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable
from returnci.model.chain import Chain
from returnci.model.schedule import Schedule
from returnci.numerics import evaluation, graph, lattice, segments
from returnci.numerics.discount import fading_steps
from returnci.numerics.rounding import outward, sum_error
from returnci.numerics.segments import EPS, Floats, Mask
from returnci.solver import discounted
from returnci.solver.choices import Choices

FAINT = 1e-290  # Validity: well above underflow (1e-308). A smaller product is rounded outward.
_CHECK_EVERY = 16  # Speed only: steps between looks for a fixed point.
_RETURN_ERROR, _CHANCE_ERROR = 1e-7, 1e-4  # Wording only: the digits that a note gives.


def effective_horizon(gamma: float, horizon: float) -> float:
    """The horizon; for an infinite one, the step at which the discount falls below rounding."""
    if math.isfinite(horizon) or gamma == 1:
        return horizon
    # A return of one step would not be padded.
    return max(allowance("support: a second step", 2, unpaid=1), fading_steps(gamma, EPS / 4))


def exact_unit(schedule: Schedule, gamma: float) -> float | None:
    """A power of two of which the return is always a multiple, if there is one."""
    if gamma < 1:
        return None
    units = [lattice.binary_unit(chain.reward) for chain in schedule.distinct]
    return None if None in units else min(filter(None, units))


def summation_error(run: Chain | Schedule, gamma: float, steps: float) -> float:
    """A bound on the error of a return of so many terms, relative to their size."""
    schedule = Schedule.of(run)
    paid_once = gamma == 1 and all(c.pays_only_into(schedule.finished) for c in schedule.distinct)
    if steps == 1 or paid_once or _one_step(schedule):
        return 0.0
    unit = exact_unit(schedule, gamma)
    if unit is not None and steps * schedule.largest_reward < 2**53 * unit:
        return 0.0
    return min(sum_error(steps), 1)


def padding(run: Chain | Schedule, gamma: float, horizon: float) -> float:
    """How far each reward is moved outward, as a share of its size."""
    schedule, steps = Schedule.of(run), effective_horizon(gamma, horizon)
    longest = schedule.size if math.isinf(steps) else min(steps, limits.HORIZON)
    if math.isinf(horizon):
        longest += schedule.begins[-1]
    error = summation_error(schedule, gamma, schedule.steps(longest))
    return allowance("support: rounding of a run's sum", error)


def greatest_return(run: Chain | Schedule, sign: int, gamma: float, horizon: float) -> Floats:
    """Of sign times the rewards, by start state; inf where there is no bound."""
    schedule = Schedule.of(run)
    error, best = padding(schedule, gamma, horizon), np.zeros(schedule.size)
    if math.isinf(horizon):
        best = _for_ever(schedule.last, sign, gamma, error)
    spans = schedule.head(horizon)
    # Rewards that cancel leave no less than their own rounding.
    sizes = (np.abs(chain.step.reward) for chain, _, _ in spans)
    smallest = EPS**2 * min((size[size != 0].min(initial=1) for size in sizes), default=1)
    underflows = gamma < 1 and gamma ** schedule.steps(horizon) * smallest < FAINT
    for chain, steps in schedule.counted(horizon, "possible range"):
        reward = outward(sign * chain.step.reward, 1, error)
        best = _within(chain, reward, gamma, steps, best, underflows)
    return best


def possible(run: Chain | Schedule, gamma: float, horizon: float) -> tuple[Floats, Floats]:
    """The least and the greatest return, by start state."""
    low, high = (greatest_return(run, sign, gamma, horizon) for sign in (-1, 1))
    return 0.0 - low, high


def possible_in_last_phase(schedule: Schedule, gamma: float) -> tuple[Floats, Floats]:
    """The same with no horizon, by the state in which the last phase begins."""
    error = padding(schedule, gamma, math.inf)
    low, high = (_for_ever(schedule.last, sign, gamma, error) for sign in (-1, 1))
    return 0.0 - low, high


def _for_ever(chain: Chain, sign: int, gamma: float, error: float) -> Floats:
    reward = outward(sign * chain.reward, 1, error)
    if _one_step(Schedule(chain)):
        return segments.maxima(reward, chain.first)
    if gamma < 1:
        return _discounted(chain, reward, gamma)
    return graph.longest(
        chain.matrix, reward, chain.finished, exact=error == 0, finishes=chain.finishes
    )


def attained(chain: Chain, sign: int, gamma: float, steps: int, values: Floats) -> float:
    """Sign times the return of one possible run, which always takes the most promising outcome."""
    starts, total = np.flatnonzero(chain.start), 0.0
    state = starts[(sign * values[starts]).argmax()]
    for t in range(steps):
        row = slice(chain.first[state], chain.first[state + 1])
        rewards, after = chain.reward[row], chain.next_state[row]
        taken = (sign * (rewards + gamma * values[after])).argmax()
        total, state = total + gamma**t * sign * float(rewards[taken]), after[taken]
    return total


def chance_of_greatest(
    schedule: Schedule, sign: int, gamma: float, horizon: float, greatest: Floats
) -> float:
    """The chance that a run takes only outcomes that keep its greatest return within reach.

    This explains an end and bounds nothing. It is 0 where it is unknown: for rounding, or for
    phases with no horizon.
    """
    tie = 4 * padding(schedule, gamma, horizon)

    def keeping(chain: Chain, best: Floats) -> tuple[Mask, Floats]:
        total = sign * chain.reward + gamma * best[chain.next_state]
        top = segments.maxima(total, chain.first)
        return np.isclose(total, segments.spread_out(top, chain.first), rtol=tie, atol=0), top

    def starting(best: Floats) -> Floats:
        return schedule.start * np.isclose(best, best[schedule.start > 0].max(), rtol=tie, atol=0)

    if math.isfinite(horizon):
        best, chance = np.zeros(schedule.size), np.ones(schedule.size)
        for _, chain in schedule.backward(horizon):
            tight, best = keeping(chain, best)
            chance = chain.expect(tight * chance[chain.next_state])
        return float(starting(best) @ chance)
    if schedule.later:
        return 0.0
    chain = schedule.first
    start, finite = starting(greatest), np.where(np.isfinite(greatest), greatest, 0.0)
    here, after = segments.spread_out(finite, chain.first), finite[chain.next_state]
    given_up = np.abs(sign * chain.reward + (after - here) - (1 - gamma) * after)
    try:
        found, lost = _keeping_to(chain, keeping(chain, greatest)[0], given_up, start)
    except NotApplicable:
        return 0.0
    # What passes for rounding at one step may add up over a long run.
    return found if lost <= _RETURN_ERROR * found * abs(finite[start > 0]).max() else 0.0


def _keeping_to(chain: Chain, kept: Mask, cost: Floats, start: Floats) -> tuple[float, float]:
    """The chance of taking only kept outcomes for ever, and the mean cost that such runs add up.

    Costs count until a state is reached from which no other outcome can follow.
    """
    safe = ~graph.leading_to(chain.matrix, segments.maxima(~kept, chain.first))
    # Any other outcome leads to one more state, which is never left.
    matrix = segments.as_matrix(
        np.append(chain.probability, 1.0),
        np.append(np.where(kept, chain.next_state, chain.size), chain.size),
        np.append(chain.first, len(kept) + 1),
        chain.size + 1,
    )
    relevant = graph.reachable_from(matrix, np.append(start > 0, False))
    decided = np.append(safe, True) | ~relevant

    def total(amount: Floats) -> Floats:
        found = evaluation.total(matrix, np.append(chain.expect(kept * amount), 0.0), decided)
        if found.error_bound > _CHANCE_ERROR * found.values.max():
            raise NotApplicable("runs last too long for this chance to be computed.")
        return found.values[:-1]

    chance = safe + total(safe[chain.next_state].astype(float))
    return float(start @ chance), float(start @ total(cost * chance[chain.next_state]))


def _one_step(schedule: Schedule) -> bool:
    finished = schedule.finished
    return bool(finished.any()) and all(finished[c.next_state].all() for c in schedule.distinct)


def _within(
    chain: Chain, reward: Floats, gamma: float, steps: Iterable[int], best: Floats, underflows: bool
) -> Floats:
    """So many steps before `best`. `reward` is by channel."""
    step = chain.step
    for t in steps:
        later = gamma * best
        if underflows:
            raised = allowance("support: underflow", FAINT) * (best > 0)
            later = np.where(np.abs(later) < FAINT, raised, later)
        before, best = best, step.leave.pull_maximum(step.arrive.pull_maximum(later) + reward)
        if t % _CHECK_EVERY == 0 and (best == before).all():
            break
    return best


def _discounted(chain: Chain, reward: Floats, gamma: float) -> Floats:
    """The optimal value of the model in which one may choose the outcome."""
    count = len(reward)
    matrix = segments.as_matrix(np.ones(count), chain.next_state, np.arange(count + 1), chain.size)
    choices = Choices(chain.first, matrix, reward, np.abs(reward), chain.finished)
    optimum = discounted.optimise(choices, gamma, tolerance=0.0)
    error = allowance("support: an inexact solve", optimum.error_bound)
    ceiling = np.minimum(optimum.values + error, reward.max() / (1 - gamma))
    return np.where(chain.finished, 0.0, ceiling)


def discounted_outward(amounts: Floats, discount: Floats | float, way: Floats | int) -> Floats:
    """A product that may underflow moves up (`way` 1) or down (-1), but not across 0."""
    product = np.maximum(discount, FAINT) * amounts
    faint = ((np.abs(product) < FAINT) | (discount < FAINT)) & (discount < 1) & (amounts != 0)
    if not faint.any():
        return product
    bound = np.where(way * amounts > 0, way * np.maximum(np.abs(product), FAINT), 0)
    moved = np.where(faint, bound, product)
    return allowance("atoms: a discount that underflows", moved, unpaid=discount * amounts)
