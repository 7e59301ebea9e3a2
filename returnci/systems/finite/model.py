"""A finite model as a source gives it, and the subject that a policy makes of it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from returnci.bounds.problem import AS_GIVEN
from returnci.core.errors import quote
from returnci.core.results import About, Titles
from returnci.model.mdp import MDP, check_horizon, horizon_notes
from returnci.model.phases import policy_notes
from returnci.model.schedule import induce
from returnci.solver import remarks, solving
from returnci.solver.rules import Terms
from returnci.systems.finite import planning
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
        mdp, rule, horizon = self.posed(terms), terms.rule, self.horizon(terms)
        if self.about == "approximation":
            rule.refuse_tracking("a grid that stands for a continuous system")
        policy = rule.tracking(mdp)
        late = policy_notes(policy.step, mdp.first_step)
        return Tracked(
            policy=policy,
            gamma=terms.gamma,
            horizon=horizon,
            about=self.about,
            assumptions=self.assumptions,
            titles=self.titles(rule.title),
            notes=(*self.notes, *mdp.notes, *rule.notes, *late, *horizon_notes(mdp, horizon)),
        )

    def deployed(self, terms: Terms) -> Deployed:
        mdp, horizon = self.posed(terms), self.horizon(terms)
        planned = planning.plan(mdp, terms, horizon)
        policy, optimum = planned.policy, planned.optimum
        schedule, notes, ties = induce(mdp, policy, horizon), [*policy.notes, *planned.notes], {}
        if optimum:
            ties = solving.tied_actions(mdp, optimum, schedule.first.visited(mdp)[1])
            notes += remarks.on_optimum(mdp, optimum, ties)
        if optimum and terms.rule.kind == "optimal":
            notes += remarks.on_horizon(mdp, optimum, terms.gamma, horizon)
        timed = planned.for_horizon or policy.later or not mdp.stationary
        return self.subject(
            chain=schedule.first,
            later=schedule.later,
            final=schedule.final,
            gamma=terms.gamma,
            horizon=horizon,
            about=self.about,
            assumptions=self.assumptions,
            titles=self.titles(planned.title),
            notes=(*self.notes, *mdp.notes, *notes, *horizon_notes(mdp, horizon)),
            mdp=mdp,
            policy=policy,
            ties=ties,
            again=(lambda other: self.deployed(replace(terms, horizon=other))) if timed else None,
        )

    def posed(self, terms: Terms) -> MDP:
        """The model with the final reward of these terms."""
        mdp = terms.final_reward.on(self.mdp) if terms.final_reward else self.mdp
        check_horizon(mdp, self.horizon(terms))
        return mdp

    def subject(self, **fields: Any) -> Deployed:
        """A family that knows more about its models makes a subject of its own."""
        return Deployed(**fields)

    def horizon(self, terms: Terms) -> float:
        return terms.horizon or self.mdp.step_limit or math.inf

    def titles(self, policy: str) -> Titles:
        count = len(self.mdp.states)
        model = f"{self.title}, {count:,} state{'s' if count > 1 else ''}"
        if self.mdp.later:
            model += ", varying by step"
        return Titles(model, policy, self.start_title)

    @property
    def start_title(self) -> str:
        starts = np.flatnonzero(self.mdp.start)
        if len(starts) > 1:
            return f"{len(starts):,} start states"
        return f"start {quote(self.mdp.states[starts[0]])}"
