"""What every stored file carries, and what a file that may be sent to others leaves out."""

import hashlib
import json
import os
import platform
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from returnci.core.errors import InputError
from returnci.version import __version__

# Of folders and of the configs in them. A new one needs a step in `config/migration.py`.
FORMAT_VERSION = 2
RUN_MARKER, SWEEP_MARKER = ".returnci", ".returnci-sweep"
# Folders of format 1 record no hashes, so any of their files may have been edited. Whatever takes
# their place keeps them in a folder of this name.
KEPT = "format-1"
HIDDEN = "(hidden)"
_HEADER = re.compile(r"returnci (?:run|sweep), format (\d{1,9})")
_SECRET = re.compile(r"(?i)token|secret|passw|credential|(^|_|api)(key|auth)$")
# A path or an address within other text, as in --data=/home/me or https://me:password@host.
_LOCATION = re.compile(r"(?<![\w.])/|\\")


def check_version(version: float, what: object, newest: int = FORMAT_VERSION) -> None:
    if version > newest:
        raise InputError(
            f"{what} has format version {version:g}, and this returnci reads up to {newest}. "
            "Upgrade returnci."
        )


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Of returnci, Python and these libraries, which have been imported."""
    found = {name: str(sys.modules[name].__version__) for name in libraries}
    return {"returnci": __version__, "python": platform.python_version(), **found}


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Manifest:
    """A folder's marker: the files that the product wrote there, and what the run was of.

    `files` gives the digests that each may have. Format 1 has none, and no `source`.
    """

    files: Mapping[str, list[str]] = field(default_factory=dict)
    source: Path | None = None
    version: int = FORMAT_VERSION

    @classmethod
    def read(cls, marker: Path) -> "Manifest | None":
        return cls.parse(marker.read_bytes(), marker.parent) if marker.is_file() else None

    @classmethod
    def parse(cls, data: bytes, folder: Path) -> "Manifest":
        first, _, body = (whole := data.decode(errors="replace")).partition("\n")
        if not (header := _HEADER.fullmatch(first.strip())):
            return cls({name: [] for name in whole.splitlines()}, version=1)
        check_version(version := int(header[1]), folder)
        try:
            keys = json.loads(body)
            files = {name: list(digests) for name, digests in keys["files"].items()}
            return cls(files, keys["source"] and (folder / keys["source"]).resolve(), version)
        except (ValueError, LookupError, TypeError, AttributeError):
            return cls(version=version)  # It then vouches for no file.

    def encoded(self, kind: str, folder: Path) -> bytes:
        """The source is relative, so that a project can be moved with its outputs."""
        here, source = folder.resolve(), self.source
        if source is not None and source.drive == here.drive:
            source = Path(os.path.relpath(source, here))
        keys = {"source": source and source.as_posix(), "files": dict(self.files)}
        return f"returnci {kind}, format {self.version}\n{json.dumps(keys, indent=2)}\n".encode()

    def unedited(self, path: Path) -> bool:
        known = self.files.get(path.name, ())
        return bool(known) and path.is_file() and not path.is_symlink() and digest(path) in known


def short_names(paths: Iterable[str | Path]) -> dict[str, str]:
    """For each absolute path, one that says nothing of this machine.

    It starts from the working folder. A file outside that is given by its name, with a mark in
    front where the name alone would lead to another file.
    """
    here, home = Path.cwd(), Path(os.path.expanduser("~"))  # noqa: PTH111
    # From above the home folder, a relative path would spell out the absolute one.
    telling = here in home.parents or here == here.parent
    # These two also catch what only a message names, such as the module that raised an error.
    names = {f"{home}{os.sep}": f"~{os.sep}"} if home.parent.name else {}
    names |= {} if telling else {f"{here}{os.sep}": ""}
    for given in dict.fromkeys(map(str, paths)):
        if (path := Path(given)).is_absolute() and path.name:
            if path.is_relative_to(here) and not telling:
                names[given] = path.relative_to(here).as_posix()
                continue
            name = path.name
            while name in names.values() or os.path.lexists(name):
                name = f".../{name}"
            names[given] = name
    return names


def shortened(item: Any, names: Mapping[str, str]) -> Any:
    """JSON data with each of these paths replaced, in keys and in sentences too."""
    if isinstance(item, Mapping):
        return {shortened(key, names): shortened(value, names) for key, value in item.items()}
    if isinstance(item, list):
        return [shortened(each, names) for each in item]
    if isinstance(item, str):
        for path in sorted(names, key=len, reverse=True):
            item = item.replace(path, names[path])
    return item


def paths_in(config: Mapping[str, Any], inputs: Iterable[str | Path]) -> dict[str, str]:
    """The `short_names` of a config's inputs, and of the paths that no schema knows of."""
    options = [text for text, inside in _texts(config) if inside and _is_path(text)]
    swept = [text for text, _ in _texts(config.get("sweep")) if os.path.isfile(text)]  # noqa: PTH113
    model = config.get("model")
    folder = [model["path"]] if isinstance(model, Mapping) and "path" in model else []
    return short_names([*inputs, *folder, *options, *swept])


def _is_path(text: str) -> bool:
    return Path(text).is_absolute() and bool(Path(text).parent.name)


def _texts(item: Any, inside: bool = False) -> Iterator[tuple[str, bool]]:
    """Each text, and whether it is among the `options` of an environment."""
    if isinstance(item, Mapping):
        for name, value in item.items():
            yield str(name), inside
            yield from _texts(value, inside or "options" in str(name).split("."))
    elif isinstance(item, list):
        for each in item:
            yield from _texts(each, inside)
    elif isinstance(item, str):
        yield item, inside


def without_options(item: Any, every: bool, keys: tuple[str, ...] = ()) -> Any:
    """A config without the text of `every` option, or else of those that may be private.

    `keys` lead to the item. Those of `sweep` are dotted.
    """
    if isinstance(item, Mapping):
        inner = {key: (*keys, *str(key).split(".")) for key in item}
        return {key: without_options(value, every, inner[key]) for key, value in item.items()}
    if isinstance(item, list):
        return [without_options(each, every, keys) for each in item]
    if not (isinstance(item, str) and "options" in keys):
        return item
    secret = every or any(map(_SECRET.search, keys[keys.index("options") :]))
    return HIDDEN if secret or (_LOCATION.search(item) and not _is_path(item)) else item


def to_send(document: dict[str, Any], inputs: Iterable[Path] = ()) -> dict[str, Any]:
    """A command's JSON, with no absolute path and no secret. Notes may name the `inputs`."""
    config = document.get("config", {})
    names = paths_in(config, [*document.get("provenance", {}).get("inputs", ()), *inputs])
    if config:
        document = {**document, "config": without_options(config, every=False)}
    return shortened(document, names)


def error_to_send(message: str, config: Mapping[str, Any]) -> str:
    """The same for an error, in which an environment may repeat its options."""
    secrets = set(_texts(config)) - set(_texts(without_options(config, every=False)))
    return shortened(message, paths_in(config, ()) | {text: HIDDEN for text, _ in secrets if text})
