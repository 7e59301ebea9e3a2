"""States that are named by the values of their variables, as in `x=2 & done=false`."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from returnci.core.errors import InputError, quote, suggestion
from returnci.formats.umb import Variable
from returnci.numerics.segments import Ints

_TERM = re.compile(r"\s*(!?)\s*([^\s=!]+)\s*(?:=\s*(-?\d{1,18}|true|false)\s*)?", re.I)


class Valuations(Sequence[str]):
    """A name is written out only when it is asked for, as there may be millions."""

    def __init__(self, variables: list[Variable]) -> None:
        self._variables = {variable.name: variable for variable in variables}

    def __len__(self) -> int:
        return len(next(iter(self._variables.values())).values)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return self._names[at]
        return " & ".join(_term(each, int(each.values[at])) for each in self._variables.values())

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        return int(self.matching(value)[0])

    @cached_property
    def _names(self) -> list[str]:
        columns = []
        for variable in self._variables.values():
            values, codes = np.unique(variable.values, return_inverse=True)
            terms = np.array([_term(variable, value) for value in values.tolist()], dtype=object)
            columns.append(terms[codes].tolist())
        return list(map(" & ".join, zip(*columns, strict=True)))

    def matching(self, text: str) -> Ints:
        """The states with these values, which may be in any order and leave variables out."""
        found = np.ones(len(self), dtype=bool)
        for term in text.split("&"):
            match = _TERM.fullmatch(term)
            if match is None or (match[1] and match[3]):
                raise InputError(f"{quote(text)} names no state. Write it as {quote(self[0])}.")
            negated, name, value = match.groups()
            if name not in self._variables:
                raise InputError(
                    f"the model has no variable {quote(name)}. {suggestion(name, self._variables)}"
                )
            if value is None and not self._variables[name].boolean:
                raise InputError(f"{quote(name)} needs a value. Write it as {quote(self[0])}.")
            value = (value or ("false" if negated else "true")).lower()
            number = value == "true" if value.isalpha() else int(value)
            found &= self._variables[name].values == number
        return np.flatnonzero(found)


def _term(variable: Variable, value: int) -> str:
    return f"{variable.name}={str(bool(value)).lower() if variable.boolean else value}"
