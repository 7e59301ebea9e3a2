"""`returnci.distribution`, its sums and its mixtures, against exact laws."""

import math
import os
from collections import defaultdict
from fractions import Fraction
from functools import reduce

import cases
import numpy as np
import oracle
import pytest
import risk_oracle
from scipy import integrate, optimize, stats

import returnci
from returnci import InputError, NotApplicable, mixture

LEVELS = (0.005, 0.3, 0.95)


def of(case, **options):
    return returnci.distribution(*cases.built(case), case.gamma, horizon=case.horizon, **options)


def coin(chance=0.5, steps=1):
    return of(cases.single([0, 1], [1 - chance, chance], 1, steps))


def uniform():
    """On [0, 2]: the binary digits are tosses of a coin."""
    return of(cases.single([0, 1], [0.5, 0.5], 0.5, math.inf))


def geometric(chance):
    """The steps up to and with the first success."""
    return of(cases.process([(0, 0, 1 - chance, 1), (0, "end", chance, 1)], 1, math.inf))


def normal(reward="reward_linear"):
    """The standard normal law, or its square."""
    model = {"kind": "linear_gaussian", "dynamics": 0, "noise_covariance": 1, reward: 1}
    return returnci.distribution({"model": model, "start": [0], "gamma": 1, "horizon": 2})


def of_a_trap():
    return of(cases.process([(0, "end", 0.99, 0), (0, 1, 0.01, 0), (1, 1, 1, 1)], 1, math.inf))


def assert_brackets(found, exact, gap):
    slack = 1e-7 * (1 + abs(exact))  # for the oracle's own quadrature
    assert found.low - slack <= exact <= found.high + slack
    assert found.high - found.low <= gap and found.notes == ()


def assert_follows(law, cdf, low, high):
    """A continuous law whose tails are negligible outside [low, high]."""

    def quantile(level):
        return optimize.brentq(lambda x: cdf(x) - level, low, high, xtol=1e-11)

    for level in LEVELS:
        x, far = quantile(level), quantile(0.95 if level <= 0.5 else 0.05)
        if level <= 0.5:
            cvar = x - integrate.quad(cdf, low, x, limit=200)[0] / level
        else:
            cvar = x + integrate.quad(lambda y: 1 - cdf(y), x, high, limit=200)[0] / (1 - level)
        bulk = quantile(0.95) - quantile(0.05)
        assert_brackets(law.quantile(level), x, 0.01 * max(abs(x - far), bulk))
        assert_brackets(law.cvar(level), cvar, 0.01 * max(abs(cvar - far), bulk))
        assert_brackets(law.below(x), level, 0.0102 * min(level, 1 - level))


def test_a_crisis_that_all_loans_share():
    law = mixture([(0.9, coin(0.005).copies(1000)), (0.1, coin(0.055).copies(1000))])
    assert (law.quantile(0.995).low, law.quantile(0.995).high) == (67, 67)
    assert_brackets(law.cvar(0.995), 70.339947, 0.7)
    assert_brackets(law.below(68), 1 - 0.00448385, 5e-5)
    assert (law.mean, law.std) == pytest.approx((10, math.sqrt(234.675)))
    assert any("independent" in each for each in law.assumptions)


def test_a_scaled_difference_of_normal_laws():
    law = 5 - (0.3 * normal().copies(100) - normal() * 4)
    assert (law.mean, law.std) == pytest.approx((5, 5))
    assert_follows(law, stats.norm(5, 5).cdf, -50, 60)


def test_a_sum_of_uniform_laws_of_two_scales():
    def cdf(x):
        corners = ((0, 1), (2, -1), (0.7, -1), (2.7, 1))
        return sum(sign * max(x - at, 0) ** 2 for at, sign in corners) / (2 * 2 * 0.7)

    assert_follows(uniform() + 0.35 * uniform(), cdf, 0, 2.7)


def test_an_unbounded_lattice_law_plus_a_continuous_one():
    steps = np.arange(1, 200)

    def cdf(x):
        return stats.geom.pmf(steps, 0.2) @ stats.norm.cdf(x - steps)

    assert_follows(geometric(0.2) + normal(), cdf, -10, 150)


def test_a_mixture_of_lumpy_continuous_and_unbounded_laws():
    law = mixture([(0.6, uniform()), (0.3, 3 * normal("reward_quadratic")), (0.1, normal() - 4)])

    def cdf(x):
        return np.dot(
            [0.6, 0.3, 0.1],
            [np.clip(x / 2, 0, 1), stats.chi2.cdf(x / 3, 1), stats.norm.cdf(x + 4)],
        )

    assert_follows(law, cdf, -14, 200)
    assert_brackets(mixture([(0.5, law), (0.5, 1)]).below(1.5), 0.5 * cdf(1.5) + 0.5, 0.005)


def test_copies_of_a_mixture_each_draw_their_own_part():
    law = mixture([(0.9, normal()), (0.1, 2 * normal() + 10)]).copies(20)
    k = np.arange(21)

    def cdf(x):
        return stats.binom.pmf(k, 20, 0.1) @ stats.norm.cdf(x, 10 * k, np.sqrt(20 + 3 * k))

    assert_follows(law, cdf, -50, 300)


def test_unbounded_lattice_laws_add_up_to_a_negative_binomial():
    law, exact = geometric(0.1).copies(3) + geometric(0.1), stats.nbinom(4, 0.1, loc=4)
    for level in LEVELS:
        assert_brackets(law.quantile(level), exact.ppf(level), 0.6)
    x = np.arange(4, 1000)
    cvar = exact.ppf(0.95) + exact.pmf(x) @ np.maximum(x - exact.ppf(0.95), 0) / 0.05
    assert_brackets(law.cvar(0.95), cvar, 0.8)


@pytest.mark.parametrize("factor", [1024, 2**-12])
def test_a_scaled_lattice_keeps_a_threshold_off_its_atoms(factor):
    found = ((factor * coin(steps=10)).copies(3000) + factor).below(factor * 14_837)
    assert_brackets(found, stats.binom.cdf(14_835, 30_000, 0.5), 1e-4)


def test_a_long_sum_that_is_built_term_by_term():
    """It has more terms than a combination may be deep."""
    part, total = normal(), 0
    for weight in range(1, 121):
        total = total - weight * part + 1
    exact = stats.norm(120, math.hypot(*range(1, 121)))
    assert_brackets(total.quantile(0.995), exact.ppf(0.995), 0.04 * exact.std())


def test_the_innermost_term_of_a_nested_sum_gets_its_share_of_the_work():
    """More binary digits leave the law uniform on [0, 2]."""
    law, digit = uniform(), coin()
    for _ in range(30):
        law = digit + 0.5 * law
    assert_brackets(law.quantile(0.25), 0.5, 0.018)


def test_many_scenarios_that_scale_one_law():
    part, scales = normal(), np.linspace(1, 3, 20)
    law = mixture([(1 / 20, scale * part) for scale in scales])
    x = optimize.brentq(lambda x: stats.norm.sf(x / scales).mean() - 0.005, 0, 20)
    assert_brackets(law.quantile(0.995), x, 0.09)
    assert_brackets(law.cvar(0.995), (scales * stats.norm.pdf(x / scales)).mean() / 0.005, 0.1)


def test_a_mixture_of_mixtures_of_mixtures():
    law, weights = normal(), np.append(0.2 * 0.8 ** np.arange(14), 0.8**14)
    for _ in range(14):
        law = mixture([(0.8, law + 1), (0.2, normal())])
    x = optimize.brentq(lambda x: weights @ stats.norm.sf(x - np.arange(15)) - 0.005, 0, 30)
    assert_brackets(law.quantile(0.995), x, 0.15)


@pytest.mark.parametrize("mixed", [True, False])
def test_a_rare_catastrophe_does_not_blur_the_rest_of_a_sum(mixed):
    jump = mixture([(1e-6, 1e9), (1 - 1e-6, 0)]) if mixed else 1e9 * coin(1e-6)
    law, x = jump + uniform(), 2 * 0.995 / (1 - 1e-6)
    assert_brackets(law.quantile(0.995), x, 0.019)
    assert_brackets(law.cvar(0.995), (1e-6 * (1e9 + 1) + (0.005 - 1e-6) * (1 + x / 2)) / 0.005, 2e3)


def test_a_sum_of_many_rare_catastrophes():
    part, sizes = coin(1e-8), np.linspace(1e9, 2e9, 12)
    law = sum(size * part - 3 for size in sizes) + uniform()
    assert_brackets(law.quantile(0.995), 1.99 - 36, 0.019)
    assert_brackets(law.cvar(0.995), 1.995 - 36 + 1e-8 * sizes.sum() / 0.005, 360)


@pytest.mark.parametrize("trapped", [0.01, 0.2])
def test_runs_that_earn_for_ever_leave_the_other_tail_tight(trapped):
    """The others lose 1 at each of a geometric number of steps, which are too many to list."""
    rows = [(0, 1, trapped, 0), (1, 1, 1, 1), (0, 2, 1 - trapped, 0)]
    law = of(cases.process([*rows, (2, 2, 0.9999, -1), (2, "end", 0.0001, -1)], 1, math.inf))
    x = stats.geom.isf(0.05 / (1 - trapped), 0.0001)
    assert_brackets(law.quantile(0.05), -x, 400)
    assert_brackets(law.cvar(0.05), -x - (1 - trapped) * 0.9999**x / 0.0001 / 0.05, 500)
    mixed = mixture([(0.5, -law), (0.5, 0)]), mixture([(0.5, of_a_trap()), (0.5, normal())])
    assert_brackets(mixed[0].quantile(0.975), x, 400)
    assert_brackets(mixed[1].quantile(0.05), stats.norm.ppf(0.1), 0.03)


def _gathered(pairs):
    atoms = defaultdict(Fraction)
    for x, chance in pairs:
        atoms[x] += chance
    return atoms


def drawn(rng, depth):
    """A random expression in hostile chains, and its law as {return: probability}."""
    if depth == 0:
        while (case := cases.hostile(int(rng.integers(10**6)))).horizon > 2:
            pass
        return of(case, budget=0.01), _gathered((x, p) for x, _, p in oracle.Law(case).atoms)
    (law, atoms), how = drawn(rng, depth - 1), rng.integers(4)
    if how == 0:
        factor, offset = rng.choice([-1, 0.1, 3, -1e-5, 2**20]), rng.choice([0, 0.3, -1e4])
        moved = {Fraction(factor) * x + Fraction(offset): p for x, p in atoms.items()}
        return factor * law + offset, moved
    other, others = (law, atoms) if how == 1 else drawn(rng, int(rng.integers(depth)))
    if how == 3:
        weight = float(rng.choice([0.5, 0.125, 2.0**-20]))
        parts = (Fraction(weight), atoms), (1 - Fraction(weight), others)
        mixed = _gathered((x, w * p) for w, each in parts for x, p in each.items())
        return mixture([(weight, law), (1 - weight, other)]), mixed
    total = _gathered((x + y, p * q) for x, p in atoms.items() for y, q in others.items())
    return law.copies(2) if how == 1 else law + other, total


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("seed", range(int(os.environ.get("EXPRESSIONS", 8))))
def test_no_expression_has_a_false_bound(seed, listed, monkeypatch):
    if not listed:  # The transform of each sum must then do the work.
        monkeypatch.setattr("returnci.law.sums.SumLaw.atoms", lambda *_: None)
    law, atoms = drawn(np.random.default_rng(seed), 2)
    for level in LEVELS:
        share = Fraction(repr(level))
        for exact, found in ((risk_oracle.quantile, law.quantile), (risk_oracle.cvar, law.cvar)):
            bounds = found(level)
            assert bounds.low <= exact(atoms.items(), share) <= bounds.high
        chance = law.below(x := float(risk_oracle.quantile(atoms.items(), share)))
        assert chance.low <= sum(p for y, p in atoms.items() if y < x) <= chance.high


def test_a_config_gives_the_bounds_of_its_run():
    config = cases.config(cases.single([0, 1], [0.7, 0.3], 0.9, 30), copies=7, quantiles=[0.05])
    (ran,), found = returnci.run(config).quantiles, returnci.distribution(config).quantile(0.05)
    assert max(ran.low, found.low) <= min(ran.high, found.high) and found.notes == ()


def test_nothing_is_computed_until_a_question_is_asked(monkeypatch):
    part = coin(steps=10)
    monkeypatch.setattr("returnci.bounds.problem.Problem.law", property(lambda _: 1 / 0))
    law = mixture([(0.5, (2 * part - 1).copies(5)), (0.5, part + part)])
    with pytest.raises(ZeroDivisionError):
        law.quantile(0.5)


def test_a_loose_answer_says_so():
    found = of(cases.single([0, 1], [0.5, 0.5], 0.99, 500), budget=1e-6).quantile(0.05)
    assert found.low < 44 < found.high and "budget ran out" in found.notes[0]


def test_the_tolerance_of_a_sum_is_the_finest_of_its_parts():
    fine = of(cases.single([0, 1], [0.5, 0.5], 0.5, math.inf), tolerance=1e-3)
    assert_brackets((uniform() + fine).quantile(0.125), 1.0, 1e-3 * 2.8)


def test_it_shows_itself_in_a_notebook():
    law = returnci.distribution(cases.config(cases.single([0, 1], [0.5, 0.5], 1, 100), label="<b>"))
    page = law._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page and "42 to 42" in page
    (band,) = law.plot().axes[0].collections
    assert band.get_label() == "guaranteed envelopes"


def test_a_law_that_cannot_be_combined_is_refused_with_the_reason():
    trapped = of_a_trap()
    bet = returnci.MDP.from_outcomes(
        [0] * 3, ["keep", "bet", "bet"], [0] * 3, [1, 0.5, 0.5], [1, 0, 3]
    )
    best = returnci.optimize(bet, 1, horizon=4, at_least=6).policy
    tracking = returnci.distribution(bet, best, 1, horizon=4)
    for law, reason in ((trapped, "for ever"), (tracking, "return so far")):
        for summed in (lambda x: x + coin(), lambda x: (2 * x).copies(2)):
            with pytest.raises(NotApplicable, match=reason):
                summed(mixture([(0.5, law), (0.5, 0)]))
    assert mixture([(0.5, trapped), (0.5, 2)]).quantile(0.9).high == 2
    for inexact in ([1.0, 2.0], {"model": {"kind": "remote_estimation", "cells": 9}, "gamma": 0.5}):
        with pytest.raises(NotApplicable, match="error of samples or of a grid"):
            returnci.distribution(inexact)
    with pytest.raises(NotApplicable, match="not from data"):
        coin() + [1.0, 2.0]  # noqa: RUF005
    with pytest.raises(NotApplicable, match="not multiplied"):
        coin() * coin()


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda law: law.quantile(95), "0.95"),
        (lambda law: law.below(math.nan), "finite number"),
        (lambda law: law.copies(2.5), "whole number"),
        (lambda law: law * 1e-60, "size of a factor"),
        (lambda law: (law * 1e-20 + law) * 1e-20, "size of a factor"),
        (lambda law: (2 * law.copies(10**5)).copies(10**5), "copies of copies"),
        (lambda law: reduce(lambda x, _: law + 0.9 * x, range(60), law), "nested 100 deep"),
        (lambda law: reduce(lambda x, _: mixture([(0.5, x), (0.5, -x)]), range(30), law), "parts"),
        (lambda law: mixture([(0.5, law), (0.4, law)]), "sum to 0.9"),
        (lambda law: mixture([(-1, law), (2, law)]), "a weight"),
        (lambda law: mixture([law]), "pairs"),
        (lambda _: returnci.distribution({"model": "peak_control"}, gamma=1), "its own policy"),
    ],
)
def test_bad_arguments_are_refused(use, words):
    with pytest.raises(InputError, match=words):
        use(coin())
