"""A continuous system as a finite model."""

from dataclasses import dataclass
from typing import Any

from returnci.systems.finite.deployed import Deployed
from returnci.systems.finite.model import Model
from returnci.systems.grid.continuous import Smooth
from returnci.systems.grid.controlled import controlled
from returnci.systems.grid.gridded import Gridded
from returnci.systems.grid.system import ContinuousSystem


@dataclass(frozen=True, eq=False, kw_only=True)
class GridModel(Model):
    system: ContinuousSystem

    def subject(self, **fields: Any) -> Deployed:
        kind = Gridded if self.system._curvatures is None else Smooth
        return kind(**fields, control=controlled(self.system, fields["policy"]))

    @property
    def start_title(self) -> str:
        starts = self.system._starts
        return f"start {starts.item():.15g}" if starts.size == 1 else super().start_title


def on_grid(system: ContinuousSystem, title: str) -> Model:
    unpaid = (
        f"The interval holds for the chain on {len(system.mdp.states):,} cells. The error of that "
        "grid is not paid for, so it is no guarantee for the continuous system."
    )
    return GridModel(system.mdp, title, "approximation", (unpaid,), system=system)
