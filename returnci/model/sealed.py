"""A model whose rewards are random holds them sealed, so that no code can take them for numbers.

Work that allows for them asks for the model `opened`. Its rewards are then the rows of a table, in
which row 0 pays nothing. Outcomes are so merged, and runs found to have finished, as in any model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from returnci.core.errors import NotApplicable
from returnci.model.mdp import MDP
from returnci.model.rewards import RandomRewards, joined
from returnci.numerics.segments import Floats, Ints


@dataclass(frozen=True, eq=False)
class Sealed(NDArrayOperatorsMixin):
    """It stands where an array of rewards would, and refuses every use of one but `len`."""

    rows: Floats
    table: RandomRewards

    def __len__(self) -> int:
        return len(self.rows)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotApplicable(
            "this needs rewards that are fixed numbers, and some are distributions. Write each as "
            "outcomes with their probabilities, or use `returnci run`, `certify` or `optimize`.",
            "model",
        )

    __array__ = __array_ufunc__ = __array_function__ = __getitem__ = __iter__ = refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # Copying and pickling look for methods of this form.
            raise AttributeError(name)
        self.refuse()


def _phases(mdp: MDP) -> dict[int, MDP]:
    """Each phase once. Equal ones share their array of rewards."""
    return {id(each.reward): each for each in (mdp, *(phase for _, phase in mdp.later))}


def changed(mdp: MDP, change: Callable[[MDP], dict[str, Any]]) -> MDP:
    """The model with the fields that `change` gives for each of its phases."""
    fields = {key: change(phase) for key, phase in _phases(mdp).items()}
    made = {phase: replace(phase, **fields[id(phase.reward)]) for _, phase in mdp.later}
    later = tuple((step, made[phase]) for step, phase in mdp.later)
    return replace(mdp, later=later, **fields[id(mdp.reward)])


def sealed(rewards: RandomRewards, build: Callable[[Floats], MDP], final: bool = False) -> MDP:
    """`build` makes the model with numbers in place of these rewards, which may be `final` ones."""
    table, (rows,) = joined([rewards])
    if final:
        paid: Any = (mdp := build(rows)).final_reward
        return replace(mdp, final_reward=cast(Floats, Sealed(paid, table)))
    return changed(build(rows), lambda phase: {"reward": Sealed(phase.reward, table)})


def opened(mdp: MDP) -> tuple[MDP, RandomRewards]:
    """The model with rows of one table for its rewards and final rewards, and that table."""
    arrays: list[Any] = [phase.reward for phase in _phases(mdp).values()]
    arrays += [] if mdp.final_reward is None else [mdp.final_reward]
    parts = [_used(each) for each in arrays]
    table, rows = joined([own for own, _ in parts])
    found = {id(each): own[part[1]] for each, own, part in zip(arrays, rows, parts, strict=True)}
    numbered = changed(mdp, lambda phase: {"reward": found[id(phase.reward)]})
    return replace(numbered, final_reward=found.get(id(mdp.final_reward))), table


def _used(rewards: Floats | Sealed) -> tuple[RandomRewards, Ints]:
    if isinstance(rewards, Sealed):
        rows, place = np.unique(rewards.rows, return_inverse=True)
        return rewards.table.take(rows.astype(np.intp)), place
    amounts, place = np.unique(rewards, return_inverse=True)
    return RandomRewards.fixed(amounts), place


def paying_amounts(numbered: MDP, amounts: Floats) -> MDP:
    """From an opened model, the ordinary one in which each row of the table pays its amount."""
    final = numbered.final_reward
    return replace(
        changed(numbered, lambda phase: {"reward": amounts[phase.reward.astype(np.intp)]}),
        final_reward=None if final is None else amounts[final.astype(np.intp)],
    )


def at_means(mdp: MDP, choosing: bool) -> MDP:
    """Every policy has the same mean in this ordinary model. Nothing else carries over.

    Unless it is for `choosing` a policy, a finite number stands in for an infinite mean.
    """
    numbered, table = opened(mdp)
    if choosing and mdp.has_choice and np.isinf(table.mean).any():
        raise NotApplicable(
            "a reward has an infinite mean, so means cannot rank the policies. Give a policy, or "
            "a lomax shape above 1.",
            "policy",
        )
    return paying_amounts(numbered, table.usual)
