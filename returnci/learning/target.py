"""What a model is fitted to: a dense kernel from state-action pairs to arrivals, and the rewards.

An arrival is a next state, whether the run ends there, and a reward paid on entry. A step pays the
pair's own reward plus the arrival's. A fitted model shifts the pair's own so that the mean of the
sum stays the target's. So its kernel enters a backup of a function v only through

    (T v)(s, a) = reward(a, s) + gamma sum over c of kernel(a, s, c) v(state of c),

with v = 0 where the run ends. Throughout, A, S and C count actions, states and arrivals.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from returnci.core.errors import InputError
from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints, Mask

# The largest inputs of `fit`, as in docs/reference/limits.md. Only time and memory rest on them.
MOST_STATES = 1_000
# Actions times states squared: the kernel is held densely.
MOST_KERNEL = 4_000_000
# The outcomes of a fitted model, once each pair's rewards are crossed with its arrivals.
MOST_OUTCOMES = 20_000_000
# The numbers in one array of a loss.
MOST_NUMBERS = 50_000_000
# And in all the fitted models together.
MOST_KEPT = 200_000_000
MOST_FITS = 2_000
MOST_SEEDS = 100
MOST_SAMPLES = 1_000_000_000
MOST_ITERATIONS = 100_000
MOST_ORDER = 100
MOST_FUNCTIONS = 1_000
MOST_POLICIES = 20_000
# A pair with more rewards than this has neighbours merged at their mean. Only fit rests on it.
_MOST_REWARDS = 8


@dataclass(frozen=True, eq=False)
class Arrivals:
    state: Ints  # (C,), and so are the others
    ends: Mask
    reward: Floats


@dataclass(frozen=True, eq=False)
class Payments:
    """The law of each pair's own reward, one entry a value. A pair with none is unavailable."""

    state: Ints
    action: Ints
    reward: Floats
    probability: Floats

    def shifted(self, shift: Floats) -> "Payments":
        """`shift` is by pair, (A, S)."""
        return replace(self, reward=self.reward + shift[self.action, self.state])


@dataclass(frozen=True, eq=False)
class Target:
    mdp: MDP
    gamma: float
    sign: float  # -1 if the rewards are costs
    arrivals: Arrivals
    payments: Payments
    kernel: Floats  # (A, S, C), with a zero row for an unavailable pair
    covariance: Floats  # (A, S, C): of the pair's reward with the indicator of the arrival
    counts: Floats  # (A, S): the samples behind each row, up to a common factor

    @cached_property
    def available(self) -> Mask:
        return self.counts > 0

    @cached_property
    def mean(self) -> Floats:
        return self._expect(self.payments.reward)

    @cached_property
    def variance(self) -> Floats:
        paid = self.payments
        return self._expect((paid.reward - self.mean[paid.action, paid.state]) ** 2)

    @cached_property
    def reward(self) -> Floats:
        """The mean reward of a whole step, (A, S)."""
        return self.mean + self.kernel @ self.arrivals.reward

    @cached_property
    def onward(self) -> Floats:
        """(C, S): 1 where the run goes on in that state."""
        return self.carry(np.eye(len(self.mdp.states)))

    @cached_property
    def transitions(self) -> Floats:
        """(A, S, S). What a row lacks of 1 is the chance that the run ends."""
        return self.kernel @ self.onward

    def carry(self, values: Floats) -> Floats:
        """Functions of the state, (S, n), at each arrival: (C, n)."""
        return values[self.arrivals.state] * ~self.arrivals.ends[:, None]

    def worth(self, values: Floats) -> Floats:
        """What each function adds to a backup, by arrival."""
        return self.gamma * self.carry(values)

    def table(self, policy: Policy) -> Floats:
        """A policy of `mdp` as (A, S) probabilities; uniform where it gives no action."""
        table = np.zeros(self.counts.shape)
        table[self.mdp.row_action, self.mdp.row_state] = policy.weights
        return self.normalised(table)

    def normalised(self, weights: Floats) -> Floats:
        """Policies in proportion to weights shaped (..., A, S), over the available actions."""
        weights = weights * self.available
        weights = weights + self.available * ~weights.any(axis=-2, keepdims=True)
        total = weights.sum(axis=-2, keepdims=True)
        return weights / np.where(total > 0, total, 1)

    def _expect(self, values: Floats) -> Floats:
        total, paid = np.zeros(self.counts.shape), self.payments
        np.add.at(total, (paid.action, paid.state), paid.probability * values)
        return total


def check_size(states: int, actions: int) -> None:
    if states > MOST_STATES or actions * states**2 > MOST_KERNEL:
        raise InputError(
            f"the model has {states:,} states and {actions:,} actions. `fit` takes at most "
            f"{MOST_STATES:,} states, and {MOST_KERNEL:,} for actions times states squared. "
            "Use a smaller model.",
            "model",
        )


def resting(mdp: MDP) -> Mask:
    """The states in which every action ends the run and pays nothing."""
    alive = ~mdp.terminated | (mdp.reward != 0)
    return ~segments.maxima(alive, mdp.first_outcome[mdp.first_row])


def target_of(
    mdp: MDP, gamma: float, sign: float = 1.0, known: bool = True, seen: Floats | None = None
) -> Target:
    """`seen` counts the samples of each outcome; without it, the kernel is the model's own.

    With `known`, the rewards come from the model's table and not from the samples.
    """
    shape = len(mdp.actions), len(mdp.states)
    row = segments.owners(mdp.first_outcome)
    state, action = mdp.row_state[row], mdp.row_action[row]
    mass = mdp.probability if seen is None else seen
    totals = segments.sums(mass, mdp.first_outcome)
    chance = mass if seen is None else mass / totals[row]
    paying = mdp.probability if known else chance
    kept = ~resting(mdp)[state] & (paying > 0)
    if not kept.any():
        raise InputError("every run ends at once with no reward: there is nothing to fit.", "model")
    row, state, action = row[kept], state[kept], action[kept]
    chance, paying = chance[kept], paying[kept]
    reward, place = mdp.reward[kept], (2 * mdp.next_state + mdp.terminated)[kept]

    entry = reward if _paid_on_entry(row, place, reward, shape[1]) else 0 * reward
    distinct, column = np.unique(np.column_stack([place, entry]), axis=0, return_inverse=True)
    place = distinct[:, 0].astype(np.intp)
    own = reward - entry
    payments = _payments(mdp, row, own, paying)
    if len(payments.reward) * len(place) > MOST_OUTCOMES:
        raise InputError(
            f"a fitted model would have more than {MOST_OUTCOMES:,} outcomes. "
            "Use fewer states, or fewer different rewards for each action.",
            "model",
        )
    kernel, covariance = np.zeros((2, *shape, len(place)))
    np.add.at(kernel, (action, state, column.ravel()), chance)
    centred = own - np.bincount(row, chance * own)[row]
    np.add.at(covariance, (action, state, column.ravel()), chance * centred)
    counts, shift = np.zeros((2, *shape))
    counts[action, state] = totals[row]
    np.add.at(shift, (action, state), (paying - chance) * entry)
    arrivals = Arrivals(place // 2, place % 2 == 1, distinct[:, 1])
    return Target(mdp, gamma, sign, arrivals, payments.shifted(shift), kernel, covariance, counts)


def _paid_on_entry(row: Ints, place: Ints, reward: Floats, states: int) -> bool:
    """A reward that varies within a pair goes with the arrival, unless that makes too many."""
    pairs, arrivals = (len(np.unique(np.column_stack([x, reward]), axis=0)) for x in (row, place))
    return pairs > len(np.unique(row)) and arrivals <= 2 * states


def _payments(mdp: MDP, row: Ints, reward: Floats, chance: Floats) -> Payments:
    distinct, code = np.unique(np.column_stack([row, reward]), axis=0, return_inverse=True)
    row, reward = distinct[:, 0].astype(np.intp), distinct[:, 1]
    chance = np.bincount(code.ravel(), chance).astype(float)
    first = segments.runs(np.diff(row) != 0)
    count = segments.spread_out(np.diff(first), first)
    order = np.arange(len(row)) - segments.spread_out(first[:-1], first)
    groups = segments.runs((np.diff(row) != 0) | (np.diff(order * _MOST_REWARDS // count) != 0))
    total, least = segments.sums(chance, groups), reward[groups[:-1]]
    excess = segments.sums(chance * (reward - segments.spread_out(least, groups)), groups) / total
    row = row[groups[:-1]]
    return Payments(mdp.row_state[row], mdp.row_action[row], least + excess, total)


@dataclass(frozen=True, eq=False)
class Options:
    """The choices that shape a loss, as plain arrays and numbers."""

    deployed: Floats | None = None  # (A, S): the one policy to fit to
    features: Floats | str = "distance"  # vaml: (S, m), or the name of a built-in set
    weights: Floats | None = None  # vaml: (A, S)
    order: int = 1  # ve
    policies: Floats | int | None = None  # ve: (n, A, S), a number to draw, or one an action
    functions: Floats | int = 40  # ve: (S, m), or a number of random policies to take values of
    stochastic: bool = False  # pve
    count: int = 2000  # pve and moments: the number of policies


def draw(mdp: MDP, samples: int, rng: np.random.Generator) -> Floats:
    """How often each outcome comes up in so many independent samples of every pair."""
    sizes, seen = np.diff(mdp.first_outcome), np.zeros(len(mdp.probability))
    for size in np.unique(sizes):
        entries = mdp.first_outcome[:-1][sizes == size, None] + np.arange(size)
        seen[entries] = rng.multinomial(samples, mdp.probability[entries])
    return seen


def counted(mdp: MDP, seen: Floats) -> MDP:
    """Each outcome with its share of its pair's samples."""
    kept, first = seen > 0, mdp.first_outcome
    return replace(
        mdp,
        first_outcome=segments.boundaries(segments.sums(kept.astype(np.intp), first)),
        probability=(seen / segments.spread_out(segments.sums(seen, first), first))[kept],
        reward=mdp.reward[kept],
        next_state=mdp.next_state[kept],
        terminated=mdp.terminated[kept],
    )


def frequencies(mdp: MDP, seen: Floats) -> Policy:
    """Each action with its share of its state's samples."""
    by_row = segments.sums(seen, mdp.first_outcome)
    return Policy(by_row / segments.sums(by_row, mdp.first_row)[mdp.row_state])
