"""How far a model is from being equivalent to an environment, for one policy.

The two are first lined up by the names of their states and actions, so that they share policies.

The figures explain a verdict and are computed in plain floating point. With v and v-hat the
policy's values in the environment and in the model, and e = max |T-hat^k v - v|, contraction gives

    e / (1 + gamma^k)  <=  max |v-hat - v|  <=  e / (1 - gamma^k).

Hoelder's and Pinsker's inequalities give |(p - p-hat) v| <= sqrt(2 KL(p, p-hat)) span(v) / 2.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy import sparse

from returnci.bounds.problem import Problem
from returnci.core.command_results import Diagnosis, Residual
from returnci.core.errors import EntryError, InputError, listing, quote
from returnci.core.results import Range
from returnci.learning.target import resting
from returnci.model import policy as policies
from returnci.model.chain import induce
from returnci.model.labels import Label, find
from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.numerics import graph
from returnci.numerics.evaluation import Values
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.solver.stepwise import best_policy

_ORDERS = (1, 2, 10, 100)  # of the residuals shown; the bounds hold at any orders


@dataclass(frozen=True, eq=False)
class Match:
    environment: MDP
    model: MDP
    state: Ints  # the environment's position of each of the model's states
    row: Ints  # and of each of its rows; -1 in a state that either calls terminal

    @cached_property
    def inverse(self) -> Ints:
        """The model's position of each of the environment's states, and then of the end."""
        return np.append(np.argsort(self.state), len(self.state))

    def deploy(self, policy: Policy) -> Policy:
        """A policy of the model, in the environment. It needs no choice where none matters."""
        mdp, shared = self.environment, self.row >= 0
        free = ((np.diff(mdp.first_row) == 1) | resting(mdp))[mdp.row_state]

        def deployed(phase: Policy) -> Policy:
            weights = np.bincount(self.row[shared], phase.weights[shared], len(mdp.row_action))
            return Policy(np.where(free, policies.uniform(mdp).weights, weights))

        return policy.map(deployed)


def check_states(environment: Sequence[Label], model: Sequence[Label], more: bool = False) -> None:
    """With `more`, the model may have states that the environment does not name."""
    only = {
        "model": [] if more else list(compress(model, find(model, environment) < 0)),
        "environment": list(compress(environment, find(environment, model) < 0)),
    }
    if found := "; ".join(f"only the {who} has {listing(s)}" for who, s in only.items() if s):
        raise InputError(f"the states do not match: {found}. Give both the same states.", "model")


def match(environment: MDP, model: MDP) -> Match:
    """The states must be the same, in any order. The model may leave out actions."""
    check_states(environment.states, model.states)
    state = find(model.states, environment.states)
    here = state[model.row_state]
    action = find(model.actions, environment.actions)[model.row_action]
    row = policies.find_rows(environment.row_state, environment.row_action, here, action)
    live = ~model.terminal[model.row_state] & ~environment.terminal[here]
    if (wrong := live & (row < 0)).any():
        culprit = int(wrong.argmax())
        offered = environment.row_action[environment.row_state == here[culprit]]
        raise InputError(
            f"the actions do not match: in state {quote(environment.states[here[culprit]])}, only "
            f"the model has {quote(model.actions[model.row_action[culprit]])}. "
            f"Use the environment's: {listing(environment.actions[a] for a in offered)}.",
            "model",
        )
    return Match(environment, model, state, np.where(live, row, -1))


def completed(mdp: MDP, policy: Policy) -> Policy:
    """The policy, and uniform wherever it gives no action."""
    missing, uniform = policy.undecided(mdp)[mdp.row_state], policies.uniform(mdp).weights
    return policy.map(lambda phase: Policy(np.where(missing, uniform, phase.weights)))


def carried(source: MDP, policy: Policy, model: MDP) -> Policy:
    """A policy of `source` in the model, by name. It is uniform where it gives no action."""
    if policy.later:
        return policy.map(lambda phase: carried(source, phase, model))
    rows = np.flatnonzero(policy.weights * ~source.terminal[source.row_state])
    states = np.fromiter(source.states, object)[source.row_state[rows]].tolist()
    actions = np.fromiter(source.actions, object)[source.row_action[rows]].tolist()
    try:
        return completed(model, policies.Entries(states, actions, policy.weights[rows]).on(model))
    except EntryError as error:
        raise InputError(f"in the model, {error.problem}", "policy") from None


@dataclass(frozen=True, eq=False)
class Backup:
    """A policy's Bellman operator on all the states, with the end of the run as the last."""

    matrix: sparse.csr_array
    reward: Floats
    gamma: float
    solution: Values | None  # None if the values do not exist

    def __call__(self, function: Floats, order: int = 1) -> Floats:
        for _ in range(order):
            function = self.reward + self.gamma * (self.matrix @ function)
        return function


def backup(mdp: MDP, policy: Policy, gamma: float, order: Ints | None = None) -> Backup:
    """`order` lists the states, and the end, as the result is to have them."""
    size = len(mdp.states)
    chain = induce(replace(mdp, start=np.full(size, 1 / size)), completed(mdp, policy))
    order = np.arange(size + 1) if order is None else order
    matrix, reward = chain.matrix.copy(), chain.expect(chain.reward)
    matrix.sum_duplicates()
    if chain.size == size:  # No run ends.
        matrix, reward = sparse.block_diag([matrix, np.ones((1, 1))], "csr"), np.append(reward, 0)
    found = Problem(chain, gamma, 1).values
    if found is not None:
        found = replace(found, values=np.append(found.values, 0)[order])
    return Backup(sparse.csr_array(matrix)[order][:, order], reward[order], gamma, found)


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """Every maximum is over the states that the two kernels together can reach from the start."""

    true: Backup
    fitted: Backup
    start: Mask

    @cached_property
    def reached(self) -> Mask:
        return graph.reachable_from(self.true.matrix + self.fitted.matrix, self.start)

    def largest(self, errors: Floats) -> float:
        return float(np.abs(errors[self.reached]).max())

    def residual(self, function: Floats, order: int = 1) -> float:
        """max |T-hat^k f - T^k f|. For the environment's own values, it is the PVE residual."""
        return self.largest(self.fitted(function, order) - self.true(function, order))

    @cached_property
    def value_error(self) -> float | None:
        true, fitted = self.true.solution, self.fitted.solution
        return None if true is None or fitted is None else self.largest(fitted.values - true.values)

    def value_bounds(self, order: int) -> Range:
        """On the value error, from the PVE residual, for gamma < 1."""
        values = self.true.solution
        assert values is not None
        residual, gamma = self.residual(values.values, order), self.true.gamma
        gap = -math.expm1(order * math.log(gamma))  # 1 - gamma^k
        slack = 4 * values.error_bound
        for each in (self.true, self.fitted):
            size = self.largest(values.values) + order * self.largest(each.reward)
            slack += order * (int(np.diff(each.matrix.indptr).max()) + 4) * EPS * size
        low, high = max(0.0, residual - slack) / (2 - gap), (residual + slack) / gap
        return Range(low * (1 - 8 * EPS), high * (1 + 8 * EPS))

    @cached_property
    def divergence(self) -> float:
        """The largest KL(p, p-hat) of the next state; inf if the model rules out a real move."""
        true = self.true.matrix.tocoo()
        with np.errstate(divide="ignore"):
            terms = true.data * (np.log(true.data) - np.log(self.fitted.matrix[true.row, true.col]))
        return self.largest(np.maximum(np.bincount(true.row, terms), 0))

    def pinsker(self, function: Floats) -> float:
        """A bound on `residual` at order 1, from the divergence and the gap in mean reward."""
        span = float(np.ptp(function[self.reached]))
        moved = math.sqrt(2 * self.divergence) * span / 2 if span else 0.0
        return self.largest(self.fitted.reward - self.true.reward) + self.true.gamma * moved

    def diagnosis(self, regret: float | None) -> Diagnosis:
        true, fitted, gamma = self.true.solution, self.fitted.solution, self.true.gamma
        residuals, bounds, pinsker = list[Residual](), None, None
        if true and fitted:
            for k in _ORDERS:
                ve, pve = self.residual(fitted.values, k), self.residual(true.values, k)
                residuals.append(Residual(k, ve, pve))
        if true and fitted and gamma < 1:  # At gamma = 1 nothing contracts.
            each = [self.value_bounds(order) for order in _ORDERS]
            bounds = Range(max(b.low for b in each), min(b.high for b in each))
            pinsker = self.pinsker(true.values) / (1 - gamma)
        error = self.value_error
        return Diagnosis(error, bounds, regret, tuple(residuals), self.divergence, pinsker)


def compare(pair: Match, policy: Policy, gamma: float, real: Policy | None = None) -> Discrepancy:
    """`policy` is the model's, and `real` the environment's if that is another."""
    policy = completed(pair.model, policy)
    return Discrepancy(
        backup(pair.environment, real or pair.deploy(policy), gamma),
        backup(pair.model, policy, gamma, pair.inverse),
        np.append(pair.environment.start > 0, False),
    )


def plan(mdp: MDP, gamma: float, objective: str, horizon: float = math.inf) -> Policy:
    if not mdp.has_choice:
        return policies.uniform(mdp)
    return best_policy(mdp, gamma, horizon, objective).policy


def regret(pair: Match, planned: Policy, best: Backup) -> float | None:
    """What the model's plan loses in the environment, as a share of the mean optimal |value|.

    `best` is the environment's optimum. None if either has no values, if the optimum is all zero,
    or if the plan leaves out a state.
    """
    deployed = pair.deploy(planned)
    found = backup(pair.environment, deployed, best.gamma).solution
    if found is None or best.solution is None or deployed.undecided(pair.environment).any():
        return None
    lost = np.abs(best.solution.values - found.values)
    lost[lost <= best.solution.error_bound + found.error_bound] = 0
    if not lost.any():
        return 0.0
    scale = np.abs(best.solution.values)
    return float(lost.sum() / scale.sum()) if scale.max() > best.solution.error_bound else None
