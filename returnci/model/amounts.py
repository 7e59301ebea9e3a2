"""Probabilities and rewards that depend on parameters, and the model that they make.

An array here has a row for each case of a `Valuation`, or one row that serves them all.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from returnci.core import limits
from returnci.core.errors import EntryError, InputError
from returnci.model.expressions import Amount
from returnci.model.families import Arguments
from returnci.model.labelled import located
from returnci.model.mdp import MDP
from returnci.numerics.segments import Floats, Ints

if TYPE_CHECKING:
    from returnci.model.rewards import RandomRewards


class Amounts(NamedTuple):
    """Each entry is its `shift`, plus its `scale` times a draw from its law if it has one."""

    shift: Floats  # (cases, entries), and so is the next
    scale: Floats
    law: Ints  # (entries,): a position in `laws`, or -1
    laws: tuple[tuple[str, Arguments], ...] = ()

    @staticmethod
    def sure(shift: Floats) -> "Amounts":
        count = shift.shape[1]
        return Amounts(shift, np.broadcast_to(0.0, (1, count)), np.broadcast_to(-1, count))

    @staticmethod
    def of(found: Sequence[Amount]) -> "Amounts":
        random = np.array([each.family is not None for each in found], bool)
        return Amounts(
            side_by_side([each.shift for each in found]),
            side_by_side([each.scale for each in found]),
            np.where(random, np.cumsum(random) - 1, -1),
            tuple((each.family, each.arguments) for each in found if each.family),
        )

    def take(self, entries: Ints) -> "Amounts":
        """Entry -1 is an amount of 0."""
        check_cells(max(len(self.shift), len(self.scale)), len(entries))
        shift, scale = (np.pad(each, [(0, 0), (0, 1)])[:, entries] for each in self[:2])
        return Amounts(shift, scale, np.append(self.law, -1)[entries], self.laws)

    def case(self, index: int) -> "Amounts":
        shift, scale = (each[index % len(each)][None] for each in (self.shift, self.scale))
        laws = (
            (name, tuple(np.take(x, index, mode="wrap") for x in given))
            for name, given in self.laws
        )
        return Amounts(shift, scale, self.law, tuple(laws))

    def drawn(self, case: int = 0) -> "RandomRewards":
        from returnci.model.rewards import RandomRewards

        own = self.case(case)
        return RandomRewards.of(own.shift[0], own.scale[0], own.law, own.laws)

    def means(self, cases: int) -> Floats:
        """As `shift`, with the mean of each draw. Some value stands in for an infinite one."""
        if (self.law < 0).all():
            return self.shift
        check_cells(cases, len(self.law))
        return np.array([self.drawn(case).usual for case in range(cases)])

    def times(self, factor: Any) -> "Amounts":
        """`factor` is a number, or has the shape of `shift` in one axis or both."""
        with np.errstate(over="ignore"):  # The model refuses such a reward.
            if not self.laws:
                return Amounts.sure(self.shift * factor)
            scale = self.scale * factor
            law = np.where(scale.any(axis=0), self.law, -1)
            return Amounts(self.shift * factor, scale, law, self.laws)

    def plus(self, other: "Amounts") -> "Amounts":
        EntryError.check(
            (self.law >= 0) & (other.law >= 0),
            "the reward would be a sum of two distributions, and it can hold only one.",
        )
        law = np.where(other.law >= 0, other.law + len(self.laws), self.law)
        with np.errstate(over="ignore", invalid="ignore"):
            shift = self.shift + other.shift
        return Amounts(shift, self.scale + other.scale, law, self.laws + other.laws)


class Batch(NamedTuple):
    """A model in every case. Each phase's arrays follow the outcomes of the averaged model."""

    probability: tuple[Floats, ...]  # one for each phase, of shape (cases, outcomes)
    reward: tuple[Floats, ...]
    random: bool = False  # whether some rewards are drawn afresh, so that `reward` is not all
    start: Floats = np.zeros((1, 0))  # (cases, states), and so is the next
    final: Floats | None = None


def in_every_case(mdp: MDP, cells: Batch | None, count: int, start: Any, final: Any) -> Batch:
    """`start` and `final` are None if they are the model's, or else states with their columns."""

    def by_state(given: Any, own: Floats) -> Floats:
        if given is not None:
            check_cells(len(given[1]), len(mdp.states))
            own = np.zeros((len(given[1]), len(mdp.states)))
            np.add.at(own.T, located(given[0], mdp.states), given[1].T)
        return rows(own)

    def rows(values: Floats) -> Floats:
        return np.broadcast_to(values, (count, values.shape[-1]))

    phases = [mdp, *(phase for _, phase in mdp.later)]
    chances, paid = (
        cells[:2] if cells else zip(*((p.probability, p.reward) for p in phases), strict=True)
    )
    return Batch(
        tuple(map(rows, chances)),
        tuple(map(rows, paid)),
        start=by_state(start, mdp.start),
        final=None if mdp.final_reward is None else by_state(final, mdp.final_reward),
    )


def check_cells(cases: int, entries: int) -> None:
    if cases > 1 and cases * entries > limits.CASE_OUTCOMES:
        raise InputError(
            f"{cases:,} scenarios or draws of {entries:,} entries are past the limit of "
            f"{limits.CASE_OUTCOMES:,} numbers. Use fewer, or a smaller model.",
            "model",
        )


def side_by_side(values: Sequence[Any]) -> Floats:
    """Numbers, and arrays with one for each case, as columns."""
    cases = max(map(np.size, values), default=1)
    check_cells(cases, len(values))
    found = np.empty((cases, len(values)))
    for at, each in enumerate(values):
        found[:, at] = each
    return found


def averaged(values: Floats, weights: Floats) -> Floats:
    """An entry that is the same in every case stays exactly as it is."""
    if len(values) == 1:
        return values[0]
    return np.where((values == values[0]).all(axis=0), values[0], weights @ values)


def possible(chances: Floats, which: Any) -> Floats:
    return np.where(which, np.maximum(chances, np.finfo(float).tiny), chances)
