"""`label`, `unit` and `discount_rate`: the return and its discount in the user's own terms."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from returnci.core import limits, settings
from returnci.core.errors import InputError, quote

# Each of these keys stands in place of the other.
RIVALS = {"gamma": "discount_rate", "discount_rate": "gamma"}
_LONGEST = 80  # Only looks rest on it.


def _words(value: Any) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"expected a few words, not {quote(value)}. Put them in quotes.")
    if len(words := " ".join(str(value).split())) > _LONGEST:
        raise InputError(f"this is longer than {_LONGEST} characters. Shorten it.")
    return words or None


def discount_rate(value: Any) -> float:
    percent = isinstance(value, str) and value.strip().endswith("%")
    number = settings.to_float(value.strip()[:-1] if percent else value)
    if not 0 <= number <= limits.REWARD:
        raise InputError(
            f"discount_rate must be at least 0, written as 3.5% or 0.035, not {quote(value)}.",
            "discount_rate",
        )
    if number >= 1 and not percent:
        raise InputError(
            f"a discount_rate of {number:g} would be {100 * number:g}%. Write {number:g}% or "
            f"{number / 100:g} for {number:g} percent.",
            "discount_rate",
        )
    return number / 100 if percent else number


def with_gamma(data: Any) -> Any:
    """The keys of a config, with the gamma that its `discount_rate` stands for."""
    if not isinstance(data, Mapping) or data.get("discount_rate") is None:
        return data
    if data.get("gamma") is not None:
        raise InputError("`gamma` gives the discount too. Keep one of the two.", "discount_rate")
    rate = discount_rate(data["discount_rate"])
    return {**data, "discount_rate": rate, "gamma": 1 / (1 + rate)}


Words = Annotated[str | None, BeforeValidator(_words)]
