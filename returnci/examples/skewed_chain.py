"""Figure 1: A leads to B with probability 0.1 and to C with 0.9."""

from typing import Any

from returnci.model.mdp import MDP
from returnci.systems.finite.model import Model

_ASSUMED = (
    "The paper's text gives only the moves out of A. The rewards, and that B and C both return "
    "to A, are assumed."
)


def skewed_chain(reward_a: float, reward_b: float, reward_c: float, start: Any) -> Model:
    mdp = MDP.from_outcomes(
        state=["A", "A", "B", "C"],
        action=None,
        next_state=["B", "C", "A", "A"],
        probability=[0.1, 0.9, 1, 1],
        reward=[reward_a, reward_a, reward_b, reward_c],
        start=start,
    )
    return Model(mdp, "skewed chain (Figure 1)", notes=(_ASSUMED,))
