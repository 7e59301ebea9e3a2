"""A second process, for work on which only speed rests."""

import os
from collections.abc import Callable


def silently(job: Callable[[], int]) -> int:
    """Start a process with no terminal, and give its number. It exits with what the job returns.

    Call it before any thread exists. The process never runs the clean-up of this one.
    """
    if child := os.fork():
        return child
    try:
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        os._exit(job())
    finally:
        os._exit(1)
