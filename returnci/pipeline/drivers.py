"""How much of a return's variance comes from the parameters, and from which.

By the law of total variance it is that of the cases' means, which is the parameters' part, plus the
mean of their variances, which is that of chance. No guarantee rests on anything here.
"""

import math

import numpy as np

from returnci.core.results import Driver, Spread
from returnci.model.expressions import Valuation
from returnci.numerics.segments import Floats

# Accuracy only: a parameter with so few values is fitted at each. Any other gets a knot for so many
# draws, and at most so many knots.
_FEW, _PER_KNOT, _KNOTS = 30, 40, 12
_ROUNDING = 1e-12  # Wording only: means that differ by less than this share are the same.


def spread(valuation: Valuation, means: Floats, variances: Floats) -> Spread:
    """`means` and `variances` are those of the return in each case."""
    weights = valuation.weights
    if not np.isfinite([means, variances]).all():
        return Spread(math.nan, ())
    if np.ptp(means) <= _ROUNDING * np.abs(means).max():
        return Spread(0.0, ())
    apart = means - weights @ means
    between = float(weights @ apart**2)
    used = valuation.behind(valuation.used)
    names = [name for name in valuation.sources if name in used]
    shares = [_explained(valuation, name, apart) if len(names) > 1 else 1.0 for name in names]
    spelt = [valuation.used.get(name, name) for name in names]
    drivers = sorted(map(Driver, spelt, shares), key=lambda each: -each.share)
    return Spread(between / (between + float(weights @ variances)), tuple(drivers))


def _explained(valuation: Valuation, name: str, apart: Floats) -> float:
    """Sobol's first-order index: the share of the means' variance that this parameter predicts.

    The prediction is piecewise linear, and is exact with a knot at each value.
    """
    values, count = valuation.named[name], valuation.draws or valuation.count
    knots = np.unique(values)
    exact = len(knots) <= min(_FEW, count / 2)
    if not exact:
        levels = np.linspace(0, 1, np.clip(count // _PER_KNOT, 2, _KNOTS))
        knots = np.unique(np.quantile(values, levels))
    root = np.sqrt(valuation.weights)
    basis = np.column_stack([root * np.interp(values, knots, each) for each in np.eye(len(knots))])
    target = root * apart
    left = target - basis @ np.linalg.lstsq(basis, target)[0]
    unexplained = float(left @ left / (target @ target))
    # In a sample, each knot explains a little by luck.
    if (valuation.draws or (not exact and count > _FEW)) and count > len(knots):
        unexplained *= (count - 1) / (count - len(knots))
    return max(1 - unexplained, 0.0)
