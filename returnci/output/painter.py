"""A second process for a run's figures. It imports matplotlib while the first does the numerics.

Only speed rests on it: whatever it does not finish cleanly, the first process draws itself.
"""

import logging
import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from returnci.core.results import Report
    from returnci.output.figures.style import Figures

_waiting: list[tuple[int, int]] = []  # its number, and the pipe to it


def start() -> None:
    """Call it before any thread exists. The process ends when this one does."""
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(reading)
        _waiting.append((child, writing))
        return
    try:
        os.close(writing)
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        os._exit(_draw(reading))
    finally:
        os._exit(1)


def drew(report: "Report", folder: Path) -> bool:
    """Whether the figures are now in the folder."""
    if not _waiting:
        return False
    child, writing = _waiting.pop()
    with suppress(OSError, pickle.PicklingError, TypeError), os.fdopen(writing, "wb") as pipe:
        pickle.dump((report, folder.resolve()), pipe)
    try:
        return os.waitpid(child, 0)[1] == 0
    except ChildProcessError:  # It has ended, and this process was set to ignore that.
        return False
    except KeyboardInterrupt:
        os.waitpid(child, 0)  # It must not write into a folder that is being removed.
        raise


def _draw(reading: int) -> int:
    """The exit code. Two processes share the figures, since the first is idle by then."""
    from returnci.output.figures import run_figures, style

    logging.getLogger("returnci").addFilter(lambda _: os._exit(1))  # Nobody would see it here.
    style.page("The fonts load now.", "", 0).savefig(os.devnull, format="png")
    report, folder = pickle.load(os.fdopen(reading, "rb"))
    other = os.fork()
    try:
        style.save(_untaken(run_figures.of_run(report), folder), folder)
    finally:
        failed = other != 0 and os.waitpid(other, 0)[1] != 0
    return int(failed)


def _untaken(figures: "Figures", folder: Path) -> "Figures":
    for name, figure in figures:
        with suppress(FileExistsError):
            (folder / f"{name}.png").touch(exist_ok=False)
            yield name, figure
