"""The kind of `model` that gives rates, and not probabilities for a step."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from returnci.bounds.subject import Subject
from returnci.config.fields import Real
from returnci.config.kind import needs_steps
from returnci.config.kinds.finite import PathOrRows, state_rewards
from returnci.core.errors import InputError
from returnci.solver.rules import Terms
from returnci.systems.finite.model import Model


class Rates(PathOrRows):
    """A Markov chain in continuous time."""

    kind: Literal["rates"]
    rewards: Annotated[Any, BeforeValidator(state_rewards)] = None
    first_time: Real | None = None

    @model_validator(mode="after")
    def _no_column(self) -> Self:
        if self.rows and isinstance(self.rewards, str):
            raise InputError("`rows` have no columns. Give {state: amount}.", "rewards")
        return self

    @property
    def continuous(self) -> bool:
        return True

    def build(self, start: Any) -> Model:
        raise needs_steps()

    def subject(self, terms: Terms, delta: float) -> Subject:
        from returnci.formats import rate_file

        if self.path is None:
            table, rewards = rate_file.from_rows(self.rows or [], terms.valuation), self.rewards
        else:
            source = self.at(terms.valuation).source(self.path)
            table, rewards = rate_file.from_file(source, self.terminal, self.rewards)
        if rewards is None and "reward" not in table.columns and terms.final_reward is None:
            raise InputError(
                "nothing is paid. Give `model.rewards` as {state: amount for a unit of time}, or "
                "give the jumps a `reward`.",
                *("model", "rewards"),
            )
        found = rate_file.model(table, rewards, self.terminal, self.first_time, terms.start)
        return self.in_time(found, terms)
