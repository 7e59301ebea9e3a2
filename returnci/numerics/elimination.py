"""Solving for a chain that is left very rarely, with no subtraction.

If a loop is left with probability 1e-14, then 1 - P(stay) has two true digits. Grassmann, Taksar
and Heyman's elimination ("Regenerative analysis and steady state distributions for Markov chains")
never forms it: the chance of leaving a state is the sum of the ways to leave it. The equation is

    (leak(s) + sum over s' of moves(s, s')) x(s) = target(s) + sum over s' of moves(s, s') x(s'),

in which a move from a state to itself cancels. No entry of `moves` or `leak` is negative.
"""

import numpy as np
from scipy import sparse

from returnci.numerics.segments import EPS, Floats, Mask

# These limit only time and memory.
DENSE_STATES = 2_500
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
        gone = unconnected(moves, rng)
        out, into = moves[gone][:, ~gone], moves[~gone][:, gone]
        scale = sparse.diags_array(1 / (leak[gone] + out.sum(axis=1)))
        out, earned = scale @ out, scale @ target[gone]
        if np.diff(into.tocsc().indptr).astype(float) @ np.diff(out.indptr) > 4 * _MOST_MOVES:
            break
        rounds.append((gone, out, earned))
        leak, target = leak[~gone] + into @ (scale @ leak[gone]), target[~gone] + into @ earned
        moves = moves[~gone][:, ~gone] + into @ out
    if len(leak) > DENSE_STATES:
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


def unconnected(moves: sparse.csr_array, rng: np.random.Generator) -> Mask:
    """The states with fewer moves than each of their neighbours. Chance breaks ties."""
    size = moves.shape[0]
    row, column = moves.tocoo().coords
    rank = np.bincount(np.append(row, column), minlength=size) + rng.random(size)
    chosen = np.ones(size, dtype=bool)
    chosen[np.where(rank[row] > rank[column], row, column)] = False
    return chosen
