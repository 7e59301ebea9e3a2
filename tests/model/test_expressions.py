"""Expressions follow the usual rules of arithmetic, and the distributions agree with scipy's."""

import math

import numpy as np
import pytest
from scipy import stats

from returnci.core.errors import InputError
from returnci.model.expressions import Valuation, parse

NAMED = {"lambda": 2.0, "exp": 3.0, "µ": 4.0, "p": np.array([0.25, 2.0])}
VALUES = Valuation(NAMED, np.full(2, 0.5), places=("scenario 1", "scenario 2"))
LEVELS = np.array([1e-9, 0.1, 0.5, 0.999])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *(("-2^2", -4), ("2*3^2", 18), ("2^3^2", 512), ("2^-1", 0.5), ("2**3", 8), ("8/4/2", 1)),
        *(("1-2-3", -4), ("1e3 + .5", 1000.5), ("(1 + 2) * 50%", 1.5), ("05 * 2", 10)),
        *(("lambda * µ", 8), ("EXP(exp)", math.exp(3)), ("log(sqrt(4))", math.log(2))),
        *(("min(p, 1)", [0.25, 1]), ("max(0,p, 1)", [1, 2]), ("normal_cdf(0)", 0.5)),
        *(("normal_cdf(normal_quantile(0))", 0), ("normal_quantile(0.975)", 1.959963984540054)),
    ],
)
def test_values(text, value):
    assert parse(text).value(VALUES) == pytest.approx(value, rel=1e-14)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        *(("", "whole"), ("2 p", "whole"), ("1 +", "whole"), ("p == 1", "whole"), ("1j", "whole")),
        *(("min(*p, 1)", "whole"), ("exp(**p)", "whole"), ("(p)(1)", "no function")),
        *(("p.real", "has '.'"), ("p[0]", r"has '\['"), ("open(p)", "no function")),
        *(("0,5 * p", "comma"), ("normal(1,000)", "comma"), ("min(p, 0,5)", "comma")),
        *(("lamda", "Did you mean 'lambda'"), ("inf", "not a parameter"), ("1e999", "large")),
        *(("1 / 0", "no finite"), ("9^9^9^9", "no finite"), ("log(1, 2)", r"Write log\(x\)")),
        ("sqrt(1 - p)", "no finite value in scenario 2, where p = 2"),
        *(("1+" * 500 + "1", "longer than"), ("-" * 999 + "1", "deep|whole")),
        *(("1+" * 400 + "1", "deep"), ("(" * 400 + "1" + ")" * 400, "whole")),
        *(("gamma(2, 5)", "unnamed"), ("exponential(2)", "unnamed"), ("beta(1, 2, 3)", "wrong")),
        *(("gamma(shape=2, sd=1)", "wrong"), ("normal(0, mean=1)", "wrong")),
        *(("normal(0, -1)", "sd above 0"), ("beta(mean=0.5, sd=0.6)", "no distribution")),
        *(("gamma(mean=1, sd=-1)", "no distribution"), ("uniform(p, 1)", "scenario 2")),
        *(("exp(normal(0, 1))", "scale and shift"), ("1 / beta(1, 1)", "scale and shift")),
        *(("beta(1, 1)^2", "scale and shift"), ("normal(beta(1, 1), 1)", "several")),
    ],
)
def test_refusals(text, problem):
    with pytest.raises(InputError, match=problem):
        parse(text).amount(VALUES)


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("beta(20,80)", stats.beta(20, 80)),
        ("beta(mean=0.5, sd=sqrt(1/20))", stats.beta(2, 2)),
        ("normal(1, sd=2)", stats.norm(1, 2)),
        ("uniform(-1, 3)", stats.uniform(-1, 4)),
        ("poisson(7)", stats.poisson(7)),
        ("gamma(scale=5, shape=2)", stats.gamma(2, scale=5)),
        ("gamma(shape=2, rate=5)", stats.gamma(2, scale=0.2)),
        ("gamma(mean=20, sd=10)", stats.gamma(4, scale=5)),
        ("lognormal(meanlog=1, sdlog=2)", stats.lognorm(2, scale=math.e)),
        ("lognormal(mean=exp(0.5), sd=sqrt(exp(2) - exp(1)))", stats.lognorm(1)),
        ("exponential(mean=4)", stats.expon(scale=4)),
        ("exponential(rate=4)", stats.expon(scale=0.25)),
        ("lomax(shape=2.5, scale=1500)", stats.lomax(2.5, scale=1500)),
    ],
)
def test_quantiles(text, law):
    assert parse(text).value(VALUES, lambda _: LEVELS) == pytest.approx(law.ppf(LEVELS), rel=1e-6)


def test_a_reward_is_scaled_and_shifted():
    found = parse("1e20 - (3 + gamma(shape=p, rate=4)) * lambda / 8").amount(VALUES)
    assert (found.family, found.scale, found.shift) == ("gamma", -0.25, 1e20)
    assert (found.arguments[0].tolist(), found.arguments[1]) == ([0.25, 2], 0.25)
    assert parse("2 * lambda").amount(VALUES).family is None
    with pytest.raises(InputError, match="cannot stand here"):
        parse("beta(1, 1)").value(VALUES)
