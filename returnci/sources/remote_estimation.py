"""Example 2: an estimation error that drifts until a costly transmission resets it.

    s' = clip((1 - a) s + noise, -bound, bound),    reward = -(transmit_cost a + (1 - a) s^2).

The model is the chain on the midpoints of equal cells. The simulator is the continuous system.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from returnci import settings
from returnci.errors import InputError
from returnci.mdp import model
from returnci.mdp.labels import label
from returnci.mdp.outcomes import Outcomes
from returnci.mdp.policy import Policy
from returnci.mdp.segments import Floats, Ints, Mask
from returnci.sources.model import Model


@dataclass(frozen=True)
class Estimation:
    bound: float
    transmit_cost: float
    noise_std: float
    cells: int

    def cell(self, position: Floats) -> Ints:
        index = (position + self.bound) * (self.cells / (2 * self.bound))
        return np.minimum(index.astype(np.intp), self.cells - 1)

    def reward(self, position: Floats, transmit: Mask) -> Floats:
        return -np.where(transmit, self.transmit_cost, position**2)

    def mean_after(self, position: Floats, transmit: Mask) -> Floats:
        return np.where(transmit, 0.0, position)


def remote_estimation(system: Estimation, start: Any) -> Model:
    """`start` is a position, or a mapping from positions to probabilities."""
    named = start if isinstance(start, Mapping) else {start: 1.0}
    try:
        positions = np.array(
            [settings.real(at, "a start position", -system.bound, system.bound) for at in named]
        )
    except InputError as error:
        raise InputError(str(error), "start") from None
    chances = np.array(list(named.values()), dtype=float)
    mdp = model.build(_grid(system), (), np.bincount(system.cell(positions), chances, system.cells))
    grid = (
        f"The interval holds for the chain on {system.cells} cells. The error of that grid is not "
        "paid for, so it is no guarantee for the continuous system."
    )
    return Model(
        mdp,
        "remote estimation (Example 2)",
        about="approximation",
        assumptions=(grid,),
        system=partial(_Continuous, system, positions, chances / chances.sum()),
    )


def _grid(system: Estimation) -> Outcomes:
    from scipy.special import ndtr

    cells = system.cells
    width = 2 * system.bound / cells
    midpoints = (np.arange(cells) - (cells - 1) / 2) * width
    edges = np.concatenate([[-np.inf], midpoints[1:] - width / 2, [np.inf]])
    position, transmit = np.repeat(midpoints, 2), np.tile([False, True], cells)
    z = (edges - system.mean_after(position, transmit)[:, None]) / system.noise_std
    # Differences of the nearer tail keep the digits of small probabilities.
    probability = np.where(z[:, :-1] > 0, -np.diff(ndtr(-z)), np.diff(ndtr(z)))
    row, next_state = np.nonzero(probability)
    return Outcomes(
        states=[label(float(f"{midpoint:.12g}")) for midpoint in midpoints],
        actions=range(2),
        state=row // 2,
        action=row % 2,
        next_state=next_state,
        probability=probability[row, next_state],
        reward=system.reward(position, transmit)[row],
        terminated=np.zeros(len(row), dtype=bool),
    )


class _Continuous:
    """The system itself, taking the action of the cell that it is in."""

    finishes = False

    def __init__(
        self, system: Estimation, positions: Floats, chances: Floats, policy: Policy
    ) -> None:
        self._system, self._positions, self._chances = system, positions, chances
        weights = policy.weights.reshape(system.cells, 2)
        if not weights.any(axis=1).all():
            raise InputError("the system can reach any cell: give an action in each.", "policy")
        self._transmit = weights[:, 1]

    def begin(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self._positions, count, p=self._chances)

    def step(self, state: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        system = self._system
        transmit = rng.random(len(state)) < self._transmit[system.cell(state)]
        after = system.mean_after(state, transmit) + rng.normal(0, system.noise_std, len(state))
        return system.reward(state, transmit), np.clip(after, -system.bound, system.bound)

    def finished(self, state: Floats) -> Mask:
        return np.zeros(len(state), dtype=bool)

    def locate(self, state: Floats) -> Ints:
        return self._system.cell(state)
