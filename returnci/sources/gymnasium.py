"""A model from a Gymnasium environment that publishes its table."""

import warnings
from collections.abc import Mapping
from typing import Any

from returnci.errors import InputError, quote
from returnci.mdp.model import MDP
from returnci.sources.model import Model


def from_id(name: str, options: Mapping[str, Any], start: Any) -> Model:
    try:
        import gymnasium
    except ImportError:
        raise InputError(
            "Gymnasium is not installed. Install it with: pip install gymnasium", "model", "kind"
        ) from None
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            env = gymnasium.make(name, **options)
    except Exception as error:  # An environment's constructor may raise anything at bad options.
        known = options and not isinstance(error, gymnasium.error.Error | ImportError)
        raise InputError(
            f"Gymnasium cannot make {quote(name)}: {type(error).__name__}: {error} "
            "Check the id and the options.",
            *("model", "options" if known else "id"),
        ) from None
    with env:
        mdp = MDP.from_gymnasium(env, start=start)
    return Model(mdp, name, assumptions=("The environment's step() follows its table, `P`.",))
