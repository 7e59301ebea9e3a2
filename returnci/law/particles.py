"""An estimate of where the runs of an augmented chain go, once they are too many to list.

Runs of one state with nearly the same return so far become one particle, at their mean. The
estimate steers the search, and no bound rests on it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from returnci.core import limits
from returnci.core.errors import NotApplicable
from returnci.law.augmented_chain import AugmentedChain, IdleSets
from returnci.law.envelope import Atoms
from returnci.law.listing import RunList
from returnci.numerics import segments
from returnci.numerics.discount import fading_steps
from returnci.numerics.segments import Floats, Ints
from returnci.numerics.work import STEP_COST, Work, too_long

# Speed and width only, as is everything about particles.
_PARTICLE_STEP_COST, _OUTCOME_COST = 15 * STEP_COST, 70
_FEWEST_BINS, _MOST_BINS, _MOST_OUTCOMES = 8, 2048, 2e6
_FADED = 1e-6  # Stop when what can still be earned is this share of the spread so far.
_BLUR = 4  # A window reaches so many standard deviations past each group of runs.
_USUAL_STEPS = 300  # How long to expect a run that has neither a horizon nor a discount.
_REACHED = 0.01  # Runs this likely to find no action are no artefact of the grouping.
# Runs are taken to earn for ever if such a share of them drift off with no way to stop, after
# this share of the work and so many steps for each state.
_NEARLY_ALL, _PATIENCE, _MIXED = 0.99, 0.1, 10


class Occupancy(NamedTuple):
    """Where the runs are at a step."""

    states: Ints  # all that are possible
    low: float
    high: float
    mass: float  # of the runs that go on
    mean: float  # of what those have earned


@dataclass(frozen=True, eq=False)
class Particles:
    windows: list[Occupancy]  # from the last listed step to the one at which all runs are left
    returns: Floats  # ascending
    mass: Floats
    mean: float
    std: float
    branching: float  # the outcomes of a state, on average

    def end(self, sign: int, level: float) -> float:
        """About the return that is passed, on this side, with this probability."""
        order = slice(None, None, -sign)
        at = int(np.searchsorted(np.cumsum(self.mass[order]), level, "right"))
        return float(self.returns[order][min(at, len(self.mass) - 1)])


def particles(
    chain: AugmentedChain, runs: RunList, negligible: float, share: float, work: Work
) -> Particles:
    """It aims at `share` of the work left, and raises OverBudget if all of that is too little."""
    state, mass, t = runs.state, runs.mass, runs.step
    earned, variance = runs.earned.mean(axis=0), np.zeros(len(mass))
    low, high, settled = runs.settled
    done = [(_middle(low, high), np.zeros(len(low)), settled)]
    usual = fading_steps(chain.gamma, _FADED) if chain.gamma < 1 else math.inf
    steps = min(chain.horizon, usual)
    steps = _USUAL_STEPS if math.isinf(steps) else max(steps - t, 1)
    allowed = min(share * work.left / steps / _OUTCOME_COST, _MOST_OUTCOMES)
    possible, spread = np.unique(state), 0.0
    windows: list[Occupancy] = []
    groups, outcomes, patience = 1, 1, (1 - _PATIENCE) * work.left
    while len(mass):
        mean, deviation = _deviation(earned, mass)
        spread = max(spread, deviation)
        resting = chain.at_rest(state, t, earned, earned)
        least, most = (np.where(resting, 0.0, chain.rest(t, way)[state]) for way in (-1, 1))
        over = t == chain.longest or mass.sum() < negligible
        over = over or (chain.gamma < 1 and (most - least).max() < _FADED * spread)
        band = chain.policy.bands.find(state, t, earned)
        gone = over | chain.finished[state] | resting | (mass < negligible / len(mass))
        if mass[silent := ~gone & (band < 0)].sum() > _REACHED:
            likeliest = np.arange(len(mass)) == (mass * silent).argmax()
            chain.policy.refuse_silence(likeliest, state, t, earned)
        gone |= silent
        done.append((earned[gone] + _middle(least[gone], most[gone]), variance[gone], mass[gone]))
        shown = ~gone | resting | gone.all()
        blur = _BLUR * np.sqrt(variance[shown])
        ends = float((earned[shown] - blur).min()), float((earned[shown] + blur).max())
        windows.append(Occupancy(possible, *ends, float(mass[~gone].sum()), mean))
        if gone.all():
            break
        spent = work.left < 0 or t == limits.HORIZON - 1
        if spent or (work.left < patience and t > _MIXED * chain.end):
            _refuse_runaways(chain.resting, windows, t, (state, earned, mass))
        if spent:
            raise too_long(f"more than {t:,}")
        earned, variance, mass, band = earned[~gone], variance[~gone], mass[~gone], band[~gone]
        moves, after = chain.moves(band, t), chain.following(possible, t)
        possible = possible if np.array_equal(possible, after) else after
        bins = allowed * len(band) / len(moves.after) / (len(possible) + 1)
        state, earned, variance, mass = _merged(
            moves.after,
            segments.spread_out(earned, moves.first) + chain.gamma**t * moves.reward,
            segments.spread_out(variance, moves.first),
            segments.spread_out(mass, moves.first) * moves.chance,
            int(np.clip(bins, _FEWEST_BINS, _MOST_BINS)),
        )
        work.spend(_PARTICLE_STEP_COST + _OUTCOME_COST * (len(moves.after) + len(possible)))
        t, groups, outcomes = t + 1, groups + len(band), outcomes + len(moves.after)
    returns, variance, mass = (np.concatenate(part) for part in zip(*done, strict=True))
    order, (mean, std) = np.argsort(returns), _moments(returns, variance, mass)
    return Particles(windows, returns[order], mass[order], mean, std, outcomes / groups)


def _refuse_runaways(
    sets: IdleSets | None, windows: list[Occupancy], t: int, runs: tuple[Ints, Floats, Floats]
) -> None:
    """No budget would see the end of runs that drift away from every threshold that stops them."""
    if sets is None or t < sets.since or len(windows) < 3:
        return
    (state, earned, mass), before = runs, windows[len(windows) // 2]
    away = mass @ sets.runaway(state, earned, windows[-1].mean - before.mean)
    if away > _NEARLY_ALL * before.mass:
        raise NotApplicable(
            "the return diverges: under this policy a run can go on earning for ever, with no "
            "`earned` ahead of it at which it stops. Set a finite horizon or a gamma below 1, or "
            "give the policy a row that stops such runs.",
            "gamma",
        )


def moments(atoms: Atoms) -> tuple[float, float]:
    """The mean and the standard deviation."""
    return _moments(_middle(atoms.low, atoms.high), np.zeros(len(atoms.mass)), atoms.mass)


def _moments(returns: Floats, variance: Floats, mass: Floats) -> tuple[float, float]:
    mean = float(np.clip(mass @ returns / mass.sum(), returns.min(), returns.max()))
    return mean, math.sqrt(mass @ ((returns - mean) ** 2 + variance))


def _middle(low: Floats, high: Floats) -> Floats:
    """Where a side is unbounded, the point nearest to 0."""
    bounded = np.isfinite(low) & np.isfinite(high)
    middle = np.where(bounded, low, 0) / 2 + np.where(bounded, high, 0) / 2
    return np.where(bounded, middle, np.clip(0, low, high))


def _deviation(earned: Floats, mass: Floats) -> tuple[float, float]:
    """The mean, and the mean distance from it."""
    total = mass.sum() or 1.0
    mean = float(mass @ earned / total)
    return mean, float(mass @ np.abs(earned - mean) / total)


def _merged(
    state: Ints, earned: Floats, variance: Floats, mass: Floats, bins: int
) -> tuple[Ints, Floats, Floats, Floats]:
    """The bins widen away from the mean, so that a long tail does not coarsen the bulk."""
    mean, scale = _deviation(earned, mass)
    earned = earned - mean
    position = np.arcsinh(earned / max(3 * scale, 1e-9 * float(np.ptp(earned)), 1e-300))
    position -= position.min()
    own = (position * ((bins - 1) / (position.max() or 1))).astype(np.int64)
    places, place = segments.distinct(state * bins + own)
    total = np.bincount(place, mass)
    kept = np.flatnonzero(total)
    centre = np.bincount(place, mass * earned)[kept] / total[kept]
    square = np.bincount(place, mass * (earned**2 + variance))[kept] / total[kept]
    blur = np.maximum(square - centre**2, 0)
    return places[kept] // bins, centre + mean, blur, total[kept].astype(float)
