"""A model from the arrays of an .npz file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from returnci.core.errors import InputError
from returnci.formats.files import read_array
from returnci.model.mdp import MDP
from returnci.systems.finite.model import Model


def from_npz(
    path: Path,
    transitions: str,
    rewards: str,
    layout: str | None,
    terminal: Sequence[Any],
    start: Any,
    start_key: tuple[str, ...],
) -> Model:
    """`start` may name an array; `start_key` is where in the config it was given."""
    kernel = read_array(path, transitions, "model", "transitions")
    payoff = read_array(path, rewards, "model", "rewards")
    if isinstance(start, str):
        try:
            start = read_array(path, start, "model", "start")[()]
        except InputError as error:
            raise InputError(str(error), *start_key) from None
    try:
        mdp = MDP.from_arrays(kernel, payoff, layout=layout, terminal=terminal, start=start)
    except InputError as error:
        key = start_key if error.key == ("start",) else error.key
        raise InputError(f"{path}: {error}", *key) from None
    return Model(mdp, path.name)
