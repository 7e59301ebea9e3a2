"""Two configs as an environment and a model to audit. Each error gets the file that caused it."""

from dataclasses import replace

import numpy as np

from returnci.checks import audit
from returnci.checks.audit import Environment
from returnci.checks.known_environment import Known
from returnci.checks.logged_environment import FromLog
from returnci.config import copies
from returnci.config.kind import Finite
from returnci.config.kinds.recorded import Log
from returnci.config.loading import Loaded
from returnci.config.schema import Config
from returnci.core.errors import NotApplicable
from returnci.core.fit_results import Audit
from returnci.model.mdp import check_stationary

_QUESTION = ("gamma", "horizon", "delta", "side", "objective")


def environment_of(config: Config) -> Environment:
    kind, question = config.model, replace(config.question, methods=(), thresholds=())
    if isinstance(kind, Log):
        config.terms().rule.refuse_steps("a log")
        return FromLog(kind.read(config.horizon), kind.path.name, config.terms(), question)
    if isinstance(kind, Finite):
        return Known(kind.model(config.start, config.gamma), config.terms(), question)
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
        if not isinstance(own.model, Finite):
            raise NotApplicable(
                f"the model to audit must be finite, which kind {own.model.kind} is not. "
                "The environment's config comes first: returnci audit CONFIG MODEL_CONFIG.",
                *("model", "kind"),
            )
        copies.refuse(own.copies)
        source = own.model.model(own.start, config.gamma)
        check_stationary(source.mdp, "`audit`")
        if own.final_reward is not None:
            raise NotApplicable("`audit` cannot count a final reward. Remove it.", "final_reward")
        model = environment.started(source.mdp)
    with (other if gives_policy else loaded).origin.locating():
        named = audit.name_policy(environment, model, own.policy.rule() if gives_policy else None)
    with other.origin.locating():
        claim = audit.claim(environment, replace(source, mdp=model), named, own.methods or ())

    asked, notes = {**dict(config), "horizon": environment.setting.horizon}, []
    stated = [key for key in _QUESTION if key in own.model_fields_set]
    differing = [key for key in stated if getattr(own, key) != asked[key]]
    if own.start is not None and not np.allclose(source.mdp.start, model.start):
        differing.append("start")
    if differing:
        notes.append(f"The configs differ in {', '.join(differing)}. The environment's is used.")
    if gives_policy and "policy" in config.model_fields_set and own.policy != config.policy:
        notes.append("The configs differ in policy. The model's is used.")
    with loaded.origin.locating():
        return audit.audit(environment, claim, notes)
