"""Quantiles and CVaR: known laws, the tolerance, and each payment of their derivation."""

import csv
import math
from fractions import Fraction
from pathlib import Path
from statistics import NormalDist
from types import SimpleNamespace

import cases
import numpy as np
import pytest
import yaml
from scipy import stats

import returnci
from returnci.bounds import quantiles
from returnci.bounds.distribution import Distribution
from returnci.bounds.tails import Tails
from returnci.config import asking
from returnci.config.loading import load
from returnci.core.results import Range
from returnci.core.settings import Question
from returnci.law.envelope import Envelope
from returnci.law.tail import overshoot
from returnci.solver.rules import UNIFORM, Terms
from returnci.systems.grid import continuous
from returnci.systems.grid.continuous import on_grid
from returnci.systems.grid.knots import place

NORMAL = NormalDist()
QUIET = {"simulation": {"trajectories": 0}}


def assert_near(bounds, exact, width):
    assert bounds.low <= exact <= bounds.high <= bounds.low + 0.01 * width


def assert_normal(found, mean, std):
    for each in found:
        z, tail = NORMAL.inv_cdf(each.level), min(each.level, 1 - each.level)
        beyond = NORMAL.pdf(z) / tail * (1 if each.level > 0.5 else -1)
        assert_near(each, mean + std * z, std * (1.645 + max(abs(z), 1.645)))
        assert_near(each.cvar, mean + std * beyond, std * (1.645 + max(abs(beyond), 1.645)))


def gaussian(**reward):
    """Two steps from 0: the return is the reward of one standard normal state."""
    model = {"kind": "linear_gaussian", "dynamics": 0, "noise_covariance": 1, **reward}
    return {"model": model, "gamma": 1, "horizon": 2, **QUIET}


def test_a_normal_return():
    config = gaussian(reward_linear=3) | {"quantiles": [0.995, 1e-9, 0.5]}
    assert_normal(returnci.run(config).quantiles, 0, 3)


def test_a_chi_squared_return_has_a_bounded_cvar_though_no_greatest_value():
    config = gaussian(reward_quadratic=1) | {"quantiles": [0.99], "horizon": 6}
    (found,), x = returnci.run(config).quantiles, stats.chi2.ppf(0.99, 5)
    assert_near(found, x, x)
    assert_near(found.cvar, 5 * stats.chi2.sf(x, 7) / 0.01, x)


def walk():
    """The return of this walk is normal, with mean 0 and variance 1.5^2 + 1."""
    system = returnci.ContinuousSystem(
        lambda s, a: s / 2, lambda s, a: s, noise_std=1, low=-9, high=9, actions=[0], cells=9,
        start=0, drift_curvature=0, reward_curvature=0,
    )  # fmt: skip
    return on_grid(system, "").under(Terms(UNIFORM, 1.0, 3))


def test_a_continuous_system_gets_bounds_on_itself_and_not_on_its_grid():
    question = Question(0.05, quantiles=(0.05,), tolerance=0.2)
    (found,), notes = walk().distribution(question).quantiles(question.quantiles)
    std, z = math.sqrt(3.25), NORMAL.inv_cdf(0.05)
    assert (found.about, notes) == ("model", [])
    assert_near(found, std * z, 20 * 3.3 * std)
    assert_near(found.cvar, -std * NORMAL.pdf(z) / 0.05, 20 * 3.7 * std)


@pytest.mark.pays(
    "continuous: far noise, in the envelope",
    "continuous: step 1, in the envelope",
    "continuous: step 2, in the envelope",
    "continuous: the shifted envelope",
    "continuous: step 3, in the envelope",
    "continuous: step 2, from below",
    "continuous: rounding of a chance",
)
def test_the_systems_envelope_pays_for_each_step_both_ways(monkeypatch):
    monkeypatch.setattr(continuous, "_SPARES", (1.0,))
    knots = place(walk().control, 200)
    object.__setattr__(knots, "mean_error", 0.01)
    transfer = continuous.Transfer(knots, 3, 0.05, 1.0, 0.0)
    point, chance, spare = np.zeros(1), np.array([0.2]), transfer.spare
    found = transfer.envelope(1, Envelope.of(point, chance, point, chance))
    jump, mu = math.sqrt(8 * knots.log_ratio), 0.01 * math.sqrt(3)
    noise = math.sqrt(3) * (1 + jump) + math.sqrt(2 * math.log(1 / spare))
    above = (0.2 + spare * (1 + 1e-5)) * math.exp(3 * jump**2 / 8)
    below = (0.2 - spare * (2 + 1e-5)) * math.exp(-((jump * noise) ** 2) / 8)
    assert 1e-10 < found.high[1] / NORMAL.cdf(NORMAL.inv_cdf(above) + mu) - 1 < 3e-9
    assert 1e-10 < 1 - found.low[1] / NORMAL.cdf(NORMAL.inv_cdf(below) - mu) < 3e-9
    shift = pytest.approx(transfer.shift(spare).high, rel=1e-4)
    assert (-found.at_low[1], found.at_high[1]) == (shift, shift)


def test_a_rare_ruin_counts_in_the_cvar():
    """Nearly all of this CVaR comes from one run in a million."""
    rows = [(0, 1, 1 - 1e-6, 0), (0, 1, 1e-6, -1e6), (1, 1, 0.5, 0), (1, 1, 0.5, 2)]
    config = cases.config(cases.process(rows, 0.5, math.inf), quantiles=[0.01])
    (found,) = returnci.run(config).quantiles
    # The rest of the return is uniform on [0, 2].
    rest = (0.01 - 1e-6) ** 2 / (1 - 1e-6)
    assert_near(found.cvar, (1e-6 * (1 - 1e6) + rest) / 0.01, 102)


@pytest.mark.pays("quantile: an atom at the level")
@pytest.mark.parametrize("level", [0.25, 0.75])
def test_an_atom_that_exactly_reaches_the_level_is_the_quantile(level):
    def exact(sign):
        x = np.sort(sign * np.arange(4.0))
        return Envelope.of(x, np.arange(3, -1, -1) / 4, x, np.arange(4, 0, -1) / 4)

    tails = SimpleNamespace(envelope=exact, spread=3, starved=False)
    found = quantiles.quantile(tails, level, 0.01, refine=False).bounds
    assert found.low == 4 * level - 1 <= found.high


@pytest.mark.pays(
    "cvar: beyond the last step",
    "cvar: a mean beyond the last step",
    "cvar: the spread of the far tail",
)
def test_the_tail_beyond_the_last_step_is_bounded_or_missing():
    steps = Envelope.of(np.array([1.0]), np.array([0.01]), np.array([0.0]), np.ones(1))

    class Open(Tails):
        probabilities = None

        def envelope(self, sign):
            return steps

        def shortfall(self, starved):
            return "Why."

    unbounded = Distribution("model", (), (), Question(0.05), lambda: Open("model", ()))
    (found,), notes = unbounded.quantiles([0.9])
    assert found.cvar == Range(0, math.inf)
    assert any("CVaR at level 0.9 is missing" in note for note in notes)
    # With mean 0 and deviation 1, a return can be sqrt(99) one time in 100.
    law = SimpleNamespace(mean=0.0, std=1.0)
    bounded = steps.mean_of_top(0.1, lambda x, p: overshoot(law, 1, x, p))
    assert 1 + 0.01 * (math.sqrt(99) - 1) / 0.1 <= bounded.high < 4
    high_mean = SimpleNamespace(mean=5.0, std=0.0)
    assert overshoot(high_mean, 1, np.ones(1), np.ones(1)) >= 4


@pytest.mark.pays("cvar: rounding")
def test_cvar_and_the_mirror_image_round_outward():
    rng = np.random.default_rng(0)
    for _ in range(40):
        x, tail = np.sort(1e3 + rng.random(2)), rng.random() / 2
        envelope = Envelope.of(x, np.array([tail, 0]), x, np.array([1, tail]))
        exact = Fraction(x[0]) + (Fraction(x[1]) - Fraction(x[0])) * Fraction(tail) / Fraction(0.7)
        found, mirror = envelope.mean_of_top(0.7, None), envelope.mirrored()
        assert found.low <= exact <= found.high < found.low + 1e-11
        assert mirror.low[1] <= 1 - Fraction(tail) <= mirror.high[1]


def test_a_run_shows_the_bad_sides_cvar_and_writes_the_envelopes(cli):
    config = cases.config(cases.single([0, 1], [0.5, 0.5], 1, 3), delta=0.25)
    Path("c.yaml").write_text(yaml.safe_dump(config))
    run = ("run", "c.yaml", "--no-plots")
    assert "lowest 25% of outcomes is between 0.49999 and 0.50001" in cli(*run).stdout
    assert (
        "highest 25% of outcomes is between 2.4999"
        in cli(*run, "--set", "objective=minimize").stdout
    )
    plain, asked = cli.json(*run), cli.json(*run, "--set", "quantiles=0.6")
    assert plain["quantiles"] == [] and "quantiles" not in plain["config"]
    assert asked["intervals"] == plain["intervals"]
    assert (asked["quantiles"][0]["low"], asked["quantiles"][0]["high"]) == (2, 2)
    rows = list(csv.DictReader(Path("outputs/c/envelopes.csv").read_text().splitlines()))
    assert [float(row["x"]) for row in rows] == [0, 1, 2, 3]
    for row, exact in zip(rows, [1 / 8, 4 / 8, 7 / 8, 1], strict=True):
        assert_near(Range(float(row["low"]), float(row["high"])), exact, 1e-9)


@pytest.mark.parametrize("levels", [[95], [0], [1], ["often"], [[0.1]]])
def test_a_level_must_be_a_probability(levels):
    with pytest.raises(returnci.InputError, match="between 0 and 1"):
        returnci.run(gaussian(reward_linear=1) | {"quantiles": levels})


@pytest.mark.parametrize("budget", [1, 1e-3])
def test_quantiles_give_no_looser_cvar_than_the_summary(budget):
    """A million policies have Pareto claims of whole amounts. The oracle is one FFT."""
    sizes = np.unique(np.geomspace(1, 2e5, 60).round())
    chances = 0.02 * -np.diff(np.append(sizes**-1.6, 0))
    case = cases.single([0, *sizes.tolist()], [0.98, *chances.tolist()], 1, 1)
    keys = {"copies": 10**6, "quantiles": [0.5, 0.995], "objective": "minimize", "delta": 0.005}
    report = asking.run(load(cases.config(case, **keys, budget=budget)), tables=True)
    found = report.quantiles[1].cvar
    assert found == report.details.worst.cvar
    one = np.bincount([0, *sizes.astype(int)], [0.98, *chances], minlength=2**20)
    law = np.fft.irfft(np.fft.rfft(one) ** 10**6)
    low, x = np.searchsorted(np.cumsum(law), [0.05, 0.995])
    cvar = x + law[x:] @ np.arange(len(law) - x) / 0.005
    assert found.low <= cvar <= found.high
    assert budget < 1 or found.high - found.low <= 0.01 * (cvar - low)
