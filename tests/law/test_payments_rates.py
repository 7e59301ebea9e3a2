"""What the bounds in continuous time pay for. Each test fails if its payment is waived."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from returnci.core.results import Range
from returnci.law import flow, folding, following, held, rate_law
from returnci.law.envelope import Atoms, Envelope
from returnci.law.flow import Flow
from returnci.law.motion import Timeline
from returnci.law.passage import Passage
from returnci.law.tail import Aim
from returnci.law.transform import Accuracy, Surrogate
from returnci.model import rates
from returnci.model.rewards import RandomRewards
from returnci.numerics.segments import EPS
from returnci.numerics.work import Work

SWITCH = [(0, 1, 1.0, 0), (1, 0, 2.0, 0)]


def law(rows, income, horizon, decay=0.0, rewards=None, final=0):
    source, target, rate, paid = map(np.array, zip(*rows, strict=True))
    rewards, start = rewards or RandomRewards.fixed(1.0 * paid), np.eye(len(income))[0]
    chain = rates.chain(source, target, rate, rewards, np.array(income, float), start, 0 * rate)
    return rate_law.law(replace(chain, final=chain.final + final), decay, horizon)


def plan(found, shift=1e-3, mass=1e-6):
    return found._plan(Accuracy(shift, mass), Work(1e10))


def batch(rows, length, weighted=False):
    regimes = law(rows, [0, 1], length).chain.regimes
    return Timeline(regimes, np.ones(2, bool), np.array([0, length]), weighted).legs[0]


def pair(count=2):
    return Flow(np.array([1.0, 0.0]), count, True, Work(1e10))


@pytest.mark.pays("flow: rounding of a product")
def test_the_slack_grows_with_the_jumps():
    (stiff := pair()).through(batch(SWITCH, 1e8))
    found = following.chance(stiff, np.array([0.0, 1.0]))
    assert found.low < 1 / 3 - 1e8 * EPS and 1 / 3 + 1e8 * EPS < found.high < 1 / 3 + 1e-4


@pytest.mark.pays("flow: rounding of a step")
def test_a_step_pays_for_the_phases_in_it():
    assert flow._step_error(EPS, 9.0) > EPS * math.exp(9)


@pytest.mark.pays("flow: the growth of a complex error")
def test_the_upper_column_pays_for_the_phases():
    whole, each = pair(3)._boosts(1e-12, 9.0, np.full((3, 1), 1e-12))
    assert min(whole[0], each[0, 0]) - 1 > 1e-12 * math.exp(9) and max(whole[1], each[1, 0]) < 1


@pytest.mark.pays("flow: rounding of a factor")
def test_a_large_exponent_is_paid_for():
    (found := pair()).times(np.full((2, 2), 1e9))
    assert found.slack > 1e9 * EPS


@pytest.mark.pays("flow: the errors of the weights")
def test_the_columns_enclose_weights_that_are_off():
    (found := pair()).through(batch(SWITCH, 1.0, weighted=True), 0.999, 0.002)
    assert (ends := following.chance(found, 1.0)).low < 1 < ends.high < 1.05


@pytest.mark.pays("flow: the rest of the series")
def test_the_rest_of_a_series_is_bounded():
    degree, rest = flow._degree(5.0, 1e-3)
    assert sum(5.0**k / math.factorial(k) for k in range(degree + 1, 99)) <= rest <= 1e-3


@pytest.mark.pays("flow: dropped frequencies", "timed: the gap between the real columns")
def test_a_dropped_frequency_is_within_its_error():
    transform = plan(law([(0, 0, 3.0, 1)], [0], 1.0)).transform
    values, errors = transform.tilted(0.0, Work(1e9)).characteristic(3, range(1, 2), 1, Work(1e9))
    assert values[0] == 0 and math.exp(3 * (math.cos(3) - 1)) <= errors[0] < 0.01


@pytest.mark.pays("following: rounding of the final reward and the potential")
def test_a_large_final_reward_or_potential_is_paid_for():
    found = law(SWITCH, [0, 0], 1.0, 0.1, final=np.array([0, 1e15]))
    assert plan(found).shift > 1e15 * EPS
    found = plan(law([(0, 1, 1e6, 1e3), (1, 0, 1e6, -1e3)], [0, 0], 1.0, 0.1), shift=10)
    h = found.transform.potential
    assert Fraction(h[0]) - Fraction(h[1]) == h[0] - h[1] > 999 and found.shift > 500 * EPS


def change(rows, income, length, risk):
    whole = plan(law(rows, income, length, 0.01), shift=1e9).transform
    every = replace(whole.timeline, edges=np.array([0, length]), every=True)
    whole = replace(whole, timeline=every)
    return held.change(whole, None, np.array([length]), 0.05, risk, Work(1e9))


@pytest.mark.pays("held: the discount within a piece", "following: the held discount")
def test_a_reward_at_the_start_of_a_piece_is_worth_more_than_its_mean_discount():
    rows, mean = [(0, 1, 100.0, 1)], -math.expm1(-0.1) / 0.1
    assert 1 - mean <= change(rows, [0, 0], 10.0, 1e-9) < 0.25
    assert plan(law(rows, [0, 0], 10.0, 0.01), shift=1.0).shift >= 1 - mean


@pytest.mark.pays("held: a change of income")
def test_an_income_that_stops_halfway_through_a_piece():
    assert 0.11 < change([(0, 1, 0.1, 0)], [1, 0], 10.0, 1e-9) < 0.3


@pytest.mark.pays("held: both signs")
def test_each_sign_has_half_of_the_risk():
    """The one jump has a chance of 0.6, which is more than half of the risk but less than all."""
    assert change([(0, 1, 0.0916, 1)], [0, 0], 10.0, 1 - 1e-9) >= 0.05


@pytest.mark.pays("following: the risk of the held discount")
def test_the_held_discount_may_fail():
    assert plan(law(SWITCH, [0, 1], 1.0, 0.1), mass=4e-6).unfinished >= 1e-6


@pytest.mark.pays("following: the rest of a cut horizon")
def test_what_a_faded_discount_leaves():
    time, rest, _ = following._faded(law(SWITCH, [1, 1], math.inf, 0.1).chain, 0.1, math.inf, 1, 1)
    assert rest >= 10 * math.exp(-0.1 * time)


@pytest.mark.pays("following: the runs that are cut short")
def test_runs_that_outlast_the_plan():
    found = plan(law([(0, 1, 1.0, 0)], [1, 0], math.inf))
    assert math.exp(-found.time) <= found.unfinished <= 1e-6


@pytest.mark.pays("following: the states that are left out")
def test_runs_that_reach_a_state_which_is_left_out():
    found = plan(law([(s, s + 1, 1.0, 0) for s in range(60)] + [(60, 0, 1.0, 0)], [1, 2] * 31, 2.0))
    kept = int(found.transform.timeline.kept.sum())
    assert kept < 30 and math.exp(-2) * 2**kept / math.factorial(kept) <= found.unfinished <= 1e-6


@pytest.mark.pays("following: the draws that are left out")
def test_draws_that_are_left_out():
    claims = RandomRewards.of(np.zeros(1), np.ones(1), np.zeros(1, int), [("lognormal", (0, 1))])
    found = plan(law([(0, 0, 5.0, 0)], [0], 2.0, rewards=claims))
    assert found.unfinished >= 10 * found.transform.tiny > 0


def carried(values, errors=0.0, unfinished=0.0):
    known, surrogate = (
        Envelope.within(Range(-1.0, 1.0)),
        Surrogate(None, Range(0, 0), 1, unfinished),
    )
    return folding._carried(known, surrogate, 0.0, 4.0, values, errors + np.zeros(64), Work(1e9))


def holds_a_sure_zero(envelope):
    return (envelope.quantile(1e-9).high >= 0) and (envelope.quantile(1 - 1e-9).high >= 0)


@pytest.mark.pays("folding: the edges of an interval")
def test_folding_a_return_that_is_always_zero():
    found = carried(np.ones(64, complex))
    assert holds_a_sure_zero(found) and found.quantile(0.01).high < 0.2


@pytest.mark.pays("folding: the errors of the transform")
def test_folding_a_transform_that_is_off():
    assert holds_a_sure_zero(carried(np.full(64, 0.99 + 0j), errors=0.01))


@pytest.mark.pays("folding: unfinished runs")
def test_folding_without_some_runs():
    assert holds_a_sure_zero(carried(np.full(64, 0.99 + 0j), unfinished=0.01))


@pytest.mark.pays("envelope: rounding of an atom")
def test_taking_an_atom_out_rounds_up():
    atom = Atoms(np.zeros(1), np.zeros(1), np.full(1, 1e-17), 0.0)
    lower = Envelope.within(Range(0.0, 1.0)).with_atom(atom, 1, -1).low[0]
    assert Fraction(lower) <= 1 - Fraction(1e-17)


@pytest.mark.pays("passage: rounding", "passage: the ticks between")
def test_a_stiff_passage_pays_for_its_grid_and_its_steps():
    """Both states end at the same rate, so the time is exponential."""
    rows = [(0, 1, 1e4, 0), (1, 0, 3e4, 0), (0, 2, 1e-4, 0), (1, 2, 1e-4, 0)]
    engine = Passage(law(rows, [1, 1, 0], math.inf).chain, 0.0)
    found = engine.refine(1, Aim.blind(0.05), Work(1e9))[1]
    assert engine._envelope(np.zeros(1)).low[0] < 1 - 5e-9
    assert (found.high[1:] >= np.exp(-1e-4 * found.at_high[1:])).all()
    assert (found.low[:-1] <= np.exp(-1e-4 * found.at_low[:-1]) * (1 - 1e-9)).all()


@pytest.mark.pays("passage: what is left out")
def test_a_passage_never_shows_a_tail_to_be_empty():
    engine = Passage(law([(0, 1, 1.0, 0)], [1, 0], math.inf).chain, 0.0)
    assert engine.refine(1, Aim(900, 1e-9, 1, 1, 1), Work(1e9))[1].high.min() > 0


@pytest.mark.pays("passage: the factors of a settled chain")
def test_a_settled_chain_is_bounded_by_both_factors():
    """All but one state end at rate 1, and a slightly slower one is hardly ever the start."""
    size = 1_300
    rows = [(s, size, 1.0 - 1e-7 * (s == 0), 0) for s in range(size)] + [(1, 1, 9.0, 0)]
    rows += [(s, s % (size - 1) + 1, 9.0, 0) for s in range(1, size)] + [(0, 0, 1e-9, 0)]
    chain = law([*rows, (0, 1, 1e-12, 0)], [1] * size + [0], math.inf).chain
    engine = Passage(replace(chain, start=np.r_[np.full(size, 1 / size), 0]), 0.0)
    found = engine.refine(1, Aim.blind(0.05), Work(1e10))[1]
    assert engine._going[16] > 0.1 and found.quantile(0.05).high < 3.05
    assert (found.low[:-1] <= np.exp(-(1 - 1e-9) * found.at_low[:-1]) + 1e-9).all()
    assert engine._drift > 1e-9


@pytest.mark.pays("stays: rounding")
def test_a_stay_near_its_pole_is_paid_for():
    found = law([(0, 1, 3.0, 0)], [1, 0], math.inf).surrogate(1, Accuracy(1, 1e-6), Work(1e9))
    assert found.transform.exponents(3 - 1e-9, np.zeros(1))[1][0] > 1e9 * EPS


@pytest.mark.pays("rates: rounding of a discounted amount")
def test_a_sure_annuity_is_padded():
    ends = law(SWITCH, [1, 1], 10.0, 0.05).range
    assert ends.low < -math.expm1(-0.5) / 0.05 < ends.high < ends.low * (1 + 1e-11)


@pytest.mark.pays("rates: the trapped runs")
def test_trapped_runs_lie_above_every_return():
    found = law([(0, 1, 99.0, 0), (0, 2, 1.0, 0)], [1, 0, 1], math.inf)
    surrogate = found.surrogate(1, Accuracy(1, 1e-6), Work(1e9))
    assert surrogate.cut_above(np.array([1e9]))[0] <= 0.01 <= surrogate.cut < 0.0100001
