"""The choices that shape a loss, as plain arrays and numbers."""

from dataclasses import dataclass

from returnci.numerics.segments import Floats


@dataclass(frozen=True, eq=False)
class Options:
    deployed: Floats | None = None  # (A, S): the one policy to fit to
    features: Floats | str = "distance"  # vaml: (S, m), or the name of a built-in set
    weights: Floats | None = None  # vaml: (A, S)
    order: int = 1  # ve
    policies: Floats | int | None = None  # ve: (n, A, S), a number to draw, or one an action
    functions: Floats | int = 40  # ve: (S, m), or a number of random policies to take values of
    stochastic: bool = False  # pve
    count: int = 2000  # pve and moments: the number of policies
