"""The code that a config names: loading it, seeding it, and reporting its faults as its own."""

import hashlib
import inspect
import os
import random
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, reduce
from importlib import import_module, util
from pathlib import Path
from typing import Any

import numpy as np

from returnci.core.errors import InputError, quote, suggestion
from returnci.core.stored import digest, versions

_KEY = ("policy", "function")
_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("numpy", "scipy", "gymnasium", "stable_baselines3", "torch")
_WATCHERS: list[list[str]] = []  # each gets the name of every file that is opened to be read
_SYSTEM = (Path(os.__file__).parent, _PACKAGE, "/dev", "/etc", "/proc", "/sys", "/usr/share")


class Imports:
    """What one agent added to the search path, and the modules that it found there.

    Python has one module of each name, and two versions of an agent have the same names. So each
    agent's are in place only while it is loaded or run.
    """

    def __init__(self) -> None:
        self._folders, self._modules = list[str](), dict[str, Any]()

    @contextmanager
    def in_place(self) -> Iterator[None]:
        known, path = set(sys.modules), Counter(sys.path)
        sys.modules.update(self._modules)
        sys.path[:0] = self._folders
        try:
            yield
        finally:
            added = sorted((Counter(sys.path) - path).elements(), key=sys.path.index)
            self._folders = [each for each in added if not _is_library(Path(each))]
            own = [name for name in set(sys.modules) - known if self._has(sys.modules[name])]
            self._modules = {name: sys.modules.pop(name) for name in own}
            for folder in self._folders:
                sys.path.remove(folder)

    def _has(self, module: Any) -> bool:
        """A compiled module cannot be loaded twice."""
        held = getattr(module, "__dict__", {})
        if file := held.get("__file__"):
            places = [file] * str(file).endswith(".py")
        else:  # It may be a folder with no __init__.py.
            places = list(getattr(held.get("__spec__"), "submodule_search_locations", None) or ())
        return any(
            place.is_relative_to(Path(folder).absolute()) and not _is_library(place)
            for place in (Path(each).absolute() for each in places)
            for folder in self._folders
        )


def load(function: str, file: Path | None) -> Any:
    """`function` is module:name. `file` is the module's, unless it is an installed one."""
    name, _, attribute = function.partition(":")
    with blamed(file):
        module = _module(name, file)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        public = [each for each in dir(module) if not each.startswith("_")]
        problem = f"{name} has no {quote(attribute)}. {suggestion(attribute, public)}"
        raise InputError(problem, *_KEY) from None


def _module(name: str, file: Path | None) -> Any:
    if file is None:
        if util.find_spec(name.partition(".")[0]) is None:
            problem = f"there is no module {quote(name)}. Put {name}.py beside the config."
            raise InputError(problem, *_KEY)
        return import_module(name)
    depth = name.count(".") + (file.name == "__init__.py")
    sys.path.insert(0, str(file.parents[depth]))  # As for a script, to import its neighbours.
    if depth:
        return import_module(name)
    # Run afresh, since another config in this process may have its own file of the same name.
    spec = util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None or not file.is_file():
        raise InputError(f"{file} is not a Python file. Check the path.", "policy", "path")
    module = util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


@contextmanager
def reading(wanted: bool) -> Iterator[list[Path]]:
    """Give a list that, at the end, has the user's own files that Python read meanwhile."""
    if wanted:
        _watch()
    found: list[Path] = []
    _WATCHERS.append(names := list[str]())
    try:
        yield found
    finally:
        _WATCHERS.pop()
    for name in dict.fromkeys(names):
        path = Path(name).absolute()
        if path.parent.name == "__pycache__":
            path = path.parents[1] / f"{path.name.partition('.')[0]}.py"
        if path.is_file() and not (_is_library(path) or _is_setting(path)):
            found.append(path.resolve())


@cache
def _watch() -> None:
    """Python cannot remove such a hook, so there is only ever one."""

    def hook(event: str, given: tuple[Any, ...]) -> None:
        if _WATCHERS and event == "open":
            name, _, flags = given
            if not (isinstance(name, int) or flags & (os.O_WRONLY | os.O_RDWR)):
                _WATCHERS[-1].append(os.fsdecode(name))

    sys.addaudithook(hook)


def provenance(agent: Any, seed: Any) -> dict[str, Any]:
    """Of an agent that is passed as an object: the file that defines it, and its torch weights."""
    owner = getattr(agent, "__self__", agent)
    file = getattr(inspect.getmodule(owner), "__file__", None)
    own = [Path(file)] if file and Path(file).is_file() and not _is_library(Path(file)) else []
    network, weights = getattr(owner, "policy", owner), {}
    if (torch := sys.modules.get("torch")) and isinstance(network, torch.nn.Module):
        tensors = filter(torch.is_tensor, network.state_dict().values())
        arrays = (each.cpu().double().numpy().tobytes() for each in tensors)
        weights["state_dict"] = f"sha256:{hashlib.sha256(b''.join(arrays)).hexdigest()}"
    return {
        "versions": versions(name for name in _LIBRARIES if sys.modules.get(name)),
        "seed": seed if isinstance(seed, int) else None,
        "code": {path.name: digest(path) for path in own},
        "weights": weights,
    }


def _is_library(path: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(installed) or any(path.is_relative_to(str(each)) for each in _SYSTEM)


def _is_setting(path: Path) -> bool:
    """It may be secret."""
    return path.name.startswith(".") or str(path).startswith(f"{Path.home()}{os.sep}.")


@contextmanager
def blamed(file: Path | None) -> Iterator[None]:
    """Name the place of an exception from the agent or its environment.

    An exit counts too, since a gate that exits with 0 has passed.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [each for each in frames if not Path(each.filename).is_relative_to(_PACKAGE)]
        own = [each for each in theirs if Path(each.filename) == file] or theirs
        place = f" at {own[-1].filename}, line {own[-1].lineno}, in {own[-1].name}" if own else ""
        if isinstance(error, SyntaxError):
            place = f" at {error.filename}, line {error.lineno}"
        raise InputError(
            f"your code raised {type(error).__name__}{place}: {str(error).rstrip('.')}. "
            "Fix it, and run again.",
            *(("policy",) if file and file.suffix == ".zip" else _KEY),
        ) from error


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators that an agent is likely to draw from, and then put them back."""
    before = random.getstate(), np.random.get_state()  # noqa: NPY002
    seed_globals(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])  # noqa: NPY002


def seed_globals(seed: int) -> None:
    # Each gets its own seed, since some share an algorithm and would draw the same numbers.
    first, second, third = np.random.SeedSequence(seed).generate_state(3).tolist()
    random.seed(first)
    np.random.seed(second)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(third)
