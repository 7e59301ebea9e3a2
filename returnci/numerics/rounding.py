"""One formula for each kind of rounding. Validity rests on all of them.

An operation errs by at most EPS / 2 of its result. Each formula counts operations and at least
doubles the total, which covers products of errors. Underflow is paid for where it can arise.
"""

from typing import TypeVar

import numpy as np

from returnci.core.allowances import allowance
from returnci.numerics.segments import EPS, Floats

Size = TypeVar("Size", float, Floats)
UNDERFLOW = 1e-250  # Validity: each product loses under 1e-307, and there are far fewer than 1e57.


def sum_error(steps: Size) -> Size:
    """Of a sum of gamma^t r_t in any order, relative to the sum of its terms' sizes.

    A term meets fewer than `steps` products in its discount, one more, and then as many additions.
    """
    return 2 * (steps + 1) * EPS


def dot_error(terms: Size) -> Size:
    """Of a row's dot product and four more operations, relative to the sum of its terms' sizes."""
    return (terms + 4) * EPS


def outward(end: Size, sign: int, error: float) -> Size:
    """An upper (sign 1) or lower (sign -1) end, moved outward by a relative error. A 0 stays 0."""
    return end + sign * error * abs(end)


def sum_up(one: Floats | float, other: Floats | float) -> Floats:
    """Sums rounded up, and exact if floats hold them. Knuth's two-sum tells which fell short."""
    with np.errstate(invalid="ignore"):
        sums = np.add(one, other)
        part = sums - one
        short = (one - (sums - part)) + (other - part) > 0
    return np.where(allowance("rounding: a sum", short, False), np.nextafter(sums, np.inf), sums)


def affine_up(x: Floats | float, factor: Floats | float, offset: Floats | float) -> Floats:
    """factor * x + offset, rounded up. It is exact for a power of two, and for short numbers."""
    products, digits = np.multiply(x, factor), np.frexp(factor)[0]
    scaled = np.frexp(x)[0] * 2**26, digits * 2**26  # Two of 26 bits have a product of 52.
    short = (scaled[0] == np.rint(scaled[0])) & (scaled[1] == np.rint(scaled[1]))
    normal = np.abs(products) >= np.finfo(float).tiny
    exact = ((short | (abs(digits) == 0.5)) & normal) | np.isinf(x) | np.equal(x, 0)
    above = allowance("rounding: a product", np.nextafter(products, np.inf), unpaid=products)
    return sum_up(np.where(exact, products, above), offset)
