"""Each loss against its definition and finite differences, and what fitting it achieves."""

from dataclasses import replace

import numpy as np
import pytest

from returnci import MDP
from returnci.examples.built_in import four_rooms
from returnci.learning import equivalence, lowrank, mle, two_moments, value_aware
from returnci.learning.equivalence import match
from returnci.learning.losses import fitter_of, learner
from returnci.learning.lowrank import model_of, stochastic
from returnci.learning.target import Options, counted, draw, target_of

GAMMA, STATES, ACTIONS = 0.8, 5, 2
REWARDS = ["pair", "entry", "both"]


def system(paid_for, seed=0):
    """Runs can end, and state 0 lacks an action."""
    rng = np.random.default_rng(seed)
    own, entry = rng.normal(size=(STATES, ACTIONS)), rng.normal(size=STATES + 1)
    rows = [
        (s, a, t if t < STATES else "end", p, r)
        for s, a in np.ndindex(STATES, ACTIONS)
        if (s, a) != (0, 1)
        for t, p in enumerate(rng.dirichlet(np.ones(STATES + 1)))
        for r in [own[s, a] * (paid_for != "entry") + entry[t] * (paid_for != "pair")]
    ]
    return MDP.from_outcomes(*zip(*rows, strict=True), terminal=["end"])


def factors(target, rank=3):
    rng, (actions, states, arrivals) = np.random.default_rng(1), target.kernel.shape
    shapes = (actions, states, rank), (actions, rank, arrivals)
    return tuple(stochastic(rng.random(shape)) for shape in shapes)


def mean_by_pair(mdp, function):
    """(A, S) means of function(state, reward, next state), where the end is one past the last."""
    found = np.zeros((len(mdp.actions), len(mdp.states)))
    for row, (state, action) in enumerate(zip(mdp.row_state, mdp.row_action, strict=True)):
        for i in range(*mdp.first_outcome[row : row + 2]):
            after = len(mdp.states) if mdp.terminated[i] else mdp.next_state[i]
            found[action, state] += mdp.probability[i] * function(state, mdp.reward[i], after)
    return found


def backed_up(mdp, policy, values, order=1):
    for _ in range(order):
        v = np.append(values, 0)
        values = (policy * mean_by_pair(mdp, lambda _, r, t, v=v: r + GAMMA * v[t])).sum(axis=0)
    return values


def spread_by_pair(mdp, values, variances):
    v, w = np.append(values, 0), np.append(variances, 0)
    return mean_by_pair(mdp, lambda s, r, t: (r + GAMMA * v[t] - v[s]) ** 2 + GAMMA**2 * w[t])


def mixed(target, count=1):
    return value_aware.at_random(target, count, np.random.default_rng(2), mixed=True)


VARIANTS = {
    "vaml": ("vaml", Options()),
    "vaml one-hot, weighted": (
        "vaml",
        Options(features="one_hot", weights=np.arange(12).reshape(2, 6)),
    ),
    "vaml coordinates": ("vaml", Options(features="coordinates")),
    "ve": ("ve", Options(functions=3)),
    "ve order 2": ("ve", Options(functions=3, order=2)),
    "ve order 4, random policies": ("ve", Options(functions=2, order=4, policies=3)),
    "pve": ("pve", Options(count=30)),
    "pve stochastic": ("pve", Options(count=30, stochastic=True)),
    "pve deployed": ("pve", None),
    "moments": ("moments", Options(count=30)),
    "moments deployed": ("moments", None),
    "mle": ("mle", Options()),
}


@pytest.mark.parametrize("paid_for", REWARDS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_gradients_match_finite_differences(variant, paid_for):
    target, (name, options) = target_of(system(paid_for), GAMMA), VARIANTS[variant]
    options, rng = options or Options(deployed=mixed(target)[0]), np.random.default_rng(0)
    loss = (
        mle.Likelihood(target.kernel)
        if name == "mle"
        else fitter_of(name, target, options, rng).loss
    )
    like = factors(target)
    point = rng.uniform(0.5, 1.5, sum(factor.size for factor in like))
    value, gradient = lowrank.objective(point, loss, like)
    ahead, behind = (
        np.array(
            [lowrank.objective(point + step, loss, like)[0] for step in h * np.eye(len(point))]
        )
        for h in (1e-6, -1e-6)
    )
    assert value > 1e-3 and np.abs(gradient).max() > 1e-4
    assert gradient == pytest.approx((ahead - behind) / 2e-6, abs=1e-7 * value)


@pytest.mark.parametrize("paid_for", REWARDS)
def test_values_and_variances_solve_their_equations(paid_for):
    target = target_of(mdp := system(paid_for), GAMMA)
    (policy,) = drawn = mixed(target)
    values = value_aware.values_of(target, drawn)
    variances = value_aware.variances_of(target, drawn, values)[:, 0]
    assert backed_up(mdp, policy, values[:, 0]) == pytest.approx(values[:, 0])
    assert (policy * spread_by_pair(mdp, values, variances)).sum(0) == pytest.approx(variances)


@pytest.mark.parametrize("paid_for", REWARDS)
@pytest.mark.parametrize("order", [1, 3])
def test_ve_is_the_squared_gap_between_backups(paid_for, order):
    target = target_of(mdp := system(paid_for), GAMMA)
    drawn, functions = mixed(target, 2), np.random.default_rng(3).normal(size=(STATES + 1, 3))
    loss = fitter_of(
        "ve", target, Options(policies=drawn, functions=functions, order=order), None
    ).loss
    model = model_of(target, factors(target)).mdp()
    gaps = [
        backed_up(model, policy, v, order) - backed_up(mdp, policy, v, order)
        for policy in drawn
        for v in functions.T
    ]
    assert loss(*factors(target))[0] == pytest.approx(np.square(gaps).sum())


@pytest.mark.parametrize("paid_for", REWARDS)
@pytest.mark.parametrize("mixing", [False, True])
def test_pve_is_the_squared_residual_of_true_values(paid_for, mixing):
    target = target_of(system(paid_for), GAMMA)
    drawn, values = value_aware.improving(target, 7, np.random.default_rng(0), mixing)
    loss = fitter_of(
        "pve", target, Options(count=7, stochastic=mixing), np.random.default_rng(0)
    ).loss
    model = model_of(target, factors(target)).mdp()
    gaps = [backed_up(model, policy, v) - v for policy, v in zip(drawn, values.T, strict=True)]
    assert ((drawn > 0) & (drawn < 1)).any() == mixing
    assert loss(*factors(target))[0] == pytest.approx(np.square(gaps).sum())


def test_vaml_is_the_worst_error_over_the_unit_ball():
    target = target_of(mdp := system("entry"), GAMMA)
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(STATES + 1, 2)), rng.random((ACTIONS, STATES + 1))
    model, table = model_of(target, factors(target)).mdp(), np.vstack([features, [0, 0]])
    gap = np.stack(
        [
            np.subtract(*(mean_by_pair(m, lambda s, r, t, f=f: f[t]) for m in (model, mdp)))
            for f in table.T
        ],
        axis=-1,
    )
    angles = np.linspace(0, np.pi, 2000)
    worst = ((gap @ [np.cos(angles), np.sin(angles)]) ** 2).max(axis=-1)
    loss = fitter_of("vaml", target, Options(features=features, weights=weights), None).loss
    assert loss(*factors(target))[0] == pytest.approx((weights * worst).sum(), rel=1e-5)


@pytest.mark.parametrize("paid_for", REWARDS)
def test_moments_charges_the_gap_in_the_variance_backup(paid_for):
    """Rows are moved so that the mean of v stays right, and only the spread is wrong."""
    target = target_of(mdp := system(paid_for), GAMMA)
    drawn, rng = mixed(target), np.random.default_rng(0)
    values = value_aware.values_of(target, drawn)
    variances = value_aware.variances_of(target, drawn, values)
    kept = np.linalg.qr(np.column_stack([target.carry(values), np.ones(STATES + 1)]))[0]
    move = rng.normal(size=target.kernel.shape)
    move -= move @ kept @ kept.T
    kernel = stochastic(target.kernel)
    right = kernel + 0.9 * move / (np.abs(move) / kernel).max(axis=-1, keepdims=True)
    left = np.tile(np.eye(STATES + 1), (ACTIONS, 1, 1))
    model = model_of(target, (left, right)).mdp()
    gap = spread_by_pair(model, values, variances) - spread_by_pair(mdp, values, variances)
    unit = 0.1 / (2 * np.sqrt(variances.mean()) * (1 + GAMMA))
    found = two_moments.loss(target, drawn, values)(left, right)[0]
    assert found == pytest.approx((drawn[0] * (unit * gap) ** 2).sum(), rel=1e-6)


@pytest.mark.parametrize("paid_for", ["pair", "entry"])
def test_mle_at_full_rank_is_the_counted_model(paid_for):
    mdp = system(paid_for)
    seen = draw(mdp, 50, np.random.default_rng(0))
    model = learner("mle", target_of(mdp, GAMMA, known=False, seen=seen), Options(), 0)(6).mdp()
    assert np.add.reduceat(seen, mdp.first_outcome[:-1]).tolist() == [50] * len(mdp.row_action)
    assert model.probability == pytest.approx(seen[seen > 0] / 50)
    assert model.reward == pytest.approx(mdp.reward[seen > 0])


def test_em_raises_the_likelihood():
    target = target_of(system("pair"), GAMMA)
    fits = [learner("mle", target, Options(), 0, steps)(2) for steps in (1, 2, 5, 100)]
    losses = [mle.Likelihood(target.kernel)(fit.left, fit.right)[0] for fit in fits]
    assert (np.diff(losses) < 0).all()


@pytest.mark.parametrize("paid_for", REWARDS)
@pytest.mark.parametrize("known", [True, False])
def test_the_mean_reward_is_the_tables_or_the_samples(paid_for, known):
    mdp = system(paid_for)
    seen = draw(mdp, 3, np.random.default_rng(0))
    target = target_of(mdp, GAMMA, known=known, seen=seen)
    source, model = mdp if known else counted(mdp, seen), model_of(target, factors(target))
    wanted, found = (mean_by_pair(m, lambda s, r, t: r) for m in (source, model.mdp()))
    assert found == pytest.approx(wanted)


def test_many_rewards_are_merged_at_their_mean():
    rewards = np.random.default_rng(0).normal(size=100)
    mdp = MDP.from_outcomes([0] * 100, None, [0] * 100, [0.01] * 100, rewards)
    target = target_of(mdp, GAMMA)
    assert len(target.payments.reward) == 8
    assert target.reward.item() == pytest.approx(rewards.mean())


def test_costs_are_fitted_as_negated_rewards_are():
    mdp = system("entry")
    gains = learner("pve", target_of(mdp, GAMMA), Options(count=40), 0, 5)(2)
    mirror = target_of(replace(mdp, reward=-mdp.reward), GAMMA, sign=-1.0)
    assert learner("pve", mirror, Options(count=40), 0, 5)(2).left == pytest.approx(gains.left)


def test_four_rooms_has_its_values_and_compresses_better_for_planning():
    mdp = four_rooms().mdp
    best = equivalence.backup(mdp, equivalence.plan(mdp, 0.99, "maximize"), 0.99)
    values = best.solution.values[:-1]
    assert (len(values), values.mean()) == (104, pytest.approx(72.8906, abs=1e-4))
    assert mdp.start @ values == pytest.approx(64.3137, abs=1e-4)

    def regret(loss, rank):
        model = learner(loss, target_of(mdp, 0.99), Options(), 0)(rank).mdp()
        planned = equivalence.plan(model, 0.99, "maximize")
        return equivalence.regret(match(mdp, model), planned, best)

    assert max(regret("vaml", 5), regret("mle", 60)) <= 0.01
    assert regret("ve", 5) < regret("mle", 5)
    assert regret("mle", 104) == 0
