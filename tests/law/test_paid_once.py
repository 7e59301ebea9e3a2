"""A reward that is paid as the run finishes, against the sum over paths in exact fractions."""

from collections import Counter
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

import returnci
from returnci.law import chainlaw, paid_once
from returnci.model.chain import induce
from returnci.model.policy import uniform


def drawn(rng, size=12):
    """Rows that lead onward, under shuffled names. Two states go round and pay nothing."""
    names, rows = rng.permutation(size + 2).tolist(), []
    for state in range(size):
        targets = rng.integers(state + 1, size + 2, 3).tolist()
        for target, tenths in zip(targets, (1, 2, 7), strict=True):
            reward = int(rng.integers(-2, 4)) / 3 * (target >= size)
            rows.append((names[state], names[target], Fraction(tenths, 10), reward))
    rows += [(names[size], names[size + 1], 1, 0), (names[size + 1], names[size], 1, 0)]
    return rows, {names[0]: 0.5, names[1]: 0.25, names[size]: 0.25}, names[size:]


def model(rows, start):
    state, after, chance, reward = zip(*rows, strict=True)
    chances = [float(each) for each in chance]
    return returnci.MDP.from_outcomes(state, None, after, chances, reward, start=start)


def exact(rows, start, idle):
    @cache
    def law(state):
        found = Counter()
        for _, after, chance, reward in (row for row in rows if row[0] == state):
            for value, mass in ({reward: 1} if after in idle else law(after)).items():
                found[value] += chance * mass
        return found

    return sum(
        (Counter({x: Fraction(p) * m for x, m in law(s).items()}) for s, p in start.items()),
        Counter(),
    )


@pytest.mark.pays("paid once: rounding of the mass")
def test_its_tails_hold_the_exact_ones_closely():
    rng = np.random.default_rng(0)
    for _ in range(30):
        rows, start, idle = drawn(rng)
        mdp, law = model(rows, start), exact(rows, start, idle)
        envelope = paid_once.law_of(induce(mdp, uniform(mdp))).envelope(1)
        for x in law:
            (low,), (high,) = envelope.tail(np.array([x + 0.1]), strict=True)
            assert Fraction(low) <= sum(m for y, m in law.items() if y > x) <= Fraction(high)
            assert high - low < 1e-12


@pytest.mark.parametrize(
    "rows",
    [
        [(0, 1, 1, 1), (1, 2, 1, 1), (2, 2, 1, 0)],
        [(0, 0, 0.5, 0), (0, 2, 0.5, 1), (2, 2, 1, 0)],
        [(0, 1, 1, 0), (1, 0, 0.5, 0), (1, 2, 0.5, 1), (2, 2, 1, 0)],
    ],
)
def test_a_second_payment_or_a_loop_is_left_to_the_other_engines(rows):
    mdp = model(rows, 0)
    assert paid_once.law_of(induce(mdp, uniform(mdp))) is None


def test_the_interval_is_that_of_listing_the_runs(monkeypatch):
    mdp = model(*drawn(np.random.default_rng(1), size=8)[:2])
    listed = returnci.interval(mdp, "uniform", 1, delta=0.3)
    monkeypatch.setattr(chainlaw, "_ONE_PASS", 0)
    monkeypatch.setattr(chainlaw, "PlainChain", None)
    found = returnci.interval(mdp, "uniform", 1, delta=0.3)
    assert (found.low, found.high) == pytest.approx((listed.low, listed.high))
