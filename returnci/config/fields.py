"""The base of every config section, and the kinds of value that they share."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator

from returnci.core import limits, settings
from returnci.core.errors import InputError, at_key, quote, suggestion
from returnci.formats.numerals import resembles_data
from returnci.model.expressions import Valuation, parse
from returnci.model.labelled import axes, check_unmasked
from returnci.model.labels import label
from returnci.model.probability import without_residue


class Section(BaseModel):
    """Unknown keys are refused, and a key left empty takes its default."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            raise InputError(f"expected keys and values, not {quote(data)}. Write `key: value`.")
        for key in data:
            if key not in cls.model_fields:
                raise InputError(f"unknown key. {suggestion(key, cls.model_fields)}", str(key))
        return {key: value for key, value in data.items() if value is not None}


class Valued(Section):
    """A section whose numbers may be expressions."""

    _valuation: Valuation | None = None

    @property
    def valuation(self) -> Valuation | None:
        return self._valuation

    def at(self, valuation: Valuation) -> Self:
        """A copy that reads them with these parameters."""
        found = self.model_copy()
        found._valuation = valuation
        return found


def by_kind(sections: Iterable[type[Section]]) -> dict[str, type[Section]]:
    """The section for each `kind`."""
    return {
        kind: each for each in sections for kind in get_args(each.model_fields["kind"].annotation)
    }


def checked(check: Callable[..., Any], *arguments: Any) -> BeforeValidator:
    """Validate with a function of `settings` that takes the name of the setting."""

    def validate(value: Any, info: ValidationInfo) -> Any:
        return check(value, info.field_name, *arguments)

    return BeforeValidator(validate)


def as_list(value: Any) -> Any:
    check_unmasked(value, "the list")
    value = np.asarray(value).tolist() if hasattr(value, "__array__") else value
    return [value] if isinstance(value, str | int | float) else value


def _label(value: Any) -> Any:
    if value is None:
        raise InputError("a name is missing. Give one, in quotes if it is null or ~.")
    if isinstance(value, bool) or not isinstance(name := label(value), str | int):
        raise InputError(f"{quote(value)} is not a name. Give one word or number.")
    return name


def labelled(mapping: Any, read: Callable[[Any], Any]) -> dict[Any, Any]:
    """A mapping whose keys are states."""
    if isinstance(mapping, Mapping):
        pairs = list(mapping.items())
    elif len(found := axes(mapping)) == 1:
        pairs = list(zip(found[0].labels, np.asarray(mapping).tolist(), strict=True))
    else:
        raise InputError(f"expected {{state: ...}}, not {quote(mapping)}.")
    result = {_label(state): read(value) for state, value in pairs}
    if len(result) < len(pairs):
        raise InputError("a state is given twice, in two spellings. Keep one.")
    return result


def _is_text(value: Any) -> bool:
    """Whether it is meant as an expression, and is no number or mistake in one."""
    if not isinstance(value, str) or re.fullmatch(r"(?i)[-+.]*(inf|nan)?[\d.,]*", value.strip()):
        return False
    return bool(np.isnan(settings.to_float(value))) and not resembles_data(value.strip())


def amount(value: Any, name: str) -> float | str:
    """A number, or the text of an expression, whose names are checked when it is evaluated."""
    if not _is_text(value):
        return settings.real(value, name)
    with at_key(prefix=f"{quote(value)} "):
        parse(text := str(value).strip())
    return text


def _start_chance(value: Any) -> float | str:
    if _is_text(value):
        return amount(value, "a start probability")
    number = settings.to_float(value)
    # Rounding may leave it just outside, by as much as it may leave 1 minus it below 0.
    if not 0 <= number <= 1 and without_residue(np.array([number, 1 - number])).min() == 0:
        return float(round(number))
    return settings.real(value, "a start probability", 0, 1)


def _start(value: Any) -> Any:
    check_unmasked(value, "start")
    if isinstance(value, Mapping) or any(not axis.default for axis in axes(value)):
        return labelled(value, _start_chance)
    value = np.asarray(value).tolist() if hasattr(value, "__array__") else value
    if isinstance(value, list | tuple):
        return [settings.real(entry, "each entry of a start vector") for entry in value]
    return _label(value)


def file_path(value: Any, info: ValidationInfo) -> Path:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value) or value == "":
        raise InputError(f"{quote(value)} is not a path. Give the name of a file.")
    return Path(info.context or ".", os.path.expanduser(value)).resolve()  # noqa: PTH111


def numbers(value: Any, name: str) -> Any:
    """A number, a list of numbers or a list of rows, as nested lists of floats."""
    try:
        cells = np.array(value, dtype=object)
    except ValueError:
        cells = np.array([[], []])
    ragged = any(isinstance(cell, list | tuple) for cell in cells.flat)
    if cells.ndim > 2 or cells.size == 0 or ragged:
        raise InputError(f"{name} must be a number, a list, or a list of rows of equal length.")
    if max(cells.shape, default=1) > limits.DIMENSIONS:
        raise InputError(f"{name} is past the limit of {limits.DIMENSIONS} dimensions.")
    read = [settings.real(cell, f"each entry of {name}") for cell in cells.flat]
    return np.reshape(read, cells.shape).tolist()


def _matrix(value: Any, info: ValidationInfo) -> Any:
    return numbers(value, str(info.field_name))


Matrix = Annotated[Any, BeforeValidator(_matrix)]
Name = Annotated[Any, BeforeValidator(_label)]
Names = Annotated[list[Name], BeforeValidator(as_list)]
Actions = Annotated[Any, BeforeValidator(lambda value: labelled(value, _label))]
Start = Annotated[Any, BeforeValidator(_start)]
File = Annotated[Path, BeforeValidator(file_path)]
Real = Annotated[float, checked(settings.real)]
Positive = Annotated[float, checked(settings.positive)]
