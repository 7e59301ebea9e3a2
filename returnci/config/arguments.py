"""The arguments of the Python functions, checked and made into a subject and a question."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from returnci.bounds.subject import Subject
from returnci.core import limits, settings
from returnci.core.errors import InputError, quote
from returnci.core.results import Range
from returnci.core.settings import Objective, Question, Truncation
from returnci.model.environments.stepping import step_limit
from returnci.model.mdp import MDP
from returnci.samples import listed
from returnci.samples.simulator import Simulator
from returnci.solver.rules import OPTIMAL, Rule, Terms
from returnci.systems.finite.model import Model
from returnci.systems.grid.continuous import on_grid
from returnci.systems.grid.system import ContinuousSystem
from returnci.systems.random_rewards.random_subject import subject_of


class Default(float):
    """A default that can be told from the same number when it is passed."""


def loaded(config: Any, **its_own: Any) -> Any:
    """`its_own` holds the arguments for which a config has keys. None of them may be passed."""
    # pydantic is slow to import, and only a config needs it.
    from returnci.config.loading import load

    for name, value in its_own.items():
        if not isinstance(value, Default | None):
            raise InputError(f"a config has its own {', '.join(its_own)}. Set `{name}` there.")
    return load(config)


def question(
    delta: float, tolerance: float, budget: float, runs: int = 1000, rng: Any = 0, sure: Any = None
) -> Question:
    return Question(
        settings.delta(delta),
        tolerance=settings.tolerance(tolerance),
        budget=settings.budget(budget),
        trajectories=count(runs),
        seed=settings.seed(rng),
        confidence=None if sure is None else settings.confidence(sure),
    )


def count(trajectories: int) -> int:
    return settings.whole(trajectories, "trajectories", 0, limits.TRAJECTORIES)


def optimal_terms(gamma: Any, horizon: float | None, objective: Objective | None) -> Terms:
    steps, default = None if horizon is None else settings.horizon(horizon), objective is None
    chosen = settings.choice("maximize" if default else objective, "objective", get_args(Objective))
    return Terms(OPTIMAL, settings.gamma(gamma), steps, chosen, default_objective=default)


def model(mdp: MDP | ContinuousSystem) -> Model:
    if not isinstance(mdp, MDP | ContinuousSystem):
        raise InputError(f"{quote(mdp)} is not a model. Build one with the methods of `MDP`.")
    return Model(mdp, "the model") if isinstance(mdp, MDP) else on_grid(mdp, "the system")


def subject(
    mdp: Any, policy: Any, gamma: Any, horizon: float | None, truncation: Truncation | None = None
) -> Subject:
    if isinstance(mdp, str | os.PathLike | Mapping):
        raise InputError(
            f"give a model, an environment or returns, not {quote(mdp)}. For a config, call `run` "
            "or `distribution`; for the name of an environment, `gymnasium.make`."
        )
    if truncation is not None:
        truncation = settings.choice(truncation, "truncation", get_args(Truncation))
        if not hasattr(mdp, "reset"):
            raise InputError("truncation is for a Gymnasium environment. Leave it out.")
    if listed.holds_returns(mdp) or isinstance(mdp, listed.Recorded):
        return listed.from_python(mdp, policy, gamma, horizon)
    gamma, steps = settings.gamma(gamma), None if horizon is None else settings.horizon(horizon)
    if isinstance(mdp, MDP | ContinuousSystem):
        finite, terms = model(mdp), Terms(Rule("array", "your policy", given=policy), gamma, steps)
        return subject_of(finite, terms) if finite.random(terms) else finite.under(terms)
    steps = steps or settings.horizon(step_limit(mdp))
    return Simulator(mdp, policy, gamma, steps, truncation=truncation)


def groups(returns: Any, by: Any, truncation: Truncation | None) -> dict[str, listed.Recorded]:
    from returnci.config.tabular import python_source
    from returnci.formats.returns_file import read_groups

    if not listed.holds_returns(returns) and not isinstance(returns, Mapping):
        raise InputError("by groups returns. Give a list of them, or certify each group by itself.")
    if not isinstance(by, str):
        runs = len(listed.from_python(returns, None, None, None).runs.least)
        returns, by = {"return": returns, "by": by, "episode": range(runs)}, "by"
    return read_groups(python_source(returns, None, None), by, truncation)


def within(subject: Subject, ends: Sequence[float] | None) -> Subject:
    if ends is None:
        return subject
    possible = Range(*settings.span(ends, "return_range"))
    if isinstance(subject, Simulator):
        return replace(subject, possible=possible)
    if not isinstance(subject, listed.Listed):
        raise InputError("a model has its own range. Leave out return_range.")
    return subject.within(possible)
