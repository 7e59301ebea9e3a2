"""A list of returns from a CSV file."""

from pathlib import Path

import numpy as np

from returnci import limits
from returnci.mdp.segments import Floats
from returnci.sources.csvfile import read_csv
from returnci.sources.log import flags, refuse


def read_returns(path: Path) -> tuple[Floats, tuple[str, ...]]:
    """The returns, and notes on the file."""
    cells = read_csv(path, ("return",), ("truncated",), "model")
    returns = cells.numbers("return")
    too_large = f"the number is larger than {limits.REWARD:g} in size. Rescale the returns."
    refuse(cells, np.abs(returns) > limits.REWARD, "return", lambda _: too_large)
    notes = cells.notes
    if (cut := flags(cells, "truncated")) is not None and cut.any():
        notes += ("Some runs were truncated, so the interval is for a run under the same limit.",)
    return returns, notes
