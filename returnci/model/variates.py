"""The named distributions with their location and scale taken out, each as a record of formulas.

Each has a transform in closed form, or a density, or both.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from returnci.core.allowances import allowance
from returnci.core.errors import InputError
from returnci.numerics.segments import EPS, Floats

_LEAST_SHAPE, _MOST_SDLOG = 0.1, 15  # Validity: past these, a likely draw or a moment overflows.
_EXCESS_ERROR = 1e-7  # Validity: far more than the relative error of a mean excess.
PHANTOM = 1e-280  # Validity: the chance of a low draw that is added, so that no log is -inf.

Pair = tuple[float, float]
InDisc = Callable[[Floats, Floats], Floats]  # a bound within a radius, below pi / 2, of a real y


def _exp_size(y: Floats, radius: Floats) -> Floats:
    return np.exp(y + radius)


@dataclass(frozen=True, eq=False)
class Density:
    """That of y, the log or the logit of the value, in which it is log-concave and analytic."""

    mode: float
    log: Callable[[Floats], Floats]
    constants: float  # the size of those in `log`
    slope: Callable[[Floats], Floats]  # the derivative of `log`
    curvature: InDisc  # on its second derivative
    value: Callable[[Any], Any] = np.exp
    stretch: InDisc = _exp_size  # on the derivative of `value`


@dataclass(frozen=True)
class Recipe:
    """Formulas can be neither compared nor pickled, so the call that made them stands for them."""

    call: tuple[Callable[..., Any], tuple[Any, ...]]

    def __reduce__(self) -> Any:
        return self.call


@dataclass(frozen=True, eq=False)
class Variate(Recipe):
    moments: Pair  # the mean and the variance. Either may be infinite.
    likely: Callable[[float], Pair]  # ends that are each passed with a chance of exp(-it) at most
    above: Callable[[Any], Any]  # P(Y > x) before any cap, for an x within the ends
    sample: Callable[[np.random.Generator, int], Any]  # before any cap
    ends: Pair = (0.0, math.inf)
    counts: bool = False  # whether it is a whole number
    log_transform: Callable[[Any], Any] | None = None
    tilted_size: Callable[[Floats], Any] = np.ones_like  # at least the mean of |Y| at a real tilt
    density: Density | None = None
    # A heavy tail has no transform at any positive tilt. For a cap c, it has the means of
    # min(Y, c) and of its square, and that of max(Y - c, 0).
    heavy: Callable[[float], tuple[float, float, float]] | None = None
    cap: float = math.inf  # A draw above it counts as the upper end or, with none, is cut out.
    excess: float = 0.0  # If it so counts, a bound on the mean of what the draws had above the cap.


def _normal() -> Variate:
    return Variate(
        (_normal, ()),
        moments=(0.0, 1.0),
        likely=lambda rarity: (-math.sqrt(2 * rarity), math.sqrt(2 * rarity)),
        above=lambda x: special.ndtr(-x),
        sample=lambda rng, count: rng.standard_normal(count),
        ends=(-math.inf, math.inf),
        log_transform=lambda z: z * z / 2,
        tilted_size=lambda tilt: np.abs(tilt) + 1,
    )


def _uniform() -> Variate:
    def log_transform(z: Any) -> Any:
        left = np.where(z.real > 0, -z, z)
        ratio = np.divide(np.expm1(left), left, np.ones_like(z), where=np.abs(z) >= EPS)
        return np.log(ratio) + np.where(z.real > 0, z, 0)

    return Variate(
        (_uniform, ()),
        moments=(1 / 2, 1 / 12),
        likely=lambda _: (0.0, 1.0),
        above=lambda x: 1 - x,
        sample=lambda rng, count: rng.random(count),
        ends=(0.0, 1.0),
        log_transform=log_transform,
    )


def _bernstein(mean: float, rarity: float) -> Pair:
    """For a sub-gamma variable of scale 1 that is not negative, with this mean and variance."""
    radius = math.sqrt(2 * mean * rarity)
    return max(0.0, mean - radius), mean + radius + rarity


def _poisson(mean: float) -> Variate:
    return Variate(
        (_poisson, (mean,)),
        moments=(mean, mean),
        likely=partial(_bernstein, mean),
        above=lambda x: special.pdtrc(np.floor(x), mean),
        sample=lambda rng, count: rng.poisson(mean, count),
        counts=True,
        log_transform=lambda z: mean * np.expm1(z),
        tilted_size=lambda tilt: mean * np.exp(np.maximum(tilt, 0)),
    )


def _gamma(shape: float) -> Variate:
    constant = math.lgamma(shape)
    return Variate(
        (_gamma, (shape,)),
        moments=(shape, shape),
        likely=partial(_bernstein, shape),
        above=partial(special.gammaincc, shape),
        sample=lambda rng, count: rng.standard_gamma(shape, count),
        log_transform=lambda z: -shape * np.log1p(-z),
        tilted_size=lambda tilt: np.where(tilt < 1, shape / (1 - tilt), np.inf),
        density=Density(
            mode=math.log(shape),
            log=lambda y: shape * y - np.exp(y) - constant,
            constants=abs(constant),
            slope=lambda y: shape - np.exp(y),
            curvature=_exp_size,
        ),
    )


def _logistic_slope(y: Floats, radius: Floats) -> Floats:
    """Its size at u + i v is 1 / (2 cosh u + 2 cos v)."""
    return 0.5 / (np.cosh(np.clip(np.abs(y) - radius, 0, 700)) + np.cos(radius))


def _odds(a: float, b: float) -> Density:
    """That of X / (1 - X), where X is beta. The log of that is the logit of X."""
    constants = math.lgamma(a + b), -math.lgamma(a), -math.lgamma(b)
    return Density(
        mode=math.log(a / b),
        log=lambda y: sum(constants) - a * np.logaddexp(0, -y) - b * np.logaddexp(0, y),
        constants=sum(map(abs, constants)),
        slope=lambda y: a * special.expit(-y) - b * special.expit(y),
        curvature=lambda y, radius: (a + b) * _logistic_slope(y, radius),
    )


def _beta(a: float, b: float) -> Variate:
    return Variate(
        (_beta, (a, b)),
        moments=(a / (a + b), a / (a + b) * b / (a + b) / (a + b + 1)),
        likely=lambda _: (0.0, 1.0),
        above=lambda x: special.betainc(b, a, 1 - x),
        sample=lambda rng, count: rng.beta(a, b, count),
        ends=(0.0, 1.0),
        density=replace(_odds(a, b), value=special.expit, stretch=_logistic_slope),
    )


def _lomax(shape: float) -> Variate:
    def heavy(cap: float) -> tuple[float, float, float]:
        log = math.log1p(cap)
        first, second = (log * float(special.exprel((k - shape) * log)) for k in (1, 2))
        excess = math.exp((1 - shape) * log) / (shape - 1) if shape > 1 else math.inf
        return first, 2 * (second - first), excess

    mean = heavy(0.0)[2]
    return Variate(
        (_lomax, (shape,)),
        moments=(mean, mean * mean * shape / (shape - 2) if shape > 2 else math.inf),
        likely=lambda rarity: (0, math.expm1(rarity / shape) if rarity < 700 * shape else math.inf),
        above=lambda x: np.exp(-shape * np.log1p(x)),
        sample=lambda rng, count: rng.pareto(shape, count),
        density=_odds(1.0, shape),
        heavy=heavy,
    )


def _lognormal(sd: float) -> Variate:
    def likely(rarity: float) -> Pair:
        log = sd * math.sqrt(2 * rarity)
        return math.exp(-log), math.exp(log) if log < 700 else math.inf

    def heavy(cap: float) -> tuple[float, float, float]:
        def part(power: int, sign: int) -> float:
            """The mean of Y^power over the draws below (sign -1) or above (1) the cap."""
            chance = special.log_ndtr(sign * (power * sd - math.log(cap) / sd))
            return math.exp((power * sd) ** 2 / 2 + chance)

        beyond = cap * part(0, 1)
        return part(1, -1) + beyond, part(2, -1) + cap * beyond, max(0.0, part(1, 1) - beyond)

    constant = math.log(sd * math.sqrt(2 * math.pi))
    return Variate(
        (_lognormal, (sd,)),
        moments=(math.exp(sd**2 / 2), math.exp(sd**2) * math.expm1(sd**2)),
        likely=likely,
        above=lambda x: special.ndtr(-special.xlogy(1, x) / sd),
        sample=lambda rng, count: rng.lognormal(0, sd, count),
        density=Density(
            mode=0.0,
            log=lambda y: -((y / sd) ** 2) / 2 - constant,
            constants=abs(constant),
            slope=lambda y: -y / sd**2,
            curvature=lambda y, _: np.full(len(y), sd**-2),
        ),
        heavy=heavy,
    )


def cut(whole: Variate, cap: float) -> Variate:
    """Without the draws above a cap. Its moments, which only set a scale, stay as they were."""
    return replace(whole, call=(cut, (whole, cap)), log_transform=None, heavy=None, cap=cap)


def nothing() -> Variate:
    """What is left if every draw is cut out."""
    phantom = partial(np.full_like, fill_value=math.log(PHANTOM))
    return replace(_uniform(), call=(nothing, ()), log_transform=phantom)


def capped(whole: Variate, cap: float, collapse: bool) -> Variate:
    """Draws above the cap count as the cap or, to `collapse` them, as their mean."""
    assert whole.heavy
    cap = max(cap, whole.likely(math.log(2))[1])
    (mean, square, excess), chance = whole.heavy(cap), float(whole.above(cap))
    error = allowance("rewards: rounding of the mean excess", _EXCESS_ERROR)
    gain = excess * (1 - error) if collapse and chance > EPS**4 and excess < math.inf else 0.0
    top = cap + gain / chance if gain else cap
    mean, square = mean + gain, square + gain * (top + cap)

    def likely(rarity: float) -> Pair:
        low, high = whole.likely(rarity)
        return low, high if high <= cap else top

    return replace(
        cut(whole, cap),
        call=(capped, (whole, cap, collapse)),
        moments=(mean, max(square - mean * mean, EPS * square)),
        likely=likely,
        ends=(0.0, top),
        excess=excess * (1 + error),
    )


def standard(family: str, arguments: tuple[float, ...]) -> tuple[float, float, Variate]:
    """A location, a scale and the variate, from a family's canonical arguments."""
    first, second = arguments[0], arguments[-1]
    if family == "lomax" and first < _LEAST_SHAPE:
        raise InputError(f"a reward's lomax needs a shape of at least {_LEAST_SHAPE:g}.")
    if family == "lognormal" and (second > _MOST_SDLOG or abs(first) > 230):
        raise InputError(
            f"a reward's lognormal needs an sdlog of at most {_MOST_SDLOG}, and a meanlog of at "
            "most 230 in size. These describe the log; mean= and sd= describe the amount."
        )
    return _STANDARD[family](*arguments)


_STANDARD: dict[str, Callable[..., tuple[float, float, Variate]]] = {
    "normal": lambda mean, sd: (mean, sd, _normal()),
    "uniform": lambda low, high: (low, high - low, _uniform()),
    "poisson": lambda mean: (0.0, float(mean > 0), _poisson(mean)),
    "exponential": lambda mean: (0.0, mean, _gamma(1.0)),
    "gamma": lambda shape, scale: (0.0, scale, _gamma(shape)),
    "beta": lambda a, b: (0.0, 1.0, _beta(a, b)),
    "lomax": lambda shape, scale: (0.0, scale, _lomax(shape)),
    "lognormal": lambda meanlog, sdlog: (0.0, math.exp(meanlog), _lognormal(sdlog)),
}
