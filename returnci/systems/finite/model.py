"""A finite model as a source gives it, and the subject that a policy makes of it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from returnci.bounds.problem import AS_GIVEN
from returnci.core.errors import quote
from returnci.core.results import About, Titles
from returnci.model.mdp import MDP
from returnci.solver.rules import Terms
from returnci.systems.finite.deployed import Deployed
from returnci.systems.finite.deployment import deploy


@dataclass(frozen=True, eq=False)
class Model:
    mdp: MDP
    title: str
    about: About = "model"
    assumptions: tuple[str, ...] = (AS_GIVEN,)
    notes: tuple[str, ...] = ()  # caveats that belong in every summary of this model

    def under(self, terms: Terms) -> Deployed:
        mdp, horizon = self.mdp, self.horizon(terms)
        policy, chain, ties, title, notes = deploy(mdp, terms, horizon)
        return self.subject(
            chain=chain,
            gamma=terms.gamma,
            horizon=horizon,
            about=self.about,
            assumptions=self.assumptions,
            titles=self.titles(title),
            notes=(*self.notes, *mdp.notes, *notes),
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
