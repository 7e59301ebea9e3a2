"""A sweep's points, each a validated config with a fingerprint, and what a worker makes of one.

A task carries its input files, so a worker needs none of the user's.
"""

import hashlib
import itertools
import json
import math
import pickle
import re
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from returnci.config import asking, schema
from returnci.config.kind import Finite
from returnci.config.loading import Draft, Loaded
from returnci.config.schema import RIVALS
from returnci.core import limits, settings, stored
from returnci.core.errors import InputError, Key
from returnci.core.json_data import plain
from returnci.core.results import SCHEMA_VERSION
from returnci.formats.files import unreadable
from returnci.version import __version__

# JSON data: {"report": ...} or {"error": ...}. A coded point's report comes with the digest of its
# "model", and is left out if the saved one is about that model.
Outcome = dict[str, Any]


class Job(NamedTuple):
    """One run. Points with the same fingerprint have the same report, unless they are `coded`."""

    loaded: Loaded
    digests: Mapping[Path, str]
    fingerprint: str
    model: str | None = None  # the digest of the model behind a saved report of a coded point

    @property
    def coded(self) -> bool:
        """Whether its model is made by code, which may have changed since the point was saved."""
        return self.loaded.config.model.kind == "gymnasium"


class Point(NamedTuple):
    """`job` is None, and `error` says why, if the point's config or files are unusable."""

    values: Mapping[str, Any]
    job: Job | None
    error: str
    files: Collection[Path]  # those that it names, readable or not


class Plan(NamedTuple):
    name: str
    source: str  # the config's path, as errors give it
    points: list[Point]
    jobs: dict[str, Job]  # by fingerprint
    files: list[Path]


def expand(draft: Draft) -> Plan:
    """Every combination, the last key changing fastest. Refused if none of them can run."""
    with draft.origin.locating():
        grid = _grid(draft)
    base = replace(draft, data={**draft.data, "sweep": None})
    digest = cache(stored.digest)
    choices = itertools.product(*(range(len(values)) for values in grid.values()))
    points = [_point(base, grid, dict(zip(grid, at, strict=True)), digest) for at in choices]
    jobs = {point.job.fingerprint: point.job for point in points if point.job}
    if not jobs:
        raise InputError(points[0].error)
    files = list(dict.fromkeys(path for point in points for path in point.files))
    return Plan(
        next(iter(jobs.values())).loaded.config.name, draft.origin.source, points, jobs, files
    )


def _grid(draft: Draft) -> dict[str, list[Any]]:
    try:
        grid = schema.grid(draft.data.get("sweep") or {})
    except InputError as error:
        raise InputError(str(error), "sweep", *error.key) from None
    if not grid:
        raise InputError(f"there is nothing to sweep. Add `{schema.SWEEP_EXAMPLE}`.", "sweep")
    if math.prod(map(len, grid.values())) > limits.SWEEP_POINTS:
        sizes = " x ".join(f"{len(values):,}" for values in grid.values())
        raise InputError(
            f"a grid of {sizes} is past the limit of {limits.SWEEP_POINTS:,} points. "
            "List fewer values.",
            "sweep",
        )
    for name in grid:
        key = tuple(name.split("."))
        if RIVALS.get(name) in grid:
            raise InputError("gamma and discount_rate are one setting. Sweep one.", "sweep", name)
        if any(each[: len(key)] in (key, (RIVALS.get(name),)) for each in draft.origin.overridden):
            raise InputError(
                f"{name} is swept, which would undo your --set. Choose its values with "
                f"--set 'sweep.{name}=[...]', or stop sweeping it with --set sweep.{name}=",
                *("sweep", name),
            )
    return grid


def _point(
    draft: Draft,
    grid: Mapping[str, list[Any]],
    chosen: Mapping[str, int],
    digest: Callable[[Path], str],
) -> Point:
    typed = {name: grid[name][index] for name, index in chosen.items()}
    resolved: dict[str, Any] = {}
    files: Mapping[Path, Key] = {}
    try:
        for name in sorted(typed, key=len):  # A section before the keys inside it.
            draft = draft.swept(tuple(name.split(".")), typed[name], ("sweep", name, chosen[name]))
        loaded = draft.validate()
        files = schema.input_files(loaded.config)
        if loaded.config.policy.is_agent:
            raise InputError(
                f"{loaded.origin.place(('policy',))}: a sweep cannot tell when an agent's weights "
                "or imports change, nor send them to a worker. Use `returnci run` with --set for "
                "each point, or sweep a file of its returns."
            )
        resolved = schema.resolved_config(loaded.config, loaded.config.horizon or 0)
        with loaded.origin.locating():
            digests = {path: _reading(digest, path, key) for path, key in files.items()}
        identity = json.dumps([__version__, resolved, list(digests.values())])
        job, problem = Job(loaded, digests, hashlib.sha256(identity.encode()).hexdigest()[:32]), ""
    except InputError as error:
        job, problem = None, str(error)
    values = {name: _read(value, _at(resolved, *name.split("."))) for name, value in typed.items()}
    return Point(values, job, problem, files)


def _reading(read: Callable[[Path], Any], path: Path, key: Key = ()) -> Any:
    try:
        return read(path)
    except OSError as error:
        raise unreadable(path, error, key) from None


def _at(resolved: Any, *key: str) -> Any:
    for part in key:
        entries = enumerate(resolved) if isinstance(resolved, list) else ()
        pairs = resolved.items() if isinstance(resolved, Mapping) else entries
        resolved = next((value for name, value in pairs if str(name) == part), None)
    return resolved


def _read(typed: Any, resolved: Any) -> Any:
    """A value as it was typed, with numbers for numbers. What the config took as text stays so."""
    if isinstance(typed, Mapping):
        return {key: _read(item, _at(resolved, key)) for key, item in typed.items()}
    if isinstance(typed, list):
        return [_read(item, _at(resolved, str(place))) for place, item in enumerate(typed)]
    if isinstance(resolved, bool):
        return resolved
    if isinstance(typed, float) and not math.isfinite(typed):
        return str(typed)
    if not isinstance(typed, str) or isinstance(resolved, str):
        return typed
    number = settings.to_float(typed)
    if not math.isfinite(number) or (resolved is None and re.match(r"-?0\d", typed)):
        return typed
    return int(typed) if re.fullmatch(r"[-+]?\d{1,30}", typed) else number


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    job: Job
    files: Mapping[Path, bytes]


def pack(job: Job) -> Task:
    """The job with the very bytes that its fingerprint covers."""
    files = {path: _reading(Path.read_bytes, path) for path in job.digests}
    for path, digest in job.digests.items():
        if digest != "sha256:" + hashlib.sha256(files[path]).hexdigest():
            raise InputError(f"{path} changed during the sweep. Run the sweep again.")
    return Task(job, files)


def evaluate(task: Task) -> Outcome:
    """Run on copies of the files, then put the user's own paths back in whatever names them."""
    with tempfile.TemporaryDirectory(prefix="returnci-") as scratch:
        copies: dict[Path, Path] = {}  # of the files, and of their folders, which a key may name
        for n, (path, content) in enumerate(task.files.items()):
            home = copies.setdefault(path.parent, Path(scratch, str(n), path.parent.name))
            home.mkdir(parents=True, exist_ok=True)
            copies[path] = home / path.name
            copies[path].write_bytes(content)
        try:
            outcome: Outcome = {"model": _model(task.job.loaded)} if task.job.coded else {}
            if not outcome or outcome["model"] != task.job.model:
                report = asking.run(_moved(task.job.loaded, copies))
                # Paths are shortened where the sweep was started, and only there.
                own = {"config": plain(report.config), "provenance": plain(report.provenance)}
                outcome["report"] = report.to_dict() | own
        except InputError as error:
            outcome = {"error": str(error)}
    return stored.shortened(outcome, {str(copy): str(path) for path, copy in copies.items()})


def _model(loaded: Loaded) -> str:
    """The digest of the model that the code makes here and now. The bytes are never unpickled."""
    config = loaded.config
    assert isinstance(config.model, Finite)
    with loaded.origin.locating():
        terms = config._terms()
        made = config.model.model(terms.start, terms.gamma, terms.valuation)
    return "sha256:" + hashlib.sha256(pickle.dumps(made)).hexdigest()


def _moved(loaded: Loaded, copies: Mapping[Path, Path]) -> Loaded:
    named = ((key, value) for key, value in loaded.config if isinstance(value, Path))
    sections: dict[str, Any] = {key: copies[path] for key, path in named}
    for name in ("model", "policy"):
        section = getattr(loaded.config, name)
        paths = {key: copies[value] for key, value in section if isinstance(value, Path)}
        sections[name] = section.model_copy(update=paths)
    return replace(loaded, config=loaded.config.model_copy(update=sections))


def document(plan: Plan, outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    """What `sweep.json` holds. `outcomes` is keyed by fingerprint."""
    points = []
    for point in plan.points:
        outcome: Outcome = outcomes[point.job.fingerprint] if point.job else {"error": point.error}
        entry = {"set": stored.without_options(point.values, every=False)}
        if "report" in outcome:
            points.append(entry | {"report": stored.to_send(outcome["report"])})
        else:
            config = schema.resolved_config(point.job.loaded.config, 0) if point.job else {}
            points.append(entry | {"error": stored.error_to_send(outcome["error"], config)})
    grids = {"sweep": [point.values for point in plan.points]}
    names = stored.paths_in(grids, [plan.source, *plan.files])
    return {"schema_version": SCHEMA_VERSION, "points": stored.shortened(points, names)}
