"""What a source gives: a finite model, and what its intervals are about."""

from collections.abc import Callable
from dataclasses import dataclass

from returnci.bounds.problem import AS_GIVEN
from returnci.mdp.model import MDP
from returnci.mdp.policy import Policy
from returnci.mdp.simulation import Process
from returnci.results import About


@dataclass(frozen=True, eq=False)
class Model:
    mdp: MDP
    title: str
    about: About = "model"
    assumptions: tuple[str, ...] = (AS_GIVEN,)
    # Caveats that belong in every summary of this model.
    notes: tuple[str, ...] = ()
    # The real system to simulate under a policy, where the finite model stands in for one.
    system: Callable[[Policy], Process] | None = None
