"""PRISM-language, JANI and DRN files, which stormpy builds and hands over as UMB."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from returnci.core.errors import InputError, listing, quote, suggestion
from returnci.formats import umb
from returnci.formats.files import unreadable

UNTIL = "returnci_until"  # the label that is given to the states that meet `until`
UNNAMED = "default"  # what UMB calls a reward structure with no name
_OUTSIDE = "out_of_bounds"  # Storm's label for a state with a variable out of its range
_TYPES = {
    "CTMC": "a continuous-time Markov chain (CTMC)",
    "CTMDP": "a continuous-time MDP (CTMDP)",
    "MA": "a Markov automaton, which runs in continuous time",
    "POMDP": "partially observable (a POMDP)",
    "SMG": "a stochastic game (SMG)",
    "PTA": "a probabilistic timed automaton (PTA)",
}


def chosen_reward(names: list[str], wanted: str | None, file: str) -> str:
    if not names:
        problem = f"{file} has no reward structure. Add one, as in `rewards true : 1; endrewards`."
        raise InputError(problem, "model", "path")
    if names.count(name := wanted or names[0]) > 1:
        problem = f"{file} has several reward structures that go by {quote(name)}. Name each one."
        raise InputError(problem, "model", "path")
    if wanted is None and len(names) > 1:
        problem = f"{file} has several reward structures. Set `reward` to one of {listing(names)}."
        raise InputError(problem, "model", "reward")
    if wanted is not None and wanted not in names:
        problem = f"{file} has no reward structure {quote(wanted)}. {suggestion(wanted, names)}"
        raise InputError(problem, "model", "reward")
    return names[0] if wanted is None else wanted


def export(
    path: Path, constants: Mapping[str, Any], reward: str | None, until: str | None, target: Path
) -> None:
    """Write a PRISM or JANI model to `target`, with one reward structure and the label UNTIL."""
    stormpy = _stormpy(path)
    with _explained(f"{path.name} cannot be read", "path"):
        if path.suffix.lower() == ".jani":
            program, _ = stormpy.parse_jani_model(path, property_filter=[])
            transient = [each for each in program.global_variables if each.is_transient]
            names = [each.name for each in transient if not _is_boolean(each)]
            labels = [each.name for each in transient if _is_boolean(each)]
        else:
            program = stormpy.parse_prism_program(path, prism_compatibility=True)
            names = [each.name or UNNAMED for each in program.reward_models]
            labels = [each.name for each in program.labels]
    _check_type(program, path)
    reward = chosen_reward(names, reward, path.name)
    program = _with_constants(stormpy, program, constants, path)
    unnamed = isinstance(program, stormpy.io.PrismProgram) and not program.has_reward_model(reward)
    operator = "R" if unnamed else f'R{{"{reward}"}}'
    goal = f'"{until}"' if until in [*labels, "deadlock"] else until or "false"
    unclear = f"`until` is no label or Boolean expression of {path.name}"
    with _explained(f"{unclear}, whose labels are {listing(labels) or 'none'}", "until"):
        if re.search(r"[\[\];]", goal):
            raise RuntimeError("leave out any operator such as P=? [ F ... ]")
        if unknown := set(re.findall(r'"([^"]*)"', goal)) - {*labels, "deadlock", "init"}:
            raise RuntimeError(f"there is no label {listing(sorted(unknown))}")
        query = stormpy.parse_property(f"{operator}=? [F ({goal})]", program)
    with _explained(f"{path.name} cannot be built", "path"):
        model = _built(stormpy, program, query)
    if until is not None:
        with _explained(unclear, "until"):
            met = stormpy.model_checking(model, query.get_raw_formula().subformula.subformula)
            model.labeling.add_label(UNTIL)
            model.labeling.set_states(UNTIL, met.get_truth_values_vector())
    _write(stormpy, model, path, target)


def export_drn(path: Path, target: Path) -> None:
    stormpy = _stormpy(path)
    options = stormpy.io.DirectEncodingParserOptions()
    options.build_choice_labeling = True
    with _explained(f"{path.name} cannot be read", "path"):
        model = stormpy.build_model_from_drn(path, options=options)
    _check_type(model, path)
    _write(stormpy, model, path, target)


def _stormpy(path: Path) -> Any:
    try:
        path.open("rb").close()
    except OSError as error:
        raise unreadable(path, error, ("model", "path")) from None
    try:
        import stormpy
    except ImportError:
        raise InputError(
            f"reading {path.name} needs stormpy. In a clone of returnci, run "
            'pip install ".[prism]" (Linux and macOS), or export the model as a .umb file.',
            *("model", "path"),
        ) from None
    # Storm would print its errors on standard output, besides raising them.
    stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)
    return stormpy


@contextmanager
def _explained(what: str, key: str) -> Iterator[None]:
    from stormpy.exceptions import StormError

    try:
        yield
    except (RuntimeError, StormError, UnicodeDecodeError) as error:
        cause = " ".join(re.sub(r"^\w+Exception: ", "", str(error)).split())
        cause = "".join(filter(str.isprintable, cause))[:400].rstrip(". ^")
        if re.search("transition rewards", cause, re.I):
            raise InputError(
                f"{what}: the reward is random, as it is assigned on the destinations of an edge, "
                "and Storm would replace it by its mean. Assign it on the edges or locations that "
                "follow, or give the model as a table.",
                *("model", "reward"),
            ) from None
        raise InputError(f"{what}: {cause}. Correct it.", "model", key) from None


def _is_boolean(variable: Any) -> bool:
    return bool(variable.expression_variable.has_boolean_type())


def _check_type(model: Any, path: Path) -> None:
    try:
        name = model.model_type.name
    except ValueError:  # stormpy has no name for some of Storm's types.
        raise umb.unsupported(path.name, "a stochastic game, or a model of a rarer type") from None
    if name not in ("DTMC", "MDP"):
        raise umb.unsupported(path.name, _TYPES.get(name, f"a model of type {name}"))


def _with_constants(stormpy: Any, program: Any, constants: Mapping[str, Any], path: Path) -> Any:
    undefined = [each.name for each in program.constants if not each.defined]
    if extra := [name for name in constants if name not in undefined]:
        remedy = f"Give only {listing(undefined)}." if undefined else "Remove `constants`."
        problem = f"{path.name} has no undefined constant {listing(extra)}. {remedy}"
        raise InputError(problem, "model", "constants")
    if missing := [name for name in undefined if name not in constants]:
        raise InputError(
            f"{path.name} leaves the constants {listing(missing, 30)} undefined. Give them under "
            f"`constants`, as in {{{missing[0]}: 2}}.",
            *("model", "constants"),
        )
    text = ",".join(f"{name}={str(value).lower()}" for name, value in constants.items())
    with _explained(f"`constants` do not suit {path.name}", "constants"):
        return stormpy.instantiate_constants(program, text)[0]


def _built(stormpy: Any, program: Any, query: Any) -> Any:
    options = stormpy.BuilderOptions([query], stormpy.io.SymbolicModelDescription(program))
    options.set_build_state_valuations()
    options.set_build_choice_labels()
    # Without these three, Storm wraps variables around and replaces random rewards by their mean.
    options.set_exploration_checks(True)
    options.set_scale_and_lift_transition_rewards(False)
    options.set_add_overlapping_guards_label(program.model_type.name == "DTMC")
    try:
        return stormpy.build_model(program, options=options)
    except RuntimeError as error:
        if not re.search(r"actually sum to 1\)", str(error)):
            raise
    # Storm's check on sums fails on rounding, as with 1/3. Ours follows; this keeps the other.
    options.set_exploration_checks(False)
    options.set_add_out_of_bounds_state(True)
    model = stormpy.build_model(program, options=options)
    if model.labeling.contains_label(_OUTSIDE) and not model.labeling.get_states(_OUTSIDE).empty():
        raise RuntimeError("an update leads to an out-of-bounds value of a variable")
    return model


def _write(stormpy: Any, model: Any, path: Path, target: Path) -> None:
    options = stormpy.io.UmbExportOptions()
    options.compression = stormpy.io.CompressionMode.NO_COMPRESSION
    with _explained(f"{path.name} cannot be built", "path"):
        stormpy.io.export_to_umb(model, target, options=options)
