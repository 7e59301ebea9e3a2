"""Where a run can be at a given time, and when it has finished."""

import math
from dataclasses import replace

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.model.chain import Chain
from returnci.model.schedule import Schedule
from returnci.numerics import evaluation, graph
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import Mask

_MOST_STEPS, _MOST_WORK, _SEARCH = 20_000, 2_000_000_000, 1_000_000  # Speed and width only.
_HARDLY_LESS = 0.99  # Width only: a chance that stays above this share of itself is not followed.
_UNDERFLOW = 1e-290  # Validity: more than the products of one step can lose to underflow.


def possible_at(chain: Chain, time: int) -> Mask:
    """The states of positive probability after so many steps; all, if finding them is dear."""
    forward, most = chain.matrix.T, max(2, _SEARCH // len(chain.reward))
    possible = chain.start > 0
    for _ in range(min(time, most)):
        before, possible = possible, forward @ possible.astype(float) > 0
        if (possible == before).all():
            return possible
    return possible | allowance("occupancy: a search that gives up", time > most, False)


def chance_of_entering(chain: Chain, states: Mask, over: Mask) -> tuple[float, float]:
    """That of entering one of these states before one that is `over`, and a bound on its error."""
    entering = chain.expect(states[chain.next_state].astype(float))
    found = evaluation.total(chain.matrix, entering, states | over)
    chance = float(chain.start @ np.where(states, 1.0, found.values))
    return chance, found.error_bound + dot_error(chain.size) * chance


def last_phase(schedule: Schedule) -> Chain:
    """The last chain, whose `start` bounds from above each state's chance when it takes over."""
    if not schedule.later:
        return schedule.first
    here = schedule.start
    for chain, begin, stop in schedule.head(math.inf):
        forward, gain = chain.matrix.T, 1 + dot_error(len(chain.reward))
        for _ in range(begin, stop):
            here = gain * (forward @ here) + _UNDERFLOW
    return replace(schedule.last, start=here)


def still_running(chain: Chain, allowed: float, most: int) -> tuple[int, float]:
    """The first time, up to `most`, at which the chance of not having finished is allowed.

    Also gives a bound on that chance.
    """
    running, time = (~chain.finished).astype(float), 0
    growth = 1 + allowance("occupancy: rounding of a step", dot_error(chain.most_outcomes))
    (starts,) = chain.start.nonzero()
    weights = padded(
        "occupancy: rounding of the start", chain.start[starts], 1, dot_error(chain.size)
    )
    while True:
        before, running, time = running, np.zeros(len(running)), time + 1
        graph.pull(chain.matrix, before, running)
        running *= growth
        chance = float(weights.dot(running.take(starts)))
        if chance <= allowed or time >= most:
            return time, chance
        if time & (time - 1) == 0:
            # No later step keeps a smaller share of any state's chance than the least of this one.
            kept = min(1.0, float((running[before > 0] / before[before > 0]).min()))
            if chance * kept ** (most - time) > max(allowed, _HARDLY_LESS * chance):
                return most, chance


def finishing_time(chain: Chain, duration: float, allowed: float) -> tuple[int, float]:
    """A time, and a bound within `allowed` on the chance of not having finished by then.

    `duration` bounds the mean time to finish from any state. The chance is followed step by step
    within a work budget. Past it, Markov's inequality divides it by e every e * duration steps.
    """
    most = min(_MOST_STEPS, _MOST_WORK // len(chain.reward))
    time, chance = still_running(chain, allowed, most)
    if chance <= allowed:
        return time, chance
    rounds = math.ceil(math.log(chance) - math.log(allowed))
    each = math.ceil(allowance("occupancy: Markov's factor e", math.e, 1.0) * duration)
    time += allowance("occupancy: Markov's rounds", rounds, 1) * each
    return time, allowance("occupancy: the chance after Markov", allowed)
