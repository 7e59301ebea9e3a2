"""The transforms of single rewards, with bounds on their errors.

A variate with no closed form is cut into bins, and each bin is integrated by Gauss's rule. The
integrand is analytic, so a bound on its size in a disc bounds the rule's error.
docs/derivations/random-rewards.md has the derivation.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft

from returnci.core.allowances import allowance
from returnci.law.transform import Complexes
from returnci.model.rewards import RandomRewards
from returnci.model.variates import PHANTOM, Density, Variate
from returnci.numerics import segments
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import OverBudget, Work

# Validity. The rule's nodes, and Bernstein's ellipse around a bin: its parameter, and its reach in
# half-widths. No bin is wider than the last number, which keeps that reach below pi / 2.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(20)
_RHO, _REACH, _WIDEST = 3.5, (3.5 + 1 / 3.5) / 2, 1.5
_RULE = 32 / 15 * _RHO ** (2 - 2 * len(_NODES)) / (_RHO**2 - 1)  # per unit of width and of size
_TERMS = 16  # Validity: of the series of exp(i x), for x up to pi / 4. The rest is below 5 EPS.
_MOST_BINS, _MOST_PARTS = 100_000, 16  # Speed and width only: in all, and of a bin in a round.
_PLACES = np.geomspace(1 / 16, 8192, 3000)  # The same: where the bins may end, in their widths.
_LARGEST = 1e260  # Width only: a variate whose bins would reach so far gets no transform.
_CALL_COST, _TERM_COST = 300_000, 60  # The same: operations for a variate, and for a term of it.

Found = tuple[Floats, Complexes, Floats]


def transform(
    rewards: RandomRewards, tilts: Floats, spacings: Floats, orders: range, tiny: float, work: Work
) -> Found:
    """log M(t) by reward and tilt t, and M(t + i k spacing) / M(t) and its error by order k too.

    Each error also bounds the relative error of M(t), and is infinite if M(t) is or may be.
    A variate with no closed form loses draws of probability at most `tiny`, whatever the tilt.
    Raises OverBudget if many orders are asked for, and the work has run out.
    """
    z: Any = tilts[:, None] + 1j * np.outer(spacings, orders)
    with np.errstate(all="ignore"):
        shifted = rewards.shift[:, None, None] * z
        logs, values = shifted.real[:, :, 0].copy(), np.exp(1j * shifted.imag)
        errors = allowance("rewards: rounding of the shift", 16 * EPS) * np.abs(shifted)
        work.spend(_TERM_COST * values.size)
        for variate, rows in rewards.groups():
            scales = rewards.scale[rows]
            if variate.log_transform:
                found = _closed(variate, scales[:, None, None] * z)
            else:
                distinct, place = np.unique(scales, return_inverse=True)
                each = [
                    _integrated(variate, s * tilts, s * spacings, orders, tiny, work)
                    for s in distinct.tolist()
                ]
                real, turned, error = (np.array(part)[place] for part in zip(*each, strict=True))
                found = real, turned, error
            work.spend(_CALL_COST + 2 * _TERM_COST * found[1].size)
            logs[rows] += found[0]
            values[rows] *= found[1]
            errors[rows] += found[2]
        failed = ~(errors < 0.01) | ~np.isfinite(values * logs[:, :, None])
    logs[failed.all(axis=2)] = 0
    return logs, np.where(failed, 0, values), np.where(failed, np.inf, errors)


def _closed(variate: Variate, z: Complexes) -> Found:
    assert variate.log_transform
    whole, tilt = variate.log_transform(z), z.real[:, :, :1]
    real, size = variate.log_transform(tilt), variate.tilted_size(tilt)
    values = np.exp(whole - real)
    # The argument is rounded, and the derivative of M is at most `size` times M(Re z).
    terms = 1 + variate.moments[0] + np.abs(real) + np.abs(whole * values) + np.abs(z) * size
    errors = allowance("rewards: rounding of a closed form", 32 * EPS) * terms
    return real[:, :, 0], values, np.where(np.isfinite(size), errors, np.inf)


@lru_cache(maxsize=1_000)
def _kept(density: Density, tiny: float) -> tuple[float, float, float]:
    """Two places, beyond each of which lies at most half of `tiny`, and a width for the bins.

    A log-concave density g has at most g(y) / |(log g)'(y)| beyond y.
    """
    mode = np.array([density.mode])
    width = min(_WIDEST, 2 / math.sqrt(density.curvature(mode, 0 * mode)[0]))
    y = mode + np.outer([-width, width], _PLACES)
    rare = density.log(y) - np.log(np.abs(density.slope(y))) < math.log(tiny / 2.01)
    low, high = np.where(rare[:, -1], y[[0, 1], rare.argmax(axis=1)], np.nan).tolist()
    return low, high, width


def _integrated(
    variate: Variate, tilts: Floats, spacings: Floats, orders: range, tiny: float, work: Work
) -> Found:
    density = variate.density
    assert density
    low, high, width = _kept(density, tiny)
    if not (low < high and density.value(np.array(high)) < _LARGEST):
        nothing = np.zeros((len(tilts), len(orders)))
        return np.zeros(len(tilts)), nothing.astype(complex), nothing + np.inf
    atom, chance = density.value(np.array(low)).item(), PHANTOM
    if variate.cap < math.exp(min(high, 700)):
        high = math.log(max(variate.cap, math.exp(low), PHANTOM))
        if math.isfinite(variate.ends[1]):
            atom, chance = variate.ends[1], max(float(variate.above(variate.cap)), PHANTOM)
    edges = np.linspace(low, max(low, high), max(1, math.ceil((high - low) / width)) + 1)
    sizes = np.hypot(tilts, spacings * orders[-1])
    left, right, missed = _bins(density, edges, tilts, sizes, tiny)
    if len(tilts) > 1 and len(tilts) * len(left) * _MOST_PARTS > _MOST_BINS:
        halves = zip(np.array_split(tilts, 2), np.array_split(spacings, 2), strict=True)
        parts = [_integrated(variate, *each, orders, tiny, work) for each in halves]
        found, values, errors = map(np.concatenate, zip(*parts, strict=True))
        return found, values, errors

    half = (right - left)[:, None] / 2
    y = ((left + right)[:, None] / 2 + half * _NODES).ravel()
    logs, x = density.log(y), np.append(density.value(y), atom)
    masses = np.append(logs + np.log(half * _WEIGHTS).ravel(), math.log(chance))
    cost = _TERM_COST * (
        len(x) + len(tilts) * (len(x) / 4 + (orders[-1] > 0) * (2 * len(x) + 12 * orders[-1]))
    )
    if orders[-1] and cost > work.left:
        raise OverBudget("the work has run out.")
    work.spend(_CALL_COST + cost)
    terms = masses + np.outer(tilts, x)
    top = terms.max(axis=1)
    weights = np.exp(np.maximum(terms - top[:, None], -segments.FLOOR))
    total = weights.sum(axis=1)
    weights /= total[:, None]
    found = top + np.log(total)

    # A node's place, its value and its density are rounded, and so is each turn and each addition.
    own = np.abs(logs) + density.constants + np.abs(y * density.slope(y))
    own = np.append(own, -math.log(chance))
    moved = weights @ (x * np.append(1 + np.abs(y), 1))
    rounding = 32 * EPS * (weights @ own + sizes * moved + np.abs(found) + _TERMS + len(x) / 16)
    error = allowance("rewards: the error of the bins", np.exp(missed - found), 0 * found)
    error = 3 * (error + allowance("rewards: rounding of the bins", rounding, 0 * found))
    values = (
        _turned(weights, np.outer(spacings, x), orders)
        if orders[-1]
        else np.ones((len(tilts), 1), complex)
    )
    return found, values, np.repeat(error[:, None], len(orders), axis=1)


def _bins(
    density: Density, edges: Floats, tilts: Floats, sizes: Floats, tiny: float
) -> tuple[Floats, Floats, Floats]:
    """Bins that suit arguments of these real parts and sizes, and for each the log of their error.

    Bins are split until the integrand grows little around them. One that cannot matter is dropped.
    """
    left, right, missed = edges[:-1], edges[1:], np.full(len(tilts), -np.inf)
    aim = math.log(max(tiny / 100, EPS))
    while True:
        y, half = (left + right) / 2, (right - left) / 2
        slope, radius = density.slope(y), _REACH * half
        middle = density.log(y) + np.log(2 * half + PHANTOM)
        ends = np.outer(tilts, density.value(left)), np.outer(tilts, density.value(right))
        most = middle + half * np.abs(slope) + np.maximum(*ends)  # Nodes and integral are less.
        matters = ~(most < most.max(axis=1, keepdims=True) + aim)
        growth = radius * (np.abs(slope) + radius * density.curvature(y, radius) / 2)
        growth = growth + np.outer(sizes, radius * density.stretch(y, radius))
        need = np.where(matters, growth, 0).max(axis=0) / (aim - math.log(_RULE))
        kept = matters.any(axis=0)
        missed = np.logaddexp.reduce(np.column_stack([missed, most[:, ~kept]]), axis=1)
        parts = np.where(need > _MOST_PARTS, need / (0.75 * _MOST_PARTS), need)[kept]
        count = np.ceil(np.clip(np.nan_to_num(parts), 1, _MOST_PARTS)).astype(np.intp)
        count[half[kept] < 1e-10] = 1
        if count.max() == 1 or count.sum() * len(tilts) > _MOST_BINS:
            rule = middle + np.outer(tilts, density.value(y)) + growth + math.log(_RULE)
            errors = np.minimum(rule, most + math.log(2))[:, kept]
            missed = np.logaddexp.reduce(np.column_stack([missed, errors]), axis=1)
            return left[kept], right[kept], missed
        first = segments.boundaries(count)
        owner = segments.owners(first)
        begin, end, place = left[kept][owner], right[kept][owner], np.arange(len(owner))
        shares = ((place - first[owner] + k) / count[owner] for k in (0, 1))
        left, right = (begin * (1 - share) + end * share for share in shares)


def _turned(weights: Floats, angles: Floats, orders: range) -> Complexes:
    """Each row's sums of weights * exp(i k angles), by FFTs on a grid and a series for the rest."""
    rows, size = len(weights), fft.next_fast_len(4 * orders.stop, real=True)
    places = np.where(np.isfinite(angles), angles, 0) * (size / (2 * math.pi))
    nearest = np.rint(places)
    cells = (np.mod(nearest, size).astype(np.intp) + size * np.arange(rows)[:, None]).ravel()
    offsets, terms = (places - nearest).ravel(), weights.flatten()
    found, factor = np.zeros((rows, len(orders)), complex), np.ones(len(orders), complex)
    for power in range(1, _TERMS + 1):
        grid = np.bincount(cells, terms, rows * size).reshape(rows, size)
        found += factor * fft.rfft(grid)[:, orders.start : orders.stop]
        factor *= np.arange(orders.start, orders.stop) * (-2j * math.pi / size / power)
        terms *= offsets
    return found.conj()
