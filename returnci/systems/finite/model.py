"""A finite model as a source gives it, and the subject that a policy makes of it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from returnci.bounds.problem import AS_GIVEN
from returnci.core.errors import InputError, quote
from returnci.core.results import About, Titles
from returnci.model import policy as policies
from returnci.model.chain import induce
from returnci.model.mdp import MDP, horizon_notes
from returnci.solver import remarks, solving
from returnci.solver.rules import Terms
from returnci.systems.finite.deployed import Deployed
from returnci.systems.finite.tracked import Tracked


@dataclass(frozen=True, eq=False)
class Model:
    mdp: MDP
    title: str
    about: About = "model"
    assumptions: tuple[str, ...] = (AS_GIVEN,)
    notes: tuple[str, ...] = ()  # caveats that belong in every summary of this model

    def under(self, terms: Terms) -> Deployed | Tracked:
        return self.tracked(terms) if terms.rule.tracks else self.deployed(terms)

    def tracked(self, terms: Terms) -> Tracked:
        mdp, rule, horizon = self.mdp, terms.rule, self.horizon(terms)
        if self.about == "approximation":
            rule.refuse_tracking("a grid that stands for a continuous system")
        if mdp.final_reward is not None and math.isinf(horizon):
            raise InputError("a final reward is paid at the horizon. Set one.", "final_reward")
        return Tracked(
            policy=rule.tracking(mdp),
            gamma=terms.gamma,
            horizon=horizon,
            about=self.about,
            assumptions=self.assumptions,
            titles=self.titles(rule.title),
            notes=(*self.notes, *mdp.notes, *rule.notes, *horizon_notes(mdp, horizon)),
        )

    def deployed(self, terms: Terms) -> Deployed:
        mdp, rule, horizon = self.mdp, terms.rule, self.horizon(terms)
        choosing = len(mdp.row_action) > len(mdp.states)
        optimum, greedy = None, None
        if rule.planned and choosing:
            optimum = solving.optimise(mdp, terms.gamma, terms.objective, horizon)
            greedy = policies.deterministic(mdp, optimum.rows)
        policy = rule.on(mdp, lambda: greedy or policies.uniform(mdp))
        chain, notes, ties = induce(mdp, policy), list(policy.notes), {}
        if optimum:
            ties = solving.tied_actions(mdp, optimum, chain.visited(mdp)[1])
            notes += remarks.on_optimum(mdp, optimum, ties)
        if optimum and rule.kind == "optimal":
            notes += remarks.on_horizon(mdp, optimum, terms.gamma, horizon)
        return self.subject(
            chain=chain,
            gamma=terms.gamma,
            horizon=horizon,
            about=self.about,
            assumptions=self.assumptions,
            titles=self.titles(rule.title if choosing else "one action a state"),
            notes=(*self.notes, *mdp.notes, *notes, *horizon_notes(mdp, horizon)),
            mdp=mdp,
            policy=policy,
            ties=ties,
        )

    def subject(self, **fields: Any) -> Deployed:
        """A family that knows more about its models makes a subject of its own."""
        return Deployed(**fields)

    def horizon(self, terms: Terms) -> float:
        return terms.horizon or self.mdp.step_limit or math.inf

    def titles(self, policy: str) -> Titles:
        count = len(self.mdp.states)
        model = f"{self.title}, {count:,} state{'s' if count > 1 else ''}"
        return Titles(model, policy, self.start_title)

    @property
    def start_title(self) -> str:
        starts = np.flatnonzero(self.mdp.start)
        if len(starts) > 1:
            return f"{len(starts):,} start states"
        return f"start {quote(self.mdp.states[starts[0]])}"
