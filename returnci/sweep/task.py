"""One point of a sweep, as a worker runs it. The worker needs none of the user's files."""

import hashlib
import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from returnci.config import asking
from returnci.config.loading import Loaded
from returnci.core.errors import InputError
from returnci.formats.files import unreadable
from returnci.sweep.planning import Job

# JSON data: {"report": ...} or {"error": ...}.
Outcome = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    loaded: Loaded
    files: Mapping[Path, bytes]


def pack(job: Job) -> Task:
    """The job with the very bytes that its fingerprint covers."""
    files = {}
    for path, digest in job.digests.items():
        try:
            files[path] = path.read_bytes()
        except OSError as error:
            raise unreadable(path, error, ()) from None
        if digest != "sha256:" + hashlib.sha256(files[path]).hexdigest():
            raise InputError(f"{path} changed during the sweep. Run the sweep again.")
    return Task(job.loaded, files)


def evaluate(task: Task) -> Outcome:
    """Run on copies of the files, then put the user's own paths back in whatever names them."""
    with tempfile.TemporaryDirectory(prefix="returnci-") as scratch:
        copies = {path: Path(scratch, str(n), path.name) for n, path in enumerate(task.files)}
        for path, copy in copies.items():
            copy.parent.mkdir()
            copy.write_bytes(task.files[path])
        try:
            text = json.dumps({"report": asking.run(_moved(task.loaded, copies)).to_dict()})
        except InputError as error:
            text = json.dumps({"error": str(error)})
    for path, copy in copies.items():
        text = text.replace(json.dumps(str(copy))[1:-1], json.dumps(str(path))[1:-1])
    return json.loads(text)


def _moved(loaded: Loaded, copies: Mapping[Path, Path]) -> Loaded:
    sections: dict[str, Any] = {}
    if isinstance(final := loaded.config.final_reward, Path):
        sections["final_reward"] = copies[final]
    for name in ("model", "policy"):
        section = getattr(loaded.config, name)
        paths = {key: copies[value] for key, value in section if isinstance(value, Path)}
        sections[name] = section.model_copy(update=paths)
    return replace(loaded, config=loaded.config.model_copy(update=sections))
