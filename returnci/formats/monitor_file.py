"""The monitor.csv of Stable-Baselines3: a line of JSON, and then `r,l,t` for each episode."""

import re
import warnings
from pathlib import Path

import numpy as np

from returnci.core import limits
from returnci.numerics.segments import Floats

COLUMNS = frozenset({"r", "l", "t"})
NOTE = (
    "Read as a Stable-Baselines3 monitor: the return is `r`, undiscounted. It must come from an "
    "evaluation of one fixed policy, not from training, and a `VecMonitor` that stops mid-run "
    "leaves out its longest runs."
)
_OPENING = re.compile(rb'#\{"t_start": [^\n]*\}\r?\nr,l,t[,\r\n]')
_TOP = 4096  # Speed only: a file with a longer opening is read as any other table.


def is_untouched(path: object) -> bool:
    """Whether it opens as the library writes it, which it does not once a spreadsheet saves it."""
    try:
        if not (isinstance(path, Path) and path.is_file()):
            return False
        with path.open("rb") as file:
            return bool(_OPENING.match(file.read(_TOP))) and path.stat().st_size <= limits.CSV_BYTES
    except OSError:
        return False


def quick_returns(path: Path) -> Floats | None:
    """None unless every row is an episode in numbers. The reader of tables then says why."""
    try:
        with warnings.catch_warnings(action="ignore"):
            rows = np.loadtxt(
                path, "f8,i8,f8", None, ",", skiprows=2, usecols=(0, 1, 2), ndmin=1, quotechar='"'
            )
    except (ValueError, OSError):
        return None
    returns = np.ascontiguousarray(rows["f0"])
    return returns if len(returns) and (np.abs(returns) <= limits.REWARD).all() else None
