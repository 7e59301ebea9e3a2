"""Each payment that random rewards bring."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import integrate, stats

from returnci.bounds import quantiles
from returnci.core.results import Range
from returnci.law import reward_factors, reward_transforms
from returnci.law.heavy_tails import without_far
from returnci.law.transform import Accuracy, Surrogate
from returnci.model.reward_bins import lotteries
from returnci.model.rewards import RandomRewards
from returnci.model.variates import capped, standard
from returnci.numerics.segments import EPS
from returnci.numerics.work import Work
from tests.law.test_random_rewards import law, once

STAY = [["in", "in", 0.8, "exponential(mean=1)"], ["in", "out", 0.2, "exponential(mean=1)"]]


def table(family, *arguments):
    return RandomRewards.of(np.zeros(1), np.ones(1), np.zeros(1, int), [(family, arguments)])


def transform(rewards, tilt, spacing=1.0, tiny=1e-14):
    """M at 40 frequencies, and its errors."""
    at = np.array([tilt]), np.array([spacing]), range(40), tiny, Work(1e10)
    logs, values, errors = (each[0, 0] for each in reward_transforms.transform(rewards, *at))
    return np.exp(logs) * values, np.exp(logs) * errors


def surrogate(found, mass=1e-3):
    return found.law.surrogate(1, Accuracy(1e-2, mass), Work(1e10))


@pytest.mark.pays("rewards: rounding of the shift")
def test_a_large_shift_blurs_the_angle():
    errors = transform(RandomRewards.fixed(np.array([2.0**30])), 0.0)[1]
    assert errors[1] >= 2.0**30 * EPS


@pytest.mark.pays("rewards: rounding of a closed form")
def test_a_closed_form_is_within_its_error():
    values, errors = transform(table("gamma", 3.0, 1.0), 0.5)
    assert (np.abs(values - 1 / (0.5 - 1j * np.arange(40)) ** 3) <= errors).all()
    assert errors.max() < 1e-10
    assert np.isinf(transform(table("gamma", 3.0, 1.0), 1.0)[1]).all()


@pytest.mark.pays("rewards: rounding of the bins")
def test_the_bins_of_a_beta_match_its_closed_form():
    z = -2 + 5j * np.arange(40)
    values, errors = transform(table("beta", 2.0, 1.0), -2.0, 5.0, tiny=1e-20)
    assert (np.abs(values - 2 * (np.exp(z) * (z - 1) + 1) / z**2) <= errors).all()
    assert 100 * EPS < errors.min() <= errors.max() < 1e-10


@pytest.mark.pays("rewards: the error of the bins")
def test_coarse_bins_are_paid_for():
    ends = reward_transforms._kept(standard("lognormal", (0, 1))[2].density, 1e-2)[:2]
    exact = integrate.quad(lambda y: stats.norm.pdf(y) * math.exp(-9 * math.exp(y)), *ends)[0]
    values, errors = transform(table("lognormal", 0.0, 1.0), -9.0, tiny=1e-2)
    assert 1e-10 < abs(values[0] - exact) <= errors[0] < 1e-3


@pytest.mark.pays("rewards: the draws that bins leave out")
def test_the_tail_that_gives_a_heavy_reward_a_transform_is_paid_for():
    found = surrogate(once("lomax(shape=1, scale=1)"))
    (kept,), _ = found.transform.cumulants(np.zeros(1), Work(1e9))
    assert 1e-4 < 1 - math.exp(kept) <= found.unfinished <= 1e-3


@pytest.mark.pays("rewards: the runs that are cut short", "rewards: a discount that underflows")
def test_runs_that_are_not_followed_to_their_end_are_paid_for():
    found = surrogate(law(STAY, terminal=["out"], horizon=1000))
    assert 0.8**found.transform.steps <= found.unfinished <= 1e-3
    assert found.shift.low < 0 < found.shift.high


@pytest.mark.pays("rewards: the rest of a cut horizon", "rewards: large rewards after the cut")
def test_the_rest_of_a_discounted_run_is_within_the_shift():
    found = surrogate(law([["s", "s", 1, "normal(0, 1)"]], 0.5))
    rest = stats.norm(0, 0.5**found.transform.steps / math.sqrt(0.75))
    assert 0 < 2 * rest.sf(found.shift.high) <= found.unfinished <= 1e-3
    assert found.shift.high - found.shift.low <= 1e-2


@pytest.mark.pays("rewards: a union over late steps", "rewards: a union over losses")
def test_no_one_reward_of_many_is_likely_to_pass_a_bound_on_their_sum():
    run = law([["s", "s", 1, "-lomax(shape=0.2, scale=1)"]], 0.999, policy="uniform").law
    discounts, tail = 0.999 ** np.arange(50_000), stats.lomax(0.2).sf
    assert tail(-run._rest(1e-3).low / discounts).sum() <= 1e-3
    assert tail(run._losses(50_000, 1e-3) / discounts).sum() <= 1e-3


@pytest.mark.pays("recursion: inexact factors", "solves: inexact factors")
@pytest.mark.parametrize("horizon", [3, math.inf])
def test_the_error_of_a_factor_reaches_the_transform(monkeypatch, horizon):
    def inexact(*arguments):
        logs, values, errors = reward_transforms.transform(*arguments)
        return logs, values, errors + 1e-5 * (values.shape[2] > 1)

    monkeypatch.setattr(reward_factors, "transform", inexact)
    found = surrogate(law(STAY, terminal=["out"], horizon=horizon)).transform
    errors = found.tilted(0.1, Work(1e9)).characteristic(0.1, range(4), 0.0, Work(1e9))[1]
    assert errors.min() >= 1e-5 * min(horizon, 5)


@pytest.mark.pays("rewards: rounding of the gains")
def test_a_gain_is_paid_for_at_every_step():
    found = surrogate(law([["s", "s", 1, "normal(1e6, 1)"]], horizon=100)).transform
    (phase,), tilts = found.phases, np.ones(1)
    assert phase.factors(np.ones(1), tilts, Work(1e9)).error >= 24 * EPS * 100 * 1e6


@pytest.mark.pays("rewards: rounding of the mean excess", "rewards: the error of the mean excess")
def test_the_mean_excess_is_rounded_up_and_the_collapsed_tail_down():
    found = capped(standard("lomax", (2.0, 1.0))[2], 3.0, collapse=True)
    assert 0.25 + 1e-9 < (excess := found.excess) < 0.2501
    assert 6.999 < found.ends[1] < 7 - 1e-9
    assert once("lomax(shape=2, scale=1)").law.capped(1, 3.0, False)[1] > excess + 1e-9


@pytest.mark.pays(
    "heavy: the error of the chance of a cut",
    "heavy: runs left out for another reason",
    "heavy: a cut run's bad luck",
    "heavy: the losses of a cut run",
    "heavy: rounding of the cap",
    "heavy: the runs that are cut",
)
def test_the_account_of_the_runs_that_are_cut():
    kept = SimpleNamespace(cumulants=lambda *_: ([math.log(0.99)], [1e-3]))
    whole = Surrogate(kept, Range(0, 0), math.inf, unfinished=2e-3)
    accuracy = Accuracy(1, 1, far=100.0, rare=0.1)
    found = without_far(lambda _: whole, lambda u: 10 if u >= 0.5 else 50, accuracy, Work(1))
    assert found.cut == pytest.approx(0.011, rel=0.01)
    assert found.cut_above(np.array([40, 60, 90 - 1e-8])) == pytest.approx([0.007, 0.0035, 0], 0.01)


@pytest.mark.pays("bins: the error of a tail", "bins: rounding of an end")
@pytest.mark.parametrize("way", [-1, 1])
def test_a_rounded_reward_lies_strictly_to_one_side(way):
    ((chance, paid),), beyond = lotteries(table("uniform", 1.0, 2.0), way, 8, 0.0, 0.0)
    edges = paid[:-1] if way > 0 else paid[1:]
    assert (way * (edges - 1 - np.cumsum(chance)[:-1]) > 1e-13).all()
    assert way * (paid[-1] - 2 if way > 0 else paid[0] - 1) > 0
    assert beyond == 0


@pytest.mark.pays("rewards: the error of the mean draws", "poisson: the chance of nothing")
def test_a_quantile_among_the_runs_that_draw_nothing_is_exact():
    rows = [["s", "s", 2**-7, "normal(0, 1)"], ["s", "s", 1 - 2**-7, 5]]
    one, some = law(rows, horizon=1), once("normal(0, 1)", copies="poisson(0.01)")
    assert 1 - 2**-7 - 1e-6 < one.law.atom.mass[0] < 1 - 2**-7
    assert 0.99 < some.law.atom.mass[0] < math.exp(-0.01)
    for found, exact in [(one, 5), (one.copies(3), 15), (some, 0)]:
        ends = found.quantile(0.05), found.quantile(0.95)
        assert [(each.low, each.high) for each in ends] == [(exact, exact)] * 2


@pytest.mark.pays("cvar: the mean excess")
def test_what_a_cap_takes_away_is_added_to_the_cvar():
    found, _ = quantiles._by_capping(once("lomax(shape=2, scale=1)").tails, 1, 0.01, 0.05, 20.0)
    assert 18 < found.low <= 19 <= found.high < 20
