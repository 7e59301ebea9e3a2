"""The mean and the variance of a return in continuous time, and where its runs spend their time.

With generator Q, discount rate b, and D1 and D2 the rates weighted by the rewards' first two
moments (D1 with the incomes on its diagonal), the moments by state, with a time t left, obey

    m1' = (Q - b) m1 + D1 1,        m2' = (Q - 2 b) m2 + 2 D1 m1 + D2 1.

No bound rests on these figures but through the margins in law/tail.py.
"""

import math

import numpy as np
from scipy import sparse

from returnci.core import limits
from returnci.core.errors import NotApplicable
from returnci.model.rates import RateChain, Regime
from returnci.numerics import evaluation
from returnci.numerics.evaluation import Values
from returnci.numerics.segments import EPS, Floats, Mask

# Speed only: operations for a sparse product and for each of its entries, and the most states for
# which matrices are squared.
_PRODUCT_COST, _ENTRY_COST, _MOST_DENSE = 10_000, 2, 1_500


def totals(regime: Regime, earning: Floats, decay: Floats | float, over: Mask) -> Values:
    """By state, the mean of what is earned at these rates, discounted, until a state is `over`."""
    size, leaving = regime.size, np.where(over, 1.0, regime.exit + decay)
    # The discount is one more jump, to a new last state.
    source = np.append(regime.source, np.arange(size + 1))
    target = np.append(regime.target, np.full(size + 1, size))
    chance = np.append(regime.rate / leaving[regime.source], np.append(decay / leaving, 1))
    matrix = sparse.csr_array((chance, (source, target)), shape=(size + 1, size + 1))
    matrix.eliminate_zeros()
    each = np.append(earning / leaving * ~over, 0.0)
    if not each.any():
        return Values(each[:-1], 0.0)
    found = evaluation.total(matrix, each, np.append(over, True))
    return Values(found.values[:-1], found.error_bound)


def moments(chain: RateChain, decay: float, horizon: float) -> tuple[float, float]:
    """The mean and the standard deviation. With no horizon and no discount, every run must end."""
    spans, rewards = list(chain.spans(horizon)), chain.rewards
    mean, variance = chain.final, np.zeros(chain.size)
    if math.isinf(horizon):
        last = spans.pop()[0]
        mean = totals(last, chain.earning(last), decay, last.finished).values
        surprise = rewards.mean[last.paid] + (mean[last.target] - mean[last.source])
        squares = last.rate * (surprise**2 + rewards.std[last.paid] ** 2)
        variance = totals(last, last.by_state(squares), 2 * decay, last.finished).values
    for regime, stop in reversed(spans):
        mean, square = _earlier(chain, regime, decay, stop - regime.begin, mean, variance + mean**2)
        variance = np.maximum(square - mean**2, EPS * square)
    overall = float(chain.start @ mean)
    return overall, math.sqrt(max(0.0, float(chain.start @ (variance + (mean - overall) ** 2))))


def _earlier(
    chain: RateChain, regime: Regime, decay: float, length: float, mean: Floats, square: Floats
) -> tuple[Floats, Floats]:
    """The first two moments by state, from those a length of time later."""
    size, first, std = regime.size, chain.rewards.mean[regime.paid], chain.rewards.std[regime.paid]
    once = regime.weighted(regime.rate * first) + sparse.diags_array(regime.income)
    twice = regime.by_state(regime.rate * (first**2 + std**2))
    moves = [
        regime.weighted(regime.rate) - sparse.diags_array(regime.exit + k * decay) for k in (2, 1)
    ]
    whole = sparse.block_array(
        [
            [moves[0], 2 * once, twice[:, None]],
            [None, moves[1], (once @ np.ones(size))[:, None]],
            [None, None, sparse.csr_array((1, 1))],
        ],
        format="csr",
    )
    pace = float(regime.exit.max()) + 2 * decay + 1 / length
    step, later = sparse.eye_array(2 * size + 1) + whole / pace, np.r_[square, mean, 1.0]
    stepping = (pace * length + 20) * (_PRODUCT_COST + _ENTRY_COST * whole.nnz)
    doublings = math.ceil(math.log2(pace * length))
    if size <= _MOST_DENSE and (doublings + 20) * (size**3 / 2 + _PRODUCT_COST) < stepping:
        tick = length / 2**doublings
        matrix = _uniformised(step, np.eye(2 * size + 1), pace * tick)
        for _ in range(doublings):
            matrix, tick = matrix @ matrix, 2 * tick
            # Left alone, the rounding of a row's sum would double with each squaring.
            for block, k in (matrix[:size, :size], 2), (matrix[size:-1, size:-1], 1):
                block *= math.exp(-k * decay * tick) / (block.sum(axis=1, keepdims=True) + 1e-300)
            matrix[-1, -1] = 1
        found = matrix @ later
    elif stepping <= limits.RATE_WORK:
        found = _uniformised(step, later, pace * length)
    else:
        raise NotApplicable(
            f"{size:,} states, with a rate of {pace:.3g} over a time of {length:.3g}, are past the "
            "limit for a horizon in continuous time. Shorten the horizon, or merge the states that "
            "are left fastest into their neighbours.",
            "horizon",
        )
    return found[size:-1], found[:size]


def _uniformised(step: sparse.csr_array, vector: Floats, events: float) -> Floats:
    """The mean of step^k times the vector, for k from the Poisson law with this mean."""
    counts = np.arange(math.ceil(events + 9 * math.sqrt(events) + 12))
    logs = np.append(0.0, np.cumsum(np.log(events / counts[1:])))
    weights, total = np.exp(logs - logs.max()), np.zeros_like(vector)
    for weight in (weights / weights.sum()).tolist():
        if weight > 0:
            total += weight * vector
        vector = step @ vector
    return total


def entries(chain: RateChain, horizon: float) -> Floats:
    """About how often a run enters each state before a finite horizon."""
    both, same = np.tile(chain.start, 2), sparse.eye_array(chain.size)  # the chances, and those
    for regime, stop in chain.spans(horizon):
        pace = float(regime.exit.max()) + 1 / (length := stop - regime.begin)
        jumps = regime.weighted(regime.rate / pace).T
        moves = jumps + sparse.diags_array(1 - regime.exit / pace)
        step = sparse.block_array([[moves, None], [jumps, same]], format="csr")
        both = _uniformised(step, both, pace * length)
    return both[chain.size :]
