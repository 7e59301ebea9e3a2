"""A run folder that is written whole or not at all, and replaces only an earlier run.

The files are written beside the folder and renamed into place. A manifest lists them, so that
anything a user has put in the folder is carried over.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from returnci.core.errors import unwritable

MANIFEST = ".returnci"
_SCRATCH, _TARGET = ".returnci-", "target"


def check(folder: Path) -> None:
    """Refuse a folder that cannot be written, before any work is done."""
    try:
        target = folder.resolve()
        if target.exists() and not target.is_dir():
            raise unwritable(folder, "it is a file")
        if Path.cwd().is_relative_to(target):
            raise unwritable(folder, "a run replaces its folder, and you are inside it")
        if target.exists() and any(target.iterdir()) and not (target / MANIFEST).is_file():
            raise unwritable(folder, "it holds files that are not from an earlier run")
        parent = next(parent for parent in target.parents if parent.exists())
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise unwritable(folder, f"{parent} is not a folder that you can write to")
    except (OSError, RuntimeError) as error:
        raise unwritable(folder, getattr(error, "strerror", None) or str(error)) from None


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Give an empty folder to fill. It takes the place of `folder` if no error is raised."""
    target = folder.resolve()
    with writing(folder):
        target.parent.mkdir(parents=True, exist_ok=True)
        with _scratch(target) as scratch:
            fresh, stale = Path(scratch, "new"), Path(scratch, "old")
            fresh.mkdir()
            yield fresh
            written = sorted(path.name for path in fresh.iterdir())
            (fresh / MANIFEST).write_text("\n".join(written) + "\n", encoding="utf-8")
            # Two runs take turns, or one could swap the folder that the other is copying from.
            with _locked(target.parent):
                check(folder)
                _carry_over(target, fresh)
                try:
                    if target.exists():
                        target.rename(stale)
                    fresh.rename(target)
                finally:
                    if stale.exists() and not target.exists():
                        stale.rename(target)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(folder, error.strerror or str(error)) from None


@contextmanager
def _scratch(target: Path) -> Iterator[Path]:
    """A hidden folder beside the target, locked for as long as this process uses it."""
    with ExitStack() as stack:
        with _locked(target.parent):
            _clear_leftovers(target.parent)
            made = tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=target.parent)
            scratch = Path(stack.enter_context(made))
            stack.enter_context(_locked(scratch))
        (scratch / _TARGET).write_bytes(os.fsencode(target.name))
        yield scratch


def _clear_leftovers(parent: Path) -> None:
    """Remove what killed runs left. One killed between its two renames gets its old folder back."""
    for scratch in parent.glob(f"{_SCRATCH}*"):
        with suppress(OSError), _locked(scratch, wait=False) as abandoned:
            names = {path.name for path in scratch.iterdir()}
            if not abandoned or not names <= {"new", "old", _TARGET}:
                continue
            if "old" in names and "new" in names:
                (scratch / "old").rename(parent / os.fsdecode((scratch / _TARGET).read_bytes()))
            shutil.rmtree(scratch)


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Say whether the lock was had. Windows, and some network file systems, have no such locks."""
    with ExitStack() as stack:
        held = False
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                held = True
        yield held


def _carry_over(earlier: Path, fresh: Path) -> None:
    if not (earlier / MANIFEST).exists():
        return
    listed = (earlier / MANIFEST).read_text(encoding="utf-8", errors="replace")
    ours = [MANIFEST, *listed.splitlines()]
    for path in earlier.iterdir():
        if path.name not in ours and (fresh / path.name).exists():
            raise unwritable(earlier, f"your own {path.name} is in the way")
    shutil.copytree(
        earlier,
        fresh,
        symlinks=True,
        ignore=lambda parent, _: ours if Path(parent) == earlier else [],
        dirs_exist_ok=True,
    )
