"""Rewards that are distributions, against known answers and an oracle that convolves."""

import math
import os

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import returnci
from tests import drawn_rewards

MODELS = int(os.environ.get("REWARDS", "2"))


def law(rows, gamma=1, terminal=(), **keys):
    model = {"kind": "table", "rows": rows, "terminal": list(terminal)}
    return returnci.distribution({"model": model, "gamma": gamma, **keys})


def once(reward, **keys):
    return law([["s", "s", 1, reward]], horizon=1, **keys)


def assert_holds(found, exact, width, slack=0.0):
    """It holds the exact value, and is within 1% of the width of the law."""
    assert found.low - slack <= exact <= found.high + slack
    assert found.high - found.low <= 0.01 * width
    assert found.notes == ()


@pytest.mark.parametrize(
    ("claim", "count", "mean", "level", "quantile", "cvar", "slack"),
    [
        ("gamma(shape=2, scale=500)", 10, 10_000, 0.995, 21_764.00397, 23_567.8907, 0),
        ("lognormal(meanlog=0, sdlog=2)", 100, 738.9056, 0.999, 5_853.06, 9_471, 0.5),
        ("lomax(shape=2.5, scale=1500)", 10, 10_000, 0.995, 41_805.3, 62_399, 0.5),
    ],
)
def test_a_poisson_number_of_claims(claim, count, mean, level, quantile, cvar, slack):
    found = once(claim, copies=f"poisson({count})")
    assert found.mean == pytest.approx(mean, rel=1e-7)
    assert_holds(found.quantile(level), quantile, quantile, slack)
    assert_holds(found.cvar(level), cvar, cvar, slack)


def test_a_stay_of_geometric_length_costs_an_exponential_amount():
    cost = "exponential(mean=1000)"
    found = law([["in", "in", 0.8, cost], ["in", "out", 0.2, cost]], terminal=["out"])
    assert (found.mean, found.std) == pytest.approx((5_000, 5_000), rel=1e-9)
    assert_holds(found.quantile(0.95), 14_978.661, 15_000)
    assert_holds(found.cvar(0.95), 19_978.661, 20_000)


@pytest.mark.parametrize(("steps", "quantile"), [(52, 28_118.23), (5_000, 1_610_708.6)])
def test_a_claim_in_some_steps(steps, quantile):
    found = law([["s", "s", 0.3, "gamma(shape=2, scale=500)"], ["s", "s", 0.7, 0]], horizon=steps)
    assert (found.mean, found.std) == pytest.approx((300 * steps, 600 * steps**0.5), rel=1e-9)
    assert_holds(found.quantile(0.995), quantile, 4.3 * found.std)


def test_discounted_normal_rewards_add_up_to_a_normal():
    found, exact = law([["s", "s", 1, "normal(1, 2)"]], 0.9), stats.norm(10, 2 / 0.19**0.5)
    assert (found.mean, found.std) == pytest.approx((exact.mean(), exact.std()), rel=1e-9)
    assert_holds(found.quantile(1e-6), exact.ppf(1e-6), 6.4 * exact.std())


def test_poisson_rewards_stay_whole_numbers():
    found = law([["s", "s", 1, "1 - 2 * poisson(3)"]], horizon=4).quantile(0.05)
    assert found.low == found.high == 4 - 2 * stats.poisson(12).ppf(0.95)


def test_a_final_reward_may_be_random():
    rows = [["s", "s", 1, "normal(1, 1)"]]
    found = law(rows, 0.5, horizon=1, final_reward={"s": "normal(4, 2)"})
    assert_holds(found.quantile(0.95), stats.norm(3, 2**0.5).ppf(0.95), 4.7)


def test_an_infinite_variance_leaves_the_cvar_finite_on_both_sides():
    found = once("5 - lomax(shape=1.5, scale=1)")
    assert (found.mean, found.std) == (3, math.inf)
    assert_holds(found.cvar(0.01), 6 - 3 * 100 ** (2 / 3), 64)
    assert_holds(found.cvar(0.95), 5 - stats.lomax(1.5).expect(ub=0.95 ** (-2 / 3) - 1) / 0.05, 6.4)


def test_an_infinite_mean_leaves_the_quantiles_finite():
    found = once("lomax(shape=0.8, scale=1)")
    assert (found.mean, found.std) == (math.inf, math.inf)
    assert_holds(found.quantile(0.99), 100**1.25 - 1, 316)
    assert found.cvar(0.99).low == math.inf
    assert math.isnan((found - found).mean)


@pytest.mark.parametrize("kind", ["table", "rates"])
def test_a_cut_run_that_may_lose_any_amount_is_not_known_to_end_high(kind):
    """A claim ends a long wait whose mean cost is 0.1, which hardly moves the far tail."""
    claim = "lomax(shape=1.5, scale=2)"
    steps = {"rows": [[0, 0, 0.9999, -1e-5], [0, 1, 0.0001, claim]]}
    timed = {"rows": [[0, 1, 1, claim]], "rewards": {0: -0.1}}
    model = {"kind": kind, "terminal": [1], **(steps if kind == "table" else timed)}
    found = returnci.distribution({"model": model, "gamma": 1}, tolerance=0.05, budget=0.02)
    assert found.quantile(0.9).low <= 2 * (10 ** (2 / 3) - 1)
    below = found.below(2_000)
    assert 0.9997 < below.low <= 1 - 1_001.05**-1.5 <= below.high


def test_heavy_tails_on_both_sides_of_a_sum():
    one, exact = once("lomax(shape=1.8, scale=1)"), stats.lomax(1.8)

    def mean_of(function):
        return integrate.quad(lambda y: function(y) * 1.8 * (1 + y) ** -2.8, 0, np.inf)[0]

    x = optimize.brentq(lambda x: mean_of(lambda y: (1 + x + y) ** -1.8) - 0.02, 0, 100)
    cvar = x + mean_of(lambda y: (1 + x + y) ** -0.8 / 0.8) / 0.02
    assert_holds((one - one).quantile(0.98), x, x + exact.ppf(0.95))
    assert_holds((one - one).cvar(0.02), -cvar, cvar + exact.ppf(0.95))


def test_a_beta_too_steep_for_any_bins_keeps_to_its_range():
    found = once("beta(0.0001, 0.0001)", budget=0.01).quantile(0.3)
    assert (found.low, found.high) == (0, 1)
    assert "did not reach the tolerance" in found.notes[0]


def test_a_rare_and_huge_reward_does_not_blur_the_rest():
    rows = [["s", "s", 0.99, "normal(0, 1)"], ["s", "s", 0.01, "gamma(shape=2, scale=1e7)"]]
    assert_holds(law(rows, horizon=1).quantile(0.95), stats.norm.ppf(0.95 / 0.99), 3.4)


def test_a_heavy_tail_past_the_horizon_plays_no_part():
    rows = [["a", "b", 1, "normal(0, 1)"], ["b", "b", 1, "lomax(shape=0.5, scale=1)"]]
    found = law(rows, horizon=1, start="a")
    assert_holds(found.quantile(0.99), stats.norm.ppf(0.99), 4)
    assert_holds(found.cvar(0.9), stats.norm.pdf(stats.norm.ppf(0.9)) / 0.1, 3.4)


def test_sampled_ends_allow_for_the_rounding_of_an_atom():
    rows = [["s", "s", 1 - 1e-9, 0.1], ["s", "s", 1e-9, "normal(0, 1)"]]
    config = {"model": {"kind": "table", "rows": rows}, "gamma": 1, "horizon": 3}
    found = returnci.run(config | {"methods": ["order_statistics"]}).best
    assert 0.3 - 1e-12 < found.low <= 0.3 <= found.high < 0.3 + 1e-12


def within_tolerance(seed):
    """Whether a drawn model's bounds are. They must hold."""
    model = drawn_rewards.drawn(seed)
    found, level = returnci.distribution(model.config()), [0.05, 0.99, 0.01][seed % 3]
    assert found.mean == pytest.approx(drawn_rewards.mean(model), rel=1e-7, nan_ok=True), seed
    quantile, other = found.quantile(level), found.quantile(0.95 if level < 0.5 else 0.05)
    cvar = found.cvar(level)
    reach = 6 * max(map(abs, (quantile.low, quantile.high, other.low, other.high)))
    x, mass = drawn_rewards.masses(model, reach)
    blur, doubt = model.steps * (x[1] - x[0]) / 2, 1e-6 + 4 * mass[0] * mass[-1]
    low, high = x[np.searchsorted(np.cumsum(mass), [level - doubt, level + doubt])]
    assert quantile.low <= high + blur, seed
    assert quantile.high >= low - blur, seed
    sign, tail = (-1, level) if level < 0.5 else (1, 1 - level)
    worst = np.diff(np.minimum(np.cumsum(mass[::-sign]), tail), prepend=0) @ x[::-sign] / tail
    # The grid's ends hold in what lies beyond them, so its CVaR may be too mild.
    assert max(sign * cvar.low, sign * cvar.high) >= sign * worst - 2 * blur, seed
    if mass[0] + mass[-1] < 1e-7:
        assert cvar.low - blur <= worst <= cvar.high + blur, seed
    return not (quantile.notes or cvar.notes)


@pytest.mark.parametrize("seed", [31, 151])
def test_runs_that_draw_nothing_may_have_no_bound(seed):
    assert within_tolerance(seed)


def test_drawn_models_against_the_oracle():
    loose = [seed for seed in range(MODELS) if not within_tolerance(seed)]
    print(f"{len(loose)} of {MODELS} are not within the tolerance: {loose}")
    assert len(loose) <= 0.03 * MODELS
