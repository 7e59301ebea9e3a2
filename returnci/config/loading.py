"""Reading a config, applying overrides, and naming the place of whatever is wrong with it."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import yaml
from pydantic import ValidationError

from returnci.config import migration, schema, tabular
from returnci.config.kinds.linear_gaussian import MATRICES
from returnci.config.schema import RIVALS, Config
from returnci.core import limits
from returnci.core.errors import InputError, Key, quote
from returnci.formats.files import read_text
from returnci.model import labelled
from returnci.model.expressions import FUNCTIONS
from returnci.model.families import FAMILIES
from returnci.model.labels import plain

_MERGE = "tag:yaml.org,2002:merge"
# The keys that hold a matrix. Parsing one that is too large would take many seconds.
_MATRICES = {("policy", "gain"), *(("model", key) for key in MATRICES)}
_NULLS = ("", "~", "null", "Null", "NULL")
_CALL = re.compile(rf"(?i)\b({'|'.join([*FUNCTIONS, *FAMILIES])}) *\(")
_NO_COMMAS = "Write numbers with a decimal point and no commas"
_COLUMNS = ("state", "action", "nextstate", "probability", "reward", "terminated")
_ALSO_NAMED = {"prob": "probability", "done": "terminated"}
ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Origin:
    """Where each key came from. `swept` gives the entry of `sweep` that set a key."""

    source: str
    tree: yaml.Node | None
    overridden: tuple[Key, ...]
    swept: Mapping[Key, Key] = field(default_factory=dict)
    bare: bool = False  # whether the source is a data file, with no config
    declared: tuple[str, ...] = ()  # the parameters that the source itself gives

    @property
    def varied(self) -> list[str]:
        """The parameters that --set or a sweep gives."""
        keys = (*self.overridden, *self.swept)
        return [str(key[1]) for key in keys if key[0] == "parameters" and len(key) > 1]

    def place(self, key: Key) -> str:
        if within := [each for each in self.swept if key[: len(each)] == each]:
            nearest = max(within, key=len)
            key = self.swept[nearest] + key[len(nearest) :]
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]
        if not key:
            return self.source
        if any(key[: len(each)] == each[: len(key)] for each in self.overridden):
            return f"{self.source} with --set, {name}"
        line = self.tree and _line_of(self.tree, key)
        return f"{self.source}, line {line}, {name}" if line else f"{self.source}, {name}"

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Put the file and line in front of any error that names a config key."""
        try:
            yield
        except InputError as error:
            if not error.key:
                raise
            raise type(error)(f"{self.place(error.key)}: {error}") from None


@dataclass(frozen=True)
class Loaded:
    config: Config
    origin: Origin

    @property
    def files(self) -> list[Path]:
        return [path for path, _ in schema.named_files(self.config)]


@dataclass(frozen=True)
class Draft:
    """A config as typed, not yet validated. Its paths start from `folder`."""

    data: Mapping[Any, Any]
    origin: Origin
    folder: Path | None

    def swept(self, key: Key, value: Any, entry: Key) -> "Draft":
        """A copy with one key replaced by the value found at `entry`."""
        origin = replace(self.origin, swept={**self.origin.swept, key: entry})
        try:
            return replace(self, data=_with(self.data, key, value), origin=origin)
        except InputError as error:
            raise InputError(f"{origin.place(key)}: {error}. Sweep all of it.") from None

    def validate(self) -> Loaded:
        try:
            config = Config.model_validate(self.data, context=self.folder)
        except ValidationError as error:
            # pydantic also reports each default that it could not work out for these errors.
            faults = [e for e in error.errors() if e["type"] != "default_factory_not_called"]
            problems = (_explain(each, self.origin) for each in faults[:5])
            raise InputError("\n".join(problems)) from None
        return Loaded(config.varying(self.origin.varied, self.origin.declared), self.origin)


def load(source: ConfigSource, overrides: Sequence[str] = ()) -> Loaded:
    """`overrides` are `dotted.key=value`. Paths in a dict start from the working folder.

    So do those that go with a data file or a saved agent, which may stand in place of a config.
    """
    return read(source, overrides).validate()


def read(source: ConfigSource, overrides: Sequence[str] = ()) -> Draft:
    data: Any
    name, path, tree, bare = "config", None, None, False
    if isinstance(source, Mapping):
        data = _by_position(source)
    elif not isinstance(source, str | os.PathLike):
        raise InputError(f"a config is a path or a dict, not {quote(source)}.")
    else:
        name, path = os.fspath(source), Path(source)
        if bare := path.suffix.lower() == ".zip":
            policy = {"kind": "sb3", "path": path.absolute()}
            data = {"model": {"kind": "gymnasium"}, "policy": policy, "gamma": 1}
        elif bare := tabular.is_data(path):
            data = {"model": {"path": path.absolute()}}
        else:
            data, tree = _parse(read_text(path, most=limits.YAML_BYTES), name)
    if not isinstance(data, Mapping):
        raise InputError(
            f"{name}: a config is YAML with `key: value` lines. Give at least `model` and `gamma`."
        )
    data, keys = migration.current(data, name, None if bare else path), []
    declared = tuple(data["parameters"]) if isinstance(data.get("parameters"), Mapping) else ()
    for override in overrides:
        key, value = _parse_override(override)
        try:
            data = _with(data, key, value)
        except InputError as error:
            remedy = f"Set all of it, with --set {_dotted(error.key)}=VALUE."
            raise InputError(f"--set {_dotted(key)}: {error}. {remedy}") from None
        keys.append(key)
    if path is not None and data.get("name") is None:
        data = {**data, "name": path.absolute().stem}
    if path and bare and isinstance(data["model"], Mapping):
        data = {**data, "model": tabular.model_of(path, data["model"])}
    origin = Origin(name, tree, tuple(keys), bare=bare, declared=declared)
    return Draft(data, origin, Path() if bare else path and path.parent)


def _dotted(key: Key) -> str:
    return ".".join(map(str, key))


def _parse_override(override: str) -> tuple[Key, Any]:
    key, equals, text = override.partition("=")
    parts = tuple(key.strip().split("."))
    if not equals or not all(parts):
        raise InputError(f"--set {quote(override)}: write key=value, as in --set gamma=0.9.")
    if parts[0] == "sweep" and len(parts) > 2:  # The keys of that section hold dots themselves.
        parts = ("sweep", _dotted(parts[1:]))
    return parts, _parse(text, f"--set {key}")[0]


def _with(data: Any, key: Key, value: Any, depth: int = 0) -> Any:
    """A copy with one key replaced."""
    if depth == len(key):
        return value
    data = {} if data is None else data
    if not isinstance(data, Mapping):
        raise InputError(f"{_dotted(key[:depth])} has no keys", *key[:depth])
    if depth == 0 and key[0] in RIVALS and value is not None:
        data = {name: each for name, each in data.items() if name != RIVALS[str(key[0])]}
    inner = data.get(key[depth])
    if depth == 0 and key[0] in ("model", "policy") and isinstance(inner, str):
        inner = {"kind": inner}  # `model: peak_control` is short for that.
    return {**data, key[depth]: _with(inner, key, value, depth + 1)}


def _explain(error: Any, origin: Origin) -> str:
    cause = error.get("ctx", {}).get("error")
    key = error["loc"] + getattr(cause, "key", ())
    if origin.bare and key == ("gamma",) and key not in origin.overridden:
        return f"{origin.source}: give the discount with --set gamma=0.99, or gamma=1 for none."
    if isinstance(cause, InputError):
        return f"{origin.place(key)}: {cause}"
    if error["type"] != "missing":
        return f"{origin.place(key)}: {error['msg']}, not {quote(error['input'])}."
    how = f" with --set {_dotted(key)}=VALUE" if origin.bare else ""
    how = ", or `discount_rate`" if key == ("gamma",) else how
    return f"{origin.place(key)}: this key is required. Add it{how}."


def _mark_null(node: yaml.Node | None) -> None:
    if isinstance(node, yaml.ScalarNode) and node.style is None and node.value in _NULLS:
        node.tag = "tag:yaml.org,2002:null"


class _Loader(yaml.SafeLoader):
    """YAML in which every scalar stays the text that was typed.

    PyYAML would read `no` as False, `010` as 8 and `1e-3` as text, and let a repeated key win. Here
    the schema decides what each scalar means. Only a key's value that is left empty, or is an
    unquoted `null` or `~`, becomes None.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        "<": yaml.SafeLoader.yaml_implicit_resolvers["<"]
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._sizes: dict[int, float] = {}
        self._keys: tuple[Any, ...] = ()  # from the top, down to the value that is being read

    def scan_plain(self) -> Any:
        """Within [...] or {...}, YAML would end `beta(20, 80)` at its comma."""
        token = super().scan_plain()
        while self.flow_level and self.peek() == "," and _CALL.search(token.value):
            if token.value.count("(") <= token.value.count(")"):
                break
            self.forward()
            token.value += ", " if self.peek().isspace() else ","
            self.scan_to_next_token()
            token.value += super().scan_plain().value
        return token

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Count the values as each alias repeats them. One inside its own anchor never ends."""
        if index == limits.DIMENSIONS and self._keys in _MATRICES:
            problem = f"{'.'.join(self._keys)} is past the limit of {limits.DIMENSIONS} dimensions"
            raise _Refused(problem=problem, problem_mark=parent.start_mark)
        outer = self._keys
        self._keys += (index.value,) if isinstance(index, yaml.ScalarNode) else ()
        alias, node = self.check_event(yaml.AliasEvent), super().compose_node(parent, index)
        self._keys = outer
        assert node is not None
        if not alias:
            inside = node.value if isinstance(node, yaml.CollectionNode) else ()
            children = chain.from_iterable(inside) if isinstance(node, yaml.MappingNode) else inside
            self._sizes[id(node)] = 1 + sum(self._sizes[id(child)] for child in children)
        if self._sizes.get(id(node), math.inf) > limits.YAML_VALUES:
            problem = (
                f"with its aliases written out, this is past the limit of {limits.YAML_VALUES:,} "
                "values. Use fewer aliases, or put a large table in a CSV file"
            )
            raise _Refused(problem=problem, problem_mark=node.start_mark)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: dict[str, yaml.Node] = {}
        for key, value in node.value:
            _mark_null(value)
            if node.flow_style and value.value == "" and re.match(r"\d|.*:", str(key.value)):
                problem = f"{quote(key.value)} is read as a key with no value. {_NO_COMMAS}, and"
                problem += " put a space after each colon"
                raise _Refused(problem=problem, problem_mark=key.start_mark)
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    problem = f"the key {quote(key.value)} is given twice. Keep one"
                    raise _Refused(problem=problem, problem_mark=key.start_mark)
                seen[key.value] = value
        if self._keys == ("model",) and "rows" in seen and "kind" in seen:
            _refuse_split_rates(seen["kind"], seen["rows"])
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """PyYAML lets through whatever is raised when a value does not fit its tag."""
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError, ArithmeticError):
            tag = node.tag.replace("tag:yaml.org,2002:", "!!")
            line = node.start_mark.line + 1
            raise yaml.YAMLError(f"the value on line {line} does not fit its tag, {tag}") from None


class _Refused(yaml.MarkedYAMLError):
    pass


def _refuse_split_rates(kind: yaml.Node, rows: yaml.Node) -> None:
    """In [up, down, 0,5] YAML sees a rate and a reward, and only the spaces show otherwise."""
    for row in rows.value if kind.value == "rates" and isinstance(rows, yaml.SequenceNode) else ():
        typed = row.start_mark.buffer[row.start_mark.pointer : row.end_mark.pointer]
        if len(row.value) == 4 and re.search(r", +\d+,\d[^,]*$", typed):
            problem = f"this may have a comma within its rate. {_NO_COMMAS}, or add a space"
            raise _Refused(problem=problem, problem_mark=row.start_mark)


def _parse(text: str, source: str) -> tuple[Any, yaml.Node | None]:
    """The data, and the tree that knows its lines. `source` names the text in errors."""
    try:
        loader = _Loader(text)
        tree = loader.get_single_node()
        _mark_null(tree)
        return (None if tree is None else loader.construct_document(tree)), tree
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "" if isinstance(error, _Refused) else _remedy(text, error)
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"{source}{line}: {problem}.{remedy}") from None
    except (yaml.YAMLError, RecursionError, ValueError, TypeError) as error:
        problem = str(error).splitlines()[0]
        raise InputError(f"{source}: not readable as YAML ({problem}). Use plain text.") from None


def _remedy(text: str, error: yaml.MarkedYAMLError) -> str:
    """Name the characters that look like spaces and are not."""
    stop = error.problem_mark.line if error.problem_mark else 0
    nearby = "".join(text.split("\n")[max(stop - 1, 0) : stop + 1])
    for character, name in (("\t", "tabs"), ("\N{NO-BREAK SPACE}", "no-break spaces")):
        if character in nearby:
            return f" Replace the {name} here with plain spaces."
    return " Check the indents, brackets and quotes."


def _line_of(tree: yaml.Node, key: Key) -> int | None:
    """The line of the key, or of the nearest section that holds it."""
    line, node = None, tree
    for part in key:
        if isinstance(node, yaml.MappingNode):
            entries = {k.value: (k, v) for k, v in node.value if isinstance(k, yaml.ScalarNode)}
        elif isinstance(node, yaml.SequenceNode):
            entries = {str(index): (item, item) for index, item in enumerate(node.value)}
        else:
            break
        if str(part) not in entries:
            break
        marker, node = entries[str(part)]
        line = marker.start_mark.line + 1
    return line


def _by_position(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """A dict may hold objects with labels. This puts them in the order of a file.

    Nothing is then left whose meaning depends on another key's labels.
    """
    if not isinstance(model := config.get("model"), Mapping):
        return config
    labelled.check_unmasked(rows := model.get("rows"), "rows")
    if isinstance(rows, str | Mapping) or not np.iterable(rows):
        return _linear(config, model) if "dynamics" in model else config
    if len(axes := labelled.axes(rows)) == 2:
        rows = [_row(axes[1].labels, row) for row in np.asarray(rows, dtype=object)]
    return {**config, "model": {**model, "rows": list(map(_named_row, rows))}}


def _named_row(row: Any) -> Any:
    if isinstance(row, set | frozenset):
        raise InputError("a row of the table is a set, which has no order. Give a list.")
    if names := getattr(row, "_fields", None) or getattr(getattr(row, "dtype", 0), "names", None):
        return _row(names, row)
    axes = labelled.axes(row)
    return _row(axes[0].labels, np.asarray(row, dtype=object)) if len(axes) == 1 else row


def _row(names: Any, values: Any) -> list[Any]:
    """By name if the columns have our names, and by position if none has another's place."""
    words = [_ALSO_NAMED.get(word, word) for word in map(plain, names)]
    named = dict(zip(words, values, strict=True))
    if {"state", "nextstate", "probability", "reward"} <= set(named) <= {*_COLUMNS, "index"}:
        if "terminated" in named:
            named.setdefault("action", 0)
        return [named[column] for column in _COLUMNS if column in named]
    usual = [column for column in _COLUMNS if column != "action" or len(words) > 4]
    if any(word in _COLUMNS and usual[at : at + 1] != [word] for at, word in enumerate(words)):
        raise InputError(
            f"the table has the columns {quote(list(names))}. Name them state, action, next_state, "
            "probability, reward and optionally terminated, and leave out the rest."
        )
    return list(values)


def _linear(config: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, Any]:
    """The matrices, the start and the gain, with their dimensions in one order."""
    policy = config.get("policy")
    gain = policy.get("gain") if isinstance(policy, Mapping) else None
    values, given = {**model, "start": config.get("start"), "gain": gain}, {}
    for key, letters in {**MATRICES, "start": "x", "gain": "ux"}.items():
        # One row or column may stand for a matrix, and the reverse. The schema refuses a mapping.
        if (value := values.get(key)) is not None and not isinstance(value, Mapping):
            other = {("xu", 1): "x", ("ux", 1): "x", ("x", 2): "xx"}
            given[key] = value, other.get((letters, len(labelled.axes(value))), letters)
    values |= labelled.in_one_order(given)
    if "gain" in given:
        policy = {**config["policy"], "gain": values["gain"]}
    model = {key: values[key] if key in MATRICES else model[key] for key in model}
    return {**config, "model": model, "start": values["start"], "policy": policy}
