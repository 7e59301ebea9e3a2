"""`audit`: does an interval computed in a model hold in the environment?"""

from collections.abc import Sequence
from dataclasses import replace

from returnci.checks import known_environment as known
from returnci.checks.known_environment import Claim, KnownEnvironment, NamedPolicy
from returnci.checks.logged_environment import LoggedEnvironment
from returnci.core.command_results import Audit
from returnci.core.findings import Finding, reworded
from returnci.learning.equivalence import carried
from returnci.model.mdp import MDP
from returnci.model.schedule import induce
from returnci.pipeline.methods import extremes
from returnci.solver.rules import Rule
from returnci.systems.finite.model import ONE_ACTION, Model

Environment = KnownEnvironment | LoggedEnvironment

_APPROXIMATE = Finding(
    "approximation",
    "The environment's config is itself an approximation, so this settles nothing about the real "
    "system.",
)


def name_policy(environment: Environment, model: MDP, own: Rule | None) -> NamedPolicy:
    """The policy that comes with the model, or else the environment's."""
    if own is None:
        named = NamedPolicy(environment.terms.rule, model, environment.policy_in(model))
    else:
        named = NamedPolicy(own, model, known.chosen(environment.terms, own, model), by_model=True)
    induce(model, named.policy, environment.setting.horizon)  # Refuses one that omits a state.
    return named


def claim(
    environment: Environment, model: Model, named: NamedPolicy, methods: Sequence[str]
) -> Claim:
    """The model must be started as the environment is."""
    mdp, about, terms = model.mdp, model.about, model.assumptions
    policy = named.policy if named.mdp is mdp else carried(named.mdp, named.policy, mdp)
    problem = known.problem_of(mdp, policy, environment.setting, about=about, assumptions=terms)
    interval = known.best_interval(problem, environment.question, methods)
    return Claim(model, named, policy, problem, interval)


def audit(environment: Environment, claim: Claim, remarks: Sequence[str] = ()) -> Audit:
    question, named, model = environment.question, claim.named, claim.model.mdp
    found = environment.examine(claim, fully=True)
    verdict, coverage = known.judged(*found.misses, question.delta)
    notes: list[str] = [_APPROXIMATE] if environment.about == "approximation" else []
    notes += [*remarks, *found.notes, *environment.notes]
    of_model = (*claim.interval.notes, *claim.model.notes, *model.notes)
    notes += [reworded(note, f"Of the model: {note}") for note in of_model if note not in notes]
    title = named.rule.title_at(environment.setting.horizon)
    title += " of the model" if named.rule.planned else ""
    stated = not named.rule.optimal and named.rule.kind != "logged"
    choosing = model.has_choice or (stated and len(environment.mdp.actions) > 1)
    return Audit(
        verdict=verdict,
        model_interval=claim.interval,
        coverage=coverage,
        corrected=found.corrected,
        diagnosis=found.diagnosis,
        model=known.profile(claim.problem, question, claim.interval),
        environment=found.profile,
        delta=question.delta,
        about=environment.about,
        assumptions=found.assumptions,
        notes=tuple(dict.fromkeys(notes)),
        setting=replace(environment.setting, policy=title if choosing else ONE_ACTION),
        model_extremes=extremes(claim.interval, question.side),
        corrected_extremes=extremes(found.corrected, question.side) if found.corrected else {},
        model_title=claim.model.title,
        doubt=environment.doubt,
    )
