"""The best mean that keeps a guarantee, by a price on the risk of a miss.

At each price, one backward pass gives the policy with the best mean less the price times its risk.
The pass proves that risk, so no guarantee rests on how the prices are chosen.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from returnci.core.results import Range
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.segments import Floats
from returnci.optimizer.optimization import Bracket, Optimization, Pricer, allowed_gap

# Only the mean, the width of its bound and speed rest on these.
# Two means count as equal within this share of the tolerance, or the second if they are the goal.
_NEAR, _NEAR_GOAL = 0.5, 0.02
_MOST_PRICES, _STRIDE, _RAREST = 12, 8, 1e-6
_FINER = (1, 1 / 4, 1 / 16)  # the grids on which a best mean is sought
# Looks and speed only: the prices of the trade-off, in widths for each delta, and its rows.
_PRICES, _ROWS = (2.0**20, *2.0 ** np.arange(2, -9, -1)), 41


class Option(NamedTuple):
    """A policy, or None for the baseline, with its proved score and its mean. Greater is better."""

    score: float
    mean: float
    policy: TrackingPolicy | None
    exact: bool = False  # whether a pass found the mean with nothing rounded


class _Point(NamedTuple):
    excess: float  # of the risk, over what the guarantee allows
    mean: float


def least_score(task: Optimization, guaranteed: float, unbeatable: float) -> float:
    """What a policy must be proved to achieve to count as one of the best."""
    within = task.criterion == "miss" and guaranteed >= -task.delta
    if task.for_mean and within:
        return -task.delta
    allowed = allowed_gap(task, guaranteed, unbeatable)
    least = (unbeatable if unbeatable - guaranteed <= allowed else guaranteed) - allowed
    return max(least, -task.delta) if within else least


def preferred(task: Optimization, options: Sequence[Option], least: float) -> Option:
    """The best score, unless another of at least this has a clearly better mean."""
    safest = max(options, key=lambda each: each.score)
    kept = [each for each in options if each.score >= least]
    richest = max(kept, key=lambda each: each.mean, default=safest)
    return richest if richest.mean > safest.mean + near(task) else safest


def near(task: Optimization) -> float:
    return (_NEAR_GOAL if task.for_mean else _NEAR) * task.tolerance * task.width


def cheapest(
    task: Optimization, pricer: Pricer, least: float, known: Option
) -> tuple[Option, float]:
    """The best mean found with at least this score, and the price that bounds such means best.

    `known` has the score. Each price is the slope between the nearest policies on either side.
    """
    safe, risky, best = _Point(0.0, known.mean), None, None
    price = task.width / task.usual_risk(max(-least, _RAREST * task.delta))
    most, telling = math.inf, 0.0
    for _ in range(_MOST_PRICES):
        if (found := pricer.priced(price)) is None:
            break
        excess = task.excess(found.aims, found.risks, least)
        gains = found.means - price * excess
        most, telling = min((most, telling), (float(gains.max()), price))
        scores = task.scores(found.aims, found.risks)
        means = np.where(scores >= least, found.means, -np.inf)
        place = int(np.lexsort((scores, means))[-1])
        if means[place] > known.mean:
            known = Option(float(scores[place]), float(means[place]), None, pricer.exact)
            best = found.policy, place
        if most <= known.mean + near(task):
            break
        point = _Point(float(excess[gains.argmax()]), float(found.means[gains.argmax()]))
        if point in (safe, risky) or math.isinf(point.excess):
            break
        safe, risky = (point, risky) if point.excess <= 0 else (safe, point)
        if risky is None:
            price /= _STRIDE
        elif -math.inf < safe.mean < risky.mean:
            price = (risky.mean - safe.mean) / (risky.excess - safe.excess)
        else:
            price *= _STRIDE
    return (known._replace(policy=best[0](best[1])) if best else known), telling


def raised(task: Optimization, found: Bracket, least: float, known: Option, top: float) -> Option:
    """`known`, or a policy with a better mean and at least this score. `top` is a good mean."""
    sought = Range(task.target, task.target) if task.criterion == "miss" else Range(least, least)
    if task.criterion == "cvar":
        # A mean is at least delta times the CVaR plus the rest times the floor, which is the aim.
        reach = max(top - least, 0.0) / (1 - task.delta)
        sought = Range(least, least + reach if math.isfinite(reach) else least + task.width)
    pricer = found.pricer(task, sought, 1.0) if math.isfinite(least) else None
    return cheapest(task, pricer, least, known)[0] if pricer else known


def within_limit(
    task: Optimization, found: Bracket, known: Option, settled: bool
) -> tuple[Option, float]:
    """The best mean found with a chance of a miss of at most delta, and one that none can beat.

    It is `settled` if `known` has the best mean of all.
    """
    most = math.inf
    for coarser in _FINER:
        if (pricer := found.pricer(task, Range(task.target, task.target), coarser)) is None:
            break
        known, price = (known, 0.0) if settled else cheapest(task, pricer, -task.delta, known)
        most = min(most, pricer.best_mean(price))
        if pricer.exact or settled or most - known.mean <= task.tolerance * task.width:
            break
    return known, most


def tradeoff(task: Optimization, found: Bracket, known: Sequence[Option]) -> tuple[Floats, Floats]:
    """Ascending floors, and the best mean found at each. The first option has the best mean."""
    floors, means = [np.array([each.score for each in known])], [[each.mean for each in known]]
    low, high = known[0].score, found.guaranteed
    apart = math.isfinite(low) and high > low + task.tolerance * task.width
    pricer = found.pricer(task, Range(low, high), 1.0) if apart else None
    for price in _PRICES if pricer else ():
        if not (pricer and (each := pricer.priced(price * task.width / task.delta))):
            break
        floors.append(task.scores(each.aims, each.risks))
        means.append(each.means.clip(max=known[0].mean).tolist())
        if floors[-1].max() <= low:
            break
    floor, mean = np.concatenate(floors), np.concatenate(means)
    order = np.lexsort((-mean, -floor))
    order = order[floor[order] >= low]
    record = np.maximum.accumulate(mean[order])
    order = order[np.append(True, record[1:] > record[:-1])][::-1]
    order = order[np.unique(np.linspace(0, len(order) - 1, _ROWS).round().astype(np.intp))]
    return floor[order], mean[order]
