"""`audit`: does an interval computed in a model hold in the environment?"""

from dataclasses import replace

import numpy as np

from returnci.bounds.problem import Problem
from returnci.checks import risk
from returnci.checks.known_environment import Known, Named, chosen, profile
from returnci.checks.logged_environment import FromLog
from returnci.config.fields import Finite
from returnci.config.kinds import recorded
from returnci.config.loading import Loaded
from returnci.config.schema import Config
from returnci.core.errors import NotApplicable
from returnci.core.fit_results import Audit
from returnci.core.results import Range
from returnci.model.chain import induce
from returnci.pipeline.methods import METHODS

Environment = Known | FromLog

_QUESTION = ("gamma", "horizon", "delta", "side", "objective")
_APPROXIMATE = (
    "The environment's config is itself an approximation, so this settles nothing about the real "
    "system."
)


def environment_of(config: Config) -> Environment:
    if isinstance(config.model, recorded.Log):
        return FromLog(config, config.model)
    if isinstance(config.model, Finite):
        return Known(config)
    raise NotApplicable(
        f"kind {config.model.kind} has no table of states to compare. Use a finite model or a log.",
        *("model", "kind"),
    )


def fixed_methods(config: Config) -> list[str] | None:
    return [name for name in config.methods or () if name in METHODS] or None


def audit_model(loaded: Loaded, other: Loaded) -> Audit:
    """`loaded` gives the environment and the question; `other` the model, and any policy."""
    config, own, question = loaded.config, other.config, loaded.config.question
    with loaded.origin.locating():
        environment = environment_of(config)
    horizon, gives_policy = environment.setting.horizon, "policy" in own.model_fields_set
    with other.origin.locating():
        if not isinstance(own.model, Finite):
            raise NotApplicable(
                f"the model to audit must be finite, which kind {own.model.kind} is not. "
                "The environment's config comes first: returnci audit CONFIG MODEL_CONFIG.",
                *("model", "kind"),
            )
        source = own.model.build(own.start)
        model = environment.started(source.mdp)
    with (other if gives_policy else loaded).origin.locating():
        policy, title = (
            chosen(config, own.policy, model) if gives_policy else environment.policy_in(model)
        )
        chain = induce(model, policy)
    with other.origin.locating():
        problem = Problem(chain, config.gamma, horizon, source.about, source.assumptions)
        claimed = risk.best_interval(problem, question, fixed_methods(own))
    named = Named((own if gives_policy else config).policy, model, policy, gives_policy)
    with loaded.origin.locating():
        ends = Range(claimed.low, claimed.high)
        found = environment.examine(model, policy, ends, named, fully=True)

    stated = [key for key in _QUESTION if key in own.model_fields_set]
    asked = {**dict(config), "horizon": horizon}
    differing = [key for key in stated if getattr(own, key) != asked[key]]
    differing += ["start"] * (
        own.start is not None and not np.allclose(source.mdp.start, model.start)
    )
    notes = [_APPROXIMATE] * (environment.about == "approximation")
    if differing:
        notes.append(f"The configs differ in {', '.join(differing)}. The environment's is used.")
    if gives_policy and "policy" in config.model_fields_set and own.policy != config.policy:
        notes.append("The configs differ in policy. The model's is used.")
    notes += [*found.notes, *environment.notes]
    of_model = (*claimed.notes, *source.notes, *model.notes)
    notes += [f"Of the model: {note}" for note in of_model if note not in notes]
    planned = named.spec.kind in ("optimal", "epsilon_greedy")
    title = f"{title} of the model" if planned else title
    choosing = len(model.row_action) > len(model.states) or (
        named.spec.kind not in ("optimal", "logged") and len(environment.mdp.actions) > 1
    )
    return Audit(
        verdict=risk.verdict(*found.misses, config.delta),
        model_interval=claimed,
        coverage=risk.between(*found.misses),
        corrected=found.corrected,
        **vars(found.diagnosis),
        model=profile(problem, question, claimed),
        environment=found.profile,
        delta=config.delta,
        about=environment.about,
        assumptions=found.assumptions,
        notes=tuple(dict.fromkeys(notes)),
        _setting=replace(environment.setting, policy=title if choosing else "one action a state"),
        _model=source.title,
        _doubt=environment.doubt,
    )
