"""Bisection on whole arrays, for a bound that must end on the safe side."""

from collections.abc import Callable
from typing import Any

import numpy as np


def edge(
    holds: Callable[[Any], Any], inside: Any, outside: Any, halvings: int = 64, whole: bool = False
) -> Any:
    """`inside`, or a point toward `outside` at which something was seen to hold.

    It is as near as the halvings allow to where that stops. Only `whole` numbers may be tried.
    """
    for _ in range(halvings):
        middle = (inside + outside) // 2 if whole else (inside + outside) / 2
        if not np.any(between := (middle != inside) & (middle != outside)):
            break
        held = between & holds(middle)
        inside, outside = np.where(held, middle, inside), np.where(held, outside, middle)
    return inside
