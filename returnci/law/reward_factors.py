"""The recursion and the solves for a chain whose rewards are rows of a table of random ones."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from returnci.core.allowances import allowance
from returnci.law.recursion import Factors, Phase
from returnci.law.reward_transforms import Found, transform
from returnci.law.solves import SolvedTransform, System
from returnci.law.transform import Complexes
from returnci.model.rewards import RandomRewards
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import Work

_REMEMBERED = 16  # Speed and memory only: results that are kept for later steps.
_BINS_COST = 2_000  # Speed only: about the operations of one tilt, which `transform` then counts.
_REAL = range(1)


@dataclass(frozen=True, eq=False)
class RandomPhase(Phase):
    """Its table has its sign already, and it has no centre."""

    rewards: RandomRewards
    tiny: float  # as in `transform`
    steps: int  # of the whole run
    known: dict[Any, Found]  # shared by the phases of a run, whose steps often ask the same

    @property
    def gains(self) -> float:
        """`_factors` pays for them, since they are not in proportion to the tilt."""
        return 0.0

    @property
    def cost(self) -> float:
        anew = self._paid.binned and self.discounts[0] > self.discounts[-1]
        return super().cost + anew * _BINS_COST

    @cached_property
    def _paid(self) -> RandomRewards:
        return self.rewards.take(self.step.distinct[0].astype(np.intp))

    def _found(self, tilts: Floats, spacings: Floats, orders: range, work: Work) -> Found:
        arrays = self.step.distinct[0], tilts, spacings
        key = self.rewards, orders[0], *(each.tobytes() for each in arrays)
        if key not in self.known or self.known[key][1].shape[2] < len(orders):
            if len(self.known) >= _REMEMBERED:
                self.known.clear()
            self.known[key] = transform(self._paid, tilts, spacings, orders, self.tiny, work)
        logs, values, errors = self.known[key]
        return logs, values[:, :, : len(orders)], errors[:, :, : len(orders)]

    def logs(self, discount: float, tilts: Floats, work: Work) -> Floats:
        return self._found(discount * tilts, 0 * tilts, _REAL, work)[0][self.step.distinct[1]]

    def factors(self, discounts: Floats, tilts: Floats, work: Work) -> Factors:
        distinct, place = np.unique(discounts, return_inverse=True)
        rates = np.outer(distinct, tilts).ravel()
        logs, _, errors = self._found(rates, 0 * rates, _REAL, work)
        shape = len(logs), len(distinct), len(tilts)
        return self._factors(logs.reshape(shape), 1.0, errors.reshape(shape), place)

    def rotations(
        self, discounts: Floats, tilt: float, spacing: float, orders: range, sized: bool, work: Work
    ) -> Factors:
        distinct, place = np.unique(discounts, return_inverse=True)
        logs, values, errors = self._found(tilt * distinct, spacing * distinct, orders, work)
        return self._factors(logs[:, :, None] * sized, values, errors, place)

    def _factors(self, logs: Floats, values: Any, errors: Floats, place: Any) -> Factors:
        """The arrays are by reward, discount and column. `place` gives each step's discount."""
        peak, channels = logs.max(axis=0), self.step.distinct[1]
        table = np.exp(logs - peak) * values
        # A factor is the product of two inexact numbers. R4 pays for each gain at every step.
        gains = allowance("rewards: rounding of the gains", 24 * EPS * (self.steps + 1))
        error = (3 * errors.max(axis=0) + gains * np.maximum(peak, 0))[place].sum(axis=0)
        each = (table[:, at].take(channels, axis=0) for at in place.tolist())
        return Factors(each, peak[place].sum(axis=0), error)


class RandomSolves(SolvedTransform):
    """Each outcome pays a row of the table, and in continuous time also the income of a `stay`.

    That is exponential with the mean given, so its factor is 1 / (1 - z stay). All have their sign.
    """

    def __init__(
        self, system: System, rewards: RandomRewards, rows: Any, stay: Any, tiny: float
    ) -> None:
        # No reward is left for the base class to turn, since `rotations` bounds all the rounding.
        super().__init__(system, np.zeros(len(rows)), np.full(system.size, np.inf))
        pairs, self.code = np.unique(stay + 1j * rows, return_inverse=True)
        used, self._row = np.unique(pairs.imag.astype(np.intp), return_inverse=True)
        self._paid, self._tiny = rewards.take(used), tiny
        self.distinct = self._stay = pairs.real
        self._rounding = allowance("stays: rounding", system.rounding)

    @cached_property
    def _means(self) -> Floats:
        usual = self._stay + self._paid.usual[self._row]
        return SolvedTransform(self.system, usual[self.code], self._greatest)._means

    def exponents(self, tilt: float, gain: Floats) -> tuple[Floats, Floats]:
        at = np.array([tilt]), np.zeros(1), _REAL, self._tiny, Work(math.inf)
        logs, _, errors = (each.real.ravel()[self._row] for each in transform(self._paid, *at))
        room = 1 - tilt * self._stay
        logs = np.where(room > 0, logs - np.log(room), np.inf)
        errors = errors + self._rounding * (1 + 1 / room) + 4 * EPS * np.abs(logs)
        return logs[self.code] + tilt * gain, errors[self.code] + 4 * EPS * tilt * np.abs(gain)

    def rotations(
        self, tilt: float, spacing: float, orders: range, work: Work
    ) -> tuple[Complexes, Floats]:
        at = np.array([tilt]), np.array([spacing]), orders, self._tiny, work
        _, values, errors = transform(self._paid, *at)
        room = 1 - tilt * self._stay
        turned = 1 - 1j * np.outer(self._stay / room, spacing * np.array(orders))
        errors = 2 * errors[:, 0].max(axis=0) + self._rounding * (2 + 1 / room.min())
        return values[self._row, 0] / turned, errors
