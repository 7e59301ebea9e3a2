"""What a source gives: a finite model, and what its intervals are about."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from returnci.bounds.problem import AS_GIVEN, Problem, Structure
from returnci.core.results import About
from returnci.model.chain import Chain
from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.systems.grid.controlled import controlled
from returnci.systems.grid.system import ContinuousSystem


@dataclass(frozen=True, eq=False)
class Model:
    mdp: MDP
    title: str
    about: About = "model"
    assumptions: tuple[str, ...] = (AS_GIVEN,)
    # Caveats that belong in every summary of this model.
    notes: tuple[str, ...] = ()
    # What more is known under a policy: its features, or the system that a grid stands for.
    structure: Callable[[Policy], Structure] | None = None

    def problem(self, policy: Policy, chain: Chain, gamma: float, horizon: float) -> Problem:
        structure = self.structure(policy) if self.structure else None
        return Problem(chain, gamma, horizon, self.about, self.assumptions, structure)


def on_grid(system: ContinuousSystem, title: str) -> Model:
    grid = (
        f"The interval holds for the chain on {len(system.mdp.states):,} cells. The error of that "
        "grid is not paid for, so it is no guarantee for the continuous system."
    )
    return Model(system.mdp, title, "approximation", (grid,), structure=partial(controlled, system))
