"""A linear MDP: P(s' | s, a) = phi(s, a) . mu(s'), and r(s, a) = phi(s, a) . theta.

Theorems 4 and 5 assume one action a state. Averaging the features over a random action would hide
its risk, so everything here is on the chain of state-action pairs.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from returnci.core import limits
from returnci.core.errors import NotApplicable
from returnci.model.chain import Chain, restricted_to_reachable
from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.numerics import segments
from returnci.numerics.segments import Floats

_BLOCK = 1 << 22  # Memory only.


@dataclass(frozen=True, eq=False)
class Features:
    mdp: MDP
    phi: Floats  # (states, actions, d)
    mu: Floats  # (d, states)
    theta: Floats  # (d,)
    policy: Policy

    def pairs(self) -> tuple[Chain, Floats]:
        """The chain of the reachable state-action pairs, and their features."""
        mdp, rows = self.mdp, np.flatnonzero(self.policy.weights)
        size, state, weights = len(mdp.states), mdp.row_state[rows], self.policy.weights[rows]
        moves = segments.as_matrix(mdp.probability, mdp.next_state, mdp.first_outcome, size)[rows]
        if (
            count := np.bincount(state, minlength=size)[moves.indices].sum()
        ) > limits.GRID_OUTCOMES:
            raise NotApplicable(f"the chain of state-action pairs would have {count:,} outcomes.")
        choice = sparse.csr_array((weights, (state, np.arange(len(rows)))), shape=(size, len(rows)))
        matrix = sparse.csr_array(moves @ choice)
        reward = np.repeat(mdp.reward[mdp.first_outcome[rows]], np.diff(matrix.indptr))
        start = mdp.start[state] * weights
        chain = restricted_to_reachable(
            Chain(matrix.indptr, matrix.data, reward, matrix.indices, start, rows)
        )
        return chain, self.phi[mdp.row_state[chain.origin], mdp.row_action[chain.origin]]

    def weights(self, gamma: float) -> Floats:
        """The w with Q(s, a) = phi(s, a) . w, from a system of d equations."""
        mean = np.einsum("sa,sad->sd", self.policy.weights.reshape(self.phi.shape[:2]), self.phi)
        return np.linalg.solve(np.eye(len(self.theta)) - gamma * self.mu @ mean, self.theta)


def by_features(chain: Chain, features: Floats) -> tuple[Floats, Floats]:
    """Theorem 4: by state, the largest and the root-mean-square of |phi' - E phi'|."""
    mean, owner = chain.matrix @ features, segments.owners(chain.first)
    squares, size = np.zeros(len(owner)), max(1, _BLOCK // features.shape[1])
    for begin in range(0, len(owner), size):
        block = slice(begin, begin + size)
        away = features[chain.next_state[block]] - mean[owner[block]]
        squares[block] = np.einsum("ij,ij->i", away, away)
    return _summary(chain, squares)


def by_kernel(chain: Chain, features: Floats) -> tuple[Floats, Floats]:
    """Theorem 5: the same as MMDs under the kernel k(s, s') = phi(s) . phi(s'), by equation 79."""
    own = np.einsum("ij,ij->i", features, features)
    cross, size = np.zeros(len(chain.reward)), max(1, _BLOCK // chain.size)
    owner = segments.owners(chain.first)
    for begin in range(0, chain.size, size):
        # E k(s', S+) for a block of next states s', against every state's law of S+.
        embedded = chain.matrix @ (features @ features[begin : begin + size].T)
        here = np.flatnonzero((chain.next_state >= begin) & (chain.next_state < begin + size))
        cross[here] = embedded[owner[here], chain.next_state[here] - begin]
    both = chain.expect(cross)[owner]
    return _summary(chain, np.maximum(own[chain.next_state] - 2 * cross + both, 0))


def _summary(chain: Chain, squares: Floats) -> tuple[Floats, Floats]:
    return np.sqrt(segments.maxima(squares, chain.first)), np.sqrt(chain.expect(squares))
