"""`monitor`: has a real run done what the model rules out, or left the model's band?

The run's martingale stays in a band at all times at once. X_t is the sum over u < t of
gamma^u (r + gamma W(s') - its mean), which for W = V is R_t - (V(S_0) - gamma^t V(S_t)). With k_u
the model's cumulant function of term u, in the state that the run was in, exp(v X_t - sum of
k_u(v)) is a martingale. By Ville's inequality X_t ever passes (log(1 / alpha) + sum of k_u(v)) / v
with probability at most alpha.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from returnci.core.allowances import Ledger, allowance, padded
from returnci.core.errors import InputError, NotApplicable, listing, quote
from returnci.core.findings import among
from returnci.core.results import Alarm, Track
from returnci.core.settings import SIGNS, Question
from returnci.law.augmented_chain import AugmentedChain
from returnci.model.labels import find
from returnci.model.mdp import MDP
from returnci.numerics import segments
from returnci.numerics.discount import fading_steps
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.systems.finite.augmented_subject import AugmentedSubject
from returnci.systems.finite.chain_subject import ChainSubject

# A logged reward matches the model's if it agrees to this share of the largest reward. The rate
# of false alarms rests on logs that keep about seven digits.
MATCH = 1e-6
# Memory only: the most outcomes that are compared with the log at a time.
_OUTCOMES = 1_000_000
# Width only: the most sweeps for W under a policy that tracks the return, and their last discount.
_SWEEPS, _SWEPT = 500, 1e-3
# The discount below which a note says that the band is nearly blind. Only the note rests on it.
_FADED = 0.01
_ACTION, _MOVE, _REWARD, _END, _FITS = range(5)  # the first respect in which a step is ruled out
_ELSEWHERE = "The run does not begin at the model's start. The band holds all the same."
# Rates, as multiples of the best one at the horizon, and their shares of alpha. A greater rate
# is tighter early in the run, and a smaller one late or when a rare outcome is large. Only width
# rests on these. Validity rests on the shares adding up to at most 1, which the ledger enforces.
RATES = np.array([1 / 16, 1 / 4, 1, 4, 16])
_OTHERS = Ledger(1.0).pay("1/16", 0.05).pay("1/4", 0.1).pay("4", 0.2).pay("16", 0.1)
_SHARES = np.array([_OTHERS["1/16"], _OTHERS["1/4"], _OTHERS.left, _OTHERS["4"], _OTHERS["16"]])


@dataclass(frozen=True, eq=False)
class Run:
    """One run, with one entry a step. States and actions are given by their labels."""

    state: Sequence[Any]
    reward: Floats
    next_state: Sequence[Any]
    action: Sequence[Any] | None = None
    terminated: Mask | None = None
    notes: tuple[str, ...] = ()
    first_step: int | None = None  # as the model numbers its steps
    # From a column and a problem, the error for a first row at which no run can be watched.
    fault: Callable[[str, str], InputError] = lambda _, problem: InputError(problem)


class _Comparison:
    """By step: how far it fits the model, its least and greatest term, and its cumulants.

    The band's terms may depend on all that came before them, so any policy can be watched.
    """

    def __init__(self, run: Run, mdp: MDP, gamma: float, largest: float, rates: Floats) -> None:
        self.run, self.gamma, self.largest, self.rates = run, gamma, largest, rates
        self.action = None if run.action is None else find(run.action, mdp.actions)
        self.after, steps = find(run.next_state, mdp.states), len(run.state)
        self.fit, self.size = np.full(steps, _ACTION), largest  # The last is that of r + W.
        self.terms, self.logs = np.zeros((2, steps)), np.zeros((2, steps, len(rates)))

    def add(
        self, mdp: MDP, times: Ints, by_step: Ints, row: Ints, weight: Floats, values: Floats
    ) -> None:
        """These steps of the run, each with the rows that the policy may take there.

        `values` is W by state, and 0 for the end of the run.
        """
        self.size = max(self.size, self.largest + float(np.abs(values).max()))
        outcome, by_row = segments.select(row, mdp.first_outcome)
        first, run, ends = by_row[by_step], self.run, mdp.terminated[outcome]
        t = segments.spread_out(times, first)
        action, last = segments.spread_out(mdp.row_action[row], by_row), t == len(self.fit) - 1
        tests = [
            t >= 0 if self.action is None else action == self.action[t],
            mdp.next_state[outcome] == self.after[t],
            np.abs(mdp.reward[outcome] - run.reward[t]) <= MATCH * self.largest,
            ~ends | last if run.terminated is None else ends == run.terminated[t],
        ]
        passed = np.logical_and.accumulate(tests).sum(axis=0)
        self.fit[times] = segments.maxima(passed, first)
        chance = mdp.probability[outcome] * segments.spread_out(weight, by_row)
        chance = np.maximum(chance, np.finfo(float).tiny)
        target = mdp.reward[outcome] + self.gamma * values[mdp.successor[outcome]]
        mean = segments.spread_out(segments.sums(chance * target, first), first)
        term = (target - mean) * self.gamma**t
        for side, sign in enumerate((-1, 1)):
            fitting = np.where(passed == _FITS, sign * term, -np.inf)
            self.terms[side, times] = sign * segments.maxima(fitting, first)
            self.logs[side, times] = cumulants(sign * term, chance, first, self.rates)

    def explain(self, t: int, earned: float | None) -> str:
        run, state, reward = self.run, quote(self.run.state[t]), self.run.reward[t]
        action = "an action" if run.action is None else f"action {quote(run.action[t])}"
        move = f"from {state} to {quote(run.next_state[t])}"
        so_far = "" if earned is None else f" with {earned:.10g} earned"
        ended = run.terminated is not None and run.terminated[t]
        takes = "never takes" if earned is None else "does not take"
        return {
            _ACTION: f"the policy {takes} {action} in state {state}{so_far}",
            _MOVE: f"the model rules out a step {move}{so_far}",
            _REWARD: f"the model rules out a reward of {reward:.10g} on a step {move}{so_far}",
            _END: f"in the model, the step {move} {'never ends' if ended else 'ends'} the run",
        }[int(self.fit[t])]


def monitor(subject: ChainSubject | AugmentedSubject, question: Question, run: Run) -> Alarm:
    """A run of the model, which must be exact, ever raises the alarm with at most delta."""
    mdp, gamma, earned = subject.mdp, subject.gamma, None
    state = find(run.state, mdp.states)
    at_start = state[0] >= 0 and mdp.start[state[0]] > 0
    notes = [] if at_start else [_ELSEWHERE]
    if isinstance(subject, AugmentedSubject):
        if _offset(run, mdp) > int(at_start):  # A log may count from 1.
            problem = "the policy looks at all that was earned. Give the run from its first step."
            raise run.fault("step", problem)
        earned = _earned(subject.law.chain, run.reward)
        found = _compare_tracked(subject, question, run, state, earned)
    else:
        offset = _offset(run, mdp) if subject.again else 0
        found = _compare(subject, question, run, state, offset)
        if subject.again:
            notes.append(f"The run's first row is the model's step {mdp.first_step + offset}.")
    ruled_out = found.fit < _FITS
    steps = int(ruled_out.argmax()) if ruled_out.any() else len(ruled_out)
    track, step, reason = _watch(found, steps, question)
    if step is None and ruled_out.any():
        step, reason = steps + 1, found.explain(steps, None if earned is None else earned[1, steps])
    if gamma ** len(state) < _FADED:
        notes.append(
            f"After step {math.ceil(math.log(_FADED) / math.log(gamma)):,} the discount is below "
            f"{_FADED}, so the band hardly sees a change. To watch a long run, use a gamma "
            "nearer 1."
        )
    return Alarm(
        alarm=step is not None,
        step=step,
        reason=reason,
        steps=len(state),
        delta=question.delta,
        assumptions=subject.assumptions,
        notes=(*among(subject.notes), *run.notes, *notes),
        setting=subject.setting(question),
        track=track,
    )


def _offset(run: Run, mdp: MDP) -> int:
    """The steps before the run's first row. A log may count from 0 or 1 where a model has ages."""
    if run.first_step is None or (run.first_step in (0, 1) and mdp.first_step > 1):
        return 0
    if run.first_step < mdp.first_step:
        problem = f"the model begins at step {mdp.first_step}. Number the steps as it does."
        raise run.fault("step", problem)
    return run.first_step - mdp.first_step


def _compare(
    problem: ChainSubject, question: Question, run: Run, state: Ints, offset: int
) -> _Comparison:
    if problem.again and offset + len(state) > problem.horizon:
        raise NotApplicable(
            f"the run goes on for {offset + len(state):,} steps, and what varies by step is set "
            f"only up to the horizon of {problem.horizon:,}. Raise `horizon`, or give fewer steps.",
            "horizon",
        )
    mdp, schedule = problem.mdp, problem.schedule
    _, reached = problem.chain.visited(mdp)
    # Past a state that the model cannot be in there is nothing to compare, and an alarm before it.
    possible = np.isin(state, reached[~problem.policy.undecided(mdp)[reached]])
    if (steps := int(np.append(possible, False).argmin())) == 0:
        remedy = f"Set `start` to it, or use one of {listing(mdp.states)}."
        never = f"the model never reaches {quote(run.state[0])} from its start."
        raise run.fault("state", f"{never} {remedy}")
    std = math.hypot(*(np.sqrt(schedule.start) * problem.moments.std))
    largest = max(chain.largest_reward for chain in schedule.chains)
    found = _Comparison(run, mdp, problem.gamma, largest, rates_for(std, question.alpha, largest))
    found.fit[steps:], values = _FITS, np.zeros(len(mdp.states) + 1)
    for begin, stop, own in _stretches(problem, offset, offset + steps):
        values[problem.chain.origin] = own
        model, weights = mdp.at(begin), problem.policy.at(begin).weights
        rows = np.flatnonzero(weights)
        first = np.searchsorted(model.row_state[rows], np.arange(len(mdp.states) + 1))
        times = np.arange(begin, stop) - offset
        for part in _parts(times[np.diff(first)[state[times]] > 0], model):
            entry, by_step = segments.select(state[part], first)
            found.add(model, part, by_step, rows[entry], weights[rows[entry]], values)
    return found


def _parts(times: Ints, mdp: MDP) -> list[Ints]:
    """Few enough steps at a time to hold all their outcomes."""
    count = 1 + _OUTCOMES // np.diff(mdp.first_outcome[mdp.first_row]).max()
    return [times[at : at + count] for at in range(0, len(times), count)]


def _stretches(problem: ChainSubject, begin: int, stop: int) -> Iterator[tuple[int, int, Floats]]:
    """The model's steps that are alike, with W for the state after each.

    Any W gives a martingale. Where V does not exist, the mean to the horizon serves.
    """
    if problem.schedule.stationary:
        yield begin, stop, problem.values.values if problem.values else problem.moments.mean
        return
    changing = problem.schedule.begins[-1]
    if math.isinf(problem.horizon) and stop > changing:
        yield max(begin, changing), stop, problem.last_values.values
    for time, means in problem.means_by_step():
        if begin < time <= stop:
            yield time - 1, time, means


def _compare_tracked(
    subject: AugmentedSubject, question: Question, run: Run, state: Ints, earned: Floats
) -> _Comparison:
    """The log shows what has been earned, and so which action each step must take.

    A step at which rounding leaves the action open may take either, and adds no term.
    """
    chain, mdp = subject.law.chain, subject.mdp
    if state[0] < 0:
        name, known = quote(run.state[0]), listing(mdp.states)
        raise run.fault("state", f"the model has no state {name}. Use one of {known}.")
    state, bands = np.where(state < 0, chain.end, state), chain.policy.bands
    values, largest, steps = _tracked_values(chain), chain.largest_reward, np.arange(len(state))
    rates = rates_for(subject.law.std, question.alpha, largest)
    found = _Comparison(run, mdp, chain.gamma, largest, rates)
    opening, last = (bands.find(state, steps, ends) for ends in earned)
    opening = np.where(opening < 0, last, opening)
    for times in np.split(steps, [step for step, _ in mdp.later if step < len(steps)]):
        model = mdp.at(int(times[0]))
        for part in _parts(times[last[times] >= 0], model):
            begin = bands.first[opening[part]]
            by_step = segments.boundaries(bands.first[last[part] + 1] - begin)
            entry = segments.spread_out(begin - by_step[:-1], by_step) + np.arange(by_step[-1])
            found.add(model, part, by_step, bands.row[entry], bands.weight[entry], values)
    found.terms[:, opening != last] = found.logs[:, opening != last] = 0
    return found


def _earned(chain: AugmentedChain, logged: Floats) -> Floats:
    """The least and greatest return before each step, from the model's rewards that fit the log."""
    paid, slack = np.array([logged, logged], dtype=float), MATCH * chain.largest_reward
    known = np.unique(np.concatenate([phase.reward for phase in chain.mdp.phases]))
    low = np.searchsorted(known, logged - 2 * slack)
    high = np.searchsorted(known, logged + 2 * slack, "right") - 1
    paid[:, low <= high] = known[low[low <= high]], known[high[low <= high]]
    times = np.arange(len(logged))
    paid *= chain.gamma**times
    # Validity: the error of a running sum. The first term, and a lattice, are exact.
    error = 0 if chain.unit else 4 * times * EPS * np.cumsum(np.abs(paid).max(axis=0))
    ends = np.cumsum(paid, axis=1) + np.array([[-1], [1]]) * error
    return np.column_stack([np.zeros(2), ends[:, :-1]])


def _tracked_values(chain: AugmentedChain) -> Floats:
    """Any W gives a martingale. This is the value of the first step's actions when far ahead."""
    bands = chain.policy.bands.find(np.arange(chain.end), 0, np.full(chain.end, np.inf))
    acting, values = np.flatnonzero(bands >= 0), np.zeros(chain.end + 1)
    moves = chain.moves(bands[acting], 0)
    faded = fading_steps(chain.gamma, _SWEPT) if chain.gamma < 1 else math.inf
    for _ in range(int(min(chain.horizon, faded, _SWEEPS))):
        target = moves.reward + chain.gamma * values[moves.after]
        values[acting] = segments.sums(moves.chance * target, moves.first)
    return values


def rates_for(std: float, alpha: float, largest: float = 0.0) -> Floats:
    """From the model's standard deviation of X at the horizon, and its largest reward."""
    return RATES * math.sqrt(-2 * math.log(alpha)) / (max(std, 1e-9 * largest) or 1.0)


def cumulants(terms: Floats, chances: Floats, first: Ints, rates: Floats) -> Floats:
    """log E exp(rate * term) at each step, whose outcomes are a segment. Shaped (steps, rates)."""
    exponents = np.outer(terms, rates) + np.log(chances)[:, None]
    top = segments.maxima(exponents, first)
    return top + np.log(segments.sums(np.exp(exponents - segments.spread_out(top, first)), first))


def edge(step_cumulants: Floats, rates: Floats, alpha: float) -> Floats:
    """How far X may go in one direction by the end of each step."""
    cost = -math.log(alpha) - allowance("monitor: the union over rates", np.log(_SHARES))
    nearest = ((cost + np.cumsum(step_cumulants, axis=0)) / rates).min(axis=1)
    # Validity: it is far above the rounding of the logarithms and their sum.
    return padded("monitor: rounding of the edge", nearest, 1, relative=1e-8)


def _watch(
    found: _Comparison, steps: int, question: Question
) -> tuple[Track, int | None, str | None]:
    """So many steps in their band, and the first that is outside, if any, with the reason."""
    least, most = np.cumsum(found.terms[:, :steps], axis=1)
    # Validity: each term is a few operations on numbers up to `size`, and this pays for them.
    error = allowance("monitor: rounding of the run", 16 * EPS * found.size)
    rounding = error * np.cumsum(found.gamma ** np.arange(steps))
    alpha = allowance("monitor: the union over sides", question.alpha, unpaid=question.delta)
    low, high = (
        sign * (edge(own, found.rates, alpha) + rounding)
        if sign in SIGNS[question.side]
        else np.full(steps, sign * math.inf)
        for sign, own in zip((-1, 1), found.logs[:, :steps], strict=True)
    )
    track, outside = Track((least + most) / 2, low, high), (most < low) | (least > high)
    if not outside.any():
        return track, None, None
    at = int(outside.argmax())
    way, limit = ("below", low[at]) if most[at] < low[at] else ("above", high[at])
    distance = f"{abs(most[at]):.5g} {way} the centre"
    return track, at + 1, f"the run is {distance}, and the band allows {abs(limit):.5g}"
