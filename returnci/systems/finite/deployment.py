"""A config, built: the model, the policy, and the return to bound."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from returnci.bounds.problem import Problem, Question
from returnci.config.fields import Finite
from returnci.config.schema import Config
from returnci.core.errors import InputError, NotApplicable, quote
from returnci.core.results import Setting
from returnci.model import policy as policies
from returnci.model.chain import Chain, induce
from returnci.model.labels import Label
from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.numerics.segments import Ints
from returnci.solver import remarks, solving
from returnci.systems.finite.model import Model


@dataclass(frozen=True, eq=False)
class Study:
    config: Config
    model: Model
    policy: Policy
    chain: Chain
    setting: Setting
    ties: Mapping[Label, list[Label]]
    notes: tuple[str, ...]

    @property
    def question(self) -> Question:
        return self.config.question

    def problem(self) -> Problem:
        return self.model.problem(self.policy, self.chain, self.config.gamma, self.setting.horizon)


def prepare(config: Config) -> Study:
    if not isinstance(config.model, Finite):
        raise NotApplicable(
            f"this command needs a finite model, which kind {config.model.kind} is not. "
            "Use `returnci run`.",
            *("model", "kind"),
        )
    if isinstance(config.start, list):
        raise InputError("start cannot be a list. Give a state, or {state: probability}.", "start")
    model = config.model.build(config.start)
    mdp = model.mdp
    choosing = len(mdp.row_action) > len(mdp.states)
    horizon = config.horizon or mdp.step_limit or math.inf
    optimum: solving.Solved | None = None

    def optimal() -> Policy:
        nonlocal optimum
        if not choosing:
            return policies.uniform(mdp)
        optimum = solving.optimise(mdp, config.gamma, config.objective, horizon)
        return policies.deterministic(mdp, optimum.rows)

    policy, policy_title = config.policy.build(mdp, optimal)
    chain = induce(mdp, policy)
    ties = solving.tied_actions(mdp, optimum, visited(mdp, chain)[1]) if optimum else {}
    notes = [*model.notes, *mdp.notes, *policy.notes]
    notes += remarks.on_optimum(mdp, optimum, ties) if optimum else []
    if optimum and config.policy.kind == "optimal":
        notes += remarks.on_horizon(mdp, optimum, config.gamma, horizon)
    if mdp.step_limit and horizon > mdp.step_limit:
        notes.append(f"The horizon is past the environment's own limit of {mdp.step_limit} steps.")
    setting = Setting(
        name=config.name,
        model=f"{model.title}, {len(mdp.states):,} state{'s' if len(mdp.states) > 1 else ''}",
        policy=policy_title if choosing else "one action a state",
        start=_describe_start(config, model),
        gamma=config.gamma,
        horizon=horizon,
        delta=config.delta,
        side=config.side,
    )
    return Study(config, model, policy, chain, setting, ties, tuple(notes))


def visited(mdp: MDP, chain: Chain) -> tuple[Ints, Ints]:
    """The states that a run can be in, by position in the chain and in the model."""
    here = np.flatnonzero(chain.origin < len(mdp.states))
    return here, chain.origin[here]


def _describe_start(config: Config, model: Model) -> str:
    starts = np.flatnonzero(model.mdp.start)
    if len(starts) > 1:
        return f"{len(starts):,} start states"
    if config.model.kind == "remote_estimation" and not isinstance(config.start, Mapping):
        return f"start {config.start or 0}"
    return f"start {quote(model.mdp.states[starts[0]])}"
