"""Probabilities and rewards that depend on parameters, and the model that they make.

An array here has a row for each case of a `Valuation`, or one row that serves them all.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from returnci.core import limits
from returnci.core.errors import EntryError, InputError
from returnci.model import ends, outcomes
from returnci.model.expressions import Amount, Valuation
from returnci.model.families import Arguments
from returnci.model.labelled import located
from returnci.model.mdp import MDP
from returnci.model.probability import invalid, misses_one, rescaling_notes, without_residue
from returnci.numerics.segments import Floats, Ints, Mask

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


def totals(values: Floats, group: Ints) -> Floats:
    """For each entry, the sum of those in its group."""
    members = sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))
    return np.asarray(members @ values.T).T[:, group]


def averaged(values: Floats, weights: Floats) -> Floats:
    """An entry that is the same in every case stays exactly as it is."""
    if len(values) == 1:
        return values[0]
    return np.where((values == values[0]).all(axis=0), values[0], weights @ values)


def possible(chances: Floats, which: Any) -> Floats:
    return np.where(which, np.maximum(chances, np.finfo(float).tiny), chances)


def built(
    labels: tuple[Any, Any, Any],
    chance: Floats,
    reward: Amounts,
    valuation: Valuation,
    cells: Callable[[int], Iterable[Any]],
    drawn: Mask | bool,
    **keys: Any,
) -> tuple[MDP, Batch | None]:
    """As `MDP.from_outcomes`. If the parameters vary, this is the averaged model with its cases.

    `cells(entry)` gives the probabilities of that entry's state and action, as they were typed.
    It keeps each outcome that any case allows, and the `drawn` ones, which other draws may allow.
    """

    def one(case: int) -> MDP:
        own = (each[case % len(each)] for each in (chance, reward.shift))
        try:
            return MDP.from_outcomes(*labels, *own, **keys)
        except EntryError as error:
            texts = list(cells(error.index))
            if np.ptp(reward.shift[:, error.index]) > 0:  # The reward may be at fault.
                texts += valuation.sources
            where = valuation.where(case, texts)
            problem = f"{error.problem} This is so{where}." if where else error.problem
            raise type(error)(problem, error.index) from None

    given, reward = reward, reward._replace(shift=reward.means(valuation.count))
    if not valuation.varies:
        if (reward.law >= 0).any():
            # This model only words the errors. In it, no random reward may look like none.
            reward = reward._replace(shift=np.where(reward.shift, reward.shift, reward.scale))
            one(0)
            from returnci.model.sealed import sealed

            return sealed(
                given.drawn(), lambda rows: MDP.from_outcomes(*labels, chance[0], rows, **keys)
            ), None
        return one(0), None
    check_cells(valuation.count, chance.shape[1])
    table = outcomes.from_columns(*labels, chance[0], reward.shift[0], None)
    over = ends.terminal_mask(keys["terminal"], table.states)[table.state]
    step = np.zeros(len(over)) if keys.get("step") is None else np.nan_to_num(keys["step"])
    group = np.unique([table.pairs(), step], axis=1, return_inverse=True)[1].ravel()
    kept = without_residue(chance)
    total = totals(kept, group)
    wrong = invalid(kept) | misses_one(total, np.bincount(group)[group])
    wrong = wrong | ~(np.abs(reward.shift) <= limits.REWARD)
    wrong = np.where(over, (reward.shift != 0) & (kept != 0), wrong)
    # The ordinary checks say what is wrong. They pass only rows that no run uses.
    for case in np.flatnonzero(wrong.any(axis=1)).tolist():
        one(case)
    kept = np.divide(kept, total, out=np.zeros_like(total), where=total > 0)
    mean = possible(averaged(kept, valuation.weights), kept.any(axis=0) | drawn)
    mdp, batch = _averaged_model(labels, kept, mean, reward, valuation.weights, over, keys)
    notes = rescaling_notes(total[:, ~over], "Transition probabilities")
    return replace(mdp, notes=mdp.notes + notes), batch


def _averaged_model(
    labels: tuple[Any, Any, Any],
    chance: Floats,
    mean: Floats,
    reward: Amounts,
    weights: Floats,
    over: Mask,
    keys: Any,
) -> tuple[MDP, Batch]:
    """It is first built with each entry's number for a reward, which shows where the entry went.

    Number 0 is left for the outcome with which a terminal state rests.
    """
    paid = reward.shift
    given = weights @ (chance * paid) / np.where(mean > 0, mean, 1) if len(paid) > 1 else paid[0]
    usual = np.append(0.0, np.where((paid == paid[0]).all(axis=0), paid[0], given))
    numbers = np.where(over, 0, np.arange(1, len(over) + 1))
    mdp = MDP.from_outcomes(*labels, mean, numbers, **keys)
    entries = [phase.reward.astype(np.intp) for _, phase in ((0, mdp), *mdp.later)]
    check_cells(len(weights), sum(map(len, entries)))
    pairs = zip(mdp.later, entries[1:], strict=True)
    later = tuple((step, replace(phase, reward=usual[at])) for (step, phase), at in pairs)
    chance, paid = np.insert(chance, 0, 1.0, axis=1), np.insert(paid, 0, 0.0, axis=1)
    by_phase = (tuple(each[:, at] for at in entries) for each in (chance, paid))
    batch = Batch(next(by_phase), next(by_phase), bool((reward.law >= 0).any()))
    return replace(mdp, reward=usual[entries[0]], later=later), batch
