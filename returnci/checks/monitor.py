"""`monitor`: has a real run done what the model rules out, or left the model's band?"""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from returnci.checks import band
from returnci.config.kind import Finite
from returnci.config.loading import Loaded
from returnci.core.errors import NotApplicable, listing, quote
from returnci.core.question import SIGNS
from returnci.core.results import Alarm, Range, Track
from returnci.formats.cells import Cells
from returnci.formats.log_file import refuse
from returnci.formats.steps import read_steps
from returnci.model.labels import find
from returnci.numerics import segments
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.samples.log import Knowledge
from returnci.systems.finite.deployed import Deployed

# A logged reward matches the model's if it agrees to this share of the largest reward.
_MATCH = 1e-6
# The most outcomes that are compared with the log at a time.
_CHUNK = 1_000_000


@dataclass(frozen=True, eq=False)
class _Run:
    """The log in the model's terms. A name that the model lacks is -1."""

    cells: Cells
    state: Ints
    action: Ints | None
    reward: Floats
    next_state: Ints
    terminated: Mask | None


@dataclass(frozen=True, eq=False)
class _Moves:
    """The outcomes that the policy can bring in each state, with r + gamma W(s') as `worth`."""

    first: Ints
    outcome: Ints
    action: Ints
    chance: Floats
    worth: Floats


def monitor_run(loaded: Loaded, path: Path) -> Alarm:
    with loaded.origin.locating():
        kind, question = loaded.config.model, loaded.config.question
        if not isinstance(kind, Finite):
            raise NotApplicable(
                f"this command needs a finite model, which kind {kind.kind} is not. "
                "Use `returnci run`.",
                *("model", "kind"),
            )
        problem = kind.subject(loaded.config.terms(), question.delta)
        if problem.about == "approximation":
            raise NotApplicable(
                "this model only approximates a system, so a real run need not follow it and false "
                "alarms have no bound. Monitor against an exact finite model.",
                *("model", "kind"),
            )
        # Any W gives a martingale. Where V does not exist, the mean to the horizon serves.
        values = problem.moments.mean if problem.values is None else problem.values.values
        std = math.hypot(*(np.sqrt(problem.chain.start) * problem.moments.std))
    run, mdp = _read(path, problem), problem.mdp
    moves = _moves(problem, values)
    size = problem.chain.largest_reward + float(np.abs(values).max())
    rates = band.rates_for(max(std, 1e-9 * size) or 1.0, question.alpha)
    # Past a state that the model cannot be in there is nothing to compare, and an alarm before it.
    possible = np.isin(run.state, problem.chain.origin[problem.chain.origin < len(mdp.states)])
    steps = len(possible) if possible.all() else int(possible.argmin())
    if steps == 0:
        raise run.cells.fault(
            0, "state", f"the model never reaches {quote(run.cells.columns['state'][0])} from its "
            f"start. Set `start` to it, or use one of {listing(mdp.states)}."
        )  # fmt: skip
    chunks = math.ceil(steps * np.diff(moves.first).max() / _CHUNK)
    parts = [
        _compare(problem, moves, run, times, rates)
        for times in np.array_split(np.arange(steps), min(chunks, steps))
    ]
    least, most, down, up = (np.concatenate(column) for column in zip(*parts, strict=True))
    ruled_out = np.isinf(least)
    steps = int(ruled_out.argmax()) if ruled_out.any() else steps
    least, most = np.cumsum(least[:steps]), np.cumsum(most[:steps])
    rounding = 16 * EPS * size * np.cumsum(problem.gamma ** np.arange(steps))
    low, high = (
        sign * (band.edge(logs[:steps], rates, question.alpha) + rounding)
        if sign in SIGNS[question.side]
        else np.full(steps, sign * math.inf)
        for sign, logs in ((-1, down), (1, up))
    )
    step, reason = None, None
    if (outside := (most < low) | (least > high)).any():
        at = int(outside.argmax())
        way, limit = ("below", low[at]) if most[at] < low[at] else ("above", high[at])
        step, distance = at + 1, f"{abs(most[at]):.5g} {way} the centre"
        reason = f"the run is {distance}, and the band allows {abs(limit):.5g}"
    elif ruled_out.any():
        step, reason = steps + 1, _explain(problem, moves, run, steps)
    return Alarm(
        alarm=step is not None,
        step=step,
        reason=reason,
        steps=len(run.state),
        delta=question.delta,
        assumptions=problem.assumptions,
        notes=(*run.cells.notes, *_notes(problem, run)),
        setting=problem.setting(question),
        track=Track((least + most) / 2, low, high),
    )


def _read(path: Path, problem: Deployed) -> _Run:
    steps = read_steps(path, None, Knowledge(Range(-math.inf, math.inf)), one_run=True)
    log, mdp = steps.log, problem.mdp
    cells = replace(steps.cells, notes=log.notes)
    states, afters = cells.labels("state"), cells.labels("next_state")
    second = np.append(False, log.stops[:-1])
    if log.episode is not None:
        second[1:] |= np.diff(log.episode) != 0
    refuse(cells, second, None, lambda _: "a second run begins here. Give one run a file.")
    # One run cannot show whether such a last flag is an ending or a time limit, so both fit.
    unsure = log.ended[-1] and (log.cut[-1] or (steps.either and log.truncated is None))
    terminated, here, there = None if unsure else log.terminated, log.state, log.next_state
    refuse(
        cells,
        np.append(False, here[1:] != there[:-1]),
        "state",
        lambda row: (
            f"the row before leads to {quote(afters[row - 1])}, not {quote(states[row])}. "
            "Give every step of one run, in order."
        ),
    )
    acted = "action" in cells.columns and len(mdp.actions) > 1
    action = find(cells.labels("action"), mdp.actions) if acted else None
    state, after = find(states, mdp.states), find(afters, mdp.states)
    return _Run(cells, state, action, log.reward, after, terminated)


def _moves(problem: Deployed, values: Floats) -> _Moves:
    mdp, weights = problem.mdp, problem.policy.weights
    table = np.zeros(len(mdp.states) + 1)
    table[problem.chain.origin] = values
    rows = np.flatnonzero(weights)
    outcome, packed = segments.select(rows, mdp.first_outcome)
    row = segments.spread_out(rows, packed)
    return _Moves(
        segments.boundaries(np.bincount(mdp.row_state[row], minlength=len(mdp.states))),
        outcome,
        mdp.row_action[row],
        np.maximum(mdp.probability[outcome] * weights[row], np.finfo(float).tiny),
        mdp.reward[outcome] + problem.gamma * table[mdp.successor[outcome]],
    )


def _tests(problem: Deployed, moves: _Moves, run: _Run, at: Ints, t: Ints) -> dict[str, Mask]:
    """In which respects move at[i] agrees with step t[i] of the log."""
    mdp, outcome = problem.mdp, moves.outcome[at]
    ends, slack = mdp.terminated[outcome], _MATCH * problem.chain.largest_reward
    last = t == len(run.state) - 1
    return {
        "action": at >= 0 if run.action is None else moves.action[at] == run.action[t],
        "next_state": mdp.next_state[outcome] == run.next_state[t],
        "reward": np.abs(mdp.reward[outcome] - run.reward[t]) <= slack,
        "end": ~ends | last if run.terminated is None else ends == run.terminated[t],
    }


def _compare(
    problem: Deployed, moves: _Moves, run: _Run, times: Ints, rates: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each step's least and greatest term among the outcomes that fit, and its cumulants."""
    at, first = segments.select(run.state[times], moves.first)
    t, chance = segments.spread_out(times, first), moves.chance[at]
    mean = segments.sums(chance * moves.worth[at], first)
    terms = (moves.worth[at] - segments.spread_out(mean, first)) * problem.gamma**t
    fits = np.logical_and.reduce(list(_tests(problem, moves, run, at, t).values()))
    return (
        -segments.maxima(np.where(fits, -terms, -np.inf), first),
        segments.maxima(np.where(fits, terms, -np.inf), first),
        band.cumulants(-terms, chance, first, rates),
        band.cumulants(terms, chance, first, rates),
    )


def _explain(problem: Deployed, moves: _Moves, run: _Run, t: int) -> str:
    at = np.arange(moves.first[run.state[t]], moves.first[run.state[t] + 1])
    tests = _tests(problem, moves, run, at, np.full(len(at), t))
    failed = list(tests)[int(np.logical_and.accumulate(list(tests.values())).any(axis=1).argmin())]
    cell = {name: quote(column[t]) for name, column in run.cells.columns.items()}
    move = f"from {cell['state']} to {cell['next_state']}"
    ended = run.terminated is not None and run.terminated[t]
    return {
        "action": f"the policy never takes action {cell.get('action')} in state {cell['state']}",
        "next_state": f"the model rules out a step {move}",
        "reward": f"the model rules out a reward of {run.reward[t]:.10g} on a step {move}",
        "end": f"in the model, the step {move} {'never ends' if ended else 'ends'} the run",
    }[failed]


def _notes(problem: Deployed, run: _Run) -> list[str]:
    notes, gamma, steps = [], problem.gamma, len(run.state)
    if problem.mdp.start[run.state[0]] == 0:
        notes.append("The run does not begin at the model's start. The band holds all the same.")
    if gamma**steps < 0.01:
        notes.append(
            f"After step {math.ceil(math.log(0.01) / math.log(gamma)):,} the discount is below "
            "0.01, so the band hardly sees a change. To watch a long run, use a gamma nearer 1."
        )
    return notes
