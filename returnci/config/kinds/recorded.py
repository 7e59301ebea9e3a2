"""The kinds of `model` that are samples of a system, with no law given."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, ValidationInfo, model_validator

from returnci.bounds.subject import Subject
from returnci.config.fields import Names, checked
from returnci.config.kind import Kind
from returnci.config.tabular import TableFile, Tabular
from returnci.core import settings
from returnci.core.errors import InputError, quote
from returnci.core.results import Range
from returnci.formats.log_file import read_log, read_values
from returnci.formats.returns_file import read_returns
from returnci.samples import log
from returnci.samples.listed import Listed
from returnci.samples.log_evidence import log_subject
from returnci.solver.rules import Terms


def _range(value: Any, info: ValidationInfo) -> list[float]:
    what = str(info.field_name).removesuffix("_range")
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError(f"give the least and greatest {what}, as [-1, 1], not {quote(value)}.")
    low, high = (settings.real(end, f"an end of {what}_range") for end in value)
    if low > high:
        raise InputError(f"the least {what} comes first. Write [{high:g}, {low:g}].")
    return [low, high]


Span = Annotated[list[float] | None, BeforeValidator(_range)]


class Log(Tabular, Kind):
    recorded: ClassVar[bool] = True

    kind: Literal["log"]
    path: TableFile
    reward_range: Annotated[list[float], BeforeValidator(_range)]
    states: Names | None = None
    support: TableFile | None = None
    rewards: Annotated[log.Rewards, checked(settings.choice, get_args(log.Rewards))] = "random"
    truncation: Annotated[
        log.Truncation | None, checked(settings.choice, get_args(log.Truncation))
    ] = None
    reset_rows: Annotated[
        log.ResetRows | None, checked(settings.choice, get_args(log.ResetRows))
    ] = None
    values: TableFile | None = None
    value_error: Annotated[float | None, checked(settings.real, 0)] = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.states == []:
            raise InputError("the list is empty. List every state, or leave it out.", "states")
        if self.value_error is not None and self.values is None:
            raise InputError("this bounds the error of `values`. Give those too.", "value_error")
        return self

    def subject(self, terms: Terms, delta: float) -> Subject:
        found = self.read(terms.horizon)
        own = None if self.values is None else read_values(self.values, found, self.value_error)
        return log_subject(found, self.path.name, terms, delta, own)

    def read(self, horizon: float | None = None) -> log.Log:
        span = Range(*self.reward_range)
        return read_log(
            self.source(self.path),
            span,
            self.rewards,
            self.states,
            self.support,
            horizon or math.inf,
            self.truncation,
            self.reset_rows,
        )


class Returns(Tabular, Kind):
    recorded: ClassVar[bool] = True

    kind: Literal["returns"]
    path: TableFile
    confidence: Annotated[float | None, BeforeValidator(settings.confidence)] = None
    return_range: Span = None

    def subject(self, terms: Terms, delta: float) -> Subject:
        returns, notes = read_returns(self.source(self.path))
        listed = Listed.of(returns, self.path.name, terms, notes)
        return listed.within(Range(*self.return_range)) if self.return_range else listed
