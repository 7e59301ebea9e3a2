"""The `matrix` kind of model: a Markov chain as a square table, with a reward for each state."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from returnci.config.fields import Names, checked, labelled
from returnci.config.kind import Finite
from returnci.config.tabular import TableFile, Tabular, header_name
from returnci.core import settings
from returnci.core.errors import InputError
from returnci.formats.matrix_file import Timing, read_matrix
from returnci.systems.finite.model import Model


def _rewards(value: Any) -> Any:
    if isinstance(value, str | int):
        return header_name(value)
    return labelled(value, lambda amount: settings.real(amount, "a state's reward"))


class TransitionMatrix(Tabular, Finite):
    kind: Literal["matrix"]
    path: TableFile
    rewards: Annotated[Any, BeforeValidator(_rewards)] = None
    timing: Annotated[Timing, checked(settings.choice, get_args(Timing))] = "start"
    terminal: Names = Field(default_factory=list)

    @model_validator(mode="after")
    def _one_reward(self) -> Self:
        for part in self.columns or ():
            if part != "reward":
                raise InputError("in a matrix, only `reward` can be chosen.", "columns", part)
        if self.rewards is not None and self.columns:
            raise InputError("`rewards` and `columns.reward` both say what is paid. Keep one.")
        if self.rewards is None and not self.columns:
            raise InputError(
                "a matrix needs `rewards`. Give {state: amount}, or the name of a further column.",
                "rewards",
            )
        return self

    def build(self, start: Any) -> Model:
        return self.discounted(start, 1.0)

    def discounted(self, start: Any, gamma: float) -> Model:
        source = self.source(self.path)
        return read_matrix(source, self.rewards, self.timing, gamma, self.terminal, start)
