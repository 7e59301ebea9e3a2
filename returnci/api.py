"""The Python functions. R is the sum over t < horizon of gamma^t r_t."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from returnci.bounds.distribution import Distribution, mixture
from returnci.bounds.known_law import KnownLaw
from returnci.bounds.subject import Subject
from returnci.config import arguments
from returnci.config.arguments import Default
from returnci.core import findings, settings
from returnci.core.command_results import Optimized
from returnci.core.compared import Compared
from returnci.core.errors import InputError, NotApplicable
from returnci.core.results import Certificate, Interval, Report
from returnci.core.settings import Objective, Question, Side, Truncation
from returnci.model.mdp import MDP
from returnci.model.sealed import at_means
from returnci.optimizer import outward
from returnci.optimizer.best import CRITERIA, MEMORIES, Goal, optimized
from returnci.output import bars, markup  # noqa: F401  markup gives the results their tables.
from returnci.pipeline import methods
from returnci.pipeline.certify import Gate, by_group, certificate
from returnci.pipeline.compare import limit_of
from returnci.pipeline.methods import answer
from returnci.samples.sampled_tails import CONFIDENCE
from returnci.samples.simulator import Simulator
from returnci.simulation.sampling import Runs
from returnci.solver import solving, stepwise
from returnci.solver.solving import Solution
from returnci.systems.features import SampledRadius, sampled_radius
from returnci.systems.grid.system import ContinuousSystem

__all__ = [
    "MDP",
    "Certificate",
    "Compared",
    "ContinuousSystem",
    "Distribution",
    "Interval",
    "Optimized",
    "Report",
    "Runs",
    "SampledRadius",
    "Solution",
    "certify",
    "compare",
    "distribution",
    "interval",
    "mixture",
    "optimize",
    "run",
    "sampled_radius",
    "simulate",
    "solve",
]


def from_table(
    table: Any,
    *,
    columns: Mapping[str, Any] | None = None,
    sheet: str | None = None,
    ignore: Iterable[str] = (),
    where: Mapping[str, Any] | None = None,
    terminal: Iterable[Any] = (),
    start: Any = None,
    first_step: int | None = None,
) -> MDP:
    """Build a model from a table with a row for each outcome, as `kind: table` does.

    Args:
        table: A DataFrame, a mapping of columns, or the path of a file.
        columns: Which column plays each part, as in {"state": "from", "reward": {"cost": -1}}.
        sheet: The sheet of a workbook. By default, the first.
        ignore, where: The columns to leave unread, and {column: value} for the rows to read.
        terminal, start, first_step: As in `from_outcomes`. The table may have a column `step`.

    >>> MDP.from_table({"state": [0], "next_state": [0], "probability": [1], "reward": [5]})
    MDP(1 states, 1 actions, 1 outcomes)
    """
    from returnci.config.tabular import python_source
    from returnci.formats.model_table import from_csv

    source = python_source(table, columns, sheet, ignore, where)
    model = from_csv(source, terminal, start, first_step)
    return replace(model.mdp, notes=(*model.notes, *model.mdp.notes))


MDP.from_table = staticmethod(from_table)


def solve(
    mdp: MDP | ContinuousSystem,
    gamma: float,
    *,
    horizon: float | None = None,
    objective: Objective | None = None,
) -> Solution:
    """The policy with the best mean, and its values. By default, over an infinite horizon.

    Args:
        mdp: The model, with S states.
        gamma: The discount, above 0 and at most 1. At 1, the result is the best of the policies
            that end the run, unless there is a horizon.
        horizon: The steps in a run, T. The policy is then found by backward induction.
        objective: "minimize" if the rewards are costs. By default they are maximised, unless their
            column is called cost, loss or time.

    Returns:
        A `Solution`, whose `policy` and `values` have shape (S,), in the order of `mdp.states`.
        With a horizon they have shapes (T, S) and (T + 1, S). A model with steps and no horizon
        gets a row for each step up to its last change, and that row holds for ever.

    Raises:
        InputError: If the return diverges.

    >>> mdp = MDP.from_outcomes([0, 0], ["low", "high"], [0, 0], [1, 1], [1, 2])
    >>> solution = solve(mdp, gamma=0.5)
    >>> solution.policy.tolist(), solution.values.round(6).tolist()
    (['high'], [4.0])
    """
    finite, terms = arguments.model(mdp).mdp, arguments.optimal_terms(gamma, horizon, objective)
    gamma, steps, objective = terms.gamma, terms.horizon or math.inf, terms.objective
    if finite.random:
        finite = at_means(finite, choosing=True)
    if finite.has_choice:
        terms.check_objective(finite.reward_name)
    if math.isfinite(steps) or not finite.stationary:
        return stepwise.solve(finite, gamma, steps, objective)
    return solving.solution_of(finite, solving.optimise(finite, gamma, objective))


def interval(
    mdp: MDP | ContinuousSystem | Any,
    policy: Any = None,
    gamma: float | None = None,
    *,
    horizon: float | None = None,
    delta: float = 0.05,
    side: Side = "both",
    method: str | None = None,
    tolerance: float = 0.01,
    budget: float = 1.0,
    trajectories: int = 1000,
    rng: int | np.random.Generator | None = 0,
    confidence: float | None = None,
    truncation: Truncation | None = None,
) -> Interval:
    """Fixed ends that contain the return of one run with probability at least 1 - delta.

    Args:
        mdp: A model with S states and A actions, any Gymnasium environment, or the returns of
            finished runs as a list, an array or a Series. Returns need no policy and no gamma.
        policy: Actions of shape (S,), probabilities of shape (S, A), a mapping from states to
            actions, or "uniform". For an environment, a function from observation to action, or
            an object with `predict`.
        gamma: The discount, above 0 and at most 1.
        horizon: The steps in a run. By default, the model's step limit, or else infinity.
        delta: The greatest probability with which the return may fall outside.
        side: "lower" spends all of delta on a floor, and "upper" on a ceiling.
        method: By default `sharp`; `continuous` for a system with bounds on its curvature; and
            `order_statistics` for an environment.
        tolerance: How near `sharp` must come to exact, as a share of the width.
        budget: A multiplier on the limit of work. If it runs out, the interval still holds.
        trajectories: The runs that `order_statistics` samples.
        rng: Their seed, or a numpy generator.
        confidence: For `order_statistics` alone: with this probability over the sampled runs, the
            ends cover 1 - delta of all later ones.
        truncation: What a run is that an environment truncates before the horizon: "end" for a
            finished one, and "cut" for one that counts at its worst. By default it is an error.

    Returns:
        An `Interval`, whose `notes` are those that `returnci run` would print.

    >>> coin = MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, 1])
    >>> interval(coin, "uniform", gamma=1, horizon=100)
    Interval(low=40.0, high=60.0, method='sharp', about='model')
    """
    question = arguments.question(delta, tolerance, budget, trajectories, rng, confidence)
    question = replace(question, side=settings.choice(side, "side", get_args(Side)))
    name = None if method is None else settings.choice(method, "method", methods.NAMES)
    subject = arguments.subject(mdp, policy, gamma, horizon, truncation)
    name = name or methods.defaults(subject)[-1]
    if confidence is not None and not methods.named(name).sampled:
        raise InputError(
            "confidence is for ends that come from sampled runs, and these are computed from the "
            'model. Leave it out and set delta, or pass method="order_statistics".'
        )
    with _progress(subject):
        found = answer(subject, replace(question, methods=(name,)))
    return replace(found.best, notes=found.notes)


def distribution(
    mdp: MDP | str | os.PathLike[str] | Mapping[str, Any],
    policy: Any = None,
    gamma: float | None = None,
    *,
    horizon: float | None = None,
    tolerance: float | None = None,
    budget: float | None = None,
) -> Distribution:
    """The law of one run's return, to question and to combine with others.

    Args:
        mdp: A finite model, or a config as for `run`, which has its own policy, gamma and horizon.
        tolerance, budget: By default the config's, or else 0.01 and 1. The other arguments are
            those of `interval`.

    >>> coin = MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, 1])
    >>> heads = distribution(coin, "uniform", gamma=1, horizon=10)
    >>> (5 - 2 * heads.copies(10)).quantile(0.05)
    Bounds(low=-111.0, high=-111.0, about='model', notes=())
    """
    if isinstance(mdp, str | os.PathLike | Mapping):
        loaded = arguments.loaded(mdp, policy=policy, gamma=gamma, horizon=horizon)
        with loaded.origin.locating():
            subject, question = loaded.config.subject(), loaded.config.question
    else:
        subject, question = arguments.subject(mdp, policy, gamma, horizon), Question(0.05)
    if not isinstance(subject, KnownLaw) or subject.gridded:
        raise NotApplicable(
            "a distribution needs a finite or linear-Gaussian model. The error of samples or of a "
            "grid would be shared by all that is made of it. For quantiles and chances of one run, "
            "set `quantiles` or `thresholds` in a config for `returnci.run`."
        )
    findings.refuse(subject.notes)
    if tolerance is not None:
        question = replace(question, tolerance=settings.tolerance(tolerance))
    if budget is not None:
        question = replace(question, budget=settings.budget(budget))
    return subject.distribution(question)


def certify(
    mdp: MDP | ContinuousSystem | Any,
    policy: Any = None,
    gamma: float | None = None,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    horizon: float | None = None,
    delta: float = 0.05,
    tolerance: float = 0.01,
    budget: float = 1.0,
    trajectories: int = 1000,
    rng: int | np.random.Generator | None = 0,
    confidence: float = CONFIDENCE,
    truncation: Truncation | None = None,
    sequential: bool = False,
    by: Any = None,
    criterion: str = "floor",
    return_range: Sequence[float] | None = None,
) -> Certificate:
    """Decide whether one run meets a limit with probability at least 1 - delta.

    Args:
        at_least: The floor to certify. A return equal to it is not a miss.
        at_most: Or else the ceiling.
        confidence: For returns or an environment, the probability over the runs with which each
            bound holds.
        sequential: Whether the verdict must hold whenever one stops. An agent is then run until
            there is one, at most `trajectories` times. Returns must be in the order they began.
        by: Each return's group, or with a DataFrame the name of that column. All must pass.
        criterion: "cvar" puts the limit on the mean of the worst delta of runs.
        return_range: The least and greatest return that is possible, which the CVaR of runs needs.
            The other arguments are those of `interval`.

    Returns:
        A `Certificate`, whose `verdict` is "certified", "refuted" or "undecided", and whose
        `miss_probability` has a `low` and a `high` bound on the chance of a miss.

    >>> coin = MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, 1])
    >>> certify(coin, "uniform", gamma=1, horizon=100, at_least=42).verdict
    'certified'
    >>> certify([500] * 58, at_least=195).runs_needed
    59
    """
    if (at_least is None) == (at_most is None):
        raise InputError("give exactly one of at_least and at_most, as in at_least=-300.")
    sure = settings.confidence(confidence)
    question = arguments.question(delta, tolerance, budget, trajectories, rng, sure)
    goal = settings.choice(criterion, "criterion", ("floor", "cvar"))
    gate = Gate(*settings.limit(at_least, at_most, ("at_least", "at_most")), goal, bool(sequential))

    def posed(given: Any, truncation: Truncation | None = None) -> Subject:
        subject = arguments.subject(given, policy, gamma, horizon, truncation)
        return arguments.within(subject, return_range)

    if by is not None:
        groups = {name: posed(each) for name, each in arguments.groups(mdp, by, truncation).items()}
        return by_group(groups, "your returns, by group", question, gate)
    subject = posed(mdp, truncation)
    with _progress(subject):
        found = certificate(subject, question, gate)
    if not isinstance(subject, Simulator):
        return found
    from returnci.formats import user_code

    return replace(found, provenance=user_code.provenance(policy, rng))


def compare(
    new: Any,
    old: Any,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    margin: float = 0.0,
    delta: float | None = None,
    confidence: float | None = None,
    objective: Objective | None = None,
    paired: bool = False,
) -> Compared:
    """Do what `returnci compare` does, and write nothing.

    Args:
        new, old: Each a config as for `run`, or the returns of finished runs.
        at_least, at_most: A limit, for a verdict on the chance of missing it.
        margin: By how much that chance may be greater for `new`.
        delta, confidence, objective: As the config's keys. They apply to both.
        paired: For two lists, whether the runs at each position had the same seed.

    Returns:
        A `Compared`, whose attributes are the keys of `comparison.json`.

    >>> compare([500] * 100, [500] * 100, at_least=195, margin=0.03, paired=True).verdict
    'certified'
    """
    from returnci.config import comparing

    limit = limit_of(at_least, at_most, margin, ("at_least", "at_most", "margin"))
    keys = {"delta": delta, "confidence": confidence, "objective": objective}
    both = comparing.from_python(new, old, keys, limit, paired)
    with bars.showing():
        return comparing.compare(*both, limit)


def optimize(
    mdp: MDP | ContinuousSystem | str | os.PathLike[str] | Mapping[str, Any],
    gamma: float | None = None,
    *,
    horizon: float | None = None,
    delta: float = Default(0.05),
    criterion: str = "floor",
    at_least: float | None = None,
    at_most: float | None = None,
    objective: Objective | None = None,
    memory: str = "return",
    tolerance: float = Default(0.01),
    budget: float = Default(1.0),
) -> Optimized:
    """The policy with the best guarantee, and a bound that no policy can beat.

    Args:
        mdp: A finite model, or a config as for `run`, which may name a log. A config has its own
            baseline, gamma, horizon, delta, objective, tolerance and budget.
        criterion: "floor" for the delta-quantile, "cvar" for the mean beyond it, or "mean" for the
            best mean that misses a limit with probability at most delta.
        at_least, at_most: A limit. By default it is missed with the least probability.
        objective: "minimize" if the rewards are costs, whose floor is then a ceiling.
        memory: "return" if the policy may look at the return so far, or "step" or "state".
        tolerance: How near the two bounds must come, as a share of the width of the mean-optimal
            policy's return. The other arguments are those of `interval`.

    Returns:
        An `Optimized`, whose `policy` is proved to achieve `guaranteed`. No policy does better than
        `unbeatable`. Its `baseline` is the mean-optimal policy.

    >>> bet = MDP.from_outcomes([0] * 3, ["keep", "bet", "bet"], [0] * 3, [1, 0.5, 0.5], [1, 0, 3])
    >>> best = optimize(bet, gamma=1, horizon=3)
    >>> best.baseline.guaranteed, best.guaranteed, best.policy.act(0, step=0, earned=0.0)
    (0.0, 3.0, 'keep')
    """
    aim = settings.choice(criterion, "criterion", CRITERIA)
    memory = settings.choice(memory, "memory", MEMORIES)
    goal = Goal(aim, *settings.limit(at_least, at_most, ("at_least", "at_most")), memory)
    if isinstance(mdp, str | os.PathLike | Mapping):
        from returnci.config import asking

        keys = {"delta": delta, "objective": objective, "tolerance": tolerance, "budget": budget}
        loaded = arguments.loaded(mdp, gamma=gamma, horizon=horizon, **keys)
        return asking.optimize_model(loaded, goal, compare=False, figures=False)
    terms = arguments.optimal_terms(gamma, horizon, objective)
    if goal.limit is not None and terms.default_objective:
        terms = replace(terms, objective=goal.direction(terms.objective), default_objective=False)
    model = arguments.model(mdp)
    search = outward.optimized if model.random(terms) else optimized
    return search(model, terms, arguments.question(delta, tolerance, budget), goal)


def simulate(
    mdp: MDP | ContinuousSystem | Any,
    policy: Any,
    gamma: float,
    *,
    horizon: float | None = None,
    trajectories: int = 1000,
    rng: int | np.random.Generator | None = 0,
    truncation: Truncation | None = None,
    paths: bool = False,
) -> Runs:
    """Sample the returns of independent runs. The arguments are those of `interval`.

    With `paths`, every step of a finite model's runs is kept too.

    Returns:
        `Runs`, whose `returns` has shape (trajectories,). With `paths`, its `states` has shape
        (trajectories, steps + 1), and its `actions` and `rewards` (trajectories, steps).

    >>> coin = MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, 1])
    >>> simulate(coin, "uniform", gamma=1, horizon=100, trajectories=500).returns.shape
    (500,)
    """
    count, random = arguments.count(trajectories), np.random.default_rng(settings.seed(rng))
    subject = arguments.subject(mdp, policy, gamma, horizon, truncation)
    with _progress(subject):
        return subject.paths(count, random) if paths else Runs(subject.simulate(count, random))


def run(config: str | os.PathLike[str] | Mapping[str, Any]) -> Report:
    """Do what `returnci run` does, and write nothing.

    Args:
        config: The path of a YAML config, or the same keys as a dict.

    Returns:
        A `Report`, whose attributes are the keys of `report.json`.

    >>> run({"model": "peak_control", "gamma": 0.99, "horizon": 100}).best.method
    'sharp'
    """
    from returnci.config import asking

    return asking.run(arguments.loaded(config))


def _progress(subject: Subject) -> AbstractContextManager[None]:
    """Only a user's own simulator is slow enough for a function to show a bar."""
    return bars.showing() if isinstance(subject, Simulator) else nullcontext()
