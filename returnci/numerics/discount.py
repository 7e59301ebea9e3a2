"""What the discount adds up to, and when it fades."""

import math

from returnci.numerics.segments import EPS

STEPS_ERROR = 16 * EPS  # Validity: twice the error of `discounted_steps` and a few products.


def discounted_steps(gamma: float, horizon: float) -> float:
    """The sum of gamma^t over t < horizon."""
    if gamma == 1:
        return float(horizon)
    return -math.expm1(horizon * math.log(gamma)) / (1 - gamma)


def fading_steps(gamma: float, level: float, size: float = 1.0) -> int:
    """The first step t >= 1 at which size * gamma^t is down to the level, for gamma < 1."""
    return max(1, math.ceil((math.log(level) - math.log(size)) / math.log(gamma)))
