"""The transform of a run that ends, at gamma = 1, by one linear solve for each argument.

With A(z) the weights p exp(z r) between live states, and b(z) those into finished ones, the
transform by state is u = b + A u. Its error is bounded from its residual: |A(t + iw)| <= A(t), so
the error is at most (I - A(t))^-1 times the residual's size, and a positive vector w with
w - A(t) w >= m / 2 shows that this inverse exists and takes m below 2 w. The length of a run plays
no part in the cost. The runs that are trapped for ever are left out, and paid for by their chance.
"""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.law.transform import Approximate, Complexes, Line, Surrogate, in_batches
from returnci.model.chain import Chain
from returnci.numerics.rounding import dot_error
from returnci.numerics.segments import EPS, Floats, Ints, Mask, owners
from returnci.numerics.work import STEP_COST, Work

_LARGEST = 1e100  # Validity: between this and its inverse, underflow is far below rounding.
# Speed and memory only: numbers in a batch, and operations for a state, an entry and an outcome.
_BATCH, _STATE_COST, _ENTRY_COST, _OUTCOME_COST = 1 << 17, 500, 60, 6


class System:
    """The pattern of I - A, in an order that keeps its factors thin, and the outcomes behind it.

    With `blocks`, the chain is so many chains of one size, and each has its row in every result.
    """

    def __init__(self, chain: Chain, trapped: Mask, blocks: int = 0) -> None:
        live = np.flatnonzero(~chain.finished & ~trapped)
        within = sparse.csr_array(chain.matrix[live][:, live])
        self.states = live[self._order(within)]
        self.size = size = len(live)
        place = np.full(chain.size, size)  # The finished states share the last place.
        place[self.states] = np.arange(size)
        row = place[owners(chain.first)]
        kept = (row < size) & ~trapped[chain.next_state]
        self.row, self.column = row[kept], place[chain.next_state[kept]]
        self.probability, self.reward = chain.probability[kept], chain.reward[kept]
        self.start = np.append(chain.start[self.states], chain.start[chain.finished].sum())
        self.shape, self.by_block = (blocks,) if blocks else (), self.start
        if blocks:
            places = np.arange(chain.size) // (chain.size // blocks), place
            self.by_block = sparse.csr_array((chain.start * ~trapped, places), (blocks, size + 1))
        self.rounding = 4 * dot_error(chain.most_outcomes)
        self.start_rounding = 4 * dot_error(chain.size)
        # By column, as SuperLU takes them. The last column is b, and every row has its place there.
        every = np.arange(size)
        keys = [every * (size + 1), size * size + every, self.column * size + self.row]
        cells, entry = np.unique(np.concatenate(keys), return_inverse=True)
        self.diagonal, self.entry, self.entries = entry[:size], entry[2 * size :], len(cells)
        self._columns, self._rows = np.divmod(cells[:-size], size)
        first = every.copy()
        np.minimum.at(first, *np.sort([self._rows, self._columns], axis=0)[::-1])
        front = np.cumsum(np.bincount(first, minlength=size) - 1).astype(float)
        self.cost = _STATE_COST * size + _ENTRY_COST * len(cells) + self._fill(front)
        self.cost += _OUTCOME_COST * len(self.row)

    def _order(self, within: sparse.csr_array) -> Ints:
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        return reverse_cuthill_mckee(sparse.csr_array(within + within.T), True)

    def _fill(self, front: Floats) -> float:
        """The operations of a factorisation, from how many rows each pivot may touch."""
        return float(front @ front)

    def _solved(self, matrix: sparse.csc_array, right: NDArray[Any]) -> NDArray[Any]:
        from scipy.sparse.linalg import splu

        try:
            factors = splu(matrix, "NATURAL", diag_pivot_thresh=0.0, relax=1, panel_size=4)
        except RuntimeError:  # It is singular, or holds an overflow.
            return np.full_like(right, np.nan)
        return factors.solve(right)

    def solve(self, weights: NDArray[Any], target: Floats | None = None) -> tuple[Any, Floats]:
        """For each row of weights by entry, u and the size of its computed residual.

        The systems are the blocks of one matrix. `target` takes the place of b.
        """
        count, size = len(weights), self.size
        values = -weights[:, :-size]
        values[:, self.diagonal] += 1
        rows = (self._rows + size * np.arange(count)[:, None]).ravel()
        first = np.append(0, np.cumsum(np.tile(np.bincount(self._columns), count)))
        matrix = sparse.csc_array((values.ravel(), rows, first), shape=(count * size,) * 2)
        right = weights[:, -size:].ravel() if target is None else target
        found = self._solved(matrix, right)
        return found.reshape(count, size), np.abs(right - matrix @ found).reshape(count, size)

    def by_row(self, amounts: Floats) -> Floats:
        return np.bincount(self.row, amounts, self.size).astype(float, copy=False)


class SolvedTransform:
    """`reward` is by outcome of the system. `greatest` is by its states, and only sets a scale.

    An outcome's factor is exp(z reward). A subclass may give another, shared by those of a `code`.
    """

    def __init__(self, system: System, reward: Floats, greatest: Floats) -> None:
        self.system, self.reward, self._greatest = system, reward, greatest
        self.distinct, self.code = np.unique(reward, return_inverse=True)

    def exponents(self, tilt: float, gain: Floats) -> tuple[Floats, Floats]:
        """The log of each outcome's factor, plus tilt times its `gain`, and the error of that."""
        return tilt * (self.reward + gain), 4 * EPS * tilt * (np.abs(self.reward) + np.abs(gain))

    def rotations(
        self, tilt: float, spacing: float, orders: range, work: Work
    ) -> tuple[Complexes, Any]:
        """By code, the factors at these frequencies over that at the tilt. Also their errors."""
        return np.exp(1j * np.outer(self.distinct, spacing * np.array(orders))), 0.0

    def cost(self, tilts: int) -> float:
        return STEP_COST + tilts * (16 * STEP_COST + 3 * self.system.cost)

    def cumulants(self, tilts: Floats, work: Work) -> tuple[Floats, Floats]:
        work.spend(self.cost(len(tilts)))
        errors = np.zeros((*self.system.shape, len(tilts)))
        values = errors + np.inf
        for i in np.argsort(tilts).tolist():
            if (found := self._at(float(tilts[i]))) is None:
                break  # M is infinite from here on, or out of reach.
            values[..., [i]], errors[..., [i]] = found[0].cumulant, found[1]
        return values, errors

    def tilted(self, tilt: float, work: Work) -> Line | None:
        work.spend(self.cost(1))
        return found[0] if work.left > 0 and (found := self._at(tilt)) else None

    def _at(self, tilt: float) -> tuple[Line, Any] | None:
        """With the error of its cumulant."""
        with np.errstate(all="ignore"):
            found = (self._scaled(tilt, np.append(each, 0.0)) for each in self._potentials())
            return next((each for each in found if each is not None), None)

    def _potentials(self) -> Iterator[Floats]:
        """Taking any h(s) - h(s') out of each reward leaves M as it is, and may avoid overflow."""
        yield np.zeros(self.system.size)
        if np.isfinite(self._greatest).all():
            yield self._greatest
        yield self._means

    @cached_property
    def _means(self) -> Floats:
        system = self.system
        chances = np.bincount(system.entry, system.probability, system.entries)
        return system.solve(chances[None], system.by_row(system.probability * self.reward))[0][0]

    def _scaled(self, tilt: float, potential: Floats) -> tuple[Line, Any] | None:
        system = self.system
        here, there = potential[system.row], potential[system.column]
        exponents, inexact = self.exponents(tilt, there - here)
        weights = system.probability * np.exp(exponents)
        summed = np.bincount(system.entry, weights, system.entries)[None]
        if not summed.max() < _LARGEST**2:
            return None
        (m,), (residual,) = system.solve(summed)
        if not (m.min() > 1 / _LARGEST and m.max() < _LARGEST):
            return None
        (w,), _ = system.solve(summed, m)
        # The relative error of each weight, and of the sums that it enters.
        errors = system.rounding + inexact
        pulled = system.by_row(weights * (1 + errors) * np.append(w, 0.0)[system.column])
        if not (w.min() > 0 and errors.max() < 0.01 and (w * (1 - EPS) - pulled >= m / 2).all()):
            return None
        flow = weights * np.append(m, 1.0)[system.column]
        # As shares of m: the rounding in a residual, and a step's mean angle at frequency 1.
        noise = float((system.by_row(flow * errors) / m).max()) + system.rounding
        turn = float((system.by_row(flow * np.abs(self.reward)) / m).max())

        starts = system.start > 0
        top = tilt * float(potential[starts].max())
        start = system.by_block * np.exp(np.where(starts, tilt * potential - top, 0.0))
        total, lengths = _from_start(start, np.append(m, 1.0)), _from_start(start, np.append(w, 0))
        if not np.min(total) > 1 / _LARGEST:
            return None
        # A residual of m moves the scaled transform by at most this.
        reach = allowance("solves: the length of a run", 2 * lengths / total, 0.1)
        cumulant = top + np.log(total)
        size = abs(cumulant) + tilt * float(np.abs(potential[starts]).max()) + math.log(_LARGEST)
        outer = system.start_rounding + 8 * EPS * size  # the rounding outside the solve
        left = allowance("solves: the real residual", float((residual / m).max()))
        error = 2 * (reach * (left + allowance("solves: rounding", noise)) + outer)

        def phi(spacing: float, orders: range, negligible: float, work: Work) -> Approximate:
            shape = system.entries, len(self.distinct)
            gather = sparse.csr_array((weights, (system.entry, self.code)), shape=shape)
            each, most = system.cost + 40 * shape[1], max(1, _BATCH // max(shape))

            def values(orders: range) -> Approximate:
                work.spend(each * len(orders))
                turned, inexact = self.rotations(tilt, spacing, orders, work)
                u, residual = system.solve(np.ascontiguousarray((gather @ turned).T))
                size = np.maximum((np.abs(u) / m).max(axis=1), 1)
                turning = 8 * EPS * spacing * np.array(orders) * turn
                own = noise + allowance("solves: rounding of angles", turning)
                own = size * (own + allowance("solves: inexact factors", inexact))
                left = allowance("solves: the complex residual", (residual / m).max(axis=1))
                errors = 2 * (reach * (left + own) + size * outer)
                found = start @ np.vstack([u.T, np.ones(len(u))]) / total
                # The true value is no larger than 1, up to the error of its scale.
                return np.where(errors < 1, found, 0), np.where(errors < 1, errors, 2.0)

            return in_batches(values, orders, lambda: min(most, work.left / each))

        return (Line(cumulant, phi), error) if np.max(error) < 0.1 else None


def _from_start(start: Any, by_state: Floats) -> Any:
    """A number, or a column with one for each block."""
    found = start @ by_state
    return found[:, None] if found.ndim else float(found)


def surrogate(system: System, sign: int, greatest: Floats, above: Range, cap: float) -> Surrogate:
    """`greatest` is by state of the chain. `above` is the chance of a trap above every return.

    If no step loses, a reward above `cap` can count as `cap` and change no chance below it.
    """
    reward = sign * system.reward
    if not (reward.min() >= 0 and 0 < cap < reward.max()):
        cap = math.inf
    transform = SolvedTransform(system, np.minimum(reward, cap), greatest[system.states])
    top = float(np.append(greatest[system.states], 0.0)[system.start > 0].max())
    trapped = partial(np.full_like, fill_value=above.low)
    return Surrogate(transform, Range(0.0, 0.0), top, cut=above.high, cut_above=trapped, cap=cap)
