"""Certificates from data, against binomial sums and exact laws that share no code with them."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import returnci
from returnci.config import certifying
from returnci.config.loading import load
from returnci.pipeline.certify import Gate
from returnci.samples import sampled_tails

DELTA, DOUBT = 0.05, 0.05


class Replay:
    """Runs of one step that pay the given returns in turn."""

    def __init__(self, returns):
        self.returns = iter(np.random.default_rng(0).permutation(returns))

    def reset(self, seed=None):
        return 0, {}

    def step(self, action):
        return 0, next(self.returns), True, False, {}


def gate(columns, model=None, at_least=1, at_most=None, **keys):
    model = {"kind": "log", "path": columns, **(model or {})}
    return certifying.certify(load({"model": model, "gamma": 1, **keys}), Gate(at_least, at_most))


def steps(rewards, **more):
    rows = len(rewards)
    return {"state": ["a"] * rows, "reward": rewards, "next_state": ["a"] * rows, **more}


def episodic(r):
    ends = {"next_state": ["end"] * len(r), "terminated": [1] * len(r), "episode": range(len(r))}
    return {name: list(column) for name, column in {**steps(r), **ends}.items()}


KNOWN = {"reward_range": [0, 1], "states": ["a"]}
ROUTES = {
    "list": lambda r: returnci.certify(r, at_least=1),
    "ceiling": lambda r: returnci.certify([-x for x in r], at_most=-1),
    "simulator": lambda r: returnci.certify(Replay(r), int, 1, at_least=1, trajectories=len(r)),
    "episodes": lambda r: gate(episodic(r), {"reward_range": [0, 1]}),
    "no range": lambda r: gate(episodic(r)),
    "no states": lambda r: gate({k: episodic(r)[k] for k in ("reward", "terminated", "episode")}),
    "sets": lambda r: gate(steps(r), KNOWN, horizon=1),
}


def runs(missed, count):
    return [0] * missed + [1] * (count - missed)


@pytest.mark.parametrize("route", [name for name in ROUTES if name != "sets"])
def test_59_runs_certify_and_58_do_not(route):
    enough, short = ROUTES[route](runs(0, 59)), ROUTES[route](runs(0, 58))
    assert (enough.verdict, enough.runs, enough.misses) == ("certified", 59, 0)
    assert (short.verdict, short.runs_needed, short.confidence) == ("undecided", 59, 0.95)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.pays("binomial: the next miss")
def test_a_policy_at_delta_is_seldom_certified_or_refuted(route):
    """The verdict depends on the count alone, so its chance is a binomial sum."""
    count = 300
    first = next(k for k in itertools.count() if ROUTES[route](runs(k, count)).verdict[0] != "c")
    assert first > 0
    assert stats.binom.cdf(first - 1, count, DELTA * (1 + 1e-9)) <= DOUBT
    if route != "sets":  # One more miss would have been too many.
        assert stats.binom.cdf(first, count, DELTA) > DOUBT
    most = int(stats.binom.isf(DOUBT, count, DELTA))
    assert ROUTES[route](runs(most, count)).verdict == "undecided"
    assert ROUTES[route](runs(most + (40 if route == "sets" else 1), count)).verdict == "refuted"


@pytest.mark.pays("sets: the doubt of a confidence")
def test_the_sets_of_a_gate_hold_with_its_confidence():
    subject = load({"model": {"kind": "log", "path": steps(runs(9, 99)), **KNOWN}, "gamma": 0.5})
    config = subject.config.model_copy(update={"confidence": 0.999})
    assert config.subject().tails(config.question).chain.doubt == pytest.approx(0.001)


@pytest.mark.parametrize("gamma", [1, 0.9])
def test_the_worst_case_tails_hold_the_exact_law(gamma):
    rewards = np.random.default_rng(0).permutation(runs(6000, 20000)).tolist()
    paths = np.array(list(itertools.product([0, 1], repeat=4)))
    value, chance = paths @ gamma ** np.arange(4), np.where(paths, 0.7, 0.3).prod(axis=1)
    points = [0, 0.5, 1, 2, 2.6, 3, 4, 5]
    model = {"kind": "log", "path": steps(rewards), **KNOWN}
    keys = {"gamma": gamma, "horizon": 4, "thresholds": points, "quantiles": [0.2]}
    report = returnci.run({"model": model, "methods": "robust", **keys})
    for each in report.thresholds:
        assert each.low <= min(chance[value < each.threshold].sum(), 1) + 1e-12
        assert chance[value < each.threshold].sum() - 1e-12 <= each.high
        assert each.high - each.low < 0.15
    order, (found,) = np.argsort(value), report.quantiles
    below = np.minimum(np.cumsum(chance[order]), 0.2)
    assert found.low <= value[order][below.argmax()] <= found.high
    assert found.cvar.low <= np.diff(below, prepend=0) @ value[order] / 0.2 <= found.cvar.high
    assert found.cvar.high - found.cvar.low < 0.3


@pytest.mark.parametrize("states", [True, False])
@pytest.mark.pays("episodes: the rest of a cut run", "gates: a cut run may have missed")
def test_a_cut_episode_counts_at_its_worst_and_its_best(states):
    """Ten of 100 episodes are cut one step short, and that step may pay 0 or 1."""
    cut = [row % 10 == 0 for row in range(100)]
    columns = episodic([0 if each else 1 for each in cut])
    columns |= {"terminated": [not each for each in cut], "truncated": cut}
    columns["next_state"] = ["b" if each else "end" for each in cut]
    if not states:
        del columns["state"], columns["next_state"]
    found = gate(columns, {"reward_range": [0, 1]}, horizon=2)
    assert (found.verdict, found.misses, found.miss_probability.low) == ("undecided", 10, 0)
    assert found.miss_probability.high == pytest.approx(stats.beta.ppf(0.95, 11, 90))
    over = gate(columns, {"reward_range": [0, 1]}, None, 0.5, horizon=2)
    assert over.misses == 100
    assert over.miss_probability.low == pytest.approx(stats.beta.ppf(0.05, 90, 11))


def test_naming_robust_chooses_the_sets():
    found = gate(episodic(runs(0, 59)), {"reward_range": [0, 1]}, methods="robust")
    assert (found.verdict, found.runs, found.confidence) == ("undecided", None, 0.95)


@pytest.mark.parametrize(("missed", "count"), [(0, 5), (1, 60), (2, 100), (8, 200), (3, 70)])
def test_runs_needed_is_the_least_that_passes_nine_times_in_ten(missed, count):
    n = np.arange(1, 20_000)
    allowed = stats.binom.ppf(DOUBT, n, DELTA) - 1
    passes = stats.binom.cdf(allowed, n, missed / count) >= 0.9
    assert returnci.certify(runs(missed, count), at_least=1).runs_needed == n[passes][0]
    assert returnci.certify(runs(count // 10 + 1, count), at_least=1).runs_needed is None


@pytest.mark.parametrize("count", [1, 7, 60])
@pytest.mark.pays(
    "binomial: the share of a band's middle", "binomial: the union over a band's counts"
)
def test_the_band_holds_everywhere_at_once(count):
    """The exact chance that uniform draws stay within it, by following their count."""
    upper = sampled_tails.confidence_band(count, DOUBT)[:-1]
    lower, k = 1 - upper[::-1], np.arange(count + 1)
    law, last = (k == 0) * 1.0, 0.0
    for x in np.unique(np.r_[lower, upper, 1]):
        law = law @ stats.binom.pmf(k - k[:, None], count - k[:, None], (x - last) / (1 - last))
        law, last = law * ((upper <= x).sum() <= k) * (k <= (lower < x).sum()), x
    assert 1 - DOUBT <= law[-1] < 0.995


def test_quantiles_and_cvar_of_a_list():
    """The returns are evenly spread on [0, 1], in a shuffled order."""
    returns = np.random.default_rng(0).permutation(np.arange(0.5, 2000) / 2000)
    model = {"kind": "returns", "path": {"return": returns}}
    keys = {"quantiles": [0.1, 0.9], "thresholds": [0.3]}
    loose = returnci.run({"model": model, **keys})
    assert loose.quantiles[0].cvar.low == -math.inf and "return_range" in loose.notes[-1]
    report = returnci.run({"model": {**model, "return_range": [0, 1]}, **keys})
    for each, cvar in zip(report.quantiles, (0.05, 0.95), strict=True):
        assert each.level - 0.04 < each.low < each.level < each.high < each.level + 0.04
        assert cvar - 0.03 < each.cvar.low < cvar < each.cvar.high < cvar + 0.03
    assert 0.26 < report.thresholds[0].low < 0.3 < report.thresholds[0].high < 0.34
    assert report.to_dict()["confidence"] == 0.95
    with pytest.raises(returnci.InputError, match=r"return_range: run \d+ returned"):
        returnci.run({"model": {**model, "return_range": [0, 0.5]}})


def test_a_training_curve_is_not_certified():
    rising = np.arange(200) + np.random.default_rng(0).normal(0, 20, 200)
    assert returnci.certify(rising, at_least=-99).verdict == "undecided"


def test_lists_arrays_and_series_agree():
    for kind in (list, np.array, pd.Series):
        found = returnci.interval(kind(range(100)), delta=0.05)
        assert (found.low, found.high) == (1, 98)


@pytest.mark.parametrize("bad", [[], [[1, 2]], ["1"], [1, None], [1, math.nan], [1j], [[1], 2]])
def test_what_is_no_list_of_returns_is_refused(bad):
    with pytest.raises(returnci.InputError, match="return"):
        returnci.certify(bad, at_least=0)
