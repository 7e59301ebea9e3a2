"""Reading a config, applying overrides, and naming the place of whatever is wrong with it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from returnci.config import yamlfile
from returnci.config.schema import Config
from returnci.errors import InputError, Key, quote
from returnci.sources.files import read_text


@dataclass(frozen=True)
class Origin:
    """Where each key came from."""

    source: str
    tree: yaml.Node | None
    overridden: tuple[Key, ...]

    def place(self, key: Key) -> str:
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]
        if not key:
            return self.source
        if any(key[: len(each)] == each[: len(key)] for each in self.overridden):
            return f"{self.source} with --set, {name}"
        line = self.tree and yamlfile.line_of(self.tree, key)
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


def load(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()
) -> Loaded:
    """`overrides` are `dotted.key=value`. Paths in a dict start from the working folder."""
    data: Any
    if isinstance(source, Mapping):
        data, tree, name, path = source, None, "config", None
    else:
        path, name = Path(source), os.fspath(source)
        data, tree = yamlfile.parse(read_text(path), name)
    if not isinstance(data, Mapping):
        raise InputError(
            f"{name}: a config is YAML with `key: value` lines. Give at least `model` and `gamma`."
        )
    keys = []
    for override in overrides:
        key, value = _parse_override(override)
        data = _with(_spelled_out(data, key), key, value)
        keys.append(key)
    if path is not None and data.get("name") is None:
        data = {**data, "name": path.stem}
    origin = Origin(name, tree, tuple(keys))
    try:
        return Loaded(Config.model_validate(data, context=path and path.parent), origin)
    except ValidationError as error:
        raise InputError("\n".join(_explain(each, origin) for each in error.errors()[:5])) from None


def _parse_override(override: str) -> tuple[Key, Any]:
    key, equals, text = override.partition("=")
    parts = tuple(key.strip().split("."))
    if not equals or not all(parts):
        raise InputError(f"--set {quote(override)}: write key=value, as in --set gamma=0.9.")
    return parts, yamlfile.parse(text, f"--set {key}")[0]


def _spelled_out(data: Mapping[Any, Any], key: Key) -> Mapping[Any, Any]:
    """`model: peak_control` is short for `model: {kind: peak_control}`, and so for a policy."""
    if key[0] in ("model", "policy") and isinstance(kind := data.get(key[0]), str):
        return {**data, key[0]: {"kind": kind}}
    return data


def _with(data: Any, key: Key, value: Any, depth: int = 0) -> Any:
    """A copy with one key replaced."""
    if depth == len(key):
        return value
    data = {} if data is None else data
    if not isinstance(data, Mapping):
        whole, section = (".".join(map(str, parts)) for parts in (key, key[:depth]))
        raise InputError(
            f"--set {whole}: {section} has no keys. Set all of it, with --set {section}=VALUE."
        )
    return {**data, key[depth]: _with(data.get(key[depth]), key, value, depth + 1)}


def _explain(error: Any, origin: Origin) -> str:
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return f"{origin.place(error['loc'] + cause.key)}: {cause}"
    if error["type"] == "missing":
        return f"{origin.place(error['loc'])}: this key is required. Add it."
    return f"{origin.place(error['loc'])}: {error['msg']}, not {quote(error['input'])}."
