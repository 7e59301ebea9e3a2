"""What `compare` asks of two configs."""

import ast
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from returnci.bounds.subject import Subject
from returnci.config import schema
from returnci.config.certifying import recorded
from returnci.config.loading import Loaded, load
from returnci.config.policies import Sb3
from returnci.config.schema import Config
from returnci.core import settings
from returnci.core.compared import Compared
from returnci.core.errors import InputError, at_key, quote
from returnci.core.settings import Objective, Question
from returnci.model.expressions import Valuation, parse
from returnci.numerics.segments import Floats
from returnci.pipeline.certify import Gate
from returnci.pipeline.compare import Candidate, comparison
from returnci.samples import listed
from returnci.solver.rules import LOGGED, Terms
from returnci.systems.copies import fixed_rule

_SAME = 1e-12  # Two values of a parameter that agree to this share are one, but for rounding.


def compare(new: Loaded | Candidate, old: Loaded | Candidate, gate: Gate | None) -> Compared:
    """A list of returns has no config, and comes as a `Candidate`."""
    both = [_directed(each, gate) if isinstance(each, Loaded) else each for each in (new, old)]
    notes: list[str] = []
    if isinstance(both[0], Loaded) and isinstance(both[1], Loaded):
        both[0], both[1] = _sharing(both[0], both[1]), _sharing(both[1], both[0])
        both[1] = _drawing_alike(both[0], both[1])
        _check_statistics(both[0].config.policy, both[1].config.policy)
        notes = _shared_parameters(both[0], both[1])
    first, second = (_candidate(each) if isinstance(each, Loaded) else each for each in both)
    return comparison(first, second, gate, notes)


def from_python(
    new: Any, old: Any, keys: Mapping[str, Any], gate: Gate | None, paired: bool
) -> tuple[Loaded | Candidate, Loaded | Candidate]:
    """The `keys` that are not None apply to both."""
    given, lists = {k: v for k, v in keys.items() if v is not None}, {}
    question = Question(
        settings.delta(given.get("delta", 0.05)),
        confidence=settings.confidence(given["confidence"]) if "confidence" in given else None,
        objective=settings.choice(
            given.get("objective", gate.objective if gate else "maximize"),
            *("objective", get_args(Objective)),
        ),
    )
    for name, each in (("new", new), ("old", old)):
        if listed.holds_returns(each):
            with at_key(prefix=f"{name}: "):
                lists[name] = listed.from_python(each, None, None, None)
    sizes = {len(each.runs.least) for each in lists.values()}
    if paired and (len(lists) < 2 or len(sizes) > 1):
        raise InputError(
            "paired=True needs two lists of the same length. Files are paired by a `seed` column."
        )

    def read(name: str, source: Any) -> Loaded | Candidate:
        if name not in lists:
            return load(source, [f"{key}={getattr(question, key)}" for key in given])
        runs = replace(lists[name].runs, seeds=np.arange(*sizes) if paired else None)
        return Candidate(name, replace(lists[name], runs=runs), question)

    return read("new", new), read("old", old)


def _directed(loaded: Loaded, gate: Gate | None) -> Loaded:
    """`objective` says which is better. Where it chooses no policy, a limit may stand for it."""
    config = loaded.config
    if "objective" in config.model_fields_set:
        return loaded
    if gate is not None and (config.model.recorded or config.policy.is_agent):
        return replace(loaded, config=config.model_copy(update={"objective": gate.objective}))
    with loaded.origin.locating():
        Terms(LOGGED, config.gamma, default_objective=True).check_objective(_reward_name(config))
    return loaded


def _reward_name(config: Config) -> str:
    columns = getattr(config.model, "columns", None) or {}
    names = columns.get("reward"), columns.get("return"), getattr(config.model, "rewards", None)
    return next((name for name in (*names, config.label) if isinstance(name, str)), "")


def _sharing(own: Loaded, other: Loaded) -> Loaded:
    """--set applies to both, so it may give a parameter that only the other one has."""
    varied = own.origin.varied
    known = varied if other.origin.bare else (*own.origin.declared, *other.origin.declared)
    return replace(own, config=own.config.varying(varied, known))


def _check_statistics(new: Any, old: Any) -> None:
    """--set applies to both, but what normalises one agent's observations is not the other's."""
    saved = isinstance(new, Sb3) and isinstance(old, Sb3) and new.path != old.path
    if saved and new.vecnormalize and new.vecnormalize == old.vecnormalize:
        raise InputError(
            f"both agents are given {new.vecnormalize.name}, but each has statistics of its own. "
            "Write a config for each, with its own `policy.vecnormalize`."
        )


def _drawing_alike(new: Loaded, old: Loaded) -> Loaded:
    """OLD, with NEW's seed."""
    simulation = old.config.simulation.model_copy(update={"seed": new.config.simulation.seed})
    return replace(old, config=old.config.model_copy(update={"simulation": simulation}))


def _shared_parameters(new: Loaded, old: Loaded) -> list[str]:
    """Refuse two configs whose cases are not the same worlds, and name what sets them apart."""
    first, second = _valuation(new), _valuation(old)
    if first.draws and second.draws and first.draws != second.draws:
        raise InputError(
            f"the two must share their draws, and `draws` is {first.draws:,} for NEW and "
            f"{second.draws:,} for OLD. Make it the same, as with --set draws=VALUE."
        )
    given = [each.config.parameters or {} for each in (new, old)]
    tabled = [set(each.columns) for each in (first, second)]
    weights = [_by_draw(each, each.weights).sum(axis=0) for each in (first, second)]

    def same(name: str) -> bool:
        one, other = (_by_draw(each, each.named[name]) for each in (first, second))
        return bool(np.allclose(one, other, rtol=_SAME, atol=0))

    if first.places and second.places:
        alike = len(weights[0]) == len(weights[1]) and np.allclose(
            weights[0], weights[1], rtol=_SAME, atol=0
        )
        if not (alike and (columns := tabled[0] & tabled[1]) and all(map(same, columns))):
            raise InputError(
                "the two have different `scenarios`, so it is not known which of them hold "
                "together. Give both the same rows and weights, in the same order. A parameter "
                "that differs between the two needs a column for each."
            )
    notes = []
    for name in (name for name in first.named if name in second.named and not same(name)):
        texts = [
            None if name in own else each[name] for each, own in zip(given, tabled, strict=True)
        ]
        laws = [parse(each).random if isinstance(each, str) else () for each in texts]
        written = [list(map(ast.unparse, each)) for each in laws]
        if all(laws) and not (
            written[0] == written[1] and all(map(same, first.mentioned(*written[0])))
        ):
            raise InputError(
                f"a parameter has the same value in both, but {quote(name)} is drawn from "
                f"different laws: {quote(texts[0])} for NEW, and {quote(texts[1])} for OLD. If "
                "these are two quantities, give them two names."
            )
        if texts[0] != texts[1]:
            shown = ["the scenarios'" if x is None else str(x).removesuffix(".0") for x in texts]
            notes.append(f"{name} ({shown[0]} against {shown[1]})")
    return [f"The two differ in the parameter {', '.join(notes)}."] if notes else []


def _valuation(loaded: Loaded) -> Valuation:
    with loaded.origin.locating():
        return loaded.config.valuation()


def _by_draw(valuation: Valuation, values: Any) -> Floats:
    """Shaped (draws, scenarios), with length 1 along an axis that it lacks."""
    return np.broadcast_to(values, valuation.count).reshape(max(valuation.draws, 1), -1)


def _candidate(loaded: Loaded) -> Candidate:
    config = loaded.config
    with loaded.origin.locating():
        subject, provenance = recorded(config, config.subject)
    copies = (config.copies or 1) if isinstance(config.copies, int | None) else None
    found = Candidate(config.name, subject, config.question, loaded.origin.locating, copies)
    resolved = partial(schema.resolved_config, config)
    found = replace(found, provenance=provenance, resolved=resolved)
    layout = getattr(config.model, "columns", None) or {}
    if not isinstance(summed := layout.get("reward"), Mapping) or config.model.recorded:
        return found
    values = _valuation(loaded)
    weights = {name: parse(str(each)).value(values) for name, each in summed.items()}

    def column(name: str) -> Subject:
        alone = {**layout, "reward": {each: float(each == name) for each in summed}}
        model = config.model.model_copy(update={"columns": alone, "rewards": None})
        own = config.model_copy(update={"model": model, "final_reward": None})
        return own.varying((), (), partial=True).subject(rule=fixed_rule(subject))

    # A weight that varies is no price.
    prices = {name: math.nan if np.ndim(each) else float(each) for name, each in weights.items()}
    return replace(found, weights=prices, columns={name: partial(column, name) for name in summed})
