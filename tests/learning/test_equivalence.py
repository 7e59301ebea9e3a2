"""Propositions 1 to 10 and Corollary 1 of value equivalence, each on a worked instance."""

import itertools
import math

import numpy as np
import pytest

from returnci import MDP
from returnci.learning import equivalence, mle
from returnci.learning.equivalence import match
from returnci.learning.losses import fitter_of, learner
from returnci.learning.target import Options, target_of
from returnci.model.policyforms import as_policy

GAMMA = 0.5


def model(P, R):
    """P is (A, S, S) or (S, S), and R is (S, A) or (S,). Every state is a start."""
    P = np.array(P, dtype=float).reshape(-1, len(R), len(R))
    return MDP.from_arrays(P, np.array(R, float), layout="ass", start=np.full(len(R), 1 / len(R)))


def compared(true, fitted, policy="uniform"):
    return equivalence.compare(match(true, fitted), as_policy(fitted, policy), GAMMA)


def residual(true, fitted, function, order=1, policy="uniform"):
    return compared(true, fitted, policy).residual(np.append(function, 0), order)


def regret(true, fitted):
    best = equivalence.backup(true, equivalence.plan(true, GAMMA, "maximize"), GAMMA)
    planned = equivalence.plan(fitted, GAMMA, "maximize")
    return equivalence.regret(match(true, fitted), planned, best)


def kernel(rng, actions, states):
    return rng.dirichlet(np.full(states, 5.0), (actions, states))


def blind_to(P, functions, rng):
    """Another kernel, with the same means of these functions."""
    kept = np.linalg.qr(np.column_stack([*functions, np.ones(P.shape[-1])]))[0]
    move = rng.normal(size=P.shape)
    move -= move @ kept @ kept.T
    return P + 0.9 * move / (np.abs(move) / P).max()


def all_deterministic(states, actions):
    return [np.array(choice) for choice in itertools.product(range(actions), repeat=states)]


def test_proposition_1_spans_add_nothing_when_the_reward_is_true():
    rng = np.random.default_rng(0)
    P, R, (u, v, other) = kernel(rng, 2, 5), rng.normal(size=(5, 2)), rng.normal(size=(3, 5))
    true, fitted = model(P, R), model(blind_to(P, [u, v], rng), R)
    policy = rng.dirichlet([1, 1], 5)
    assert residual(true, fitted, 3 * u - 7 * v, policy=policy) < 1e-12
    assert residual(true, fitted, other, policy=policy) > 1e-3


def test_proposition_1_fails_with_a_wrong_reward():
    true, fitted = model([[0.5, 0.5]] * 2, [0, 0]), model([[1, 0]] * 2, [0.25, 0.25])
    assert residual(true, fitted, [0, 1]) == 0
    assert residual(true, fitted, [0, 2]) == 0.25


@pytest.mark.parametrize(("agreeing", "constant"), [(0, False), (3, False), (0, True)])
def test_proposition_2_counts_the_dimension_state_by_state(agreeing, constant):
    """The equivalent kernels are the directions in which the `ve` loss has no curvature."""
    rng, states, actions = np.random.default_rng(0), 4, 3
    P, functions = kernel(rng, actions, states), rng.normal(size=(states, 2))
    functions[:, 1] = 1 if constant else functions[:, 1]
    drawn = rng.dirichlet(np.ones(actions), (2, states)).mT
    drawn[1, :, :agreeing] = drawn[0, :, :agreeing]
    target = target_of(model(P, np.ones(states)), GAMMA)
    loss = fitter_of("ve", target, Options(policies=drawn, functions=functions), None).loss
    left, moves = np.tile(np.eye(states), (actions, 1, 1)), np.eye(P.size).reshape(-1, *P.shape)
    moves -= moves.mean(axis=-1, keepdims=True)
    curvature = [loss(left, P + move)[2].ravel() for move in moves] @ moves.reshape(P.size, -1).T
    dimension = states * actions * (states - 1) - np.linalg.matrix_rank(curvature, 1e-10)
    ranks, k = [1] * agreeing + [2] * (states - agreeing), 1 if constant else 2
    assert dimension == sum(actions * (states - 1) - m * k for m in ranks)


def test_proposition_2_as_first_stated_needs_policies_that_differ_in_every_state():
    rng, states, actions = np.random.default_rng(0), 6, 2
    P, functions = kernel(rng, actions, states), rng.normal(size=(states, 5))
    drawn = np.zeros((2, actions, states))
    drawn[:, 0], drawn[1, :, 0] = 1, [0, 1]
    target = target_of(model(P, np.ones(states)), GAMMA)
    loss = fitter_of("ve", target, Options(policies=drawn, functions=functions), None).loss
    other = P.copy()
    other[1, 1:] = kernel(rng, 1, states)[0, 1:]  # 5 free rows, of 5 dimensions each
    assert loss(np.tile(np.eye(states), (actions, 1, 1)), other)[0] < 1e-20
    assert states * (states * actions - len(drawn) * functions.shape[1]) < 5 * 5


def test_proposition_3_the_likeliest_model_is_not_the_equivalent_one():
    P, v = [[0.6, 0.2, 0.2], [0.4, 0.5, 0.1], [0.1, 0.3, 0.6]], np.array([1.0, 0, 0])
    true = model(P, [1, 1, 1])
    target = target_of(true, GAMMA)
    losses = (
        mle.Likelihood(target.kernel),
        fitter_of("ve", target, Options(functions=v[:, None]), None).loss,
    )

    def rows(stay):
        return np.where(np.eye(3), np.c_[list(stay)], (1 - np.c_[list(stay)]) / 2)

    grid = list(itertools.product(np.arange(1, 10) / 10, repeat=3))
    likeliest, equivalent = (
        min(grid, key=lambda stay, loss=loss: loss(np.eye(3)[None], rows(stay)[None])[0])
        for loss in losses
    )
    assert (likeliest, equivalent) == ((0.6, 0.5, 0.6), (0.6, 0.2, 0.8))
    assert residual(true, model(rows(equivalent), [1, 1, 1]), v) < 1e-15
    assert residual(true, model(rows(likeliest), [1, 1, 1]), v) == pytest.approx(GAMMA * 0.15)


@pytest.fixture(scope="module")
def factored():
    """States (x, y). Rewards and the moves of x ignore y, whose own moves the model gets wrong."""
    rng = np.random.default_rng(0)
    X, R = kernel(rng, 2, 2), np.repeat(rng.normal(size=(2, 2)), 2, axis=0)
    true, fitted = ([np.kron(x, kernel(rng, 1, 2)[0]) for x in X] for _ in range(2))
    return model(true, R), model(fitted, R)


def test_proposition_4_a_closed_span_is_enough_for_planning(factored):
    true, _ = factored
    of_x = np.repeat(np.eye(2), 2, axis=0)
    fitted = learner("ve", target_of(true, GAMMA), Options(functions=of_x), 0)(2).mdp()
    for choice in all_deterministic(2, 2):
        policy = np.repeat(choice, 2)
        assert residual(true, fitted, of_x @ [3, -1], order=20, policy=policy) < 1e-6
    assert regret(true, fitted) == 0
    assert compared(true, fitted).divergence > 1e-3


def test_proposition_5_equivalence_passes_to_multiples_of_the_order_only():
    stay, swap = model(np.eye(2), [0, 0]), model([[0, 1], [1, 0]], [0, 0])
    found = {k: max(residual(stay, swap, v, k) for v in np.eye(2)) for k in range(1, 7)}
    assert found == {k: GAMMA**k * (k % 2) for k in found}


@pytest.mark.parametrize("order", [1, 2, 5])
def test_proposition_6_equal_values_are_a_zero_residual_at_any_order(order):
    rng = np.random.default_rng(order)
    P, R = kernel(rng, 1, 4), rng.normal(size=4)
    v, wrong = np.linalg.solve(np.eye(4) - GAMMA * P[0], R), kernel(rng, 1, 4)
    same = compared(model(P, R), model(blind_to(P, [v], rng), R))
    assert max(same.residual(np.append(v, 0), order), same.value_error) < 1e-8
    other = compared(model(P, R), model(wrong, R))
    error = np.abs(np.linalg.solve(np.eye(4) - GAMMA * wrong[0], R) - v).max()
    bounds = other.value_bounds(order)
    assert other.value_error == pytest.approx(error, abs=1e-7)
    assert 0 < bounds.low <= error <= bounds.high
    assert bounds.high / bounds.low == pytest.approx((1 + GAMMA**order) / (1 - GAMMA**order), 1e-4)


def test_proposition_7_pve_ignores_a_factor_that_ve_does_not(factored):
    for choice in np.random.default_rng(0).dirichlet([1, 1], (5, 2)):
        assert compared(*factored, np.repeat(choice, 2, axis=0)).value_error < 1e-8
    assert residual(*factored, [1, 0, 1, 0]) > 1e-3


def test_proposition_8_a_model_with_all_the_values_plans_optimally():
    """States 2 and 3 are worth the same under every policy, and the model confuses them."""
    R = [[0, 0.1], [0.3, 0], [1, 1], [1, 1]]
    tail = [[1, 0, 0, 0]] * 2
    true = model([[[0, 0, 1, 0], [1, 0, 0, 0], *tail], [[0, 1, 0, 0], [0, 0, 0, 1], *tail]], R)
    fitted = model([[[0, 0, 0, 1], [1, 0, 0, 0], *tail], [[0, 1, 0, 0], [0, 0, 1, 0], *tail]], R)
    for policy in np.random.default_rng(0).dirichlet([1, 1], (5, 4)):
        assert compared(true, fitted, policy).value_error < 1e-8
    assert compared(true, fitted).divergence == math.inf
    assert regret(true, fitted) == 0
    assert regret(true, model([np.eye(4)] * 2, R)) > 0.1


@pytest.fixture(scope="module")
def deterministically_equivalent():
    """State 0 chooses; 1 and 2 pay 0 and 1 for ever. Staying in 0 is worth what leaving is."""
    ends, R = [[0, 1, 0], [0, 0, 1]], [[0.5, 0], [0, 0], [1, 1]]
    true = model([[[1, 0, 0], *ends], [[0, 1, 0], *ends]], R)
    return true, model([[[0, 0.5, 0.5], *ends], [[0, 1, 0], *ends]], R)


def test_corollary_1_deterministic_policies_are_enough(deterministically_equivalent):
    for policy in all_deterministic(3, 2):
        assert compared(*deterministically_equivalent, policy).value_error < 1e-8
    assert regret(*deterministically_equivalent) == 0


def test_proposition_9_stochastic_policies_ask_for_more(deterministically_equivalent):
    assert compared(*deterministically_equivalent).value_error == pytest.approx(1 / 2 - 1 / 3)


@pytest.mark.parametrize(("k", "n"), [(1, 1), (1, 4), (3, 2)])
def test_proposition_10_holds_for_any_model(k, n):
    rng, ratios = np.random.default_rng(0), []
    for _ in range(10):
        both = compared(*(model(kernel(rng, 1, 3), rng.normal(size=3)) for _ in range(2)))
        values = both.true.solution.values
        v = values + np.append(rng.normal(size=3), 0) / 10
        bound = (GAMMA**n + GAMMA**k) * both.largest(values - v)
        bound += both.largest(both.true(v, n) - both.fitted(v, k))
        ratios.append(both.residual(values, k) / bound)
    assert 0.9 < max(ratios) <= 1


def test_pinsker_uses_half_the_span():
    both = compared(model([[0.5, 0.5]] * 2, [0, 0]), model([[0.25, 0.75]] * 2, [0, 0]))
    v = np.array([10, 11, 0.0])
    assert both.divergence == pytest.approx(math.log(4 / 3) / 2)
    assert both.residual(v) / GAMMA == pytest.approx(0.25)
    assert both.pinsker(v) / GAMMA == pytest.approx(0.268, abs=5e-4)
