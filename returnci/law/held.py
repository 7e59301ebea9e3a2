"""Holding a discount exp(-b t) fixed over pieces of time, and what that changes.

Each piece holds its mean discount. The change is then E = integral of w(t) dR, where w has mean 0
on each piece, |w| <= exp(-b t) b h / 2 on one of length h, and its integral W is at most
exp(-b t) b h^2 / 8 in size. Each of two bounds on E exp(u E) is an exponential of real matrices.

- Where jumps are few, E is the sum over the jumps of w times the reward, less W times the change
  in the income.
- Where they are many, their effects cancel. Taking out a potential leaves a martingale and a drift
  that only slow jumps change, and that drift is treated as the income was. If psi is the rate at
  which exp(2 u E) grows, Cauchy and Schwarz give (E exp(u E))^2 <= E exp(integral of psi dt).
"""

import math
from collections.abc import Sequence

import numpy as np

from returnci.core.allowances import allowance
from returnci.law.flow import Flow
from returnci.law.motion import Leg, Pieces
from returnci.law.timed import TimedTransform
from returnci.model.rates import Regime
from returnci.numerics import segments
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import Work

# Speed and width only: in units of 1 / b, the times between which the pieces have one length.
_EDGES = np.append(np.arange(0, 3, 0.3), np.geomspace(3, 60, 12))
# The same: the tilts that are tried, as shares of the least that could prove the bound aimed at.
_TILTS = np.append(np.geomspace(1e-7, 0.3, 9), np.geomspace(1, 16, 7))
_ROUNDED = 256 * EPS  # Validity: the relative error of a held discount that is above 1e-26.


def spans(regimes: Sequence[Regime], horizon: float, decay: float) -> Pieces:
    edges = np.union1d([each.begin for each in regimes], _EDGES / decay if decay else [])
    return Pieces.between(np.append(edges[edges < horizon], horizon), regimes)


def divided(parts: Pieces, decay: float, first: float) -> tuple[Pieces, Floats]:
    """Pieces that are at first this long, and their length in each part.

    The cheapest lengths grow as about exp(b t / 2).
    """
    counts = np.ceil(parts.length / first * np.exp(-decay * parts.begin / 2))
    counts = np.where(decay * parts.begin > 0.99 * _EDGES[-1], 1, counts).astype(np.intp)
    lengths, bounds = parts.length / counts, segments.boundaries(counts)
    owner = segments.owners(bounds)
    begins = parts.begin[owner] + lengths[owner] * (np.arange(len(owner)) - bounds[owner])
    return Pieces(parts.regime[owner], begins, lengths[owner]), lengths


def change(
    whole: TimedTransform,
    drift: Floats | None,
    lengths: Floats,
    aim: float,
    risk: float,
    work: Work,
) -> float:
    """A bound on |E| that fails with probability at most `risk`, and is tight if it is near `aim`.

    Each of the transform's pieces is to be divided into these lengths. All its jumps must be
    weighted. With a `drift` by state, the bound is that for many jumps.
    """
    decay, parts, timeline = whole.decay, whole.pieces, whole.timeline
    log = (1 + (drift is not None)) * math.log(allowance("held: both signs", 2, 1) / risk)
    tilts, discount = _TILTS * log / aim, np.exp(-decay * parts.begin) + 1e-300
    most = allowance("held: the discount within a piece", np.minimum(decay * lengths / 2, 1.0))
    integral = allowance("held: a change of income", most * np.minimum(lengths / 4, 1 / decay))
    most, integral = discount * (most + _ROUNDED), discount * integral
    flow, largest = Flow(whole.start[timeline.states], len(tilts), False, work), 0.0
    for batch in timeline.batches(parts, flow):
        table, row, added, income = whole.earned(motion := batch.motion)
        u, largest = np.outer(most[batch.at], tilts[flow.alive]), max(largest, np.abs(income).max())
        with np.errstate(all="ignore"):
            sides = []
            for sign in (-1, 1):
                factors, errors = whole.real_factors(table.times(sign), u, work)
                sides.append(
                    (factors * (1 + errors))[..., row] * np.exp(sign * u[..., None] * added)
                )
            level = income if drift is None else drift[timeline.states]
            changes = np.abs(level[motion.target] - level[motion.source])
            changes = np.outer(integral[batch.at], tilts[flow.alive])[..., None] * changes
            if drift is None:
                flow.through(batch, np.maximum(*sides) * np.exp(changes), 1e-12)
            else:
                flow.through(
                    batch, gain=_growth(batch, sides, changes, u[..., None] * (income - level))
                )
    sums, scales = flow.total()
    ends = (np.log(sums) + scales + 2 * flow.slack + log) / tilts[flow.alive]
    rounding = 4 * _ROUNDED * largest * float(discount @ np.minimum(parts.length, 1 / decay))
    return max(float(ends.min(initial=math.inf)), 0.0) * (1 + 1e-9) + rounding


def _growth(batch: Leg, sides: list[Floats], changes: Floats, flowing: Floats) -> Floats:
    """By piece, tilt and state, the greatest psi. It is convex in w and W, so a corner has it."""
    motion, rate = batch.motion, batch.motion.rate[batch.rows, None]
    corners = []
    for sign, side in zip((-1, 1), sides, strict=True):
        for way in (-1, 1):
            jumps = (rate * (side * np.exp(way * changes) - 1)).reshape(flowing[..., 0].size, -1)
            corners.append((motion.leaving @ jumps.T).T.reshape(flowing.shape) + sign * flowing)
    size = motion.exit[batch.rows, None] + np.abs(corners).max(axis=0) + np.abs(flowing)
    return np.asarray(np.max(corners, axis=0) + 8 * motion.error(dense=False) * size)
