"""What `audit`, `monitor` and `fit` ask of a config. Errors get the file and line of their key."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from returnci.checks import audit, known_environment
from returnci.checks.audit import Environment
from returnci.checks.known_environment import KnownEnvironment
from returnci.checks.logged_environment import LoggedEnvironment
from returnci.checks.monitor import Run, UnreachableStart, check_exact, monitor
from returnci.checks.scoring import FitPlan, FittedModel, fit_and_score
from returnci.config import parameters, schema
from returnci.config.asking import finite_kind
from returnci.config.kind import Finite, refuse_copies
from returnci.config.kinds.recorded import LogKind
from returnci.config.loading import Loaded
from returnci.config.schema import Config, Fit
from returnci.core.command_results import Audit, FitReport, Saved
from returnci.core.errors import InputError, NotApplicable, quote
from returnci.core.results import Alarm
from returnci.formats import fitted, policy_file
from returnci.formats.log_file import Steps, read_run
from returnci.learning.target import MOST_FITS, Options, Target
from returnci.model.mdp import check_stationary
from returnci.systems.finite.augmented_subject import AugmentedSubject
from returnci.systems.finite.chain_subject import ChainSubject

_AUDITED = ("gamma", "horizon", "delta", "side", "objective")  # the environment's config sets these
# The keys that a fitted model's config takes over.
_QUESTION = ("objective", "gamma", "horizon", "delta", "side", "tolerance", "budget")


def _environment(config: Config) -> Environment:
    kind, question = config.model, replace(config.question, methods=(), thresholds=())
    if isinstance(kind, LogKind):
        terms = config.terms()
        terms.rule.refuse_steps("a log")
        return LoggedEnvironment(kind.read(config.horizon), kind.path.name, terms, question)
    if isinstance(kind, Finite):
        terms = config.terms()
        model = kind.model(terms.start, terms.gamma, terms.valuation)
        return KnownEnvironment(model, terms, question)
    raise NotApplicable(
        f"kind {kind.kind} has no table of states to compare. Use a finite model or a log.",
        *("model", "kind"),
    )


def audit_model(loaded: Loaded, other: Loaded) -> Audit:
    """`loaded` gives the environment and the question; `other` the model, and any policy."""
    config, own = loaded.config, other.config
    gives_policy = "policy" in own.model_fields_set
    with loaded.origin.locating():
        environment = _environment(config)
    with other.origin.locating():
        remedy = "The environment's config comes first: returnci audit CONFIG MODEL_CONFIG."
        kind = finite_kind(own, "the audit", remedy)
        refuse_copies(own.copies)
        parameters.refuse_cases(valuation := own.valuation())
        source = kind.model(parameters.started(own.start, valuation)[0], config.gamma, valuation)
        check_stationary(source.mdp, "`audit`")
        if own.final_reward is not None:
            raise NotApplicable("`audit` cannot count a final reward. Remove it.", "final_reward")
        model = environment.started(source.mdp)
    with (other if gives_policy else loaded).origin.locating():
        named = audit.name_policy(environment, model, own.policy.rule() if gives_policy else None)
    with other.origin.locating():
        claim = audit.claim(environment, replace(source, mdp=model), named, own.methods or ())

    asked, notes = {**dict(config), "horizon": environment.setting.horizon}, []
    stated = [key for key in _AUDITED if key in own.model_fields_set]
    differing = [key for key in stated if getattr(own, key) != asked[key]]
    if own.start is not None and not np.allclose(source.mdp.start, model.start):
        differing.append("start")
    if differing:
        notes.append(f"The configs differ in {', '.join(differing)}. The environment's is used.")
    if gives_policy and "policy" in config.model_fields_set and own.policy != config.policy:
        notes.append("The configs differ in policy. The model's is used.")
    with loaded.origin.locating():
        return audit.audit(environment, claim, notes)


def monitor_run(loaded: Loaded, path: Path) -> Alarm:
    config = loaded.config
    with loaded.origin.locating():
        kind = finite_kind(config, "monitor", "Use `returnci run`.")
        subject = kind.subject(config.terms(), config.delta)
        if not isinstance(subject, ChainSubject | AugmentedSubject):
            raise NotApplicable(
                "`monitor` needs rewards that are fixed numbers, to match each step to an outcome. "
                "Write each distribution as outcomes with their probabilities.",
                "model",
            )
        if isinstance(subject, ChainSubject):
            check_exact(subject)
    steps = read_run(path)
    run = _one_run(steps, choosing=len(subject.mdp.actions) > 1)
    with loaded.origin.locating():
        try:
            return monitor(subject, config.question, run)
        except UnreachableStart as error:
            column, problem = error.column, str(error)  # The fault is in the log, not the config.
    raise steps.cells.fault(0, column, problem)


def _one_run(steps: Steps, choosing: bool) -> Run:
    log, cells = steps.log, steps.cells
    states, afters = cells.labels("state"), cells.labels("next_state")
    second = np.append(False, log.stops[:-1])
    if log.episode is not None:
        second[1:] |= np.diff(log.episode) != 0
    cells.refuse(second, None, "a second run begins here. Give one run a file.")
    cells.refuse(
        np.append(False, log.state[1:] != log.next_state[:-1]),
        "state",
        lambda row: (
            f"the row before leads to {quote(afters[row - 1])}, not {quote(states[row])}. "
            "Give every step of one run, in order."
        ),
    )
    # One run cannot show whether such a last flag is an ending or a time limit, so both fit.
    unsure = log.ended[-1] and (log.cut[-1] or (steps.either and log.truncated is None))
    actions = cells.labels("action") if choosing and "action" in cells.columns else None
    first = None if steps.clock is None or np.isnan(steps.clock[0]) else int(steps.clock[0])
    ended = None if unsure else log.terminated
    return Run(states, log.reward, afters, actions, ended, log.notes, first)


def fit_models(loaded: Loaded) -> FitReport:
    fit = loaded.config.fit or Fit()
    config = loaded.config.model_copy(update={"fit": fit})
    plan = FitPlan(
        *(fit.losses, fit.ranks, fit.seeds, fit.iterations, fit.samples),
        known_rewards=fit.reward != "estimated",
        deployed=fit.policies == "deployed",
        methods=config.methods or (),
        options=partial(_options, fit),
    )
    with loaded.origin.locating():
        _check_plan(config, fit)
        report, models = fit_and_score(_environment(config), plan)
    resolved = schema.resolved_config(config, report.setting.horizon)
    provenance = schema.provenance(config, fitting=True)
    saved = tuple(_saved(each, config.policy.kind, plan, resolved) for each in models)
    return replace(report, config=resolved, provenance=provenance, saved=saved)


def _check_plan(config: Config, plan: Fit) -> None:
    if config.gamma == 1:
        raise NotApplicable(
            "`fit` needs a gamma below 1, since a fitted model's runs may never end. Use one such "
            "as 0.999.",
            "gamma",
        )
    if (count := len(plan.losses) * len(plan.ranks) * plan.seeds) > MOST_FITS:
        raise InputError(
            f"this asks for {count:,} fits; the most is {MOST_FITS:,}. Use fewer ranks or seeds.",
            "fit",
        )
    if config.model.recorded and (plan.samples or plan.reward == "known"):
        key = "samples" if plan.samples else "reward"
        raise InputError("a log brings its own samples and rewards. Remove this key.", "fit", key)


def _options(plan: Fit, target: Target) -> Options:
    features, policies, chosen = plan.vaml.features, plan.ve.policies, plan.ve.functions
    if isinstance(features, Path):
        features = policy_file.read_functions(features, target, "feature", "vaml", "features")
    if isinstance(chosen, Path):
        chosen = policy_file.read_functions(chosen, target, "function", "ve", "functions")
    if isinstance(policies, Path):
        policies = policy_file.read_policies(policies, target)
    return Options(
        features=features,
        weights=policy_file.read_weights(plan.vaml.weights, target) if plan.vaml.weights else None,
        order=plan.ve.order,
        policies=None if isinstance(policies, str) else policies,
        functions=chosen,
        stochastic=plan.pve.policies == "stochastic",
        count=plan.pve.count,
    )


def _saved(each: FittedModel, kind: str, plan: FitPlan, resolved: Mapping[str, Any]) -> Saved:
    path = f"{each.name}.npz"
    policy = {"kind": "array", "path": path, "key": "deployed"}
    # An array would spread these over the model's actions, and not the environment's.
    if each.policy is None or kind == "uniform" or (kind == "epsilon_greedy" and not plan.deployed):
        policy = resolved["policy"]
    keys = {"format_version": resolved["format_version"]}
    keys |= {"model": {"kind": "fitted", "path": path}, "policy": policy}
    keys |= {key: resolved[key] for key in _QUESTION}
    if methods := known_environment.fixed_methods(plan.methods):
        keys["methods"] = list(methods)
    return Saved(each.name, fitted.as_arrays(each.model, each.policy), keys)
