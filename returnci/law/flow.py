"""Row vectors times exp(time K), for many matrices K at once, with bounds on the errors.

K has a weight for each jump and a diagonal. With a multiple of the identity added, a real K has no
negative entry, and no complex one with the same real part has an exponential that is larger in any
entry. So each error can be paid for by making the real matrix a little larger. An upper and a lower
real column then enclose the exact one, and their gap bounds the error of every complex column.
docs/derivations/continuous-time.md has the derivation.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core.allowances import allowance
from returnci.law.motion import Adder, Leg, Motion
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats, Mask
from returnci.numerics.work import STEP_COST, OverBudget, Work

Array = NDArray[Any]

_FLOOR = 1e-100  # Validity: an upper entry is at least this share of the largest, for underflow.
# Speed and width only. What a series may leave out, and the most that the norm of a step's matrix
# may be, or its phases may add to that. Then the steps that any tilt may take by squaring, and
# the numbers below which a call costs more than its arithmetic.
_LEFT_OUT, _NORM, _TURN, _STEPS, _SMALL = 1e-22, 300.0, 9.0, 1e9, 1_000


class Flow:
    """Column j of the result is `mass[j]` times 2 to the `exponent[j]`, within a factor exp(slack).

    If `paired`, columns 0 and 1 are an upper and a lower one for the same real matrices, and the
    rest are for complex ones with those real parts. If not, every column is an upper one.
    """

    def __init__(self, start: Floats, count: int, paired: bool, work: Work) -> None:
        self.mass: Array = np.tile(start, (count, 1))
        self.exponent, self.slack = np.zeros(count), 2 * dot_error(len(start))
        self.alive = np.arange(count)  # the columns that are neither dropped nor out of reach
        self._paired, self._work = paired, work
        self._upper = slice(1 if paired else None)

    def __len__(self) -> int:
        return len(self.alive)

    def _scaled(self, values: Array, axis: int) -> tuple[Array, Floats]:
        """By powers of two, which lose no digit. The columns are along `axis`."""
        upper = values[(slice(None),) * axis + (self._upper,)].real
        top = upper.max(axis=tuple(range(axis + 1, values.ndim)), keepdims=True)
        np.maximum(upper, _FLOOR * np.maximum(top, 1e-200), out=upper)
        exponent = np.frexp(np.maximum(top, 1e-200))[1]
        values *= np.ldexp(1.0, -exponent)
        return values, exponent.reshape(top.shape[: axis + 1]).astype(float)

    def _take(self, mass: Array, exponent: Floats | float = 0.0) -> None:
        self.mass, own = self._scaled(mass, 0)
        self.exponent = self.exponent + own + exponent

    def _keep(self, kept: Mask) -> None:
        self.mass, self.exponent = self.mass[kept], self.exponent[kept]
        self.alive = self.alive[kept]

    def times(self, logs: Array) -> None:
        """Multiply by exp(logs), which has a row for each live column."""
        whole = np.rint(logs.real.max(axis=1) / math.log(2))
        self.slack += allowance("flow: rounding of a factor", 16 * EPS * (np.abs(logs).max() + 1))
        self._take(self.mass * np.exp(logs - whole[:, None] * math.log(2)), whole)

    def _drop(self, negligible: float) -> Mask:
        """Stop following the small complex columns. The upper one takes over what they held."""
        sizes = np.abs(self.mass)
        kept = (sizes.sum(axis=1) > negligible * sizes[0].sum()) | (negligible == 0)
        kept[:2] = True
        if not kept.all():
            self.mass[0] += allowance("flow: dropped frequencies", sizes[~kept].max(axis=0))
            self._keep(kept)
        return kept

    def through(
        self,
        batch: Leg,
        factors: Array | float = 1.0,
        errors: Array | float = 0.0,
        gain: Array | float = 0.0,
        negligible: float = 0.0,
    ) -> None:
        """Pass some pieces. The arrays are by piece, live column, and weighted jump or state.

        A jump's weight is its rate times a factor, whose error is a share of the real one. The
        diagonal is `gain` less the exit rate. Complex columns are dropped once they are
        `negligible`. Raises OverBudget if a series runs out of work.
        """
        motion, length, shape = batch.motion, batch.length, (len(batch.rows), len(self))
        errors = allowance("flow: the errors of the weights", errors)
        errors = errors + np.zeros((*shape, len(motion.jumps)))
        errors = errors.max(axis=1, keepdims=True) + 0 * errors if self._paired else errors
        exits, gain = motion.exit[batch.rows, None], gain + np.zeros((*shape, motion.size))
        with np.errstate(all="ignore"):
            weights = motion.rate[batch.rows, None] * factors + np.zeros((*shape, 1))
            shift = (gain.real - exits).min(axis=2, keepdims=True)
            if np.iscomplexobj(gain):
                shift = shift + 0.5j * (gain.imag.min(axis=2) + gain.imag.max(axis=2))[..., None]
            diagonal = gain - exits - shift
            sums = motion.leaving(np.abs(weights) * (1 + 12 * errors)) + motion.free_exit
            sizes = np.abs(diagonal)
            # By piece and column, the norm of the matrix and how much of it is due to its phases.
            pace = np.maximum(sums + sizes, np.abs(shift.real)).max(axis=2) * length[:, None]
            turn = (sizes - diagonal.real).max(axis=2) * length[:, None]
            size = (np.abs(gain) + exits).max(axis=2) * length[:, None]
        most = pace.max(axis=0)
        kept = np.full(len(self), most.max() < 1 / EPS)
        if not self._paired:  # A tilt that would take far more steps than the others gets no bound.
            allowed = _STEPS if np.less(*motion.costs(_NORM)[:2]) else _NORM
            kept = most <= min(max(4 * np.fmin.reduce(most), allowed), 1 / EPS)
        parts = [pace, turn, size, weights, errors, diagonal, shift]
        if not kept.all():
            self._keep(kept)
            parts = [each[:, kept] for each in parts]
        if len(self) == 0:
            return
        pace, turn, size, *arrays = parts
        squaring, stepping, _ = motion.costs(float((pace + 1.5 * turn).max()))
        dense = bool(squaring < stepping + 10 * STEP_COST / len(self))
        self.slack += 2 * motion.error(dense) * float(size.max(axis=1).sum())
        if dense:
            self._spend(40 * STEP_COST + float(squaring) * pace.size)
            self._squared(motion, length, float(pace.max()), float(turn.max()), *arrays)
            self._drop(negligible)
            return
        for piece, whole in enumerate(length.tolist()):
            left = 1.0
            while left > 0:
                own = (each[piece] for each in parts)
                left = self._stepped(motion, whole, left, bool(negligible), *own)
                if not (kept := self._drop(negligible)).all():
                    parts = [each[:, kept] for each in parts]

    def _spend(self, operations: float) -> None:
        if self._paired and len(self) > 2 and operations > self._work.left:
            raise OverBudget("the work has run out.")
        self._work.spend(operations)

    def _boosts(self, error: float, turn: float, errors: Array) -> tuple[Array, Array]:
        """By column, the factor on the whole matrix, and those on the weights.

        A complex matrix is at most the real one plus `turn` times the identity, in each entry.
        """
        growth = allowance("flow: the growth of a complex error", math.exp(turn), 1.0)
        whole = np.full(len(self), 1 + 3 * error * growth)
        if not self._paired:
            return whole, 1 + 2 * errors
        whole[1], whole[2:], each = 1 - error, 1.0, np.ones(errors.shape)
        worst = errors[..., 0, :]
        each[..., 0, :], each[..., 1, :] = 1 + 4 * worst * growth, np.maximum(1 - worst, 0)
        return whole, each

    def _squared(
        self, motion: Motion, length: Floats, pace: float, turn: float, *parts: Array
    ) -> None:
        (weights, errors, diagonal, shift), size = parts, motion.size
        steps, error = 2 ** math.ceil(math.log2(max(pace, 1))), motion.error(dense=True)
        tick = length[:, None, None] / steps
        whole, each = self._boosts(error, turn / steps, errors)
        cells = Adder(motion.source * size + motion.target, size * size)(weights * each)
        cells = cells.astype(diagonal.dtype, order="C")
        cells[..., :: size + 1] += diagonal
        matrices = cells.reshape(*diagonal.shape, size) + motion.free.toarray().T
        matrices *= (tick * whole[:, None])[..., None]
        matrices, rest = _series(matrices, pace / steps)
        matrices[:, self._upper] += 2 * rest
        matrices *= np.exp(shift * tick)[..., None]
        matrices, exponent = self._scaled(matrices, 1)
        for _ in range(steps.bit_length() - 1):
            matrices, own = self._scaled(matrices @ matrices, 1)
            exponent = 2 * exponent + own
        self.slack += len(matrices) * steps * _step_error(error, turn / steps)
        self.exponent += exponent.sum(axis=0)
        while len(matrices) > 2 and matrices[0].size < _SMALL:  # Pairs save calls.
            even = len(matrices) // 2 * 2
            pairs = np.concatenate([matrices[:even:2] @ matrices[1:even:2], matrices[even:]])
            matrices, own = self._scaled(pairs, 1)
            self.exponent += own.sum(axis=0)
        for matrix in matrices:
            self._take((self.mass[:, None] @ matrix)[:, 0])

    def _stepped(
        self, motion: Motion, length: float, left: float, dropping: bool, *parts: Array
    ) -> float:
        """Take one step of uniformisation. `left`, and the result, are shares of the length."""
        pace, turn, _, weights, errors, diagonal, shift = parts
        most = _NORM / 8 if dropping and len(self) > 2 and pace.max() < _NORM else _NORM
        # The factors on the weights must stay within the margins on the norm.
        turning = min(_TURN, math.log(3 + 1e-3 / errors.max(initial=EPS)))
        share = left / math.ceil(max(left * pace.max() / most, left * turn.max() / turning, 1))
        tick, norm, error = share * length, share * float(pace.max()), motion.error(dense=False)
        whole, each = self._boosts(error, share * float(turn.max()), errors)
        terms, rest = _degree(norm, _LEFT_OUT * math.exp(-float(shift.real.max()) * tick))
        self._spend(terms * (STEP_COST / 2 + len(self) * motion.product_cost))
        weights, diagonal = (np.ascontiguousarray(x.T) for x in (weights * each, diagonal))
        term = np.array(self.mass.T, dtype=diagonal.dtype, order="C")
        total = term.copy()
        for k in range(1, terms + 1):
            later = (motion.free @ term.view(float)).view(term.dtype)
            if len(weights):
                paying = weights * term[motion.source]
                later += (motion.entering.matrix @ paying.view(float)).view(term.dtype)
            term *= diagonal
            term += later
            term *= whole * (tick / k)
            total += term
        total[:, self._upper] += 2 * rest * self.mass[self._upper].real.sum(axis=1)
        self.slack += _step_error(error + terms * EPS, share * float(turn.max()))
        self._take(total.T * np.exp(shift * tick))
        return left - share

    def total(self, counted: Floats | Mask | float = 1.0) -> tuple[Array, Floats]:
        """For each live column, its mass weighted by state, and the log of its scale."""
        return (self.mass * counted).sum(axis=1), self.exponent * math.log(2)


def _step_error(error: float, turn: float) -> float:
    """The relative error of a step that the factors on its matrix do not pay for."""
    return allowance("flow: rounding of a step", error * (2 + (1 + turn) * math.exp(turn)))


def _degree(norm: float, allowed: float) -> tuple[int, float]:
    """Where the series of exp may stop for a matrix of about this norm, and a bound on the rest."""
    norm, degree = 1.01 * norm, 0
    term = norm
    while degree + 2 < 1.25 * norm or 5 * term > allowed:
        degree += 1
        term *= norm / (degree + 1)
    return degree, allowance("flow: the rest of the series", 5 * term)


def _series(matrices: Array, norm: float) -> tuple[Array, float]:
    """Taylor's polynomial for exp, by the scheme of Paterson and Stockmeyer, and the rest."""
    degree, rest = _degree(norm, _LEFT_OUT)
    powers = np.empty((4, *matrices.shape), dtype=matrices.dtype)
    powers[0], powers[1], powers[2] = np.eye(matrices.shape[-1]), matrices, matrices @ matrices
    powers[3], fourth = powers[2] @ matrices, powers[2] @ powers[2]
    inverses = [1 / math.factorial(k) for k in range(degree // 4 * 4 + 4)]
    blocks = np.reshape(inverses, (-1, 4)) @ powers.view(float).reshape(4, -1)
    total, *lower = blocks.view(matrices.dtype).reshape(-1, *matrices.shape)[::-1]
    for block in lower:
        total = total @ fourth
        total += block
    return total, rest
