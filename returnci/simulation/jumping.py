"""Runs of a chain in continuous time, a jump at a time."""

import math

import numpy as np

from returnci.core import limits, progress
from returnci.core.errors import NotApplicable
from returnci.model.rates import RateChain
from returnci.numerics import segments
from returnci.numerics.alias import Sampler
from returnci.numerics.segments import Floats

FADED = 25.0  # Simulation only: a run stops once its discount is exp(-FADED).


def returns(
    chain: RateChain, decay: float, horizon: float, count: int, rng: np.random.Generator
) -> Floats:
    """A stay has no memory, so each regime draws its own."""
    end = min(horizon, FADED / decay if decay else math.inf)
    rng = np.random.default_rng(rng.integers(2**63))
    state, total = rng.choice(chain.size, count, p=chain.start), np.zeros(count)
    for regime, stop in chain.spans(end):
        moving = regime.exit > 0
        place, first = np.cumsum(moving) - 1, segments.boundaries(np.diff(regime.first)[moving])
        sampler = Sampler(regime.rate / regime.exit[regime.source], first) if moving.any() else None
        going, now = np.arange(count), np.full(count, regime.begin)
        for _ in progress.counted("Simulating", limits.JUMPS):
            if math.isinf(stop):
                going, now = (each[~regime.finished[state[going]]] for each in (going, now))
            here = state[going]
            with np.errstate(divide="ignore"):
                wait = rng.standard_exponential(len(going)) / regime.exit[here]
            jumps, wait = wait < stop - now, np.minimum(wait, stop - now)
            worth = np.exp(-decay * now) * -np.expm1(-decay * wait) / decay if decay else wait
            total[going] += regime.income[here] * worth
            going, now = going[jumps], (now + wait)[jumps]
            if sampler is None or len(going) == 0:
                break
            jump = sampler.outcome[sampler.draw(sampler.keys[place[here[jumps]]], rng)]
            total[going] += np.exp(-decay * now) * chain.rewards.sample(regime.paid[jump], rng)
            state[going] = regime.target[jump]
        else:
            raise NotApplicable(f"a run passes the limit of {limits.JUMPS:,} jumps.", "horizon")
    return total + (math.exp(-decay * end) * chain.final[state] if end == horizon < math.inf else 0)
