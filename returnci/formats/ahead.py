"""Storm's build, begun in a second process while the command still imports its libraries.

Only speed rests on it. What the config will ask for is a guess, and the build is used only if the
real request equals that guess. Whatever the second process does not finish, the first does itself.
"""

import atexit
import ctypes
import json
import os
import shutil
import signal
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from returnci.core import forking, limits
from returnci.formats.storm import Program, Request

_NAMED = limits.LISTED_STATES + 1  # Speed only: the states that are named in advance.
_PR_SET_PDEATHSIG = 1  # Linux then signals a process when its parent ends.


class Begun:
    """It answers as a `Program` does. The second process writes a line for each file it makes."""

    def __init__(self, request: Request, named: bool) -> None:
        self.asked, self._folder = (request, named), Path(tempfile.mkdtemp())
        # It may never be asked for. Having no name, it is not left behind if the command is killed.
        self._first = tempfile.TemporaryFile()  # noqa: SIM115
        reading, writing = os.pipe()
        self._child = forking.silently(lambda: self._build(writing))
        os.close(writing)
        self._lines = os.fdopen(reading)
        atexit.register(self.stop)

    def _build(self, writing: int) -> int:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        request, named = self.asked
        program = Program(request, self._folder / "copy.nm")
        program.export(self._folder / "model.umb", named)
        os.write(writing, f"{json.dumps([program.reward, program.kind])}\n".encode())
        if not named:
            program.export_first(Path(f"/proc/self/fd/{self._first.fileno()}"), _NAMED)
            os.write(writing, b"\n")
        return 0

    def succeeded(self) -> bool:
        if line := self._lines.readline():
            self.reward, self.kind = json.loads(line)
        return bool(line)

    def export(self, target: Path, named: bool) -> None:
        (self._folder / "model.umb").replace(target)
        shutil.rmtree(self._folder, ignore_errors=True)

    def export_first(self, target: Path, count: int) -> None:
        if count <= _NAMED and self._lines.readline():
            target.write_bytes(self._first.read())
        else:
            Program(self.asked[0], target.with_suffix(".nm")).export_first(target, count)

    def stop(self) -> None:
        atexit.unregister(self.stop)
        with suppress(ChildProcessError):  # It has ended, and this process was set to ignore that.
            if os.waitpid(self._child, os.WNOHANG)[0] == 0:
                os.kill(self._child, signal.SIGKILL)
                os.waitpid(self._child, 0)
        self._lines.close()
        self._first.close()
        shutil.rmtree(self._folder, ignore_errors=True)


_begun: list[Begun] = []


def begin(request: Request, named: bool) -> None:
    """Call it on Linux, before any thread exists."""
    _begun.append(Begun(request, named))


def program(request: Request, named: bool, scratch: Path) -> Program | Begun:
    if _begun:
        begun = _begun.pop()
        import_module("scipy.sparse.csgraph")  # It is slow to import, and there is time now.
        if begun.asked == (request, named) and begun.succeeded():
            return begun
        begun.stop()
    return Program(request, scratch)
