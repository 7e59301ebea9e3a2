"""The columns of a log that say how likely each action was, to one policy and to another."""

from contextlib import suppress

import numpy as np

from returnci.core.errors import InputError
from returnci.formats import containers
from returnci.formats.header import plain
from returnci.formats.source import Source
from returnci.formats.table import Table
from returnci.numerics.segments import Floats

OWN, TARGET = "propensity", "target_propensity"
_LEAST = 1e-100  # This keeps a ratio finite.
_FEW_DECIMALS = 3  # Only a note rests on it.


def has(source: Source, column: str) -> bool:
    """A file that cannot be read has none, and is refused when it is read."""
    if plain(column) in map(plain, source.columns):
        return True
    with suppress(InputError):
        return any(plain(column) in header for header in containers.headers(source, ()))
    return False


def ratios(table: Table) -> Floats | None:
    """The target's propensity over the logging policy's. Without the first, 1 stands for it."""
    if OWN not in table.columns:
        return None
    own = table.numbers(OWN)
    remedy = "is not a probability above 0. Give that of the action taken, and not its logarithm."
    table.refuse_cell((own < _LEAST) | (own > 1), OWN, remedy)
    if TARGET not in table.columns:
        return 1 / own
    target = table.numbers(TARGET)
    table.refuse_cell((target < 0) | (target > 1), TARGET, "is not a probability from 0 to 1.")
    return target / own


def notes(table: Table) -> tuple[str, ...]:
    """Nothing tells 0.33 for a third from an exact 0.33, and the error grows with each step."""
    short = [
        f"`{name}`"
        for name in (OWN, TARGET)
        if name in table.columns and _may_be_rounded(table.numbers(name))
    ]
    if not short:
        return ()
    return (
        f"The numbers in {' and '.join(short)} have at most {_FEW_DECIMALS} decimals, and are "
        "taken as exact. If they were rounded, the error grows with each step and the bound may be "
        "false: export them with all their digits.",
    )


def _may_be_rounded(chances: Floats) -> bool:
    """Whole quarters are taken to be meant."""
    return bool((np.round(chances, _FEW_DECIMALS) == chances).all() and (chances % 0.25).any())
