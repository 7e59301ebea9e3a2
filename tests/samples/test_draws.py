"""Drawn parameters: both kinds of promise at their stated rates, and each of their payments."""

import math
import os
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

import returnci
from returnci.config.loading import load
from returnci.core.settings import Question
from returnci.pipeline.certify import Gate, certificate
from returnci.samples import draws
from tests import shared_cases as cases

FULL = os.environ.get("DRAWS") == "full"
NORMAL = {"parameters": {"z": "normal(0, 1)"}}
TRIAL = {"parameters": {"p": "beta(20, 80)"}}
RESPONSES = stats.betabinom(500, 20, 80)


def only_the_parameter(count, seed=0, **keys):
    """The return is the parameter itself, so no chance hides an error of drawing."""
    model = {"kind": "table", "rows": [[0, 1, 1, "x"]], "terminal": [1]}
    run = {"gamma": 1, "draws": count, "simulation": {"trajectories": 0, "seed": seed}}
    return {"model": model, "parameters": {"x": "uniform(0, 1)"}, **run, **keys}


@pytest.mark.parametrize(
    ("make", "tails"),
    [
        (lambda: cases.trial(**TRIAL), {0.95: (138, 148.417039)}),
        (lambda: cases.vasicek(**NORMAL), {0.99: (9, 11.797650), 0.999: (16, 19.925435)}),
        (
            lambda: cases.exposures(Path(), **NORMAL),
            {0.99: (480, 615.083753), 0.999: (794, 936.34591)},
        ),
    ][: 3 if FULL else 2],
)
def test_known_cases_with_ten_thousand_draws(make, tails, cli):
    for level, (exact, cvar) in list(tails.items())[0 if FULL else -1 :]:
        asked = {"draws": 10_000, "delta": round(1 - level, 9), "quantiles": [level] * FULL}
        report = returnci.run(make() | asked)
        print(level, report.best.high, report.quantiles)
        assert abs(report.best.high - exact) <= max(0.05 * (exact - report.best.low), 1)
        for found in report.quantiles:
            assert found.low <= exact <= found.high and found.cvar.low <= cvar <= found.cvar.high


def test_sick_sicker_against_a_hundred_thousand_draws():
    count = 1000 if FULL else 100
    report = returnci.run(cases.sick_sicker(draws=count))
    error = 8.37e6 / math.sqrt(count)
    assert abs(report.mean - 76.07e6) < 3 * error and abs(report.std - 8.37e6) < 3 * error
    assert abs(report.best.high - 90.46e6) < 7 * error


@pytest.mark.parametrize("count", [50, 400])
@pytest.mark.parametrize("confidence", [None, 0.9])
def test_both_promises_hold_over_a_thousand_seeds(count, confidence):
    """The ends come from the draws by scipy, and the first few are those that `run` gives."""
    config = cases.trial(**TRIAL, draws=count, confidence=confidence)
    allowed, ends = draws.level(load(config).config.question, count), []
    for seed in range(1000 if FULL and count == 50 else 1):
        own = config | {"simulation": {"trajectories": 0, "seed": seed}}
        chances = load(own).config.valuation().named["p"]
        exact = (stats.binom.sf(np.arange(250)[:, None], 500, chances).mean(1) > allowed).sum()
        ends.append(returnci.run(own).best.high)
        assert exact <= ends[-1] <= exact + 1
    grid = stats.beta.ppf((np.arange(500) + 0.5) / 500, 20, 80)
    tails = stats.binom.sf(np.arange(100, 200), 500, grid[:, None])
    counts = np.random.default_rng(0).multinomial(count, np.full(500, 1 / 500), 1000 - len(ends))
    misses = RESPONSES.sf([*ends, *(100 + (counts @ tails / count > allowed).sum(axis=1))])
    print(count, confidence, misses.mean(), (misses > 0.05).mean())
    if confidence:
        assert (misses > 0.05).mean() <= 1 - confidence and misses.mean() > 1e-4
    else:
        assert 0.025 < misses.mean() <= 0.05


@pytest.mark.pays("draws: the next draw", "draws: rounding of a level")
@pytest.mark.parametrize("count", [50, 59, 99])
def test_without_chance_an_end_is_an_order_statistic(count):
    """A new value is above the k-th greatest of n with probability k / (n + 1)."""
    config = only_the_parameter(count, side="upper")
    best, values = returnci.run(config).best, load(config).config.valuation().named["x"]
    assert 2 <= (values >= best.high).sum() + (best.high not in values) <= (count + 1) * 0.05
    assert best.low == -math.inf and best.inner_high is None
    for each in range(21, 100):
        assert (each * Fraction(draws.level(Question(0.05, "upper"), each)) + 1) / (
            each + 1
        ) <= 0.05


@pytest.mark.pays("draws: the doubt of a confidence", "draws: the union over both ends")
@pytest.mark.parametrize(("count", "side"), [(60, "upper"), (200, "both"), (5000, "both")])
def test_a_confidence_pays_for_each_end(count, side):
    question = Question(0.05, side, confidence=0.95)
    seen, alpha, doubt = draws.level(question, count), question.alpha, question.alpha
    assert stats.binom.cdf(math.floor(count * seen), count, alpha) <= doubt
    apart = stats.entropy([seen, 1 - seen], [alpha, 1 - alpha])
    assert 0.999 * doubt <= math.exp(-count * apart) <= doubt


@pytest.mark.pays("draws: rounding of a divergence")
def test_a_divergence_is_rounded_down():
    assert draws.least_seen(0.5, 2, 0.25) == -1 and draws.least_seen(0.5, 2, 0.2501) >= 0


@pytest.mark.parametrize(
    ("keys", "needed"),
    [
        ({}, 40),
        ({"side": "lower", "confidence": 0.95}, 59),
        ({"side": "lower", "delta": 0.003}, 333),
    ],
)
def test_too_few_draws_give_no_number(keys, needed):
    with pytest.raises(returnci.InputError, match=f"needs at least {needed} draws"):
        returnci.run(only_the_parameter(needed - 1, **keys))
    assert math.isfinite(returnci.run(only_the_parameter(needed, **keys)).best.low)


@pytest.mark.pays("draws: the union over a band", "draws: the union over named bounds")
def test_the_doubts_of_all_bounds_add_up_to_that_of_the_confidence():
    config = load(only_the_parameter(400, quantiles=[0.1, 0.9], thresholds=[0.5])).config
    tails = config.subject().tails(config.question)
    truth, seen = np.hstack([tails._levels[sign] for sign in (-1, 1)])
    doubts = np.exp(-400 * stats.entropy([seen, 1 - seen], [truth, 1 - truth]))
    (found,) = tails.probabilities(-1, [0.5])
    below = (config.valuation().named["x"] < 0.5).mean()
    for end in found.bounds.low, found.bounds.high:
        doubts = np.append(
            doubts, math.exp(-400 * stats.entropy([below, 1 - below], [end, 1 - end]))
        )
    assert 0.045 < doubts.sum() <= 0.05


def test_quantiles_and_thresholds_hold_together():
    failures, seeds = 0, 100 if FULL else 3
    for seed in range(seeds):
        config = only_the_parameter(
            80, seed, quantiles=[0.3, 0.5], thresholds=[0.8], confidence=0.7
        )
        report = returnci.run(config)
        found = [(each, each.level) for each in report.quantiles] + [(report.thresholds[0], 0.8)]
        assert all(each.high - each.low < 0.5 for each, _ in found) and report.confidence == 0.7
        failures += not all(each.low <= exact <= each.high for each, exact in found)
    assert failures <= 0.3 * seeds


@pytest.mark.pays("draws: a gate's doubt")
def test_a_gate_certifies_and_refutes_only_with_its_confidence():
    config = load(only_the_parameter(1000)).config
    subject, values = config.subject(), np.sort(config.valuation().named["x"])
    verdicts = {
        k: certificate(subject, config.question, Gate(values[k], None)) for k in (25, 40, 60, 75)
    }
    assert [each.verdict for each in verdicts.values()] == [
        "certified",
        *["undecided"] * 2,
        "refuted",
    ]
    for misses, found in verdicts.items():
        assert stats.binom.cdf(misses, 1000, found.miss_probability.high) <= 0.05
        assert stats.binom.sf(misses - 1, 1000, found.miss_probability.low) <= 0.05
    few = certificate(subject, replace(config.question, delta=0.001), Gate(-1.0, None))
    assert few.verdict == "undecided" and any("2,995 draws" in note for note in few.notes)


@pytest.mark.pays("draws: unseen rewards")
def test_a_cvar_needs_a_range_that_no_draw_can_leave():
    assert load(only_the_parameter(400)).config.subject().range.high == math.inf
    report = returnci.run(only_the_parameter(400, quantiles=[0.9]))
    assert report.quantiles[0].cvar.high == math.inf == report.range.high
    assert any("no number of draws can show" in note for note in report.notes)
    rare = cases.trial(parameters={"z": "normal(0, 1)", "p": "max(0, z - 5)"}, copies=3, draws=100)
    assert load(rare).config.subject().range.high == 3
    (found,) = returnci.run(cases.trial(**TRIAL, quantiles=[0.95])).quantiles
    assert 130 < found.cvar.low <= 148.417039 <= found.cvar.high < 270


def test_many_draws_of_a_crisis_give_its_ceiling():
    crisis = {"u": "uniform(0, 1)", "pd": "0.005 + 0.05 * min(1, max(0, 1e15 * (u - 0.9)))"}
    config = cases.crisis(scenarios=None, parameters=crisis, draws=10_000, delta=0.005)
    assert 67 <= returnci.run(config).best.high <= 68


def waiting(chance, **keys):
    """It pays 1 in the end, unless the chance is 0."""
    rows = [["in", "out", "p", 1], ["in", "in", "rest", 0]]
    model = {"kind": "table", "rows": rows, "terminal": ["out"]}
    return only_the_parameter(100, **keys) | {"model": model, "parameters": {"p": chance}}


@pytest.mark.pays("draws: a run that stalls")
def test_a_draw_that_was_not_seen_may_keep_a_run_in_a_loop():
    report = returnci.run(waiting("max(0, uniform(-0.001, 0.999))", quantiles=[0.1]))
    assert report.mean == pytest.approx(1) and (report.range.low, report.range.high) == (0, 1)
    assert 0 < report.quantiles[0].cvar.low <= 0.99


def test_a_chance_that_is_drawn_as_zero_stays_zero():
    report = returnci.run(waiting("max(0, uniform(-1, 1))", thresholds=[0.5]))
    (found,) = report.thresholds
    assert 0.25 < found.low <= 0.5 <= found.high < 0.75


def test_a_distribution_from_draws_says_how_sure_it_is():
    law = returnci.distribution(only_the_parameter(100))
    mixed = returnci.mixture([(0.5, 2 * law), (0.5, 7)])
    basis = "The bounds hold with probability 0.95 over the draws."
    assert basis in law.quantile(0.5).notes and basis in mixed.below(1).notes
    assert basis in mixed.assumptions
    with pytest.raises(returnci.InputError, match="only one part of a mixture"):
        returnci.mixture([(0.5, mixed), (0.5, returnci.distribution(only_the_parameter(100, 1)))])


def test_a_distribution_from_draws_is_not_summed():
    law = returnci.distribution(cases.trial(**TRIAL))
    found = (law + 5).quantile(0.95)
    assert found.low <= 143 <= found.high < found.low + 15
    with pytest.raises(returnci.InputError, match="draw them afresh"):
        law + law


def test_the_command_says_which_promise_it_makes(cli):
    Path("c.yaml").write_text(yaml.safe_dump(cases.trial(**TRIAL, draws=100)))
    promises = {
        "delta=0.05": "The probability is over the 100 draws and the next run together.",
        "confidence=0.9": "That holds with 90% confidence over the 100 draws.",
    }
    for setting, promise in promises.items():
        shown = " ".join(cli("run", "c.yaml", "--no-plots", "--set", setting).stdout.split())
        assert f"That covers the uncertainty in the parameters, and chance. {promise}" in shown
    shown = " ".join(cli("certify", "c.yaml", "--at-most", 200).stdout.split())
    assert "with 95% confidence over the 100 draws" in shown
