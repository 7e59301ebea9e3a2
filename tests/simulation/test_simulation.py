"""The simulator against exact tables and closed-form laws."""

import math
import signal
import threading
import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import bdtr

import returnci
from returnci import MDP, NotApplicable
from returnci.core import limits, progress
from returnci.examples.built_in import peak_control, remote_estimation
from returnci.model.chain import Chain, induce
from returnci.model.policyforms import as_policy
from returnci.numerics import threads
from returnci.numerics.alias import Sampler, alias_table
from returnci.simulation import processes, sampling
from returnci.systems.grid.system import controlled

END = "end"
RUNS = 50_000


def table(*rows, **options):
    """A model from (state, action, next state, probability, reward) rows."""
    ends = [END] if any(row[2] == END for row in rows) else []
    return MDP.from_outcomes(*zip(*rows, strict=True), terminal=ends, **options)


def coin(chance):
    return table((0, 0, 0, chance, 1), (0, 0, 0, 1 - chance, 0))


def geometric(stop):
    return table((0, 0, 0, 1 - stop, 1), (0, 0, END, stop, 1))


def returns(mdp, gamma, horizon=None, trajectories=RUNS, policy="uniform", rng=0):
    return returnci.simulate(
        mdp, policy, gamma, horizon=horizon, trajectories=trajectories, rng=rng
    ).returns


def assert_law(sample, points, cdf):
    """A true law fails with probability 1e-6, by the Dvoretzky-Kiefer-Wolfowitz inequality."""
    empirical = np.searchsorted(np.sort(sample), points, side="right") / len(sample)
    assert np.abs(empirical - cdf).max() <= math.sqrt(math.log(2e6) / (2 * len(sample)))


def distributions(kind):
    rng = np.random.default_rng(0)
    rows = {
        "certain": [[1], [1], [1]],
        "uniform": [np.ones(k) for k in range(1, 40)],
        "random": [rng.random(k) for k in rng.integers(1, 30, 300)],
        "whole": [rng.integers(1, 4, k) for k in rng.integers(1, 9, 500)],
        "skewed": [rng.random(k) ** 40 for k in rng.integers(1, 30, 300)],
        "extreme": [[1, 1e-300], [1e-9, 1, 1e-9], [1] + [1e-7] * 5000, [1e-7] + [1] * 5000],
        "halving": [0.5 ** np.arange(60), 2.0 ** np.arange(60)],
    }[kind]
    chances = np.concatenate([np.divide(row, np.sum(row)) for row in rows])
    return chances, np.cumsum([0, *map(len, rows)])


@pytest.mark.parametrize(
    "kind", ["certain", "uniform", "random", "whole", "skewed", "extreme", "halving"]
)
def test_alias_tables_hold_the_probabilities(kind):
    chances, first = distributions(kind)
    threshold, alias = alias_table(chances, first)
    owner = np.repeat(np.arange(len(first) - 1), np.diff(first))
    assert ((threshold >= 0) & (threshold <= 1)).all()
    np.testing.assert_array_equal(owner[alias], owner)
    held = (threshold + np.bincount(alias, 1 - threshold, len(alias))) / np.diff(first)[owner]
    assert np.abs(held - chances).max() <= 2.0**-40


def given(words):
    """Stands in for a generator, with chosen 64-bit words."""
    source = SimpleNamespace(random_raw=lambda count: np.resize(np.array(words, np.uint64), count))
    return SimpleNamespace(bit_generator=source)


@pytest.mark.parametrize("kind", ["uniform", "random", "skewed"])
def test_evenly_spread_numbers_draw_each_outcome_in_proportion(kind):
    chances, first = distributions(kind)
    sampler, count = Sampler(chances, first), 100_000
    even = given((np.arange(count) + 0.5) / count * 2.0**64)
    for row in range(20):
        drawn = sampler.outcome[sampler.draw(np.full(count, sampler.keys[row]), even)] - first[row]
        wanted = chances[first[row] : first[row + 1]]
        shares = np.bincount(drawn, minlength=len(wanted)) / count
        assert shares == pytest.approx(wanted, abs=len(wanted) / count)


@pytest.mark.parametrize("number", [0, 2**64 - 1])
@pytest.mark.parametrize("kind", ["uniform", "skewed", "extreme"])
def test_the_extreme_numbers_draw_from_the_right_distribution(kind, number):
    chances, first = distributions(kind)
    sampler = Sampler(chances, first)
    drawn = sampler.outcome[sampler.draw(sampler.keys, given([number]))]
    assert ((first[:-1] <= drawn) & (drawn < first[1:])).all()


@pytest.mark.parametrize("bits", [None, 1, 3, 12])
@pytest.mark.parametrize("kind", ["certain", "uniform", "random", "skewed", "halving"])
def test_each_way_of_drawing_has_the_right_law(kind, bits):
    """With few bits, most draws from a direct table are second draws."""
    chances, first = distributions(kind)
    size, entry, rng = len(first) - 1, np.arange(len(chances)), np.random.default_rng(0)
    chain = Chain(first, chances, -1.0 * entry, entry % size, np.ones(size) / size, np.arange(size))
    way = processes.ByAlias(chain) if bits is None else processes.ByTable(chain, bits)
    for state in range(max(0, size - 10), size):
        pairs = way.draw(np.full(RUNS + 1, way.keys[state]), rng)
        drawn, own = -pairs[:, 0].view(float), entry[first[state] : first[state + 1]]
        assert np.isin(drawn, own).all()
        np.testing.assert_array_equal(way.state(pairs[:, 1]), drawn % size)
        assert_law(drawn, own, chances[own].cumsum())


def test_an_outcome_too_rare_for_a_cell_of_its_own_still_happens():
    count = returns(coin(1e-4), 1, 200).sum()
    assert count == pytest.approx(1_000, abs=5 * math.sqrt(1_000))


def test_fair_bits_at_gamma_one_half_are_uniform_for_ever():
    points = np.linspace(0, 2, 201)
    assert_law(returns(coin(0.5), 0.5), points, points / 2)


def test_a_generator_of_32_bit_words_gives_the_same_law():
    rng, points = np.random.Generator(np.random.MT19937(0)), np.linspace(0, 2, 201)
    assert_law(returns(coin(0.5), 0.5, rng=rng), points, points / 2)


def test_undiscounted_coins_are_binomial():
    points = np.arange(101)
    assert_law(returns(coin(0.3), 1, 100), points, bdtr(points, 100, 0.3))


@pytest.mark.parametrize("stop", [0.5, 0.02])
def test_a_run_that_ends_has_a_geometric_length(stop):
    sample, points = returns(geometric(stop), 1), np.arange(500)
    assert sample.min() == 1
    assert_law(sample, points, 1 - (1 - stop) ** points)


def test_long_runs_keep_their_law_and_do_not_depend_on_the_trace():
    mdp = table((0, 0, 1, 0.3, 1), (0, 0, 0, 0.6995, 1), (0, 0, END, 0.0005, 1), (1, 0, 0, 1, 0))
    process, times = processes.ChainProcess(induce(mdp, as_policy(mdp, "uniform"))), [1_040, 3_001]
    (sample, _), (again, trace) = (
        sampling.sample(process, 1, math.inf, 1_900, np.random.default_rng(0), each)
        for each in ((), times)
    )
    assert_law(sample, points := np.arange(0, 9_000, 50), 1 - 0.9995**points)
    np.testing.assert_array_equal(sample, again)
    going = trace.states < 2
    assert trace.returns[1, going[1]].mean() == pytest.approx(3_001 / 1.3, abs=5)


def test_long_runs_are_discounted_and_cut_at_their_own_steps():
    assert returns(coin(1), 0.999, 1_500, 3) == pytest.approx((1 - 0.999**1_500) / 0.001, rel=1e-12)


def test_a_step_limit_cuts_runs_short():
    sample = returns(table((0, 0, 0, 0.9, 0), (0, 0, END, 0.1, 1)), 1, 10)
    assert set(sample) == {0, 1}
    assert_law(sample, [0], 0.9**10)


@pytest.mark.parametrize(
    ("gamma", "horizon", "value"),
    [(0.9, 1, -1), (0.9, 3, -2.71), (1, 200, -200), (0.9, math.inf, -10)],
)
def test_the_first_reward_is_undiscounted_and_the_horizon_counts_rewards(gamma, horizon, value):
    assert returns(table((0, 0, 0, 1, -1)), gamma, horizon, 2) == pytest.approx(value, rel=1e-14)


def test_nothing_is_earned_after_the_end():
    mdp = MDP.from_outcomes([0, 1], None, [1, 0], [1, 1], [-1, 20], terminated=[False, True])
    assert returns(mdp, 0.9, trajectories=3).tolist() == [17, 17, 17]


def test_starts_and_actions_are_drawn_with_their_probabilities():
    rows = [(state, action, END, 1, 2 * state + action) for state in range(3) for action in (0, 1)]
    mdp = table(*rows, start={0: 0.2, 2: 0.8})
    sample = returns(mdp, 1, policy=[[0.5, 0.5], [1, 0], [0.25, 0.75], [1, 0]])
    assert set(sample) == {0, 1, 4, 5}
    assert_law(sample, [0, 1, 4], [0.1, 0.2, 0.4])


def test_a_random_chain_has_the_law_found_by_convolution():
    rng, size, horizon = np.random.default_rng(3), 12, 9
    kernel = rng.dirichlet(np.full(size, 0.3), size) * (rng.random((size, size)) < 0.6)
    kernel = (kernel + 1e-3 * np.eye(size)) / (kernel.sum(axis=1, keepdims=True) + 1e-3)
    reward = rng.integers(4, size=(size, size))
    law = np.zeros((size, 3 * horizon + 1))  # by state and return so far
    law[0, 0] = 1
    for _ in range(horizon):
        law = sum((kernel * (reward == r)).T @ np.roll(law, r, axis=1) for r in range(4))
    sample = returns(MDP.from_arrays(kernel, reward), 1, horizon)
    assert_law(sample, np.arange(law.shape[1]), law.sum(axis=0).cumsum())


def test_example_1():
    mdp = peak_control().mdp
    sample = returns(mdp, 0.99, 100, policy=[0, 1, 0, 0, 0, 1, 0])
    assert sample.mean() == pytest.approx(-228.69829, abs=4 * 40.04 / math.sqrt(RUNS))
    assert sample.std() == pytest.approx(40.04364, rel=0.015)
    assert np.quantile(sample, [0.025, 0.975]) == pytest.approx([-311.08, -154.91], abs=2)


def test_example_2_is_simulated_as_the_continuous_system():
    model = remote_estimation(10, 100, 2.5, 400)
    system = controlled(model.system, as_policy(model.mdp, returnci.solve(model.mdp, 0.99).policy))
    sample, _ = sampling.sample(system, 0.99, 100, RUNS, np.random.default_rng(0))
    assert np.quantile(sample, [0.025, 0.975]) == pytest.approx([-1518, -781], abs=10)
    # Two steps on the grid could give only one return a cell.
    sample, _ = sampling.sample(system, 0.99, 2, 2_000, np.random.default_rng(0))
    assert len(set(sample)) > 1_900


def test_a_seed_repeats_and_a_generator_moves_on():
    def draw(rng):
        return returns(coin(0.5), 0.5, 30, 100, rng=rng).tolist()

    generator = np.random.default_rng(7)
    assert draw(7) == draw(7) == draw(generator)
    assert draw(7) != draw(8)
    assert draw(7) != draw(generator)


@pytest.mark.parametrize("count", [0, 1, sampling._CHUNK, 2 * sampling._CHUNK + 1])
def test_every_run_of_every_chunk_is_its_own(count):
    sample = returns(coin(0.5), 0.5, 50, count)
    assert len(sample) == len(set(sample)) == count
    assert (sample > 0).all()


def test_the_trace_follows_the_first_runs_past_their_end():
    mdp, times = geometric(0.05), [0, 1, 15, 16, 17, 40, 1_000]
    process = processes.ChainProcess(induce(mdp, as_policy(mdp, "uniform")))
    count, rng = sampling._CHUNK + 5, np.random.default_rng(0)
    sample, trace = sampling.sample(process, 1, math.inf, count, rng, times)
    lengths, at = sample[:1_000], np.array(times)[:, None]
    np.testing.assert_array_equal(trace.returns, np.minimum(lengths, at))
    np.testing.assert_array_equal(trace.states, np.where(at < lengths, 0, len(mdp.states)))


@pytest.mark.parametrize("mdp", [coin(0.5), geometric(0.05)])
def test_the_runs_do_not_depend_on_the_number_of_threads(mdp, monkeypatch):
    process, found = processes.ChainProcess(induce(mdp, as_policy(mdp, "uniform"))), []
    for count in (1, 2, 5):
        monkeypatch.setattr(threads, "available", lambda count=count: count)
        rng = np.random.default_rng(0)
        sample, trace = sampling.sample(process, 0.9, 40, 3 * sampling._CHUNK + 1, rng, [3, 40])
        found.append((sample.tobytes(), trace.returns.tobytes(), trace.states.tobytes()))
    assert found[0] == found[1] == found[2]


def test_a_users_functions_stay_on_the_calling_thread(monkeypatch):
    monkeypatch.setattr(threads, "available", lambda: 4)
    seen = set()

    def reward(state, action):
        seen.add(threading.current_thread())
        return -(state**2)

    system = returnci.ContinuousSystem(
        lambda state, action: state / 2, reward, noise_std=1, low=-3, high=3, actions=(0,), cells=9
    )
    returns(system, 0.9, 2, 3 * sampling._CHUNK)
    assert seen == {threading.current_thread()}


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_stops_every_thread(monkeypatch):
    monkeypatch.setattr(threads, "available", lambda: 2)
    steps, step, before = [], processes.ChainProcess.step, threading.active_count()
    first = threading.Lock()

    def watched(*given):
        steps.append(1)
        if len(steps) > 100 and first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return step(*given)

    monkeypatch.setattr(processes.ChainProcess, "step", watched)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            returns(coin(0.5), 1, 100_000, 4 * sampling._CHUNK)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(steps) < 50_000  # No chunk came near its end.
    assert threading.active_count() <= before


@pytest.mark.parametrize(("mdp", "horizon"), [(coin(0.5), 50), (geometric(0.05), math.inf)])
def test_progress_adds_up_to_the_runs(mdp, horizon):
    tasks, amounts, count = [], [], 2 * sampling._CHUNK

    @contextmanager
    def show(title, total):
        tasks.append((title, total))
        yield amounts.append

    token = progress.display.set(show)
    try:
        returns(mdp, 1, horizon, count, returnci.solve(mdp, 0.9).policy)
    finally:
        progress.display.reset(token)
    assert tasks == [("Solving", None), ("Simulating", count)]
    assert len(amounts) > 4
    assert min(amounts) >= 0
    assert sum(amounts) == pytest.approx(count)


def test_memory_holds_one_number_a_run_whatever_the_horizon(monkeypatch):
    def peak(trajectories, horizon):
        tracemalloc.start()
        try:
            returns(mdp, 1, horizon, trajectories)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    mdp, count = coin(0.5), 2 * sampling._CHUNK
    monkeypatch.setattr(threads, "available", lambda: 1)
    base = peak(count, 10)
    assert peak(count, 300) <= 1.1 * base
    assert peak(10 * count, 10) <= 1.1 * (base + 9 * count * 8)
    # Each further thread holds one more chunk.
    monkeypatch.setattr(threads, "available", lambda: 2)
    assert peak(10 * count, 50) <= 1.1 * (base + 9 * count * 8 + (base - count * 8))


@pytest.mark.parametrize(
    ("gamma", "horizon", "count", "remedy"),
    [
        (1, math.inf, 10, "Set a finite horizon"),
        (0.999999, math.inf, 10, "Set a finite horizon"),
        (1, 10**6, 10**6, "at most 100,000 trajectories"),
    ],
)
def test_too_much_work_is_refused(gamma, horizon, count, remedy):
    with pytest.raises(NotApplicable, match=remedy):
        returns(coin(0.5), gamma, horizon, count)


@pytest.mark.parametrize("count", [10, 3 * sampling._CHUNK])
def test_a_run_that_outlasts_the_limit_is_not_cut_short_in_silence(count, monkeypatch):
    monkeypatch.setattr(limits, "HORIZON", 100)
    with pytest.raises(NotApplicable, match="more than 100 steps"):
        returns(geometric(1e-3), 1, trajectories=count)


# A run could rest in state 0 for nothing, so only its policy shows that it never does.
RESTFUL = {"kind": "table", "rows": [[0, "rest", 0, 1, 0], [0, "work", 0, 1, 1]]}


@pytest.mark.parametrize(("model", "policy"), [("peak_control", "optimal"), (RESTFUL, "uniform")])
def test_too_many_steps_are_refused_before_any_work(model, policy, monkeypatch):
    monkeypatch.setattr("returnci.systems.finite.model.best_policy", None)
    monkeypatch.setattr("returnci.pipeline.report.answer", None)
    config = {"model": model, "policy": policy, "gamma": 1, "horizon": 1_000_000}
    with pytest.raises(returnci.InputError, match="at most 100,000 trajectories"):
        returnci.run(config | {"simulation": {"trajectories": 100_001}})


@pytest.mark.parametrize("row", [[0, "rest", 0, 1, 0, False], [0, "stop", 0, 1, 1, True]])
def test_runs_that_finish_early_are_not_held_to_their_horizon(row, monkeypatch):
    monkeypatch.setattr(limits, "SIMULATED_STEPS", 100)
    model = {"kind": "table", "rows": [row, [0, "lose", 0, 1, -1, False]]}
    assert returnci.run({"model": model, "gamma": 1, "horizon": 50}).simulation.trajectories == 1000
