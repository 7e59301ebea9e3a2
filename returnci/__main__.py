"""The entry point of the `returnci` command."""

import gc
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
    try:
        from returnci.cli.main import app

        app(prog_name="returnci")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
