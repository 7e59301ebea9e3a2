"""The guarantees from data, against exact laws. LOGS sets how many random chains are drawn."""

import math
import os
from collections import defaultdict
from fractions import Fraction
from itertools import permutations

import logs
import numpy as np
import pytest
from oracle import Case, Law, faults

import returnci
from benchmarks.logs import reference_log
from returnci.config.loading import load
from returnci.core.results import Range
from returnci.core.settings import Question
from returnci.samples import order, sequences, worst_case
from returnci.samples.confidence_sets import Boxes
from returnci.samples.epistemic import innovations
from returnci.samples.listed import from_python

LOGS = int(os.environ.get("LOGS", 50))
METHODS = {"epistemic_azuma", "epistemic_freedman", "robust", "order_statistics"}


def test_every_method_covers_and_the_counted_model_does_not(tmp_path):
    coverage, contradicted, useful = defaultdict(list), 0, 0
    for seed in range(LOGS):
        case, config, log = logs.experiment(seed, tmp_path)
        law, report = Law(case), returnci.run(config)
        ends = {name: (each.low, each.high) for name, each in report.intervals.items()}
        ends["best"] = report.best.low, report.best.high
        ends["counted"] = logs.counted_ends(case, log, 0.05, config["side"])
        for name, (low, high) in ends.items():
            coverage[name].append(float(sum(p for x, _, p in law.atoms if low <= x <= high)))
        robust = report.intervals["robust"]
        contradicted += bool(faults(law, robust, 0.04, config["side"]))
        useful += robust.high - robust.low < 0.8 * (report.range.high - report.range.low)
        assert law.surely(lambda x, r=report.range: not r.low <= x <= r.high) == 0
    for name, shares in coverage.items():
        print(f"{name}: {len(shares)} logs, mean {np.mean(shares):.4f}, least {min(shares):.4f}")
    assert np.mean(coverage.pop("counted")) < 0.95
    assert set(coverage) == METHODS | {"best"}
    assert all(np.mean(shares) >= 0.95 for shares in coverage.values())
    assert contradicted <= 0.01 * LOGS
    assert useful >= LOGS / 3


@pytest.mark.parametrize("p", [0.02, 0.3, 0.9])
def test_a_probability_stays_in_its_bounds_at_all_sample_sizes(p):
    """The exact chance of ever leaving, by following the law of the count."""
    level, alive = 0.2, np.ones(1)
    for n in range(1, 120):
        alive = np.convolve(alive, [1 - p, p])
        count = np.arange(1, n + 1)
        low, high = sequences.probabilities(count, np.full(n, n), math.log(level))
        alive[1:] *= (low <= p) & (p <= high)
    assert 0 < 1 - alive.sum() <= level * p


@pytest.mark.parametrize(("outcomes", "possible"), [(2, 2), (5, 5), (5, None), (60, None)])
def test_the_unseen_mass_stays_under_its_bound_at_all_sample_sizes(outcomes, possible):
    """With equally likely outcomes, the number seen is a Markov chain."""
    level, seen = 0.2, np.arange(1, outcomes + 1)
    alive, mass = 1.0 * (seen == 1), 1 - seen / outcomes
    for n in range(1, 400):
        alive *= mass <= sequences.unseen_mass(
            seen, np.full(outcomes, n), math.log(level), possible
        )
        alive = alive * (1 - mass) + np.append(0, (alive * mass)[:-1])
    assert 1 - alive.sum() <= level


def test_the_largest_expectation_is_that_of_a_greedy_fill():
    rng, sizes = np.random.default_rng(0), [1, 2, 3, 8, 9, 10, 27, 40]
    rows = [rng.dirichlet(np.ones(size)) for size in sizes]
    p = np.concatenate(rows)
    lower, upper, values = (
        p * rng.random(len(p)),
        p + 0.1 * rng.random(len(p)),
        rng.normal(size=100),
    )
    first = np.cumsum([0, *sizes])
    for row, found in enumerate(Boxes(first, lower, upper).largest(values)):
        entries = range(first[row], first[row + 1])
        left, total = 1 - lower[entries].sum(), lower[entries] @ values[entries]
        for entry in sorted(entries, key=lambda entry: -values[entry]):
            moved = min(left, upper[entry] - lower[entry])
            left, total = left - moved, total + moved * values[entry]
        assert found == pytest.approx(total, abs=1e-12)


def coin(tmp_path, heads, tails, **keys):
    rows = [(0, 1, 0)] * heads + [(0, 0, 1)] * tails
    rows += [(1, reward, after) for _, reward, after in rows]
    path = logs.write(tmp_path / "coin.csv", ("state", "reward", "next_state"), rows)
    pairs = logs.write(tmp_path / "pairs.csv", ("state", "next_state"), ["00", "01", "10", "11"])
    model = {"kind": "log", "path": path, "reward_range": [0, 1], "states": [0, 1]}
    config = load({"model": model | {"rewards": "fixed", "support": pairs}, **keys}).config
    return config.subject()


def test_the_worst_case_of_a_coin_is_the_binomial_at_the_edge_of_its_set(tmp_path):
    chain = coin(tmp_path, 300, 700, gamma=1, horizon=200)
    lower, upper = chain.sets.boxes.lower, chain.sets.boxes.upper
    p = min(upper[0], 1 - lower[1])
    mass = [math.comb(200, k) * p**k * (1 - p) ** (200 - k) for k in range(201)]
    exact = next(k for k in range(201) if sum(mass[k + 1 :]) <= 0.02)
    assert (
        worst_case.tail_end(chain, 1, worst_case.tail_grid(chain, 1, 200, 1.0, Range(0, 200)), 0.02)
        == exact
    )
    rates = np.geomspace(0.01, 10, 2000)
    chernoff = ((200 * np.log1p(p * np.expm1(rates)) - math.log(0.02)) / rates).min()
    assert chernoff - 1e-3 <= worst_case.chernoff_end(chain, 1, 200, 0.02, 200) <= chernoff + 0.3


def test_the_statistics_over_the_sets_hold_the_true_ones(tmp_path):
    found = innovations(coin(tmp_path, 3000, 7000, gamma=0.5).sets, 0.5, np.array([4.0, 0.0]))
    residual = 0.3 * 3 - np.array([4, 0])  # A step is worth 3 with probability 0.3, or else 0.
    assert (found.residual_low < residual).all() and (residual < found.residual_high).all()
    assert (found.residual_high - found.residual_low < 0.2).all()
    for bound, true in ((found.bound, 2.1), (found.std, 3 * math.sqrt(0.21))):
        assert (true < bound).all() and (bound < 1.05 * true).all()


@pytest.mark.parametrize(("samples", "widest"), [(1_000, 280), (10_000, 185)])
def test_the_reference_widths(tmp_path, samples, widest):
    model = reference_log(tmp_path / "log.csv", samples)
    config = {"model": model, "gamma": 0.99, "horizon": 100, "start": 0, "methods": "robust"}
    best = returnci.run(config).best
    assert best.low < -172.7 and best.high > -42.4 and best.high - best.low <= widest


def test_a_small_budget_falls_back_on_chernoff(tmp_path):
    model = reference_log(tmp_path / "log.csv", 1000)
    config = {"model": model, "gamma": 0.99, "horizon": 100, "start": 0, "methods": "robust"}
    best = returnci.run(config | {"budget": 0.004}).best
    assert "Chernoff" in best.notes[0]
    assert best.low < -172.7 and best.high > -42.4 and best.high - best.low < 330


@pytest.mark.parametrize(
    ("rows", "gamma", "rewards"),
    [
        ([(0, "a", 0, 1, 0), (0, "a", 0, 1, 1)], 0.5, "random"),
        ([(0, "a", 0, 1, 1), (0, "a", "end", 1, 1)], 1, "fixed"),
        ([(0, "a", 0, 4, 0), (0, "a", "end", 1, 1), (0, "a", "end", 3, 0.5)], 0.875, "terminal"),
        ([(0, "a", 0, 4, 0), (0, "a", "end", 1, 0.75), (0, "a", "end", 3, 0.5)], 1, "terminal"),
    ],
)
def test_an_infinite_horizon(tmp_path, rows, gamma, rewards):
    case = Case(rows, {0: 1}, {0: {"a": 1}}, gamma, math.inf)
    system = logs.System(case, np.random.default_rng(0))
    steps = [system.step(0) for _ in range(4000)]
    path = logs.write(tmp_path / "log.csv", logs.HEADER, [[*s[:3], 0, *s[4:]] for s in steps])
    model = {"kind": "log", "path": path, "reward_range": [0, 1], "states": [0], "rewards": rewards}
    report, law = returnci.run({"model": model, "gamma": gamma, "delta": 0.3}), Law(case, 500)
    robust = report.intervals["robust"]
    assert faults(law, robust, 0.3, "both") == []
    assert robust.high - robust.low <= 1.5 * (law.quantile(0.12, 1) - law.quantile(0.12, -1))


@pytest.mark.parametrize("side", ["both", "lower", "upper"])
def test_order_statistics_miss_exactly_as_often_as_their_rank_says(side):
    misses = []
    for *runs, new in permutations(range(6)):
        runs = np.array(runs, dtype=float)
        ends = order.order_statistics(from_python(runs, None, 1, 1), Question(0.4, side))
        misses.append(not ends.low <= new <= ends.high)
    assert Fraction(sum(misses), len(misses)) == Fraction(1, 3)


def test_the_strict_form_takes_the_greatest_rank_that_the_binomial_allows():
    def risk(k):
        return sum(math.comb(500, j) * 0.05**j * 0.95 ** (500 - j) for j in range(2 * k))

    k = order.rank(500, Question(0.05), 0.99)
    assert risk(k) <= 0.01 < risk(k + 1)
