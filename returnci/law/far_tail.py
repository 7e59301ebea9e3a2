"""What bounds a tail beyond the last step of an envelope."""

import math

import numpy as np

from returnci.law.cumulants import Cumulants
from returnci.law.envelope import Envelope
from returnci.law.transform import Accuracy, Law
from returnci.numerics.segments import Floats
from returnci.numerics.work import Work, too_long

DEPTH = 1e-6  # Width only: a ladder is made to be tight down to this share of its level.
_RUNGS = 1.5 ** -np.arange(120)  # Width only: its levels, as shares of the first.
# Validity: margins on a computed standard deviation, as a factor, and on a computed mean, as a
# share of its size. Both moments are good to many more digits, or else the model is refused.
_STD_MARGIN, _MEAN_MARGIN = 2.0, 1e-6


def ladder(law: Law, sign: int, level: float, shift: float, work: Work) -> Envelope:
    """Chernoff's ends from this level down. Raises OverBudget if a pass is too dear."""
    stand_in = law.stand_in(sign, Accuracy(shift, DEPTH * level), work)
    if stand_in.transform.cost(17) > work.left:
        raise too_long("more")
    top = law.range.high if sign > 0 else -law.range.low
    guess = math.sqrt(-2 * math.log(level / 10)) / max(law.std, 1e-180)
    table = Cumulants(stand_in, top - stand_in.shift.low, guess, work)
    table.best_end(level)
    levels = level * _RUNGS
    ends = np.array([table.end(each) for each in levels.tolist()])
    known = np.isfinite(ends)
    return stand_in.envelope(ends[known], np.zeros(known.sum()), levels[known])


def overshoot(law: Law, sign: int, x: Floats, chance: Floats) -> Floats:
    """A bound on E max(sign R - x, 0), given P(sign R > x) <= chance, by Cauchy and Schwarz.

    It is for a return with no greatest value, some of whose runs no transform has followed.
    """
    spread = _STD_MARGIN * law.std + _MEAN_MARGIN * abs(law.mean)
    return spread * np.sqrt(chance) + chance * np.maximum(sign * law.mean - x, 0)
