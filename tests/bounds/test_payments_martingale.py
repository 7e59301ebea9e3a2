"""What Theorems 1 to 5 pay on the way to two fixed numbers."""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from known import EPS, coin, is_padded, process, subject
from scipy.optimize import brentq

import returnci
from returnci.bounds import martingale
from returnci.bounds.problem import Problem
from returnci.core.settings import Question
from returnci.law import support
from returnci.law.proxy import subgaussian_scale
from returnci.model import occupancy
from returnci.numerics.evaluation import Bellman
from returnci.numerics.work import Work
from returnci.pipeline import methods
from returnci.solver import discounted
from returnci.systems import features
from returnci.systems.features import LinearModel

ASKED = Question(0.05)


def freedman(bound, variance, alpha):
    """The positive root of x^2 = 2 L (variance + bound x / 3)."""
    log = math.log(1 / alpha)
    return max(np.roots([1, -2 * log * bound / 3, -2 * log * variance]))


def ending(chance):
    """A fair walk that ends with this chance at each step."""
    rows = [(0, 0, (1 - chance) / 2, -1), (0, 0, (1 - chance) / 2, 1), (0, "end", chance, 0)]
    return process(rows, 1, math.inf)


@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.parametrize(("side", "alpha"), [("both", 0.025), ("lower", 0.05)])
@pytest.mark.pays("question: a union over both sides")
def test_each_radius_is_the_theorems_at_the_level_of_one_tail(gamma, side, alpha):
    """In the worse state K is 3, sigma^2 is 3, and nu^2 is Kearns and Saul's 4 / log 3."""
    problem = process([(0, 1, 1, 0), (1, 1, 0.25, -3), (1, 1, 0.75, 1)], gamma, 50)
    squares, log = sum(gamma ** (2 * t) for t in range(50)), math.log(1 / alpha)
    for name, radius, slack in (
        ("azuma", 3 * math.sqrt(2 * squares * log), 1e-12),
        ("freedman", freedman(3 / gamma, 3 * squares, alpha), 1e-12),
        ("subgaussian", math.sqrt(8 / math.log(3) * squares * log), 1e-3),
    ):
        found = methods.named(name).bound(problem, Question(0.05, side))
        assert 1 - 1e-12 <= found.radius / radius <= 1 + slack
        assert found.low == pytest.approx(-found.radius)


def test_one_side_leaves_the_other_open(monkeypatch):
    monkeypatch.setattr(Problem, "plainly_possible", lambda *_: True)
    problem, azuma = coin([-1, 1], 1, 50), methods.named("azuma").bound
    assert azuma(problem, Question(0.05, "lower")).high == 50
    assert azuma(problem, Question(0.05, "upper")).low == -50


@pytest.mark.pays("martingale: runs that outlast the cut")
def test_runs_that_outlast_the_cut_are_taken_out_of_alpha():
    problem = ending(0.1)
    cut = martingale.decompose(problem, ASKED)
    longer = 0.9**cut.steps
    assert longer <= cut.unfinished <= 0.0025
    radius = math.sqrt(2 * cut.steps * math.log(1 / (0.025 - longer)))
    assert methods.named("azuma").bound(problem, ASKED).radius == pytest.approx(radius, rel=1e-9)


@pytest.mark.pays("occupancy: rounding of a step", "occupancy: rounding of the start")
def test_the_chance_of_still_running_is_rounded_up():
    """Each of 10 steps sums 3 outcomes, and the start sums 2 states."""
    time, chance = occupancy.still_running(ending(0.5).chain, 1e-3, 99)
    assert time == 10 and is_padded(chance * 2**10, 1, by=10 * (3 + 4) + (2 + 4))


@pytest.mark.pays(
    "occupancy: Markov's factor e",
    "occupancy: Markov's rounds",
    "occupancy: the chance after Markov",
)
def test_past_the_search_markovs_inequality_gives_the_finishing_time(monkeypatch):
    monkeypatch.setattr(occupancy, "_MOST_STEPS", 10)
    time, chance = occupancy.finishing_time(ending(0.001).chain, 1000, 0.0025)
    rounds = (time - 10) // math.ceil(1000 * math.e)
    assert 0.999**10 * math.exp(-rounds) <= chance <= 0.0025


@pytest.mark.pays("evaluation: an inexact mean length")
def test_the_mean_length_of_a_run_is_bounded_from_an_inexact_solve(monkeypatch):
    monkeypatch.setattr(Bellman, "refine", lambda self, *_: np.where(self.finished, 0.0, 8.0))
    assert 10 <= ending(0.1).equation.duration < 10.001


@pytest.mark.pays(
    "martingale: the residual of each step",
    "martingale: the value of the last state",
    "martingale: the start",
)
def test_the_centre_takes_the_extremes_of_the_start_the_end_and_the_residual():
    """Under this W the residuals are 3 - 1, -1.5 - 2, 4 + 2 - 4 and -1 - 3 + 6."""
    rows = [(0, 2, 1, 1), (1, 3, 1, 1.5), (2, 2, 1, 4), (3, 3, 1, -1)]
    chain = process(rows, 0.5, 2, {0: 0.25, 1: 0.75}).chain
    found = martingale.around(chain, 0.5, 2, np.array([1.0, 2, 4, -6]))
    assert found.bound == 0
    assert found.centre.low == pytest.approx(1 - 4 / 4 - 3.5 * 1.5)
    assert found.centre.high == pytest.approx(2 + 6 / 4 + 2 * 1.5)
    assert found.offset == pytest.approx(0.75 + 6 / 4 + 3.5 * 1.5)


def test_with_no_value_function_the_centre_spans_the_starts():
    problem = process([(0, 0, 1, 1), (1, 1, 1, 3)], 1, 5, {0: 0.5, 1: 0.5})
    found = methods.named("azuma").bound(problem, ASKED)
    assert (found.low, found.high) == (5, 15)


@pytest.mark.pays("occupancy: a search that gives up")
def test_every_state_counts_as_last_where_the_search_gives_up(monkeypatch):
    monkeypatch.setattr(occupancy, "_SEARCH", 1)
    chain = process([(0, 1, 1, 1), (1, 2, 1, 0), (2, 0, 1, 0)], 0.5, 4).chain
    assert occupancy.possible_at(chain, 4)[1]


@pytest.mark.pays(
    "martingale: rounding of the terms",
    "martingale: rounding of their mean",
    "martingale: rounding of sigma",
    "martingale: rounding of the centre",
    "martingale: rounding of a gain",
    "martingale: rounding of a value",
    "martingale: rounding of the radius",
)
def test_the_martingale_is_padded_for_rounding():
    """Every number is exact here, so what is left over is the padding."""
    problem, values = coin([0, 2], 0.5, math.inf), np.array([2.0])
    step, _ = martingale.measure(problem.chain, 0.5, values)
    drift = 4 * 3 + 6  # for terms of size 3, and for a sum of 2 outcomes
    assert is_padded(step.drift.low, 0, -drift) and is_padded(step.drift.high, 0, drift)
    assert is_padded(step.std, 1, 6)
    found, centre = martingale.around(problem.chain, 0.5, math.inf, values), 2 * drift + 8 * 2
    assert is_padded(found.centre.low, 2, -centre) and is_padded(found.centre.high, 2, centre)
    assert is_padded(found.offset, 0, centre)
    assert is_padded(martingale.radius_at(found, ASKED, lambda *_: 1.0), 1, 32)
    varying = martingale.decompose(coin([0, 2], 1, 4), ASKED).centre
    steps = 4 * (4 * 2 + 6 * 2) + 2 * (1 + 2 + 3 + 4)
    assert is_padded(varying.low, 4, -steps) and is_padded(varying.high, 4, steps)


@pytest.mark.pays("martingale: summing a run")
@pytest.mark.parametrize(("horizon", "steps"), [(300, 300), (math.inf, 3700)])
@pytest.mark.pays("support: rounding of a run's sum")
def test_a_sure_return_is_covered_however_it_is_summed(horizon, steps):
    """A sum of n terms in floating point can be off by n EPS of its size."""
    found, gamma = methods.named("azuma").bound(coin([0.1], 0.99, horizon), ASKED), Fraction(0.99)
    exact = Fraction(0.1) * (1 - (gamma**horizon if horizon < math.inf else 0)) / (1 - gamma)
    assert found.low <= exact * (1 - steps * EPS) and exact * (1 + steps * EPS) <= found.high
    assert found.high - found.low < 1e-10


def test_sums_are_taken_as_exact_only_where_they_are():
    assert support.summation_error(coin([2**40, 1], 1, 16).chain, 1, 16) == 0
    assert support.summation_error(coin([2**40, 2**-10], 1, 16).chain, 1, 16) > 0
    paid_last = process([(0, 0, 0.5, 0), (0, "end", 0.5, 0.1)], 1, 9).chain
    assert support.summation_error(paid_last, 1, 9) == 0
    assert support.summation_error(paid_last, 0.9, 9) > 0


@pytest.mark.pays("support: an inexact solve")
def test_the_range_pays_for_an_inexact_solve(monkeypatch):
    short = SimpleNamespace(values=np.array([8.0, 0]), error_bound=2.0)
    monkeypatch.setattr(discounted, "optimise", lambda *_, **__: short)
    assert process([(0, "end", 0.5, 10), (0, 0, 0.5, 0)], 0.5, math.inf).range.high == 10


@pytest.mark.pays("paths: a gain below rounding")
def test_a_loop_that_gains_less_than_rounding_is_unbounded():
    assert process([(0, 0, 0.5, 1e-30), (0, "end", 0.5, 1)], 1, math.inf).range.high == math.inf


@pytest.mark.pays("martingale: a step whose nu is not searched for")
def test_a_step_whose_nu_is_not_searched_for_pays_for_its_change():
    """The first step is a fair coin on all the rewards that remain."""
    rows = [(0, 1, 0.5, 0), (0, 2, 0.5, 0), (1, 1, 1, 1), (2, 2, 1, -1)]
    found = methods.named("subgaussian").bound(process(rows, 1, 16), Question(0.05, budget=0))
    radius = math.sqrt(2 * math.log(40) * sum(t * t for t in range(16)))
    assert radius <= found.radius <= 1.001 * radius


@pytest.mark.parametrize(("work", "slack"), [(1e9, 1.001), (-1, 3)])
@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.pays("proxy: the chords", "proxy: a spent budget")
def test_nu_is_bounded_from_above_on_either_side(sign, work, slack):
    chain = process([(0, 0, 0.01, 99 * sign), (0, 0, 0.99, -sign)], 0.5, 1).chain
    nu = 100 * math.sqrt(0.98 / (2 * math.log(99)))
    assert nu <= subgaussian_scale(chain, chain.reward, Work(work)) <= slack * nu


@pytest.mark.pays("proxy: rounding")
def test_nu_is_rounded_up():
    chain = coin([-1, 1], 0.5, 1).chain
    assert 1 + 1e-10 < subgaussian_scale(chain, chain.reward, Work(1e9)) < 1 + 1e-9


def two_actions(horizon):
    """One state, whose actions pay 2 and 0. The weights are (3, 1), and Q - V is 1 or -1."""
    phi, mu, theta = np.eye(2)[None], np.ones((2, 1)), np.array([2.0, 0])
    mdp = returnci.MDP.from_arrays(phi @ mu, phi @ theta, layout="sas")
    problem = subject(
        mdp, "uniform", 0.5, horizon, LinearModel(mdp, "", phi=phi, mu=mu, theta=theta)
    )
    return features.linear(problem, ASKED)


@pytest.mark.pays("linear: a random first action", "linear: a random last action")
def test_theorem_4_pays_for_a_random_first_and_last_action():
    squares = 1 / 4 + 1 / 16
    radius = freedman(math.sqrt(5), 5 * squares, 0.025)
    assert two_actions(2).radius == pytest.approx(radius + 1 + 1 / 4)


@pytest.mark.pays(
    "linear: the martingale's own K",
    "linear: the martingale's own sigma",
    "linear: inexact weights",
)
def test_theorem_4_does_not_rest_on_exact_features_or_weights(monkeypatch):
    monkeypatch.setattr(features, "by_features", lambda *_: (np.zeros(2), np.zeros(2)))
    monkeypatch.setattr(LinearModel, "weights", lambda *_: np.array([13.0, 11]))
    found, radius = two_actions(math.inf), freedman(1, 1 / 3, 0.025)
    assert found.radius == pytest.approx(radius + 1)
    # The first action, the residual over the run, and the distance between the two values.
    assert found.radius_around_value == pytest.approx(radius + 1 + 10 + 10)


@pytest.mark.pays(
    "sampled: two sides",
    "sampled: rounding",
    "sampled: the union over states",
    "sampled: the samples' share",
    "sampled: the confidence bound",
    "sampled: unseen outcomes",
    "sampled: the run's share",
)
def test_the_samples_and_the_run_share_delta():
    """Of 5 states, one shows a feature of 1 in 10 of 200 draws and -1 otherwise."""
    features = np.full((5, 200, 1), -1.0)
    features[3, :10] = 1
    found = returnci.sampled_radius(features, 3, 0.5, delta=0.05).guarantee
    seen = 2 * 10 * 190 / (200 * 199)  # the share of pairs that differ

    def failure(mean):
        """Hoeffding's bound for 100 independent pairs, at any of the states."""
        ratio = (mean / seen) ** seen * ((1 - mean) / (1 - seen)) ** (1 - seen)
        return 5 * ratio**100

    variance = 2 * brentq(lambda mean: failure(mean) - 0.01, seen, 1)
    assert found.sigma_phi**2 == pytest.approx(variance)
    assert 2 * (1 + 1e-12) <= found.K_phi < 2.000001  # as long a feature as is let in
    assert found.radius == pytest.approx(3 * freedman(2, variance / 3, (0.05 - 0.01) / 2))
