"""`sharp` against closed forms, and what it says when it falls short."""

import math
from fractions import Fraction

import cases
import numpy as np
import pytest
from oracle import Law, faults
from scipy.stats import binom, nbinom

import returnci
from returnci.law.chainlaw import ChainLaw

EXAMPLE_1 = {
    "model": "peak_control",
    "policy": "infinite_horizon",
    "gamma": 0.99,
    "simulation": {"trajectories": 0},
}


@pytest.fixture
def no_atoms(monkeypatch):
    monkeypatch.setattr(ChainLaw, "atoms", lambda *_: None)


def assert_brackets(interval, low, high, rounding=0.0, tolerance=0.01):
    assert interval.low - rounding <= low <= interval.inner_low + rounding
    assert interval.inner_high - rounding <= high <= interval.high + rounding
    assert interval.high - interval.low <= (1 + tolerance) * (high - low + 2 * rounding)


@pytest.mark.parametrize(
    ("horizon", "delta", "low", "high", "rounding"),
    [
        (100, 0.05, -311.08, -154.91, 0.02),
        (100, 1e-3, -370.02, -115.19, 0.02),
        (100, 1e-6, -437.40, -77.50, 0.02),
        ("inf", 0.05, -453.8, -284.6, 0.1),
    ],
)
def test_example_1(horizon, delta, low, high, rounding):
    report = returnci.run({**EXAMPLE_1, "horizon": horizon, "delta": delta})
    assert report.best.method == "sharp"
    assert_brackets(report.best, low, high, rounding)


def test_example_2_on_its_grid():
    config = {**EXAMPLE_1, "model": "remote_estimation", "horizon": 100, "methods": "sharp"}
    assert_brackets(returnci.run(config).best, -1518, -781, rounding=1.5)


@pytest.mark.parametrize("tolerance", [0.2, 1e-3, 1e-4])
def test_the_inner_ends_prove_any_tolerance(tolerance):
    best = returnci.run({**EXAMPLE_1, "horizon": 100, "tolerance": tolerance}).best
    assert_brackets(best, -311.08, -154.91, 0.02, tolerance)
    assert best.high - best.low <= (1 + tolerance) * (best.inner_high - best.inner_low)


@pytest.mark.parametrize(("tail", "high"), [(0.025, 329), (1e-6, 370), (1e-12, 405)])
def test_the_binomial_is_exact(tail, high):
    case = cases.single([0, 1], [0.7, 0.3], 1, 1000)
    interval = cases.interval(case, delta=2 * tail)
    assert (interval.inner_high, interval.high) == (high, high)
    assert interval.low == interval.inner_low == binom.ppf(tail, 1000, 0.3)


@pytest.mark.parametrize("tail", [0.025, 1e-6, 1e-12, 1e-100])
@pytest.mark.parametrize("unit", [1, math.pi])
def test_the_binomial_by_the_transform(tail, unit, no_atoms):
    interval = cases.interval(cases.single([0, unit], [0.7, 0.3], 1, 1000), delta=2 * tail)
    wins = np.arange(1001)
    low = wins[binom.cdf(wins, 1000, 0.3) > tail].min()
    high = wins[binom.sf(wins, 1000, 0.3) <= tail].min()
    assert_brackets(interval, unit * low, unit * high, rounding=1e-9)


@pytest.mark.parametrize("tail", [0.25, 0.025, 1e-6, 1e-12])
def test_the_uniform_law(tail):
    interval = cases.interval(cases.single([0, 1], [0.5, 0.5], 0.5, math.inf), delta=2 * tail)
    assert_brackets(interval, 2 * tail, 2 - 2 * tail)


@pytest.mark.parametrize("delta", [0.05, 1e-9])
def test_runs_of_unbounded_length_at_gamma_1(delta, no_atoms):
    """Five stages, each retried until it is passed: the cost is negative binomial."""
    rows = [(s, s, 0.8, -0.3) for s in range(5)]
    rows += [(s, s + 1 if s < 4 else "end", 0.2, 0) for s in range(5)]
    interval = cases.interval(cases.process(rows, 1, math.inf), delta=delta)
    low, high = -0.3 * nbinom.isf(delta / 2, 5, 0.2), -0.3 * nbinom.ppf(delta / 2, 5, 0.2)
    assert_brackets(interval, low, high, rounding=1e-9)


@pytest.mark.parametrize(("chance", "loss"), [(1e-4, 1e6), (2e-4, 3e3), (1e-9, 1e12)])
@pytest.mark.parametrize("side", ["both", "lower"])
def test_a_catastrophe_rarer_than_delta_costs_only_its_probability(chance, loss, side, no_atoms):
    fine = (1 - chance) / 2
    case = cases.single([0, 0.7, -loss], [fine, fine, chance], 1, 100)
    interval = cases.interval(case, side=side, delta=0.05 if side == "both" else 0.025)
    spared = (1 - chance) ** 100
    low = 0.7 * binom.ppf((0.025 - (1 - spared)) / spared, 100, 0.5)
    assert low - 0.15 <= interval.low <= low <= interval.inner_low <= low + 0.15


def test_a_catastrophe_that_is_made_good_is_not_counted_as_a_miss(no_atoms):
    """The jump looks huge from the start, but comes too late to be felt half of the time."""
    rows = [(0, 0, 0.499, 0.1), (0, 0, 0.499, 1.3), (0, 1, 0.002, 0.5), (1, 2, 1, 0), (2, 3, 1, 0)]
    case = cases.process([*rows, (3, 3, 1, -1e5)], 1, 7)
    assert faults(Law(case), cases.interval(case), 0.05, "both") == []


def test_a_spent_budget_leaves_a_valid_interval_and_says_how_to_ask_for_more():
    config = {**EXAMPLE_1, "horizon": 100, "tolerance": 1e-5, "budget": 0.01}
    report, again = returnci.run(config), returnci.run(config)
    assert report.best == again.best
    assert_brackets(report.best, -311.08, -154.91, 0.02, tolerance=0.05)
    (note,) = report.best.notes
    assert (
        "did not reach the tolerance" in note and "`budget: 0.1`" in note and note in report.notes
    )
    best = report.best
    gap = best.inner_low - best.low + best.high - best.inner_high
    assert float(note.split("up to ")[1].split(". ")[0]) == pytest.approx(gap, rel=0.02)


def test_a_run_too_long_for_the_budget_falls_back_on_the_paper():
    report = returnci.run({**EXAMPLE_1, "gamma": 0.999999, "budget": 0.001})
    assert "past the work budget" in report.skipped["chernoff"]
    sharp, freedman = report.intervals["sharp"], report.intervals["freedman"]
    assert (sharp.low, sharp.high) == (freedman.low, freedman.high)
    assert "budget ran out" in sharp.notes[0]


def test_a_delta_that_rounding_would_swamp_is_refused():
    report = returnci.run({**EXAMPLE_1, "horizon": 100, "delta": 1e-280})
    assert "rounding would swamp" in report.skipped["sharp"]
    with pytest.raises(returnci.NotApplicable, match="rounding would swamp"):
        cases.interval(cases.single([0, 1], [0.5, 0.5], 1, 10), delta=1e-280)


def test_an_atom_that_sets_the_floor_is_named():
    case = cases.process([(0, "end", 0.218, 0), (0, "end", 0.782, 1)], 1, math.inf)
    notes = cases.interval(case, side="lower").notes
    assert notes == ("The floor is 0: the return is 0 with probability 0.218.",)


@pytest.mark.parametrize("horizon", [100, math.inf])
def test_an_atom_is_named_among_too_many_to_list(horizon):
    rows = [(0, "end", 0.3, 0), (0, 1, 0.7, 0), (1, 1, 0.5, 1), (1, 1, 0.5, 2)]
    notes = cases.interval(cases.process(rows, 0.9, horizon)).notes
    assert notes == ("The floor is 0: the return is 0 with probability 0.3.",)


def test_a_tail_that_equals_alpha_takes_the_safe_end_and_says_so():
    case = cases.process([(0, "end", 0.05, 0), (0, "end", 0.95, 1)], 1, 1)
    interval = cases.interval(case, side="lower")
    assert (interval.low, interval.inner_low) == (0, 1)
    assert "below 1 equals delta (0.05)" in interval.notes[0]


def test_one_side_has_one_inner_end():
    config = {**EXAMPLE_1, "horizon": 100, "side": "lower", "delta": 0.025}
    sharp = returnci.run(config).to_dict()["intervals"]["sharp"]
    assert -311.08 - 1.6 <= sharp["low"] <= -311.08 <= sharp["inner_low"]
    assert sharp["inner_high"] is None


@pytest.mark.parametrize("atoms", [True, False])
@pytest.mark.pays("atoms: a discount that underflows")
def test_a_loss_whose_discount_underflows_is_still_a_loss(atoms, monkeypatch):
    if not atoms:
        monkeypatch.setattr(ChainLaw, "atoms", lambda *_: None)
    case = cases.process([(0, 0, 1 - 2e-5, 0), (0, "end", 2e-5, -1)], 0.5, 2000)
    report = returnci.run(cases.config(case, thresholds=[0], methods="sharp", budget=0.5))
    assert report.best.low < 0
    assert report.thresholds[0].high >= 1 - (1 - 2e-5) ** 2000


@pytest.mark.pays("support: underflow")
def test_the_range_holds_a_loss_whose_discount_underflows():
    rows = [(s, s + 1, 1, 0) for s in range(400)] + [(400, "end", 0.5, -1), (400, "end", 0.5, 0)]
    assert returnci.run(cases.config(cases.process(rows, 0.1, 500))).range.low < 0


@pytest.mark.parametrize("loss", [1e6, 1e9])
def test_a_huge_loss_far_away_does_not_blur_the_rest(loss):
    """It has a probability near 1e-22, so the walk behaves as if it were not there."""

    def walk(loss):
        rows = [(s, max(s - 1, 0), 0.8, 1) for s in range(40)]
        rows += [(s, s + 1, 0.2, 0) for s in range(40)] + [
            (40, 39, 0.5, 0),
            (40, "end", 0.5, -loss),
        ]
        return returnci.run(cases.config(cases.process(rows, 0.99, math.inf), methods="sharp"))

    report, plain = walk(loss), walk(0)
    assert report.std == pytest.approx(math.sqrt(0.16 / (1 - 0.99**2)), rel=1e-3)
    assert (report.best.low, report.best.high) == pytest.approx(
        (plain.best.low, plain.best.high), abs=0.1
    )


def test_blurred_atoms_are_not_passed_off_as_exact():
    rows = [(0, 0, 0.99, 1), (0, 1, 0.01, 0), (1, 1, 1, -1)]
    (note,) = cases.interval(cases.process(rows, 1 - 1e-9, math.inf), budget=0.02).notes
    assert "did not reach the tolerance" in note


def test_a_note_never_rounds_an_end_inward():
    case = cases.process([(0, "end", 0.5, 2 / 3), (0, "end", 0.5, 4 / 3)], 1, 1)
    assert cases.interval(case).notes[0] == (
        "An atom sets the floor: the return is 0.6666667, to rounding, with probability about 0.5."
    )


@pytest.mark.pays("support: a second step")
def test_a_second_step_counts_however_small_gamma_is():
    mdp = returnci.MDP.from_outcomes([0, 1], None, [1, 2], [1, 1], [1, -1], terminal=[2])
    assert returnci.interval(mdp, "uniform", 1e-20).low < 1


@pytest.mark.parametrize("unit", [5e-324, 1e-320, 1e-310])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.pays("cvar: areas that underflow")
def test_cvar_is_padded_for_underflow(unit, sign):
    case = cases.single([0, sign * unit, 2 * sign * unit], [0.125, 0.125, 0.75], 1, 1)
    levels = [0.3125, 0.4375] if sign > 0 else [0.6875, 0.5625]
    found = returnci.run(cases.config(case, methods="sharp", quantiles=levels)).quantiles
    for each in found:
        mass = Fraction(min(each.level, 1 - each.level))
        exact = sign * Fraction(unit) * (2 - Fraction(3, 8) / mass)
        assert each.cvar.low <= exact <= each.cvar.high


@pytest.mark.pays("martingale: underflow")
@pytest.mark.parametrize("method", ["azuma", "freedman", "subgaussian"])
def test_the_papers_ends_are_padded_for_underflow(method):
    """The return passes k of the least floats with probability 2^-k."""
    case = cases.process([(0, 0, 0.5, 5e-324), (0, "end", 0.5, 5e-324)], 1, math.inf)
    found = returnci.run(cases.config(case, methods=method, delta=1e-12, side="upper"))
    assert found.intervals[method].high >= 40 * 5e-324
