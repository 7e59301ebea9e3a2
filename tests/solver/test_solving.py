"""The solver against exact enumeration of policies, direct solves and known answers."""

import gc
import itertools
import weakref
from fractions import Fraction

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy import sparse
from scipy.optimize import linprog

import returnci
from returnci import MDP, InputError
from returnci.examples.built_in import peak_control, remote_estimation
from returnci.numerics import graph, kernel, linear, threads
from returnci.numerics.evaluation import Bellman
from returnci.solver import choices, undiscounted
from returnci.solver.choices import Choices

END = "end"


def table(*rows, **options):
    """A model from (state, action, next state, probability, reward) rows."""
    ends = [END] if any(row[2] == END for row in rows) else []
    return MDP.from_outcomes(*zip(*rows, strict=True), terminal=ends, **options)


# The oracle works in fractions, on {state: {action: [(probability, reward, next state)]}}.


def random_model(seed, ending, rewards=range(-9, 10)):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 5))

    def outcomes():
        weights = rng.integers(1, 20, rng.integers(1, 4)).tolist()
        return [
            (
                Fraction(weight, sum(weights)),
                int(rng.choice(rewards)),
                END if rng.random() < ending else int(rng.integers(size)),
            )
            for weight in weights
        ]

    return {
        state: {a: outcomes() for a in rng.permutation(4)[: rng.integers(1, 4)].tolist()}
        for state in range(size)
    }


def as_mdp(model):
    rows = [
        (state, action, state if after == END else after, float(chance), reward, after == END)
        for state, actions in model.items()
        for action, outcomes in actions.items()
        for chance, reward, after in outcomes
    ]
    *columns, terminated = zip(*rows, strict=True)
    return MDP.from_outcomes(*columns, terminated=terminated, start=0)


def policies(model):
    return (dict(enumerate(actions)) for actions in itertools.product(*model.values()))


def reach(model, allowed, state):
    """Where the allowed actions can lead from a state, itself included."""
    seen, todo = {state}, [state]
    while todo:
        if (here := todo.pop()) != END:
            fresh = {after for a in allowed[here] for _, _, after in model[here][a]} - seen
            seen |= fresh
            todo += fresh
    return seen


def eliminate(rows):
    """Solve an augmented linear system."""
    for i in range(len(rows)):
        pivot = next(j for j in range(i, len(rows)) if rows[j][i])
        rows[i], rows[pivot] = rows[pivot], rows[i]
        top = [x / rows[i][i] for x in rows[i]]
        rows = [[x - row[i] * y for x, y in zip(row, top, strict=True)] for row in rows]
        rows[i] = top
    return [row[-1] for row in rows]


def exact_values(model, policy, gamma, states=None):
    """The values of these states, counting every other state as worth 0."""
    states = list(model if states is None else states)
    rows = [[Fraction(s == other) for other in [*states, None]] for s in states]
    for row, state in zip(rows, states, strict=True):
        for chance, reward, after in model[state][policy[state]]:
            row[-1] += chance * reward
            if after in states:
                row[states.index(after)] -= Fraction(gamma) * chance
    return dict(zip(states, eliminate(rows), strict=True))


def idle_traps(model):
    """The states from which no action ever pays or ends the run. They count as its end."""
    quiet = {s for s in model if not any(o[1] for row in model[s].values() for o in row)}
    return {state for state in model if reach(model, model, state) <= quiet}


def ending_values(model, policy):
    """The undiscounted values of the states from which the policy is sure to end the run."""
    traps, taken = idle_traps(model), {state: [policy[state]] for state in model}
    seen = {state: reach(model, taken, state) for state in model} | {END: {END}}
    sure = [s for s in model if all(seen[t] & {END, *traps} for t in seen[s])]
    return dict.fromkeys(traps, 0) | exact_values(model, policy, 1, set(sure) - traps)


def gains_for_ever(model, safe):
    """Whether the safe actions can lead from the start to a loop with a positive mean reward."""
    for policy in policies(model):
        taken = {state: [policy[state]] for state in model}
        for state in reach(model, safe, 0) - {END}:
            loop = reach(model, taken, state)
            if END not in loop and all(
                policy[s] in safe[s] and state in reach(model, taken, s) for s in loop
            ):
                lap = exact_values(model, policy, 1, loop - {state})
                if sum(p * (r + lap.get(s, 0)) for p, r, s in model[state][policy[state]]) > 0:
                    return True
    return False


def distance(computed, exact):
    return abs(Fraction(float(computed)) - exact)


@pytest.mark.parametrize("objective", ["maximize", "minimize"])
@pytest.mark.parametrize("ending", [0, 0.2])
@pytest.mark.parametrize("gamma", [0.1, 0.5, 0.9, 0.99, 0.99999])
def test_discounted_optimum_matches_every_policy_tried(gamma, ending, objective):
    pick = max if objective == "maximize" else min
    for seed in range(30):
        model = random_model(seed, ending)
        solution = returnci.solve(as_mdp(model), gamma, objective=objective)
        every = [exact_values(model, policy, gamma) for policy in policies(model)]
        chosen = exact_values(model, solution.policy.tolist(), gamma)
        for state in model:
            best = pick(values[state] for values in every)
            assert distance(solution.values[state], best) <= solution.error_bound, seed
            assert distance(solution.values[state], chosen[state]) <= solution.error_bound, seed
        # Values reach 9 / (1 - gamma), and their rounding is paid for at every step.
        assert solution.error_bound <= max(1e-8, 9e-14 / (1 - gamma) ** 2), seed


@pytest.mark.parametrize("objective", ["maximize", "minimize"])
@pytest.mark.parametrize("rewards", [range(-9, 10), range(-5, 2), (0, 0, 0, -1), (0, 0, 0, 1, -1)])
def test_undiscounted_optimum_is_the_best_policy_that_ends(rewards, objective):
    sign = 1 if objective == "maximize" else -1
    verdicts = set()
    for seed in range(100):
        model = random_model(seed, 0.2, rewards)
        mdp = as_mdp(random_model(seed, 0.2, [sign * reward for reward in rewards]))
        every = [ending_values(model, policy) for policy in policies(model)]
        sure = {END}.union(*every)
        safe = {s: [a for a in model[s] if {o[2] for o in model[s][a]} <= sure] for s in model}
        diverges = 0 not in sure or gains_for_ever(model, safe)
        verdicts.add(diverges)
        if diverges:
            with pytest.raises(InputError, match="diverges"):
                returnci.solve(mdp, 1, objective=objective)
            continue
        solution = returnci.solve(mdp, 1, objective=objective)
        chosen = ending_values(model, solution.policy.tolist())
        assert solution.error_bound <= 1e-8
        assert not np.isnan(solution.values[0])
        for state in np.flatnonzero(~np.isnan(solution.values)).tolist():
            best = max(values[state] for values in every if state in values)
            assert chosen[state] == best, seed
            assert distance(sign * solution.values[state], best) <= solution.error_bound, seed
    assert verdicts == {True, False}


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e12, 1e90])
@pytest.mark.parametrize("gamma", [0.9, 1])
def test_the_unit_of_reward_does_not_change_the_policy(gamma, scale):
    mdp = table(
        (0, "now", END, 1, scale),
        (0, "later", 1, 1, 0),
        (1, "now", 1, 0.5, scale),
        (1, "now", END, 0.5, scale),
    )
    solution = returnci.solve(mdp, gamma)
    assert solution.policy[0] == "later"
    assert solution.values[0] / scale == pytest.approx(gamma / (1 - gamma / 2), rel=1e-8)
    assert solution.ties == {}


def test_many_actions():
    rows = [(0, a, 0, 1, -abs(a - 13)) for a in range(200)] + [(1, 5, 0, 1, 2), (1, 7, 0, 1, 2)]
    solution = returnci.solve(table(*rows), 0.9)
    assert solution.policy.tolist() == [13, 5]
    assert solution.values == pytest.approx([0, 2], abs=1e-8)
    assert solution.ties == {1: [5, 7]}


def test_a_huge_penalty_on_a_bad_action_costs_no_accuracy():
    mdp = table((0, "bad", 0, 1, -1e30), (0, "fair", 0, 1, 1), (0, "good", 0, 1, 1 + 1e-6))
    solution = returnci.solve(mdp, 0.9)
    assert solution.policy[0] == "good"
    assert abs(solution.values[0] - 10.00001) <= 1e-8
    assert solution.error_bound <= 1e-8


def test_example_1():
    mdp = peak_control().mdp
    solution = returnci.solve(mdp, 0.99)
    assert [s for s, acts in zip(mdp.states, solution.policy, strict=True) if acts] == [-2, 2]
    assert solution.values[mdp.states.index(0)] == pytest.approx(-365.35295, abs=5e-6)


def test_example_2():
    mdp = remote_estimation(10, 100, 2.5, 400).mdp
    solution = returnci.solve(mdp, 0.99)
    assert solution.policy.tolist() == [abs(float(s)) >= 6.325 for s in mdp.states]
    assert solution.values @ mdp.start == pytest.approx(-1820.0125, abs=5e-5)
    assert solution.error_bound <= 1e-8


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_a_tie_goes_to_the_first_action_and_is_reported(gamma):
    safe, risky = [(0, "safe", END, 1, 1)], [(0, "risky", END, 0.5, 0), (0, "risky", END, 0.5, 2)]
    for rows, order in [(safe + risky, ["safe", "risky"]), (risky + safe, ["risky", "safe"])]:
        solution = returnci.solve(table(*rows), gamma)
        assert solution.policy[0] == order[0]
        assert solution.values[0] == pytest.approx(1, abs=1e-8)
        assert solution.ties == {0: order}


@pytest.mark.parametrize(("gamma", "value"), [(0.99, 0.41464036), (1, 1)])
def test_the_ties_of_frozen_lake_do_not_keep_the_solver_going(gamma, value):
    solution = returnci.solve(MDP.from_gymnasium(gymnasium.make("FrozenLake8x8-v1")), gamma)
    assert solution.values[0] == pytest.approx(value, abs=2e-8)
    assert solution.error_bound <= 1e-8


def test_a_settled_policy_does_not_stop_the_values_early():
    mdp = MDP.from_arrays([[0.9, 0.1], [0.1, 0.9]], [1, 0])
    assert returnci.solve(mdp, 0.99).values == pytest.approx([52.403846, 47.596154], abs=5e-7)


def test_gamma_1_terminating():
    solution = returnci.solve(table((0, 0, 0, 0.5, 1), (0, 0, END, 0.5, 1)), 1)
    assert solution.values == pytest.approx([2, 0], abs=1e-12)


def test_gamma_1_never_ending():
    with pytest.raises(InputError, match=r"the return diverges.*gamma below 1"):
        returnci.solve(table((0, 0, 0, 1, -1)), 1)


def test_gamma_1_pays_to_end_rather_than_loop_for_nothing():
    solution = returnci.solve(table((0, "wait", 0, 1, 0), (0, "leave", END, 1, -3)), 1)
    assert (solution.policy[0], solution.values[0]) == ("leave", -3)


def test_gamma_1_has_no_value_or_tie_where_the_return_diverges():
    rows = [(1, "a", 1, 1, 1), (1, "b", 1, 1, 1), (1, "stop", END, 1, 0), (2, "a", 2, 1, -1)]
    solution = returnci.solve(table((0, "a", 2, 1, 9), (0, "stop", END, 1, 4), *rows), 1)
    np.testing.assert_array_equal(solution.values, [4, np.nan, np.nan, 0])
    assert solution.ties == {}


@pytest.mark.parametrize("gain", [1e-3, 1e-6, 1e-8])
def test_gamma_1_finds_a_small_gain_that_a_long_run_repeats(gain):
    stop = 2.0**-20
    rows = [
        (0, action, after, chance, reward)
        for action, reward in [("worse", 1), ("better", 1 + gain)]
        for after, chance in [(0, 1 - stop), (END, stop)]
    ]
    solution = returnci.solve(table(*rows), 1)
    assert abs(solution.values[0] - (1 + gain) / stop) <= solution.error_bound < 0.1


def test_gamma_1_refuses_runs_too_long_for_floating_point():
    with pytest.raises(InputError, match="too long"):
        returnci.solve(table((0, 0, 0, 1, 1), (0, 0, END, 1e-20, 1)), 1)


# Models past the size at which a dense solve is always used.


def scattered(size, successors, rng):
    weights = rng.dirichlet(np.ones(successors), size).ravel()
    where = np.repeat(np.arange(size), successors), rng.integers(size, size=len(weights))
    return sparse.csr_array((weights, where), shape=(size, size))


def ring(size, rng):
    """A walk that mixes slowly."""
    here, forward = np.arange(size), rng.uniform(0.3, 0.7, size)
    where = np.tile(here, 2), np.concatenate([here + 1, here - 1]) % size
    return sparse.csr_array((np.concatenate([forward, 1 - forward]), where))


def clusters(size, rng):
    """Two dense halves with little traffic between them."""
    half = np.arange(size) < size // 2
    weights = rng.random((size, size)) * np.where(half[:, None] == half, 1, 1e-4)
    return sparse.csr_array(weights / weights.sum(axis=1, keepdims=True))


def sticky(size, rng):
    """A random graph whose states are slow to leave."""
    return sparse.csr_array(0.98 * sparse.eye_array(size) + 0.02 * scattered(size, 5, rng))


KERNELS = {
    "_sweep": lambda size, rng: scattered(size, 10, rng),
    "_dense": clusters,
    "_factorised": ring,
    "_krylov": sticky,
}


def direct(matrix, reward, gamma, live):
    values = np.zeros(len(reward))
    system = np.eye(live.sum()) - gamma * matrix.toarray()[np.ix_(live, live)]
    values[live] = np.linalg.solve(system, reward[live])
    return values


@pytest.fixture
def used(monkeypatch):
    """The linear solvers called, in order. A small graph counts as wide if it is random."""
    calls = []

    def watch(name, solver):
        def watched(*arguments):
            calls.append(name)
            return solver(*arguments)

        monkeypatch.setattr(linear, name, watched)

    for name in KERNELS:
        watch(name, getattr(linear, name))
    monkeypatch.setattr(linear, "_NARROW", 20)
    return calls


@pytest.mark.parametrize(("gamma", "ends"), [(0.999, 0), (0.999, 100), (1, 100)])
@pytest.mark.parametrize("path", KERNELS)
def test_each_linear_solver_matches_a_direct_solve(path, gamma, ends, used):
    rng, size = np.random.default_rng(0), 400
    live = np.arange(size) >= (3 * ends if path == "_sweep" else ends)
    matrix = sparse.csr_array(KERNELS[path](size, rng).toarray() * live[:, None] + np.diag(~live))
    reward = rng.normal(size=size) * live
    result = Bellman(matrix, reward, gamma, ~live, np.abs(reward).max()).solve(1e-6)
    assert used[-1] == path
    assert np.abs(result.values - direct(matrix, reward, gamma, live)).max() <= result.error_bound
    assert result.error_bound <= 1e-6


def test_uneven_holding_times_do_not_slow_the_krylov_solver(used, monkeypatch):
    monkeypatch.setattr(linear, "_KRYLOV_STEPS", 40)
    rng, live = np.random.default_rng(0), np.arange(1_000) >= 20
    leave, reward = 10 ** rng.uniform(-4, 0, 1_000) * live, rng.random(1_000) * live
    matrix = sparse.diags_array(leave) @ scattered(1_000, 5, rng) + sparse.diags_array(1 - leave)
    result = Bellman(sparse.csr_array(matrix), reward, 0.9999, ~live, 1.0).solve(1e-6)
    assert used[-1] == "_krylov"
    assert result.values == pytest.approx(direct(matrix, reward, 0.9999, live), abs=1e-6)


def test_a_krylov_solver_that_fails_is_replaced(used, monkeypatch):
    monkeypatch.setattr(linear, "_krylov", lambda system, target: target * np.nan)
    rng, live = np.random.default_rng(0), np.ones(400, dtype=bool)
    matrix, reward = sticky(400, rng), rng.random(400)
    result = Bellman(matrix, reward, 0.99, ~live, 1.0).solve(1e-8)
    assert used[-1] == "_factorised"
    assert result.values == pytest.approx(direct(matrix, reward, 0.99, live), abs=1e-8)


@pytest.mark.parametrize(("gamma", "ends"), [(0.9, 0), (0.999, 0), (0.999, 20), (1, 20)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_large_optimum_matches_dense_policy_iteration(kernel, gamma, ends):
    rng, size = np.random.default_rng(1), 300
    kernels = [KERNELS[kernel](size, rng) for _ in range(3)]
    rewards, live = -rng.random((size, 3)), np.arange(size) >= ends
    rewards[~live] = 0
    mdp = MDP.from_arrays(kernels, rewards, layout="ass", terminal=range(ends), start=size - 1)
    before = mdp.probability.copy()
    solution = returnci.solve(mdp, gamma)

    stacked, here = np.array([matrix.toarray() for matrix in kernels]), np.arange(size)
    policy, previous = np.zeros(size, dtype=int), None
    while not np.array_equal(policy, previous):
        matrix = sparse.csr_array(stacked[policy, here])
        values = direct(matrix, rewards[here, policy], gamma, live)
        previous, policy = policy, (rewards.T + gamma * stacked @ values).argmax(axis=0) * live
    assert solution.policy[live].tolist() == policy[live].tolist()
    # The direct solve has rounding of its own.
    assert np.abs(solution.values - values).max() <= solution.error_bound + 1e-10
    assert np.abs(solution.values - values).max() <= 1e-8
    # The bound allows for the worst rounding of a full row, at every step of a run.
    steps = direct(matrix, np.ones(size), gamma, live).max() if gamma == 1 else 1 / (1 - gamma)
    assert solution.error_bound <= max(1e-8, 2 * size * 2.0**-52 * np.abs(values).max() * steps)
    np.testing.assert_array_equal(mdp.probability, before)


@pytest.mark.parametrize("gamma", [0.99, 0.99999, 1])
def test_a_long_corridor(gamma):
    size = 600
    rows = [(s, "back", max(s - 1, 0), 1, -1) for s in range(size)]
    rows += [(s, "on", s + 1 if s + 1 < size else END, 1, -1) for s in range(size)]
    solution = returnci.solve(table(*rows), gamma)
    exact = -np.cumsum(float(gamma) ** np.arange(size))[::-1]
    assert set(solution.policy[:size]) == {"on"}
    assert solution.values[:size] == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize("slip", [0, 0.2])
@pytest.mark.parametrize("toll", [0, 1e-3])
@pytest.mark.parametrize("ends", [False, True])
def test_a_distant_reward_does_not_take_a_round_for_each_state(slip, toll, ends, monkeypatch):
    """Only the far end pays, and going towards it may cost a toll."""
    size, gamma, rounds, worth = 3_000, 0.9999, [], Choices.worth
    monkeypatch.setattr(Choices, "worth", lambda *given: rounds.append(1) or worth(*given))
    here = np.arange(size)
    stay = sparse.eye_array(size, format="csr")
    left, right = stay[np.maximum(here - 1, 0)], stay[np.minimum(here + 1, size - 1)]
    back, on = (1 - slip) * left + slip * right, (1 - slip) * right + slip * left
    rewards, live = np.zeros((size, 2)), here < size - ends
    rewards[:, 1], rewards[size - 1 - ends, 1] = -toll, 20
    rewards[~live] = 0
    mdp = MDP.from_arrays([back, on], rewards, layout="ass", terminal=np.flatnonzero(~live))
    solution = returnci.solve(mdp, gamma)
    assert len(rounds) < 200
    values = solution.values
    best = np.maximum(rewards[:, 0] + gamma * back @ values, rewards[:, 1] + gamma * on @ values)
    assert np.abs(best - values)[live].max() <= 1e-9
    assert solution.policy[0] == 1
    assert solution.error_bound <= 1e-5


@pytest.mark.parametrize("objective", ["maximize", "minimize"])
@pytest.mark.parametrize("goal", ["terminal", "pays most", "best avoided"])
def test_working_outward_from_a_far_goal_gives_the_same_optimum(goal, objective, monkeypatch):
    """A slippery line. Some states have a third action, and the last two cannot reach the goal."""
    rng, size, sign = np.random.default_rng(0), 400, 1 if objective == "maximize" else -1
    base = 1 if goal == "best avoided" else -1
    rows = [(size + k, 0, size + 1 - k, 1, sign * base * 0.5) for k in (0, 1)]
    for state in range(1, size):
        for action, move in enumerate((1, -1, -2)[: 2 + state % 2]):
            reward = sign * base * rng.uniform(0.5, 1)
            ends = np.clip([state + move, state - move], 0, size - 1).tolist()
            rows += [(state, action, ends[0], 0.8, reward), (state, action, ends[1], 0.2, reward)]
    rows.append((0, 0, 0, 1, sign * 2) if goal == "pays most" else (0, 0, END, 1, 0))
    plain = returnci.solve(table(*rows), 0.999, objective=objective)

    calls, values = [], choices.Layers.values
    monkeypatch.setattr(choices.Layers, "values", lambda *given: calls.append(1) or values(*given))
    monkeypatch.setattr(choices, "_BLOCK_ENTRIES", 200)
    layered = returnci.solve(table(*rows), 0.999, objective=objective)
    assert calls
    assert layered.policy.tolist() == plain.policy.tolist()
    assert np.abs(layered.values - plain.values).max() <= layered.error_bound + plain.error_bound
    assert layered.error_bound <= 1e-8


def test_the_solution_does_not_depend_on_the_number_of_threads(monkeypatch):
    rng, found = np.random.default_rng(0), []
    kernels, rewards = [scattered(1_001, 5, rng) for _ in range(3)], rng.random((1_001, 3))
    monkeypatch.setattr(kernel, "_BAND_ENTRIES", 100)
    for count in (1, 2, 7):
        monkeypatch.setattr(threads, "available", lambda count=count: count)
        solution = returnci.solve(MDP.from_arrays(kernels, rewards, layout="ass"), 0.99)
        found.append((solution.values.tolist(), solution.policy.tolist(), solution.error_bound))
    assert found[0] == found[1] == found[2]


def test_only_equal_dense_rows_are_kept_once():
    rows = np.array([[0.5, 0.5, 0], [0.5, 0.5, 1e-30], [0.5, 0.5, 0], [0, 0.25, 0.75]])
    operator = kernel.operator_of(sparse.csr_array(rows))
    assert len(operator.distinct) == 3
    assert operator.backup(np.arange(4.0), np.array([0, 0, 1e30])) == pytest.approx(
        [0, 2, 2, 7.5e29]
    )


def test_what_is_kept_between_solves_changes_no_answer_and_goes_with_the_model():
    def build():
        return table((0, "a", 0, 1, 1), (0, "b", END, 1, 3))

    mdp = build()
    for gamma, objective in itertools.product((0.5, 0.9, 0.5), ("maximize", "minimize")):
        used, new = (returnci.solve(m, gamma, objective=objective).values for m in (mdp, build()))
        assert used.tolist() == new.tolist()
    with pytest.raises(ValueError, match="read-only"):
        mdp.reward[0] = 2
    alive = weakref.ref(mdp)
    del mdp
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(("side", "frozen"), [(12, 0.8), (20, 0.9), (24, 0.85)])
def test_gamma_1_on_a_lake_full_of_idle_loops_matches_a_linear_programme(side, frozen):
    env = gymnasium.make("FrozenLake-v1", desc=generate_random_map(side, frozen, seed=1))
    solution = returnci.solve(MDP.from_gymnasium(env), 1)
    size = side * side
    kernel, reward = np.zeros((size, 4, size)), np.zeros((size, 4))
    for state, action in np.ndindex(size, 4):
        for chance, after, paid, over in env.unwrapped.P[state][action]:
            kernel[state, action, after] += chance * (not over)
            reward[state, action] += chance * paid
    # The least values of at least 0 that no action improves on.
    excess = sparse.csr_array((kernel - np.eye(size)[:, None]).reshape(-1, size))
    options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    least = linprog(np.ones(size), excess, -reward.ravel(), options=options).x
    assert solution.values == pytest.approx(least, abs=1e-7)
    taken = np.arange(size), solution.policy
    earned = np.linalg.solve(np.eye(size) - kernel[taken], reward[taken])
    assert np.abs(earned - solution.values).max() <= solution.error_bound <= 1e-8


def test_a_full_row_may_list_its_next_states_in_any_order():
    rows = [(0, 0, 1, 0.1, 1), (0, 0, 0, 0.9, 1), (1, 0, 0, 0.1, 0), (1, 0, 1, 0.9, 0)]
    values = returnci.solve(table(*rows), 0.99).values
    assert values == pytest.approx([52.403846, 47.596154], abs=5e-7)


def test_paths_are_followed_however_long():
    size = 100
    line = sparse.csr_array(sparse.eye_array(size, k=1))
    here = np.arange(size)
    assert graph.leading_to(line, here == 70).tolist() == (here <= 70).tolist()
    assert graph.reachable_from(line, here == 30).tolist() == (here >= 30).tolist()
    assert graph.steps_to(line, here == 70).tolist() == [*range(70, -1, -1), *[np.inf] * 29]


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_backward_induction_stays_exact_once_the_chain_has_mixed(gamma):
    rng = np.random.default_rng(0)
    moves, rewards = rng.dirichlet(np.ones(20), (20, 3)), rng.random((20, 3))
    found = returnci.solve(
        returnci.MDP.from_arrays(moves, rewards, layout="sas"), gamma, horizon=200
    )
    values = np.zeros(20, np.longdouble)
    for step in reversed(range(200)):
        worth = rewards + gamma * (moves / moves.sum(axis=2, keepdims=True) @ values)
        values = worth.max(axis=1)
        assert np.abs(found.values[step] - values).max() <= found.error_bound < 1e-8
        assert (found.policy[step] == worth.argmax(axis=1)).all()


def test_looking_ahead_is_plain_value_iteration():
    rng = np.random.default_rng(0)
    first = np.cumsum([0, *rng.integers(1, 12, 30)])
    matrix, reward = rng.dirichlet(np.ones(30), first[-1]), rng.normal(size=first[-1])
    finished = rng.random(30) < 0.2
    model = Choices(first, sparse.csr_array(matrix), reward, abs(reward), finished)
    values = np.zeros(30)
    found = undiscounted._iterated(model, reward, values, finished, 5, 0.0)
    for _ in range(5):
        values = np.maximum.reduceat(reward + matrix @ values, first[:-1]) * ~finished
    np.testing.assert_allclose(found, values, rtol=1e-12)
