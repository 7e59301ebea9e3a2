"""The `policy` section: a class for each set of keys, which names a `Rule`."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import PlainValidator, ValidationInfo, model_validator

from returnci.config.fields import Actions, File, Matrix, Section, checked, file_path
from returnci.config.tabular import Ignored, TableFile
from returnci.core import limits, settings
from returnci.core.errors import InputError, quote
from returnci.formats.source import Source
from returnci.model.policy import Entries
from returnci.solver import rules
from returnci.solver.rules import Rule


class PolicySection(Section):
    is_agent: ClassVar[bool] = False  # whether it is code, to be run in an environment


class NamedRule(PolicySection):
    """A kind that takes no keys. Its rule is the constant of the same name."""

    kind: Literal["optimal", "finite_horizon", "infinite_horizon", "uniform", "logged", "target"]

    def rule(self) -> Rule:
        return getattr(rules, self.kind.upper())


class EpsilonGreedy(PolicySection):
    kind: Literal["epsilon_greedy"]
    epsilon: Annotated[float, checked(settings.real, 0, 1)]
    greedy: Annotated[rules.Optimal, checked(settings.choice, get_args(rules.Optimal))] = "optimal"

    def rule(self) -> Rule:
        title = f"{self.epsilon}-greedy policy"
        return Rule("epsilon_greedy", title, self.epsilon, greedy=self.greedy)


class PolicyTable(PolicySection):
    kind: Literal["table"]
    path: TableFile | None = None
    actions: Actions = None
    ignore: Ignored = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is not None) == bool(self.actions):
            raise InputError("a policy table needs exactly one of `path` and `actions`. Give one.")
        return self

    def rule(self) -> Rule:
        from returnci.formats import policy_file

        if self.path is not None:
            return policy_file.from_csv(Source(self.path, ignore=self.ignore or ()))
        given = Entries(list(self.actions), list(self.actions.values()), np.ones(len(self.actions)))
        return Rule("table", "policy from the config", given=given)


class PolicyArray(PolicySection):
    kind: Literal["array"]
    path: File
    key: str

    def rule(self) -> Rule:
        from returnci.formats.array_files import read_array

        return Rule(
            "array",
            f"policy {self.key}",
            given=read_array(self.path, self.key, "policy", "key"),
            fault=lambda _, problem: InputError(f"{self.path}: {problem}", "policy", "key"),
        )


class Linear(PolicySection):
    kind: Literal["linear"]
    gain: Matrix

    def rule(self) -> Rule:
        return Rule("linear", "linear policy", given=self.gain)


class Python(PolicySection):
    is_agent: ClassVar[bool] = True

    kind: Literal["python"]
    function: str
    path: File | None = None  # the module's file; by default, the one beside the config

    @model_validator(mode="before")
    @classmethod
    def _beside_the_config(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, Mapping) or (function := data.get("function")) is None:
            return data
        if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", str(function)):
            problem = f"write module:name, as in agent:act for agent.py, not {quote(function)}."
            raise InputError(problem, "function")
        stem = Path(info.context or ".", *function.partition(":")[0].split(".")).absolute()
        file = next(filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")), None)
        return {**data, "path": data.get("path") or file}

    def rule(self) -> Rule:
        return Rule("python", f"policy {self.function}", given=self)


def _statistics(value: Any, info: ValidationInfo) -> Path | Literal[False]:
    return False if str(value).lower() in ("false", "no") else file_path(value, info)


class Sb3(PolicySection):
    is_agent: ClassVar[bool] = True

    kind: Literal["sb3"]
    path: File
    algorithm: str | None = None
    vecnormalize: Annotated[Any, PlainValidator(_statistics)] = None
    frame_stack: Annotated[int, checked(settings.whole, 1, limits.FRAMES)] = 1
    deterministic: bool = True

    def rule(self) -> Rule:
        manner = "" if self.deterministic else ", sampling its actions"
        return Rule("python", f"agent {self.path.name}{manner}", given=self)


PolicySpec = NamedRule | EpsilonGreedy | PolicyTable | PolicyArray | Linear | Python | Sb3


def resolved(policy: PolicySpec, horizon: float) -> PolicySpec:
    """The policy, with `optimal` replaced by what it means at this horizon."""
    meant = "finite_horizon" if math.isfinite(horizon) else "infinite_horizon"
    key = "greedy" if isinstance(policy, EpsilonGreedy) else "kind"
    return policy.model_copy(update={key: meant}) if getattr(policy, key) == "optimal" else policy
