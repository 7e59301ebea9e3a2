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
from dataclasses import replace

import numpy as np

from returnci.core.allowances import allowance
from returnci.law.flow import Flow
from returnci.law.motion import Leg
from returnci.law.timed import TimedTransform
from returnci.model import rate_moments
from returnci.numerics import segments
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import Work

# Speed and width only: in units of 1 / b, the times between which the pieces have one length.
EDGES = np.append(np.arange(0, 3, 0.3), np.geomspace(3, 60, 12))
# The same: the tilts that are tried, as shares of the least that could prove the bound aimed at.
_TILTS = np.append(np.geomspace(1e-7, 0.3, 9), np.geomspace(1, 16, 7))
# The same: the most pieces and tries, and the frequencies that must stay affordable.
_MOST_PIECES, _MOST_TRIES, FREQUENCIES = 50_000, 20, 300
_ROUNDED = 256 * EPS  # Validity: the relative error of a held discount that is above 1e-26.


def in_pieces(
    whole: TimedTransform, allowed: float, risk: float, work: Work
) -> tuple[TimedTransform, float]:
    """With pieces so short that |E| is about what is allowed, and a bound on it at this risk."""
    decay, edges = whole.decay, whole.timeline.edges
    coarse = replace(whole, timeline=replace(whole.timeline, every=True))
    first, ways = min(0.1 / decay, float(np.diff(edges).max())), [False, True]  # many jumps or not
    for _ in range(_MOST_TRIES):
        # Pieces are at first this long. The cheapest lengths grow as about exp(b t / 2).
        counts = np.ceil(np.diff(edges) / first * np.exp(-decay * edges[:-1] / 2))
        counts[decay * edges[:-1] > 0.99 * EDGES[-1]] = 1
        bounds = segments.boundaries(counts.astype(np.intp))
        finer = np.interp(np.arange(bounds[-1] + 1), bounds, edges)
        lengths = segments.maxima(np.diff(finer), bounds)
        smooth, drift = _smoothed(coarse, 0.25 / first) if True in ways else (coarse, None)
        own = (coarse, None), (smooth, drift)
        changes = {many: change(*own[many], lengths, allowed, risk, work) for many in ways}
        many = min(ways, key=lambda way: changes[way] * (1 + way))
        found, bound = smooth if many else whole, changes[many]
        found = replace(found, timeline=replace(found.timeline, edges=finer))
        ways = [way for way in ways if changes[way] <= 100 * bound]
        # Where jumps are many, most frequencies die out at once.
        room = min(work.left / found.cost(FREQUENCIES // (1 + 3 * many)), _MOST_PIECES / bounds[-1])
        if bound <= allowed or room < 1.3:
            break
        first /= min(1.2 * (bound / allowed) ** 0.6, 8, room)
    return found, bound


def _smoothed(whole: TimedTransform, speed: float) -> tuple[TimedTransform, Floats]:
    """With a potential, and the drift that it leaves: the mean rate of earning a short time later.

    Any potential and any drift would be valid.
    """
    chain, decay, time = whole.chain, whole.decay, whole.timeline.edges[-1]
    regime = max(chain.spans(time), key=lambda span: span[1] - span[0].begin)[0]
    drift, h = np.nan_to_num(chain.earning(regime), posinf=0, neginf=0), np.zeros(chain.size)
    for _ in range(3):
        values = rate_moments.totals(regime, drift, decay + speed, regime.finished).values
        h, drift = h + values, speed * values
    digits = 50 - math.frexp(np.abs(h).max())[1]  # On one grid, its differences are exact.
    h = np.ldexp(np.rint(np.ldexp(h, digits)), -digits)
    return replace(whole, potential=h, last=whole.last - math.exp(-decay * time) * h), drift


def change(
    whole: TimedTransform,
    drift: Floats | None,
    lengths: Floats,
    aim: float,
    risk: float,
    work: Work,
) -> float:
    """A bound on |E| that fails with probability at most `risk`, and is tight if it is near `aim`.

    Each of the transform's pieces is to be divided into ones of at most these lengths. All its
    jumps must be weighted. With a `drift` by state, the bound is that for many jumps.
    """
    decay, edges, kept = whole.decay, whole.timeline.edges, whole.timeline.kept
    log = (1 + (drift is not None)) * math.log(allowance("held: both signs", 2, 1) / risk)
    tilts, discount = _TILTS * log / aim, np.exp(-decay * edges[:-1]) + 1e-300
    most = allowance("held: the discount within a piece", np.minimum(decay * lengths / 2, 1.0))
    integral = allowance("held: a change of income", most * np.minimum(lengths / 4, 1 / decay))
    most, integral = discount * (most + _ROUNDED), discount * integral
    flow, largest = Flow(whole.chain.start[kept], len(tilts), False, work), 0.0
    for batch in whole.timeline.batches(flow):
        motion, u = batch.motion, np.outer(most[batch.at], tilts[flow.alive])
        income = whole.income(motion)
        level, largest = income if drift is None else drift[kept], max(largest, abs(income).max())
        changes = np.abs(level[motion.target] - level[motion.source])
        changes = np.outer(integral[batch.at], tilts[flow.alive])[..., None] * changes
        with np.errstate(all="ignore"):
            found = (whole.factors(motion, sign, u, 0.0, range(1), work) for sign in (-1, 1))
            sides = [factors * (1 + errors) for factors, errors in found]
            if drift is None:
                flow.through(batch, np.maximum(*sides) * np.exp(changes), 1e-12)
            else:
                psi = _growth(batch, sides, changes, u[..., None] * (income - level))
                flow.through(batch, gain=psi)
    sums, scales = flow.total()
    ends = (np.log(sums) + scales + 2 * flow.slack + log) / tilts[flow.alive]
    rounding = 4 * _ROUNDED * largest * float(discount @ np.minimum(np.diff(edges), 1 / decay))
    return max(float(ends.min(initial=math.inf)), 0.0) * (1 + 1e-9) + rounding


def _growth(batch: Leg, sides: list[Floats], changes: Floats, flowing: Floats) -> Floats:
    """By piece, tilt and state, the greatest psi. It is convex in w and W, so a corner has it."""
    motion, rate = batch.motion, batch.motion.rate[batch.rows, None]
    corners = [
        motion.leaving(rate * (side * np.exp(way * changes) - 1)) + sign * flowing
        for sign, side in zip((-1, 1), sides, strict=True)
        for way in (-1, 1)
    ]
    size = motion.exit[batch.rows, None] + np.abs(corners).max(axis=0) + np.abs(flowing)
    return np.asarray(np.max(corners, axis=0) + 8 * motion.error(dense=False) * size)
