"""Example 2: an estimation error that drifts until a costly transmission resets it.

s' = clip((1 - a) s + noise, -bound, bound),    reward = -(transmit_cost a + (1 - a) s^2).
"""

from typing import Any

from returnci.systems.finite.model import Model
from returnci.systems.grid.on_grid import on_grid
from returnci.systems.grid.system import ContinuousSystem


def remote_estimation(
    bound: float, transmit_cost: float, noise_std: float, cells: int, start: Any = 0
) -> Model:
    system = ContinuousSystem(
        lambda error, transmit: 0.0 if transmit else error,
        lambda error, transmit: -transmit_cost if transmit else -(error**2),
        noise_std=noise_std,
        low=-bound,
        high=bound,
        actions=(0, 1),
        cells=cells,
        start=start,
        drift_curvature=0,
        reward_curvature=2,
    )
    return on_grid(system, "remote estimation (Example 2)")
