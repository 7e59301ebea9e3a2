"""The kinds of `model` that are samples of a system, with no law given."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, model_validator

from returnci.config.fields import File, Names, Section, checked
from returnci.core import settings
from returnci.core.errors import InputError, quote
from returnci.core.results import Range
from returnci.formats.log_file import read_log
from returnci.samples import log


def _range(value: Any) -> list[float]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError(f"give the least and greatest reward, as [-1, 1], not {quote(value)}.")
    low, high = (settings.real(end, "an end of reward_range") for end in value)
    if low > high:
        raise InputError(f"the least reward comes first. Write [{high:g}, {low:g}].")
    return [low, high]


class Log(Section):
    family: ClassVar[str] = "log"

    kind: Literal["log"]
    path: File
    reward_range: Annotated[list[float], BeforeValidator(_range)]
    states: Names | None = None
    support: File | None = None
    rewards: Annotated[log.Rewards, checked(settings.choice, get_args(log.Rewards))] = "random"
    truncation: Annotated[
        log.Truncation | None, checked(settings.choice, get_args(log.Truncation))
    ] = None
    reset_rows: Annotated[
        log.ResetRows | None, checked(settings.choice, get_args(log.ResetRows))
    ] = None
    values: File | None = None
    value_error: Annotated[float | None, checked(settings.real, 0)] = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.states == []:
            raise InputError("the list is empty. List every state, or leave it out.", "states")
        if self.value_error is not None and self.values is None:
            raise InputError("this bounds the error of `values`. Give those too.", "value_error")
        return self

    def read(self, horizon: float | None = None) -> log.Log:
        span = Range(*self.reward_range)
        return read_log(
            self.path,
            span,
            self.rewards,
            self.states,
            self.support,
            horizon or math.inf,
            self.truncation,
            self.reset_rows,
        )


class Returns(Section):
    family: ClassVar[str] = "returns"

    kind: Literal["returns"]
    path: File
    confidence: Annotated[float | None, BeforeValidator(settings.confidence)] = None
