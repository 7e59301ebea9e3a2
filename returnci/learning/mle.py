"""Maximum likelihood: the counts themselves at full rank, and below it EM from a clustered start.

The loss is minus the sum over pairs and arrivals of n(a, s, c) log (left @ right)(a, s, c). One EM
step multiplies each factor by minus its gradient and rescales the rows, and never raises the loss.
"""

from dataclasses import dataclass

import numpy as np

from returnci.learning.lowrank import Factors, Fitter, from_groups, stochastic
from returnci.learning.target import Options, Target
from returnci.numerics.segments import Floats, Ints, Mask

# Only speed and fit rest on these: the start's noise and look-ahead, and when to stop.
_BLUR = 0.5
_STEPS_AHEAD = 3
_SETTLED = 1e-9
# Entries are held above this, where arithmetic is fast and a logarithm finite.
_FAINT = 1e-100


@dataclass(frozen=True, eq=False)
class Likelihood:
    counts: Floats  # (A, S, C)

    def __call__(self, left: Floats, right: Floats) -> tuple[float, Floats, Floats]:
        kernel, seen = left @ right, self.counts > 0
        pull = -self.counts / kernel
        value = -float(self.counts[seen] @ np.log(kernel[seen]))
        return value, pull @ right.mT, left.mT @ pull


def mle(target: Target, options: Options, rng: np.random.Generator) -> Fitter:
    weights = target.counts * (1 if options.deployed is None else options.deployed > 0)
    loss = Likelihood(weights[..., None] * target.kernel)
    ahead = _look_ahead(target)

    def fit(rank: int, iterations: int, rng: np.random.Generator) -> Factors:
        actions, states = weights.shape
        if rank >= states:
            return np.tile(np.eye(states), (actions, 1, 1)), stochastic(target.kernel)
        group = np.stack([_clusters(*each, rank) for each in zip(ahead, weights > 0, strict=True)])
        (left, right), before = from_groups(target, group, rank, weights, _BLUR, rng), np.inf
        for _ in range(iterations):
            value, by_left, by_right = loss(left, right)
            if before - value <= _SETTLED * value:
                break
            left = np.maximum(stochastic(-left * by_left), _FAINT)
            right, before = np.maximum(stochastic(-right * by_right), _FAINT), value
        return left, right

    return fit


def _look_ahead(target: Target) -> Floats:
    """Each row after a few lazy random steps, so that rows into nearby states look alike."""
    as_sampled = target.normalised(target.counts)
    wander = target.onward @ np.einsum("as,asc->sc", as_sampled, target.kernel)
    lazy = wander / 2 + np.diag(1 - wander.sum(axis=1) / 2)
    return target.kernel @ np.linalg.matrix_power(lazy, _STEPS_AHEAD)


def _clusters(rows: Floats, used: Mask, count: int) -> Ints:
    """Ward's clusters of the used rows in Hellinger distance, and -1 for the others."""
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import pdist

    group = np.full(len(rows), -1)
    if used.sum() <= count:
        group[used] = np.arange(used.sum())
    else:
        tree = hierarchy.ward(pdist(np.sqrt(rows[used])))
        group[used] = hierarchy.cut_tree(tree, count)[:, 0]
    return group
