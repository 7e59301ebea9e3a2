"""Runs from the far tail of a return, drawn from its exponentially tilted chain.

Under a tilt u, an outcome's probability is multiplied by exp(u gamma^t r) m_(t+1)(s') / m_t(s),
where m is the transform of what is left of the return. A run with return R is then exp(u R) / M(u)
times as likely as before. Runs from several tilts are weighted as draws from their mixture.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from returnci.model.chain import Chain
from returnci.numerics import segments
from returnci.numerics.alias import Sampler
from returnci.numerics.segments import Floats, Ints
from returnci.simulation.sampling import pick

# Only the noise of an estimate rests on these: the tilts to try, as multiples of the one that
# would suit a normal law, and how many of them to mix.
_TRIED, _MIXED = np.geomspace(1 / 200, 12, 20), 3
_PRUNE_EVERY = 8  # Speed only.


@dataclass(frozen=True, eq=False)
class Walk:
    """A run of so many steps. Its return is the discounted rewards, and `rest` where it stops."""

    chains: Sequence[Chain]  # one for each step
    start: Floats
    gamma: float
    rest: Floats
    steady: bool = False  # whether it has one chain, whose values are `rest`


@dataclass(frozen=True, eq=False)
class TiltedRuns:
    starts: Ints  # (runs,), and so are the next two
    returns: Floats
    weights: Floats  # With these, sums over the runs estimate means under the true law.
    outcomes: Ints  # (steps, runs): positions in each step's chain


def tilts_for(walk: Walk, sign: int, level: float, std: float) -> Floats:
    """The tilt of Chernoff's bound at this level, and some smaller ones."""
    tried = sign * _TRIED * math.sqrt(-2 * math.log(level)) / std
    totals = _log_totals(walk, _logs(walk, tried, keep=False)[0])
    best = int(((totals - math.log(level)) / np.abs(tried)).argmin())
    return tried[max(0, best + 1 - _MIXED) : best + 1]


def draw(walk: Walk, tilts: Floats, each: int, rng: np.random.Generator) -> TiltedRuns:
    """So many runs under each tilt. A tilt of 0 is plain simulation."""
    logs = _logs(walk, tilts, keep=True)
    totals, which = _log_totals(walk, logs[0]), np.repeat(np.arange(len(tilts)), each)
    opening = _log(walk.start)[:, None] + logs[0] - totals
    state = starts = _pick(np.exp(opening), np.array([0, len(opening)]), 0 * which, which, rng)
    outcomes, returns = np.zeros((len(walk.chains), len(which)), np.int32), np.zeros(len(which))
    for t, chain in enumerate(walk.chains):
        before = segments.spread_out(logs[t], chain.first)
        chances = np.exp(_terms(chain, walk.gamma**t * tilts, logs[t + 1]) - before)
        outcomes[t] = taken = _pick(chances, chain.first, state, which, rng)
        returns += walk.gamma**t * chain.reward.take(taken)
        state = chain.next_state.take(taken)
    returns += walk.gamma ** len(walk.chains) * walk.rest[state]
    mixture = np.logaddexp.reduce(np.outer(returns, tilts) - totals, axis=1)
    return TiltedRuns(starts, returns, np.exp(-mixture) / each, outcomes)


def draw_steady(walk: Walk, count: int, rng: np.random.Generator) -> TiltedRuns:
    """Plain runs of a steady walk. One that has finished is left, and repeats its last outcome."""
    chain = walk.chains[0]
    sampler = Sampler(chain.probability, chain.first)
    starts: Ints = rng.choice(chain.size, count, p=walk.start)
    outcomes, returns = np.empty((len(walk.chains), count), np.int32), np.zeros(count)
    state, going = starts, np.arange(count)
    for t in range(len(outcomes)):
        taken = sampler.outcome.take(sampler.draw(sampler.keys.take(state), rng))
        outcomes[t] = outcomes[t - 1]
        outcomes[t, going] = taken
        if t % _PRUNE_EVERY == 0:
            kept = ~chain.finished.take(state)
            going, taken = going[kept], taken[kept]
        returns[going] += walk.gamma**t * chain.reward.take(taken)
        state = chain.next_state.take(taken)
    returns[going] += walk.gamma ** len(outcomes) * walk.rest[state]
    return TiltedRuns(starts, returns, np.full(count, 1 / count), outcomes)


def _terms(chain: Chain, rates: Floats, after: Floats) -> Floats:
    return (
        _log(chain.probability)[:, None] + np.outer(chain.reward, rates) + after[chain.next_state]
    )


def _logs(walk: Walk, tilts: Floats, keep: bool) -> list[Floats]:
    """log m_t by state and tilt: for every t, or else for t = 0 alone."""
    steps = len(walk.chains)
    logs = [np.outer(walk.rest, walk.gamma**steps * tilts)]
    if not tilts.any():
        return logs * (steps + 1)
    for t in reversed(range(steps)):
        terms = _terms(walk.chains[t], walk.gamma**t * tilts, logs[-1])
        if not keep:
            logs.clear()
        logs.append(segments.log_sums(terms, walk.chains[t].first))
    return logs[::-1]


def _log_totals(walk: Walk, logs: Floats) -> Floats:
    return np.logaddexp.reduce(_log(walk.start)[:, None] + logs)


def _log(chances: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(chances)


def _pick(chances: Floats, first: Ints, row: Ints, column: Ints, rng: np.random.Generator) -> Ints:
    """For each run, an entry of its row, drawn by the chances in its column."""
    stacked = segments.boundaries(np.tile(np.diff(first), chances.shape[1]))
    taken = pick(chances.T.ravel(), stacked, column * (len(first) - 1) + row, rng)
    return taken - column * len(chances)
