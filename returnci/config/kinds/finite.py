"""The kinds of `model` that are finite. `build` takes the config's `start`, or None."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from returnci.bounds.subject import Subject
from returnci.config.fields import File, Names, Positive, Real, Start, amount, checked, labelled
from returnci.config.kind import Finite, needs_steps
from returnci.config.tabular import TableFile, Tabular, header_name
from returnci.core import limits, settings
from returnci.core.errors import InputError, at_key, quote
from returnci.examples import built_in
from returnci.formats import formulas, model_table
from returnci.formats.matrix_file import Timing, read_matrix
from returnci.model.expressions import Valuation
from returnci.model.mdp import MDP
from returnci.solver.rules import Terms
from returnci.systems.finite.model import Model


def _or(start: Any, default: Any) -> Any:
    return default if start is None else start


def _cell(value: Any) -> Any:
    if isinstance(value, Mapping | list | tuple | set):
        raise InputError("a row holds only names and numbers. Check its brackets.")
    return value.item() if hasattr(value, "item") else value


class PathOrRows(Tabular, Finite):
    path: TableFile | None = None
    rows: list[list[Annotated[Any, BeforeValidator(_cell)]]] | None = None
    terminal: Names = Field(default_factory=list)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is not None) == bool(self.rows):
            raise InputError("a table needs exactly one of `path` and `rows`. Give one.")
        if self.rows:
            self.refuse_layout("this key describes a file, and the table is given as `rows`")
        return self


class TableKind(PathOrRows):
    kind: Literal["table"]

    def build(self, start: Any) -> Model:
        if self.path is not None:
            source = self.source(self.path)
            return model_table.from_csv(source, self.terminal, start, self.first_step)
        return model_table.from_rows(self.rows or [], self.terminal, start, self.valuation)


class Arrays(Finite):
    kind: Literal["arrays"]
    path: File
    transitions: str = "P"
    rewards: str = "R"
    layout: Annotated[str | None, checked(settings.choice, ("sas", "ass", "ssa"))] = None
    start: Start = 0
    terminal: Names = Field(default_factory=list)

    def build(self, start: Any) -> Model:
        from returnci.formats.array_files import read_array

        kernel = read_array(self.path, self.transitions, "model", "transitions")
        payoff = read_array(self.path, self.rewards, "model", "rewards")
        default = start is None and "start" not in self.model_fields_set
        start, key = (self.start, ("model", "start")) if start is None else (start, ("start",))
        if isinstance(start, str):
            with at_key(*key):
                start = read_array(self.path, start)[()]
        try:
            mdp = MDP.from_arrays(
                kernel, payoff, layout=self.layout, terminal=self.terminal, start=start
            )
        except InputError as error:
            at = key if error.key == ("start",) else error.key
            raise InputError(f"{self.path}: {error}", *at) from None
        return Model(replace(mdp, default_start=default, reward_name=self.rewards), self.path.name)


class PeakControl(Finite):
    kind: Literal["peak_control"]
    limit: Annotated[int, checked(settings.whole, 1, limits.PEAK_LIMIT)] = built_in.LIMIT
    control_cost: Real = built_in.CONTROL_COST

    def build(self, start: Any) -> Model:
        return built_in.peak_control(self.limit, self.control_cost, _or(start, 0))


class RemoteEstimation(Finite):
    kind: Literal["remote_estimation"]
    bound: Positive = 10.0
    transmit_cost: Real = 100.0
    noise_std: Positive = 2.5
    cells: Annotated[int, checked(settings.whole, 2, limits.GRID_CELLS)] = 400

    def build(self, start: Any) -> Model:
        return built_in.remote_estimation(
            self.bound, self.transmit_cost, self.noise_std, self.cells, _or(start, 0)
        )


class SkewedChain(Finite):
    kind: Literal["skewed_chain"]
    reward_a: Real = 0.0
    reward_b: Real = 10.0
    reward_c: Real = 1.0

    def build(self, start: Any) -> Model:
        return built_in.skewed_chain(self.reward_a, self.reward_b, self.reward_c, start)


class LinearMdp(Finite):
    kind: Literal["linear_mdp"]
    path: File

    def build(self, start: Any) -> Model:
        from returnci.formats import array_files

        return array_files.read_linear_mdp(self.path, start)


class FourRooms(Finite):
    kind: Literal["four_rooms"]

    def build(self, start: Any) -> Model:
        return built_in.four_rooms(start)


class Fitted(Finite):
    kind: Literal["fitted"]
    path: File

    def build(self, start: Any) -> Model:
        from returnci.formats import fitted

        return fitted.load(self.path, start)


def state_rewards(value: Any) -> Any:
    if isinstance(value, str | int):
        return header_name(value)
    return labelled(value, lambda paid: amount(paid, "a state's reward"))


class TransitionMatrix(Tabular, Finite):
    """A Markov chain as a square table, with a reward for each state."""

    kind: Literal["matrix"]
    path: TableFile
    rewards: Annotated[Any, BeforeValidator(state_rewards)] = None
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


_FRACTION = re.compile(r"-?\d+/[1-9]\d*")


def _constant(name: str, value: Any) -> bool | int | float | str:
    """A fraction stays as text, so that Storm gets it exactly."""
    text = str(value).strip().lower()
    if text in ("true", "false"):
        return text == "true"
    if re.fullmatch(r"[-+]?\d{1,18}(\.0*)?", text):
        return int(text.partition(".")[0])
    return text if _FRACTION.fullmatch(text) else amount(value, f"constant {quote(name)}")


def _constants(value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise InputError(f"expected names and values, not {quote(value)}. Write {{K: 2}}.")
    return {str(name): _constant(name, each) for name, each in value.items()}


def _text(value: Any) -> str:
    if not isinstance(value, str | int) or not str(value).strip():
        raise InputError(f"expected a name or an expression, not {quote(value)}. Put it in quotes.")
    return str(value).strip()


Text = Annotated[str | None, BeforeValidator(_text)]


class Prism(Finite):
    kind: Literal["prism"]
    path: File
    constants: Annotated[dict[str, Any] | None, BeforeValidator(_constants)] = None
    reward: Text = None
    until: Text = None
    _named: bool = True  # Speed only: whether many states may be asked for by name.

    def subject(self, terms: Terms, delta: float) -> Subject:
        own = self.model_copy()
        own._named = not terms.rule.planned or bool(terms.start or terms.final_reward)
        if not self.continuous:
            return Finite.subject(own, terms, delta)
        from returnci.formats import model_checker

        given = self.path, self.at(terms.valuation).valued(), self.reward, self.until
        found = model_checker.load_rates(*given, terms.start, own._named)
        return self.in_time(found, terms)

    @property
    def continuous(self) -> bool:
        from returnci.formats import model_checker

        return model_checker.is_continuous(self.path)

    def valued(self) -> dict[str, Any]:
        """The constants, with a number for each that is an expression."""
        given = self.constants or {}
        texts = {
            n: c for n, c in given.items() if isinstance(c, str) and not _FRACTION.fullmatch(c)
        }
        key = ("model", "constants")
        found = formulas.by_state(texts, self.valuation or Valuation(), *key, random=False).shift
        if len(found) > 1:
            problem = "a constant cannot follow scenarios or draws, since Storm builds one model."
            raise InputError(f"{problem} Sweep it, or give the model as a table.", *key)
        return given | dict(zip(texts, map(_constant, texts, found[0].tolist()), strict=True))

    def build(self, start: Any) -> Model:
        from returnci.formats import model_checker

        if self.continuous:
            raise needs_steps()
        given = self.path, self.valued(), self.reward, self.until
        return model_checker.load(*given, start, self._named)
