"""What `audit` and `monitor` ask of a config. Errors get the file and line of their key."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from returnci.checks import audit
from returnci.checks.audit import Environment
from returnci.checks.known_environment import KnownEnvironment, totalled
from returnci.checks.logged_environment import LoggedEnvironment
from returnci.checks.monitor import Run, monitor
from returnci.config import parameters
from returnci.config.asking import finite_kind
from returnci.config.kind import Finite, refuse_copies
from returnci.config.kinds.recorded import LogKind
from returnci.config.loading import Loaded
from returnci.config.schema import Config
from returnci.core.command_results import Audit
from returnci.core.errors import NotApplicable, quote
from returnci.core.results import Alarm
from returnci.formats.log_file import Steps, read_run
from returnci.model.mdp import check_stationary
from returnci.systems.finite.augmented_subject import AugmentedSubject
from returnci.systems.finite.chain_subject import ChainSubject

_AUDITED = ("gamma", "horizon", "delta", "side", "objective")  # the environment's config sets these


def environment_of(config: Config) -> Environment:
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
        environment = environment_of(config)
    with other.origin.locating():
        remedy = "The environment's config comes first: returnci audit CONFIG MODEL_CONFIG."
        kind = finite_kind(own, "the audit", remedy)
        refuse_copies(own.copies)
        parameters.refuse_cases(valuation := own.valuation())
        source = kind.model(parameters.started(own.start, valuation)[0], config.gamma, valuation)
        check_stationary(source.mdp, "`audit`")
        if own.final_reward is not None:
            raise NotApplicable("`audit` cannot count a final reward. Remove it.", "final_reward")
        model = environment.started(totalled(source, environment.terms).mdp)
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
        if subject.about == "approximation":
            raise NotApplicable(
                "this model only approximates a system, so a real run need not follow it and false "
                "alarms have no bound. Monitor against an exact finite model.",
                *("model", "kind"),
            )
        run = _one_run(read_run(path), choosing=len(subject.mdp.actions) > 1)
        return monitor(subject, config.question, run)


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
    ended, fault = None if unsure else log.terminated, partial(cells.fault, 0)
    return Run(states, log.reward, afters, actions, ended, log.notes, first, fault)
