"""A table of rewards, each of which is a number plus a multiple of a draw from a variate."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from returnci.core import limits
from returnci.core.errors import EntryError, InputError
from returnci.model.variates import Variate, capped, cut, nothing, standard
from returnci.numerics.rounding import affine_up
from returnci.numerics.segments import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class RandomRewards:
    shift: Floats
    scale: Floats
    law: Ints  # a position in `variates`, or -1 for a fixed reward
    variates: tuple[Variate, ...] = ()

    @staticmethod
    def of(shift: Any, scale: Any, law: Any, laws: Sequence[tuple[str, Any]]) -> "RandomRewards":
        """From `laws` that are each a family with its canonical arguments."""
        found = []
        for at, (name, given) in enumerate(laws):
            try:
                found.append(standard(name, tuple(np.ravel(given).tolist())))
            except InputError as error:
                raise EntryError(str(error), int(np.argmax(law == at))) from None
        variates, places = _distinct(each[2] for each in found)
        own = np.array([*(each[:2] for each in found), (0, 0)])[law]
        shift, scale = shift + scale * own[:, 0], scale * own[:, 1]
        EntryError.check(
            ~(np.maximum(np.abs(shift), np.abs(scale)) <= limits.REWARD),
            f"the reward is larger than {limits.REWARD:g} in size. Use another unit.",
        )
        law = np.where(scale == 0, -1, np.append(places, -1)[law])
        return RandomRewards(shift, scale, law, variates)

    @staticmethod
    def fixed(amounts: Floats) -> "RandomRewards":
        return RandomRewards(amounts, np.zeros(len(amounts)), np.full(len(amounts), -1))

    def __len__(self) -> int:
        return len(self.shift)

    def assuming(self, others: tuple[str, ...]) -> tuple[str, ...]:
        """A model's assumptions with that of these rewards. A summary prints only the first."""
        afresh = "Each random reward is drawn afresh when it is paid, independently of all else."
        return (f"{others[0]} {afresh}", *others[1:]) if self.scale.any() else others

    def take(self, rows: Ints) -> "RandomRewards":
        return RandomRewards(self.shift[rows], self.scale[rows], self.law[rows], self.variates)

    def times(self, factor: Floats | float) -> "RandomRewards":
        law = np.where(factor == 0, -1, self.law)
        return RandomRewards(self.shift * factor, self.scale * factor, law, self.variates)

    def groups(self) -> Iterator[tuple[Variate, Ints]]:
        """Each variate that some reward draws, with those rewards."""
        for law in np.unique(self.law[self.law >= 0]).tolist():
            yield self.variates[law], np.flatnonzero(self.law == law)

    def _each(self, figures: Callable[[Variate], tuple[float, float]]) -> Floats:
        """Two figures of each reward's variate, as rows. They are 0 if it has none."""
        found = np.zeros((2, len(self)))
        for variate, rows in self.groups():
            found[:, rows] = np.array(figures(variate))[:, None]
        return found

    @cached_property
    def mean(self) -> Floats:
        return self.shift + self.scale * self._each(lambda variate: variate.moments)[0]

    @cached_property
    def usual(self) -> Floats:
        """The mean, or where that is infinite, some value that the reward can take."""
        return np.where(np.isinf(self.mean), self.shift + self.scale, self.mean)

    @cached_property
    def binned(self) -> bool:
        """Whether some transform has no closed form."""
        return any(variate.log_transform is None for variate, _ in self.groups())

    @cached_property
    def std(self) -> Floats:
        return np.abs(self.scale) * np.sqrt(self._each(lambda variate: variate.moments)[1])

    @cached_property
    def heavy(self) -> Mask:
        """Those with no transform at a positive tilt."""
        return self.scale * self._each(lambda variate: (bool(variate.heavy), 0))[0] > 0

    @cached_property
    def ends(self) -> tuple[Floats, Floats]:
        """The least and the greatest value of each."""
        return self._paid(self._each(lambda variate: variate.ends))

    def likely(self, level: float) -> tuple[Floats, Floats]:
        """Ends that are each passed with at most this probability."""
        return self._paid(self._each(lambda variate: variate.likely(-math.log(level))))

    def _paid(self, draws: Floats) -> tuple[Floats, Floats]:
        low, high = (affine_up(draws, s * self.scale, s * self.shift).max(axis=0) for s in (-1, 1))
        return 0.0 - low, high

    def sample(self, rows: Ints, rng: np.random.Generator) -> Floats:
        """One fresh draw of each of these rewards."""
        law, paid = self.law[rows], self.shift[rows]
        for each in np.flatnonzero(np.bincount(law + 1)[1:]).tolist():
            at = np.flatnonzero(law == each)
            paid[at] += self.scale[rows[at]] * self.variates[each].sample(rng, len(at))
        return paid

    def capped(self, sign: int, cap: float, collapse: bool) -> "RandomRewards":
        """With each heavy tail on this side capped."""
        changed = {}
        for row in np.flatnonzero(self.times(sign).heavy).tolist():
            own = min(cap / abs(float(self.scale[row])), limits.REWARD)
            changed[row] = capped(self.variates[self.law[row]], own, collapse)
        return self._with(changed)

    def excess(self, sign: int) -> Floats:
        """A bound on the mean of what the caps on this side take from each reward."""
        own = self._each(lambda variate: (variate.excess, 0))[0]
        return np.where(sign * self.scale > 0, own, 0) * np.abs(self.scale)

    def cut(self, cap: float, rare: float) -> "RandomRewards":
        """Without draws above the cap, though each cut draw may be lower with probability `rare`.

        A reward that seldom passes the cap, or that has no density to cut, may be left whole.
        """
        (low, _), (_, high) = self.likely(rare), self.likely(1e-30)
        gone = low > cap
        changed = dict.fromkeys(np.flatnonzero(gone).tolist(), nothing())
        for row in np.flatnonzero(~gone & (high > cap) & (self.scale > 0)).tolist():
            whole, scale = self.variates[self.law[row]], float(self.scale[row])
            if whole.density and math.isinf(whole.ends[1]):
                changed[row] = cut(whole, float(cap - self.shift[row]) / scale)
        return self.times(np.where(gone, 0.0, 1.0))._with(changed)

    def _with(self, changed: dict[int, Variate]) -> "RandomRewards":
        law, (variates, places) = self.law.copy(), _distinct(changed.values())
        law[list(changed)] = len(self.variates) + places
        return replace(self, law=law, variates=(*self.variates, *variates))


def _distinct(variates: Iterable[Variate]) -> tuple[tuple[Variate, ...], Ints]:
    """The different ones, and the place of each among them."""
    known: dict[Variate, int] = {}
    places = [known.setdefault(each, len(known)) for each in variates]
    return tuple(known), np.array(places, dtype=np.intp)


def joined(tables: Sequence[RandomRewards]) -> tuple[RandomRewards, list[Floats]]:
    """Each different reward once, with a fixed 0 first, and the rows that each table's have there.

    The rows are floats, so that they can stand where a model has its rewards.
    """
    variates, places = _distinct(each for table in tables for each in table.variates)
    columns = [np.array([[0, -1.0, 0, 0]])]
    for table in tables:
        law, places = np.append(places, -1)[table.law], places[len(table.variates) :]
        pays = (table.shift != 0) | (law >= 0)
        columns.append(np.column_stack([pays, law, table.scale, table.shift]) + 0.0)
    found, rows = np.unique(np.vstack(columns), axis=0, return_inverse=True)
    whole = RandomRewards(found[:, 3], found[:, 2], found[:, 1].astype(np.intp), variates)
    return whole, np.split(rows.ravel().astype(float), np.cumsum([1, *map(len, tables)]))[1:-1]
