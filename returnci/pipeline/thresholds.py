"""Bounds on the probability that the return falls below each of the question's thresholds."""

from collections.abc import Sequence

from returnci.bounds.tails import Tails
from returnci.core.errors import listing
from returnci.core.results import Threshold


def thresholds(tails: Tails, points: Sequence[float]) -> tuple[tuple[Threshold, ...], list[str]]:
    """Also gives notes on those that are looser than the tolerance."""
    chances = list(zip(points, tails.probabilities(-1, points), strict=True))
    notes = []
    for starved in (True, False):
        if loose := [x for x, each in chances if not each.met and each.starved == starved]:
            notes.append(
                f"The bounds on P(R < x) hold, but did not reach the tolerance at "
                f"{listing(loose)}. {tails.shortfall(starved)}"
            )
    found = (Threshold(x, each.bounds.low, each.bounds.high, tails.about) for x, each in chances)
    return tuple(found), notes
