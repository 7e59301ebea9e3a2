"""Simulated runs against time, in the band that each of the paper's theorems gives."""

import numpy as np

from returnci.bounds import radii
from returnci.core.results import Paths, Statistics
from returnci.numerics.segments import Floats, Ints

_SNAPSHOTS = 200  # Figures only: the times at which the runs are shown.
FADED = 0.01  # Figures only: with no horizon, one ends where the discount has fallen to this.


def snapshots(last: int) -> Ints:
    return np.unique(np.linspace(0, last, _SNAPSHOTS + 1).astype(np.int64))


def paths(
    times: Ints, returns: Floats, values: Floats, gamma: float, known: Statistics, alpha: float
) -> Paths:
    """Runs around the paper's centre, with a band for each theorem whose statistics are known."""
    rows = [radii.of_statistics(known, radii.root_h(gamma, t), alpha) for t in times.tolist()]
    bands = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Paths(times, returns - (values[0] - gamma ** times[:, None] * values), bands)
