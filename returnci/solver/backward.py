"""Backward induction: the best mean over a finite horizon, beside that of a stationary policy."""

import numpy as np

from returnci.numerics.segments import Floats, Ints
from returnci.solver.choices import Choices

_STEP_COST, _MOST_WORK = 10_000, 1e7  # Speed only: a step's fixed cost, and the most to spend.


def means(choices: Choices, rows: Ints, gamma: float, steps: int) -> tuple[Floats, Floats] | None:
    """By state, the mean of always taking `rows` and the best mean. None if that would be dear."""
    if steps * (_STEP_COST + choices.matrix.nnz) > _MOST_WORK:
        return None
    own = best = np.zeros(len(choices.finished))
    for _ in range(steps):
        before = own, best
        own = choices.worth(own, gamma)[rows]
        best = np.maximum.reduceat(choices.worth(best, gamma), choices.first[:-1])
        if (best == before[1]).all() and (own == before[0]).all():
            break
    return own, best
