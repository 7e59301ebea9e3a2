"""Differences of two probabilities, against sums over every outcome."""

import os
from functools import cache
from math import comb

import numpy as np
import pytest

from returnci.bounds.subject import Sample
from returnci.samples import differences
from returnci.samples.differences import Events, upper_difference
from returnci.samples.pairing import Matched

FULL = bool(os.environ.get("COMPARISONS"))
SIZES = [(10, 10, True), (10, 6, False)]
SIZES += [(40, 40, True), (30, 30, False), (10, 60, False), (60, 10, False)] * FULL


def worst_rate(n, m, paired, doubt):
    """The greatest chance that the bound is below the truth, which is just above some bound."""
    b, c = np.array([(b, c) for b in range(n + 1) for c in range(n - b + 1 if paired else m + 1)]).T
    outcomes = list(zip(b.tolist(), c.tolist(), strict=True))
    bounds = np.array([upper_difference(Events(*each, n, m, paired), doubt) for each in outcomes])
    ways = np.array([float(comb(n, i) * comb(n - i if paired else m, j)) for i, j in outcomes])
    worst, q = 0.0, np.linspace(0, 1, 81)[:, None]
    for truth in np.unique(bounds)[:: 1 + len(bounds) // 200] + 1e-12:
        p = q + truth
        possible = ((p >= 0) & (p + q * paired <= 1))[:, 0]
        p, r = p[possible], q[possible]
        rest = (
            (1 - p - r).clip(0) ** (n - b - c)
            if paired
            else (1 - p) ** (n - b) * (1 - r) ** (m - c)
        )
        worst = max(worst, ((ways * p**b * r**c * rest) @ (bounds < truth)).max(initial=0))
    return worst


@pytest.mark.parametrize(("n", "m", "paired"), SIZES)
def test_the_error_rate_is_at_most_the_doubt_and_comes_near_it(n, m, paired):
    assert 0.04 < worst_rate(n, m, paired, 0.05) <= 0.05


@pytest.mark.pays("differences: the width of a cell")
def test_a_coarse_grid_only_widens_the_bound(monkeypatch):
    monkeypatch.setattr(differences, "_CELLS", 2)
    monkeypatch.setattr(differences, "_KNOTS", 8)
    assert worst_rate(6, 6, False, 0.1) <= 0.1


@pytest.mark.pays("differences: the interval for the nuisance")
def test_the_two_shares_of_the_doubt_add_up(monkeypatch):
    """With no event seen, the p-value is (1 - p)^n where the second probability is 0."""
    monkeypatch.setattr(differences, "_NUISANCE", 0.5)
    assert upper_difference(Events(0, 0, 100, 100, True), 0.05) >= 1 - 0.025**0.01


@pytest.mark.parametrize(
    ("seen", "variance"),
    [
        (Events(200, 400, 10**4, 10**4, True), (0.06 - 0.02**2) / 1e4),
        (Events(400_000, 500_000, 10**6, 10**6, True), (0.9 - 0.1**2) / 1e6),
        (Events(3000, 250, 10**4, 1000, False), 0.21 / 1e4 + 0.1875 / 1000),
    ],
)
def test_with_many_runs_it_is_near_the_normal_bound(seen, variance):
    gap = seen.first / seen.first_runs - seen.second / seen.second_runs
    assert 1 < (upper_difference(seen, 0.05) - gap) / (1.645 * variance**0.5) < 1.12


def test_it_is_as_tight_as_the_textbook_tests_with_few_events():
    assert upper_difference(Events(0, 0, 100, 100, True), 0.05) < 0.03  # the rule of three
    assert upper_difference(Events(0, 5, 100, 100, True), 0.05) < 0  # the sign test, at 1 in 32
    assert upper_difference(Events(0, 10, 60, 60, True), 0.05) < -0.07  # Alone, 10 gives 0.093.
    assert upper_difference(Events(0, 0, 1000, 50, False), 0.05) < 0.004


def sample(least, greatest=None):
    least = np.array(least, dtype=float)
    return Sample(least, least if greatest is None else np.array(greatest), "environment", ())


@pytest.mark.pays("pairing: a cut run's miss")
@pytest.mark.parametrize("paired", [True, False])
def test_cut_runs_settle_nothing(paired):
    cut, poor = sample([-np.inf] * 50, [np.inf] * 50), sample([0] * 50)
    assert Matched(cut, poor, paired).miss_difference(-1, 1, 0.05).low == -1
    assert Matched(cut, poor, paired).miss_difference(-1, 1, 0.05).high > 0
    wins = Matched(cut, poor, paired).higher(0.05)
    assert (wins.low, wins.high) == (0, 1)


@pytest.mark.pays("pairing: both ends of the chance to win")
def test_the_chance_to_win_a_pair_has_half_the_doubt_at_each_end():
    low = Matched(sample([1] * 20), sample([0] * 20), True).higher(0.05).low
    assert 0.02 < low**20 <= 0.025


@pytest.mark.pays("pairing: the median of the matchings")
def test_matchings_halve_it_again():
    low = Matched(sample([1] * 20), sample([0] * 35), False).higher(0.05).low
    assert 0.01 < low**20 <= 0.0125


def test_the_chance_to_win_is_covered_without_pairs(monkeypatch):
    """OLD is 0 or 2, which gives the greatest variance, and NEW ties with it or lies between."""
    monkeypatch.setattr("returnci.samples.pairing.upper_difference", cache(upper_difference))
    rng, trials = np.random.default_rng(0), 1000 if FULL else 60
    truth, missed = 0.8 * 0.4 + 0.2 * (0.4 + 0.6 / 2), 0
    for _ in range(trials):
        new, old = rng.choice([1, 2], 30, p=[0.8, 0.2]), rng.choice([0, 2], 12, p=[0.4, 0.6])
        found = Matched(sample(np.sort(new)), sample(np.sort(old)), False).higher(0.2)
        missed += not found.low <= truth <= found.high
    assert missed <= 0.2 * trials


def test_without_pairs_it_is_about_the_mann_whitney_statistic():
    rng = np.random.default_rng(1)
    new, old = np.sort(rng.normal(0.3, 1, 400)), np.sort(rng.normal(0, 1, 400))
    found = Matched(sample(new), sample(old), False).higher(0.05)
    assert (found.low + found.high) / 2 == pytest.approx((new[:, None] > old).mean(), abs=0.006)
    assert found.high - found.low < 1.5 * 2 * 1.96 / (6 * 400) ** 0.5


@pytest.mark.parametrize("paired", [True, False])
def test_each_bound_on_the_misses_keeps_its_rate_in_seeded_trials(monkeypatch, paired):
    """NEW misses with probability 0.08 and OLD with 0.03. On one seed they mostly miss together."""
    monkeypatch.setattr("returnci.samples.pairing.upper_difference", cache(upper_difference))
    rng, found, (trials, runs) = np.random.default_rng(0), [], (4000, 150) if FULL else (150, 40)
    for luck, other in rng.random((trials, 2, runs)):
        old = (luck + 0.005) % 1 if paired else other
        both = Matched(sample(luck > 0.08), sample(old > 0.03), paired)
        found.append(both.miss_difference(-1, 1, 0.2))
    for wrong in ([each.high < 0.05 for each in found], [each.low > 0.05 for each in found]):
        assert 0.05 < np.mean(wrong) <= 0.2 + 2 * (0.16 / trials) ** 0.5
