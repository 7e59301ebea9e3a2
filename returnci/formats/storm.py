"""PRISM-language, JANI and DRN files, which stormpy builds and hands over as UMB.

This imports no numpy, so that `ahead` can begin a build at once.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from returnci.core.errors import InputError, listing, quote, suggestion
from returnci.formats import jani, prism_language
from returnci.formats.files import unreadable

UNTIL = "returnci_until"  # the label that is given to the states that meet `until`
# Storm drops the reward of a state that enables no command, so each state gets one with this name.
STAY = "returnci_stay"
ELAPSED = "elapsed"  # the reward that is the time, unless a structure has this name
UNNAMED = "default"  # what UMB calls a reward structure with no name
_OUTSIDE = "out_of_bounds"  # Storm's label for a state with a variable out of its range
_TYPES = {
    "ctmdp": "a continuous-time MDP (CTMDP), which has actions",
    "ma": "a Markov automaton, which has actions in continuous time",
    "pomdp": "partially observable (a POMDP)",
    "smg": "a stochastic game (SMG)",
    "pta": "a probabilistic timed automaton (PTA)",
}
# What Storm's messages mean to the author of the model, who has not seen it rewritten.
_REWORDED = {
    r"^\w+Exception: |, here:.*|(?<=Error )in .*?, (?=line \d)": "",
    r"(?<=Parsing error at )(\d+):\d+": r"line \1",
    r"<integer expression>|illegally assigning .* to variable '\w+'": (
        r"\g<0> (a quotient is no integer: use floor or ceil)"
    ),
    "The model does not have a single initial state": (
        "it has no initial state in which every variable is within its range"
    ),
    r"Substitution yielding negative probabilities in (.*) are not allowed": (
        r"the rate or probability \1 is negative"
    ),
    prism_language.ALIAS: "",
}


def chosen_reward(names: list[str], wanted: str | None, file: str) -> str:
    if wanted == ELAPSED and wanted not in names:
        return ELAPSED
    if not names:
        problem = (
            f"{file} has no reward structure. Add one, or set `reward: {ELAPSED}` for the time."
        )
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


class Request(NamedTuple):
    """All that a build depends on. The file may be edited before its states are named."""

    path: Path
    text: str
    constants: Mapping[str, str]
    reward: str | None
    until: str | None


class Program:
    """A PRISM or JANI model, parsed. `scratch` is a file that this may write.

    A DTMC or a CTMC is read as an MDP, for Storm would merge the commands that are enabled at once,
    and average their rewards. A CTMC's rates then stand where the probabilities would.
    """

    def __init__(self, request: Request, scratch: Path) -> None:
        path, text, constants, reward, until = self._request = request
        stormpy = self._stormpy = _stormpy(path)
        with _explained(f"{path.name} cannot be read", "path"):
            if path.suffix.lower() == ".jani":
                tree = jani.parsed(text)
                self.kind = _supported(tree["type"], path)
                names = jani.transient(tree, boolean=False)
                reward = chosen_reward(names, reward, path.name)
                labels = jani.transient(tree, boolean=True)
                if reward in names:
                    jani.add_parts(tree, reward, path.name)
                jani.fold_rates(tree)
                text = json.dumps(tree | {"type": "mdp"}, ensure_ascii=False)
                program, _ = stormpy.parse_jani_model_from_string(text, property_filter=[])
                operators = [f'R{{"{part}"}}' for part in jani.PARTS]
            else:
                kind, text = prism_language.model_type(text)
                self.kind = _supported(kind, path)
                program = _prism_program(stormpy, text, constants, path, scratch)
                names = [each.name or UNNAMED for each in program.reward_models]
                reward = chosen_reward(names, reward, path.name)
                labels = [each.name for each in program.labels]
                operators = [f'R{{"{reward}"}}' if program.has_reward_model(reward) else "R"]
        self.reward, self._program = reward, _with_constants(stormpy, program, constants, path)
        goal = f'"{until}"' if until in [*labels, "deadlock"] else until or "false"
        self._unclear = f"`until` is no label or Boolean expression of {path.name}"
        with _explained(f"{self._unclear}, whose labels are {listing(labels) or 'none'}", "until"):
            if re.search(r"[\[\];]", goal):
                raise RuntimeError("leave out any operator such as P=? [ F ... ]")
            if unknown := set(re.findall(r'"([^"]*)"', goal)) - {*labels, "deadlock", "init"}:
                raise RuntimeError(f"there is no label {listing(sorted(unknown))}")
            self._goal = prism_language.for_storm(goal)
            self._queries = [
                stormpy.parse_property(f"{each}=? [F ({self._goal})]", self._program)
                for each in (operators if reward in names else ["P"])
            ]

    def export(self, target: Path, named: bool) -> None:
        """Write the model, with the label UNTIL and rewards that add up.

        The states' variables can take Storm longer than the rest, and are left out unless `named`.
        """
        stormpy, (path, *_, until) = self._stormpy, self._request
        with _explained(f"{path.name} cannot be built", "path"):
            model = _built(stormpy, self._program, self._queries, named, rates=self.kind == "ctmc")
        if until is not None:
            with _explained(self._unclear, "until"):
                if '"deadlock"' in self._goal and model.choice_labeling.contains_label(STAY):
                    choices = enumerate(pairwise(model.nondeterministic_choice_indices))
                    alone = [state for state, (first, end) in choices if end == first + 1]
                    stuck = stormpy.datastructures.BitVector(model.nr_states, alone)
                    model.labeling.set_states("deadlock", stuck)
                goal = self._queries[0].get_raw_formula().subformula.subformula
                met = stormpy.model_checking(model, goal)
                model.labeling.add_label(UNTIL)
                model.labeling.set_states(UNTIL, met.get_truth_values_vector())
        _write(stormpy, model, path, target)

    def export_first(self, target: Path, count: int) -> None:
        """At least so many states, named. Storm numbers them as it finds them, alike each time."""
        stormpy, make = self._stormpy, self._stormpy.developer.make_explicit_model_builder[float]
        limit = stormpy.developer.ExplicitModelBuilderOptions()
        limit.exploration_state_limit = count
        described = stormpy.io.SymbolicModelDescription(self._program)
        options = stormpy.BuilderOptions(self._queries, described)
        options.set_build_state_valuations()
        _write(stormpy, make(described, options, None, limit).build(), self._request.path, target)


def _prism_program(
    stormpy: Any, text: str, constants: Mapping[str, str], path: Path, copy: Path
) -> Any:
    if re.search(r'\bendsystem\b(?!")', text):
        raise RuntimeError("Storm composes modules only in the default way, without `system`")
    stay = f"module {STAY}_module [{STAY}] true -> true; endmodule"
    stay = stay if prism_language.pays_in_states(text) else ""  # It slows the building.
    copy.write_text(f"mdp {prism_language.for_storm(text)} {stay}", "utf-8")
    program = stormpy.parse_prism_program(copy, prism_compatibility=True, simplify=False)
    # Simplifying turns a variable that is never updated into a constant, whatever its range.
    whole = _with_constants(stormpy, program, constants, path).substitute_constants()
    local = [each for module in whole.modules for each in module.integer_variables]
    for each in (
        () if whole.has_initial_states_expression else whole.global_integer_variables + local
    ):
        given = (
            each.lower_bound_expression,
            each.initial_value_expression,
            each.upper_bound_expression,
        )
        if None not in given:
            low, value, high = (expression.evaluate_as_int() for expression in given)
            if not low <= value <= high:
                raise RuntimeError(f"{each.name} starts at {value}, outside [{low}..{high}]")
    # Storm takes any comparison with an undefined number for false.
    guards = (c.guard_expression for module in whole.simplify().modules for c in module.commands)
    if any(re.search(r"% 0\b", str(guard)) for guard in guards):
        raise RuntimeError("`mod` needs a divisor above 0")
    return program.simplify()


def export_drn(path: Path, target: Path) -> None:
    try:
        path.open("rb").close()
    except OSError as error:
        raise unreadable(path, error, ("model", "path")) from None
    stormpy = _stormpy(path)
    options = stormpy.io.DirectEncodingParserOptions()
    options.build_choice_labeling = True
    with _explained(f"{path.name} cannot be read", "path"):
        model = stormpy.build_model_from_drn(path, options=options)
        _supported(model.model_type.name.lower(), path)
    _write(stormpy, model, path, target)


def _stormpy(path: Path) -> Any:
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
    except InputError:
        raise
    except RecursionError:
        problem = f"{what}: an expression is nested too deeply. Split it into formulas."
        raise InputError(problem, "model", key) from None
    # The last three arise from a JANI file that lacks a field, or has one of the wrong type.
    except (RuntimeError, StormError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = " ".join(str(error).split())
        for pattern, meaning in _REWORDED.items():
            cause = re.sub(pattern, meaning, cause)
        cause = "".join(filter(str.isprintable, cause))[:400].rstrip(". ^")
        if isinstance(error, KeyError):
            cause = f"the field {cause} is missing"
        if re.search("transition rewards", cause, re.I):
            raise InputError(
                f"{what}: the reward is random, as it is assigned on the destinations of an edge, "
                "and Storm would replace it by its mean. Assign it on the edges or locations that "
                "follow, or give the model as a table.",
                *("model", "reward"),
            ) from None
        raise InputError(f"{what}: {cause}. Correct it.", "model", key) from None


def unsupported(name: str, what: str) -> InputError:
    readable = "returnci reads Markov chains (`dtmc` and `ctmc`) and MDPs in steps (`mdp`)."
    return InputError(f"{name} is {what}. {readable}", "model", "path")


def _supported(kind: str, path: Path) -> str:
    if kind not in ("dtmc", "mdp", "ctmc"):
        raise unsupported(path.name, _TYPES.get(kind, f"a model of type {quote(kind)}"))
    return kind


def _with_constants(stormpy: Any, program: Any, constants: Mapping[str, str], path: Path) -> Any:
    known = {each.name.removeprefix(prism_language.ALIAS): each for each in program.constants}
    undefined = [name for name, each in known.items() if not each.defined]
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
    text = ",".join(f"{known[name].name}={value}" for name, value in constants.items())
    what = f"`constants` do not suit {path.name}" if constants else f"{path.name} cannot be read"
    with _explained(what, "constants" if constants else "path"):
        return stormpy.instantiate_constants(program, text)[0]


def _built(stormpy: Any, program: Any, queries: list[Any], named: bool, rates: bool) -> Any:
    options = stormpy.BuilderOptions(queries, stormpy.io.SymbolicModelDescription(program))
    options.set_build_state_valuations(named)
    options.set_build_choice_labels()
    # Without these two, Storm wraps variables around and replaces random rewards by their mean.
    options.set_exploration_checks(True)
    options.set_scale_and_lift_transition_rewards(False)
    try:
        if not rates:
            return stormpy.build_model(program, options=options)
    except RuntimeError as error:
        if not re.search(r"actually sum to 1\)", str(error)):
            raise
    # Storm's check on sums fails on rates, and on rounding as with 1/3. Ours follows.
    # This keeps its other check.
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
