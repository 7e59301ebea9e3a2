"""The `policy` section: one class a kind. `build` calls `optimal` only if it needs the optimum."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import model_validator

from returnci.config.fields import Actions, File, Section, checked
from returnci.config.kinds.linear_gaussian import Matrix
from returnci.core import settings
from returnci.core.errors import InputError
from returnci.formats import policy_file
from returnci.model import policy
from returnci.model.mdp import MDP
from returnci.model.policy import Policy


class Optimal(Section):
    kind: Literal["optimal"]

    def build(self, mdp: MDP, optimal: Callable[[], Policy]) -> tuple[Policy, str]:
        return optimal(), "optimal policy"


class Uniform(Section):
    kind: Literal["uniform"]

    def build(self, mdp: MDP, optimal: Callable[[], Policy]) -> tuple[Policy, str]:
        return policy.uniform(mdp), "uniform policy"


class EpsilonGreedy(Section):
    kind: Literal["epsilon_greedy"]
    epsilon: Annotated[float, checked(settings.real, 0, 1)]

    def build(self, mdp: MDP, optimal: Callable[[], Policy]) -> tuple[Policy, str]:
        return policy.epsilon_greedy(mdp, optimal(), self.epsilon), f"{self.epsilon}-greedy policy"


class Table(Section):
    kind: Literal["table"]
    path: File | None = None
    actions: Actions = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is not None) == bool(self.actions):
            raise InputError("a policy table needs exactly one of `path` and `actions`. Give one.")
        return self

    def build(self, mdp: MDP, optimal: Callable[[], Policy]) -> tuple[Policy, str]:
        if self.path is not None:
            return policy_file.from_csv(mdp, self.path), f"policy from {self.path.name}"
        return policy.as_policy(mdp, self.actions), "policy from the config"


class Array(Section):
    kind: Literal["array"]
    path: File
    key: str

    def build(self, mdp: MDP, optimal: Callable[[], Policy]) -> tuple[Policy, str]:
        return policy_file.from_npz(mdp, self.path, self.key), f"policy {self.key}"


class Linear(Section):
    kind: Literal["linear"]
    gain: Matrix

    def build(self, mdp: MDP, optimal: Callable[[], Policy]) -> tuple[Policy, str]:
        raise InputError("a linear policy needs a linear_gaussian model. Choose another.", "policy")


class Logged(Section):
    kind: Literal["logged"]

    def build(self, mdp: MDP, optimal: Callable[[], Policy]) -> tuple[Policy, str]:
        raise InputError("only a log has a logged policy. Use `optimal`, or a table.", "policy")


PolicySpec = Optimal | Uniform | EpsilonGreedy | Table | Array | Linear | Logged
