"""The worst-case Chernoff bound on sign * R over the confidence sets.

M_t(s) = sup of the sum of p exp(u gamma^t r) M_(t+1)(s') bounds the transform of what is left of
the return, so (log M_0 - log alpha) / u is an end for every rate u > 0.
"""

import math
from functools import partial

import numpy as np

from returnci.core import progress
from returnci.numerics import segments
from returnci.numerics.segments import EPS, Floats, Ints
from returnci.numerics.work import STEP_COST
from returnci.samples.evidence import Evidence

# Each round tries rates this many octaves from the best so far. The first starts from 1 / span.
# Every rate is valid, so only width rests on them.
_ROUNDS = ((1, 3, 5, 7, 10, 14), (-1.2, -0.6, 0.6, 1.2), (-0.3, 0.3))


def cost(evidence: Evidence, steps: int) -> float:
    """The operations that `chernoff_end` takes."""
    column = evidence.sets.boxes.cost + 10 * len(evidence.sets.rewards) + len(evidence.sets.members)
    return steps * sum(4 * STEP_COST + column * len(octaves) for octaves in _ROUNDS)


def chernoff_end(evidence: Evidence, sign: int, steps: int, alpha: float, span: float) -> float:
    """A number that sign * R exceeds with probability at most alpha."""
    rest = evidence.gamma**steps * evidence.greatest(sign, evidence.horizon - steps)
    rate, best = 1 / span, math.inf
    with progress.task("worst-case Chernoff", steps * len(_ROUNDS)) as advance:
        for octaves in _ROUNDS if math.isfinite(rest) else ():
            rates = rate * np.exp2(octaves)
            logs = _log_transform(evidence, sign, steps, rates, rest, advance)
            ends = (logs - math.log(alpha)) / rates
            if ends.min() < best:
                rate, best = rates[ends.argmin()], float(ends.min())
    return best


def _log_transform(
    evidence: Evidence, sign: int, steps: int, rates: Floats, rest: float, advance: progress.Advance
) -> Floats:
    def exponent(t: int, reward: Floats, target: Ints, table: Floats) -> Floats:
        return np.outer(reward, rates * evidence.gamma**t) + table[target]

    sets, error = evidence.sets, np.zeros(len(rates))
    logs, impossible = np.tile(rates * rest, (sets.size, 1)), np.flatnonzero(~sets.possible)
    for t in reversed(range(steps)):
        terms = sets.greatest(np.vstack([logs, 0 * rates]), sign, partial(exponent, t), logs=True)
        # Validity: 8 EPS covers the operations on an exponent, from its product to the log.
        error += 8 * EPS * np.abs(terms).max(axis=0) + sets.rounding
        terms[impossible] = -np.inf
        top = segments.maxima(terms, sets.first_entry)
        terms -= segments.spread_out(top, sets.first_entry)
        logs = top + np.log(sets.largest(_exp(terms)))
        advance(1)
    top = logs[evidence.start.possible(sets.size)].max(axis=0)
    mean = evidence.start.largest(_exp(np.minimum(logs - top, 0)))
    return top + np.log(mean) + 2 * error + evidence.start.box.rounding


def _exp(x: Floats) -> Floats:
    """Rounded up where it would underflow. Any floor above -708 is valid."""
    return np.exp(np.maximum(x, -600))
