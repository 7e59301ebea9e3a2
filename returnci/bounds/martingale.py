"""The return as a centre plus a martingale, which Theorems 1 and 2 then bound.

For any function W, split r + gamma W(s') - W(s) into its mean rho(s) and the rest, gamma N. Then

    R_T = W(S_0) - gamma^T W(S_T) + sum of gamma^t rho(S_t) + sum of gamma^(t+1) N_(t+1).

W is the computed value function, so rho is tiny; it is paid for all the same, and no interval
depends on the solver being right. The centre is random, so a fixed interval takes its extremes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from returnci.bounds import radii
from returnci.bounds.problem import Problem
from returnci.core.allowances import Ledger, allowance, padded
from returnci.core.results import Interval, Range, Statistics
from returnci.core.settings import Question
from returnci.law import support
from returnci.model import occupancy
from returnci.model.chain import Chain
from returnci.model.moments import innovations
from returnci.numerics.discount import discounted_steps
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats

UNFINISHED_SHARE = 0.1  # Width only: the most of alpha for runs that outlast the cut.


@dataclass(frozen=True)
class Increment:
    """One step under W: the largest size and standard deviation of gamma N, and rho's range."""

    bound: float
    std: float
    drift: Range


@dataclass(frozen=True)
class Martingale:
    statistics: Statistics
    steps: float
    bound: float  # K
    total_bound: float  # K sqrt(h_T)
    total_std: float  # sigma sqrt(h_T)
    centre: Range  # the extremes of all but the martingale
    offset: float | None  # how far those can lie from the value; None if there is no value
    unfinished: float = 0.0  # the probability charged to each tail for runs that outlast `steps`
    assumptions: tuple[str, ...] = ()

    def azuma(self, alpha: float) -> float:
        return radii.azuma_radius(self.total_bound, alpha)

    def freedman(self, alpha: float) -> float:
        return radii.freedman_radius(self.bound, self.total_std, alpha)


Radius = Callable[[Martingale, float], float]


def measure(chain: Chain, gamma: float, values: Floats) -> tuple[Increment, Floats]:
    """The statistics of one step with W = values, and the residual rho."""
    residual, surprise = innovations(chain, gamma, values)
    bound = float(np.abs(surprise).max())
    surprise /= bound or 1.0  # Keeps the squares from underflowing.
    std = bound * math.sqrt(chain.expect(surprise * surprise).max())
    low, high = float(residual.min()), float(residual.max())
    terms = chain.largest_reward + float(np.ptp(values) + (1 - gamma) * np.abs(values).max())
    summing = dot_error(chain.most_outcomes)
    rounding = allowance("martingale: rounding of the terms", 4 * EPS * terms)
    rounding += allowance("martingale: rounding of their mean", summing * (bound + max(-low, high)))
    std = padded("martingale: rounding of sigma", std, 1, summing)
    return Increment(bound, std, Range(low - rounding, high + rounding)), residual


def decompose(problem: Problem, question: Question, values: Floats | None = None) -> Martingale:
    """With W = values, which must be 0 where the run has finished. By default W is V."""
    chain, gamma, horizon = problem.chain, problem.gamma, problem.horizon
    if values is None:
        if problem.values is None:
            return _time_varying(problem, question)
        values = problem.values.values
    assert problem.schedule.stationary
    if gamma < 1 or math.isfinite(horizon):
        return around(chain, gamma, horizon, values)
    # The paper's h is infinite here. But a run that has finished by T has W(S_T) = 0.
    steps, unfinished = _cut(problem, question)
    cut = _stationary(chain, gamma, steps, values, None)
    return replace(
        cut,
        statistics=replace(cut.statistics, h=math.inf),
        unfinished=unfinished,
        assumptions=(_cut_at(steps, unfinished),),
    )


def _cut(problem: Problem, question: Question) -> tuple[int, float]:
    """How many steps of the last phase to count, and the chance of a run that outlasts them."""
    allowed, entered = UNFINISHED_SHARE * question.alpha, occupancy.last_phase(problem.schedule)
    return occupancy.finishing_time(entered, problem.equation.duration, allowed)


def _cut_at(steps: float, unfinished: float) -> str:
    return (
        f"h is infinite at gamma = 1, so the theorem is applied to the first {steps:,} steps; "
        f"the chance of a longer run, {unfinished:.2g}, is taken out of delta."
    )


def around(chain: Chain, gamma: float, horizon: float, values: Floats) -> Martingale:
    """With W = values, which may be any function. At gamma = 1 the horizon must be finite."""
    last = values[occupancy.possible_at(chain, int(horizon))] if horizon < math.inf else None
    return _stationary(chain, gamma, horizon, values, last)


def _stationary(
    chain: Chain, gamma: float, horizon: float, values: Floats, last: Floats | None
) -> Martingale:
    """`last` holds the possible values of W(S_T), or is None if that term vanishes."""
    step, _ = measure(chain, gamma, values)
    first, v_max = values[chain.start > 0], float(np.abs(values).max())
    length = allowance("martingale: the residual of each step", discounted_steps(gamma, horizon))
    fade, last = (0.0, np.zeros(1)) if last is None else (gamma**horizon, last)
    fade = allowance("martingale: the value of the last state", fade)
    rounding = allowance("martingale: rounding of the centre", 8 * EPS * v_max)
    centre = Range(
        float(first.min() - fade * last.max()) + step.drift.low * length - rounding,
        float(first.max() - fade * last.min()) + step.drift.high * length + rounding,
    )
    start = allowance("martingale: the start", float(np.abs(first - chain.start @ values).max()))
    offset = start + fade * v_max + max(-step.drift.low, step.drift.high) * length + rounding
    weight = radii.root_h(gamma, horizon) / gamma
    bound, std = step.bound / gamma, step.std / gamma
    statistics = Statistics(K=bound, sigma=std, v_max=v_max, h=radii.h(gamma, horizon))
    return Martingale(
        statistics, horizon, bound, step.bound * weight, step.std * weight, centre, offset
    )


def _time_varying(problem: Problem, question: Question) -> Martingale:
    """Where no one value function exists, W at each step is the mean of the steps that remain.

    With no horizon, the last phase has its own values, and counts as one more term.
    """
    schedule, gamma, horizon = problem.schedule, problem.gamma, problem.horizon
    values, steps, unfinished, error = problem.last_values.values, horizon, 0.0, 0.0
    # Each step with its discount, and the root sum of squares of the discounts that it stands for.
    terms: list[tuple[Increment, float, float]] = []
    if math.isinf(horizon):
        changing = schedule.begins[-1]
        length, unfinished = _cut(problem, question) if gamma == 1 else (math.inf, 0.0)
        step, _ = measure(schedule.last, gamma, values)
        fade = gamma**changing
        terms.append((step, fade, fade * radii.root_h(gamma, length) / gamma))
        error = max(-step.drift.low, step.drift.high) * discounted_steps(gamma, length)
        steps = changing + length
    for t, chain in schedule.backward(horizon):
        step, gain = measure(chain, gamma, values)
        values = values + gain
        terms.append((step, gamma**t, gamma**t))
        error *= gamma
        error += allowance("martingale: rounding of a gain", step.drift.high - float(gain.max()))
        error += allowance("martingale: rounding of a value", 2 * EPS * float(np.abs(values).max()))
    bounds = np.array([step.bound * weight for step, _, weight in terms])
    stds = np.array([step.std * weight for step, _, weight in terms])
    first, bound = values[schedule.start > 0], max(step.bound * fade for step, fade, _ in terms)
    statistics = Statistics(
        K=max(step.bound for step, _, _ in terms) / gamma,
        sigma=max(step.std for step, _, _ in terms) / gamma,
        h=radii.h(gamma, horizon),
    )
    cause = "No infinite-horizon value exists" if schedule.stationary else "Values vary by step"
    assumptions = [f"{cause}, so each step has its own K and sigma."]
    if steps < horizon:
        assumptions.append(_cut_at(steps, unfinished))
    return Martingale(
        statistics,
        steps,
        bound,
        math.hypot(*bounds),
        math.hypot(*stds),
        Range(float(first.min()) - error, float(first.max()) + error),
        offset=None,
        unfinished=unfinished,
        assumptions=tuple(assumptions),
    )


def radius_at(martingale: Martingale, question: Question, radius: Radius) -> float:
    unfinished = allowance("martingale: runs that outlast the cut", martingale.unfinished)
    left = Ledger(question.alpha).pay("runs that outlast the cut", unfinished).left
    return padded("martingale: rounding of the radius", radius(martingale, left), 1, 32 * EPS)


def fixed_interval(
    problem: Problem,
    question: Question,
    martingale: Martingale,
    method: str,
    theorem: str,
    radius: Radius,
) -> Interval:
    """Turn a theorem's radius into fixed ends."""
    schedule, gamma = problem.schedule, problem.gamma
    size = radius_at(martingale, question, radius)
    # With no randomness the return sits at an end, where summing it in floats must not miss.
    steps = schedule.steps(support.effective_horizon(gamma, martingale.steps))
    terms = schedule.largest_reward * discounted_steps(gamma, steps)
    summing = support.summation_error(schedule, gamma, steps) * terms
    half = max(size, allowance("martingale: summing a run", summing))
    half += allowance("martingale: underflow", support.FAINT * (schedule.largest_reward > 0))
    ends = Range(martingale.centre.low - half, martingale.centre.high + half)
    return problem.interval(
        method,
        question,
        ends,
        (theorem, *martingale.assumptions),
        radius=size,
        radius_around_value=math.inf if martingale.offset is None else half + martingale.offset,
    )
