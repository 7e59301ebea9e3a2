"""A chain's transform without its rare jumps.

A rare, huge jump upward would dominate the transform at every useful tilt, so the runs that take
one can be left out. Their whole probability is added to the upper bound on the tail. It is added to
the lower bound too, less a Chernoff bound on those of them that end low all the same. Both come
from a chain that remembers whether a run has jumped, so they hold for any choice of jumps. Where
few jumps can end that low at all, a union bound over those is tighter than Chernoff's.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.law.recursion import ChainTransform, Phase
from returnci.law.transform import Accuracy, Surrogate
from returnci.model.chain import Chain, Step, factor
from returnci.model.moments import innovations
from returnci.model.schedule import Span
from returnci.numerics import segments
from returnci.numerics.discount import fading_steps
from returnci.numerics.kernel import Identity, Kernel
from returnci.numerics.rounding import UNDERFLOW, dot_error
from returnci.numerics.segments import EPS, Floats, Mask
from returnci.numerics.work import STEP_COST, Work

# Width only: the most weight that runs with no jump keep; and the tilts for Chernoff's bound, from
# the first number over the largest jump to the second over the least.
_FAINT, _TILTS, _LEAST_TILT, _MOST_TILT = 1e-170, 14, 2.0, 100.0


def without_jumps(
    whole: Surrogate,
    spans: Sequence[Span],
    phases: Sequence[Phase],
    gamma: float,
    means: Floats,
    accuracy: Accuracy,
    work: Work,
) -> Surrogate:
    """`whole` is the transform of the phases, which are those of the spans."""
    chains = dict.fromkeys(span.chain for span in spans)
    gains = {c: _gains(c, phases[0].sign, gamma, means) for c in chains}
    largest, until = max(float(each.max()) for each in gains.values()), spans[-1].stop
    if not largest > accuracy.far:
        return whole
    if gamma < 1:  # From then on, discounting has made them ordinary.
        until = min(until, fading_steps(gamma, accuracy.far, largest))
    taken = _taken(spans, until, work)
    jumps = _rare(gains, taken, accuracy)
    if not any(each.any() for each in jumps.values()):
        return whole

    def changed(early: dict[Chain, Step], late: dict[Chain, Step]) -> list[Phase]:
        return [
            replace(phase, step=steps[chain], discounts=discounts)
            for (chain, begin, _), phase in zip(spans, phases, strict=True)
            for parts in [np.split(phase.discounts, [max(0, until - begin)])]
            for steps, discounts in zip((early, late), parts, strict=True)
        ]

    # E[exp(-t X); a jump is taken], with a faint share of the other runs. At t = 0 it is a chance.
    start, faint = spans[0].chain.start, min(_FAINT, 1e-30 * accuracy.rare)
    marked = changed(*({c: _marked(c, jumps[c] & on) for c in jumps} for on in (True, False)))
    marked = [replace(phase, sign=-phase.sign, centre=-phase.centre) for phase in marked]
    marked.append(Phase(_weighing(np.repeat([faint, 1.0], len(start))), np.ones(1), 1, 0.0))
    tilts = np.append(0, np.geomspace(_LEAST_TILT / largest, _MOST_TILT / accuracy.far, _TILTS))
    values, errors = ChainTransform(np.append(start, 0 * start), marked).cumulants(tilts, work)
    errors = allowance("jumps: the error of their transform", errors, np.zeros_like(errors))
    least = math.exp(values[0] - errors[0]) - allowance("jumps: the other runs", 2 * faint)
    able = _ending_low(jumps, taken, phases, gamma ** (until - 1))

    def above(x: Floats) -> Floats:
        exponent = np.zeros(len(x))
        for tilt, log in zip(tilts.tolist(), (values + errors).tolist(), strict=True):
            rounding = 8 * EPS * (abs(log) + tilt * np.abs(x) + 1)
            exponent = np.minimum(exponent, log + tilt * x + rounding)
        low = np.minimum(np.exp(exponent), able(x))
        return np.maximum(least - allowance("jumps: the runs that end low", low, 0 * x), 0)

    kept = changed({c: _thinned(c, ~jumps[c]) for c in jumps}, {c: c.step for c in jumps})
    cut = allowance("jumps: their chance", math.exp(min(values[0] + errors[0], 0)))
    return replace(whole, transform=ChainTransform(start, kept), cut=cut, cut_above=above)


def _gains(chain: Chain, sign: int, gamma: float, means: Floats) -> Floats:
    jump = sign * innovations(chain, gamma, means)[1]
    # Each state keeps its lowest outcome, so that no row is left empty.
    jump[segments.argmaxima(-jump, chain.first)] = 0
    return jump


def _taken(spans: Sequence[Span], until: int, work: Work) -> dict[Chain, Floats]:
    """How often a run takes each outcome before that step, on average."""
    here, visits = spans[0].chain.start, {chain: np.zeros(chain.size) for chain, _, _ in spans}
    for chain, begin, stop in spans:
        forward = chain.matrix.T
        for _ in range(begin, min(stop, until)):
            visits[chain] += here
            here = forward @ here
            work.spend(STEP_COST / 2 + len(chain.reward))
    return {c: segments.spread_out(visits[c], c.first) * c.probability for c in visits}


def _rare(
    gains: dict[Chain, Floats], taken: dict[Chain, Floats], accuracy: Accuracy
) -> dict[Chain, Mask]:
    """The outcomes that gain most, while they are far, and rare enough together."""
    gain, times = (np.hstack([each[c] for c in gains]) for each in (gains, taken))
    order, chosen = np.argsort(-gain, kind="stable"), gain > accuracy.far
    chosen[order[np.cumsum(times[order]) >= accuracy.rare]] = False
    by_chain = np.split(chosen, np.cumsum([len(chain.reward) for chain in gains]))
    return dict(zip(gains, by_chain, strict=False))


def _ending_low(
    jumps: dict[Chain, Mask], taken: dict[Chain, Floats], phases: Sequence[Phase], latest: float
) -> Callable[[Floats], Floats]:
    """A bound on the chance of a jump and X <= x: how often one with so low a floor is taken.

    A jump's floor is its reward at the `latest` discount, plus the greatest loss of every step.
    """
    steps, terms = sum(len(p.discounts) for p in phases), sum(len(c.reward) for c in jumps)
    rounding = allowance("jumps: rounding of a floor", 2 * (steps + 2) * dot_error(terms))
    losses = sum(min(0.0, p.earned(p.step.reward).min()) * p.discounts.sum() for p in phases)
    paid = np.maximum(phases[0].earned(np.hstack([c.reward[jumps[c]] for c in jumps])), 0)
    floors = paid * allowance("jumps: the latest discount", latest, 1) * (1 - rounding)
    floors += allowance("jumps: the losses of the other steps", losses) * (1 + rounding)
    times = np.hstack([taken[c][jumps[c]] for c in jumps])[order := np.argsort(floors)]
    union = np.append(0, np.cumsum(times)) * (1 + rounding) + UNDERFLOW
    return lambda x: union[np.searchsorted(floors[order], x, "right")]


def _thinned(chain: Chain, kept: Mask) -> Step:
    first = segments.boundaries(segments.sums(kept.astype(np.intp), chain.first))
    outcomes = chain.probability[kept], chain.reward[kept], chain.next_state[kept]
    return Chain(first, *outcomes, chain.start, chain.origin).step


def _marked(chain: Chain, jumps: Mask) -> Step:
    """On two copies of the states. A jump leads to the second, which no run leaves."""
    first = np.append(chain.first, chain.first[1:] + chain.first[-1])
    after = np.append(chain.next_state + chain.size * jumps, chain.next_state + chain.size)
    matrix = segments.as_matrix(np.tile(chain.probability, 2), after, first, 2 * chain.size)
    return factor(matrix, np.tile(chain.reward, 2))


def _weighing(weights: Floats) -> Step:
    """It pays nothing, and keeps this share of the runs in each state."""
    return Step(Identity(), 0 * weights, Kernel(sparse.diags_array(weights, format="csr")))
