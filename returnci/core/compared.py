"""What `compare` returns, for two models and for two sets of runs alike."""
# ruff: noqa: RUF009

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from returnci.core import findings
from returnci.core.display import Shown, figure_of
from returnci.core.findings import Noted
from returnci.core.json_data import optional
from returnci.core.results import About, Columns, Interval, Range, Setting, document
from returnci.core.settings import Objective


@dataclass(frozen=True, eq=False)
class Arm:
    """One of the two that are compared. From data or draws, its `mean` is an estimate."""

    name: str
    best: Interval
    mean: float
    setting: Setting = field(repr=False)
    runs: int | None = optional("runs")
    misses: int | None = optional("runs")  # those that missed the limit, or may have
    miss_probability: Range | None = optional("miss_probability")  # of a model
    returns: NDArray[Any] | None = field(default=None, repr=False)  # NaN for a run that was cut
    provenance: Mapping[str, Any] | None = optional("provenance")
    config: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Difference:
    """NEW's mean less OLD's: its average over the parameters, and its central 1 - delta."""

    mean: float
    low: float
    high: float


class Plane(NamedTuple):
    """What NEW adds to the effect and to the cost in each case of the parameters."""

    names: tuple[str, str]  # of the effect and of the cost, and so for the next two
    means: tuple[float, float]  # 0 where they are within rounding of it
    cases: tuple[NDArray[Any], NDArray[Any]]
    price: float  # what the reward's weights pay for one unit of effect
    prices: NDArray[Any]
    acceptable: NDArray[Any]  # at each of those, the share of the cases in which NEW is better


@dataclass(frozen=True, eq=False)
class Compared(Noted, Shown):
    """How NEW stands against OLD. The attributes are the keys of `comparison.json`.

    It is true only if a limit was given, and the verdict is "certified".
    """

    new: Arm
    old: Arm
    delta: float
    objective: Objective
    about: About
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    confidence: float | None = optional("confidence")  # over the data or the draws
    difference: Difference | None = optional("difference")
    mean_better: Range | None = optional("difference")
    draws: int | None = optional("draws")
    columns: Mapping[str, Difference] | None = optional("columns")
    ratio: float | None = optional("columns")
    run_better: Range | None = optional("run_better")
    pairs: int | None = optional("run_better")  # None if the runs are not paired
    verdict: Literal["certified", "refuted", "undecided"] | None = optional("verdict")
    miss_difference: Range | None = optional("verdict")
    at_least: float | None = optional("verdict")
    at_most: float | None = optional("verdict")
    margin: float | None = optional("verdict")
    discordant: tuple[int, int] | None = field(default=None, repr=False)  # only NEW, only OLD
    plane: Plane | None = field(default=None, repr=False)
    tables: Mapping[str, Columns] = field(default_factory=dict, repr=False)

    def _without_guarantee(self) -> Mapping[str, Any]:
        why, anything = findings.withholding(self.notes), Range(0.0, 1.0)
        arms = {
            name: replace(arm, best=replace(arm.best, notes=why), mean=math.nan)
            for name, arm in (("new", self.new), ("old", self.old))
        }
        return {
            **{name: replace(arm, miss_probability=None) for name, arm in arms.items()},
            **dict.fromkeys(["columns", "ratio", "plane"]),
            "difference": self.difference and Difference(math.nan, -math.inf, math.inf),
            "mean_better": self.mean_better and anything,
            "run_better": self.run_better and anything,
            "verdict": self.verdict and "undecided",
            "miss_difference": self.miss_difference and Range(-1.0, 1.0),
            "tables": {},
        }

    def __bool__(self) -> bool:
        return self.verdict == "certified"

    def to_dict(self) -> dict[str, Any]:
        """What `comparison.json` holds."""
        read = ((arm.provenance or {}).get("inputs", ()) for arm in (self.new, self.old))
        return document(self, [Path(path) for paths in read for path in paths])

    def plot(self) -> Any:
        """The two side by side, as a matplotlib `Figure`. It is that of `compared.png`."""
        return figure_of(self)

    def __repr__(self) -> str:
        names = ("verdict", "miss_difference", "difference", "mean_better", "ratio", "run_better")
        found = (f"{name}={each!r}" for name in names if (each := getattr(self, name)) is not None)
        return f"Compared({', '.join(found)})"
