"""The best mean that keeps a guarantee, by a price on the risk of a miss.

At each price, one backward pass gives the policy with the best mean less the price times its risk.
The pass proves that risk, so no guarantee rests on how the prices are chosen.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.segments import Floats
from returnci.optimizer.optimization import Bracket, Optimization, Option, Pricer

# Only the mean, the width of its bound and speed rest on these.
_MOST_PRICES, _STRIDE, _NARROW, _RAREST = 12, 8, 1.15, 1e-6
_LOWER_PRICES = 3  # the halvings of the price at which a bound on the mean is tried
_DEAR_PRICES = 3  # Off a lattice, each price costs about as much as the whole search.
_FINER = (1, 1 / 4, 1 / 16)  # the grids on which a best mean is sought
# Looks and speed only: the prices of the trade-off, in widths for each delta and with the most
# telling first; its rows, its finest tolerance and its share of the budget.
_PRICES = 2.0 ** np.array([-2, -5, 1, -4, 20, -3, -7, -1, -6, 0, -8, 3])
_ROWS, _FINEST, _BUDGET_SHARE = 41, 0.01, 0.125


class _Point(NamedTuple):
    price: float
    excess: float  # of the risk, over what the guarantee allows
    mean: float


def _cheapest(
    task: Optimization, pricer: Pricer, least: float, known: Option, top: float, wary: bool = False
) -> tuple[Option, float]:
    """The best mean found with at least this score, and the price at which the search ended.

    `known` has the score, and `top` is a good mean. Each price is the slope between the nearest
    policies on either side.
    """
    equal, policy = task.near(pricer.exact), None
    safe, risky, slope = _Point(math.inf, 0.0, known.mean), _Point(0.0, math.inf, math.inf), None
    stake = _STRIDE * (top - known.mean) if equal < top - known.mean < math.inf else task.width
    price = stake / task.usual_risk(max(-least, _RAREST * task.delta))
    for tried in range(_MOST_PRICES if pricer.exact or task.for_mean else _DEAR_PRICES):
        if (found := pricer.priced(price, wary)) is None:
            break
        scores, excess = task.scores(found.proved), task.excess(found.proved, least)
        means = np.where(scores >= least, found.means, -np.inf)
        place = int(np.lexsort((scores, means))[-1])
        if means[place] > known.mean:
            final = pricer.exact and task.endless  # Such runs are slow to list.
            known = Option(float(scores[place]), float(means[place]), None, final)
            policy = partial(found.policy, place)
        place = int((found.means - price * excess).argmax())
        point = _Point(price, float(excess[place]), float(found.means[place]))
        # If a slope finds one of its own two ends, no policy between them stands out at any price.
        stuck = price == slope and min(abs(point.mean - x.mean) for x in (safe, risky)) < equal / 4
        safe, risky = (point, risky) if point.excess <= 0 else (safe, point)
        most = safe.mean - safe.price * safe.excess if safe.price < math.inf else math.inf
        near = safe.price < _NARROW * risky.price or min(most, risky.mean) <= known.mean + equal
        if stuck or near or math.isinf(point.excess):
            break
        if risky.price == 0:
            price /= np.clip(-price * point.excess / equal, _STRIDE, _STRIDE**2)
            continue
        price = slope = (risky.mean - safe.mean) / (risky.excess - safe.excess)
        if math.isinf(safe.price):  # The known policy's excess is not known, so the slope is rough.
            price = min(max(price, _NARROW**2 * risky.price), 3 ** (tried + 1) * risky.price)
        elif not _NARROW**0.5 * risky.price < price < safe.price:  # A pass is not exactly the best.
            price = math.sqrt(risky.price * safe.price)
    return (known._replace(policy=policy()) if policy else known), price


def raised(task: Optimization, found: Bracket, least: float, known: Option, top: float) -> Option:
    """`known`, or a policy with a better mean and at least this score. `top` is a good mean."""
    sought = Range(task.target, task.target) if task.criterion == "miss" else Range(least, least)
    if task.criterion == "cvar":
        # A mean is at least delta times the CVaR plus the rest times the floor, which is the aim.
        reach = max(top - least, 0.0) / (1 - task.delta)
        sought = Range(least, least + reach if math.isfinite(reach) else least + task.width)
    pricer = found.pricer(task, sought, 1.0) if math.isfinite(least) else None
    return _cheapest(task, pricer, least, known, top)[0] if pricer else known


def within_limit(
    task: Optimization,
    found: Bracket,
    known: Option,
    top: float,
    settled: bool,
    graded: Callable[[TrackingPolicy, float], Option] | None = None,
) -> tuple[Option, float]:
    """The best mean found with a chance of a miss of at most delta, and one that none can beat.

    It is `settled` if `known` has the best mean of all. `graded` takes a policy and a least mean.
    """
    most, price, allowed = math.inf, 0.0, task.tolerance * task.width
    pricers = partial(found.pricer, task, Range(task.target, task.target))
    for coarser in _FINER:
        if (pricer := pricers(coarser)) is None:
            break
        known, price = (known, 0.0) if settled else _cheapest(task, pricer, -task.delta, known, top)
        most = min(most, _mean_bound(task, pricer, price, known.mean + allowed))
        if pricer.exact or settled or most - known.mean <= allowed:
            break
    # No price finds anything between two policies that part at the first step. So that step takes
    # the least risk, and a lower price spends the rest of delta later. That is only a candidate,
    # and its score by `graded` would not hold for better rewards than the rounded ones.
    short = price and not task.rounded and most - known.mean > allowed
    if graded and short and (pricer := pricers(1.0)) and pricer.by_step:
        wary = _cheapest(task, pricer, -task.delta, known, top, wary=True)[0]
        if wary.policy and wary is not known:
            other = graded(wary.policy, known.mean + task.near(True))
            known = other if other.score >= -task.delta else known
    return known, most


def _mean_bound(task: Optimization, pricer: Pricer, price: float, enough: float) -> float:
    """A policy's chance of a miss plus its regret over the price is at least the pass's.

    Any price gives a bound. The search's may be too high: a cell's risk covers smaller targets.
    """
    most, missed = math.inf, allowance("optimize: the misses that a limit allows", task.delta)
    for each in price / 2.0 ** np.arange(1 + _LOWER_PRICES * pricer.by_step) if price else ():
        least = -task.scores(lower).max() if (lower := pricer.unbeatable(each)) else 0.0
        before, most = most, min(most, bound := pricer.best_mean - each * max(least - missed, 0.0))
        if most <= enough or bound > before:
            break
    return float(min(most, pricer.best_mean))


def tradeoff(task: Optimization, found: Bracket, known: Sequence[Option]) -> tuple[Floats, Floats]:
    """Ascending floors, and the best mean found at each. The first option has the best mean."""
    floor, mean = np.array([each[:2] for each in known]).T
    low, high = known[0].score, found.guaranteed
    apart = math.isfinite(low) and high > low + task.tolerance * task.width
    task, coarser = replace(task, budget=task.budget * _BUDGET_SHARE), _FINEST / task.tolerance
    pricer = found.pricer(task, Range(low, high), max(1.0, coarser)) if apart else None
    for price in _PRICES * task.width / task.delta:
        if not (pricer and (each := pricer.priced(price))):
            break
        floor = np.append(floor, task.scores(each.proved))
        mean = np.append(mean, each.means.clip(max=known[0].mean))
    order = np.lexsort((-mean, -floor))
    order = order[floor[order] >= low]
    record = np.maximum.accumulate(mean[order])
    order = order[np.append(True, record[1:] > record[:-1])][::-1]
    order = order[np.unique(np.linspace(0, len(order) - 1, _ROWS).round().astype(np.intp))]
    return floor[order], mean[order]
