"""A sweep's folder: one file a finished point, and the summaries.

Every file is written aside and renamed into place, so none is ever seen half written. The marker
file is locked while a sweep runs; the system frees the lock however the sweep ends.
"""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from returnci.core.errors import unwritable
from returnci.output.files import export, folder
from returnci.sweep import sweep_table

FORMAT_VERSION = 1  # of the stored files; a new one needs a migration
MARKER = ".returnci-sweep"
_HEADER = f"returnci sweep, format {FORMAT_VERSION}\n".encode()


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def saved(self, fingerprint: str) -> dict[str, Any] | None:
        """The outcome of a point that succeeded, unless its file has been damaged or edited."""
        try:
            stored = json.loads((self._path / "points" / f"{fingerprint}.json").read_bytes())
            outcome = {"report": stored["report"]}
            return outcome if stored["checksum"] == _checksum(fingerprint, outcome) else None
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return None

    def save(self, fingerprint: str, outcome: Mapping[str, Any]) -> None:
        stored = {"format_version": FORMAT_VERSION, "checksum": _checksum(fingerprint, outcome)}
        with self._adding(self._path / "points") as into:
            export.write_json(into / f"{fingerprint}.json", {**stored, **outcome})

    def summarise(self, name: str, document: Mapping[str, Any], plots: bool) -> None:
        rows = sweep_table.rows(document)
        drawn = plots and any(row.report for row in rows)
        with self._adding(self._path) as into:
            export.write_json(into / "sweep.json", document)
            sweep_table.write_csv(rows, into / "sweep.csv")
            if drawn:
                from returnci.sweep import sweep_figure  # matplotlib is slow to import.

                sweep_figure.save(name, rows, into / "sweep.png")
            else:
                (self._path / "sweep.png").unlink(missing_ok=True)

    @contextmanager
    def _adding(self, target: Path) -> Iterator[Path]:
        """Give an empty folder, whose files move to `target` if no error is raised."""
        scratch = self._path / ".partial"
        with folder.writing(self._path):
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                yield scratch
                target.mkdir(exist_ok=True)
                for path in list(scratch.iterdir()):
                    path.replace(target / path.name)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def opened(path: Path) -> Iterator[SweepFolder]:
    """Take a new or empty folder, or that of an earlier sweep, for this sweep alone."""
    with ExitStack() as stack:
        with folder.writing(path):
            if path.exists() and not path.is_dir():
                raise unwritable(path, "it is a file")
            path.mkdir(parents=True, exist_ok=True)
            names = {each.name for each in path.iterdir()}
            if folder.MANIFEST in names:
                raise unwritable(path, "it holds a run, which a sweep does not replace")
            if names and MARKER not in names:
                raise unwritable(path, "it holds files that are not from an earlier sweep")
            marker = stack.enter_context((path / MARKER).open("a+b", buffering=0))
            marker.seek(0)
            if not _locked(marker):
                raise unwritable(path, "another sweep is writing it now")
            if not (header := marker.read()):
                marker.write(_HEADER)
            elif header != _HEADER:
                raise unwritable(path, f"it is not a sweep of format {FORMAT_VERSION}")
            if not os.access(path, os.W_OK):
                raise unwritable(path, "it is not a folder that you can write to")
        yield SweepFolder(path)


def _locked(file: BinaryIO) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _checksum(fingerprint: str, outcome: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps([fingerprint, outcome]).encode()).hexdigest()
