"""The quantile of a compound Poisson sum, against a plain FFT at the same accuracy.

The FFT is given the right range and the fewest cells that suffice, and neither search is timed.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import stats

import returnci
from benchmarks.timing import duration, race, require, table

# A claim, its law, the mean count, the level, and the quantile.
CASES = [
    ("gamma(shape=2, scale=500)", stats.gamma(2, scale=500), 10, 0.995, 21_764.0),
    ("lognormal(meanlog=0, sdlog=2)", stats.lognorm(2), 100, 0.999, 5_853.06),
    ("lomax(shape=2.5, scale=1500)", stats.lomax(2.5, scale=1500), 10, 0.995, 41_805.3),
]
TOLERANCES, DAMPING = (0.01, 0.001), 15


def by_fft(law: Any, count: int, level: float, top: float, cells: int, share: float) -> float:
    """Each claim is rounded down (share 1), up (0) or to the nearest point (0.5)."""
    points, damping = np.arange(cells), np.exp(-DAMPING * np.arange(cells) / cells)
    claim = np.diff(law.cdf((points + share) * top / cells), prepend=0)
    total = np.fft.irfft(np.exp(count * (np.fft.rfft(claim * damping) - 1)), cells) / damping
    return float(np.searchsorted(np.cumsum(total), level)) * top / cells


def bracket(*case: Any) -> tuple[float, float]:
    return by_fft(*case, 1), by_fft(*case, 0)


def ours(claim: str, count: int, level: float, tolerance: float) -> Any:
    model = {"kind": "table", "rows": [["s", "s", 1, claim]]}
    config = {"model": model, "gamma": 1, "horizon": 1, "copies": f"poisson({count})"}
    return returnci.distribution(config, tolerance=tolerance).quantile(level)


def run() -> str:
    rows, sizes = [], [2**power for power in range(6, 24)]
    for (claim, law, count, level, exact), tolerance in (
        (case, each) for case in CASES for each in TOLERANCES
    ):
        found, case = ours(claim, count, level, tolerance), (law, count, level, 2 * exact)
        require(found.low <= exact <= found.high and not found.notes, f"{claim} gave {found}")
        gap = found.high - found.low
        sure = next(n for n in sizes if np.ptp(bracket(*case, n)) <= gap)
        near = next(n for n in sizes if abs(by_fft(*case, n, 0.5) - exact) + exact / n <= gap / 2)
        rivals = {
            "returnci": partial(ours, claim, count, level, tolerance),
            "bracket": partial(bracket, *case, sure),
            "estimate": partial(by_fft, *case, near, 0.5),
        }
        own, *others = (each.seconds for each in race(rivals).values())
        times = (f"{duration(each)} ({own / each:.3g}x)" for each in others)
        rows.append([f"{count} of `{claim}`", f"{gap / exact:.2%}", duration(own), *times])
    return table(["claims", "gap", "returnci", "FFT, rounded both ways", "FFT, no bound"], rows)
