"""The accounts of a proof: how its allowed probability of failure is split among its steps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction


class Overspent(ArithmeticError):
    """A proof has claimed more probability than it was given. This is a bug, never bad input."""


@dataclass(frozen=True, eq=False)
class Ledger:
    """A union bound as plain data. Each named step may fail with the probability that it is paid.

    >>> ledger = Ledger(0.5).share("confidence sets", 0.25).pay("long runs", 0.125)
    >>> ledger["confidence sets"], ledger.left
    (0.125, 0.25)
    """

    total: float
    paid: Mapping[str, float] = field(default_factory=dict)

    def pay(self, step: str, probability: float) -> "Ledger":
        """The ledger with one more step in it."""
        if step in self.paid or not 0 <= probability <= self.left:
            raise Overspent(f"cannot pay {probability!r} for {step!r} from {self!r}")
        return Ledger(self.total, {**self.paid, step: probability})

    def share(self, step: str, fraction: float) -> "Ledger":
        """The same, for a fraction of the total."""
        return self.pay(step, fraction * self.total)

    def __getitem__(self, step: str) -> float:
        return self.paid[step]

    @property
    def left(self) -> float:
        """What remains for the last step of the proof, rounded down."""
        exact = Fraction(self.total) - sum(map(Fraction, self.paid.values()))
        nearest = float(exact)
        return nearest if nearest <= exact else math.nextafter(nearest, 0)
