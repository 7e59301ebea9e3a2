"""What the library returns: plain frozen data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from returnci.settings import Side

SCHEMA_VERSION = 1

About = Literal["model", "approximation", "environment"]

# Marks a field that only some methods fill, and that the JSON of the others leaves out.
_OPTIONAL = {"optional": True}


@dataclass(frozen=True)
class Interval:
    """Fixed numbers that contain the return with probability at least 1 - delta.

    `about` says of what that is true, and `assumptions` on what terms. An end may be infinite.
    """

    low: float
    high: float
    method: str
    about: About
    assumptions: tuple[str, ...]
    radius: float | None = field(default=None, metadata=_OPTIONAL)
    radius_around_value: float | None = field(default=None, metadata=_OPTIONAL)


@dataclass(frozen=True)
class Range:
    low: float
    high: float


@dataclass(frozen=True)
class Statistics:
    """The paper's statistics, and h_T. None where one does not exist."""

    K: float | None = None
    sigma: float | None = None
    nu: float | None = None
    v_max: float | None = None
    h: float | None = None


@dataclass(frozen=True)
class Simulation:
    """For each method, the share of the simulated returns that fell in its interval."""

    trajectories: int
    coverage: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Paths:
    """Simulated R_t - (V(S_0) - gamma^t V(S_t)), shaped (times, runs), and the radii at each t."""

    times: NDArray[Any]
    deviations: NDArray[Any]
    radii: Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Setting:
    """What was asked, in the terms that a summary needs."""

    name: str
    model: str
    policy: str
    start: str
    gamma: float
    horizon: float
    delta: float
    side: Side


@dataclass(frozen=True, eq=False)
class Details:
    """What the summary, tables and figures show beyond the JSON."""

    setting: Setting
    tables: Mapping[str, Mapping[str, Sequence[Any]]]
    returns: NDArray[Any]
    simulated: str
    paths: Paths | None


@dataclass(frozen=True, eq=False)
class Report:
    """The result of a run. The attributes are the keys of `report.json`."""

    value: float | None
    error_bound: float | None
    mean: float
    std: float
    range: Range
    statistics: Statistics
    intervals: Mapping[str, Interval]
    best: Interval
    skipped: Mapping[str, str]
    simulation: Simulation
    notes: tuple[str, ...]
    config: Mapping[str, Any]
    provenance: Mapping[str, Any]
    _details: Details = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """What `report.json` holds."""
        document = {"schema_version": SCHEMA_VERSION, **plain(self)}
        document["best"] = {
            key: document["best"][key] for key in ("low", "high", "method", "about")
        }
        return document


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
class RadiusTable:
    gamma: float
    delta: float
    side: Side
    about: About
    statistics: Statistics
    rows: tuple[RadiusRow, ...]
    notes: tuple[str, ...]


def plain(item: Any) -> Any:
    """A result as JSON data, with None for every number that is not finite."""
    if is_dataclass(item):
        return {
            each.name: plain(getattr(item, each.name))
            for each in fields(item)
            if each.repr and not (each.metadata and getattr(item, each.name) is None)
        }
    if isinstance(item, Mapping):
        return {str(key): plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [plain(value) for value in item]
    if isinstance(item, float):
        return float(item) + 0.0 if math.isfinite(item) else None
    return item
