"""The config's keys, with `simulation`, `fit` and `sweep`, and what it takes to repeat a run."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from returnci.bounds.subject import Subject
from returnci.config import kind, parameters
from returnci.config.fields import File, Section, Start, as_list, by_kind, checked, file_path
from returnci.config.kind import Kind, refuse_copies
from returnci.config.kinds import KINDS
from returnci.config.kinds.recorded import LogKind
from returnci.config.parameters import default_draws, read_parameters, read_scenarios
from returnci.config.policies import NamedRule, PolicySpec, resolved
from returnci.core import limits, settings
from returnci.core.errors import InputError, Key, NotApplicable, listing, quote
from returnci.core.settings import Objective, Question, Side
from returnci.core.stored import FORMAT_VERSION, digest, versions
from returnci.formats.files import monitor_files
from returnci.formats.source import Frame
from returnci.learning import target
from returnci.learning.losses import LOSSES
from returnci.learning.target import MOST_STATES
from returnci.model.expressions import Valuation
from returnci.pipeline.methods import NAMES
from returnci.solver.rules import NEEDS_ENVIRONMENT, Rule, Terms

# Each of these keys stands in place of the other.
RIVALS = {"gamma": "discount_rate", "discount_rate": "gamma"}
_LONGEST = 80  # Only looks rest on it.
_MIXING = ("deterministic", "stochastic")
SWEEP_EXAMPLE = "sweep: {gamma: [0.9, 0.99]}"


def _words(value: Any) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"expected a few words, not {quote(value)}. Put them in quotes.")
    if len(words := " ".join(str(value).split())) > _LONGEST:
        raise InputError(f"this is longer than {_LONGEST} characters. Shorten it.")
    return words or None


def _discount_rate(value: Any) -> float:
    percent = isinstance(value, str) and value.strip().endswith("%")
    number = settings.to_float(value.strip()[:-1] if percent else value)
    if not 0 <= number <= limits.REWARD:
        raise InputError(
            f"discount_rate must be at least 0, written as 3.5% or 0.035, not {quote(value)}.",
            "discount_rate",
        )
    if number >= 1 and not percent:
        raise InputError(
            f"a discount_rate of {number:g} would be {100 * number:g}%. Write {number:g}% or "
            f"{number / 100:g} for {number:g} percent.",
            "discount_rate",
        )
    return number / 100 if percent else number


def grid(section: Any) -> dict[str, list[Any]]:
    """The `sweep` section. Its values stay as typed: each is checked in the points that use it."""
    if not isinstance(section, Mapping):
        raise InputError(f"expected keys and lists, not {quote(section)}. Write `{SWEEP_EXAMPLE}`.")
    return {key: _swept(key, values) for key, values in section.items() if values is not None}


def _swept(key: Any, given: Any) -> list[Any]:
    if not isinstance(key, str) or not all(key.split(".")) or key.split(".")[0] == "sweep":
        raise InputError("this cannot be swept. Name a key, as in model.control_cost.", str(key))
    if isinstance(given, Mapping):
        inner = next(iter(given), "KEY")
        raise InputError(
            f"expected a list. Write `{key}.{inner}: [...]` to vary one of its keys, "
            f"or `{key}: [{{...}}, {{...}}]` to vary all of it.",
            key,
        )
    values = as_list(given)
    if not isinstance(values, list | tuple) or not values:
        raise InputError("there are no values. List at least one, or leave the key out.", key)
    try:
        return json.loads(json.dumps(values, default=os.fspath))
    except (TypeError, ValueError, RecursionError):
        raise InputError("list only numbers, names, lists and sections.", key) from None


def _several(check: Any, *arguments: Any) -> BeforeValidator:
    """A list without repeats, each item checked by a function of `settings`."""

    def validate(value: Any, info: ValidationInfo) -> list[Any]:
        items = as_list(value)
        if not isinstance(items, list | tuple) or not items:
            raise InputError(f"give a list of at least one, or leave `{info.field_name}` out.")
        return list(dict.fromkeys(check(item, *arguments) for item in items))

    return BeforeValidator(validate)


def _or_file(words: tuple[str, ...], most: int = 0) -> PlainValidator:
    """One of the words, a count if there is a `most`, or else the path of a file."""

    def validate(value: Any, info: ValidationInfo) -> Any:
        name = str(info.field_name)
        if most and re.fullmatch(r"[-+.e\d]+", str(value)):
            return settings.whole(value, name, 1, most)
        if words and re.fullmatch(r"[\w-]+", str(value)):
            return settings.choice(value, name, words)
        return file_path(value, info)

    return PlainValidator(validate)


class Vaml(Section):
    features: Annotated[Any, _or_file(("distance", "coordinates", "one_hot"))] = "distance"
    weights: File | None = None


class Ve(Section):
    order: Annotated[int, checked(settings.whole, 1, target.MOST_ORDER)] = 1
    policies: Annotated[Any, _or_file(("actions",), target.MOST_FUNCTIONS)] = "actions"
    functions: Annotated[Any, _or_file((), target.MOST_FUNCTIONS)] = 40


class Pve(Section):
    policies: Annotated[str, checked(settings.choice, _MIXING)] = "deterministic"
    count: Annotated[int, checked(settings.whole, 1, target.MOST_POLICIES)] = 2000


class Fit(Section):
    losses: Annotated[list[str], _several(settings.choice, "loss", LOSSES)] = Field([*LOSSES])
    ranks: Annotated[list[int], _several(settings.whole, "a rank", 1, MOST_STATES)] = Field([5, 10])
    seeds: Annotated[int, checked(settings.whole, 1, target.MOST_SEEDS)] = 5
    samples: Annotated[int | None, checked(settings.whole, 1, target.MOST_SAMPLES)] = None
    reward: Annotated[str | None, checked(settings.choice, ("known", "estimated"))] = None
    policies: Annotated[str, checked(settings.choice, ("many", "deployed"))] = "many"
    iterations: Annotated[int, checked(settings.whole, 1, target.MOST_ITERATIONS)] = 1000
    vaml: Vaml = Field(default_factory=Vaml)
    ve: Ve = Field(default_factory=Ve)
    pve: Pve = Field(default_factory=Pve)


def _one_of(sections: Iterable[type[Section]]) -> PlainValidator:
    """Choose the section by its `kind`. A kind that needs no keys may stand alone.

    Only the chosen class is built, which pydantic's own unions cannot do, and start-up is faster.
    """
    kinds = by_kind(sections)

    def validate(value: Any, info: ValidationInfo) -> Any:
        data = value if isinstance(value, Mapping) else {"kind": value}
        if "kind" not in data:
            raise InputError(f"`kind` is missing. Add one of {listing(kinds)}.")
        name = settings.choice(data["kind"], f"{info.field_name} kind", kinds)
        return kinds[name].model_validate({**data, "kind": name}, context=info.context)

    return PlainValidator(validate)


def _name(value: Any) -> str:
    name = str(value)
    usable = isinstance(value, str | int) and name.isprintable() and len(name.encode()) <= 200
    if not usable or re.search(r"[/\\:]|^[. ]*$", name):
        raise InputError(
            f"name {quote(value)} cannot name the run folder. "
            "Set a short `name` without slashes or colons."
        )
    return name


def _thresholds(value: Any) -> list[float]:
    numbers = as_list(value)
    if not isinstance(numbers, list | tuple) or len(numbers) > limits.THRESHOLDS:
        raise InputError(f"give a list of at most {limits.THRESHOLDS:,} returns, such as [-300].")
    return [settings.real(number, "a threshold") for number in numbers]


def _quantiles(value: Any) -> list[float] | None:
    levels = as_list(value)
    if not isinstance(levels, list | tuple) or len(levels) > limits.QUANTILES:
        raise InputError(f"give a list of at most {limits.QUANTILES} levels, such as [0.05, 0.5].")
    return [settings.level(level) for level in levels] or None


def _horizon(value: Any, info: ValidationInfo) -> float:
    """Only a model in continuous time can have a horizon that is no count of steps."""
    try:
        return settings.horizon(value)
    except InputError:
        if "model" in info.data and not info.data["model"].continuous:
            raise
    return settings.horizon(value, continuous=True)


def _default_policy(earlier: Mapping[str, Any]) -> PolicySpec:
    """`earlier` holds the keys above `policy` that were valid."""
    if isinstance(model := earlier.get("model"), LogKind):
        from returnci.formats.log_file import TARGET

        if model.has_column(TARGET):
            return NamedRule(kind="target")
    sampled = "model" in earlier and earlier["model"].recorded
    return NamedRule(kind="logged" if sampled else "optimal")


class SimulationSection(Section):
    trajectories: Annotated[int, checked(settings.whole, 0, limits.TRAJECTORIES)] = 1000
    seed: Annotated[int, checked(settings.whole, 0, 2**64)] = 0


class Config(Section):
    name: Annotated[str, BeforeValidator(_name)] = "run"
    model: Annotated[Kind, _one_of(KINDS)]
    policy: Annotated[PolicySpec, _one_of(get_args(PolicySpec))] = Field(
        default_factory=_default_policy
    )
    objective: Annotated[Objective, checked(settings.choice, get_args(Objective))] = "maximize"
    parameters: Annotated[dict[str, Any] | None, BeforeValidator(read_parameters)] = None
    scenarios: Annotated[Any, BeforeValidator(read_scenarios)] = None
    draws: Annotated[int | None, checked(settings.whole, 2, limits.DRAWS)] = Field(
        default_factory=default_draws
    )
    start: Start = None
    copies: Annotated[Any, BeforeValidator(kind.read_copies)] = None
    gamma: Annotated[float, BeforeValidator(settings.gamma)]
    discount_rate: float | None = None
    horizon: Annotated[Any, BeforeValidator(_horizon)] = None
    final_reward: Annotated[Any, BeforeValidator(kind.read_final_reward)] = None
    delta: Annotated[float, BeforeValidator(settings.delta)] = 0.05
    confidence: Annotated[float | None, BeforeValidator(settings.confidence)] = None
    side: Annotated[Side, checked(settings.choice, get_args(Side))] = "both"
    methods: Annotated[list[str] | None, _several(settings.choice, "method", NAMES)] = None
    tolerance: Annotated[float, BeforeValidator(settings.tolerance)] = 0.01
    budget: Annotated[float, BeforeValidator(settings.budget)] = 1.0
    thresholds: Annotated[list[float], BeforeValidator(_thresholds)] = Field(default_factory=list)
    quantiles: Annotated[list[float] | None, BeforeValidator(_quantiles)] = None
    label: Annotated[str | None, BeforeValidator(_words)] = None
    unit: Annotated[str | None, BeforeValidator(_words)] = None
    by_state: bool | None = None
    simulation: SimulationSection = Field(default_factory=SimulationSection)
    fit: Fit | None = None
    sweep: Annotated[dict[str, list[Any]] | None, BeforeValidator(grid)] = None
    _varied: tuple[str, ...] = ()
    _added: tuple[str, ...] = ()
    _partial: bool = False

    @model_validator(mode="before")
    @classmethod
    def _with_gamma(cls, data: Any) -> Any:
        """A `discount_rate` stands for a gamma, and a list of returns needs neither."""
        if not isinstance(data, Mapping):
            return data
        if data.get("discount_rate") is not None:
            if data.get("gamma") is not None:
                problem = "`gamma` gives the discount too. Keep one of the two."
                raise InputError(problem, "discount_rate")
            rate = _discount_rate(data["discount_rate"])
            return {**data, "discount_rate": rate, "gamma": 1 / (1 + rate)}
        model = data.get("model")
        listed = isinstance(model, Mapping) and str(model.get("kind")).lower() == "returns"
        return {**data, "gamma": 1} if listed and data.get("gamma") is None else data

    @property
    def question(self) -> Question:
        return Question(
            self.delta,
            self.side,
            self.tolerance,
            self.budget,
            tuple(self.methods or ()),
            tuple(self.thresholds),
            self.simulation.trajectories,
            self.simulation.seed,
            self.confidence,
            quantiles=tuple(self.quantiles or ()),
            objective=self.objective,
            label=self.label or "return",
            unit=self.unit or "",
            by_state=bool(self.by_state),
        )

    def valuation(self, stream: int = 0) -> Valuation:
        """This reads the table of scenarios. Each `stream` has draws of its own."""
        if not self.model.parametric or self.policy.kind == "python":
            what = "an agent" if self.policy.kind == "python" else f"kind {self.model.kind}"
            for key in ("parameters", "scenarios", "draws"):
                if getattr(self, key) is not None:
                    raise NotApplicable(f"{what} has no expressions. Remove `{key}`.", key)
        seed = f"{self.simulation.seed} {stream}"
        given = self.parameters or {}, self.scenarios, self.draws or 0
        found = parameters.valuation(*given, seed, self._varied)
        return replace(found, added=self._added, partial=self._partial)

    def varying(self, names: Iterable[str], known: Iterable[str], partial: bool = False) -> Self:
        """A copy in which these parameters come from --set or a sweep, and must have an effect.

        The model need not use the `known` ones, since they are not misspelt, nor any if it is
        `partial`.
        """
        found = self.model_copy()
        found._varied, found._partial = tuple(names), partial
        found._added = tuple(set(found._varied) - set(known))
        return found

    def terms(self) -> Terms:
        """Those of one run of one model. Their user cannot honour `copies`, scenarios or draws."""
        refuse_copies(self.copies)
        parameters.refuse_cases((terms := self._terms()).valuation)
        return terms

    def _terms(self, stream: int = 0) -> Terms:
        """This reads the policy's file, if it has one."""
        if self.policy.is_agent and self.model.kind != "gymnasium":
            raise InputError(NEEDS_ENVIRONMENT, "policy")
        values, rule = self.valuation(stream), self.policy.rule()
        paid = kind.final_reward(self.final_reward, self.model, values)
        start, starts = parameters.started(self.start, values)
        default = "objective" not in self.model_fields_set
        terms = Terms(rule, self.gamma, self.horizon, self.objective, start, paid, default)
        again = partial(self._terms, stream + 1)
        terms = replace(terms, valuation=values, starts=starts, independent=again)
        if isinstance(self.model, LogKind) and rule.planned:
            terms.check_objective(self.model.source(Path()).reward_name)
        return terms

    def subject(self, rule: Rule | None = None) -> Subject:
        """`rule` takes the place of the config's own policy."""
        if self.policy.is_agent:
            refuse_copies(self.copies)
        terms = replace(self._terms(), rule=rule) if rule else self._terms()
        if self.copies is None and not terms.valuation.varies:
            return self.model.subject(terms, self.delta)
        from returnci.config.totals import total

        return total(self.model, terms, self.delta, self.copies)


def resolved_config(config: Config, horizon: float) -> dict[str, Any]:
    """The config with its defaults filled in and its paths made absolute.

    A horizon of 0 stands for the model's own, which is known only once the model is built.
    """
    keys = _dump(config) | {"horizon": "inf" if math.isinf(horizon) else horizon}
    if horizon:
        keys["policy"] = _dump(resolved(config.policy, horizon))
    keys.pop("discount_rate", None)  # It is there as gamma, and a config cannot have both.
    ordered = {key: keys[key] for key in type(config).model_fields if key in keys}
    return {"format_version": FORMAT_VERSION, **ordered}


def _dump(item: Any) -> Any:
    if isinstance(item, Section):
        keys = {key: _dump(value) for key, value in item if value is not None}
        keys = {"kind": keys["kind"], **keys} if "kind" in keys else keys
        return keys["kind"] if list(keys) == ["kind"] else keys
    return str(item) if isinstance(item, Path | Frame) else item


def provenance(config: Config, fitting: bool = False) -> dict[str, Any]:
    libraries = ["numpy", "scipy", *(["gymnasium"] if config.model.kind == "gymnasium" else [])]
    libraries += ["stable_baselines3", "torch"] if config.policy.kind == "sb3" else []
    return {
        "versions": versions(libraries),
        **({} if fitting else {"seed": config.simulation.seed}),
        "inputs": {str(path): digest(path) for path in input_files(config, fitting)},
    }


def input_files(config: Config, fitting: bool = False) -> dict[Path, Key]:
    """Each file that is read, with a key that names it. Only `fit` reads those under `fit`."""
    named = [(path, key) for path, key in named_files(config) if fitting or key[0] != "fit"]
    return {file: key for path, key in named for file in monitor_files(path) or [path]}


def named_files(section: Section, *within: str) -> Iterator[tuple[Path, Key]]:
    for name, value in section:
        if isinstance(value, Section):
            yield from named_files(value, *within, name)
        elif isinstance(value, Path):
            yield value, (*within, name)
