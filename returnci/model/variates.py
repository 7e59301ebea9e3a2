"""The named distributions with their location and scale taken out, as rewards draw them.

Each has a transform in closed form, or a density, or both. A density is that of a `place` y, the
log or the logit of the value, in which it is log-concave and analytic.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from returnci.core.allowances import allowance
from returnci.core.errors import InputError
from returnci.numerics.segments import EPS, Floats

_LEAST_SHAPE, _MOST_SDLOG = 0.1, 15  # Validity: past these, a likely draw or a moment overflows.
_EXCESS_ERROR = 1e-7  # Validity: far more than the relative error of a mean excess.


class Variate:
    low, high = 0.0, math.inf
    heavy = False  # whether its transform is infinite at every positive tilt

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and the variance. Either may be infinite."""
        raise NotImplementedError

    def likely(self, rarity: float) -> tuple[float, float]:
        """Two ends, each of which is passed with probability at most exp(-rarity)."""
        return self.low, self.high

    def above(self, x: Floats) -> Floats:
        """P(Y > x), for an x within the range."""
        raise NotImplementedError

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        raise NotImplementedError

    def log_transform(self, z: Any) -> tuple[Any, Any] | None:
        """log M(z) if it has a closed form, and a bound on the mean of |Y| at the tilt Re z."""
        return None


@dataclass(frozen=True)
class Gaussian(Variate):
    low, moments = -math.inf, (0.0, 1.0)

    def likely(self, rarity: float) -> tuple[float, float]:
        return -math.sqrt(2 * rarity), math.sqrt(2 * rarity)

    def above(self, x: Floats) -> Floats:
        return special.ndtr(-x)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.standard_normal(count)

    def log_transform(self, z: Any) -> tuple[Any, Any]:
        return z * z / 2, np.abs(z.real) + 1


@dataclass(frozen=True)
class Flat(Variate):
    high, moments = 1.0, (1 / 2, 1 / 12)

    def above(self, x: Floats) -> Floats:
        return 1 - x

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.random(count)

    def log_transform(self, z: Any) -> tuple[Any, Any]:
        left = np.where(z.real > 0, -z, z)
        ratio = np.divide(np.expm1(left), left, np.ones_like(z), where=np.abs(z) >= EPS)
        return np.log(ratio) + np.where(z.real > 0, z, 0), 1.0


@dataclass(frozen=True)
class Count(Variate):
    """Poisson's."""

    mean: float

    @property
    def moments(self) -> tuple[float, float]:
        return self.mean, self.mean

    def likely(self, rarity: float) -> tuple[float, float]:
        return _bernstein(self.mean, rarity)

    def above(self, x: Floats) -> Floats:
        return special.pdtrc(np.floor(x), self.mean)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.poisson(self.mean, count).astype(float)

    def log_transform(self, z: Any) -> tuple[Any, Any]:
        return self.mean * np.expm1(z), self.mean * np.exp(np.maximum(z.real, 0))


def _bernstein(mean: float, rarity: float) -> tuple[float, float]:
    """For a sub-gamma variable of scale 1 that is not negative, with this mean and variance."""
    radius = math.sqrt(2 * mean * rarity)
    return max(0.0, mean - radius), mean + radius + rarity


class Density(Variate):
    """By default the place is the log of the value."""

    @property
    def mode(self) -> float:
        raise NotImplementedError

    def log_density(self, y: Floats) -> tuple[Floats, Floats, float]:
        """It, its derivative, and the size of the constants in it."""
        raise NotImplementedError

    def curvature(self, y: Floats, radius: Floats) -> Floats:
        """A bound on its second derivative in a complex disc, of a radius below pi / 2."""
        raise NotImplementedError

    def value(self, y: Floats) -> Floats:
        return np.exp(y)

    def stretch(self, y: Floats, radius: Floats) -> Floats:
        """A bound on the derivative of `value` in such a disc."""
        return np.exp(y + radius)


@dataclass(frozen=True)
class Gamma(Density):
    shape: float

    @property
    def moments(self) -> tuple[float, float]:
        return self.shape, self.shape

    def likely(self, rarity: float) -> tuple[float, float]:
        return _bernstein(self.shape, rarity)

    def above(self, x: Floats) -> Floats:
        return special.gammaincc(self.shape, x)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.standard_gamma(self.shape, count)

    def log_transform(self, z: Any) -> tuple[Any, Any]:
        mean = np.where(z.real < 1, self.shape / (1 - z.real), np.inf)
        return -self.shape * np.log1p(-z), mean

    @property
    def mode(self) -> float:
        return math.log(self.shape)

    def log_density(self, y: Floats) -> tuple[Floats, Floats, float]:
        constant = math.lgamma(self.shape)
        return self.shape * y - np.exp(y) - constant, self.shape - np.exp(y), abs(constant)

    def curvature(self, y: Floats, radius: Floats) -> Floats:
        return np.exp(y + radius)


@dataclass(frozen=True)
class Odds(Density):
    """X / (1 - X), where X is beta. The log of that is the logit of X."""

    a: float
    b: float

    @property
    def mode(self) -> float:
        return math.log(self.a / self.b)

    def log_density(self, y: Floats) -> tuple[Floats, Floats, float]:
        a, b = self.a, self.b
        constants = np.array([math.lgamma(a + b), -math.lgamma(a), -math.lgamma(b)])
        logs = constants.sum() - a * np.logaddexp(0, -y) - b * np.logaddexp(0, y)
        return logs, a * special.expit(-y) - b * special.expit(y), float(np.abs(constants).sum())

    def curvature(self, y: Floats, radius: Floats) -> Floats:
        return (self.a + self.b) * _logistic_slope(y, radius)


def _logistic_slope(y: Floats, radius: Floats) -> Floats:
    """Its size at u + i v is 1 / (2 cosh u + 2 cos v)."""
    return 0.5 / (np.cosh(np.clip(np.abs(y) - radius, 0, 700)) + np.cos(radius))


class Beta(Odds):
    high = 1.0

    @property
    def moments(self) -> tuple[float, float]:
        total = self.a + self.b
        return self.a / total, self.a / total * self.b / total / (total + 1)

    def above(self, x: Floats) -> Floats:
        return special.betainc(self.b, self.a, 1 - x)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.beta(self.a, self.b, count)

    def value(self, y: Floats) -> Floats:
        return special.expit(y)

    def stretch(self, y: Floats, radius: Floats) -> Floats:
        return _logistic_slope(y, radius)


class Heavy(Density):
    heavy = True

    def limited(self, cap: float) -> tuple[float, float]:
        """The means of min(Y, cap) and of its square."""
        raise NotImplementedError

    def excess(self, cap: float) -> float:
        """The mean of max(Y - cap, 0)."""
        raise NotImplementedError


class Lomax(Odds, Heavy):
    """Its `a` is 1, and `b` is its shape."""

    @property
    def moments(self) -> tuple[float, float]:
        mean = self.excess(0.0)
        return mean, mean * mean * self.b / (self.b - 2) if self.b > 2 else math.inf

    def likely(self, rarity: float) -> tuple[float, float]:
        return 0.0, math.expm1(min(rarity / self.b, 700)) if rarity < 700 * self.b else math.inf

    def above(self, x: Floats) -> Floats:
        return np.exp(-self.b * np.log1p(x))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.pareto(self.b, count)

    def limited(self, cap: float) -> tuple[float, float]:
        log = math.log1p(cap)
        first, second = (log * float(special.exprel((k - self.b) * log)) for k in (1, 2))
        return first, 2 * (second - first)

    def excess(self, cap: float) -> float:
        return math.exp((1 - self.b) * math.log1p(cap)) / (self.b - 1) if self.b > 1 else math.inf


@dataclass(frozen=True)
class LogNormal(Heavy):
    sd: float
    mode = 0.0

    @property
    def moments(self) -> tuple[float, float]:
        return math.exp(self.sd**2 / 2), math.exp(self.sd**2) * math.expm1(self.sd**2)

    def likely(self, rarity: float) -> tuple[float, float]:
        log = self.sd * math.sqrt(2 * rarity)
        return math.exp(-log), math.exp(log) if log < 700 else math.inf

    def above(self, x: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return special.ndtr(-np.log(x) / self.sd)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.lognormal(0, self.sd, count)

    def log_density(self, y: Floats) -> tuple[Floats, Floats, float]:
        constant = math.log(self.sd * math.sqrt(2 * math.pi))
        return -((y / self.sd) ** 2) / 2 - constant, -y / self.sd**2, abs(constant)

    def curvature(self, y: Floats, radius: Floats) -> Floats:
        return np.full(len(y), self.sd**-2)

    def _partial(self, power: int, cap: float, sign: int) -> float:
        """The mean of Y^power over the draws below (sign -1) or above (1) the cap."""
        chance = special.log_ndtr(sign * (power * self.sd - math.log(cap) / self.sd))
        return math.exp((power * self.sd) ** 2 / 2 + chance)

    def limited(self, cap: float) -> tuple[float, float]:
        beyond = cap * self._partial(0, cap, 1)
        return self._partial(1, cap, -1) + beyond, self._partial(2, cap, -1) + cap * beyond

    def excess(self, cap: float) -> float:
        return max(0.0, self._partial(1, cap, 1) - cap * self._partial(0, cap, 1))


@dataclass(frozen=True)
class Cut(Variate):
    """What is left of a law without its draws above `cap`. With no `whole`, nothing is."""

    whole: Density | None = None
    cap: float = 0.0

    @property
    def moments(self) -> tuple[float, float]:
        """Those before the cut. They only set a scale."""
        return self.whole.moments if self.whole else (0.0, 0.0)


@dataclass(frozen=True)
class Capped(Variate):
    """A draw above `cap` counts as `high`."""

    whole: Heavy
    cap: float
    high: float

    @staticmethod
    def of(whole: Heavy, cap: float, collapse: bool) -> tuple["Capped", float]:
        """Such draws count as the cap or, to `collapse` them, as their mean. Also their excess."""
        cap = max(cap, whole.likely(math.log(2))[1])
        excess, chance = whole.excess(cap), float(whole.above(np.array(cap)))
        error = allowance("rewards: rounding of the mean excess", _EXCESS_ERROR)
        high = cap + excess * (1 - error) / chance if collapse and chance > EPS**4 else cap
        return Capped(whole, cap, high), excess * (1 + error)

    @property
    def moments(self) -> tuple[float, float]:
        mean, square = self.whole.limited(self.cap)
        gain = float(self.whole.above(np.array(self.cap))) * (self.high - self.cap)
        mean, square = mean + gain, square + gain * (self.high + self.cap)
        return mean, max(square - mean * mean, EPS * square)

    def likely(self, rarity: float) -> tuple[float, float]:
        low, high = self.whole.likely(rarity)
        return low, high if high <= self.cap else self.high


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
    match family:
        case "normal":
            return first, second, Gaussian()
        case "uniform":
            return first, second - first, Flat()
        case "poisson":
            return 0.0, float(first > 0), Count(first)
        case "exponential":
            return 0.0, first, Gamma(1.0)
        case "gamma":
            return 0.0, second, Gamma(first)
        case "beta":
            return 0.0, 1.0, Beta(first, second)
        case "lomax":
            return 0.0, second, Lomax(1.0, first)
    return 0.0, math.exp(first), LogNormal(second)
