"""Sequential gates, groups and gates on CVaR, against recursions and sums that share no code."""

import math
import os
from bisect import bisect_left
from fractions import Fraction
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import returnci
from returnci.bounds.subject import Sample
from returnci.samples.sequential import StoppingRule, rules_out

DELTA, DOUBT, MOST = 0.05, 0.05, 2000
FULL = bool(os.environ.get("GATES"))
MIXED = np.random.default_rng(0).permutation


class Coin:
    """Runs of one step, which pay 0 with this chance and otherwise 1."""

    def __init__(self, chance):
        self.chance = chance

    def reset(self, seed=None):
        self.rng = np.random.default_rng(seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.rng.random() >= self.chance), True, False, {}


def runs(missed, count):
    return MIXED([0] * missed + [1] * (count - missed))


def sequential(missed, count, **keys):
    return returnci.certify(runs(missed, count), at_least=1, sequential=True, **keys)


@cache
def boundaries():
    """By number of runs, the most misses that certify, and the fewest that refute."""
    k, n = np.ogrid[:200, 1 : MOST + 1]
    real, k = k <= n, np.minimum(k, n)
    passes, fails = rules_out(k, n, DELTA, DOUBT), rules_out(n - k, n, 1 - DELTA, DOUBT)
    return (passes & real).sum(axis=0) - 1, 200 - (fails | ~real).sum(axis=0)


def ever(chance, crossed):
    """The exact chance that some count of misses is `crossed`, by a recursion over the runs."""
    going, total = np.eye(1, MOST + 1)[0], 0.0
    for run in range(MOST):
        going = (1 - chance) * going + chance * np.roll(going, 1)
        stopped = crossed(np.arange(MOST + 1), run)
        total, going = total + going[stopped].sum(), going * ~stopped
    return total


@pytest.mark.parametrize("count", [1, 2, 30, 88, 89, 400, MOST])
def test_verdicts_change_at_the_boundaries_which_are_those_of_the_integral(count):
    most, fewest = (int(each[count - 1]) for each in boundaries())

    def evidence(k, low, high):
        def ratio(p):
            return math.exp(stats.binom.logpmf(k, count, p) - stats.binom.logpmf(k, count, DELTA))

        peak = [min(max(k / count, low), high)]
        return integrate.quad(ratio, low, high, points=peak, epsrel=1e-5)[0] / (high - low)

    if most >= 0:
        assert sequential(most, count).verdict == "certified"
        assert evidence(most, 0, DELTA) >= 1 / DOUBT
    assert evidence(most + 1, 0, DELTA) < 1 / DOUBT
    assert {sequential(k, count).verdict for k in (most + 1, fewest - 1)} == {"undecided"}
    if fewest <= count:
        assert sequential(fewest, count).verdict == "refuted"
        assert evidence(fewest, DELTA, 1) >= 1 / DOUBT > evidence(fewest - 1, DELTA, 1)


@pytest.mark.pays("sequential: Ville's threshold")
def test_a_check_after_every_run_seldom_errs_at_the_boundary():
    most, fewest = boundaries()
    passed = ever(0.0501, lambda k, run: k <= most[run])
    assert 0.02 < passed <= DOUBT
    assert 0.01 < ever(DELTA, lambda k, run: k >= fewest[run]) <= DOUBT
    assert ever(0.025, lambda k, run: k <= most[run]) > 0.99
    missed = [np.random.default_rng(seed).random(MOST) < 0.0501 for seed in range(2000)]
    share = (np.cumsum(missed, axis=1) <= most).any(axis=1).mean()
    print(share, "of 2000 passed, against", passed)
    assert share <= DOUBT and abs(share - passed) < 3 * math.sqrt(passed / 2000)


@pytest.mark.pays("sequential: rounding of the evidence")
def test_evidence_that_is_a_hair_short_rules_nothing_out():
    """With no miss in n runs, it is ((1 - m)^-n - (1 - m)) / ((n + 1) m)."""
    m = Fraction(DELTA)
    for count in range(60, 160):
        evidence = ((1 - m) ** -count - (1 - m)) / ((count + 1) * m)
        doubt = math.nextafter(float(1 / evidence), 0)
        assert not rules_out(0, count, DELTA, doubt) and rules_out(0, count, DELTA, doubt * 1.00001)


def test_an_agent_stops_at_the_first_run_that_gives_a_verdict():
    most, fewest = boundaries()
    chances, verdicts = [0.0501] * 300 if FULL else [0, 0.02, 0.0501, 0.1, 0.3, 1], []
    for seed, chance in enumerate(chances):
        keys = {"trajectories": MOST, "rng": seed, "sequential": True}
        found = returnci.certify(Coin(chance), int, 1, at_least=1, **keys)
        misses = np.cumsum(np.array(found._runs["return"]) < 1)
        decided = (misses <= most[: found.runs]) | (misses >= fewest[: found.runs])
        assert not decided[:-1].any() and (decided[-1] or found.runs == MOST)
        assert found.withheld or (found.verdict != "undecided") == decided[-1]
        verdicts.append((found.verdict, found.runs))
    if FULL:
        print(passed := sum(verdict == "certified" for verdict, _ in verdicts), "of 300 passed")
        assert (
            stats.binomtest(passed, 300, ever(0.0501, lambda k, run: k <= most[run])).pvalue > 0.01
        )
    else:
        assert (verdicts[0], verdicts[-1]) == (("certified", 88), ("refuted", 2))


def test_a_run_that_may_have_missed_neither_certifies_nor_refutes():
    cut = Sample(np.array([-np.inf]), np.array([np.inf]), "environment", ())
    for sign in (-1, 1):
        rule = StoppingRule(sign, 0, DELTA, DOUBT)
        assert not any(rule(cut, 1) for _ in range(200))


def test_the_bounds_are_the_chances_at_which_the_verdict_changes():
    found = sequential(30, 400).miss_probability
    verdicts = [
        sequential(30, 400, delta=end * by).verdict
        for end in (found.low, found.high)
        for by in (0.999, 1.001)
    ]
    assert verdicts == ["refuted", "undecided", "undecided", "certified"]
    assert found.high - found.low < 0.085


@pytest.mark.parametrize(("missed", "count"), [(0, 20), (1, 60), (3, 150)])
def test_the_runs_that_a_sequential_gate_needs_pass_nine_times_in_ten(missed, count):
    powers = stats.binom.cdf(boundaries()[0], np.arange(1, MOST + 1), missed / count)
    assert sequential(missed, count).runs_needed == 1 + np.argmax(powers >= 0.9)


def grouped(counts, size=200, **keys):
    returns = np.concatenate([runs(missed, size) for missed in counts])
    return returnci.certify(returns, at_least=1, by=np.repeat(range(len(counts)), size), **keys)


def first_count(verdict, others, **keys):
    """The fewest misses in one group that give this verdict, or one that is worse."""
    order = ["certified", "undecided", "refuted"].index
    return bisect_left(
        range(100), order(verdict), key=lambda k: order(grouped([k, *others], **keys).verdict)
    )


def test_all_groups_pass_as_seldom_as_the_worst_does_and_no_more_seldom():
    allowed = first_count("undecided", [0] * 4) - 1
    assert stats.binom.cdf(allowed, 200, DELTA) <= DOUBT < stats.binom.cdf(allowed + 1, 200, DELTA)
    assert grouped([allowed] * 5)
    assert returnci.certify(runs(30, 1000), at_least=1) and not grouped([30, 0, 0, 0, 0])


@pytest.mark.pays("groups: the union over refutations")
def test_groups_at_delta_are_seldom_refuted():
    fewest = first_count("refuted", [10] * 4)
    some = 1 - stats.binom.cdf([fewest - 1, fewest - 2], 200, DELTA) ** 5
    assert some[0] <= DOUBT < some[1]
    trials = np.random.default_rng(0).binomial(200, DELTA, (400 if FULL else 10, 5))
    verdicts = np.array([grouped(counts).verdict for counts in trials])
    assert ((verdicts == "refuted") == (trials >= fewest).any(axis=1)).all()
    print(np.mean(verdicts == "refuted"), "refuted, against", some[0])


@pytest.mark.pays("groups: those still to come")
@pytest.mark.parametrize("count", [1, 4])
def test_the_groups_of_a_growing_file_leave_doubt_for_later_ones(count):
    found = grouped([30] + [0] * (count - 1), sequential=True).miss_probability
    alone = sequential(30, 200, confidence=1 - DOUBT / count / (count + 1)).miss_probability
    assert found.low == pytest.approx(alone.low)
    assert found.high == sequential(30, 200).miss_probability.high


def test_each_group_has_its_own_test_for_drift():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"return": rng.normal(np.repeat([10, 20], 200)), "task": [*"a" * 200, *"b" * 200]}
    )
    assert returnci.certify(table["return"], at_least=0).withheld
    assert returnci.certify(table, at_least=0, by="task")
    table.loc[300:, "return"] += 5
    found = returnci.certify(table["return"], at_least=0, by=table["task"])
    assert found.withheld and found.groups["a"] and found.findings[0].startswith("In 'b': ")
    with pytest.raises(returnci.InputError, match="length"):
        returnci.certify([1, 2], at_least=0, by=["a"])
    with pytest.raises(returnci.InputError, match="no group"):
        returnci.certify([1, 2], at_least=0, by=["a", None])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_model_is_gated_on_its_exact_cvar(sign):
    coin = returnci.MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, sign])
    tail = np.diff(np.minimum(stats.binom.cdf(np.arange(-1, 101), 100, 0.5), DELTA))
    exact = tail @ np.arange(101) / DELTA
    for by, verdict in ((-1e-3, "certified"), (1e-3, "refuted")):
        limit = {"at_least" if sign > 0 else "at_most": sign * (exact + by)}
        found = returnci.certify(coin, "uniform", 1, horizon=100, criterion="cvar", **limit)
        assert found.verdict == verdict and found.cvar.low <= sign * exact <= found.cvar.high


def test_a_discounted_cvar_is_refined_until_the_limit_is_clear():
    """At gamma 1/2 the return is uniform on [0, 2], so the mean of its lowest 5% is 0.05."""
    coin = returnci.MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, 1])
    for limit, verdict in ((0.0495, "certified"), (0.0505, "refuted")):
        assert (
            returnci.certify(coin, "uniform", 0.5, at_least=limit, criterion="cvar").verdict
            == verdict
        )


@pytest.mark.parametrize("sign", [1, -1])
def test_the_cvar_of_data_is_covered_and_needs_a_range(sign):
    """The worst 5% of a uniform draw from [0, 1] average 0.025."""
    keys = {"at_least" if sign > 0 else "at_most": sign * 0.015, "criterion": "cvar"}
    draws = sign * np.random.default_rng(0).random((400 if FULL else 20, 4000))
    found = [returnci.certify(each, return_range=sorted([0, sign]), **keys) for each in draws]
    held = [each.cvar for each in found if not each.withheld]
    assert np.mean([not each.low <= sign * 0.025 <= each.high for each in held]) <= DOUBT
    assert max(each.high - each.low for each in held) < 0.03 and any(found)
    unbounded = returnci.certify(draws[0], **keys)
    assert unbounded.verdict == "undecided" and "return_range" in unbounded.notes[0]
    assert returnci.certify(draws[0] - sign, **keys).verdict == "refuted"
    with pytest.raises(returnci.NotApplicable, match="fixed beforehand"):
        returnci.certify(draws[0], sequential=True, **keys)


def test_groups_are_gated_on_the_worst_cvar():
    keys = {"criterion": "cvar", "return_range": [0, 1], "size": 2000}
    found = grouped([0, 400], **keys)
    assert (found.verdict, found.cvar) == ("refuted", found.groups["1"].cvar)
    assert 0.8 < found.groups["0"].cvar.low < 1 == found.groups["0"].cvar.high
