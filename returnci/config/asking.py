"""What the commands that bound a return ask of a config. Errors get their key's file and line."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from returnci.config import schema
from returnci.config.kind import Finite, needs_steps
from returnci.config.loading import Loaded
from returnci.config.schema import Config
from returnci.core.errors import NotApplicable
from returnci.core.results import RadiusTable, Report
from returnci.pipeline import radius_table
from returnci.pipeline.report import report
from returnci.simulation import sampling

if TYPE_CHECKING:
    from returnci.core.command_results import Optimized
    from returnci.optimizer.best import Goal

_NO_PROOF = (
    "Returns alone say nothing of other policies. Give a log of states and actions, or a model as "
    "a table."
)


def run(loaded: Loaded, *, tables: bool = False, figures: bool = False) -> Report:
    config = loaded.config
    with loaded.origin.locating():
        _check_simulation(config)
        subject = config.subject()
        resolved = schema.resolved_config(config, subject.horizon)
        provenance = schema.provenance(config)
        return report(
            subject, config.question, resolved, provenance, tables=tables, figures=figures
        )


def _check_simulation(config: Config) -> None:
    """The subject checks this limit too, but its best policy for a long horizon is slow to find."""
    size = config.gamma, config.horizon or 0, config.simulation.trajectories
    one_run = config.copies is None and not config.policy.is_agent
    many = one_run and sampling.too_many(*size) and not config.model.continuous
    if many and isinstance(config.model, Finite):
        terms = config._terms()
        model = config.model.model(terms.start, terms.gamma, terms.valuation)
        sampling.check_endless(model.mdp, *size)


def radii(loaded: Loaded, horizons: Sequence[float]) -> RadiusTable:
    """The config's own horizon plays no part, so the subject is built at the first of these."""
    config = loaded.config
    with loaded.origin.locating():
        if config.model.continuous:
            raise needs_steps()
        terms = config.terms()
        terms = replace(terms, rule=terms.rule.stationary(), horizon=horizons[0])
        subject = config.model.subject(terms, config.delta)
        return radius_table.of_subject(subject, config.question, horizons)


def finite_kind(config: Config, what: str, remedy: str) -> Finite:
    if not isinstance(kind := config.model, Finite):
        problem = f"{what} needs a finite model, and `kind: {kind.kind}` is not one. {remedy}"
        raise NotApplicable(problem, "model", "kind")
    if kind.continuous:
        raise needs_steps()
    return kind


def optimize_model(loaded: Loaded, goal: "Goal", *, compare: bool, figures: bool) -> "Optimized":
    """The config's own policy is the one to beat."""
    from returnci.optimizer.best import optimized

    config = loaded.config
    with loaded.origin.locating():
        if (log := config.model).kind == "log":
            from returnci.config.kinds.recorded import LogKind
            from returnci.optimizer import from_log

            assert isinstance(log, LogKind)
            terms = config.terms()
            if goal.limit is None:
                terms.check_objective(log.source(log.path).reward_name)
            read = log.read(config.horizon), log.path.name
            return from_log.optimized(*read, config.subject(), terms, config.question, goal)
        remedy = "Put the system on a grid, or compare policies with `returnci sweep`."
        kind = finite_kind(config, "optimize", _NO_PROOF if config.model.recorded else remedy)
        terms = config.terms()
        model = kind.model(terms.start, terms.gamma, terms.valuation)
        if model.random(terms):
            from returnci.optimizer import outward

            return outward.optimized(model, terms, config.question, goal)
        return optimized(model, terms, config.question, goal, compare=compare, figures=figures)
