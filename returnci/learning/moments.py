"""Equivalence in the first two moments of the return.

Let v and w be the mean and variance of a policy's return, r a pair's own reward, g the reward on
entry, f = g + gamma v(s') and u = E r - v(s). The variance solves

    w(s) = E[(r + f - v(s))^2 + gamma^2 w(s')]
         = var r + u^2 + 2 cov(r, f) + E[f^2 + gamma^2 w(s') + 2 u f].

So the product of the reward and v(s') is averaged, and not the two apart. The model has no
cov(r, f), and lowers r by its error d in E g. Where it has the right E v(s'), its error in this
backup is that in the last term, less 2 cov(r, f) + 2 d (u + E f) + d^2. This is linear in the
kernel and in d^2, so it joins the error in the mean in one Gram matrix a pair.

An error e in the mean's backup moves v by e / (1 - gamma); one in the variance's moves the standard
deviation by e / (2 std (1 - gamma^2)). In those units the second counts a tenth, since errors in
the mean add up along a run. Matching every pair that a stochastic policy uses is enough for it.
"""

import numpy as np

from returnci.learning import policies, pve
from returnci.learning.descent import Descent, Fitter
from returnci.learning.options import Options
from returnci.learning.squares import Quadratic, check_numbers, components
from returnci.learning.target import Target
from returnci.numerics.segments import Floats

_MORE_COMPONENTS = 12
_SPREAD_WEIGHT = 0.1


def fitter(target: Target, options: Options, rng: np.random.Generator) -> Fitter:
    drawn, values, ranking = pve.chosen(target, options, rng, mixed=False)
    return Descent(target, loss(target, drawn, values), ranking)


def loss(target: Target, drawn: Floats, values: Floats) -> Quadratic:
    gamma, variances = target.gamma, policies.variances_of(target, drawn, values)
    entry = target.arrivals.reward[:, None]
    level = (entry + target.worth(values)).mean(axis=0)
    entry, later = _centred(entry), _centred(target.worth(values))
    worth = entry + later
    square = _centred(worth**2 + gamma**2 * target.carry(variances))
    basis = components(later, min(pve.COMPONENTS, len(drawn)))
    basis = np.linalg.qr(np.hstack([np.ones_like(entry), basis, entry]))[0]
    rest = components(square - basis @ (basis.T @ square), min(_MORE_COMPONENTS, len(drawn)))
    basis = np.linalg.qr(np.hstack([basis, rest]))[0]
    # Two more coordinates: d^2, and a constant 1 that carries the covariance.
    features = np.hstack([basis, entry, 0 * entry])
    wanted = target.kernel @ features
    wanted[..., -1] = -1
    size = features.shape[1]
    check_numbers(wanted.size * size, "Leave out `moments`, or use a smaller model.", "losses")
    mean, second, paid = (x.T @ np.pad(basis, ((0, 0), (0, 2))) for x in (later, square, entry))

    std = max(float(np.sqrt(variances.mean())), (1 - gamma) * float(np.abs(worth).max())) or 1.0
    unit = _SPREAD_WEIGHT / (2 * std * (1 + gamma))
    gram = np.zeros((*wanted.shape, size))
    # A pair is used by few of the policies, so one product for each beats one for all.
    for action, state in np.argwhere(drawn.any(axis=0)):
        users = np.flatnonzero(drawn[:, action, state])
        gap = target.mean[action, state] + level[users] - values[state, users]
        spread = second[users] + 2 * gap[:, None] * mean[users]
        spread -= 2 * (target.kernel[action, state] @ worth)[users, None] * paid
        spread[:, -2], spread[:, -1] = -1, -2 * (target.covariance[action, state] @ worth)[users]
        terms = np.sqrt(drawn[users, action, state, None]) * np.stack([unit * spread, mean[users]])
        gram[action, state] = (terms.mT @ terms).sum(axis=0)
    return Quadratic(features, wanted, gram, squared=-2)


def _centred(functions: Floats) -> Floats:
    return functions - functions.mean(axis=0)
