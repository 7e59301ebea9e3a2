"""The config's JSON Schema, for editors. It checks keys and choices; loading checks the rest."""

import json
from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from returnci.config.fields import Section, by_kind
from returnci.config.kinds import KINDS
from returnci.config.policies import PolicySpec
from returnci.config.schema import Config
from returnci.pipeline.methods import NAMES

_MEANINGS = {
    "format_version": "The format of a config that returnci stored. Leave it out of your own.",
    "name": "Names the run folder. By default, the file's stem.",
    "model": "Where the model or the data come from.",
    "policy": "The policy whose return is bounded. By default, the optimal one.",
    "objective": "minimize when the rewards are costs.",
    "parameters": "Numbers, expressions and distributions, by name.",
    "scenarios": "Sets of parameter values, of which one holds throughout: a list or a table.",
    "draws": "How many times the parameters' distributions are drawn. By default, 1,000.",
    "start": "A state, {state: probability}, or a position.",
    "copies": "The runs to add up: a count, {state: count}, poisson(mean), or a table's path.",
    "gamma": "The discount: above 0 and at most 1. A list of returns needs none.",
    "discount_rate": "In place of gamma: 3% or 0.03 is gamma = 1 / 1.03.",
    "label": "What to call the return, such as lifetime cost.",
    "unit": "The unit of the return, such as EUR.",
    "horizon": "The steps in a run, or inf. By default, the model's step limit.",
    "final_reward": "{state: amount} or a table, paid at the horizon if a run has not ended.",
    "delta": "The most probability with which the return may fall outside an interval.",
    "confidence": "For an answer from data, how sure it must be over the data. certify takes 0.95.",
    "side": "lower gives a floor, upper a ceiling, and both an interval.",
    "methods": "By default, all that apply.",
    "tolerance": "How close sharp must get to exact, as a share of the width.",
    "budget": "A multiplier on the work that the methods may do.",
    "quantiles": "The report bounds the quantile and the CVaR at each level.",
    "thresholds": "The report bounds P(return < x) for each x.",
    "by_state": "Whether a large model gets its results by state too.",
    "simulation": "The check by simulation.",
    "fit": "What `returnci fit` learns.",
    "sweep": "The values that `returnci sweep` tries, by dotted key.",
}


def json_schema() -> str:
    schema, method = _section(Config), {"enum": list(NAMES)}
    keys = schema["properties"]
    keys["model"], keys["policy"] = _kinds(KINDS), _kinds(get_args(PolicySpec))
    keys["methods"] = {"anyOf": [method, {"type": "array", "items": method}]}
    schema["properties"] = keys = {"format_version": {}, **keys}
    for name, described in keys.items():
        described["description"] = _MEANINGS[name]
    schema["required"] = [name for name in schema["required"] if name != "gamma"]
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "returnci config"}
    return json.dumps(header | schema, indent=2) + "\n"


def _kinds(kinds: Iterable[type[Section]]) -> dict[str, Any]:
    """A kind that needs no other key may stand alone."""
    sections = {kind: _section(each) for kind, each in by_kind(kinds).items()}
    for kind, section in sections.items():
        section["properties"]["kind"] = {"enum": [kind]}
    alone = [kind for kind, section in sections.items() if section["required"] == ["kind"]]
    return {"anyOf": [{"enum": alone}, *sections.values()]}


def _section(section: type[Section]) -> dict[str, Any]:
    fields = section.model_fields
    return {
        "type": "object",
        "properties": {name: _field(field) for name, field in fields.items()},
        "required": [name for name, field in fields.items() if field.is_required()],
        "additionalProperties": False,
    }


def _field(field: FieldInfo) -> dict[str, Any]:
    """Numbers get no type, since they may be written as 1/3, 1e-3 or inf."""
    schema: dict[str, Any] = {}
    for kind in (field.annotation, *get_args(field.annotation)):
        if get_origin(kind) is Literal:
            schema = {"enum": list(get_args(kind))}
        elif isinstance(kind, type) and issubclass(kind, Section):
            schema = _section(kind)
    if isinstance(field.default, str | int | float):
        schema["default"] = field.default
    return schema
