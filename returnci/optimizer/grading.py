"""What a given policy is proved to achieve, by the methods that grade any policy.

The comparison shows what the better guarantee costs: both policies' risks, and where they differ.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from returnci.bounds import quantiles
from returnci.bounds.sharp import sharp
from returnci.core.command_results import Comparison, Departure, Frontier, Risk
from returnci.core.results import Range
from returnci.core.settings import SIGNS, Question
from returnci.law.augmented_chain import AugmentedChain
from returnci.model.labels import named
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.discount import fading_steps
from returnci.numerics.segments import Floats, Ints
from returnci.numerics.work import OPERATIONS, OverBudget
from returnci.optimizer import passes, refinement
from returnci.optimizer.optimization import Optimization, Option
from returnci.optimizer.value_bounds import bounds_of
from returnci.pipeline.report import why_bad
from returnci.simulation.processes import TrackingProcess
from returnci.solver.rules import Rule, Terms
from returnci.systems.finite.augmented_subject import AugmentedSubject
from returnci.systems.finite.chain_subject import ChainSubject
from returnci.systems.finite.model import Model, Targeted

Graded = ChainSubject | AugmentedSubject
# Width and speed only: the tails that a width leaves out, how closely it is measured, and the
# share of the return's size below which a width is mere padding.
_BULK, _ROUGH, _PADDING = 0.05, 0.03, 1e-9
_LARGE, _NORMAL = 20_000, 3.29  # The same: past so many states, the width is that of a normal law.
_NARROWEST = 1e-250  # Width only: a cell is a share of a width, and must not underflow to 0.
# Looks and speed only. Every bound that is shown holds.
_RUNS, _MOST_STEPS, _FADED, _MAPPED, _PIXELS = 1000, 1000, 0.01, 8, 240
_TOLERANCE, _BUDGET_SHARE, _LEAST_DELTA, _POINTS = 0.02, 0.2, 1e-3, 120


def under(model: Model, terms: Terms, policy: TrackingPolicy) -> Graded:
    """The grid of a continuous system counts as the finite model that it is.

    A policy by state may circle for ever short of a target, which only `Targeted` charges for. One
    that tracks comes from a pass, which counts that as a miss, or from a model where none can.
    """
    rule = Rule("array", "optimised policy", given=policy)
    if not isinstance(model, Targeted) or policy.tracks or policy.step.any():
        model = Model(model.mdp, model.title)
    return model.under(replace(terms, rule=rule))


def width(subject: Graded, question: Question, rewards: Floats | None = None) -> float:
    """That of the central 90% of the return. Where that is one value, some other scale.

    If the model's rewards are random, `rewards` gives their sizes.
    """
    centre, std = subject.mean_and_std(question)
    central = _NORMAL * std
    if len(subject.mdp.states) <= _LARGE:
        tails = subject.tails(question)
        low, high = (
            quantiles.quantile(tails, level, _ROUGH).bounds for level in (_BULK, 1 - _BULK)
        )
        central = high.low - low.high
    largest = float(np.abs(subject.mdp.reward if rewards is None else rewards).max())
    scales = central, std, abs(centre), largest
    return max(next((x for x in scales if _PADDING * abs(centre) < x < math.inf), 1.0), _NARROWEST)


def score(subject: Graded, question: Question, task: Optimization) -> float:
    """Greater is better, so a chance of a miss is negated."""
    if task.criterion == "miss":
        (bad,) = SIGNS[question.side]
        found = subject.tails(question).against(bad, task.sign * task.target, question.delta)
        return -found.bounds.high
    return task.sign * (_floor if task.criterion == "floor" else _cvar)(subject, question)


def _floor(subject: Graded, question: Question) -> float:
    """Or the ceiling, if that is the question's side."""
    ends = sharp(subject, question)
    return ends.low if question.side == "lower" else ends.high


def _cvar(subject: Graded, question: Question) -> float:
    (bad,), tails = SIGNS[question.side], subject.tails(question)
    tails.allow(1.0)
    ends = quantiles.cvar(tails, bad, question.delta, question.tolerance).bounds
    return ends.low if bad < 0 else ends.high


def mean(subject: Graded, question: Question) -> tuple[float, bool]:
    """And whether it is only an estimate."""
    if isinstance(subject, AugmentedSubject) and subject.cdf(question).atoms is None:
        return subject.law.rough(question.budget).mean, True
    return subject.mean_and_std(question)[0], False


def policy_of(subject: Graded) -> TrackingPolicy:
    """The subject's policy as the rows of a file."""
    if isinstance(subject, AugmentedSubject):
        return subject.policy
    mdp = subject.mdp
    steps, rows, chances = subject.policy.changes(mdp, np.arange(len(mdp.states)), math.inf)
    mixed = (chances != 1).any()
    return TrackingPolicy.taking(mdp, rows, steps, chances=chances if mixed else None)


def comparison(
    task: Optimization,
    question: Question,
    baseline: Graded,
    best: Graded,
    found: Option,
    figures: bool,
) -> Comparison:
    before = after = Risk(_floor(baseline, question), _cvar(baseline, question))
    departures: list[Departure] = []
    if found.policy is not None:
        # The number that was optimised is known already. A floor is never worse than the CVaR.
        tolerance, proved = max(question.tolerance, _TOLERANCE), task.sign * found.score
        rough = replace(question, tolerance=tolerance, budget=question.budget * _BUDGET_SHARE)
        floor = proved if task.criterion == "floor" else _floor(best, rough)
        cvar = proved if task.criterion == "cvar" else _cvar(best, rough)
        after = Risk(task.sign * max(task.sign * floor, task.sign * cvar), cvar)
        departures = _departures(task, question, found.policy, policy_of(baseline))
    frontier = None
    if figures:
        with suppress(OverBudget):
            frontier = _frontier(task, question, baseline)
    causes = why_bad(best, question, *SIGNS[question.side]) if figures else ""
    return Comparison(after, before, departures, _RUNS, frontier, causes)


class Visits(NamedTuple):
    """The steps of simulated runs."""

    step: Ints
    run: Ints
    state: Ints
    earned: Floats
    row: Ints


def visits(task: Optimization, policy: TrackingPolicy, seed: Any) -> Visits:
    rng = np.random.default_rng(seed)
    faded = fading_steps(task.gamma, _FADED) if task.gamma < 1 else _MOST_STEPS
    process = TrackingProcess(AugmentedChain(policy, task.gamma, task.horizon))
    runs, seen, ended = process.begin(_RUNS, rng), [], np.append(task.mdp.terminal, True)
    finished = np.zeros(_RUNS, dtype=bool)
    for t in range(int(min(task.horizon, _MOST_STEPS, faded))):
        # A run that will earn no more is seen once, since to earn no more may be the departure.
        going = np.flatnonzero(~finished & ~ended[process.locate(runs)])
        finished = process.finished(runs)
        if t > 0 and len(going) == 0:
            break
        state, earned = process.locate(runs)[going], runs[going, 1]
        rows = policy.rows(state, t, earned, rng)
        seen.append((np.full(len(going), t), going, state, earned, rows))
        runs = process.step(runs, rng)[1]
    return Visits(*map(np.concatenate, zip(*seen, strict=True)))


def _departures(
    task: Optimization, question: Question, policy: TrackingPolicy, baseline: TrackingPolicy
) -> list[Departure]:
    """From simulated runs, since a state matters only as far as runs come to it."""
    mdp, rng = task.mdp, np.random.default_rng(question.seed)
    step, run, state, earned, own = visits(task, policy, rng)
    usual = baseline.rows(state, step, earned, rng)
    steps = int(min(task.horizon, _MOST_STEPS))
    steps = steps if math.isfinite(task.horizon) else step.max(initial=0) + 1
    differs = np.flatnonzero((own != usual) & (usual >= 0))
    states, runs = _by_count(np.unique(state[differs] * _RUNS + run[differs]) // _RUNS)
    found = [
        Departure(mdp.states[each], count / _RUNS, (), (), np.zeros(0), np.zeros(0), mdp.actions)
        for each, count in zip(states.tolist(), runs, strict=True)
    ]
    for at, each in enumerate(states[:_MAPPED].tolist()):
        there, here = differs[state[differs] == each], state == each
        taken = (mdp.row_action[rows[there]] for rows in (usual, own))
        before, after = (named(mdp.actions, _by_count(actions)[0]) for actions in taken)
        if policy.tracks:
            heights, drawn = _map(policy, each, step[here], earned[here])
        else:  # The map of a policy by step has no heights, and one row.
            rows = policy.rows(np.full(steps, each), np.arange(steps), np.zeros(steps))
            heights, drawn = np.zeros(0), mdp.row_action[rows][None]
        found[at] = found[at]._replace(usual=before, instead=after, earned=heights, actions=drawn)
    return found


def _by_count(values: Ints) -> tuple[Ints, Ints]:
    """The different values, with the most frequent first, and their counts."""
    distinct, counts = np.unique(values, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return distinct[order], counts[order]


def _map(policy: TrackingPolicy, state: int, step: Ints, earned: Floats) -> tuple[Floats, Ints]:
    """The action at each step, between the least and the most that a run had earned there."""
    margin = (earned.max() - earned.min()) / 50 or max(abs(earned[0]), 1.0) / 50
    heights = np.linspace(earned.min() - margin, earned.max() + margin, _PIXELS)
    actions = np.full((_PIXELS, int(step.max()) + 1), -1)
    for t in np.unique(step).tolist():
        then = earned[step == t]
        near = (heights >= then.min() - margin) & (heights <= then.max() + margin)
        held = np.clip(heights[near], then.min(), then.max())
        actions[near, t] = policy.mdp.row_action[policy.rows(np.full(len(held), state), t, held)]
    return heights, actions


def _frontier(task: Optimization, question: Question, baseline: Graded) -> Frontier:
    """One pass gives the best floor at every delta, so a coarse one draws the whole curve."""
    deltas = np.geomspace(min(task.delta / 2, _LEAST_DELTA), max(0.5, task.delta), _POINTS)
    (bad,), tails = SIGNS[question.side], baseline.tails(question)
    tails.allow(_BUDGET_SHARE)
    for level in np.geomspace(max(deltas[0], 1e-9), 0.5, 5).tolist():
        quantiles.quantile(tails, level if bad < 0 else 1 - level, _TOLERANCE)
    envelope = tails.envelope(bad)
    usual = np.array([-envelope.quantile(delta).high for delta in deltas.tolist()])
    bounds = bounds_of(replace(task, criterion="floor", delta=deltas[0], tolerance=_TOLERANCE))
    achieved, unbeatable = usual, np.full(_POINTS, bounds.at_first(0.0)[0])
    known = usual[np.isfinite(usual)]
    low, high = (known.min(), known.max()) if len(known) else (0.0, 0.0)
    sought = Range(low, max(low, min(unbeatable[0], high + 2 * task.width)))
    work = OPERATIONS * task.budget / 4
    if grid := refinement.planned(bounds, sought, task.width / 40, work, task.width / 3):
        upper = passes.achieved(grid, passes.Coarsening(grid.drift / 8)).proved
        lower = passes.unbeatable(grid, _TOLERANCE * deltas[0] / (2 * bounds.steps))
        floors = np.where(upper.risks <= deltas[:, None], upper.aims, -np.inf)
        limits = np.where(lower.risks <= deltas[:, None], lower.aims, sought.low)
        achieved = np.maximum(achieved, floors.max(axis=1))
        unbeatable = np.minimum(unbeatable, limits.max(axis=1))
    return Frontier(deltas, task.sign * achieved, task.sign * unbeatable, task.sign * usual)
