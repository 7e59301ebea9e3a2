"""Many policies at once, shaped (n, A, S), and the moments of their returns in the target."""

import numpy as np

from returnci.core import progress
from returnci.learning.target import Target
from returnci.numerics.segments import Floats

_BATCH_NUMBERS = 2_000_000  # Only memory rests on it, and only fit on the next three.
# Noisy policy iteration: the length of one run, and the share of states changed at each step.
_STEPS, _IMPROVED, _SCRAMBLED = 20, 0.3, 0.05


def at_random(target: Target, count: int, rng: np.random.Generator, mixed: bool = False) -> Floats:
    """Uniform over the deterministic policies or, if `mixed`, over the stochastic ones."""
    weights = rng.exponential(size=(count, *target.counts.shape))
    return target.normalised(weights) if mixed else _best(target, weights)


def _best(target: Target, scores: Floats) -> Floats:
    choice = np.where(target.available, scores, -np.inf).argmax(axis=1)
    taken = choice[:, None] == np.arange(scores.shape[1])[:, None]
    return (taken & target.available).astype(float)


def _solve(target: Target, policies: Floats, paid: Floats, discount: float) -> Floats:
    """The expected discounted sum of `paid`, (n, S), under each policy: (S, n)."""
    size = paid.shape[1]
    batch, found = max(1, _BATCH_NUMBERS // size**2), []
    moves = -discount * target.transitions.transpose(1, 0, 2)
    for begin in range(0, len(paid), batch):
        part = slice(begin, begin + batch)
        system = (policies[part].transpose(2, 0, 1) @ moves).transpose(1, 0, 2)
        system[:, np.arange(size), np.arange(size)] += 1
        found.append(np.linalg.solve(system, paid[part, :, None])[..., 0])
    return np.concatenate(found, dtype=float).T


def values_of(target: Target, policies: Floats) -> Floats:
    return _solve(target, policies, (policies * target.reward).sum(axis=1), target.gamma)


def variances_of(target: Target, policies: Floats, values: Floats) -> Floats:
    """Of the return from each state. A pair's reward may be correlated with its arrival."""
    worth = target.arrivals.reward[:, None] + target.worth(values)
    level = worth.mean(axis=0)
    worth = worth - level
    gap = target.mean[..., None] + level - values
    by_pair = target.kernel @ worth**2 + 2 * gap * (target.kernel @ worth) + gap**2
    by_pair += target.variance[..., None] + 2 * target.covariance @ worth
    local = np.einsum("nas,asn->ns", policies, by_pair)
    return np.maximum(_solve(target, policies, local, target.gamma**2), 0)


def improving(
    target: Target, count: int, rng: np.random.Generator, mixed: bool = False
) -> tuple[Floats, Floats]:
    """Policies met along runs of noisy policy iteration, from bad to nearly optimal, with values.

    Policies drawn at random are nearly all bad, and say little about those that a planner compares.
    """
    runs = -(-count // _STEPS)
    current, met, worth = at_random(target, runs, rng, mixed), [], []
    with progress.task("policies", _STEPS) as advance:
        for _ in range(_STEPS):
            values = values_of(target, current)
            met.append(current)
            worth.append(values)
            gains = target.reward[..., None] + target.kernel @ target.worth(values)
            greedy = _best(target, target.sign * gains.transpose(2, 0, 1))
            luck = rng.random((runs, 1, len(values)))
            current = np.where(luck < _IMPROVED, greedy, current)
            current = np.where(luck > 1 - _SCRAMBLED, at_random(target, runs, rng, mixed), current)
            advance(1)
    kept = np.linspace(runs * _STEPS - 1, 0, count).astype(np.intp)
    return np.concatenate(met)[kept], np.concatenate(worth, axis=1)[:, kept]


def ranking(target: Target, policy: Floats, values: Floats) -> Floats:
    """What each pair of one policy leads to, for a start sorted by value; inf for the others."""
    return np.where(policy > 0, (target.kernel @ target.worth(values))[..., 0], np.inf)
