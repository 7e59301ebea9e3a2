"""One formula for each kind of rounding. Validity rests on all of them.

An operation errs by at most EPS / 2 of its result. Each formula counts operations and at least
doubles the total, which covers products of errors. Underflow is paid for where it can arise.
"""

from typing import TypeVar

from returnci.numerics.segments import EPS, Floats

Size = TypeVar("Size", float, Floats)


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
