"""What every method must do, checked against exact enumeration."""

import math
from dataclasses import replace

import cases
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Case, Law, faults
from scipy.stats import binom

from returnci.bounds.problem import Problem
from returnci.pipeline import methods

METHODS = {m.name: m for m in methods.records() if issubclass(Problem, m.subject) and not m.sampled}
every_method = pytest.mark.parametrize("method", METHODS)
deltas = st.sampled_from([0.6, 0.3, 0.05, 1e-3, 1e-7])
sides = st.sampled_from(["both", "lower", "upper"])


@st.composite
def distributions(draw, choices):
    weights = [draw(st.integers(1, 20)) ** 2 for _ in choices]
    return {choice: weight / sum(weights) for choice, weight in zip(choices, weights, strict=True)}


@st.composite
def models(draw):
    """Random rewards, termination, varying action sets, a stochastic policy and start."""
    states = list(range(draw(st.integers(1, 3))))
    rows, policy = [], {}
    for state in states:
        policy[state] = draw(distributions(["a", "b"][: draw(st.integers(1, 2))]))
        for action in policy[state]:
            for chance in draw(distributions(range(draw(st.integers(1, 2))))).values():
                after = draw(st.sampled_from([*states, *states, "end"]))
                rows.append((state, action, after, chance, draw(st.integers(-30, 30)) / 7))
    start = draw(distributions(states[: draw(st.integers(1, len(states)))]))
    return Case(rows, start, policy, draw(st.sampled_from([0.5, 0.95, 1])), draw(st.integers(1, 5)))


# Sums of many steps, where no method is saved by the possible range.
COIN = cases.single([-1, 1], [0.5, 0.5], 1, 40)
SKEWED = cases.single([0, 1], [0.7, 0.3], 1, 60)


def transformed(case, scale, shift):
    """The return changes to scale * R + shift times the sum of the discounts."""
    rows = [(s, a, 0 if n == "end" else n, p, scale * r + shift) for s, a, n, p, r in case.rows]
    return replace(case, rows=rows)


@every_method
@settings(max_examples=60)
@given(models(), deltas, sides)
def test_each_tail_is_missed_no_more_often_than_allowed(method, case, delta, side):
    interval = cases.interval(case, method=method, delta=delta, side=side)
    assert faults(Law(case), interval, delta, side) == []


@every_method
@pytest.mark.parametrize("case", [COIN, SKEWED])
@pytest.mark.parametrize("side", ["both", "lower", "upper"])
def test_the_check_catches_a_narrowed_method(method, case, side, monkeypatch):
    law, honest = Law(case), METHODS[method].bound
    assert faults(law, cases.interval(case, method=method, side=side), 0.05, side) == []

    def narrowed(problem, question):
        interval, mean = honest(problem, question), problem.law.mean
        kept = {"azuma": 0.4, "freedman": 0.5, "subgaussian": 0.55, "chernoff": 0.6, "sharp": 0.99}[
            method
        ]
        low, high = (mean + kept * (end - mean) for end in (interval.low, interval.high))
        return replace(interval, low=low, high=high)

    monkeypatch.setattr(methods, "records", lambda *_: [replace(METHODS[method], bound=narrowed)])
    assert faults(law, cases.interval(case, method=method, side=side), 0.05, side) != []


@every_method
def test_width_stays_under_its_ceiling(method):
    ceiling = {"azuma": 2.2, "freedman": 1.6, "subgaussian": 1.5, "chernoff": 1.4, "sharp": 1.01}[
        method
    ]
    interval = cases.interval(cases.single([0, 1], [0.7, 0.3], 1, 1000), method=method)
    assert interval.high - interval.low <= ceiling * (329 - 272)


@every_method
@settings(max_examples=15)
@given(models(), st.sampled_from([1e-9, -1, 3, 1e9]), st.sampled_from([0, 2.5, 1e4]))
def test_scaling_and_shifting_the_rewards_does_the_same_to_the_interval(method, case, scale, shift):
    case = replace(case, horizon=4 * case.horizon)
    plain = cases.interval(transformed(case, 1, 0), method=method, delta=0.07)
    moved = cases.interval(transformed(case, scale, shift * scale), method=method, delta=0.07)
    offset = shift * sum(case.gamma**t for t in range(case.horizon))
    back = sorted(end / scale - offset for end in (moved.low, moved.high))
    slack = (1e-6 if method in ("azuma", "freedman") else 0.01) * (plain.high - plain.low)
    assert back == pytest.approx([plain.low, plain.high], abs=slack + 1e-6)


@every_method
@settings(max_examples=15)
@given(models())
def test_a_smaller_delta_never_narrows_the_interval(method, case):
    case = replace(case, horizon=4 * case.horizon)
    loose, strict = (cases.interval(case, method=method, delta=d) for d in (0.05, 0.04))
    slack = 0.01 * (loose.high - loose.low) + 1e-9
    assert strict.low <= loose.low + slack and strict.high >= loose.high - slack


@every_method
@pytest.mark.parametrize("tail", [0.025, 1e-6, 1e-12])
def test_the_binomial_law(method, tail):
    interval = cases.interval(
        cases.single([0, 1], [0.7, 0.3], 1, 1000), method=method, delta=2 * tail
    )
    assert binom.sf(math.floor(interval.high), 1000, 0.3) <= tail
    assert binom.cdf(math.ceil(interval.low) - 1, 1000, 0.3) <= tail


@every_method
@pytest.mark.parametrize("tail", [0.25, 0.025, 1e-6, 1e-12])
def test_the_uniform_law(method, tail):
    case = cases.single([0, 1], [0.5, 0.5], 0.5, math.inf)
    interval = cases.interval(case, method=method, delta=2 * tail)
    assert -1e-9 <= interval.low <= 2 * tail
    assert 2 - 2 * tail <= interval.high <= 2 + 1e-9


@every_method
def test_one_side_spends_all_of_delta_and_leaves_the_other_end_open(method):
    both = cases.interval(COIN, method=method, delta=0.1)
    lower = cases.interval(COIN, method=method, delta=0.05, side="lower")
    upper = cases.interval(COIN, method=method, delta=0.05, side="upper")
    assert (lower.low, lower.high) == (both.low, 40)
    assert (upper.low, upper.high) == (-40, both.high)
