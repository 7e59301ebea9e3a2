"""Cutting out rare, huge jumps upward, which would dominate the transform at every useful tilt.

The runs that take one are left out of the transform. Their whole probability is added to the upper
bound on the tail. It is added to the lower bound too, less a Chernoff bound on those of them that
end low all the same.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from returnci.law.recursion import ChainTransform, Phase
from returnci.law.transform import Accuracy, StandIn
from returnci.model.chain import Chain
from returnci.model.moments import innovations
from returnci.numerics import segments
from returnci.numerics.discount import fading_steps
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats, Mask
from returnci.numerics.work import STEP_COST, Work


@dataclass(frozen=True, eq=False)
class Jumps:
    outcomes: Mask
    until: int  # the step by which discounting has made them ordinary
    expected: float  # a bound on how many a run takes, and so on the chance of one


def rare_jumps(
    chain: Chain, gamma: float, means: Floats, steps: int, accuracy: Accuracy, work: Work
) -> Jumps | None:
    """The outcomes that raise the expected return most, while they are rare enough together."""
    _, jump = innovations(chain, gamma, means)
    # Each state keeps its lowest outcome, so that no row is left empty.
    jump[segments.argmaxima(-jump, chain.first)] = 0
    candidates = np.flatnonzero(jump > accuracy.far)
    if len(candidates) == 0:
        return None
    candidates = candidates[np.argsort(-jump[candidates], kind="stable")]
    if gamma < 1:
        steps = min(steps, fading_steps(gamma, accuracy.far, jump[candidates[0]]))
    forward, here, visits = chain.matrix.T, chain.start, np.zeros(chain.size)
    for _ in range(steps):
        visits += here
        here = forward @ here
    work.spend(steps * (STEP_COST / 2 + len(chain.reward)))
    taken = (segments.spread_out(visits, chain.first) * chain.probability)[candidates]
    rounding = 2 * (steps + 2) * dot_error(len(chain.reward))
    expected = np.cumsum(taken) * (1 + rounding) + 1e-250
    count = int(np.searchsorted(expected, accuracy.rare))
    if count == 0:
        return None
    outcomes = np.zeros(len(jump), dtype=bool)
    outcomes[candidates[:count]] = True
    return Jumps(outcomes, steps, float(expected[count - 1]))


def without(
    jumps: Jumps, chain: Chain, phase: Phase, whole: StandIn, accuracy: Accuracy, work: Work
) -> StandIn:
    kept = ~jumps.outcomes
    thinned = replace(
        chain,
        first=segments.boundaries(segments.sums(kept.astype(np.intp), chain.first)),
        probability=chain.probability[kept],
        reward=chain.reward[kept],
        next_state=chain.next_state[kept],
    )
    phases = [
        replace(phase, step=thinned.step, discounts=phase.discounts[: jumps.until]),
        replace(phase, discounts=phase.discounts[jumps.until :]),
    ]

    # E[exp(-t X); a jump is taken] is a difference of two transforms. At t = 0 it is the chance.
    tilts = np.append(0, np.geomspace(2.0**-10, 8, 14) / accuracy.far)
    (every, every_error), (rest, rest_error) = (
        ChainTransform(
            chain.start, [replace(p, sign=-p.sign, centre=-p.centre) for p in parts]
        ).cumulants(tilts, work)
        for parts in ([phase], phases)
    )
    least = -math.expm1(min(0.0, rest[0] + rest_error[0]))
    most = min(jumps.expected, -math.expm1(rest[0] - rest_error[0]))
    top = every + every_error
    with np.errstate(divide="ignore"):
        logs = top + np.log(-np.expm1(np.minimum(rest - rest_error - top, -EPS)))

    def above(x: Floats) -> Floats:
        exponent = np.zeros(len(x))
        for tilt, log in zip(tilts.tolist(), logs.tolist(), strict=True):
            rounding = 8 * EPS * (abs(log) + tilt * np.abs(x))
            exponent = np.minimum(exponent, log + tilt * x + rounding)
        return np.maximum(least - np.exp(exponent) * (1 + 1e-12), 0)

    return replace(whole, transform=ChainTransform(chain.start, phases), cut=most, cut_above=above)
