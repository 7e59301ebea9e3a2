"""A chain's transform without its rare jumps.

A rare, huge jump upward would dominate the transform at every useful tilt, so the runs that take
one can be left out. Their whole probability is added to the upper bound on the tail. It is added to
the lower bound too, less a Chernoff bound on those of them that end low all the same.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from returnci.core.allowances import allowance
from returnci.law.recursion import ChainTransform, Phase
from returnci.law.transform import Accuracy, Surrogate
from returnci.model.chain import Chain
from returnci.model.moments import innovations
from returnci.model.schedule import Span
from returnci.numerics import segments
from returnci.numerics.discount import fading_steps
from returnci.numerics.rounding import UNDERFLOW, dot_error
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
            visits[chain] += allowance("jumps: the union over steps", here, unpaid=here / steps)
            here = forward @ here
    largest = max(len(chain.reward) for chain in chains)
    work.spend(steps * (STEP_COST / 2 + largest))
    taken = np.concatenate(
        [segments.spread_out(visits[chain], chain.first) * chain.probability for chain in chains]
    )[candidates]
    rounding = allowance("jumps: rounding of the union", 2 * (steps + 2) * dot_error(len(jump)))
    union = allowance("jumps: the union over outcomes", np.cumsum(taken), unpaid=taken)
    expected = union * (1 + rounding) + UNDERFLOW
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


def without_jumps(
    jumps: Jumps,
    spans: Sequence[Span],
    original: Sequence[Phase],
    whole: Surrogate,
    accuracy: Accuracy,
    work: Work,
) -> Surrogate:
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
    error = allowance("jumps: the error of their chance", rest_error[0])
    least = -math.expm1(min(0.0, rest[0] + error))
    most = allowance("jumps: their chance", min(jumps.expected, -math.expm1(rest[0] - error)))
    top = every + allowance("jumps: the error of the whole transform", every_error)
    bottom = rest - allowance("jumps: the error of the thinned transform", rest_error)
    with np.errstate(divide="ignore"):
        logs = top + np.log(-np.expm1(np.minimum(bottom - top, -EPS)))

    def above(x: Floats) -> Floats:
        exponent = np.zeros(len(x))
        for tilt, log in zip(tilts.tolist(), logs.tolist(), strict=True):
            rounding = 8 * EPS * (abs(log) + tilt * np.abs(x))
            exponent = np.minimum(exponent, log + tilt * x + rounding)
        low = allowance("jumps: the runs that end low", np.exp(exponent) * (1 + 1e-12), 0 * x)
        return np.maximum(least - low, surely[np.searchsorted(floors, x, "right")])

    floors, surely = _first_jumps(jumps, spans, original, thinned)
    return replace(whole, transform=ChainTransform(start, phases), cut=most, cut_above=above)


def _first_jumps(
    jumps: Jumps, spans: Sequence[Span], phases: Sequence[Phase], thinned: Mapping[Chain, Chain]
) -> tuple[Floats, Floats]:
    """Rising floors, and for each the chance of a first jump after which X is at least that.

    It subtracts nothing, so it also serves where jumps are as rare as the transform's rounding.
    """
    here, floors, chances = spans[0].chain.start, [], []
    losses = sum(min(0.0, p.earned(p.step.reward).min()) * p.discounts.sum() for p in phases)
    losses = allowance("jumps: the losses of the other steps", losses)
    for (chain, begin, _), phase in zip(spans, phases, strict=True):
        cut, visits, forward = jumps.outcomes[chain], np.zeros(chain.size), thinned[chain].matrix.T
        discounts = phase.discounts[: max(0, jumps.until - begin)]
        for _ in discounts:
            visits += here
            here = allowance("jumps: only the first counts", forward @ here, unpaid=here)
        paid = np.maximum(phase.earned(chain.reward[cut]), 0)
        floors.append(paid * allowance("jumps: the latest discount", discounts.min(initial=1), 1))
        chances.append((segments.spread_out(visits, chain.first) * chain.probability)[cut])
    gains, chance = np.concatenate(floors), np.concatenate(chances)
    order, terms = np.argsort(gains), sum(len(chain.reward) for chain in thinned)
    rounding = allowance("jumps: rounding of a floor", 2 * (spans[-1].stop + 2) * dot_error(terms))
    surely = np.append(np.cumsum(chance[order][::-1])[::-1], 0) * (1 - rounding) - 1e-250
    return gains[order] * (1 - rounding) + losses * (1 + rounding), np.maximum(surely, 0)
