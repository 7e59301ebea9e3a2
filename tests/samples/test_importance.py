"""`importance`, against exact sums over every log that a small problem can give."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from logs import write
from scipy import stats

import returnci
from returnci.bounds.subject import Sample
from returnci.core.settings import Question
from returnci.samples import importance
from returnci.samples.importance import Bettor, WeightedTails
from returnci.samples.log import Episodes

HEADER = ("episode", "state", "action", "reward", "next_state", "terminated", "propensity")


def final_wealth(weights, happened, bettor, mean):
    products = np.prod(1 + bettor.bets * (weights * happened / mean - 1), axis=1)
    return products @ [0.75, 0.125, 0.125]


@pytest.mark.parametrize("heavy", [2, 40])
@pytest.mark.pays("importance: the stakes sum to 1", "importance: Ville's level")
def test_the_wealth_has_mean_one_and_passes_only_at_one_over_the_doubt(heavy):
    """Each of 6 draws is `heavy` and a success, `heavy` and a miss, or 0."""
    chances, mean, total, passed = np.array([0.3, 0.7, heavy - 1]) / heavy, 0.3, 0.0, 0.0
    for draws in map(np.array, np.ndindex(*[3] * 6)):
        weights, happened = heavy * (draws < 2) * 1.0, draws == 0
        bettor = Bettor(weights, 0.2, 0.1)
        wealth, chance = final_wealth(weights, happened, bettor, mean), chances[draws].prod()
        assert bettor.rejects(happened, mean) == (wealth >= 5)
        total, passed = total + chance * wealth, passed + chance * (wealth >= 5)
    assert total == pytest.approx(1) and 0 < passed <= 0.2


@pytest.mark.parametrize("runs", [60, 400])
def test_a_policy_just_above_delta_is_seldom_certified(runs):
    """With weights of 1 the bets fall with time, so misses that come last are kindest."""
    certified = 0.0
    for count in range(runs // 5):
        returns = 1.0 * (np.arange(runs) < runs - count)
        sample = Sample(returns, returns, "environment", (), weights=np.ones(runs))
        tails = WeightedTails.of(sample, Question(0.1))
        passes = tails.against(-1, 1, 0.1).bounds.high <= 0.1
        certified += passes * stats.binom.pmf(count, runs, 0.1001)
    assert 0.001 < certified <= 0.05


@pytest.mark.parametrize("side", ["both", "lower"])
@pytest.mark.pays("importance: the union over tails", "importance: the episodes' share")
def test_the_accounts_add_up(side):
    sides = 2 if side == "both" else 1
    for episodes in (10, 10**6):
        doubt, run = importance.accounts(Question(0.1, side), episodes)
        assert doubt > 0 and sides * (doubt + run) == pytest.approx(0.1)
        assert sides * (Fraction(doubt) + Fraction(run)) <= Fraction(0.1)
    doubt, run = importance.accounts(Question(0.1, side, confidence=0.99), 50)
    assert (sides * doubt, sides * run) == pytest.approx((0.01, 0.1))


@pytest.mark.pays("importance: the union over thresholds")
def test_thresholds_share_the_confidence():
    returns = np.random.default_rng(0).random(500)
    runs = Sample(returns, returns, "environment", (), weights=np.ones(500))
    several = WeightedTails.of(runs, Question(0.1)).probabilities(-1, [0.1, 0.2])[0]
    alone = WeightedTails.of(runs, Question(0.1, confidence=1 - 0.05 / 4)).against(-1, 0.1, 0.1)
    assert several.bounds == alone.bounds


@pytest.mark.pays("importance: rounding of a weight")
def test_a_weight_is_rounded_down_and_stops_at_the_horizon():
    ratio = np.random.default_rng(1).uniform(0.5, 1.7, 600)
    found = Episodes(np.arange(0, 601, 30), ratio, *np.zeros((3, 20), bool), ratio)
    for steps, weight in zip(ratio.reshape(20, 30), found.weights(25), strict=True):
        exact = math.prod(map(Decimal, steps[:25]))
        assert exact * Decimal(1 - 1e-11) < Decimal(weight) < exact


def coin_log(path, episodes, steps, heads, target=None, seed=0):
    """`bold` pays 1 with probability 0.7, `shy` pays 0, and `heads` of the actions are bold."""
    rng = np.random.default_rng(seed)
    bold = rng.random((episodes, steps)) < heads
    reward = bold & (rng.random(bold.shape) < 0.7)
    episode, t = np.indices(bold.shape)
    columns = [episode, t, np.where(bold, "bold", "shy"), reward * 1, t + 1, t + 1 == steps]
    columns.append(np.where(bold, heads, 1 - heads))
    header = HEADER
    if target is not None:
        header, columns = (*HEADER, "target_propensity"), [*columns, np.where(bold, *target)]
    return write(path, header, zip(*(column.ravel().tolist() for column in columns), strict=True))


@pytest.mark.parametrize(("heads", "episodes"), [(0.95, 4_000), (0.6, 12_000)])
def test_the_ends_are_the_targets_and_nearly_exact(tmp_path, heads, episodes):
    """At 0.6, a fifth of the episodes weigh 4.6 each, and the rest nothing."""
    path = coin_log(tmp_path / "log.csv", episodes, 3, heads, target=(1, 0))
    report = returnci.run({"model": {"kind": "log", "path": path}, "gamma": 1, "delta": 0.3})
    assert (report.best.low, report.best.high, report.best.method) == (1, 3, "importance")
    assert report.best.effective_runs == pytest.approx(episodes * heads**3, rel=0.06)
    assert report.config["policy"] == "target"
    assert returnci.run(report.config).best == report.best


def test_heavy_tailed_weights_never_give_a_false_floor():
    """The weights are lognormal, and every run of the heaviest 12% under the target fails."""
    floors = []
    for seed in range(60):
        z = np.random.default_rng(seed).normal(size=3_000)
        returns, weights = 1.0 * (z - 1.5 < stats.norm.isf(0.12)), np.exp(1.5 * z - 1.125)
        bettor = Bettor(weights, *importance.accounts(Question(0.1, "lower"), 3_000))
        floors.append(bettor.floor(returns, 0.91))
    assert max(floors) < 1 and 0 in floors


def test_every_route_gives_one_floor(cli, tmp_path):
    path = coin_log(tmp_path / "log.csv", 1_500, 3, 0.9, target=(1, 0))
    asked = {"gamma": 1, "horizon": 3, "delta": 0.2, "side": "lower"}
    table = {"kind": "table", "actions": dict.fromkeys(range(3), "bold")}
    model = {"kind": "log", "path": path}
    rows = [line.split(",") for line in path.read_text().splitlines()]
    header, *steps = ([row[0], row[3], *row[5:]] for row in rows)
    stateless = write(tmp_path / "sums.csv", header, steps)
    reports = [
        returnci.run({"model": model, **asked}),
        returnci.run({"model": model | {"path": stateless}, **asked}),
        returnci.run({"model": model, "policy": table, **asked}),
        returnci.run({"model": model | {"reward_range": [0, 1]}, "policy": table, **asked}),
    ]
    assert {(each.best.method, each.best.low) for each in reports} == {("importance", 1)}
    assert "robust" in reports[-1].intervals
    assert returnci.run({"model": model, "policy": "logged", **asked}).best.method != "importance"
    gate = ("certify", path, "--set", "gamma=1", "--set", "delta=0.15", "--at-least")
    assert cli.json(*gate, 1)["runs"] == 1_500
    assert cli.json(*gate, 3, code=3)["verdict"] == "refuted"


def test_a_policy_planned_from_the_log_is_not_weighted(tmp_path):
    model = {"kind": "log", "path": coin_log(tmp_path / "log.csv", 50, 2, 0.5)}
    config = {"model": model | {"reward_range": [0, 1]}, "gamma": 0.9, "policy": "optimal"}
    with pytest.raises(returnci.NotApplicable, match="not chosen from the log"):
        returnci.run(config | {"methods": "importance"})


@pytest.mark.parametrize(
    ("heads", "target", "words"),
    [(0.5, (1, 0), "too thin"), (1, (0.5, 0.5), "The weights have")],
)
def test_a_log_that_shows_too_little_says_so(tmp_path, heads, target, words):
    path = coin_log(tmp_path / "log.csv", 200, 3, heads, target)
    report = returnci.run({"model": {"kind": "log", "path": path}, "gamma": 1, "side": "lower"})
    assert report.best.low == -math.inf and any(words in note for note in report.notes)


@pytest.mark.parametrize(("wrong", "words"), [("0.3", "mean of"), ("-0.1", "line 2, column prop")])
def test_wrong_propensities_are_refused(tmp_path, wrong, words):
    path = coin_log(tmp_path / "log.csv", 300, 2, 0.875, target=(1, 0))
    path.write_text(path.read_text().replace("0.875", wrong))
    with pytest.raises(returnci.InputError, match=words):
        returnci.run({"model": {"kind": "log", "path": path}, "gamma": 1})


@pytest.mark.pays("importance: rounding of the wealth")
def test_wealth_within_rounding_of_the_level_rules_nothing_out():
    """Every bet is the greatest, so the doubt does not move the wealth."""
    weights, happened = np.ones(2), np.ones(2, bool)
    wealth = (1 + 0.75 * (1 / 0.125 - 1)) ** 2
    assert (Bettor(weights, 1 / wealth, 0.1).bets == 0.75).all()
    assert not Bettor(weights, (1 + 4e-15) / wealth, 0.1).rejects(happened, 0.125)
    assert Bettor(weights, (1 + 1e-12) / wealth, 0.1).rejects(happened, 0.125)
