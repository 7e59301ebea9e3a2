"""The `policy` section: one class for each kind, which names a `Rule`."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from returnci.config.agent import Python
from returnci.config.fields import Actions, File, Matrix, Section, checked
from returnci.config.tabular import TableFile
from returnci.core import settings
from returnci.core.errors import InputError
from returnci.formats import policy_file
from returnci.solver import rules
from returnci.solver.rules import Rule


class Optimal(Section):
    kind: Literal["optimal"]

    def rule(self) -> Rule:
        return rules.OPTIMAL


class FiniteHorizon(Section):
    kind: Literal["finite_horizon"]

    def rule(self) -> Rule:
        return rules.FINITE_HORIZON


class Uniform(Section):
    kind: Literal["uniform"]

    def rule(self) -> Rule:
        return rules.UNIFORM


class EpsilonGreedy(Section):
    kind: Literal["epsilon_greedy"]
    epsilon: Annotated[float, checked(settings.real, 0, 1)]

    def rule(self) -> Rule:
        return Rule("epsilon_greedy", f"{self.epsilon}-greedy policy", self.epsilon)


class PolicyTable(Section):
    kind: Literal["table"]
    path: TableFile | None = None
    actions: Actions = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is not None) == bool(self.actions):
            raise InputError("a policy table needs exactly one of `path` and `actions`. Give one.")
        return self

    def rule(self) -> Rule:
        if self.path is not None:
            return policy_file.from_csv(self.path)
        return policy_file.from_mapping(self.actions)


class PolicyArray(Section):
    kind: Literal["array"]
    path: File
    key: str

    def rule(self) -> Rule:
        return policy_file.from_npz(self.path, self.key)


class Linear(Section):
    kind: Literal["linear"]
    gain: Matrix

    def rule(self) -> Rule:
        return Rule("linear", "linear policy", given=self.gain)


class Logged(Section):
    kind: Literal["logged"]

    def rule(self) -> Rule:
        return rules.LOGGED


class Target(Section):
    kind: Literal["target"]

    def rule(self) -> Rule:
        return rules.TARGET


PolicySpec = (
    Optimal
    | FiniteHorizon
    | Uniform
    | EpsilonGreedy
    | PolicyTable
    | PolicyArray
    | Linear
    | Logged
    | Target
    | Python
)
