"""Random rewards as so many outcomes, each of which pays an end of a bin."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from returnci.core.allowances import padded
from returnci.model.mdp import MDP
from returnci.model.outcomes import check_size
from returnci.model.rewards import RandomRewards
from returnci.model.sealed import changed
from returnci.model.variates import Variate
from returnci.numerics import segments
from returnci.numerics.segments import EPS, Floats

_TAIL_ERROR = 1e-11  # Validity: more than the relative error of a variate's tail.
_POINTS, _LARGEST = 8192, 1e60  # Width only: the places that edges are chosen from, and their end.

Lottery = tuple[Floats, Floats]  # chances and amounts


def _beyond(variate: Variate, rarity: float, fine: float) -> float:
    """A bound on the mean of |Y| + fine, over the draws outside the `likely` ends."""
    (low, high), chance = variate.likely(rarity), 2 * math.exp(-rarity)
    if (low, high) == variate.ends:
        return 0.0
    if variate.heavy:
        return 2 * variate.heavy(high)[2] + chance * (high + fine)
    mean, variance = variate.moments
    return math.sqrt(variance * chance) + chance * (mean + fine)


def _edges(variate: Variate, count: int, rarity: float) -> Floats:
    """Widths in proportion to 1 / sqrt(density) lose least."""
    low, high = variate.likely(rarity)
    steps = np.union1d(np.linspace(0, 1, _POINTS), np.geomspace(1e-6 / max(high, 1), 1, _POINTS))
    x = low + (high - low) * steps
    if variate.counts:
        x = np.unique(np.append(np.floor(x), math.ceil(high)))
    inner = x[:-1]
    if len(inner) > count:
        lost = np.cumsum(np.sqrt(np.abs(np.diff(variate.above(x))) * np.diff(x)))
        inner = x[np.unique(np.searchsorted(lost, np.arange(1, count) / count * lost[-1]))]
    return np.concatenate([x[:1], inner, x[-1:]])


def lotteries(
    table: RandomRewards, way: int, count: int, fine: float, allowed: float
) -> tuple[list[Lottery], float]:
    """Each reward, rounded up (way 1) or down (-1) unless its draw lies beyond all the bins.

    Also a bound on the mean of |reward| + fine over such draws, which is `allowed` if it can be.
    """
    found, most = [(np.ones(1), shift) for shift in table.shift[:, None]], 0.0
    for variate, rows in table.groups():
        size, rarity = float(np.abs(table.scale[rows]).max()), 4.0
        own = (fine + float(np.abs(table.shift[rows]).max())) / size
        while (beyond := size * _beyond(variate, rarity, own)) > allowed:
            if rarity > 500 or variate.likely(1.1 * rarity)[1] > _LARGEST:
                break
            rarity *= 1.1
        edges, most = _edges(variate, count, rarity), max(most, beyond)
        tail = np.minimum.accumulate(variate.above(edges[1:-1]))
        lows = np.append(edges[0], edges[1:-1] + variate.counts)
        for row in rows.tolist():
            shift, scale = table.shift[row], table.scale[row]
            up = way if scale > 0 else -way
            moved = np.minimum(padded("bins: the error of a tail", tail, up, _TAIL_ERROR), 1)
            chance, draw = -np.diff([1, *moved, 0]), scale * (edges[1:] if up > 0 else lows)
            rounding = 2 * EPS * (abs(shift) + np.abs(draw))
            paid = padded("bins: rounding of an end", shift + draw, way, absolute=rounding)
            found[row] = chance[chance > 0], paid[chance > 0]
    return found, most


def split(numbered: MDP, parts: list[Lottery]) -> MDP:
    """From an opened model, the ordinary one with these outcomes for each row of its table."""
    first = segments.boundaries(np.array([len(chance) for chance, _ in parts]))
    chance, paid = map(np.concatenate, zip(*parts, strict=True))

    def change(phase: MDP) -> dict[str, Any]:
        rows = phase.reward.astype(np.intp)
        check_size(outcomes=int(np.diff(first)[rows].sum()))
        entries, packed = segments.select(rows, first)
        old, tiny = segments.owners(packed), np.finfo(float).tiny
        return {
            "first_outcome": packed[phase.first_outcome],
            "probability": np.maximum(phase.probability[old] * chance[entries], tiny),
            "reward": paid[entries],
            "next_state": phase.next_state[old],
            "terminated": phase.terminated[old],
        }

    final = numbered.final_reward
    final = None if final is None else paid[first[final.astype(np.intp)]]
    return replace(changed(numbered, change), final_reward=final)
