"""When a list of numbers counts as a distribution."""

import numpy as np

from returnci.mdp.segments import Floats, Ints, Mask

# A smaller gap is the rounding of float32, and not worth a note.
_FLOAT_ROUNDING = 1e-6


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
