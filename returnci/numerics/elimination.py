"""Solving for a chain that is left very rarely, with no subtraction.

If a loop is left with probability 1e-14, then 1 - P(stay) has two true digits. Grassmann, Taksar
and Heyman's elimination ("Regenerative analysis and steady state distributions for Markov chains")
never forms it: the chance of leaving a state is the sum of the ways to leave it. The equation is

    (leak(s) + sum over s' of moves(s, s')) x(s) = target(s) + sum over s' of moves(s, s') x(s'),

in which a move from a state to itself cancels. No entry of `moves` or `leak` is negative. The same
elimination takes out of a chain the loops that pay nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from returnci.numerics import graph, segments
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.numerics.work import STEP_COST, Work

_FAINT = 1e-150  # Validity: a product of two larger chances does not underflow.
# These limit only time and memory.
_DENSE_STATES, _CROWD = 2_500, 64
_ROUND_COST, _MOST_ENTRIES = 60, 8_000_000  # of taking states off loops
_FEW_STATES, _MOST_MOVES, _MOST_ROUNDS = 256, 4_000_000, 200


def relative_error(states: int, terms: int) -> float:
    """Of a solution whose target is not negative. Validity rests on this.

    It is cubic in the states, as in O'Cinneide's "Entrywise perturbation theory and error analysis
    for Markov chains", with more for the terms that were summed in each row.
    """
    return 4 * EPS * states * (states**2 + terms + 4)


def solve(moves: sparse.csr_array, leak: Floats, target: Floats) -> Floats | None:
    """One solution for each column of `target`, or None if the moves fill in too far.

    Every state must lead to a leak. States with no move between them are eliminated together.
    """
    rounds: list[tuple[Mask, sparse.csr_array, Floats]] = []
    rng = np.random.default_rng(0)
    while len(leak) > _FEW_STATES:
        crowded = moves.nnz > min(_MOST_MOVES, len(leak) ** 2 / 16)
        if crowded or len(rounds) == _MOST_ROUNDS:
            break
        moves = sparse.csr_array(sparse.triu(moves, 1) + sparse.tril(moves, -1))
        gone = _unconnected(moves, rng)
        out, into = moves[gone][:, ~gone], moves[~gone][:, gone]
        scale = sparse.diags_array(1 / (leak[gone] + out.sum(axis=1)))
        out, earned = scale @ out, scale @ target[gone]
        if np.diff(into.tocsc().indptr).astype(float) @ np.diff(out.indptr) > 4 * _MOST_MOVES:
            break
        rounds.append((gone, out, earned))
        leak, target = leak[~gone] + into @ (scale @ leak[gone]), target[~gone] + into @ earned
        moves = moves[~gone][:, ~gone] + into @ out
    if len(leak) > _DENSE_STATES:
        return None
    solution = dense(moves.toarray(), leak, target)
    for gone, out, earned in reversed(rounds):
        rest, solution = solution, np.empty((len(gone), solution.shape[1]))
        solution[gone], solution[~gone] = earned + out @ rest, rest
    return solution


def dense(moves: Floats, leak: Floats, target: Floats) -> Floats:
    """Solve the first half of the states in terms of the second, and then the second."""
    if len(leak) <= 1:
        return target / leak[:, None]
    half = len(leak) // 2
    out, into = moves[:half, half:], moves[half:, :half]
    columns = np.column_stack([out, leak[:half], target[:half]])
    first = dense(moves[:half, :half], leak[:half] + out.sum(axis=1), columns)
    onward, lost, earned = np.split(first, [len(into), len(into) + 1], axis=1)
    second = dense(
        moves[half:, half:] + into @ onward,
        leak[half:] + into @ lost[:, 0],
        target[half:] + into @ earned,
    )
    return np.vstack([earned + onward @ second, second])


def _unconnected(moves: sparse.csr_array, rng: np.random.Generator) -> Mask:
    """The states with fewer moves than each of their neighbours. Chance breaks ties."""
    size = moves.shape[0]
    row, column = moves.tocoo().coords
    rank = np.bincount(np.append(row, column), minlength=size) + rng.random(size)
    chosen = np.ones(size, dtype=bool)
    chosen[np.where(rank[row] > rank[column], row, column)] = False
    return chosen


@dataclass(frozen=True, eq=False)
class Transitions:
    """Outcomes by state, each of which pays an amount."""

    first: Ints
    probability: Floats
    amount: NDArray[Any]
    next_state: Ints
    error: float = 0.0  # relative, in the law of the next payment and the state that follows it

    @property
    def size(self) -> int:
        return len(self.first) - 1


def without_free_loops(moves: Transitions, free: Mask, work: Work) -> Transitions | None:
    """The same payments in the same order, with no loop of `free` outcomes. None if too dear.

    Those outcomes pay nothing, and every loop of them can be left. The law of the next payment is
    a ratio of sums of products with one factor from each state (the matrix-tree theorem). So an
    error e in the chances of m states changes it by 2 m e.
    """
    size, rng = moves.size, np.random.default_rng(0)
    # Complex numbers sort as pairs do, and far faster than rows.
    pairs, payment = np.unique((moves.amount + 1j * moves.next_state)[~free], return_inverse=True)
    payments = np.column_stack([pairs.real, pairs.imag]).astype(moves.amount.dtype)
    # A column of the table is a state that is reached for free, or else a payment.
    column = moves.next_state.astype(np.intp)
    column[~free] = size + payment.ravel()
    shape = size, size + len(payments)
    table = sparse.csr_array((moves.probability, (segments.owners(moves.first), column)), shape)
    terms, error = int(np.diff(moves.first).max()), moves.error
    while True:
        work.spend(40 * STEP_COST + _ROUND_COST * table.nnz)
        if work.left < 0 or table.nnz > _MOST_ENTRIES:
            return None
        state = segments.owners(table.indptr)
        part = np.append(graph.components(table[:, :size]), np.full(len(payments), -1))
        inside = part[table.indices] == part[state]
        if not inside.any():
            break
        looping, terms = np.unique(state[inside]), max(terms, int(np.diff(table.indptr).max()))
        crowded = _CROWD < len(looping) <= min(_DENSE_STATES, 4 * inside.sum() ** 0.5)
        if crowded and (opened := _all_at_once(table, looping, work)) is not None:
            error += len(np.unique(part[looping])) * relative_error(len(looping), terms)
        else:
            opened = _one_round(table, inside, rng)
            error += 2 * len(looping) * (2 * terms + 4) * EPS
        if opened is None:
            return None
        table = opened
    amount = np.append(np.zeros(size, dtype=payments.dtype), payments[:, 0])[table.indices]
    next_state = np.append(np.arange(size), payments[:, 1].astype(np.intp))[table.indices]
    return Transitions(table.indptr, table.data, amount, next_state, error)


def _one_round(
    table: sparse.csr_array, inside: Mask, rng: np.random.Generator
) -> sparse.csr_array | None:
    """The entries `inside` a loop skip some states, no two of which are neighbours.

    None if that makes too many entries, or if one might underflow.
    """
    size, width = table.shape
    state, column = segments.owners(table.indptr), table.indices
    if table.data[np.isin(state, state[inside])].min() < _FAINT:
        return None
    staying = column == state
    # A state's own loop cancels: the chance of leaving is the sum of the ways to leave.
    leaving = np.bincount(state, np.where(staying, 0.0, table.data), size)
    chance = np.where(np.isin(state, state[staying]), table.data / leaving[state], table.data)

    def entries(kept: Mask, columns: int) -> sparse.csr_array:
        return sparse.csr_array((chance[kept], (state[kept], column[kept])), (size, columns))

    skipped = inside & ~staying
    skipped[skipped] = _unconnected(entries(skipped, size), rng)[column[skipped]]
    if np.diff(table.indptr)[column[skipped]].sum() > 4 * _MOST_ENTRIES:
        return None
    rest = entries(~staying & ~skipped, width)
    return sparse.csr_array(rest + entries(skipped, size) @ rest)


def _all_at_once(table: sparse.csr_array, states: Ints, work: Work) -> sparse.csr_array | None:
    """These states go straight to where a run leaves them. None if too dear, or on underflow."""
    rows, count = table[states], len(states)
    exits = np.setdiff1d(rows.indices, states)
    cost = count**2 * (count + len(exits)) / 32
    if count * len(exits) > _MOST_ENTRIES or cost > work.left:
        return None
    work.spend(cost)
    direct = rows[:, exits].toarray()
    try:
        with np.errstate(all="raise"):
            chances = dense(rows[:, states].toarray(), direct.sum(axis=1), direct)
    except FloatingPointError:
        return None
    row, column = np.nonzero(chances)
    opened = sparse.csr_array((chances[row, column], (states[row], exits[column])), table.shape)
    others = sparse.diags_array(1.0 - np.bincount(states, minlength=table.shape[0]))
    return sparse.csr_array(others @ table + opened)
