"""A test of counts against the probabilities that they should follow."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

# Each likelihood ratio raises a false alarm with probability at most exp(-_SURPRISE), by Ville's
# inequality, however the rows were chosen. No interval's level rests on it.
_SURPRISE = 25
# The alternatives are Dirichlet laws centred on the stated probabilities, from far to near. They
# decide only what is noticed.
_CONCENTRATIONS = np.array([[0.3], [3.0], [30.0], [300.0]])


def misfit(
    rows: Mapping[Any, tuple[Counter[Any], Mapping[Any, float]]],
) -> tuple[Any, Any, str] | None:
    """If luck cannot explain one row's counts, or all rows' together: the worst row, its worst
    outcome, and how often that came. Every outcome counted must have a positive probability.
    """
    keys = [key for key, (counts, chances) in rows.items() if counts and len(chances) > 1]
    if not keys:
        return None
    entries = [(key, outcome) for key in keys for outcome in rows[key][1]]
    count = np.array([rows[key][0][outcome] for key, outcome in entries])
    chance = np.array([rows[key][1][outcome] for key, outcome in entries])
    row = np.repeat(np.arange(len(keys)), [len(rows[key][1]) for key in keys])
    first = np.flatnonzero(np.diff(row, prepend=-1))
    chance /= np.add.reduceat(chance, first)[row]
    tries = np.add.reduceat(count, first)
    prior = _CONCENTRATIONS * chance
    each = (
        scipy.special.gammaln(prior + count) - scipy.special.gammaln(prior) - count * np.log(chance)
    )
    ratios = np.add.reduceat(each, first, axis=1)
    ratios -= scipy.special.gammaln(_CONCENTRATIONS + tries) - scipy.special.gammaln(
        _CONCENTRATIONS
    )
    if not max(ratios.max(), ratios.sum(axis=1).max()) > _SURPRISE:
        return None
    worst = int(ratios.max(axis=0).argmax())
    excess = np.where(row == worst, count - tries[row] * chance, -math.inf)
    at = int(excess.argmax())
    how_often = f"{count[at]} times in {tries[worst]}, where it has probability {chance[at]:g}"
    return *entries[at], how_often
