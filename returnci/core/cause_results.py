"""Why the bad runs are bad, as plain data. Every figure here is an estimate and bounds nothing."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

# A state by its label, or None for the end of the run.
Place = Hashable | None


@dataclass(frozen=True)
class Move:
    """A transition. `effect` is how far it takes the bad runs' mean from that of all runs."""

    state: Place
    next_state: Place
    effect: float
    times_bad: float  # in one bad run, on average
    times_usual: float  # in one run of any kind
    reward_bad: float  # its mean reward in the bad runs; NaN if they never take it
    reward_usual: float


@dataclass(frozen=True, eq=False)
class BadRun:
    """Step t leads from `states[t]` to `states[t + 1]`. The arrays have one entry for each step."""

    total: float
    states: list[Place]
    rewards: NDArray[Any]
    surprises: NDArray[Any]  # how far each step moved the return that was to be expected


@dataclass(frozen=True, eq=False)
class Causes:
    """`bad_mean` - `mean` is the sum of the effects of the start and of all the states."""

    share: float  # of the runs that count as bad
    mean: float
    bad_mean: float
    start: float  # the effect of where the bad runs begin
    states: list[tuple[Place, float]]  # the greatest effects first, and so for the moves
    moves: list[Move]
    runs: list[BadRun]
    effective_runs: float  # how many equally weighted bad runs the estimate is worth
