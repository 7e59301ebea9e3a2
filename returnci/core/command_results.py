"""What `fit`, `audit` and `optimize` return: plain frozen data, with the keys of their JSON."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from returnci.core import display
from returnci.core.findings import Noted
from returnci.core.results import About, Causes, Columns, Extremes, Interval, Range, Setting

Verdict = Literal["holds", "fails", "undecided"]
Criterion = Literal["floor", "cvar", "miss", "mean"]


@dataclass(frozen=True)
class Score:
    """One learned model. `coverage` bounds the chance that a real run lands in its interval."""

    loss: str
    rank: int | None
    seed: int
    regret: float | None
    value_error: float | None
    model_interval: Range
    coverage: Range
    verdict: Verdict
    config: str | None = None  # the file, in the folder, of a config that loads the model


class Saved(NamedTuple):
    name: str
    arrays: Mapping[str, Any]  # those of its .npz file
    config: Mapping[str, Any]  # loads that file, and asks what was scored


@dataclass(frozen=True, eq=False)
class FitReport(Noted):
    fits: tuple[Score, ...]
    baseline: tuple[Score, ...]
    baseline_samples: int | None
    about: About
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    setting: Setting = field(repr=False)
    source: str = field(repr=False)
    config: Mapping[str, Any] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)
    saved: tuple[Saved, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Profile:
    """One side of the comparison. K and sigma are those of that side's own values."""

    mean: float | None
    std: float | None
    K: float | None
    sigma: float | None
    interval: Range | None


@dataclass(frozen=True)
class Residual:
    """max |T-hat^k f - T^k f|, for f the model's values (`ve`) and the environment's (`pve`)."""

    order: int
    ve: float
    pve: float


@dataclass(frozen=True)
class Diagnosis:
    """What explains a verdict. None where a figure does not exist or the data cannot tell."""

    value_error: float | None = None
    value_error_bounds: Range | None = None
    regret: float | None = None
    residuals: tuple[Residual, ...] = ()
    kl: float | None = None
    pinsker_bound: float | None = None


@dataclass(frozen=True)
class Audit(Noted):
    verdict: Verdict
    model_interval: Interval
    coverage: Range
    corrected: Interval | None
    diagnosis: Diagnosis = field(metadata={"inline": True})  # Its keys are the audit's own.
    model: Profile
    environment: Profile
    delta: float
    about: About
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    setting: Setting = field(repr=False)
    model_extremes: Extremes = field(repr=False)
    corrected_extremes: Extremes = field(repr=False)
    model_title: str = field(repr=False)
    doubt: float | None = field(repr=False)  # the chance that the log misleads, if there is one

    def __bool__(self) -> bool:
        """Whether the interval is shown to hold in the environment itself."""
        return self.verdict == "holds" and self.about != "approximation"


class Deployable(Protocol):
    def act(self, state: Any, step: int = 0, earned: float = 0.0) -> Any: ...

    def columns(self) -> Columns: ...


@dataclass(frozen=True)
class Baseline:
    """What the policy that was to be beaten is proved to achieve, and its mean."""

    guaranteed: float
    mean: float


class Risk(NamedTuple):
    """Proved bounds, on the bad side, on a policy's quantile and CVaR at delta."""

    floor: float
    cvar: float


class Departure(NamedTuple):
    """A state in which the two policies differ, and the share of simulated runs in which they do.

    `actions` is a map by return so far and step, of places in `names`, or -1 where no run came.
    """

    state: Any
    share: float
    usual: Sequence[Any]  # the baseline's actions where the policies differ
    instead: Sequence[Any]
    earned: NDArray[Any]
    actions: NDArray[Any]
    names: Sequence[Any]


class Frontier(NamedTuple):
    """At each delta, a floor that some policy achieves, one that none beats, and the baseline's."""

    deltas: NDArray[Any]
    achieved: NDArray[Any]
    unbeatable: NDArray[Any]
    baseline: NDArray[Any]


class Comparison(NamedTuple):
    """What the summary and the figures show beyond the JSON. It is not public."""

    risk: Risk
    baseline: Risk
    departures: Sequence[Departure]  # the most frequent first
    runs: int
    frontier: Frontier | None
    causes: Causes | str  # of the new policy's bad runs, or why there are none


@dataclass(frozen=True, eq=False)
class Optimized(Noted, display.Shown):
    """A policy, what it is proved to achieve, and what no policy of any kind can beat.

    With a limit, `guaranteed` and `unbeatable` are probabilities of a miss. No policy that keeps to
    it has a better mean than `best_mean`. A log gives no `unbeatable`. `policy` has
    `act(state, step, earned)`, and goes wherever a policy does.
    """

    criterion: Criterion
    guaranteed: float
    unbeatable: float | None
    mean: float
    baseline: Baseline
    at_least: float | None
    at_most: float | None
    delta: float
    about: About
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    policy: Deployable = field(repr=False)
    setting: Setting = field(repr=False)  # Its side is the bad one, and its policy the baseline.
    _improved: bool = field(repr=False)  # If not, the policy is the baseline.
    _exact: bool = field(repr=False)  # whether only rounding keeps the two numbers apart
    _comparison: Comparison | None = field(default=None, repr=False)
    best_mean: float | None = None
    _memory: str = field(default="return", repr=False)  # what the policy was allowed to look at
    _tradeoff: Callable[[], Columns] = field(default=dict, repr=False)

    @cached_property
    def tradeoff(self) -> Columns:
        """The table of `tradeoff.csv`. It takes a search of its own, which is made when asked."""
        return self._tradeoff()

    def __getstate__(self) -> dict[str, Any]:
        """The search cannot be pickled, so its table is."""
        return {**vars(self), "tradeoff": self.tradeoff, "_tradeoff": dict}

    @property
    def limit(self) -> float | None:
        return self.at_most if self.at_least is None else self.at_least

    @property
    def certified(self) -> bool:
        """Whether a limit was given, and the policy is proved to meet it on the model itself."""
        within = self.limit is not None and self.guaranteed <= self.delta
        return within and self.about != "approximation"

    def __repr__(self) -> str:
        numbers = f"guaranteed={self.guaranteed!r}, unbeatable={self.unbeatable!r}"
        return f"Optimized({self.criterion!r}, {numbers}, mean={self.mean:.6g})"
