"""Independent pieces of work on several cores. numpy and scipy release the interpreter's lock."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from functools import partial
from typing import TypeVar

from returnci.core import progress
from returnci.core.progress import Advance

T = TypeVar("T")
R = TypeVar("R")

_MOST = 8  # Speed only.


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available() -> int:
    """The same, up to a number that still pays."""
    return min(cores(), _MOST)


def each(work: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
    """Do a few short pieces at once, the first on this thread. No thread outlives the call."""
    if len(pieces) == 1:
        return [work(pieces[0])]
    with ThreadPoolExecutor(len(pieces) - 1) as pool:
        others = [pool.submit(work, piece) for piece in pieces[1:]]
        return [work(pieces[0]), *(other.result() for other in others)]


def together(jobs: Sequence[Callable[[], object]]) -> None:
    """Do a few long jobs at once. The first, on this thread, shows its progress.

    After an error or Ctrl-C, the others stop when they next report theirs.
    """
    if available() == 1:
        for job in jobs:
            job()
        return
    stop = threading.Event()

    def check(amount: float) -> None:
        if stop.is_set():
            raise CancelledError

    unseen = partial(progress.display.set, lambda *_: nullcontext(check))
    with ThreadPoolExecutor(len(jobs) - 1, initializer=unseen) as pool:
        try:
            others = [pool.submit(job) for job in jobs[1:]]
            jobs[0]()
            for other in others:
                other.result()
        finally:
            stop.set()


def share(job: Callable[[int, Advance], None], count: int, workers: int, advance: Advance) -> None:
    """Do so many long jobs. Each gets its number, and a function to report its progress to often.

    After an error or Ctrl-C, that function stops the jobs that are still running.
    """
    if min(workers, count) <= 1:
        for index in range(count):
            job(index, advance)
        return
    stop, lock = threading.Event(), threading.Lock()

    def report(amount: float) -> None:
        if stop.is_set():
            raise CancelledError
        with lock:
            advance(amount)

    pool = ThreadPoolExecutor(workers)
    try:
        for done in as_completed([pool.submit(job, index, report) for index in range(count)]):
            done.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
