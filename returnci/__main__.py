"""The entry point of the `returnci` command."""

import ctypes
import gc
import importlib.util
import io
import os
import sys


def _open_closed_streams() -> None:
    """Discard what goes to a closed stream. Its number must not fall to a file that we write."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace"))


def _defer_numpy_tools() -> None:
    """scipy imports every part of numpy. These are never used, and take a tenth of a short run."""
    import numpy

    for name in ("f2py", "testing"):
        if (spec := importlib.util.find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)


def _keep_freed_memory() -> None:
    """glibc gives back each large array, and fetching its pages again takes a fifth of a run."""
    if mallopt := sys.platform == "linux" and getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(-3, 2**25)  # M_MMAP_THRESHOLD, in bytes: smaller arrays are on the heap.
        mallopt(-1, 2**28)  # M_TRIM_THRESHOLD: so much of the heap may lie free.


def _may_fork() -> bool:
    """Forking is safe on Linux, and pays with a second core."""
    return sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1


def _start_painter(words: list[str]) -> None:
    if words[0] == "run" and "--no-plots" not in words and _may_fork():
        from returnci.output import painter

        painter.start()


def main() -> None:
    _open_closed_streams()
    # Imports make many objects and no garbage. Collecting while they run, and once more on the
    # way out, takes a fifth of a short command's time.
    gc.set_threshold(500_000)
    # The dense products are many and small. On a busy machine, threads that wait for one another
    # make them twenty times slower.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit the terminal.
    _keep_freed_memory()
    try:
        words = sys.argv[1:]
        if words and not {"--help", "--version"} & {*words} and "numpy" not in sys.modules:
            if words[0] in ("run", "optimize", "certify") and _may_fork():
                from returnci.config.guessing import build_ahead

                build_ahead(words)
            _defer_numpy_tools()
            _start_painter(words)
        from returnci.cli.main import app

        app(prog_name="returnci")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
