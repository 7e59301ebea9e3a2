"""When a list of numbers counts as a distribution."""

import numpy as np

from returnci.numerics.segments import Floats, Ints, Mask

_FLOAT_ROUNDING = 1e-6  # Wording only: a smaller gap is the rounding of float32, and gets no note.

# How far below 0 a sum such as 1 - 0.8 - 0.2 is taken to fall by rounding, in double and in single
# precision. These decide only what is refused: the row is renormalised like any other.
_DOUBLE_RESIDUE, _SINGLE_RESIDUE = 1e-12, 5e-7


def without_residue(probability: Floats) -> Floats:
    """With 0 in place of each entry that is negative only by rounding."""
    if not probability.min(initial=0) < 0:
        return probability
    small = np.clip(probability, -1, 0)
    allowed = np.where(small.astype(np.float32) == small, _SINGLE_RESIDUE, _DOUBLE_RESIDUE)
    return np.where((probability < 0) & (probability >= -allowed), 0.0, probability)


def invalid(probability: Floats) -> Mask:
    return ~(np.isfinite(probability) & (probability >= 0))


def misses_one(total: Floats, count: Ints) -> Mask:
    """Whether a sum is further from 1 than rounding its terms to four decimals explains.

    The cap keeps a long row from hiding a missing outcome of probability 0.001.
    """
    return np.abs(total - 1) > np.minimum(5e-5 * count + 1e-12, 9e-4)


def rescaling_notes(total: Floats, what: str) -> tuple[str, ...]:
    """Say so if sums that were accepted and rescaled were off by more than float rounding."""
    gap = float(np.abs(total - 1).max(initial=0))
    if gap <= _FLOAT_ROUNDING:
        return ()
    return (f"{what} missed a sum of 1 by up to {gap:.2g} and were renormalised.",)
