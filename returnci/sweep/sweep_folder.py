"""A sweep's folder: one file a finished point, and the summaries.

Every file is written aside and renamed into place, so none is ever seen half written. The marker
file is locked while a sweep runs; the system frees the lock however the sweep ends.
"""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from returnci.core import progress
from returnci.core.errors import InputError, unwritable
from returnci.core.stored import FORMAT_VERSION, KEPT, RUN_MARKER, SWEEP_MARKER, Manifest, digest
from returnci.numerics import threads
from returnci.output import export, folder
from returnci.output.folder import Destination
from returnci.sweep import jobs, pools, sweep_table
from returnci.sweep.jobs import Plan


class SweepFolder:
    def __init__(self, to: Destination, marker: BinaryIO, manifest: Manifest) -> None:
        self._to, self._marker, self._manifest = to, marker, manifest
        self.kept: Path | None = None  # where the files of an earlier format were moved to

    def saved(self, fingerprint: str) -> dict[str, Any]:
        """The outcome of a point, or nothing if its file is missing, damaged or edited."""
        try:
            outcome = json.loads(self._point(fingerprint).read_bytes())
            version, checksum = outcome.pop("format_version"), outcome.pop("checksum")
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return {}
        whole = (version, checksum) == (FORMAT_VERSION, _checksum(fingerprint, outcome))
        return outcome if whole else {}

    def _point(self, fingerprint: str) -> Path:
        return self._to.path / "points" / f"{fingerprint}.json"

    def save(self, fingerprint: str, outcome: Mapping[str, Any]) -> None:
        path = self._point(fingerprint)
        stored = {"format_version": FORMAT_VERSION, "checksum": _checksum(fingerprint, outcome)}
        with self._adding(path.parent) as into:
            export.write_json(into / path.name, {**stored, **outcome})
            if os.path.lexists(path) and not self.saved(fingerprint):
                path.rename(folder.new_name(path.with_suffix(".edited")))

    def summarise(self, name: str, document: Mapping[str, Any], plots: bool) -> None:
        rows, earlier = sweep_table.rows(document), self._manifest.files
        with self._adding(self._to.path) as into:
            export.write_json(into / "sweep.json", document)
            sweep_table.write_csv(rows, into / "sweep.csv")
            if plots and any(row.report for row in rows):
                from returnci.output.figures import style  # matplotlib is slow to import.
                from returnci.sweep.sweep_figure import of_sweep

                style.save(of_sweep(name, rows), into)
            folder.check_files(self._to, self._manifest)  # A sweep is long enough for an edit.
            written = {path.name: [digest(path)] for path in sorted(into.iterdir())}
            # Until they are all in place, each summary is either the earlier one or the new one.
            self.mark({n: earlier.get(n, []) + written.get(n, []) for n in {**earlier, **written}})
            if "sweep.png" in earlier.keys() - written.keys():
                (self._to.path / "sweep.png").unlink(missing_ok=True)
        self.mark(written)

    def mark(self, files: Mapping[str, list[str]]) -> None:
        self._manifest = Manifest(files, self._to.source)
        with folder.writing(self._to.path):
            self._marker.truncate(0)
            self._marker.write(self._manifest.encoded("sweep", self._to.path))

    def set_aside(self) -> None:
        """Keep the files of format 1, whose points came from other defaults."""
        self.kept = folder.new_name(self._to.path / KEPT)
        self.kept.mkdir()
        self._marker.seek(0)
        (self.kept / SWEEP_MARKER).write_bytes(self._marker.read())
        for name in self._manifest.files:
            if os.path.lexists(self._to.path / name):
                (self._to.path / name).rename(self.kept / name)
        self.mark({})

    @contextmanager
    def _adding(self, target: Path) -> Iterator[Path]:
        """Give an empty folder, whose files move to `target` if no error is raised."""
        scratch = self._to.path / ".partial"
        with folder.writing(self._to.path):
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
def opened(to: Destination) -> Iterator[SweepFolder]:
    """Take a new or empty folder, or that of an earlier sweep, for this sweep alone."""
    path = to.path
    with ExitStack() as stack:
        with folder.writing(path):
            if path.exists() and not path.is_dir():
                raise unwritable(path, "it is a file")
            path.mkdir(parents=True, exist_ok=True)
            names = {each.name for each in path.iterdir()}
            if RUN_MARKER in names:
                raise unwritable(path, "it holds a run, which a sweep does not replace")
            if names and SWEEP_MARKER not in names:
                raise unwritable(path, "it holds files that are not from an earlier sweep")
            marker = stack.enter_context((path / SWEEP_MARKER).open("a+b", buffering=0))
            marker.seek(0)
            if not _locked(marker):
                raise unwritable(path, "another sweep is writing it now")
            if not os.access(path, os.W_OK):
                raise unwritable(path, "it is not a folder that you can write to")
            earlier = Manifest.parse(data, path) if (data := marker.read()) else Manifest()
            if earlier.version == 1:
                own = (*export.names("sweep", plots=True), "points")
                earlier = Manifest({name: [] for name in own}, version=1)
            folder.check_files(to, earlier)
            opening = SweepFolder(to, marker, earlier)
            if earlier.version == 1:
                opening.set_aside()
            elif not data:
                opening.mark({})
        yield opening


def complete(
    plan: Plan,
    to: Destination,
    most: int | None,
    scheduler: str | None,
    plots: bool,
    tell: Callable[[str], None],
) -> dict[str, Any]:
    """Run the points that the folder lacks, `most` at once, and write the summaries."""
    with opened(to) as place:
        if place.kept:
            tell(f"The files of an earlier release are kept in {place.kept}.")
        outcomes = {key: saved for key in plan.jobs if "report" in (saved := place.saved(key))}

        def saved_so_far() -> str:
            count = sum("report" in place.saved(p.job.fingerprint) for p in plan.points if p.job)
            return f"{count:,} of {len(plan.points):,} points are saved in {to.path}."

        due = [
            job._replace(model=outcomes.get(key, {}).get("model"))
            for key, job in plan.jobs.items()
            if key not in outcomes or job.coded
        ]
        if outcomes:
            tell(f"Resuming: {saved_so_far()}")
        try:
            if due:
                pool = (
                    pools.cluster(scheduler, most)
                    if scheduler
                    else pools.processes(min(most or threads.cores(), len(due)))
                )
                with pool as workers, progress.task("Sweeping", len(due)) as advance:
                    for job, outcome in pools.run_jobs(due, workers):
                        if outcome != {"model": job.model}:
                            place.save(job.fingerprint, outcome)
                            outcomes[job.fingerprint] = outcome
                        advance(1)
            result = jobs.document(plan, outcomes)
            place.summarise(plan.name, result, plots)
        except KeyboardInterrupt:
            tell(f"Interrupted. {saved_so_far()} Run the same command to resume.")
            raise
        except InputError as error:
            if not outcomes:
                raise
            raise InputError(f"{error}\n{saved_so_far()} A rerun resumes from them.") from None
    return result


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
