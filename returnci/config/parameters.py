"""The keys `parameters`, `scenarios` and `draws`, and the values that they come to."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from pydantic import ValidationInfo

from returnci.config.fields import amount, file_path
from returnci.core import limits
from returnci.core.errors import InputError, NotApplicable, at_key, listing, quote, suggestion
from returnci.formats import formulas, frames, scenario_table
from returnci.model.amounts import averaged, possible
from returnci.model.expressions import NAME, Valuation, parse
from returnci.model.probability import invalid, misses_one, without_residue
from returnci.numerics.segments import Floats

_DRAWS = 1000  # The default. Only the width of the answer rests on it.
_RESERVED = (formulas.REST, "inf", "infinity", "nan")  # in a cell, these mean something else
# How alike a misspelling must be, and how near to 1 or 100 the sum of weights under another name.
# Any other unused column gets only a note.
_ALIKE, _NEAR_WHOLE = 0.75, 0.02


def _name(key: Any) -> str:
    if not isinstance(key, str) or not NAME.fullmatch(key) or key.lower() in _RESERVED:
        raise InputError(
            f"{quote(key)} cannot name a parameter. Use letters, digits and _, starting with a "
            f"letter, and none of {listing(_RESERVED)}."
        )
    return key


def _values(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"expected names and values, not {quote(given)}. Write {{pd: 0.01}}.")
    if len(given) > limits.PARAMETERS:
        raise InputError(f"this is past the limit of {limits.PARAMETERS:,} parameters.")
    return {_name(key): value for key, value in given.items() if value is not None}


def read_parameters(given: Any) -> dict[str, Any] | None:
    found = _values(given)
    for name, value in found.items():
        with at_key(name):
            found[name] = amount(value, "a parameter")
    return found or None


def read_scenarios(given: Any, info: ValidationInfo) -> Any:
    """A list is checked where it is read as a table."""
    if isinstance(given, str | os.PathLike):
        return file_path(given, info)
    if info.context is None and frames.is_table(given):
        return frames.as_frame(given)
    if not isinstance(given, list | tuple) or not given:
        raise InputError("give a table's path, or a list such as [{pd: 0.01}, {pd: 0.05}].")
    rows = []
    for at, row in enumerate(given):
        try:
            rows.append({name: _typed(value) for name, value in _values(row).items()})
        except InputError as error:
            raise InputError(str(error), at) from None
    return rows


def _typed(value: Any) -> Any:
    try:
        return amount(value, "a value")
    except InputError:
        if not isinstance(value, str):
            raise
        return value  # It may be the scenario's name.


def default_draws(earlier: Mapping[str, Any]) -> int | None:
    texts = (each for each in (earlier.get("parameters") or {}).values() if isinstance(each, str))
    return _DRAWS if any(parse(text).random for text in texts) else None


def valuation(
    given: Mapping[str, Any], scenarios: Any, draws: int, seed: str, varied: Collection[str] = ()
) -> Valuation:
    """Every parameter in every case. A scenario's value takes the place of one that is `given`.

    That is refused for the `varied` ones, which --set or a sweep gives.
    """
    needs = _needs(given)
    drawn = [name for name in given if isinstance(given[name], str) and parse(given[name]).random]
    found = Valuation(needs=needs)
    if scenarios is not None:
        found = _with_scenarios(found, given, scenarios, drawn, varied)
    each, drawn = found.count, [name for name in drawn if name not in found.named]
    if drawn:
        if draws * each > limits.SCENARIOS:
            problem = f"{draws:,} draws in each of {each:,} scenarios are past the limit of"
            raise InputError(f"{problem} {limits.SCENARIOS:,}. Use fewer.", "draws")
        named = {name: np.tile(found.named[name], draws) for name in found.named}
        weights = np.tile(found.weights / draws, draws)
        found = replace(found, named=named, weights=weights, draws=draws)
    found = _derived(found, given, partial(_levels, seed, draws, each))
    if not found.varies:
        return found.case(0)
    return replace(found, sources=(*found.columns, *drawn), tables={})


def _needs(given: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """All that each parameter is derived from. Each comes after those."""
    direct = {
        name: parse(text).names if isinstance(text, str) else () for name, text in given.items()
    }
    try:
        order = [name for name in TopologicalSorter(direct).static_order() if name in given]
    except CycleError as error:
        cycle = error.args[1][::-1]
        problem = (
            f"these are defined in a cycle: {' needs '.join(cycle)}. Give one of them a value."
        )
        raise InputError(problem, "parameters", cycle[0]) from None
    needs: dict[str, tuple[str, ...]] = {}
    for name in order:
        needs[name] = tuple(Valuation(needs=needs).behind(direct[name]))
    return needs


def _with_scenarios(
    empty: Valuation,
    given: Mapping[str, Any],
    scenarios: Any,
    drawn: list[str],
    varied: Collection[str],
) -> Valuation:
    table = scenario_table.read(
        scenarios, Valuation(dict.fromkeys(empty.behind(given)), needs=empty.needs)
    )
    varying = {*drawn, *table.headers.values()}
    known = {
        name: given[name]
        for name in given
        if name not in drawn and varying.isdisjoint(empty.needs[name])
    }
    fixed = _derived(empty, known, None)
    fixed = replace(fixed, named={**dict.fromkeys((*given, *varying)), **fixed.named})
    named, weights, notes = scenario_table.evaluated(table, fixed, given)
    with at_key("scenarios"):
        if not _values(named):
            raise InputError("they give no parameter a value. Write [{pd: 0.01}, {pd: 0.05}].")
    if replaced := [name for name in named if name in given and name not in fixed.used]:
        for name in (name for name in replaced if name in varied):
            problem = "the scenarios give this parameter, so this value would change nothing."
            raise InputError(f"{problem} Change the scenarios.", "parameters", name)
        notes += (f"The scenarios give {listing(replaced)}, in place of `parameters`.",)
    kept = np.flatnonzero(weights)
    places = [f"scenario {at + 1}" for at in kept.tolist()]
    named = {name: values[kept] for name, values in named.items()}
    needs = _needs({name: None if name in named else given[name] for name in given})
    # What only the scenarios use is in use all the same.
    used = {name: name for name in fixed.behind(fixed.used) if name not in named}
    return Valuation(named, weights[kept], 0, places, tuple(named), (), needs, notes, used=used)


def _derived(
    found: Valuation, given: Mapping[str, Any], levels: Callable[..., Any] | None
) -> Valuation:
    """With the parameters that it lacks. Deriving one from another does not count as a use."""
    named = {**dict.fromkeys(given), **found.named}
    working = replace(found, named=named, used={})
    for name in (each for each in found.needs if each in given and each not in found.named):
        named[name] = text = given[name]
        if isinstance(text, str):
            with at_key("parameters", name, prefix=f"{quote(text)} "):
                named[name] = parse(text).value(working, levels and partial(levels, name))
    return replace(working, used=dict(found.used))


def _levels(seed: str, draws: int, each: int, name: str, position: int) -> Floats:
    """Uniform on (0, 1), and alike in the scenarios of one draw.

    They rest on the name and the seed alone, so that two configs which share both draw alike.
    """
    stream = hashlib.sha256(f"{seed} {name} {position}".encode()).digest()
    whole = np.random.default_rng(int.from_bytes(stream, "big")).integers(2**52, size=draws)
    return np.repeat((whole + 0.5) / 2**52, each)


def started(start: Any, found: Valuation) -> tuple[Any, Floats | None]:
    """`start` with the mean of each probability that is an expression, and each in every case."""
    if not isinstance(start, Mapping) or not any(isinstance(x, str) for x in start.values()):
        return start, None
    rest = np.array(list(map(formulas.is_rest, start.values())))
    if rest.sum() > 1:
        raise InputError("`rest` stands for two states. Keep one.", "start")
    others = {state: 0.0 if formulas.is_rest(each) else each for state, each in start.items()}
    chances = without_residue(formulas.by_state(others, found, "start", random=False).shift)
    chances = chances + rest * formulas.left_by(chances.sum(axis=1, keepdims=True))
    total = chances.sum(axis=1)
    if (wrong := invalid(chances).any(axis=1) | misses_one(total, np.array(len(start)))).any():
        case = int(wrong.argmax())
        shown = ", ".join(f"{each:.8g}" for each in chances[case])
        where = found.where(case, start.values())
        problem = f"the start probabilities are {shown}{where}. Make them at least 0, with sum 1."
        raise InputError(problem, "start")
    chances /= total[:, None]
    drawn = np.array(list(map(found.is_drawn, start.values())))
    mean = possible(averaged(chances, found.weights), drawn | (rest & drawn.any()))
    return dict(zip(start, mean, strict=True)), chances


def refuse_cases(found: Valuation) -> None:
    """For whatever is about one exact model."""
    if found.varies:
        what, key = ("drawn parameters", "parameters") if found.draws else ("scenarios",) * 2
        raise NotApplicable(
            f"this command needs one exact model, and {what} make it uncertain: what a run has "
            "seen so far would then tell which model holds. Give each parameter one value, or use "
            "`returnci run`, `certify`, `compare` or `sweep`.",
            key,
        )


def remarks(found: Valuation) -> tuple[str, ...]:
    """For a model that has been read. An unused name that may be misspelt is refused."""
    if found.partial:
        return ()
    added, found = found.added, found.whole or found
    used = found.behind(found.used)
    unused = [name for name in found.named if name not in used]
    for name in (each for each in unused if each in added):
        problem = "the model does not use this parameter, so this value would change nothing."
        hint = suggestion(name, used) if used else "Take it out."
        raise InputError(f"{problem} {hint}", "parameters", name)
    others = [name for name in used if name not in found.columns]
    unweighted = np.ptp(found.weights) == 0
    meant = {name.lower(): name for name in [*others, *["weight"] * bool(unweighted)]}
    stray = [name for name in unused if name not in found.needs]
    for name in stray:
        near = [meant[each] for each in get_close_matches(name.lower(), meant, 1, _ALIKE)]
        values = found.named[name][: len(found.places)]
        shares = values.min() > 0 and np.isclose(values.sum(), (1, 100), rtol=_NEAR_WHOLE).any()
        if len(values) > 1 and unweighted and (shares or scenario_table.is_weight(name)):
            near.append("weight")
        if near:
            raise InputError(
                f"the model does not use {quote(name)}. Did you mean {quote(near[0])}? If not, "
                "take it out, or give it a value under `parameters` too.",
                "scenarios",
            )
    if stray and not set(found.columns) & {*used, *found.needs}:
        raise InputError(
            f"the model uses none of {listing(stray)}, so the scenarios would change nothing. Give "
            "a row for each scenario and a column for each parameter, or remove them.",
            "scenarios",
        )
    note = f"The model does not use the parameter {listing(unused)}. Check the spelling."
    return (*found.notes, *([note] if unused else []))
