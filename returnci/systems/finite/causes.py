"""Which states and transitions account for the gap between the bad runs and the average one.

A return less its mean is the sum of its surprises, gamma^t (r + gamma V_(t+1)(s') - V_t(s)), and
that of the start. So the mean of each surprise over the bad runs is its part of the gap. An outcome
is charged for how much more often the bad runs take it than its state's probabilities say.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from returnci.bounds.problem import Problem
from returnci.core import progress
from returnci.core.results import BadRun, Causes, Move, Place
from returnci.core.settings import Question
from returnci.model import occupancy
from returnci.model.chain import Chain
from returnci.model.labels import Label, named
from returnci.numerics import segments
from returnci.numerics.discount import fading_steps
from returnci.numerics.segments import Floats, Ints
from returnci.simulation import tilted
from returnci.simulation.processes import TrackingProcess
from returnci.simulation.tilted import TiltedRuns, Walk

if TYPE_CHECKING:
    from returnci.law.augmented_chain import AugmentedChain

# No guarantee rests on anything in this file. At `budget: 1`: the most steps, steps times outcomes
# (a sixth as many with tilts), and steps times runs.
_MOST_STEPS, _MOST_TERMS, _MOST_DRAWS = 4_000, 1.2e7, 1.5e6
_TILTING_COST, _STEADY_GAIN = 6, 3
_RUNS, _ENOUGH = 12_000, 300  # the most to draw, and the bad ones that make tilting needless
_FAINT = 1e-3  # With no horizon, a run stops when so little of the discount or of `level` is left.
_LISTED, _TYPICAL = 50, (0.25, 0.5, 0.75)  # the states and moves kept; the runs' places in the tail
_FEWEST_BAD, _FEWEST_VISITS = 100, 10  # runs in the tail, and on average in a state at a step
_MOST_HELD = 3e7  # steps times runs or states, whatever the budget


def causes(
    problem: Problem, states: Sequence[Label], question: Question, sign: int, level: float
) -> Causes | None:
    """For the share `level` of runs on the side `sign`. None if there is no gap, or it is dear."""
    walk, std = _walk(problem, level, question.budget), problem.law.std
    if walk is None or not 1e-9 * abs(problem.law.mean) < std < math.inf:
        return None
    count = int(min(_RUNS, question.budget * _MOST_DRAWS / len(walk.chains)))
    if walk.steady:  # Its runs are drawn faster, and only for as long as they last.
        length = min(len(walk.chains), problem.equation.duration)
        needed = math.ceil(_ENOUGH / level)
        cheap = needed * length <= _STEADY_GAIN * question.budget * _MOST_DRAWS
        count = max(count, needed) if cheap and needed <= _RUNS else count
    plain, terms = count * level >= _ENOUGH, sum(len(chain.reward) for chain in walk.chains)
    if count < _ENOUGH or terms * (1 if plain else _TILTING_COST) > question.budget * _MOST_TERMS:
        return None
    with progress.task("Drawing bad runs"):
        tilts = np.zeros(1) if plain else tilted.tilts_for(walk, sign, level, std)
        rng = np.random.default_rng(question.seed)
        if plain and walk.steady:
            runs = tilted.draw_steady(walk, count, rng)
        else:
            runs = tilted.draw(walk, tilts, count // len(tilts), rng)
        places = named([*states, None], problem.chain.origin)
        return _explained(walk, runs, places, sign, level)


def _walk(problem: Problem, level: float, budget: float) -> Walk | None:
    schedule, gamma, most = problem.schedule, problem.gamma, int(budget * _MOST_STEPS)
    steps, rest = schedule.steps(problem.horizon), np.zeros(schedule.size)
    if math.isinf(steps):
        steps, rest = (
            fading_steps(gamma, _FAINT) if gamma < 1 else math.inf,
            problem.last_values.values,
        )
        if schedule.stationary and schedule.last.finishes:
            limit = int(min(most, budget * _MOST_TERMS / len(schedule.last.reward))) + 1
            time, chance = occupancy.still_running(schedule.last, _FAINT * level, limit)
            steps = min(steps, time) if chance <= _FAINT * level else steps
        steps = max(steps, schedule.begins[-1], 1)
    if steps > most or not np.isfinite(rest).all():
        return None
    spans = schedule.spans(problem.horizon, steps)
    chains = [span.chain for span in spans for _ in range(span.begin, span.stop)]
    steady = schedule.stationary and math.isinf(problem.horizon) and schedule.last.finishes
    return Walk(chains, schedule.start, gamma, rest, steady)


def _worst(drawn: TiltedRuns, sign: int, level: float) -> TiltedRuns:
    """The worst runs first, up to a weight of `level`, which is then scaled to 1."""
    order = np.argsort(-sign * drawn.returns, kind="stable")
    weights = np.diff(np.minimum(np.cumsum(drawn.weights[order]), level), prepend=0)
    kept, weights = order[weights > 0], weights[weights > 0] / weights.sum()
    return TiltedRuns(drawn.starts[kept], drawn.returns[kept], weights, drawn.outcomes[:, kept])


def _explained(
    walk: Walk, runs: TiltedRuns, places: list[Place], sign: int, level: float
) -> Causes:
    bad, means, steps = _worst(runs, sign, level), [walk.rest], len(walk.chains)
    # The steps that share their chain and their means are taken together.
    spans = [range(steps)] if walk.steady else [range(t, t + 1) for t in range(steps)]
    for span in reversed(spans):
        chain = walk.chains[span.start]
        means.append(chain.expect(chain.reward + walk.gamma * means[-1][chain.next_state]))
    means.reverse()
    typical = np.unique(np.searchsorted(np.cumsum(bad.weights), _TYPICAL))
    # By chain and outcome: the effect, the times in a bad run, and the times in any run.
    sums: dict[Chain, Floats] = defaultdict(lambda: np.zeros((3, 1)))
    here, surprises = walk.start, np.zeros((steps, len(typical)))
    forward = {chain: chain.matrix.T for chain in set(walk.chains)}
    for span, before, after in zip(spans, means, means[1:], strict=False):
        chain, outcomes = walk.chains[span.start], bad.outcomes[span.start : span.stop]
        worth = chain.reward + walk.gamma * after[chain.next_state]
        surprise = worth - segments.spread_out(before, chain.first)
        discounts, visits = walk.gamma ** np.array(span)[:, None], np.zeros(chain.size)
        taken, weighed = (
            np.bincount(outcomes.ravel(), (each * bad.weights).ravel(), len(worth))
            for each in (np.ones_like(discounts), discounts)
        )
        due = chain.probability * segments.spread_out(
            segments.sums(weighed, chain.first), chain.first
        )
        for _ in span:
            visits, here = visits + here, forward[chain] @ here
        usual = chain.probability * segments.spread_out(visits, chain.first)
        sums[chain] = sums[chain] + [(weighed - due) * surprise, taken, usual]
        surprises[span] = discounts * surprise[outcomes[:, typical]]
    moves, by_state = _moves(sums, places, sign)
    mean = float(walk.start @ means[0])
    return Causes(
        share=level,
        mean=mean,
        bad_mean=float(bad.weights @ bad.returns),
        start=float(bad.weights @ (means[0][bad.starts] - mean)),
        states=[(places[s], float(by_state[s])) for s in _greatest(by_state, sign)],
        moves=moves,
        runs=[_run(walk, bad, run, surprises[:, i], places) for i, run in enumerate(typical)],
        effective_runs=float(1 / np.square(bad.weights).sum()),
    )


def _moves(sums: dict[Chain, Floats], places: list[Place], sign: int) -> tuple[list[Move], Floats]:
    """The transitions with the greatest effects, and the effect of each state."""
    size = len(places)
    keys = np.concatenate([segments.owners(c.first) * size + c.next_state for c in sums])
    pairs, pair = np.unique(keys, return_inverse=True)
    columns, rewards = np.hstack(list(sums.values())), np.concatenate([c.reward for c in sums])
    effect, bad, usual = (np.bincount(pair, column) for column in columns)
    with np.errstate(invalid="ignore"):
        paid_bad = np.bincount(pair, columns[1] * rewards) / bad
        paid_usual = np.bincount(pair, columns[2] * rewards) / usual
    figures = np.column_stack([effect, bad, usual, paid_bad, paid_usual])
    moves = [
        Move(places[pairs[at] // size], places[pairs[at] % size], *figures[at].tolist())
        for at in _greatest(figures[:, 0], sign)
    ]
    return moves, np.bincount(pairs // size, effect, size).astype(float)


def _greatest(effects: Floats, sign: int) -> Ints:
    order = np.argsort(-sign * effects, kind="stable")[:_LISTED]
    return order[sign * effects[order] > 1e-9 * np.abs(effects).max()]


def _run(walk: Walk, bad: TiltedRuns, run: int, surprises: Floats, places: list[Place]) -> BadRun:
    taken = list(zip(walk.chains, bad.outcomes[:, run], strict=True))
    path = [places[bad.starts[run]], *(places[chain.next_state[at]] for chain, at in taken)]
    steps = path.index(None) if None in path else len(taken)
    rewards = np.array([chain.reward[at] for chain, at in taken[:steps]])
    return BadRun(float(bad.returns[run]), path[: steps + 1], rewards, surprises[:steps])


def counted_causes(
    chain: "AugmentedChain", usual_steps: int, question: Question, sign: int, level: float
) -> Causes | None:
    """As `causes`, under a policy that looks at the return so far. None if the runs are too few.

    Its runs are no chain on the states. So each step gets the chain of the moves that simulated
    runs made at that step, and the surprises are those of these chains.
    """
    count = int(question.budget * min(_RUNS, _MOST_DRAWS / usual_steps))
    count = min(count, int(_MOST_HELD / usual_steps))
    if count * level < _FEWEST_BAD:
        return None
    with progress.task("Drawing bad runs"):
        most = int(min(question.budget * _MOST_STEPS, _MOST_HELD / count))
        if (drawn := _simulated(chain, count, most, np.random.default_rng(question.seed))) is None:
            return None
        origin, places = np.unique(drawn[0], return_inverse=True)
        states, rewards = places.reshape(drawn[0].shape), drawn[1]
        visited = sum(len(np.unique(row)) for row in states)
        if visited * _FEWEST_VISITS > states.size or len(origin) * len(states) > _MOST_HELD:
            return None
        steps = [_counted(*each, origin) for each in zip(states, rewards, states[1:], strict=False)]
        chains, outcomes = zip(*steps, strict=True)
        returns = chain.gamma ** np.arange(len(rewards)) @ rewards
        runs = TiltedRuns(states[0], returns, np.full(count, 1 / count), np.array(outcomes))
        walk = Walk(chains, chains[0].start, chain.gamma, np.zeros(len(origin)))
        return _explained(walk, runs, named([*chain.mdp.states, None], origin), sign, level)


def _simulated(
    chain: "AugmentedChain", count: int, most: int, rng: np.random.Generator
) -> tuple[Ints, Floats] | None:
    """The states and rewards by step and run. None if the runs take more than `most` steps."""
    process = TrackingProcess(chain)
    steps = min(chain.horizon, fading_steps(chain.gamma, _FAINT) if chain.gamma < 1 else math.inf)
    runs = process.begin(count, rng)
    states, rewards = [process.locate(runs)], list[Floats]()
    while not rewards or (len(rewards) < steps and not process.finished(runs).all()):
        if len(rewards) >= most:
            return None
        reward, runs = process.step(runs, rng)
        states.append(process.locate(runs))
        rewards.append(reward)
    return np.array(states), np.array(rewards)


def _counted(state: Ints, reward: Floats, after: Ints, origin: Ints) -> tuple[Chain, Ints]:
    """The chain of one step's moves, and each run's outcome. A state with no run stays put."""
    size, visits = len(origin), np.bincount(state, minlength=len(origin))
    empty = np.flatnonzero(visits == 0)
    paid, code = np.unique(np.append(reward, np.zeros(len(empty))), return_inverse=True)
    pairs = np.append(state * size + after, empty * size + empty)
    keys, outcome, times = np.unique(
        pairs * len(paid) + code, return_inverse=True, return_counts=True
    )
    source, target = np.divmod(keys // len(paid), size)
    chance, first = times / np.maximum(visits, 1)[source], segments.boundaries(np.bincount(source))
    chain = Chain(first, chance, paid[keys % len(paid)], target, visits / len(state), origin)
    return chain, outcome[: len(state)]
