"""Two other ways to a guaranteed interval, written to be as fast as they fairly can be."""

import math

import numpy as np
from scipy import sparse, special

import returnci


def categorical(matrix, reward, start, gamma, horizon, alpha, step):
    """Distributional dynamic programming on atoms `step` apart, rounded outward.

    The reward depends on the state alone, so a step shifts each state's row of atoms and takes one
    matrix product. The grid follows the return so far, and atoms of negligible mass are trimmed
    from its ends and charged to alpha.
    """
    forward = matrix.T.toarray() if matrix.nnz > matrix.shape[0] ** 2 / 8 else matrix.T.tocsr()
    low, high = (
        sign * _upper_end(forward, sign * reward, start, gamma, horizon, alpha, step)
        for sign in (-1, 1)
    )
    return low, high


def _upper_end(forward, reward, start, gamma, horizon, alpha, step):
    mass, origin, trimmed = start[:, None], 0, 0.0
    faint = alpha / (200 * horizon)
    for t in range(horizon):
        shift = np.ceil(gamma**t * reward / step).astype(int)
        origin += shift.min()
        shift -= shift.min()
        moved = np.zeros((len(start), mass.shape[1] + shift.max()))
        for state, by in enumerate(shift):
            moved[state, by : by + mass.shape[1]] = mass[state]
        totals = moved.sum(axis=0)
        # Low atoms are moved up to the first one kept, which is safe. High ones are charged.
        first = int(np.searchsorted(np.cumsum(totals), 20 * faint))
        last = len(totals) - int(np.searchsorted(np.cumsum(totals[::-1]), faint))
        moved[:, first] += moved[:, :first].sum(axis=1)
        trimmed += totals[last:].sum()
        origin += first
        mass = forward @ moved[:, first:last]
    beyond = np.append(np.cumsum(mass.sum(axis=0)[::-1])[::-1][1:], 0) + trimmed
    return (origin + int(np.argmax(beyond <= alpha))) * step


def order_statistics(mdp, policy, gamma, horizon, alpha, runs, seed=0, confidence=0.999):
    """Ends that leave at most alpha in each tail, with that confidence over the sample."""
    returns = returnci.simulate(mdp, policy, gamma, horizon=horizon, trajectories=runs, rng=seed)
    outside = np.arange(math.ceil(alpha * runs))
    allowed = np.count_nonzero(special.bdtr(outside, runs, alpha) <= (1 - confidence) / 2)
    if allowed == 0:
        return -math.inf, math.inf
    ranks = [allowed - 1, runs - allowed]
    return tuple(np.partition(returns.returns, ranks)[ranks])


def policy_chain(model, policy):
    """The transition matrix, rewards and start of `models.Arrays` under one action a state."""
    states, actions = model.rewards.shape
    rows = np.arange(states) * actions + policy
    start = np.zeros(states)
    start[model.start] = 1
    return sparse.csr_array(model.transitions[rows]), model.rewards.ravel()[rows], start
