"""What the library returns: plain frozen data.

What only a summary or a figure reads is a named tuple, which is quicker to define than a dataclass.
"""
# ruff: noqa: RUF009

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from returnci.core import findings, stored
from returnci.core.display import Shown, figure_of
from returnci.core.findings import Noted
from returnci.core.json_data import optional, plain
from returnci.core.settings import Side

SCHEMA_VERSION = 1  # of the JSON; it changes only if a key changes its meaning

About = Literal["model", "approximation", "environment"]
Colour = Literal["blue", "red", "green", "orange", "purple", "sky", "grey", "black"]
# The ends, "floor" and "ceiling", that are no better than the possible range. One is "exact" if
# that very return is too likely to leave out, and "empty" if it establishes nothing.
Extremes = Mapping[str, Literal["exact", "empty"]]
Columns = dict[str, Sequence[Any]]  # a table to write, by column
# A state by its label, or None for the end of the run.
Place = Hashable | None


@dataclass(frozen=True)
class Interval(Noted, Shown):
    """Fixed numbers that contain the return with probability at least 1 - delta.

    `about` says of what that is true, and `assumptions` on what terms. An end may be infinite.
    Where there are inner ends, each exact quantile lies between an end and its inner end.
    """

    low: float
    high: float
    method: str
    about: About
    assumptions: tuple[str, ...]
    radius: float | None = optional("radius")
    radius_around_value: float | None = optional("radius")
    inner_low: float | None = optional("inner_low", "inner_high")
    inner_high: float | None = optional("inner_low", "inner_high")
    notes: tuple[str, ...] = ()
    # Theorem 6: the two parts of the radius, and U.
    chance: float | None = optional("chance")
    missing_data: float | None = optional("chance")
    value_error: float | None = optional("chance")
    effective_runs: float | None = optional("effective_runs")  # `importance` alone has it
    # If set, the ends cover 1 - delta of later runs with this probability over the data.
    confidence: float | None = optional("confidence")
    # The range that the ends were clipped to, where it was needed.
    _possible: "Range | None" = field(default=None, repr=False, compare=False)
    # The ends that `sharp` has shown to be a return likelier than the tail may be.
    _on_atoms: tuple[str, ...] = field(default=(), repr=False, compare=False)
    _draws: int = field(default=0, repr=False, compare=False)  # of parameters, that it rests on

    def _without_guarantee(self) -> Mapping[str, Any]:
        unset = [each.name for each in fields(self) if each.default is None]
        return {"low": -math.inf, "high": math.inf, "_on_atoms": (), **dict.fromkeys(unset)}

    def __repr__(self) -> str:
        ends = f"low={float(self.low)!r}, high={float(self.high)!r}"
        ends += f", withheld={self.findings[0].kind!r}" if self.withheld else ""
        return f"Interval({ends}, method={self.method!r}, about={self.about!r})"


@dataclass(frozen=True)
class Range:
    low: float
    high: float


@dataclass(frozen=True)
class Bounds:
    """A `Distribution`'s answer: the exact value lies from `low` to `high`."""

    low: float
    high: float
    about: About
    notes: tuple[str, ...]  # why they are further apart than the tolerance, if they are


@dataclass(frozen=True)
class Threshold:
    """low <= P(R < threshold) <= high."""

    threshold: float
    low: float
    high: float
    about: About


@dataclass(frozen=True)
class Quantile:
    """Bounds on the least x with P(R <= x) >= level, and on the mean of the tail beyond it."""

    level: float
    low: float
    high: float
    cvar: Range  # the lowest `level` of the law, or above 0.5 the highest 1 - level
    about: About


class Worst(NamedTuple):
    """Bounds on the mean of the lowest (sign -1) or the highest (sign 1) `share` of the law."""

    sign: int
    share: float
    cvar: Range
    met: bool  # whether they are about as close as the tolerance asks
    about: About

    @property
    def guaranteed(self) -> float:
        """The bound on the bad side."""
        return self.cvar.low if self.sign < 0 else self.cvar.high


@dataclass(frozen=True)
class Statistics:
    """The paper's statistics, and h_T. None where one does not exist."""

    K: float | None = None
    sigma: float | None = None
    nu: float | None = None
    v_max: float | None = None
    h: float | None = None
    weight_norm: float | None = optional("weight_norm")
    K_phi: float | None = optional("weight_norm")
    sigma_phi: float | None = optional("weight_norm")
    K_mmd: float | None = optional("weight_norm")
    sigma_mmd: float | None = optional("weight_norm")


@dataclass(frozen=True)
class Simulation:
    """For each method, the share of the simulated returns that fell in its interval."""

    trajectories: int
    coverage: Mapping[str, float]


class Paths(NamedTuple):
    """Simulated R_t - (V(S_0) - gamma^t V(S_t)), shaped (times, runs), and the radii at each t."""

    times: NDArray[Any]
    deviations: NDArray[Any]
    radii: Mapping[str, NDArray[Any]]


class Outline(NamedTuple):
    """low <= P(R < x) <= high at each point x."""

    points: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]


class Overview(NamedTuple):
    """What a `Distribution` shows of itself: quantiles for a table, or an outline for a figure."""

    mean: float
    std: float
    quantiles: tuple[Quantile, ...]
    outline: Outline | None
    label: str
    unit: str
    about: About
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]


class Drawn(NamedTuple):
    """The runs behind an answer. With `confidence`, at every point x at once,
    low <= P(R <= x) and P(R < x) <= high."""

    runs: int
    returns: NDArray[Any]  # of those that finished
    confidence: float
    points: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]


class Fan(NamedTuple):
    """At each of several horizons, the mean and, by method, the two ends."""

    horizons: Sequence[float]
    means: Sequence[float]
    ends: Mapping[str, Sequence[Range]]


class FeatureSpread(NamedTuple):
    """By state-action pair, K_phi and sigma_phi: from the features, and from the kernel."""

    bound: NDArray[Any]
    std: NDArray[Any]
    kernel_bound: NDArray[Any] | None
    kernel_std: NDArray[Any] | None


class Move(NamedTuple):
    """A transition. `effect` is how far it takes the bad runs' mean from that of all runs."""

    state: Place
    next_state: Place
    effect: float
    times_bad: float  # in one bad run, on average
    times_usual: float  # in one run of any kind
    reward_bad: float  # its mean reward in the bad runs; NaN if they never take it
    reward_usual: float


class BadRun(NamedTuple):
    """Step t leads from `states[t]` to `states[t + 1]`. The arrays have one entry for each step."""

    total: float
    states: list[Place]
    rewards: NDArray[Any]
    surprises: NDArray[Any]  # how far each step moved the return that was to be expected


class Causes(NamedTuple):
    """Why the bad runs are bad: the start's and the states' effects sum to `bad_mean` - `mean`.

    Every figure here is an estimate, and bounds nothing.
    """

    share: float  # of the runs that count as bad
    mean: float
    bad_mean: float
    start: float  # the effect of where the bad runs begin
    states: list[tuple[Place, float]]  # the greatest effects first, and so for the moves
    moves: list[Move]
    runs: list[BadRun]
    effective_runs: float  # how many equally weighted bad runs the estimate is worth


class Titles(NamedTuple):
    """What a summary calls the parts of a subject."""

    model: str = ""
    policy: str = ""
    start: str = ""
    planned_for: float | None = None  # the horizon over which the policy is mean-optimal, if it is
    continuous: bool = False  # whether the horizon is a length of time, and not a count of steps


@dataclass(frozen=True)
class Setting:
    """What was asked, in the terms that a summary needs."""

    model: str
    policy: str
    start: str
    gamma: float
    horizon: float
    delta: float
    side: Side
    planned_for: float | None = field(default=None, kw_only=True)  # as in `Titles`
    continuous: bool = field(default=False, kw_only=True)  # as in `Titles`
    summed: bool = field(default=False, kw_only=True)  # whether the data came as returns
    copies: int = field(default=1, kw_only=True)  # the runs that are summed; 0 for a Poisson number
    scenarios: int = field(default=0, kw_only=True)  # of which all runs share one, as for the draws
    draws: int = field(default=0, kw_only=True)
    label: str = "return"  # what the user calls the return
    unit: str = ""

    @property
    def alpha(self) -> float:
        """The probability of each tail, for wording and drawing. No bound rests on it."""
        return self.delta / 2 if self.side == "both" else self.delta


class Look(NamedTuple):
    """How figures show a method."""

    colour: Colour
    theorem: int | None


@dataclass(frozen=True, eq=False)
class Check:
    """The runs that were simulated to check the intervals, and what they are runs of."""

    returns: NDArray[Any] = field(default_factory=lambda: np.zeros(0))
    simulated: str = ""
    paths: Paths | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Details:
    """What the summary, tables and figures show beyond the JSON. It is not public."""

    setting: Setting
    looks: Mapping[str, Look]
    tables: Mapping[str, Columns]
    extremes: Extremes  # of the best interval
    known_law: bool = False  # if not, there are only samples, and none of the rest
    gridded: bool = False  # whether the moments and the range are those of a grid
    estimated: bool = False  # whether the mean and the standard deviation are only estimates
    check: Check = field(default_factory=Check)
    outline: Outline | None = None
    fan: Fan | None = None
    features: FeatureSpread | None = None
    worst: Worst | None = None
    sureness: float = 1.0  # the confidence of the outline, if parameters are drawn
    drawn: Drawn | None = None
    causes: Causes | None = None
    no_causes: str = ""  # why there are none, if a run folder was to have them


@dataclass(frozen=True)
class Driver:
    name: str
    share: float  # of the parameters' part of the variance, that this one explains alone


@dataclass(frozen=True)
class Spread:
    """What comes from the parameters, and not from chance. It is no part of the guarantee."""

    share_of_variance: float
    drivers: tuple[Driver, ...]  # the greatest first


@dataclass(frozen=True, eq=False)
class Report(Noted, Shown):
    """The result of a run. The attributes are the keys of `report.json`."""

    about: About  # what the value, the moments, the range and the statistics describe
    value: float | None
    error_bound: float | None
    mean: float
    std: float
    range: Range
    statistics: Statistics
    intervals: Mapping[str, Interval]
    best: Interval
    skipped: Mapping[str, str]
    thresholds: tuple[Threshold, ...]
    simulation: Simulation
    notes: tuple[str, ...]
    config: Mapping[str, Any]
    provenance: Mapping[str, Any]
    details: Details = field(repr=False)
    quantiles: tuple[Quantile, ...] = ()
    confidence: float | None = optional("confidence")  # of thresholds and quantiles from data
    parameters: Spread | None = optional("parameters")

    def _without_guarantee(self) -> Mapping[str, Any]:
        """All that stays is what was asked, and the runs as they were seen."""
        why, details = findings.withholding(self.notes), self.details
        anything = -math.inf, math.inf
        return {
            **dict.fromkeys(["value", "error_bound", "confidence", "parameters"]),
            **dict.fromkeys(["mean", "std"], math.nan),
            "range": Range(*anything),
            "statistics": Statistics(),
            "intervals": {name: replace(each, notes=why) for name, each in self.intervals.items()},
            "best": replace(self.best, notes=why),
            "thresholds": tuple(replace(each, low=0.0, high=1.0) for each in self.thresholds),
            "quantiles": tuple(
                Quantile(each.level, *anything, Range(*anything), each.about)
                for each in self.quantiles
            ),
            "simulation": Simulation(0, {}),
            "details": Details(details.setting, details.looks, {}, {}, drawn=details.drawn),
        }

    def to_dict(self) -> dict[str, Any]:
        """What `report.json` holds."""
        return document(self)

    def plot(self) -> Any:
        """The guarantee beside the runs, as a matplotlib `Figure`. It is that of `returns.png`."""
        return figure_of(self)

    def __repr__(self) -> str:
        return f"Report(best={self.best!r}, mean={self.mean:.6g}, {len(self.notes)} notes)"


@dataclass(frozen=True)
class Certificate(Noted, Shown):
    """Whether the return is at least (or at most) a number, with probability 1 - delta.

    It is true only if the limit is certified.
    """

    verdict: Literal["certified", "refuted", "undecided"]
    miss_probability: Range
    at_least: float | None
    at_most: float | None
    delta: float
    about: About
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    setting: Setting = field(repr=False)
    # From data, each bound holds with this probability. The counts are None if it rests on none.
    confidence: float | None = optional("confidence")
    runs: int | None = optional("confidence")
    misses: int | None = optional("confidence")
    runs_needed: int | None = optional("confidence")
    drawn: Drawn | None = field(default=None, repr=False, compare=False)
    criterion: Literal["floor", "cvar"] = "floor"
    sequential: bool = False
    cvar: Range | None = optional("cvar")  # if that is gated
    groups: "Mapping[str, Certificate] | None" = optional("groups")
    missed_seeds: tuple[int, ...] | None = optional("missed_seeds")  # an agent's, the worst first
    provenance: Mapping[str, Any] | None = optional("provenance")  # if it came from a config
    _runs: Columns = field(default_factory=dict, repr=False, compare=False)  # those of an agent

    def _without_guarantee(self) -> Mapping[str, Any]:
        return {
            "verdict": "undecided",
            "miss_probability": Range(0.0, 1.0),
            "cvar": self.cvar and Range(-math.inf, math.inf),
            "runs_needed": None,
        }

    def __bool__(self) -> bool:
        return self.verdict == "certified"

    def __repr__(self) -> str:
        limit = f"at_most={self.at_most}" if self.at_least is None else f"at_least={self.at_least}"
        limit += f", withheld={self.findings[0].kind!r}" if self.withheld else ""
        bounds = f"cvar={self.cvar}" if self.cvar else f"miss_probability={self.miss_probability}"
        return f"Certificate({self.verdict!r}, {limit}, {bounds})"


class Track(NamedTuple):
    """A run's distance from the paper's centre after each step, and the band around 0."""

    deviation: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Alarm(Noted):
    """Whether a run contradicts a model, and the first step at which it does, counted from 1."""

    alarm: bool
    step: int | None
    reason: str | None
    steps: int
    delta: float
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    setting: Setting = field(repr=False)
    track: Track = field(repr=False)


@dataclass(frozen=True)
class RadiusRow:
    """The radii at one horizon. Corollary 2 adds `remainder`, which is gamma^T V_max."""

    horizon: float
    h: float
    azuma: float | None
    freedman: float | None
    subgaussian: float | None
    remainder: float | None


@dataclass(frozen=True)
class RadiusTable(Noted):
    gamma: float
    delta: float
    side: Side
    about: About
    statistics: Statistics
    rows: tuple[RadiusRow, ...]
    notes: tuple[str, ...]


def document(result: Any, inputs: Iterable[Path] = ()) -> dict[str, Any]:
    """The JSON of a command, with no absolute path and no secret. Notes may name the `inputs`."""
    whole = {"schema_version": SCHEMA_VERSION, **plain(result)}
    if isinstance(result, Report):
        whole["best"] = {key: whole["best"][key] for key in ("low", "high", "method", "about")}
        if result.details.extremes:
            whole["best"]["extremes"] = dict(result.details.extremes)
    return stored.to_send(whole, inputs)
