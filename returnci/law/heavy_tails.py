"""Returns made of rewards whose tails are too heavy for a transform, or even for a mean.

docs/derivations/random-rewards.md has the derivations.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from returnci.core.allowances import allowance, padded
from returnci.law.transform import Accuracy, Law, Surrogate
from returnci.numerics.segments import EPS
from returnci.numerics.work import Work

_CUT_TRIES = 40  # Width only: the most tries at a cut.
# Width only: chances for a run that is cut to end low, by that reward itself and by the others.
UNLUCKY, _LUCK = 1e-5, np.geomspace(1e-5, 0.5, 8)
_CAP_ERROR = 1e-9  # Validity: more than the relative error of a cap, and of the losses within it.


def remarks(law: Law) -> list[str]:
    """Which moments the rewards make infinite. No run may earn for ever."""
    held = "Quantiles and probabilities hold all the same."
    if math.isfinite(law.mean):
        why = "The variance of the return is infinite, since a lomax has a shape of at most 2."
        return [f"{why} {held}"] if math.isinf(law.std) else []
    fault = "is infinite, as is the CVaR on that side"
    if math.isnan(law.mean):
        fault = "does not exist, and the CVaR on each side is infinite"
    return [f"The mean of the return {fault}, since a lomax has a shape of at most 1. {held}"]


def without_far(
    make: Callable[[float], Surrogate],
    losses: Callable[[float], float],
    accuracy: Accuracy,
    work: Work,
) -> Surrogate | None:
    """A surrogate without the runs that have a huge reward. None if rounding hides their chance.

    `make(cap)` leaves out runs with a discounted reward above the cap. Except with probability
    u + `UNLUCKY`, such a run's X is at least the cap less `losses(u)`.
    """
    cap, allowed = accuracy.far, min(accuracy.rare, 1.0) / 2
    for _ in range(_CUT_TRIES):
        found = make(cap)
        (kept,), (error,) = found.transform.cumulants(np.zeros(1), work)
        error = allowance("heavy: the error of the chance of a cut", error + 4 * EPS)
        if not (2 * error + found.unfinished < allowed / 2 and work.left > 0):
            return None
        if (most := -math.expm1(kept - error)) <= allowed:
            break
        cap *= max(1.5, (most / allowed) ** 0.4)
    else:
        return None
    other = allowance("heavy: runs left out for another reason", found.unfinished)
    least = max(0.0, -math.expm1(kept + error) - other)
    chances = least * (1 - allowance("heavy: a cut run's bad luck", _LUCK + UNLUCKY, 0 * _LUCK))
    lost = allowance(
        "heavy: the losses of a cut run", np.array(list(map(losses, _LUCK))), 0 * _LUCK
    )
    floors = padded("heavy: rounding of the cap", cap, -1, _CAP_ERROR) - lost  # That may be inf.
    floors = np.maximum.accumulate(floors)  # What holds with less bad luck holds with more.
    cut = allowance("heavy: the runs that are cut", most)
    steps = np.append(chances, 0.0)  # The floors rise, and the chances fall.
    return replace(found, cut=cut, cut_above=lambda x: steps[np.searchsorted(floors, x, "right")])
