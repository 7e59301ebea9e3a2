"""The losses by name. Each gives a fitter that serves every rank."""

from collections.abc import Callable

import numpy as np

from returnci.learning import mle, moments, pve, vaml, ve
from returnci.learning.descent import Fitter
from returnci.learning.options import Options
from returnci.learning.target import Target

LOSSES: dict[str, Callable[[Target, Options, np.random.Generator], Fitter]] = {
    "mle": mle.fitter,
    "vaml": vaml.fitter,
    "ve": ve.fitter,
    "pve": pve.fitter,
    "moments": moments.fitter,
}
