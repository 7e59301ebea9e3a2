"""The Markov reward process that a policy makes of a model.

Every bound and the simulator work on this type, so stochastic policies, random rewards and
termination need no special cases. The end of the run is a state that loops and pays nothing.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from returnci.core.errors import InputError, NotApplicable, quote
from returnci.model.mdp import MDP, check_stationary
from returnci.model.policy import Policy
from returnci.numerics import graph, segments
from returnci.numerics.evaluation import Bellman
from returnci.numerics.kernel import Identity, Kernel
from returnci.numerics.segments import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Step:
    """One step of a chain as: leave the state for a channel, earn its reward, arrive in a state.

    The reward then acts as a scaling between two matrix products. A channel is a pair of a state
    and a reward, or of a reward and a next state, whichever gives fewer. Where the reward depends
    on the state alone, or on the next alone, the channels are the states and one product vanishes.
    """

    leave: Kernel | Identity  # states to channels
    reward: Floats  # (channels,)
    arrive: Kernel | Identity  # channels to states

    @cached_property
    def distinct(self) -> tuple[Floats, Ints]:
        """The different rewards, and each channel's position among them."""
        return np.unique(self.reward, return_inverse=True)

    @cached_property
    def listed(self) -> tuple[Floats, Ints | None]:
        """`distinct` if many channels share a reward, or else the rewards as they are and None."""
        return (
            self.distinct if 2 * len(self.distinct[0]) <= len(self.reward) else (self.reward, None)
        )

    @property
    def cost(self) -> float:
        """The operations in both products, for one column."""
        return self.leave.cost + self.arrive.cost

    @property
    def careful_cost(self) -> float:
        return self.leave.careful_cost + self.arrive.careful_cost

    @property
    def terms(self) -> int:
        return self.leave.terms + self.arrive.terms


def factor(matrix: sparse.csr_array, reward: Floats) -> Step:
    """`matrix` has one entry for each outcome of some rows, and `reward` is in the same order."""
    size, probability = matrix.shape[1], matrix.data
    first_outcome, next_state = matrix.indptr, matrix.indices.astype(np.intp)
    by_state = reward[first_outcome[:-1]]
    if (segments.spread_out(by_state, first_outcome) == reward).all():
        return Step(Identity(), by_state, Kernel(matrix))
    by_next = np.full(size, reward[0])
    by_next[next_state] = reward
    if (by_next[next_state] == reward).all():
        return Step(Kernel(matrix), by_next, Identity())

    rewards, code = np.unique(reward, return_inverse=True)
    sources, source = np.unique(
        segments.owners(first_outcome) * len(rewards) + code, return_inverse=True
    )
    targets, target = np.unique(next_state * len(rewards) + code, return_inverse=True)
    if len(targets) <= len(sources):
        state, code = np.divmod(targets, len(rewards))
        leave = segments.as_matrix(probability, target, first_outcome, len(targets))
        count = len(targets)
        arrive = segments.as_matrix(np.ones(count), state, np.arange(count + 1), size)
    else:
        state, code = np.divmod(sources, len(rewards))
        chance = np.bincount(source, probability).astype(float, copy=False)
        order = np.argsort(source, kind="stable")
        first, count = segments.boundaries(np.bincount(state)), len(sources)
        leave = segments.as_matrix(chance, np.arange(count), first, count)
        arrive = segments.as_matrix(
            (probability / chance[source])[order],
            next_state[order],
            segments.boundaries(np.bincount(source)),
            size,
        )
    return Step(Kernel(leave), rewards[code], Kernel(arrive))


@dataclass(frozen=True, eq=False)
class Chain:
    """The outcomes of each reachable state. Every one has positive probability."""

    first: Ints  # (size + 1,)
    probability: Floats  # (outcomes,), and so are the next two
    reward: Floats
    next_state: Ints
    start: Floats  # (size,)
    origin: Ints  # (size,): the state's position in the model; one past the last for the end

    @property
    def size(self) -> int:
        return len(self.start)

    @cached_property
    def most_outcomes(self) -> int:
        return int(np.diff(self.first).max())

    @cached_property
    def largest_reward(self) -> float:
        return float(np.abs(self.reward).max())

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return segments.as_matrix(self.probability, self.next_state, self.first, self.size)

    @cached_property
    def step(self) -> Step:
        return factor(self.matrix, self.reward)

    @cached_property
    def finished(self) -> Mask:
        """The states from which nothing more can be earned."""
        return ~graph.leading_to(self.matrix, segments.maxima(self.reward != 0, self.first))

    @cached_property
    def finishes(self) -> bool:
        """Whether a run reaches a finished state with probability 1."""
        return bool(graph.leading_to(self.matrix, self.finished).all())

    def pays_only_into(self, states: Mask) -> bool:
        """Whether every outcome with a reward leads to one of these states."""
        return bool(states[self.next_state[self.reward != 0]].all())

    def visited(self, mdp: MDP) -> tuple[Ints, Ints]:
        """The model's states that a run can be in, by position here and in the model."""
        here = np.flatnonzero(self.origin < len(mdp.states))
        return here, self.origin[here]

    def equation(self, gamma: float) -> Bellman:
        """That of the infinite-horizon values, if they exist."""
        if gamma == 1 and not self.finishes:
            raise NotApplicable(
                "the return diverges: under this policy a run can go on earning for ever. Set a "
                "finite horizon or a gamma below 1, or list the states that end a run under "
                "`terminal`.",
                "gamma",
            )
        mean = self.expect(self.reward)
        gross = self.expect(np.abs(self.reward))
        return Bellman(self.matrix, mean, gamma, self.finished, float(gross.max()), gross)

    def expect(self, values: Floats) -> Floats:
        """Each state's mean of a quantity given by outcome."""
        return segments.sums(self.probability * values, self.first)


def induce(mdp: MDP, policy: Policy) -> Chain:
    """Fold the policy into the model, and keep what can be reached from the start."""
    check_stationary(mdp, "this question")
    if policy.later:
        problem = "this question needs a policy that is the same at every step. Use `returnci run`."
        raise NotApplicable(problem, "policy")
    whole = folded(mdp, policy)
    reachable = graph.reachable_from(whole.matrix, whole.start > 0)
    check_decided(mdp, np.flatnonzero(reachable & (np.diff(whole.first) == 0)))
    return restricted(whole, reachable, merge=policy.mixed)


def check_decided(mdp: MDP, undecided: Ints) -> None:
    """`undecided` lists the states that a run can reach and in which the policy has no action."""
    if len(undecided):
        raise InputError(
            f"the policy gives no action in state {quote(mdp.states[undecided[0]])}, which "
            "a run can reach. Give it one, or list the state under `terminal` if it ends the run.",
            "policy",
        )


def folded(mdp: MDP, policy: Policy) -> Chain:
    """The outcomes of every state, reachable or not. A state with no action has none."""
    size = len(mdp.states)
    rows = np.flatnonzero(policy.weights != 0)
    entries, packed = segments.select(rows, mdp.first_outcome)
    count = np.bincount(mdp.row_state[rows], np.diff(packed), size).astype(np.intp)
    # The end of the run comes last, with one outcome.
    chance = _taken(mdp.probability, entries, 1.0)
    if ((weights := policy.weights[rows]) != 1).any():
        chance[:-1] *= segments.spread_out(weights, packed)
    next_state = _taken(mdp.next_state, entries, size)
    if mdp.terminated.any():
        next_state[:-1][mdp.terminated.take(entries)] = size
    return Chain(
        first=segments.boundaries(np.append(count, 1)),
        # An outcome whose probability underflows is still possible.
        probability=np.maximum(chance, np.finfo(float).tiny, out=chance),
        reward=_taken(mdp.reward, entries, 0.0),
        next_state=next_state,
        start=np.append(mdp.start, 0.0),
        origin=np.arange(size + 1),
    )


def _taken(values: NDArray[Any], entries: Ints, last: float) -> NDArray[Any]:
    """These entries and one more, with no second copy."""
    taken = np.empty(len(entries) + 1, dtype=values.dtype)
    values.take(entries, out=taken[:-1], mode="clip")
    taken[-1] = last
    return taken


def restricted_to_reachable(chain: Chain) -> Chain:
    return restricted(chain, graph.reachable_from(chain.matrix, chain.start > 0))


def restricted(chain: Chain, kept: Mask, merge: bool = False) -> Chain:
    """The kept states, which must lead to no other. `merge` is for a policy that mixes actions."""
    states = np.flatnonzero(kept)
    sizes = np.diff(chain.first)
    entries, first = np.repeat(kept, sizes), segments.boundaries(sizes[states])
    next_state = (np.cumsum(kept) - 1).take(chain.next_state[entries])
    smaller = Chain(
        first, chain.probability[entries], chain.reward[entries], next_state,
        chain.start[states], chain.origin[states],
    )  # fmt: skip
    return _merged(smaller) if merge else smaller


def _merged(chain: Chain) -> Chain:
    """Add up equal outcomes that different actions brought."""
    state = segments.owners(chain.first)
    key = state * chain.size + chain.next_state
    order = np.argsort(key, kind="stable")
    groups = segments.runs((np.diff(key[order]) != 0) | (np.diff(chain.reward[order]) != 0))
    kept = order[groups[:-1]]
    return replace(
        chain,
        first=segments.boundaries(np.bincount(state[kept])),
        probability=segments.sums(chain.probability[order], groups),
        reward=chain.reward[kept],
        next_state=chain.next_state[kept],
    )
