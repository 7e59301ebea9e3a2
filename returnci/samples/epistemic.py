"""Theorem 6: Theorems 1 and 2 around an estimate of V whose error is at most U.

The paper takes the estimate's K and sigma under the true law, which a log does not give. Here they
are the largest over the confidence sets. As in bounds/martingale.py, for any function W of the
state, r + gamma W(s') - W(s) is its mean rho(s), the residual, plus gamma N.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from returnci.bounds import radii
from returnci.bounds.subject import Method
from returnci.core.allowances import allowance
from returnci.core.errors import NotApplicable
from returnci.core.results import Colour, Interval, Range, Statistics
from returnci.core.settings import Question
from returnci.numerics import segments
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import OPERATIONS, STEP_COST
from returnci.samples.confidence_sets import NEEDS_LOG, ConfidenceSets, UncertainChain

_COLOURS: dict[str, Colour] = {"epistemic_azuma": "green", "epistemic_freedman": "red"}
_WORK_SHARE = 0.2  # Only speed and width rest on it, and on when the sweeps stop.


@dataclass(frozen=True, eq=False)
class Innovations:
    """By state: the ends of rho, and the largest size and standard deviation of gamma N."""

    residual_low: Floats
    residual_high: Floats
    bound: Floats
    std: Floats

    def largest(self, chain: UncertainChain) -> tuple[float, float]:
        """K and sigma, over the states that a run may reach."""
        bound, std = (float(each[chain.reachable].max()) for each in (self.bound, self.std))
        return bound / chain.gamma, std / chain.gamma


def innovations(sets: ConfidenceSets, gamma: float, values: Floats) -> Innovations:
    """`values` holds W in each of the sets' states. It is 0 after the end of the run."""
    table, first = np.append(values, 0.0), sets.first_entry
    high, low = sets.one_step(table, gamma, 1), -sets.one_step(table, gamma, -1)
    rounding = sets.boxes.rounding * max(float(high.max()), -float(low.min()), abs(table).max())
    pad = allowance("innovations: rounding of a mean", rounding)
    most, least = sets.largest(high) + pad, -sets.largest(-low) - pad
    reach = np.maximum(
        high - segments.spread_out(least, first), segments.spread_out(most, first) - low
    )
    possible = allowance("innovations: unseen outcomes", sets.possible, unpaid=sets.count > 0)
    bound = segments.maxima(reach * possible, first)
    # A variance is at most the mean square about any point.
    centre, scale = segments.spread_out((least + most) / 2, first), float(bound.max()) or 1.0
    distance = np.maximum(high - centre, centre - low) * possible / scale
    inner, outer = allowance(
        "innovations: rounding of sigma", (sets.boxes.rounding, rounding), (0, 0)
    )
    std = scale * np.sqrt(sets.largest(distance**2) + inner) + outer
    return Innovations(least - values, most - values, bound, np.minimum(std, bound))


def martingale_radii(
    chain: UncertainChain, bound: float, std: float, alpha: float
) -> dict[str, float]:
    """Those of Theorems 1 and 2."""
    root = radii.root_h(chain.gamma, chain.horizon)
    return {
        "azuma": radii.azuma_radius(bound * root, alpha),
        "freedman": radii.freedman_radius(bound, std * root, alpha),
    }


@dataclass(frozen=True, eq=False)
class Theorem6:
    chain: UncertainChain
    question: Question

    @cached_property
    def bracket(self) -> tuple[Floats, Floats]:
        """Bounds on V by robust value iteration. It starts outside, so every sweep is valid."""
        chain, sets, gamma = self.chain, self.chain.sets, self.chain.gamma
        reach = [chain.greatest(sign, math.inf) for sign in (-1, 1)]
        if math.inf in reach:
            raise NotApplicable(
                "at gamma = 1 the log does not bound V. Use a gamma below 1, or "
                "`rewards: terminal` if only the last step pays."
            )
        ends = np.tile(reach, (sets.size + 1, 1))  # of -V and of V
        ends[-1] = 0
        size = max(*map(abs, reach), sets.reward_size)
        pad = allowance("Theorem 6: rounding of the bracket", 2 * sets.boxes.rounding * size)
        allowed = _WORK_SHARE * OPERATIONS * self.question.budget
        for _ in range(math.ceil(allowed / (4 * STEP_COST + 4 * sets.boxes.cost))):
            steps = [sets.one_step(s * ends[:, i], gamma, s) for i, s in enumerate((-1, 1))]
            swept = sets.largest(np.column_stack(steps)) + pad
            change = (ends[:-1] - swept).max()
            ends[:-1] = np.minimum(ends[:-1], swept)
            gap = ends[:-1][chain.reachable].sum(axis=1).max()
            if change <= self.question.tolerance / 10 * max(1 - gamma, 1e-4) * gap:
                break
        return -ends[:-1, 0], ends[:-1, 1]

    @cached_property
    def estimate(self) -> tuple[Floats, float]:
        """V-hat, and U: its largest error in the states that a run may reach."""
        (low, high), given = self.bracket, self.chain.own
        own = np.full(len(low), np.nan) if given is None else given.values
        values = np.where(np.isnan(own), (low + high) / 2, own)
        errors = np.maximum(high - values, values - low)
        if given is not None and given.error is not None:
            beyond = np.maximum(low - values, values - high) > given.error
            if beyond.any():
                state = int(beyond.argmax())
                raise NotApplicable(
                    f"the log puts V({self.chain.sets.states[state]!r}) between "
                    f"{low[state]:.6g} and {high[state]:.6g}, which is further than `value_error` "
                    f"from your {values[state]:.6g}. Check `values`, `gamma` and the policy."
                )
            errors = np.where(np.isnan(own), errors, np.minimum(errors, given.error))
        return values, float(errors[self.chain.reachable].max())

    @cached_property
    def statistics(self) -> Statistics:
        """K-hat and sigma-hat over the sets."""
        chain, values = self.chain, self.estimate[0]
        bound, std = innovations(chain.sets, chain.gamma, values).largest(chain)
        v_max = float(np.abs(values[chain.reachable]).max())
        return Statistics(K=bound, sigma=std, v_max=v_max, h=radii.h(chain.gamma, chain.horizon))

    @cached_property
    def counted(self) -> tuple[float, float]:
        """K and sigma of V-hat if the counted frequencies were the law. They bound nothing."""
        chain, sets = self.chain, self.chain.sets
        table, gamma = np.append(self.estimate[0], 0.0), chain.gamma
        step = (sets.one_step(table, gamma, 1) - sets.one_step(table, gamma, -1)) / 2
        state = segments.owners(sets.first_entry)
        chance = chain.counted / np.maximum(np.bincount(state, chain.counted), EPS)[state]
        surprise = (step - np.bincount(state, chance * step)[state]) * (chance > 0)
        surprise *= chain.reachable[state]
        variance = np.bincount(state, chance * surprise**2).max()
        return float(np.abs(surprise).max()) / gamma, math.sqrt(variance) / gamma

    def interval(self, method: str) -> Interval:
        chain, question = self.chain, self.question
        if chain.gamma == 1 and math.isinf(chain.horizon):
            raise NotApplicable("h is infinite at gamma = 1 with no step limit. Set a horizon.")
        trusted = chain.own is not None and chain.own.error is not None
        alpha = chain.alpha(question, allowance("Theorem 6: value_error's share", trusted, False))

        def spread(bound: float, std: float) -> float:
            return martingale_radii(chain, bound, std, alpha)[method.removeprefix("epistemic_")]

        (values, error), found = self.estimate, self.statistics
        bound = (found.K or 0) + allowance("Theorem 6: K + 2U", 2 * error)
        std = (found.sigma or 0) + allowance("Theorem 6: sigma + U", error)
        radius = spread(bound, std) + allowance("Theorem 6: U at the start", error)
        radius += allowance("Theorem 6: U at the horizon", error * chain.gamma**chain.horizon)
        size = radius + 4 * (found.v_max or 0)
        radius += allowance("Theorem 6: rounding", chain.summing(chain.horizon) * size)
        centre = chain.centre(values)
        ends = Range(centre.low - radius, centre.high + radius)
        source = "robust value iteration"
        if trusted:
            promised = chain.accounts(question, own_error=True)["value error"]
            source = f"your `value_error`, which must fail with probability at most {promised:.3g}"
        basis = (
            f"Theorem 6 with U = {error:.6g}, from {source}. K and sigma are the largest over "
            "the laws that the log leaves open."
        )
        chance = min(spread(*self.counted), radius)
        parts = {"chance": chance, "missing_data": radius - chance, "value_error": error}
        return chain.interval(method, question, ends, (basis,), radius=radius, **parts)


def _theorem6(name: str, chain: UncertainChain, question: Question) -> Interval:
    chain.check_markov()
    return chain.shared(Theorem6, question).interval(name)


METHODS = [
    Method(name, partial(_theorem6, name), UncertainChain, NEEDS_LOG, colour, sampled=True)
    for name, colour in _COLOURS.items()
]
