"""Cutting out rare, huge jumps upward, which would dominate the transform at every useful tilt.

The runs that take one are left out of the transform. Their whole probability is added to the upper
bound on the tail. It is added to the lower bound too, less a Chernoff bound on those of them that
end low all the same.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from returnci.law.recursion import ChainTransform, Phase
from returnci.law.transform import Accuracy, StandIn
from returnci.model.chain import Chain
from returnci.model.moments import innovations
from returnci.model.schedule import Span
from returnci.numerics import segments
from returnci.numerics.discount import fading_steps
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats, Mask
from returnci.numerics.work import STEP_COST, Work


@dataclass(frozen=True, eq=False)
class Jumps:
    outcomes: Mapping[Chain, Mask]
    until: int  # the step by which discounting has made them ordinary
    expected: float  # a bound on how many a run takes, and so on the chance of one


def rare_jumps(
    spans: Sequence[Span], sign: int, gamma: float, means: Floats, accuracy: Accuracy, work: Work
) -> Jumps | None:
    """The outcomes that raise sign times the mean most, while they are rare enough together."""
    chains, steps = list(dict.fromkeys(span.chain for span in spans)), spans[-1].stop
    jump = np.concatenate([_gains(chain, sign, gamma, means) for chain in chains])
    candidates = np.flatnonzero(jump > accuracy.far)
    if len(candidates) == 0:
        return None
    candidates = candidates[np.argsort(-jump[candidates], kind="stable")]
    if gamma < 1:
        steps = min(steps, fading_steps(gamma, accuracy.far, jump[candidates[0]]))
    here, visits = chains[0].start, {chain: np.zeros(chain.size) for chain in chains}
    for chain, begin, stop in spans:
        forward = chain.matrix.T
        for _ in range(begin, min(stop, steps)):
            visits[chain] += here
            here = forward @ here
    largest = max(len(chain.reward) for chain in chains)
    work.spend(steps * (STEP_COST / 2 + largest))
    taken = np.concatenate(
        [segments.spread_out(visits[chain], chain.first) * chain.probability for chain in chains]
    )[candidates]
    rounding = 2 * (steps + 2) * dot_error(len(jump))
    expected = np.cumsum(taken) * (1 + rounding) + 1e-250
    count = int(np.searchsorted(expected, accuracy.rare))
    if count == 0:
        return None
    outcomes = np.zeros(len(jump), dtype=bool)
    outcomes[candidates[:count]] = True
    by_chain = np.split(
        outcomes, np.cumsum([len(chain.reward) for chain in chains[:-1]], dtype=int)
    )
    return Jumps(dict(zip(chains, by_chain, strict=True)), steps, float(expected[count - 1]))


def _gains(chain: Chain, sign: int, gamma: float, means: Floats) -> Floats:
    jump = sign * innovations(chain, gamma, means)[1]
    # Each state keeps its lowest outcome, so that no row is left empty.
    jump[segments.argmaxima(-jump, chain.first)] = 0
    return jump


def _thinned(chain: Chain, kept: Mask) -> Chain:
    return replace(
        chain,
        first=segments.boundaries(segments.sums(kept.astype(np.intp), chain.first)),
        probability=chain.probability[kept],
        reward=chain.reward[kept],
        next_state=chain.next_state[kept],
    )


def without(
    jumps: Jumps,
    spans: Sequence[Span],
    original: Sequence[Phase],
    whole: StandIn,
    accuracy: Accuracy,
    work: Work,
) -> StandIn:
    """`original` holds the phase of each span, of which `whole` is the transform."""
    start, phases = spans[0].chain.start, []
    thinned = {chain: _thinned(chain, ~cut) for chain, cut in jumps.outcomes.items()}
    for span, phase in zip(spans, original, strict=True):
        early = max(0, jumps.until - span.begin)
        phases += [
            replace(phase, step=thinned[span.chain].step, discounts=phase.discounts[:early]),
            replace(phase, discounts=phase.discounts[early:]),
        ]

    # E[exp(-t X); a jump is taken] is a difference of two transforms. At t = 0 it is the chance.
    tilts = np.append(0, np.geomspace(2.0**-10, 8, 14) / accuracy.far)
    (every, every_error), (rest, rest_error) = (
        ChainTransform(
            start, [replace(p, sign=-p.sign, centre=-p.centre) for p in parts]
        ).cumulants(tilts, work)
        for parts in (original, phases)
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

    return replace(whole, transform=ChainTransform(start, phases), cut=most, cut_above=above)
