"""Seeded runs of a process, stepped a chunk at a time, and whole paths of a finite model.

For returns alone, memory holds one chunk a thread, one return a run, and the few snapshots that a
figure needs. Each chunk has its own generator, so the returns do not depend on the number of
threads.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core import limits, progress
from returnci.core.errors import NotApplicable
from returnci.law.support import effective_horizon
from returnci.model.labels import Label
from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.numerics import segments, threads
from returnci.numerics.segments import Floats, Ints
from returnci.simulation.processes import ChainProcess, Process, ScheduleProcess, State

# Speed, memory and figures only. They change which runs a seed gives, but not their law.
_CHUNK = 32_768
_TRACED = 1_000
_PRUNE_EVERY, _SCANNED = 16, 4  # The second is the longest row that is scanned, not bisected.
_LONG, _LEAP = 1_024, 64  # Once runs have lasted so long, they may take so many steps at once.


@dataclass(frozen=True, eq=False)
class Trace:
    """The return so far and the state of the first runs, shaped (times, runs)."""

    returns: Floats
    states: Floats


@dataclass(frozen=True, eq=False)
class Runs:
    """`returns` holds the return of each simulated run. The rest are there if paths were asked for.

    `states` has shape (runs, steps + 1), and `actions` and the undiscounted `rewards` have shape
    (runs, steps). A run that has ended keeps its state, takes the action None and earns 0.
    """

    returns: Floats
    states: NDArray[Any] | None = None
    actions: NDArray[Any] | None = None
    rewards: Floats | None = None

    def __repr__(self) -> str:
        return f"Runs({len(self.returns):,} returns)"


def too_many(gamma: float, horizon: float, trajectories: int) -> bool:
    """Whether so many runs would pass the limit on simulated steps, if none finished early."""
    steps = effective_horizon(gamma, horizon)
    return steps <= limits.HORIZON and steps * trajectories > limits.SIMULATED_STEPS


def check_endless(mdp: MDP, gamma: float, horizon: float, trajectories: int) -> None:
    """Refuse too many steps before a policy is found, if it is plain that none lets runs finish."""
    last = mdp.at(limits.HORIZON)
    unpaid = segments.sums(np.abs(last.reward), last.first_outcome) == 0
    idle = np.zeros(len(last.states), dtype=bool)
    idle[last.row_state[unpaid]] = True
    stays = unpaid & (segments.sums(1.0 - idle[last.next_state], last.first_outcome) == 0)
    endless = not (last.terminated.any() or last.terminal.any() or stays.any())
    if endless and too_many(gamma, horizon, trajectories):
        raise _too_many(effective_horizon(gamma, horizon))


def sample(
    process: Process,
    gamma: float,
    horizon: float,
    trajectories: int,
    rng: np.random.Generator,
    times: Sequence[int] = (),
) -> tuple[Floats, Trace]:
    """The returns of so many runs, and a trace of the first ones at these ascending times."""
    steps = effective_horizon(gamma, horizon)
    if (steps > limits.HORIZON or too_many(gamma, horizon, trajectories)) and not process.finishes:
        raise too_long() if steps > limits.HORIZON else _too_many(steps)
    if isinstance(process, ChainProcess):
        process.runs = trajectories
    entropy = rng.integers(2**63, size=4)
    returns = np.zeros(trajectories)
    shape = (len(times), min(trajectories, _TRACED))
    trace = Trace(np.zeros(shape), np.zeros(shape))
    chunks = np.array_split(returns, -(-trajectories // _CHUNK)) if trajectories else []

    def job(index: int, report: progress.Advance) -> None:
        # The fastest of numpy's generators, and one with the 64-bit words that the sampler needs.
        own = np.random.SFC64(np.random.SeedSequence(entropy, spawn_key=(index,)))
        traced = () if index else times
        _run(process, gamma, steps, chunks[index], np.random.Generator(own), traced, trace, report)

    # Any other process may call a user's functions, which need not be safe on threads.
    workers = threads.available() if isinstance(process, ChainProcess | ScheduleProcess) else 1
    with progress.task("Simulating", trajectories) as advance:
        threads.share(job, len(chunks), workers, advance)
    return returns, trace


def _run(
    process: Process,
    gamma: float,
    steps: float,
    returns: Floats,
    rng: np.random.Generator,
    times: Sequence[int],
    trace: Trace,
    report: progress.Advance,
) -> None:
    """Fill `returns`, and `trace` at the given times. Report the work done, counted in runs."""
    state = process.begin(len(returns), rng)
    alive, total = np.arange(len(returns)), np.zeros(len(returns))
    snapshots = {time: row for row, time in enumerate(times)}
    t, every, reported = 0, _PRUNE_EVERY, 0.0
    while True:
        if t in snapshots:
            _record(trace, snapshots[t], alive, total, process.locate(state))
        if t == steps:
            break
        if t % every == 0:
            work = len(returns) - len(alive) * (1 - t / steps)
            report(work - reported)
            reported = work
            if (done := process.finished(state)).any():
                returns[alive] = total
                later = slice(bisect_left(times, t), len(times))
                _record(trace, later, alive[done], total[done], process.locate(state[done]))
                alive, total, state = alive[~done], total[~done], state[~done]
                if len(alive) == 0:
                    break
        if t == limits.HORIZON:
            raise too_long()
        if t >= _LONG and isinstance(process, ChainProcess) and process.leaps(len(alive)):
            every, upcoming = _LEAP, times[bisect_right(times, t) :][:1]
            stop = int(min(t - t % every + every, steps, limits.HORIZON, *upcoming))
            rewards, state = process.leap(state, rng, stop - t)
            total += np.power(gamma, np.arange(t, stop)) @ rewards
            t = stop
        else:
            reward, state = process.step(state, rng)
            total += reward * math.pow(gamma, t)
            t += 1
    returns[alive] = total
    report(len(returns) - reported)


def _record(trace: Trace, rows: int | slice, runs: Ints, total: Floats, states: State) -> None:
    kept = int(np.searchsorted(runs, trace.returns.shape[1]))
    trace.returns[rows, runs[:kept]] = total[:kept]
    trace.states[rows, runs[:kept]] = states[:kept]


def too_long() -> NotApplicable:
    return NotApplicable(
        f"a run takes more than {limits.HORIZON:,} steps to settle its return, which is the limit "
        "for simulation. Set a finite horizon.",
        "horizon",
    )


def _too_many(steps: float) -> NotApplicable:
    return NotApplicable(
        f"the limit for simulation is {limits.SIMULATED_STEPS:,} steps in all. "
        f"Ask for at most {int(limits.SIMULATED_STEPS // steps):,} trajectories.",
        *("simulation", "trajectories"),
    )


# From the step, each run's state and return so far, and random numbers, to its row of the model.
Chooser = Callable[[int, Ints, Floats, np.random.Generator], Ints]


def chooser(mdp: MDP, policy: Policy) -> Chooser:
    return lambda step, state, _, rng: pick(policy.at(step).weights, mdp.first_row, state, rng)


def pick(chances: Floats, first: Ints, row: Ints, rng: np.random.Generator) -> Ints:
    """For each run, an entry of its row, drawn in proportion to the chances."""
    passed, begin, end = np.append(0.0, chances.cumsum()), first.take(row), first[1:].take(row)
    points = (before := passed.take(begin)) + rng.random(len(row)) * (passed.take(end) - before)
    if (longest := int((end - begin).max(initial=0))) > _SCANNED:
        return np.clip(np.searchsorted(passed, points, "right") - 1, begin, end - 1)
    for _ in range(longest - 1):
        begin += passed[1:].take(begin, mode="clip") <= points
    return np.minimum(begin, end - 1)


def sample_paths(
    mdp: MDP, choose: Chooser, gamma: float, horizon: float, count: int, rng: np.random.Generator
) -> Runs:
    """With no horizon, the paths go on until every run has ended."""
    state = rng.choice(len(mdp.states), count, p=mdp.start)
    going, returns = np.flatnonzero(~mdp.terminal[state]), np.zeros(count)
    states, actions, rewards = [state], [], []
    most = min(limits.PATH_STEPS // max(count, 1), limits.HORIZON)
    if most < horizon and not (horizon == np.inf and mdp.at(most).terminated.any()):
        raise _too_long_to_keep()
    for step in progress.counted("Simulating", int(min(horizon, most))):
        if len(going) == 0 and horizon == np.inf:
            break
        now = mdp.at(step)
        row = choose(step, state[going], returns[going], rng)
        outcome = pick(now.probability, now.first_outcome, row, rng)
        state, action, reward = state.copy(), np.full(count, -1), np.zeros(count)
        state[going], action[going] = now.next_state[outcome], now.row_action[row]
        reward[going], going = now.reward[outcome], going[~now.terminated[outcome]]
        returns += gamma**step * reward
        states.append(state)
        actions.append(action)
        rewards.append(reward)
    if len(going) and horizon == np.inf:
        raise _too_long_to_keep()
    if mdp.final_reward is not None:
        returns[going] += gamma**horizon * mdp.final_reward[state[going]]
    taken = np.array(actions, dtype=np.intp).reshape(len(actions), count).T
    paid = np.array(rewards).reshape(len(rewards), count).T
    return Runs(returns, _labels(mdp.states)[np.array(states).T], _taken(mdp, taken), paid)


def _labels(labels: Sequence[Label]) -> NDArray[Any]:
    numbered = all(isinstance(name, int) for name in labels)
    return np.fromiter(labels, int if numbered else object, len(labels))


def _taken(mdp: MDP, actions: Ints) -> NDArray[Any]:
    """After its end a run takes no action, which is None."""
    return _labels([*mdp.actions, None] if (actions < 0).any() else mdp.actions)[actions]


def _too_long_to_keep() -> NotApplicable:
    return NotApplicable(
        f"paths hold at most {limits.PATH_STEPS:,} steps in all, and every run must stop. Pass a "
        "shorter horizon, or fewer trajectories."
    )
