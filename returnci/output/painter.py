"""Who draws the figures. For `run`, a second process imports matplotlib during the numerics.

Only speed rests on it: whatever it does not finish cleanly, the first process draws itself.
"""

import logging
import os
import pickle
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from returnci.core import forking

_waiting: list[tuple[int, int]] = []  # its number, and the pipe to it


def start() -> None:
    """Call it before any thread exists. The process ends when this one does."""
    reading, writing = os.pipe()

    def job() -> int:
        os.close(writing)
        return _draw(reading)

    _waiting.append((forking.silently(job), writing))
    os.close(reading)


def draw(result: object, folder: Path, *name: str) -> None:
    if not (_waiting and _handed_over(result, folder, *_waiting.pop())):
        from returnci.output import writer
        from returnci.output.figures import style

        style.save(writer.figures_of(result, *name), folder)


def _handed_over(result: object, folder: Path, child: int, writing: int) -> bool:
    """Whether the figures are now in the folder."""
    with suppress(OSError, pickle.PicklingError, TypeError), os.fdopen(writing, "wb") as pipe:
        pickle.dump((result, folder.resolve()), pipe)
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
    with style.styled():  # The fonts load while there is time.
        (trial := style.page(("Plain", ""), 1, "Bold")).band(0, 1)
        trial.savefig(os.devnull, format="png")
    report, folder = pickle.load(os.fdopen(reading, "rb"))

    def untaken() -> Iterator[Any]:
        for name, make in run_figures.of_run(report):
            with suppress(FileExistsError):
                (folder / f"{name}.png").touch(exist_ok=False)
                yield name, make

    other = os.fork()
    try:
        style.save(untaken(), folder)
    finally:
        failed = other != 0 and os.waitpid(other, 0)[1] != 0
    return int(failed)
