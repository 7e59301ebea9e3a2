"""The `sweep` section: a list of values for each dotted key."""

import json
import os
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from returnci.config.fields import as_list
from returnci.core.errors import InputError, quote

EXAMPLE = "sweep: {gamma: [0.9, 0.99]}"


def grid(section: Any) -> dict[str, list[Any]]:
    """The values stay as typed: each is checked in the points that use it."""
    if not isinstance(section, Mapping):
        raise InputError(f"expected keys and lists, not {quote(section)}. Write `{EXAMPLE}`.")
    return {key: _values(key, values) for key, values in section.items() if values is not None}


def _values(key: Any, given: Any) -> list[Any]:
    if not isinstance(key, str) or not all(key.split(".")) or key.split(".")[0] == "sweep":
        raise InputError("this cannot be swept. Name a key, as in model.control_cost.", str(key))
    if isinstance(given, Mapping):
        inner = next(iter(given), "KEY")
        raise InputError(
            f"expected a list. Write `{key}.{inner}: [...]` to vary one of its keys, "
            f"or `{key}: [{{...}}, {{...}}]` to vary all of it.",
            key,
        )
    values = as_list(given)
    if not isinstance(values, list | tuple) or not values:
        raise InputError("there are no values. List at least one, or leave the key out.", key)
    try:
        return json.loads(json.dumps(values, default=os.fspath))
    except (TypeError, ValueError, RecursionError):
        raise InputError("list only numbers, names, lists and sections.", key) from None


Grid = Annotated[dict[str, list[Any]], BeforeValidator(grid)]
